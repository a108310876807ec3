"""Scans a TFRecord file for its index.

A record is its length (8 bytes), that length's checksum (4), the payload, and its checksum (4).
"""

import array
import itertools
import struct
from typing import IO

import numpy as np

from tfext import storage
from tfext.common.cache import Arrays
from tfext.kernels.stock.reader import checksum
from tfext.sources.index import Format
from tfext.sources.tfrecord import sample
from tfext.storage.reading import BLOCK

MAX_RECORD_BYTES = 2**31 - 1  # No protocol buffer is longer.
HEADER, _FOOTER = 12, 4
_SAMPLE_RECORDS, _SAMPLE_BYTES = 256, 2**21
_LENGTH = struct.Struct("<Q")


def scan(path: str, stamp: storage.Stamp) -> Arrays:
    """`offsets` of the records and of their end, their `checks`, and the first ones' `sample`."""
    packing = _packing(path, storage.open_file(path, stamp, HEADER).read(HEADER))
    offsets, checks = _walk(path, storage.open_unpacked(path, stamp, packing, HEADER))
    count = min(len(checks), _SAMPLE_RECORDS, int(np.searchsorted(offsets, _SAMPLE_BYTES)) + 1)
    head = storage.open_unpacked(path, stamp, packing, HEADER).read(int(offsets[count]))
    payloads = (head[a + HEADER : b - _FOOTER] for a, b in itertools.pairwise(offsets[: count + 1]))
    sound = [payload for payload, check in zip(payloads, checks) if checksum(payload) == check]
    described = np.array(sample.described(sound))
    return {"packing": np.array(packing), "offsets": offsets, "checks": checks, "sample": described}


TFRECORD = Format("tfrecord 1", scan)


def _packing(path: str, start: bytes) -> str:
    # A plain file's first length may look like a magic number, so its checksum decides.
    if not start or start[8:] == struct.pack("<I", checksum(start[:8])):
        return ""
    if packing := storage.packing_of(start):
        return packing
    raise ValueError(f"{path}: not a TFRecord file, or the length header of record 0 is damaged.")


def _walk(path: str, stream: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Each block starts with the footer of the record before, or at first with a stand-in."""
    offsets, checks = array.array("q"), array.array("I")
    base, block, block_size = -_FOOTER, bytes(_FOOTER), BLOCK
    while more := stream.read(block_size):
        block += more
        starts, at, last = [], _FOOTER, len(block) - HEADER
        while at <= last:
            starts.append(at)
            at += _LENGTH.unpack_from(block, at)[0] + HEADER + _FOOTER
        places = np.array(starts, np.int64)
        joints = np.frombuffer(block, np.uint8)[places[:, None] + np.arange(-_FOOTER, HEADER)]
        if (damaged := np.flatnonzero(~_are_headers(joints[:, _FOOTER:]))).size:
            record = len(offsets) + damaged[0]
            problem = f"the length header of record {record} is damaged"
            raise ValueError(f"{path}: {problem if record else 'not a TFRecord file'}.")
        offsets.frombytes((places + base).tobytes())
        checks.frombytes(joints[:, :_FOOTER].tobytes())

        length = at - starts[-1] - HEADER - _FOOTER if starts else 0
        if length > MAX_RECORD_BYTES:
            raise ValueError(
                f"{path}: record {len(offsets) - 1} declares {length:,} bytes, but the limit is "
                f"{MAX_RECORD_BYTES:,}."
            )
        base += at - _FOOTER
        if at - _FOOTER > len(block):
            stream.seek(base)
        block = block[at - _FOOTER :]
        block_size = HEADER + _FOOTER if length > BLOCK // 2 else BLOCK  # Step over large records.
    if len(block) != _FOOTER:
        record = len(offsets) - (len(block) < _FOOTER)
        raise ValueError(f"{path}: the file is truncated, within record {record}.")
    offsets.append(base + _FOOTER)
    checks.frombytes(block)
    return np.frombuffer(offsets, np.int64), np.frombuffer(checks, "<u4")[1:]


def _are_headers(headers: np.ndarray) -> np.ndarray:
    """Records have few different lengths, so each checksum is worked out once."""
    lengths, places = np.unique(headers[:, :8].copy().view("<u8")[:, 0], return_inverse=True)
    sums = np.array([checksum(_LENGTH.pack(length)) for length in lengths.tolist()], np.uint32)
    return sums[places] == headers[:, 8:].copy().view("<u4")[:, 0]
