"""Folders of images, and the extracted Flowers102 folder."""

import functools
import shutil

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tests.support import tree
from tfext import samplers
from tfext.scripts.support import synthetic


@functools.cache
def flowers_folder():
    """Returns a synthetic Flowers102 with 5 training, 2 validation and 3 test photos."""
    root = support.folder() / "fleurs d'été [2]"
    synthetic.write_flowers(root, counts=(5, 2, 3))
    return root


def photo_numbers(dataset):
    """Returns which photos of `flowers_folder` a dataset gives. Photo n has the label 7n."""
    return [int(row["label"]) // 7 for row in dataset]


class FolderTest(support.TestCase):
    def test_classes_and_stray_files(self):
        strays = {
            ".DS_Store": b"x",
            "cat/._a.jpg": b"x",
            "cat/Thumbs.db": b"x",
            "notes/todo.txt": b"x",
        }
        folder = tfext.Folder(tree({"dog/x/b.PNG": None, "cat/é [1].jpg": None, **strays}))
        self.assertEqual(folder.class_names, ["cat", "dog"])
        rows = support.rows(tfext.load(folder))
        self.assertEqual(
            [(row["file_name"].decode(), row["label"]) for row in rows],
            [("cat/é [1].jpg", 0), ("dog/x/b.PNG", 1)],
        )
        self.assertSame(rows[0]["image"], support.noise(20, 30, 3))

    def test_captions_tokenize_the_same_with_and_without_batching(self):
        captions = {"a.txt": "\ufeffred car\r\n".encode(), "b.TXT": "car\r\nred".encode("utf-16")}
        root = tree({"a.jpg": None, "b.jpg": None, "c.jpg": None, **captions})
        with self.assertRaisesRegex(ValueError, 'c.jpg: it has no .txt. unpaired="drop"'):
            tfext.Folder(root)
        self.assertLen(tfext.Folder(root, unpaired="drop"), 2)
        folder = tfext.Folder(root, unpaired="keep")
        words = support.vocabulary("red", "car")
        spec = f"decode|inception_crop(8)|value_range|bert_tokenize({words!r}, 3)"
        (batch,) = support.rows(tfext.load(folder, preprocess=spec, batch_size=3, epochs=1))
        self.assertEqual(batch["text"].tolist(), [b"red car", b"car\nred", b""])
        self.assertEqual(batch["labels"].tolist(), [[2, 5, 6], [2, 6, 5], [2, 0, 0]])
        self.assertSame(
            support.rows(tfext.load(folder, preprocess=spec, epochs=1).batch(3)), [batch]
        )

    def test_errors_name_what_is_wrong(self):
        with self.assertRaisesRegex(ValueError, "loose.jpg lies beside the class subfolders"):
            tfext.Folder(tree({"cat/a.jpg": None, "loose.jpg": None}))
        with self.assertRaisesRegex(ValueError, "there is no image"):
            tfext.Folder(tree({"a.txt": b"x"}))
        with self.assertFails("bad.jpg: decode: .* is not a JPEG"):
            support.rows(tfext.load(tfext.Folder(tree({"bad.jpg": b"<html>"}))))

    def test_other_formats_are_read_or_refused_by_name(self):
        tiff = support.encode(support.noise(5, 5, 3), "TIFF")
        root = tree(
            {"a/x.heic": b"x", "b/y.TIF": tiff, "b/y.dng": tiff, "b/z": None, "b/z.jpg_large": None}
        )
        with self.assertRaisesRegex(ValueError, "a/x.heic: .*ignore='.heic'"):
            tfext.Folder(root)
        rows = support.rows(tfext.load(tfext.Folder(root, ignore=".heic")))
        self.assertEqual([row["file_name"] for row in rows], [b"b/y.TIF", b"b/z", b"b/z.jpg_large"])
        self.assertSame((rows[0]["image"], rows[0]["label"]), (support.noise(5, 5, 3), 1))

    def test_a_caption_is_utf8_or_an_error(self):
        captions = {"a.txt": "".encode("utf-16"), "b.txt": "Ein Café".encode("cp1252")}
        rows = iter(tfext.load(tree({"a.png": None, "b.png": None, **captions})))
        self.assertEqual(next(rows)["text"], "")
        with self.assertFails("b.txt is not UTF-8 text"):
            next(rows)

    def test_padding_becomes_sample_weights(self):
        folder = tfext.Folder(tree({"cat/a.jpg": None, "dog/b.jpg": None}))
        ((images, targets, weights),) = tfext.load(
            folder, batch_size=3, remainder="pad", as_supervised=True
        )
        self.assertEqual(images.shape, (3, 20, 30, 3))
        self.assertSame((targets[:2], weights), (np.array([0, 1]), np.array([1.0, 1.0, 0.0])))


class Flowers102DatasetTest(support.TestCase):
    def test_order_and_types(self):
        dataset = tfext.Flowers102Dataset(flowers_folder(), "Segmentation", shuffle=False)
        self.assertIsInstance(dataset, tf.data.Dataset)
        self.assertEqual(photo_numbers(dataset), [0, 1, 2, 3, 4, 7, 8, 9, 5, 6])
        string = tf.TensorSpec([], tf.string)
        self.assertEqual(
            dataset.element_spec,
            {"image": string, "segmentation": string, "label": tf.TensorSpec([], tf.uint32)},
        )
        names = dataset.get_class_indexing()
        self.assertEqual(
            (len(names), names["pink primrose"], names["blackberry lily"]), (102, 0, 101)
        )

    def test_its_path_gives_the_splits(self):
        self.assertEqual(photo_numbers(tfext.load(flowers_folder())["validation"]), [5, 6])

    def test_decoded_columns_equal_pillow(self):
        dataset = tfext.Flowers102Dataset(
            flowers_folder(), "Segmentation", "valid", decode=True, shuffle=False
        )
        row = next(iter(dataset))
        files = {"image": "jpg/image_00006.jpg", "segmentation": "segmim/segmim_00006.jpg"}
        for key, name in files.items():
            self.assertEqual(row[key].dtype, tf.uint8)
            self.assertSame(row[key], support.pillow((flowers_folder() / name).read_bytes()))

    def test_shuffles_by_default_and_shards_by_wrapping(self):
        two_epochs = photo_numbers(tfext.Flowers102Dataset(flowers_folder()).repeat(2))
        self.assertCountEqual(two_epochs, [*range(10)] * 2)
        self.assertNotEqual(two_epochs[:10], two_epochs[10:])
        self.assertNotEqual(
            photo_numbers(tfext.Flowers102Dataset(flowers_folder(), seed=1)), two_epochs[:10]
        )
        shard = tfext.Flowers102Dataset(
            flowers_folder(), usage="train", shuffle=False, num_shards=3, shard_id=2
        )
        self.assertEqual(photo_numbers(shard), [2, 0])

    def test_real_folders(self):
        sizes = [
            len(tfext.Flowers102Dataset(self.real("flowers102"), usage=usage))
            for usage in ("train", "valid", "test")
        ]
        self.assertEqual(sizes, [1020, 102, 103])
        train_labels = [
            int(row["label"])
            for row in tfext.Flowers102Dataset(self.real("flowers102"), usage="train")
        ]
        self.assertSame(np.bincount(train_labels), np.full(102, 10))
        self.assertLen(tfext.Flowers102Dataset(self.real("flowers102_six"), "Segmentation"), 6)

    @parameterized.parameters(
        (
            RuntimeError,
            {"sampler": samplers.RandomSampler(), "shuffle": False},
            "sampler=.*shuffle=False",
        ),
        (
            RuntimeError,
            {"sampler": [0], "num_shards": 2, "shard_id": 0},
            "num_shards=2, shard_id=0",
        ),
        (RuntimeError, {"sampler": [0], "num_samples": 1}, "num_samples=1"),
        (RuntimeError, {"num_shards": 2}, "num_shards=2 and shard_id=None"),
        (RuntimeError, {"shard_id": 0}, "num_shards=None and shard_id=0"),
        (ValueError, {"num_shards": 2, "shard_id": 2}, "shard_id must be from 0 to 1, not 2"),
        (ValueError, {"num_parallel_workers": 256}, "from 1 to 255, not 256"),
        (ValueError, {"usage": "val"}, "usage must be one of 'train', 'valid'.*not 'val'"),
        (ValueError, {"task": "classification"}, "task must be one of 'Classification'"),
        (TypeError, {"num_shards": 2, "shard_id": "0"}, "shard_id must be an int, not '0'"),
        (TypeError, {"decode": 123}, "decode must be a bool, not 123"),
        (TypeError, {"usage": ["list"]}, "usage must be"),
        (TypeError, {"task": ["list"]}, "task must be"),
    )
    def test_bad_arguments(self, error, arguments, message):
        with self.assertRaisesRegex(error, message):
            tfext.Flowers102Dataset(flowers_folder(), **arguments)

    def test_bad_folders(self):
        root = support.folder() / "flowers"
        with self.assertRaisesRegex(ValueError, "flowers: there is no such folder"):
            tfext.Flowers102Dataset(root)
        shutil.copytree(
            flowers_folder(), root, ignore=shutil.ignore_patterns("segmim", "image_00002.jpg")
        )
        with self.assertRaisesRegex(ValueError, "flowers: it lacks segmim/"):
            tfext.Flowers102Dataset(root, "Segmentation")
        with self.assertRaisesRegex(ValueError, "jpg/image_00002.jpg: the file is missing"):
            tfext.Flowers102Dataset(root)


if __name__ == "__main__":
    support.main()
