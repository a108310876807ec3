"""What an op is: a frozen dataclass that maps an example to an example.

    @tfext.ops.register
    @dataclasses.dataclass(frozen=True)
    class Negate(tfext.ops.Op):            # "negate" or "negate('depth', top=1.0)" in a spec
        key: InKey = "image"
        top: Annotated[float, Range(low=0)] = 255

        def apply(self, example, context):
            return {**example, "negative": self.top - self.read(example, self.key)}

The dataclass's fields are the op's arguments. Their annotations say which values are valid, and
which of them are keys that the op reads or writes; common/argument_types.py has those types.
"""

import dataclasses
import re
import typing
from collections.abc import Collection, Iterable
from typing import Annotated, ClassVar

import tensorflow as tf

from tfext.common import argument_types, tf_internals
from tfext.common.argument_types import Constraint, NotEmpty, Reads, Writes
from tfext.engine import fields
from tfext.engine.collation import Collate
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field, MissingKeyError, keys_present
from tfext.engine.forms import Input, Output
from tfext.engine.tracebacks import short_traceback
from tfext.kernels.library import kernels

# What `Pipeline.explain` says of an op.
RUNS_IN_C, RUNS_ON_STOCK_OPS = "native C kernel", "stock TensorFlow ops"


@tf_internals.never_convert
@dataclasses.dataclass(frozen=True)
class Op:
    """A function from example dict to example dict, which prints as the spec that makes it.

    A subclass is a frozen dataclass whose fields are its arguments. It defines `apply`, and
    everything else is optional.

    Attributes:
      never_throws: Set it to promise that `apply` reports every problem with `context.require`, and
        never raises in the graph. `load` then needs no guard around it. It is not inherited.
      takes_batches: Set it if `apply` also works on a batch, and gives what it would give for each
        example. It may then follow a `BatchOp`. If it also never throws, `load` may run it after
        batching. `context.batched` tells which it has.
      printed_by_position: How many leading arguments always print, and without their names.
    """

    never_throws: ClassVar[bool] = False
    takes_batches: ClassVar[bool] = False
    printed_by_position: ClassVar[int] = 0

    def apply(self, example: Example, context: Context) -> Example:
        """Returns the new example, and leaves the given one as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(example, context).")

    def check(self) -> None:
        """Raises TypeError or ValueError for bad arguments that their annotations allow."""

    def read(self, example: Example, key: str) -> Field:
        """Returns a field, or raises an error that lists the keys there are."""
        field = fields.get(example, key)
        if field is None and key not in example:
            raise MissingKeyError(f'{self}: there is no "{key}". {keys_present(example)}')
        return field

    def reads(self) -> Collection[str] | None:
        """Returns the keys that it reads by name, and not by their roles. None stands for any.

        By default these are its `InKey` arguments, or None if it has no `InKey` or `OutKey`.
        """
        return key_arguments(self, Reads)

    def writes(self) -> Collection[str] | None:
        """Returns the keys that it adds or replaces by name. None stands for any.

        By default these are its `OutKey` arguments, or None if it has no `InKey` or `OutKey`.
        """
        return key_arguments(self, Writes)

    def may_move(self, key: str) -> bool:
        """Whether it may change where that field's pixels lie. By default, if it touches it."""
        return touches(self.reads(), key) or touches(self.writes(), key)

    def needs_pixels(self, key: str) -> bool:
        """Whether `load` must render that field before this built-in op. See deferring.py."""
        return touches(self.reads(), key) or touches(self.writes(), key)

    def check_before(self, later: object) -> None:
        """Raises ValueError if that step must not come anywhere after this one."""

    def runs_as(self, native: bool) -> str:
        """Returns what does its work, in the words that `Pipeline.explain` prints."""
        return RUNS_ON_STOCK_OPS

    def __post_init__(self) -> None:
        try:
            for name, annotation in _annotations(self).items():
                value = argument_types.as_literal(getattr(self, name))
                object.__setattr__(self, name, value)
                if argument_types.is_enforced(annotation):
                    argument_types.validate(name, value, annotation)
            self.check()
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{spec_name(type(self))}: {error}") from None

    @short_traceback
    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Input, *more_items: object) -> Output:
        """Applies the op as `tfext.pipeline(op)` would."""
        from tfext.engine.pipeline import pipeline  # That module builds on this one.

        return pipeline(self)(example, *more_items)

    def __str__(self) -> str:
        printed = []
        by_position = True  # Until the first argument that is left out, or needs its name.
        for position, field in enumerate(argument_fields(type(self))):
            value = getattr(self, field.name)
            always = position < self.printed_by_position or field.default is dataclasses.MISSING
            by_position = by_position and always and value is not None and not field.kw_only
            if by_position:
                printed.append(as_source(value))
            elif value != field.default:
                printed.append(f"{field.name}={as_source(value)}")
        name = spec_name(type(self))
        return f"{name}({', '.join(printed)})" if printed else name


