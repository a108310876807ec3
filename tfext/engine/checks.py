"""Collects what is wrong with an example, as tensors.

A graph has no try and catch. If an op raised on a bad example, nothing could name the record or
skip it. So code calls `checks.require(condition, message)`, which only records the condition. At
the end, `checks.status()` sums these up as a bool and a message, which travel beside the example
until the loader raises or skips. Outside the loader, `checks.checked(result)` raises instead.

A failed example goes on through the graph. Work that could crash on it belongs in
`checks.unless_failed`, which gives zeros in its place.
"""

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import zeros_for

Result = TypeVar("Result")
# A function is called only when the message is needed. A vector prints as a size, like 180x240.
MessagePart: TypeAlias = str | tf.Tensor | Callable[[], tf.Tensor]

USER_CODE_RAISED = 'raised an error, which on_error="raise" shows'

_MAX_UNROLLED = 8  # A graph's loop is slower than copies of its body, but starts sooner.


class Status(NamedTuple):
    """Whether an example is usable. For a batch, both tensors have a value for each row."""

    ok: tf.Tensor
    message: tf.Tensor  # The first failure. If there is none, a warning or an empty string.


class _Condition(NamedTuple):
    holds: tf.Tensor
    message: tuple[MessagePart, ...]


@dataclasses.dataclass
class Checks:
    """The conditions that one example, or each row of a batch, has to meet.

    Attributes:
      native: Whether tfext's C kernels may be used.
      batched: Whether each condition, and each tensor in a message, has a value for each row.
      in_loader: Whether this is part of the graph that `load` makes, which runs on the CPU alone.
      name: Makes the record's name, for an error that is raised from here.
      hazards: For each piece of traced code that may raise instead of reporting, the message that
        a failure there would get. `load` puts a guard around a stage that has any. Forks share it.
      advice: For a phrase, the sentence to add to an error from here that contains it.
    """

    native: bool
    batched: bool = False
    in_loader: bool = False
    name: Callable[[], tf.Tensor] | None = None
    hazards: list[str] = dataclasses.field(default_factory=list)
    advice: Mapping[str, str] = dataclasses.field(default_factory=dict)
    _failures: tuple[_Condition, ...] = ()
    _warnings: tuple[_Condition, ...] = ()

    def require(self, condition: tf.Tensor | bool, *message: MessagePart) -> None:
        """Fails the example unless `condition` holds. In eager mode, that raises at once.

        The parts of `message` are joined. They are strings, or tensors that print as their values.
        """
        if _is_known_true(condition):
            return
        self._failures += (_Condition(tf.convert_to_tensor(condition), message),)
        if tf.executing_eagerly():
            self.checked(None)

    def adopt(self, status: Status, subject: str = "") -> None:
        """Takes over the failure or warning in `status`. A `subject` starts its sentence."""
        message = (f"{subject} ", status.message, ".") if subject else (status.message,)
        self.require(status.ok, *message)
        is_silent = tf.equal(status.message, "")
        if _is_known_true(is_silent):
            return
        self._warnings += (_Condition(is_silent, message),)
        if tf.executing_eagerly():
            warnings.warn(self._first_error(self._warnings[-1:]).numpy().decode(), stacklevel=1)

    def expect_errors_from(self, name: str) -> None:
        """Records that the code of this name is about to be traced, and may raise."""
        self.hazards.append(f"{name} {USER_CODE_RAISED}.")

    def attempt(self, function: Callable[[], Result], reason: str) -> Result:
        """Calls `function`, whose TensorFlow ops may raise. Such an error is reported as `reason`.

        TensorFlow's own errors, such as those of its decoders, name neither file nor field.
        """
        if not tf.executing_eagerly():
            self.hazards.append(reason)
            return function()
        try:
            return function()
        except (tf.errors.InvalidArgumentError, tf.errors.DataLossError):
            self.require(False, reason)
            raise

    def fork(self, **changes: Any) -> Self:
        """Returns a copy with no conditions yet, for a branch or a loop of the graph.

        Tensors cannot leave a branch except as its results. So a branch returns its fork's
        `status()`, and the caller passes that to `adopt`.
        """
        return dataclasses.replace(self, _failures=(), _warnings=(), **changes)

    def map(self, function: Callable[[Self, tf.Tensor], Result], elements: tf.Tensor) -> Result:
        """Stacks `function(checks, element)` over the first axis of `elements`, which has some.

        The example fails if any call does.
        """

        def run_one(element: tf.Tensor) -> tuple[Result, Status | tuple[()]]:
            inner = self.fork()
            result = function(inner, element)
            return result, () if inner.is_empty else inner.status()

        if tf.executing_eagerly():
            return _stack(run_one(element)[0] for element in elements)
        element_spec = tf.TensorSpec(elements.shape[1:], elements.dtype)
        count = elements.shape[0]
        if count and count <= _MAX_UNROLLED:
            trace = tf_internals.trace_single_threaded if self.in_loader else _trace
            call = trace(run_one, element_spec)
            results, statuses = _stack(call(element) for element in tf.unstack(elements))
        else:
            traced = _trace(run_one, element_spec)
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
            results, statuses = tf.map_fn(
                traced, elements, fn_output_signature=specs, parallel_iterations=1
            )
        if statuses:
            self.adopt(worst(statuses))
        return results

    def unless_failed(self, function: Callable[[Self], Result]) -> Result:
        """Returns `function(checks)` if the example has not failed so far, and otherwise zeros."""
        if self.batched or not self._failures:
            return function(self)
        inner = self.fork()

        def run() -> tuple[Result, tuple[_Condition, ...], tuple[_Condition, ...]]:
            result = function(inner)
            return result, inner._failures, inner._warnings

        result, failures, new_warnings = _run_or_zeros(self.ok, run)
        self._failures += failures
        self._warnings += new_warnings
        return result

    @property
    def ok(self) -> tf.Tensor:
        """Whether nothing has failed so far."""
        return _all_hold(self._failures)

    @property
    def num_conditions(self) -> int:
        return len(self._failures) + len(self._warnings)

    @property
    def is_empty(self) -> bool:
        """Whether it is known, without running the graph, that there is nothing to report."""
        return not self.num_conditions

    def status(self) -> Status:
        """Sums up all conditions so far."""
        if self.is_empty:
            return Status(tf.constant(True), tf.constant(""))
        conditions = self._failures + self._warnings
        is_silent = _all_hold(conditions)
        # Building strings is slow, so a branch spares the good examples.
        message = tf.cond(
            tf.reduce_all(is_silent),
            lambda: tf.fill(tf.shape(is_silent), ""),
            lambda: self._first_message(conditions),
        )
        return Status(self.ok, message)

    def checked(self, result: Result) -> Result:
        """Returns `result`, or raises InvalidArgumentError with the first failure."""
        if not self._failures:
            return result
        passed = raise_unless(tf.reduce_all(self.ok), lambda: self._first_error(self._failures))
        with tf.control_dependencies([passed]):
            return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, result)

    def _first_message(self, conditions: tuple[_Condition, ...]) -> tf.Tensor:
        """The message of the first condition that does not hold; in a batch, for each row."""
        first = tf.constant("")
        for holds, message in reversed(conditions):
            first = tf.where(holds, first, join(*message, axes=int(self.batched)))
        return first

    def _first_error(self, conditions: tuple[_Condition, ...]) -> tf.Tensor:
        """One string, with the record's name; in a batch, that of the first row that fails."""
        messages = self._first_message(conditions)
        if self.name is not None:
            messages = named(self.name(), messages)
        first_row = tf.argmin(tf.cast(tf.reshape(_all_hold(conditions), [-1]), tf.int32))
        message = tf.reshape(messages, [-1])[first_row]
        for phrase, sentence in self.advice.items():
            applies = tf.strings.regex_full_match(message, rf"\C*{re.escape(phrase)}\C*")
            message += tf.where(applies, f" {sentence}", "")
        return message


