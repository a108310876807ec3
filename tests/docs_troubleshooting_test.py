"""Provokes each error that docs/troubleshooting.md quotes, and tries the fix that it gives."""

import os
import re
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import manual, support
from tfext.common import forking
from tfext.kernels import library
from tfext.sources.video import ffmpeg
from tfext.storage import curl

PHOTOS, YOLO = "samples/photos", "samples/yolo"
IMAGE = support.noise(20, 30, 3)


def first(source, split=None, **options):
    return next(iter(tfext.load(source, split, **options)))


def run(spec, source=PHOTOS, **options):
    return first(source, preprocess=spec, **options)


def damaged():
    path = Path(PHOTOS, "daisy/000.jpg")
    path.write_bytes(path.read_bytes()[:2000])
    return PHOTOS


def decode_beside_macos_metadata(pattern):
    root = support.tree({"a/._0.jpg": b"\0\5\x16\7" + bytes(99), "a/0.jpg": support.encode(IMAGE)})
    files = tf.data.Dataset.list_files(f"{root}/{pattern}").map(tf.io.read_file)
    return list(files.map(tfext.pipeline("decode")))


def without_a_caption():
    Path("samples/captions/003.txt").unlink(missing_ok=True)
    return "samples/captions"


def flip_batches(**options):
    return tf.data.Dataset.from_tensors(IMAGE).batch(2).map(tfext.pipeline("flip_lr", **options))


def flip_with_numpy(example, rng=None):
    return {**example, "image": np.fliplr(example["image"])}


def fit(**options):
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    train = tfext.load(tfext.source(PHOTOS)[:2], preprocess="decode|resize(8)", **options)
    model.fit(train, shuffle=False, verbose=0)


def without(module, function):
    with mock.patch.dict(sys.modules, {module: None}):
        getattr(function, "__wrapped__", function)()


def load_after_a_fork():
    with mock.patch.object(forking._history, "forked_after_load", True):
        tfext.load(PHOTOS)


# The words of a message, a mistake that gives it, and where a test can apply it, the page's fix.
CASES = [
    ("Videos need PyAV", lambda: without("av", ffmpeg.import_av), None),
    ("A URL needs pycurl", lambda: without("pycurl", curl._import_pycurl), None),
    ("is neither a path that exists nor a TFDS dataset", lambda: first("photos"), None),
    (
        "it has no split",
        lambda: first(PHOTOS, "train"),
        lambda: tfext.source(PHOTOS).train_test_split(0.2),
    ),
    (
        "'dict' object has no attribute",
        lambda: tfext.load(YOLO).take(1),
        lambda: tfext.load(YOLO, "train").take(1),
    ),
    ("is truncated or damaged", lambda: first(damaged()), lambda: first(PHOTOS, on_error="skip")),
    (
        "is macOS metadata",
        lambda: decode_beside_macos_metadata("*/*.jpg"),
        lambda: decode_beside_macos_metadata("*/[!.]*.jpg"),
    ),
    (
        "it has no .txt",
        lambda: first(without_a_caption()),
        lambda: tfext.Folder(without_a_caption(), unpaired="drop"),
    ),
    ("Cannot read the step", lambda: run("decode|resize(size)"), None),
    ("There is no op", lambda: run("decode|center_crop(8)"), None),
    ("is still encoded", lambda: run("resize(8)"), lambda: run("decode|resize(8)")),
    (
        "there is no image",
        lambda: tfext.pipeline("resize(8)")({"photo": IMAGE}),
        lambda: tfext.pipeline("rename('photo', 'image')|resize(8)")({"photo": IMAGE}),
    ),
    (
        "smaller than the crop",
        lambda: run("decode|central_crop(224)"),
        lambda: run("decode|pad_to(224)|central_crop(224)"),
    ),
    (
        "so it cannot be batched",
        lambda: run("decode|resize(8)", YOLO, split="train", batch_size=8),
        lambda: run("decode|resize(8)|pad_objects(100)", YOLO, split="train", batch_size=8),
    ),
    (
        "takes pixel values from 0 to 255",
        lambda: run("decode|normalize|color_jitter(0.4)"),
        lambda: run("decode|color_jitter(0.4)|normalize"),
    ),
    (
        'would leave "depth" behind',
        lambda: tfext.pipeline("flip_lr")({"image": IMAGE, "depth": IMAGE[..., 0]}),
        lambda: tfext.pipeline("flip_lr", roles={"depth": tfext.roles.Mask(fill=0)})(
            {"image": IMAGE, "depth": IMAGE[..., 0]}
        ),
    ),
    ("could be a batch or a clip", flip_batches, lambda: flip_batches(batched=True)),
    (
        "Cannot convert a symbolic tf.Tensor",
        lambda: run(["decode", flip_with_numpy]),
        lambda: run(["decode", tfext.numpy_step(flip_with_numpy)]),
    ),
    (
        "doesn't match the expected structure",
        lambda: fit(batch_size=2),
        lambda: fit(batch_size=2, as_supervised=True),
    ),
    ("Invalid input shape for input", lambda: fit(as_supervised=True), None),
    ("has no attribute 'class_names'", lambda: tfext.load(PHOTOS).prefetch(1).class_names, None),
    ("do not survive a fork", load_after_a_fork, None),
]
STOCK_WARNING = "tfext runs on stock TensorFlow ops"


class TroubleshootingTest(manual.SamplesTestCase):
    def test_every_quoted_message_is_tested(self):
        headings = re.findall(r"(?m)^### `.*", manual.read("docs/troubleshooting.md"))
        quoted = re.findall("`(.*?)`", " ".join(headings))
        self.assertCountEqual(quoted, [STOCK_WARNING, *(words for words, _, _ in CASES)])

    @parameterized.parameters(CASES)
    @support.slow
    def test_message_and_fix(self, words, mistake, fix):
        with self.assertRaisesRegex(Exception, re.escape(words)):
            mistake()
        if fix:
            fix()

    def test_the_warning_about_missing_kernels(self):
        self.enter_context(mock.patch.dict(os.environ, TFEXT_KERNELS="missing.so"))
        with self.assertWarnsRegex(RuntimeWarning, STOCK_WARNING):
            library._load.__wrapped__()


if __name__ == "__main__":
    support.main()
