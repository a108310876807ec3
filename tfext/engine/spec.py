"""Parses specs such as "decode|resize(224)". Arguments are literals; nothing is evaluated."""

import ast
import dataclasses
import difflib
import inspect
import re
import warnings
from typing import Any

import tensorflow as tf

from tfext.engine.op import BUILT_IN, REGISTERED, Op

MAX_LENGTH = 10_000
_STEP = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^|])+""")


# On Python 3.13 AutoGraph warns as it converts, and a warning is an error while a step is parsed.
@tf.autograph.experimental.do_not_convert
def parse(spec: str) -> list[Op]:
    if len(spec) > MAX_LENGTH:
        raise ValueError(f"The spec has {len(spec):,} characters; the limit is {MAX_LENGTH:,}.")
    return [_parse_step(step.strip()) for step in _STEP.findall(spec) if step.strip()]


def parse_call(step: str) -> tuple[str, list[Any], dict[str, Any]]:
    """The name, and the arguments by position and by keyword."""
    try:
        with warnings.catch_warnings(action="error"):  # "C:\data" is a mistake, not an escape.
            node = ast.parse(step, mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if not isinstance(call.func, ast.Name):
            raise ValueError
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
        if len(keywords) < len(call.keywords):
            raise ValueError
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        raise ValueError(
            f"Cannot read the step {step[:200]!r}. A step is a name with literal arguments, such "
            'as resize(224, method="area"), and steps are joined by |.'
        ) from None
    return call.func.id, arguments, keywords


def _parse_step(step: str) -> Op:
    (name, arguments, keywords), known = parse_call(step), BUILT_IN | REGISTERED
    if name not in known:
        guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise ValueError(f'There is no op "{name}".{guess} The ops: {", ".join(sorted(known))}.')
    op_class = known[name]
    try:
        inspect.signature(op_class).bind(*arguments, **keywords)
    except TypeError as error:
        fields = sorted(dataclasses.fields(op_class), key=lambda field: bool(field.kw_only))
        valid = ", ".join(field.name for field in fields if field.init)
        raise ValueError(f"{step}: {error}. {name} takes: {valid}.") from None
    return op_class(*arguments, **keywords)
