"""Maps a function over the rows of a batch, within one op.

A parallel `Dataset.map` hands each element from one thread to another and back, and one thread
does all the handing out. For a function that only draws a crop, that costs more than the function.
"""

from typing import TypeAlias

import tensorflow as tf

from tfext.common.datasets import Tensors

_Function: TypeAlias = tf.types.experimental.ConcreteFunction


def can_map_rows(function: _Function) -> bool:
    """Whether all its arguments and results are dense, with shapes that are known while tracing."""
    leaves = tf.nest.flatten((function.structured_input_signature, function.structured_outputs))
    are_dense = all(isinstance(leaf, tf.Tensor | tf.TensorSpec) for leaf in leaves)
    return are_dense and all(leaf.shape.is_fully_defined() for leaf in leaves)


def map_rows(function: _Function, *batches: Tensors) -> tuple:
    """Calls `function` on each row of its batched arguments, and stacks its tuple of results.

    It assumes that the op MapDefun runs the calls at once, on the threads that run other ops. A
    result that is merely one of the arguments is not copied.
    """
    inputs, outputs = tf.nest.flatten(batches), tf.nest.flatten(function.structured_outputs)
    results = [_passed_on(output, function, inputs) for output in function.outputs]
    computed = [index for index, result in enumerate(results) if result is None]

    def compute(*row: tf.Tensor) -> list[tf.Tensor]:
        values = tf.nest.flatten(function(*tf.nest.pack_sequence_as(batches, row)))
        return [values[index] for index in computed]

    if computed:
        row_specs = [tf.TensorSpec(batch.shape[1:], batch.dtype) for batch in inputs]
        traced = tf.function(compute, autograph=False).get_concrete_function(*row_specs)
        stacked = tf.raw_ops.MapDefun(
            arguments=inputs,
            captured_inputs=traced.captured_inputs,
            output_types=[outputs[index].dtype for index in computed],
            output_shapes=[outputs[index].shape for index in computed],
            f=traced,
        )
        for index, values in zip(computed, stacked):
            results[index] = values
    return tf.nest.pack_sequence_as(function.structured_outputs, results)


def _passed_on(output: tf.Tensor, function: _Function, inputs: list[tf.Tensor]) -> tf.Tensor | None:
    """Returns the batch of the argument that this output is, if it is one.

    It assumes that a function's first `inputs` are its flat arguments, and that it returns one of
    them through Identity ops alone.
    """
    while output.op.type == "Identity" and not output.op.control_inputs:
        output = output.op.inputs[0]
    return next((batch for batch, given in zip(inputs, function.inputs) if given is output), None)
