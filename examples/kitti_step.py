"""Trains a small Motion-DeepLab on a STEP tree, tracks with it, and scores it.

Run it again, and it resumes where it stopped.

python examples/kitti_step.py --root=FOLDER
tfext show FOLDER --split=val --predictions=predictions --output=tracks.gif
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tfext
from tfext import step

_ROOT = flags.DEFINE_string("root", "kitti", "A STEP tree, with images/ and panoptic_maps/.")
_BENCHMARK = flags.DEFINE_string("benchmark", "kitti_step", "A name, or a JSON file.")
_CHECKPOINT = flags.DEFINE_string("checkpoint", "kitti_step.keras", "Where the model is kept.")
_PREDICTIONS = flags.DEFINE_string("predictions", "predictions", "Where to write the PNGs.")
_STEPS = flags.DEFINE_integer("steps", 1200, "The length of the whole training.")
_STOP_AT = flags.DEFINE_integer("stop_at", None, "A step at which to save and stop early.")
_CROP = flags.DEFINE_integer("crop", 256, "The side of a training crop, a multiple of 32.")
_EVAL_SPLIT = flags.DEFINE_string("eval_split", "val", "The split to score.")


class Head(NamedTuple):
    """How one output of the model is trained."""

    target_key: str
    pixel_weight_key: str
    loss_weight: float  # As in DeepLab2.


HEADS = {
    "semantic": Head("semantic_gt", "semantic_loss_weight", 1.0),
    "center": Head("instance_center_gt", "center_loss_weight", 200.0),
    "offset": Head("instance_regression_gt", "regression_loss_weight", 0.01),
    "motion": Head("frame_offset_gt", "frame_regression_loss_weight", 0.01),
}

Tensors = dict[str, tf.Tensor]


def conv_block(
    x: keras.KerasTensor, filters: int, size: int = 3, strides: int = 1
) -> keras.KerasTensor:
    x = keras.layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    x = keras.layers.BatchNormalization(momentum=0.9)(x)
    return keras.layers.ReLU()(x)


def output_layer(x: keras.KerasTensor, channels: int, scale: float = 1) -> keras.KerasTensor:
    """Predicts at 1/8 of the frame's size, and upsamples. `scale` suits the targets' magnitude."""
    x = keras.layers.Conv2D(channels, 1, kernel_initializer="zeros")(x) * scale
    return keras.layers.UpSampling2D(8, interpolation="bilinear")(x)


def new_model(benchmark: step.Benchmark) -> keras.Model:
    """Returns a compiled, small U-Net with the four outputs of Motion-DeepLab."""
    keras.utils.set_random_seed(0)
    # The channels are this frame, the previous frame, and the heatmap of its centres.
    frames = keras.Input((None, None, 7))
    x = keras.layers.Rescaling(scale=[1 / 127.5] * 6 + [1], offset=[-1] * 6 + [0])(frames)

    x = conv_block(x, 24, size=4, strides=4)
    x = conv_block(x, 48, strides=2)
    skips = []
    for filters in (64, 96):
        skips.append(x)
        x = conv_block(conv_block(x, filters, strides=2), filters)
    for skip in reversed(skips):
        x = conv_block(keras.layers.concatenate([keras.layers.UpSampling2D()(x), skip]), 48)
    outputs = {
        "semantic": output_layer(x, len(benchmark.class_names)),
        "center": output_layer(x, 1, scale=0.1),
        "offset": output_layer(x, 2, scale=20),
        "motion": output_layer(x, 2, scale=20),
    }

    losses = {
        "semantic": keras.losses.SparseCategoricalCrossentropy(
            from_logits=True, ignore_class=benchmark.void_label
        ),
        "center": keras.losses.MeanSquaredError(reduction="mean_with_sample_weight"),
        "offset": keras.losses.MeanAbsoluteError(reduction="mean_with_sample_weight"),
        "motion": keras.losses.MeanAbsoluteError(reduction="mean_with_sample_weight"),
    }
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, _STEPS.value))
    model = keras.Model(frames, outputs)
    model.compile(optimizer, losses, {name: head.loss_weight for name, head in HEADS.items()})
    return model


def to_keras_batch(batch: Tensors) -> tuple[tf.Tensor, Tensors, Tensors]:
    """Returns the (inputs, targets, sample weights) that `model.fit` takes."""
    targets = {name: batch[head.target_key] for name, head in HEADS.items()}
    targets["center"] = targets["center"][..., None]
    weights = {name: batch[head.pixel_weight_key] for name, head in HEADS.items()}
    return batch["image"], targets, weights


def train(model: keras.Model, benchmark: step.Benchmark, start: int, stop: int) -> None:
    """Runs the training steps from `start` up to `stop`."""
    batches = tfext.load(
        step.Tree(_ROOT.value, "train", benchmark, two_frames=True),
        preprocess=step.train_pipeline(
            benchmark, two_frames=True, crop_size=_CROP.value, min_scale=0.8, max_scale=1.2
        ),
        shuffle=True,
        batch_size=4,
        remainder="drop",
        epochs=-1,
        start_step=start,  # Gives the same batches as a run that never stopped.
    )
    model.fit(batches.take(stop - start).map(to_keras_batch), shuffle=False, verbose=2)


def evaluate(model: keras.Model, benchmark: step.Benchmark) -> str:
    """Tracks through each sequence, writes the predicted maps, and returns a line of scores."""
    tracker = step.Tracker.of(benchmark)
    stq = step.STQ.of(benchmark)
    pq = step.PQ.of(benchmark)
    frames = step.Tree(_ROOT.value, _EVAL_SPLIT.value, benchmark, two_frames=True)
    spec = "decode|size_of('image', 'size')|pad_to_multiple(32, 127.5)"
    for frame in tfext.load(frames, preprocess=spec).as_numpy_iterator():
        height, width = frame["size"]  # Before the padding.
        sequence = frame["sequence_id"].decode()
        tracker.follow(sequence)

        centres = tracker.prev_center(frame["image"].shape)
        inputs = np.dstack([frame["image"], frame["prev_image"], centres])
        padded_outputs = model.predict_on_batch(inputs[None])
        outputs = {name: output[0, :height, :width] for name, output in padded_outputs.items()}
        ids = step.merge_panoptic(
            outputs["semantic"],
            outputs["center"],
            outputs["offset"],
            benchmark.things,
            void_label=benchmark.void_label,
            divisor=benchmark.divisor,
        )
        tracked_ids = tracker.update(ids, outputs["motion"])

        path = f"{_PREDICTIONS.value}/{sequence}/{frame['frame_id'].decode()}.png"
        step.write_panoptic_png(path, tracked_ids, benchmark)
        for metric in (stq, pq):
            metric.update_state(frame["panoptic"][:height, :width], tracked_ids, sequence)
    scores = {**stq.result(), **pq.result()}
    return ", ".join(f"{name} {scores[name]:.3f}" for name in ("STQ", "AQ", "IoU", "PQ"))


def main(_: Sequence[str]) -> None:
    benchmark = step.Benchmark.of(_BENCHMARK.value)
    resuming = os.path.exists(_CHECKPOINT.value)
    model = keras.saving.load_model(_CHECKPOINT.value) if resuming else new_model(benchmark)
    start = int(model.optimizer.iterations)
    stop = _STOP_AT.value or _STEPS.value
    if start < stop:
        train(model, benchmark, start, stop)
        model.save(_CHECKPOINT.value)
    print(f"Steps {start} to {stop}: {evaluate(model, benchmark)}")


if __name__ == "__main__":
    app.run(main)
