"""The base of the ops that change colours. Neighbouring ones fuse into one `Program`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar

import tensorflow as tf

from tfext.engine import fields, value_ranges
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.program import Draw, Program, RandomChoice


@dataclasses.dataclass(frozen=True)
class ColourOp(FusingOp, FieldOp):
    """An op on the pixel values, from 0 to 255, of every image. A subclass defines `table`.

    It fuses with the colour ops around it, and with the decoding and geometry before them.
    """

    phase: ClassVar[Phase] = Phase.COLOUR

    def table(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns what each pixel value becomes: 256 values, or 3x256 for red, green and blue."""
        raise NotImplementedError(f"{type(self).__name__} must define table(seed).")

    def random_choice(self) -> RandomChoice | None:
        """Returns the kernel's instructions, for an op that has those in place of a table."""
        return None

    def can_follow(self, earlier: Sequence[FusingOp]) -> bool:
        return True

    def describe(self, example: Example, context: Context) -> Example:
        choice = self.random_choice()
        if choice is not None:
            draw = Draw(choice, *context.reserve_draw(choice.is_random))
            return self._extend_programs(lambda program: program.then(draw), example, context)
        values = tf.round(tf.cast(self.table(context.draw_seed()), tf.float32))
        table = tf.broadcast_to(tf.saturate_cast(values, tf.uint8), [3, 256])
        return self._extend_programs(lambda program: program.then_look_up(table), example, context)

    def _extend_programs(
        self, extend: Callable[[Program], Program], example: Example, context: Context
    ) -> Example:
        """Replaces the program of each image by `extend(program)`."""
        for inkey, outkey in image_keys(self, example, context):
            image = LazyImage.of(fields.get(example, inkey))
            dtype, shape = image.dtype, image.source.shape
            require_decoded(self, inkey, dtype, context)
            is_grey_or_rgb = shape.rank in (3, 4) and shape[-1] in (1, 3, None)
            if not is_grey_or_rgb or dtype not in (tf.uint8, tf.float32):
                raise ValueError(
                    f'{self}: "{inkey}" is {dtype.name} {shape}, but must be uint8 or float32, '
                    "with one channel or three."
                )
            if not image.program.parts:  # Otherwise an earlier op of this pass has checked.
                value_ranges.require_span(self, inkey, image, value_ranges.UINT8_SPAN, context)
            context.state = context.state.update(outkey, value_span=value_ranges.UINT8_SPAN)
            example = fields.put(example, outkey, image.replace(program=extend(image.program)))
        return example
