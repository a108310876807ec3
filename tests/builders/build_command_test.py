"""Tests `tfext build`, and builds that other processes make and read."""

import contextlib
import json
import re
import shutil

import tensorflow_datasets as tfds
from absl.testing import absltest, parameterized

import tfext
from tests import servers, support, videos
from tests.builders.round_trip import palette_png, rotated

# Prints what plain TFDS reads of a dataset with masks, by its name and then from its folder.
_READ_WITHOUT_TFEXT = """
import json, sys
sys.modules["tfext"] = None
import tensorflow_datasets as tfds
by_name = tfds.load("scenes", split="train", data_dir=sys.argv[1], shuffle_files=True)
by_folder = tfds.builder_from_directory(sys.argv[1] + "/scenes/1.0.0").as_dataset("train")
for (row,) in map(tfds.as_numpy, (by_name, by_folder)):
    print(json.dumps({"image": row["image"].tolist(), "mask": row["mask"].tolist()}))
"""

# Runs `tfext build`, but waits for ever once the first split is written.
_BUILD_AND_WAIT = """
import sys, threading
from tests import support
from tfext.building import shards
from tfext.scripts import build
write = shards.SplitWriter.write
def write_and_wait(self, *arguments):
    write(self, *arguments)
    print("written", flush=True)
    threading.Event().wait()
shards.SplitWriter.write = write_and_wait
build.COMMAND.run(sys.argv[1:])
"""


def run_build(path, data_dir, *flags):
    return support.run_command("build", path, "--name=mine", f"--data_dir={data_dir}", *flags)


