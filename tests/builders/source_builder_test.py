"""Tests `SourceBuilder`: a build, read by tfext and by TFDS, gives the examples of its sources."""

import dataclasses
import io
import json
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl.testing import parameterized
from PIL import Image, ImageOps
from tensorflow_datasets.core.utils import gcs_utils

import tfext
from tests import support
from tests.builders import round_trip
from tests.builders.round_trip import build, flat_rows, palette_png, rotated, stored_files
from tfext.building import images
from tfext.scripts.support import synthetic

_PIXELS = support.noise(6, 8, 3)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


class Constants(tfext.Source):
    """A user's source, whose fields are dense or ragged tensors with a row for each record."""

    def __init__(self, roles=(), class_names=(), **columns):
        self.columns, self.roles, self.class_names = columns, dict(roles), class_names

    def __len__(self):
        return tf.nest.flatten(self.columns)[0].shape[0]

    def read(self, records, context):
        return tf.nest.map_structure(lambda column: tf.gather(column, records), self.columns)


@dataclasses.dataclass(frozen=True)
class Circles(tfext.roles.Role):
    scale: float = 1.0


class ImagesTest(round_trip.TestCase):
    @support.slow
    def test_only_files_that_tfds_would_misread_are_encoded_again(self):
        rgba, deep = support.noise(6, 8, 4), support.noise(6, 8).astype(np.uint16) * 251
        kept = {
            "a.jpg": support.encode(_PIXELS),
            "b.jpg": support.encode(_PIXELS, "PNG"),
            "c.png": support.encode(rgba, "PNG"),
            "d.png": support.encode(deep, "PNG"),
            "e.png": palette_png(_PIXELS[..., 0]),
            "f.jpg": support.encode(_PIXELS[..., 0]),
        }
        changed = {
            "g.jpg": rotated(_PIXELS),
            "h.jpg": support.encode(_PIXELS, "WEBP"),
            "i.bmp": support.encode(_PIXELS, "BMP"),
            "j.gif": support.encode(_PIXELS, "GIF"),
            "k.tif": support.encode(deep, "TIFF"),
            "l.png": rotated(rgba, "PNG"),
            "m.webp": support.encode(rgba, "WEBP", lossless=True, exact=True),
            "n.jpg": support.encode(Image.fromarray(rgba, "CMYK")),
        }
        source = tfext.Folder(support.tree(kept | changed))
        built = self.assertBuilds(source)

        files = stored_files(built)
        self.assertEqual(files[: len(kept)], list(kept.values()))
        self.assertTrue(all(file.startswith(b"\x89PNG") for file in files[len(kept) :]))
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(changed["g.jpg"])))
        self.assertWithin(support.pillow(files[len(kept)]), np.asarray(upright))
        everything = "decode(channels=4, dtype='uint16')"
        self.assertSame(
            *(
                support.rows(tfext.load(what, preprocess=everything))
                for what in (tfext.source(built.data_dir, "train"), source)
            )
        )

    @parameterized.named_parameters(("8_bits", 255, np.uint8), ("16_bits", 300, np.uint16))
    @support.slow
    def test_masks_keep_their_ids(self, last_id, dtype):
        ids = _PIXELS[..., 0] // 16
        masks = [
            support.encode(ids, "PNG"),
            palette_png(ids),
            support.encode(ids > 7, "PNG"),
            support.encode(_PIXELS[..., 0]),
            support.encode(np.full((6, 8), last_id, np.uint16), "PNG"),
        ]
        photos = support.tree({f"{n}.png": support.encode(_PIXELS, "PNG") for n in range(5)})
        source = tfext.MaskFolder(photos, support.tree({f"{n}.png": masks[n] for n in range(5)}))
        built = self.assertBuilds(source)
        self.assertEqual(built.info.features["mask"].np_dtype, dtype)
        _, mask = support.rows(built.as_dataset("train", as_supervised=True))[1]
        self.assertWithin(mask[..., 0], ids)
        original = 0 if dtype == np.uint8 else -1
        self.assertEqual(stored_files(built, "mask")[original], masks[original])

    def test_a_colour_jpeg_mask_is_exact_in_tfds(self):
        file = support.encode(_PIXELS)
        built = build(Constants(image=tf.constant([file]), mask=tf.constant([file])))
        (row,) = flat_rows(built.as_dataset("train"))
        self.assertWithin(row["mask"], support.pillow(file))
        self.assertEqual(stored_files(built), [file])

    def test_an_empty_list_of_mask_files_is_named(self):
        file = support.encode(_PIXELS[..., 0], "PNG")
        masks = tf.ragged.constant([[file], []])
        with self.assertFails("record 1: decode: .*masks.* is empty"):
            build(Constants({"masks": tfext.roles.Masks()}, masks=masks))

    def test_pixels_that_tfds_cannot_give_say_why(self):
        feature = tfds.features.Image(shape=(None, None, 1), dtype=np.uint16)
        with self.assertRaisesRegex(ValueError, "values from 70000 to 70000"):
            images.choose_file(b"", np.full((2, 2), 70000), feature, is_mask=True)
        with self.assertRaisesRegex(ValueError, "has 3 channels"):
            images.choose_file(b"", _PIXELS.astype(np.int32), feature, is_mask=True)

    def test_a_bad_file_is_named_and_leaves_nothing(self):
        root = support.tree({"a.png": None, "b.jpg": support.encode(_PIXELS)[:-40]})
        builder = round_trip.make_builder(root)
        with self.assertFails("b.jpg.*truncated"):
            builder.download_and_prepare()
        self.assertFalse(builder.data_path.parent.exists())

    @support.slow
    def test_real_files(self):
        root = support.folder()
        for pattern in ("images/*/*.*g", "awkward/[bgop]*.*", "awkward/rare_jpegs/*.jpg"):
            for path in self.real("").glob(pattern):
                shutil.copy(path, root)
        for number in (0, 1, 2, 3, 4, 5, 7):  # They are large, and two rotations are enough.
            (root / f"Landscape_{number}.jpg").unlink()
        source = tfext.Folder(root)
        built = build(source)
        expected = self.assertSameSource(tfext.source(built.data_dir, "train"), source)
        num_kept = 0
        for row, file in zip(expected, stored_files(built)):
            if file.startswith(b"\xff\xd8"):
                pixels = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
            else:
                pixels = built.info.features["image"].decode_example(tf.constant(file))
            self.assertWithin(pixels, row["image"], 0, row["file_name"])
            num_kept += file == (root / row["file_name"].item().decode()).read_bytes()
        self.assertGreater(num_kept, 0.85 * len(source))


