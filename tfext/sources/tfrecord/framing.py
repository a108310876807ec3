"""Scans a TFRecord file for its index, and writes records in its framing.

A record is a header, the payload and a footer. The header is the payload's length (8 bytes) and
that length's checksum (4). The footer is the payload's checksum (4).
"""

import array
import itertools
import struct
from collections.abc import Iterable
from typing import IO

import numpy as np

from tfext import storage
from tfext.common.cache import Arrays
from tfext.kernels.stock.reader import checksum
from tfext.sources.index import Format
from tfext.sources.tfrecord import sample
from tfext.storage.reading import BLOCK

MAX_RECORD_BYTES = 2**31 - 1  # No protocol buffer is longer.
HEADER_BYTES = 12
_FOOTER_BYTES = 4
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_SAMPLE_RECORDS = 256
_SAMPLE_BYTES = 2**21


def scan(path: str, stamp: storage.Stamp) -> Arrays:
    """Returns the arrays of a file's index, or raises ValueError if its framing is damaged.

    packing: The file's compression, or "" for none.
    offsets: Where each record starts, and last where the file ends, once it is decompressed.
    checks: The checksum that is stored with each payload.
    sample: What the first records show of the features, as JSON.
    """
    packing = _detect_compression(path, stamp)
    offsets, checks = _walk(path, storage.open_unpacked(path, stamp, packing, HEADER_BYTES))
    payloads = _first_payloads(
        storage.open_unpacked(path, stamp, packing, HEADER_BYTES), offsets, checks
    )
    return {
        "packing": np.array(packing),
        "offsets": offsets,
        "checks": checks,
        "sample": np.array(sample.describe(payloads)),
    }


TFRECORD = Format("tfrecord 1", scan)


def write(payloads: Iterable[bytes], output: IO[bytes], offset: int) -> Arrays:
    """Writes records from `offset` in a file on, and returns their `offsets` and `checks`."""
    offsets, checks = array.array("q", [offset]), array.array("I")
    for payload in payloads:
        length = _LENGTH.pack(len(payload))
        checks.append(checksum(payload))
        header, footer = length + _CHECKSUM.pack(checksum(length)), _CHECKSUM.pack(checks[-1])
        offsets.append(offsets[-1] + output.write(b"".join([header, payload, footer])))
    return {"offsets": np.array(offsets, np.int64), "checks": np.array(checks, np.uint32)}


def _detect_compression(path: str, stamp: storage.Stamp) -> str:
    start = storage.open_file(path, stamp, HEADER_BYTES).read(HEADER_BYTES)
    # A plain file's first length may look like a magic number, so its checksum decides.
    length, stored_checksum = start[: _LENGTH.size], start[_LENGTH.size :]
    if not start or stored_checksum == struct.pack("<I", checksum(length)):
        return ""
    if packing := storage.packing_of(start):
        return packing
    raise ValueError(f"{path}: not a TFRecord file, or the length header of record 0 is damaged.")


def _first_payloads(stream: IO[bytes], offsets: np.ndarray, checks: np.ndarray) -> list[bytes]:
    """Returns the payloads of the first few records, without any that is corrupt."""
    count = min(len(checks), _SAMPLE_RECORDS, int(np.searchsorted(offsets, _SAMPLE_BYTES)) + 1)
    content = stream.read(int(offsets[count]))
    payloads = (
        content[start + HEADER_BYTES : end - _FOOTER_BYTES]
        for start, end in itertools.pairwise(offsets[: count + 1])
    )
    return [payload for payload, check in zip(payloads, checks) if checksum(payload) == check]


def _walk(path: str, stream: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Follows the chain of records, and returns the index's `offsets` and `checks`.

    It looks only at the joints between records: one record's footer and the next one's header. The
    buffer always starts at a joint. So that the first record has one too, a dummy footer is put
    before the file.
    """
    offsets, checks = array.array("q"), array.array("I")
    buffer = bytes(_FOOTER_BYTES)
    buffer_offset = -_FOOTER_BYTES
    read_size = BLOCK
    while more := stream.read(read_size):
        buffer += more
        starts, next_start = _record_starts(buffer)
        joint_offsets = np.arange(-_FOOTER_BYTES, HEADER_BYTES)
        joints = np.frombuffer(buffer, np.uint8)[starts[:, None] + joint_offsets]
        _require_intact_headers(path, joints[:, _FOOTER_BYTES:], first_record=len(offsets))
        offsets.frombytes((starts + buffer_offset).tobytes())
        checks.frombytes(joints[:, :_FOOTER_BYTES].tobytes())

        last_length = _LENGTH.unpack_from(buffer, starts[-1])[0] if len(starts) else 0
        if last_length > MAX_RECORD_BYTES:
            raise ValueError(
                f"{path}: record {len(offsets) - 1} declares {last_length:,} bytes, but the limit "
                f"is {MAX_RECORD_BYTES:,}."
            )
        next_joint = next_start - _FOOTER_BYTES
        buffer_offset += next_joint
        if next_joint > len(buffer):
            stream.seek(buffer_offset)
        buffer = buffer[next_joint:]
        # Among large records, reading just the joints is faster than reading everything.
        read_size = _FOOTER_BYTES + HEADER_BYTES if last_length > BLOCK // 2 else BLOCK

    # A whole file leaves exactly its last footer.
    if len(buffer) != _FOOTER_BYTES:
        record = len(offsets) - 1 if len(buffer) < _FOOTER_BYTES else len(offsets)
        raise ValueError(f"{path}: the file is truncated, within record {record}.")
    offsets.append(buffer_offset + _FOOTER_BYTES)
    checks.frombytes(buffer)
    return np.frombuffer(offsets, np.int64), np.frombuffer(checks, "<u4")[1:]


def _record_starts(buffer: bytes) -> tuple[np.ndarray, int]:
    """Returns where the records with a whole header in `buffer` start, and where the next does."""
    starts = []
    position = _FOOTER_BYTES
    last_possible = len(buffer) - HEADER_BYTES
    while position <= last_possible:
        starts.append(position)
        position += HEADER_BYTES + _LENGTH.unpack_from(buffer, position)[0] + _FOOTER_BYTES
    return np.array(starts, np.int64), position


def _require_intact_headers(path: str, headers: np.ndarray, first_record: int) -> None:
    """Raises ValueError unless each row of bytes is a length with its right checksum."""
    lengths = headers[:, : _LENGTH.size].copy().view("<u8")[:, 0]
    stored = headers[:, _LENGTH.size :].copy().view("<u4")[:, 0]
    # Records have few different lengths, so each checksum is worked out only once.
    distinct, inverse = np.unique(lengths, return_inverse=True)
    expected = np.array([checksum(_LENGTH.pack(length)) for length in distinct.tolist()], np.uint32)
    damaged = np.flatnonzero(expected[inverse] != stored)
    if damaged.size:
        record = first_record + damaged[0]
        if record == 0:
            raise ValueError(f"{path}: not a TFRecord file.")
        raise ValueError(f"{path}: the length header of record {record} is damaged.")
