"""Hugging Face's `Trainer`, for a `tfext.torch.DataLoader`.

The stock `Trainer` builds a loader around whatever it is given, and divides that among the
processes. The subclass here uses the batches as they are, and does for them what that loader would:
it selects the model's arguments, skips to a checkpoint's step, and leaves padding out of results.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object, send_to_device

from tfext.engine.context import VALID
from tfext.torch import DataLoader

__all__ = ["Trainer"]

_IGNORED_TOKEN = -100  # The label that a language model's loss leaves out.


class _PerExampleList(list):
    """A field with an item for each example, such as DETR's labels. `Trainer` keeps its type."""


class _ModelInputs:
    """A loader's batches, as the arguments of a model.

    Attributes:
      loader: Gives the batches.
      dataset: The loader's source, whose length `Trainer` reports.
      keys: The fields that the model takes, or None for all.
      first_step: Where in its epoch the next loop starts.
      valid: That field of the last batch, or None if it had none.
    """

    def __init__(self, loader: DataLoader, keys: Sequence[str] | None, first_step: int = 0) -> None:
        self.loader = loader
        self.dataset = loader.dataset
        self.keys = keys
        self.first_step = first_step
        self.valid: torch.Tensor | None = None

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        position = {"epoch": epoch, "step": self.first_step}
        self.loader.load_state_dict(self.loader.state_dict() | position)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.loader:
            if not isinstance(batch, dict):
                raise TypeError("Trainer needs batches that are dicts, so leave out as_supervised.")
            self.valid = batch.pop(VALID, None)
            if isinstance(batch.get("label"), torch.Tensor):  # As transformers' collator does.
                label = batch.pop("label")
                batch.setdefault("labels", label if label.is_floating_point() else label.long())
            yield {
                key: _PerExampleList(field) if isinstance(field, list) else field
                for key, field in batch.items()
                if self.keys is None or key in self.keys
            }