class FieldsTest(round_trip.TestCase):
    @support.slow
    def test_a_sequence_of_every_type(self):
        def item(n):
            return {
                "image": support.noise(4 + n, 5, 1, seed=n),
                "mask": support.noise(4 + n, 5, seed=n).astype(np.uint16) * 200,
                "depth": np.full((2 + n, 3 + n), 0.1),
                "time": 1700000000.5 + n,
                "half": np.float16(0.1),
                "hash": np.uint64(2**64 - 1 - n),
                "counts": np.full((n, n + 1), 2**32 - 1, np.uint32),
                "text": "é\0" * n,
                "words": ["a\0"] * n,
                "grid": [["a"] * (n + 1)] * (n + 1),
                "a/b": n > 0,
                "objects": {"id": list(range(n)), "size": np.ones((n, 2), np.float64) / 3},
            }

        features = self.assertBuilds([item(n) for n in range(3)]).info.features
        for key in ("image", "mask"):
            self.assertIsInstance(features[key], tfds.features.Image)
        self.assertIsInstance(features["text"], tfds.features.Text)

    @support.slow
    def test_a_users_source_with_ragged_fields_and_its_own_role(self):
        boxes = [[[[0.5, 0.5, 1.2, -0.1]], []], [[], []]]
        source = Constants(
            roles={"boxes": tfext.roles.Boxes("yxyx", True, ["labels"]), "circles": Circles(2.0)},
            class_names=["a", "a", " b\n", "", "3"],
            image=tf.constant(support.noise(2, 2, 4, 5, 3)),
            boxes=tf.ragged.constant(boxes, ragged_rank=2),
            labels=tf.ragged.constant([[[4], []], [[], []]], tf.int32),
            label=tf.constant([0, 255]),
            scores=tf.ragged.constant([[[0.1], []], [[], []]], tf.float64),
            tags=tf.ragged.constant([[["x"], []], [[], []]]),
            circles=tf.zeros([2, 0, 3]),
        )
        features = self.assertBuilds(source).info.features
        self.assertEqual(features["labels"].names, ["a", "a (1)", "b", "3", "3 (4)"])
        self.assertEqual(features["boxes"].bbox_format.name, "REL_YXYX")
        self.assertNotIsInstance(features["label"], tfds.features.ClassLabel)

    @support.slow
    def test_coco_with_awkward_boxes_and_rotated_images(self):
        sizes = [(6, 8), (8, 6), (6, 8), (6, 8)]  # The third was annotated as it is stored.
        files = [
            support.encode(_PIXELS),
            rotated(_PIXELS),
            rotated(_PIXELS),
            support.encode(_PIXELS),
        ]
        root = support.tree({f"{n}.jpg": file for n, file in enumerate(files)})
        car = {"category_id": 3, "bbox": [-1.25, 2.1, 11, 9], "segmentation": [[0, 0, 5, 0, 5, 4]]}
        coco = {
            "images": [
                {"id": n, "file_name": f"{n}.jpg", "height": height, "width": width}
                for n, (height, width) in enumerate(sizes)
            ],
            "annotations": [car | {"image_id": n} for n in range(3)],
            "categories": [{"id": 1, "name": "bus"}, {"id": 3, "name": "car"}],
        }
        (root / "a.json").write_text(json.dumps(coco))
        source = tfext.Coco(root / "a.json", root, masks=True)
        built = self.assertBuilds(source)

        self.assertEqual(built.info.features["labels"].names, ["0", "bus", "2", "car"])
        self.assertEqual(built.info.features["boxes"].bbox_format.name, "XYXY")
        rows = flat_rows(built.as_dataset("train"))
        self.assertEqual([row["image"].shape[:2] for row in rows], sizes)
        self.assertWithin(rows[1]["boxes"], [[-1.25, 2.1, 9.75, 11.1]], 1e-5)
        copy = tfext.source(built.data_dir, "train")
        self.assertEqual(copy.category_ids, source.category_ids)
        steps = "decode|flip_lr|random_crop(4)|pad_objects(2)"
        self.assertSame(
            *(
                support.rows(tfext.load(what, preprocess=steps, shuffle=True, batch_size=4))
                for what in (copy, source)
            )
        )

    @parameterized.parameters("metadata", "npy", "tar", "table", "records", "tfds", "clips")
    @support.slow
    def test_other_kinds(self, kind):
        root = support.tree({"cat/a.png": None, "dog/b.jpg": rotated(_PIXELS)})
        if kind == "metadata":
            (root / "metadata.csv").write_text("file_name,age\ncat/a.png,0.1\ndog/b.jpg,3")
            source = tfext.Folder(root, metadata=root / "metadata.csv")[::-1]
        elif kind == "npy":
            source = tfext.Folder(support.tree({"a.npy": npy(_PIXELS), "b.npy": npy(_PIXELS[1:])}))
        elif kind == "tar":
            members = {"0.jpg": rotated(_PIXELS), "0.seg.png": palette_png(_PIXELS[..., 0])}
            members |= {"0.cls": b"3", "0.txt": b"a cat", "0.json": b'{"a": {"b": 0.1}}'}
            source = tfext.Tar(support.write_tar(root / "a.tar", members.items()))
        elif kind == "table":
            (root / "a.csv").write_text("path,label\ncat/a.png,cat\ndog/b.jpg,dog")
            source = tfext.Table(root / "a.csv", files={"image": "path"})
        elif kind == "records":
            record = support.serialized(image=rotated(_PIXELS), **{"image/id": [1, 2]})
            source = tfext.Records(support.write_records(root / "a.gz", [record] * 2, "GZIP"))
        elif kind == "tfds":
            synthetic.write_flowers(root, counts=(2, 0, 0))
            source = tfext.source(
                "flowers102/segmentation", data_dir=support.folder(), manual_dir=root
            )
        else:
            synthetic.write_step(root, {"train": ["0000"]})
            source = tfext.Clips(tfext.step.Tree(root, "train", "kitti_step"), 2)
        image = self.assertBuilds(source).info.features["image"]
        self.assertIsInstance(image.feature if kind == "clips" else image, tfds.features.Image)

    @parameterized.parameters("keypoints", "captions", "voc_labelme", "labelme", "yolo_darknet")
    @support.slow
    def test_real_annotations(self, name):
        if name in ("keypoints", "captions"):
            (file,) = self.real("coco/annotations").glob(f"*{name}*")
            source = tfext.Coco(file, self.real("coco/val2017"), masks=name == "keypoints")
        else:
            source = self.real(f"detection/{name}")
        self.assertBuilds(source)


