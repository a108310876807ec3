"""big_vision's ops on one field's shape and values."""

import dataclasses
import functools
import io
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine import fields, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import FieldOp, Op, built_in


@dataclasses.dataclass(frozen=True)
class OnOneField(FieldOp):
    def reads(self) -> Collection[str]:
        return self.in_and_out()[:1]

    def may_move(self, key: str) -> bool:
        return self.in_and_out()[1] == key

    def apply(self, example: Example, context: Context) -> Example:
        inkey, outkey = self.in_and_out()
        field = self.read(example, inkey)
        self.fit(field, f'{self}: "{inkey}"', context)
        return fields.put(example, outkey, context.unless_failed(lambda _: self.changed(field)))

    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        """Requires what `changed` would throw without."""

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError


@built_in
@dataclasses.dataclass(frozen=True)
class Reshape(OnOneField):
    new_shape: tuple[int, ...]

    def check(self) -> None:
        super().check()
        if not isinstance(self.new_shape, tuple) or self.new_shape.count(-1) > 1:
            raise ValueError(f"new_shape must be a list with one -1 at most, not {self.new_shape}.")
        for side in self.new_shape:
            arguments.integer("each side", side, -1, 2**31 - 1)

    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        size, known = tf.size(field, tf.int64), math.prod(self.new_shape)
        fits = tf.equal(size % -known, 0) if known < 0 else tf.equal(size, known)
        context.require(fits, f"{subject} has ", size, " values, which do not fit.")

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        return tf.reshape(field, self.new_shape)


@built_in
@dataclasses.dataclass(frozen=True)
class SqueezeLastDim(OnOneField):
    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        shape = tf.shape(field)
        context.require(
            tf.equal(shape[-1], 1), f"{subject} is ", shape, ", whose last axis is not 1."
        )

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(field, -1)


@built_in
@dataclasses.dataclass(frozen=True)
class PadToShape(OnOneField):
    """Pads each axis to its length in `shape`, but for those that are None there."""

    shape: tuple[int | None, ...]
    pad_value: float | str = 0
    where: str = "after"

    def check(self) -> None:
        super().check()
        arguments.one_of("where", self.where, ("after", "both", "before"))
        if not isinstance(self.shape, tuple):
            raise TypeError(f"shape must be a list, not {self.shape!r}.")
        for side in self.shape:
            arguments.integer("each side", side or 0, 0, 2**31 - 1)

    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        if field.shape.rank != len(self.shape):
            raise ValueError(f"{subject} has shape {field.shape}, with another number of axes.")
        fits = tf.reduce_min(self._margins(field)) >= 0
        context.require(fits, f"{subject} is ", tf.shape(field), ", which is larger.")

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        margins = self._margins(field)
        before = margins * ("after", "both", "before").index(self.where) // 2
        fill = tf.constant(self.pad_value, field.dtype)
        padded = tf.pad(field, tf.stack([before, margins - before], axis=1), constant_values=fill)
        padded.set_shape(
            [own if side is None else side for own, side in zip(field.shape, self.shape)]
        )
        return padded

    def _margins(self, field: tf.Tensor) -> tf.Tensor:
        margins = [side or 0 for side in self.shape] - tf.shape(field)
        return margins * [int(side is not None) for side in self.shape]


