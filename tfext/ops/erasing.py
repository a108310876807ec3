"""Random erasing, before or after the value range."""

import dataclasses
import functools
from typing import Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import FloatOrRange, Interval, PerChannel, Probability, ends
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage, can_hold
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.kernels.finish import Erasure

_TRIES = 10
_NOISE_LENGTH = 16_381  # A prime, so that no row of an image repeats another.
_FILL_REPEATS = 256  # The kernel copies longer runs of values faster.


@built_in
@dataclasses.dataclass(frozen=True)
class RandomErasing(FusingOp, FieldOp):
    """Fills a random rectangle of the image, as torchvision's `RandomErasing` does.

    It can come before or after `value_range` or `normalize`.

    Args:
      p: The probability that a rectangle is erased.
      scale: The range of the rectangle's area, as a fraction of the image's area.
      ratio: The range of the rectangle's height divided by its width.
      value: What to fill it with: one number, one for each channel, or "random" for noise. The
        noise is standard normal in a float image, and uniform in a uint8 image.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> white = np.full((100, 100, 3), 255, np.uint8)
      >>> erased = tfext.pipeline("random_erasing(p=1, scale=0.25, ratio=1)")(white)
      >>> float(np.mean(erased.numpy() == 0))
      0.25
    """

    p: Probability = 0.5
    scale: Annotated[FloatOrRange, Interval(0, 1)] = (0.02, 0.33)
    ratio: Annotated[FloatOrRange, Interval(0.001, 1000)] = (0.3, 3.3)
    value: PerChannel | Literal["random"] = 0
    phase: ClassVar[Phase] = Phase.ERASE
    takes_batches: ClassVar[bool] = True

    def describe(self, example: Example, context: Context) -> Example:
        draws = context.draw_uniform(4 + 2 * _TRIES)
        chance, noise_draw, box_draws = tf.split(draws, [1, 1, 2 + 2 * _TRIES], axis=-1)
        num_offsets = _NOISE_LENGTH if self.value == "random" else 0
        offset = tf.cast(noise_draw[..., 0] * num_offsets, tf.int32)
        for inkey, outkey in image_keys(self, example, context):
            image = LazyImage.of(fields.get(example, inkey))
            require_decoded(self, inkey, image.dtype, context)
            box = self._draw_box(box_draws, chance < self.p, image.size)
            erasure = Erasure(box, offset, self._fill_values(inkey, image))
            example = fields.put(example, outkey, image.replace(erasure=erasure))
        return example

    def _draw_box(self, draws: tf.Tensor, applies: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Returns (top, left, bottom, right) of the first try that fits, or an empty box."""
        corner_draws, area_draws, ratio_draws = tf.split(draws, [2, _TRIES, _TRIES], axis=-1)
        size = tf.cast(size, tf.float64)
        min_scale, max_scale = ends(self.scale)
        min_log_ratio, max_log_ratio = np.log(ends(self.ratio))
        areas = tf.reduce_prod(size) * (min_scale + (max_scale - min_scale) * area_draws)
        log_ratios = min_log_ratio + (max_log_ratio - min_log_ratio) * ratio_draws
        tries = tf.round(tf.sqrt(areas[..., None] * tf.exp(log_ratios[..., None] * [1, -1])))

        fits = tf.cast(tf.reduce_all(tries < size, axis=-1) & applies, tf.float64)
        is_first_fit = fits * tf.cast(tf.equal(tf.cumsum(fits, axis=-1), 1), tf.float64)
        box_size = tf.reduce_sum(tries * is_first_fit[..., None], axis=-2)
        corner = tf.floor(corner_draws * (size - box_size + 1))
        return tf.cast(tf.concat([corner, corner + box_size], -1), tf.int32)

    def _fill_values(self, key: str, image: LazyImage) -> np.ndarray:
        if isinstance(self.value, str):
            return _noise(image.dtype.is_floating)
        channels = image.source.shape[-1]
        if np.size(self.value) not in (1, channels) or not can_hold(image.dtype, self.value):
            raise ValueError(
                f'{self}: "{key}" is {image.dtype.name} with {channels} channels, which the '
                "value does not fit."
            )
        return np.tile(np.array(self.value, np.float32), _FILL_REPEATS)


@functools.cache
def _noise(is_normal: bool) -> np.ndarray:
    """A fixed ring of noise, which each erasure reads from a random offset."""
    random = np.random.default_rng(0)
    if is_normal:
        return random.standard_normal(_NOISE_LENGTH).astype(np.float32)
    return random.integers(0, 256, _NOISE_LENGTH).astype(np.float32)
