"""Reads the JSON files in which models and tokenizers keep their settings."""

import json

from tfext import storage

_MAX_CONFIG_BYTES = 2**26


def read_config(path: str) -> dict[str, object]:
    """Returns the JSON object in a file. Any other content is a ValueError that names the file."""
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
