"""Mixup and cutmix, which mix the rows of a batch."""

import dataclasses
from typing import Annotated, ClassVar

import tensorflow as tf

from tfext.common.argument_types import InOutKey, Range
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import image_keys
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import BatchOp
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, stays
from tfext.kernels.finish import Mixing
from tfext.kernels.normalization import Normalization


@built_in
@dataclasses.dataclass(frozen=True)
class Mixup(FusingOp, BatchOp):
    """Mixes the images of a batch and their one-hot labels in pairs, with mixup or CutMix.

    It needs a batch, so give `tfext.load` a `batch_size`, or map it over a batched dataset. Each
    example is mixed with the one half a batch away, and never with padding. The whole batch shares
    one random draw. The images come out as float32.

    Args:
      alpha: The weight of mixup's blend is drawn from Beta(alpha, alpha). 0 turns mixup off.
      cutmix_alpha: The area of CutMix's rectangle is drawn in the same way. 0 turns CutMix off. If
        both are on, each is used for half of the batches.
      key: The field with the one-hot labels, which `onehot` makes.

    Example:
      >>> import tfext
      >>> spec = "decode|resize(64)|normalize|onehot(3, key='label')|mixup(0.2, key='label')"
      >>> batches = tfext.load("samples/photos", preprocess=spec, shuffle=True, batch_size=8)
      >>> next(iter(batches))["label"].shape
      TensorShape([8, 3])
    """

    alpha: Annotated[float, Range(low=0)] = 0.2
    cutmix_alpha: Annotated[float, Range(low=0)] = 0.0
    key: InOutKey = "labels"
    phase: ClassVar[Phase] = Phase.MIX

    def describe(self, example: Example, context: Context) -> Example:
        if not fields.has(example, self.key) and "label" in example:
            raise self._other_key_error(example)
        labels = self.read(example, self.key)
        seed, valid = self._seed_and_valid(example, context)
        keys = [key for key, _ in image_keys(self, example, context)]
        images = {key: LazyImage.of(fields.get(example, key)) for key in keys}
        self._check_fields(example, labels, images, context)

        partners = _choose_partners(valid)
        has_partner = tf.not_equal(partners, tf.range(tf.size(valid)))
        size = images[keys[0]].size
        weight, box = self._draw(seed, size)
        boxes = box * tf.cast(has_partner, tf.int32)[:, None]
        mixing = Mixing(partners, boxes, tf.where(has_partner, weight, 0))
        for key, image in images.items():
            if image.dtype != tf.float32 and not image.normalization:
                image = image.replace(normalization=Normalization())  # It only converts to float32.
            example = fields.put(example, key, image.replace(mixing=mixing))

        pasted = tf.cast(tf.reduce_prod(box[2:] - box[:2]) / tf.reduce_prod(size), tf.float32)
        partners_part = tf.cast(weight + pasted, labels.dtype)
        labels += partners_part * (tf.gather(labels, partners) - labels)
        for key, _ in fields.flatten(example):
            context.state = context.state.update(key, is_mixed=key == self.key or key in images)
        return fields.put(example, self.key, labels)

    def _other_key_error(self, batch: Example) -> MissingKeyError:
        """Returns the error for a batch whose labels are under "label", as most sources' are."""
        advised = str(dataclasses.replace(self, key="label"))
        if not batch["label"].dtype.is_floating:
            advised = f'onehot(N, key="label")|{advised}, where N is the number of classes'
        return MissingKeyError(
            f'{self}: there is no "{self.key}". {keys_present(batch)} Write {advised}.'
        )

    def _check_fields(
        self, batch: Example, labels: tf.Tensor, images: dict[str, LazyImage], context: Context
    ) -> None:
        if any((image.source.shape.rank or 0) < 4 for image in images.values()):
            raise ValueError(
                f"{self} needs a batch of decoded images. Give tfext.load a batch_size, or map it "
                "after batch()."
            )
        if not labels.dtype.is_floating:
            raise ValueError(f'{self}: "{self.key}" is {labels.dtype.name}. Put onehot before it.')
        for key, role in context.roles_in(batch).items():
            if not isinstance(role, Image) and not stays(role):
                raise ValueError(
                    f'{self} cannot mix "{key}", and would leave it behind. Drop it, or for '
                    "objects use mixup_objects."
                )

    def _draw(self, seed: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the partner's weight in a blend, and the box to paste. One of them is empty."""
        draws = tf.random.stateless_uniform([3], seed)
        cutmix_chance = 0.5 if self.alpha and self.cutmix_alpha else float(self.cutmix_alpha > 0)
        is_cutmix = draws[0] < cutmix_chance
        alpha = tf.cast(
            tf.where(is_cutmix, float(self.cutmix_alpha), float(self.alpha)), tf.float64
        )
        weight = draw_beta(seed + 1, tf.maximum(alpha, 1e-3))
        weight = tf.cast(tf.where(alpha > 0, weight, 0), tf.float32)

        float_size = tf.cast(size, tf.float32)
        centre = tf.cast(draws[1:] * float_size, tf.int32)
        half_size = tf.cast(tf.sqrt(tf.where(is_cutmix, weight, 0)) * float_size / 2, tf.int32)
        box = tf.concat(
            [tf.maximum(centre - half_size, 0), tf.minimum(centre + half_size, size)], 0
        )
        return tf.where(is_cutmix, 0.0, weight), box


def draw_beta(seed: tf.Tensor, alpha: tf.Tensor | float) -> tf.Tensor:
    """Draws a float64 from Beta(alpha, alpha)."""
    gammas = tf.random.stateless_gamma([2], seed, alpha, dtype=tf.float64)
    return tf.math.divide_no_nan(gammas[0], tf.reduce_sum(gammas))


def _choose_partners(valid: tf.Tensor) -> tf.Tensor:
    """Returns each row's partner. A row that is not valid is its own.

    Partners are half a batch apart, because under repeated augmentation neighbours are copies.
    """
    rows = tf.range(tf.size(valid))
    valid_rows = rows[valid]
    partners = tf.roll(valid_rows, tf.size(valid_rows) // 2, 0)
    return tf.tensor_scatter_nd_update(rows, valid_rows[:, None], partners)
