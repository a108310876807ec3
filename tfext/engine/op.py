"""What an op is.

@tfext.ops.register
@dataclasses.dataclass(frozen=True)
class Negate(tfext.ops.Op):            # "negate" or "negate(top=1.0)" in a spec
    top: float = 255

    def apply(self, example, context):
        return {**example, "image": self.top - self.read(example, "image")}
"""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context, run_alone
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.roles import Image, Role
from tfext.storage.paths import as_path, is_web

OpClass = TypeVar("OpClass", bound="type[Op]")

BUILT_IN: dict[str, type["Op"]] = {}
REGISTERED: dict[str, type["Op"]] = {}  # The user's, which go first.


@dataclasses.dataclass(frozen=True)
class Op:
    """A function from example dict to example dict, which prints as the spec that makes it."""

    # How many leading arguments print without their names, even at their defaults.
    printed_by_position: ClassVar[int] = 0
    # Whether it reports every problem with `context.require`, and so needs no guard.
    never_throws: ClassVar[bool] = False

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
        if (field := fields.get(example, key)) is None and key not in example:
            raise MissingKeyError(f'{self}: there is no "{key}". {keys_present(example)}')
        return field

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Mapping[str, Any]) -> Example:
        return run_alone(self.apply, example)

    def __str__(self) -> str:
        printed, by_position = [], True
        for position, field in enumerate(sorted(dataclasses.fields(self), key=_is_keyword)):
            value = getattr(self, field.name, None)
            wanted = position < self.printed_by_position or field.default is dataclasses.MISSING
            by_position = by_position and wanted and value is not None and not field.kw_only
            if field.init and by_position:
                printed.append(as_source(value))
            elif field.init and value != field.default:
                printed.append(f"{field.name}={as_source(value)}")
        return spec_name(type(self)) + (f"({', '.join(printed)})" if printed else "")

    # What the plan asks of an op.

    def reads(self) -> Collection[str] | None:
        """The keys that it reads by name, rather than by their roles. None stands for any."""
        return None

    def writes(self) -> Collection[str] | None:
        """The keys that it may add. None stands for any."""
        return None

    def runs_as(self, native: bool) -> str:
        """For `Pipeline.explain`."""
        return path_name(in_c=False)

    def stands_for(self) -> tuple["Op", ...]:
        """The ops that this one is short for."""
        return (self,)

    def check_before(self, later: Any) -> None:
        """Raises ValueError if that step must not come anywhere after this one."""

    def holds_steps(self) -> tuple[Any, ...]:
        """The steps of any specs within it."""
        return ()

    def discards_field(self, key: str) -> bool:
        return False

    def may_move(self, key: str) -> bool:
        """Whether it may change where that field's pixels lie."""
        return any(step.may_move(key) for step in self.holds_steps())

    def batch_fills(self) -> Mapping[str, float]:
        """The fields that `load` is to pad to the largest in each batch, and with what."""
        return {}


@dataclasses.dataclass(frozen=True)
class Batchable(Op):
    """An op that gives on a batch what it gives on each example, and so may wait for the batch."""

    def apply(self, example: Example, context: Context) -> Example:
        return self.apply_over(example, context, 0)

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        """`apply`, where every field and each seed has so many leading axes: 0 or 1."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class BatchOp(Op):
    """An op on a whole batch, which may mix its rows. Subclasses define `apply_to_batch`."""

    def apply_to_batch(self, batch: Example, seed: tf.Tensor, valid: tf.Tensor) -> Example:
        """`valid` is false for each row that is padding, or an example that has failed."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_to_batch.")

    def apply(self, example: Example, context: Context) -> Example:
        return self.apply_to_batch(example, *self.seed_and_valid(example, context))

    def seed_and_valid(self, batch: Example, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        leaves = list(filter(tf.is_tensor, tf.nest.flatten(batch)))
        lengths = {leaf.shape[0] if leaf.shape.rank else -1 for leaf in leaves} - {None}
        if not context.batched or -1 in lengths or len(lengths) > 1:
            raise ValueError(
                f"{self} needs a batch. Give tfext.load a batch_size, or map it after batch()."
            )
        valid = tf.broadcast_to(context.valid, tf.shape(leaves[0])[:1])
        return tf.reshape(context.draw_seed(), [-1])[:2], valid

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Mapping[str, Any]) -> Example:
        return run_alone(self.apply, example, batched=True)


