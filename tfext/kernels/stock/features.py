"""Parses `tf.train.Example`s with TensorFlow's parser, so that a bad record fails on its own."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset

# How a record stores a feature, numbered as in example.c.
MALFORMED = -2  # The record cannot be parsed.
ABSENT = -1
NO_KIND = 0  # The key is there, but has no list.
KINDS = {tf.string: 1, tf.float32: 2, tf.int64: 3}  # The field numbers in a Feature.


class FeatureRequest(NamedTuple):
    """How to parse one feature.

    Attributes:
      dtype: string, float32 or int64.
      width: Each record's values are cut or padded to this many. 0 leaves them as they are.
      steps: Whether it is a SequenceExample's feature list, whose steps are then concatenated.
      in_place: For one large string, lets the C kernel say where it lies instead of copying it.
    """

    dtype: tf.DType
    width: int = 0
    steps: bool = False
    in_place: bool = False


def parse(
    records: tf.Tensor, wanted: Mapping[str, FeatureRequest]
) -> dict[str, tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
    """The fallback of TfextFeature. It returns the kinds, lengths and values of each feature."""
    lists, was_parsed = datasets.try_rows(lambda rows: _parse_or_throw(rows, wanted), records)
    lengths = tf.stack([lists[key].row_lengths() for key in wanted], axis=1)
    wanted_kinds = [KINDS[feature.dtype] for feature in wanted.values()]
    expected = tf.broadcast_to(wanted_kinds, tf.shape(lengths))
    # TensorFlow does not say why a record failed or a list is empty. Only then is it looked up.
    is_ordinary = tf.reduce_all(was_parsed) & tf.reduce_all(lengths > 0)
    kinds = tf.cond(
        is_ordinary, lambda: expected, lambda: _diagnose(records, wanted, was_parsed, expected)
    )
    return {
        key: (kinds[:, column], lengths[:, column], _to_width(lists[key], feature.width))
        for column, (key, feature) in enumerate(wanted.items())
    }


def count_features(records: tf.Tensor) -> tf.Tensor:
    """The fallback of TfextCountFeatures."""

    def count(records: tf.Tensor) -> tf.Tensor:
        names, dtypes = ["context", "feature_lists"], [tf.string, tf.string]
        maps = tf.io.decode_proto(records, "tensorflow.SequenceExample", names, dtypes).values
        # Both have their entries in field 1, so joined they parse as one map.
        both = tf.strings.reduce_join(tf.concat(maps, axis=1), axis=1)
        return tf.io.decode_proto(both, "tensorflow.Features", ["feature"], [tf.string]).sizes[:, 0]

    counts, _ = datasets.try_rows(count, records)
    return counts


def _parse_or_throw(
    records: tf.Tensor, wanted: Mapping[str, FeatureRequest]
) -> dict[str, tf.RaggedTensor]:
    context_specs, sequence_specs = {}, {}
    for key, feature in wanted.items():
        if feature.steps:
            sequence_specs[key] = tf.io.RaggedFeature(feature.dtype)
        else:
            context_specs[key] = tf.io.RaggedFeature(feature.dtype)
    if not sequence_specs:
        return tf.io.parse_example(records, context_specs)
    context, sequences, _ = tf.io.parse_sequence_example(records, context_specs, sequence_specs)
    return context | {key: steps.merge_dims(1, 2) for key, steps in sequences.items()}


def _diagnose(
    records: tf.Tensor,
    wanted: Mapping[str, FeatureRequest],
    was_parsed: tf.Tensor,
    expected: tf.Tensor,
) -> tf.Tensor:
    """Returns the kind of each feature in each record, by reading the records one at a time."""
    count = tf.size(records, tf.int64)
    singly = Dataset.from_tensor_slices(records[:, None])
    singly = singly.map(lambda record: _read_kinds(record, list(wanted))[0])
    # The survivors end in one extra element, at the index `count`.
    rows, found = datasets.numbered_survivors(singly, count).batch(count + 1).get_single_element()
    all_malformed = tf.fill([count + 1, len(wanted)], MALFORMED)
    kinds = tf.tensor_scatter_nd_update(all_malformed, rows[:, None], found)[:-1]
    kinds = tf.where([feature.steps for feature in wanted.values()], expected, kinds)
    # A record that failed although no feature has the wrong kind must be malformed.
    is_explained = was_parsed | tf.reduce_any((kinds > NO_KIND) & (kinds != expected), axis=1)
    return tf.where(is_explained[:, None], kinds, MALFORMED)


def _read_kinds(records: tf.Tensor, keys: list[str]) -> tf.Tensor:
    def read_field(messages: tf.Tensor, message_type: str, name: str) -> tf.Tensor:
        decoded = tf.io.decode_proto(messages, f"tensorflow.{message_type}", [name], [tf.string])
        return decoded.values[0]

    features = tf.strings.reduce_join(read_field(records, "Example", "features"), axis=1)
    entries = read_field(features, "Features", "feature")
    names = read_field(entries, "Features.FeatureEntry", "key")[..., :1]
    values = read_field(entries, "Features.FeatureEntry", "value")[..., :1]
    # A Feature's first byte is its list's field number, shifted left by three bits.
    tags = tf.cast(tf.io.decode_raw(values[..., 0], tf.uint8, fixed_length=1), tf.int32)
    kinds = tf.reduce_max(tf.where(names == keys, tags // 8, ABSENT), axis=1)
    return tf.ensure_shape(kinds, [None, len(keys)])


def _to_width(lists: tf.RaggedTensor, width: int) -> tf.Tensor:
    if not width:
        return lists.values
    return tf.cond(
        tf.reduce_all(lists.row_lengths() == width),
        lambda: tf.reshape(lists.values, [-1, width]),
        lambda: lists.to_tensor(shape=[None, width]),
    )
