"""Two of MindSpore's dataset classes, with its arguments, as real `tf.data.Dataset`s.

Each checks its arguments as MindSpore does, and then wraps the dataset that `tfext.load` returns.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

import tensorflow as tf

from tfext.common import arguments
from tfext.flowers102 import layout
from tfext.flowers102.source import FlowersSource
from tfext.loader.load import MAX_WORKERS, load
from tfext.loader.samplers import DistributedSampler, Sampler
from tfext.loader.selection import Selection
from tfext.sources.tfrecord.records import Path, Records
from tfext.sources.tfrecord.schema import Schema

_SamplerLike = Sampler | DistributedSampler | Sequence[int]

_SPLITS_BY_USAGE = {
    "train": ["train"],
    "valid": ["validation"],
    "test": ["test"],
    "all": ["train", "test", "validation"],
}


class _WrappedDataset(tf.data.Dataset):
    """A base for classes that behave exactly like the dataset that they are given."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> dict[str, tf.TypeSpec]:
        return self._dataset.element_spec


class Flowers102Dataset(_WrappedDataset):
    """Reads an unpacked Flowers102 folder, with the arguments of MindSpore's class of this name.

    It is a `tf.data.Dataset`. Each element has `image` and a uint32 `label`.

    Example:
      >>> import tfext
      >>> dataset = tfext.Flowers102Dataset("samples/flowers102", usage="train", decode=True)
      >>> sorted(next(iter(dataset)))
      ['image', 'label']

    Args:
      dataset_dir: The folder with jpg/, imagelabels.mat and setid.mat.
      task: "Classification", or "Segmentation" to add the field `segmentation`, which is the
        published image in segmim/.
      usage: The split to read: "train", "valid", "test" or "all".
      num_samples: The most examples to give. The default is all of them.
      num_parallel_workers: The number of threads to aim for, as in `tfext.load`.
      shuffle: Whether to shuffle. The default is to shuffle, unless you pass a sampler.
      decode: Whether to decode the images. If not, you get the files' bytes.
      sampler: One of `tfext.samplers`, or a list of record numbers. It cannot be combined with
        `shuffle`, `num_samples`, `num_shards` or `shard_id`.
      num_shards: The number of shards. Short shards repeat examples from the start of the order, so
        that all have the same size.
      shard_id: The shard to read, from 0.
      seed: The seed of the shuffle.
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
        sampler: _SamplerLike | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        seed: int = 0,
    ) -> None:
        arguments.one_of("task", task, ("Classification", "Segmentation"))
        arguments.one_of("usage", usage, _SPLITS_BY_USAGE)
        arguments.boolean("decode", decode)
        if sampler is not None:
            _refuse_with_sampler(
                sampler,
                shuffle=shuffle,
                num_shards=num_shards,
                shard_id=shard_id,
                num_samples=num_samples,
            )
        if shuffle is not None:
            arguments.boolean("shuffle", shuffle)
        should_shuffle = sampler is None and shuffle is not False
        options = _load_options(
            should_shuffle,
            num_samples,
            num_shards,
            shard_id,
            num_parallel_workers,
            equal_shards=True,
        )
        if sampler is not None:
            options["sampler"] = sampler
        folder = arguments.path("dataset_dir", dataset_dir)
        source = FlowersSource(folder, _SPLITS_BY_USAGE[usage], segmentation=task == "Segmentation")
        preprocess = "decode" if decode else None
        super().__init__(load(source, preprocess=preprocess, seed=seed, **options))

    def get_class_indexing(self) -> dict[str, int]:
        """Returns a dict from each class's name to its label."""
        return {name: label for label, name in enumerate(layout.read_class_names())}


class TFRecordDataset(_WrappedDataset):
    """Reads TFRecord files, with the arguments of MindSpore's class of this name.

    It is a `tf.data.Dataset`. Each element is a dict with the features of one `tf.train.Example`.

    Example:
      >>> import tfext
      >>> dataset = tfext.TFRecordDataset("samples/records/*.tfrecord", num_samples=3)
      >>> len(dataset), sorted(next(iter(dataset)))
      (3, ['image', 'label'])

    Args:
      dataset_files: A path, a pattern, or a list of them.
      schema: The types and shapes of the columns: a `Schema`, its JSON file or its dict. By default
        they are inferred, as for `Records`.
      columns_list: The columns to read. The default is all of them.
      num_samples: The most records to give. It overrides `numRows` in the schema.
      num_parallel_workers: The number of threads to aim for, as in `tfext.load`.
      shuffle: False, True or "buffer", as in `tfext.load`.
      num_shards: The number of shards. They divide the records, not the files.
      shard_id: The shard to read, from 0.
      shard_equal_rows: Whether short shards repeat records from the start of the order, so that all
        have the same size. If not, no record is in two shards.
      compression_type: "", "GZIP" or "ZLIB". It has no effect, because compression is detected.
      seed: The seed of the shuffle.
    """

    def __init__(
        self,
        dataset_files: Path | Iterable[Path],
        schema: Schema | Path | Mapping[str, object] | None = None,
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
        equal_shards = arguments.boolean("shard_equal_rows", shard_equal_rows)
        if columns_list is not None and not isinstance(columns_list, list | tuple):
            raise TypeError(f"columns_list must be a list of names, not {columns_list!r}.")
        options = _load_options(
            shuffle, num_samples, num_shards, shard_id, num_parallel_workers, equal_shards
        )
        source = Records(dataset_files, schema, columns=columns_list or (), capped=not num_samples)
        super().__init__(load(source, preprocess=None, seed=seed, **options))


class _LoadOptions(TypedDict, total=False):
    shuffle: bool | str
    sampler: _SamplerLike
    num_samples: int | None
    num_shards: int | None
    shard_id: int | None
    num_parallel_workers: int | None


def _refuse_with_sampler(sampler: _SamplerLike, **others: int | None) -> None:
    """Raises a RuntimeError, as MindSpore does, if any of the other arguments was given."""
    given = [f"{name}={value!r}" for name, value in others.items() if value is not None]
    if given:
        raise RuntimeError(
            f"sampler={sampler} cannot be given together with {', '.join(given)}. A sampler sets "
            "the order, the sharding and the number of rows."
        )


def _load_options(
    shuffle: bool | str,
    num_samples: int | None,
    num_shards: int | None,
    shard_id: int | None,
    num_workers: int | None,
    equal_shards: bool,
) -> _LoadOptions:
    """Translates MindSpore's arguments into those of `load`.

    It checks them before any file is read, and raises the types of error that MindSpore does.
    """
    if (num_shards is None) != (shard_id is None):
        raise RuntimeError(
            f"num_shards={num_shards!r} and shard_id={shard_id!r}: give both or neither."
        )
    if num_workers is not None:
        arguments.integer("num_parallel_workers", num_workers, 1, MAX_WORKERS)
    Selection.of(shuffle, None, num_samples, num_shards, shard_id)  # Only to check the arguments.

    if equal_shards and num_shards is not None and shard_id is not None:
        sampler = DistributedSampler(num_shards, shard_id, bool(shuffle), num_samples)
        return {"sampler": sampler, "num_parallel_workers": num_workers}
    return {
        "shuffle": shuffle,
        "num_samples": num_samples,
        "num_shards": num_shards,
        "shard_id": shard_id,
        "num_parallel_workers": num_workers,
    }
