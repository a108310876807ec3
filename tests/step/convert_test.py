"""Tests the conversion of STEP trees and official downloads to DeepLab2's TFRecord files."""

import contextlib
import hashlib
import json
import os
import shutil
import tarfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import kills, servers, support
from tfext import step
from tfext.scripts.support import synthetic

MAP = "image/segmentation/class/encoded"
PREV_MAP = "prev_image/segmentation/class/encoded"


def write_tree(sequences=None, **options):
    """Returns a STEP tree whose path has characters that are special in patterns."""
    root = support.folder() / "my [step] é*"
    synthetic.write_step(root, sequences or {"train": ["0000"]}, **options)
    return root


def read_records(path):
    """Yields each record of a file as a dict with the first value of each feature."""
    for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
        found = tf.train.Example.FromString(record).features.feature
        yield {
            key: getattr(value, value.WhichOneof("kind")).value[0] for key, value in found.items()
        }


def convert(root, split="train", two_frames=False, **options):
    """Converts a split, and returns the records that were written."""
    paths = step.convert_dataset(root, split, support.folder(), two_frames, **options)
    return [record for path in paths for record in read_records(path)]


def frame_keys(records):
    """Returns the (sequence, frame number) of each record."""
    return [
        (record["video/sequence_id"].decode(), int(record["video/frame_id"])) for record in records
    ]


class RecordsTest(support.TestCase):
    @parameterized.parameters(("one_frame", False), ("two_frames", True))
    def test_equals_deeplab2(self, name, two_frames):
        def as_json(key, value):
            if key.endswith("encoded"):
                return f"sha256:{hashlib.sha256(value).hexdigest()}"
            return value.decode() if isinstance(value, bytes) else value

        paths = step.convert_dataset(self.real("kitti_step"), "train", support.folder(), two_frames)
        written = {}
        for path in paths:
            written[os.path.basename(path)] = [
                {key: as_json(key, value) for key, value in record.items()}
                for record in read_records(path)
            ]
        self.assertEqual(
            written, json.loads(self.real("expected/deeplab2_records.json").read_text())[name]
        )

    def test_large_instance_ids_and_custom_classes(self):
        root = write_tree(frames=1)
        Image.new("RGB", (96, 48), (77, 3, 231)).save(root / "panoptic_maps/train/0000/000000.png")
        self.assertEqual(convert(root)[0][MAP], np.full(48 * 96, 77_999, "<i4").tobytes())

    def test_a_frame_is_its_own_previous_at_the_start_and_after_a_gap(self):
        root = write_tree({"train": ["0000", "0001"]}, frames=6)
        for path in [*root.glob("*/train/*/000000.png"), *root.glob("*/train/0000/000003.png")]:
            path.unlink()
        records = convert(root, two_frames=True)
        self.assertEqual(
            frame_keys(records)[:5],
            [("0000", 1), ("0000", 2), ("0000", 4), ("0000", 5), ("0001", 1)],
        )
        for record, previous in zip(records, [0, 0, 2, 2, 4, 4]):
            self.assertEqual(record["prev_image/encoded"], records[previous]["image/encoded"])
            self.assertEqual(record[PREV_MAP], records[previous][MAP])

    def test_a_rerun_into_the_root_replaces_the_splits_files(self):
        root = write_tree({"val": ["0002", "0006"], "test": ["0000"]})
        self.assertLen(step.convert_dataset(root, "val", root), 6)
        step.convert_dataset(root, "val", root, use_two_frames=True)
        names = sorted(name for name in os.listdir(root) if "val-" in name)
        self.assertEqual(names, ["val-00000-of-00002.tfrecord", "val-00001-of-00002.tfrecord"])
        self.assertEqual(
            frame_keys(read_records(str(root / names[1]))), [("0006", 0), ("0006", 1), ("0006", 2)]
        )
        self.assertFalse([key for key in convert(root, "test", True)[0] if "segmentation" in key])
        self.assertEqual(step.convert_dataset(root, "train", root), [])

    def test_accepts_other_formats_stray_files_and_symlinks(self):
        root = write_tree(frames=11)
        clean = convert(root)
        images = root / "images/train/0000"
        maps = root / "panoptic_maps/train/0000"
        for path in list(images.iterdir()):
            path.rename(images / f"{int(path.stem)}.png")
        for number, suffix in [(1, "JPG"), (2, "jpeg")]:
            Image.open(images / f"{number}.png").save(images / f"{number}.{suffix}")
            (images / f"{number}.png").unlink()
        Image.open(images / "3.png").convert("L").save(images / "3.png")
        Image.open(maps / "000004.png").convert("RGBA").save(maps / "000004.png")
        Image.open(maps / "000005.png").quantize(256).save(maps / "000005.png")
        for stray in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
            (images / stray).write_text("x")
        images.symlink_to(shutil.move(images, support.folder()))

        records = convert(root)
        self.assertEqual([record[MAP] for record in records], [record[MAP] for record in clean])
        self.assertEqual(
            [record["image/format"] for record in records[:4]], [b"png", b"jpg", b"jpeg", b"png"]
        )
        self.assertEqual(tf.io.decode_png(records[3]["image/encoded"]).shape, (48, 96, 3))

    @parameterized.parameters(
        ("panoptic_maps", None, "the map is missing"),
        ("panoptic_maps", Image.new("RGB", (96, 48), (1, 4, 180)), "instance id 1204 does not fit"),
        ("panoptic_maps", Image.new("RGB", (48, 96)), "its size is 96x48, but"),
        ("panoptic_maps", Image.new("L", (96, 48)), "a map must be an 8-bit colour PNG"),
        ("images", support.encode(support.noise(48, 96, 3), "PNG")[:-99], "the image is truncated"),
        ("images", support.encode(support.noise(48, 96, 3))[:-99], "the image is truncated"),
    )
    def test_a_bad_file_is_named_and_earlier_output_stays(self, kind, content, cause):
        root = write_tree()
        output = support.folder()
        step.convert_dataset(root, "train", output)
        before = {path: path.read_bytes() for path in output.iterdir()}
        path = root / kind / "train/0000/000002.png"
        path.unlink()
        if content:
            path.write_bytes(
                content if isinstance(content, bytes) else support.encode(content, "PNG")
            )
        with self.assertRaisesRegex(ValueError, f"{kind}/train/0000/000002.png: {cause}"):
            step.convert_dataset(root, "train", output, use_two_frames=True)
        self.assertEqual({path: path.read_bytes() for path in output.iterdir()}, before)

    def test_a_root_without_frames_is_refused(self):
        with self.assertRaisesRegex(ValueError, "there are no frames in it"):
            convert(support.folder())

    @parameterized.parameters("train", "test")
    def test_load_reads_them_with_the_builders_keys(self, split):
        root = write_tree({split: ["0000"]})
        records = tfext.Records(step.convert_dataset(root, split, support.folder(), True))
        built = tfext.load(
            "kitti_step/two_frames", split, data_dir=support.folder(), manual_dir=root
        )
        self.assertEqual(tfext.load(records).element_spec, built.element_spec)
        self.assertSame(support.rows(tfext.load(records)), support.rows(built))


