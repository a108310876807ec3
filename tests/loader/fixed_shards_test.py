"""With shards and `epochs=None`, shards never collide, and yet every record comes in time."""

import collections
import itertools
from unittest import mock

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tfext import samplers
from tfext.loader import blocks


class Numbers(tfext.Source):
    """Each record is its own number."""

    never_throws = True

    def __init__(self, size=60, **facts):
        self._size = size
        self.facts = tfext.Facts(**facts)

    def __len__(self):
        return self._size

    def read(self, records, context):
        return {"id": records}


def read_shards(source, num_shards=2, passes=30, **options):
    """Returns, for each shard and each of its passes, the ids of the rows that are not padding."""
    shards = []
    for shard_id in range(num_shards):
        dataset = tfext.load(
            source, preprocess=None, num_shards=num_shards, shard_id=shard_id, **options
        )
        steps = [
            np.ravel(step["id"])[np.ravel(step["valid"]) if "valid" in step else ...].tolist()
            for step in support.rows(dataset.repeat(passes))
        ]
        length = len(dataset)
        shards.append([flatten(steps[n * length : (n + 1) * length]) for n in range(passes)])
    return shards


def flatten(lists):
    return list(itertools.chain.from_iterable(lists))


class FixedShardsTest(support.TestCase):
    def assertDivided(self, shards, records):
        """Asserts that each record comes on exactly one shard, and never twice in a pass."""
        self.assertCountEqual(flatten(set(flatten(passes)) for passes in shards), records)
        for ids in flatten(shards):
            self.assertLen(set(ids), len(ids))

    @parameterized.named_parameters(
        ("random", {"sampler": samplers.RandomSampler(num_samples=21)}, 21),
        ("subset", {"sampler": samplers.SubsetRandomSampler(range(60), 20)}, 20),
        ("weighted", {"sampler": samplers.WeightedRandomSampler([2, 3] * 30, 24, False)}, 24),
        ("limit_of_load", {"shuffle": True, "num_samples": 10}, 20),
        ("drop", {"shuffle": True, "batch_size": 16, "remainder": "drop"}, 32),
        (
            "buckets",
            {"sampler": samplers.BucketSampler([0, 1] * 30), "batch_size": 8, "remainder": "drop"},
            32,
        ),
    )
    def test_every_record_comes_though_an_epoch_has_only_some(self, options, epoch_length):
        shards = read_shards(Numbers(), **options)
        self.assertDivided(shards, range(60))
        epochs = [frozenset(flatten(epoch)) for epoch in zip(*shards)]
        self.assertEqual(set(map(len, epochs)), {epoch_length})
        self.assertLen(set(epochs), 30)

    def test_fewer_samples_than_shards(self):
        options = {"sampler": samplers.RandomSampler(num_samples=2), "remainder": "pad"}
        self.assertDivided(read_shards(Numbers(6), 3, batch_size=1, **options), range(6))

    def test_the_copies_of_a_repeated_record_come_in_one_epoch(self):
        shards = read_shards(Numbers(), sampler=samplers.RepeatedSampler(3, num_samples=60))
        self.assertEqual(set(flatten(flatten(shards))), set(range(60)))
        for epoch in zip(*shards):
            self.assertEqual(list(collections.Counter(flatten(epoch)).values()), [3] * 20)

    @parameterized.parameters(4, 12)
    def test_repeated_records_that_do_not_divide_evenly(self, num_samples):
        shards = read_shards(
            Numbers(7), passes=60, sampler=samplers.RepeatedSampler(3, num_samples)
        )
        self.assertEqual(set(flatten(flatten(shards))), set(range(7)))

    def test_weights_hold_within_a_shard(self):
        sampler = samplers.WeightedRandomSampler([0, 1, 20] * 20, 10, replacement=False)
        ids = np.array(flatten(flatten(read_shards(Numbers(), passes=60, sampler=sampler))))
        never, light, heavy = np.bincount(ids % 3)
        self.assertEqual(never, 0)
        self.assertBetween(heavy / light, 8, 30)

    @parameterized.named_parameters(
        ("runs_with_a_rest", {"runs": np.array([0, 66])}, {"num_samples": 16}),
        ("files", {"runs": np.array([0, 30, 66]), "seeks": False}, {"num_samples": 16}),
        (
            "a_dropped_last_window",
            {"runs": np.array([0, 30, 66]), "seeks": False},
            {"batch_size": 8, "remainder": "drop"},
        ),
    )
    def test_the_block_shuffle(self, facts, options):
        with mock.patch.object(blocks, "_MAX_WINDOW", 16):
            shards = read_shards(Numbers(66, **facts), shuffle="buffer", **options)
        self.assertDivided(shards, range(66))

    def test_a_mix(self):
        mix = tfext.Mix([Numbers(60)[:40], Numbers(60)[40:]])
        shards = read_shards(mix, sampler=samplers.RandomSampler(num_samples=20))
        self.assertDivided(shards, range(60))

    def test_a_subclass_has_the_shards_of_its_parent(self):
        class Subclass(samplers.RandomSampler):
            def records(self, size, key, positions):
                return super().records(size, key, positions)

        self.assertEqual(
            read_shards(Numbers(), passes=3, sampler=Subclass()),
            read_shards(Numbers(), passes=3, sampler=samplers.RandomSampler()),
        )

    def test_a_users_sampler_gets_fixed_shards_by_declaring_a_pool(self):
        class Rotated(samplers.Sampler):
            def length(self, size):
                return size // 3

            def records(self, size, key, positions):
                return (positions + key % size) % size

            def pool(self, size):
                return samplers.Pool(size)

        self.assertDivided(read_shards(Numbers(), sampler=Rotated()), range(60))


if __name__ == "__main__":
    support.main()
