"""Features of TFRecord files and TFDS datasets that could be misread."""

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

import tfext
from tests import support
from tests.sources.coco_test import rotated_jpeg
from tests.sources.source_test import built


def write_file(*payloads):
    return support.write_records(support.folder() / "a.tfrecord", payloads)


class RecordsTest(support.TestCase):
    def test_a_feature_that_the_first_records_lack_is_an_error(self):
        path = write_file(*[support.serialized(id=0)] * 300, support.serialized(id=0, late=1))
        with self.assertFails("record 300: it has a feature that the first records lack"):
            support.rows(tfext.load(path))
        self.assertLen(support.rows(tfext.load(tfext.Records(path, columns=["id"]))), 301)

    def test_deeplab2s_records_keep_their_other_features(self):
        names = "image/encoded", "video/sequence_id", "video/frame_id"
        stored = dict.fromkeys(names, b"1") | {"image/height": 2, "image/width": 2, "speed": 0.5}
        (row,) = support.rows(tfext.load(write_file(support.serialized(**stored)), preprocess=None))
        self.assertEqual((row["speed"].tolist(), row["frame_id"]), ([0.5], b"1"))

    def test_uneven_steps_are_an_error(self):
        record = tf.train.SequenceExample()
        for count in (1, 2):
            record.feature_lists.feature_list["x"].feature.add().int64_list.value.extend(
                [7] * count
            )
        with self.assertRaisesRegex(ValueError, 'steps of "x" differ in length.*schema'):
            tfext.Records(write_file(record.SerializeToString()))

    def test_an_object_features_type_does_not_depend_on_the_number_of_objects(self):
        for names in ([b"cat"], [b"cat", b"dog"]):
            (row,) = support.rows(
                tfext.load(write_file(support.serialized(**{"image/object/class/text": names})))
            )
            self.assertEqual(row["image/object/class/text"].tolist(), names)


class TfdsTest(support.TestCase):
    def test_boxes_are_on_the_photo_as_it_is_stored(self):
        features = {"image": tfds.features.Image(), "bbox": tfds.features.BBoxFeature()}
        box = tfds.features.BBox(3 / 20, 2 / 30, 11 / 20, 12 / 30)
        (row,) = support.rows(
            tfext.load(built(features, {"image": rotated_jpeg(), "bbox": box}), "train")
        )
        self.assertEqual(support.bounds(row["image"][..., 0] > 127), [2, 3, 12, 11])

    def test_a_colour_file_in_one_channel_is_its_luma(self):
        png = support.encode(support.noise(4, 5, 3), "PNG")
        folder = built({"depth": tfds.features.Image(shape=(None, None, 1))}, {"depth": png})
        (row,) = support.rows(tfext.load(folder, "train"))
        self.assertWithin(row["depth"], tf.io.decode_png(png, 1), 1)

    def test_a_nested_dataset_is_a_sequence(self):
        features = {"steps": tfds.features.Dataset({"reward": np.float32})}
        folder = built(features, {"steps": [{"reward": 0.5}, {"reward": 2.0}]})
        (row,) = support.rows(tfext.load(folder, "train", preprocess=None))
        self.assertEqual(row["steps"]["reward"].tolist(), [0.5, 2])

    def test_a_short_shard_is_named(self):
        folder = built({"id": np.int64}, {"id": 0}, {"id": 1})
        support.write_records(next(folder.glob("*.tfrecord-*")), [support.serialized(id=0)])
        with self.assertRaisesRegex(ValueError, "00000-of-00001: it has 1 records"):
            tfext.load(folder, "train")


if __name__ == "__main__":
    support.main()
