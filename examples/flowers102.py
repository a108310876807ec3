"""Trains a small network on Flowers102 from scratch. Run it again, and it resumes where it stopped.

python examples/flowers102.py --checkpoint=flowers.keras [--manual_dir=FOLDER]
"""

import os
from collections.abc import Sequence

import keras
from absl import app, flags

import tfext

_CHECKPOINT = flags.DEFINE_string("checkpoint", "flowers102.keras", "Where the model is kept.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where TFDS keeps datasets.")
_MANUAL_DIR = flags.DEFINE_string("manual_dir", None, "The Flowers102 files, to save the download.")
_STEPS = flags.DEFINE_integer("steps", 4000, "The length of the whole training.")
_STOP_AT = flags.DEFINE_integer("stop_at", None, "A step at which to save and stop early.")
_BATCH_SIZE = flags.DEFINE_integer("batch_size", 32, "The number of examples in a step.")
_AUGMENT = flags.DEFINE_string("augment", "", 'A spec for after the crop, such as "randaug(2, 5)".')

TRAIN_CROP = "decode(downscale=True)|inception_crop(48, 30, antialias=True)|flip_lr"
EVAL_CROP = "decode|resize_small(54)|central_crop(48)"


def new_model(steps: int) -> keras.Model:
    """Returns a compiled four-layer network, whose learning rate decays over `steps`."""
    keras.utils.set_random_seed(0)
    # The batches are uint8, a quarter of the bytes, and are normalised where the model runs.
    layers = [keras.Input((48, 48, 3), dtype="uint8"), keras.layers.Rescaling(1 / 127.5, -1)]
    for filters in (24, 48, 96, 192):
        layers += [
            keras.layers.Conv2D(filters, 3, padding="same", use_bias=False),
            keras.layers.MaxPooling2D(),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
        ]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(102, "softmax")]
    model = keras.Sequential(layers + head)
    learning_rate = keras.optimizers.schedules.CosineDecay(3e-3, steps)
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=0.05)
    model.compile(optimizer, "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
    return model


def main(_: Sequence[str]) -> None:
    resuming = os.path.exists(_CHECKPOINT.value)
    model = keras.saving.load_model(_CHECKPOINT.value) if resuming else new_model(_STEPS.value)
    start = int(model.optimizer.iterations)
    stop = _STOP_AT.value or _STEPS.value
    load_options = {
        "data_dir": _DATA_DIR.value,
        "manual_dir": _MANUAL_DIR.value,
        "batch_size": _BATCH_SIZE.value,
        "as_supervised": True,
    }
    if start < stop:
        train = tfext.load(
            "flowers102",
            "train",
            preprocess=[TRAIN_CROP, _AUGMENT.value],
            shuffle=True,
            remainder="drop",
            epochs=-1,
            start_step=start,  # Gives the same batches as a run that never stopped.
            **load_options,
        )
        model.fit(train.take(stop - start), shuffle=False, verbose=2)
        model.save(_CHECKPOINT.value)

    # The last batch is padded with examples of weight 0, so that each real one counts once.
    held_out = tfext.load(
        "flowers102", "validation+test", preprocess=EVAL_CROP, remainder="pad", **load_options
    )
    accuracy = model.evaluate(held_out, return_dict=True, verbose=0)["accuracy"]
    print(f"Steps {start} to {stop}: accuracy {accuracy:.3f}")


if __name__ == "__main__":
    app.run(main)
