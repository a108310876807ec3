"""Decoding from memory and emitting outputs of the right size in stock ops, and nothing else."""

import tensorflow as tf
import work

from contenders import common, stock

# Each output's channels and dtype, beyond the image's.
_TARGETS = [(1, tf.int32)] * 2 + [(1, tf.bool), (2, tf.float32)] + [(1, tf.float32)] * 4
_MOTION_TARGETS = [(2, tf.float32), (1, tf.float32)]


def flowers(row: work.Row, files: work.Files) -> work.Steps:
    def make(jpeg: tf.Tensor) -> dict[str, tf.Tensor]:
        value = tf.cast(stock.decode(row, jpeg)[0, 0, 0], tf.uint8 if row.uint8 else tf.float32)
        return {"image": tf.fill([work.CROP, work.CROP, 3], value)}

    return _batches([path.read_bytes() for path in files.photos.iterdir()], make, work.BATCH)


def step_training(row: work.Row, files: work.Files) -> work.Steps:
    def make(pngs: tf.Tensor) -> dict[str, tf.Tensor]:
        value = sum(tf.io.decode_png(png)[0, 0, 0] for png in tf.unstack(pngs))
        kinds = [
            (7 if row.two_frames else 3, tf.float32),
            *_TARGETS,
            *_MOTION_TARGETS * row.two_frames,
        ]
        outputs = [
            tf.fill([385, 1249, channels], tf.cast(value, dtype)) for channels, dtype in kinds
        ]
        return {"image": outputs[0], "targets": tuple(outputs[1:])}

    frames = [path.read_bytes() for path in sorted(files.step_tree.glob("images/train/*/*"))]
    return _batches(list(zip(*[frames, frames[1:]][: 1 + row.two_frames])), make, work.STEP_BATCH)


def _batches(encoded: list, make: object, size: int) -> work.Steps:
    examples = tf.data.Dataset.from_tensor_slices(encoded).repeat().map(make, tf.data.AUTOTUNE)
    return common.images(examples.batch(size, True).prefetch(2))
