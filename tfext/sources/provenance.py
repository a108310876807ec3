"""Records what a TFDS build was made from, so that it is never reused for other inputs.

TFDS takes any folder with the right name and version for the finished dataset, even one that was
built from other files or cut short with `max_examples_per_split`. tfext's builders write a small
file into each build, and check it before they reuse one.
"""

import hashlib
import json
import os
from collections.abc import Callable

from tfext import storage

FILE = "built_from.json"


def fingerprint(folder: str | os.PathLike[str], is_input: Callable[[str], bool]) -> str:
    """Returns a hash of the names and sizes of the input files in a folder, or "" for none.

    The content of a MATLAB file counts too, since labels can change while its size does not.
    """
    root = os.path.join(storage.as_path(os.fspath(folder)), "")
    paths = list(filter(is_input, storage.walk(root))) if storage.is_folder(root) else []
    if not paths:
        return ""

    def describe(path: str) -> bytes:
        content = storage.read(path) if path.lower().endswith(".mat") else b""
        return os.fsencode(f"{path.removeprefix(root)} {storage.stat(path).stamp.size}") + content

    return hashlib.sha256(b"\0".join(storage.overlapped(describe, paths))).hexdigest()


def store(built: str, inputs: str, max_examples: int | None) -> None:
    """Writes into the folder `built` the fingerprint of its inputs, and its limit on examples."""
    content = {"inputs": inputs, "max_examples_per_split": max_examples}
    storage.write(os.path.join(built, FILE), json.dumps(content).encode())


def require(built: str, inputs: Callable[[], str], max_examples: int | None = None) -> bool:
    """Raises ValueError if the build in the folder `built` is not the one that is asked for.

    Args:
      built: The folder of one version of a dataset.
      inputs: Returns the fingerprint of the inputs at hand, or "" to accept any.
      max_examples: The limit on examples that is asked for. A whole build is always accepted.

    Returns:
      Whether the build has a record to check. One from another builder, or from an earlier
      release, has none.
    """
    try:
        stored = json.loads(storage.read_text(storage.join(built, FILE)))
    except (FileNotFoundError, PermissionError):
        return False
    advice = "Delete it to build again, or name another data_dir"
    limit = stored["max_examples_per_split"]
    if limit not in (None, max_examples):
        raise ValueError(
            f"{built} was built with max_examples_per_split={limit}, so it is not whole. {advice}. "
            "To read it as it is, give load this folder."
        )
    if inputs() not in ("", stored["inputs"]):
        raise ValueError(
            f"{built} was built from other files than manual_dir now has. {advice}. To read it as "
            "it is, leave manual_dir out."
        )
    return True
