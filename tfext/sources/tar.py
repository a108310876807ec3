"""WebDataset shards, read in place."""

import itertools
import os
import re
import tarfile
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from tfext.common import arguments, cache, storage
from tfext.common.cache import Arrays
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels.reader import Reader
from tfext.sources import records
from tfext.sources.folder import is_picture
from tfext.sources.listed import strings
from tfext.sources.source import Source
from tfext.sources.texts import as_texts

EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MEMBER = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")  # A key ends at its file name's first dot.
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_FIELDS = {"txt": "text", "text": "text", "cls": "label"}
_NO_LABEL = np.iinfo(np.int64).min

Path = str | os.PathLike[str]


class Tar(Source):
    """Files in a row whose names agree up to the first dot are one record.

    It gives `key`; `image` for its picture; `text` for .txt; `label` for .cls; and each other
    file's bytes under its extension. A field that a record lacks is empty.

    Args:
      files: A tar file, a pattern, a folder or a list of them. "{000..012}" is a range.
    """

    never_throws = True

    def __init__(self, files: Path | Iterable[Path]) -> None:
        names = [files] if isinstance(files, str | os.PathLike) else list(files)
        self._paths = sorted(p for name in names for p in _expand(arguments.path("files", name)))
        shards = [cache.arrays("tar1", path, _index) for path in self._paths]
        counts = [len(shard["key"]) for shard in shards]
        if not sum(counts):
            raise ValueError(f"{arguments.shown(files)}: there is no record in it.")
        self._reader = Reader(self._paths)
        self._shards = tf.constant(np.repeat(np.arange(len(shards), dtype=np.int32), counts))
        self.columns_at_hand = {"key": strings(key for shard in shards for key in shard["key"])}
        self._places: dict[str, tf.Tensor] = {}
        for field in sorted(
            {name[1:] for shard in shards for name in shard if name.startswith(".")}
        ):
            absent = _NO_LABEL if field == "label" else -1
            rows = [s.get(f".{field}", np.full((n, 2), absent)) for s, n in zip(shards, counts)]
            self._add(field, np.concatenate(rows))
        sizes = sum(float(tf.reduce_sum(places[:, 1])) for places in self._places.values())
        self.record_bytes, self.picture_specs = max(sizes / sum(counts), 1), {}

    def __len__(self) -> int:
        return len(self._shards)

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<tfext.Tar {self._paths[0]}{more}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._reader.paths, tf.gather(self._shards, records))
        return paths + ", " + tf.gather(self.columns_at_hand["key"], records)

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        rows = {key: tf.gather(column, records) for key, column in self.columns_at_hand.items()}
        if "label" in rows:
            context.require(rows["label"] != _NO_LABEL, "it has no .cls with a whole number in it.")
        for field, places in self._places.items():
            shards, stretches = tf.gather(self._shards, records), tf.gather(places, records)
            rows[field], notes = self._reader.stretches(shards, stretches, context.native)
            context.require(notes == "", notes, ".")
        if "text" in rows:
            rows["text"] = as_texts(rows["text"], "its .txt", context)
        return rows

    def _add(self, field: str, rows: np.ndarray) -> None:
        if field == "label":
            self.columns_at_hand = {**self.columns_at_hand, field: tf.constant(rows[:, 0])}
            return
        if (lacking := np.flatnonzero(rows[:, 1] < 0)).size:
            first = self.name(tf.constant(lacking[:1]))[0].numpy().decode(errors="replace")
            warnings.warn(
                f'{lacking.size:,} records, such as {first}, have no "{field}".', stacklevel=3
            )
        self._places[field] = tf.constant(np.maximum(rows, 0))


def is_tar(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def _expand(name: str) -> list[str]:
    if storage.is_folder(name):  # img2dataset keeps tables and statistics beside its shards.
        return [os.path.join(name, child) for child in storage.children(name) if is_tar(child)]
    if (span := re.search(r"\{(\d{1,9})\.\.(\d{1,9})\}", name)) and not tf.io.gfile.exists(name):
        numbers = (str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1))
        return [p for number in numbers for p in _expand(name.replace(span[0], number, 1))]
    return records.expand(name)


def _index(path: str) -> Arrays:
    """The keys, and under ".<field>" each record's (start, length). A label stands in for both."""
    keys: list[bytes] = []
    columns: dict[str, dict[int, tuple[int, int]]] = {}
    for key, group in itertools.groupby(_members(path), lambda member: member[0]):
        members = [member[1:] for member in group]
        pictures = [end for end, _ in members if is_picture(f".{end}") and "." not in end]
        photo = min(pictures, key=lambda end: not end.startswith("jp"), default=None)
        for end, place in members:
            field = "image" if end == photo else _FIELDS.get(end, end)
            if len(keys) in columns.setdefault(field, {}):
                raise ValueError(f'{path}: {key} has two files for "{field}".')
            columns[field][len(keys)] = place
        keys.append(os.fsencode(key))
    arrays = {"key": np.array(keys, "S")}
    for field, places in columns.items():
        arrays[f".{field}"] = np.full((len(keys), 2), _NO_LABEL if field == "label" else -1)
        arrays[f".{field}"][list(places)] = list(places.values())
    return arrays


def _members(path: str) -> Iterator[tuple[str, str, tuple[int, int]]]:
    with storage.open_file(path) as file:
        if file.read(6).startswith(_COMPRESSED):
            raise ValueError(
                f"{path}: a compressed tar cannot be read in place. Unpack its outer layer, as "
                "gunzip does; pictures are compressed already."
            )
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for member in iter(archive.next, None):
                    vars(archive)["members"].clear()  # It would keep a kilobyte for each.
                    match, parts = _MEMBER.fullmatch(member.name), member.name.split("/")
                    is_stray = any(storage.is_stray(part) for part in parts if part != ".")
                    if (
                        not (match and member.isreg())
                        or is_stray
                        or re.fullmatch("__.*__", parts[0])
                    ):
                        continue
                    end, place = match[2].lower(), (member.offset_data, member.size)
                    if end == "cls":
                        file.seek(member.offset_data)
                        number = re.fullmatch(
                            rb"\s*(-?\d{1,18})\s*", file.read(min(member.size, 99))
                        )
                        place = (int(number[1]) if number else _NO_LABEL, 0)
                    yield match[1], end, place
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(
                    tarfile.BLOCKSIZE
                ):  # tarfile stops quietly.
                    raise tarfile.ReadError(f"there is no header or end at byte {archive.offset:,}")
        except tarfile.TarError as error:
            raise ValueError(f"{path}: not a tar file, or a truncated one ({error}).") from None
