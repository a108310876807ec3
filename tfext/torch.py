"""A loader of PyTorch tensors, for your own loop, Accelerate, Lightning or `Trainer`.

Importing this module hides the GPUs from TensorFlow, which would take their memory.

`DataLoader` is no subclass of PyTorch's, on purpose. Accelerate and Lightning rebuild one of those
from its dataset and divide it among the processes, but they use any other iterable as it is.
"""

import itertools
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np
import tensorflow as tf
import torch

import tfext.ops  # noqa: F401  Specs and default roles need the built-in ops.
from tfext.common.datasets import Tensors
from tfext.loader.epochs import EpochLoader
from tfext.loader.layouts import Shard

__all__ = ["DataLoader"]

# Arguments of PyTorch's own loader, with what to do instead.
_PYTORCH_ARGUMENTS = {
    "collate_fn": "Put a step such as pad_batch or ragged_objects in preprocess.",
    "drop_last": 'Give remainder="drop", "pad" or "keep".',
    "num_workers": "It works in threads, and num_parallel_workers sets their number.",
    "pin_memory": "Call pin_memory() on the tensors that you send to a GPU.",
}
_ADVICE_AGAINST_WRAPPING = (
    "Loop over it directly, or give it to Accelerate, Lightning or tfext.transformers.Trainer as "
    "it is."
)
# The types that DLPack has. Asked to share another, TensorFlow may abort the process.
_SHARED_DTYPES = {
    *(tf.bool, tf.complex64, tf.complex128),
    *(tf.bfloat16, tf.float16, tf.float32, tf.float64),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
}
# Hugging Face's models raise if these are empty, so its processors leave them out of such a batch.
_IMAGE_INPUTS = ("pixel_values", "image_grid_thw")


