"""Splits, class names and shards, as the names of files and folders show them."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support
from tests.support import tree

# By extension, a function that writes a file with a record for each id.
WRITERS = {
    "tfrecord": lambda path, ids: support.write_records(
        path, [support.serialized(id=i) for i in ids]
    ),
    "tar": lambda path, ids: support.write_tar(path, [(f"{i}.cls", b"1") for i in ids]),
    "csv": lambda path, ids: path.write_text("id\n" + "".join(f"{i}\n" for i in ids)),
    "parquet": lambda path, ids: pa.parquet.write_table(pa.table({"id": list(ids)}), path),
}


def image_folder(*names):
    """Returns a new folder with a PNG for each of these paths, which have no extension."""
    return tree({f"{name}.png": None for name in names})


def named_labels(source, key="label"):
    """Returns the class name of each label that the source gives, in order."""
    rows = support.rows(tfext.load(source, preprocess=None))
    return [source.class_names[label] for row in rows for label in np.ravel(row[key])]


class SplitsTest(support.TestCase):
    @parameterized.parameters(*WRITERS)
    def test_splits_are_found_in_file_names(self, kind):
        root = support.folder()
        for name, ids in {"train-0": [0, 1], "train-1": [2], "validation-0": [3, 4]}.items():
            WRITERS[kind](root / f"test_run-{name}.{kind}", ids)
        (root / "_SUCCESS").touch()
        sizes = {split: len(dataset) for split, dataset in tfext.load(root).items()}
        self.assertEqual(sizes, {"train": 3, "validation": 2})
        self.assertLen(tfext.load(root, "val"), 2)
        self.assertLen(tfext.load(root / f"*.{kind}"), 5)
        self.assertIn(
            "3 train records, 2 validation records", support.run_command("check", root)[0]
        )
        source_class = {"tfrecord": tfext.Records, "tar": tfext.Tar}.get(kind, tfext.Table)
        with self.assertRaisesRegex(ValueError, "several splits: train, validation"):
            source_class(root)
        with self.assertRaisesRegex(ValueError, "no split 'test'; its splits are: train, valid"):
            tfext.load(root, "test")
        WRITERS[kind](root / f"test_run-more.{kind}", [5])
        with self.assertRaisesRegex(ValueError, f"more.{kind} is of none"):
            tfext.load(root)
        self.assertIn("is of none", support.run_command("check", root)[0])

    @parameterized.parameters("{}", "seg_{0}/seg_{0}", "{}2017", "{}/images", "images/{}")
    def test_split_folders_have_the_same_labels(self, form):
        train = form.format("train")
        test = form.format("test")
        train_images = [f"{train}/{name}/a" for name in ("cat", "dog", "fox")]
        test_images = [f"{test}/{name}/a" for name in ("ant", "fox")]
        root = image_folder(*train_images, *test_images)
        splits = tfext.source(root / "images" if form.startswith("images") else root)
        for source in (splits["test"], tfext.Folder(root / test)):
            self.assertEqual(source.column("label").tolist(), [3, 2])
            self.assertEqual(source.class_names, ["cat", "dog", "fox", "ant"])
        self.assertEqual(splits["train"].column("label").tolist(), [0, 1, 2])
        with self.assertRaisesRegex(ValueError, "several splits: .*train"):
            tfext.Folder(root)

    def test_folders_that_only_look_like_splits(self):
        root = image_folder("bullet_train/a", "test_tube/a", "train/a")
        self.assertEqual(named_labels(tfext.source(root)), ["bullet_train", "test_tube", "train"])
        root = image_folder("pets/cat/a", "pets/dog/a", "wild/dog/a", "train/ant/a", "test/bee/a")
        for name in ("wild", "test"):
            self.assertEqual(tfext.Folder(root / name).column("label").tolist(), [0])
        with self.assertRaisesRegex(ValueError, "look like splits, but pets does not"):
            tfext.load(root)
        self.assertLen(tfext.load(root, "train"), 1)
        with self.assertRaisesRegex(ValueError, "spells the class Cat otherwise"):
            tfext.Folder(image_folder("train/Cat/a", "val/cat/a") / "val")

    def test_a_mix_joins_labels_by_name(self):
        first = tfext.Folder(image_folder("cat/a", "dog/a"))
        second = tfext.Folder(image_folder("ant/a", "cat/a"))
        mix = tfext.Mix([first, tfext.Mix([second[::-1]])])
        self.assertEqual(named_labels(mix), ["cat", "dog", "cat", "ant"])


class ShardsTest(support.TestCase):
    def test_no_shard_is_lost_or_read_twice(self):
        root = support.folder()
        for shard in (0, 1, 3):
            WRITERS["tfrecord"](root / f"train-0000{shard}-of-00004", [shard])
        for name in ("", "train-*", "*-of-00004"):
            with self.assertRaisesRegex(ValueError, "train-00002-of-00004: it is missing"):
                tfext.Records(root / name)
        self.assertIn("it is missing", support.run_command("check", root / "train-*")[0])
        names = ["train-0000[01]*", "train-{00000..00001}-of-00004", "./train-00000-of-00004"]
        self.assertLen(tfext.Records([f"{root}/{name}" for name in names]), 2)
        WRITERS["tfrecord"](root / "train-00000-of-00001", [0])
        with self.assertRaisesRegex(ValueError, "of several runs"):
            tfext.Records(root / "train-*")


class KindsTest(support.TestCase):
    @parameterized.parameters(
        ({"data.yaml": b"names: [a]"}, "data.yaml", "no image"),
        ({"a.mp4": b"\0\0\0 ftypisom"}, "a.mp4", "video"),
        ({"a.mp4": b"\0\0\0 ftypisom"}, "", "video"),
        (dict.fromkeys(["state.json", "dataset_info.json", "a.arrow"], b"{}"), "", "save_to_disk"),
        ({"images/1.png": None, "masks/1.png": None}, "", "use tfext.MaskFolder"),
    )
    def test_an_error_says_what_is_at_the_path(self, files, name, message):
        path = tree(files) / name
        with self.assertRaisesRegex(ValueError, message):
            tfext.load(path)
        self.assertIn(message, support.run_command("check", path)[0])

    def test_roboflows_coco_export(self):
        coco = {
            "images": [{"id": 0, "file_name": "a.jpg", "height": 20, "width": 30}],
            "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}],
        }
        root = tree(
            {"train/a.jpg": None, "train/_annotations.coco.json": json.dumps(coco).encode()}
        )
        shutil.copytree(root / "train", root / "valid")
        (row,) = support.rows(tfext.load(root, "validation"))
        self.assertEqual(row["boxes"].tolist(), [[1, 2, 4, 6]])


class PreprocessTest(support.TestCase):
    def test_shards_must_be_of_one_run(self):
        photos = image_folder("cat/a", "cat/b", "dog/a")
        out = support.folder()

        def run(*overrides):
            """Writes the second of two shards. Returns the error, or None."""
            defaults = ["--preprocess=decode|resize(4)", "--num_shards=2", "--shard_id=1"]
            _, error = support.run_command(
                "preprocess", photos, f"--output_dir={out}", *defaults, *overrides
            )
            return error

        self.assertIsNone(run("--shard_id=0"))
        conflicting_flags = {
            "spec": "--preprocess=decode|resize(5)",
            "seed": "--seed=1",
            "num_shards": "--num_shards=3",
        }
        for name, flag in conflicting_flags.items():
            self.assertIn(f"a run whose {name} was", run(flag))
        shutil.copy(photos / "dog/a.png", photos / "dog/b.png")
        self.assertIn("whose number of records was 3, not 4", run())
        (photos / "dog/b.png").unlink()
        self.assertIsNone(run())
        self.assertEqual(named_labels(tfext.source(out)), ["cat", "cat", "dog"])


if __name__ == "__main__":
    support.main()
