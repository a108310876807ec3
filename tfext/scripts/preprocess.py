"""Runs a pipeline over a dataset once, and writes TFRecords with a schema for `tfext.load`."""

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import HELP, DatasetFlags

COMMAND = Command("preprocess", __doc__ + HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__, preprocess=None)
_OUTPUT = flags.DEFINE_string("output_dir", None, "Where to write.", COMMAND.flags, required=True)
_NUM_SHARDS = flags.DEFINE_integer(
    "num_shards", 1, "How many runs share the work.", 1, None, COMMAND.flags
)
_SHARD_ID = flags.DEFINE_integer("shard_id", None, "Which of them this is.", 0, None, COMMAND.flags)
_SEED = flags.DEFINE_integer("seed", 0, "For random ops.", flag_values=COMMAND.flags)
_ON_ERROR = flags.DEFINE_enum(
    "on_error", "raise", ["raise", "skip"], "For a bad example.", COMMAND.flags
)


@COMMAND.main
def main(dataset: str) -> None:
    from tfext.scripts.support.export import export

    shard_id = _SHARD_ID.value
    if (shard_id is None and _NUM_SHARDS.value > 1) or (shard_id or 0) >= _NUM_SHARDS.value:
        raise ValueError(f"--shard_id must be from 0 to {_NUM_SHARDS.value - 1}, not {shard_id}.")
    count = export(
        _DATASET.open(dataset),
        _OUTPUT.value,
        _NUM_SHARDS.value,
        shard_id or 0,
        preprocess=_DATASET.preprocess.value,
        seed=_SEED.value,
        on_error=_ON_ERROR.value,
    )
    print(f"Wrote {count:,} examples. Read them with tfext.load({_OUTPUT.value!r}).")


if __name__ == "__main__":
    COMMAND.run()
