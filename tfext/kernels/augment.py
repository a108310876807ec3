"""Runs a program of colour steps and warps on an image, or on each frame of a clip."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.kernels.instructions import WIDTH
from tfext.kernels.library import kernels
from tfext.kernels.stock import augment as stock
from tfext.kernels.stock import lottery


def augment(
    frames: tf.Tensor, program: tf.Tensor, tables: Sequence[tf.Tensor], native: bool
) -> tf.Tensor:
    """`tables` are uint8 3x256."""
    stacked = tf.stack(tables) if tables else tf.zeros([1, 3, 256], tf.uint8)
    compiled = kernels(native)
    result = (compiled.tfext_augment if compiled else stock.augment)(frames, program, stacked)
    result.set_shape(frames.shape)
    return result


def draw_steps(
    words: tf.Tensor, forms: np.ndarray, choices: np.ndarray, size: tf.Tensor, native: bool
) -> tf.Tensor:
    """A program for an image of this size, with a step for each Choice of lottery.c."""
    compiled = kernels(native)
    draw = compiled.tfext_draw_steps if compiled else lottery.draw_steps
    steps = draw(words, forms, choices, size)
    steps.set_shape([len(choices), WIDTH])
    return steps
