"""Mixup and cutmix, on the batch."""

import dataclasses
from collections.abc import Collection
from typing import ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import BatchOp, built_in
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.roles import Image, Role
from tfext.kernels.finish import Mixing
from tfext.kernels.normalization import Normalization


@built_in
@dataclasses.dataclass(frozen=True)
class Mixup(FusingOp, BatchOp):
    """Mixes each row with the valid one half a batch away, by one draw for all, as float32.

    Attributes:
      alpha: Of the Beta distribution of the blend; 0 for none.
      cutmix_alpha: Likewise, of the area that is pasted. With both, each has half of the batches.
      key: The one-hot labels, which are mixed as the pixels are.
    """

    alpha: float = 0.2
    cutmix_alpha: float = 0.0
    key: str = "labels"
    phase: ClassVar[Phase] = Phase.MIX

    def __init__(self, alpha: float = 0.2, cutmix_alpha: float = 0.0, key: str = "labels") -> None:
        vars(self).update(alpha=alpha, cutmix_alpha=cutmix_alpha, key=key, inkey=None, outkey=None)
        self.__post_init__()

    @property
    def aim(self) -> None:
        return None

    def check(self) -> None:
        arguments.number("alpha", self.alpha, 0)
        arguments.number("cutmix_alpha", self.cutmix_alpha, 0)
        arguments.text("key", self.key)

    def reads(self) -> Collection[str]:
        return [self.key]

    def describe(self, example: Example, context: Context) -> Example:
        labels, (seed, valid) = self.read(example, self.key), self.seed_and_valid(example, context)
        pictures = {
            k: LazyImage.of(fields.get(example, k)) for k, _ in self.images_in(example, context)
        }
        self._check(example, labels, pictures, context)
        rows = tf.range(tf.size(valid))
        others = tf.roll(rows[valid], tf.size(rows[valid]) // 2, 0)  # A neighbour may be its copy.
        partners = tf.tensor_scatter_nd_update(rows, rows[valid][:, None], others)
        mixes = tf.not_equal(partners, rows)

        size = next(iter(pictures.values())).size
        share, box = self._draw(seed, size)
        mixing = Mixing(
            partners, box * tf.cast(mixes, tf.int32)[:, None], tf.where(mixes, share, 0)
        )
        for key, picture in pictures.items():
            tone = picture.tone or (None if picture.dtype == tf.float32 else Normalization())
            example = fields.put(example, key, picture.replace(tone=tone, mixing=mixing))
        pasted = tf.cast(tf.reduce_prod(box[2:] - box[:2]) / tf.reduce_prod(size), tf.float32)
        weight = tf.cast(share + pasted, labels.dtype)
        return fields.put(
            example, self.key, labels + weight * (tf.gather(labels, partners) - labels)
        )

    def _check(
        self, batch: Example, labels: tf.Tensor, pictures: dict[str, LazyImage], context: Context
    ) -> None:
        if any((picture.source.shape.rank or 0) < 4 for picture in pictures.values()):
            raise ValueError(
                f"{self} needs a batch of decoded images. Give tfext.load a batch_size, or map it "
                "after batch()."
            )
        if not labels.dtype.is_floating:
            raise ValueError(f'{self}: "{self.key}" is {labels.dtype.name}. Put onehot before it.')
        for key, role in context.roles_in(batch).items():
            if not isinstance(role, Image) and type(role) is not Role:
                raise ValueError(
                    f'{self} cannot mix "{key}", and would leave it behind. Drop it, or for '
                    "objects use mixup_objects."
                )

    def _draw(self, seed: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The partner's share in a blend, and the box to paste. One of them is empty."""
        draws = tf.random.stateless_uniform([3], seed)
        cuts = draws[0] < (
            0.5 if self.alpha and self.cutmix_alpha else float(self.cutmix_alpha > 0)
        )
        alpha = tf.cast(tf.where(cuts, float(self.cutmix_alpha), float(self.alpha)), tf.float64)
        gammas = tf.random.stateless_gamma([2], seed + 1, tf.maximum(alpha, 1e-3), dtype=tf.float64)
        share = tf.math.divide_no_nan(gammas[0], tf.reduce_sum(gammas))
        share, real = tf.cast(tf.where(alpha > 0, share, 0), tf.float32), tf.cast(size, tf.float32)
        middle = tf.cast(draws[1:] * real, tf.int32)
        reach = tf.cast(tf.sqrt(tf.where(cuts, share, 0)) * real / 2, tf.int32)
        box = tf.concat([tf.maximum(middle - reach, 0), tf.minimum(middle + reach, size)], 0)
        return tf.where(cuts, 0.0, share), box
