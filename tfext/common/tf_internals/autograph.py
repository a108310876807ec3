"""How AutoGraph treats callable objects, and the errors that pass through converted code."""

from typing import TypeVar

from tensorflow.python.autograph.impl.api import StagingError

Class = TypeVar("Class", bound=type)

_METADATA = "ag_error_metadata"


def never_convert(cls: Class) -> Class:
    """Decorates a class, so that AutoGraph calls its instances as they are.

    `do_not_convert` on `__call__` is not enough: AutoGraph still wraps an error from there, and
    changes its type. It assumes that AutoGraph leaves alone whatever has the attribute that
    `do_not_convert` sets.
    """
    cls.autograph_info__ = None  # type: ignore[attr-defined]
    return cls


def is_copied_error(error: BaseException) -> bool:
    """Returns whether AutoGraph has raised this in place of `error.__context__`.

    It does so for an error in converted code, and puts that code's lines into the copy's message.
    """
    return hasattr(error, _METADATA) and hasattr(error.__context__, _METADATA)


def with_original_type(error: BaseException) -> BaseException:
    """Returns an error from converted code with the type that it had, and which then keeps that.

    AutoGraph copies an error anew at each traced function that it leaves, and a copy of any but
    some built-in types is a `StagingError`. It assumes that only errors with its metadata are.
    """
    if not is_copied_error(error):
        return error
    original = error.__context__
    if isinstance(error, StagingError) and original is not None:
        lines_of_code = str(error).rstrip().rpartition("\n\n")[0]
        original.add_note(lines_of_code)
        error = original
    delattr(error, _METADATA)
    return error


def is_generated_file(filename: str) -> bool:
    """Returns whether this is where AutoGraph keeps the code into which it converted a function."""
    return "__autograph_generated_file" in filename
