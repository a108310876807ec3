"""Trains a small Motion-DeepLab on a STEP tree, tracks with it, and scores it. It resumes.

python examples/kitti_step.py --root=FOLDER
tfext show FOLDER --split=val --predictions=predictions --output=tracks.gif
"""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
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
_EVAL_SPLIT = flags.DEFINE_string("eval_split", "val", "What to score.")

# For each head: its target, the weights of its pixels, and the weight of its loss in DeepLab2.
HEADS: dict[str, Any] = {
    "semantic": ("semantic_gt", "semantic_loss_weight", 1.0),
    "center": ("instance_center_gt", "center_loss_weight", 200.0),
    "offset": ("instance_regression_gt", "regression_loss_weight", 0.01),
    "motion": ("frame_offset_gt", "frame_regression_loss_weight", 0.01),
}


def new_model(benchmark: step.Benchmark) -> keras.Model:
    def block(x: Any, filters: int, size: int = 3, strides: int = 1) -> Any:
        x = keras.layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
        return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))

    def head(x: Any, channels: int, scale: float = 1) -> Any:
        x = keras.layers.Conv2D(channels, 1, kernel_initializer="zeros")(x) * scale
        return keras.layers.UpSampling2D(8, interpolation="bilinear")(x)

    keras.utils.set_random_seed(0)
    frames = keras.Input((None, None, 7))  # This frame, the one before, and that one's centres.
    x = keras.layers.Rescaling([1 / 127.5] * 6 + [1], [-1] * 6 + [0])(frames)
    levels = [block(block(x, 24, 4, 4), 48, 3, 2)]
    for filters in (64, 96):
        levels.append(block(block(levels[-1], filters, 3, 2), filters))
    x = levels.pop()
    for level in reversed(levels):
        x = block(keras.layers.concatenate([keras.layers.UpSampling2D()(x), level]), 48)
    heads = [head(x, len(benchmark.class_names)), head(x, 1, 0.1), head(x, 2, 20), head(x, 2, 20)]

    model, mean = keras.Model(frames, dict(zip(HEADS, heads))), "mean_with_sample_weight"
    losses = [
        keras.losses.SparseCategoricalCrossentropy(True, benchmark.void_label),
        keras.losses.MeanSquaredError(mean),
        *[keras.losses.MeanAbsoluteError(mean)] * 2,
    ]
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, _STEPS.value))
    model.compile(optimizer, dict(zip(HEADS, losses)), {k: v[2] for k, v in HEADS.items()})
    return model


def for_keras(batch: dict[str, Any]) -> tuple[Any, ...]:
    targets, weights = ({name: batch[keys[i]] for name, keys in HEADS.items()} for i in (0, 1))
    return batch["image"], targets | {"center": targets["center"][..., None]}, weights


def evaluate(model: keras.Model, benchmark: step.Benchmark) -> dict[str, Any]:
    stq, pq, tracker = step.STQ.of(benchmark), step.PQ.of(benchmark), step.Tracker.of(benchmark)
    ids: dict[str, Any] = {"void_label": benchmark.void_label, "divisor": benchmark.divisor}
    frames = step.Tree(_ROOT.value, _EVAL_SPLIT.value, benchmark, two_frames=True)
    spec = "decode|size_of('image', 'size')|pad_to_multiple(32, 127.5)"
    for frame in tfext.load(frames, preprocess=spec).as_numpy_iterator():
        (height, width), sequence = frame["size"], frame["sequence_id"].decode()
        tracker.follow(sequence)
        centres = tracker.prev_center(frame["image"].shape)
        inputs = np.dstack([frame["image"], frame["prev_image"], centres])[None]
        outputs = {k: v[0, :height, :width] for k, v in model.predict_on_batch(inputs).items()}
        heads = outputs["semantic"], outputs["center"], outputs["offset"]
        merged = step.merge_panoptic(*heads, benchmark.things, **ids)
        tracked = tracker.update(merged, outputs["motion"])
        name = f"{_PREDICTIONS.value}/{sequence}/{frame['frame_id'].decode()}.png"
        step.write_panoptic_png(name, tracked, benchmark)
        for metric in (stq, pq):
            metric.update_state(frame["panoptic"][:height, :width], tracked, sequence)
    return stq.result() | pq.result()


def main(_: Sequence[str]) -> None:
    benchmark, resuming = step.Benchmark.of(_BENCHMARK.value), os.path.exists(_CHECKPOINT.value)
    model = keras.saving.load_model(_CHECKPOINT.value) if resuming else new_model(benchmark)
    start, stop = int(model.optimizer.iterations), _STOP_AT.value or _STEPS.value
    if start < stop:
        train = tfext.load(
            step.Tree(_ROOT.value, "train", benchmark, two_frames=True),
            preprocess=step.train_pipeline(
                benchmark, two_frames=True, crop_size=_CROP.value, min_scale=0.8, max_scale=1.2
            ),
            shuffle=True,
            batch_size=4,
            remainder="drop",
            epochs=-1,
            start_step=start,
        )
        model.fit(train.take(stop - start).map(for_keras), shuffle=False, verbose=2)
        model.save(_CHECKPOINT.value)
    scores = "STQ {STQ:.3f}, AQ {AQ:.3f}, IoU {IoU:.3f}, PQ {PQ:.3f}"
    print(f"Steps {start} to {stop}: {scores.format(**evaluate(model, benchmark))}")


if __name__ == "__main__":
    app.run(main)
