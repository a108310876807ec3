"""`as_supervised`: turns a dict of fields into the (input, target, weight) that Keras takes."""

from collections.abc import Mapping

import tensorflow as tf

from tfext.common.datasets import Tensors
from tfext.engine import fields
from tfext.engine.context import VALID
from tfext.engine.fields import MissingKeyError, keys_present
from tfext.engine.state import FieldInfo
from tfext.sources.facts import SupervisedKeys
from tfext.sources.source import Source


def choose_keys(
    as_supervised: bool | SupervisedKeys, source: Source, outputs: Mapping[str, FieldInfo]
) -> SupervisedKeys | None:
    """Returns the keys that `as_supervised` asks for, or None if it is False.

    Args:
      as_supervised: That argument of `load`.
      source: It has the keys that True stands for.
      outputs: What is known about the fields that the pipeline gives.
    """
    keys: SupervisedKeys
    if isinstance(as_supervised, tuple | list) and len(as_supervised) in (2, 3):
        keys = as_supervised
    elif not isinstance(as_supervised, bool):
        raise TypeError(
            f"as_supervised must be a bool or (input, target) keys, not {as_supervised!r}."
        )
    elif not as_supervised:
        return None
    elif source.facts.supervised_keys is None:
        raise ValueError(
            'The dataset names no supervised keys. Give as_supervised=("input", "target").'
        )
    else:
        keys = _with_mixed_target(source.facts.supervised_keys, outputs)
    _refuse_unmixed_target(keys, outputs)
    return keys


def select(example: Tensors, keys: SupervisedKeys, pads: bool) -> tuple[Tensors, ...]:
    """Returns (input, target), and weights if there is a third key or the batches are padded."""
    if not isinstance(example, dict):
        raise TypeError("as_supervised picks fields by key, so preprocess must return a dict.")

    def get(key: str) -> tf.Tensor:
        if not fields.has(example, key):
            raise MissingKeyError(
                f'as_supervised needs "{key}". {keys_present(example)} Name other fields with '
                'as_supervised=("input", "target").'
            )
        return fields.get(example, key)

    selected = tf.nest.map_structure(get, tuple(keys))
    if not pads:
        return selected
    inputs, targets, *given_weights = selected
    valid = example[VALID]
    if given_weights:
        weights = tf.nest.map_structure(lambda given: _mask(given, valid), given_weights[0])
    else:
        weights = tf.nest.map_structure(lambda target: _weights_for(target, valid), targets)
    return inputs, targets, weights


def _with_mixed_target(keys: SupervisedKeys, outputs: Mapping[str, FieldInfo]) -> SupervisedKeys:
    """Mixed images go with the mixed one-hot labels, which stand in for the source's own."""
    inputs, target, *weights = keys
    for key, info in outputs.items():
        if info.is_mixed and info.encodes == target:
            return inputs, key, *weights
    return keys


def _refuse_unmixed_target(keys: SupervisedKeys, outputs: Mapping[str, FieldInfo]) -> None:
    inputs, target, *_ = keys
    infos = [outputs.get(key, FieldInfo()) for key in tf.nest.flatten(target)]
    if not infos or any(info.is_mixed is not False for info in infos):
        return
    mixed_labels = [key for key, info in outputs.items() if info.is_mixed and info.role is None]
    advice = "Keep the mixed labels, and name them in as_supervised."
    if mixed_labels:
        advice = f"Give as_supervised={(inputs, mixed_labels[0])}."
    raise ValueError(f"The pipeline mixes the images, but not the target {target!r}. {advice}")


def _mask(weights: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Returns the weights as float32, with 0 for the rows that are padding."""
    return tf.cast(weights, tf.float32) * _as_weights(valid, weights.shape.rank)


def _weights_for(target: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Returns 1 for each value of this target's loss, and 0 on padding.

    Keras's metrics do not broadcast a weight for each row over a sequence or a map.
    """
    # A loss reduces a last axis of floats or of length 1, but not one of class numbers.
    holds_class_numbers = not target.dtype.is_floating and target.shape[-1:] != [1]
    loss_rank = target.shape.rank if holds_class_numbers else target.shape.rank - 1
    loss_rank = max(loss_rank, valid.shape.rank)
    weights = tf.broadcast_to(_as_weights(valid, loss_rank), tf.shape(target)[:loss_rank])
    weights.set_shape(target.shape[:loss_rank])
    # Two axes of floats may also be a map with no axis of channels, which is then not reduced.
    may_be_a_map = not holds_class_numbers and target.shape.rank - valid.shape.rank == 2
    return weights[..., None] if may_be_a_map else weights


def _as_weights(valid: tf.Tensor, rank: int) -> tf.Tensor:
    """Returns `valid` as float32, with axes of length 1 appended up to this rank."""
    weights = tf.cast(valid, tf.float32)
    while weights.shape.rank < rank:
        weights = weights[..., None]
    return weights
