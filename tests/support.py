"""What the tests share: a base class, small input files, and ways to run commands and processes.

Importing this module points tfext's cache and TFDS's folder at a temporary one, and makes a look-up
of any host but this one fail. A test file needs only absltest, and ends in `support.main()`.
"""

import atexit
import contextlib
import gc
import importlib.util
import io
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # On import, it would ask PyPI for its version.
os.environ["AUTOGRAPH_STRICT_CONVERSION"] = "1"  # Users would get a warning of several lines.
_SCRATCH = tempfile.mkdtemp(prefix="tfext-tests-")
atexit.register(shutil.rmtree, _SCRATCH, ignore_errors=True)
os.environ["TFEXT_CACHE_DIR"] = os.path.join(_SCRATCH, "cache")
os.environ["TFDS_DATA_DIR"] = os.path.join(_SCRATCH, "tfds")

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
import tensorflow_datasets as tfds  # noqa: E402
from absl.testing import absltest, parameterized  # noqa: E402
from PIL import Image  # noqa: E402

# TFDS reads the variable once, and a test file may have imported it before this one.
tfds.core.constants.DATA_DIR = os.environ["TFDS_DATA_DIR"]

ROOT = Path(__file__).resolve().parent.parent
_DATA = os.environ.get("TFEXT_TEST_DATA") and Path(os.environ["TFEXT_TEST_DATA"]).resolve()
_LOOPBACK_HOSTS = (None, "localhost", "127.0.0.1", "::1")
main = absltest.main

# Tracing makes objects by the million, and each collection would walk all of TensorFlow's.
gc.freeze()
gc.set_threshold(50_000, 20, 100)


def _refuse_the_network(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in _LOOPBACK_HOSTS:
        raise AssertionError(f"A test tried to reach {arguments[0]}.")


sys.addaudithook(_refuse_the_network)


def slow(test):
    """Moves a test method or class from `make test` to `make test-slow`.

    It goes below any `parameterized` decorator.
    """
    test.is_slow = True
    return test


def needs_frameworks(*modules):
    """Returns a decorator that skips a test method or class unless the modules are installed."""
    are_installed = all(map(importlib.util.find_spec, modules))
    return absltest.skipUnless(are_installed, "run by make test-frameworks")


def folder():
    """Returns a new, empty folder, which is deleted when the process ends."""
    return Path(tempfile.mkdtemp(dir=_SCRATCH))


class TestCase(parameterized.TestCase):
    def real(self, name):
        """Returns a path in the real data, or skips the test if TFEXT_TEST_DATA is not set."""
        if not _DATA:
            self.skipTest("needs the real data: set TFEXT_TEST_DATA")
        return _DATA / name

    def assertWithin(self, actual, expected, tolerance=0, message=""):
        """Asserts that two arrays have one shape, and differ nowhere by more than `tolerance`."""
        self.assertEqual(np.shape(actual), np.shape(expected), message)
        actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
        self.assertLessEqual(np.abs(actual - expected).max(initial=0), tolerance, message)

    def assertSame(self, actual, expected):
        """Asserts that two structures of tensors or arrays hold exactly the same values."""
        np.testing.assert_equal(
            tf.nest.map_structure(np.asarray, actual), tf.nest.map_structure(np.asarray, expected)
        )

    def assertFails(self, pattern):
        """Like `assertRaisesRegex`, for an error from a graph or from an eager op."""
        return self.assertRaisesRegex(tf.errors.OpError, pattern)


def own_registry():
    """Returns a context that forgets the ops that are registered within it."""
    from tfext.engine import registry

    return mock.patch.dict(registry.REGISTERED)


def run_command(name, *arguments):
    """Runs `tfext NAME` in this process. Returns its output, and its exit code or None."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            importlib.import_module(f"tfext.scripts.{name}").COMMAND.run(list(map(str, arguments)))
        except SystemExit as exit:
            return output.getvalue(), exit.code
    return output.getvalue(), None


def noise(*shape, seed=0):
    """Returns random uint8 pixels."""
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encode(pixels, format="JPEG", **options):
    """Returns an image file's bytes for an array or a PIL image. `options` are Pillow's."""
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pillow(data, mode="RGB"):
    """Decodes an image file with Pillow, as the reference for tfext's decoders."""
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def traced(function, example):
    """Returns `function` as a graph that, like a `map`, does not know the sizes of images."""

    def spec(value):
        value = tf.convert_to_tensor(value)
        shape = [None, None, value.shape[2]] if value.shape.rank == 3 else value.shape
        return tf.TensorSpec(shape, value.dtype)

    specs = {key: spec(value) for key, value in example.items()}
    return tf.function(function, input_signature=[specs])


def tree(files):
    """Returns a new folder with these {name: bytes}. None or b"" stands for a 20x30 PNG."""
    root = folder()
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content or encode(noise(20, 30, 3), "PNG"))
    return root


def png_chunk(name, content):
    """Returns a chunk of a PNG file, with its length and checksum."""
    checksum = struct.pack(">I", zlib.crc32(name + content))
    return struct.pack(">I", len(content)) + name + content + checksum


