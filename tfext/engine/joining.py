"""The base of the ops that make one example from several, such as mosaic.

The loader cuts a pipeline into stages at each such op. It ends the stage before with
`check_partner`, gathers each example's partners from its batch (loader/partners.py), and starts the
next stage with the op itself.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, moving
from tfext.engine.checks import Status
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, Boxes, Keypoints, box_rows, object_rows
from tfext.engine.op import Op
from tfext.engine.roles import Image

_MAX_COUNT = 64


@dataclasses.dataclass(frozen=True)
class JoiningOp(Op):
    """An op that joins each example with others of its batch. A subclass defines `join`.

    It needs `tfext.load` with a batch size, and any op may follow it. Padding and failed examples
    are never partners. In a batch of too few examples, partners repeat.

    If the subclass has an argument `p`, it applies with that probability, and never joins an
    example with nothing but itself.

    Attributes:
      count: How many examples it joins.
    """

    count: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.integer(f"{self}: count", self.count, 2, _MAX_COUNT)
        arguments.number(f"{self}: p", getattr(self, "p", 1), 0, 1)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        """Returns one example, made from `count` of them. The first is the example's own."""
        raise NotImplementedError(f"{type(self).__name__} must define join(examples, context).")

    def with_all_objects(self, examples: Sequence[Example], context: Context) -> Example:
        """Returns the first example, with the boxes and linked fields of all of them."""
        objects = [object_rows(example, context) for example in examples]
        joined = {key: tf.concat([rows[key] for rows in objects], axis=0) for key in objects[0]}
        return fields.updated(examples[0], joined)

    def may_move(self, key: str) -> bool:
        return True

    def check_partner(self, example: Example, context: Context) -> Example:
        """Checks an example before it can become a partner, so that a bad one fails alone."""
        moving.start_view(self, moving.find_moves(self, example, context), example, context)
        if OBJECTS_VALID in example:
            raise ValueError(f"{self} joins objects that are not padded. Put pad_objects after it.")
        for key in context.roles_in(example, Image):
            if fields.get(example, key).shape.rank != 3:
                raise ValueError(f'{self} joins single images, but "{key}" is a clip.')
        object_keys = object_rows(example, context).keys()
        for key, role in context.roles_in(example).items():
            rank = fields.get(example, key).shape.rank
            has_other_rank = rank != (2 if isinstance(role, Boxes) else 3)
            lacks_rows = isinstance(role, Boxes | Keypoints) and has_other_rank
            is_unlinked = role.has_row_per_object and key not in object_keys
            if lacks_rows or is_unlinked:
                raise ValueError(f'{self} cannot join "{key}", which has no row for each box.')
            if isinstance(role, Boxes):
                box_rows(role, example, key, context)  # This requires equal numbers of rows.
        return example

    def apply(self, example: Example, context: Context) -> Example:
        partners = context.partners
        if partners is None or partners.op is not self:
            raise ValueError(
                f"{self} needs a batch. Give it to tfext.load, with a batch_size, as a step of the "
                "outermost pipeline."
            )
        examples = [example, *partners.examples]
        probability = getattr(self, "p", None)
        if probability is None:
            return self.join(examples, context)
        applies = (context.draw_uniform(1)[0] < probability) & ~partners.is_alone
        seed = context.draw_seed()

        def branch(function: Callable[[Context], Example]) -> tuple[Example, Status]:
            inner = context.fork(seed=seed, draws=0)
            return function(inner), inner.status()

        result, status = tf.cond(
            applies,
            lambda: branch(lambda inner: self.join(examples, inner)),
            lambda: branch(lambda _: example),
        )
        context.adopt(status)
        return result
