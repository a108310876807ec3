"""`Source`, the base of everything that `load` reads, and the subsets that it makes of itself."""

import abc
import types
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfext.common import arguments, numpy_values
from tfext.common.datasets import Dataset
from tfext.engine import fields, seeds
from tfext.engine.checks import Checks, join, may_throw
from tfext.engine.fields import Example, Field, MissingKeyError, keys_present
from tfext.engine.roles import Role
from tfext.sources import filtering, holdout, label_vectors
from tfext.sources.facts import NO_SEEKING, Facts
from tfext.sources.reading import ReadContext, records_per_chunk, require_finished
from tfext.sources.sizes import sizes


class Source(abc.ABC):
    """The base class of all sources: a dataset of numbered records that can be read in any order.

    Every source can be sliced, filtered and split with the methods below. The result keeps its
    known length, exact shuffle, shards and resuming. To write your own source, define `__len__` and
    `read`. A source that wraps another must also pass on `example` and `facts`.

    Example:
      >>> import tfext
      >>> class Squares(tfext.Source):
      ...     def __len__(self):
      ...         return 100
      ...     def read(self, records, context):
      ...         return {"x": records, "y": records * records}
      >>> Squares()[2:5].column("y").tolist()
      [4, 9, 16]

    Attributes:
      roles: The role of each field, where it differs from the default role of the field's key.
      class_names: The name of each label, in the order of the labels.
      facts: A `tfext.Facts` with everything else that is known about the source.
      never_throws: Set it to True if `read` and `example` report every problem through
        `context.require`, and never raise inside the graph. The loader is then faster, because it
        needs no guard to find the record that failed. Each subclass must set it again.
    """

    roles: Mapping[str, Role] = types.MappingProxyType({})
    class_names: Sequence[str] = ()
    facts: Facts = Facts()
    never_throws: bool = False

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of records."""

    @abc.abstractmethod
    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        """Reads several records. It is traced into a graph, and runs on the I/O threads.

        Args:
          records: An int64 vector of record numbers, in any order. They may repeat.
          context: Collects errors. To reject some records, call `context.require(ok, message)` with
            a bool for each record.

        Returns:
          A dict of tensors, each with one row for each of `records`. A field whose length varies is
          a ragged tensor.
        """

    def example(self, row: Example, context: Checks) -> Example:
        """Turns one record into an example. It runs on the CPU threads, so parse and decode here.

        Args:
          row: One row of what `read` returned. By default it is returned unchanged.
          context: Collects errors. To reject the record, call `context.require(ok, message)`.
        """
        return row

    def name(self, records: tf.Tensor) -> tf.Tensor:
        """Returns the name that error messages use for each of `records`, an int64 vector."""
        return join(f"{type(self).__name__}, record ", records, axes=1)

    def __getitem__(self, records: slice | Sequence[int] | np.ndarray) -> "Source":
        """Returns a source with some of the records, as in `source[:100]`. It reads no data.

        Args:
          records: A slice, a list of record numbers, or a list with a bool for each record.
        """
        _require_fixed_rows(self)
        if not isinstance(records, slice):
            if np.ndim(records) != 1:
                raise TypeError(
                    f"A source takes a slice or a list, not {arguments.short_repr(records)}."
                )
            if len(records):  # An empty list would become floats, which cannot index.
                records = np.asarray(records)
        return Subset(self, np.arange(len(self))[records])

    def filter(self, predicate: filtering.Predicate) -> "Source":
        """Returns a source with the records for which `predicate` returns true.

        The predicate runs at once, so the result has a known length. Files are read only if it uses
        a field that is not in memory.

        Example:
          >>> import tfext
          >>> photos = tfext.Folder("samples/photos")
          >>> len(photos.filter(lambda example: example["label"] in (1, 2)))
          80

        Args:
          predicate: A function from a stored example, with no image decoded, to a bool. It may use
            Python, NumPy or TensorFlow ops, or be a `tfext.numpy_step`.

        **Labels and text.** The fields are NumPy values. A label is a number, so compare it with
        `source.class_names.index("rose")`. Text is a kind of bytes that also equals the same `str`.
        Call `.decode()` on it before you pass it to a library such as `re`, because the plain bytes
        that come back never equal a `str`.

        **Random numbers.** A predicate with TensorFlow ops may be traced, so use `tf.random` in it.
        """
        _require_fixed_rows(self)
        records = filtering.FieldReader(
            len(self), self.facts, self.class_names, self.name, lambda: stored_examples(self)
        )
        return self[filtering.evaluate(predicate, records)]

    def train_test_split(
        self,
        test_size: float = 0.2,
        *,
        seed: int = 0,
        stratify: bool | str | ArrayLike = True,
        groups: str | ArrayLike | None = None,
    ) -> tuple["Source", "Source"]:
        """Splits the records at random into two sources. It works on any source but a `Mix`.

        The same records and arguments give the same split on every machine. If you add or remove a
        few files, nearly all the others stay in their part.

        Example:
          >>> import tfext
          >>> train, test = tfext.Folder("samples/photos").train_test_split(0.2)
          >>> len(train), len(test)
          (96, 24)

        Args:
          test_size: The size of the second part: a fraction, which is rounded up, or an int.
          seed: The seed of the split.
          stratify: Whether both parts get the same class proportions, if there is a `label`. It may
            also be the key of another field, or a value for each record.
          groups: The key of a field, such as "patient_id", or a value for each record. Records with
            equal values stay together. Sizes and proportions are then as close as possible.

        Returns:
          (train, test), each in the stored order. Every record is in exactly one, and neither is
          empty.

        **Stratification.** Each class is split in proportion, to within one record. As an
        exception, a named class always keeps a record for training, and the other classes make up
        for that in proportion. Multi-hot labels are stratified by their combination, and
        whole-number targets by their value.

        **When the data changes.** Records are ranked by a hash of the seed and their name, so it
        does not matter where the data is stored. The name is the value of `groups`. Without groups
        it is the `file_name`, the `key`, the `sequence_id` and `frame_id`, or the image's path, if
        the source keeps one of those in memory. The sizes stay exact, so each record that you add
        or remove can move one or two others, and more among groups or very small classes. A renamed
        file counts as a new one. If no record may ever move, store the split.

        The records of other sources, such as TFRecord files and Python lists, are ranked by their
        number. Appending to those is stable, but inserting or removing a record gives a new split.
        To avoid that, pass a field with a unique id as `groups`.
        """
        _require_fixed_rows(self)
        test_count = holdout.count_test_records(test_size, len(self))
        seed = seeds.checked(seed)
        if isinstance(stratify, bool | np.bool_):
            classes = _find_classes(self) if stratify else None
            are_named = len(self.class_names) > 0
        else:
            classes = _values_for_each_record(self, "stratify", stratify)
            is_label = isinstance(stratify, str) and stratify in ("label", *self.facts.labels)
            are_named = is_label and len(self.class_names) > 0
        if classes is not None:
            classes = label_vectors.to_single_labels(
                classes, len(self.class_names) if are_named else 0
            )
        group_values = None if groups is None else _values_for_each_record(self, "groups", groups)
        is_test = holdout.choose_test_records(
            len(self), test_count, seed, classes, group_values, are_named, self.facts
        )
        return self[~is_test], self[is_test]

    def column(self, key: str) -> np.ndarray:
        """Returns one stored field of all records as a NumPy array. It decodes no image.

        Args:
          key: The field's key, such as "label". If its shape varies, you get an array of arrays.
        """

        @tf.autograph.experimental.do_not_convert
        def get_field(example: Example) -> Field:
            field = fields.get(example, key)
            if field is None:
                raise MissingKeyError(f'There is no column "{key}". {keys_present(example)}')
            return field

        if key in self.facts.columns:
            if self.facts.check_columns:
                self.facts.check_columns([key])
            return self.facts.columns[key].numpy()
        _require_fixed_rows(self)
        return numpy_values.gather_elements(stored_examples(self).map(get_field))

    def sizes(self, key: str = "image") -> np.ndarray:
        """Returns the upright (height, width) of each record's image. It decodes no pixels.

        The sizes come from the annotations if those state them, as COCO's do. Otherwise each record
        is read once, and only its header is parsed. For folders, tables of paths, tar files and
        TFRecord files, the result is cached until a file changes.

        Args:
          key: The key of the image.
        """
        _require_fixed_rows(self)
        key = arguments.text("key", key)
        return sizes(list_layers(self), key, lambda: stored_examples(self))

    def shard_by(self, key: str, num_shards: int, shard_id: int) -> "Source":
        """Returns one of several parts of about equal size, and keeps related records together.

        Args:
          key: The key of a field, such as "sequence_id". Records with equal values are in the same
            part, in their stored order.
          num_shards: The number of parts.
          shard_id: The part to return, from 0.
        """
        arguments.integer("num_shards", num_shards, 1)
        arguments.integer("shard_id", shard_id, 0, num_shards - 1)
        _, group_of_record, group_sizes = np.unique(
            np.ravel(self.column(key)), return_inverse=True, return_counts=True
        )
        # From the largest group down, each goes to the shard that is smallest so far.
        shard_of_group = np.zeros_like(group_sizes)
        shard_sizes = np.zeros(num_shards, np.int64)
        for group in np.argsort(-group_sizes, kind="stable"):
            smallest = np.argmin(shard_sizes)
            shard_of_group[group] = smallest
            shard_sizes[smallest] += group_sizes[group]
        return self[shard_of_group[group_of_record] == shard_id]

    def _linked_files(self, key: str) -> Sequence[str]:
        """Returns the files that a field is read from, other than those that `facts` names."""
        return ()


class IndexMap(Source):
    """A base for sources that give the records of another, `source`, under other numbers."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.roles = dict(source.roles)  # A read-only mapping could not be pickled.
        self.class_names = source.class_names
        self.facts = source.facts.renumbered()
        if may_throw(source):  # A wrapper cannot promise more than the source that it calls.
            self.never_throws = False

    def example(self, row: Example, context: Checks) -> Example:
        return self.source.example(row, context)

    def _example_deferring(self, row: Example, context: Checks) -> Example:
        return deferring_example(self.source)(row, context)


