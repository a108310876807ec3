"""Ops that change values: ranges of images, and one-hot labels."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, units
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Batchable, built_in
from tfext.engine.passes import FusingOp, Phase
from tfext.kernels.normalization import Normalization

_NORMALISED = 4  # How far values spread once they are divided by their deviation.


@dataclasses.dataclass(frozen=True)
class NormalizeOp(FusingOp):
    """Maps each value of an image to a float32. Masks are left alone."""

    phase: ClassVar[Phase] = Phase.TONE

    def tone(self) -> Normalization:
        raise NotImplementedError

    def spans(self) -> tuple[float, float]:
        """About how far the values spread that it takes, and those that it gives."""
        return units.LEVELS, _NORMALISED

    def check_before(self, later: Any) -> None:
        is_aimed_apart = (
            isinstance(later, ColourOp) and later.in_and_out()[0] != self.in_and_out()[1]
        )
        if isinstance(later, ColourOp) and not is_aimed_apart and not self._keeps_levels():
            raise ValueError(
                f"{later} takes levels from 0 to 255, which {self} changes. Swap them."
            )

    def _keeps_levels(self) -> bool:
        tone = self.tone()
        return (tone.bias, tone.factor) == (0, 255)

    def describe(self, example: Example, context: Context) -> Example:
        for inkey, outkey in self.images_in(example, context):
            picture = LazyImage.of(fields.get(example, inkey))
            dtype, shape = picture.dtype, picture.source.shape
            if dtype == tf.string:
                raise ValueError(f'{self}: "{inkey}" is still encoded. Put decode before it.')
            tone, (taken, given) = self.tone(), self.spans()
            may_be_a_map = self.aim and dtype.is_integer and inkey not in context.scene.added_roles
            if not may_be_a_map:  # Which may be in any unit.
                units.require(self, inkey, picture, taken, context)
            context.scene = context.scene.with_spans({outkey: given})
            wanted, channels = tone.table().shape[1], shape[-1] if shape.rank else None
            if wanted > 1 and channels not in (wanted, None):
                raise ValueError(f'{self}: "{inkey}" has {channels} channels, not {wanted}.')
            example = fields.put(example, outkey, picture.replace(tone=tone))
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class ValueRange(NormalizeOp):
    """Maps `in_min` to `vmin` and `in_max` to `vmax`. The input bounds may be per channel."""

    vmin: float = -1
    vmax: float = 1
    in_min: float | tuple[float, ...] = 0
    in_max: float | tuple[float, ...] = 255.0
    clip_values: bool = False
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        arguments.number("vmin", self.vmin)
        arguments.number("vmax", self.vmax)
        arguments.boolean("clip_values", self.clip_values)
        _check_together(in_min=self.in_min, in_max=self.in_max)
        if np.any(np.equal(self.in_min, self.in_max)):
            raise ValueError(f"in_min={self.in_min} and in_max={self.in_max} must differ.")

    def spans(self) -> tuple[float, float]:
        return np.abs(np.subtract(self.in_max, self.in_min)).max(), abs(self.vmax - self.vmin)

    def tone(self) -> Normalization:
        span = np.subtract(self.in_max, self.in_min, dtype=np.float32).tolist()
        low, high = sorted([self.vmin, self.vmax]) if self.clip_values else (-math.inf, math.inf)
        return Normalization(self.in_min, span, self.vmax - self.vmin, self.vmin, low, high)


@built_in
@dataclasses.dataclass(frozen=True)
class VggValueRange(NormalizeOp):
    """Subtracts `mean` and divides by `std`; by default ImageNet's, on a scale of 0 to 255."""

    mean: float | tuple[float, ...] = (0.485 * 255, 0.456 * 255, 0.406 * 255)
    std: float | tuple[float, ...] = (0.229 * 255, 0.224 * 255, 0.225 * 255)

    def check(self) -> None:
        super().check()
        _check_together(mean=self.mean, std=self.std)
        if not np.all(self.std):
            raise ValueError(f"std must not be 0, but is {self.std}.")

    def spans(self) -> tuple[float, float]:
        """Caffe's models only subtract a mean, and others only divide."""
        taken = max(2 * np.abs(self.mean).max(), np.abs(self.std).max())
        return taken, taken / np.abs(self.std).max()

    def tone(self) -> Normalization:
        return Normalization(self.mean, self.std)


@built_in
@dataclasses.dataclass(frozen=True)
class ClipValueRange(NormalizeOp):
    """Normalises as OpenAI's CLIP does."""

    def tone(self) -> Normalization:
        mean, std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
        return Normalization([255 * each for each in mean], [255 * each for each in std])


@built_in
@dataclasses.dataclass(frozen=True)
class Onehot(Batchable):
    """One-hot labels. With `multi`, a vector of labels becomes one multi-hot vector.

    The label -1, which TFDS gives to unlabelled examples, is all `off`.
    """

    depth: int
    key: str = "labels"
    key_result: str | None = None
    multi: bool = True
    on: float = 1.0
    off: float = 0.0

    def check(self) -> None:
        arguments.integer("depth", self.depth, 1, 2**24)
        arguments.text("key", self.key)
        arguments.text("key_result", self.key_result or "")
        arguments.boolean("multi", self.multi)
        arguments.number("on", self.on)
        arguments.number("off", self.off)

    def reads(self) -> Collection[str]:
        return [self.key]

    def writes(self) -> Collection[str]:
        return [self.key_result or self.key]

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        given = self.read(example, self.key)
        if not (given.dtype.is_integer or given.dtype.is_floating or given.dtype.is_bool):
            raise ValueError(f'{self}: "{self.key}" is {given.dtype.name}, not a number.')
        labels, own_axes = tf.cast(given, tf.int64), list(range(axes, given.shape.rank))
        holds = f'{self}: "{self.key}" holds '
        if given.dtype.is_floating:
            is_whole = tf.reduce_all(tf.equal(tf.cast(labels, given.dtype), given), own_axes)
            context.require(is_whole, holds, "a value that is not a whole number.")
        low, high = tf.reduce_min(labels, own_axes), tf.reduce_max(labels, own_axes)
        context.require(high < self.depth, holds, high, f", which is not below {self.depth}.")
        context.require(low >= -1, holds, low, ", which is below -1.")

        hot = tf.one_hot(labels, self.depth, True, False)
        hot = tf.reduce_any(hot, own_axes) if self.multi else hot
        values = tf.where(hot, float(self.on), float(self.off))
        return fields.put(example, self.key_result or self.key, values)


def _check_together(**values: Any) -> None:
    for name, value in values.items():
        arguments.channelwise(name, value)
    if len({np.size(value) for value in values.values()} - {1}) > 1:
        raise ValueError(f"{' and '.join(values)} are for different numbers of channels.")
