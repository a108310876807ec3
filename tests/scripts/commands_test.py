"""Tests the `tfext` commands: their output, their files and their error messages."""

import os
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.scripts.main import COMMANDS
from tfext.scripts.support import synthetic
from tfext.step.benchmarks import COLOURS

run = support.run_command


def write_street(**options):
    root = support.folder()
    synthetic.write_step(root, {"train": ["0000", "0001"]}, **options)
    return root


def write_flowers():
    root = support.folder()
    synthetic.write_flowers(root, counts=(5, 0, 0))
    return root


class CommandLineTest(support.TestCase):
    def test_help_needs_no_tensorflow(self):
        program = (
            "import sys; sys.modules['tensorflow'] = None; from tfext.scripts import main\n"
            "for name in [[], *zip(main.COMMANDS)]: sys.argv[1:] = [*name, '--help']; main.main()"
        )
        output, _ = support.python("-c", program)
        for expected in (*(f"usage: tfext {name}" for name in COMMANDS), "--step_root", "--split"):
            self.assertIn(expected, output)

    @support.slow
    def test_a_mistake_is_one_line_without_noise(self):
        arguments = (
            "-m",
            "tfext.scripts.show",
            write_flowers() / "jpg",
            "--preprocess=decode|central_crop(999)",
        )
        _, errors = support.python(*arguments, code=1, env={"TF_CPP_MIN_LOG_LEVEL": None})
        self.assertRegex(
            errors, r'^tfext show: \S+image_00001.jpg: central_crop\(999\): "image" is .*\n$'
        )

    @parameterized.parameters(
        (["stq", "--truht=x"], "Unknown command line flag 'truht'"),
        (["build_step_data", "--step_root=x"], "--output_dir"),
        (["show"], "expected DATASET"),
        (["show", "./absent"], "absent: no file matches"),
    )
    def test_bad_arguments_are_named(self, arguments, message):
        self.assertIn(message, run(*arguments)[1])

    def test_a_full_disk_is_one_line_and_loses_nothing(self):
        root = write_flowers()
        disk_full = tf.errors.ResourceExhaustedError(None, None, "No space left")
        sheet = root / "sheet.png"
        sheet.write_bytes(b"earlier")
        with mock.patch.object(os, "replace", side_effect=OSError("No space left")):
            _, message = run("show", root / "jpg", f"--output={sheet}")
        self.assertEqual((message, sheet.read_bytes()), ("tfext show: No space left", b"earlier"))
        with mock.patch.object(tf.io.TFRecordWriter, "write", side_effect=disk_full):
            _, message = run("show", "flowers102", f"--manual_dir={root}", f"--data_dir={root}")
        self.assertEqual(message, "tfext show: No space left")

    @support.slow
    def test_demo(self):
        sheet = support.folder() / "sheet.png"
        output, code = run("demo", f"--output={sheet}")
        self.assertRegex(
            output, r"(?s)synthetic.*native C kernel.*\(8, 224, 224, 3\).*examples a second"
        )
        self.assertEqual((code, Image.open(sheet).width), (None, 1200))

    def test_convert_then_show(self):
        root = write_street()
        output, _ = run(
            "build_step_data", f"--step_root={root}", f"--output_dir={root}", "--use_two_frames"
        )
        self.assertRegex(output, "train: 6 files.*\nval: no frames")
        spec = "--preprocess=decode|value_range|panoptic_targets([11, 13])"
        self.assertIsNone(run("show", root / "train-*", spec, f"--output={root / 'sheet.png'}")[1])
        sky = 0.4 * np.array([135, 206, 250]) + 0.6 * np.array(COLOURS["sky"])
        self.assertWithin(Image.open(root / "sheet.png").getpixel((100, 10)), sky, 6)

    @support.slow
    def test_show_predictions_clips_views_and_mixed_batches(self):
        root = write_street()
        photos = support.tree({"cat/a.png": None, "dog/b.png": None})
        maps = root / "panoptic_maps/train"
        gif = root / "a.gif"
        sheet = root / "a.png"
        run(
            "show",
            root,
            f"--predictions={maps}",
            "--sequence=0001",
            "--width=300",
            f"--output={gif}",
        )
        self.assertEqual((Image.open(gif).n_frames, Image.open(gif).width), (3, 300))
        truth, predicted = (Image.open(gif).convert("RGB").getpixel((x, 8)) for x in (20, 167))
        self.assertWithin(truth, predicted, 9)
        run("show", maps, f"--output={sheet}")
        self.assertWithin(
            Image.open(sheet).getpixel((99, 9)), 64 + 0.6 * np.array(COLOURS["sky"]), 1
        )
        for arguments in [
            (root, "--clip=2"),
            (photos, "--preprocess=views(a=(3, 'resize(9)'))"),
            (photos, "--preprocess=decode|resize(9)|onehot(2, 'label', 'labels')|mixup"),
        ]:
            self.assertIn("Drew 2", run("show", *arguments, f"--output={sheet}")[0])

    def test_stq(self):
        truth = write_street() / "panoptic_maps/train"
        predictions = shutil.copytree(truth, support.folder() / "predictions")
        flags = f"--truth={truth}", f"--predictions={predictions}"
        self.assertRegex(run("stq", *flags)[0], r"\nall +6( +1.000000){3}\n")
        (predictions / "0001/000002.png").unlink()
        self.assertIn("0001/000002.png: there is no prediction", run("stq", *flags)[1])

    @support.slow
    def test_bench(self):
        output, _ = run(
            "bench", write_flowers() / "jpg", "--preprocess=decode|resize(8)", "--seconds=0.05"
        )
        self.assertRegex(output, r"(?s)read\n.*decode\n.*resize\(8\)\n.*batch\n\nThe bottleneck is")


