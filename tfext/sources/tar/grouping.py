"""Which members of a tar file make a record, and which field each is."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext.sources.folder import is_picture
from tfext.sources.index import Index

_MEMBER = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<end>[^/]*)$"  # A key ends at its name's first dot.
_STRAY = r"(?i)(^|/)(__macosx/|@eadir/|thumbs\.db$|desktop\.ini$)|^__[^/]*__(/|$)"
_FIELDS = {"txt": "text", "text": "text", "cls": "label"}


class Grouped(NamedTuple):
    keys: np.ndarray
    members: dict[str, np.ndarray]  # By field, each record's member, or -1.


def grouped(index: Index) -> Grouped:
    data, bounds = index.arrays["names"], index.arrays["name_bounds"]
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    names = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    parts = pc.extract_regex(names, _MEMBER)
    is_kept = pc.and_not(parts.is_valid(), pc.match_substring_regex(names, _STRAY))
    members, (keys, ends) = np.flatnonzero(is_kept), parts.filter(is_kept).flatten()
    is_first = np.r_[True, np.asarray(pc.not_equal(keys[1:], keys[:-1]))][: len(keys)]
    keys, records, ends = keys.filter(is_first), np.cumsum(is_first) - 1, ends.dictionary_encode()

    spellings = [end.decode(errors="replace").lower() for end in ends.dictionary.to_pylist()]
    found: dict[str, np.ndarray] = {}
    for code in sorted(range(len(spellings)), key=lambda c: not spellings[c].startswith("jp")):
        own, end = np.flatnonzero(np.asarray(ends.indices) == code), spellings[code]
        is_photo = is_picture(f".{end}") and not re.search(r"\.", end)
        for field in ["image"] * is_photo + [_FIELDS.get(end, end)]:
            if not len(own):
                break
            column = found.setdefault(field, np.full(len(keys), -1))
            is_free = column[records[own]] < 0
            column[records[own[is_free]]] = members[own[is_free]]
            own = own[column[records[own]] != members[own]]
        if len(own):
            key = keys[records[own[0]]].as_py().decode(errors="replace")
            raise ValueError(f'{index.path}: {key} has two files for "{field}".')
    return Grouped(np.asarray(keys), found)
