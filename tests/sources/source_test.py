"""The `Source` base: users' own sources, slices, `filter` and `column`; and TFDS's features."""

import json
import os

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support

SCHEMA = {"columns": {"id": {"type": "int64", "rank": 0}}}


class Numbers(tfext.Source):
    """Refuses record 1, and raises inside the graph on record 3."""

    def __len__(self):
        return 6

    def read(self, records, context):
        context.require(records != 1, "one is no good.")
        texts = tf.gather(["0", "1", "2", "three", "4", "5"], records)
        return {"id": tf.strings.to_number(texts, tf.int64)}


def ids(dataset):
    return [int(row["id"]) for row in dataset]


def built(features, *examples):
    """Writes a TFDS dataset with one split, "train", and returns its folder."""
    folder = support.folder()
    features = tfds.features.FeaturesDict(features)
    records = map(features.serialize_example, examples)
    support.write_records(folder / "made-train.tfrecord-00000-of-00001", records)
    split = tfds.core.SplitInfo("train", [len(examples)], 1)
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=[split], version="1.0.0", check_data=False
    )
    return folder


class UserSourceTest(support.TestCase):
    def test_a_refused_or_throwing_record_costs_only_itself(self):
        log = support.folder() / "log"
        with support.stderr_to(log):
            self.assertEqual(ids(tfext.load(Numbers(), on_error="skip")), [0, 2, 4, 5])
            with self.assertFails("could not correctly convert string: three"):
                ids(tfext.load(Numbers()[2:]))
        self.assertIn("skipped Numbers, record 1: one is no good.", log.read_text())
        self.assertIn("skipped Numbers, record 3: Numbers.read raised an error", log.read_text())
        self.assertIn("an error in Numbers, record 3", log.read_text())

    @support.slow
    def test_a_wrapper_gets_the_same_fields_or_an_error(self):
        class OnlyRead(tfext.Source):
            def __init__(self, source):
                self.source, self.roles = source, source.roles

            def __len__(self):
                return len(self.source)

            def read(self, records, context):
                return self.source.read(records, context)

        class ReadAndExample(OnlyRead):
            def example(self, row, context):
                return self.source.example(row, context)

        car = {
            "image_id": 1,
            "category_id": 1,
            "bbox": [2, 3, 9, 8],
            "segmentation": [[2, 3, 9, 3, 9, 9]],
        }
        coco = {
            "images": [{"id": 1, "file_name": "a.png", "height": 20, "width": 30}],
            "annotations": [car],
        }
        root = support.tree({"a.png": None, "a.json": json.dumps(coco).encode()})
        raw = support.write_records(root / "data", [support.serialized(x=b"abc")])
        for source in (
            tfext.Coco(root / "a.json", root, masks=True),
            tfext.Records(raw),
            tfext.source([{"x": [1, 2]}]),
        ):
            self.assertSame(
                *(support.rows(tfext.load(one)) for one in (ReadAndExample(source), source))
            )
            with self.assertRaisesRegex(TypeError, "OnlyRead gives .* must pass `example` on"):
                tfext.load(OnlyRead(source))
        compressed = tfext.Records(support.numbered_files(3, compression="GZIP"))
        for source in (compressed, tfext.Mix([tfext.Records(raw)])):
            with self.assertRaisesRegex(TypeError, "must pass `facts` on"):
                tfext.load(ReadAndExample(source))

    @parameterized.parameters("mix", "clips")
    def test_a_subclass_of_a_built_in_source_is_guarded(self, kind):
        frames = tfext.Table({"sequence_id": [0, 0, 0], "frame_id": [0, 1, 2]})
        base, arguments = (tfext.Mix, [[frames]]) if kind == "mix" else (tfext.Clips, [frames, 1])

        class Throwing(base):
            def example(self, row, context):
                frame = tf.reshape(super().example(row, context)["frame_id"], [])
                return {"id": tf.strings.to_number(tf.gather(["0", "one", "2"], frame), tf.int64)}

        with support.stderr_to(support.folder() / "log"):
            dataset = tfext.load(Throwing(*arguments), preprocess=None, on_error="skip")
            self.assertEqual(ids(dataset), [0, 2])

    def test_a_users_sampler(self):
        class Backwards(tfext.samplers.Sampler):
            def length(self, size):
                return size + 1

            def records(self, size, key, positions):
                return size - 1 - positions

        source = tfext.Records(support.numbered_files(4), SCHEMA)
        self.assertEqual(ids(tfext.load(source, sampler=Backwards(), num_samples=4)), [3, 2, 1, 0])
        with self.assertFails("gives a record outside the 4"):
            ids(tfext.load(source, sampler=Backwards()))


