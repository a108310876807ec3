"""Fuses neighbouring ops into one pass over each image.

In "decode|inception_crop(224)|flip_lr|value_range", no op touches a pixel. `decode` wraps the file
in a `LazyImage`, the crop and the flip build one `View`, and `value_range` adds a normalization.
The `Pass` that holds them then renders the result once: it decodes only the cropped part of the
file, and writes each output pixel a single time.

The kernels do this work in a fixed order, which `Phase` lists. An op that does not fit into that
order starts a new pass.
"""

import dataclasses
import enum
import math
from collections.abc import Collection, Sequence
from typing import ClassVar

import tensorflow as tf

from tfext.engine import fields, moving, value_ranges
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import LazyImage, is_lazy
from tfext.engine.moving import Move
from tfext.engine.op import Op, all_keys, runs_in_c_if_built
from tfext.engine.registry import BUILT_IN
from tfext.engine.sizes import MAX_OUTPUT_PIXELS
from tfext.kernels.view import View


class Phase(enum.IntEnum):
    """The order of the work within a pass."""

    DECODE = 0
    GEOMETRY = 1
    COLOUR = 2
    NORMALIZE = 3
    ERASE = 4
    MIX = 5
    LAYOUT = 6


@dataclasses.dataclass(frozen=True)
class FusingOp(Op):
    """An op that can share a pass with its neighbours. It defines `phase` and `describe`."""

    phase: ClassVar[Phase]

    def describe(self, example: Example, context: Context) -> Example:
        """Like `apply`, but an image may arrive as a `LazyImage`, and may be left as one."""
        raise NotImplementedError

    def can_follow(self, earlier: Sequence["FusingOp"]) -> bool:
        """Whether it can share a pass with these earlier ops of its own phase."""
        return False

    def apply(self, example: Example, context: Context) -> Example:
        return Pass((self,)).apply(example, context)

    def may_move(self, key: str) -> bool:
        return False

    def needs_pixels(self, key: str) -> bool:
        # An image that is put under a second key would be decoded a second time.
        copies = isinstance(self, FieldOp) and self.input_key != self.output_key
        return copies or self.phase not in (Phase.NORMALIZE, Phase.LAYOUT)

    def runs_as(self, native: bool) -> str:
        return runs_in_c_if_built(native)


@dataclasses.dataclass(frozen=True)
class GeometricOp(FusingOp, FieldOp):
    """An op that crops, pads, resizes, flips or warps. A subclass defines `move`.

    It only says what becomes of the `View`. Every field that has a role then follows that view, so
    images, masks and boxes stay aligned.

    Attributes:
      resizes: Set it if `move` resizes. One view can do so once, and before it pads.
      pads: Set it if `move` pads. One view can do so once.
      warps: Set it if `move` warps. Only an op that `follows_warps` can then share the view.
      follows_warps: Set it if `move` does nothing but crop and flip.
    """

    phase: ClassVar[Phase] = Phase.GEOMETRY
    printed_by_position: ClassVar[int] = 1
    resizes: ClassVar[bool] = False
    pads: ClassVar[bool] = False
    warps: ClassVar[bool] = False
    follows_warps: ClassVar[bool] = False

    def move(self, view: View, context: Context) -> View:
        """Returns the view after this op. It touches no pixel."""
        raise NotImplementedError(f"{type(self).__name__} must define move(view, context).")

    def move_for_example(self, example: Example, view: View, context: Context) -> View:
        """Like `move`, for an op that has to look at the fields which the view is of."""
        return self.move(view, context)

    def may_move(self, key: str) -> bool:
        return FieldOp.may_move(self, key)

    def can_follow(self, earlier: Sequence[FusingOp]) -> bool:
        for op in earlier:
            assert isinstance(op, GeometricOp)
            has_other_target = _target(op) != _target(self)
            blocked_by_warp = op.warps and not self.follows_warps
            blocked_by_resize = op.resizes and self.resizes
            blocked_by_pad = op.pads and (self.resizes or self.pads)
            if has_other_target or blocked_by_warp or blocked_by_resize or blocked_by_pad:
                return False
        return True


