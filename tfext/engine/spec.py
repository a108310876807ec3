"""Parses a spec such as "decode|resize(224)" into ops.

A spec is steps joined by "|". A step is an op's name, and optionally its arguments in parentheses.
These are Python literals, so nothing in a spec is ever evaluated.
"""

import ast
import inspect
import re
import warnings
from typing import NamedTuple

import tensorflow as tf

from tfext.engine import op_names
from tfext.engine.op import Op, argument_fields, as_source
from tfext.engine.registry import BUILT_IN, REGISTERED

MAX_LENGTH = 10_000
# Everything up to a "|" that is not within a quoted string.
_STEP = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^|])+""")


class Call(NamedTuple):
    name: str
    arguments: list[object]
    keywords: dict[str, object]


# On Python 3.13 AutoGraph warns as it converts, and a warning is an error while a step is parsed.
@tf.autograph.experimental.do_not_convert
def parse(spec: str) -> list[Op]:
    """Returns the ops that a spec names."""
    if len(spec) > MAX_LENGTH:
        raise ValueError(f"The spec has {len(spec):,} characters; the limit is {MAX_LENGTH:,}.")
    return [_make_op(step.strip()) for step in _STEP.findall(spec) if step.strip()]


def parse_call(step: str) -> Call:
    """Parses `name` or `name(1, key="x")`."""
    try:
        with warnings.catch_warnings(action="error"):  # "C:\data" is a mistake, not an escape.
            node = ast.parse(step, mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if not isinstance(call.func, ast.Name):
            raise ValueError("not a name")
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
        if len(keywords) < len(call.keywords):
            raise ValueError("a keyword comes twice")
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        raise ValueError(
            f"Cannot read the step {step[:200]!r}. A step is a name with literal arguments, such "
            'as resize(224, method="area"), and steps are joined by |.'
        ) from None
    return Call(call.func.id, arguments, keywords)


def _make_op(step: str) -> Op:
    call = parse_call(step)
    known = BUILT_IN | REGISTERED
    if call.name not in known:
        raise ValueError(f'There is no op "{call.name}". {op_names.advise(call.name, known)}')
    op_class = known[call.name]
    try:
        inspect.signature(op_class).bind(*call.arguments, **call.keywords)
    except TypeError as error:
        valid = ", ".join(field.name for field in argument_fields(op_class))
        advice = _advise_pair(op_class, call)
        raise ValueError(f"{step}: {error}. {call.name} takes: {valid}.{advice}") from None
    try:
        return op_class(*call.arguments, **call.keywords)
    except (TypeError, ValueError) as error:
        if advice := _advise_pair(op_class, call):
            raise type(error)(f"{error}{advice}") from None
        raise


def _advise_pair(op_class: type[Op], call: Call) -> str:
    """Returns a sentence to append if the call lacks only parentheses, as `resize(32, 32)` does."""
    pair, others = tuple(call.arguments[:2]), call.arguments[2:]
    if len(pair) < 2 or not all(isinstance(value, int | float) for value in pair):
        return ""
    try:
        op_class(pair, *others, **call.keywords)  # type: ignore[call-arg]
    except (TypeError, ValueError):
        return ""
    written = [as_source(value) for value in (pair, *others)]
    written += [f"{name}={as_source(value)}" for name, value in call.keywords.items()]
    return f" A size or a range is one argument: write {call.name}({', '.join(written)})."
