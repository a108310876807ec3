"""Finds a model's config. It is data: nothing in it is run."""

import json
import os
import re
from typing import Any

from tfext import storage
from tfext.common import arguments
from tfext.compat.pretrained import timm, transformers
from tfext.engine.pipeline import Pipeline, pipeline

_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
_MAX_BYTES = 2**26


def pretrained(model: str | os.PathLike[str], *, channels_last: bool = False) -> Pipeline:
    """The evaluation pipeline of a Hugging Face or timm model, from `image` to the model's keys.

    Args:
      model: A folder with its preprocessor_config.json or timm's config.json, or its hub name.
      channels_last: Leaves the channels last, for Keras and Flax.
    """
    name = arguments.path("model", model)
    arguments.boolean("channels_last", channels_last)
    is_on_hub = (
        isinstance(model, str) and re.fullmatch(_HUB_NAME, name) and not storage.exists(name)
    )
    if not is_on_hub:
        storage.require_folder(name, to_list=False)
    absent: list[Exception] = []

    def config(file: str) -> dict[str, Any]:
        try:
            return _read(_downloaded(name, file) if is_on_hub else storage.join(name, file))
        except FileNotFoundError as error:
            absent.append(error)
            return {}

    settings = config("processor_config.json").get("image_processor") or config(
        "preprocessor_config.json"
    )
    whole = {} if transformers.names_its_class(settings) else config("config.json")
    try:
        if settings:
            return pipeline(transformers.steps(settings, whole.get("model_type"), channels_last))
        if "architecture" in whole:
            return pipeline(timm.steps(whole, channels_last))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None
    raise FileNotFoundError(
        f"{name} has no preprocessor_config.json, and no config.json of timm's."
        + " It is no folder here, so it was taken for a hub name." * bool(is_on_hub)
    ) from (absent[-1] if absent else None)


def _downloaded(name: str, file: str) -> str:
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


def _read(path: str) -> dict[str, Any]:
    if storage.stat(path).stamp.size > _MAX_BYTES:
        raise ValueError(f"{path}: too large for a config; the limit is {_MAX_BYTES:,} bytes.")
    try:
        content = json.loads(storage.read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: not a JSON object.")
    return content
