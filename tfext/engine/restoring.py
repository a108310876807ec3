"""Takes a prediction back through an evaluation pipeline's geometry."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import tensorflow as tf

from tfext.engine import plan
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.passes import GeometricOp, Pass, made
from tfext.engine.pipeline import Pipeline, name_of, pipeline
from tfext.engine.roles import Image, Mask, Masks, Role
from tfext.engine.tiling import Tiling
from tfext.kernels.view import View, Warp


@tf.autograph.experimental.do_not_convert
def to_original(prediction: Any, steps: Any, size: Any, role: Role | None = None) -> tf.Tensor:
    """One prediction that lines up with a pipeline's output, in the frame of its input.

    After `tiles` it has a leading axis of them. Maps and logits are then stitched, and boxes and
    keypoints keep that axis.

    Args:
      prediction: By default a map, of any resolution. Parts that were cropped away get its fill.
      steps: The pipeline or its spec. Only geometric ops that are not random may move the image.
      size: The original (height, width), as `size_of` notes it.
      role: What the prediction is, such as `Boxes("xyxy")`, or `Image()` for logits.
    """
    role, context, original = role or Mask(), Context(native=True), tf.cast(size, tf.int32)
    if not isinstance(prediction, tf.RaggedTensor):
        prediction = tf.convert_to_tensor(prediction)
    if original.shape != [2]:
        raise ValueError(
            f"size must be one (height, width), but has the shape {original.shape}. For a batch, "
            "call to_original for each row."
        )
    ops = list(_geometry(pipeline(steps).steps, isinstance(role, Image | Mask)))
    cuts = [place for place, op in enumerate(ops) if isinstance(op, Tiling)]
    way = _Way.at(original).through(ops[: min(cuts, default=None)])
    if not cuts:
        return context.checked(way.back(prediction, role, context))
    if len(cuts) > 1 or isinstance(role, Masks):
        raise ValueError(f"{ops[cuts[0]]} can be undone once, and not for the masks of objects.")
    return context.checked(_untiled(prediction, role, way, ops[cuts[0] :], context))


class _Way(NamedTuple):
    """What some geometry has made of an image."""

    original: tf.Tensor
    size: tf.Tensor
    ends: tf.Tensor  # Where three corners of the original now lie.

    @classmethod
    def at(cls, size: tf.Tensor) -> Self:
        return cls(size, size, tf.cast([[0, 0], size * [1, 0], size * [0, 1]], tf.float32))

    def showing(self, view: View) -> Self:
        return self._replace(size=view.size, ends=view.points(self.ends))

    def through(self, ops: Iterable[GeometricOp]) -> Self:
        way, context = self, Context(native=True)
        for op in ops:
            way = way.showing(op.move_over({}, View.whole(way.size), context))
            if context.draws:
                raise ValueError(f"{op} is random, so what it did cannot be undone.")
        return way

    def back(self, field: Any, role: Role, context: Context) -> Any:
        own = self.size if (own := role.size(field)) is None else own
        ends = tf.cast(self.ends, tf.float64) * (own / self.size)

        def taken(field: Any, role: Role, margin: int = 0) -> Any:
            origin, down, across = tf.unstack(ends + margin)
            slopes = tf.stack([down - origin, across - origin], 1) / tf.cast(
                self.original, tf.float64
            )
            warp = Warp(tf.concat([slopes, origin[:, None]], axis=1), bilinear=True)
            canvas = tf.maximum(own + 2 * margin, self.original)  # A warp keeps the size.
            view = View.whole(own + 2 * margin).pad([0, 0], canvas).replace(warp=warp)
            return made(role.move(field, view.crop([0, 0], self.original), context), context)

        if not isinstance(role, Image):
            return taken(field, role)
        # A filter would blend the outer pixels with the fill, so they are repeated and cut off.
        margins = [*[[0, 0]] * (field.shape.rank - 3), [1, 1], [1, 1], [0, 0]]
        values = taken(tf.pad(field, margins, "SYMMETRIC"), role, margin=1)
        return values * tf.cast(taken(tf.ones(own, tf.uint8), Mask())[..., None], values.dtype)


def _untiled(tiles: Any, role: Role, way: _Way, ops: Sequence[Any], context: Context) -> Any:
    grid, count = ops[0].grid(way.size), tf.cast(tf.shape(tiles)[0], tf.int32)
    wanted = tf.shape(corners := grid.corners)[0]
    message = f"{ops[0]} makes ", wanted, " tiles of this size, but the prediction has ", count, "."
    context.require(tf.equal(count, wanted), *message)
    if isinstance(role, Image | Mask):
        within = _Way.at(tf.constant(grid.size)).through(ops[1:])
        whole = context.each(lambda inner, tile: within.back(tile, role, inner), tiles)
        if isinstance(role, Image):
            return way.back(grid.stitched(tf.cast(whole, tf.float32), averages=True), role, context)
        stitched = grid.stitched(
            whole if whole.shape.rank == 4 else whole[..., None], averages=False
        )
        return way.back(stitched if whole.shape.rank == 4 else stitched[..., 0], role, context)

    def tile(rows: tf.Tensor, inner: Context, number: tf.Tensor) -> tf.Tensor:
        own = way.showing(View.whole(way.size).crop(corners[number], grid.size))
        return own.through(ops[1:]).back(rows[number], role, inner)

    is_ragged = isinstance(tiles, tf.RaggedTensor)
    rows = context.each(
        functools.partial(tile, tiles.to_tensor() if is_ragged else tiles), tf.range(count)
    )
    return tf.RaggedTensor.from_tensor(rows, tiles.row_lengths()) if is_ragged else rows


def _geometry(steps: Iterable[Any], is_map: bool) -> Iterator[Any]:
    for stage in plan.fuse(steps):
        for step in stage.ops if isinstance(stage, Pass) else [stage]:
            if isinstance(step, Pipeline):
                yield from _geometry(step.steps, is_map)
            elif isinstance(step, GeometricOp | Tiling):
                yield from [step] * step.may_move("image")
            elif not isinstance(stage, Pass) and may_throw(step):
                raise ValueError(
                    f"{name_of(step)} may move the image, which cannot be undone. If it does not, "
                    "give to_original the steps without it."
                )
            elif step.may_move("image") or (is_map and "image" in step.batch_fills()):
                raise ValueError(f"{step} moves or pads the image in a way that cannot be undone.")
