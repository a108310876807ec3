"""Calls from a graph into Python, for work whose library has no TensorFlow form, and their end.

An iterator reads ahead on TensorFlow's threads, which go on after the script has ended. Python
kills any thread that needs the GIL once it has begun to shut down. The iterator, when it is then
destroyed, would wait for ever for the killed thread's result. So just before Python shuts down,
this module stops every iterator, which waits for the calls under way and starts no more.
"""

import atexit
import ctypes
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import forking, tf_internals

HookSetter = Callable[[Callable[[int], None] | None], object]

_hook_setters: list[HookSetter] = []


def call_python(
    function: Callable[..., object],
    inputs: Sequence[tf.Tensor],
    dtypes: tf.DType | Sequence[tf.DType],
) -> tf.Tensor:
    """`tf.numpy_function` for a pure function. It returns a list of tensors for a list of dtypes.

    The op is marked stateless, because a stateful one would stop an iterator from being saved.
    """

    def checked_function(*arrays: object) -> object:
        forking.require_not_forked_after_load()
        return function(*arrays)

    return tf.numpy_function(checked_function, inputs, dtypes, stateful=False)


def set_hook(setter: HookSetter, callback: Callable[[int], None]) -> None:
    """Lets a C kernel call a ctypes `callback` until Python exits. See native/hook.h.

    `setter` is the library's function that takes the callback, or None to clear it.
    """
    setter(callback)
    _hook_setters.append(setter)


def _end_calls() -> None:
    storage.stop_waiting_for_stalls()
    for iterator in tf_internals.live_iterators():  # A dataset of ours may be deep inside any.
        if forking.was_forked_after_first_op():
            # It may be the parent's, whose threads are not here. So it must never be destroyed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(iterator))
        else:
            tf_internals.stop_iterator(iterator)
    # Only now, or the iterators would have taken the missing hooks for failed reads.
    for setter in _hook_setters:
        setter(None)


class _LastExitHandler:
    """Ends the calls after all other `atexit` handlers, which may still read or save an iterator.

    `atexit` runs its handlers in reverse order of registration, and then drops them all.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:  # `multiprocessing` may drop the handlers without running them.
            _end_calls()


atexit.register(_LastExitHandler())
tf_internals.let_ctrl_c_through_failed_ops()  # Ctrl-C fails the reads from a store that stalls.
