"""What `load` does to each example before batching, and to each batch after it."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext.data.order import Slots
from tfext.data.source import Source
from tfext.ops import faults
from tfext.ops.base import Example, MissingKey, Op, keys_present
from tfext.ops.pipeline import Pipeline, pipeline
from tfext.ops.roles import Roles
from tfext.ops.seeds import SEED

VALID = "valid"


class Elements:
    def __init__(
        self, source: Source, preprocess: Any, batched: bool, pads: bool, as_supervised: Any
    ) -> None:
        self._source, self._pads = source, pads
        self._supervised_keys = _supervised_keys(source, as_supervised)
        self._only_decodes = isinstance(preprocess, str) and preprocess == "decode"
        if isinstance(preprocess, str | Op | list | tuple):
            preprocess = pipeline(preprocess)
        if preprocess is not None and not callable(preprocess):
            raise TypeError(f"preprocess must be a spec, a function or None, not {preprocess!r}.")
        self._preprocess, self._batched = preprocess, batched
        self._deferred: Pipeline | None = None  # Known once `example` has been traced.

    @property
    def foreign(self) -> bool:
        """Whether it runs the user's own code."""
        steps = getattr(self._preprocess, "steps", [self._preprocess])
        return any(step and not type(step).__module__.startswith("tfext.") for step in steps)

    def example(self, fetched: tf.Tensor, slot: Slots) -> Any:
        with faults.knowing(pictures=self._source.pictures):
            example = self._apply({**self._source.parse(fetched), SEED: slot.seed})
        if isinstance(example, Mapping) and self._deferred is None:
            example = {key: value for key, value in example.items() if key != SEED}
        if self._pads:
            if not isinstance(example, Mapping) or VALID in example:
                raise ValueError(
                    f'remainder="pad" needs examples that are dicts without a "{VALID}".'
                )
            example = {**example, VALID: slot.valid}
        return example if self._batched else self._supervised(example)

    def batch(self, size: int | None, *parts: Any) -> Any:
        """Finishes a batch, whose static `size` it is told."""

        def sized(value: Any) -> Any:
            is_dense = isinstance(value, tf.Tensor)
            return (
                tf.ensure_shape(value, tf.TensorShape([size]) + value.shape[1:])
                if is_dense
                else value
            )

        batch = tf.nest.map_structure(sized, parts[0] if len(parts) == 1 else parts)
        if self._deferred is not None:
            valid = {VALID: batch.pop(VALID)} if self._pads else {}
            batch = tf.nest.map_structure(sized, self._deferred._run(batch, batched=True)) | valid
            del batch[SEED]
        return self._supervised(batch)

    def _apply(self, example: Example) -> Any:
        preprocess = self._preprocess
        has_pictures = Roles().present(example) or self._source.pictures
        if preprocess is None or (self._only_decodes and not has_pictures):
            return example
        if not isinstance(preprocess, Pipeline):
            return tf.function(lambda fields: preprocess(fields))(example)  # With AutoGraph.
        if not self._batched:
            return preprocess(example)
        head, tail = preprocess._split_for_batching()
        example = head(example)
        if tail.steps and all(map(_is_static, tf.nest.flatten(example))):
            self._deferred = tail
            return example
        return tail._run(example, batched=False)  # It may drop or reshape what cannot be batched.

    def _supervised(self, example: Any) -> Any:
        if self._supervised_keys is None:
            return example

        def field(key: str) -> Any:
            if key not in example:
                raise MissingKey(
                    f'as_supervised needs "{key}". {keys_present(example)} Name other fields with '
                    'as_supervised=("input", "target").'
                )
            return example[key]

        inputs, targets, *weights = tf.nest.map_structure(field, tuple(self._supervised_keys))
        if self._pads:
            weights = [_pad_weights(example[VALID], targets, *weights)]
        return inputs, targets, *weights


def _is_static(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.shape.is_fully_defined()


def _supervised_keys(source: Source, as_supervised: Any) -> Any:
    if isinstance(as_supervised, tuple | list) and len(as_supervised) in (2, 3):
        return as_supervised
    if not isinstance(as_supervised, bool):
        raise TypeError(
            f"as_supervised must be a bool or (input, target) keys, not {as_supervised!r}."
        )
    if as_supervised and source.supervised_keys is None:
        raise ValueError(
            'The dataset names no supervised keys. Give as_supervised=("input", "target").'
        )
    return source.supervised_keys if as_supervised else None


def _pad_weights(valid: tf.Tensor, targets: Any, weights: Any = None) -> Any:
    """Sample weights that are 0 on padding. For a map they have axes of 1, as Keras needs."""

    def shaped(rank: int) -> tf.Tensor:
        return tf.cast(valid, tf.float32)[(..., *[None] * (rank - valid.shape.rank))]

    def for_target(target: tf.Tensor) -> tf.Tensor:
        return shaped(valid.shape.rank + (2 if target.shape.rank - valid.shape.rank >= 2 else 0))

    if weights is None:
        return tf.nest.map_structure(for_target, targets)
    return tf.nest.map_structure(lambda w: tf.cast(w, tf.float32) * shaped(w.shape.rank), weights)
