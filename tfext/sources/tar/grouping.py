"""Which members of tar files make a record, and which field each is."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext.sources.image_formats import is_image, names_a_map
from tfext.sources.index import Index

_FIRST_DOT = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<end>[^/]*)$"
_LAST_DOT = r"(?s)^(?P<key>(?:.*/)?[^./][^/]*)\.(?P<end>[^./]*)$"
_STRAY = r"(?i)(^|/)(__macosx/|@eadir/|thumbs\.db$|desktop\.ini$)|^__[^/]*__(/|$)"
_NOTE = r"(?i)(^|/)(readme|licen[cs]e|notice|changelog|citation|metadata|sha\d*sums)$"
_KINDS = {"txt": "text", "text": "text", "cls": "label", "json": "json", "npy": "npy"}
_MAX_ENDS = 64


class Grouped(NamedTuple):
    keys: np.ndarray
    members: dict[str, np.ndarray]  # By ending and then by field: each record's member, or -1.


def kind_of(end: str) -> str:
    """By the last extension, as in WebDataset."""
    return "image" if is_image(f".{end}") else _KINDS.get(end.rpartition(".")[2], "bytes")


def grouped(
    indexes: Sequence[Index], named: Mapping[str, str]
) -> tuple[list[Grouped], dict[str, str]]:
    """Each file's records, and the kind of each field. `named` gives some endings their fields.

    WebDataset's rule goes first. If it gives no whole records, members may lie in any order, and
    then a key may have dots.
    """
    outcomes: list[Any] = []
    dots_name_fields = False
    for pattern, anywhere in [(_FIRST_DOT, False), (_FIRST_DOT, True), (_LAST_DOT, True)]:
        if pattern == _LAST_DOT and dots_name_fields:
            break
        try:
            groups = [_by_ending(index, pattern, anywhere) for index in indexes]
            ends = {end for group in groups for end in group.members}
            _require_few(ends, indexes[0].path)
            dots_name_fields = any(map(_has_dotted_fields, groups))
            fields = _fields(ends, named, indexes[0].path)
            groups = [_by_field(g, fields, index.path) for g, index in zip(groups, indexes)]
        except ValueError as error:
            outcomes.append((np.inf, error))
            continue
        kinds = {field: kind_of(end) for end, field in fields.items()}
        present = sum(int((each >= 0).sum()) for group in groups for each in group.members.values())
        lacking = sum(len(group.keys) for group in groups) * len(kinds) - present
        outcomes.append((lacking, (groups, kinds)))
        if not lacking:
            break
    best = min(outcomes, key=lambda outcome: outcome[0])[1]
    if isinstance(best, ValueError):
        raise best
    return best


def _by_ending(index: Index, pattern: str, anywhere: bool) -> Grouped:
    data, bounds = index.arrays["names"], index.arrays["name_bounds"]
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    names = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    parts = pc.extract_regex(names, pattern)
    is_kept = np.array(pc.and_not(parts.is_valid(), pc.match_substring_regex(names, _STRAY)))
    keys = parts.field("key")
    notes = np.flatnonzero(
        is_kept & np.asarray(pc.match_substring_regex(keys, _NOTE).fill_null(False))
    )
    counts = collections.Counter(own := keys.take(notes).to_pylist())
    ends = parts.field("end").take(notes).to_pylist()
    lone = [
        counts[key] == 1 and kind_of(end.decode(errors="replace")) != "image"
        for key, end in zip(own, ends)
    ]
    is_kept[notes[np.array(lone, bool)]] = False
    members, (keys, ends) = np.flatnonzero(is_kept), parts.filter(is_kept).flatten()
    if anywhere:
        coded = keys.dictionary_encode()
        keys, records = coded.dictionary, np.asarray(coded.indices)
        if index.packing and np.any(np.diff(records) < 0):
            raise ValueError(f"{index.path}: a record's files lie apart. Unpack it, or sort them.")
    else:
        is_first = np.r_[True, np.asarray(pc.not_equal(keys[1:], keys[:-1]))][: len(keys)]
        keys, records = keys.filter(is_first), np.cumsum(is_first) - 1

    ends, found = ends.dictionary_encode(), dict[str, np.ndarray]()
    _require_few(spellings := ends.dictionary.to_pylist(), index.path)
    for code, end in enumerate(each.decode(errors="replace").lower() for each in spellings):
        own = np.flatnonzero(np.asarray(ends.indices) == code)
        column = found.setdefault(end, np.full(len(keys), -1))
        earlier, column[records[own]] = column[records[own]], members[own]
        for twice in records[own][(earlier >= 0) | (column[records[own]] != members[own])]:
            key = keys[twice].as_py().decode(errors="replace")
            raise ValueError(f"{index.path}: {key}.{end} comes twice.")
    return Grouped(np.asarray(keys), found)


def _has_dotted_fields(group: Grouped) -> bool:
    """Whether an ending such as seg.png is that of most records, or lies beside a plain one."""
    dotted = [each >= 0 for end, each in group.members.items() if "." in end]
    plain = [each >= 0 for end, each in group.members.items() if "." not in end]
    is_usual = any(each.mean() > 0.5 for each in dotted)
    return is_usual or bool(np.any(np.any(dotted, axis=0) & np.any(plain, axis=0)))


def _require_few(ends: Collection[Any], path: str) -> None:
    if len(ends) > _MAX_ENDS:
        raise ValueError(f"{path}: its files have over {_MAX_ENDS} endings, each a field.")


def _fields(ends: Collection[str], named: Mapping[str, str], path: str) -> dict[str, str]:
    """By ending. A kind's name goes to its bare extension, or else to its only ending."""
    fields = {end: end for end in ends}
    for kind in {"image", "text", "label"} - {*named.values()}:
        own = [end for end in ends if kind_of(end) == kind and end not in named]
        stems = {end.rpartition(".")[0] for end in own if kind != "image" or not names_a_map(end)}
        stems = (stems & {""}) or (stems & {kind}) or stems
        if kind == "image" and len(stems) > 1 and not any(map(is_image, map(".{}".format, named))):
            raise ValueError(_two_could_be(path, kind, sorted(own)))
        fields |= {end: kind for end in own if stems == {end.rpartition(".")[0]}}
    return fields | {end: field for end, field in named.items() if end in ends}


def _by_field(group: Grouped, fields: Mapping[str, str], path: str) -> Grouped:
    """Records may differ in their image's format."""
    merged: dict[str, np.ndarray] = {}
    for end, members in group.members.items():
        earlier = merged.get(fields[end], np.full(len(members), -1))
        if np.any((earlier >= 0) & (members >= 0)):
            ends = sorted(other for other in group.members if fields[other] == fields[end])
            raise ValueError(_two_could_be(path, fields[end], ends))
        merged[fields[end]] = np.maximum(earlier, members)
    return Grouped(group.keys, merged)


def _two_could_be(path: str, field: str, ends: Sequence[str]) -> str:
    return (
        f'{path}: each of .{", .".join(ends)} could be "{field}". Say which is which, as in '
        f'fields={{"{field}": "{ends[-1]}", "mask": "{ends[0]}"}}.'
    )
