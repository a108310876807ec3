"""Scans a tar file to build its index, and checks a stored index against the file's end."""

import array
import dataclasses
import functools
import json
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from typing import IO, Self

import numpy as np

from tfext import storage
from tfext.common.cache import Arrays
from tfext.kernels.ranges import CHECKED_CONTENT
from tfext.kernels.stock.reader import checksum
from tfext.sources.index import Format, Index
from tfext.storage.reading import BLOCK

MAX_MEMBER_BYTES = 2**31 - 1
MAX_HEADER_BYTES = 2**16  # For a long name or extended attributes.
NOT_AN_INTEGER = np.iinfo(np.int64).min

# The index keeps the first .json and .npy members of a file, from which their types are inferred.
SAMPLES_PER_FILE = 32
_ENOUGH_SAMPLE_BYTES = 2**18
_MAX_JSON_SAMPLE_BYTES = 2**22

# From so many shards on, fetching only their headers side by side is faster than a download.
MIN_SKIMMED_SHARDS = 16
_SKIMS_IN_FLIGHT = 256

_INTEGER = re.compile(rb"\s*(-?\d{1,18})\s*")
_OCTAL_FIELD = re.compile(rb" *([0-7]*) *(\0.*)?", re.DOTALL)

_END_MARKER_BYTES = 2 * tarfile.BLOCKSIZE
_CHECKED_END_BYTES = 4096  # Of a compressed file. They hold the checksum of its content.
_END_BUFFER_BYTES = 2**16  # One read of this size takes in a small last member and the padding.

# Where some fields lie in a tar header.
_SIZE_FIELD = slice(124, 136)
_TYPE_FIELD = slice(156, 157)
_MAGIC_FIELD = slice(257, 262)
_EXTENDED_HEADER_TYPES = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)


def find_indexes(paths: Sequence[str]) -> list[Index]:
    """Returns the index of each shard, and scans those that have none.

    Nobody can add an index to another's repository on the hub, which may hold terabytes. So many
    shards there are skimmed: each record costs a small request, and its image is not downloaded.
    """
    if len(paths) < MIN_SKIMMED_SHARDS or not all(map(storage.is_hub, paths)):
        return TAR.indexes(paths)
    skimmed = dataclasses.replace(TAR, scan=functools.partial(scan, skim=True))
    return storage.overlapped(skimmed.index, paths, _SKIMS_IN_FLIGHT)


def scan(path: str, stamp: storage.Stamp, skim: bool = False) -> Arrays:
    """Reads the headers of a tar file, and returns the arrays of its index.

    Only regular files and links count as members. A link gets the entries of its target. With
    `skim`, a file that is not compressed is read in small requests, which skip large members.

    Returns:
      packing: The compression, or "" for none.
      names: The bytes of all the members' names, end to end.
      name_bounds: Where each name starts in `names`, and where the last ends.
      places: For each member, its offset, its length with the header, the header's length, and a
        checksum of the header and the first bytes of the content.
      numbers: For each member, the integer that is its content, as in a .cls file, or else
        `NOT_AN_INTEGER`.
      samples: JSON that `read_samples` parses.
      end_checksum: Only for a compressed file: a checksum of its last bytes, as they are stored.
    """
    first_block = storage.open_file(path, stamp, tarfile.BLOCKSIZE).read(tarfile.BLOCKSIZE)
    is_plain = first_block[_MAGIC_FIELD] == b"ustar"
    packing = "" if is_plain else storage.packing_of(first_block)
    if skim and not packing:
        stream = storage.open_for_skimming(path, stamp)
    else:
        stream = storage.open_unpacked(path, stamp, packing)

    builder = _IndexBuilder(path, stream)
    for member in _walk(path, stream, is_compressed=bool(packing)):
        builder.add(member)
    arrays = {"packing": np.array(packing), **builder.to_arrays()}
    if packing:
        arrays["end_checksum"] = np.array(_checksum_end(path, stamp))
    return arrays


