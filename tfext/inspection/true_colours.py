"""Turns what a pipeline has made of an image back into pixel values from 0 to 255.

Every normalization is linear in each channel, so it is undone by knowing what black and white have
become. `find_levels` follows those two through the ops. Where the user's own code may have changed
them, or the source holds floats, they are guessed from the values of all the images together.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext import ops
from tfext.engine.field_op import FieldOp
from tfext.engine.op import CompositeOp
from tfext.engine.pipeline import Pipeline, pipeline
from tfext.engine.registry import BUILT_IN
from tfext.engine.steps import Step
from tfext.engine.value_ranges import NORMALIZED_SPAN, UINT8_SPAN
from tfext.ops.one_of import as_spec
from tfext.ops.values import NormalizeOp

_MAX_CHANNELS = 4
_OVERSHOOT = 0.05  # How far values may leave their range, as after a bicubic resize.
# Images that cover less of their expected range than this have been scaled by the user's code.
_MIN_COVERAGE = 0.1


class Levels(NamedTuple):
    """The values that stand for black and for white, each for all channels or for each."""

    black: float | np.ndarray
    white: float | np.ndarray
    is_certain: bool = True

    def after(self, op: NormalizeOp) -> "Levels":
        """Returns what an op makes of these levels."""
        shift, divisor, factor, bias, _, _ = op.normalization().table()
        black, white = ((level - shift) / divisor * factor + bias for level in self[:2])
        return Levels(black, white)


_PIXEL_VALUES = Levels(0, 255)
_INTEGER_LEVELS = [Levels(0, 2**bits - 1) for bits in (8, 10, 12, 16)]
# From the narrowest to the widest.
_FLOAT_LEVELS = [
    Levels(0, 1),
    Levels(-1, 1),
    _PIXEL_VALUES.after(ops.VggValueRange()),
    *_INTEGER_LEVELS,
]


def find_levels(steps: Iterable[Step], image_keys: Iterable[str]) -> dict[str, Levels]:
    """Returns the levels of each field that the steps normalize, by its key at their end."""
    levels: dict[str, Levels] = {}
    _follow(steps, set(image_keys), levels)
    return levels


def restore(images: Sequence[np.ndarray], expected: Levels | None) -> list[np.ndarray]:
    """Returns images or stacks of them, whose channels are last, as uint8 RGB."""
    images = [image[..., :3] if image.shape[-1] >= 3 else image[..., [0, 0, 0]] for image in images]
    if images[0].dtype == np.uint8:
        return list(images)
    if expected:
        expected = Levels(_for_rgb(expected.black), _for_rgb(expected.white), expected.is_certain)
    black, white, _ = expected if expected and expected.is_certain else _guess(images, expected)
    span = np.where(white == black, 1, white - black)
    scaled = ((image.astype(np.float32) - black) / span * 255 for image in images)
    return [np.nan_to_num(image).clip(0, 255).round().astype(np.uint8) for image in scaled]


def looks_channels_first(shape: Sequence[int] | tf.Tensor) -> bool | tf.Tensor:
    """Returns whether the channels could be the third axis from the end, but not the last."""
    return (shape[-3] <= _MAX_CHANNELS) & (shape[-1] > _MAX_CHANNELS)


def _follow(steps: Iterable[Step], image_keys: set[str], levels: dict[str, Levels]) -> None:
    """Updates the keys of the images, and the levels, for each step in turn."""
    for step in steps:
        if isinstance(step, Pipeline):
            _follow(step.steps, image_keys, levels)
        elif isinstance(step, NormalizeOp):
            pairs = [(key, key) for key in image_keys]
            if step.has_explicit_key:
                pairs = [(step.input_key, step.output_key)]
            for inkey, outkey in pairs:
                levels[outkey] = _input_levels(step, levels.get(inkey)).after(step)
        elif isinstance(step, ops.Views):
            for name, (_, spec) in step.views:
                of_view = {"image": levels["image"]} if "image" in levels else {}
                _follow(pipeline(as_spec(spec)).steps, {"image"}, of_view)
                image_keys.add(name)
                levels |= {name: of_view["image"]} if of_view else {}
        elif isinstance(step, ops.Rename | ops.Copy):
            _copy_levels(step.inkey, step.outkey, levels)
            if isinstance(step, ops.Rename) and step.inkey in image_keys:
                image_keys.add(step.outkey)
        elif type(step) not in BUILT_IN.values() or _may_normalize(step):
            levels |= {key: each._replace(is_certain=False) for key, each in levels.items()}
        elif isinstance(step, FieldOp) and step.has_explicit_key:
            _copy_levels(step.input_key, step.output_key, levels)


def _copy_levels(inkey: str, outkey: str, levels: dict[str, Levels]) -> None:
    if inkey in levels:
        levels[outkey] = levels[inkey]
    else:
        levels.pop(outkey, None)


def _may_normalize(step: Step) -> bool:
    """Returns whether it is an op such as `one_of`, with a normalization among its parts."""
    parts = step.parts() if isinstance(step, CompositeOp) else ()
    return any(isinstance(part, NormalizeOp) or _may_normalize(part) for part in parts)


def _input_levels(op: NormalizeOp, known: Levels | None) -> Levels:
    """Returns the levels of an op's input: the known ones, or those that its arguments are for."""
    if isinstance(op, ops.Normalize):  # It gives the same for any range, and describes this one.
        return _PIXEL_VALUES
    if known and known.is_certain:
        return known
    span, _ = op.spans()
    if NORMALIZED_SPAN < span <= 2 * UINT8_SPAN:
        return _PIXEL_VALUES
    if isinstance(op, ops.ValueRange):
        return Levels(np.asarray(op.in_min), np.asarray(op.in_max))
    return Levels(0, 1 if span <= NORMALIZED_SPAN else 65_535)


def _for_rgb(level: float | np.ndarray) -> float | np.ndarray:
    values = np.ravel(level)
    return values[:3] if len(values) >= 3 else values[0]


def _guess(images: Sequence[np.ndarray], expected: Levels | None) -> Levels:
    """Returns the expected levels if the values fit, or the narrowest usual ones that they do."""
    if images[0].dtype == bool:
        return Levels(0, 1)
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for image in images:
        values = image.reshape(-1, 3).astype(np.float32)
        is_finite = np.isfinite(values)
        low = np.minimum(low, values.min(0, initial=np.inf, where=is_finite))
        high = np.maximum(high, values.max(0, initial=-np.inf, where=is_finite))

    def fit(levels: Levels) -> bool:
        margin = _OVERSHOOT * (levels.white - levels.black)
        return bool(np.all((levels.black - margin <= low) & (high <= levels.white + margin)))

    if expected and fit(expected):
        coverage = (high.max() - low.min()) / np.max(expected.white - expected.black)
        if coverage >= _MIN_COVERAGE:
            return expected
    usual = _INTEGER_LEVELS if images[0].dtype.kind in "iu" else _FLOAT_LEVELS
    return next(filter(fit, usual), Levels(low.min(), high.max()))
