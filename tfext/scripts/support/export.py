"""Writes preprocessed examples as TFRecord files with their schema."""

import dataclasses
import itertools
import math
import os
from pathlib import Path
from typing import Any

import tqdm

from tfext import ops, storage
from tfext.common import arguments
from tfext.engine.fields import Example, flatten
from tfext.engine.pipeline import pipeline
from tfext.engine.roles import Role
from tfext.loader.load import load
from tfext.loader.samplers import SequentialSampler
from tfext.sources import shards
from tfext.sources.source import Source
from tfext.sources.tfrecord import columns, manifest, writing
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
    noted, spec = NotesRoles(), options.pop("preprocess", "decode")
    run = manifest.run_of(source, num_shards, spec, options.get("seed", 0))
    if storage.is_folder(folder) and any(map(shards.parse, storage.children(folder))):
        _require_same_run(folder, run)
    steps = pipeline([*[spec] * (spec not in (None, "decode")), noted])
    start, stop = (len(source) * shard // num_shards for shard in (shard_id, shard_id + 1))
    # A shard with nothing to do still writes its empty file, so that the set is seen to be whole.
    sampler = SequentialSampler(start, max(stop - start, 1))
    preprocess = spec if spec == "decode" else steps
    dataset = load(source, preprocess=preprocess, sampler=sampler, epochs=1, **options).take(
        stop - start
    )
    renumbers = any(isinstance(step, ops.Remap | ops.Lookup) for step in steps.steps)
    roles = noted.roles or source.roles
    made = manifest.of(run, roles, () if renumbers else source.class_names, source.facts)
    if num_shards > 1:  # Of two different runs that start together, the first then fails.
        with storage.staged([os.path.join(folder, manifest.FILE)], f".{shard_id}") as (draft,):
            Path(draft).write_bytes(made)

    schema = columns.schema_for(dict(flatten(dataset.element_spec)))
    notes = {manifest.FILE: made, SCHEMA_FILE: schema.to_json().encode()}
    stored = list(schema.columns.values())

    files = math.ceil(len(source) / num_shards / _RECORDS_A_FILE)
    names = [shards.name(_PREFIX, shard_id * files + i, num_shards * files) for i in range(files)]
    examples = tqdm.tqdm(dataset.as_numpy_iterator(), total=stop - start, unit=" examples", delay=1)
    records = (columns.serialize(dict(flatten(example)), stored) for example in examples)
    count = writing.write_shards(
        [os.path.join(folder, name) for name in names],
        (itertools.islice(records, _RECORDS_A_FILE) for _ in names),
        {os.path.join(folder, name): content for name, content in notes.items()},
        tag=f".{shard_id}",
        before_renaming=lambda: _require_same_run(folder, run),
    )
    writing.remove_stale_shards(folder, _PREFIX, num_shards * files)
    return count


@dataclasses.dataclass(frozen=True)
class NotesRoles(ops.Op):
    """A last step, which sees what roles the others leave."""

    roles: dict[str, Role] = dataclasses.field(default_factory=dict, init=False)
    never_throws = True

    def reads(self) -> tuple[()]:
        return ()

    def writes(self) -> tuple[()]:
        return ()

    def apply(self, example: Example, context: ops.Context) -> Example:
        self.roles.update(context.roles_in(example))
        return example


def _require_same_run(folder: str, run: dict[str, Any]) -> None:
    """One run alone replaces everything. A shard must fit with what is there."""
    if run["num_shards"] > 1:
        earlier = manifest.beside(os.path.join(folder, SCHEMA_FILE))
        theirs = earlier.run if earlier else {}
        for key in (key for key in run if run[key] != theirs.get(key)):
            raise ValueError(
                f"{folder}: it holds the output of a run whose {key} was "
                f"{theirs.get(key, 'unknown')!r}, not {run[key]!r}. Empty it, or name another."
            )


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
