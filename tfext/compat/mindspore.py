"""MindSpore's dataset classes, as real `tf.data.Dataset`s that `load` makes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.flowers102 import layout
from tfext.flowers102.source import FlowersSource
from tfext.loader.load import MAX_WORKERS, load
from tfext.loader.samplers import DistributedSampler
from tfext.loader.selection import Selection
from tfext.sources.tfrecord.records import Path, Records
from tfext.sources.tfrecord.schema import Schema

_USAGES = {
    "train": ["train"],
    "valid": ["validation"],
    "test": ["test"],
    "all": ["train", "test", "validation"],
}


class _Loaded(tf.data.Dataset):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec


class Flowers102Dataset(_Loaded):
    """The extracted Flowers102 folder: `image`, a uint32 `label`, and for the task
    "Segmentation" the published `segmentation` image.

    `shuffle=None` shuffles unless there is a sampler. Shards are made equal by wrapping round.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        task: str = "Classification",
        usage: str = "all",
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        seed: int = 0,
    ) -> None:
        arguments.one_of("task", task, ("Classification", "Segmentation"))
        arguments.one_of("usage", usage, _USAGES)
        arguments.boolean("decode", decode)
        if sampler is not None:
            others = {
                "shuffle": shuffle,
                "num_shards": num_shards,
                "shard_id": shard_id,
                "num_samples": num_samples,
            }
            if given := ", ".join(f"{k}={v!r}" for k, v in others.items() if v is not None):
                raise RuntimeError(
                    f"sampler={sampler} cannot be given together with {given}. A sampler sets the "
                    "order, the sharding and the number of rows."
                )
        if shuffle is not None:
            arguments.boolean("shuffle", shuffle)
        shuffles = sampler is None and shuffle is not False
        order = _order(shuffles, num_samples, num_shards, shard_id, True, num_parallel_workers)
        folder = arguments.path("dataset_dir", dataset_dir)
        source = FlowersSource(folder, _USAGES[usage], segmentation=task == "Segmentation")
        preprocess = "decode" if decode else None
        super().__init__(
            load(source, preprocess=preprocess, seed=seed, **{"sampler": sampler} | order)
        )

    def get_class_indexing(self) -> dict[str, int]:
        """Each class's name, and its label."""
        return {name: label for label, name in enumerate(layout.class_names())}


class TFRecordDataset(_Loaded):
    """Files of `tf.train.Example`s, as the columns of a schema or as inferred ones.

    Shards are by record and disjoint; `shard_equal_rows` makes them equal by wrapping round.
    Compression is detected, so `compression_type` is only checked for being a known one.
    """

    def __init__(
        self,
        dataset_files: Path | Iterable[Path],
        schema: Schema | Path | Mapping[str, Any] | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | str = True,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        compression_type: str | None = None,
        *,
        seed: int = 0,
    ) -> None:
        arguments.one_of("compression_type", compression_type or "", ("", "GZIP", "ZLIB"))
        wraps = arguments.boolean("shard_equal_rows", shard_equal_rows)
        if columns_list is not None and not isinstance(columns_list, list | tuple):
            raise TypeError(f"columns_list must be a list of names, not {columns_list!r}.")
        order = _order(shuffle, num_samples, num_shards, shard_id, wraps, num_parallel_workers)
        source = Records(dataset_files, schema, columns=columns_list or (), capped=not num_samples)
        super().__init__(load(source, preprocess=None, seed=seed, **order))


def _order(
    shuffle: Any, num_samples: Any, num_shards: Any, shard_id: Any, wraps: bool, workers: Any
) -> dict[str, Any]:
    """`load`'s arguments, checked before any file is read and with MindSpore's kinds of error."""
    if (num_shards is None) != (shard_id is None):
        raise RuntimeError(
            f"num_shards={num_shards!r} and shard_id={shard_id!r}: give both or neither."
        )
    if workers is not None:
        arguments.integer("num_parallel_workers", workers, 1, MAX_WORKERS)
    order = {
        "shuffle": shuffle,
        "num_samples": num_samples,
        "num_shards": num_shards,
        "shard_id": shard_id,
    }
    Selection.of(sampler=None, **order)
    if wraps and num_shards is not None:
        order = {"sampler": DistributedSampler(num_shards, shard_id, bool(shuffle), num_samples)}
    return {**order, "num_parallel_workers": workers}
