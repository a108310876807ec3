"""Converts roles to JSON values and back, for datasets that are stored with their roles.

A role is stored as the name of its class and the arguments that make it:

    ["Mask", {"fill": 255}]
    ["geometry.Circles", {"min_radius": 2}]

Stored data never makes tfext import or run anything. A user's class is looked for among the
subclasses of `Role` that the program has defined. If it is not there the data still loads, and only
an op that would move the field is an error.
"""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfext.engine.fields import Field
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.roles import DEFAULTS, Flow, Image, ImageList, Mask, Masks, Role

StoredRole: TypeAlias = tuple[str, dict[str, object]]


@dataclasses.dataclass(frozen=True)
class LaidOut(Role):
    """The role of an image that was stored after `channels_first` or `patches`."""

    def size(self, field: Field) -> tf.Tensor:
        raise ValueError(
            "is no longer laid out as an image. Put this op in the pipeline that stored it."
        )


@dataclasses.dataclass(frozen=True)
class UndefinedRole(Role):
    """Stands for a stored role whose class the program has not defined."""

    name: str
    arguments: dict[str, object] = dataclasses.field(hash=False)

    def size(self, field: Field) -> tf.Tensor:
        raise ValueError(
            f"was stored with the role {self.name}, which this program has not defined. Import "
            "that class before the dataset is opened, or declare the field with roles=."
        )


# By the names under which they are stored, which must not change.
_BUILT_IN: dict[str, type[Role]] = {
    cls.__name__: cls
    for cls in (Role, Image, ImageList, Mask, Masks, Flow, Boxes, Keypoints, LaidOut)
}
_BUILT_IN["_Target"] = type(DEFAULTS["instance_center_gt"])


def to_json(role: Role) -> StoredRole:
    """Returns a role's name and arguments. Raises TypeError if those cannot make it again."""
    if isinstance(role, UndefinedRole):
        return role.name, role.arguments
    cls = type(role)
    built_in_names = (name for name, built_in in _BUILT_IN.items() if built_in is cls)
    name = next(built_in_names, f"{cls.__module__}.{cls.__name__}")
    parameters = list(inspect.signature(cls).parameters)
    try:
        return name, {key: _to_json_value(getattr(role, key)) for key in parameters}
    except (AttributeError, TypeError) as error:
        raise TypeError(
            f"The role {name} cannot be stored: {error}. Make it a dataclass whose fields are "
            "numbers, strings, or tuples of those."
        ) from None


def from_json(stored: StoredRole) -> Role:
    """Makes the role that `to_json` described."""
    name, arguments = stored
    cls = _BUILT_IN.get(name) or _find_class(name)
    if cls is None:
        return UndefinedRole(name, arguments)
    return cls(**{key: _with_tuples(value) for key, value in arguments.items()})


def _find_class(name: str) -> type[Role] | None:
    """Returns the class of that name. Of several, as in a notebook, it is the last one defined."""
    module, _, class_name = name.rpartition(".")
    namesakes = [
        cls
        for cls in _subclasses(Role)
        if cls.__name__ == class_name and cls not in _BUILT_IN.values()
    ]
    matches = [cls for cls in namesakes if cls.__module__ == module]
    if not matches:
        # One file is "__main__" when it is run, and has its own name when it is imported.
        any_module = module in ("", "__main__")
        matches = [cls for cls in namesakes if any_module or cls.__module__ == "__main__"]
    return matches[-1] if matches else None


def _subclasses(cls: type[Role]) -> Iterator[type[Role]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _to_json_value(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _to_json_value(item) for key, item in value.items()}
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _with_tuples(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_with_tuples, value))
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return value
