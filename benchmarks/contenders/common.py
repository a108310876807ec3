"""The parts of a row that are the same for every contender that runs on TensorFlow."""

import hashlib
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import work
from PIL import Image

import tfext


def images(batches: tf.data.Dataset, key: str = "image") -> work.Steps:
    return ((len(batch[key]), batch[key]) for batch in batches)


def jpegs(row: work.Row, files: work.Files) -> tf.data.Dataset:
    contents = [Path(path).read_bytes() for path in files.paths(row)]
    return tf.data.Dataset.from_tensor_slices({"image": contents}).repeat()


def tokens(tokenize: Callable[[tf.Tensor], tf.Tensor], files: work.Files) -> work.Steps:
    captions = tf.data.Dataset.from_tensor_slices(files.captions()).repeat()
    return ((len(batch), batch) for batch in captions.map(tokenize, tf.data.AUTOTUNE).batch(256))


def conversions(convert: Callable[[str], Any], files: work.Files) -> work.Steps:
    frames = len(list(files.step_tree.glob("images/train/*/*")))
    for turn in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            convert(folder)
            yield frames, None if turn else _digests(sorted(map(str, Path(folder).glob("train-*"))))


def scores(metric: Callable[[], Any], files: work.Files) -> work.Steps:
    """Each frame is predicted by the map before it."""
    paths = sorted(files.step_tree.glob("panoptic_maps/train/*/*"))
    maps = [
        tf.constant(np.asarray(Image.open(path), np.int32) @ [1000, 256, 1], tf.int32)
        for path in paths
    ]
    while True:
        stq = metric()
        for path, truth, prediction in zip(paths[1:], maps[1:], maps):
            stq.update_state(truth, prediction, path.parent.name)
        yield len(maps) - 1, np.float64(stq.result()["STQ"])


def merges(merge: Callable[..., tf.Tensor], files: work.Files) -> work.Steps:
    """The outputs of a perfect model, with logits for its classes."""
    outputs = []
    for path in sorted(files.step_tree.glob("panoptic_maps/train/0001/*"))[:4]:
        targets = tfext.ops.PanopticTargets((11, 13))(
            {"panoptic": tfext.step.read_panoptic_png(path)}
        )
        heads = targets["instance_center_gt"][..., None], targets["instance_regression_gt"]
        outputs.append((tf.one_hot(targets["semantic_gt"], 19), *heads))
    return ((1, merge(*each).numpy()) for each in itertools.cycle(outputs))


def _digests(paths: list[str]) -> list[str]:
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(paths).as_numpy_iterator())
    return [hashlib.sha256(e.SerializeToString(deterministic=True)).hexdigest() for e in examples]
