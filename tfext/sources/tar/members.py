"""Scans a tar file for its index."""

import array
import json
import os
import re
import tarfile
from typing import Any

import numpy as np

from tfext import storage
from tfext.common.cache import Arrays
from tfext.kernels.ranges import CHECKED_CONTENT
from tfext.kernels.stock.reader import checksum
from tfext.sources.index import Format, Index

MAX_MEMBER_BYTES = 2**31 - 1
MAX_HEADER_BYTES = 2**16  # With its long name and attributes.
NO_NUMBER = np.iinfo(np.int64).min
SAMPLES = 32  # So many JSON and .npy members of a file show their types.
_SAMPLE_BYTES = 2**18
_NUMBER = re.compile(rb"\s*(-?\d{1,18})\s*")


def scan(path: str, stamp: storage.Stamp) -> Arrays:
    """Each file's name, its (start, length, head, check), and the number in it if it is a label."""
    start = storage.open_file(path, stamp, tarfile.BLOCKSIZE).read(tarfile.BLOCKSIZE)
    packing = "" if start[257:262] == b"ustar" else storage.packing_of(start)
    stream = storage.open_unpacked(path, stamp, packing)
    names, rows, links = list[bytes](), array.array("q"), dict[int, str]()
    sampled: dict[int, str] = {}
    try:
        with tarfile.open(fileobj=stream, mode="r:", tarinfo=_Header) as archive:
            for member in iter(archive.next, None):
                vars(archive)["members"].clear()  # It would keep a kilobyte for each.
                if member.islnk() or member.issym():
                    above = os.path.dirname(member.name) * member.issym()
                    links[len(names)] = os.path.normpath(os.path.join(above, member.linkname))
                if member.isreg() or len(names) in links:
                    names.append(os.fsencode(member.name))
                    row, start = _row(path, member, stream)
                    rows.extend(row)
                    if len(sampled) < SAMPLES and sum(map(len, sampled.values())) < _SAMPLE_BYTES:
                        sampled |= {len(names) - 1: each for each in _sample(member, start, stream)}
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops quietly.
                raise tarfile.ReadError(f"there is no header or end at byte {archive.offset:,}")
    except tarfile.TarError as error:
        raise ValueError(f"{path}: not a tar file, or a truncated one ({error}).") from None
    table = np.frombuffer(rows, np.int64).reshape(-1, 5)[_link_targets(path, names, links)]
    return {
        "packing": np.array(packing),
        "names": np.frombuffer(b"".join(names), np.uint8),
        "name_bounds": np.cumsum([0, *map(len, names)]),
        "places": table[:, :4],
        "numbers": table[:, 4],
        "samples": np.array(json.dumps(sampled).encode()),
    }


TAR = Format("tar 1", scan)


def samples(index: Index) -> list[tuple[int, bytes]]:
    """Members by number, each with its content or at least its header."""
    found = json.loads(index.arrays["samples"].item())
    return [(int(member), content.encode("latin-1")) for member, content in found.items()]


def _sample(member: tarfile.TarInfo, start: bytes, stream: Any) -> list[str]:
    """The stream stands after the member's `start`."""
    name = member.name.lower()
    if member.isreg() and name.endswith(".json") and member.size <= 16 * _SAMPLE_BYTES:
        return [(start + stream.read(member.size - len(start))).decode("latin-1")]
    return [start.decode("latin-1")] * name.endswith(".npy")


class _Header(tarfile.TarInfo):
    """tarfile reads a long name whole, however long it is said to be."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        start = archive.fileobj.tell()
        block = archive.fileobj.read(tarfile.BLOCKSIZE)
        archive.fileobj.seek(start)
        is_long = block[156:157] in (b"L", b"K", b"x", b"g", b"X")
        if is_long and (
            block[124] > 127 or int(block[124:136].strip(b" \0") or b"0", 8) > MAX_HEADER_BYTES
        ):
            raise tarfile.ReadError(
                f"a header has more than the limit of {MAX_HEADER_BYTES:,} bytes"
            )
        return super().fromtarfile(archive)


def _row(path: str, member: tarfile.TarInfo, stream: Any) -> tuple[list[int], bytes]:
    if member.size > MAX_MEMBER_BYTES:
        raise ValueError(
            f"{path}: {member.name} has {member.size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}."
        )
    if member.issparse():
        raise ValueError(f"{path}: {member.name} is stored sparse. Pack it without --sparse.")
    head, size = member.offset_data - member.offset, member.size * member.isreg()
    stream.seek(member.offset)
    first = stream.read(head + min(size, CHECKED_CONTENT))
    number = _NUMBER.fullmatch(first, head) if size <= CHECKED_CONTENT else None
    label = int(number[1]) if number else NO_NUMBER
    return [member.offset, head + size, head, checksum(first), label], first[head:]


def _link_targets(path: str, names: list[bytes], links: dict[int, str]) -> np.ndarray:
    """For each member, the one that holds its bytes."""
    targets = np.arange(len(names))
    places = {os.path.normpath(os.fsdecode(n)): i for i, n in enumerate(names)} if links else {}
    for link in links:
        seen = set()
        while (target := targets[link]) in links and target not in seen:
            seen.add(target)
            targets[link] = places.get(links[target], target)
        if target in links:
            name, wanted = os.fsdecode(names[link]), links[link]
            raise ValueError(f"{path}: {name} is a link to {wanted}, which is no file in it.")
    return targets
