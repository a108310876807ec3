"""Prompts and answers as one row of tokens, under the names of big_vision's PaliGemma."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, seeds, spec
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import FieldOp, Op, as_source, built_in
from tfext.ops import vocabularies
from tfext.ops.shapes import Choice, OnOneField
from tfext.ops.text import MAX_LEN

_TOKEN_SETS = {"loc": ("<loc{:04d}>", 1024), "seg": ("<seg{:03d}>", 128)}
_ASKING, _ANSWERING = ("user", "human", "system"), ("assistant", "gpt", "model")


@built_in
@dataclasses.dataclass(frozen=True)
class Tok(FieldOp):
    """SentencePiece ids of one string or of `text`: all of them, or cut and padded to `length`.

    Attributes:
      model: A model file, or as in big_vision `gemma(model=FILE, tokensets=("loc", "seg"))`.
      bos: "no" or "yes".
      eos: "no", "yes" (it may be cut off) or "sticky" (always kept).
    """

    model: str
    length: int | None = None
    bos: str = "no"
    eos: str = "no"
    text: str | None = None

    def check(self) -> None:
        super().check()
        arguments.one_of("bos", self.bos, ("no", "yes"))
        arguments.one_of("eos", self.eos, ("no", "yes", "sticky"))
        arguments.integer("length", self.length or 1, 1, MAX_LEN)
        if self.text is not None and self.inkey:
            raise ValueError("give inkey or text, but not both.")
        arguments.text("text", self.text or "")
        self._ends()

    def reads(self) -> Collection[str]:
        return self.in_and_out("text", "text")[: self.text is None]

    def writes(self) -> Collection[str]:
        return self.in_and_out("text", "text")[1:]

    def apply(self, example: Example, context: Context) -> Example:
        (inkey, outkey), (start, end) = self.in_and_out("text", "text"), self._ends()
        text = self.read(example, inkey) if self.text is None else tf.constant(self.text)
        if text.dtype != tf.string or text.shape.rank != 0:
            raise ValueError(f'{self}: "{inkey}" is not one string. Draw one with choice.')
        ids = tf.concat([start, self._model.tokenize(vocabularies.repair(text[None]))[0], end], 0)
        if self.length:
            ids = _to_length(ids, self.length, self.eos == "sticky", self._model.id_of("<pad>"))
        return fields.put(example, outkey, ids)

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return _sentencepiece(self.model)

    def _ends(self) -> tuple[tf.Tensor, ...]:
        model, wanted = self._model, (self.bos, self.eos)
        return tuple(
            tf.constant([] if wish == "no" else [model.id_of(piece)], tf.int32)
            for wish, piece in zip(wanted, (model.bos, model.eos))
        )


@built_in
@dataclasses.dataclass(frozen=True)
class Tolen(FieldOp):
    """Cuts or pads a vector to `length`, with `pad_value` or the first of the field `pad_key`.

    With `sticky_end` a cut vector keeps its last value.
    """

    length: int | None
    sticky_end: bool = False
    pad_value: int | float | None = None
    pad_key: str | None = None

    def check(self) -> None:
        super().check()
        arguments.integer("length", self.length or 0, 0, MAX_LEN)
        arguments.boolean("sticky_end", self.sticky_end)
        if self.length and (self.pad_value is None) == (self.pad_key is None):
            raise ValueError("give either pad_value or pad_key.")

    def reads(self) -> Collection[str]:
        return [self.in_and_out("text")[0], *filter(None, [self.pad_key])]

    def writes(self) -> Collection[str]:
        return self.in_and_out(outkey="text")[1:]

    def apply(self, example: Example, context: Context) -> Example:
        inkey, outkey = self.in_and_out("text", "text")
        if (row := self.read(example, inkey)).shape.rank != 1 or row.dtype == tf.string:
            raise ValueError(f'{self}: "{inkey}" is not a vector of numbers. Put tok before it.')
        if self.length:
            pads = tf.reshape(
                self.read(example, self.pad_key) if self.pad_key else self.pad_value, [-1]
            )
            context.require(tf.size(pads) > 0, f'{self}: "{self.pad_key}" is empty.')
            row = _to_length(row, self.length, self.sticky_end, tf.reduce_sum(pads[:1]))
        return fields.put(example, outkey, row)


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class MaskedConcat(Op):
    """Joins vectors of tokens. Each `name=values` adds a mask, with a value for each of `keys`."""

    keys: tuple[str, ...]
    outkey: str
    masks: tuple[tuple[str, tuple[Any, ...]], ...]

    def __init__(self, keys: tuple[str, ...], outkey: str = "text", **masks: Any) -> None:
        vars(self).update(keys=keys, outkey=outkey, masks=masks)
        self.__post_init__()

    def __str__(self) -> str:
        masks = (f", {name}={values!r}" for name, values in self.masks)
        return f"masked_concat({self.keys!r}, {as_source(self.outkey)}{''.join(masks)})"

    def check(self) -> None:
        if not isinstance(self.keys, tuple) or not self.keys:
            raise TypeError(f"keys must be a list of keys, not {self.keys!r}.")
        for key in (*self.keys, self.outkey):
            arguments.text("each key", key)
        for name, values in self.masks:
            if not isinstance(values, tuple) or len(values) != len(self.keys):
                raise ValueError(f"{name} must have a value for each of {self.keys}: {values!r}.")

    def reads(self) -> Collection[str]:
        return self.keys

    def writes(self) -> Collection[str]:
        return [self.outkey, *dict(self.masks)]

    def apply(self, example: Example, context: Context) -> Example:
        parts = [self.read(example, key) for key in self.keys]
        for key, part in zip(self.keys, parts):
            if part.shape.rank != 1 or part.dtype != parts[0].dtype:
                raise ValueError(f'{self}: "{key}" is not a vector of tokens. Put tok before it.')
        owners = tf.concat([tf.fill(tf.shape(part), n) for n, part in enumerate(parts)], 0)
        masks = {name: tf.gather(values, owners) for name, values in self.masks}
        return {**example, self.outkey: tf.concat(parts, 0), **masks}


@built_in
@dataclasses.dataclass(frozen=True)
class Conversation(Op):
    """Replaces a list of turns by `text`, `mask_ar` and `mask_loss`, which is 1 on the answers.

    A turn has `role` and `content`, or `from` and `value`. The row starts with BOS, and each
    answer ends in EOS. `mask_ar` is 1 from the first answer on.

    Attributes:
      model: As for `tok`.
      prompt: What becomes of a turn of the user or the system, whose text stands for {}.
      answer: The same for the assistant.
    """

    model: str
    key: str = "messages"
    prompt: str = "{}\n"
    answer: str = "{}"

    def check(self) -> None:
        arguments.text("key", self.key)
        for name in ("prompt", "answer"):
            if arguments.text(name, getattr(self, name)).count("{}") != 1:
                raise ValueError(f"{name} must hold one {{}}, where a turn's text goes.")
        for piece in (self._model.bos, self._model.eos):
            self._model.id_of(piece)

    def reads(self) -> Collection[str]:
        return [self.key]

    def writes(self) -> Collection[str]:
        return ["text", "mask_ar", "mask_loss"]

    def apply(self, example: Example, context: Context) -> Example:
        is_sharegpt = fields.get(example, f"{self.key}/from") is not None
        names = ("from", "value") if is_sharegpt else ("role", "content")
        roles, texts = (self.read(example, f"{self.key}/{name}") for name in names)
        if {(part.dtype, part.shape.rank) for part in (roles, texts)} != {(tf.string, 1)}:
            raise ValueError(f"{self}: each turn's {' and '.join(names)} must be strings.")
        asks, answers = (
            tf.reduce_any(tf.equal(tf.strings.lower(roles)[:, None], known), axis=1)
            for known in (_ASKING, _ANSWERING)
        )
        context.require(
            tf.reduce_all(asks | answers),
            *(f'{self}: the role "', tf.strings.reduce_join(roles[~(asks | answers)][:1])),
            f'" is none of {", ".join(_ASKING + _ANSWERING)}.',
        )
        context.require(tf.equal(tf.size(roles), tf.size(texts)), f"{self}: a turn has no text.")
        rest = {k: v for k, v in example.items() if not fields.within(k, self.key)}
        return rest | context.unless_failed(lambda _: self._tokens(texts, answers))

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return _sentencepiece(self.model)

    def _tokens(self, texts: tf.Tensor, answers: tf.Tensor) -> Example:
        model, forms = self._model, (self.answer.split("{}"), self.prompt.split("{}"))
        texts = tf.where(answers, *(tf.strings.join([a, texts, b]) for a, b in forms))
        ids, bounds = model.tokenize(vocabularies.repair(texts))
        ends = tf.cast(answers, tf.int64)
        lengths = bounds[1:] - bounds[:-1]
        turns = tf.ragged.row_splits_to_segment_ids(bounds + tf.pad(tf.cumsum(ends), [[1, 0]]))
        # Each id moves up by the number of answers that have ended before it.
        places = tf.range(bounds[-1]) + tf.repeat(tf.cumsum(ends, exclusive=True), lengths)
        row = tf.fill(tf.shape(turns), model.id_of(model.eos))
        row = tf.tensor_scatter_nd_update(row, places[:, None], ids)
        loss = tf.pad(tf.gather(tf.cast(answers, tf.int32), turns), [[1, 0]])
        return {
            "text": tf.pad(row, [[1, 0]], constant_values=model.id_of(model.bos)),
            "mask_ar": tf.minimum(tf.cumsum(loss), 1),
            "mask_loss": loss,
        }


@built_in
@dataclasses.dataclass(frozen=True)
class ChoiceNoReplacement(Op):
    """Like `choice`, but over `load`'s epochs a record shows each row before any again."""

    key: str | tuple[str, ...] | None = None
    inkey: str | tuple[str, ...] | None = None
    outkey: str | tuple[str, ...] | None = None

    def check(self) -> None:
        self._choice()

    def reads(self) -> Collection[str]:
        return self._choice().reads()

    def writes(self) -> Collection[str]:
        return self._choice().writes()

    def apply(self, example: Example, context: Context) -> Example:
        def row(count: tf.Tensor) -> tf.Tensor:
            (record, epoch), count = visit, tf.cast(count, tf.int64)
            order = tf.argsort(seeds.uniform(seeds.mix(record, epoch // count, tf.range(count))))
            return order[epoch % count]

        visit: Any = context.visit
        return self._choice().chosen(example, context, row if visit else None)

    def _choice(self) -> Choice:
        return Choice(**vars(self))


@built_in
@dataclasses.dataclass(frozen=True)
class Strjoin(OnOneField):
    """Joins a field's strings, with `glue` between them."""

    glue: str

    def check(self) -> None:
        super().check()
        arguments.text("glue", self.glue)

    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        if field.dtype != tf.string:
            raise ValueError(f"{subject} is {field.dtype.name}, and not text.")

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.reshape(field, [-1]), separator=self.glue)


@built_in
@dataclasses.dataclass(frozen=True)
class Majority(OnOneField):
    """The most frequent value of a field; of several, the first."""

    def fit(self, field: tf.Tensor, subject: str, context: Context) -> None:
        context.require(tf.size(field) > 0, f"{subject} is empty.")

    def changed(self, field: tf.Tensor) -> tf.Tensor:
        values, _, counts = tf.unique_with_counts(tf.reshape(field, [-1]))
        return values[tf.argmax(counts)]


@built_in
@dataclasses.dataclass(frozen=True)
class Getidx(Op):
    """The row of `inkey` that the field `index_key` numbers, into `outkey` or in its place."""

    inkey: str
    index_key: str
    outkey: str | None = None

    def check(self) -> None:
        for key in (*self.reads(), *self.writes()):
            arguments.text("each key", key)

    def reads(self) -> Collection[str]:
        return [self.inkey, self.index_key]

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


def _to_length(row: tf.Tensor, length: int, sticky: bool, pad: Any) -> tf.Tensor:
    if sticky:
        row = tf.concat([row[:-1][: length - 1], row[-1:]], 0)
    row = tf.concat([row, tf.fill([length], tf.cast(pad, row.dtype))], 0)
    return tf.slice(row, [0], [length])


def _sentencepiece(model: str) -> vocabularies.SentencePieceModel:
    name, _, rest = arguments.text("model", model).partition("(")
    if name not in ("gemma", "sp"):
        return vocabularies.sentencepiece(arguments.path("model", model))
    _, given, named = spec.parse_call(model) if rest else (name, [], {})
    named |= zip(("tokensets", "model") if name == "gemma" else ("model", "tokensets"), given)
    if "model" not in named or set(named) - {"model", "tokensets"}:
        raise ValueError(f"{model} needs its file, as in {name}(model='tokenizer.model').")
    sets = [
        _TOKEN_SETS[arguments.one_of("each of tokensets", each, _TOKEN_SETS)]
        for each in named.get("tokensets", ())
    ]
    more = tuple(form.format(number) for form, count in sets for number in range(count))
    return vocabularies.sentencepiece(arguments.path("model", named["model"]), more)
