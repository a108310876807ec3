"""Moves all spatial fields of an example through one `View`, so that they stay aligned.

A geometric op calls these in turn:

    moves = find_moves(op, example, context)             # Which fields move, and by which role.
    view = start_view(op, moves, example, context)       # Checks them, and shows all of each.
    view = view.crop(...)                                # The op's own part.
    example = move_fields(op, moves, view, example, context)
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.alignment import check_nothing_is_left_behind
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, no_image_error
from tfext.engine.fields import Example, Field, MissingKeyError
from tfext.engine.lazy_image import LazyImage, is_lazy, render
from tfext.engine.op import Op
from tfext.engine.roles import Image, Mask, Role
from tfext.kernels.view import View

# These can take an image whose pixels are not rendered yet. Any other `move` gets a tensor.
_LAZY_MOVES = (Role.move, Image.move, Mask.move)

MIN_SIDE = 8  # Where a shape is ambiguous, a shorter axis is not taken for a height or a width.


class Move(NamedTuple):
    """One field that an op moves."""

    inkey: str
    outkey: str
    role: Role


def find_moves(op: Op, example: Example, context: Context) -> list[Move]:
    """Returns the field that the op was given as its key, or else every field that has a role."""
    if isinstance(op, FieldOp) and op.has_explicit_key:
        op.read(example, op.input_key)
        for key in (op.input_key, op.output_key):
            role = context.state[key].role
            if role is not None and type(role) not in (Role, Image):
                return [Move(op.input_key, op.output_key, role)]
        return [Move(op.input_key, op.output_key, Image())]
    images = [fields.get(example, key) for key in context.roles_in(example, Image)]
    return [
        Move(key, key, role.resolve(fields.get(example, key), images))
        for key, role in context.roles_in(example).items()
    ]


def start_view(op: Op, moves: Sequence[Move], example: Example, context: Context) -> View:
    """Returns the view that shows all of each field, after checking that they can move together."""
    key, size = _common_size(op, moves, example, context)
    if not (isinstance(op, FieldOp) and op.has_explicit_key):
        check_nothing_is_left_behind(op, example, size, context)
    # A file's header has been checked already, and a canvas is never empty.
    has_pixels = is_lazy(fields.get(example, key)) or context.state[key].is_nonempty
    for inkey, outkey, role in moves:
        if not context.state[inkey].is_checked:
            field, subject = fields.get(example, inkey), f'{op}: "{inkey}"'
            with _naming_the_field(op, inkey):
                role.check(field, subject, context)
            if isinstance(role, Image):
                _require_channels_last(field, subject, context)
        info = context.state[inkey]
        context.state = context.state.update(
            outkey,
            is_checked=True,
            is_clipped=True,
            is_nonempty=False,
            value_span=info.value_span,
            is_normalized=info.is_normalized,
        )
    known_size = tf.get_static_value(size)
    if not has_pixels and (known_size is None or not known_size.all()):
        context.require(tf.reduce_min(size) > 0, f'{op}: "{key}" is ', size, ", and so empty.")
        size = tf.maximum(size, 1)  # So that nothing divides by zero on the way to that error.
    return View.whole(size, key)


def move_fields(
    op: Op, moves: Sequence[Move], view: View, example: Example, context: Context
) -> Example:
    """Returns the example as `view` shows it. Its images may be left as `LazyImage`s."""
    example = apply_view(op, moves, view, example, context)
    return settle_fields(op, moves, view, example, context)


def apply_view(
    op: Op, moves: Sequence[Move], view: View, example: Example, context: Context
) -> Example:
    """The first half of `move_fields`, in which every field keeps all its rows."""
    for inkey, _, role in moves:
        with _naming_the_field(op, inkey):
            example = role.prepare(example, inkey, view, context)
    for inkey, outkey, role in moves:
        field = fields.get(example, inkey)
        if may_throw(role):
            context.expect_errors_from(type(role).__name__)
        if type(role).move not in _LAZY_MOVES:
            field = render(field, context)
        with _naming_the_field(op, inkey):
            example = fields.put(example, outkey, role.move(field, view, context))
    return example


def settle_fields(
    op: Op, moves: Sequence[Move], view: View, example: Example, context: Context
) -> Example:
    """The second half of `move_fields`, in which boxes that have left the view are dropped."""
    for _, outkey, role in moves:
        with _naming_the_field(op, outkey):
            example = role.settle(example, outkey, view, context)
    return example


def _common_size(
    op: Op, moves: Sequence[Move], example: Example, context: Context
) -> tuple[str, tf.Tensor]:
    """Returns the key and size of the first field that has a size. The others must agree."""
    sizes = {}
    for key, _, role in moves:
        with _naming_the_field(op, key):
            if context.state[key].layout and type(role) is not Role:
                raise ValueError("is no longer laid out as an image. Put this op earlier.")
            size = role.size(fields.get(example, key))
        if size is not None:
            sizes[key] = size
    if not sizes:
        raise no_image_error(op, example, context)
    (first_key, first_size), *others = sizes.items()
    for key, size in others:
        context.require(
            tf.reduce_all(tf.equal(first_size, size)),
            f'{op}: "{first_key}" is ',
            first_size,
            f', but "{key}" is ',
            size,
            ". Images and masks must be the same size.",
        )
    return first_key, first_size


def _require_channels_last(image: Field, subject: str, context: Context) -> None:
    """PyTorch's (3, 224, 224) would otherwise pass for three rows of pixels with 224 channels."""
    pixels = LazyImage.of(image).source
    if not isinstance(pixels, tf.Tensor) or (pixels.shape[-1] or MIN_SIDE) < MIN_SIDE:
        return
    shape = tf.shape(pixels)
    has_few_rows = tf.reduce_any(tf.equal(shape[-3], [1, 3, 4]))
    context.require(
        ~(has_few_rows & (tf.reduce_min(shape[-2:]) >= MIN_SIDE)),
        f"{subject} is ",
        shape,
        ", so its channels seem to come first. Move them last, as with np.moveaxis(x, -3, -1).",
    )


@contextlib.contextmanager
def _naming_the_field(op: Op, key: str) -> Iterator[None]:
    """Puts the op and the key before the message of a role's ValueError."""
    try:
        yield
    except MissingKeyError:
        raise
    except ValueError as error:
        raise ValueError(f'{op}: "{key}" {error}') from None
