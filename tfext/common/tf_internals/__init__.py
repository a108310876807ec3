"""The one place that relies on TensorFlow's private APIs or on its undocumented behaviour.

Some things that tfext promises, such as a known length under the tf.data service or a new epoch on
each iteration, cannot be built from TensorFlow's public API alone. Each function here says what it
assumes and why, and `tests/common/tf_internals_test.py` has a test for each assumption. After an
upgrade of TensorFlow, run that file first: a failing test names the assumption that broke.

    transformations.py   dataset transformations that are built from tf.data's raw ops
    pass_counter.py      which pass over a dataset an iterator is, for `epochs=None`
    graphs.py            questions about the graph that is being traced, or about a traced function
    values.py            the specs of batches, and tensors that are carried by reference
    resumed.py           whether a dataset derives from one that starts in mid-stream

Import the names from this package, and not from those files.
"""

from tfext.common.tf_internals.graphs import (
    count_call,
    current_graph,
    earlier_calls,
    in_session_graph,
    is_local,
    stateful_random_op,
)
from tfext.common.tf_internals.pass_counter import PassCounter
from tfext.common.tf_internals.resumed import is_resumed, mark_resumed
from tfext.common.tf_internals.transformations import (
    interleave,
    scan,
    stateful_random_op_of_map,
    waiting_map,
    with_length,
)
from tfext.common.tf_internals.values import batched_spec, unbatched_spec, unwrap, wrap

__all__ = [
    "PassCounter",
    "batched_spec",
    "count_call",
    "current_graph",
    "earlier_calls",
    "in_session_graph",
    "interleave",
    "is_local",
    "is_resumed",
    "mark_resumed",
    "scan",
    "stateful_random_op",
    "stateful_random_op_of_map",
    "unbatched_spec",
    "unwrap",
    "waiting_map",
    "with_length",
    "wrap",
]
