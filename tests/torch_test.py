"""`tfext.torch.DataLoader` in one process. `torch_trainers_test.py` has the trainers, on two."""

import collections
import gc
import importlib
import json
import multiprocessing
import pickle
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support


def numbers(count=10, **options):
    return tfext.torch.DataLoader({"id": np.arange(count)}, **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def add_noise(example, rng):
    return {**example, "noise": rng.random(2)}


def first_batch(preprocess, **options):
    return next(iter(numbers(3, preprocess=preprocess, batch_size=3, **options)))


@support.needs_frameworks("torch")
class TensorsTest(support.TestCase):
    def test_every_dtype_keeps_its_values(self):
        import torch

        names = ["bool", "bfloat16", "float16", "float32", "float64", "complex64"]
        names += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
        batch = first_batch(lambda example: {name: tf.cast(example["id"], name) for name in names})
        for name in names:
            expected = torch.arange(3).to(getattr(torch, name))
            self.assertEqual(
                (batch[name].dtype, batch[name].tolist()), (expected.dtype, expected.tolist())
            )

    def test_a_dtype_that_pytorch_cannot_share_is_an_error(self):
        def quantize(example):
            return {"q": tf.bitcast(tf.cast(example["id"], tf.int8), tf.qint8)}

        with self.assertRaisesRegex(TypeError, "qint8 cannot go to PyTorch"):
            first_batch(quantize)

    def test_a_folder_is_not_copied_and_its_tensors_are_the_users(self):
        import torch

        root = support.tree({"cat/é.png": None, "dog/b.png": None})
        loader = tfext.torch.DataLoader(root, batch_size=2)
        self.assertEqual(loader.class_names, ["cat", "dog"])
        with mock.patch.object(torch, "from_dlpack", wraps=torch.from_dlpack) as share:
            (batch,) = loader
        (shared,) = (call.args[0] for call in share.call_args_list if call.args[0].ndim == 4)
        self.assertEqual(batch["image"].data_ptr(), np.asarray(memoryview(shared)).ctypes.data)
        self.assertEqual(batch["file_name"], ["cat/é.png", "dog/b.png"])

        pixels = np.stack([support.noise(20, 30, 3)] * 2)
        batch["image"] += 1
        batch["label"] += 5
        (later,) = loader
        del loader, shared, share
        gc.collect()
        self.assertSame([batch["image"], batch["label"]], [pixels + 1, np.array([5, 6])])
        self.assertSame([later["image"], later["label"]], [pixels, np.array([0, 1])])

    def test_writing_to_a_batch_changes_no_later_one(self):
        def add_constant(example):
            return {**example, "one": tf.ones([2])}

        for batch_size, preprocess in [(1, add_constant), (3, add_constant), (3, None)]:
            loader = numbers(3, preprocess=preprocess, batch_size=batch_size)
            epochs = []
            for _ in range(3):
                epochs.append([])
                for batch in loader:
                    epochs[-1].append({key: field.tolist() for key, field in batch.items()})
                    for field in batch.values():
                        field.zero_()
            self.assertEqual(epochs, [epochs[0]] * 3)

    def test_writing_to_a_field_leaves_its_copy_alone(self):
        batch = first_batch("copy('id', 'labels')")
        batch["labels"][0] = -100
        self.assertEqual(batch["id"].tolist(), [0, 1, 2])

    def test_strings_ragged_fields_and_nested_dicts(self):
        def make_fields(example):
            rows = tf.range(example["id"])
            return {
                "words": tf.constant(["a", "é"]),
                "file": b"\xff\xd8",
                "rows": rows,
                "names": tf.strings.as_string(rows),
                "meta": {"id": example["id"]},
                "labels": {"boxes": tf.ones([example["id"], 4]), "id": example["id"]},
            }

        roles = {"labels/boxes": tfext.roles.Boxes("xyxy", linked=("rows", "names"))}
        batch = first_batch(tfext.pipeline([make_fields, "ragged_objects"], roles=roles))
        self.assertEqual((batch["words"], batch["file"]), ([["a", "é"]] * 3, [b"\xff\xd8"] * 3))
        self.assertEqual([rows.tolist() for rows in batch["rows"]], [[], [0], [0, 1]])
        self.assertEqual(batch["names"], [[], ["0"], ["0", "1"]])
        self.assertEqual(batch["meta"]["id"].tolist(), [0, 1, 2])
        labels = [(tuple(each["boxes"].shape), each["id"].item()) for each in batch["labels"]]
        self.assertEqual(labels, [((0, 4), 0), ((1, 4), 1), ((2, 4), 2)])

    def test_tuples(self):
        inputs, targets = first_batch(None, as_supervised=("id", {"y": "id"}), shuffle=True)
        self.assertCountEqual(inputs.tolist(), [0, 1, 2])
        self.assertEqual(targets["y"].tolist(), inputs.tolist())
        *_, weights = next(iter(numbers(3, batch_size=4, as_supervised=("id", "id"))))
        self.assertEqual(weights.tolist(), [1, 1, 1, 0])


@support.needs_frameworks("torch")
class EpochsTest(support.TestCase):
    def test_each_loop_is_the_next_epoch_of_load(self):
        options = {"shuffle": True, "batch_size": 3, "seed": 4}
        stream = tfext.load({"id": np.arange(10)}, epochs=5, remainder="drop", **options)
        expected = np.reshape(ids(stream.as_numpy_iterator()), (5, 3, 3)).tolist()
        loader = numbers(**options)
        self.assertLen(loader, 3)
        with mock.patch("tfext.loader.epochs.load") as load:  # One stream serves all epochs.
            self.assertEqual([ids(loader), ids(loader)], expected[:2])
        load.assert_not_called()
        self.assertEqual(next(iter(loader))["id"].tolist(), expected[2][0])
        self.assertEqual(ids(loader), expected[3])  # A loop that was left early counts.
        loader.set_epoch(1)
        next(iter(loader))
        loader.set_epoch(1)
        self.assertEqual((ids(loader), loader.epoch), (expected[1], 2))

    def test_a_numpy_step_resumes_from_any_state(self):
        def make_loader():
            return numbers(5, preprocess=tfext.numpy_step(add_noise), shuffle=True, batch_size=2)

        def run(loader):
            for epoch in range(loader.epoch, 2):
                loader.set_epoch(epoch)  # As PyTorch's users do. It must not lose the step.
                yield from ((batch["id"].tolist(), batch["noise"].tolist()) for batch in loader)

        loader = make_loader()
        states, unbroken = [loader.state_dict()], []
        for batch in run(loader):
            unbroken.append(batch)
            states.append(json.loads(json.dumps(loader.state_dict())))
        self.assertLen({str(noise) for _, noise in unbroken}, 4)
        resumed = make_loader()
        for steps, state in enumerate(states):
            resumed.load_state_dict(state)
            self.assertEqual(resumed.state_dict(), state)
            self.assertEqual(list(run(resumed)), unbroken[steps:])

    def test_resuming_reads_nothing_before_its_step(self):
        root = support.tree({f"{number}.png": None for number in range(6)})
        loader = tfext.torch.DataLoader(root, batch_size=2)
        for number in range(4):
            (root / f"{number}.png").unlink()
        loader.load_state_dict(loader.state_dict() | {"epoch": 10**6, "step": 2})
        self.assertEqual([batch["file_name"] for batch in loader], [["4.png", "5.png"]])

    @parameterized.parameters(
        ("seed=1", {"seed": 1}),
        ("batch_size=3", {"batch_size": 3}),
        ("num_shards=2", {"num_shards": 2, "shard_id": 1}),
        ("num_records=11", {"count": 11}),
    )
    def test_a_state_of_another_order_loads_only_between_epochs(self, message, changes):
        options = {"shuffle": True, "batch_size": 2}
        loader, other = numbers(**options), numbers(**options | changes)
        states = [loader.state_dict() for _ in loader]
        with self.assertRaisesRegex(ValueError, f"this loader has {message}.*set_epoch"):
            other.load_state_dict(states[0])
        other.load_state_dict(states[-1])
        self.assertEqual((ids(other), other.epoch), ([], 1))

    def test_a_loader_of_held_out_images_can_be_pickled(self):
        root = support.tree({f"{name}/{n}.png": None for name in "ab" for n in range(4)})
        loader = tfext.torch.DataLoader(tfext.Folder(root).train_test_split(0.5)[1], batch_size=4)
        (ours,), (copied,) = loader, pickle.loads(pickle.dumps(loader))
        self.assertEqual(copied["file_name"], ours["file_name"])

    def test_a_pickled_loader_keeps_its_position(self):
        loader = numbers(shuffle=True, batch_size=2)
        batches = iter(loader)
        next(batches)
        copy = pickle.loads(pickle.dumps(loader))
        copy.load_state_dict(loader.state_dict())
        self.assertEqual(ids(copy), ids(batches))


@support.needs_frameworks("torch")
class ShardsTest(support.TestCase):
    def count_records(self, loaders):
        """Reads an epoch of all shards in step, and returns how often each record was valid."""
        counts = collections.Counter()
        steps = list(zip(*loaders, strict=True))
        self.assertEqual({len(loader) for loader in loaders}, {len(steps)})
        for batch in (batch for step in steps for batch in step):
            counts.update(batch["id"][batch.get("valid", ...)].tolist())
        return counts

    def shards(self, source, **options):
        return [tfext.torch.DataLoader(source, num_shards=2, shard_id=i, **options) for i in (0, 1)]

    @parameterized.named_parameters(
        ("unshuffled", lambda: {}),
        ("buckets", lambda: {"sampler": tfext.samplers.BucketSampler([0] * 10 + [1] * 3)}),
        ("budget", lambda: {"sampler": tfext.samplers.BudgetSampler(range(1, 14), 20)}),
        ("budget_in_order", lambda: {"sampler": tfext.samplers.BudgetSampler([1] * 13, 2, False)}),
    )
    def test_each_record_comes_once(self, make_options):
        loaders = self.shards({"id": np.arange(13)}, batch_size=3, **make_options())
        for _ in range(2):
            self.assertEqual(self.count_records(loaders), dict.fromkeys(range(13), 1))

    @parameterized.parameters(True, "buffer")
    def test_a_shuffled_mix_drops_other_rows_in_each_epoch(self, shuffle):
        parts = [tfext.source({"id": part}) for part in np.split(np.arange(14), 2)]
        loaders = self.shards(tfext.Mix(parts), batch_size=3, shuffle=shuffle)
        epochs = [self.count_records(loaders) for _ in range(4)]
        self.assertEqual([(len(each), each.total()) for each in epochs], [(12, 12)] * 4)
        self.assertLen(set().union(*epochs), 14)

    @parameterized.parameters(True, False)
    def test_no_padding_exceeds_a_budget(self, shuffle):
        sampler = tfext.samplers.BudgetSampler(range(10), 12, shuffle)
        self.assertLessEqual(max(map(sum, ids(numbers(sampler=sampler, batch_size=8)))), 12)
        with self.assertRaisesRegex(ValueError, "exceed the BudgetSampler's budget"):
            numbers(sampler=sampler, batch_size=8, on_error="skip")

    def test_one_shard_cannot_run_ahead_by_looking_at_a_batch(self):
        loaders = self.shards({"id": np.arange(12)}, batch_size=3, shuffle=True)
        next(iter(loaders[0]))
        with self.assertRaisesRegex(RuntimeError, "left early.*set_epoch"):
            ids(loaders[0])
        loaders[0].set_epoch(0)
        for _ in range(2):
            self.assertEqual(self.count_records(loaders), dict.fromkeys(range(12), 1))

    def test_skipping_keeps_the_shards_in_step(self):
        root = support.tree({f"{n}/a.png": b"damaged" if n < 3 else None for n in range(7)})
        options = {"preprocess": "decode|rename('label', 'id')", "on_error": "skip"}
        loaders = self.shards(root, shuffle=True, **options)
        self.assertEqual(self.count_records(loaders), dict.fromkeys(range(3, 7), 1))

    def test_arguments_that_would_hang_or_shard_twice(self):
        import torch

        their_sampler = torch.utils.data.DistributedSampler(range(10), 2, 0)
        for options, message in [
            ({"remainder": "keep", "num_shards": 3, "shard_id": 1}, "4 steps and others 3"),
            ({"remainder": "keep", "on_error": "skip"}, 'Use remainder="pad"'),
            ({"shuffle": True, "batch_size": 11}, "An epoch is empty.*smaller batch_size"),
            ({"sampler": tfext.samplers.DistributedSampler(2, 0)}, "shard twice"),
            ({"sampler": their_sampler}, "shard twice"),
            ({"num_shards": 2}, "both or neither"),
            ({"epochs": 2}, "Each loop over it is one epoch"),
            ({"pin_memory": True}, r"Call pin_memory\(\)"),
            ({"batch_size": None}, "batch_size"),
        ]:
            with self.assertRaisesRegex((TypeError, ValueError), message):
                numbers(**options)
        with self.assertRaisesRegex(ValueError, r"Give split= one of \['t"):
            tfext.torch.DataLoader(support.tree({"train/a/a.png": None, "test/a/a.png": None}))

    def test_pytorchs_loader_refuses_it(self):
        import torch

        loader = numbers()

        class Wrapper(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(loader)

        with self.assertRaisesRegex(TypeError, "not a dataset.*tfext.transformers.Trainer"):
            next(iter(torch.utils.data.DataLoader(loader)))
        forking = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 100}
        with self.assertRaisesRegex(RuntimeError, "cannot run in a worker process"):
            next(iter(torch.utils.data.DataLoader(Wrapper(), **forking)))

    def test_a_forked_process_gets_an_error(self):
        loader = numbers()
        ids(loader)

        def read():
            for use in (lambda: ids(loader), numbers):
                with self.assertRaisesRegex(RuntimeError, "forked.*spawn"):
                    use()

        child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
        child.start()
        child.join(100)
        self.assertEqual(child.exitcode, 0)


@support.needs_frameworks("accelerate", "torch", "transformers")
class TrainerTest(support.TestCase):
    def train(self, folder, checkpoint=None):
        import transformers

        transformers.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16}
        config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
        model = transformers.ViTForImageClassification(config)
        rows = {"pixel_values": np.float32(support.noise(6, 3, 16, 16)), "label": np.arange(6) % 2}
        loader = tfext.torch.DataLoader(rows, preprocess=None, shuffle=True, batch_size=2)
        args = transformers.TrainingArguments(str(folder), max_steps=4, save_steps=2, use_cpu=True)
        tfext.transformers.Trainer(model, args, train_dataset=loader).train(checkpoint)
        return {name: weights.numpy() for name, weights in model.state_dict().items()}

    def test_a_resumed_run_ends_with_the_same_weights(self):
        folder = support.folder()
        unbroken = self.train(folder)
        self.assertSame(self.train(support.folder(), str(folder / "checkpoint-2")), unbroken)

    def test_the_evaluation_loss_leaves_out_the_padding(self):
        import torch
        import transformers

        transformers.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "initializer_range": 1.0}
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1}
        vit = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, **sizes))
        images = {"pixel_values": np.float32(support.noise(6, 3, 16, 16)) / 255}
        images["labels"] = np.array([0, 1, 1, 1, 0, 0])
        llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes))
        tokens = dict.fromkeys(["input_ids", "labels"], np.int64(support.noise(6, 5)))

        args = transformers.TrainingArguments(str(support.folder()), use_cpu=True)
        for model, rows in [(vit, images), (llama, tokens)]:
            loader = tfext.torch.DataLoader(rows, preprocess=None, batch_size=5)
            loss = tfext.transformers.Trainer(model, args).evaluate(loader)["eval_loss"]
            whole = model(**{key: torch.tensor(value) for key, value in rows.items()})
            self.assertAlmostEqual(loss, whole.loss.item(), places=4)


@support.needs_frameworks("torch")
class ImportTest(support.TestCase):
    def test_importing_tfext_imports_no_pytorch(self):
        support.python("-c", "import sys, tfext; assert 'torch' not in sys.modules")

    def import_again(self):
        spec = importlib.util.find_spec("tfext.torch")
        spec.loader.exec_module(importlib.util.module_from_spec(spec))

    def test_the_import_hides_the_gpus_or_says_that_it_is_too_late(self):
        hide = self.enter_context(mock.patch.object(tf.config, "set_visible_devices"))
        self.import_again()
        hide.assert_called_once_with([], "GPU")

        hide.side_effect = RuntimeError("Visible devices cannot be modified")
        self.enter_context(mock.patch.object(tf.config, "get_visible_devices", lambda _: ["GPU:0"]))
        growth = self.enter_context(mock.patch.object(tf.config.experimental, "get_memory_growth"))
        growth.return_value = True
        self.import_again()
        growth.return_value = None
        with self.assertRaisesRegex(RuntimeError, "Put `import tfext.torch` before"):
            self.import_again()


if __name__ == "__main__":
    support.main()
