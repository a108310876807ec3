"""`Facts`: the optional things that a source may say of itself."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import tensorflow as tf

DEFAULT_RECORD_BYTES = 2**17
# The key of the input, of the target, and optionally of the weights. Each may be a dict of keys.
SupervisedKeys: TypeAlias = Sequence[str | Sequence[str] | Mapping[str, str]]

# The end of a message, after the name of whatever needs random access.
NO_SEEKING = (
    "needs to seek, which compressed files cannot. `tfext preprocess` writes a copy that can."
)


class _LazyBytes:
    """A dataclass field that reads as a number, but may be given a function that returns one.

    The function is called when the field is first read. Measuring files takes requests to their
    store, which a source that is only opened, counted or sliced should not make.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: float | Callable[[], float]) -> None:
        instance.__dict__[self._name] = value

    def __get__(self, instance: object, owner: type) -> float:
        if instance is None:  # This is how a dataclass asks for the default.
            return DEFAULT_RECORD_BYTES
        values = instance.__dict__
        if callable(values[self._name]):
            values[self._name] = values[self._name]()
        return values[self._name]


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    """What is known of a source beyond its records. Every field is optional.

    A source keeps them as its `facts`:

        facts = tfext.Facts(supervised_keys=("image", "mask"), record_bytes=2_000_000)

    A source that wraps another, record for record, should pass that one's facts on.

    Attributes:
      supervised_keys: The keys of the tuple that `as_supervised=True` gives, or None for none.
      labels: The keys of the fields whose values are indices into the source's `class_names`.
      record_bytes: The mean size of a record as `read` gives it. It sets how many records are
        read at once and ahead. It may be given as a function, which is called when the number is
        first needed.
      encoded_images: The fields that hold image files, each with the spec that it decodes to.
        None means that this is not known.
      panoptic: How panoptic ids are built, where that is known: "things", "void_label" and
        "divisor".
      columns: The fields that are in memory, each with a row for every record. `filter` and
        `column` use them without reading anything.
      files: The files that hold many records each, such as shards. `tfext check` inspects them,
        and `tfext preprocess` refuses to overwrite them.
      paths: For a source whose records have files of their own: a function from a key and a
        vector of records to those files' paths, or to None if that field is not a file.
      problems: Messages for `tfext check` about faults that reading a record does not show.
      runs: The bounds of the runs of records that are stored together, such as Parquet's row
        groups. They start with 0 and end with the number of records.
      seeks: False if a run can only be read from its start, as a compressed file can.
      records_in: For a source whose rows depend on the epoch, as a `Mix`'s do: a function from
        (epoch, rows, seed) to the records in those rows. The seed is None without a shuffle.
      uncapped: If a schema limits the number of rows, a function that returns the source without
        that limit.
      block_record_bytes: The record size from which `shuffle="buffer"` lays out its windows, and
        which therefore decides its order. By default it is `record_bytes`. Set it where that is
        only an estimate, so that the order does not change with the estimate.
      check_columns: If `columns` may be out of date: a function that takes the keys of those that
        `filter` or `column` is about to use, and raises if the files no longer hold their values.
      options: The source's arguments that decide what it reads from its files, as text. It is part
        of the key of what is cached about the records, such as their images' sizes.
    """

    supervised_keys: SupervisedKeys | None = ("image", "label")
    labels: Sequence[str] = ("label", "labels")
    record_bytes: _LazyBytes = _LazyBytes()
    encoded_images: Mapping[str, tf.TensorSpec] | None = None
    panoptic: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, tf.Tensor | tf.RaggedTensor] = dataclasses.field(default_factory=dict)
    files: Sequence[str] = ()
    paths: Callable[[str, tf.Tensor], tf.Tensor | None] | None = None
    problems: Sequence[str] = ()
    runs: np.ndarray | None = None
    seeks: bool = True
    records_in: Callable[[tf.Tensor, tf.Tensor, int | tf.Tensor | None], tf.Tensor] | None = None
    uncapped: Callable[[], Any] | None = None  # It returns a Source, which imports this file.
    block_record_bytes: float | None = None
    check_columns: Callable[[Collection[str]], None] | None = None
    options: str = ""

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with the given fields changed.

        A new `record_bytes` also clears `block_record_bytes`, unless that is given too.
        """
        if "record_bytes" in changes:
            changes.setdefault("block_record_bytes", None)
        else:  # Taken from the dict, a function is passed on without being called.
            changes["record_bytes"] = self.__dict__["record_bytes"]
        return dataclasses.replace(self, **changes)

    def renumbered(self) -> Self:
        """Returns a copy without the facts that refer to record numbers.

        It is the start for a source that wraps this one and numbers its records differently.
        """
        return self.replace(columns={}, paths=None, runs=None, uncapped=None)