@dataclasses.dataclass(frozen=True)
class Pass(Op):
    """Some fusing ops, in the order of their phases, that run as one."""

    ops: tuple[FusingOp, ...]
    never_throws: ClassVar[bool] = True  # `apply` says so for each of its ops that may.

    def can_take(self, op: FusingOp) -> bool:
        """Whether `op` can become the next op of this pass."""
        if isinstance(op, FieldOp) and op.input_key != op.output_key:
            return False  # It needs the pixels twice: for the old key, and for the new.
        last_phase = self.ops[-1].phase
        if op.phase == last_phase:
            return op.can_follow([earlier for earlier in self.ops if earlier.phase == last_phase])
        return op.phase > last_phase

    def apply(self, example: Example, context: Context) -> Example:
        for op in self.ops:
            if may_throw(op):
                context.expect_errors_from(str(op))
            if op.phase == Phase.DECODE:
                example = op.describe(example, context)
        value_ranges.record_integer_spans(example, context)

        # The view is drawn and checked first, so that a failed example renders no pixels.
        geometry = [op for op in self.ops if isinstance(op, GeometricOp)]
        moves = moving.find_moves(geometry[0], example, context) if geometry else []
        view = _compose_view(geometry, moves, example, context) if geometry else None

        def render_all(context: Context) -> Example:
            result = example
            if view is not None:
                result = moving.move_fields(geometry[0], moves, view, result, context)
            for op in self.ops:
                if op.phase > Phase.GEOMETRY:
                    result = op.describe(result, context)
            images = {
                key: self.finish_image(key, LazyImage.of(field), context)
                for key, field in fields.flatten(result)
                if is_lazy(field)
            }
            return fields.updated(result, images)

        return context.unless_failed(render_all)

    def finish_image(self, key: str, image: LazyImage, context: Context) -> Field:
        """Returns the field for an image to which all the ops have been added."""
        return image.render(context)

    def needs_pixels(self, key: str) -> bool:
        return any(op.needs_pixels(key) for op in self.ops)

    def reads(self) -> Collection[str] | None:
        return all_keys(op.reads() for op in self.ops)

    def may_move(self, key: str) -> bool:
        return any(op.may_move(key) for op in self.ops)

    def runs_as(self, native: bool) -> str:
        remarks = ["fused into one pass"] if len(self.ops) > 1 else []
        remarks += dict.fromkeys(op.runs_as(native) for op in self.ops)
        if {Phase.DECODE, Phase.GEOMETRY} <= {op.phase for op in self.ops}:
            remarks.append("a JPEG is decoded only where the crop falls")
        return "; ".join(remarks)

    def __str__(self) -> str:
        return "|".join(map(str, self.ops))


def _compose_view(
    ops: Sequence[GeometricOp], moves: Sequence[Move], example: Example, context: Context
) -> View:
    """Returns the one view that all these ops come to, and that all fields share."""
    view = moving.start_view(ops[0], moves, example, context)
    for op in ops:
        view = op.move_for_example(example, view.replace(placements=()), context)
        if type(op) not in BUILT_IN.values():  # The tests hold those to it, so they are spared.
            _require_placements_fit(op, view, context)

    known_size = tf.get_static_value(view.size)
    may_be_vast = known_size is None or math.prod(known_size.tolist()) > MAX_OUTPUT_PIXELS
    if view.filter and may_be_vast:
        output_pixels = tf.reduce_prod(tf.cast(view.size, tf.int64))
        input_pixels = tf.reduce_prod(tf.cast(view.source_size, tf.int64))
        context.require(
            output_pixels <= tf.maximum(2 * input_pixels, MAX_OUTPUT_PIXELS),
            f'{ops[-1]} would make "{view.key}" ',
            view.size,
            f", which is more than the limit of {MAX_OUTPUT_PIXELS:,} pixels.",
        )
    return view


def _require_placements_fit(op: GeometricOp, view: View, context: Context) -> None:
    """Pixels and boxes would follow a crop that sticks out in different ways."""
    for placement in view.placements:
        context.require(
            placement.fits(),
            f"{op}: its crop or pad puts ",
            placement.inner_size,
            " at the offset ",
            placement.offset,
            " of ",
            placement.outer_size,
            ", where that does not fit.",
        )


def _target(op: FieldOp) -> tuple[str, str] | None:
    return (op.input_key, op.output_key) if op.has_explicit_key else None
