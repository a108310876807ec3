"""What the tests share. Importing it keeps them away from the user's cache and the network."""

import atexit
import contextlib
import functools
import gc
import importlib.util
import io
import json
import os
import re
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
main = absltest.main

# Tracing makes objects by the million, and each collection would walk all of TensorFlow's.
gc.freeze()
gc.set_threshold(50_000, 20, 100)


def _refuse_the_network(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (
        None,
        "localhost",
        "127.0.0.1",
        "::1",
    ):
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
    return Path(tempfile.mkdtemp(dir=_SCRATCH))


class TestCase(parameterized.TestCase):
    def real(self, name):
        """A path in the real data. The test is skipped where there is none."""
        if not _DATA:
            self.skipTest("needs the real data: set TFEXT_TEST_DATA")
        return _DATA / name

    def assertWithin(self, actual, expected, tolerance=0, message=""):
        self.assertEqual(np.shape(actual), np.shape(expected), message)
        actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
        self.assertLessEqual(np.abs(actual - expected).max(initial=0), tolerance, message)

    def assertSame(self, actual, expected):
        """Nested tensors or arrays are equal, bit for bit."""
        np.testing.assert_equal(*(tf.nest.map_structure(np.asarray, x) for x in (actual, expected)))

    def assertFails(self, pattern):
        """An error from the graph, or from eager ops."""
        return self.assertRaisesRegex(tf.errors.OpError, pattern)


@functools.cache
def _manuals_folder():
    import tfext
    from tfext.scripts.support import synthetic

    home = folder()
    synthetic.write_flowers(home / "flowers")
    synthetic.write_step(home / "kitti", {"train": ["0000"], "val": ["0002"]})
    shutil.copytree(home / "flowers/jpg", home / "photos/flower")
    for path in list(home.glob("photos/*/*")):
        path.with_suffix(".txt").write_text("a red flower")
    shutil.copy(vocabulary("red"), home / "vocab.txt")
    shutil.copy(tokenizer_json(), home)
    shutil.copy(sentencepiece_model(), home / "tokenizer.model")
    (home / "clip").mkdir()
    (home / "clip/preprocessor_config.json").write_text(
        '{"image_processor_type": "CLIPImageProcessor"}'
    )
    turns = [{"role": "user", "content": "a flower"}, {"role": "assistant", "content": "red"}]
    (home / "talks.jsonl").write_text(json.dumps({"messages": turns}))
    names = sorted(path.name for path in home.glob("flowers/jpg/*"))
    (home / "photos.csv").write_text("path\n" + "".join(f"flowers/jpg/{n}\n" for n in names))
    for place in ("coco/images", "voc/JPEGImages", "voc/SegmentationClass"):
        (home / place).mkdir(parents=True)
        for n in range(2):
            pixels = noise(30, 40) // 99 if "Class" in place else noise(30, 40, 3)
            (home / place / f"{n}.png").write_bytes(encode(pixels, "PNG"))
    car = {"category_id": 1, "bbox": [5, 6, 20, 10], "segmentation": [[5, 6, 25, 6, 25, 16]]}
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": 30, "width": 40} for n in range(2)],
        "annotations": [car | {"image_id": n} for n in range(2)],
        "categories": [{"id": 1, "name": "car"}],
    }
    (home / "coco/instances.json").write_text(json.dumps(coco))
    shutil.copytree(home / "coco/images", home / "yolo/images/train")
    (home / "yolo/labels/train").mkdir(parents=True)
    (home / "yolo/labels/train/0.txt").write_text("0 0.4 0.4 0.5 0.3")
    (home / "yolo/data.yaml").write_text("train: images/train\nnames: [car]")
    if importlib.util.find_spec("av"):  # The frameworks' environment does without.
        from tests.videos import write

        for name in ("run", "walk"):
            write(home / "videos" / name / "a.mp4")
    shutil.copytree(numbered_files(5, 5), home / "records")
    for name, files in {"flowers102": "flowers", "kitti_step": "kitti"}.items():
        tfext.load(name, "train", manual_dir=home / files)
    return home


class ManualTestCase(TestCase):
    """Runs in a folder with the files that the manual's examples name."""

    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(_manuals_folder()))

    def run_examples(self, markdown, page):
        """They assert what they show."""
        names = {"__name__": page}
        sourceless = mock.patch.dict(os.environ, AUTOGRAPH_STRICT_CONVERSION="0")
        with own_registry(), sourceless:
            for example in re.findall(r"```python\n(.*?)```", markdown, re.DOTALL):
                exec(compile(example, page, "exec"), names)
        return names


def own_registry():
    """Forgets the ops that are registered within it."""
    from tfext.engine import registry

    return mock.patch.dict(registry.REGISTERED)


