"""Dataset transformations that are built from tf.data's raw ops.

TensorFlow optimises a dataset's functions anew for each iterator, which takes half a millisecond a
node, nested functions and rare branches included. That never pays for a function that runs once a
chunk or a batch, so `io_map`, `interleave` and `scan` turn it off. They assume that:

- tf.data runs a function that has the attribute `experimental_ints_on_device` on a single device,
  and does not optimise such a function.
- Its only side effect on a CPU is that the rewrite `inject_prefetch` takes such a function for a
  whole pipeline, and fails if it has several results. So the final dataset must set
  `options.experimental_optimization.inject_prefetch = False`, as `load` does.
- The private `StructuredFunctionWrapper` traces a function as `Dataset.map` does, and takes
  attributes for it. No public method does, which is why the raw ops are needed.
- A subclass of `Dataset` needs only a variant tensor, `element_spec`, `_inputs` and `_functions`.
"""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import structure

from tfext.common.datasets import Dataset, Specs, from_variant, to_variant
from tfext.common.tf_internals.graphs import stateful_random_op

_SKIP_OPTIMISATION = {"experimental_ints_on_device": True}


def io_map(dataset: Dataset, function: Callable[..., object], calls: int) -> Dataset:
    """Like `dataset.map(function, calls)`, for a function that waits, as for a disk or a server.

    The results keep their order. It assumes that with `use_unbounded_threadpool` each call runs on
    a thread of its own, so that one that waits takes no thread from the rest of the pipeline.
    """
    traced = _trace(function, dataset.element_spec)
    return _RawDataset(
        tf.raw_ops.ParallelMapDatasetV2,
        dataset,
        traced.output_structure,
        traced,
        num_parallel_calls=calls,
        deterministic="true",
        preserve_cardinality=True,
        use_unbounded_threadpool=True,
    )


def stateful_random_op_of_map(dataset: Dataset) -> str | None:
    """Returns `stateful_random_op` of the function of a dataset that `io_map` returned."""
    if not isinstance(dataset, _RawDataset) or dataset.traced is None:
        raise TypeError(f"Expected a dataset that io_map returned, not {dataset!r}.")
    return stateful_random_op(dataset.traced.function)


def interleave(
    dataset: Dataset, function: Callable[..., Dataset], cycle: int, block: int
) -> Dataset:
    """Like `dataset.interleave(function, cycle, block)`, in order and on `cycle` threads.

    Each inner dataset runs up to `block` elements ahead, and `cycle` more are opened in advance.
    The public method cannot set these two limits.
    """
    traced = _trace(function, dataset.element_spec)
    return _RawDataset(
        tf.raw_ops.ParallelInterleaveDatasetV4,
        dataset,
        traced.output_structure.element_spec,
        traced,
        cycle_length=cycle,
        block_length=block,
        buffer_output_elements=block,
        prefetch_input_elements=cycle,
        num_parallel_calls=cycle,
        deterministic="true",
    )


def scan(dataset: Dataset, first: tf.Tensor, function: Callable[..., object]) -> Dataset:
    """Like `dataset.scan(first, function)`, for a state that is one tensor of a fixed shape."""
    traced = _trace(function, (tf.TensorSpec.from_tensor(first), dataset.element_spec))
    _, output_specs = traced.output_structure
    return _RawDataset(
        tf.raw_ops.ScanDataset,
        dataset,
        output_specs,
        traced,
        initial_state=[first],
        preserve_cardinality=True,
    )


def with_length(dataset: Dataset, length: int, anchor: Dataset) -> Dataset:
    """Returns `dataset` with a declared cardinality, which is never checked.

    `assert_cardinality` would raise where the tf.data service divides the elements among workers.
    This assumes instead that `choose_from_datasets` counts as endless if one of its inputs is, even
    an input that is never chosen. `take(length)` of an endless dataset then has that length.

    Args:
      dataset: The elements.
      length: Their number, or `tf.data.INFINITE_CARDINALITY` or `tf.data.UNKNOWN_CARDINALITY`.
      anchor: An endless dataset. Each iterator of the result reads one element of it, and keeps it
        open from then on. See `EpochCounter.anchor`.
    """
    zero = Dataset.from_tensors(tf.constant(0, tf.int64))
    always_the_first = anchor.flat_map(lambda _: zero.repeat())
    inputs = [dataset]
    if length != tf.data.UNKNOWN_CARDINALITY:
        # `flat_map` hides that this is empty, so its repetition counts as endless.
        empty = from_variant(to_variant(Dataset.range(0)), dataset.element_spec)
        inputs.append(zero.flat_map(lambda _: empty).repeat())
    chosen = Dataset.choose_from_datasets(inputs, always_the_first)
    limited = chosen.take(length if length >= 0 else -1)
    # The kernel of a choice forgets its shapes, and `concatenate` then takes them for scalars.
    # With nothing to assert, this op only states them again.
    return _RawDataset(
        tf.raw_ops.AssertNextDataset, limited, dataset.element_spec, transformations=[]
    )


def _trace(function: Callable[..., object], input_specs: Specs) -> StructuredFunctionWrapper:
    # The wrapper adds to the attributes that it is given, so it gets a copy.
    return StructuredFunctionWrapper(
        function, "unoptimised", input_structure=input_specs, defun_kwargs=dict(_SKIP_OPTIMISATION)
    )


class _RawDataset(Dataset):
    """The result of a raw dataset op that has one input dataset and at most one function."""

    def __init__(
        self,
        raw_op: Callable[..., tf.Tensor],
        input_dataset: Dataset,
        output_specs: Specs,
        traced: StructuredFunctionWrapper | None = None,
        **op_arguments: object,
    ) -> None:
        self.traced = traced
        self._input_dataset = input_dataset
        self._output_specs = output_specs
        if traced is not None:
            op_arguments["f"] = traced.function
            op_arguments["other_arguments"] = traced.function.captured_inputs
        variant = raw_op(
            input_dataset=to_variant(input_dataset),
            output_types=structure.get_flat_tensor_types(output_specs),
            output_shapes=structure.get_flat_tensor_shapes(output_specs),
            **op_arguments,
        )
        super().__init__(variant)

    def _inputs(self) -> list[Dataset]:
        return [self._input_dataset]

    def _functions(self) -> list[StructuredFunctionWrapper]:
        return [] if self.traced is None else [self.traced]

    @property
    def element_spec(self) -> Specs:
        return self._output_specs