class ReplacingTest(support.TestCase):
    @parameterized.parameters("disk", "bucket")
    @support.slow
    def test_sigkill_at_each_step_leaves_one_runs_files_or_a_refusal(self, store):
        root = write_tree({"train": ["0000"], "val": ["0002"]}, frames=2)
        earlier = support.folder()
        support.run_command("build_step_data", f"--step_root={root}", f"--output_dir={earlier}")
        command = "build_step_data", f"--step_root={root}", "--use_two_frames"

        def judge(path):
            """Returns whether all records have two frames, or none. Or it returns "refused"."""
            try:
                found = tfext.source(path)
            except ValueError as error:
                self.assertRegex(str(error), "was stopped|it is missing|no file matches")
                return "refused"
            sources = found.values() if isinstance(found, dict) else [found]
            self.assertEqual(sum(map(len, sources)), 2 if "*" in path else 4)
            files = [tfext.storage.read(file) for source in sources for file in source.facts.files]
            (has_two_frames,) = {b"prev_image/encoded" in content for content in files}
            return has_two_frames

        if store == "bucket" and not servers.weed() and not os.environ.get("CI"):
            self.skipTest("needs SeaweedFS's `weed` on the PATH")
        with servers.s3() if store == "bucket" else contextlib.nullcontext():
            output = "s3://data/step" if store == "bucket" else support.folder()
            folders = kills.kill_at_each_step(earlier, output, *command)
            # 2 markers are put, 8 files removed and 6 put, and the markers removed.
            self.assertEqual(list(map(judge, folders)), [False, *["refused"] * 17, True])
            by_pattern = {judge(f"{folder}/train-*") for folder in folders}
            self.assertEqual(by_pattern, {False, "refused", True})
            for folder in folders[::6]:
                self.assertIsNone(support.run_command(*command, f"--output_dir={folder}")[1])
                self.assertIs(judge(folder), True)
                self.assertLen(tfext.storage.children(folder, strays=True), 6)

    def test_frames_that_were_held_out_do_not_end_up_in_two_splits(self):
        root, _ = support.step_downloads("mots")
        command = "build_step_data", f"--step_root={root}", f"--output_dir={support.folder()}"
        self.assertIsNone(support.run_command(*command, "--validation=halves")[1])
        self.assertRegex(support.run_command(*command)[1], "val-00000.*Give --validation")


class DownloadsTest(support.TestCase):
    @parameterized.product(form=["kitti", "mots", "step_images"], unpacked=[False, True])
    def test_downloads_give_the_same_records_as_a_tree(self, form, unpacked):
        root, downloads = support.step_downloads(form)
        if unpacked:
            for archive in list(downloads.iterdir()):
                shutil.unpack_archive(archive, downloads)
                archive.unlink()
        for split in ("train", "val", "test"):
            self.assertEqual(convert(downloads, split, True), convert(root, split, True))

    def test_motchallenge_validation_by_name(self):
        _, downloads = support.step_downloads("mots")
        self.assertEqual(
            frame_keys(convert(downloads, "val", validation="deeplab2")),
            [("0002", n) for n in range(3)],
        )
        self.assertEqual(
            frame_keys(convert(downloads, "val", validation="halves")), [("0002", 2), ("0009", 2)]
        )

    def test_members_are_never_written_out(self):
        _, downloads = support.step_downloads("kitti")
        victim = support.folder() / "escaped"
        with tarfile.open(downloads / "kitti-step-more.tar", "w") as archive:
            for name in (str(victim), f"../../../../..{victim}"):
                archive.addfile(tarfile.TarInfo(name))
        self.assertLen(convert(downloads), 3)
        self.assertFalse(victim.exists())

    def test_a_truncated_download_is_named(self):
        _, downloads = support.step_downloads("kitti")
        os.truncate(downloads / "kitti-step.tar.gz", 300)
        with self.assertRaisesRegex(ValueError, "kitti-step.tar.gz: not a whole archive"):
            convert(downloads)


if __name__ == "__main__":
    support.main()
