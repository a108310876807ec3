"""Writes preprocessed examples as TFRecord files with their schema."""

import itertools
import math
import os
from typing import Any

import tqdm

from tfext import storage
from tfext.common import arguments
from tfext.engine.fields import flatten
from tfext.loader.load import load
from tfext.loader.samplers import SequentialSampler
from tfext.sources import shards
from tfext.sources.source import Source
from tfext.sources.tfrecord import columns, writing
from tfext.sources.tfrecord.records import SCHEMA_FILE

_PREFIX = "part"
_RECORDS_A_FILE = 4096


def export(source: Source, folder: str, num_shards: int, shard_id: int, **options: Any) -> int:
    """Writes one shard's files, and counts its examples. `options` are for `load`.

    Shards are consecutive stretches, so the result does not depend on how many there are.
    """
    if not len(source):
        raise ValueError("The dataset has no records.")
    _check_folder(source, folder := arguments.path("output_dir", folder))
    start, stop = (len(source) * shard // num_shards for shard in (shard_id, shard_id + 1))
    # A shard with nothing to do still writes its empty file, so that the set is seen to be whole.
    sampler = SequentialSampler(start, max(stop - start, 1))
    dataset = load(source, sampler=sampler, epochs=1, **options).take(stop - start)
    schema = columns.schema_for(dict(flatten(dataset.element_spec)))
    stored = list(schema.columns.values())

    files = math.ceil(len(source) / num_shards / _RECORDS_A_FILE)
    names = [shards.name(_PREFIX, shard_id * files + i, num_shards * files) for i in range(files)]
    examples = tqdm.tqdm(dataset.as_numpy_iterator(), total=stop - start, unit=" examples", delay=1)
    records = (columns.serialize(dict(flatten(example)), stored) for example in examples)
    count = writing.write_shards(
        [os.path.join(folder, name) for name in names],
        (itertools.islice(records, _RECORDS_A_FILE) for _ in names),
        {os.path.join(folder, SCHEMA_FILE): schema.to_json().encode()},
        tag=f".{shard_id}",
    )
    writing.remove_stale_shards(folder, _PREFIX, num_shards * files)
    return count


def _check_folder(source: Source, folder: str) -> None:
    """A folder is read whole, so it may hold nothing but an earlier run's output."""
    if not storage.is_folder(folder):
        return
    inputs = set(map(storage.real, source.facts.files))
    for name in filter(shards.is_data_file, storage.children(folder)):
        path = os.path.join(folder, name)
        if (shards.parse(name) or [""])[0] != _PREFIX:
            raise ValueError(
                f"{folder}: it holds other data, such as {name}. Name an empty folder."
            )
        if storage.real(path) in inputs:
            raise ValueError(
                f"{folder}: the input is there, and would be overwritten. Name another folder."
            )
