"""Corrupt records and images are named, or skipped one by one."""

import dataclasses
import os
import re

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support

SCHEMA = {"columns": {"id": {"type": "int64", "rank": 0}, "image": {"type": "string", "rank": 0}}}
JPEG = support.encode(support.noise(64, 64, 3))


def damaged(corrupt=(), truncated=(), compression=""):
    images = [JPEG[:-900] if id in truncated else JPEG for id in range(8)]
    records = [support.serialized(id=id, image=image) for id, image in enumerate(images)]
    path = support.write_records(support.folder() / "data.tfrecord", records, compression)
    for record in corrupt:
        support.flip_byte(path, support.offsets(path)[record] + 500)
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
        os.remove(records.facts.files[0])
        with self.assertFails("record . is unreadable .No such file"):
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
        skipped = re.findall(
            r"tfext: skipped .*record (\d).* is (corrupt|truncated)", log.read_text()
        )
        self.assertEqual(skipped, [("0", "corrupt"), ("3", "truncated"), ("7", "corrupt")])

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

    def test_a_block_shuffle_skips_a_corrupt_record(self):
        rows = support.rows(load(damaged(corrupt=[5]), on_error="skip", shuffle="buffer"))
        self.assertCountEqual([row["id"] for row in rows], [0, 1, 2, 3, 4, 6, 7])


class ReasonsTest(support.TestCase):
    def logged(self, dataset):
        with support.stderr_to(log := support.folder() / "log"):
            rows = support.rows(dataset)
        return rows, log.read_text()

    def test_a_step_that_waits_for_the_batch_skips_one_example(self):
        batches, log = self.logged(
            load(
                damaged(),
                preprocess="keep('id')|copy('id', 'labels')|onehot(7)",
                batch_size=3,
                on_error="skip",
            )
        )
        self.assertEqual([batch["id"].tolist() for batch in batches], [[0, 1, 2], [3, 4, 5], [6]])
        self.assertRegex(log, r"skipped \S+, record 7: onehot\(7\).* holds 7")

    def test_a_source_that_fails_whole_is_an_error_but_one_shard_is_not(self):
        hopeless = load(damaged(), preprocess="decode|central_crop(99)", on_error="skip", epochs=-1)
        with self.assertFails("whole source fails: all its 8 records.* smaller than the crop"):
            support.rows(hopeless)
        options = {"on_error": "skip", "num_shards": 8, "shard_id": 2}
        self.assertEqual(support.rows(load(damaged(truncated=[2]), **options)), [])

    def test_endless_failure_ends_and_does_not_flood_the_log(self):
        stuck = load(damaged(corrupt=[2]), on_error="skip", epochs=-1, sampler=[2] * 200)
        log = support.folder() / "log"
        with support.stderr_to(log), self.assertFails("last 1,000 examples have all failed"):
            support.rows(stuck)
        self.assertBetween(log.read_text().count("skipped"), 100, 110)

    def test_a_batch_without_a_good_example_is_padded_with_real_ones(self):
        records = damaged(truncated=range(6))
        options = {"on_error": "skip", "batch_size": 4, "remainder": "pad"}
        first, last = support.rows(load(records, preprocess="decode", **options))
        self.assertEqual((first["valid"].tolist(), last["valid"].tolist()), ([0] * 4, [0, 0, 1, 1]))
        self.assertSame(first["image"], np.stack([support.pillow(JPEG)] * 4))

    def test_code_that_throws_is_guarded(self):
        def refuse(example):
            tf.debugging.assert_none_equal(example["id"], np.int64(4))
            return example

        steps = tfext.pipeline(["decode|central_crop(8)", refuse], native=False)
        rows, log = self.logged(load(damaged([6], [1]), preprocess=steps, on_error="skip"))
        self.assertEqual([row["id"] for row in rows], [0, 2, 3, 5, 7])
        for reason in ("1: decode: .* is truncated", "4: .*refuse raised an error", "6 is corrupt"):
            self.assertRegex(log, f"skipped .*record {reason}")

    def test_a_pipeline_within_the_users_own_tf_function(self):
        own = tf.function(tfext.pipeline("decode|central_crop(8)"))
        with self.assertFails("decode: .*image.* is truncated"):
            support.rows(load(damaged(truncated=[0]), preprocess=own, native=True))
        with self.assertFails("decode: .*image.* is empty"):
            own({"id": np.int64(0), "image": tf.constant(""), "_seed": np.int64([0, 0])})

    def test_a_file_that_changes_under_the_native_reader(self):
        records = damaged()
        dataset = load(records)
        os.truncate(records.facts.files[0], 999)
        with self.assertFails("record 0 is unreadable, since its file has changed"):
            support.rows(dataset)

    def test_native_false_keeps_every_kernel_out(self):
        stock = tfext.pipeline("decode", native=False)
        for options in ({"native": False}, {"preprocess": stock}):
            self.assertNotIn(b"Tfext", support.graph_of(load(damaged(), **options)))
        folder = support.tree({"a.png": None})
        self.assertNotRegex(support.graph_of(tfext.load(folder, native=False)), b"Tfext|PyFunc")

    def test_the_native_reader_is_the_default(self):
        for preprocess in (None, lambda example: example):
            self.assertIn(b"TfextRead", support.graph_of(load(damaged(), preprocess=preprocess)))


@dataclasses.dataclass(frozen=True)
class RefuseOdd(tfext.ops.Op):
    """It may take batches, but raises."""

    takes_batches = True

    def apply(self, example, context):
        with tf.control_dependencies([tf.debugging.assert_equal(example["n"] % 2, np.int64(0))]):
            return {"n": example["n"] + 100}


@dataclasses.dataclass(frozen=True)
class FailWithoutWords(tfext.ops.Op):
    never_throws = True

    def apply(self, example, context):
        context.require(example["n"] != 2, "")
        return example


class CombinationsTest(support.TestCase):
    numbers = {"n": np.arange(4)}  # noqa: RUF012

    def test_skipping_batches_no_records_that_the_user_does_not(self):
        images = [{"image": support.noise(side, side, 3)} for side in range(4, 10)]
        batches = tfext.load(images, batch_size=1, on_error="skip")
        self.assertEqual([batch["image"].shape[1] for batch in batches], list(range(4, 10)))

    def test_an_op_that_takes_batches_and_raises_fails_one_example(self):
        batches = tfext.load(self.numbers, preprocess=RefuseOdd(), batch_size=4, on_error="skip")
        self.assertSame(support.rows(batches), [{"n": [100, 102]}])

    def test_a_failure_needs_no_message(self):
        with self.assertFails("2"):
            list(tfext.load(self.numbers, preprocess=FailWithoutWords()))

    def test_a_sparse_field_keeps_its_zeros_when_a_row_goes(self):
        def add_sparse(example):
            return {**example, "labels": tf.SparseTensor([[1]], example["n"][None], [3])}

        steps = [FailWithoutWords(), add_sparse]
        (batch,) = tfext.load(self.numbers, preprocess=steps, batch_size=4, on_error="skip")
        self.assertSame(batch["labels"].values, [0, 1, 3])
        self.assertSame(batch["labels"].indices, [[0, 1], [1, 1], [2, 1]])


if __name__ == "__main__":
    support.main()