@built_in
@dataclasses.dataclass(frozen=True)
class Lookup(OnOneField):
    """From strings to numbers, or to -1 for one that is not listed.

    `mapping` has a name on each line, which gets that line's number; with `sep`, a name and its
    number. Or it is an .npz file with the names under `npzkey`.
    """

    mapping: str
    npzkey: str = "fnames"
    sep: str | None = None

    def check(self) -> None:
        super().check()
        if len(set(self._pairs[0])) < len(self._pairs[0]):
            raise ValueError(f"{self.mapping}: a name comes twice.")

    @functools.cached_property
    def _pairs(self) -> tuple[Any, Any]:
        path = arguments.path("mapping", self.mapping)
        if path.endswith(".npz"):
            names = np.load(io.BytesIO(storage.read(path)))[self.npzkey].tolist()
            return names, list(range(len(names)))
        lines = storage.read_text(path).rstrip("\r\n").splitlines()
        if self.sep is None:
            return lines, list(range(len(lines)))
        pairs = [line.rpartition(self.sep) for line in lines if line.strip()]
        for name, sep, number in pairs:
            if not sep or not number.strip().lstrip("-").isdecimal():
                raise ValueError(
                    f"{path}: {name + sep + number!r} is no name, {self.sep!r} and number."
                )
        return [pair[0] for pair in pairs], [int(pair[2]) for pair in pairs]

    @functools.cached_property
    def _table(self) -> Any:
        with tf.init_scope():
            names, numbers = (
                tf.constant(self._pairs[0], tf.string),
                tf.constant(self._pairs[1], tf.int64),
            )
            return tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(names, numbers), -1
            )

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        return self._table.lookup(field)


@built_in
@dataclasses.dataclass(frozen=True)
class Choice(Op):
    """Draws one row of a field, or `n` rows in their order, or a number of them from a range.

    With several keys, the same rows of each. "{key}" in an outkey stands for its inkey.
    """

    n: str | int | tuple[int, int] = "single"
    key: str | tuple[str, ...] | None = None
    fewer_ok: bool = False
    inkey: str | tuple[str, ...] | None = None
    outkey: str | tuple[str, ...] | None = None

    def check(self) -> None:
        arguments.boolean("fewer_ok", self.fewer_ok)
        self._span()
        self._pairs()

    def reads(self) -> Collection[str]:
        return [inkey for inkey, _ in self._pairs()]

    def writes(self) -> Collection[str]:
        return [outkey for _, outkey in self._pairs()]

    def apply(self, example: Example, context: Context) -> Example:
        return self.chosen(example, context, None)

    def chosen(self, example: Example, context: Context, row: Callable[..., Any] | None) -> Example:
        """In place of a draw, `row` may tell which of so many rows is the single one."""
        given = {outkey: self.read(example, inkey) for inkey, outkey in self._pairs()}
        if not all(field.shape.rank for field in given.values()):
            raise ValueError(f"{self}: a single value has no rows to choose from.")
        (low, high), counts = self._span(), tf.stack([tf.shape(f)[0] for f in given.values()])
        count, least = counts[0], 0 if self.fewer_ok and self.n != "single" else low
        context.require(
            tf.reduce_all(tf.equal(counts, count)), f"{self}: their rows are ", counts, "."
        )
        context.require(count >= least, f"{self}: there are only ", count, " rows.")
        word, seed = tf.split(context.draw_words(3), [1, 2])

        def chosen(_: Context) -> Example:
            if self.n == "single":
                place = row(count) if row else seeds.below(word[0], count)
                return {key: field[place] for key, field in given.items()}
            order = tf.argsort(tf.random.stateless_uniform([count], seed))
            rows = tf.sort(order[: low + seeds.below(word[0], high - low + 1)])
            rows.set_shape([low if low == high and not self.fewer_ok else None])
            return {key: tf.gather(field, rows) for key, field in given.items()}

        for key, field in context.unless_failed(chosen).items():
            example = fields.put(example, key, field)
        return example

    def _span(self) -> tuple[int, int]:
        low, high = arguments.span(
            "n", 1 if self.n == "single" else self.n, 0, 2**30, arguments.integer
        )
        return int(low), int(high)

    def _pairs(self) -> list[tuple[str, str]]:
        outs: tuple[Any, ...]
        ins, outs = (
            each if isinstance(each, tuple) else (each,)
            for each in (self.inkey or self.key, self.outkey or self.key)
        )
        outs = outs * len(ins) if len(outs) == 1 else outs
        if len(ins) != len(outs):
            raise ValueError("give as many outkeys as inkeys.")
        names = [
            (arguments.text("inkey", a), arguments.text("outkey", b)) for a, b in zip(ins, outs)
        ]
        return [(inkey, outkey.replace("{key}", inkey)) for inkey, outkey in names]