def worst(statuses: Status) -> Status:
    """Reduces the last axis to its first failure, or else to its first warning."""
    has_message = tf.not_equal(statuses.message, "")
    severity = 2 * tf.cast(~statuses.ok, tf.int32) + tf.cast(has_message, tf.int32)
    index = tf.argmax(severity, axis=-1)
    leading_axes = statuses.ok.shape.rank - 1
    return Status(*(tf.gather(part, index, axis=-1, batch_dims=leading_axes) for part in statuses))


def may_throw(code: object) -> bool:
    """Whether an op, function, role or source may raise in the graph, and so needs a guard.

    It may, unless it sets `never_throws = True` to promise that it reports every problem with
    `require`. The promise is not inherited, because a subclass brings code of its own.
    """
    attributes = {**type(code).__dict__, **getattr(code, "__dict__", {})}
    return not attributes.get("never_throws", False)


def raise_unless(condition: tf.Tensor, message: Callable[[], tf.Tensor | str]) -> tf.Tensor:
    """Raises InvalidArgumentError unless `condition` holds. Returns a tensor to depend on."""

    def fail() -> tf.Tensor:
        if tf.executing_eagerly():
            text = tf.convert_to_tensor(message()).numpy().decode("utf-8", "replace")
            raise tf.errors.InvalidArgumentError(None, None, text)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message()])]):
            return tf.identity(condition)

    return tf.cond(condition, lambda: condition, fail)


