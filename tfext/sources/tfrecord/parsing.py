"""Parses features from a vector of serialized `tf.train.Example`s.

Unlike `tf.io.parse_example`, these functions never raise. A record that does not fit fails through
the context, and the others are still parsed.
"""

from collections.abc import Collection, Mapping

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.kernels import features
from tfext.kernels.features import FeatureValues
from tfext.kernels.stock.features import KINDS, MALFORMED, NO_KIND, FeatureRequest


def parse_lists(
    payloads: tf.Tensor, wanted: Mapping[str, FeatureRequest], context: Checks
) -> dict[str, FeatureValues]:
    """Returns each wanted feature as lists. One may be absent, but not of another type."""
    lists = features.parse(payloads, wanted, context.native)
    for key, found in lists.items():
        dtype = wanted[key].dtype
        context.require(found.kinds > MALFORMED, "it is not a tf.train.Example.")
        has_no_values = found.kinds <= NO_KIND
        context.require(
            has_no_values | (found.kinds == KINDS[dtype]),
            f'column "{key}" is not stored as {dtype.name}.',
        )
    return lists


def parse_fixed(
    payloads: tf.Tensor,
    specs: Mapping[str, tf.TensorSpec],
    context: Checks,
    problem: str,
    optional: Collection[str] = (),
) -> dict[str, tf.Tensor]:
    """Returns features of known shapes, each with a row for every record.

    Args:
      payloads: The serialized records.
      specs: The shape and dtype of each feature in one record.
      context: Takes the failures.
      problem: The start of the message for a record that does not fit.
      optional: The features that a record may lack. They are then zeros, or empty strings.
    """
    wanted = {
        key: FeatureRequest(stored_type(spec.dtype), spec.shape.num_elements())
        for key, spec in specs.items()
    }
    lists = features.parse(payloads, wanted, context.native)
    # All the features are checked at once, as matrices of [records, features].
    kinds = tf.stack([found.kinds for found in lists.values()], axis=1)
    lengths = tf.stack([found.lengths for found in lists.values()], axis=1)
    fits = kinds == [KINDS[feature.dtype] for feature in wanted.values()]
    fits &= lengths == [feature.width for feature in wanted.values()]
    if optional:
        is_absent = (kinds > MALFORMED) & (kinds <= NO_KIND)
        fits |= is_absent & [key in optional for key in wanted]

    def first_failed_key() -> tf.Tensor:
        return tf.gather(list(wanted), tf.argmin(tf.cast(fits, tf.int32), axis=1))

    context.require(
        tf.reduce_all(fits, axis=1), f'{problem}: "', first_failed_key, '" does not fit.'
    )
    return {
        key: tf.cast(tf.reshape(lists[key].values, [-1, *spec.shape]), spec.dtype)
        for key, spec in specs.items()
    }


def stored_type(dtype: tf.DType) -> tf.DType:
    """Returns which of an Example's three types holds values of `dtype`."""
    if dtype == tf.string:
        return tf.string
    return tf.float32 if dtype.is_floating else tf.int64
