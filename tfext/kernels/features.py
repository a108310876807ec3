"""Parses a vector of `tf.train.Example`s. A malformed record is reported, and never throws."""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.stock import features as stock
from tfext.kernels.stock.features import FeatureRequest

__all__ = ["FeatureRequest", "FeatureValues", "count_features", "parse"]


class FeatureValues(NamedTuple):
    """One feature's values in each of several records.

    Attributes:
      kinds: How each record stores it: a value of `KINDS`, NO_KIND, ABSENT or MALFORMED.
      lengths: How many values each has. It means nothing where the kind is not the wanted one.
      values: A row for each record if a width was asked for, and otherwise all values end to end.
      spans: If it was left in place, `values` has the whole records, and this the int32 (start,
        size) of the string in each.
    """

    kinds: tf.Tensor
    lengths: tf.Tensor
    values: tf.Tensor
    spans: tf.Tensor | None = None


def parse(
    records: tf.Tensor, wanted: Mapping[str, FeatureRequest], native: bool
) -> dict[str, FeatureValues]:
    """Returns each wanted feature of the serialized records, by its key."""
    if compiled := kernels(native):
        outputs = {key: _parse_in_c(compiled, records, key, wanted[key]) for key in wanted}
    else:
        outputs = stock.parse(records, wanted)
    features = {key: FeatureValues(*tensors) for key, tensors in outputs.items()}
    for key, feature in features.items():
        width = wanted[key].width
        feature.kinds.set_shape([None])
        feature.lengths.set_shape([None])
        feature.values.set_shape([None, width] if width else [None])
    return features


def count_features(records: tf.Tensor, native: bool) -> tf.Tensor:
    """Counts each record's features and feature lists. A malformed record's count means nothing."""
    compiled = kernels(native)
    counts = compiled.tfext_count_features(records) if compiled else stock.count_features(records)
    return tf.ensure_shape(counts, records.shape)


def _parse_in_c(
    compiled: ModuleType, records: tf.Tensor, key: str, request: FeatureRequest
) -> tuple[tf.Tensor, ...]:
    if request.in_place:
        kinds, lengths, spans = compiled.tfext_find_string(records, key)
        return kinds, lengths, tf.reshape(records, [-1, 1]), tf.ensure_shape(spans, [None, 2])
    dtype_carrier = tf.constant([], request.dtype)
    return compiled.tfext_feature(records, key, request.width, request.steps, dtype_carrier)