class _LoaderState(transformers.TrainerCallback):
    """Keeps the loader's state in each checkpoint, so that resuming in another order is an error.

    Only `Trainer`'s own count of steps says where to resume.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        saved = state.stateful_callbacks.get(type(self).__name__)
        if saved is None or args.ignore_data_skip:
            return
        try:
            objects["train_dataloader"].loader.load_state_dict(saved["attributes"])
        except ValueError as error:
            raise ValueError(f"{error} With Trainer, ignore_data_skip=True does that.") from None

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # `Trainer` expects these two keys for each callback in its trainer_state.json.
        saved = {"args": {}, "attributes": objects["train_dataloader"].loader.state_dict()}
        state.stateful_callbacks[type(self).__name__] = saved


class Trainer(transformers.Trainer):
    """transformers' `Trainer`, which also takes a `tfext.torch.DataLoader` for any dataset.

        trainer = tfext.transformers.Trainer(model, args, train_dataset=train, eval_dataset=test)
        trainer.train(resume_from_checkpoint=True)

    Each process reads its own shard, and a resumed run gets the batches of an unbroken one. The
    predictions of `evaluate` and `predict` hold each record once, in the loader's order, and
    `eval_loss` leaves out the rows that pad a batch. The model gets the fields that its `forward`
    names, with `label` as `labels`, and never `valid`.

    The loader sets the batch size. The `dataloader_*` arguments have no effect, and a
    `data_collator` or `batch_eval_metrics` is an error. To resume within an epoch, you need the
    same loader and number of processes, or `ignore_data_skip=True`.

    The loader for evaluation must pad its last batch, as an unshuffled one does. A detector's
    labels are lists, so its `compute_metrics` needs `eval_do_concat_batches=False`.

    To use another subclass of `Trainer`, inherit from this class first, and then from that one.
    """

    gather_function: Callable[[Any], Any]  # The base class joins all processes' results with it.
    _evaluated: _ModelInputs | None = None  # The batches of the evaluation that is under way.

    def get_train_dataloader(self) -> Any:
        loader = self.train_dataset
        self.pop_callback(_LoaderState)
        if not isinstance(loader, DataLoader):
            return super().get_train_dataloader()
        default_size = transformers.TrainingArguments.per_device_train_batch_size
        given_size = self.args.per_device_train_batch_size
        if given_size not in (default_size, loader.batch_size):
            raise ValueError(
                f"per_device_train_batch_size={given_size}, but the loader has batch_size="
                f"{loader.batch_size}. Leave out the first, and set the loader's."
            )
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the loader's batch_size.")
        collator = self.data_collator
        is_default = collator is transformers.default_data_collator
        if not is_default and not isinstance(collator, transformers.DataCollatorWithPadding):
            raise ValueError(
                "The loader makes its own batches, so data_collator would never run. Leave it "
                "out, and put that work in the loader's preprocess."
            )
        self.args.per_device_train_batch_size = self._train_batch_size = loader.batch_size
        self.add_callback(_LoaderState)
        return self._make_model_inputs(loader)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _ModelInputs):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return _ModelInputs(dataloader.loader, dataloader.keys, first_step=num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        loader = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(loader, str):
            loader = self.eval_dataset[loader]
        if not isinstance(loader, DataLoader):
            return super().get_eval_dataloader(eval_dataset)
        return self.get_test_dataloader(loader)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, DataLoader):
            return super().get_test_dataloader(test_dataset)
        if self.args.batch_eval_metrics:
            raise ValueError(
                "batch_eval_metrics would never learn of this loader's last batch. Leave it out, "
                "and to save memory give preprocess_logits_for_metrics."
            )
        self.args.per_device_eval_batch_size = test_dataset.batch_size
        return self._make_model_inputs(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        gather_function = self.gather_function
        if isinstance(dataloader, _ModelInputs):
            self._evaluated = dataloader
            self.gather_function = functools.partial(self._gather_valid_rows, dataloader)
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._evaluated = None
            self.gather_function = gather_function

    def prediction_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        loss, *results = super().prediction_step(model, inputs, *args, **kwargs)
        valid = None if self._evaluated is None else self._evaluated.valid
        if loss is None or valid is None:
            return loss, *results
        # A model gives one loss for all rows, so a padded batch takes a second pass. All processes
        # take it together, since a model may wait for the others.
        if not self.accelerator.gather(valid.to(self.args.device)).all():
            loss, _, _ = super().prediction_step(model, _drop_padding(inputs, valid), True)
        return loss, *results

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Saves the weights under the model's own names, the only ones that resuming can load.

        transformers 5 would give many models' weights their older names, and on resuming leave
        those untrained, with only a warning.
        """
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        if not isinstance(model, transformers.PreTrainedModel):
            super()._save_checkpoint(*args, **kwargs)
            return
        model.save_pretrained = functools.partial(model.save_pretrained, save_original_format=False)
        try:
            super()._save_checkpoint(*args, **kwargs)
        finally:
            del model.save_pretrained

    def _make_model_inputs(self, loader: DataLoader) -> _ModelInputs:
        processes_per_model = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        replicas = self.args.world_size // processes_per_model
        if loader.num_shards != replicas:
            raise ValueError(
                f"The loader has num_shards={loader.num_shards}, but Trainer runs {replicas} "
                f"copies of the model. Give it num_shards={replicas}, and this copy's shard_id."
            )
        self._set_signature_columns_if_needed()
        keys = self._signature_columns if self.args.remove_unused_columns else None
        return _ModelInputs(loader, keys)

    def _gather_valid_rows(self, inputs: _ModelInputs, outputs: Any) -> Any:
        """Joins all processes' losses, predictions or labels of one step, without the padding."""
        if inputs.valid is None:
            raise ValueError(
                "To give one result for each record, the loader for evaluation needs "
                'remainder="pad". That is the default without shuffle and without a BudgetSampler.'
            )
        rows = self._find_valid_rows(inputs.loader, inputs.valid)
        # Only its length tells that a tensor has a row for each example. Losses have the second.
        row_counts = len(inputs.valid), self.args.eval_batch_size

        def gather(value: Any) -> Any:
            if isinstance(value, _PerExampleList):
                if self.args.eval_do_concat_batches:
                    raise ValueError(
                        "Trainer would merge the labels of different images, since they are a "
                        "list. Set eval_do_concat_batches=False."
                    )
                items = gather_object(list(send_to_device(value, "cpu")))
                return [items[row] for row in rows]
            if isinstance(value, Mapping):
                return {key: gather(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(map(gather, value))
            if not isinstance(value, torch.Tensor):
                return value
            gathered = self.accelerator.gather(value)
            return gathered[rows] if value.ndim and len(value) in row_counts else gathered

        return gather(outputs)

    def _find_valid_rows(self, loader: DataLoader, valid: torch.Tensor) -> list[int]:
        """Returns where each record lies in all processes' joined batches, in the loader's order.

        The shards take turns at the records, so two full batches of 3 give [0, 3, 1, 4, 2, 5].
        """
        gather, device, size = self.accelerator.gather, self.args.device, len(valid)
        all_valid = gather(valid.to(device)).tolist()
        shard_ids = gather(torch.tensor([loader.shard_id], device=device)).tolist()
        # Processes that share one copy of the model read the same shard, and the first counts.
        starts = [shard_ids.index(shard_id) * size for shard_id in range(loader.num_shards)]
        return [start + row for row in range(size) for start in starts if all_valid[start + row]]


def _drop_padding(inputs: dict[str, Any], valid: torch.Tensor) -> dict[str, Any]:
    """Returns inputs whose loss is that of the valid rows alone.

    They stay as they are if no row is valid, since that loss is never used, or if some field does
    not have one row for each example.
    """
    if not valid.any():
        return inputs
    labels, input_ids = inputs.get("labels"), inputs.get("input_ids")
    if (
        isinstance(labels, torch.Tensor)
        and input_ids is not None
        and labels.shape == input_ids.shape
    ):
        # A chat has any number of images, so its row cannot simply be cut out.
        return inputs | {"labels": labels.masked_fill(~valid[:, None], _IGNORED_TOKEN)}
    fields = inputs.values()
    if not all(
        isinstance(each, list | torch.Tensor) and len(each) == len(valid) for each in fields
    ):
        return inputs
    return {
        key: list(itertools.compress(field, valid)) if isinstance(field, list) else field[valid]
        for key, field in inputs.items()
    }
