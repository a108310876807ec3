"""What a build of tfext's builders was made from, so that it is never taken for another."""

import hashlib
import json
import os
from collections.abc import Callable
from typing import Any

from tfext import storage

FILE = "built_from.json"


def fingerprint(folder: Any, is_input: Callable[[str], bool]) -> str:
    """Of the names and sizes of its inputs, and of any MATLAB file's content. Empty for none."""
    root = os.path.join(storage.as_path(os.fspath(folder)), "")
    paths = list(filter(is_input, storage.walk(root))) if storage.is_folder(root) else []

    def described(path: str) -> bytes:
        content = storage.read(path) if path.lower().endswith(".mat") else b""
        return os.fsencode(f"{path.removeprefix(root)} {storage.stat(path).stamp.size}") + content

    return hashlib.sha256(b"\0".join(storage.overlapped(described, paths))).hexdigest() * bool(
        paths
    )


def store(built: str, inputs: str, max_examples: int | None) -> None:
    content = {"inputs": inputs, "max_examples_per_split": max_examples}
    storage.write(os.path.join(built, FILE), json.dumps(content).encode())


def require(built: str, inputs: Callable[[], str], max_examples: int | None = None) -> bool:
    """Refuses a build that is not the one asked for, and tells whether that could be known."""
    try:
        stored = json.loads(storage.read_text(storage.join(built, FILE)))
    except (FileNotFoundError, PermissionError):  # An earlier release or another's builder made it.
        return False
    again = "Delete it to build again, or name another data_dir"
    if (cut := stored["max_examples_per_split"]) not in (None, max_examples):
        raise ValueError(
            f"{built} was built with max_examples_per_split={cut}, so it is not whole. {again}. To "
            "read it as it is, give load this folder."
        )
    if inputs() not in ("", stored["inputs"]):
        raise ValueError(
            f"{built} was built from other files than manual_dir now has. {again}. To read it as "
            "it is, leave manual_dir out."
        )
    return True
