"""Ops that change values: ranges of images, and one-hot labels."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext import _arguments
from tfext.kernels.render import Tone
from tfext.ops import faults
from tfext.ops.base import Context, Example, FieldOp, Op, register


@dataclasses.dataclass(frozen=True)
class ToneOp(FieldOp):
    """Maps each value of an image to a float32. Masks are left alone."""

    _batchable: ClassVar[bool] = True

    def _tone(self) -> Tone:
        raise NotImplementedError


@register
@dataclasses.dataclass(frozen=True)
class ValueRange(ToneOp):
    """Maps `in_min` to `vmin` and `in_max` to `vmax`. The input bounds may be per channel."""

    vmin: float = -1
    vmax: float = 1
    in_min: float | tuple[float, ...] = 0
    in_max: float | tuple[float, ...] = 255.0
    clip_values: bool = False
    _positional: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        _arguments.number("vmin", self.vmin)
        _arguments.number("vmax", self.vmax)
        _arguments.boolean("clip_values", self.clip_values)
        _check_together(in_min=self.in_min, in_max=self.in_max)
        if np.any(np.equal(self.in_min, self.in_max)):
            raise ValueError(f"in_min={self.in_min} and in_max={self.in_max} must differ.")

    def _tone(self) -> Tone:
        span = np.subtract(self.in_max, self.in_min, dtype=np.float32).tolist()
        low, high = sorted([self.vmin, self.vmax]) if self.clip_values else (-math.inf, math.inf)
        return Tone(self.in_min, span, self.vmax - self.vmin, self.vmin, low, high)


@register
@dataclasses.dataclass(frozen=True)
class VggValueRange(ToneOp):
    """Subtracts `mean` and divides by `std`; by default ImageNet's, on a scale of 0 to 255."""

    mean: float | tuple[float, ...] = (0.485 * 255, 0.456 * 255, 0.406 * 255)
    std: float | tuple[float, ...] = (0.229 * 255, 0.224 * 255, 0.225 * 255)

    def check(self) -> None:
        super().check()
        _check_together(mean=self.mean, std=self.std)
        if not np.all(self.std):
            raise ValueError(f"std must not be 0, but is {self.std}.")

    def _tone(self) -> Tone:
        return Tone(self.mean, self.std)


@register
@dataclasses.dataclass(frozen=True)
class Onehot(Op):
    """One-hot labels. With `multi`, a vector of labels becomes one multi-hot vector.

    The label -1, which TFDS gives to unlabelled examples, is all `off`.
    """

    depth: int
    key: str = "labels"
    key_result: str | None = None
    multi: bool = True
    on: float = 1.0
    off: float = 0.0
    _batchable: ClassVar[bool] = True

    def check(self) -> None:
        _arguments.integer("depth", self.depth, 1, 2**24)
        _arguments.text("key", self.key)
        _arguments.text("key_result", self.key_result or "")
        _arguments.boolean("multi", self.multi)
        _arguments.number("on", self.on)
        _arguments.number("off", self.off)

    def apply(self, example: Example, context: Context) -> Example:
        labels = self.read(example, self.key)
        if not labels.dtype.is_integer:
            raise ValueError(f'{self}: "{self.key}" is {labels.dtype.name}, not an integer.')
        labels = tf.cast(labels, tf.int64)
        outside = (labels < -1) | (labels >= self.depth)
        wrong = tf.reshape(labels, [-1])[tf.reshape(outside, [-1])][:1]
        message = f'{self}: "{self.key}" holds ', wrong, f", which is not below {self.depth}."
        labels = faults.require(tf.equal(tf.size(wrong), 0), labels, *message)

        hot = tf.one_hot(labels, self.depth, True, False)
        if self.multi:
            hot = tf.reduce_any(hot, axis=list(range(context._batched, labels.shape.rank)))
        return {
            **example,
            self.key_result or self.key: tf.where(hot, float(self.on), float(self.off)),
        }


def check_channelwise(name: str, value: Any) -> None:
    """Checks one number, or one for each channel."""
    for each in value if isinstance(value, tuple) and value else [value]:
        _arguments.number(name, each)


def _check_together(**values: Any) -> None:
    for name, value in values.items():
        check_channelwise(name, value)
    if len({np.size(value) for value in values.values()} - {1}) > 1:
        raise ValueError(f"{' and '.join(values)} are for different numbers of channels.")