class SplitsTest(round_trip.TestCase):
    @support.slow
    def test_a_split_without_labels_and_names_that_tfds_refuses(self):
        labelled = tfext.Folder(support.tree({"cat/a.png": None, "dog/b.png": None}))
        unlabelled = tfext.Folder(support.tree({"c.png": None}))
        built = build({"All": labelled, "night v1.2": unlabelled, "empty": labelled[:0]})

        self.assertCountEqual(built.info.splits, ["All_examples", "night_v1_2"])
        self.assertEqual(built.info.features["label"].names, ["cat", "dog"])
        pairs = built.as_dataset("all", as_supervised=True, shuffle_files=True)
        self.assertCountEqual([label for _, label in support.rows(pairs)], [0, 1, -1])
        self.assertSameSource(tfext.source(built.data_dir, "night_v1_2[:1]"), unlabelled)
        self.assertEqual(tfext.source(built.data_dir, "all").class_names, ["cat", "dog"])

    @support.slow
    def test_splits_with_other_types_and_fields(self):
        arrays = {
            "mask": _PIXELS[..., :1],
            "flow": np.ones((6, 8, 2)),
            "segmentation": palette_png(_PIXELS[..., 0]),
        }
        others = {"tags": ["a"], "ok": True, "objects": {"id": [1]}}
        self.assertBuilds({"train": [{"x": 0.1, **arrays, **others}], "test": [{"x": 2}]})

    @support.slow
    def test_what_cannot_be_built(self):
        cats, dogs = (
            tfext.Folder(support.tree({f"{name}/a.png": None})) for name in ("cat", "dog")
        )
        boxes = {
            format: Constants({"boxes": tfext.roles.Boxes(format)}, boxes=tf.ones([1, 1, 4]))
            for format in ("xyxy", "xywh")
        }
        cases = {
            '"boxes" is .*xywh.* but .*xyxy': boxes,
            "A Mix cannot be built": tfext.Mix([cats, cats]),
            "no examples": cats[:0],
            'Two splits would be called "a_b"': {"a b": cats, "a.b": cats},
            '"x" is no dataset.*tfext.Table': {"x": [1, 2]},
            'label 0 is "cat" in train and "dog" in test': {"train": cats, "test": dogs},
            '"x" is int64 .* "a", but string': {"a": [{"x": 1}], "b": [{"x": "1"}]},
        }
        for message, sources in cases.items():
            with self.assertRaisesRegex((TypeError, ValueError), message):
                build(sources)


