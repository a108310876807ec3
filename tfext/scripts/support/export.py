"""Writes preprocessed examples as TFRecord files with their schema, for `tfext preprocess`."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import tensorflow as tf
import tqdm

from tfext import ops, storage
from tfext.common import arguments
from tfext.engine.fields import Example, flatten
from tfext.engine.pipeline import Pipeline, pipeline
from tfext.loader.load import describe_fields, load
from tfext.loader.samplers import SequentialSampler
from tfext.sources import shards
from tfext.sources.description import Description
from tfext.sources.source import Source
from tfext.sources.stored_roles import LaidOut
from tfext.sources.tfrecord import columns, manifest, writing
from tfext.sources.tfrecord.records import SCHEMA_FILE

_PREFIX = "part"
_RECORDS_PER_FILE = 4096


def export(
    source: Source,
    folder: str,
    num_shards: int,
    shard_id: int,
    *,
    preprocess: str | None = "decode",
    seed: int = 0,
    skips: bool = False,
) -> int:
    """Writes one shard's files into `folder`, and returns the number of its examples.

    Each shard is a run of consecutive records, so the result is the same for any number of shards.
    """
    if not len(source):
        raise ValueError("The dataset has no records.")
    folder = arguments.path("output_dir", folder)
    _check_folder(source, folder)
    run = manifest.describe_run(source, num_shards, preprocess, seed)
    if storage.is_folder(folder) and any(map(shards.parse, storage.children(folder))):
        _require_same_run(folder, run)

    steps = pipeline(preprocess or [])
    start = len(source) * shard_id // num_shards
    count = len(source) * (shard_id + 1) // num_shards - start
    # A shard with nothing to do still writes its empty file, so that the set is seen to be whole.
    sampler = SequentialSampler(start, max(count, 1))
    on_error: Literal["raise", "skip"] = "skip" if skips else "raise"
    dataset = load(
        source, preprocess=steps, sampler=sampler, epochs=1, seed=seed, on_error=on_error
    )
    assert not isinstance(dataset, dict)
    dataset = dataset.take(count)

    description = manifest.serialize(
        manifest.Manifest(run, _describe_output(source, steps, dataset.element_spec))
    )
    if num_shards > 1:  # Of two different runs that start together, the first then fails.
        with storage.staged([os.path.join(folder, manifest.FILE)], f".{shard_id}") as (draft,):
            Path(draft).write_bytes(description)
    schema = columns.schema_for(dict(flatten(dataset.element_spec)))
    side_files = {manifest.FILE: description, SCHEMA_FILE: schema.to_json().encode()}

    num_files = math.ceil(len(source) / num_shards / _RECORDS_PER_FILE)  # Of each shard.
    total_files = num_shards * num_files
    names = [shards.name(_PREFIX, shard_id * num_files + i, total_files) for i in range(num_files)]
    examples = tqdm.tqdm(dataset.as_numpy_iterator(), total=count, unit=" examples", delay=1)
    stored_columns = list(schema.columns.values())
    records = (columns.serialize(dict(flatten(example)), stored_columns) for example in examples)
    num_written = writing.write_shards(
        [os.path.join(folder, name) for name in names],
        (itertools.islice(records, _RECORDS_PER_FILE) for _ in names),
        {os.path.join(folder, name): content for name, content in side_files.items()},
        tag=f".{shard_id}",
        before_renaming=lambda: _require_same_run(folder, run),
    )
    writing.remove_stale_shards(folder, _PREFIX, total_files)
    return num_written


def _describe_output(source: Source, steps: Pipeline, specs: Example) -> Description:
    """Returns what still holds of a source's description after the steps, and what they add."""
    description = Description.of(source)
    infos = describe_fields(source, steps)
    roles = {
        key: LaidOut() if info.layout else info.role for key, info in infos.items() if info.role
    }
    description = dataclasses.replace(description, roles=roles)
    if description.encoded_images is not None:
        still_encoded = {
            key: decoded
            for key, spec in flatten(specs)
            if (decoded := infos[key].decodes_to) and spec.dtype == tf.string
        }
        description = dataclasses.replace(description, encoded_images=still_encoded)
    if any(isinstance(step, ops.Remap | ops.Lookup) for step in steps.steps):
        description = dataclasses.replace(description, class_names=(), category_ids=None)
    return description


def _require_same_run(folder: str, run: Mapping[str, object]) -> None:
    """A run without shards replaces everything. A shard must fit with what is there."""
    if run["num_shards"] == 1:
        return
    earlier = manifest.load_beside(os.path.join(folder, SCHEMA_FILE))
    earlier_run = earlier.run if earlier else {}
    for key, value in run.items():
        if value != earlier_run.get(key):
            raise ValueError(
                f"{folder}: it holds the output of a run whose {key} was "
                f"{earlier_run.get(key, 'unknown')!r}, not {value!r}. Empty it, or name another."
            )


def _check_folder(source: Source, folder: str) -> None:
    """A folder is read whole, so it may hold nothing but an earlier run's output."""
    if not storage.is_folder(folder):
        return
    inputs = set(map(storage.real, source.facts.files))
    for name in filter(shards.is_data_file, storage.children(folder)):
        shard = shards.parse(name)
        if shard is None or shard[0] != _PREFIX:
            raise ValueError(
                f"{folder}: it holds other data, such as {name}. Name an empty folder."
            )
        if storage.real(os.path.join(folder, name)) in inputs:
            raise ValueError(
                f"{folder}: the input is there, and would be overwritten. Name another folder."
            )
