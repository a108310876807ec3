"""big_vision's own RandAugment, from a checkout, after the crop that it fuses into the decoder."""

import sys
import types
from typing import Any

import tensorflow as tf
import work

from contenders import stock


def _transform(image: tf.Tensor, coefficients: Any) -> tf.Tensor:
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=[coefficients],
        output_shape=tf.shape(image)[:2],
        fill_value=0.0,
        interpolation="NEAREST",
    )[0]


def _rotate(image: tf.Tensor, radians: Any) -> tf.Tensor:
    y, x = tf.unstack(tf.cast(tf.shape(image)[:2] - 1, tf.float32) / 2)
    cos, sin = tf.cos(radians), tf.sin(radians)
    return _transform(
        image, [cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0]
    )


def _translate(image: tf.Tensor, shift: Any) -> tf.Tensor:
    return _transform(image, [1.0, 0, -shift[0], 0, 1, -shift[1], 0, 0])


# TensorFlow Addons no longer installs. These run the same op that it ran.
_warps = types.SimpleNamespace(transform=_transform, rotate=_rotate, translate=_translate)
sys.modules["tensorflow_addons"] = types.SimpleNamespace(image=_warps)  # type: ignore[assignment]


def vit(row: work.Row, files: work.Files) -> work.Steps:
    from big_vision.pp.autoaugment import distort_image_with_randaugment

    def make(jpeg: tf.Tensor) -> dict[str, tf.Tensor]:
        image = tf.cast(tf.image.resize(stock.decode(row, jpeg), [work.CROP] * 2), tf.uint8)
        image = distort_image_with_randaugment(tf.image.random_flip_left_right(image), 2, 10)
        return {"image": tf.cast(image, tf.float32) / 127.5 - 1}

    return stock.from_records(row, files, make)