class Subset(IndexMap):
    """Some records of another source, in the order of `records`, which holds their numbers."""

    never_throws = True

    def __init__(self, source: Source, records: np.ndarray) -> None:
        super().__init__(source)
        self.records = tf.constant(records, tf.int64)
        facts = source.facts
        runs = None
        if facts.runs is not None and np.all(np.diff(records) > 0):
            runs = np.unique(np.searchsorted(records, facts.runs))
        elif not facts.seeks:
            raise ValueError(f"Records out of their stored order {NO_SEEKING}")
        self.facts = self.facts.replace(
            columns={key: tf.gather(column, self.records) for key, column in facts.columns.items()},
            paths=self._paths_of if facts.paths else None,
            runs=runs,
        )

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {self.source!r}>"

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        return self.source.read(tf.gather(self.records, records), context)

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self.source.name(tf.gather(self.records, records))

    def _paths_of(self, key: str, records: tf.Tensor) -> tf.Tensor | None:
        paths = self.source.facts.paths
        return paths(key, tf.gather(self.records, records)) if paths else None


def list_layers(source: Source) -> list[Source]:
    """Returns a source, and then each that it wraps."""
    layers = [source]
    while isinstance(layers[-1], IndexMap):
        layers.append(layers[-1].source)
    return layers


