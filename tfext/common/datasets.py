"""Control flow that tf.data lacks, built from its public transformations.

A graph has no try and catch. But `ignore_errors` drops an element that throws, so the gap that it
leaves tells which one failed. `try_rows`, `numbered_survivors` and `index_mask` build on that.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

import tensorflow as tf

Dataset: TypeAlias = tf.data.Dataset
# A dataset's element and its `element_spec`: one value, or tuples and dicts of them to any depth.
Tensors: TypeAlias = tf.Tensor | tuple["Tensors", ...] | Mapping[str, "Tensors"]
Specs: TypeAlias = tf.TypeSpec | tuple["Specs", ...] | Mapping[str, "Specs"]

from_variant = tf.data.experimental.from_variant
to_variant = tf.data.experimental.to_variant

_Result = TypeVar("_Result")


def try_rows(
    function: Callable[[tf.Tensor], _Result], rows: tf.Tensor
) -> tuple[_Result, tf.Tensor]:
    """Calls `function(rows)`, and finds out which rows make it throw.

    The function is called once on the whole vector. Only if that throws is it called on each row
    alone, and then on the vector with a good row in the place of each bad one.

    Args:
      function: Takes a vector, and returns tensors with a row for each of its items. A row's result
        must not depend on the other rows.
      rows: The vector.

    Returns:
      The result, and a bool vector that is false for each row that threw. Such a row has another
      row's result, or zeros if all of them threw.
    """
    count = tf.size(rows, tf.int64)
    traced = tf.function(function, [tf.TensorSpec([None], rows.dtype)], autograph=False)

    def replace_bad_rows(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        single_results = Dataset.from_tensor_slices(rows[:, None]).map(traced)
        good_indices = numbered_survivors(single_results, count).map(lambda index, _: index)
        survived = index_mask(good_indices, count)
        return tf.where(survived, rows, rows[tf.argmax(survived)]), survived

    # Datasets are lazy, so each fallback runs only if all before it have thrown.
    first_attempt = Dataset.from_tensors((rows, tf.ones([count], tf.bool)))
    second_attempt = Dataset.from_tensors(rows).map(replace_bad_rows)
    attempts = first_attempt.concatenate(second_attempt)
    results = attempts.map(lambda rows, survived: (traced(rows), survived))
    zeros = tf.nest.map_structure(lambda spec: zeros_for(spec, count), results.element_spec)
    results = _successes(results, requests=2).concatenate(Dataset.from_tensors(zeros))
    result, survived = results.take(1).get_single_element()
    return result, tf.ensure_shape(survived, rows.shape)


def numbered_survivors(dataset: Dataset, count: tf.Tensor) -> Dataset:
    """Returns (index, element) for those of the first `count` elements that do not throw.

    A last pair of (count, zeros) follows, so that the result is never empty.
    """
    end_marker = Dataset.from_tensors(
        (count, tf.nest.map_structure(zeros_for, dataset.element_spec))
    )
    return Dataset.zip(Dataset.range(count), dataset).ignore_errors().concatenate(end_marker)


def index_mask(indices: Dataset, count: tf.Tensor) -> tf.Tensor:
    """Returns a bool vector of length `count` that is true at these indices.

    They must end with `count` itself, as those of `numbered_survivors` do.
    """
    found = indices.batch(count + 1).get_single_element()
    return tf.scatter_nd(found[:, None], tf.ones_like(found), [count + 1])[:-1] > 0


def zeros_for(
    spec: tf.TypeSpec, rows: tf.Tensor | int = 1
) -> tf.Tensor | tf.RaggedTensor | tf.SparseTensor:
    """Returns zeros that fit `spec`, to stand in for a value that could not be computed.

    A first axis of unknown length gets the length `rows`, and any other unknown axis gets 1.
    """
    shape = spec.shape.as_list() if spec.shape.rank else []
    if shape and shape[0] is None:
        shape[0] = rows
    zeros = tf.zeros([1 if length is None else length for length in shape], spec.dtype)
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.sparse.from_dense(zeros)
    if isinstance(spec, tf.RaggedTensorSpec):
        if spec.ragged_rank:
            zeros = tf.RaggedTensor.from_tensor(
                zeros, ragged_rank=spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype
            )
        # Rebuilding it from the spec makes the ragged axes as unknown as the spec has them.
        components = tf.nest.flatten(zeros, expand_composites=True)
        return tf.nest.pack_sequence_as(spec, components, expand_composites=True)
    return zeros


def repeat_first(dataset: Dataset) -> Dataset:
    """Returns the first element of `dataset` over and over. It is computed once.

    The tf.data service divides a dataset's source among its workers. Here that source is an endless
    range, so each worker gets the element, where `take(1).repeat()` would not promise that.
    """
    repeated = dataset.take(1).flat_map(lambda *parts: Dataset.from_tensors(parts).repeat())
    return Dataset.range(tf.int64.max).flat_map(lambda _: repeated)


def _successes(dataset: Dataset, requests: int) -> Dataset:
    """Asks `dataset` for an element so many times, and returns those that came without an error.

    `ignore_errors` alone would never return from a reader that fails each time it is asked.
    """
    choices = Dataset.from_tensors(tf.constant(0, tf.int64)).repeat(requests)
    return Dataset.choose_from_datasets([dataset], choices).ignore_errors()
