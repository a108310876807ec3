"""Tests the order of `load`: samplers, shards, epochs and resuming."""

import collections
import functools
import itertools
import warnings

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import samplers
from tfext.engine.permutation import permute

SCHEMA = {"columns": {"id": {"type": "int64", "rank": 0}}}

RESUMING_SCRIPT = """
import tfext
assert len(list(tfext.load({"id": [1, 2, 3]}, epochs=1, start_step=1).batch(2))) == 1
"""


@functools.cache
def records(compression=""):
    """Returns a source of ten records, whose ids count from 0, in files of uneven lengths."""
    return tfext.Records(support.numbered_files(3, 0, 5, 2, compression=compression), SCHEMA)


class ShowSeed(tfext.ops.Op):
    """Adds a random `draw`, which shows the seed that the example was given."""

    never_throws = True

    def apply(self, example, context):
        return {"id": example["id"], "draw": context.draw_seed()[0]}


def load(compression="", **options):
    return tfext.load(records(compression), preprocess=ShowSeed(), **options)


def column(dataset, key="id"):
    """Returns the values of one field as a flat list, whether or not they come in batches."""
    return [value for row in support.rows(dataset) for value in np.ravel(row[key]).tolist()]


class SamplerTest(support.TestCase):
    @parameterized.parameters(
        (samplers.SequentialSampler(7, 99), [7, 8, 9]),
        (samplers.SubsetSampler([4, 2, 2, 9], 3), [4, 2, 2]),
        ([9, 0, 3], [9, 0, 3]),
        (samplers.DistributedSampler(3, 0, shuffle=False), [0, 3, 6, 9]),
        (samplers.DistributedSampler(3, 1, shuffle=False), [1, 4, 7, 0]),
        (samplers.DistributedSampler(3, 2, False, num_samples=3), [2, 5, 8]),
    )
    def test_fixed_orders(self, sampler, expected):
        dataset = load(sampler=sampler)
        self.assertEqual((column(dataset), len(dataset)), (expected, len(expected)))

    def test_the_order_for_a_seed_never_changes(self):
        expected = [2, 7, 5, 0, 6, 3, 9, 8, 1, 4, 0, 2, 3, 1, 5, 4, 9, 6, 8, 7]
        self.assertEqual(column(load(shuffle=True, seed=7, epochs=2)), expected)
        self.assertEqual(column(load(shuffle=True, seed=7)), [9, 2, 6, 0, 5, 1, 8, 3, 7, 4])

    def test_permutations_are_exact_and_even(self):
        for size in (1, 2, 17, 1000, 4097):
            order = permute(tf.range(size, dtype=tf.int64), size, tf.constant(size, tf.int64))
            self.assertSame(np.sort(order), np.arange(size))
        permute_four = tf.function(lambda key: permute(tf.range(4, dtype=tf.int64), 4, key))
        counts = collections.Counter(
            tuple(permute_four(key).numpy()) for key in tf.range(1200, dtype=tf.int64)
        )
        self.assertWithin(list(counts.values()), [50] * 24, 28)  # Four standard deviations.

    def test_only_replacement_repeats(self):
        self.assertCountEqual(column(load(shuffle=True, num_samples=99)), range(10))
        drawn = load(sampler=samplers.RandomSampler(True, 60))
        self.assertEqual(set(column(drawn)), set(range(10)))
        self.assertLen(set(column(drawn, "draw")), 60)
        subset = column(load(sampler=samplers.SubsetRandomSampler([1, 1, 5, 7, 8]), epochs=4))
        self.assertCountEqual(subset, [1, 1, 5, 7, 8] * 4)
        self.assertNotEqual(subset, subset[:5] * 4)

    def test_weights(self):
        weights = [0, 1, 0, 3, 0, 0, 0, 0, 0, 0]
        drawn = column(load(sampler=samplers.WeightedRandomSampler(weights, 2000)))
        self.assertWithin(np.bincount(drawn), [0, 500, 0, 1500], 80)
        once = samplers.WeightedRandomSampler(weights, replacement=False)
        pairs = np.reshape(column(load(sampler=once, epochs=400)), (400, 2))
        self.assertSame(np.sort(pairs), np.array([[1, 3]] * 400))
        self.assertBetween(np.sum(pairs[:, 0] == 3), 265, 335)

    @parameterized.parameters(
        ({"sampler": samplers.SequentialSampler(10)}, "start_index=10 is outside the 10 records"),
        ({"sampler": [3, 10]}, "holds 10, which is outside"),
        ({"sampler": [3], "shuffle": True}, "sets the order"),
        ({"num_shards": 2}, "give both or neither"),
        ({"start_step": 1}, "start_step needs epochs"),
        ({"start_step": 11, "epochs": 1}, "past the end"),
        ({"remainder": "wrap"}, "remainder must be one of"),
        (
            {"on_error": "skip", "remainder": "drop", "num_shards": 2, "shard_id": 0},
            "Use remainder",
        ),
        ({"compression": "GZIP", "sampler": [1]}, "needs to seek"),
        ({"sampler": samplers.WeightedRandomSampler([1, 2, 3])}, "3 weights for 10 records"),
        ({"sampler": samplers.WeightedRandomSampler([1] * 11)}, "11 weights for 10 records"),
        ({"epochs": -1, "batch_size": 11, "remainder": "drop"}, "endless.* smaller batch_size"),
        (
            {"epochs": -1, "batch_size": 4, "remainder": "drop", "num_shards": 3, "shard_id": 0},
            "endless.* batch of 4 on each of 3 shards",
        ),
        (
            {
                "epochs": -1,
                "batch_size": 6,
                "remainder": "drop",
                "sampler": samplers.BucketSampler([0, 1] * 5),
            },
            "endless.* smaller batch_size",
        ),
        ({"epochs": -1, "num_shards": 12, "shard_id": 11}, "endless.* smaller num_shards"),
        ({"epochs": -1, "sampler": []}, "endless.* selects none"),
    )
    def test_mistakes(self, options, message):
        with self.assertRaisesRegex(ValueError, message):
            load(**options)

    @parameterized.parameters(samplers.RandomSampler, samplers.SequentialSampler)
    def test_a_subclass_takes_the_sources_that_its_parent_takes(self, parent):
        class Subclass(parent):
            def records(self, size, key, positions):
                return super().records(size, key, positions)

        for source in (records("GZIP"), tfext.Mix([records(), records()], [1, 3])):
            with warnings.catch_warnings(action="ignore"):  # Of the shuffle through a buffer.
                actual = column(tfext.load(source, sampler=Subclass()))
                self.assertEqual(actual, column(tfext.load(source, sampler=parent())))

    def test_zero_weights(self):
        with self.assertRaisesRegex(ValueError, "all zero"):
            samplers.WeightedRandomSampler([0, 0])


