"""Transformations made of tf.data's raw ops, whose functions are not optimised.

TensorFlow optimises a dataset's functions anew for each iterator, which takes half a
millisecond a node, nested functions and rare branches included. That never pays for one that runs
once a chunk or a batch. An attribute turns it off, but only the raw ops can be given one.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import structure

from tfext.common.datasets import Dataset, from_variant, to_variant

_UNOPTIMISED = "experimental_ints_on_device"


def waiting_map(dataset: Dataset, function: Callable[..., Any], calls: int) -> Dataset:
    """Its calls run on threads of their own, and so may wait without holding up the others."""
    traced = _traced(function, dataset.element_spec)
    options = {"num_parallel_calls": calls, "deterministic": "true", "preserve_cardinality": True}
    op, specs = tf.raw_ops.ParallelMapDatasetV2, traced.output_structure
    return _Raw(op, dataset, specs, traced, use_unbounded_threadpool=True, **options)


def interleave(dataset: Dataset, function: Callable[..., Any], cycle: int, block: int) -> Dataset:
    traced = _traced(function, dataset.element_spec)
    lengths = {"cycle_length": cycle, "block_length": block, "buffer_output_elements": block}
    options = {
        "num_parallel_calls": cycle,
        "prefetch_input_elements": cycle,
        "deterministic": "true",
    }
    op, specs = tf.raw_ops.ParallelInterleaveDatasetV4, traced.output_structure.element_spec
    return _Raw(op, dataset, specs, traced, **lengths, **options)


def scan(dataset: Dataset, first: tf.Tensor, function: Callable[..., Any]) -> Dataset:
    traced = _traced(function, (tf.TensorSpec.from_tensor(first), dataset.element_spec))
    op, specs = tf.raw_ops.ScanDataset, traced.output_structure[1]
    return _Raw(op, dataset, specs, traced, initial_state=[first], preserve_cardinality=True)


def with_length(dataset: Dataset, length: int, anchor: Dataset) -> Dataset:
    """Declares how many elements there are, or INFINITE_CARDINALITY or UNKNOWN_CARDINALITY.

    `assert_cardinality` would raise where the tf.data service divides the elements among workers.
    A choice that has an endless input counts as endless, even if that input is never chosen.
    An iterator over the endless `anchor` is started with the result's, and lives as long.
    """
    zero = Dataset.from_tensors(tf.constant(0, tf.int64))
    always_first = anchor.flat_map(lambda _: zero.repeat())
    nothing = from_variant(to_variant(Dataset.range(0)), dataset.element_spec)
    is_known = length != tf.data.UNKNOWN_CARDINALITY
    never_chosen = [zero.flat_map(lambda _: nothing).repeat()] * is_known
    chosen = Dataset.choose_from_datasets([dataset, *never_chosen], always_first)
    # A choice forgets its shapes, which `concatenate` then takes for scalars. This op states them.
    taken = chosen.take(max(length, -1))
    return _Raw(tf.raw_ops.AssertNextDataset, taken, dataset.element_spec, transformations=[])


def _traced(function: Callable[..., Any], specs: Any) -> Any:
    return StructuredFunctionWrapper(
        function, "lean", input_structure=specs, defun_kwargs={_UNOPTIMISED: True}
    )


class _Raw(Dataset):
    def __init__(self, op: Any, dataset: Dataset, specs: Any, traced: Any = None, **options: Any):
        self._dataset, self._traced, self._specs = dataset, traced, specs
        if traced:
            options |= {"f": traced.function, "other_arguments": traced.function.captured_inputs}
        variant = op(
            input_dataset=to_variant(dataset),
            output_types=structure.get_flat_tensor_types(specs),
            output_shapes=structure.get_flat_tensor_shapes(specs),
            **options,
        )
        super().__init__(variant)

    def _inputs(self) -> list[Dataset]:
        return [self._dataset]

    def _functions(self) -> list[Any]:
        return [self._traced] if self._traced else []

    @property
    def element_spec(self) -> Any:
        return self._specs
