"""`tfds.load` as its tutorial has it, with stock ops on the decoded photos."""

import tensorflow as tf
import tensorflow_datasets as tfds
import work

from contenders import common, stock


def photos(row: work.Row, files: work.Files) -> work.Steps:
    def make(example: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        seen = tf.unstack(stock.window(row, tf.shape(example["image"])))
        return example | stock.finish(row, tf.image.crop_to_bounding_box(example["image"], *seen))

    uncached = tfds.ReadConfig(try_autocache=False)
    photos = tfds.load(
        "flowers102", split="train", data_dir=files.tfds, read_config=uncached
    ).repeat()
    return common.images(
        photos.map(make, tf.data.AUTOTUNE).batch(work.BATCH, True).prefetch(tf.data.AUTOTUNE)
    )
