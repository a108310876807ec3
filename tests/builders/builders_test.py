"""Tests the three TFDS builders, on folders, on archives and with downloads from a local server."""

import contextlib
import dataclasses
import functools
import hashlib
import http.server
import shutil
import tarfile
import threading
from unittest import mock

import numpy as np
import tensorflow_datasets as tfds
from absl.testing import parameterized
from PIL import Image
from tfext.builders.flowers102 import flowers102_dataset_builder

import tfext
from tests import support
from tfext import builders
from tfext.flowers102.photos import BACKGROUND, flower_mask
from tfext.scripts.support import synthetic
from tfext.step import benchmarks

TFDS_BUILD = ("-m", "tensorflow_datasets.scripts.cli.main", "build")


def build(name, manual_dir=None, **options):
    """Builds a dataset in a new folder, and returns its builder."""
    builder = tfds.builder(name, data_dir=support.folder())
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(manual_dir=manual_dir, **options)
    )
    return builder


def read_splits(builder):
    """Returns the undecoded examples of each split."""
    return {
        split: support.rows(dataset)
        for split, dataset in tfext.load(builder, preprocess=None).items()
    }


@contextlib.contextmanager
def serve(folder):
    """Serves a folder over HTTP on loopback, and yields its URL."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class _Conventions:
    """Runs TFDS's standard checks of a builder, on the synthetic data from `write_files`."""

    SKIP_TF1_GRAPH_MODE = True

    @classmethod
    def setUpClass(cls):
        cls.EXAMPLE_DIR = support.folder()
        cls.write_files(cls.EXAMPLE_DIR)
        super().setUpClass()


