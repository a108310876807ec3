"""Annotations that say what an op's argument may be, and the check that holds a value to them.

    @dataclasses.dataclass(frozen=True)
    class Blend(Op):
        inkey: InKey                                     # A field that the op reads.
        weight: Annotated[float, Range(0, 1)] = 0.5
        mode: Literal["add", "multiply"] = "add"

An annotation is enforced if it contains a `Literal`, or a `Constraint` inside `Annotated`. A plain
one, such as `int`, is only a hint, as everywhere in Python. So the aliases `Flag`, `Integer`,
`Number` and `Text` are the enforced forms of `bool`, `int`, `float` and `str`.
"""

import dataclasses
import math
import os
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from tfext.common import arguments
from tfext.storage.paths import as_path, is_web

Bound = TypeVar("Bound", int, float)


class Constraint:
    """Marks an annotation as enforced. A subclass also restricts the values of that type."""

    def check(self, name: str, value: Any) -> None:
        """Raises ValueError for a value that has the right type, but is not allowed."""


@dataclasses.dataclass(frozen=True)
class Range(Constraint):
    """Limits an argument of an op to a range, as in `Annotated[int, Range(1, 8)]`.

    Args:
      low: The smallest value that is allowed.
      high: The largest value that is allowed.
    """

    low: float = -math.inf
    high: float = math.inf

    def check(self, name: str, value: float) -> None:
        arguments.require_range(name, value, self.low, self.high)


@dataclasses.dataclass(frozen=True)
class Interval(Constraint):
    """The value is one number, or a pair (lowest, highest), within `low` and `high`."""

    low: float
    high: float

    def check(self, name: str, value: float | tuple[float, float]) -> None:
        first, last = ends(value)
        arguments.require_range(name, first, self.low, self.high)
        arguments.require_range(name, last, first, self.high)


class NotEmpty(Constraint):
    """The tuple has at least one item."""

    def check(self, name: str, value: tuple[object, ...]) -> None:
        if not value:
            raise ValueError(f"{name} is empty; give at least one.")


class Reads(Constraint):
    """The value is the key of a field that the op reads."""


class Writes(Constraint):
    """The value is the key of a field that the op adds or replaces."""


Flag = Annotated[bool, Constraint()]
Integer = Annotated[int, Constraint()]
Number = Annotated[float, Constraint()]
Text = Annotated[str, Constraint()]

Int32 = Annotated[int, Range(-(2**31), 2**31 - 1)]
Probability = Annotated[float, Range(0, 1)]
PerChannel = Number | Annotated[tuple[float, ...], NotEmpty()]  # One number serves all channels.

# One exact number, or the two ends of a uniform range. Use them with an `Interval`.
FloatOrRange = float | tuple[float, float]
IntOrRange = int | tuple[int, int]

InKey = Annotated[str, Reads()]
OutKey = Annotated[str, Writes()]
InOutKey = Annotated[str, Reads(), Writes()]
InKeys = Annotated[tuple[InKey, ...], NotEmpty()]

_SCALAR_CHECKS: dict[object, Callable[[str, object], object]] = {
    bool: arguments.boolean,
    int: arguments.integer,
    float: arguments.number,
    str: arguments.text,
}


def ends(value: Bound | tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    """Returns (lowest, highest) for a range, or for one exact number."""
    return value if isinstance(value, tuple) else (value, value)


def as_literal(value: object) -> object:
    """Returns the hashable value that a spec would have given, so that equal ops compare equal.

    Lists and arrays become tuples, and a dict becomes a tuple of (key, value) pairs.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | range):
        return tuple(map(as_literal, value))
    if isinstance(value, set | frozenset):
        return tuple(sorted(value))
    if isinstance(value, str) and is_web(value):
        return as_path(value)  # So that it prints without its query, which may hold a secret.
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_enforced(annotation: object) -> bool:
    """Whether the annotation asks for its values to be checked."""
    return any(
        isinstance(part, Constraint) or typing.get_origin(part) is Literal
        for part in _walk(annotation)
    )


def has_constraint(annotation: object, kind: type[Constraint]) -> bool:
    """Whether a constraint of this kind occurs anywhere within the annotation."""
    return any(isinstance(part, kind) for part in _walk(annotation))


def validate(name: str, value: object, annotation: object) -> None:
    """Raises TypeError or ValueError unless `value` fits `annotation`.

    It knows bool, int, float, str, `Literal`, tuples and unions, and lets any other type pass.
    """
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        validate(name, value, parts[0])
        for constraint in parts[1:]:
            if isinstance(constraint, Constraint) and value is not None:
                constraint.check(name, value)
    elif origin is Literal:
        if all(type(choice) is int for choice in parts):
            arguments.integer(name, value)  # True equals 1, but is not meant.
        arguments.one_of(name, value, parts)
    elif origin in (typing.Union, types.UnionType):
        _validate_union(name, value, parts)
    elif origin is tuple:
        _validate_tuple(name, value, parts)
    elif annotation in _SCALAR_CHECKS:
        _SCALAR_CHECKS[annotation](name, value)


def _validate_union(name: str, value: object, members: tuple[object, ...]) -> None:
    if value is None and types.NoneType in members:
        return
    members = tuple(member for member in members if member is not types.NoneType)
    # The error should be that of the member which the user most likely meant.
    alike = [member for member in members if _is_tuple(member) == isinstance(value, tuple)]
    errors: list[Exception] = []
    for member in alike or members:
        try:
            return validate(name, value, member)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise next((error for error in errors if isinstance(error, ValueError)), errors[0])


def _validate_tuple(name: str, value: object, item_types: tuple[object, ...]) -> None:
    if not isinstance(value, tuple):
        raise TypeError(f"{name} must be a list, not {arguments.short_repr(value)}.")
    if item_types[-1] is Ellipsis:
        for item in value:
            validate(f"each of {name}", item, item_types[0])
        return
    if len(value) != len(item_types):
        raise ValueError(
            f"{name} must have {len(item_types)} values, not {arguments.short_repr(value)}."
        )
    for item, item_type in zip(value, item_types):
        validate(name, item, item_type)


def _is_tuple(annotation: object) -> bool:
    if typing.get_origin(annotation) is Annotated:
        annotation = typing.get_args(annotation)[0]
    return typing.get_origin(annotation) is tuple


def _walk(annotation: object) -> Iterator[object]:
    """Yields the annotation and everything nested in it."""
    yield annotation
    for part in typing.get_args(annotation):
        yield from _walk(part)
