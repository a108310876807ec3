"""What an EXIF orientation, from 1 to 8, says of how the stored pixels lie."""

import tensorflow as tf

# By EXIF orientation: the orientation that also transposes the upright image. Index 0 is unused.
TRANSPOSED_ORIENTATIONS = [0, 5, 8, 7, 6, 1, 4, 3, 2]


def is_transposed(orientation: tf.Tensor) -> tf.Tensor:
    """Tells whether an EXIF orientation swaps the stored rows and columns."""
    return orientation > 4


def reversed_axes(orientation: tf.Tensor) -> tf.Tensor:
    """Tells, for an EXIF orientation, whether the upright y and x run against the stored axes."""
    first_four = [[False, False], [False, True], [True, True], [True, False]]
    return tf.gather(first_four + first_four, orientation - 1)


def swap_if(flag: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """Turns (y, x) into (x, y) if `flag` is true. A size stays known while tracing where it can."""
    known_pairs, known_flag = tf.get_static_value(pairs), tf.get_static_value(flag)
    if known_pairs is not None:
        swapped = known_pairs[..., ::-1]
        if known_flag is not None or (known_pairs == swapped).all():
            return tf.constant(swapped) if known_flag else pairs
    return tf.where(flag, tf.reverse(pairs, [-1]), pairs)
