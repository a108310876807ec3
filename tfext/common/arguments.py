"""Checks of a function's arguments. Each error names the argument, its value and what is allowed.

Each check returns the value, converted to the plain Python type. A value of the wrong type raises
TypeError, and one that is out of range raises ValueError.
"""

import math
import numbers
import os
import re
import reprlib
from collections.abc import Collection, Iterable
from typing import TypeVar

import numpy as np

from tfext import storage

Choice = TypeVar("Choice")

_FLOAT32_LIMIT = 1e38


def integer(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> int:
    """Requires an int from `low` to `high`. A bool is not one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {_with_type(value)}.")
    require_range(name, int(value), low, high)
    return int(value)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Requires an int or a float from `low` to `high`, which is finite as a float32."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a number, not {_with_type(value)}.")
    if not -_FLOAT32_LIMIT < value < _FLOAT32_LIMIT:
        raise ValueError(f"{name} must be a finite float32, not {value}.")
    require_range(name, value if isinstance(value, int) else float(value), low, high)
    return float(value)


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a bool, not {_with_type(value)}.")
    return bool(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {_with_type(value)}.")
    return value


def path(name: str, value: object) -> str:
    """Requires a local path or a URL, as a string or a path object."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {_with_type(value)}.")
    if not isinstance(value, str):
        # pathlib turns "s3://bucket" into "s3:/bucket", so the second slash is put back.
        value = re.sub(r"^(\w\w+:/)(?!/)", r"\1/", os.fspath(value))
    return storage.as_path(value)


def paths(name: str, value: object) -> list[str]:
    """Requires one path, or a list of at least one."""
    if not isinstance(value, str | os.PathLike | Iterable):
        raise TypeError(f"{name} must be a path or a list of paths, not {short_repr(value)}.")
    items = [value] if isinstance(value, str | os.PathLike) else list(value)
    if not items:
        raise ValueError(f"{name} is empty; name at least one.")
    return [path(f"each of {name}", item) for item in items]


def one_of(name: str, value: object, allowed: Collection[Choice]) -> Choice:
    """Requires one of the `allowed` values."""
    choices = ", ".join(map(repr, allowed))
    if not isinstance(value, tuple({type(choice) for choice in allowed})):
        raise TypeError(f"{name} must be one of {choices}, not {_with_type(value)}.")
    for choice in allowed:
        if choice == value:
            return choice
    raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def channelwise(name: str, value: object) -> None:
    """Requires one number, or a tuple with one for each channel."""
    for item in value if isinstance(value, tuple) and value else [value]:
        number(name, item)


def require_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, not {value}.")


def short_repr(value: object) -> str:
    """Returns `repr(value)` for a message: cut short, and without the query of a signed URL."""
    short = reprlib.Repr()
    short.maxlevel, short.maxstring, short.maxother = 2, 200, 80
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", short.repr(value))[:300]


def _with_type(value: object) -> str:
    return f"{short_repr(value)} ({type(value).__name__})"
