"""Draws and runs programs of colour steps and warps. instructions.py describes a program."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.kernels.instructions import WIDTH
from tfext.kernels.library import kernels
from tfext.kernels.stock import augment as stock
from tfext.kernels.stock import random_choice


def augment(
    frames: tf.Tensor, program: tf.Tensor, tables: Sequence[tf.Tensor], native: bool
) -> tf.Tensor:
    """Runs a program on an image, or on each frame of a clip, and keeps its shape and dtype.

    Args:
      frames: HxWxC or TxHxWxC.
      program: float64, with a row for each step.
      tables: The uint8 3x256 lookup tables that `Code.TABLE` steps refer to.
      native: Whether to use the C kernel.
    """
    stacked_tables = tf.stack(tables) if tables else tf.zeros([1, 3, 256], tf.uint8)
    compiled = kernels(native)
    run = compiled.tfext_augment if compiled else stock.augment
    result = run(frames, program, stacked_tables)
    result.set_shape(frames.shape)
    return result


def draw_steps(
    words: tf.Tensor, forms: np.ndarray, choices: np.ndarray, size: tf.Tensor, native: bool
) -> tf.Tensor:
    """Turns random integers into a program, with one step for each row of `choices`.

    Args:
      words: int64, five for each step, laid out as 5 x steps. They decide whether the step is
        taken, which form it has, and its `Term.DRAW`, `Term.Y` and `Term.X`.
      forms: float64, forms x WIDTH x terms. Each value of a step is a weighted sum of the `Term`s,
        and a form holds the weights. Form 0 must do nothing.
      choices: float64 rows of (first, count, stride, p). With the probability `p`, the step has
        one of `count` forms that lie `stride` apart from `first` on. Otherwise it has form 0.
      size: The image's height and width.
      native: Whether to use the C kernel.
    """
    compiled = kernels(native)
    draw = compiled.tfext_draw_steps if compiled else random_choice.draw_steps
    steps = draw(words, forms, choices, size)
    steps.set_shape([len(choices), WIDTH])
    return steps
