"""What an op is.

@tfext.ops.register
@dataclasses.dataclass(frozen=True)
class Invert(tfext.ops.Op):            # "invert" or "invert(top=1.0)" in a spec
    top: float = 255

    def apply(self, example, context):
        return {**example, "image": self.top - self.read(example, "image")}
"""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow as tf

from tfext import _arguments
from tfext.ops import seeds
from tfext.ops.roles import Roles

Example = dict[str, Any]
OpClass = TypeVar("OpClass", bound="type[Op]")

REGISTRY: dict[str, type["Op"]] = {}


@dataclasses.dataclass
class Context:
    """What a pipeline tells its ops while it runs on one example."""

    _roles: Roles
    _native: bool
    _seed: tf.Tensor | None
    _batched: bool = False  # Every field, and the seed, has a leading batch axis.
    _given: frozenset[str] = frozenset()  # The keys that the pipeline's input had.

    def draw_seed(self) -> tf.Tensor:
        """A new seed for TensorFlow's stateless random ops, split from the example's."""
        drawn, self._seed = seeds.split(seeds.fresh() if self._seed is None else self._seed)
        return drawn


@dataclasses.dataclass(frozen=True)
class Op:
    """A function from example dict to example dict, which prints as the spec that makes it."""

    # How many leading arguments print without their names, even at their defaults.
    _positional: ClassVar[int] = 0
    # Whether running it on a batch gives what running it on each example does.
    _batchable: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.init:
                object.__setattr__(self, field.name, _literal(getattr(self, field.name)))
        try:
            self.check()
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{spec_name(type(self))}: {error}") from None

    def check(self) -> None:
        """Raises TypeError or ValueError for a bad argument."""

    def apply(self, example: Example, context: Context) -> Example:
        """Returns the new example, and leaves the given one as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(example, context).")

    def read(self, example: Example, key: str) -> Any:
        """`example[key]`, or an error that lists the keys there are."""
        if key not in example:
            raise MissingKey(f'{self}: there is no "{key}". {keys_present(example)}')
        return example[key]

    def __call__(self, example: Mapping[str, Any]) -> Example:
        from tfext.ops.pipeline import pipeline  # A lone op is a pipeline of one.

        return pipeline([self])(example)

    def __str__(self) -> str:
        arguments, by_position = [], True
        for position, field in enumerate(sorted(dataclasses.fields(self), key=_is_keyword)):
            value = getattr(self, field.name, None)
            wanted = position < self._positional or field.default is dataclasses.MISSING
            by_position = by_position and wanted and value is not None and not field.kw_only
            if field.init and by_position:
                arguments.append(as_source(value))
            elif field.init and value != field.default:
                arguments.append(f"{field.name}={as_source(value)}")
        return spec_name(type(self)) + (f"({', '.join(arguments)})" if arguments else "")

    def _path(self, native: bool) -> str:
        """How it runs, for `Pipeline.explain`."""
        return path_name(in_c=False)

    def _steps(self) -> tuple["Op", ...]:
        """The ops that this one is short for."""
        return (self,)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    """An op that `key=`, or `inkey=` and `outkey=`, can aim at one field."""

    key: str | None = None
    inkey: str | None = None
    outkey: str | None = None

    def check(self) -> None:
        for name in ("key", "inkey", "outkey"):
            if getattr(self, name) is not None:
                _arguments.text(name, getattr(self, name))
        if self.key and (self.inkey or self.outkey):
            raise ValueError("give key, or inkey and outkey, but not both.")

    def _keys(self, inkey: str = "image", outkey: str = "image") -> tuple[str, str]:
        """What is read and what is written, given the defaults."""
        return self.key or self.inkey or inkey, self.key or self.outkey or outkey

    def _aim(self) -> tuple[str, str] | None:
        return self._keys() if self.key or self.inkey or self.outkey else None


class MissingKey(KeyError, ValueError):
    """Prints its message as it is, where KeyError would quote it."""

    __str__ = Exception.__str__


def register(op_class: OpClass) -> OpClass:
    """Lets specs name an op: the class `MyOp` becomes `my_op`."""
    if not (isinstance(op_class, type) and issubclass(op_class, Op)):
        raise TypeError(f"Only a subclass of tfext.ops.Op can be registered, not {op_class!r}.")
    name = spec_name(op_class)
    holder = REGISTRY.get(name, op_class)
    # The same module may define it again, as a notebook cell does when it is rerun.
    if holder.__module__ != op_class.__module__ and not holder.__module__.startswith("tfext."):
        raise ValueError(f'The op name "{name}" is taken, by a class in {holder.__module__}.')
    REGISTRY[name] = op_class
    return op_class


def path_name(in_c: bool) -> str:
    return "native C kernel" if in_c else "stock TensorFlow ops"


def spec_name(op_class: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", op_class.__name__).lower()


def flatten(example: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The fields of nested dicts, under keys such as "objects/bbox"."""
    for key, field in example.items():
        if isinstance(field, Mapping):
            yield from flatten(field, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", field


def keys_present(example: Mapping[str, Any]) -> str:
    return f"The example has: {', '.join(sorted(map(str, example))) or 'no keys'}."


def _is_keyword(field: dataclasses.Field) -> bool:
    return bool(field.kw_only)


def _literal(value: Any) -> Any:
    """The hashable value that a spec would have given."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_literal, value))
    if isinstance(value, set | frozenset):
        return tuple(sorted(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_source(value: Any) -> str:
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else text
