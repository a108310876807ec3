"""One of the two processes of `torch_trainers_test.py`. It writes what it saw to a JSON file.

Starting a process is slow, so it runs all scenarios. Each starts with a sample of the manual.
"""

import contextlib
import io
import json
import runpy
import sys
from unittest import mock

import accelerate
import lightning
import numpy as np
import tensorflow as tf
import torch
import transformers

import tfext.torch
from tests import manual, support

PAGE = "docs/pytorch.md"


@contextlib.contextmanager
def recording():
    """Gives a list that gets the file names and a sum of the pixels of each training batch."""
    batches, iterate = [], tfext.torch.DataLoader.__iter__

    def iterate_and_record(self):
        for batch in iterate(self):
            if "valid" not in batch:  # Only the loaders for evaluation pad.
                pixels = batch["image"] if "image" in batch else batch["pixel_values"]
                batches.append([batch["file_name"], pixels.sum().item()])
            yield batch

    with mock.patch.object(tfext.torch.DataLoader, "__iter__", iterate_and_record):
        yield batches
    torch.distributed.barrier()


def run_sample(block):
    """Runs a block of the manual, and returns its globals and the batches that it trained on."""
    with recording() as batches:
        names = block.run()
    return names, batches


def record(loader, function, *arguments, **options):
    """Returns the batches that a call takes from a loader that is at its start, as a new one is."""
    loader.load_state_dict(loader.state_dict() | {"epoch": 0, "step": 0})
    with recording() as batches:
        function(*arguments, **options)
    return batches


def error_of(function):
    try:
        function()
    except (RuntimeError, TypeError, ValueError) as error:
        return str(error)
    return "no error"


def run_lightning():
    """It comes first, so that it starts the process group after the loaders were made."""
    block = manual.find_block(PAGE, "lightning.Trainer(")
    names, unbroken = run_sample(block.replace("max_epochs=2", "max_epochs=2, devices=2"))
    result = {"unbroken": unbroken, "resumed": {}}
    train, module = names["train"], names["Classifier"]()

    def count_evaluated():
        result["evaluated"] = module.all_gather(module.accuracy.weight).sum().item()

    module.on_validation_epoch_end = count_evaluated

    def fit(saving=None, ckpt_path=None, val=None):
        options = {"callbacks": saving, "enable_checkpointing": bool(saving), "logger": False}
        options |= {"num_sanity_val_steps": 0, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=2, devices=2, **options)
        trainer.fit(module, train, val, ckpt_path=ckpt_path)

    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
    saving = [
        checkpoint("steps", "{step}", save_top_k=-1, every_n_train_steps=1),
        checkpoint("epochs", "{step}", save_top_k=-1),
    ]
    record(train, fit, saving, val=names["test"])
    for folder, step in [("steps", 1), ("steps", 3), ("steps", 4), ("epochs", 3)]:
        batches = record(train, fit, ckpt_path=f"{folder}/step={step}.ckpt")
        result["resumed"][f"{folder} {step}"] = step, batches
    return result


def run_accelerate():
    names, unbroken = run_sample(manual.find_block(PAGE, "accelerate.Accelerator("))
    train, accelerator = names["train"], names["accelerator"]
    assert accelerator.num_processes == 2 and accelerator.prepare(train) is train
    train.set_epoch(1)
    next(iter(train))
    accelerator.save_state("middle")
    accelerator.wait_for_everyone()

    def resume():
        accelerator.load_state("middle")
        for _ in range(train.epoch, 2):
            list(train)

    resumed = {"middle": (4, record(train, resume))}
    return {"unbroken": unbroken, "resumed": resumed, "evaluated": len(names["hits"])}


def run_trainer(names, unbroken):
    """Takes the results of `run_sample`, which `find_errors` needs too."""
    train, model = names["train"], names["model"]
    result = {"unbroken": unbroken, "resumed": {}}
    result["evaluated"] = len(names["trainer"].predict(names["test"]).predictions)

    options = {"gradient_accumulation_steps": 2, "dataloader_num_workers": 1, "save_steps": 1}
    args = transformers.TrainingArguments("saved", num_train_epochs=2, **options)
    record(train, tfext.transformers.Trainer(model, args, train_dataset=train).train)
    for step, num_batches in [(1, 2), (2, 3), (3, 5)]:  # An epoch's second step has one batch.
        trainer = tfext.transformers.Trainer(model, args, train_dataset=train)
        batches = record(train, trainer.train, f"saved/checkpoint-{step}")
        result["resumed"][step] = num_batches, batches
    return result


