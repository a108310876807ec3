"""Random erasing, before or after the value range."""

import dataclasses
import functools
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage, holds
from tfext.engine.op import built_in
from tfext.engine.passes import FusingOp, Phase
from tfext.kernels.finish import Erasure

_TRIES = 10
_NOISE_LENGTH = 16_381  # A prime, so that no row of an image repeats another.


@built_in
@dataclasses.dataclass(frozen=True)
class RandomErasing(FusingOp):
    """Fills a random rectangle of each image. The arguments are torchvision's.

    Attributes:
      scale: The range of its share of the area.
      ratio: The range of its height over its width.
      value: One number, one for each channel, or "random": normal noise, or for uint8 uniform.
    """

    p: float = 0.5
    scale: float | tuple[float, float] = (0.02, 0.33)
    ratio: float | tuple[float, float] = (0.3, 3.3)
    value: float | tuple[float, ...] | str = 0
    phase: ClassVar[Phase] = Phase.ERASE

    def check(self) -> None:
        super().check()
        arguments.number("p", self.p, 0, 1)
        self._spans()
        if self.value != "random":
            arguments.channelwise("value", self.value)

    def describe(self, example: Example, context: Context) -> Example:
        draws = context.draw_uniform(4 + 2 * _TRIES)
        for inkey, outkey in self.images_in(example, context):
            picture = LazyImage.of(fields.get(example, inkey))
            if picture.dtype == tf.string:
                raise ValueError(f'{self}: "{inkey}" is still encoded. Put decode before it.')
            erasure = Erasure(*self._places(draws, picture.size), self._values(inkey, picture))
            example = fields.put(example, outkey, picture.replace(erasure=erasure))
        return example

    def _spans(self) -> tuple[tuple[float, float], np.ndarray]:
        ratios = arguments.span("ratio", self.ratio, 0.001, 1000)
        return arguments.span("scale", self.scale, 0, 1), np.log(ratios)

    def _places(self, draws: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        chance, offset, corner, shares, slants = tf.split(draws, [1, 1, 2, _TRIES, _TRIES], axis=-1)
        ((least, most), (flattest, tallest)), size = self._spans(), tf.cast(size, tf.float64)
        areas = tf.reduce_prod(size) * (least + (most - least) * shares)
        ratios = tf.exp((flattest + (tallest - flattest) * slants)[..., None] * [1, -1])
        tries = tf.round(tf.sqrt(areas[..., None] * ratios))
        fits = tf.cast(tf.reduce_all(tries < size, axis=-1) & (chance < self.p), tf.float64)
        is_first = fits * tf.cast(tf.equal(tf.cumsum(fits, axis=-1), 1), tf.float64)
        extent = tf.reduce_sum(tries * is_first[..., None], axis=-2)
        corner = tf.floor(corner * (size - extent + 1))
        offset = offset[..., 0] * (_NOISE_LENGTH if self.value == "random" else 0)
        return tf.cast(tf.concat([corner, corner + extent], -1), tf.int32), tf.cast(
            offset, tf.int32
        )

    def _values(self, key: str, picture: LazyImage) -> np.ndarray:
        if isinstance(self.value, str):
            return _noise(picture.dtype.is_floating)
        channels = picture.source.shape[-1]
        if np.size(self.value) not in (1, channels) or not holds(picture.dtype, self.value):
            raise ValueError(
                f'{self}: "{key}" is {picture.dtype.name} with {channels} channels, which the '
                "value does not fit."
            )
        return np.tile(np.array(self.value, np.float32), 256)  # Longer runs are copied faster.


@functools.cache
def _noise(is_normal: bool) -> np.ndarray:
    random = np.random.default_rng(0)
    values = (
        random.standard_normal(_NOISE_LENGTH)
        if is_normal
        else random.integers(0, 256, _NOISE_LENGTH)
    )
    return values.astype(np.float32)
