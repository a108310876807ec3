"""Carries deferred images from the examples to their batch, and renders them there.

engine/deferring.py says which images are deferred, and kernels/batch.py how they are rendered.
"""

from collections.abc import Mapping

import tensorflow as tf

from tfext.common.datasets import Tensors
from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.collation import Collate, Ragged, Stack
from tfext.engine.deferring import deferred_images
from tfext.engine.fields import Example
from tfext.engine.lazy_image import report_damage
from tfext.engine.list_loop import worst_in_each_list
from tfext.kernels.batch import DeferredImage, Recipe, render_batch, render_ragged_batch


def take_recipes(example: Tensors) -> tuple[Tensors, dict[str, Recipe]]:
    """Returns the example with only tensors in it, as a dataset needs it, and what was taken."""
    images = deferred_images(example)
    if not isinstance(example, dict) or not images:
        return example, {}
    tensors = {key: tuple(_as_one_row(image)[1:]) for key, image in images.items()}
    return fields.updated(example, tensors), {key: image.recipe for key, image in images.items()}


def restore_recipes(batch: Example, recipes: Mapping[str, Recipe], num_calls: int) -> Example:
    """Undoes `take_recipes` on a batch, whose rows `num_calls` calls of the kernel will share."""
    for key, recipe in recipes.items():
        image = DeferredImage(recipe.replace(num_calls=num_calls), *fields.get(batch, key))
        batch = fields.put(batch, key, image)
    return batch


def render_images(
    batch: Example, rules: Mapping[str, Collate], checks: Checks
) -> tuple[Example, dict[str, tf.Tensor]]:
    """Renders every deferred image of a batch, and reports damaged files to `checks`.

    Returns:
      The batch, and for each of those fields that is padded the true shape of each row, as
      `batching.collate` takes them. Patches that are to be ragged are made so at once.
    """
    was_ok, true_shapes = checks.ok, {}
    for key, images in deferred_images(batch).items():
        if isinstance(images.data, tf.RaggedTensor):
            batch = fields.put(batch, key, _render_lists(images, was_ok, checks))
            continue
        rule = rules.get(key, Stack())
        if type(rule).collate is Ragged.collate and images.recipe.has_patches:
            rendered = render_ragged_batch(images, was_ok)
        else:
            varies = not images.recipe.output_shape.is_fully_defined()
            padding = rule.padding_value(key, images.dtype) if varies else 0
            rendered = render_batch(images, was_ok, padding)
            # The description of a row that had failed may hold any size.
            padded_shape = tf.shape(rendered.values)[1:]
            true_shapes[key] = tf.where(was_ok[:, None], images.example_shapes(), padded_shape)
        report_damage(rendered, images.recipe, checks)
        batch = fields.put(batch, key, rendered.values)
    return batch, true_shapes


def _as_one_row(image: DeferredImage) -> DeferredImage:
    """Makes the tensors of a list ragged, so that a dataset batches them with no padding."""
    if not image.data.shape.rank:
        return image
    # In an example that has failed, their lengths may differ.
    count = tf.reduce_min([tf.shape(t, tf.int64)[0] for t in tf.nest.flatten(image[1:])])
    row_splits = tf.stack([0, count])
    return image.map_tensors(
        lambda tensor: tf.RaggedTensor.from_row_splits(tensor[:count], row_splits, validate=False)
    )


def _render_lists(lists: DeferredImage, ok: tf.Tensor, checks: Checks) -> tf.RaggedTensor:
    """Renders the images of all rows as one batch, and returns that with a list for each row."""
    rows = lists.data.values  # This takes off the axis that `_as_one_row` has added.
    images = lists.map_tensors(lambda tensor: tensor.flat_values)
    images_ok = tf.gather(ok, rows.value_rowids())
    is_even = images.recipe.output_shape.is_fully_defined()
    rendered = (render_batch if is_even else render_ragged_batch)(images, images_ok)

    image_checks = checks.fork()
    report_damage(rendered, images.recipe, image_checks)
    if not image_checks.is_empty:
        checks.adopt(worst_in_each_list(image_checks.status(), rows.row_splits))
    return tf.RaggedTensor.from_row_splits(rendered.values, rows.row_splits, validate=False)
