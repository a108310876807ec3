"""Lists the public surface. `python -m tests.release.surface` prints it, to pin a release."""

import importlib
import inspect
import json

MODULES = ["", ".builders", ".ops", ".preprocess", ".samplers", ".step", ".vision"]
MADE_ONLY_BY_TFEXT = ("Context", "Pipeline")


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public ones that tfext itself defines, and the methods that Python calls."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tfext")]
    names = {name for base in ours for name in vars(base)}
    return sorted(n for n in names if not n.startswith("_") or n in ("__call__", "__len__"))


def names():
    """Each public name, with its parameters if it can be called."""
    found = {}
    for module in (importlib.import_module(f"tfext{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            has_signature = callable(value) and name not in MADE_ONLY_BY_TFEXT
            found[path] = parameters(value) if has_signature else None
            for key in members(value) if inspect.isclass(value) else ():
                member = inspect.getattr_static(value, key)
                found[f"{path}.{key}"] = parameters(member) if inspect.isfunction(member) else None
    return found


def commands():
    found = {}
    for name in importlib.import_module("tfext.scripts.main").COMMANDS:
        command = importlib.import_module(f"tfext.scripts.{name}").COMMAND
        found[name] = {"operands": command.operands} | {
            f"--{key}": [flag.default, getattr(flag.parser, "enum_values", None)]
            for key in command.flags
            for flag in [command.flags[key]]
        }
    return found


if __name__ == "__main__":
    rows = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (names() | commands()).items()]
    print("{\n" + ",\n".join(rows) + "\n}")
