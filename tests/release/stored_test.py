"""What users stored with a release opens whole."""

import pickle

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl.testing import parameterized

import tfext
from tests import support


def features(paths):
    records = tf.data.TFRecordDataset(sorted(map(str, paths))).as_numpy_iterator()
    return [tf.train.Example.FromString(record).features.feature for record in records]


class StoredTest(support.TestCase):
    def stored(self, name):
        return self.real("released/23cfc6d") / name

    def test_every_sample_is_covered(self):
        kinds = ["tfds", "deeplab2", "preprocessed", "stq.pickle"]
        kinds += ["saved_model_native", "saved_model_stock"]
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
        kinds = builder.info.features.items()
        pictures = [key for key, kind in kinds if isinstance(kind, tfds.features.Image)]
        splits = "+".join(builder.info.splits)
        expected = support.rows(
            builder.as_dataset(
                split=splits,
                decoders={key: tfds.decode.SkipDecoding() for key in pictures},
                read_config=tfds.ReadConfig(interleave_cycle_length=1),
            )
        )
        for row in expected:
            for key in pictures:
                row[key] = np.atleast_3d(support.pillow(row[key], "L" if key == "mask" else "RGB"))
        self.assertLen(expected, builder.info.splits.total_num_examples)
        self.assertSame(
            support.rows(tfext.load(name, splits, data_dir=self.stored("tfds"))), expected
        )

    def test_deeplab2_records(self):
        rows = support.rows(tfext.load(tfext.Records(self.stored("deeplab2"))))
        for row, record in zip(rows, features(self.stored("deeplab2").iterdir()), strict=True):
            stored = {key: b"".join(value.bytes_list.value) for key, value in record.items()}
            self.assertSame(row["image"], support.pillow(stored["image/encoded"]))
            self.assertEqual(row["panoptic"].tobytes(), stored["image/segmentation/class/encoded"])
            self.assertEqual(row["frame_id"], stored["video/frame_id"])

    def test_preprocessed(self):
        folder = self.stored("preprocessed")
        rows = support.rows(tfext.load(folder))
        for row, record in zip(rows, features(folder.glob("*.tfrecord")), strict=True):
            self.assertEqual([row["label"]], record["label"].int64_list.value)
            self.assertEqual([row["file_name"]], record["file_name"].bytes_list.value)
            for key in ("image", "mask", "segmentation"):
                self.assertEqual([row[key].tobytes()], record[key].bytes_list.value)
                self.assertEqual(list(row[key].shape), record[f"{key}/shape"].int64_list.value)

    def test_saved_models(self):
        self.assertTrue(tfext.ops.load_kernels())
        example = {"image": tf.constant(support.noise(20, 30, 3))}
        expected = tf.image.resize(example["image"], (8, 8)) / 127.5 - 1
        for name in ("saved_model_native", "saved_model_stock"):
            served = tf.saved_model.load(str(self.stored(name))).serve(example)
            self.assertWithin(served["image"], expected, 1 / 127.5)

    def test_a_pickled_stq(self):
        metric = pickle.loads(self.stored("stq.pickle").read_bytes())
        self.assertAlmostEqual(metric.result()["STQ"], 0.385872, 6)
        metric.merge_state(tfext.step.STQ(19, [11, 13]))
        metric.update_state([13_001], [13_001], "another")
        self.assertGreater(metric.result()["STQ"], 0.385872)


if __name__ == "__main__":
    support.main()