def deferring_example(source: Source) -> Callable[[Example, Checks], Example]:
    """Returns `source.example`, or its variant that may leave raw pixels as a `DeferredImage`.

    That is `_example_deferring`. It does not stand for an `example` that a subclass overrides.
    """
    owner = next(ancestor for ancestor in type(source).__mro__ if "example" in vars(ancestor))
    name = "_example_deferring" if "_example_deferring" in vars(owner) else "example"
    return getattr(source, name)


def stored_examples(source: Source, chunk_size: int | None = None) -> Dataset:
    """Returns every example in order, as it is stored. A bad record raises an error."""

    @tf.autograph.experimental.do_not_convert
    def read(records: tf.Tensor) -> tuple[tf.Tensor, Example]:
        context = ReadContext(native=True, name=lambda: source.name(records), facts=source.facts)
        return records, context.checked(source.read(records, context))

    @tf.autograph.experimental.do_not_convert
    def finish(record: tf.Tensor, row: Example) -> Example:
        context = Checks(native=True, name=lambda: source.name(record[None])[0])
        example = source.example(row, context)
        require_finished(example, source)
        return context.checked(example)

    chunks = Dataset.range(len(source)).batch(chunk_size or records_per_chunk(source.facts))
    return chunks.map(read).unbatch().map(finish)


def _require_fixed_rows(source: Source) -> None:
    if source.facts.records_in:
        raise TypeError(f"The rows of {source!r} depend on the epoch. Slice or filter its sources.")


def _find_classes(source: Source) -> np.ndarray | None:
    """Returns the label of each record, or None if the records have no labels that are classes."""
    facts = source.facts
    if "label" in facts.columns:
        specs = Dataset.from_tensor_slices({"label": facts.columns["label"]}).element_spec
    else:
        specs = stored_examples(source).element_spec
    for key in ("label", *facts.labels):
        spec = fields.get(specs, key)
        is_map = key in source.roles or key in (facts.encoded_images or {})
        # A vector under "label" is multi-hot or a clip's. Under another key it is that of objects.
        ranks = (0, 1) if key == "label" else (0,)
        if isinstance(spec, tf.TypeSpec) and spec.shape.rank in ranks and not is_map:
            labels = source.column(key)
            is_regression = labels.dtype.kind == "f" and np.any(labels % 1 > 0)
            return None if is_regression else labels
    return None


def _values_for_each_record(source: Source, name: str, given: str | ArrayLike) -> np.ndarray:
    """Resolves an argument that is either the key of a field or the values themselves."""
    if isinstance(given, str):
        return source.column(given)
    values = np.asarray(given)
    if values.shape[:1] != (len(source),):
        raise ValueError(
            f"{name} must be the key of a field, or have a value for each of the {len(source):,} "
            f"records, but is {arguments.short_repr(given)}."
        )
    return values
