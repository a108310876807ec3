"""Writes small synthetic datasets in each format that tfext reads, for the manual's examples.

It needs no download, and writes the same data every time. You can run it again: it adds the files
that are missing, and never replaces or deletes one.

Example:
  tfext samples
  tfext show samples/photos --output=sheet.png
"""

import filecmp
import os
import tempfile
from pathlib import Path

from absl import flags

from tfext.scripts.support.command import Command, format_count

COMMAND = Command("samples", __doc__)
_OUTPUT_DIR = flags.DEFINE_string("output_dir", "samples", "The folder to write.", COMMAND.flags)

# This file tells an earlier run's folder from one that belongs to the user.
_MARKER_NAME = "README.txt"
_MARKER = b"Synthetic data for the examples in tfext's manual, written by `tfext samples`.\n"


@COMMAND.main
def main() -> None:
    from tfext.scripts.support import sample_data

    root = Path(_OUTPUT_DIR.value).expanduser()
    _mark_as_samples(root)
    # The draft is on the same disk, so that an interrupted run leaves no half-written file.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=root) as draft:
        contents = sample_data.write(Path(draft))
        changed_files = _move_missing_files(Path(draft), root)

    print(f"The sample data is in {root}/")
    for name, description in contents.items():
        print(f"  {name:<13} {description}")
    if changed_files:
        print(
            f"Kept {format_count(len(changed_files), 'changed files')}, such as "
            f"{changed_files[0]}. To restore a file, delete it and run this command again."
        )


def _mark_as_samples(root: Path) -> None:
    """Creates the folder. Refuses one with other data, so as not to mix samples into it."""
    marker = root / _MARKER_NAME
    if marker.is_file() and marker.read_bytes() == _MARKER:
        return
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise FileExistsError(
            f"{root} already exists, and this command did not write it. Run the command in another "
            "folder, or give it a new --output_dir."
        )
    root.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(_MARKER)


def _move_missing_files(draft: Path, root: Path) -> list[Path]:
    """Moves the files that `root` lacks into it, and returns those that it has with other bytes."""
    changed_files = []
    for path in sorted(filter(Path.is_file, draft.rglob("*"))):
        target = root / path.relative_to(draft)
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        elif not (target.is_file() and filecmp.cmp(path, target, shallow=False)):
            changed_files.append(target)
    return changed_files


if __name__ == "__main__":
    COMMAND.run()