def run_own_loop():
    names, unbroken = run_sample(manual.find_block(PAGE, "torch.save("))
    evaluated = sum(accelerate.utils.gather_object([len(names["hits"])]))
    return {"unbroken": unbroken, "resumed": {}, "evaluated": evaluated}


class Echo(torch.nn.Module):
    """Predicts the ids that it gets, and takes no other field."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, id, labels):
        return {"loss": self.weight * id.float().mean(), "logits": id}


def predict_objects():
    """Returns the predictions for 7 records with labels as DETR's, and the records processed."""
    processed = set()

    def add_objects(example, rng):
        processed.add(int(example["id"]))
        return {**example, "labels": {"boxes": np.ones((example["id"] % 9, 4), np.float32)}}

    outputs = {"labels/boxes": tf.TensorSpec([None, 4])}
    steps = [tfext.numpy_step(add_objects, outputs=outputs), "ragged_objects"]
    pipeline = tfext.pipeline(steps, roles={"labels/boxes": tfext.roles.Boxes("xyxy")})
    loader = tfext.torch.DataLoader({"id": np.arange(7)}, preprocess=pipeline, batch_size=3)
    processed.clear()  # The step was tried on made-up examples.
    args = transformers.TrainingArguments("objects", eval_do_concat_batches=False)
    trainer = tfext.transformers.Trainer(Echo(), args)
    output = trainer.predict(loader)
    args.eval_do_concat_batches = True
    assert "Set eval_do_concat_batches=False" in error_of(lambda: trainer.predict(loader))
    args.batch_eval_metrics = True
    assert "batch_eval_metrics would never" in error_of(lambda: trainer.predict(loader))
    return {
        "ids": np.concatenate(output.predictions).tolist(),
        "boxes": [len(labels["boxes"]) for batch in output.label_ids for labels in batch],
        "processed": sorted(processed),
    }


def find_errors(names):
    train, model = names["train"], names["model"]

    class Wrapper(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(train)

    def fit(kind, dataset, **options):
        config = {"dispatch_batches": False}  # Else only rank 0 would read, and raise.
        args = transformers.TrainingArguments(
            "x", max_steps=1, accelerator_config=config, **options
        )
        return error_of(kind(model, args, train_dataset=dataset).train)

    ours = tfext.transformers.Trainer
    unsharded = tfext.torch.DataLoader({"id": np.arange(4)}, num_shards=1, shard_id=0)
    reseeded = tfext.torch.DataLoader({"id": np.arange(28)}, shuffle=True, batch_size=4, seed=1)
    resuming = ours(model, names["args"], train_dataset=reseeded)
    return {
        "seed": error_of(lambda: resuming.train("saved/checkpoint-1")),
        "stock": fit(transformers.Trainer, train),
        "wrapped": fit(transformers.Trainer, Wrapper()),
        "unsharded": fit(ours, unsharded),
        "batch size": fit(ours, train, per_device_train_batch_size=64),
        "collator": error_of(ours(model, names["args"], list, train).train),
        "shuffled": error_of(lambda: names["trainer"].evaluate(train)),
    }


def run_example():
    """Returns what the example prints, when it trains the tiny model."""
    path = str(support.ROOT / "examples/finetune_trainer.py")
    flags = ["--model=microsoft/resnet-50", "--epochs=1", "--batch_size=4"]
    arguments = [path, "samples/photos", *flags]
    output = io.StringIO()
    exiting = contextlib.suppress(SystemExit)  # absl's `app.run` always ends in one.
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(output), exiting:
        runpy.run_path(path, run_name="__main__")
    return output.getvalue()


def main():
    runs = {
        "lightning": run_lightning(),
        "accelerate": run_accelerate(),
        "own loop": run_own_loop(),
    }
    names, unbroken = run_sample(manual.find_block(PAGE, "tfext.transformers.Trainer("))
    runs["trainer"] = run_trainer(names, unbroken)
    result = {"runs": runs, "objects": predict_objects(), "errors": find_errors(names)}
    result["example"] = run_example()
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(result, file)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
