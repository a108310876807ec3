"""The base of the ops that change colours, and fuse into one program."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, units
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.program import Drawn, RandomChoice


@dataclasses.dataclass(frozen=True)
class ColourOp(FusingOp):
    """An op on the levels, from 0 to 255, of every image. Subclasses define `table`."""

    phase: ClassVar[Phase] = Phase.COLOUR

    def check(self) -> None:
        super().check()
        arguments.number("p", vars(self).get("p", 1), 0, 1)
        self.lottery()

    def table(self, seed: tf.Tensor) -> tf.Tensor:
        """What each level becomes: 256 values, or so many for each of red, green and blue."""
        raise NotImplementedError(f"{type(self).__name__} must define table(seed).")

    def lottery(self) -> RandomChoice | None:
        """In place of a table: the kernel's steps. It checks the arguments that they take."""
        return None

    def joins(self, peers: list[Any]) -> bool:
        return True

    def describe(self, example: Example, context: Context) -> Example:
        if lottery := self.lottery():
            drawn = Drawn(lottery, *context.reserve_draw())
            return self.with_steps(lambda program: program.then(drawn), example, context)
        levels = tf.round(tf.cast(self.table(context.draw_seed()), tf.float32))
        table = tf.broadcast_to(tf.saturate_cast(levels, tf.uint8), [3, 256])
        return self.with_steps(lambda program: program.looked_up(table), example, context)

    def with_steps(self, extend: Any, example: Example, context: Context) -> Example:
        """With each image's `Program` put through `extend`."""
        for inkey, outkey in self.images_in(example, context):
            picture = LazyImage.of(fields.get(example, inkey))
            dtype, shape = picture.dtype, picture.source.shape
            if dtype == tf.string:
                raise ValueError(f'{self}: "{inkey}" is still encoded. Put decode before it.')
            fits = shape.rank in (3, 4) and shape[-1] in (1, 3, None)
            if not fits or dtype not in (tf.uint8, tf.float32):
                raise ValueError(
                    f'{self}: "{inkey}" is {dtype.name} {shape}, but must be uint8 or float32, '
                    "with one channel or three."
                )
            if not picture.program.parts:
                units.require(self, inkey, picture, units.LEVELS, context)
            context.scene = context.scene.with_spans({outkey: units.LEVELS})
            example = fields.put(example, outkey, picture.replace(program=extend(picture.program)))
        return example
