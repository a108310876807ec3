"""The features of a vector of `tf.train.Example`s, with a problem for each that does not fit."""

from collections.abc import Mapping

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.kernels import features
from tfext.kernels.features import Lists
from tfext.kernels.stock.features import KINDS, MALFORMED, NO_KIND, Wanted


def lists(payloads: tf.Tensor, wanted: Mapping[str, Wanted], context: Checks) -> dict[str, Lists]:
    found = features.parse(payloads, wanted, context.native)
    for key, (kinds, _, _) in found.items():
        dtype = wanted[key].dtype
        context.require(kinds > MALFORMED, "it is not a tf.train.Example.")
        fits = (kinds <= NO_KIND) | (kinds == KINDS[dtype])
        context.require(fits, f'column "{key}" is not stored as {dtype.name}.')
    return found


def fixed(
    payloads: tf.Tensor,
    specs: Mapping[str, tf.TensorSpec],
    context: Checks,
    problem: str,
    optional: tuple[str, ...] = (),
) -> dict[str, tf.Tensor]:
    """Features of known shapes. An `optional` one that is absent is zeros or empty."""
    wanted = {
        key: Wanted(stored_type(spec.dtype), spec.shape.num_elements())
        for key, spec in specs.items()
    }
    found = features.parse(payloads, wanted, context.native)
    kinds = tf.stack([each.kinds for each in found.values()], axis=1)
    lengths = tf.stack([each.lengths for each in found.values()], axis=1)
    fits = kinds == [KINDS[each.dtype] for each in wanted.values()]
    fits &= lengths == [each.width for each in wanted.values()]
    if optional:
        fits |= (kinds > MALFORMED) & (kinds <= NO_KIND) & [key in optional for key in wanted]

    def culprits() -> tf.Tensor:
        return tf.gather(list(wanted), tf.argmin(tf.cast(fits, tf.int32), axis=1))

    context.require(tf.reduce_all(fits, axis=1), f'{problem}: "', culprits, '" does not fit.')
    return {
        key: tf.cast(tf.reshape(found[key].values, [-1, *spec.shape]), spec.dtype)
        for key, spec in specs.items()
    }


def stored_type(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64
