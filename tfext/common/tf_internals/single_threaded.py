"""Runs a small function's ops one after another, on one thread.

TensorFlow's usual executor hands many ops to its thread pool, one by one. For the many tiny ops
that draw a crop, that costs more than the ops do.
"""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

Result = TypeVar("Result")


def trace_single_threaded(
    function: Callable[[tf.Tensor], Result], spec: tf.TensorSpec
) -> Callable[[tf.Tensor], Result]:
    """Traces `function` once, and returns a function that adds a call of it to a graph.

    The graph must run on the CPU alone, as a dataset's does. It assumes that `_noinline` keeps a
    call apart from its caller's ops, so that it can have an executor of its own.
    """
    traced = tf.function(
        function, autograph=False, experimental_attributes={"_noinline": True}
    ).get_concrete_function(spec)
    # This executor would block its thread while a branch or a loop waits for one of the same pool.
    # Such a function is still a call of its own, since `_noinline` has to be set before tracing.
    has_nested_functions = bool(traced.graph.as_graph_def().library.function)
    if has_nested_functions:
        return traced

    def call(argument: tf.Tensor) -> Result:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return traced(argument)

    return call
