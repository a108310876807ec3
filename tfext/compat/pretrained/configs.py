"""Finds a pretrained model's config files, and turns them into a pipeline.

The files are only read as JSON. No code from a model's repository is ever run.
"""

import os
import re
from typing import Literal

from tfext import storage
from tfext.common import arguments, json_files
from tfext.compat.pretrained import open_clip, timm, transformers
from tfext.engine.pipeline import Pipeline, Steps, pipeline

_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"


def pretrained(
    model: str | os.PathLike[str],
    *,
    channels_last: bool = False,
    train: bool = False,
    augment: Steps | None = None,
    labels: bool | Literal["padded"] = False,
) -> Pipeline:
    """Returns the preprocessing of a Hugging Face, timm or OpenCLIP model, as a pipeline.

    The pipeline decodes `image`, and replaces it with the inputs that the model takes, such as
    `pixel_values`. Whatever `train` and `augment` are, it normalizes and lays out in the same way.
    A processor or a setting that tfext does not know is a ValueError.

        training = tfext.pretrained("timm/resnet18.a1_in1k", train=True, augment="randaug(2, 9)")
        tfext.load("photos/", preprocess=training, shuffle=True, batch_size=32)

    Args:
      model: The model's name on the Hugging Face hub, or a folder with its
        preprocessor_config.json, timm's config.json or open_clip_config.json.
      channels_last: Whether to leave the channels last, as Keras and Flax expect.
      train: Whether a random resized crop and a flip replace the resize and the central crop. This
        is a ValueError for detectors, segmenters, depth models, and others with no fixed size.
      augment: A spec, or any steps that `tfext.pipeline` takes, for pixel values from 0 to 255.
        With `train` they follow the crop and flip. Without it they come before the processor's own
        resize, and only `mixup` after that. Masks and boxes follow them.
      labels: Whether to make a detector's or segmenter's labels from the source's boxes or `mask`,
        and drop all fields that the model does not take. With "padded", DETR's boxes are fractions
        of the batch's padded size, and not of each image's own.
    """
    name = arguments.path("model", model)
    arguments.boolean("channels_last", channels_last)
    arguments.boolean("train", train)
    arguments.one_of("labels", labels, [False, True, "padded"])
    augmentation = pipeline(() if augment is None else augment)
    is_on_hub = (
        isinstance(model, str) and re.fullmatch(_HUB_NAME, name) and not storage.exists(name)
    )
    if not is_on_hub:
        storage.require_folder(name, to_list=False)
    last_missing_file: FileNotFoundError | None = None

    def read_if_present(file: str) -> dict[str, object]:
        nonlocal last_missing_file
        try:
            path = _download(name, file) if is_on_hub else storage.join(name, file)
            return json_files.read_config(path)
        except FileNotFoundError as error:
            last_missing_file = error
            return {}

    processor_config = read_if_present("processor_config.json").get("image_processor")
    if not processor_config:
        processor_config = read_if_present("preprocessor_config.json")
    model_config: dict[str, object] = {}
    if not transformers.processor_class(processor_config):
        model_config = read_if_present("config.json")
    is_timm = "architecture" in model_config
    open_clip_config = {}
    if not (processor_config or is_timm):
        open_clip_config = read_if_present("open_clip_config.json")
        if not open_clip_config:
            message = (
                f"{name} has no preprocessor_config.json, no open_clip_config.json, and no "
                "config.json of timm's."
            )
            if is_on_hub:
                message += " It is no folder here, so it was taken for a hub name."
            raise FileNotFoundError(message) from last_missing_file

    try:
        if processor_config:
            parts = transformers.translate(processor_config, model_config, channels_last, labels)
        elif is_timm:
            parts = timm.translate(model_config, channels_last)
        else:
            parts = open_clip.translate(open_clip_config, channels_last)
        if labels and not parts.labels:
            raise ValueError(
                "its model takes no labels of boxes or maps. Leave out labels=, and the source's "
                "fields stay in the batch."
            )
        return parts.to_pipeline(train, augmentation)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None


def _download(name: str, file: str) -> str:
    """Returns the local path of a hub model's file, or raises FileNotFoundError."""
    try:
        import huggingface_hub
    except ImportError:
        raise ImportError(
            f"{name} is no folder, and a hub name needs huggingface_hub: pip install 'tfext[hf]'."
        ) from None
    try:
        return huggingface_hub.hf_hub_download(name, file)
    except huggingface_hub.errors.EntryNotFoundError as error:
        raise FileNotFoundError(error) from None
