"""Ops that describe their work, and the pass that then makes each field's pixels once."""

import contextlib
import dataclasses
import enum
import math
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import tensorflow as tf

from tfext.engine import fields, uses
from tfext.engine.alignment import check_nothing_is_left_behind
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.fields import Example, MissingKeyError
from tfext.engine.lazy_image import MAX_OUTPUT_PIXELS, LazyImage
from tfext.engine.op import FieldOp, Op, path_name
from tfext.engine.roles import Image
from tfext.engine.units import LEVELS
from tfext.kernels.canvas import Canvas
from tfext.kernels.library import kernels
from tfext.kernels.view import View


class Phase(enum.IntEnum):
    """The order of the work within a pass."""

    DECODE = 0
    GEOMETRY = 1
    COLOUR = 2
    TONE = 3
    ERASE = 4
    MIX = 5
    LAYOUT = 6


@dataclasses.dataclass(frozen=True)
class FusingOp(FieldOp):
    phase: ClassVar[Phase]
    takes_batches: ClassVar[bool] = True  # If its phase does.

    def describe(self, example: Example, context: Context) -> Example:
        """`apply`, where an image may come as a `LazyImage` and be left as one."""
        raise NotImplementedError

    def joins(self, peers: list[Any]) -> bool:
        """Whether it can share a pass with these ops of its own phase."""
        return False

    def apply(self, example: Example, context: Context) -> Example:
        return Pass((self,)).apply(example, context)

    def runs_as(self, native: bool) -> str:
        return path_name(kernels(native) is not None)


@dataclasses.dataclass(frozen=True)
class GeometricOp(FusingOp):
    """An op that moves every field which has a role. Subclasses define `move`.

    Attributes:
      resizes: Whether `move` resizes. A view can do so once, and before it pads.
      pads: Whether `move` pads. A view can do so once.
      warps: Whether `move` warps. Only an op that `follows_warps` can then share the view.
      follows_warps: Whether `move` does nothing but crop and flip.
    """

    phase: ClassVar[Phase] = Phase.GEOMETRY
    printed_by_position: ClassVar[int] = 1
    resizes: ClassVar[Any] = False
    pads: ClassVar[Any] = False
    warps: ClassVar[bool] = False
    follows_warps: ClassVar[bool] = False
    frames_canvases: ClassVar[bool] = False  # Whether its fields are not drawn yet.

    def move(self, view: View, context: Context) -> View:
        """The view after this op. It touches no pixel."""
        raise NotImplementedError(f"{type(self).__name__} must define move(view, context).")

    def move_over(self, example: Example, view: View, context: Context) -> View:
        """`move`, for an op that looks at the fields which the view is of."""
        return self.move(view, context)

    def may_move(self, key: str) -> bool:
        return self.aim is None or self.aim[1] == key

    def joins(self, peers: list[Any]) -> bool:
        looks = type(self).move_over is not GeometricOp.move_over
        return not any(
            op.aim != self.aim
            or (looks and op.frames_canvases)
            or (op.warps and not self.follows_warps)
            or (self.resizes and (op.resizes or op.pads))
            or (self.pads and op.pads)
            for op in peers
        )


