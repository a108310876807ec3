"""Parses a vector of `tf.train.Example`s. A record that does not fit never throws."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.stock import features as stock
from tfext.kernels.stock.features import Wanted

__all__ = ["Lists", "Wanted", "count_features", "parse"]


class Lists(NamedTuple):
    """One feature of each record."""

    kinds: tf.Tensor  # How it is stored: one of `KINDS`, NO_KIND, ABSENT or MALFORMED.
    lengths: tf.Tensor  # Meaningless where that is not the wanted kind.
    values: tf.Tensor  # With a width, a row for each record. Without one, end to end.


def parse(records: tf.Tensor, wanted: Mapping[str, Wanted], native: bool) -> dict[str, Lists]:
    if compiled := kernels(native):
        found = {
            key: compiled.tfext_feature(records, key, width, steps, tf.constant([], dtype))
            for key, (dtype, width, steps) in wanted.items()
        }
    else:
        found = stock.parse(records, wanted)
    for key, parts in found.items():
        width = wanted[key].width
        for part, shape in zip(parts, [[None], [None], [None, width] if width else [None]]):
            part.set_shape(shape)
    return {key: Lists(*parts) for key, parts in found.items()}


def count_features(records: tf.Tensor, native: bool) -> tf.Tensor:
    """Of each record, feature lists included. For one that is malformed it means nothing."""
    compiled = kernels(native)
    counts = compiled.tfext_count_features(records) if compiled else stock.count_features(records)
    return tf.ensure_shape(counts, records.shape)