class PreprocessTest(support.TestCase):
    @support.slow
    def test_shards_store_what_load_gives(self):
        folder = write_flowers() / "jpg"
        output = support.folder()
        spec = "decode|resize_small(20)|resize(3, outkey='tiny')|value_range(key='tiny')"
        arguments = folder, f"--preprocess={spec}", f"--output_dir={output}"
        run("preprocess", *arguments, "--num_shards=2", "--shard_id=1")
        with self.assertRaisesRegex(ValueError, "only 1 of the 2 files"):
            tfext.load(output)
        run("preprocess", *arguments, "--num_shards=2", "--shard_id=0")
        expected = tfext.load(tfext.Folder(folder), preprocess=spec)
        self.assertEqual(tfext.load(output).element_spec, expected.element_spec)
        self.assertSame(support.rows(tfext.load(output)), support.rows(expected))
        run("preprocess", *arguments)
        index, *others = sorted(os.listdir(output))
        self.assertEqual(others, ["part-00000-of-00001.tfrecord", "schema.json", "tfext.json"])
        self.assertEndsWith(index, ".index")
        self.assertIn(
            "would be overwritten", run("preprocess", output, f"--output_dir={output}")[1]
        )

    def test_compressed_records_become_seekable(self):
        output = support.folder()
        run(
            "preprocess", support.numbered_files(3, 4, compression="GZIP"), f"--output_dir={output}"
        )
        self.assertEqual([row["id"][0] for row in tfext.load(str(output), sampler=[6, 0])], [6, 0])


class CheckTest(support.TestCase):
    def assertReports(self, path, *names):
        """Asserts that `tfext check` finds exactly one problem for each of the names."""
        output, code = run("check", path)
        self.assertEqual(code, 1 if names else None, output)
        self.assertRegex(output, f" {len(names)} problems?\n$")
        for name in names:
            self.assertIn(name, output)

    def test_a_step_tree(self):
        root = write_street()
        self.assertReports(root)
        os.truncate(root / "images/train/0000/000001.png", 999)
        (root / "panoptic_maps/train/0001/000000.png").unlink()
        (root / "images/train/0001/000002.png").unlink()
        self.assertReports(
            root,
            "000001.png: the image is trunc",
            "000000.png: the map is",
            "000002.png: the image is",
        )

    def test_flowers_as_a_build_a_folder_and_plain_images(self):
        root = write_flowers()
        built = support.folder()
        tfext.load("flowers102", data_dir=built, manual_dir=root)
        (shard,) = built.rglob("*.tfrecord*")
        for record in (1, 3):
            support.flip_byte(shard, support.offsets(shard)[record] + 99)
        self.assertReports(built, "record 1 is corrupt", "record 3 is corrupt")
        for number in (2, 5):
            os.truncate(root / f"jpg/image_0000{number}.jpg", 999)
        self.assertReports(root / "jpg", "image_00002.jpg", "image_00005.jpg")
        (root / "segmim/segmim_00001.jpg").unlink()
        self.assertReports(root, "image_00002.jpg", "image_00005.jpg", "segmim_00001.jpg")

    def test_record_files(self):
        root = support.numbered_files(3, 3, 3)
        os.truncate(root / "0.tfrecord", 40)
        support.flip_byte(root / "2.tfrecord", -6)
        self.assertReports(
            root, "0.tfrecord: the file is truncated", "2.tfrecord, record 2 is corrupt"
        )


if __name__ == "__main__":
    support.main()
