"""big_vision's ops on the shape and values of one field, which `key=` names."""

import dataclasses
import functools
import io
import math
from typing import Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.common.argument_types import Range, Text
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.registry import built_in
from tfext.ops.crops import padding_before

_MAX_LENGTH = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class OneFieldOp(FieldOp):
    """An op that makes one field from one field. A subclass defines `transform`."""

    default_inkey: ClassVar[str] = "image"

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        """Refuses a field on which `transform` would raise. `subject` starts each message."""

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def apply(self, example: Example, context: Context) -> Example:
        field = self.read(example, self.input_key)
        self.check_field(field, f'{self}: "{self.input_key}"', context)
        result = context.unless_failed(lambda _: self.transform(field))
        return fields.put(example, self.output_key, result)


@built_in
@dataclasses.dataclass(frozen=True)
class Reshape(OneFieldOp):
    """Reshapes the field that `key` names, by default `image`.

    Args:
      new_shape: The length of each axis. One of them may be -1, for whatever is left.
    """

    new_shape: tuple[Annotated[int, Range(-1, _MAX_LENGTH)], ...]

    def check(self) -> None:
        if self.new_shape.count(-1) > 1:
            raise ValueError(f"new_shape must be a list with one -1 at most, not {self.new_shape}.")

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        size, product = tf.size(field, tf.int64), math.prod(self.new_shape)
        fits = tf.equal(size % -product, 0) if product < 0 else tf.equal(size, product)
        context.require(fits, f"{subject} has ", size, " values, which do not fit.")

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        return tf.reshape(field, self.new_shape)


@built_in
@dataclasses.dataclass(frozen=True)
class SqueezeLastDim(OneFieldOp):
    """Removes the last axis of a field, by default `image`. That axis must have the length 1."""

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        shape = tf.shape(field)
        context.require(
            tf.equal(shape[-1], 1), f"{subject} is ", shape, ", whose last axis is not 1."
        )

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(field, -1)


@built_in
@dataclasses.dataclass(frozen=True)
class PadToShape(OneFieldOp):
    """Pads the axes of a field, by default `image`, to the given lengths.

    A field that is already larger is an error. No other field moves with it, so use `pad_to` for an
    image with masks or boxes.

    Args:
      shape: The length of each axis, or None for an axis that is not to be padded.
      pad_value: The number or string to pad with.
      where: Whether the padding goes "after" the values, "before" them, or on "both" sides.
    """

    shape: tuple[Annotated[int, Range(0, _MAX_LENGTH)] | None, ...]
    pad_value: float | str = 0
    where: Literal["after", "both", "before"] = "after"

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        if field.shape.rank != len(self.shape):
            raise ValueError(f"{subject} has shape {field.shape}, with another number of axes.")
        fits = tf.reduce_min(self._margins(field)) >= 0
        context.require(fits, f"{subject} is ", tf.shape(field), ", which is larger.")

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        margins = self._margins(field)
        before = padding_before(margins, self.where)
        fill = tf.constant(self.pad_value, field.dtype)
        padded = tf.pad(field, tf.stack([before, margins - before], axis=1), constant_values=fill)
        padded.set_shape([old if new is None else new for old, new in zip(field.shape, self.shape)])
        return padded

    def _margins(self, field: tf.Tensor) -> tf.Tensor:
        is_padded = [length is not None for length in self.shape]
        return tf.where(is_padded, [length or 0 for length in self.shape] - tf.shape(field), 0)


@built_in
@dataclasses.dataclass(frozen=True)
class Lookup(OneFieldOp):
    """Turns the strings of a field into their line numbers in a file, or -1 if they are not in it.

    Args:
      mapping: A text file with a name on each line, counted from 0, or an .npz file with an array
        of names.
      npzkey: The key of that array in an .npz file.
      sep: If it is given, each line has a name, this separator and the name's number.
    """

    mapping: Text
    npzkey: Text = "fnames"
    sep: Text | None = None

    def check(self) -> None:
        names, _ = self._names_and_numbers
        if len(set(names)) < len(names):
            raise ValueError(f"{self.mapping}: a name comes twice.")

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        return self._table.lookup(field)

    @functools.cached_property
    def _names_and_numbers(self) -> tuple[list[str], list[int]]:
        path = arguments.path("mapping", self.mapping)
        if path.endswith(".npz"):
            names = np.load(io.BytesIO(storage.read(path)))[self.npzkey].tolist()
            return names, list(range(len(names)))
        lines = storage.read_text(path).rstrip("\r\n").splitlines()
        if self.sep is None:
            return lines, list(range(len(lines)))
        names, numbers = [], []
        for line in filter(str.strip, lines):
            name, separator, number = line.rpartition(self.sep)
            if not separator or not number.strip().lstrip("-").isdecimal():
                raise ValueError(f"{path}: {line!r} is no name, {self.sep!r} and number.")
            names.append(name)
            numbers.append(int(number))
        return names, numbers

    @functools.cached_property
    def _table(self) -> tf.lookup.StaticHashTable:
        names, numbers = self._names_and_numbers
        with tf.init_scope():  # One table serves every graph that this op is traced into.
            initializer = tf.lookup.KeyValueTensorInitializer(
                tf.constant(names, tf.string), tf.constant(numbers, tf.int64)
            )
            return tf.lookup.StaticHashTable(initializer, default_value=-1)


@built_in
@dataclasses.dataclass(frozen=True)
class Strjoin(OneFieldOp):
    """Joins all the strings of a field into one.

    Args:
      glue: The text to put between them.
    """

    glue: Text

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        if field.dtype != tf.string:
            raise ValueError(f"{subject} is {field.dtype.name}, and not text.")

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.reshape(field, [-1]), separator=self.glue)


@built_in
@dataclasses.dataclass(frozen=True)
class Majority(OneFieldOp):
    """Replaces a field by its most frequent value.

    If several values are equally frequent, it takes the one that comes first. An empty field is an
    error.
    """

    def check_field(self, field: tf.Tensor, subject: str, context: Context) -> None:
        context.require(tf.size(field) > 0, f"{subject} is empty.")

    def transform(self, field: tf.Tensor) -> tf.Tensor:
        values, _, counts = tf.unique_with_counts(tf.reshape(field, [-1]))
        return values[tf.argmax(counts)]
