"""Corrupt records and images are named, or skipped one by one."""

import os

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.data.index import index_of

SCHEMA = {"columns": {"id": {"type": "int64", "rank": 0}, "image": {"type": "string", "rank": 0}}}
JPEG = support.encode(support.noise(64, 64, 3))


def damaged(corrupt=(), truncated=(), compression=""):
    images = [JPEG[:-900] if id in truncated else JPEG for id in range(8)]
    records = [support.serialized(id=id, image=image) for id, image in enumerate(images)]
    path = support.write_records(support.folder() / "data.tfrecord", records, compression)
    for record in corrupt:
        support.flip_byte(path, index_of(path).offsets[record] + 500)
    return tfext.Records(path, SCHEMA)


def load(records, **options):
    return tfext.load(records, **{"preprocess": "decode|central_crop(8)|value_range"} | options)


class RaiseTest(support.TestCase):
    @parameterized.parameters({}, {"shuffle": True, "batch_size": 3}, {"shuffle": "buffer"})
    def test_a_corrupt_record(self, **options):
        with self.assertFails("data.tfrecord, record 5 is corrupt"):
            support.rows(load(damaged(corrupt=[5]), **options))

    @parameterized.parameters("", "GZIP")
    def test_a_truncated_image_stops_the_run_where_it_is(self, compression):
        examples = iter(load(damaged(truncated=[2], compression=compression)))
        self.assertEqual([int(next(examples)["id"]) for _ in range(2)], [0, 1])
        with self.assertFails("data.tfrecord, record 2: decode: .*image.* is truncated"):
            next(examples)

    def test_an_ops_own_error_keeps_its_words(self):
        with self.assertFails(r"record 0: central_crop\(99\): .* is 64x64, smaller than the crop"):
            support.rows(load(damaged(), preprocess="decode|central_crop(99)", epochs=-1))

    def test_a_users_error_keeps_its_words(self):
        def refuse(example):
            tf.debugging.assert_less(example["id"], np.int64(3), "my own check")
            return example

        with self.assertFails("my own check"):
            support.rows(load(damaged(), preprocess=refuse))

    @parameterized.parameters(False, "buffer")
    def test_a_file_that_vanishes(self, shuffle):
        records = damaged()
        dataset = load(records, preprocess=None, shuffle=shuffle)
        os.remove(records._paths[0])
        with self.assertFails("record 0 is corrupt.*cannot be read"):
            support.rows(dataset)


class SkipTest(support.TestCase):
    @parameterized.parameters(
        ({}, [1, 2, 4, 5, 6]),
        ({"batch_size": 3}, [[1, 2], [4, 5], [6]]),
        ({"batch_size": 2, "remainder": "drop"}, [[1, 2], [4, 5]]),
    )
    def test_only_the_bad_examples_are_lost(self, options, expected):
        dataset = load(damaged(corrupt=[0, 7], truncated=[3]), on_error="skip", **options)
        self.assertEqual(dataset.cardinality(), tf.data.UNKNOWN_CARDINALITY)
        log = support.folder() / "log"
        with support.stderr_to(log):
            self.assertEqual([row["id"].tolist() for row in support.rows(dataset)], expected)
        skipped = [
            line.split()[-1] for line in log.read_text().splitlines() if "tfext: skipped" in line
        ]
        self.assertCountEqual(skipped, ["0", "3", "7"])

    def test_padding_keeps_the_slots(self):
        dataset = load(
            damaged(corrupt=[0], truncated=[3]), on_error="skip", batch_size=5, remainder="pad"
        )
        batches = support.rows(dataset)
        self.assertEqual((len(dataset), [len(batch["id"]) for batch in batches]), (2, [5, 5]))
        self.assertEqual(
            [batch["id"][batch["valid"]].tolist() for batch in batches], [[1, 2, 4], [5, 6, 7]]
        )

    def test_stopping_early_skips_nothing(self):
        log = support.folder() / "log"
        with support.stderr_to(log):
            self.assertLen(support.rows(load(damaged(), on_error="skip", epochs=-1).take(3)), 3)
        self.assertNotIn("skipped", log.read_text())

    def test_a_stream_cannot_skip_a_corrupt_record(self):
        with self.assertFails("record 5 .* A stream cannot step over it"):
            support.rows(load(damaged(corrupt=[5]), on_error="skip", shuffle="buffer"))


if __name__ == "__main__":
    support.main()
