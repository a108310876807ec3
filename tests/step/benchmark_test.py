"""Tests custom benchmarks, STEP trees that are read in place, and DeepLab2's other records."""

import json
import os

import numpy as np
import tensorflow_datasets as tfds
from absl.testing import parameterized

import tfext
from tests import support
from tfext import step
from tfext.scripts.support import synthetic

run = support.run_command
YARD_ARGUMENTS = {
    "name": "yard",
    "class_names": ["unlabelled", "car", "road", "sky", "building", "vegetation", "sidewalk"],
    "things": ["car"],
    "crop_size": [56, 104],
    "void_label": 0,
    "divisor": 256,
}
YARD = step.Benchmark(**YARD_ARGUMENTS)


def write_yard():
    """Returns a STEP tree with the classes of YARD, and with that benchmark in yard.json."""
    root = support.folder()
    synthetic.write_step(root, {"train": ["0000", "0001"], "test": ["0002"]}, 2, benchmark=YARD)
    (root / "yard.json").write_text(json.dumps(YARD_ARGUMENTS), encoding="utf-8-sig")
    return root


class YardStep(step.Builder):
    BENCHMARK = YARD


class BenchmarkTest(support.TestCase):
    @parameterized.parameters("train", "test")
    def test_tree_records_and_build_agree(self, split):
        root = write_yard()
        tree = step.Tree(root, split, YARD, two_frames=True)
        records = step.convert_dataset(
            root, split, root / "out", True, benchmark=root / "yard.json"
        )
        builder = YardStep(config="two_frames", data_dir=support.folder())
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=root))
        sources = tree, tfext.Records(records), tfext.source(builder, split)
        from_tree, from_records, from_build = (
            support.rows(tfext.load(source, preprocess="decode|pad_to(100)")) for source in sources
        )
        self.assertSame([from_records, from_build], [from_tree, from_tree])
        void_id, sky_id = 0, 3 * 256
        self.assertEqual(from_tree[0]["panoptic"][-1, -1], void_id)
        self.assertEqual(from_tree[0]["panoptic"][0, 0], sky_id if split == "train" else void_id)

    def test_eval_pipeline_uses_the_benchmarks_ids(self):
        root = write_yard()
        frames = step.Tree(root, "train", YARD, two_frames=True)
        ids = step.read_panoptic_png(root / "panoptic_maps/train/0000/000001.png", YARD)
        pipeline = step.eval_pipeline(YARD, two_frames=True, noise=False)
        first, second = support.rows(tfext.load(frames[1:2], preprocess=pipeline, epochs=2))
        self.assertSame(first, second)
        self.assertSame(first["semantic_gt"], np.pad(ids // 256, [(0, 8), (0, 8)]))
        self.assertSame(first["regression_loss_weight"], first["semantic_gt"] == 1)
        self.assertSame(first["center_loss_weight"], first["semantic_gt"] > 0)

    def test_commands_take_a_benchmark_file(self):
        root = write_yard()
        benchmark_flag = f"--benchmark={root / 'yard.json'}"
        truth = root / "panoptic_maps/train"
        for path in truth.glob("*/*"):
            ids = step.read_panoptic_png(path, YARD)
            large_divisor = step.Benchmark(**YARD_ARGUMENTS | {"divisor": 2**16})
            tracks = ids // 256 * 2**16 + ids % 256 * 20_000
            step.write_panoptic_png(root / "guess" / path.relative_to(truth), tracks, large_divisor)
        flags = f"--truth={truth}", f"--predictions={root / 'guess'}", f"--json={root / 'scores'}"
        output, _ = run("stq", *flags, benchmark_flag, "--pq", "--per_class")
        self.assertRegex(output, r"(?s)\nall +4( +1.0+){3}\n.*things( +1.0+){3}\n.*car( +1.0+){4}")
        self.assertEqual(json.loads((root / "scores").read_text())["PQ_per_class"]["1"], 1)
        self.assertRegex(run("check", root, benchmark_flag)[0], "4 train frames, .* 0 problems")
        self.assertIn("class 1 has instance ids", run("check", root, "--benchmark=kitti_step")[0])

    @parameterized.parameters(
        ({"things": ["bus"]}, "each of things must be one of"),
        ({"things": [0]}, "void_label is 0, which is one of the things"),
        ({"class_names": "car"}, "class_names must be a list"),
        ({"thing": []}, "unexpected keyword argument 'thing'"),
    )
    def test_an_invalid_benchmark_file_is_named(self, changes, message):
        path = support.folder() / "custom.json"
        path.write_text(json.dumps(YARD_ARGUMENTS | changes))
        with self.assertRaisesRegex(ValueError, f"custom.json: .*{message}"):
            step.Benchmark.of(path)

    @support.slow
    def test_tfds_build_runs_a_subclass(self):
        root = write_yard()
        (root / "my_yard.py").write_text(
            "import tfext\nclass MyYard(tfext.step.Builder):\n"
            f"    BENCHMARK = tfext.step.Benchmark(**{YARD_ARGUMENTS})\n"
        )
        flags = "--config=frames", f"--manual_dir={root}", f"--data_dir={root / 'built'}"
        support.python(
            "-m", "tensorflow_datasets.scripts.cli.main", "build", "my_yard.py", *flags, cwd=root
        )
        self.assertLen(tfext.load("my_yard", "train", data_dir=root / "built"), 4)


class TreeTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_real_maps_decode_to_their_ids(self, native):
        root = self.real("kitti_step")
        (row,) = tfext.load(root, "train", sampler=[12], native=native)
        colours = support.pillow((root / "panoptic_maps/train/0001/000001.png").read_bytes())
        self.assertSame(row["panoptic"][..., 0], colours @ [1000, 256, 1])

    def test_each_bad_map_is_named(self):
        root = support.folder()
        synthetic.write_step(root, {"train": ["0000"]}, frames=5)
        paths = sorted(root.glob("panoptic_maps/*/*/*"))
        os.remove(paths[0])
        # A grey map, an instance above the divisor, and an unknown class.
        for path, pixel in zip(paths[1:], [2, [2, 9, 9], [77, 0, 0]]):
            path.write_bytes(support.encode(np.uint8([[pixel]]), "PNG"))
        frames = iter(tfext.load(step.Tree(root, "train", "kitti_step"), epochs=1))
        for problem in ("000000.png is unreadable", "colour PNG", "id 2313 does not", "class 77"):
            with self.assertFails(problem):
                next(frames)
        self.assertEqual(next(frames)["frame_id"], "000004")
        with self.assertRaisesRegex(ValueError, "no images/val/.*Its splits: train"):
            step.Tree(root, "validation")

    def test_stuff_with_instance_ids_is_stored_but_never_a_target(self):
        root = support.folder()
        synthetic.write_step(root, {"train": ["0000"]}, frames=1)
        cityscapes = np.full((48, 96), 8)
        step.write_panoptic_png(root / "panoptic_maps/train/0000/000000.png", cityscapes)
        self.assertRegex(run("check", root)[0], "class 0 has instance ids.*without the divisor")
        with self.assertWarnsRegex(UserWarning, "0000: in its maps, class 0 has instance ids"):
            step.convert_dataset(root, "train", support.folder())
        with self.assertFails("000000.png: .*the id 8 has an instance part"):
            list(tfext.load(root, "train", preprocess="decode|panoptic_targets([13])"))


class RecordsTest(support.TestCase):
    def test_reads_next_frame_and_depth_without_video_features(self):
        image = support.noise(4, 6, 3)
        maps = np.arange(72, dtype="<i4").reshape(3, 4, 6, 1)
        features = {
            "image/encoded": support.encode(image, "PNG"),
            "next_image/encoded": support.encode(255 - image, "PNG"),
            "image/filename": b"a.png",
            "image/height": 4,
            "image/width": 6,
            "image/segmentation/class/format": b"raw",
            "image/segmentation/class/encoded": maps[0].tobytes(),
            "next_image/segmentation/class/encoded": maps[1].tobytes(),
            "image/depth/encoded": maps[2].tobytes(),
            "weather": b"rain",
        }
        path = support.write_records(support.folder() / "a", [support.serialized(**features)])
        (row,) = tfext.load(tfext.Records(path), preprocess="decode|flip_lr(1)")
        expected = dict(zip(["panoptic", "next_panoptic", "depth"], maps))
        for key, value in (expected | {"image": image, "next_image": 255 - image}).items():
            self.assertSame(row[key], value[:, ::-1])
        self.assertEqual((row["file_name"], row["weather"].numpy().tobytes()), ("a.png", b"rain"))


if __name__ == "__main__":
    support.main()
