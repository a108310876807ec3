"""Ops that pick rows of a field, such as one of an image's several captions."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Annotated, Literal

import tensorflow as tf

from tfext.common.argument_types import Flag, InKey, Interval, IntOrRange, OutKey, Text, ends
from tfext.engine import fields, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import Op
from tfext.engine.registry import built_in

Keys = Text | tuple[Text, ...] | None


@built_in
@dataclasses.dataclass(frozen=True)
class Choice(Op):
    """Picks random rows of a field, such as one of an image's captions.

    Args:
      n: "single" picks one row and removes the first axis. A number picks that many rows, in their
        stored order. A pair is a range to draw the number from.
      key: The field to change in place. With a list of fields, it picks the same rows of each.
      fewer_ok: Whether to keep all rows of a field that has fewer than `n`. By default that is an
        error.
      inkey, outkey: The fields to read and to write, instead of `key`. In an `outkey`, "{key}"
        stands for its `inkey`.
    """

    n: Annotated[IntOrRange, Interval(0, 2**30)] | Literal["single"] = "single"
    key: Keys = None
    fewer_ok: Flag = False
    inkey: Keys = None
    outkey: Keys = None

    def check(self) -> None:
        self._key_pairs()

    def reads(self) -> Collection[str]:
        return [inkey for inkey, _ in self._key_pairs()]

    def writes(self) -> Collection[str]:
        return [outkey for _, outkey in self._key_pairs()]

    def apply(self, example: Example, context: Context) -> Example:
        return self._choose(example, context, pick_row=None)

    def _choose(
        self, example: Example, context: Context, pick_row: Callable[[tf.Tensor], tf.Tensor] | None
    ) -> Example:
        """`pick_row(count)`, if it is given, chooses the single row in place of a draw."""
        given = {outkey: self.read(example, inkey) for inkey, outkey in self._key_pairs()}
        if not all(field.shape.rank for field in given.values()):
            raise ValueError(f"{self}: a single value has no rows to choose from.")
        fewest, most = (1, 1) if self.n == "single" else ends(self.n)
        needed = 0 if self.fewer_ok and self.n != "single" else fewest
        counts = tf.stack([tf.shape(field)[0] for field in given.values()])
        count = counts[0]
        agree = tf.reduce_all(tf.equal(counts, count))
        context.require(agree, f"{self}: their rows are ", counts, ".")
        context.require(count >= needed, f"{self}: there are only ", count, " rows.")
        word, seed = tf.split(context.draw_words(3), [1, 2])

        def take_rows(_: Context) -> Example:
            if self.n == "single":
                row = pick_row(count) if pick_row else seeds.below(word[0], count)
                return {key: field[row] for key, field in given.items()}
            order = tf.argsort(tf.random.stateless_uniform([count], seed))
            rows = tf.sort(order[: fewest + seeds.below(word[0], most - fewest + 1)])
            if fewest == most and not self.fewer_ok:
                rows.set_shape([fewest])
            return {key: tf.gather(field, rows) for key, field in given.items()}

        return fields.updated(example, context.unless_failed(take_rows))

    def _key_pairs(self) -> list[tuple[str, str]]:
        inkeys = tf.nest.flatten(self.inkey or self.key)
        outkeys = tf.nest.flatten(self.outkey or self.key)
        if None in inkeys or None in outkeys:
            raise TypeError("give key, or inkey and outkey.")
        if len(outkeys) == 1:
            outkeys *= len(inkeys)
        if len(inkeys) != len(outkeys):
            raise ValueError("give as many outkeys as inkeys.")
        return [(inkey, outkey.replace("{key}", inkey)) for inkey, outkey in zip(inkeys, outkeys)]


@built_in
@dataclasses.dataclass(frozen=True)
class ChoiceNoReplacement(Op):
    """Picks one row of a field, and goes through all rows over the epochs before any repeats.

    That needs the epochs of `tfext.load`. Anywhere else, this op is the same as `choice`.

    Args:
      key, inkey, outkey: The fields, as in `choice`.
    """

    key: Keys = None
    inkey: Keys = None
    outkey: Keys = None

    def check(self) -> None:
        self._choice()

    def reads(self) -> Collection[str]:
        return self._choice().reads()

    def writes(self) -> Collection[str]:
        return self._choice().writes()

    def apply(self, example: Example, context: Context) -> Example:
        record, epoch = context.record, context.epoch
        if record is None or epoch is None:  # Outside `load` there are no epochs.
            return self._choice().apply(example, context)

        def pick_row(count: tf.Tensor) -> tf.Tensor:
            # Each round of `count` epochs goes through one permutation of the rows.
            count = tf.cast(count, tf.int64)
            order = tf.argsort(seeds.uniform(seeds.mix(record, epoch // count, tf.range(count))))
            return order[epoch % count]

        return self._choice()._choose(example, context, pick_row)  # noqa: SLF001

    def _choice(self) -> Choice:
        return Choice(key=self.key, inkey=self.inkey, outkey=self.outkey)


@built_in
@dataclasses.dataclass(frozen=True)
class Getidx(Op):
    """Picks the row of one field whose index is in another field.

    Args:
      inkey: The field with the rows.
      index_key: The field with the index, which is one integer.
      outkey: The field to write. By default the row replaces `inkey`.
    """

    inkey: InKey
    index_key: InKey
    outkey: OutKey | None = None

    def writes(self) -> Collection[str]:
        return [self.outkey or self.inkey]

    def apply(self, example: Example, context: Context) -> Example:
        rows, index = self.read(example, self.inkey), self.read(example, self.index_key)
        if not rows.shape.rank or index.shape.rank != 0 or not index.dtype.is_integer:
            raise ValueError(f"{self} takes a field with rows, and one integer.")
        is_inside = (index >= 0) & (tf.cast(index, tf.int64) < tf.shape(rows, tf.int64)[0])
        context.require(is_inside, f'{self}: "{self.inkey}" has no row ', index, ".")
        row = context.unless_failed(lambda _: tf.gather(rows, index))
        return fields.put(example, self.outkey or self.inkey, row)
