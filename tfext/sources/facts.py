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
    """Optional information about a source, which the loader and the commands use.

    You need it only when you write your own `Source`. Store it as the source's `facts`. A source
    that wraps another, record for record, should pass on that source's facts.

    Example:
      >>> import tfext
      >>> facts = tfext.Facts(supervised_keys=("image", "mask"))
      >>> facts.replace(record_bytes=2_000_000).supervised_keys
      ('image', 'mask')

    Attributes:
      supervised_keys: The keys of the tuple that `as_supervised=True` gives, or None.
      labels: The keys of the fields whose values are indices into the source's `class_names`.
      record_bytes: The mean size of a record as `read` returns it. It decides how many records are
        read at once and ahead. You may pass a function, which is called when the size is first
        needed.
      encoded_images: The fields that hold image files, each with the `tf.TensorSpec` of its decoded
        image. None means that this is not known.
      panoptic: How panoptic ids are composed: a dict with "things", "void_label" and "divisor", as
        far as they are known.
      columns: The fields that are in memory, each with a row for every record. `filter` and
        `column` use them without reading any file.
      files: The files that hold many records each, such as shards. `tfext check` inspects them, and
        `tfext preprocess` refuses to overwrite them.
      paths: For a source with a file for each record: a function that takes a key and a vector of
        records, and returns the files' paths. It returns None if that field is not a file.
      problems: Messages for `tfext check` about problems that reading a record does not show.
      runs: The boundaries of the runs of records that are stored together, such as Parquet's row
        groups. They start with 0 and end with the number of records.
      seeks: False if a run can only be read from its start, as in a compressed file.
      records_in: For a source whose rows depend on the epoch, such as a `Mix`: a function that
        takes (epoch, rows, seed), and returns the records in those rows. Without a shuffle, the
        seed is None.
      uncapped: If a schema limits the number of rows, a function that returns the source without
        that limit.
      block_record_bytes: The record size that `shuffle="buffer"` uses to lay out its windows, and
        which therefore decides the order. The default is `record_bytes`. Set it if that is only an
        estimate, so that the order does not change with the estimate.
      check_columns: For `columns` that may go out of date: a function that takes the keys which
        `filter` or `column` is about to use, and raises if the files now hold other values.
      options: The source's arguments that decide what it reads from its files, as text. It is part
        of the cache key of information about the records, such as their image sizes.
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
        """Returns a copy with some fields changed.

        Args:
          **changes: The new values. A new `record_bytes` also clears `block_record_bytes`, unless
            you pass that too.
        """
        if "record_bytes" in changes:
            changes.setdefault("block_record_bytes", None)
        else:  # Taken from the dict, a function is passed on without being called.
            changes["record_bytes"] = self.__dict__["record_bytes"]
        return dataclasses.replace(self, **changes)

    def renumbered(self) -> Self:
        """Returns a copy without the facts that refer to record numbers.

        Use it in a source that wraps another and numbers the records differently.
        """
        return self.replace(columns={}, paths=None, runs=None, uncapped=None)
