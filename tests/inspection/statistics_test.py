"""Tests `tfext.stats` against NumPy, Pillow and hashlib."""

import collections
import hashlib
import json
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, ImageOps

import tfext
from tests import support, videos
from tests.support import encode, noise


def png(pixels):
    return encode(pixels, "PNG")


class StatsTest(support.TestCase):
    def assertMoments(self, split, images, tolerance=1e-9):
        """Asserts the mean and deviation of images whose values run from 0 to 1."""
        pixels = np.concatenate([image.reshape(-1, image.shape[-1]) for image in images])
        self.assertWithin(split["mean"], pixels.mean(0, np.float64), tolerance)
        self.assertWithin(split["std"], pixels.std(0, np.float64), tolerance)

    def test_splits_with_grey_16_bit_bad_and_repeated_files(self):
        colour, grey, jpeg = noise(300, 400, 3), noise(10, 7, seed=1), encode(noise(16, 24, 3))
        deep = noise(40, 50, seed=2).astype(np.uint16) * 3
        root = support.tree(
            {
                "train/cat/a.png": png(colour),
                "train/cat/b.png": png(grey),
                "train/cat/c.png": png(grey),
                "train/dog/d.png": png(deep),
                "train/dog/e.jpg": jpeg,
                "train/dog/f.jpg": jpeg[:-200],
                "test/dog/g.jpg": jpeg,
                "test/dog/h.png": encode(colour, "PNG", compress_level=0),
            }
        )
        with self.assertWarnsRegex(UserWarning, "first of 1 is .*f.jpg"):
            stats = tfext.stats(root)
        train = stats["train"]
        self.assertCountEqual(stats, ["train", "test", "duplicates"])
        self.assertEqual((train["count"], train["classes"]), (6, {"cat": 3, "dog": 2}))
        self.assertEqual(stats["test"]["classes"], {"cat": 0, "dog": 2})
        self.assertEqual([each.name for each in train["problems"]], [f"{root}/train/dog/f.jpg"])
        self.assertEqual(train["sizes"]["height"], {"min": 10, "median": 16, "max": 300})
        self.assertEqual(stats["test"]["sizes"]["width"], {"min": 24, "median": 212, "max": 400})
        greys = [np.dstack([image] * 3) for image in (grey / 255, grey / 255, deep / 65535)]
        self.assertMoments(train, [colour / 255, support.pillow(jpeg) / 255, *greys])
        self.assertCountEqual(
            stats["duplicates"],
            [
                {"train": [f"{root}/train/cat/b.png", f"{root}/train/cat/c.png"]},
                {"train": [f"{root}/train/dog/e.jpg"], "test": [f"{root}/test/dog/g.jpg"]},
            ],
        )

        output, code = support.run_command("stats", root, f"--json={root}/stats.json")
        self.assertIsNone(code)
        self.assertRegex(output, r"(?s)train: 6 records.*3  60.0%  cat.*1 bad record.*f.jpg")
        self.assertIn("duplicates: 2 groups, 1 across splits", output)
        train["problems"] = [problem._asdict() for problem in train["problems"]]
        self.assertEqual(json.loads((root / "stats.json").read_text()), stats)

    @parameterized.named_parameters(
        ("grey", lambda x: x[..., 0], lambda x: x[..., :1]),
        ("channels_first", lambda x: x.transpose(0, 3, 1, 2), lambda x: x),
        ("clips", lambda x: x.reshape(2, 2, 9, 8, 3), lambda x: x),
        ("uint16", lambda x: x * np.uint16(257), lambda x: x),
        ("fractions", lambda x: x / 255, lambda x: x),
        ("floats_to_255", lambda x: x.astype(np.float32), lambda x: x),
        ("int64", lambda x: x.astype(np.int64), lambda x: x),
    )
    def test_arrays(self, store, expect):
        images = np.tile(noise(2, 9, 8, 3), (2, 1, 1, 1))
        stats = tfext.stats([{"image": image} for image in store(images)])
        self.assertMoments(stats["all"], expect(images) / 255, 1e-6)
        self.assertEqual(stats["all"]["sizes"]["width"]["max"], 8)
        self.assertLen(stats["duplicates"], len(store(images)) // 2)
        self.assertEqual(stats["all"]["unlabelled"], stats["all"]["count"])

    def test_arrays_that_do_not_fit_are_named(self):
        images = [np.ones((5, 6, channels), np.float32) for channels in (3, 4, 3)]
        images[2][0, 0, 0] = np.nan
        with self.assertWarns(UserWarning):
            split = tfext.stats([{"image": image} for image in images])["all"]
        self.assertRegex(str(split["problems"]), "item 1.*4 channels.*item 2.*NaN")
        self.assertEqual((split["mean"], split["std"]), ([1] * 3, [0] * 3))

    @parameterized.parameters(
        ([[0, 0, 1], [0, 0, 1], [1, 0, 0]], {0: 1, 2: 2}, 0),
        ([[0, 1, 1], [0, 0, 0], [1, 1, 1]], {0: 1, 1: 2, 2: 2}, 1),
        ([[0, 1], [2, 3]], {0: 1, 1: 1, 2: 1, 3: 1}, 0),
        ([[0, 0, 0], [1, 1, 1]], {0: 1, 1: 1}, 0),
    )
    def test_vectors_of_labels(self, labels, classes, unlabelled):
        split = tfext.stats({"label": np.array(labels)})["all"]
        self.assertEqual((split["classes"], split["unlabelled"]), (classes, unlabelled))

    def test_the_labels_of_frames_are_not_multi_hot(self):
        clips = {"image": noise(1, 3, 8, 8, 3), "label": np.array([[0, 0, 1]])}
        self.assertEqual(tfext.stats(clips)["all"]["classes"], {0: 1, 1: 1})

    def test_a_problem_names_no_option_that_the_user_did_not_give(self):
        rows = [{"image": b"damaged"}]
        with self.assertWarns(UserWarning):
            self.assertEqual(tfext.stats(rows)["all"]["problems"], tfext.check(rows))

    def test_only_check_looks_at_masks(self):
        rows = [{"image": png(noise(8, 8, 3)), "mask": b"damaged"}]
        self.assertEmpty(tfext.stats(rows)["all"]["problems"])
        self.assertLen(tfext.check(rows), 1)

    def test_labels_without_images(self):
        named = tfext.source({"label": [0, 1, 1, -1, 5]})
        named.class_names = ["crane", "crane", "owl"]
        texts = tfext.source([{"labels": ["a", "b"]}, {"labels": ["a"]}, {"labels": []}])
        stats = tfext.stats({"duplicates": named, "duplicates_": texts, "empty": named[:0]})
        self.assertEqual(stats["duplicates"], [])
        self.assertEqual(
            stats["duplicates__"],
            {
                "count": 5,
                "classes": {"crane (0)": 1, "crane (1)": 2, "owl": 0, 5: 1},
                "unlabelled": 1,
                "sizes": None,
                "mean": None,
                "std": None,
                "problems": [],
            },
        )
        self.assertEqual(stats["duplicates_"]["classes"], {"a": 2, "b": 1})
        self.assertEqual(stats["empty"]["count"], 0)

    def test_a_collision_of_one_hash_is_no_duplicate(self):
        rows = [{"image": png(noise(4, 4, 3, seed=seed))} for seed in (0, 1, 0)]
        fingerprint = tf.fingerprint

        def collide(data):
            return 0 * fingerprint(data)

        with mock.patch.object(tf, "fingerprint", collide):
            duplicates = tfext.stats(rows)["duplicates"]
        self.assertEqual(duplicates, [{"all": ["list, item 0", "list, item 2"]}])

    @support.slow
    def test_clips_videos_and_mixes(self):
        frames = noise(4, 6, 8, 3)
        root = support.tree(
            {f"{['run', 'walk'][n // 2]}/{n // 2}/{n}.png": png(frames[n]) for n in range(4)}
        )
        split = tfext.stats(tfext.Clips(root, 2, shift=2))["all"]
        self.assertEqual((split["count"], split["classes"]), (2, {"run": 1, "walk": 1}))
        self.assertMoments(split, frames / 255)

        mix = tfext.Mix([tfext.Folder(root), tfext.Folder(root)[:1]], [1, 3])
        (group,) = tfext.stats({"mix": mix, "last": tfext.Folder(root)[:1]})["duplicates"]
        self.assertEqual(set(group["mix"]), {f"{root}/run/0/0.png"})
        self.assertBetween(len(group["mix"]), 1, 2)

        root = support.folder()
        videos.write(root / "run/a.mp4")
        shutil.copytree(root / "run", root / "walk")
        stats = tfext.stats(root)
        self.assertEqual(stats["all"]["classes"], {"run": 1, "walk": 1})
        self.assertEqual(
            stats["duplicates"], [{"all": [f"{root}/run/a.mp4", f"{root}/walk/a.mp4"]}]
        )

    @support.slow
    def test_a_tfds_name_and_plain_records(self):
        from tfext.scripts.support import synthetic

        root, built = support.folder(), support.folder()
        synthetic.write_flowers(root)
        stats = tfext.stats("flowers102", data_dir=built, manual_dir=root)
        for split in ("train", "validation", "test"):
            self.assertEqual(stats[split]["classes"], tfext.stats(root, split)[split]["classes"])
            self.assertEqual(sum(stats[split]["classes"].values()), stats[split]["count"])

        image = noise(5, 6, 3)
        record = support.serialized(**{"image/encoded": png(image), "image/class/label": 7})
        path = support.write_records(root / "a.tfrecord.gz", [record] * 2, "GZIP")
        stats = tfext.stats(path)
        self.assertMoments(stats["all"], [image / 255])
        self.assertEqual((stats["all"]["classes"], len(stats["duplicates"])), ({7: 2}, 1))

    @support.slow
    def test_real_detection_data(self):
        file = self.real("coco50/instances.json")
        coco = json.loads(file.read_text())
        split = tfext.stats(tfext.Coco(file, file.with_name("images")))["all"]
        objects = collections.Counter(each["category_id"] for each in coco["annotations"])
        expected = {each["name"]: objects[each["id"]] for each in coco["categories"]}
        self.assertEqual(split["classes"], expected)
        annotated = {each["image_id"] for each in coco["annotations"]}
        self.assertEqual(split["unlabelled"], 50 - len(annotated))
        self.assertEqual(
            split["sizes"]["width"]["median"], np.median([each["width"] for each in coco["images"]])
        )

    @support.slow
    def test_real_photos_and_every_kind_of_png(self):
        for folder in (self.real("coco/val2017"), self.real("voc/JPEGImages")):
            photos = [ImageOps.exif_transpose(Image.open(path)) for path in folder.iterdir()]
            images = [np.asarray(photo.convert("RGB")) / 255 for photo in photos]
            self.assertMoments(tfext.stats(folder)["all"], images)

        names_by_hash = collections.defaultdict(list)
        for path in sorted(self.real("images/pngsuite").glob("*.png")):
            names_by_hash[hashlib.sha256(path.read_bytes()).digest()].append(str(path))
        expected = [{"all": names} for names in names_by_hash.values() if len(names) > 1]
        self.assertNotEmpty(expected)
        self.assertEqual(tfext.stats(self.real("images/pngsuite"))["duplicates"], expected)


if __name__ == "__main__":
    support.main()