class DataLoader(EpochLoader):
    """Yields the batches of `tfext.load` as PyTorch tensors, without copying them.

    Every loop over the loader is a new epoch, even one that you leave early. Each process of
    `torch.distributed` reads only its own shard, and all take `len(loader)` steps. Give all of them
    the whole source and the same `seed`.

    Example:
      >>> import tfext.torch
      >>> loader = tfext.torch.DataLoader(
      ...     "samples/photos", preprocess="decode|resize(32)", shuffle=True, batch_size=8
      ... )
      >>> len(loader), next(iter(loader))["image"].shape
      (15, torch.Size([8, 32, 32, 3]))

    **Types.** Numbers and bools become tensors of the same dtype, which you may keep and modify.
    Strings become lists of `str`, but stay `bytes` if they are not UTF-8. A ragged field becomes a
    list with a tensor for each example. A nested dict that holds a ragged field becomes a list with
    a dict for each example, which is how detectors take their labels. Images have their channels
    last, unless the steps have `channels_first`, as those of `tfext.pretrained` do. A batch without
    any image has no `pixel_values` and no `image_grid_thw`. With `as_supervised`, a loader that
    pads adds `valid` to each tuple, as a third item of weights.

    **Several processes.** The loader looks up its rank when it is used, so you may create it before
    `init_process_group`. Until then, its length is that for a single process. If you leave a loop
    over a shuffled loader early, call `set_epoch` on all processes before the next loop, or it
    raises an error. This keeps them in the same epoch. The following raise errors, because they
    would shard the data twice or hang:

    - Passing a `DistributedSampler`.
    - Using the loader as the dataset of PyTorch's `DataLoader`, or of transformers' own `Trainer`.
    - Using it inside an `IterableDataset` that Accelerate or `Trainer` divides among processes.
    - Using it in a worker of another loader, or in a process forked after TensorFlow started.
    - Passing `remainder="keep"`, if one process would get more steps than another.

    **Accelerate and Lightning.** With Accelerate, gradients accumulate across the end of an epoch.
    With Lightning's `strategy="ddp_spawn"`, create the loaders in hooks such as `train_dataloader`,
    because not every source can be pickled. With Lightning's `max_steps`, save checkpoints by
    `every_n_train_steps`: Lightning miscounts the epochs when it resumes such a run from the end of
    an epoch, and any loader then gives another order.

    **Reading ahead.** The loader reads a few batches ahead, also between epochs, until you delete
    it. If a batch waits for a long time, TensorFlow may log "SEVERE STARVATION". That is harmless,
    and only means that the batch was ready early. There is no `pin_memory` argument, so call that
    method on the tensors that you send to a GPU.

    Args:
      source, split, data_dir, manual_dir: As in `tfext.load`. They must name one split.
      batch_size: The size of one process's batch.
      remainder: What to do with an incomplete last batch. By default a shuffled loader drops it, so
        other examples are left out in each epoch. An unshuffled loader fills it with repeated
        examples, and adds the bool field `valid`. With `on_error="skip"` both pad, so that the
        processes stay in step: a good example replaces a damaged one, and is not `valid`. A
        shuffled `BucketSampler` keeps its short batches. So does any `BudgetSampler`, since padding
        would exceed its budget; to skip errors with one, you must pass "pad" yourself.
      seed: With the epoch, it fixes the order and every random op.
      num_shards, shard_id: By default the world size and the rank. Pass them if several processes
        share one copy of a model, or pass 1 and 0 to evaluate on one process alone.
      **load_arguments: Any others of `tfext.load`, such as `preprocess` and `shuffle`, except
        `epochs`, `start_epoch`, `start_step` and `input_context`.

    Attributes:
      class_names: The name of each label. It is empty if the names are not known.
    """

    batch_sampler = None  # Lightning reads this of any loader that has a `sampler`.

    @property
    def sampler(self) -> Self:
        """The loader itself, since Lightning calls `loader.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Iterator[Any]:
        _check_caller(self.num_shards)
        for batch in super().__iter__():
            yield _convert_batch(batch)

    def __getitem__(self, index: object) -> NoReturn:
        # PyTorch's loader, which transformers' own Trainer builds, would take this for a dataset.
        raise TypeError(
            "A tfext.torch.DataLoader is not a dataset. Its records are in batches and shards "
            f"already, and another loader would divide them again. {_ADVICE_AGAINST_WRAPPING}"
        )

    def _check_arguments(self, load_arguments: Mapping[str, object]) -> None:
        super()._check_arguments(load_arguments)
        for name, advice in _PYTORCH_ARGUMENTS.items():
            if name in load_arguments:
                raise TypeError(f"The loader takes no {name}. {advice}")
        if isinstance(load_arguments.get("sampler"), torch.utils.data.Sampler):
            raise TypeError(
                "A sampler of PyTorch's would not follow the epoch, and a DistributedSampler would "
                "shard twice. Give shuffle=True, or one of tfext.samplers."
            )

    def _find_default_shard(self) -> Shard:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return super()._find_default_shard()


def _check_caller(num_shards: int) -> None:
    """Raises where a loop would hang, or its batches would be repeated or divided again."""
    if torch.utils.data.get_worker_info() is not None:
        raise RuntimeError(
            "A tfext.torch.DataLoader has its own threads, and cannot run in a worker process of "
            f"another loader. {_ADVICE_AGAINST_WRAPPING}"
        )
    # Within a user's IterableDataset, only the call stack shows that Accelerate has prepared it.
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if num_shards > 1 and "accelerate.data_loader" in modules:
        raise RuntimeError(
            "This tfext.torch.DataLoader gives one process's shard, and Trainer or Accelerate "
            f"would shard the dataset around it again. {_ADVICE_AGAINST_WRAPPING}"
        )


def _convert_batch(batch: Tensors) -> Any:
    addresses: set[int] = set()
    if isinstance(batch, Mapping):  # Unlike a nested dict, it stays one even with a ragged field.
        return {
            key: _convert(field, addresses)
            for key, field in batch.items()
            if not (key in _IMAGE_INPUTS and tf.is_tensor(field) and field.shape[0] == 0)
        }
    return _convert(batch, addresses)


def _convert(field: Tensors, addresses: set[int]) -> Any:
    """Returns the PyTorch form of a tensor, a ragged tensor, or a dict or tuple of them.

    `addresses` collects where the batch's tensors lie in memory.
    """
    if isinstance(field, Mapping):
        if any(isinstance(leaf, tf.RaggedTensor) for leaf in tf.nest.flatten(field)):
            columns = [_convert(leaf, addresses) for leaf in tf.nest.flatten(field)]
            return [tf.nest.pack_sequence_as(field, row) for row in zip(*columns, strict=True)]
        return {key: _convert(value, addresses) for key, value in field.items()}
    if isinstance(field, tuple):
        items = [_convert(item, addresses) for item in field]
        return type(field)(*items) if hasattr(field, "_fields") else tuple(items)
    if isinstance(field, tf.RaggedTensor):
        values, splits = _convert(field.values, addresses), field.row_splits.numpy().tolist()
        return [values[start:end] for start, end in itertools.pairwise(splits)]
    if field.dtype == tf.string:
        return _decode(field.numpy())
    if not isinstance(field, tf.Tensor) or field.dtype not in _SHARED_DTYPES:
        raise TypeError(
            f"A {type(field).__name__} of {field.dtype.name} cannot go to PyTorch. Convert that "
            "field in preprocess, or drop it."
        )
    tensor = torch.from_dlpack(field)
    if tensor.data_ptr() in addresses:  # As after `copy`. Writing to one must not change the other.
        return tensor.clone()
    addresses.add(tensor.data_ptr())
    return tensor


def _decode(strings: np.ndarray | bytes) -> list[object] | str | bytes:
    """Returns nested lists of `str`. What is not UTF-8, such as an image file, stays `bytes`."""
    if not isinstance(strings, bytes):
        return [_decode(item) for item in strings]
    try:
        return strings.decode()
    except UnicodeDecodeError:
        return strings


def _hide_gpus() -> None:
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:  # TensorFlow has started, and its devices are fixed.
        gpus = tf.config.get_visible_devices("GPU")
        if not all(map(tf.config.experimental.get_memory_growth, gpus)):
            raise RuntimeError(
                "TensorFlow has started on the GPUs, and takes the memory that PyTorch needs. Put "
                "`import tfext.torch` before any use of tfext or TensorFlow."
            ) from None


_hide_gpus()
