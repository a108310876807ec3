"""Runs image ops on each image of a list, so that no op has to know of lists.

In "decode|resize(224)|size_of('images', 'sizes')|tokenize(...)|value_range", with `images` a list:

    decode|resize(224)|size_of(...)     in a loop, each turn of which sees one plain image
    tokenize(...)                       once, on the whole example
    value_range                         in a second loop

Whatever such a loop makes is a *per-image field*, with a first axis that counts the images. Under
`load` that may be a `DeferredImage`, so that the images of a list are also rendered only once, into
their batch. `collation.ConcatImages` joins these fields over the rows of a batch.
"""

from collections.abc import Callable, Collection, Sequence

import tensorflow as tf

from tfext.engine import fields, list_loop, rows
from tfext.engine.alignment import is_removed_unread
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example, Field
from tfext.engine.images import image_ops
from tfext.engine.joining import JoiningOp
from tfext.engine.lazy_image import render
from tfext.engine.op import BatchOp, CollatingOp, Op, SelectingOp, touches
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import BUILT_IN
from tfext.engine.roles import Declaration, Image, ImageList, stays
from tfext.engine.state import FieldInfo, TraceState
from tfext.engine.steps import Step, fuse, takes_batches, unfuse
from tfext.kernels.batch import DeferredImage

NUM_IMAGES = "num_images"  # The key of the field that tells which images of a batch a row has.

Runner = Callable[[Sequence[Step], Example, Context], Example]


def per_image_keys(example: Example, state: TraceState) -> list[str]:
    """Returns the keys of the lists of images, and of the fields that were made from them."""
    return [key for key, _ in fields.flatten(example) if state[key].is_per_image]


def refuse_lists(step: Step, example: Example, state: TraceState) -> None:
    """Raises if the example has a per-image field, for a step that joins or mixes examples."""
    if keys := per_image_keys(example, state):
        raise ValueError(f'{step} cannot take a list of images, and "{keys[0]}" comes from one.')


def as_list(field: Field | None) -> Field:
    """Returns a field as a list. None and the empty string are no image, and one image is one."""
    if field is None or (isinstance(field, tf.Tensor) and field.shape == [0]):
        return tf.zeros([0], tf.string)
    if not isinstance(field, tf.Tensor):
        return field
    if field.dtype == tf.string and field.shape.rank == 0:
        return field[None][: tf.cast(tf.not_equal(field, ""), tf.int32)]
    images = field[None] if field.shape.rank == 3 else field
    # In a batch, dense rows of different sizes would be padded.
    return images if images.shape[1:].is_fully_defined() else rows.make_ragged(images)


def with_lists(example: Example, context: Context) -> Example:
    """Returns the example with a list in each field whose role says so."""
    for key in context.roles_in(example, ImageList):
        field = fields.get(example, key)
        if not (isinstance(field, DeferredImage) and field.data.shape.rank):
            example = fields.put(example, key, as_list(render(field, context)))
    return example


def with_absent_lists(example: Example, declaration: Declaration, steps: Sequence[Step]) -> Example:
    """Adds an empty list for each declared one that is absent, and that no op is going to add."""
    ops = [step for step in steps if isinstance(step, Op)]
    added = [key for op in ops for key in op.writes() or () if not touches(op.reads(), key)]
    for key, role in declaration.roles:
        if isinstance(role, ImageList) and not (fields.has(example, key) or touches(added, key)):
            example = fields.put(example, key, as_list(None))
    return example


def split_steps(
    fused: Sequence[Step], example: Example, state: TraceState
) -> tuple[list[Step], list[Step]]:
    """Returns the first steps if those are to run on each image, and then all the others, fused."""
    keys = per_image_keys(example, state)
    if not keys:
        return [], list(fused)
    steps = unfuse(fused)
    if count := _count_per_image_steps(steps, example, state):
        return steps[:count], fuse(steps[count:])
    # The first pass is for another field. It has to end where the work on the list starts.
    for end in range(1, len(unfuse(fused[:1]))):
        if _count_per_image_steps(steps[end:], example, state):
            return [], [*fuse(steps[:end]), *fuse(steps[end:])]
    return [], list(fused)


def run_on_each_image(
    run: Runner, steps: Sequence[Step], example: Example, context: Context
) -> Example:
    """Returns the example after `run(steps, ...)` has been applied to each image of its list."""
    state, all_keys = context.state, per_image_keys(example, context.state)
    named = _named_keys(steps)
    keys = [key for key in all_keys if key in named]
    if by_role := next((step for step in steps if not _named_keys([step])), None):
        _refuse_other_roles(by_role, example, context)
        keys = [key for key in all_keys if key in named or state[key].role is not None]

    # `patches` reads "image". If the example has only "images", the loop gives it each of those
    # under that name, and what it writes to "image" comes back under "images".
    names = {key: key for key in keys}
    alias = _stand_in_for_image(example, state)
    if alias and "image" in named and alias not in named:
        names[alias] = "image"
    is_first_loop = not any(state[key].is_in_list for key in all_keys)
    if is_first_loop and context.will_be_batched and NUM_IMAGES not in example:
        count = list_loop.count_images(fields.get(example, next(iter(names))))
        example = {**example, NUM_IMAGES: count}
    return map_images(lambda one, inner: run(steps, one, inner), names, example, context)