def named(name: tf.Tensor, message: tf.Tensor) -> tf.Tensor:
    """Puts a record's name before a message: "a.jpg: decode: ...", or "a.jpg is unreadable"."""
    continues_the_name = tf.strings.regex_full_match(message, r"is \C*")
    return tf.strings.join([name, tf.where(continues_the_name, " ", ": "), message])


def join(*parts: MessagePart, axes: int = 0) -> tf.Tensor:
    """Joins the parts of a message into a string tensor with `axes` leading axes."""

    def as_text(part: MessagePart) -> tf.Tensor:
        value = tf.convert_to_tensor(part() if callable(part) else part)
        text = value if value.dtype == tf.string else tf.strings.as_string(value)
        return tf.strings.reduce_join(text, -1, separator="x") if text.shape.rank > axes else text

    return tf.strings.join([as_text(part) for part in parts])


def _run_or_zeros(condition: tf.Tensor, function: Callable[[], Result]) -> Result:
    """Like `tf.cond`, with zeros as the other branch.

    Only the tensors that `function` computes go through the branch. Everything else in its result,
    such as Python values and fields that it merely passes on, is returned as it is.
    """
    results: list[Result] = []  # TensorFlow traces `run` once, and then `zeros`.
    computed_at: list[int] = []

    def run() -> list[tf.Tensor]:
        results.append(function())
        leaves = tf.nest.flatten(results[0])
        computed_at.extend(i for i, leaf in enumerate(leaves) if tf_internals.is_local(leaf))
        return [leaves[i] for i in computed_at]

    def zeros() -> list[tf.Tensor]:
        leaves = tf.nest.flatten(results[0])
        return [zeros_for(tf.type_spec_from_value(leaves[i])) for i in computed_at]

    outputs = tf.cond(condition, run, zeros)
    leaves = tf.nest.flatten(results[0])
    for index, output in zip(computed_at, outputs):
        leaves[index] = output
    return tf.nest.pack_sequence_as(results[0], leaves)


def _trace(
    function: Callable[[tf.Tensor], object], spec: tf.TensorSpec
) -> tf.types.experimental.ConcreteFunction:
    return tf.function(function, autograph=False).get_concrete_function(spec)


def _stack(results: Iterable[Result]) -> Result:
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)


def _all_hold(conditions: tuple[_Condition, ...]) -> tf.Tensor:
    if not conditions:
        return tf.constant(True)
    return functools.reduce(tf.logical_and, [condition.holds for condition in conditions])


def _is_known_true(condition: tf.Tensor | bool) -> bool:
    value = tf.get_static_value(condition)
    return value is not None and bool(np.all(value))
