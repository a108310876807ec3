"""Keeps the frames of tfext and TensorFlow out of the traceback of a user's mistake.

A mistake that is found while tracing lies under dozens of such frames, and they tell the user
nothing. Those below a decorated function are removed as the error leaves it. Those above it, as in
`Dataset.map`, are added later, when no code of ours runs. So they are removed only as Python prints
the error, by a hook that is installed at the first such error and leaves all others as they are.

With the environment variable TFEXT_TRACEBACK set, nothing is removed.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import ParamSpec, TypeVar

import tensorflow as tf

from tfext.common import tf_internals

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MARK = "_tfext_shortened"  # The attribute that is set on each such error.
_HIDDEN = (
    f"{Path(__file__).parent.parent}{os.sep}",
    f"{Path(tf.__file__).parent}{os.sep}",
    contextlib.__file__,
)


def short_traceback(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a public function, so that its errors show only the user's own frames.

    The error stays the same object, with its type and message.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not os.environ.get("TFEXT_TRACEBACK"):
                _shorten(error)
                if not isinstance(sys.excepthook, _ShorteningHook):
                    sys.excepthook = _ShorteningHook(sys.excepthook)
            raise

    return call


class _ShorteningHook:
    """A `sys.excepthook` that shortens our errors again, and hands all to the hook before it."""

    def __init__(self, previous: Callable[..., object]) -> None:
        self._previous = previous

    def __call__(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        # AutoGraph raises a copy of an error that passes through a function of the user's.
        original = error.__context__ if tf_internals.is_copied_error(error) else error
        if hasattr(original, _MARK):
            _shorten(error)
            frames = error.__traceback__
        self._previous(kind, error, frames)


def _shorten(error: BaseException) -> None:
    for link in _chain(error):
        kept = None
        for entry in reversed(list(_entries(link.__traceback__))):
            filename = entry.tb_frame.f_code.co_filename
            if not filename.startswith(_HIDDEN) and not tf_internals.is_generated_file(filename):
                kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.__traceback__ = kept
    vars(error)[_MARK] = True


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _chain(error: BaseException) -> list[BaseException]:
    """Returns the error, and those that it was raised from or during."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain
