"""Keras, SavedModel, and more than one process."""

import importlib.util
import json
import socket
import sys

import keras
import numpy as np
import tensorflow as tf
from absl import flags
from absl.testing import flagsaver, parameterized

import tfext
from tests import data_service, support
from tfext.scripts.support import synthetic

SCHEMA = {"columns": {"id": {"type": "int64", "rank": 0}}}


@support.slow
class ExamplesTest(support.TestCase):
    def train(self, name, folder, checkpoint, *arguments):
        """Runs an example in this process, and gives the weights that it saved."""
        if name not in sys.modules:
            for flag in ("checkpoint", "steps", "stop_at"):  # Both define these.
                if flag in flags.FLAGS:
                    delattr(flags.FLAGS, flag)
            spec = importlib.util.spec_from_file_location(
                name, support.ROOT / f"examples/{name}.py"
            )
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        folders = {
            "flowers102": [f"--manual_dir={folder}", f"--data_dir={folder / 'built'}"],
            "kitti_step": [f"--root={folder}", f"--predictions={folder / 'predictions'}"],
        }[name]
        with flagsaver.flagsaver():
            flags.FLAGS([name, f"--checkpoint={folder / checkpoint}", *folders, *arguments])
            sys.modules[name].main([])
        return keras.saving.load_model(folder / checkpoint).get_weights()

    @parameterized.parameters(
        ("flowers102", ["--steps=4", "--batch_size=3", "--augment=randaug"], "--stop_at=3"),
        ("kitti_step", ["--steps=4", "--crop=32"], "--stop_at=3"),
    )
    def test_stopping_and_resuming_gives_the_same_model(self, name, arguments, stop):
        folder = support.folder()
        synthetic.write_flowers(folder)
        synthetic.write_step(folder, {"train": ["0000", "0001", "0003"], "val": ["0002"]}, frames=2)
        straight = self.train(name, folder, "straight.keras", *arguments)
        stopped = self.train(name, folder, "resumed.keras", *arguments, stop)
        resumed = self.train(name, folder, "resumed.keras", *arguments)
        self.assertGreater(np.abs(stopped[0] - straight[0]).max(), 1e-5)
        for actual, expected in zip(resumed, straight):
            self.assertWithin(actual, expected, 1e-6)

    def test_padding_does_not_count_in_a_maps_metric(self):
        folder = support.folder()
        synthetic.write_step(folder, {"train": ["0000"]})
        records = tfext.Records(tfext.step.convert_dataset(folder, "train", folder))
        model = keras.Sequential([keras.Input((48, 96, 3)), keras.layers.Conv2D(1, 1)])
        model.compile(loss="mae", weighted_metrics=["mae"])
        options = {"as_supervised": True, "batch_size": 2}
        padded, kept = (tfext.load(records, remainder=r, **options) for r in ("pad", "keep"))
        self.assertWithin(
            model.evaluate(padded, verbose=0)[1] / model.evaluate(kept, verbose=0)[1], 1, 1e-5
        )


@support.slow
class ExportTest(support.TestCase):
    def test_a_native_saved_model_runs_in_another_process(self):
        folder, example = (
            support.folder(),
            {"image": support.encode(support.noise(2, 3, 3), "TIFF")},
        )
        module = tf.Module()
        module.serve = support.traced(tfext.pipeline("decode"), example)
        tf.saved_model.save(module, str(folder))
        program = f"""
import tensorflow as tf, tfext
tfext.ops.load_kernels()
print(tf.saved_model.load("{folder}").serve({example!r})["image"].numpy().tolist())
"""
        self.assertSame(
            np.array(json.loads(support.python("-c", program)[0])), support.noise(2, 3, 3)
        )

    def test_a_saved_model_runs_without_tfext(self):
        words = support.vocabulary("red")
        unigram, bpe = (
            support.sentencepiece_model(model_type=t, vocab_size=40) for t in ("unigram", "bpe")
        )
        pipeline = tfext.pipeline(
            f"decode|resize_small(8)|central_crop|value_range"
            f"|bert_tokenize({words!r}, 4, outkey='a')"
            f"|bert_tokenize({words!r}, 4, style='huggingface', outkey='b')"
            f"|tokenize(4, 'yes', {unigram!r}, outkey='c')"
            f"|tokenize(4, 'yes', {bpe!r}, outkey='d')|drop('text')",
            native=False,
        )
        folder, example = (
            support.folder(),
            {"image": support.encode(support.noise(20, 30, 3)), "text": "Red car"},
        )
        module = tf.Module()
        module.serve = support.traced(pipeline, example)
        tf.saved_model.save(module, str(folder))
        program = f"""
import json, sys
sys.modules["tfext"] = None
import tensorflow as tf, tensorflow_text
result = tf.saved_model.load("{folder}").serve({example!r})
print(json.dumps({{key: value.numpy().tolist() for key, value in result.items()}}))
"""
        served = json.loads(support.python("-c", program)[0])
        self.assertEqual(
            served, {key: value.numpy().tolist() for key, value in pipeline(example).items()}
        )


