"""Prints the API reference, from the docstrings. `make api` stores it."""

import dataclasses
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any
from unittest import mock

MODULES = (
    "",
    ".ops",
    ".roles",
    ".samplers",
    ".keras",
    ".torch",
    ".transformers",
    ".step",
    ".preprocess",
    ".vision",
    ".builders",
)
_OPERATORS = ("__call__", "__getitem__", "__len__")
# The classes of ops and roles have many members that only tfext uses. These are for users.
_ENGINE_PACKAGES = ("tfext.common", "tfext.engine", "tfext.kernels", "tfext.ops")
_ENGINE_MEMBERS = {
    "BatchOp": ["apply_to_batch"],
    "BertTokenize": ["cls_token", "vocab_size"],
    "ColourOp": ["table"],
    "Context": ["draw_seed", "require", "roles_in"],
    "GeometricOp": ["move"],
    "HfTokenize": ["vocab_size"],
    "ImageOp": ["transform"],
    "JoiningOp": ["join", "with_all_objects"],
    "Op": ["apply", "check", "read", "reads", "writes"],
    "Pipeline": ["__call__", "explain"],
    "Role": ["size", "check", "prepare", "move", "settle"],
    "Tokenize": ["vocab_size"],
    "View": ["crop", "pad", "resize", "flip", "transpose", "points"],
}
# Users do not make the first three, and the last has the arguments of its base in transformers.
_WITHOUT_SIGNATURE = ("Context", "Pipeline", "View", "Trainer")


def reference() -> str:
    """Each public name once, under the first module that has it."""
    _import_pytorch_adapters()
    parts = ["# API reference", "Made from the docstrings by `make api`."]
    seen: set[int] = set()
    for module in (importlib.import_module(f"tfext{name}") for name in MODULES):
        parts += [f"## {module.__name__}", _prose(module.__doc__).partition("\n\n")[0]]
        for name, member in ((name, getattr(module, name)) for name in module.__all__):
            is_definition = inspect.isclass(member) or inspect.isfunction(member)
            if is_definition and id(member) not in seen:
                seen.add(id(member))
                parts += _entry(name, member)
    return "\n\n".join(filter(None, parts))


def _import_pytorch_adapters() -> None:
    """Imports them over stand-ins for their frameworks, which need not be installed."""
    importlib.import_module("tfext.loader.epochs")  # Its libraries must not see the stand-ins.
    frameworks = ("accelerate", "accelerate.utils", "torch", "transformers")
    stand_in = mock.MagicMock(Trainer=object, TrainerCallback=object)
    sys.modules.update(dict.fromkeys(frameworks, stand_in))
    importlib.import_module("tfext.transformers")
    for name in frameworks:
        del sys.modules[name]


def _entry(name: str, member: Any) -> Iterator[str]:
    yield f"### {name}"
    if name not in _WITHOUT_SIGNATURE:
        bases = "".join(f", a kind of `{base}`" for base in _bases(member))
        yield f"`{name}{_signature(member)}`{bases}"
    # A dataclass without a docstring gets its signature for one.
    yield "" if (member.__doc__ or "").startswith(f"{name}(") else _prose(member.__doc__)
    if inspect.isclass(member):
        yield "\n".join(_methods(member))


def _bases(member: Any) -> list[str]:
    ancestors = member.__mro__[1:] if inspect.isclass(member) else ()
    return [each.__name__ for each in ancestors if _is_public(each)][:1]


def _is_public(kind: type) -> bool:
    modules = (importlib.import_module(f"tfext{name}") for name in MODULES)
    return any(kind is getattr(module, name) for module in modules for name in module.__all__)


def _methods(kind: type) -> Iterator[str]:
    """Those with a docstring, but for what a public base class lists."""
    members: dict[str, Any] = {}
    for owner in kind.__mro__:
        if (owner is not kind and _is_public(owner)) or not owner.__module__.startswith("tfext"):
            break
        members = {name: each for name, each in vars(owner).items() if each.__doc__} | members
    if kind.__module__.startswith(_ENGINE_PACKAGES):
        members = {name: getattr(kind, name) for name in _ENGINE_MEMBERS.get(kind.__name__, [])}
    for name, member in members.items():
        is_method = inspect.isfunction(getattr(member, "__func__", member))
        if (name[0] != "_" or name in _OPERATORS) and (is_method or isinstance(member, property)):
            call = _signature(getattr(kind, name)) if is_method else ""
            yield f"- `{name}{call}`: {textwrap.indent(_prose(member.__doc__), '  ').lstrip()}"


def _signature(function: Any) -> str:
    """Without types, which print otherwise from one Python to the next."""

    def plain(each: inspect.Parameter) -> inspect.Parameter:
        is_value = dataclasses.is_dataclass(each.default) or callable(each.default)
        default = _Ellipsis() if is_value and each.default is not each.empty else each.default
        return each.replace(annotation=each.empty, default=default)

    if inspect.isclass(function) and "tensorflow" in getattr(function.__init__, "__module__", ""):
        return "(...)"
    every = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in every if each.name != "self"]))


class _Ellipsis:
    def __repr__(self) -> str:
        return "..."


def _prose(docstring: str | None) -> str:
    """Markdown, with a list for each section such as Args."""
    text = inspect.cleandoc(docstring or "")
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    return re.sub(r"^  ([*\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    print(reference())