class ShardTest(support.TestCase):
    @parameterized.product(remainder=["keep", "drop", "pad"], shuffle=[True, "buffer"])
    def test_shards(self, remainder, shuffle):
        options = {"shuffle": shuffle, "epochs": 1, "batch_size": 3, "remainder": remainder}
        shards = [load(num_shards=3, shard_id=i, **options) for i in range(3)]
        batches = [support.rows(shard) for shard in shards]
        self.assertEqual(list(map(len, batches)), list(map(len, shards)))
        expected_steps = {"keep": [2, 1, 1], "drop": [1, 1, 1], "pad": [2, 2, 2]}[remainder]
        self.assertEqual(list(map(len, batches)), expected_steps)
        ids = [
            id for batch in itertools.chain(*batches) for id in batch["id"][batch.get("valid", ...)]
        ]
        self.assertLen(set(ids), len(ids))
        self.assertLen(ids, 9 if remainder == "drop" else 10)
        if remainder != "keep":
            self.assertEqual(shards[0].element_spec["id"].shape, (3,))

    @parameterized.parameters("", "GZIP")
    def test_more_shards_than_records(self, compression):
        self.assertEqual(column(load(compression, num_shards=12, shard_id=9)), [9])
        self.assertEqual(column(load(compression, num_shards=12, shard_id=11)), [])
        padded = load(compression, num_shards=12, shard_id=11, batch_size=2, remainder="pad")
        self.assertEqual(column(padded, "valid"), [False, False])

    @support.slow
    def test_a_resumed_stream_logs_nothing(self):
        output = support.python("-c", RESUMING_SCRIPT, env={"TF_CPP_MIN_LOG_LEVEL": "0"})
        self.assertNotIn("dataset_name", output[1])

    def test_draws_depend_on_neither_shards_nor_threads(self):
        def draws(**options):
            return {
                row["id"]: row["draw"]
                for row in support.rows(load(shuffle=True, epochs=1, **options))
            }

        halves = [
            draws(num_shards=2, shard_id=i, num_parallel_workers=1 + 15 * i) for i in range(2)
        ]
        self.assertEqual(halves[0] | halves[1], draws())

    @parameterized.parameters(False, True)
    def test_a_users_sampler_keeps_its_own_order(self, promise):
        class Backwards(samplers.Sampler):
            never_throws = promise

            def length(self, size):
                return size

            def records(self, size, key, positions):
                return size - 1 - positions

        shard = load(sampler=Backwards(), num_shards=2, shard_id=1)
        self.assertEqual(column(shard.repeat(2)), [8, 6, 4, 2, 0] * 2)

    def test_short_chunks_stay_in_order(self):
        self.assertEqual(
            column(load(epochs=5, batch_size=8, num_parallel_workers=16)), [*range(10)] * 5
        )

    @parameterized.parameters(True, "buffer")
    def test_shards_survive_a_worker_that_is_ahead(self, shuffle):
        first = load(shuffle=shuffle, num_shards=2, shard_id=0)
        tf.random.set_seed(99)
        self.addCleanup(tf.random.set_seed, None)
        second = load(shuffle=shuffle, num_shards=2, shard_id=1)
        orders = np.reshape(column(second.repeat(4)), (4, 5)).tolist()
        self.assertCountEqual(column(first) + orders[-1], range(10))
        self.assertNotEqual(orders, orders[:1] * 4)