class BuildCommandTest(support.TestCase):
    def test_a_build_does_not_hide_the_folder_of_its_name(self):
        self.enter_context(contextlib.chdir(support.tree({"same_name/cat/a.png": None})))
        _, error = support.run_command("build", "same_name", "--name=same_name")
        self.assertIsNone(error)
        shutil.copy("same_name/cat/a.png", "same_name/cat/b.png")
        with self.assertRaisesRegex(ValueError, "both a folder here and a dataset that was built"):
            tfext.source("same_name")
        self.assertLen(tfext.source("./same_name"), 2)
        self.assertLen(tfext.source("same_name:*.*.*", "train"), 1)

    def test_all_splits_are_built_and_a_version_is_never_overwritten(self):
        names = ["train/cat/a.png", "train/dog/b.png", "val/dog/c.png"]
        root, data_dir = support.tree(dict.fromkeys(names)), support.folder() / "a [b]"
        output, error = run_build(root, data_dir)
        self.assertIsNone(error)
        self.assertIn("train 2, val 1", output)
        self.assertEqual([path.name for path in data_dir.iterdir()], ["mine"])
        validation = tfext.source("mine", "validation", data_dir=data_dir)
        self.assertEqual(validation.column("label").tolist(), [1])

        before = {path: path.stat().st_mtime_ns for path in data_dir.rglob("*")}
        self.assertRegex(run_build(root, data_dir)[1], "1.0.0 exists.*another --version")
        self.assertEqual({path: path.stat().st_mtime_ns for path in data_dir.rglob("*")}, before)

    @support.slow
    def test_a_new_version_from_the_last_one(self):
        data_dir = support.folder()
        (table := support.folder() / "a.csv").write_text(
            ",id\n" + "".join(f"{n},{n}\n" for n in range(9))
        )
        self.assertIsNone(run_build(table, data_dir)[1])
        self.assertIsNone(run_build("mine:1.0.0", data_dir, "--version=1.1.0", "--shuffle")[1])
        ids = [
            row["id"] for row in support.rows(tfds.load("mine", split="train", data_dir=data_dir))
        ]
        self.assertCountEqual(ids, range(9))
        self.assertNotEqual(ids, sorted(ids))
        self.assertIsNone(support.run_command("check", data_dir)[1])
        with servers.Web(data_dir) as server:
            self.assertLen(tfext.source(f"{server.url}/mine/1.0.0", "train"), 9)

    @parameterized.parameters(
        ("--name=MyPets", "lowercase"),
        ("--name=../pets", "lowercase"),
        ("--name=mnist", "another dataset"),
        ("--name=flowers102", "another dataset"),
        ("--version=1.0", "three numbers"),
    )
    def test_names_that_tfds_could_not_load(self, flag, message):
        data_dir = support.folder()
        self.assertIn(message, run_build(support.tree({"a.png": None}), data_dir, flag)[1])
        self.assertEmpty(list(data_dir.iterdir()))

    @support.slow
    def test_a_damaged_file_is_named(self):
        cut = support.encode(support.noise(64, 64, 3))[:-900] + b"\xff\xd9"
        _, error = run_build(support.tree({"a.png": None, "b.jpg": cut}), support.folder())
        self.assertRegex(error, "b.jpg.*damaged.*Fix or remove it")
        self.assertNotIn("strict=", error)

    @support.slow
    def test_videos_are_refused(self):
        videos.write((root := support.folder()) / "a.mp4")
        self.assertIn("Videos cannot be built", run_build(root, support.folder())[1])

    @support.slow
    def test_plain_tfds_reads_a_rotated_jpeg_and_a_palette_mask(self):
        pixels, ids = support.noise(6, 8, 3), support.noise(8, 6) // 16
        images, masks = (
            support.tree({"a.jpg": rotated(pixels)}),
            support.tree({"a.png": palette_png(ids)}),
        )
        data_dir = support.folder()
        self.assertIsNone(run_build(images, data_dir, "--name=scenes", f"--masks={masks}")[1])
        output, _ = support.python("-c", _READ_WITHOUT_TFEXT, data_dir)
        self.assertLen(output.splitlines(), 2)
        for row in map(json.loads, output.splitlines()):
            self.assertWithin(row["image"], support.pillow(rotated(pixels))[::-1].swapaxes(0, 1))
            self.assertWithin(row["mask"], ids[..., None])

    @support.slow
    def test_a_killed_build_leaves_nothing_that_loads(self):
        root, data_dir = support.tree({"a.png": None}), support.folder()
        flags = ["--name=mine", f"--data_dir={data_dir}"]
        process = support.start_python("-c", _BUILD_AND_WAIT, root, *flags)
        self.addCleanup(process.kill)
        self.assertEqual(process.stdout.readline(), "written\n")
        (unfinished,) = (data_dir / "mine").iterdir()
        self.assertRegex(run_build(support.tree({"a.png": b"x"}), data_dir)[1], "a.png")
        self.assertTrue(unfinished.exists(), "A running build must be left alone.")
        process.kill()
        _, log = support.finish(process, -9)
        self.assertNotIn("examples", log)  # No progress bar.

        with self.assertRaises(tfds.core.registered.DatasetNotFoundError):
            tfds.load("mine", data_dir=data_dir)
        for path in (data_dir, unfinished.parent, unfinished):
            with self.assertRaises((OSError, ValueError)):
                tfext.load(path)
        self.assertIsNone(run_build(root, data_dir)[1])
        self.assertEqual([path.name for path in (data_dir / "mine").iterdir()], ["1.0.0"])

    @support.slow
    def test_tfds_builds_the_manuals_builder(self):
        page = (support.ROOT / "docs/datasets.md").read_text(encoding="utf-8")
        (code,) = re.findall(r"(?s)```python\n(# my_flowers.py.*?)```", page)
        root = support.tree(
            {"my_flowers.py": code.encode()} | {f"photos/cat/{n}.png": None for n in range(10)}
        )
        tfds_build = ["-m", "tensorflow_datasets.scripts.cli.main", "build", "my_flowers.py"]
        _, log = support.python(*tfds_build, "--manual_dir=photos", "--data_dir=built", cwd=root)
        self.assertNotIn("examples/s", log)
        splits = tfext.source(root / "built/my_flowers/1.0.0")
        self.assertEqual({name: len(splits[name]) for name in splits}, {"train": 8, "test": 2})

    @absltest.skipUnless(servers.weed(), "needs SeaweedFS")
    @support.slow
    def test_a_bucket(self):
        root = support.tree({"cat/a.png": None})
        with servers.s3():
            self.assertIsNone(run_build(root, "s3://data/tfds")[1])
            self.assertIn("never overwritten", run_build(root, "s3://data/tfds")[1])
            source = tfext.source("mine", "train", data_dir="s3://data/tfds")
            self.assertEqual(source.class_names, ["cat"])
            self.assertLen(support.rows(tfext.load(source)), 1)


if __name__ == "__main__":
    support.main()
