"""tf.data as an expert writes it: the crop fused into the decoder, in a parallel map."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import work

from contenders import common


def window(row: work.Row, shape: tf.Tensor) -> tf.Tensor:
    """The part of a photo that is seen, as (y, x, height, width)."""
    if row.training:
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            shape, tf.zeros([0, 0, 4]), min_object_covered=0, use_image_if_no_bounding_boxes=True
        )
        return tf.concat([corner[:2], size[:2]], axis=0)
    side = (tf.reduce_min(shape[:2]) * work.CROP + work.SHORT_SIDE // 2) // work.SHORT_SIDE
    return tf.concat([(shape[:2] - side) // 2, [side, side]], axis=0)


def decode(row: work.Row, jpeg: tf.Tensor) -> tf.Tensor:
    seen = window(row, tf.image.extract_jpeg_shape(jpeg))
    return tf.io.decode_and_crop_jpeg(jpeg, seen, 3, dct_method="INTEGER_ACCURATE")


def finish(row: work.Row, crop: tf.Tensor) -> dict[str, tf.Tensor]:
    image = tf.image.resize(crop, [work.CROP] * 2, antialias=row.antialias)
    if row.uint8:
        image = tf.cast(image + 0.5, tf.uint8)
    if row.training:
        image = tf.image.random_flip_left_right(image)
    return {"image": image if row.uint8 else image / 127.5 - 1}


def from_records(row: work.Row, files: work.Files, make: Callable[[tf.Tensor], Any]) -> work.Steps:
    paths = sorted(map(str, files.records(row.photos).glob("*.tfrecord")))
    records = tf.data.TFRecordDataset(paths).repeat()
    records = records.shuffle(min(1000, len(files.paths(row)))) if row.training else records
    return parsed(row, records, make)


def parsed(row: work.Row, records: tf.data.Dataset, make: Callable[[tf.Tensor], Any]) -> work.Steps:
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record: tf.Tensor) -> dict[str, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        return example | make(example["image"])

    return common.images(records.map(parse, tf.data.AUTOTUNE).batch(row.batch, True).prefetch(2))


def photos(row: work.Row, files: work.Files) -> work.Steps:
    def make(jpeg: tf.Tensor) -> dict[str, tf.Tensor]:
        return finish(row, decode(row, jpeg))

    if row.form != "memory":
        return from_records(row, files, make)
    examples = common.jpegs(row, files).map(lambda x: make(x["image"]), tf.data.AUTOTUNE)
    return common.images(examples.batch(row.batch, True).prefetch(2))


def tiny_records(row: work.Row, files: work.Files) -> work.Steps:
    features = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "values": tf.io.FixedLenFeature([4], tf.float32),
    }
    records = tf.data.TFRecordDataset(files.tiny).repeat().shuffle(10_000).batch(256, True)
    batches = records.map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE)
    return common.images(batches.prefetch(2), "values")
