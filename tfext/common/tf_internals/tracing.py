"""What can be told, while tracing, about a tensor's value and about where its graph will run."""

from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.framework.tensor_util import try_evaluate_constant
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

from tfext.common.tf_internals.graphs import current_graph


def fold_constant(tensor: tf.Tensor) -> tf.Tensor:
    """Returns a constant in place of a tensor that depends only on constants and static shapes.

    Any other tensor is returned as it is. `tf.get_static_value` and TensorFlow's shape inference
    can then see the value; by themselves they follow only a few ops, and no arithmetic. It assumes
    that the evaluation which `smart_cond` uses runs the usual kernels, and never a stateful one.
    """
    if tf.get_static_value(tensor) is not None:
        return tensor
    value = try_evaluate_constant(tensor)
    return tensor if value is None else tf.constant(value, tensor.dtype)


def in_dataset_function() -> bool:
    """Returns whether a function of a `tf.data` transformation, such as `map`, is being traced.

    It assumes that tf.data names such a graph after the transformation, as in "Dataset_map_f".
    """
    return any(graph.name.startswith("Dataset_") for graph in _function_graphs())


def in_xla_function() -> bool:
    """Returns whether the ops that are being traced are going to be compiled by XLA.

    It assumes that `tf.function(jit_compile=True)` marks its graph while it traces.
    """
    return not tf.executing_eagerly() and GraphOrParentsInXlaContext(current_graph())


def _function_graphs() -> Iterator[tf.Graph]:
    """Yields the graph of each function that is being traced, from the innermost outwards."""
    graph = current_graph()
    while graph.building_function:
        yield graph
        graph = graph.outer_graph
