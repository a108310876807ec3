"""The kinds of dataset that a path may hold. Each file recognises, opens and checks one.

To add a kind, put a file here with a subclass of `Kind`. It is then found by itself. A new
flag for it also needs a field in `Hints`, and its help in scripts/support/dataset.py.
"""

import functools
import importlib
import pkgutil

from tfext.opening.kind import Kind


@functools.cache
def all_kinds() -> dict[str, type[Kind]]:
    """Returns every kind that a module of this package defines, sorted by its `name`."""
    kinds: dict[str, type[Kind]] = {}
    for module_info in pkgutil.iter_modules(__path__, f"{__name__}."):
        module = importlib.import_module(module_info.name)
        for value in vars(module).values():
            is_kind = isinstance(value, type) and issubclass(value, Kind)
            if is_kind and value.__module__ == module.__name__:
                if value.name in kinds:
                    raise TypeError(f"{value} has the same name as {kinds[value.name]}.")
                kinds[value.name] = value
    return dict(sorted(kinds.items()))
