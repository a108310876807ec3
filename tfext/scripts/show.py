"""Draws a contact sheet, with class names, masks, panoptic maps and training targets."""

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import HELP, DatasetFlags

COMMAND = Command("show", __doc__ + HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_OUTPUT = flags.DEFINE_string("output", "sheet.png", "The picture to write.", COMMAND.flags)
_COUNT = flags.DEFINE_integer("num_examples", 12, "How many to draw.", 1, 256, COMMAND.flags)
_SHUFFLE = flags.DEFINE_bool("shuffle", False, "Draw random ones, not the first.", COMMAND.flags)
_SEED = flags.DEFINE_integer(
    "seed", 0, "For the shuffle and random ops.", flag_values=COMMAND.flags
)


@COMMAND.main
def main(dataset: str) -> None:
    import tfext
    from tfext.scripts.support import sheet

    source = _DATASET.open(dataset)
    examples = tfext.load(
        source,
        preprocess=_DATASET.preprocess.value,
        shuffle=_SHUFFLE.value,
        seed=_SEED.value,
        num_samples=_COUNT.value,
    )
    sheet.save(sheet.draw(examples.as_numpy_iterator(), source.class_names), _OUTPUT.value)
    print(f"Drew {len(examples)} examples in {_OUTPUT.value}")


if __name__ == "__main__":
    COMMAND.run()
