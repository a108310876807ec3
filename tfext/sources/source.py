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
    """A dataset as numbered records that can be read in any order.

    A subclass defines `__len__` and `read`. Everything else is optional. `tfext.load` adds
    shuffling, shards, batches, resuming and error handling, as it does for the built-in sources.

        class Squares(tfext.Source):
            def __len__(self):
                return 100

            def read(self, records, context):
                return {"x": records, "y": records * records}

    A source that wraps another must pass on `example` and `facts`, as well as `read`.

    Attributes:
      roles: The role of each field that should not have the default role of its key.
      class_names: The name of each label, in the order of the labels.
      facts: A `tfext.Facts` with everything else that is known of the source.
      never_throws: Set it to True to promise that `read` and `example` report every problem
        through `context.require`, and never raise inside the graph. The loader then leaves out
        the guard with which it finds the record that caused an error, which saves time. The
        promise is not inherited: each subclass makes it again.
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
        """Reads several records. It is traced into a graph, and runs on threads that may wait.

        Args:
          records: An int64 vector of record numbers, in any order and perhaps with repeats.
          context: Takes the problems. To refuse some records, call
            `context.require(ok, message)` with a bool for each record.

        Returns:
          A dict of tensors, each with a row for every one of `records`. A field whose length
          varies is a ragged tensor.
        """

    def example(self, row: Example, context: Checks) -> Example:
        """Turns one row of what `read` gave into an example. By default the row is the example.

        It runs on the threads that compute, so it is the place for parsing and decoding. To
        refuse the record, call `context.require(ok, message)` with one bool.
        """
        return row

    def name(self, records: tf.Tensor) -> tf.Tensor:
        """Returns a string for each of a vector of records, by which messages name it."""
        return join(f"{type(self).__name__}, record ", records, axes=1)

    def __getitem__(self, records: slice | Sequence[int] | np.ndarray) -> "Source":
        """Returns a source of some of the records. Nothing is read.

        `records` is a slice, a list of record numbers, or a list with a bool for each record.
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
        """Returns a source of the records for which `predicate` is true.

            dogs = photos.filter(lambda example: example["label"] in (1, 2))
            jpegs = photos.filter(lambda example: example["file_name"].decode().endswith(".jpg"))

        The predicate gets each example as it is stored, with no image decoded, and returns a bool.
        It may be written in plain Python, NumPy or TensorFlow ops, or be a `tfext.numpy_step`. The
        fields are NumPy values, and text is bytes that also equal the same `str`.

        Python cannot report that a number is looked up among strings, or that plain bytes, such as
        a match of `re`, are compared with a `str`, so decode text first and give labels as numbers.
        A predicate in TensorFlow's ops may be traced, so draw its random numbers with `tf.random`.

        It runs now, so the result has a known length. The records are read only if it uses a field
        that is not in memory.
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
        """Splits the records at random into two sources, each in the stored order.

            train, validation = tfext.source("photos").train_test_split(0.2)

        The same records and arguments give the same split, on every machine.

        Args:
          test_size: The fraction of the records for the second part, rounded up; or as an int,
            their number. Whole groups come as near to it as they can.
          seed: Chooses the split.
          stratify: Whether both parts get the classes in the same proportions, if the source has a
            `label`. Each class gets its share to within one record, except that a class with a name
            keeps a record in the first part, which the others make up for. It may also be the key
            of another field, or a value for each record.
          groups: The key of a field, such as "patient_id", or a value for each record. Records with
            equal values all go to the same part.

        Returns:
          (train, test). Each record is in exactly one of them, and neither is empty.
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
            len(self), test_count, seed, classes, group_values, are_named
        )
        return self[~is_test], self[is_test]

    def column(self, key: str) -> np.ndarray:
        """Returns one stored field of every record, as an array of arrays if its shape varies."""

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
        """Returns the upright (height, width) of each record's image, with no pixel decoded.

        The sizes come from the annotations or from the images' headers. For images in files they
        are cached until a file changes.
        """
        _require_fixed_rows(self)
        layers = [self]
        while isinstance(layers[-1], IndexMap):
            layers.append(layers[-1].source)
        return sizes(layers, arguments.text("key", key), lambda: stored_examples(self))

    def shard_by(self, key: str, num_shards: int, shard_id: int) -> "Source":
        """Returns one of `num_shards` parts of about equal size.

        Records with the same value of the field `key`, such as the frames of one video, are all
        in the same part.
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
