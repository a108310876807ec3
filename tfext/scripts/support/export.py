"""Writes preprocessed examples as TFRecord files with their schema, for `tfext preprocess`.

A run may be killed at any point, and several processes may share it, each with a shard. The output
is still never a mixture of runs, because the files change in this order, in all splits together:

1. The old shards are removed.
2. The new manifests and schemas are stored. From here on `load` knows which splits are due.
3. The new shards get their names.

A run without shards does all that at its end, so the old output stays until the new is whole. The
processes of a shared run do 1 and 2 as they start, before any of them has shards to lose.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import tensorflow as tf

from tfext import ops, storage
from tfext.common import arguments, progress
from tfext.common.datasets import Dataset
from tfext.engine.fields import Example, flatten
from tfext.engine.panoptic_ids import PANOPTIC, PREV_PANOPTIC
from tfext.engine.pipeline import Pipeline, pipeline
from tfext.engine.steps import expand
from tfext.loader.load import describe_fields, load
from tfext.loader.samplers import SequentialSampler
from tfext.scripts.support import destination
from tfext.scripts.support.destination import ADVICE, PREFIX, Stored
from tfext.sources import shards, splits
from tfext.sources.description import Description
from tfext.sources.source import Source
from tfext.sources.stored_roles import LaidOut
from tfext.sources.tfrecord import columns, manifest, ragged, writing
from tfext.sources.tfrecord.records import SCHEMA_FILE
from tfext.sources.tfrecord.schema import Schema

_RECORDS_PER_FILE = 4096


class Written(NamedTuple):
    """What one process has written of one split."""

    folder: str
    num_examples: int
    num_files_missing: int  # Those that other shards' processes have yet to write.


def export(
    sources: Source | Mapping[str, Source],
    folder: str,
    num_shards: int,
    shard_id: int,
    *,
    is_whole: bool = True,
    preprocess: str | None = "decode",
    seed: int = 0,
    skips: bool = False,
    overwrite: bool = False,
) -> dict[str, Written]:
    """Writes one shard of each split that has records, and returns what it wrote, by split.

    Each shard is a run of consecutive records, so the result is the same for any number of shards.

    Args:
      sources: A source, or one for each split by name. The name "" stands for no split.
      folder: Where to write.
      num_shards: How many processes share the work.
      shard_id: Which of them this is.
      is_whole: Whether that is all of the dataset. If not, the folder's other splits are kept.
      preprocess: The pipeline's spec.
      seed: The seed of random ops.
      skips: Whether to leave out bad examples.
      overwrite: Whether to replace other output.
    """
    root = arguments.path("output_dir", folder)
    storage.require_writable(root)
    by_split = {"": sources} if isinstance(sources, Source) else sources
    by_split = {name: source for name, source in by_split.items() if len(source)}
    if not by_split:
        raise ValueError("The dataset has no records.")

    folders = destination.choose_folders(root, by_split, is_whole)
    displaced = destination.find_displaced(root, folders.values(), is_whole)
    input_files = [path for source in by_split.values() for path in source.facts.files]
    destination.require_no_input([*map(Stored.find, folders.values()), *displaced], input_files)

    settings = _Settings(num_shards, shard_id, preprocess, seed, skips, overwrite)
    parts = [_plan_part(name, source, folders[name], settings) for name, source in by_split.items()]
    earlier = _find_earlier(root, parts, settings, is_whole)
    if num_shards > 1:
        _start_output(parts, earlier, shard_id)
    old_shards = _stat_shards(parts) if overwrite and num_shards > 1 else {}

    with contextlib.ExitStack() as stack:
        drafts = []
        for part in parts:
            if part.folder != root:  # After an error, no empty subfolder is left.
                stack.callback(destination.remove_if_empty, part.folder)
            drafts.append(stack.enter_context(writing.draft_shards(part.paths, part.serialize())))
        # The folder is looked at again, since hours may have passed.
        if num_shards > 1:
            _remove_earlier_attempt(parts, drafts, settings, old_shards)
        else:
            earlier = _find_earlier(root, parts, settings, is_whole, drafts)
            writing.require_drafts(drafts)
            _start_output(parts, earlier, shard_id)
        for split_drafts in drafts:
            split_drafts.publish()
    return {part.split: _confirm(part, split_drafts) for part, split_drafts in zip(parts, drafts)}


class _Settings(NamedTuple):
    """The arguments of `export` that hold for all splits."""

    num_shards: int
    shard_id: int
    preprocess: str | None
    seed: int
    skips: bool
    overwrite: bool


@dataclasses.dataclass(frozen=True)
class _Part:
    """This process's part of one split.

    Attributes:
      split: The split's name, or "".
      source: The whole split.
      folder: Where the split goes.
      paths: The shard files that this process writes there.
      total_files: How many all processes write together.
      dataset: Its examples, as the schema's columns.
      num_records: How many examples those are, if none is skipped.
    """

    split: str
    source: Source
    folder: str
    paths: Sequence[str]
    total_files: int
    dataset: Dataset
    num_records: int
    schema: Schema
    run: manifest.RunDescription
    side_files: Mapping[str, bytes]

    def serialize(self) -> Iterator[Iterator[bytes]]:
        """Yields the records of each of `paths`."""
        stored_columns = list(self.schema.columns.values())
        values = self.dataset.as_numpy_iterator()
        examples = progress.track(values, "examples", self.num_records, self.split)
        records = (columns.serialize(example, stored_columns) for example in examples)
        for _ in self.paths[:-1]:
            yield itertools.islice(records, _RECORDS_PER_FILE)
        yield records


def _plan_part(split: str, source: Source, folder: str, settings: _Settings) -> _Part:
    """Traces the pipeline, so that a mistake in it is found before any file has changed."""
    num_shards, shard_id = settings.num_shards, settings.shard_id
    start = len(source) * shard_id // num_shards
    count = len(source) * (shard_id + 1) // num_shards - start
    # A shard with nothing to do still writes its empty file, so that the set is seen to be whole.
    sampler = SequentialSampler(start, max(count, 1))
    steps = pipeline(settings.preprocess or [])
    on_error: Literal["raise", "skip"] = "skip" if settings.skips else "raise"
    examples = load(
        source, preprocess=steps, sampler=sampler, epochs=1, seed=settings.seed, on_error=on_error
    )
    assert not isinstance(examples, dict)
    specs = examples.element_spec
    dataset = examples.take(count).map(ragged.to_columns)
    schema = columns.schema_for(dataset.element_spec)

    run = manifest.describe_run(source, num_shards, settings.preprocess, settings.seed)
    run["split"] = splits.canonical_name(split)
    # Flags such as --masks and --clip show only in the fields.
    run["list of fields"] = ", ".join(
        f"{name} {list(column.shape)}" for name, column in sorted(schema.columns.items())
    )
    description = _describe_output(source, steps, specs, examples.class_names)
    content = manifest.Manifest(run, description, ragged.ranks_of(specs))
    side_files = {
        manifest.FILE: manifest.serialize(content),
        SCHEMA_FILE: schema.to_json().encode(),
    }

    paths = _name_files(source, folder, settings)
    total_files = num_shards * len(paths)
    return _Part(split, source, folder, paths, total_files, dataset, count, schema, run, side_files)


def _name_files(source: Source, folder: str, settings: _Settings) -> list[str]:
    """Returns the paths that one shard of a split is written to."""
    files_per_shard = math.ceil(len(source) / settings.num_shards / _RECORDS_PER_FILE)
    total_files = settings.num_shards * files_per_shard
    first = settings.shard_id * files_per_shard
    numbers = range(first, first + files_per_shard)
    return [os.path.join(folder, shards.name(PREFIX, n, total_files)) for n in numbers]


@tf.autograph.experimental.do_not_convert  # AutoGraph would take seconds over the source's code.
def _describe_output(
    source: Source, steps: Pipeline, specs: Example, class_names: Sequence[str]
) -> Description:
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
    if description.panoptic and any(map(_changes_panoptic_ids, expand(steps.steps))):
        description = dataclasses.replace(description, panoptic={})
        class_names = []
    if list(class_names) != list(map(str, description.class_names)):
        description = dataclasses.replace(description, category_ids=None)
    return dataclasses.replace(description, class_names=class_names)


def _changes_panoptic_ids(step: object) -> bool:
    if not isinstance(step, ops.Remap | ops.Lookup):
        return False
    return any(key in (PANOPTIC, PREV_PANOPTIC) for key in step.writes() or ())


def _find_earlier(
    root: str,
    parts: Sequence[_Part],
    settings: _Settings,
    is_whole: bool,
    drafts: Sequence[writing.Drafts] = (),
) -> list[Stored]:
    """Returns the output that this run replaces. Raises ValueError if that needs --overwrite.

    With `drafts`, the records are compared too, since a source's files can change unnoticed.
    """
    earlier = destination.find_displaced(root, [part.folder for part in parts], is_whole)
    for stored in earlier:
        if stored.is_present and not settings.overwrite:
            raise ValueError(
                f"{stored.folder}: it holds other output, which cannot stay beside this run's in "
                f"{parts[0].folder}. {ADVICE}"
            )
    for part, split_drafts in itertools.zip_longest(parts, drafts):
        stored = Stored.find(part.folder)
        run = dict(part.run)
        if settings.num_shards == 1:  # It writes the same records as any number of shards did.
            del run["num_shards"]
        difference = stored.describe_difference(run)
        if stored.is_present and not settings.overwrite:
            if difference:
                raise ValueError(f"{part.folder}: it holds {difference}. {ADVICE}")
            if split_drafts:
                _require_same_records(part.folder, stored.shards, split_drafts)
        if difference or settings.num_shards == 1:
            earlier.append(stored)
    return earlier


def _start_output(parts: Sequence[_Part], earlier: Sequence[Stored], shard_id: int) -> None:
    """Removes the earlier output, and announces the new: steps 1 and 2 of this module."""
    writing.remove_shards([path for stored in earlier for path in stored.shards])
    for part in parts:
        destination.store_side_files(part.folder, part.side_files, shard_id)
    for folder in sorted({stored.folder for stored in earlier} - {part.folder for part in parts}):
        destination.remove_side_files(folder)
        destination.remove_if_empty(folder)


def _remove_earlier_attempt(
    parts: Sequence[_Part],
    drafts: Sequence[writing.Drafts],
    settings: _Settings,
    old_shards: Mapping[str, storage.Stat],
) -> None:
    """Removes the files that this shard has written before, if it is being run again."""
    writing.require_drafts(drafts)
    paths: list[str] = []
    for part, split_drafts in zip(parts, drafts):
        stored = Stored.find(part.folder)
        _require_still_ours(part, stored)
        own_paths = sorted(set(part.paths).intersection(stored.shards))
        if not settings.overwrite:
            _require_same_records(part.folder, own_paths, split_drafts)
        elif destination.has_other_records(own_paths, split_drafts.checksums):
            _remove_outdated_siblings(part, settings, old_shards)
        paths += own_paths
    writing.require_drafts(drafts)  # Checking the siblings may have taken long.
    writing.remove_shards(paths)


def _remove_outdated_siblings(
    part: _Part, settings: _Settings, old_shards: Mapping[str, storage.Stat]
) -> None:
    """Removes those of the other shards that a change of the source has made wrong.

    A sibling may have run again already, and will not come back. Only its records can show that,
    so they are computed here. Files that were written since `old_shards` was taken are new.
    """

    def find_old(paths: Sequence[str]) -> list[str]:
        return [path for path in paths if path in old_shards and _stat(path) == old_shards[path]]

    # Each process starts with the next shard, so that those that check at once share the work.
    for offset in range(1, settings.num_shards):
        theirs = settings._replace(shard_id=(settings.shard_id + offset) % settings.num_shards)
        paths = _name_files(part.source, part.folder, theirs)
        if not find_old(paths):
            continue
        sibling = _plan_part(part.split, part.source, part.folder, theirs)
        with tempfile.TemporaryDirectory() as folder:
            copies = _name_files(part.source, folder, theirs)
            with writing.draft_shards(copies, sibling.serialize()) as current:
                checksums = current.checksums
        with contextlib.suppress(FileNotFoundError):  # Another process has just removed them.
            if destination.has_other_records(find_old(paths), checksums):
                writing.remove_shards(find_old(paths))


def _stat_shards(parts: Sequence[_Part]) -> dict[str, storage.Stat]:
    """Returns the state of each shard file that is in the parts' folders now."""
    paths = [path for part in parts for path in writing.find_shards(part.folder, PREFIX)]
    return {path: stat for path, stat in zip(paths, storage.overlapped(_stat, paths)) if stat}


def _stat(path: str) -> storage.Stat | None:
    try:
        return storage.stat(path)
    except FileNotFoundError:
        return None


def _confirm(part: _Part, drafts: writing.Drafts) -> Written:
    """Takes the published files back if another run has begun there meanwhile."""
    stored = Stored.find(part.folder)
    if stored.describe_difference(part.run):
        writing.remove_shards(part.paths)
    _require_still_ours(part, stored)
    return Written(part.folder, len(drafts.checksums), part.total_files - len(stored.shards))


def _require_still_ours(part: _Part, stored: Stored) -> None:
    if difference := stored.describe_difference(part.run):
        raise ValueError(
            f"{part.folder}: another run has begun there, so it now holds {difference}. Give each "
            "run its own --output_dir."
        )


def _require_same_records(folder: str, paths: Sequence[str], drafts: writing.Drafts) -> None:
    if destination.has_other_records(paths, drafts.checksums):
        raise ValueError(
            f"{folder}: it holds other records than this run gives, so the source or the stored "
            f"files have changed. {ADVICE}"
        )
