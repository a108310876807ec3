"""A path that is to be opened, with the user's other arguments and a listing of its files."""

import dataclasses
import functools
import os
import re
from typing import NamedTuple

from tfext import storage
from tfext.sources import splits

_MAX_FOLDERS_SAMPLED = 32  # At each depth.
# A list of objects, or JSON Lines. Within one JSON value, a comma would lie between } and {.
_JSON_ROWS = re.compile(r"\s*(\[\s*\{|\{.*\}[ \t]*[\r\n]\s*\{)")


class Hints(NamedTuple):
    """Further arguments for a path's source, as a command's flags give them."""

    kind: str | None = None  # The `name` of the kind to read the path as.
    schema: str | None = None  # The schema file of TFRecords.
    images: str | None = None  # The folder of a COCO file's images.
    masks: str | None = None  # A folder of masks, or "true" or "false" for those of objects.
    metadata: str | None = None  # A table to join to a folder's images.
    files: str | None = None  # A table's columns of paths: "image=file_name,mask=mask_file".
    span: str | None = None  # A video table's columns of seconds: "start,end", or "false".
    benchmark: str | None = None  # The benchmark of a STEP tree.
    unpaired: str = "error"
    clip: int | None = None  # How many frames a clip has, if the user asked for clips.
    default_clip: int | None = None  # The same for video files, if the user did not.

    @property
    def selective_flags(self) -> list[str]:
        """The flags that were given and that only some kinds take. See `Kind.flags`."""
        names = [
            name
            for name in ("schema", "images", "metadata", "files", "span")
            if getattr(self, name)
        ]
        return [*names, "masks"] if self.has_mask_folder else names

    @property
    def has_mask_folder(self) -> bool:
        return self.masks not in (None, "true", "false")

    @property
    def draws_object_masks(self) -> bool:
        return self.masks not in (None, "false")


@dataclasses.dataclass(frozen=True)
class DatasetPath:
    """A file, pattern or folder to open. Every kind looks at the same listing of it."""

    path: str
    hints: Hints = dataclasses.field(default_factory=Hints)
    split: splits.SplitNames = None

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.path)

    @functools.cached_property
    def files(self) -> list[str]:
        """The relative paths of the folder's files, or if it is no folder, just its own name.

        They are all the files directly in the folder, and those of a sample of the folders below.
        """
        if not self.is_folder:
            return [os.path.basename(self.path)]
        return storage.below(self.path, breadth=_MAX_FOLDERS_SAMPLED)

    @functools.cached_property
    def top_files(self) -> list[str]:
        """Those of `files` that are in no subfolder."""
        return [name for name in self.files if "/" not in name]

    @functools.cached_property
    def subfolders(self) -> list[str]:
        """The names of all the folders directly in the folder."""
        return storage.subfolders(self.path) if self.is_folder else []

    @functools.cached_property
    def is_json_table(self) -> bool:
        """Whether it is a JSON file of rows, or a pattern whose first file is one."""
        if self.is_folder or not self.files_ending(".json"):
            return False
        start = storage.start_of(storage.expand([self.path], lambda name: True)[0])
        return start.lstrip().startswith("[") or starts_as_json_rows(start)

    def files_ending(self, *endings: str) -> list[str]:
        """Returns those of `files` that have one of these lowercase endings, in any case."""
        return [name for name in self.files if name.lower().endswith(endings)]

    def join(self, name: str) -> str:
        """Returns the whole path of one of `files` or `subfolders`."""
        return storage.join(self.path, name) if self.is_folder else self.path

    def with_hints(self, hints: Hints) -> "DatasetPath":
        """Returns the same path and split with other hints."""
        return dataclasses.replace(self, hints=hints)


def starts_as_json_rows(text: str) -> bool:
    """Returns whether the start of a file is that of a list of JSON objects, or of JSON Lines."""
    return bool(_JSON_ROWS.match(text))