WORKER = """
import json, sys
import tensorflow as tf, tfext
strategy = tf.distribute.MultiWorkerMirroredStrategy()
records = tfext.Records(sys.argv[1], json.loads(sys.argv[2]))

def load(context=None, **options):
    return tfext.load(records, shuffle=True, batch_size=2, input_context=context, **options)

def local(dataset):
    return [strategy.experimental_local_results(batch)[0] for batch in dataset]

@tf.function
def total(valid):  # A collective op, which would hang if the workers' steps were unequal.
    return strategy.reduce("SUM", strategy.run(lambda: tf.cast(valid, tf.int32)), 0)

padded = local(strategy.distribute_datasets_from_function(lambda c: load(c, remainder="pad")))
batches = [(b["id"][b["valid"]].numpy().tolist(), int(total(b["valid"]))) for b in padded]
shard, whole = load(num_shards=2, shard_id=strategy.cluster_resolver.task_id), load(epochs=1)
automatic = [
    [id for batch in local(each) for id in batch["id"].numpy().tolist()]
    for each in map(strategy.experimental_distribute_dataset, (shard, whole))
]
print(json.dumps({"batches": batches, "automatic": automatic}))
"""


@support.slow
class DistributedTest(support.TestCase):
    def test_two_mirrored_workers(self):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
        arguments = "-c", WORKER, support.numbered_files(4, 5), json.dumps(SCHEMA)
        configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
        # They also index the files at the same moment.
        processes = [
            support.start_python(*arguments, env={"TF_CONFIG": json.dumps(c)}) for c in configs
        ]
        for process in processes:
            self.addCleanup(process.kill)
        first, second = (json.loads(support.finish(process)[0]) for process in processes)
        self.assertEqual(
            [[n for _, n in each["batches"]] for each in (first, second)], [[4, 4, 1]] * 2
        )
        self.assertCountEqual(
            [id for ids, _ in first["batches"] + second["batches"] for id in ids], range(9)
        )
        for one, other in zip(first["automatic"], second["automatic"]):
            self.assertCountEqual(one + other, range(9))

    @parameterized.parameters((True, 2, "TIFF"), (False, 1, "JPEG"))
    def test_the_tf_data_service(self, native, num_workers, format):
        distribute = data_service.start(self, num_workers, native)
        folder, image = support.folder(), support.encode(support.noise(20, 30, 3), format)
        for number in range(41):
            (folder / f"{number}.jpg").write_bytes(image)

        def local_and_served(epochs):
            spec = tfext.pipeline("decode|inception_crop(8)|value_range", native=native)
            local = tfext.load(
                tfext.Folder(folder), preprocess=spec, shuffle=True, epochs=epochs, batch_size=2
            )
            served = local.apply(distribute)
            return [
                sorted(support.rows(dataset), key=lambda batch: batch["file_name"][0])
                for dataset in (local, served)
            ]

        self.assertSame(*local_and_served(epochs=1))
        if not native:
            return
        _, served = local_and_served(epochs=None)
        self.assertCountEqual(
            [name for batch in served for name in batch["file_name"]],
            [f"{number}.jpg".encode() for number in range(41)],
        )


if __name__ == "__main__":
    support.main()
