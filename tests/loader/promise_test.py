"""No row is lost, repeated or misread in silence, however the arguments combine."""

import itertools
import json
import shutil

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import samplers

SCHEMA = {"columns": {"id": {"type": "int8", "rank": 0}, "labels": {"type": "int64", "rank": 0}}}

MIRRORED = """
import json, sys
import tensorflow as tf, tfext
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
records, results = tfext.Records(sys.argv[1], {"columns": {"id": {"type": "int8", "rank": 0}}}), []
for replicas, total, remainder in [(2, 4, "keep"), (2, 4, "pad"), (4, 16, "pad")]:
    strategy = tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(replicas)])
    steps = strategy.distribute_datasets_from_function(
        lambda context: tfext.load(
            records,
            batch_size=context.get_per_replica_batch_size(total),
            remainder=remainder,
            input_context=context,
        )
    )
    batches = [b for step in steps for b in strategy.experimental_local_results(step)]
    results.append([int(id) for b in batches for id in b["id"][b.get("valid", ...)]])
print(json.dumps(results))
"""


def source_with(count, unreadable, unfit, compression):
    """Some records fail as they are read, and others in a step that waits for the batch."""
    records = [
        support.serialized(id=999 if id in unreadable else id, labels=9 if id in unfit else id % 3)
        for id in range(count)
    ]
    folder, cut = support.folder(), count // 3
    for name, part in {"a": records[:cut], "b": records[cut:]}.items():
        support.write_records(folder / name, part, compression)
    return tfext.Records(folder, SCHEMA)


def numbered_images(count, damaged=()):
    """A folder whose image n is 1 to 3 pixels tall, and has the value n."""
    files = {}
    for n in range(count):
        pixels = np.full((1 + n % 3, 2, 3), n, np.uint8)
        files[f"{n:02}.png"] = b"not an image" if n in damaged else support.encode(pixels, "PNG")
    return support.tree(files)


def pick(random, options):
    return options[random.integers(len(options))]


# Each collation, as the steps that end a pipeline.
COLLATIONS = [
    "resize(2, 'nearest')",
    "pad_batch('image')",
    "concat_batch('image')",
    "pack('image', 12)",
    "resize(2, 'nearest')|pack('image', 12)",
]


