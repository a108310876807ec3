"""Tests of Python sequences as sources, and of `tfext.Mix`."""

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl.testing import parameterized
from array_record.python import array_record_data_source, array_record_module
from PIL import Image

import tfext
from tests import support
from tfext.sources import tfds_builder


def id_table(start, stop):
    """Returns a source whose only field, "id", counts from `start` up to `stop`."""
    return tfext.Table({"id": np.arange(start, stop)})


class Tiny(tfds_builder.Builder):
    """Five images, each filled with the value of its label."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(num_classes=5),
        }
        return self._describe(features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        return ((n, {"image": np.full((4, 4, 3), n, np.uint8), "label": n}) for n in range(5))


class SequenceTest(support.TestCase):
    def test_shapes_may_vary_and_a_bad_item_is_named(self):
        items = [
            {"image": Image.new("L", (3, n + 1), n), "meta": {"boxes": [[0.5] * 4] * n, "id": "é"}}
            for n in range(4)
        ]
        items[2]["image"] = None
        rows = iter(tfext.load(items, epochs=1))
        for n in (0, 1):
            expected = {"boxes": np.full((n, 4), 0.5), "id": "é".encode()}
            self.assertSame(next(rows), {"image": np.full((n + 1, 3, 3), n), "meta": expected})
        with self.assertFails("list, item 2: ValueError: .*image.* is None"):
            next(rows)

    def test_a_wrong_argument_gets_a_short_message(self):
        for wrong in ([b"\xff" * 10**5], b"x" * 10**5, {b"x" * 10**5}):
            with self.assertRaises(TypeError) as caught:
                tfext.load(wrong)
            self.assertLess(len(str(caught.exception)), 600)

    def test_an_array_record_file(self):
        path = str(support.folder() / "a")
        writer = array_record_module.ArrayRecordWriter(path)
        for n in range(3):
            writer.write(support.serialized(id=n, text=b"x" * n))
        writer.close()
        rows = tfext.load(array_record_data_source.ArrayRecordDataSource(path), sampler=[2, 0])
        self.assertSame(support.rows(rows), [{"id": [2], "text": b"xx"}, {"id": [0], "text": b""}])

    @parameterized.parameters("array_record", "parquet")
    def test_tfds_in_another_format(self, file_format):
        folder = support.folder()
        builder = Tiny(data_dir=folder, file_format=file_format)
        builder.download_and_prepare()
        (batch,) = tfext.load("tiny", "train[1:]", data_dir=folder, shuffle=True, batch_size=4)
        self.assertLen(set(batch["label"].numpy()), 4)
        self.assertSame(batch["image"][:, 0, 0, 0], batch["label"])


class MixTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_exact_quotas_and_a_large_source_is_covered(self, shuffle):
        mix = tfext.Mix([id_table(0, 18), id_table(100, 102)], [3, 7])
        epochs = support.rows(tfext.load(mix, shuffle=shuffle, epochs=3, batch_size=20))
        for batch in epochs:
            self.assertSame(batch["source_id"], batch["id"] >= 100)
            self.assertSame(np.bincount(batch["id"])[100:], np.array([7, 7]))
        ids = np.concatenate([batch["id"] for batch in epochs])
        self.assertCountEqual(ids[ids < 100], range(18))

    def test_a_mix_of_mixes(self):
        inner = tfext.Mix([id_table(0, 6), id_table(100, 102)], [1, 3])
        mix = tfext.Mix([inner, id_table(200, 208)], [1, 1])
        epochs = support.rows(tfext.load(mix, shuffle=True, epochs=3, batch_size=16))
        for batch in epochs:
            self.assertSame(np.bincount(batch["id"] // 100), np.array([2, 6, 8]))
            self.assertSame(batch["source_id"], batch["id"] >= 200)
        ids = np.concatenate([batch["id"] for batch in epochs])
        self.assertCountEqual(ids[ids < 100], range(6))

    def test_sources_of_two_kinds_and_repeats_that_draw_anew(self):
        image = support.encode(support.noise(30, 30, 3), "PNG")
        sources = [
            tfext.Folder(support.tree({"a.png": image})),
            tfext.source([{"image": image}] * 5),
        ]
        with self.assertRaisesRegex(ValueError, '"file_name" is string of rank 0 in .* but absent'):
            tfext.Mix(sources)
        mix = tfext.Mix(sources, [1, 1], keys=["image"])
        (batch,) = tfext.load(mix, preprocess="decode|random_crop(4)", batch_size=6)
        self.assertLen(np.unique(batch["image"], axis=0), 6)

    def test_invalid_mixes_are_errors(self):
        with self.assertRaisesRegex(ValueError, '"id" is int64 of rank 0 in .* but float32'):
            tfext.Mix([id_table(0, 2), tfext.Table({"id": tf.zeros(2)})])
        with self.assertRaisesRegex(ValueError, "source 1 comes to no row"):
            tfext.Mix([id_table(0, 2), id_table(0, 2)], [100, 1])
        with self.assertRaisesRegex(TypeError, "Slice or filter its sources"):
            tfext.Mix([id_table(0, 2)])[:1]


if __name__ == "__main__":
    support.main()
