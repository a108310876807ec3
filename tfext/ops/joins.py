"""Copy-paste, and a mixup that keeps objects. Each joins two examples of the same size."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import tensorflow as tf

from tfext.common.argument_types import Probability, Range
from tfext.engine import fields, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.joining import JoiningOp
from tfext.engine.objects import VISIBLE, Keypoints, object_rows
from tfext.engine.op import Op, RoleOp
from tfext.engine.panoptic_ids import PANOPTIC
from tfext.engine.registry import built_in
from tfext.engine.roles import Flow, Image, Mask, stays
from tfext.ops.boxes import are_crowds, fit_to_masks, require_masks
from tfext.ops.mixup import draw_beta


@built_in
@dataclasses.dataclass(frozen=True)
class CopyPaste(JoiningOp, RoleOp):
    """Pastes objects from another example onto the image, using their masks.

    This is the Copy-Paste of Ghiasi et al. (2021). It takes from one to all of the partner's
    objects, but never a crowd, and each keeps its position. Both images must have the same size.

    An object that gets partly covered has its mask and box reduced to what is left. An object that
    is fully covered is dropped, and a covered keypoint is marked as not visible.
    """

    p: Probability = 0.5

    def check_partner(self, example: Example, context: Context) -> Example:
        require_masks(self, example, context)
        flows = list(context.roles_in(example, Flow))
        if flows:
            raise ValueError(
                f'{self} cannot paste "{flows[0]}", whose vectors lead to another image.'
            )
        refuse_panoptic_maps(self, example, context)
        return super().check_partner(example, context)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        _require_one_size(self, examples, context)
        return context.unless_failed(lambda inner: self._paste(examples[0], examples[1], inner))

    def _paste(self, example: Example, partner: Example, context: Context) -> Example:
        masks_key = require_masks(self, example, context)
        partner = _draw_objects(partner, masks_key, context)
        is_pasted = tf.reduce_any(tf.cast(fields.get(partner, masks_key), tf.bool), axis=0)
        example = _cover_objects(example, masks_key, is_pasted, context)
        for key, role in context.roles_in(example, Image | Mask).items():
            if not role.has_row_per_object:
                below, above = fields.get(example, key), fields.get(partner, key)
                where = is_pasted if below.shape.rank == 2 else is_pasted[..., None]
                pasted = tf.ensure_shape(tf.where(where, above, below), below.shape)
                example = fields.put(example, key, pasted)
        return self.with_all_objects([example, partner], context)


@built_in
@dataclasses.dataclass(frozen=True)
class MixupObjects(JoiningOp, RoleOp):
    """Blends the image with another example's, and keeps the objects of both.

    Both images must have the same size. To mix class labels instead, use `mixup`.

    Args:
      alpha: The weight of the blend is drawn from Beta(alpha, alpha).
    """

    alpha: Annotated[float, Range(low=0.01)] = 32
    p: Probability = 1

    def check_partner(self, example: Example, context: Context) -> Example:
        rows = object_rows(example, context)
        if not rows:
            raise ValueError(f"{self}: there are no objects. For one-hot labels, use mixup.")
        for key, role in context.roles_in(example).items():
            if not isinstance(role, Image) and not stays(role) and key not in rows:
                raise ValueError(f'{self} cannot mix "{key}", and would leave it behind. Drop it.')
        refuse_panoptic_maps(self, example, context)
        return super().check_partner(example, context)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        _require_one_size(self, examples, context)
        weight = tf.cast(draw_beta(context.draw_seed(), self.alpha), tf.float32)

        def blend(image: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
            mixed = tf.cast(image, tf.float32) * (1 - weight) + tf.cast(other, tf.float32) * weight
            return tf.cast(mixed if image.dtype.is_floating else tf.round(mixed), image.dtype)

        def mix(inner: Context) -> Example:
            images = {
                key: blend(fields.get(examples[0], key), fields.get(examples[1], key))
                for key in inner.roles_in(examples[0], Image)
            }
            return fields.updated(self.with_all_objects(examples, inner), images)

        return context.unless_failed(mix)


def image_size(example: Example, context: Context) -> tf.Tensor:
    """Returns the (height, width) that an example's images and masks have."""
    key, role = next(iter(context.roles_in(example, Image | Mask).items()))
    return role.size(fields.get(example, key))


def refuse_panoptic_maps(op: Op, example: Example, context: Context) -> None:
    """Two images may use the same instance ids, which would then name one object."""
    if PANOPTIC in context.roles_in(example, Mask):
        raise ValueError(f'{op} would mix up the instances of "{PANOPTIC}". Drop that first.')


def _require_one_size(op: Op, examples: Sequence[Example], context: Context) -> None:
    size, partner_size = image_size(examples[0], context), image_size(examples[1], context)
    context.require(
        tf.reduce_all(tf.equal(size, partner_size)),
        f"{op}: it is ",
        size,
        ", but its partner ",
        partner_size,
        ". Resize, crop or pad them to one size first.",
    )


def _draw_objects(example: Example, masks_key: str, context: Context) -> Example:
    """Keeps a random subset, of at least one, of the objects that have pixels and are no crowd."""
    rows = object_rows(example, context)
    has_pixels = tf.reduce_any(tf.cast(rows[masks_key], tf.bool), [1, 2])
    candidates = tf.where(has_pixels & ~are_crowds(rows))[:, 0]
    order = tf.argsort(tf.random.stateless_uniform(tf.shape(candidates), context.draw_seed()))
    count = 1 + seeds.below(context.draw_seed()[0], tf.maximum(tf.size(candidates), 1))
    chosen = tf.gather(candidates, tf.sort(order[:count]))
    return fields.updated(example, {key: tf.gather(field, chosen) for key, field in rows.items()})


def _cover_objects(
    example: Example, masks_key: str, is_covered: tf.Tensor, context: Context
) -> Example:
    """Takes the covered pixels out of the objects' masks, boxes, keypoints and visibility."""
    masks = fields.get(example, masks_key)
    remaining = tf.ensure_shape(tf.where(is_covered, tf.zeros([], masks.dtype), masks), masks.shape)
    area = tf.math.count_nonzero(masks, [1, 2], dtype=tf.int32)
    remaining_area = tf.math.count_nonzero(remaining, [1, 2], dtype=tf.int32)
    has_shrunk = remaining_area < area

    changes = {masks_key: remaining}
    if VISIBLE in example:
        fraction = tf.where(has_shrunk, tf.cast(remaining_area / area, tf.float32), 1)
        changes[VISIBLE] = example[VISIBLE] * fraction
    for key in context.roles_in(example, Keypoints):
        given = fields.get(example, key)
        points = tf.cast(given, tf.float32)
        yx = tf.clip_by_value(tf.cast(points[..., 1::-1], tf.int32), 0, tf.shape(is_covered) - 1)
        visibility = tf.where(tf.gather_nd(is_covered, yx)[..., None], 0.0, points[..., 2:])
        changes[key] = tf.cast(tf.concat([points[..., :2], visibility], -1), given.dtype)
    return fit_to_masks(fields.updated(example, changes), masks_key, has_shrunk, context)
