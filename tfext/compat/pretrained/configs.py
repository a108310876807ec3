"""Finds a pretrained model's config files, and turns them into a pipeline.

The files are only read as JSON. No code from a model's repository is ever run.
"""

import json
import os
import re

from tfext import storage
from tfext.common import arguments
from tfext.compat.pretrained import timm, transformers
from tfext.engine.pipeline import Pipeline, pipeline

_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
_MAX_CONFIG_BYTES = 2**26


def pretrained(model: str | os.PathLike[str], *, channels_last: bool = False) -> Pipeline:
    """Returns the evaluation preprocessing of a Hugging Face or timm model, as a pipeline.

    The pipeline decodes `image`, and replaces it with the inputs that the model takes, such as
    `pixel_values`. A processor or a setting that tfext does not know is a ValueError.

        tfext.load("photos/", preprocess=tfext.pretrained("timm/resnet18.a1_in1k"), batch_size=32)

    Args:
      model: A folder with the model's preprocessor_config.json or timm's config.json, or the
        model's name on the Hugging Face hub.
      channels_last: Whether to leave the channels last, as Keras and Flax expect.
    """
    name = arguments.path("model", model)
    arguments.boolean("channels_last", channels_last)
    is_on_hub = (
        isinstance(model, str) and re.fullmatch(_HUB_NAME, name) and not storage.exists(name)
    )
    if not is_on_hub:
        storage.require_folder(name, to_list=False)
    last_missing_file: FileNotFoundError | None = None

    def read_if_present(file: str) -> dict[str, object]:
        nonlocal last_missing_file
        try:
            return _read_json(_download(name, file) if is_on_hub else storage.join(name, file))
        except FileNotFoundError as error:
            last_missing_file = error
            return {}

    processor_config = read_if_present("processor_config.json").get("image_processor")
    if not processor_config:
        processor_config = read_if_present("preprocessor_config.json")
    model_config: dict[str, object] = {}
    if not transformers.processor_class(processor_config):
        model_config = read_if_present("config.json")

    try:
        if processor_config:
            model_type = model_config.get("model_type")
            return pipeline(transformers.build_steps(processor_config, model_type, channels_last))
        if "architecture" in model_config:
            return pipeline(timm.build_steps(model_config, channels_last))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None

    message = f"{name} has no preprocessor_config.json, and no config.json of timm's."
    if is_on_hub:
        message += " It is no folder here, so it was taken for a hub name."
    raise FileNotFoundError(message) from last_missing_file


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


def _read_json(path: str) -> dict[str, object]:
    if storage.stat(path).stamp.size > _MAX_CONFIG_BYTES:
        raise ValueError(
            f"{path}: too large for a config; the limit is {_MAX_CONFIG_BYTES:,} bytes."
        )
    try:
        content = json.loads(storage.read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: not a JSON object.")
    return content