def run_command(name, *arguments):
    """A command's output, and what it exits with."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            importlib.import_module(f"tfext.scripts.{name}").COMMAND.run(list(map(str, arguments)))
        except SystemExit as exit:
            return output.getvalue(), exit.code
    return output.getvalue(), None


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encode(pixels, format="JPEG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pillow(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def traced(function, example):
    """`function` as a graph that, like a `map`, does not know the sizes of images."""

    def spec(value):
        value = tf.convert_to_tensor(value)
        shape = [None, None, value.shape[2]] if value.shape.rank == 3 else value.shape
        return tf.TensorSpec(shape, value.dtype)

    return tf.function(function, input_signature=[{k: spec(v) for k, v in example.items()}])


def tree(files):
    root = folder()
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content or encode(noise(20, 30, 3), "PNG"))
    return root


def png_chunk(name, content):
    checksum = struct.pack(">I", zlib.crc32(name + content))
    return struct.pack(">I", len(content)) + name + content + checksum


def bounds(mask):
    """The box of an HxW mask, as xyxy."""
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def serialized(**features):
    example = tf.train.Example()
    for name, values in features.items():
        values = values if isinstance(values, list) else [values]
        kind = {bytes: "bytes_list", float: "float_list"}.get(type(values[0]) if values else int)
        getattr(example.features.feature[name], kind or "int64_list").value.extend(values)
    return example.SerializeToString(deterministic=True)


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def numbered_files(*counts, compression=""):
    """A folder of files with so many records each, whose `id`s count through."""
    root, bounds = folder(), np.cumsum([0, *counts]).tolist()
    for i in range(len(counts)):
        records = (serialized(id=id) for id in range(bounds[i], bounds[i + 1]))
        write_records(root / f"{i}.tfrecord", records, compression)
    return root


def flip_byte(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0xFF
    Path(path).write_bytes(data)


def offsets(path):
    """Of a TFRecord file's records and of their end, found without tfext."""
    data, found = Path(path).read_bytes(), [0]
    while found[-1] < len(data):
        found.append(found[-1] + 16 + struct.unpack_from("<Q", data, found[-1])[0])
    return found


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in files:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def graph_of(dataset):
    variant = tf.data.experimental.to_variant(dataset)
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1).numpy()


def rows(dataset):
    return list(dataset.as_numpy_iterator())


def start_python(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    environment = {name: value for name, value in environment.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, **pipes | options
    )


def finish(process, code=0):
    """The output and errors of a process that must end with `code`."""
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, f"exit {process.returncode}\n{output}\n{errors[-4000:]}"
    return output, errors


def python(*arguments, code=0, **options):
    return finish(start_python(*arguments, **options), code)


def vocabulary(*words):
    path = folder() / "vocab.txt"
    path.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]) + "\n")
    return str(path)


def sentencepiece_model(**options):
    import sentencepiece

    path, words = folder() / "pieces.model", ["a", "red", "flower", "blue", "car", "street", "in"]
    lines = [" ".join(np.random.default_rng(i).choice(words, 6)) for i in range(200)]
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            **{"vocab_size": 26, "hard_vocab_limit": False, "pad_id": 3, "minloglevel": 2}
            | options,
        )
    return str(path)


def tokenizer_json():
    """Byte-pair encoding with a first and a last token, as CLIP has."""
    import tokenizers

    path, tokenizer = str(folder() / "tokenizer.json"), tokenizers.ByteLevelBPETokenizer()
    lines, specials = ["a red car", "a blue flower"] * 2, ["<s>", "</s>", "<pad>"]
    tokenizer.train_from_iterator(lines, show_progress=False, special_tokens=specials)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.save(path)
    return path


@contextlib.contextmanager
def stderr_to(path):
    """Catches what TensorFlow's C++ writes too."""
    saved = os.dup(2)
    with open(path, "wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def step_downloads(form):
    """A small STEP tree, and a folder with the same data in the official archives' layout."""
    from tfext.scripts.support import synthetic
    from tfext.step import benchmarks

    root, downloads = folder(), folder()
    if form == "kitti":
        synthetic.write_step(root, {"train": ["0000"], "val": ["0002"], "test": ["0000"]})
    else:
        sequences = {"train": ["0002", "0009"], "test": ["0001"]}
        synthetic.write_step(root, sequences, benchmark=benchmarks.MOTCHALLENGE)
    images = {"kitti": "data_tracking_image_2", "mots": "MOTS"}.get(form, form)
    with zipfile.ZipFile(downloads / f"{images}.zip", "w") as archive:
        for path in root.glob("images/*/*/*"):
            split, sequence, name = path.parts[-3:]
            places = {
                "kitti": f"{'testing' if split == 'test' else 'training'}/image_02/{sequence}",
                "mots": f"MOTS/{split}/MOTS20-{sequence[2:]}/img1",
                "step_images": f"{split}/STEP-ICCV21-{sequence[2:]}",
            }
            archive.write(path, f"{places[form]}/{name}")
        archive.writestr("MOTS/train/MOTS20-05/img1/000001.jpg", b"no part of STEP")
    maps = "kitti-step" if form == "kitti" else "motchallenge-step"
    with tarfile.open(downloads / f"{maps}.tar.gz", "w:gz") as archive:
        archive.add(root / "panoptic_maps", f"{maps}/panoptic_maps")
    return root, downloads
