"""Colour steps and warps as data. However many ops draw them, that takes a dozen graph ops."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.kernels.augment import augment, draw_steps
from tfext.kernels.instructions import WIDTH, Code, Term, step


def linear(constant: np.ndarray, **slopes: Sequence[float]) -> np.ndarray:
    """A step, whose values grow with each named `Term` by that one's slopes."""
    form = np.zeros((WIDTH, len(Term)))
    form[:, Term.ONE] = constant
    for name, values in slopes.items():
        form[1 : 1 + len(values), Term[name.upper()]] = values
    return form


class RandomChoice(NamedTuple):
    """With the probability `p`, one of several equally likely runs of `linear` steps."""

    options: Sequence[Sequence[np.ndarray]] | np.ndarray
    p: float = 1.0


class Drawn(NamedTuple):
    lottery: RandomChoice
    seed: tf.Tensor
    number: int  # Of the draw from that seed.


@dataclasses.dataclass(frozen=True)
class Program:
    parts: tuple[Drawn | tf.Tensor, ...] = ()  # A tensor holds steps that are drawn already.
    tables: tuple[tf.Tensor, ...] = ()

    def then(self, *parts: Drawn | tf.Tensor) -> Self:
        return dataclasses.replace(self, parts=(*self.parts, *parts))

    def looked_up(self, table: tf.Tensor) -> Self:
        program = self.then(tf.constant([step(Code.TABLE, len(self.tables))]))
        return dataclasses.replace(program, tables=(*self.tables, table))

    def run(self, pixels: tf.Tensor, size: tf.Tensor, native: bool) -> tf.Tensor:
        runs = itertools.groupby(self.parts, lambda part: isinstance(part, Drawn))
        steps = [
            drawn_steps(list(run), size, native) if is_open else tf.concat(list(run), 0)
            for is_open, run in runs
        ]
        return augment(pixels, tf.concat(steps, 0), self.tables, native)


def drawn_steps(draws: Sequence[Any], size: tf.Tensor, native: bool) -> tf.Tensor:
    """The steps that some `Drawn` of one seed come to, on an image of this size."""
    table, places, choices = [np.zeros((1, WIDTH, len(Term)))], [], []  # Row 0 does nothing.
    for lottery, _, number in draws:
        start, (count, length) = sum(map(len, table)), np.shape(lottery.options)[:2]
        table.append(np.reshape(lottery.options, (-1, WIDTH, len(Term))))
        for i in range(length):  # Its steps share the first two words.
            places.append([(number, word) for word in (0, 1, 2 + 3 * i, 3 + 3 * i, 4 + 3 * i)])
            choices.append((start + i, count, length, lottery.p))
    words = seeds.words(draws[0].seed, [place for column in zip(*places) for place in column])
    return draw_steps(words, np.concatenate(table), np.array(choices, np.float64), size, native)
