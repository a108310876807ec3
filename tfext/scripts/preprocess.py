"""Runs a pipeline over a dataset once, and stores the result as TFRecords for `tfext.load`.

The result loads with the same shapes, types, roles and class names. Without --preprocess, the
command copies the records, which makes compressed ones seekable.

Splits: By default every split is written, each to its own subfolder. --split writes one and keeps
the others, so each can have its own pipeline. The files go directly into --output_dir for data
without splits, for a slice such as `train[:10%]`, and if the folder is named after the split.

Videos: They need --clip, which stores one clip from each video, at a position that depends on
--seed. For a source of frames, such as a STEP tree, --clip stores consecutive clips.

Running again: You can always repeat the same command. To replace output that has another spec,
seed, source or records, pass --overwrite. Without --split, that also removes the splits which the
new dataset lacks. A folder that holds other data is refused.

Interruptions: If a run is killed, on a disk or in a bucket, the folder holds the output of one run,
or `tfext.load` refuses it until you run the command again. The old output stays until the new
output is complete, so you need room for both. For a bucket, the new files wait in the temporary
folder.

Several machines: Run the command once for each --shard_id, with the same --num_shards. The runs may
be simultaneous, and give the same records as a single run. The folder loads once all have finished,
and only a failed shard has to run again. With --overwrite, the first shard to start removes the
output of another spec, seed or source. If only the records have changed, a shard notices that when
it finishes. It then computes the other stored shards, and removes those that differ. Delete the
folder first to save that time.

What is stored: Nested keys are flattened, so `example["objects"]["bbox"]` loads as
`example["objects/bbox"]`. The file tfext.json keeps the roles, class names, supervised keys and
COCO's `category_ids`. The class names are those after the pipeline. So they follow a `remap` of the
labels, which drops `category_ids`. A `remap` of `panoptic` drops the class names and the format of
the ids.

Your own roles: A role is stored as its class's name and its fields, which must be numbers, strings
or tuples of those. Import the class before you load the output. Otherwise the data still loads, but
an op that would move that field is an error.

Example:
  tfext preprocess photos --preprocess="decode|resize_small(256)" --output_dir=small
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from absl import flags

from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import DATASET_HELP, SourceArguments, SourceFlags

if TYPE_CHECKING:
    from tfext.sources.source import Source

COMMAND = Command("preprocess", __doc__ + DATASET_HELP, "DATASET")
_DATASET = SourceFlags(COMMAND.flags, __name__)
_PREPROCESS = flags.DEFINE_string(
    "preprocess", None, "The ops to run, as a spec such as decode|resize(224).", COMMAND.flags
)
_OUTPUT = flags.DEFINE_string(
    "output_dir", None, "The folder to write to.", COMMAND.flags, required=True
)
_OVERWRITE = flags.DEFINE_bool(
    "overwrite", False, "Replace the output of another run.", COMMAND.flags
)
_CLIP = flags.DEFINE_integer(
    "clip", None, "Store clips of this many frames.", lower_bound=1, flag_values=COMMAND.flags
)
_NUM_SHARDS = flags.DEFINE_integer(
    "num_shards",
    1,
    "The number of runs that divide the work.",
    lower_bound=1,
    flag_values=COMMAND.flags,
)
_SHARD_ID = flags.DEFINE_integer(
    "shard_id", None, "The number of this run, from 0.", lower_bound=0, flag_values=COMMAND.flags
)
_SEED = flags.DEFINE_integer("seed", 0, "The seed of random ops.", flag_values=COMMAND.flags)
_ON_ERROR = flags.DEFINE_enum(
    "on_error", "raise", ["raise", "skip"], "What to do with a bad example.", COMMAND.flags
)


@COMMAND.main
def main(dataset: str) -> None:
    from tfext.scripts.support.export import export

    shard_id = _SHARD_ID.value
    if shard_id is None and _NUM_SHARDS.value == 1:
        shard_id = 0
    if shard_id is None or shard_id >= _NUM_SHARDS.value:
        raise ValueError(f"--shard_id must be from 0 to {_NUM_SHARDS.value - 1}, not {shard_id}.")

    source_arguments = _DATASET.arguments(dataset, _CLIP.value)
    sources = _open_splits(source_arguments)
    written_by_split = export(
        sources,
        _OUTPUT.value,
        _NUM_SHARDS.value,
        shard_id,
        is_whole=source_arguments.split is None,
        preprocess=_PREPROCESS.value,
        seed=_SEED.value,
        skips=_ON_ERROR.value == "skip",
        overwrite=_OVERWRITE.value,
    )
    for split in sources:
        if split not in written_by_split:
            print(f"Left out {split}, which has no records.")
            continue
        folder, num_examples, num_files_missing = written_by_split[split]
        examples = format_count(num_examples, "examples") + (f" of {split}" if split else "")
        if num_files_missing:
            files = format_count(num_files_missing, "files")
            print(f"Wrote {examples}. {folder} loads once other shards have written {files}.")
        else:
            print(f"Wrote {examples}. Read them with tfext.load({folder!r}).")


def _open_splits(given: SourceArguments) -> dict[str, Source]:
    """Returns the sources to write, by split. Data without splits has the name ""."""
    import tfext
    from tfext.opening import find

    length = given.hints.clip
    found = find.find(*given)
    found_by_split = found if isinstance(found, dict) else {given.split or "": found}
    sources = {}
    for split, source in found_by_split.items():
        if not isinstance(source, tfext.Source):
            raise ValueError(
                f"{given.dataset}: its {split} has splits of its own. Name that subfolder."
            )
        if length and not isinstance(source, tfext.Videos):
            source = tfext.Clips(source, length, shift=length)
        sources[split] = source
    return sources


if __name__ == "__main__":
    COMMAND.run()
