"""Errors that say where they happened, in a graph that has no try and catch."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What the reader knows of the example being traced, and the example does not say."""

    name: tf.Tensor | None = None  # Its file or record.
    # Its encoded image fields, and what each decodes to. None where the reader cannot tell.
    pictures: Mapping[str, tf.TensorSpec] | None = None
    # It has failed already, so time may be spent on finding out why.
    failed: bool = False
    # If it fails it will be made again, so this time errors need no messages.
    trial: bool = False


_provenance = contextvars.ContextVar("provenance", default=Provenance())  # noqa: B039 (frozen)


def provenance() -> Provenance:
    return _provenance.get()


@contextlib.contextmanager
def knowing(**facts: Any) -> Iterator[None]:
    token = _provenance.set(dataclasses.replace(provenance(), **facts))
    try:
        yield
    finally:
        _provenance.reset(token)


def require(condition: tf.Tensor, value: Any, *message: Any) -> Any:
    """Gives `value` once `condition` holds, and otherwise raises InvalidArgumentError.

    The message's parts are strings, tensors, and functions that make one. Those must not fail even
    where `condition` holds. A vector prints as a size, like 180x240.
    """
    if tf.get_static_value(condition):
        return value
    name = provenance().name
    parts = message if name is None else (name, ": ", *message)
    if tf.executing_eagerly():
        raise tf.errors.InvalidArgumentError(
            None, None, join(*parts).numpy().decode("utf-8", "replace")
        )

    def check() -> tf.Operation:
        text = "failed" if provenance().trial else join(*parts)
        return tf.raw_ops.Assert(condition=condition, data=[text])

    if provenance().trial or provenance().failed:
        return _after(check(), value)
    # A branch spares sound examples the message, but takes long to trace and to optimise.
    return _after(tf.cond(condition, lambda: condition, lambda: _after(check(), condition)), value)


def explained(function: Callable[..., Any], arguments: tuple[Any, ...], *message: Any) -> Any:
    """`function(*arguments)`, for TensorFlow ops whose own errors name neither file nor field.

    `message` replaces their error wherever that is free: eagerly, and after a failure.
    """
    if tf.executing_eagerly():
        try:
            return function(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.DataLossError):
            require(tf.constant(False), None, *message)
    if provenance().failed:
        trial = tf.data.Dataset.from_tensors(arguments).map(function).ignore_errors()
        arguments = require(trial.reduce(False, lambda *_: True), arguments, *message)
    return function(*arguments)


def join(*parts: Any) -> tf.Tensor:
    """A message as a string tensor."""
    return tf.strings.join([part if isinstance(part, str) else _text(part) for part in parts])


def _after(step: tf.Operation | tf.Tensor, value: Any) -> Any:
    with tf.control_dependencies([step]):
        return tf.nest.map_structure(tf.identity, value)


def _text(part: Any) -> tf.Tensor:
    part = tf.convert_to_tensor(part() if callable(part) else part)
    if part.dtype != tf.string:
        part = tf.strings.as_string(part)
    return tf.strings.reduce_join(tf.reshape(part, [-1]), separator="x")
