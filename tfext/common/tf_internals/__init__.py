"""All use of TensorFlow's private APIs, and of behaviour that an upgrade may well change.

Some things that tfext promises, such as a known length under the tf.data service or a new epoch on
each iteration, cannot be built from TensorFlow's public API alone. Each function here says what it
assumes and why, and `tests/common/tf_internals_test.py` has a test for each assumption. After an
upgrade of TensorFlow, run that file first: a failing test names the assumption that broke.

    transformations.py   dataset transformations that are built from tf.data's raw ops
    row_maps.py          mapping a function over the rows of a batch, within one op
    single_threaded.py   running a small function's ops on one thread
    epoch_counter.py     which pass over a dataset an iterator is, for `epochs=None`
    graphs.py            questions about the graph that is being traced, or about a traced function
    autograph.py         keeping AutoGraph from changing the type of an error
    tracing.py           a tensor's value while tracing, and where its graph is going to run
    values.py            the specs of batches, and tensors that are carried by reference
    resumed.py           whether a dataset derives from one that starts in mid-stream
    snapshots.py         a hash by which a later run finds a dataset's snapshot
    runtime.py           whether TensorFlow has started, how to stop its iterators, and Ctrl-C

Import the names from this package, and not from those files.
"""

from tfext.common.tf_internals.autograph import (
    is_copied_error,
    is_generated_file,
    never_convert,
    with_original_type,
)
from tfext.common.tf_internals.epoch_counter import EpochCounter
from tfext.common.tf_internals.graphs import (
    count_call,
    current_graph,
    earlier_calls,
    in_session_graph,
    is_local,
    stateful_random_op,
)
from tfext.common.tf_internals.resumed import is_resumed, mark_resumed
from tfext.common.tf_internals.row_maps import can_map_rows, map_rows
from tfext.common.tf_internals.runtime import (
    has_run_an_op,
    is_op_determinism_enabled,
    let_ctrl_c_through_failed_ops,
    live_iterators,
    stop_iterator,
)
from tfext.common.tf_internals.single_threaded import trace_single_threaded
from tfext.common.tf_internals.snapshots import WithStableSnapshot
from tfext.common.tf_internals.tracing import fold_constant, in_dataset_function, in_xla_function
from tfext.common.tf_internals.transformations import (
    interleave,
    io_map,
    scan,
    stateful_random_op_of_map,
    with_length,
)
from tfext.common.tf_internals.values import batched_spec, unbatched_spec, unwrap, wrap

__all__ = [
    "EpochCounter",
    "WithStableSnapshot",
    "batched_spec",
    "can_map_rows",
    "count_call",
    "current_graph",
    "earlier_calls",
    "fold_constant",
    "has_run_an_op",
    "in_dataset_function",
    "in_session_graph",
    "in_xla_function",
    "interleave",
    "io_map",
    "is_copied_error",
    "is_generated_file",
    "is_local",
    "is_op_determinism_enabled",
    "is_resumed",
    "let_ctrl_c_through_failed_ops",
    "live_iterators",
    "map_rows",
    "mark_resumed",
    "never_convert",
    "scan",
    "stateful_random_op",
    "stateful_random_op_of_map",
    "stop_iterator",
    "trace_single_threaded",
    "unbatched_spec",
    "unwrap",
    "with_length",
    "with_original_type",
    "wrap",
]