class Flowers102ConventionsTest(_Conventions, tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = builders.Flowers102
    SPLITS = {"train": 6, "validation": 2, "test": 3}  # noqa: RUF012
    write_files = synthetic.write_flowers


class KittiStepConventionsTest(_Conventions, tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = builders.KittiStep
    SPLITS = {"train": 3, "validation": 3, "test": 3}  # noqa: RUF012
    write_files = functools.partial(
        synthetic.write_step, sequences={"train": ["0"], "val": ["2"], "test": ["1"]}
    )


class MotchallengeStepConventionsTest(_Conventions, tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = builders.MotchallengeStep
    BUILDER_CONFIG_NAMES_TO_TEST = ["frames_deeplab2", "two_frames_deeplab2"]  # noqa: RUF012
    SPLITS = {"train": 3, "validation": 3}  # noqa: RUF012
    write_files = functools.partial(
        synthetic.write_step,
        sequences={"train": ["0002", "0009"]},
        benchmark=benchmarks.MOTCHALLENGE,
    )


class FlowersTest(support.TestCase):
    @support.slow
    def test_folder_archives_and_downloads_agree(self):
        folder, archives = support.folder(), support.folder()
        synthetic.write_flowers(folder, counts=(3, 0, 1))
        for name, part in {"102flowers.tgz": "jpg", "102segmentations.tgz": "segmim"}.items():
            with tarfile.open(archives / name, "w:gz") as archive:
                archive.add(folder / part, part)
        for path in folder.glob("*.mat"):
            shutil.copy(path, archives)
        name = "flowers102/segmentation"
        expected = read_splits(build(name, folder))
        self.assertCountEqual(expected, ["train", "test"])
        self.assertEqual(
            expected["test"][0]["image"], (folder / "jpg/image_00004.jpg").read_bytes()
        )
        self.assertSame(read_splits(build(name, archives)), expected)
        with (
            serve(archives) as url,
            mock.patch.object(flowers102_dataset_builder, "_BASE_URL", url),
        ):
            with self.assertRaisesRegex(ValueError, "its MD5 is"):
                build(name)
            md5 = hashlib.md5((archives / "102segmentations.tgz").read_bytes()).hexdigest()
            with mock.patch.object(flowers102_dataset_builder, "_SEGMENTATIONS_MD5", md5):
                self.assertSame(read_splits(build(name)), expected)

    def test_a_failed_download_says_what_to_do(self):
        with serve(support.folder()) as url:
            pass  # Nothing listens there any more.
        with (
            mock.patch.object(flowers102_dataset_builder, "_BASE_URL", url),
            self.assertRaisesRegex(
                ValueError, "Cannot download .*102flowers.tgz.*Fetch it yourself"
            ),
        ):
            build("flowers102")

    def test_the_mask_keeps_blue_flowers(self):
        photo, mask = synthetic.draw_flower(0, (200, 200), np.random.default_rng(0))
        photo[mask] = 30, 30, 215
        painted = np.where(mask[..., None], photo, np.uint8(BACKGROUND))
        derived = flower_mask(
            *(support.pillow(support.encode(image, quality=90)) for image in (photo, painted))
        )
        self.assertGreater(np.mean(derived[..., 0] == mask), 0.98)

    @support.slow
    def test_the_real_photos(self):
        spec = "decode|inception_crop(224)|flip_lr|value_range(-1, 1)"
        folders = {"data_dir": support.folder(), "manual_dir": self.real("flowers102")}
        dataset = tfext.load(
            "flowers102", "train", shuffle=True, batch_size=64, preprocess=spec, **folders
        )
        self.assertLen(dataset, 16)
        self.assertSame(
            np.bincount(np.concatenate([batch["label"] for batch in dataset])), np.full(102, 10)
        )
        part = "train[10:14]+test[:2]"
        ours = [
            row["file_name"].numpy()
            for row in tfext.load("flowers102", part, preprocess=None, **folders)
        ]
        theirs = [
            row["file_name"].numpy()
            for row in tfds.load("flowers102", split=part, data_dir=folders["data_dir"])
        ]
        self.assertCountEqual(ours, theirs)


class StepTest(support.TestCase):
    def test_order_metadata_and_the_test_split(self):
        root, downloads = support.step_downloads("kitti")
        with self.assertLogs(level="WARNING") as logs:
            builder = build("kitti_step/two_frames", downloads)
        self.assertIn("train 3 of 5,027", "".join(logs.output))
        self.assertEqual(builder.info.metadata["things"], [11, 13])
        splits = read_splits(builder)
        self.assertEqual(
            [row["frame_id"] for row in splits["validation"]], [b"000000", b"000001", b"000002"]
        )
        expected = tfext.step.read_panoptic_png(root / "panoptic_maps/val/0002/000001.png")
        self.assertSame(splits["validation"][2]["prev_panoptic"][..., 0], expected)
        self.assertFalse(splits["test"][0]["has_panoptic"])
        self.assertSame(splits["test"][0]["panoptic"], np.full((48, 96, 1), 255000))

    def test_names_versions_and_an_earlier_build(self):
        root, _ = support.step_downloads("kitti")
        built = support.folder()
        tfext.source("kitti_step", data_dir=built, manual_dir=root)
        self.assertLen(tfext.source("kitti_step:1.*.*", "train", data_dir=built), 3)
        next(built.glob("*/*/*/built_from.json")).unlink()  # As an earlier release left it.
        with self.assertWarnsRegex(UserWarning, "was built earlier from .* is not read"):
            tfext.source("kitti_step", data_dir=built, manual_dir=support.folder())
        self.assertEndsWith(repr(tfext.source("kitti_step", "val", data_dir=built)), "validation>")
        self.assertLen(tfext.source("kitti_step", "valid[:2]+train[:1]", data_dir=built), 3)

    def test_without_a_network_nothing_is_retried(self):
        with serve(support.folder()) as url:
            local = dataclasses.replace(benchmarks.MOTCHALLENGE, images_url=f"{url}MOTS.zip")
        with (
            mock.patch.object(builders.MotchallengeStep, "BENCHMARK", local),
            mock.patch.object(tfds.download.DownloadManager, "download") as download,
            self.assertRaisesRegex(ValueError, "Cannot download .*MOTS.zip.*manual_dir"),
        ):
            build("motchallenge_step")
        download.assert_not_called()

    @support.slow
    def test_motchallenge_is_downloaded_and_kitti_needs_registration(self):
        root, downloads = support.step_downloads("mots")
        with serve(downloads) as url:
            urls = {"images_url": f"{url}MOTS.zip", "maps_url": f"{url}motchallenge-step.tar.gz"}
            local = dataclasses.replace(benchmarks.MOTCHALLENGE, **urls)
            with mock.patch.object(builders.MotchallengeStep, "BENCHMARK", local):
                downloaded = read_splits(build("motchallenge_step"))
        self.assertCountEqual(downloaded, ["train", "test"])
        self.assertSame(downloaded, read_splits(build("motchallenge_step", root)))
        with self.assertRaisesRegex(ValueError, r"Register at https://www\.cvlibs\.net"):
            build("kitti_step")

    @parameterized.parameters(
        ("images", None, "the image is missing"),
        ("panoptic_maps", None, "the map is missing"),
        ("panoptic_maps", Image.new("RGB", (96, 48), (19, 0, 0)), "unknown class 19"),
    )
    def test_a_bad_file_stops_the_build(self, kind, image, cause):
        root, _ = support.step_downloads("kitti")
        path = root / kind / "val/0002/000001.png"
        if image:
            image.save(path)
        else:
            path.unlink()
        with self.assertRaisesRegex(ValueError, f"{kind}/val/0002/000001.png: {cause}"):
            build("kitti_step", root)

    def test_the_real_frames(self):
        root = self.real("kitti_step")
        rows = support.rows(tfext.load(build("kitti_step", root), "train"))
        paths = sorted(root.glob("images/train/*/*"))
        self.assertLen(rows, 21)
        for row, path in zip(rows, paths):
            self.assertSame(row["image"], np.asarray(Image.open(path)))

    @support.slow
    def test_builds_by_path_on_beam_and_loads_without_tfext(self):
        _, downloads = support.step_downloads("kitti")
        data_dir = support.folder()
        flags = f"--data_dir={data_dir}", f"--manual_dir={downloads}", "--config=two_frames"
        beam = "--beam_pipeline_options=runner=FnApiRunner"
        beam += ",direct_num_workers=2,direct_running_mode=multi_processing"
        support.python(
            *TFDS_BUILD, support.ROOT / "builders/kitti_step", *flags, beam, cwd=data_dir
        )
        on_beam = tfds.builder("kitti_step/two_frames", data_dir=data_dir)
        self.assertSame(
            read_splits(on_beam), read_splits(build("kitti_step/two_frames", downloads))
        )
        program = f"""
import sys
sys.modules["tfext"] = None
import tensorflow_datasets as tfds
splits, info = tfds.load("kitti_step/two_frames", data_dir="{data_dir}", with_info=True)
print([row["prev_panoptic"].shape.as_list() for row in splits["train"]], info.metadata["divisor"])
"""
        self.assertEqual(support.python("-c", program)[0], f"{[[48, 96, 1]] * 3} 1000\n")


if __name__ == "__main__":
    support.main()