def fits_end(index: Index) -> bool:
    """Returns whether the file's last members are those of its index, and only padding follows.

    A tar file is padded, so members can be added or removed while its size stays the same.
    """
    if index.packing:  # Its last member cannot be reached without decompressing all the others.
        return int(index.arrays.get("end_checksum", -1)) == _checksum_end(index.path, index.stamp)
    places = index.arrays["places"]
    if not len(places):
        return False
    offset, _, header_size, expected_checksum = places[places[:, 0].argmax()].tolist()

    stream = storage.open_file(index.path, index.stamp, _END_BUFFER_BYTES)
    stream.seek(offset)
    start = stream.read(header_size + CHECKED_CONTENT)
    stream.seek(offset)
    try:
        # Links may follow the last member that has content.
        last_members = list(_walk(index.path, stream, is_compressed=False))
    except ValueError:
        return False
    bounds = index.arrays["name_bounds"]
    if not 0 < len(last_members) < len(bounds):
        return False
    indexed_names = index.arrays["names"][bounds[-1 - len(last_members)] :].tobytes()
    names = b"".join(os.fsencode(member.name) for member in last_members)
    checked = start[: header_size + last_members[0].size]
    return names == indexed_names and checksum(checked) == expected_checksum


TAR = Format("tar 1", scan, fits_end, cache_suffix=", end checked")


def read_samples(index: Index) -> list[tuple[int, bytes]]:
    """Returns the number and bytes of each sampled member. Of a .npy, only the start is kept."""
    samples = json.loads(index.arrays["samples"].item())
    return [(int(member), content.encode("latin-1")) for member, content in samples.items()]


def _checksum_end(path: str, stamp: storage.Stamp) -> int:
    length = min(stamp.size, _CHECKED_END_BYTES)
    return checksum(storage.read(path, stamp.size - length, length, stamp))


def _walk(path: str, stream: IO[bytes], is_compressed: bool) -> Iterator[tarfile.TarInfo]:
    """Yields the files and links from the stream's position on, and then checks the file's end."""
    try:
        with tarfile.open(fileobj=stream, mode="r:", tarinfo=_BoundedTarInfo) as archive:
            for member in iter(archive.next, None):
                # tarfile keeps every member that it has seen, at a kilobyte each.
                archive.members.clear()  # type: ignore[attr-defined]
                if member.size < 0:
                    raise tarfile.ReadError(f"{member.name} has a negative size")
                if member.isreg() or member.islnk() or member.issym():
                    yield member
            # tarfile takes a truncated file for a complete one, so look for the end marker.
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"there is no header or end at byte {archive.offset:,}")
    except tarfile.TarError as error:
        raise ValueError(f"{path}: not a tar file, or a truncated one ({error}).") from None
    _require_only_padding(path, stream, archive.offset, is_compressed)


def _require_only_padding(path: str, stream: IO[bytes], end: int, is_compressed: bool) -> None:
    """Reads what follows the end marker, which starts at `end`. Raises if it may hide members.

    Reading a compressed file to its end also makes the decompressor compare its checksum.
    """
    while block := stream.read(BLOCK):
        if block.count(0) != len(block):
            raise ValueError(
                f"{path}: the archive ends at byte {end:,}, but more data follows. If it is "
                "several tar files joined with cat, give them separately, or join them with "
                "`tar --concatenate`. Otherwise it is damaged there: copy it again."
            )
    size = stream.tell()
    padding = size - end - _END_MARKER_BYTES
    # tar pads to a multiple of its record size: by default 10,240 bytes, or with -b a power of two.
    is_padding = padding < tarfile.RECORDSIZE or size % 2 ** padding.bit_length() == 0
    if not is_padding and not is_compressed:
        raise ValueError(
            f"{path}: from byte {end:,} on it holds only zeros, {size - end:,} of them, as an "
            "unfinished download does. Download it again. If it is whole, remove the zeros with "
            f"`truncate -s {end + _END_MARKER_BYTES}`."
        )


