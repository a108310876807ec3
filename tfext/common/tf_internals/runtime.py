"""The state of TensorFlow in this process: whether it has started, its iterators, and Ctrl-C."""

import gc
import sys
from typing import TypeAlias

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context, core
from tensorflow.python.framework import config

Iterator: TypeAlias = OwnedIterator | OwnedMultiDeviceIterator


def has_run_an_op() -> bool:
    """Returns whether TensorFlow has started its threads, and does not start them.

    It assumes that the eager context sets `_initialized` when it does, which is at the first op.
    """
    return getattr(context.context_safe(), "_initialized", False)


def is_op_determinism_enabled() -> bool:
    """Returns whether `enable_op_determinism` has been called. There is no public way to ask."""
    return config.is_op_determinism_enabled()


def let_ctrl_c_through_failed_ops() -> None:
    """Makes an op that fails after Ctrl-C raise `KeyboardInterrupt`, and not a `RuntimeError`.

    The signal is handled in the first Python code that runs after the op. That is the `__init__` of
    TensorFlow's internal error, and under Python 3.11 pybind11 takes an exception from there for a
    bug. It assumes that this `__init__` only stores its three arguments, and so can be removed.
    """
    error_class = core._NotOkStatusException  # noqa: SLF001
    if sys.version_info >= (3, 12) or "__init__" not in vars(error_class):
        return

    def get_argument(error: Exception, name: str) -> object:
        arguments = dict(zip(["message", "code", "payloads"], error.args))
        if name not in arguments:
            raise AttributeError(name)
        return arguments[name]

    error_class.__getattr__ = get_argument
    del error_class.__init__


def live_iterators() -> list[Iterator]:
    """Returns all tf.data iterators of this process. TensorFlow keeps no list of them.

    It assumes that each is an instance of one of two private classes, and not of a subclass.
    """
    gc.unfreeze()  # `get_objects` leaves out frozen objects.
    classes = (OwnedIterator, OwnedMultiDeviceIterator)
    # `isinstance` would read `__class__`, which makes a lazy proxy load its object.
    return [value for value in gc.get_objects() if type(value) in classes]


def stop_iterator(iterator: Iterator) -> None:
    """Ends an iterator's threads, and waits for them.

    No op does just that. It assumes that restarting the iterator on an empty dataset does.
    """
    is_multi_device = isinstance(iterator, OwnedMultiDeviceIterator)
    attribute = "_multi_device_iterator_resource" if is_multi_device else "_iterator_resource"
    handle = getattr(iterator, attribute, None)  # It has none if its constructor failed.
    if handle is None or tf.is_symbolic_tensor(handle):
        return
    with tf.device("CPU:0"):
        # This op does nothing but declare the types that the iterator insists on.
        empty = tf.raw_ops.AssertNextDataset(
            input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(0)),
            transformations=[],
            output_types=structure.get_flat_tensor_types(iterator.element_spec),
            output_shapes=structure.get_flat_tensor_shapes(iterator.element_spec),
        )
        if handle.device != empty.device:
            return  # One on a GPU or on another machine runs no Python of this process.
        if is_multi_device:
            tf.raw_ops.MultiDeviceIteratorInit(
                dataset=empty, multi_device_iterator=handle, max_buffer_size=1
            )
        else:
            tf.raw_ops.MakeIterator(dataset=empty, iterator=handle)
