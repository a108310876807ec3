"""No row is lost, repeated or misread in silence, however the arguments combine."""

import json

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support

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


class PromiseTest(support.TestCase):
    @parameterized.parameters(range(3))
    @support.slow
    def test_each_sound_record_comes_once_an_epoch(self, trial):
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
        source = source_with(count, bad[::2], bad[1::2], "GZIP" * (trial in (1, 6)))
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
