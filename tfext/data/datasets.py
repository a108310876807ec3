"""Control flow that tf.data lacks, put together from what it has."""

from typing import Any, TypeAlias

import tensorflow as tf

Dataset: TypeAlias = tf.data.Dataset
from_variant, to_variant = tf.data.experimental.from_variant, tf.data.experimental.to_variant


def tries(dataset: Dataset, count: tf.Tensor | int, log: bool = False) -> Dataset:
    """What `count` requests for an element give, errors aside.

    `ignore_errors` alone would never return from a reader that fails each time it is asked.
    """
    requests = Dataset.from_tensors(tf.constant(0, tf.int64)).repeat(count)
    return Dataset.choose_from_datasets([dataset], requests).ignore_errors(log_warning=log)


def first_or_else(dataset: Dataset, fallback: Dataset, log: bool = False) -> Dataset:
    """The first element of `dataset`, or where that fails or is absent, that of `fallback`."""
    return tries(dataset, 1, log).concatenate(fallback).take(1)


def all_or_else(dataset: Dataset, count: tf.Tensor, fallback: Dataset) -> Dataset:
    """The `count` elements of `dataset`, or if any of them fails or is absent, `fallback`."""
    whole = dataset.window(count, drop_remainder=True).map(lambda *parts: _zip(dataset, parts))
    # Closing an iterator makes what is under way fail too. So does this map, which ends it there.
    still_open = Dataset.range(1).map(tf.negative)
    fallbacks = Dataset.zip(still_open, Dataset.from_tensors(fallback)).map(lambda _, last: last)
    return first_or_else(whole, fallbacks).flat_map(lambda chosen: chosen)


def with_length(dataset: Dataset, length: int) -> Dataset:
    """Declares how many elements there are, or INFINITE_CARDINALITY.

    `assert_cardinality` would raise where the tf.data service divides the elements among workers.
    A choice that has an endless input counts as endless, even if that input is never chosen.
    """
    zero = Dataset.from_tensors(tf.constant(0, tf.int64))
    always_first = Dataset.range(tf.int64.max).flat_map(lambda _: zero.repeat())
    never_chosen = zero.flat_map(lambda _: _nothing(dataset.element_spec)).repeat()
    endless = Dataset.choose_from_datasets([dataset, never_chosen], always_first)
    return endless if length == tf.data.INFINITE_CARDINALITY else endless.take(length)


def new_number_each_iteration(seed: int) -> Dataset:
    """One int64, another on each iteration. `Dataset.random` would mix in the global seed."""
    numbers = tf.raw_ops.RandomDatasetV2(
        seed=seed,
        seed2=1,  # Two zeros would ask for the system's entropy.
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return from_variant(numbers, tf.TensorSpec([], tf.int64)).take(1)


def shuffled(dataset: Dataset, buffer_size: int, seed: tf.Tensor) -> Dataset:
    """`Dataset.shuffle`, without the global seed."""
    specs = tf.nest.flatten(dataset.element_spec)
    mixed = tf.raw_ops.ShuffleDataset(
        input_dataset=to_variant(dataset),
        buffer_size=buffer_size,
        seed=seed,
        seed2=1,
        reshuffle_each_iteration=False,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return from_variant(mixed, dataset.element_spec)


def _nothing(element_spec: Any) -> Dataset:
    return from_variant(to_variant(Dataset.range(0)), element_spec)


def _zip(like: Dataset, parts: tuple[Any, ...]) -> Dataset:
    """Undoes `window`, which gives a dataset for each component."""
    structure = parts if type(like.element_spec) is tuple else parts[0]
    return structure if isinstance(structure, tf.data.Dataset) else Dataset.zip(structure)