def map_images(
    work: Callable[[Example, Context], Example],
    names: dict[str, str],
    example: Example,
    context: Context,
) -> Example:
    """Calls `work` on an example with each image in turn, and returns that with all the results.

    Args:
      work: It is traced once. Its example also has the fields that have no role and are not per
        image, so that geometry can refuse to leave them behind.
      names: The key of each per-image field that `work` gets, and the key under which it does.
      example: The example with the list.
      context: It takes over what `work` has learned of the fields, and the first image's failure.
    """
    outer = context.state
    shared = {
        key: field
        for key, field in fields.flatten(example)
        if outer[key].role is None and not (outer[key].is_per_image or outer[key].decodes_to)
        if isinstance(field, tf.Tensor)
    }
    lists = {name: fields.get(example, key) for key, name in names.items()}
    context.state = outer.with_infos({name: _of_one(outer[key]) for key, name in names.items()})

    def work_on_one(one: Example, inner: Context) -> Example:
        result = work({**shared, **one}, inner)
        return {key: f for key, f in fields.flatten(result) if f is not shared.get(key)}

    results = list_loop.loop(work_on_one, lists, context)
    keys = {name: key for key, name in names.items()}
    infos = {key: FieldInfo() for key in names}
    infos |= {keys.get(name, name): _of_list(context.state[name]) for name in results}
    context.state = outer.with_infos(infos)
    removed = [key for key, name in names.items() if name not in results]
    changes = {keys.get(name, name): field for name, field in results.items()}
    return fields.updated(fields.without(example, *removed), changes)


def _count_per_image_steps(steps: Sequence[Step], example: Example, state: TraceState) -> int:
    """Returns how many of the first steps can share one loop over the images."""
    keys = set(per_image_keys(example, state))
    is_decoded = any(
        state[key].role and fields.get(example, key).dtype != tf.string for key in keys
    )
    alias = _stand_in_for_image(example, state)
    for count, step in enumerate(steps):
        if alias and "image" in _named_keys([step]) - keys:
            if alias in _named_keys(steps[:count]):
                # In one loop the image has one name, so "size_of('images')|patches" takes two.
                return count
            keys = keys - {alias} | {"image"}
        if not isinstance(step, Op) or not _works_on_one_image(step, keys, is_decoded):
            return count
        keys.update(step.writes() or ())
        is_decoded = is_decoded or (isinstance(step, FusingOp) and step.phase == Phase.DECODE)
    return len(steps)


def _works_on_one_image(op: Op, keys: Collection[str], is_decoded: bool) -> bool:
    """Whether an op is for each image of a list whose fields have these keys."""
    reads = op.reads()
    if isinstance(op, BatchOp | CollatingOp | JoiningOp | SelectingOp) or reads is None:
        return False
    if not all(key in keys for key in reads):
        return False
    if any(image_ops([op])):
        return True
    if not reads:
        return isinstance(op, FieldOp)
    # A user's own op gets the whole list, and so does one such as `choice` before decoding.
    return type(op) in BUILT_IN.values() and (is_decoded or takes_batches(op))


def _named_keys(steps: Sequence[Step]) -> set[str]:
    return {key for step in steps if isinstance(step, Op) for key in step.reads() or ()}


def _stand_in_for_image(example: Example, state: TraceState) -> str | None:
    """Returns the key of the list that ops such as `patches` take, if there is no "image"."""
    if fields.has(example, "image"):
        return None
    keys = per_image_keys(example, state)
    return next((key for key in keys if state[key].role == ImageList() or state[key].layout), None)


def _refuse_other_roles(step: Step, example: Example, context: Context) -> None:
    """Raises if a field that is not of the list would have to move or be decoded with it."""
    state = context.state
    list_keys = list(context.roles_in(example, ImageList)) or per_image_keys(example, state)
    main_key = list_keys[0]
    for key, role in context.roles_in(example).items():
        is_of_the_list = key == main_key or state[key].is_in_list
        if not (is_of_the_list or stays(role) or is_removed_unread(key, context.later_steps)):
            raise ValueError(
                f'{step}: "{main_key}" is a list of images, each of which is worked on alone, so '
                f'"{key}" cannot go with it as {type(role).__name__}(). Drop one of the two, or '
                "declare it as tfext.roles.Role() if it is to stay as it is."
            )


def _of_one(info: FieldInfo) -> FieldInfo:
    role = Image() if isinstance(info.role, ImageList) else info.role
    return info.replace(role=role, is_in_list=False)


def _of_list(info: FieldInfo) -> FieldInfo:
    role = ImageList() if type(info.role) is Image else info.role
    return info.replace(role=role, role_set_by_op=role is not None, is_in_list=True)
