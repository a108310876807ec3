"""Colour steps and warps as data. However many ops draw them, that takes a dozen graph ops."""

import dataclasses
import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.kernels.augment import augment
from tfext.kernels.instructions import WIDTH, Code, step
from tfext.kernels.view import Warp


class Term(enum.IntEnum):
    """What a step's values may be multiples of."""

    ONE = 0
    DRAW = 1  # Uniform from 0 to 1.
    HEIGHT = 2
    WIDTH = 3
    AREA = 4
    Y = 5  # Of a random pixel.
    X = 6
    TALL = 7  # The height as a share of 224 pixels, and 1 at most.
    WIDE = 8


def linear(constant: np.ndarray, **slopes: Sequence[float]) -> np.ndarray:
    """A step, whose values grow with each named `Term` by that one's slopes."""
    form = np.zeros((WIDTH, len(Term)))
    form[:, Term.ONE] = constant
    for name, values in slopes.items():
        form[1 : 1 + len(values), Term[name.upper()]] = values
    return form


class Lottery(NamedTuple):
    """With the probability `p`, one of several equally likely runs of `linear` steps."""

    options: Sequence[Sequence[np.ndarray]] | np.ndarray
    p: float = 1.0


class Drawn(NamedTuple):
    lottery: Lottery
    seed: tf.Tensor
    number: int  # Of the draw from that seed.


@dataclasses.dataclass(frozen=True)
class Program:
    parts: tuple[Drawn | tf.Tensor, ...] = ()  # A tensor holds steps that are drawn already.
    tables: tuple[tf.Tensor, ...] = ()
    recolours: bool = False
    blends: bool = False

    def then(self, *parts: Drawn | tf.Tensor) -> Self:
        return dataclasses.replace(self, parts=(*self.parts, *parts), recolours=True, blends=True)

    def looked_up(self, table: tf.Tensor) -> Self:
        program = self.then(tf.constant([step(Code.TABLE, len(self.tables))]))
        return dataclasses.replace(program, tables=(*self.tables, table))

    def warped(self, warp: Warp) -> Self:
        fixed = step(Code.WARP, *[0] * 6, warp.bilinear, fill=warp.fill)
        steps = tf.concat([fixed[:1], tf.reshape(warp.matrix, [6]), fixed[7:]], 0)
        parts = *self.parts, steps[None] * tf.cast(warp.applies, tf.float64)
        return dataclasses.replace(self, parts=parts, blends=self.blends or warp.bilinear)

    def run(self, pixels: tf.Tensor, size: tf.Tensor, native: bool) -> tf.Tensor:
        runs = itertools.groupby(self.parts, lambda part: isinstance(part, Drawn))
        steps = [
            drawn_steps(list(run), size) if is_open else tf.concat(list(run), 0)
            for is_open, run in runs
        ]
        return augment(pixels, tf.concat(steps, 0), self.tables, self.blends, native)


def drawn_steps(draws: Sequence[Any], size: tf.Tensor) -> tf.Tensor:
    """The steps that some `Drawn` of one seed come to, on a picture of this size."""
    table, places, facts = [np.zeros((1, WIDTH, len(Term)))], [], []  # Row 0 does nothing.
    for lottery, _, number in draws:
        start, (count, length) = sum(map(len, table)), np.shape(lottery.options)[:2]
        table.append(np.reshape(lottery.options, (-1, WIDTH, len(Term))))
        for i in range(length):  # Its steps share the first two words.
            places.append([(number, word) for word in (0, 1, 2 + 3 * i, 3 + 3 * i, 4 + 3 * i)])
            facts.append((start + i, count, length, lottery.p))
    forms, (first, count, length, p) = np.concatenate(table), np.transpose(facts)
    words = seeds.words(draws[0].seed, [place for column in zip(*places) for place in column])
    chance, pick, draw, y, x = tf.split(seeds.uniform(words), 5)
    rows = tf.cast(first + tf.floor(pick * count) * length, tf.int32)
    rows = tf.where(chance < p, rows, 0)

    terms = [np.ones(len(facts)), draw]
    if forms[..., len(terms) :].any():
        height, width = tf.unstack(tf.cast(size, tf.float64)[:, None] * terms[0], 2)
        terms += [height, width, height * width, tf.floor(y * height), tf.floor(x * width)]
        terms += [tf.minimum(side / 224, 1) for side in (height, width)]
    chosen = tf.gather(forms[..., : len(terms)], rows)
    return tf.reduce_sum(chosen * tf.stack(terms, axis=1)[:, None], axis=2)