@dataclasses.dataclass(frozen=True)
class Pass(Op):
    """Fusing ops in the order of their phases."""

    ops: tuple[FusingOp, ...]
    never_throws: ClassVar[bool] = True

    def __str__(self) -> str:
        return "|".join(map(str, self.ops))

    def reads(self) -> Collection[str] | None:
        return uses.joined(op.reads() for op in self.ops)

    def may_move(self, key: str) -> bool:
        return any(op.may_move(key) for op in self.ops)

    def takes(self, op: FusingOp) -> bool:
        if op.phase < self.ops[-1].phase or (op.aim and op.aim[0] != op.aim[1]):
            return False
        return op.phase > self.ops[-1].phase or op.joins(self._of(op.phase))

    def runs_as(self, native: bool) -> str:
        notes = ["fused into one pass"] * (len(self.ops) > 1)
        notes += dict.fromkeys(op.runs_as(native) for op in self.ops)
        if self._of(Phase.DECODE) and self._of(Phase.GEOMETRY):
            notes.append("a JPEG is decoded only where the crop falls")
        return "; ".join(notes)

    def apply(self, example: Example, context: Context) -> Example:
        for op in filter(may_throw, self.ops):
            context.note_foreign(str(op))
        for op in self._of(Phase.DECODE):
            example = op.describe(example, context)
        images = {key: fields.get(example, key) for key in context.roles_in(example, Image)}
        levels = [key for key, image in images.items() if LazyImage.of(image).dtype == tf.uint8]
        context.scene = context.scene.with_spans(dict.fromkeys(levels, LEVELS))
        geometry = self._of(Phase.GEOMETRY)
        moved = geometry[0].moved_in(example, context) if geometry else []
        view = self._view(moved, example, context) if geometry else None

        def finish(context: Context) -> Example:
            result = example if view is None else move(geometry[0], moved, view, example, context)
            for op in self._of(*(phase for phase in Phase if phase > Phase.GEOMETRY)):
                result = op.describe(result, context)
            return tf.nest.map_structure(lambda field: made(field, context), result)

        return context.unless_failed(finish)

    def _of(self, *phases: Phase) -> list[Any]:
        return [op for op in self.ops if op.phase in phases]

    def _view(self, moved: list[Any], example: Example, context: Context) -> View:
        """Draws the one view that all fields share."""
        geometry = self._of(Phase.GEOMETRY)
        view = whole_view(geometry[0], moved, example, context)
        for op in geometry:
            view = op.move_over(example, view, context)
        known = tf.get_static_value(view.size)
        if view.filter and (known is None or math.prod(known.tolist()) > MAX_OUTPUT_PIXELS):
            made, given = (
                tf.reduce_prod(tf.cast(s, tf.int64)) for s in (view.size, view.source_size)
            )
            context.require(
                made <= tf.maximum(2 * given, MAX_OUTPUT_PIXELS),
                *(f'{geometry[-1]} would make "{view.key}" ', view.size),
                f", which is more than the limit of {MAX_OUTPUT_PIXELS:,} pixels.",
            )
        return view


def whole_view(op: FieldOp, moved: list[Any], example: Example, context: Context) -> View:
    """The view of all of each field that `op` moves, which must be of one size."""
    sizes, (measured, its_size) = {}, context.scene.measured or (None, None)
    for key, _, role in moved:
        with _blaming(op, key):
            field = fields.get(example, key)
            sizes[key] = its_size if field is measured else role.size(field)
    sizes = {key: size for key, size in sizes.items() if size is not None}
    if not sizes:
        raise op.no_image(example, context)
    (key, size), *others = sizes.items()
    for other, other_size in others:
        context.require(
            tf.reduce_all(tf.equal(size, other_size)),
            *(f'{op}: "{key}" is ', size, f', but "{other}" is ', other_size),
            ". Images and masks must be the same size.",
        )
    if op.aim is None:
        check_nothing_is_left_behind(op, example, size, context)
    for inkey, _, role in (each for each in moved if each[0] not in context.scene.moved):
        with _blaming(op, inkey):
            role.check(fields.get(example, inkey), f'{op}: "{inkey}"', context)
    context.scene = context.scene.replace(moved=context.scene.moved | {m[1] for m in moved})
    known, is_lazy = (
        tf.get_static_value(size),
        isinstance(fields.get(example, key), LazyImage | Canvas),
    )
    if not is_lazy and size is not its_size and (known is None or not known.all()):
        context.require(tf.reduce_min(size) > 0, f'{op}: "{key}" is ', size, ", and so empty.")
        size = tf.maximum(size, 1)
    return View.whole(size, key)


def move(op: FieldOp, moved: list[Any], view: View, example: Example, context: Context) -> Example:
    return settled(op, moved, view, shown(op, moved, view, example, context), context)


def shown(op: FieldOp, moved: list[Any], view: View, example: Example, context: Context) -> Example:
    """The first half of `move`, which keeps every row."""
    for inkey, _, role in moved:
        with _blaming(op, inkey):
            example = role.prepare(example, inkey, view, context)
    for inkey, outkey, role in moved:
        field = fields.get(example, inkey)
        if may_throw(role):  # The user's role gets pixels, and not tfext's promise of them.
            context.note_foreign(type(role).__name__)
            field = made(field, context)
        with _blaming(op, inkey):
            example = fields.put(example, outkey, role.move(field, view, context))
    return example


def settled(op: Op, moved: list[Any], view: View, example: Example, context: Context) -> Example:
    for _, outkey, role in moved:
        with _blaming(op, outkey):
            example = role.settle(example, outkey, view, context)
    return example


def made(field: Any, context: Context) -> Any:
    return LazyImage.of(field).made(context) if isinstance(field, LazyImage | Canvas) else field


@contextlib.contextmanager
def _blaming(op: Op, key: str) -> Iterator[None]:
    try:
        yield
    except MissingKeyError:
        raise
    except ValueError as error:
        raise ValueError(f'{op}: "{key}" {error}') from None
