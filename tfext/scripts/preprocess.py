"""Runs a pipeline over a dataset once, and writes TFRecords with a schema for `tfext.load`."""

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import DATASET_HELP, DatasetFlags

COMMAND = Command("preprocess", __doc__ + DATASET_HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__, preprocess=None)
_OUTPUT = flags.DEFINE_string("output_dir", None, "Where to write.", COMMAND.flags, required=True)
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
    count = export(
        _DATASET.open(dataset),
        _OUTPUT.value,
        _NUM_SHARDS.value,
        shard_id,
        preprocess=_DATASET.preprocess.value,
        seed=_SEED.value,
        skips=_ON_ERROR.value == "skip",
    )
    print(f"Wrote {count:,} examples. Read them with tfext.load({_OUTPUT.value!r}).")


if __name__ == "__main__":
    COMMAND.run()