class _BoundedTarInfo(tarfile.TarInfo):
    """Refuses a huge extended header, which tarfile would read into memory whole."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        offset = archive.fileobj.tell()
        block = archive.fileobj.read(tarfile.BLOCKSIZE)
        archive.fileobj.seek(offset)
        if block[_TYPE_FIELD] in _EXTENDED_HEADER_TYPES:
            size = _OCTAL_FIELD.fullmatch(block[_SIZE_FIELD])
            is_binary = block[_SIZE_FIELD][0] >= 0x80  # The form for sizes too large for octal.
            if not size and not is_binary:
                raise tarfile.ReadError(f"the header at byte {offset:,} has an invalid size")
            if not size or int(size[1] or b"0", 8) > MAX_HEADER_BYTES:
                raise tarfile.ReadError(
                    f"a header has more than the limit of {MAX_HEADER_BYTES:,} bytes"
                )
        return super().fromtarfile(archive)


class _IndexBuilder:
    """Collects the index of one tar file, a member at a time."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self._path = path
        self._stream = stream
        self._names: list[bytes] = []
        # A list of Python ints would take several times the memory.
        self._ranges = array.array("q")
        self._integers = array.array("q")
        self._link_targets: dict[int, str] = {}  # By the link's member number.
        self._samples: dict[int, str] = {}  # By member number. Latin-1 lets JSON hold any bytes.

    def add(self, member: tarfile.TarInfo) -> None:
        """Adds the file or link whose header tarfile has just read."""
        number = len(self._names)
        if member.islnk() or member.issym():
            # A symbolic link is relative to its folder, and a hard link to the archive's root.
            folder = os.path.dirname(member.name) if member.issym() else ""
            self._link_targets[number] = os.path.normpath(os.path.join(folder, member.linkname))
        self._require_readable(member)

        header_size = member.offset_data - member.offset
        content_size = member.size if member.isreg() else 0
        self._stream.seek(member.offset)
        checked = self._stream.read(header_size + min(content_size, CHECKED_CONTENT))
        self._names.append(os.fsencode(member.name))
        self._ranges.extend(
            [member.offset, header_size + content_size, header_size, checksum(checked)]
        )

        is_whole = content_size <= CHECKED_CONTENT
        match = _INTEGER.fullmatch(checked, header_size) if is_whole else None
        self._integers.append(int(match[1]) if match else NOT_AN_INTEGER)
        if self._needs_samples():
            self._add_sample(number, member, checked[header_size:])

    def to_arrays(self) -> Arrays:
        """Returns the arrays that `scan` describes, except for "packing"."""
        targets = self._resolve_links()
        return {
            "names": np.frombuffer(b"".join(self._names), np.uint8),
            "name_bounds": np.cumsum([0, *map(len, self._names)]),
            "places": np.frombuffer(self._ranges, np.int64).reshape(-1, 4)[targets],
            "numbers": np.frombuffer(self._integers, np.int64)[targets],
            "samples": np.array(json.dumps(self._samples).encode()),
        }

    def _require_readable(self, member: tarfile.TarInfo) -> None:
        if member.size > MAX_MEMBER_BYTES:
            raise ValueError(
                f"{self._path}: {member.name} has {member.size:,} bytes; the limit is "
                f"{MAX_MEMBER_BYTES:,}."
            )
        if member.issparse():
            raise ValueError(
                f"{self._path}: {member.name} is stored sparse. Pack it without --sparse."
            )

    def _needs_samples(self) -> bool:
        return (
            len(self._samples) < SAMPLES_PER_FILE
            and sum(map(len, self._samples.values())) < _ENOUGH_SAMPLE_BYTES
        )

    def _add_sample(self, number: int, member: tarfile.TarInfo, first_bytes: bytes) -> None:
        """Keeps a .json whole, and of a .npy the `first_bytes`, which have just been read."""
        name = member.name.lower()
        if name.endswith(".json") and member.isreg() and member.size <= _MAX_JSON_SAMPLE_BYTES:
            content = first_bytes + self._stream.read(member.size - len(first_bytes))
            self._samples[number] = content.decode("latin-1")
        elif name.endswith(".npy"):
            self._samples[number] = first_bytes.decode("latin-1")

    def _resolve_links(self) -> np.ndarray:
        """Returns, for each member, the number of the member that holds its bytes."""
        targets = np.arange(len(self._names))
        if not self._link_targets:
            return targets
        numbers_by_name = {
            os.path.normpath(os.fsdecode(name)): number for number, name in enumerate(self._names)
        }
        for link, target_name in self._link_targets.items():
            target = link
            visited = set()
            while target in self._link_targets and target not in visited:
                visited.add(target)
                target = numbers_by_name.get(self._link_targets[target], target)
            if target in self._link_targets:  # The chain is broken, or is a loop.
                raise ValueError(
                    f"{self._path}: {os.fsdecode(self._names[link])} is a link to {target_name}, "
                    "which is no file in it."
                )
            targets[link] = target
        return targets
