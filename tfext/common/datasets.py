"""Control flow that tf.data lacks, put together from what it has."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

Dataset: TypeAlias = tf.data.Dataset
from_variant, to_variant = tf.data.experimental.from_variant, tf.data.experimental.to_variant


def _tries(dataset: Dataset, count: tf.Tensor | int) -> Dataset:
    """What `count` requests for an element give, errors aside.

    `ignore_errors` alone would never return from a reader that fails each time it is asked.
    """
    requests = Dataset.from_tensors(tf.constant(0, tf.int64)).repeat(count)
    return Dataset.choose_from_datasets([dataset], requests).ignore_errors()


def by_rows(function: Callable[[tf.Tensor], Any], rows: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """`function(rows)` for one that treats each of a vector on its own, and which rows survive.

    A row that makes it throw gets another row's result, or zeros.
    """
    count = tf.size(rows, tf.int64)
    function = tf.function(function, [tf.TensorSpec([None], rows.dtype)], autograph=False)

    def mended(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        each = Dataset.from_tensor_slices(rows[:, None]).map(function)
        survived = marked(numbered_survivors(each, count).map(lambda place, _: place), count)
        return tf.where(survived, rows, rows[tf.argmax(survived)]), survived

    attempts = Dataset.from_tensors((rows, tf.ones([count], tf.bool)))
    attempts = attempts.concatenate(Dataset.from_tensors(rows).map(mended))
    results = attempts.map(lambda rows, survived: (function(rows), survived))
    zeros = tf.nest.map_structure(lambda spec: blank(spec, count), results.element_spec)
    results = _tries(results, 2).concatenate(Dataset.from_tensors(zeros))
    values, survived = results.take(1).get_single_element()
    return values, tf.ensure_shape(survived, rows.shape)


def numbered_survivors(dataset: Dataset, count: tf.Tensor) -> Dataset:
    """(place, element) for those of `count` that do not throw, and last (count, zeros)."""
    last = Dataset.from_tensors((count, tf.nest.map_structure(blank, dataset.element_spec)))
    return Dataset.zip(Dataset.range(count), dataset).ignore_errors().concatenate(last)


def marked(places: Dataset, count: tf.Tensor) -> tf.Tensor:
    """A bool vector that is true at these places, the last of which is `count`."""
    found = places.batch(count + 1).get_single_element()
    return tf.scatter_nd(found[:, None], tf.ones_like(found), [count + 1])[:-1] > 0


def blank(spec: tf.TypeSpec, rows: Any = 1) -> Any:
    """Zeros that fit `spec`. A first axis of unknown length gets `rows`, and any other 1."""
    sides = spec.shape.as_list() if spec.shape.rank else []
    shape = [(1 if axis else rows) if side is None else side for axis, side in enumerate(sides)]
    zeros = tf.zeros(shape, spec.dtype)
    if isinstance(spec, tf.RaggedTensorSpec):
        kind = {"ragged_rank": spec.ragged_rank, "row_splits_dtype": spec.row_splits_dtype}
        ragged = tf.RaggedTensor.from_tensor(zeros, **kind) if spec.ragged_rank else zeros
        return tf.nest.pack_sequence_as(spec, tf.nest.flatten(ragged, True), True)
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.sparse.from_dense(zeros)
    return zeros


def endlessly(dataset: Dataset) -> Dataset:
    """Its first element over and over, in a form that the tf.data service gives to each worker."""
    first = dataset.take(1).flat_map(lambda *parts: Dataset.from_tensors(parts).repeat())
    return Dataset.range(tf.int64.max).flat_map(lambda _: first)
