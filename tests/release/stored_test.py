"""Tests that data, models and metrics stored by earlier releases still load, unchanged."""

import pickle

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl.testing import parameterized

import tfext
from tests import support


def read_features(paths):
    records = tf.data.TFRecordDataset(sorted(map(str, paths))).as_numpy_iterator()
    return [tf.train.Example.FromString(record).features.feature for record in records]


class FirstReleaseTest(support.TestCase):
    RELEASE = "23cfc6d"
    STQ = 0.385872  # The score of the pickled metric.
    EXTRA_SAMPLES = ()

    def stored(self, name):
        return self.real(f"released/{self.RELEASE}") / name

    def test_every_sample_is_covered(self):
        kinds = ["tfds", "deeplab2", "preprocessed", "stq.pickle"]
        kinds += ["saved_model_native", "saved_model_stock", *self.EXTRA_SAMPLES]
        self.assertCountEqual([path.name for path in self.stored("").iterdir()], kinds)
        self.assertLen(list(self.stored("tfds").glob("*/*/1.0.0")), 4)

    @parameterized.parameters(
        "flowers102/classification",
        "flowers102/segmentation",
        "kitti_step/frames",
        "kitti_step/two_frames",
    )
    def test_built_datasets_equal_what_tfds_reads(self, name):
        builder = tfds.builder_from_directory(self.stored(f"tfds/{name}/1.0.0"))
        features = builder.info.features.items()
        image_keys = [key for key, feature in features if isinstance(feature, tfds.features.Image)]
        splits = "+".join(builder.info.splits)
        expected = support.rows(
            builder.as_dataset(
                split=splits,
                decoders={key: tfds.decode.SkipDecoding() for key in image_keys},
                read_config=tfds.ReadConfig(interleave_cycle_length=1),
            )
        )
        for row in expected:
            for key in image_keys:
                row[key] = np.atleast_3d(support.pillow(row[key], "L" if key == "mask" else "RGB"))
        self.assertLen(expected, builder.info.splits.total_num_examples)
        self.assertSame(
            support.rows(tfext.load(name, splits, data_dir=self.stored("tfds"))), expected
        )

    def test_deeplab2_records(self):
        rows = support.rows(tfext.load(tfext.Records(self.stored("deeplab2"))))
        for row, record in zip(rows, read_features(self.stored("deeplab2").iterdir()), strict=True):
            stored = {key: b"".join(value.bytes_list.value) for key, value in record.items()}
            self.assertSame(row["image"], support.pillow(stored["image/encoded"]))
            self.assertEqual(row["panoptic"].tobytes(), stored["image/segmentation/class/encoded"])
            self.assertEqual(row["frame_id"], stored["video/frame_id"])

    def test_preprocessed(self):
        folder = self.stored("preprocessed")
        rows = support.rows(tfext.load(folder))
        for row, record in zip(rows, read_features(folder.glob("*.tfrecord")), strict=True):
            self.assertEqual([row["label"]], record["label"].int64_list.value)
            self.assertEqual([row["file_name"]], record["file_name"].bytes_list.value)
            for key in ("image", "mask", "segmentation"):
                self.assertEqual([row[key].tobytes()], record[key].bytes_list.value)
                self.assertEqual(list(row[key].shape), record[f"{key}/shape"].int64_list.value)

    def test_saved_models(self):
        self.assertTrue(tfext.ops.load_kernels())
        example = {"image": tf.constant(support.noise(20, 30, 3))}
        native, stock = (
            tf.saved_model.load(str(self.stored(f"saved_model_{kind}"))).serve(example)["image"]
            for kind in ("native", "stock")
        )
        self.assertWithin(native, stock, 1 / 127.5)
        if self.RELEASE == "23cfc6d":
            self.assertWithin(
                native, tf.image.resize(example["image"], (8, 8)) / 127.5 - 1, 1 / 127.5
            )

    def test_a_pickled_stq(self):
        metric = pickle.loads(self.stored("stq.pickle").read_bytes())
        self.assertAlmostEqual(metric.result()["STQ"], self.STQ, 6)
        metric.merge_state(tfext.step.STQ(19, [11, 13]))
        metric.update_state([13_001], [13_001], "another")
        self.assertGreater(metric.result()["STQ"], self.STQ)


class SecondReleaseTest(FirstReleaseTest):
    RELEASE = "bd2c53e"
    STQ = 0.780457
    EXTRA_SAMPLES = (
        "photo.jpg",
        "pq.pickle",
        "preprocessed_boxes",
        "saved_model_native_decode",
        "saved_model_stock_decode",
    )

    def test_stored_boxes(self):
        folder = self.stored("preprocessed_boxes")
        rows = support.rows(tfext.load(folder))
        for row, record in zip(rows, read_features(folder.glob("*.tfrecord")), strict=True):
            self.assertEqual(row["labels"].tolist(), record["labels"].int64_list.value)
            for key in ("image", "boxes"):
                self.assertEqual([row[key].tobytes()], record[key].bytes_list.value)

    def test_saved_models_that_decode(self):
        """The model of stock ops serves as the reference, since it does not use tfext."""
        self.assertTrue(tfext.ops.load_kernels())
        example = {"image": tf.constant(self.stored("photo.jpg").read_bytes())}
        native, stock = (
            tf.saved_model.load(str(self.stored(f"saved_model_{kind}_decode"))).serve(example)
            for kind in ("native", "stock")
        )
        self.assertWithin(native["image"], stock["image"], 1 / 127)

    def test_a_pickled_pq(self):
        metric = pickle.loads(self.stored("pq.pickle").read_bytes())
        self.assertAlmostEqual(metric.result()["PQ"], 0.800954, 6)


class OrdersTest(support.TestCase):
    """A seed gives the same order as it did in the release bd2c53e."""

    def test_mix_and_the_repeated_sampler(self):
        def numbers(*bounds):
            return tfext.Table({"id": np.arange(*bounds)})

        def order(source, passes=1, **options):
            dataset = tfext.load(source, **{"seed": 7} | options).repeat(passes)
            return " ".join(str(row["id"]) for row in support.rows(dataset))

        mix = tfext.Mix([numbers(5), numbers(100, 103)], [1, 3])
        twice = tfext.samplers.RepeatedSampler(2)
        self.assertEqual(
            order(mix, shuffle=True, epochs=2),
            "100 101 100 2 102 102 101 1 3 100 102 0 100 101 101 102",
        )
        self.assertEqual(
            order(mix, 2, shuffle=True), "101 100 102 2 100 1 101 102 100 100 102 102 3 101 0 101"
        )
        self.assertEqual(
            order(numbers(5), sampler=twice, epochs=2), "2 2 1 1 3 3 0 0 4 4 0 0 2 2 3 3 1 1 4 4"
        )
        self.assertEqual(
            order(numbers(5), 2, sampler=twice, num_shards=2, shard_id=1), "3 4 0 1 2 4 1 0 3 2"
        )
        self.assertEqual(
            order(numbers(6), 3, shuffle=True, seed=-3), "1 4 2 5 0 3 2 1 0 3 5 4 2 0 3 1 5 4"
        )


if __name__ == "__main__":
    support.main()
