"""Colour ops as data: a short program of instructions, which one kernel runs on an image.

A random choice among sixteen ops would be sixteen branches of a graph. Here each op only lists its
possible outcomes as a table, a `RandomChoice`. One kernel picks from the tables of all the ops, and
another runs the result. So any number of colour ops takes about a dozen graph ops.

kernels/instructions.py defines the instructions.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.kernels.augment import augment, draw_steps
from tfext.kernels.instructions import WIDTH, Code, Term, step

_TEMPLATE_SHAPE = WIDTH, len(Term)
# The kernel takes five random words for each instruction. The first two decide whether its choice
# applies and which option it is, and so are shared by the instructions of one choice.
_SHARED_WORDS, _OWN_WORDS = 2, 3


def template(instruction: np.ndarray, **slopes: Sequence[float]) -> np.ndarray:
    """Returns an instruction whose values may depend on a random draw or on the image's size.

    Each keyword names a `Term`, and gives what one unit of it adds to the instruction's first
    values. So `template(step(Code.BLEND, 0.5), draw=[1])` has a factor from 0.5 to 1.5.
    """
    coefficients = np.zeros(_TEMPLATE_SHAPE)
    coefficients[:, Term.ONE] = instruction
    for term, values in slopes.items():
        coefficients[1 : 1 + len(values), Term[term.upper()]] = values
    return coefficients


class RandomChoice(NamedTuple):
    """With probability `p`, one of several equally likely options. Each is a list of templates."""

    options: Sequence[Sequence[np.ndarray]] | np.ndarray
    p: float = 1.0

    @property
    def is_random(self) -> bool:
        """Whether its outcome depends on the draw."""
        random_terms = np.asarray(self.options)[..., [Term.DRAW, Term.Y, Term.X]]
        return 0 < self.p < 1 or len(self.options) > 1 or bool(random_terms.any())


class Draw(NamedTuple):
    """A choice, with the random draw that is going to decide it."""

    choice: RandomChoice
    seed: tf.Tensor
    number: int  # Which draw from that seed.


@dataclasses.dataclass(frozen=True)
class Program:
    """The colour steps for one image.

    Attributes:
      parts: Draws that are yet to be decided, and tensors of finished instructions.
      tables: The lookup tables that `Code.TABLE` instructions refer to.
    """

    parts: tuple[Draw | tf.Tensor, ...] = ()
    tables: tuple[tf.Tensor, ...] = ()

    def then(self, part: Draw | tf.Tensor) -> Self:
        """Returns the program with one more part."""
        return dataclasses.replace(self, parts=(*self.parts, part))

    def then_look_up(self, table: tf.Tensor) -> Self:
        """Returns the program with a step that maps each value through a uint8 3x256 table."""
        program = self.then(tf.constant([step(Code.TABLE, len(self.tables))]))
        return dataclasses.replace(program, tables=(*self.tables, table))

    def run(self, pixels: tf.Tensor, size: tf.Tensor, native: bool) -> tf.Tensor:
        return augment(pixels, self.instructions(size, native), self.tables, native)

    def instructions(self, size: tf.Tensor, native: bool) -> tf.Tensor:
        """Decides the draws for an image of this size, and returns a row for each step."""
        instructions = []
        for are_draws, group in itertools.groupby(self.parts, lambda part: isinstance(part, Draw)):
            parts = list(group)
            instructions.append(decide(parts, size, native) if are_draws else tf.concat(parts, 0))
        return tf.concat(instructions, 0)


def decide(draws: Sequence[Draw], size: tf.Tensor, native: bool) -> tf.Tensor:
    """Returns the instructions that some draws from one seed come to, for an image of `size`."""
    templates = [np.zeros((1, *_TEMPLATE_SHAPE))]  # The first does nothing.
    choices = []  # For each instruction: its first template, options, stride and probability.
    word_ids = []  # For each instruction: the (draw, word) of each of its random words.
    for choice, _, number in draws:
        start = sum(map(len, templates))
        num_options, num_instructions = np.shape(choice.options)[:2]
        templates.append(np.reshape(choice.options, (-1, *_TEMPLATE_SHAPE)))
        for index in range(num_instructions):
            choices.append((start + index, num_options, num_instructions, choice.p))
            first_own = _SHARED_WORDS + _OWN_WORDS * index
            words = [*range(_SHARED_WORDS), *range(first_own, first_own + _OWN_WORDS)]
            word_ids.append([(number, word) for word in words])
    # The kernel takes the first word of every instruction, then the second, and so on.
    seed = next((draw for draw in draws if draw.choice.is_random), draws[0]).seed
    random_words = seeds.words(seed, [id for column in zip(*word_ids) for id in column])
    return draw_steps(
        random_words, np.concatenate(templates), np.array(choices, np.float64), size, native
    )
