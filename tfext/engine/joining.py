"""The base of the ops that make one example of several."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, passes
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, Boxes, Keypoints, object_rows
from tfext.engine.op import FieldOp
from tfext.engine.roles import Image


@dataclasses.dataclass(frozen=True)
class JoiningOp(FieldOp):
    """An op that joins each example with others of its batch. Subclasses define `join`.

    It needs `tfext.load` with a batch size, and any op may follow it. Padding and failed examples
    are never partners. In a batch of too few examples, partners repeat. A subclass with a field `p`
    applies with that probability, and never joins an example with itself alone.

    Attributes:
      count: How many examples it takes.
    """

    count: ClassVar[int] = 2

    def check(self) -> None:
        if self.aim:
            raise ValueError("it joins whole examples, and so takes no key.")
        arguments.integer("count", self.count, 2, 64)
        arguments.number("p", vars(self).get("p", 1), 0, 1)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        """One example, from its own and then its partners'."""
        raise NotImplementedError(f"{type(self).__name__} must define join(examples, context).")

    def with_all_objects(self, examples: Sequence[Example], context: Context) -> Example:
        """The first example, with the boxes and the linked fields of them all."""
        each = [object_rows(example, context) for example in examples]
        rows = {key: tf.concat([own[key] for own in each], axis=0) for key in each[0]}
        return fields.updated(examples[0], rows)

    def may_move(self, key: str) -> bool:
        return True

    def prepare(self, example: Example, context: Context) -> Example:
        """Checks an example before it can become a partner, so that it fails alone."""
        passes.whole_view(self, self.moved_in(example, context), example, context)
        if OBJECTS_VALID in example:
            raise ValueError(f"{self} joins objects that are not padded. Put pad_objects after it.")
        for key in context.roles_in(example, Image):
            if fields.get(example, key).shape.rank != 3:
                raise ValueError(f'{self} joins single images, but "{key}" is a clip.')
        rows = object_rows(example, context)
        for key, role in context.roles_in(example).items():
            rank = fields.get(example, key).shape.rank
            is_single = rank != (2 if isinstance(role, Boxes) else 3)
            if (isinstance(role, Boxes | Keypoints) and is_single) or (
                role.is_of_objects and key not in rows
            ):
                raise ValueError(f'{self} cannot join "{key}", which has no row for each box.')
            if isinstance(role, Boxes):
                role.rows(example, key, context)
        return example

    def apply(self, example: Example, context: Context) -> Example:
        if context.company is None or context.company.op is not self:
            raise ValueError(
                f"{self} needs a batch. Give it to tfext.load, with a batch_size, as a step of the "
                "outermost pipeline."
            )
        examples = [example, *context.company.partners]
        if "p" not in vars(self):
            return self.join(examples, context)
        applies = (context.draw_uniform(1)[0] < vars(self)["p"]) & ~context.company.is_alone
        seed = context.draw_seed()

        def branch(function: Any) -> Any:
            inner = context.fork(seed=seed, draws=0)
            return function(inner), inner.status()

        joined = functools.partial(self.join, examples)
        result, verdict = tf.cond(
            applies, lambda: branch(joined), lambda: branch(lambda _: example)
        )
        context.adopt(verdict)
        return result
