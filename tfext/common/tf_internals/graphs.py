"""Questions about the graph that is being traced, or about a function that has been traced."""

import collections
import re
import weakref
from collections.abc import Mapping

import tensorflow as tf

_RANDOM_OP_NAMES = re.compile("Random|Rng|Multinomial|TruncatedNormal|SampleDistorted")

# For each graph: how many calls have been counted, by the names of the tensors that they took.
_CallCounts = collections.Counter[tuple[str | None, ...]]
_calls: weakref.WeakKeyDictionary[tf.Graph, _CallCounts] = weakref.WeakKeyDictionary()


def current_graph() -> tf.Graph:
    """Returns the graph that new ops go into.

    It assumes that TensorFlow 1's default graph is, while tracing, the graph of the innermost
    function, branch or loop body. TensorFlow 2 has no API for this.
    """
    return tf.compat.v1.get_default_graph()


def in_session_graph() -> bool:
    """Returns whether ops go into a `tf.Graph` for a session, where nothing can run eagerly.

    It is false in a `tf.function` or a `Dataset.map` of an eager program: `tf.init_scope` can leave
    those.
    """
    return not tf.compat.v1.executing_eagerly_outside_functions()


def is_local(tensor: object) -> bool:
    """Returns whether `tensor` is computed in the graph that is being traced.

    It is false for a tensor of an outer graph, an eager tensor, and anything that is not a dense,
    ragged or sparse tensor. It assumes that a tensor keeps its `graph` when an inner function uses
    it, and that an eager tensor has none.
    """
    if not isinstance(tensor, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return False
    components = tf.nest.flatten(tensor, expand_composites=True)
    return any(getattr(component, "graph", None) is current_graph() for component in components)


def earlier_calls(example: Mapping[str, object], seed_key: str = "_seed") -> int:
    """Returns how often `count_call` has been given the very same tensors in this trace.

    A map function may call a pipeline twice on one example, to get two views of it. Both calls see
    the same seed, so the second needs this count to draw other numbers. It is always 0 unless
    `example[seed_key]` is a symbolic tensor.

    It assumes that a tensor's name is unique within its graph, and that each trace has a new graph.
    """
    return _call_counts(example[seed_key])[_tensor_names(example)]


def count_call(example: Mapping[str, object], seed_key: str = "_seed") -> None:
    """Adds one to what `earlier_calls` returns for these tensors."""
    _call_counts(example[seed_key])[_tensor_names(example)] += 1


def stateful_random_op(function: tf.types.experimental.ConcreteFunction) -> str | None:
    """Returns the type of a random op in `function` that takes no seed as an input, if it has any.

    Such an op, as "RandomUniform", cannot be resumed. Nested functions, branches and loops are
    searched too: it assumes that a graph's library holds them all. TensorFlow does not mark random
    ops, so they are known by their names, in which the others have "Stateless".
    """
    graph_def = function.graph.as_graph_def()
    op_types = {node.op for node in graph_def.node}
    for nested_function in graph_def.library.function:
        op_types.update(node.op for node in nested_function.node_def)
    for op_type in sorted(op_types):
        if _RANDOM_OP_NAMES.search(op_type) and "Stateless" not in op_type:
            return op_type
    return None


def _call_counts(seed: tf.Tensor) -> _CallCounts:
    """Returns the counts of the seed's graph. Those of an eager seed are not kept."""
    if not tf.is_symbolic_tensor(seed):
        return collections.Counter()
    return _calls.setdefault(seed.graph, collections.Counter())


def _tensor_names(example: Mapping[str, object]) -> tuple[str | None, ...]:
    return tuple(getattr(leaf, "name", None) for leaf in tf.nest.flatten(example))
