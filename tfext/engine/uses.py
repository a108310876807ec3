"""What the steps' declarations tell of a field. Of the user's code nothing is assumed."""

from collections.abc import Collection, Iterable
from typing import Any

from tfext.engine import fields
from tfext.engine.checks import may_throw
from tfext.engine.op import Op


def is_discarded(key: str, steps: Iterable[Any]) -> bool:
    """Whether a step removes it, before any may have read it."""
    for step in steps:
        if isinstance(step, Op) and step.discards_field(key):
            return True
        if may_throw(step) or _touches(step.reads(), key):
            return False
    return False


def may_be_written(key: str, steps: Iterable[Any]) -> bool:
    return any(may_throw(step) or _touches(step.writes(), key) for step in steps)


def joined(declared: Iterable[Collection[str] | None]) -> Collection[str] | None:
    """What several steps read, or write, between them."""
    each = list(declared)
    return None if None in each else {key for keys in each for key in keys or ()}


def _touches(keys: Collection[str] | None, key: str) -> bool:
    return keys is None or any(fields.within(key, k) or fields.within(k, key) for k in keys)
