"""Ops from strings to strings."""

import dataclasses
import string
from collections.abc import Collection
from typing import ClassVar

import tensorflow as tf

from tfext.common.argument_types import OutKey, Text
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.op import Op
from tfext.engine.registry import built_in
from tfext.ops import vocabularies


@built_in
@dataclasses.dataclass(frozen=True)
class Lower(FieldOp):
    """Converts text to lowercase, in any script.

    It changes `text`, unless `key` names another field.
    """

    default_inkey: ClassVar[str] = "text"
    default_outkey: ClassVar[None] = None
    takes_batches: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        texts = vocabularies.repair_utf8(read_strings(self, example))
        return fields.put(example, self.output_key, vocabularies.lower(texts))


@built_in
@dataclasses.dataclass(frozen=True)
class StripPunctuation(FieldOp):
    """Removes punctuation from text, and leaves one space between words.

    It changes `text`, unless `key` names another field. It also removes ASCII symbols, and an
    underscore counts as a space.
    """

    default_inkey: ClassVar[str] = "text"
    default_outkey: ClassVar[None] = None
    takes_batches: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        texts = vocabularies.repair_utf8(read_strings(self, example))
        texts = tf.strings.regex_replace(texts, "_", " ")
        texts = tf.strings.regex_replace(texts, r"[[:punct:]\p{P}]", "")
        texts = tf.strings.regex_replace(texts, r"[\s\p{Z}]+", " ")
        return fields.put(example, self.output_key, tf.strings.strip(texts))


@built_in
@dataclasses.dataclass(frozen=True)
class Strfmt(Op):
    """Makes a string from a template and the example's fields.

    Args:
      template: A text in which `{key}` stands for the field of that key, as in "a photo of a
        {name}".
      outkey: The field to write.
    """

    template: Text
    outkey: OutKey = "text"

    def check(self) -> None:
        for _, key, format_spec, conversion in string.Formatter().parse(self.template):
            if key == "" or format_spec or conversion:
                raise ValueError(f"template takes only plain {{key}} fields: {self.template!r}.")

    def reads(self) -> Collection[str]:
        return [key for _, key, _, _ in string.Formatter().parse(self.template) if key]

    def apply(self, example: Example, context: Context) -> Example:
        parts = [""]  # So that an empty template gives an empty string.
        for literal, key, _, _ in string.Formatter().parse(self.template):
            parts.append(literal)
            if key:
                field = self.read(example, key)
                is_text = field.dtype == tf.string
                parts.append(field if is_text else tf.strings.format("{}", field, summarize=-1))
        return fields.put(example, self.outkey, tf.strings.join(parts))


def read_strings(op: FieldOp, example: Example) -> tf.Tensor:
    """Returns the op's input field, which must be a dense tensor of strings."""
    texts = op.read(example, op.input_key)
    if not isinstance(texts, tf.Tensor) or texts.dtype != tf.string:
        raise ValueError(f'{op}: "{op.input_key}" must be a string tensor, not {texts!r}.')
    return texts
