"""The kinds of dataset that a path may hold. Each file recognises, opens and checks one.

To add a kind, put a file here with a subclass of `Kind`. Nothing else has to name it.
"""

import functools
import importlib
import pkgutil

from tfext.opening.kind import Kind


@functools.cache
def all_kinds() -> dict[str, type[Kind]]:
    """Returns every kind that a module of this package defines, sorted by its `name`."""
    kinds = {}
    for module_info in pkgutil.iter_modules(__path__, f"{__name__}."):
        module = importlib.import_module(module_info.name)
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, Kind) and value is not Kind:
                kinds[value.name] = value
    return dict(sorted(kinds.items()))
