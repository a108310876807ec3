"""The manual's loops for PyTorch, Trainer, Accelerate and Lightning, on two processes."""

import contextlib
import json
import socket

from absl.testing import parameterized

import tfext
from tests import support

MODEL = "microsoft/resnet-50"  # The manual's. A folder of this name stands in for the hub.
LOOPS = ("own loop", "trainer", "accelerate", "lightning")


def write_files():
    """Returns a folder with a tiny model and 35 photos, of which the manual holds out 7."""
    import transformers

    files = {
        f"samples/photos/{'cat' if n < 20 else 'dog'}/{n}.png": support.encode(
            support.noise(20, 30, 3, seed=n), "PNG"
        )
        for n in range(35)
    }
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    root = support.tree(
        files | {f"{MODEL}/preprocessor_config.json": json.dumps(processor).encode()}
    )
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(root / MODEL)
    return root


def run_two_ranks(root):
    """Runs `torch_ranks.py` in two processes, as torchrun would, and returns their results."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared |= {"ACCELERATE_USE_CPU": "true", "HF_HUB_OFFLINE": "1"}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in ("0", "1"):
            log = stack.enter_context((root / f"{rank}.log").open("w"))  # A pipe would fill up.
            options = {"cwd": root, "stdout": log, "stderr": log}
            env = shared | {"RANK": rank, "LOCAL_RANK": rank}
            process = support.start_python(
                "-m", "tests.torch_ranks", f"{rank}.json", env=env, **options
            )
            stack.callback(process.kill)
            processes.append(process)
        codes = [process.wait(500) for process in processes]
    logs = [(root / f"{rank}.log").read_text()[-4000:] for rank in (0, 1)]
    assert codes == [0, 0], "\n\n".join(logs)
    return [json.loads((root / f"{rank}.json").read_text()) for rank in (0, 1)]


@support.needs_frameworks("accelerate", "lightning", "torch", "transformers")
class TwoProcessesTest(support.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.root = write_files()
        cls.ranks = run_two_ranks(cls.root)

    def test_the_ranks_share_each_epoch_and_drop_other_rows_in_the_next(self):
        photos, _ = tfext.source(self.root / "samples/photos").train_test_split(0.2)
        order = tfext.load(photos, preprocess=None, shuffle=True, epochs=2)
        names = [row["file_name"].decode() for row in support.rows(order)]
        self.assertNotEqual(set(names[24:28]), set(names[52:]))
        for rank, result in enumerate(self.ranks):
            expected = names[rank:24:2] + names[28 + rank : 52 : 2]
            for loop, run in result["runs"].items():
                self.assertEqual(
                    [name for batch, _ in run["unbroken"] for name in batch], expected, loop
                )

    @parameterized.parameters(*LOOPS[1:])
    def test_a_resumed_run_gets_the_batches_of_an_unbroken_one(self, loop):
        for run in (result["runs"][loop] for result in self.ranks):
            self.assertNotEmpty(run["resumed"])
            for checkpoint, (num_batches, batches) in run["resumed"].items():
                self.assertEqual(batches, run["unbroken"][num_batches:], checkpoint)

    @parameterized.parameters(*LOOPS)
    def test_evaluation_counts_each_record_once(self, loop):
        self.assertEqual([result["runs"][loop]["evaluated"] for result in self.ranks], [7, 7])

    def test_predictions_are_in_order_and_no_rank_processes_anothers_records(self):
        for rank, result in enumerate(self.ranks):
            records = list(range(7))
            expected = {"ids": records, "boxes": records, "processed": records[rank::2]}
            self.assertEqual(result["objects"], expected)

    def test_the_example_reports_once_and_saves_the_class_names(self):
        self.assertRegex(self.ranks[0]["example"], r"Accuracy on 7 held-out images: [\d.]+%")
        self.assertNotIn("Accuracy", self.ranks[1]["example"])
        config = json.loads((self.root / "finetuned/config.json").read_text())
        self.assertEqual(config["id2label"], {"0": "cat", "1": "dog"})

    @parameterized.parameters(
        ("stock", "not a dataset.*tfext.transformers.Trainer"),
        ("wrapped", "would shard the dataset around it again"),
        ("seed", "saved with seed=0, but this loader has seed=1.*ignore_data_skip"),
        ("unsharded", "Give it num_shards=2"),
        ("batch size", "per_device_train_batch_size=64, but the loader has batch_size=4"),
        ("collator", "data_collator would never run"),
        ("shuffled", 'needs remainder="pad"'),
    )
    def test_errors(self, mistake, message):
        for result in self.ranks:
            self.assertRegex(result["errors"][mistake], message)


if __name__ == "__main__":
    support.main()
