"""The Jinja environment in which chat templates run: that of transformers, with limits added.

A template is a program from a stranger. Jinja's immutable sandbox keeps it from reaching anything
but its arguments, but lets it loop for ever, or double a string until the memory is full. So each
rendering gets a budget. The template's syntax tree is rewritten to pay for every round of a loop,
and for every value that it makes, by that value's size. The few operations that can make a huge
value from small ones are checked before they run.
"""

import contextvars
import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NoReturn, ParamSpec, TypeVar

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import jinja2.visitor
from jinja2 import nodes
from jinja2.runtime import Context

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

MAX_OUTPUT_CHARACTERS = 2**22
_BUDGET = 2**26  # In characters.
_STEP_COST = 64  # So a template may take about a million steps.
_MAX_INTEGER_BITS = 1024
_MAX_ITEMS = jinja2.sandbox.MAX_RANGE
# The filters and string methods whose result may be as large as the product of two arguments.
_MULTIPLYING = {
    *("batch", "center", "expandtabs", "indent", "join", "ljust", "replace", "rjust", "slice"),
    *("to_bytes", "tojson", "translate", "wordwrap", "zfill"),
}
_HUGE_WIDTH = re.compile(r"(%|\{[^{}]*:)\D{0,4}\d{7}")  # In a format string.


@dataclasses.dataclass
class _Budget:
    left: int = _BUDGET


_budget: contextvars.ContextVar[_Budget] = contextvars.ContextVar("budget")


def compile_template(source: str) -> jinja2.Template:
    """Returns a template for `render`, or raises Jinja's error."""
    environment = _Environment()
    tree = environment.parse(source)
    _AddCharges().visit(tree)
    tree.set_environment(environment)
    return environment.from_string(tree)


def render(template: jinja2.Template, variables: Mapping[str, object]) -> str:
    """Returns the template's output. It may raise any error that the template's code can."""
    _budget.set(_Budget())
    text = template.render(variables)
    if len(text) > MAX_OUTPUT_CHARACTERS:
        _raise_error(f"its output is over the limit of {MAX_OUTPUT_CHARACTERS:,} characters")
    return text


class _Generation(jinja2.ext.Extension):
    """Renders a `{% generation %}` block as its body. answers.py finds the answers without it."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Environment(jinja2.sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, jinja2.ext.loopcontrols],
            optimized=False,  # The optimizer would evaluate constants, outside of any budget.
        )
        del self.globals["lipsum"]
        self.globals["raise_exception"] = _raise_error
        self.filters |= {"tojson": _to_json, "_charge": _charge, "_charge_each": _charge_each}
        for name in (_MULTIPLYING | {"format"}) & self.filters.keys():
            self.filters[name] = _with_check(name, self.filters[name])

    def call(
        self, context: Context, function: object, /, *args: object, **kwargs: object
    ) -> object:
        owner = getattr(function, "__self__", None)
        # Jinja adds keywords of its own, such as `_loop_vars`.
        given = [value for name, value in kwargs.items() if not name.startswith("_")]
        _check_call(getattr(function, "__name__", ""), [owner, *args, *given])
        return super().call(context, function, *args, **kwargs)

    def wrap_str_format(self, value: object) -> Callable[..., str] | None:
        wrapper = super().wrap_str_format(value)
        if wrapper:
            _check_call("format", [getattr(value, "__self__", None)])
        return wrapper

    def call_binop(self, context: Context, operator: str, left: object, right: object) -> object:
        if operator == "%":
            _check_call("format", [left])
        elif operator == "*" and not (isinstance(left, int) and isinstance(right, int)):
            _check_product([left, right])
        elif operator == "**" and isinstance(right, int) and right > _MAX_INTEGER_BITS:
            _refuse()
        return super().call_binop(context, operator, left, right)


class _AddCharges(jinja2.visitor.NodeTransformer):
    """Passes each new value through the filter `_charge`, and each loop through `_charge_each`."""

    _MAKERS = (nodes.Add, nodes.Mul, nodes.Mod, nodes.Pow, nodes.Concat, nodes.Call, nodes.Filter)
    _CONTAINERS = (nodes.Dict, nodes.List, nodes.Tuple)

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node:
        node = self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _apply_filter("_charge_each", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [_apply_filter("_charge", child) for child in node.nodes]
        elif isinstance(node, nodes.CallBlock):  # Jinja needs the bare call here.
            assert isinstance(node.call, nodes.Filter) and isinstance(node.call.node, nodes.Call)
            node.call = node.call.node
        is_target = isinstance(node, nodes.Tuple) and node.ctx != "load"  # As in `for a, b in`.
        if isinstance(node, self._MAKERS + self._CONTAINERS) and not is_target:
            return _apply_filter("_charge", node)
        return node


def _apply_filter(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


@jinja2.pass_context  # Jinja evaluates no such filter while it compiles.
def _charge(_: Context, value: Value) -> Value:
    _spend(_STEP_COST + _measure(value))
    return value


@jinja2.pass_context
def _charge_each(_: Context, items: Iterable[Value]) -> Iterator[Value]:
    for item in items:
        _spend(_STEP_COST)
        yield item


def _spend(cost: int) -> None:
    budget = _budget.get()
    budget.left -= cost
    if budget.left < 0:
        _refuse()


def _measure(value: object) -> int:
    """Returns about how many characters a value has when it is printed."""
    if isinstance(value, str | bytes | range):
        return len(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        _spend(_STEP_COST * len(value))  # Measuring takes time too.
        return sum(map(_measure, value))
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        _refuse()
    return 1


def _with_check(name: str, function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        _check_call(name, [*args, *kwargs.values()])
        return function(*args, **kwargs)

    return checked


def _check_call(name: str, arguments: list[object]) -> None:
    if name in _MULTIPLYING:
        _check_product(arguments)
    elif name == "format" and isinstance(arguments[0], str) and _HUGE_WIDTH.search(arguments[0]):
        _refuse()


def _check_product(arguments: list[object]) -> None:
    """Refuses an operation if the product of its two largest counts or sizes is too much."""
    factors = [1, 1]
    for each in arguments:
        if isinstance(each, int):
            factors.append(abs(each))
        else:  # Nothing tells how many items an iterator has.
            factors.append(_MAX_ITEMS if isinstance(each, Iterator) else _measure(each))
    if math.prod(sorted(factors)[-2:]) > _BUDGET:
        _refuse()


def _refuse() -> NoReturn:
    _raise_error("it takes too many steps, or makes too much text")


def _raise_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, it escapes no HTML and keeps the order of keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
