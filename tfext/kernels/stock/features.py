"""TensorFlow's parser of `tf.train.Example`s, guarded row by row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset

# As in example.c.
MALFORMED, ABSENT, NO_KIND = -2, -1, 0
KINDS = {tf.string: 1, tf.float32: 2, tf.int64: 3}


class Wanted(NamedTuple):
    dtype: tf.DType
    width: int = 0  # To cut or pad each record's values to; 0 for none.
    steps: bool = False  # It is a SequenceExample's feature list, whose steps are joined.


def parse(records: tf.Tensor, wanted: Mapping[str, Wanted]) -> dict[str, Any]:
    def parse_all(records: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        plain, listed = (
            {k: tf.io.RaggedFeature(w.dtype) for k, w in wanted.items() if w.steps == steps}
            for steps in (False, True)
        )
        if not listed:
            return tf.io.parse_example(records, plain)
        found, sequences, _ = tf.io.parse_sequence_example(records, plain, listed)
        return found | {key: steps.merge_dims(1, 2) for key, steps in sequences.items()}

    lists, parsed = datasets.by_rows(parse_all, records)
    lengths = tf.stack([lists[key].row_lengths() for key in wanted], axis=1)
    expected = tf.broadcast_to([KINDS[each.dtype] for each in wanted.values()], tf.shape(lengths))

    def look_closer() -> tf.Tensor:
        count = tf.size(records, tf.int64)
        each = Dataset.from_tensor_slices(records[:, None]).map(
            lambda one: _kinds(one, list(wanted))[0]
        )
        places, found = (
            datasets.numbered_survivors(each, count).batch(count + 1).get_single_element()
        )
        unread = tf.fill([count + 1, len(wanted)], MALFORMED)
        kinds = tf.tensor_scatter_nd_update(unread, places[:, None], found)[:-1]
        kinds = tf.where([each.steps for each in wanted.values()], expected, kinds)
        explained = parsed | tf.reduce_any((kinds > NO_KIND) & (kinds != expected), axis=1)
        return tf.where(explained[:, None], kinds, MALFORMED)

    is_plain = tf.reduce_all(parsed) & tf.reduce_all(lengths > 0)
    kinds = tf.cond(is_plain, lambda: expected, look_closer)
    return {
        key: (kinds[:, i], lengths[:, i], _values(lists[key], each.width))
        for i, (key, each) in enumerate(wanted.items())
    }


def count_features(records: tf.Tensor) -> tf.Tensor:
    def count(records: tf.Tensor) -> tf.Tensor:
        names = ["context", "feature_lists"]
        parts = tf.io.decode_proto(
            records, "tensorflow.SequenceExample", names, [tf.string] * 2
        ).values
        both = tf.strings.reduce_join(tf.concat(parts, axis=1), axis=1)  # Each is a map in field 1.
        return tf.io.decode_proto(both, "tensorflow.Features", ["feature"], [tf.string]).sizes[:, 0]

    return datasets.by_rows(count, records)[0]


def _values(lists: tf.RaggedTensor, width: int) -> tf.Tensor:
    if not width:
        return lists.values
    return tf.cond(
        tf.reduce_all(lists.row_lengths() == width),
        lambda: tf.reshape(lists.values, [-1, width]),
        lambda: lists.to_tensor(shape=[None, width]),
    )


def _kinds(records: tf.Tensor, keys: list[str]) -> tf.Tensor:
    def field(messages: tf.Tensor, kind: str, name: str) -> tf.Tensor:
        return tf.io.decode_proto(messages, f"tensorflow.{kind}", [name], [tf.string]).values[0]

    features = tf.strings.reduce_join(field(records, "Example", "features"), axis=1)
    entries = field(features, "Features", "feature")
    names, values = (field(entries, "Features.FeatureEntry", n)[..., :1] for n in ("key", "value"))
    tags = tf.cast(tf.io.decode_raw(values[..., 0], tf.uint8, fixed_length=1), tf.int32)
    kinds = tf.reduce_max(tf.where(names == keys, tags // 8, ABSENT), axis=1)
    return tf.ensure_shape(kinds, [None, len(keys)])