def bounds(mask):
    """Returns the box of an HxW mask, as xyxy."""
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def serialized(**features):
    """Returns a serialized `tf.train.Example`. Each feature is a value or a list of them."""
    example = tf.train.Example()
    for name, values in features.items():
        values = values if isinstance(values, list) else [values]
        feature = example.features.feature[name]
        value_type = type(values[0]) if values else int
        if value_type is bytes:
            feature.bytes_list.value.extend(values)
        elif value_type is float:
            feature.float_list.value.extend(values)
        else:
            feature.int64_list.value.extend(values)
    return example.SerializeToString(deterministic=True)


def write_records(path, records, compression=""):
    """Writes a TFRecord file with TensorFlow's own writer, and returns its path."""
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def numbered_files(*counts, compression=""):
    """Returns a folder of TFRecord files with so many records each, whose `id`s run from 0."""
    root = folder()
    first_id = 0
    for number, count in enumerate(counts):
        records = (serialized(id=id) for id in range(first_id, first_id + count))
        write_records(root / f"{number}.tfrecord", records, compression)
        first_id += count
    return root


def flip_byte(path, offset):
    """Damages a file by inverting one byte."""
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0xFF
    Path(path).write_bytes(data)


def offsets(path):
    """Returns where each record of a TFRecord file starts, and the file's end, without tfext."""
    data = Path(path).read_bytes()
    frame_bytes = 16  # The length, and two checksums.
    starts = [0]
    while starts[-1] < len(data):
        (length,) = struct.unpack_from("<Q", data, starts[-1])
        starts.append(starts[-1] + frame_bytes + length)
    return starts


def write_tar(path, files, mode="w"):
    """Writes a tar of (name, bytes) pairs, and returns its path."""
    with tarfile.open(path, mode) as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def graph_of(dataset):
    """Returns a dataset's serialized graph, in which to look for an op's name."""
    variant = tf.data.experimental.to_variant(dataset)
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1).numpy()


def rows(dataset):
    """Returns all of a dataset's elements, as NumPy values."""
    return list(dataset.as_numpy_iterator())


def start_python(*arguments, **options):
    """Starts Python with this checkout on its path. `env` adds variables, or with None unsets."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    environment = {name: value for name, value in environment.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, **pipes | options
    )


def finish(process, code=0):
    """Waits for a process, asserts that it ends with `code`, and returns (stdout, stderr)."""
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, f"exit {process.returncode}\n{output}\n{errors[-4000:]}"
    return output, errors


def python(*arguments, code=0, **options):
    """Runs Python to its end, as `start_python` and `finish` do."""
    return finish(start_python(*arguments, **options), code)


def vocabulary(*words):
    """Returns the path of a BERT vocabulary, in which the words have the ids from 5 on."""
    path = folder() / "vocab.txt"
    path.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]) + "\n")
    return str(path)


def sentencepiece_model(**options):
    """Trains a tiny SentencePiece model, and returns its path. `options` are the trainer's."""
    import sentencepiece

    path = folder() / "pieces.model"
    words = ["a", "red", "flower", "blue", "car", "street", "in"]
    lines = [" ".join(np.random.default_rng(i).choice(words, 6)) for i in range(200)]
    defaults = {"vocab_size": 26, "hard_vocab_limit": False, "pad_id": 3, "minloglevel": 2}
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=file, **(defaults | options)
        )
    return str(path)


def tokenizer_json():
    """Returns the path of a tiny byte-pair tokenizer that adds a first and a last token."""
    import tokenizers

    path = str(folder() / "tokenizer.json")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    lines = ["a red car", "a blue flower"] * 2
    specials = ["<s>", "</s>", "<pad>"]
    tokenizer.train_from_iterator(lines, show_progress=False, special_tokens=specials)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.save(path)
    return path


@contextlib.contextmanager
def stderr_to(path):
    """Redirects stderr to a file, including what TensorFlow's C++ writes."""
    saved = os.dup(2)
    with open(path, "wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def step_downloads(form):
    """Returns a small STEP tree, and a folder with the same data in the official archives.

    `form` names the archive of the images: "kitti", "mots" or "step_images".
    """
    from tfext.scripts.support import synthetic
    from tfext.step import benchmarks

    root = folder()
    downloads = folder()
    if form == "kitti":
        synthetic.write_step(root, {"train": ["0000"], "val": ["0002"], "test": ["0000"]})
    else:
        sequences = {"train": ["0002", "0009"], "test": ["0001"]}
        synthetic.write_step(root, sequences, benchmark=benchmarks.MOTCHALLENGE)
    images = {"kitti": "data_tracking_image_2", "mots": "MOTS"}.get(form, form)
    with zipfile.ZipFile(downloads / f"{images}.zip", "w") as archive:
        for path in root.glob("images/*/*/*"):
            split, sequence, name = path.parts[-3:]
            member_folders = {
                "kitti": f"{'testing' if split == 'test' else 'training'}/image_02/{sequence}",
                "mots": f"MOTS/{split}/MOTS20-{sequence[2:]}/img1",
                "step_images": f"{split}/STEP-ICCV21-{sequence[2:]}",
            }
            archive.write(path, f"{member_folders[form]}/{name}")
        archive.writestr("MOTS/train/MOTS20-05/img1/000001.jpg", b"no part of STEP")
    maps = "kitti-step" if form == "kitti" else "motchallenge-step"
    with tarfile.open(downloads / f"{maps}.tar.gz", "w:gz") as archive:
        archive.add(root / "panoptic_maps", f"{maps}/panoptic_maps")
    return root, downloads
