"""Runs a pipeline over a dataset once, and writes TFRecords with a schema for `tfext.load`.

Without --split it writes every split. Other output is replaced only with --overwrite.

Example:
    tfext preprocess flowers102 --preprocess="decode|resize_small(256)" --output_dir=small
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
_PREPROCESS = flags.DEFINE_string("preprocess", None, "The pipeline's spec.", COMMAND.flags)
_OUTPUT = flags.DEFINE_string("output_dir", None, "Where to write.", COMMAND.flags, required=True)
_OVERWRITE = flags.DEFINE_bool(
    "overwrite", False, "Replace the output of another run.", COMMAND.flags
)
_CLIP = flags.DEFINE_integer(
    "clip", None, "Store clips of this many frames.", lower_bound=1, flag_values=COMMAND.flags
)
_NUM_SHARDS = flags.DEFINE_integer(
    "num_shards", 1, "How many runs share the work.", lower_bound=1, flag_values=COMMAND.flags
)
_SHARD_ID = flags.DEFINE_integer(
    "shard_id", None, "Which of those runs this is.", lower_bound=0, flag_values=COMMAND.flags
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
