"""Problems as values. A graph has no try and catch, so a reason travels beside the example."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfext.common.datasets import blank

Result = TypeVar("Result")

THROWN = 'raised an error, which on_error="raise" shows'

_MAX_UNROLLED = 8  # A graph's loop is slower than copies of its body, but starts sooner.


class Status(NamedTuple):
    ok: tf.Tensor
    message: tf.Tensor  # The first problem. Of a sound example, a warning or empty.


class _Check(NamedTuple):
    holds: tf.Tensor
    message: tuple[Any, ...]


@dataclasses.dataclass
class Checks:
    """What is known to be wrong with one example, or with each row of a batch.

    A message's parts are strings and tensors. A vector prints as a size, like 180x240.

    Attributes:
      native: Whether tfext's C kernels may be used.
    """

    native: bool
    batched: bool = False  # Every condition, and each tensor in a message, has a row axis.
    name: Callable[[], tf.Tensor] | None = None  # Of the record, for an error that is raised here.
    # For each thing that may throw rather than report, what that would mean. `load` puts a guard
    # around an example only if there is any.
    hazards: list[str] = dataclasses.field(default_factory=list)
    _failures: tuple[_Check, ...] = ()
    _warnings: tuple[_Check, ...] = ()
    _CARRIED: ClassVar[tuple[str, ...]] = ()  # What else `unless_failed` brings back.

    def require(self, condition: Any, *message: Any) -> None:
        """The example fails unless `condition` holds. Eagerly, that raises at once."""
        if not _surely(condition):
            self._failures += (_Check(tf.convert_to_tensor(condition), message),)
            if tf.executing_eagerly():
                self.checked(None)

    def adopt(self, verdict: Status, subject: str = "") -> None:
        """Takes over an earlier verdict, or a kernel's on `subject`."""
        message = (f"{subject} ", verdict.message, ".") if subject else (verdict.message,)
        self.require(verdict.ok, *message)
        self._note_unless(tf.equal(verdict.message, ""), message)

    def _note_unless(self, condition: tf.Tensor, message: tuple[Any, ...]) -> None:
        if not _surely(condition):
            self._warnings += (_Check(condition, message),)
            if tf.executing_eagerly():
                warnings.warn(self._told(self._warnings[-1:]).numpy().decode(), stacklevel=1)

    def note_foreign(self, name: str) -> None:
        """The user's code of this name is about to run, and may throw."""
        self.hazards.append(f"{name} {THROWN}.")

    def attempt(self, function: Callable[[], Result], reason: str) -> Result:
        """`function()`, for TensorFlow ops that throw errors which name neither file nor field."""
        if not tf.executing_eagerly():
            self.hazards.append(reason)
            return function()
        try:
            return function()
        except (tf.errors.InvalidArgumentError, tf.errors.DataLossError):
            self.require(False, reason)
            raise

    def fork(self, **changes: Any) -> Self:
        """A copy with no problems yet, for a branch or a loop of the graph."""
        return dataclasses.replace(self, _failures=(), _warnings=(), **changes)

    def each(self, function: Callable[[Self, tf.Tensor], Result], elements: tf.Tensor) -> Result:
        """`function(checks, element)` for each of at least one, stacked."""

        def step(element: tf.Tensor) -> tuple[Result, Status | tuple[()]]:
            inner = self.fork()
            return function(inner, element), () if inner.is_empty else inner.status()

        if tf.executing_eagerly():
            return _stacked(step(element)[0] for element in elements)
        spec = tf.TensorSpec(elements.shape[1:], elements.dtype)
        traced = tf.function(step, autograph=False).get_concrete_function(spec)
        if (elements.shape[0] or math.inf) <= _MAX_UNROLLED:
            results, verdicts = _stacked(map(traced, tf.unstack(elements)))
        else:
            kinds = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
            results, verdicts = tf.map_fn(
                traced, elements, fn_output_signature=kinds, parallel_iterations=1
            )
        if verdicts:
            self.adopt(worst(verdicts))
        return results

    def unless_failed(self, function: Callable[[Self], Result]) -> Result:
        """`function(checks)` if the example is sound so far, and otherwise zeros in its place."""
        if self.batched or not self._failures:
            return function(self)
        made: list[Any] = []  # The structure, its leaves, and which of those the branch computes.

        def run() -> list[Any]:
            inner = self.fork()
            result = function(inner)
            carried = [getattr(inner, name) for name in self._CARRIED]
            structure = result, inner._failures, inner._warnings, carried
            leaves = tf.nest.flatten(structure)
            made[:] = structure, leaves, [i for i, leaf in enumerate(leaves) if _is_local(leaf)]
            return [leaves[i] for i in made[2]]

        def zeros() -> list[Any]:
            return [blank(tf.type_spec_from_value(made[1][i])) for i in made[2]]

        computed = tf.cond(self.ok, run, zeros)
        structure, leaves, places = made
        for place, value in zip(places, computed):
            leaves[place] = value
        result, failures, notes, carried = tf.nest.pack_sequence_as(structure, leaves)
        self._failures, self._warnings = self._failures + failures, self._warnings + notes
        vars(self).update(zip(self._CARRIED, carried))
        return result

    @property
    def ok(self) -> tf.Tensor:
        return _all(self._failures)

    @property
    def conditions(self) -> tuple[_Check, ...]:
        return self._failures + self._warnings

    @property
    def is_empty(self) -> bool:
        return not self.conditions

    def status(self) -> Status:
        checks = self.conditions
        if self.is_empty:
            return Status(tf.constant(True), tf.constant(""))
        quiet = _all(checks)
        # A branch spares sound examples the making of messages.
        note = tf.cond(
            tf.reduce_all(quiet), lambda: tf.fill(tf.shape(quiet), ""), lambda: self._note(checks)
        )
        return Status(self.ok, note)

    def checked(self, result: Result) -> Result:
        """Gives `result`, or raises InvalidArgumentError with the first problem."""
        if not self._failures:
            return result
        done = raise_unless(tf.reduce_all(self.ok), lambda: self._told(self._failures))
        with tf.control_dependencies([done]):
            return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, result)

    def _note(self, checks: tuple[_Check, ...]) -> tf.Tensor:
        note = tf.constant("")
        for holds, message in reversed(checks):
            note = tf.where(holds, note, join(*message, axes=self.batched))
        return note

    def _told(self, checks: tuple[_Check, ...]) -> tf.Tensor:
        note = self._note(checks)
        told = note if self.name is None else named(self.name(), note)
        return tf.reshape(told, [-1])[tf.argmin(tf.cast(tf.reshape(_all(checks), [-1]), tf.int32))]


