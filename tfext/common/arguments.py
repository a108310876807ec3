"""Checks of arguments. Each error names the argument, its value and what is allowed."""

import math
import numbers
import os
import re
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tfext import storage


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {_typed(value)}.")
    _within(name, value, low, high)
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a number, not {_typed(value)}.")
    if not -1e38 < value < 1e38:
        raise ValueError(f"{name} must be a finite float32, not {value}.")
    _within(name, value, low, high)
    return float(value)


def boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a bool, not {_typed(value)}.")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {_typed(value)}.")
    return value


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {_typed(value)}.")
    # pathlib makes one slash of a URL's two.
    name = value if isinstance(value, str) else re.sub(r"^(\w\w+:/)(?!/)", r"\1/", os.fspath(value))
    return storage.as_path(name)


def paths(name: str, value: Any) -> list[str]:
    """One path, or a list of at least one."""
    if not isinstance(value, str | os.PathLike | Iterable):
        raise TypeError(f"{name} must be a path or a list of paths, not {short_repr(value)}.")
    names = [value] if isinstance(value, str | os.PathLike) else list(value)
    if not names:
        raise ValueError(f"{name} is empty; name at least one.")
    return [path(f"each of {name}", each) for each in names]


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    kinds = tuple({type(choice) for choice in allowed})
    if isinstance(value, kinds) and value in allowed:
        return value
    choices = ", ".join(map(repr, allowed))
    if isinstance(value, kinds):
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    raise TypeError(f"{name} must be one of {choices}, not {_typed(value)}.")


def channelwise(name: str, value: Any) -> None:
    """One number, or one for each channel."""
    for each in value if isinstance(value, tuple) and value else [value]:
        number(name, each)


def span(
    name: str, value: Any, low: float, high: float, check: Any = number
) -> tuple[float, float]:
    """The ends of a uniform range, from a pair or from one exact number."""
    if isinstance(value, tuple) and len(value) != 2:
        raise ValueError(f"{name} must be one number or (lowest, highest), not {value}.")
    first, last = value if isinstance(value, tuple) else (value, value)
    return check(name, first, low, high), check(name, last, first, high)


def short_repr(value: Any) -> str:
    """`repr(value)`, kept short: it may be a whole dataset."""
    short = reprlib.Repr()
    short.maxlevel, short.maxstring, short.maxother = 2, 200, 80
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", short.repr(value))[:300]


def _within(name: str, value: Any, low: float, high: float) -> None:
    if not low <= value <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, not {value}.")


def _typed(value: Any) -> str:
    return f"{short_repr(value)} ({type(value).__name__})"
