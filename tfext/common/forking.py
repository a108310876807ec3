"""Tells a forked child, such as a worker of PyTorch's DataLoader, that it should be spawned.

TensorFlow starts its thread pools at its first op, and a forked child inherits the pools without
their threads. An op that hands work to them then waits for ever. Which ops do so depends on the
graph and on the sizes of the data, so it cannot be known beforehand. There are three cases:

- The parent had run no op. The child starts its own pools, and everything works.
- The parent had run some, as opening a source may. Many pipelines still work, so `load` warns.
- The parent had called `load`. In the child, `load` raises, and so does reading from the parent's
  datasets, whose threads may also have held locks at the time of the fork.
"""

import dataclasses
import os
import warnings

from tfext.common import tf_internals

# It has no quotes, which TensorFlow would escape in an error from the graph.
_ADVICE = (
    "the threads of TensorFlow do not survive a fork. Start the process with the spawn method "
    "(multiprocessing.set_start_method, or multiprocessing_context= of a DataLoader), and call "
    "tfext.load there."
)


@dataclasses.dataclass
class _History:
    """What this process and its ancestors have done."""

    has_loaded: bool = False
    forked_after_load: bool = False
    forked_after_first_op: bool = False


_history = _History()


def check_before_load() -> None:
    """Raises or warns in a forked child. Otherwise it notes that this process has loaded data."""
    require_not_forked_after_load()
    if _history.forked_after_first_op:
        warnings.warn(
            f"This process was forked after TensorFlow had started, so it may hang: {_ADVICE}",
            RuntimeWarning,
            stacklevel=1,
        )
    _history.has_loaded = True


def was_forked_after_load() -> bool:
    return _history.forked_after_load


def was_forked_after_first_op() -> bool:
    return _history.forked_after_first_op


def require_not_forked_after_load() -> None:
    if _history.forked_after_load:
        raise RuntimeError(
            f"This process was forked after its parent had called tfext.load, and {_ADVICE}"
        )


def require_not_forked_after_first_op() -> None:
    if _history.forked_after_first_op:
        raise RuntimeError(f"This process was forked after TensorFlow had started, and {_ADVICE}")


def _note_fork() -> None:
    has_run_an_op = tf_internals.has_run_an_op()
    _history.forked_after_first_op = has_run_an_op
    _history.forked_after_load = has_run_an_op and _history.has_loaded


os.register_at_fork(after_in_child=_note_fork)