class SubsetTest(support.TestCase):
    @parameterized.parameters("", "GZIP")
    def test_a_subset_can_be_sharded_shuffled_and_resumed(self, compression):
        whole = tfext.Records(support.numbered_files(7, 0, 9, 4, compression=compression), SCHEMA)
        part = whole[2:-1].filter(lambda example: example["id"] % 3 > 0)
        expected = [number for number in range(2, 19) if number % 3]
        self.assertEqual((len(part), part.column("id").tolist()), (len(expected), expected))
        self.assertEqual(ids(tfext.load(part, num_shards=3, shard_id=1)), expected[1::3])
        shuffled = ids(tfext.load(part, shuffle=True, epochs=2))
        self.assertCountEqual(shuffled, expected * 2)
        self.assertEqual(
            ids(tfext.load(part, shuffle=True, epochs=2, start_step=13)), shuffled[13:]
        )
        self.assertRegex(part.name(tf.constant([4], tf.int64))[0].numpy(), b"2.tfrecord, record 1$")

    def test_a_folder_is_filtered_without_reading_it(self):
        root = support.tree({"cat/a.png": b"x", "dog/b.png": b"y", "dog/c.png": b"zz"})
        folder = tfext.source(root)
        long = folder.filter(lambda example: tf.strings.length(example["image"]) > 1)
        self.assertEqual(long.column("file_name").tolist(), [b"dog/c.png"])
        os.remove(root / "cat/a.png")
        self.assertLen(folder.filter(lambda example: example["label"] == 1), 2)
        self.assertEqual(folder[[2, 0]].column("label").tolist(), [1, 0])
        with self.assertFails("a.png is unreadable .No such file"):
            folder.column("image")

    def test_wrong_arguments_are_explained(self):
        with self.assertRaisesRegex(TypeError, "a slice or a list"):
            Numbers()[3]
        with self.assertRaisesRegex(TypeError, "must give one bool, not int64"):
            Numbers()[4:].filter(lambda example: example["id"])
        with self.assertRaisesRegex(KeyError, 'no column "di". The example has: id'):
            Numbers().column("di")
        with self.assertRaisesRegex(ValueError, "needs to seek"):
            tfext.Records(support.numbered_files(3, compression="GZIP"))[::-1]


class TfdsTest(support.TestCase):
    def test_features_declare_their_roles_and_equal_tfds(self):
        colours = support.noise(6, 8, 3)
        palette = Image.fromarray(colours).convert("P")
        features = {
            "image": tfds.features.Image(),
            "hr": tfds.features.Image(),
            "segmentation_mask": tfds.features.Image(shape=(None, None, 1)),
            "mask": tfds.features.Text(),
            "depth": tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),
            "tags": tfds.features.Sequence({"name": tfds.features.Text()}),
            "weight": np.float64,
        }
        example = {
            "image": colours,
            "hr": support.encode(palette, "PNG"),
            "segmentation_mask": colours[..., :1],
            "mask": "a word",
            "depth": np.eye(3, 2, dtype=np.float32),
            "tags": {"name": ["a", "b"]},
            "weight": 0.5,
        }
        folder = built(features, example)
        theirs = tfds.builder_from_directory(folder).as_dataset("train")
        self.assertSame(support.rows(tfext.load(folder, "train")), support.rows(theirs))
        spec = "decode|central_crop(4)|drop('hr', 'depth')"
        (row,) = support.rows(tfext.load(folder, "train", preprocess=spec))
        self.assertSame(row["segmentation_mask"], colours[1:5, 2:6, :1])


if __name__ == "__main__":
    support.main()
