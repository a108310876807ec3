"""Keeps each image a description until its batch exists, unless a step needs its pixels earlier.

In "decode|inception_crop(224)|onehot(10)|value_range|rename('image', 'x')", the first pass leaves a
`DeferredImage`: the file and its view. `onehot` and `rename` pass that on, and `value_range` adds
to it. The loader stacks such descriptions, and kernels/batch.py renders them into the batch.

A step says with `needs_pixels` whether it can do without them. Where one cannot, as a user's
function or a second resize, the image is rendered before it, just as it is outside the loader.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import tensorflow as tf

from tfext.engine import fields, image_lists
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.op import Op
from tfext.engine.passes import Pass, Phase
from tfext.engine.roles import Image
from tfext.engine.running import run_steps
from tfext.engine.steps import Step, fuse
from tfext.kernels import codecs, render
from tfext.kernels.batch import DeferredImage, Recipe
from tfext.kernels.view import View


def run_deferring(steps: Sequence[Step], example: Example, context: Context) -> Example:
    """Like `run_steps`, but the example may have a `DeferredImage` for any image, and get one."""
    outer_later_steps = context.later_steps
    waiting = fuse(steps)
    while waiting:
        for_each_image, waiting = image_lists.split_steps(waiting, example, context.state)
        if for_each_image:
            context.later_steps = (*waiting, *outer_later_steps)
            example = image_lists.run_on_each_image(run_deferring, for_each_image, example, context)
            continue
        step, *waiting = waiting
        later = tuple(waiting)
        for key in deferred_images(example):
            if not _can_take(step, key, example, context):
                example = _render_now(key, example, context)
        # A user's op might describe what the kernel refuses, and only a guard names that record.
        if isinstance(step, Pass) and not any(map(may_throw, step.ops)):
            step = _DeferringPass(step.ops, later)
        context.later_steps = (*later, *outer_later_steps)
        example = run_steps([step], example, context)
    context.later_steps = outer_later_steps
    return example


def deferred_images(example: object) -> dict[str, DeferredImage]:
    """Returns those fields of an example that are not rendered yet, by key."""
    flat = fields.flatten(example) if isinstance(example, dict) else ()
    return {key: field for key, field in flat if isinstance(field, DeferredImage)}


def render_uneven_lists(example: Example, context: Context) -> Example:
    """Renders the lists that the batch's kernel cannot: whole images whose sizes differ."""
    for key, images in deferred_images(example).items():
        is_even = images.recipe.output_shape.is_fully_defined() or images.recipe.has_patches
        if context.state[key].is_per_image and not is_even:
            example = _render_now(key, example, context)
    return example


def _render_now(key: str, example: Example, context: Context) -> Example:
    def render_one(example: Example, context: Context) -> Example:
        return fields.put(example, key, LazyImage(fields.get(example, key)).render(context))

    if context.state[key].is_per_image:
        return image_lists.map_images(render_one, {key: key}, example, context)
    return render_one(example, context)


def _needs_pixels(step: Step, key: str) -> bool:
    is_own = type(step).__module__.startswith("tfext.") and not may_throw(step)
    if isinstance(step, Op) and is_own:
        return step.needs_pixels(key)
    return True  # `DeferredImage` is private, so a user's step cannot be expected to pass one on.


def _can_take(step: Step, key: str, example: Example, context: Context) -> bool:
    """Whether the step can be given the deferred image at `key` as it is."""
    image: DeferredImage = fields.get(example, key)
    if not isinstance(step, Pass):
        return not _needs_pixels(step, key)
    if any(map(may_throw, step.ops)):
        return False
    if image.recipe.is_plain and not context.batched:
        # The pass takes raw pixels as it would a file, unless a user's role may look at them.
        has_own_role = any(map(may_throw, context.roles_in(example).values()))
        return type(context.state[key].role) is Image and not has_own_role
    # A value range may have to look at floats, to tell their unit.
    normalizes = any(op.phase == Phase.NORMALIZE for op in step.ops)
    return not step.needs_pixels(key) and not (normalizes and image.dtype.is_floating)


@dataclasses.dataclass(frozen=True)
class _DeferringPass(Pass):
    """A pass that renders only those images whose pixels one of the `later` steps needs."""

    later: tuple[Step, ...]
    never_throws: ClassVar[bool] = True

    def finish_image(self, key: str, image: LazyImage, context: Context) -> Field | DeferredImage:
        is_needed = any(_needs_pixels(step, key) for step in self.later)
        if is_needed or image.erasure or image.mixing:
            return image.render(context)
        # The value range and layout can be deferred even where the steps before them cannot.
        pixels = image.replace(normalization=None, layout=None)
        has_last_steps = bool(image.normalization or image.layout)
        deferred = _defer_pixels(pixels, context)
        if deferred is None and has_last_steps and _can_copy(key, pixels, context):
            deferred = DeferredImage.from_pixels(pixels.render(context))
        if deferred is None or (has_last_steps and not _can_add_last_steps(deferred, image)):
            return image.render(context)
        if not has_last_steps:
            return deferred
        normalization = image.normalization or deferred.recipe.normalization
        return deferred.with_recipe(normalization=normalization, layout=image.layout)


def _can_copy(key: str, image: LazyImage, context: Context) -> bool:
    """Whether to defer the last steps of an image whose pixels have to be rendered now."""
    if context.batched or isinstance(image.source, DeferredImage):
        return False
    roles = context.state.roles
    is_linked = any(key in role.linked_keys for role in roles.values())
    if is_linked or (key in roles and roles[key].has_row_per_object):
        return False  # Ops such as `pad_objects` change its rows without naming it.
    shape = image.source.shape
    return image.dtype == tf.uint8 and shape.rank in (3, 4) and bool(shape[-1])


def _can_add_last_steps(deferred: DeferredImage, image: LazyImage) -> bool:
    can_normalize = deferred.dtype == tf.uint8 or not image.normalization
    return can_normalize and not deferred.recipe.layout and deferred.recipe.shape.rank > 2


def _defer_pixels(image: LazyImage, context: Context) -> DeferredImage | None:
    """Returns the image with its view and program, or None if the kernel cannot make that."""
    source, view = image.source, image.view
    if isinstance(source, DeferredImage) and view is None and not image.program.parts:
        return source
    is_file = isinstance(source, ImageFile) and source.shape.rank == 3 and source.shape[-1]
    is_raw = isinstance(source, DeferredImage) and source.recipe.is_plain
    if not (is_file or is_raw) or image.dtype != tf.uint8:
        return None
    if view and (view.warp or not render.runs_in_c(view.filter, tf.uint8, None, context.native)):
        return None

    recipe = Recipe(image.shape, fill=view.fill if view else 0)
    if isinstance(source, ImageFile):
        view, _, reduction = codecs.view_of_file(source.header, source.decoding, view)
        recipe = recipe.replace(decoding=source.decoding, subject=source.subject)
        deferred = DeferredImage.from_file(source.data, view, reduction, recipe)
    else:
        assert isinstance(source, DeferredImage)
        packed = render.pack_view(view or View.whole(source.size))
        deferred = source._replace(recipe=recipe, view=packed)
    if not image.program.parts:
        return deferred
    program, tables = image.program.instructions(image.size, context.native), image.program.tables
    return deferred._replace(program=program, tables=tf.stack(tables) if tables else ())
