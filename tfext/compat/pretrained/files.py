"""The files of a pretrained model, in a folder or on the Hugging Face hub."""

import os
import re

from tfext import storage
from tfext.common import arguments, json_files

_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"


class ModelFiles:
    """Finds a model's files by name. Those on the hub are downloaded, all into one folder.

    Attributes:
      name: The model's folder, or its name on the hub.
    """

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name = arguments.path("model", model)
        is_hub_name = isinstance(model, str) and re.fullmatch(_HUB_NAME, self.name)
        self._is_on_hub = bool(is_hub_name) and not storage.exists(self.name)
        if not self._is_on_hub:
            storage.require_folder(self.name, to_list=False)
        self._configs: dict[str, dict[str, object]] = {}
        self._last_failure: FileNotFoundError | None = None

    def find(self, file: str) -> str | None:
        """Returns the path of one of the model's files, or None if it has no such file."""
        try:
            path = _download(self.name, file) if self._is_on_hub else storage.join(self.name, file)
            storage.stat(path)
        except FileNotFoundError as error:
            self._last_failure = error
            return None
        return path

    def read_config(self, file: str) -> dict[str, object]:
        """Returns the settings in a JSON file, or an empty dict if the model has no such file."""
        if file not in self._configs:
            path = self.find(file)
            self._configs[file] = json_files.read_config(path) if path else {}
        return self._configs[file]

    def read_image_processor(self) -> object:
        """Returns the settings of the Hugging Face image processor, which are empty without one."""
        nested = self.read_config("processor_config.json").get("image_processor")
        return nested or self.read_config("preprocessor_config.json")

    def make_missing_error(self, what: str) -> FileNotFoundError:
        """Returns the error for a model that has `what`, as in "no tokenizer.json"."""
        message = f"{self.name} has {what}."
        if self._is_on_hub:
            message += " It is no folder here, so it was taken for a hub name."
        error = FileNotFoundError(message)
        error.__cause__ = self._last_failure
        return error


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