class CombinationsTest(support.TestCase):
    """Seeded random combinations of arguments, for what no single epoch of good records shows."""

    @parameterized.parameters(range(10))
    @support.slow
    def test_passes_over_part_of_the_data_cover_all_of_it(self, trial):
        random = np.random.default_rng(trial)
        count, shards = int(random.integers(12, 25)), int(random.integers(2, 4))
        part = count // 2
        partial_reads = [
            {"sampler": samplers.RepeatedSampler(2, num_samples=count)},
            {"sampler": samplers.RandomSampler(num_samples=part)},
            {"sampler": samplers.WeightedRandomSampler(np.ones(count), part, replacement=False)},
            {"sampler": samplers.SubsetRandomSampler(range(count), part)},
            {"shuffle": pick(random, [True, "buffer"]), "num_samples": part // shards},
        ]
        options = {**partial_reads[trial % 5], "batch_size": pick(random, [None, 2])}
        options["remainder"] = pick(random, ["keep", "pad", "drop"])
        if trial == 9:
            options = {"sampler": samplers.BucketSampler(np.arange(count) % 2), "batch_size": 2}
            options["remainder"] = "drop"
        table = {"id": np.arange(count)}

        seen = []
        for shard in range(shards):
            dataset = tfext.load(table, num_shards=shards, shard_id=shard, seed=trial, **options)
            steps = support.rows(dataset.repeat(40))  # Each repeat is a new pass.
            ids = [np.extract(step.get("valid", step["id"] >= 0), step["id"]) for step in steps]
            seen.append(set(np.concatenate(ids).tolist()))
        self.assertEqual(set().union(*seen), set(range(count)), options)
        if not isinstance(options.get("sampler"), samplers.RepeatedSampler):
            self.assertEqual(sum(map(len, seen)), count, "A record was on two shards.")

    @parameterized.parameters(range(10))
    @support.slow
    def test_a_damaged_image_is_named_or_costs_only_itself(self, trial):
        random = np.random.default_rng(trial)
        count, size = int(random.integers(5, 12)), int(random.integers(2, 5))
        bad = int(random.integers(count))
        source, collation = tfext.Folder(numbered_images(count, [bad])), COLLATIONS[trial % 5]
        options = {"preprocess": f"decode|{collation}", "batch_size": size, "seed": trial}
        options["shuffle"] = pick(random, [False, True])

        with self.assertFails(rf"{bad:02}\.png: decode"):
            support.rows(tfext.load(source, remainder=pick(random, ["keep", "pad"]), **options))

        remainder = ["keep", "pad", "drop"][trial % 3]
        ids = []
        for batch in support.rows(
            tfext.load(source, on_error="skip", remainder=remainder, **options)
        ):
            numbers = [int(name[:2]) for name in batch["file_name"]]
            valid = batch.get("valid", np.ones(len(numbers), bool))
            self.check_images(batch, numbers, valid, collation)
            ids += itertools.compress(numbers, valid)
        good = [n for n in range(count) if n != bad]
        self.assertLen(set(ids), len(good) // size * size if remainder == "drop" else len(good))
        self.assertLen(ids, len(set(ids)))
        self.assertContainsSubset(ids, good)

    def check_images(self, batch, numbers, valid, collation):
        """Each row of pixels has its image's number, so the collation can be redone in Python."""
        rows = [[n] * (2 if "resize" in collation else 1 + n % 3) for n in numbers]
        values = batch["image"][..., 0, 0].tolist()
        if "pack" in collation:
            packed = [value for row in itertools.compress(rows, valid) for value in row]
            self.assertEqual(values, packed + [0] * (12 - len(packed)))
            segments = [i + 1 for i, row in enumerate(rows) if valid[i] for _ in row]
            self.assertEqual(batch["segment_ids"].tolist(), segments + [0] * (12 - len(packed)))
        elif "concat" in collation:
            self.assertEqual(values, [value for row in rows for value in row])
        else:
            self.assertEqual(values, [row + [0] * (len(values[0]) - len(row)) for row in rows])

    @parameterized.parameters(range(6))
    @support.slow
    def test_an_endless_stream_ends_when_its_files_vanish(self, trial):
        random = np.random.default_rng(trial)
        root = numbered_images(int(random.integers(6, 12)))
        options = {
            "batch_size": [None, 3][trial % 2],
            "remainder": ["keep", "pad", "drop"][trial % 3],
        }
        options["shuffle"] = pick(random, [False, True])
        steps = iter(
            tfext.load(root, preprocess="decode|resize(2)", on_error="skip", epochs=-1, **options)
        )
        next(steps)
        shutil.rmtree(root)
        with self.assertFails("have all failed, so this would never end"):
            for _ in itertools.islice(steps, 20_000):  # Far more than is read ahead.
                pass


class PromiseTest(support.TestCase):
    @parameterized.parameters(range(3))
    @support.slow
    def test_each_good_record_comes_once_an_epoch(self, trial):
        self.check_promise(trial)

    @parameterized.parameters(range(3, 9))
    @support.slow
    def test_more_combinations(self, trial):
        self.check_promise(trial)

    def check_promise(self, trial):
        random = np.random.default_rng(trial)
        count, shards, replicas = (int(random.integers(1, top)) for top in (30, 4, 4))
        remainder, size = ["keep", "pad", "drop"][trial % 3], [None, 2, 3, 5][trial % 4]
        is_clean = remainder == "drop" or trial == 4
        bad = [] if is_clean else random.permutation(count)[: random.integers(count)].tolist()
        source = source_with(count, bad[::2], bad[1::2], "GZIP" if trial in (1, 6) else "")
        options = {"preprocess": "onehot(3)", "batch_size": size, "remainder": remainder}
        options |= {"shuffle": bool(random.integers(3)), "seed": trial, "epochs": 2}
        options |= {"on_error": "raise" if is_clean else "skip"}

        def shard(id, **more):
            context = tf.distribute.InputContext(shards, id, shards * replicas)
            return support.rows(tfext.load(source, input_context=context, **options, **more))

        streams, ids = [shard(id) for id in range(shards)], []
        for step in (step for stream in streams for step in stream):
            valid = np.ravel(step.get("valid", np.ones_like(step["id"], bool)))
            ids += (own := np.ravel(step["id"])[valid]).tolist()
            self.assertSame(step["labels"].reshape(-1, 3)[valid], np.eye(3)[own % 3])
        if remainder == "drop":
            self.assertLen(ids, 2 * shards * (count // shards // (size or 1) * (size or 1)))
            self.assertLessEqual(np.bincount(ids, minlength=1).max(), 2)
        else:
            self.assertCountEqual(ids, 2 * [id for id in range(count) if id not in bad])
        if remainder != "keep":
            self.assertLen(set(map(len, streams)), 1)
        if remainder == "pad":
            self.assertEqual(len(streams[0]) % replicas, 0)

        def with_rows(steps):
            return [step for step in steps if np.any(step.get("valid", True))]

        step = int(random.integers(len(streams[0]) // 2 + 1))
        self.assertSame(with_rows(shard(0, start_step=step)), with_rows(streams[0][step:]))

    @support.slow
    def test_every_replica_of_a_mirrored_strategy(self):
        output, _ = support.python("-c", MIRRORED, support.numbered_files(10))
        self.assertEqual(json.loads(output), [list(range(10))] * 3)

    def test_a_resume_that_may_repeat_rows_is_refused(self):
        source = source_with(9, [], [], "")
        with self.assertRaisesRegex(ValueError, 'Use remainder="pad" to resume exactly'):
            tfext.load(source, on_error="skip", epochs=-1, start_step=10**6)

    def test_draws_that_cannot_be_resumed_are_refused(self):
        def noisy(example):
            return {**example, "noise": tf.random.uniform([])}

        class Noisy(tfext.Source):
            def __len__(self):
                return 9

            def read(self, records, context):
                return {"noise": tf.random.normal(tf.shape(records))}

        class Shuffle(tfext.ops.BatchOp):
            def apply_to_batch(self, batch, seed, valid):
                return {"id": tf.random.shuffle(batch["id"])}

        source, late = source_with(9, [], [], ""), {"epochs": 2, "start_step": 1, "batch_size": 2}
        for what, preprocess in [(source, noisy), (Noisy(), None), (source, Shuffle())]:
            with self.assertRaisesRegex(ValueError, "stateful random op .Random"):
                tfext.load(what, preprocess=preprocess, **late)
        with self.assertRaisesRegex(ValueError, "with_seeds counts from 0"):
            tfext.with_seeds(tfext.load(source, **late).unbatch().prefetch(1), 0)


if __name__ == "__main__":
    support.main()