@dataclasses.dataclass(frozen=True)
class BatchOp(Op):
    """An op on a whole batch, which may mix its rows. A subclass defines `apply_to_batch`."""

    def apply_to_batch(self, batch: Example, seed: tf.Tensor, valid: tf.Tensor) -> Example:
        """Returns the new batch. `valid` is false for padding, and for examples that failed."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_to_batch.")

    def apply(self, example: Example, context: Context) -> Example:
        return self.apply_to_batch(example, *self._seed_and_valid(example, context))

    def _seed_and_valid(self, batch: Example, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one seed for the whole batch, and a bool for each row."""
        tensors = [leaf for leaf in tf.nest.flatten(batch) if tf.is_tensor(leaf)]
        has_rows = context.batched and all(tensor.shape.rank for tensor in tensors)
        if not has_rows or len({tensor.shape[0] for tensor in tensors} - {None}) > 1:
            raise ValueError(
                f"{self} needs a batch. Give tfext.load a batch_size, or map it after batch()."
            )
        seed_of_first_row = tf.reshape(context.draw_seed(), [-1])[:2]
        return seed_of_first_row, tf.broadcast_to(context.valid, tf.shape(tensors[0])[:1])


@dataclasses.dataclass(frozen=True)
class CompositeOp(Op):
    """An op that is made of other ops, and so reads, writes and moves what they do."""

    def parts(self) -> tuple[Op, ...]:
        """Returns the ops within it."""
        raise NotImplementedError

    def expand(self) -> tuple[Op, ...]:
        """Returns the ops to run in its place, so that they can fuse with its neighbours."""
        return (self,)

    def reads(self) -> Collection[str] | None:
        return all_keys(op.reads() for op in self.parts())

    def writes(self) -> Collection[str] | None:
        return all_keys(op.writes() for op in self.parts())

    def may_move(self, key: str) -> bool:
        return any(op.may_move(key) for op in self.parts())

    def needs_pixels(self, key: str) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class RoleOp(Op):
    """An op that finds its fields by their roles, and so reads and writes none by name."""

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ()


@dataclasses.dataclass(frozen=True, init=False)
class SelectingOp(RoleOp):
    """An op that only removes fields. Earlier ops need not take care of a field that it removes."""

    keys: Annotated[tuple[str, ...], NotEmpty()]

    def __init__(self, *keys: str) -> None:
        object.__setattr__(self, "keys", keys)
        self.__post_init__()

    def removes(self, key: str) -> bool:
        raise NotImplementedError

    def needs_pixels(self, key: str) -> bool:
        return self.removes(key)  # A damaged file is an error even if its image is not kept.

    def __str__(self) -> str:
        return f"{spec_name(type(self))}({', '.join(map(as_source, self.keys))})"


@dataclasses.dataclass(frozen=True)
class CollatingOp(Op):
    """An op that gives some fields another rule for batching, which `load` then applies.

    It checks those fields as they are now, so by default only other collating ops may follow it.
    """

    def set_rule(self, keys: Iterable[str], rule: Collate, context: Context) -> None:
        for key in keys:
            context.state = context.state.update(key, collate=rule)

    def check_before(self, later: object) -> None:
        if not isinstance(later, CollatingOp):
            raise ValueError(f"{self} ends a pipeline. Put {later} before it.")

    def may_move(self, key: str) -> bool:
        return False


def touches(keys: Collection[str] | None, key: str) -> bool:
    """Whether a result of `reads` or `writes` covers this field, or any part of it."""
    if keys is None:
        return True
    return any(fields.within(key, other) or fields.within(other, key) for other in keys)


def all_keys(declarations: Iterable[Collection[str] | None]) -> Collection[str] | None:
    """Returns the union of several results of `reads` or `writes`."""
    union: set[str] = set()
    for keys in declarations:
        if keys is None:
            return None
        union.update(keys)
    return union


def key_arguments(op: Op, kind: type[Constraint]) -> list[str] | None:
    """Returns the op's keys that are annotated `Reads` or `Writes`. None if it has neither kind."""
    annotations = _annotations(op)

    def names(kind: type[Constraint]) -> list[str]:
        return [n for n, hint in annotations.items() if argument_types.has_constraint(hint, kind)]

    if not names(Reads) and not names(Writes):
        return None
    values = tf.nest.flatten([getattr(op, name) for name in names(kind)])
    return [key for key in values if key is not None]


def runs_in_c_if_built(native: bool) -> str:
    """The answer to `runs_as` for an op that has a C kernel."""
    return RUNS_IN_C if kernels(native) else RUNS_ON_STOCK_OPS


def spec_name(op_class: type) -> str:
    """Returns an op's name in specs: `ResizeSmall` is "resize_small"."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", op_class.__name__).lower()


def argument_fields(op_class: type) -> list[dataclasses.Field]:
    """Returns the dataclass fields that are arguments, in the order of the signature."""
    arguments = [field for field in dataclasses.fields(op_class) if field.init]
    return sorted(arguments, key=lambda field: bool(field.kw_only))


def as_source(value: object) -> str:
    """Returns a value as a spec would spell it, with double quotes where they need no escapes."""
    text = repr(value)
    if isinstance(value, str) and "'" not in value and '"' not in value:
        return f'"{text[1:-1]}"'
    return text


def _annotations(op: Op) -> dict[str, object]:
    """Returns the annotation of each argument."""
    annotations: dict[str, object] = {field.name: field.type for field in argument_fields(type(op))}
    if not any(isinstance(annotation, str) for annotation in annotations.values()):
        return annotations
    try:  # They are strings under `from __future__ import annotations`.
        hints = typing.get_type_hints(type(op), include_extras=True)
    except (NameError, TypeError):  # One names a type that only a type checker sees.
        return annotations
    return {name: hints[name] for name in annotations}
