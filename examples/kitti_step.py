"""Trains a small segmenter on KITTI-STEP and scores it with STQ. Run it again, and it resumes.

python examples/kitti_step.py --manual_dir=FOLDER

It predicts classes alone, so each thing class is one track and AQ stays low. A tracker would also
train on the centres and offsets in the same batches.
"""

import os
from collections.abc import Sequence

import keras
import numpy as np
from absl import app, flags

import tfext

_CHECKPOINT = flags.DEFINE_string("checkpoint", "kitti_step.keras", "Where the model is kept.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where TFDS keeps datasets.")
_MANUAL_DIR = flags.DEFINE_string("manual_dir", None, "The KITTI-STEP files.")
_STEPS = flags.DEFINE_integer("steps", 200, "The step to train up to.")
_CROP = flags.DEFINE_integer("crop", 192, "The side of a training crop.")
_EVAL_SPLIT = flags.DEFINE_string("eval_split", "validation", "What to score.")

CLASSES, THINGS, VOID = 19, (11, 13), 255


def new_model() -> keras.Model:
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Rescaling(1 / 127.5, -1),
            keras.layers.Conv2D(24, 5, strides=4, padding="same", activation="relu"),
            *(
                keras.layers.Conv2D(32, 3, padding="same", dilation_rate=d, activation="relu")
                for d in (1, 3)
            ),
            keras.layers.Conv2D(CLASSES, 1),
            keras.layers.UpSampling2D(4, interpolation="bilinear"),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=VOID)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    return model


def main(_: Sequence[str]) -> None:
    resuming = os.path.exists(_CHECKPOINT.value)
    model = keras.saving.load_model(_CHECKPOINT.value) if resuming else new_model()
    start = int(model.optimizer.iterations)
    folders = {"data_dir": _DATA_DIR.value, "manual_dir": _MANUAL_DIR.value}
    if start < _STEPS.value:
        train = tfext.load(
            "kitti_step",
            "train",
            preprocess=tfext.step.train_pipeline("kitti_step", crop_size=_CROP.value),
            as_supervised=("image", "semantic_gt", "semantic_loss_weight"),
            shuffle=True,
            batch_size=4,
            epochs=-1,
            start_step=start,
            **folders,
        )
        model.fit(train.take(_STEPS.value - start), shuffle=False, verbose=2)
        model.save(_CHECKPOINT.value)

    stq = tfext.step.STQ(CLASSES, THINGS)
    padded = tfext.step.eval_pipeline("kitti_step")
    for frame in tfext.load("kitti_step", _EVAL_SPLIT.value, preprocess=padded, **folders):
        height, width = frame["size_raw"]
        classes = np.argmax(model(frame["image"][None])[0, :height, :width], axis=-1)
        stq.update_state(
            frame["panoptic_raw"], classes * 1000 + np.isin(classes, THINGS), frame["sequence_id"]
        )
    print(
        "Steps {} to {}: STQ {STQ:.3f}, AQ {AQ:.3f}, IoU {IoU:.3f}".format(
            start, _STEPS.value, **stq.result()
        )
    )


if __name__ == "__main__":
    app.run(main)