def worst(verdicts: Status) -> Status:
    """Along the last axis: the first that fails, or else the first with a warning."""
    ranks = 2 * tf.cast(~verdicts.ok, tf.int32) + tf.cast(verdicts.message != "", tf.int32)
    place, axes = tf.argmax(ranks, axis=-1), verdicts.ok.shape.rank - 1
    return Status(*(tf.gather(part, place, axis=-1, batch_dims=axes) for part in verdicts))


def may_throw(thing: Any) -> bool:
    """Whether a step, role or source needs a guard. A subclass has to make the promise anew."""
    return not (vars(type(thing)) | getattr(thing, "__dict__", {})).get("never_throws")


def raise_unless(condition: tf.Tensor, message: Callable[[], tf.Tensor]) -> tf.Tensor:
    """A tensor that is made only once `condition` holds."""

    def fail() -> tf.Tensor:
        if tf.executing_eagerly():
            text = message().numpy().decode("utf-8", "replace")
            raise tf.errors.InvalidArgumentError(None, None, text)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message()])]):
            return tf.identity(condition)

    return tf.cond(condition, lambda: condition, fail)


def named(name: tf.Tensor, note: tf.Tensor) -> tf.Tensor:
    """Such as "a.jpg: decode: ...", or "data, record 5 is corrupt"."""
    goes_on = tf.strings.regex_full_match(note, r"is \C*")
    return tf.strings.join([name, tf.where(goes_on, " ", ": "), note])


def join(*parts: Any, axes: int = 0) -> tf.Tensor:
    """A message as a string tensor, with so many leading axes."""

    def text(part: Any) -> tf.Tensor:
        part = tf.convert_to_tensor(part() if callable(part) else part)
        part = part if part.dtype == tf.string else tf.strings.as_string(part)
        return tf.strings.reduce_join(part, -1, separator="x") if part.shape.rank > axes else part

    return tf.strings.join(list(map(text, parts)))


def _stacked(results: Iterable[Any]) -> Any:
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)


def _all(checks: tuple[_Check, ...]) -> tf.Tensor:
    conditions = [check.holds for check in checks] or [tf.constant(True)]
    return functools.reduce(tf.logical_and, conditions)


def _surely(condition: Any) -> bool:
    known = tf.get_static_value(condition)
    return known is not None and bool(np.all(known))


def _is_local(leaf: Any) -> bool:
    """Whether it is made in the graph that is being traced."""
    if not isinstance(leaf, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return False
    parts = tf.nest.flatten(leaf, expand_composites=True)
    return any(getattr(part, "graph", None) is tf.compat.v1.get_default_graph() for part in parts)