class EpochTest(support.TestCase):
    def test_each_iteration_is_new_and_a_new_dataset_repeats_them(self):
        def three_epochs():
            dataset = load(shuffle=True, batch_size=10)
            return support.rows(dataset) + support.rows(dataset.repeat(2))

        epochs = three_epochs()
        self.assertLen({tuple(epoch["id"]) for epoch in epochs}, 3)
        self.assertLen({draw for epoch in epochs for draw in epoch["draw"]}, 30)
        tf.random.set_seed(5)
        self.addCleanup(tf.random.set_seed, None)
        self.assertSame(three_epochs(), epochs)

    @parameterized.product(batch_size=[None, 4], shuffle=[True, "buffer"])
    def test_resuming(self, batch_size, shuffle):
        options = {"shuffle": shuffle, "epochs": 3, "batch_size": batch_size}
        whole = support.rows(load(**options))
        for step in (4, len(whole) - 1, len(whole)):
            resumed = load(start_step=step, **options)
            self.assertLen(resumed, len(whole) - step)
            self.assertSame(support.rows(resumed), whole[step:])

    def test_a_late_start(self):
        options = {"shuffle": True, "epochs": -1, "batch_size": 4}
        late = load(start_step=10**9, **options)
        self.assertEqual(late.cardinality(), tf.data.INFINITE_CARDINALITY)
        self.assertSame(
            support.rows(late.take(3)),
            support.rows(load(start_step=10**9 - 2, **options).take(5))[2:],
        )

    @parameterized.parameters(1, 3, 5, 6)
    def test_a_checkpoint_knows_its_epoch(self, taken):
        def checkpointed():
            iterator = iter(load(shuffle=True, batch_size=4).repeat())
            return iterator, tf.train.Checkpoint(iterator=iterator)

        iterator, checkpoint = checkpointed()
        restored, new_checkpoint = checkpointed()
        list(itertools.islice(iterator, 3 + taken))
        new_checkpoint.restore(checkpoint.save(str(support.folder() / "checkpoint")))
        self.assertSame(list(itertools.islice(restored, 8)), list(itertools.islice(iterator, 8)))

    @parameterized.parameters(True, "buffer")
    def test_start_epoch(self, shuffle):
        passes = support.rows(load(shuffle=shuffle, batch_size=10).repeat(5))
        later = load(shuffle=shuffle, batch_size=10, start_epoch=3)
        self.assertSame(support.rows(later) + support.rows(later), passes[3:])
        epochs = support.rows(load(shuffle=shuffle, batch_size=5, epochs=5))
        later = load(shuffle=shuffle, batch_size=5, epochs=2, start_epoch=3, start_step=1)
        self.assertSame(support.rows(later), epochs[7:])

    def test_datasets_combine(self):
        first, second = load(batch_size=4), load(batch_size=4, on_error="skip", sampler=[9, 8])
        self.assertEqual(
            column(first.concatenate(second).concatenate(first)), [*range(10), 9, 8, *range(10)]
        )
        self.assertLen(first.concatenate(first), 6)
        mixed = tf.data.Dataset.sample_from_datasets([first, second], seed=0).unbatch().cache()
        self.assertCountEqual(column(mixed.padded_batch(5)), [*range(10), 9, 8])

    def test_an_iterator_can_be_checkpointed(self):
        iterator = iter(load(shuffle=True, epochs=4, batch_size=4))
        next(iterator)
        checkpoint = tf.train.Checkpoint(iterator=iterator)
        path = checkpoint.save(str(support.folder() / "checkpoint"))
        rest = list(iterator)
        checkpoint.restore(path)
        self.assertSame(list(iterator), rest)


if __name__ == "__main__":
    support.main()