class BuilderTest(round_trip.TestCase):
    def test_shards_keep_the_order_and_a_build_needs_no_source_or_bucket(self):
        for name in ("is_dataset_on_gcs", "gcs_dataset_info_files"):
            self.enter_context(mock.patch.object(gcs_utils, name, side_effect=AssertionError))
        builder = round_trip.make_builder(tfext.Table({"id": np.arange(50)}))
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=4))
        self.assertEqual(builder.info.splits["train"].shard_lengths, [13, 13, 12, 12])
        self.assertLen(list(builder.as_dataset("train")), 50)

        type(builder).sources = None
        again = type(builder)(data_dir=builder.data_dir_root)
        self.assertEqual(tfext.source(again, "train").column("id").tolist(), list(range(50)))

    @support.slow
    def test_shuffling_formats_and_limits(self):
        orders = []
        for file_format in ("array_record", "parquet"):
            builder = round_trip.make_builder(tfext.Table({"id": np.arange(50)}), SHUFFLE=True)
            config = tfds.download.DownloadConfig(max_shard_size=200)
            builder.download_and_prepare(file_format=file_format, download_config=config)
            self.assertGreater(builder.info.splits["train"].num_shards, 2)
            orders.append(tfext.source(builder.data_dir, "train").column("id").tolist())
        self.assertEqual(*orders)
        self.assertNotEqual(orders[0], sorted(orders[0]))
        self.assertCountEqual(orders[0], range(50))

        cut = build(tfext.Table({"id": np.arange(50)}), max_examples_per_split=3)
        self.assertEqual(cut.info.splits["train"].num_examples, 3)
        with self.assertRaisesRegex(ValueError, "so it is not whole"):
            tfext.source("mine", data_dir=cut.data_path.parent.parent)

    @support.needs_frameworks("datasets")
    def test_a_hugging_face_dataset_keeps_its_files(self):
        import datasets

        files = [support.encode(_PIXELS), rotated(_PIXELS)]
        features = {"photo": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
        columns = {"photo": [{"bytes": file, "path": None} for file in files], "label": [1, 0]}
        dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
        built = self.assertBuilds(datasets.DatasetDict(train=dataset, test=dataset))
        self.assertEqual(stored_files(built, "photo")[0], files[0])
        self.assertEqual(built.info.supervised_keys, ("photo", "label"))


if __name__ == "__main__":
    support.main()