@dataclasses.dataclass(frozen=True)
class ClosingOp(Op):
    """An op whose result no longer has a row for each example.

    So it ends a pipeline, and `load` runs it last of all, once bad examples have been dealt with.
    """

    def prepare(self, example: Example, context: Context) -> Example:
        """What it does to each example that is about to be batched."""
        raise NotImplementedError

    def close(self, batch: Example, valid: tf.Tensor, names: Callable[[], tf.Tensor]) -> Example:
        """`valid` is false for each row of padding, and `names` gives how errors name each."""
        raise NotImplementedError

    def apply(self, example: Example, context: Context) -> Example:
        raise ValueError(f"{self} needs a batch. Give it to tfext.load, with a batch_size.")

    def check_before(self, later: Any) -> None:
        if not isinstance(later, ClosingOp):
            raise ValueError(f"{self} ends a pipeline. Put {later} before it.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    """An op that `key=`, or `inkey=` and `outkey=`, can aim at one field."""

    key: str | None = None
    inkey: str | None = None
    outkey: str | None = None

    def check(self) -> None:
        for name in ("key", "inkey", "outkey"):
            if getattr(self, name) is not None:
                arguments.text(name, getattr(self, name))
        if self.key and (self.inkey or self.outkey):
            raise ValueError("give key, or inkey and outkey, but not both.")

    def in_and_out(self, inkey: str = "image", outkey: str = "image") -> tuple[str, str]:
        """What is read and what is written, given the defaults."""
        return self.key or self.inkey or inkey, self.key or self.outkey or outkey

    @property
    def aim(self) -> tuple[str, str] | None:
        return self.in_and_out() if self.key or self.inkey or self.outkey else None

    def reads(self) -> Collection[str]:
        return self.aim[:1] if self.aim else ()

    def writes(self) -> Collection[str]:
        return self.aim[1:] if self.aim else ()

    def images_in(self, example: Example, context: Context) -> list[tuple[str, str]]:
        """The key of each image that it works on, and the key of its result."""
        if self.aim:
            self.read(example, self.aim[0])
            return [self.aim]
        if not (images := context.roles_in(example, Image)):
            raise self.no_image(example, context)
        return [(key, key) for key in images]

    def moved_in(self, example: Example, context: Context) -> list[tuple[str, str, Role]]:
        """The key of each field that it moves, the key of its result, and its role."""
        if self.aim is None:
            roles = context.roles_in(example)
            present = {key: fields.get(example, key) for key in roles}
            images = [present[key] for key in context.roles_in(example, Image)]
            return [(key, key, role.among(present[key], images)) for key, role in roles.items()]
        self.read(example, self.aim[0])
        named = [context.scene.roles.get(key, Role()) for key in self.aim]
        chosen = (role for role in named if type(role) not in (Role, Image))
        return [(*self.aim, next(chosen, Image()))]

    def no_image(self, example: Example, context: Context) -> MissingKeyError:
        wanted = [key for key, role in context.scene.roles.items() if isinstance(role, Image)]
        if "image" in example and type(context.scene.added_roles.get("image")) is Role:
            return MissingKeyError(
                f'{self}: "image" is no longer laid out as one. Put this op earlier.'
            )
        return MissingKeyError(
            f"{self}: there is no {' or '.join(wanted) or 'image'}. {keys_present(example)} "
            "Name yours with key=, images=, masks= or roles=."
        )


@dataclasses.dataclass(frozen=True)
class ImageOp(FieldOp):
    """An op on every image, with one draw for all of them. Subclasses define `transform`."""

    def transform(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define transform(image, seed).")

    def apply(self, example: Example, context: Context) -> Example:
        seed = context.draw_seed()
        for inkey, outkey in self.images_in(example, context):
            if (image := self.read(example, inkey)).dtype == tf.string:
                raise ValueError(f'{self}: "{inkey}" is still encoded. Put decode before it.')
            example = fields.put(example, outkey, self.transform(image, seed))
        return example


def register(op_class: OpClass) -> OpClass:
    """Lets specs name an op: the class `MyOp` becomes `my_op`. It shadows a built-in so named."""
    if not (isinstance(op_class, type) and issubclass(op_class, Op)):
        raise TypeError(f"Only a subclass of tfext.ops.Op can be registered, not {op_class!r}.")
    name = spec_name(op_class)
    holder = REGISTERED.get(name, op_class)
    # The same module may define it again, as a notebook cell does when it is rerun.
    if holder.__module__ != op_class.__module__:
        raise ValueError(f'The op name "{name}" is taken, by a class in {holder.__module__}.')
    REGISTERED[name] = op_class
    return op_class


def built_in(op_class: OpClass) -> OpClass:
    """Registers one of tfext's own ops. Unless it says otherwise, it needs no guard."""
    op_class.never_throws = vars(op_class).get("never_throws", True)
    BUILT_IN[spec_name(op_class)] = op_class
    return op_class


def path_name(in_c: bool) -> str:
    return "native C kernel" if in_c else "stock TensorFlow ops"


def spec_name(op_class: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", op_class.__name__).lower()


def _is_keyword(field: dataclasses.Field) -> bool:
    return bool(field.kw_only)


def _literal(value: Any) -> Any:
    """The hashable value that a spec would have given."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_literal, value))
    if isinstance(value, Mapping):
        return _literal(list(value.items()))
    if isinstance(value, set | frozenset):
        return tuple(sorted(value))
    if isinstance(value, str) and is_web(value):
        return as_path(value)  # So that it prints without its query.
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_source(value: Any) -> str:
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else text
