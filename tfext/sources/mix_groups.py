"""Joins those sources of a `Mix` that one piece of graph can read.

Each source that is read on its own adds to the graph, and so to the start-up time, and reads only
its own few records of each chunk. Two hundred folders that are joined cost what one folder does.
"""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tfext.sources import listed
from tfext.sources.folder import Folder
from tfext.sources.listed import Listed
from tfext.sources.source import Source, Subset

# The methods that these classes define use nothing of a record but its row in the table.
_TABLE_READERS = (Listed, Folder)
_READING_METHODS = ("__len__", "read", "example", "name", "paths")


class SourceGroup(NamedTuple):
    source: Source  # It has the records of all the members, one member after another.
    members: list[int]  # Their positions among the sources of the mix.


def group_sources(sources: Sequence[Source]) -> list[SourceGroup]:
    """Returns groups that together have each source once, in the order of their first members.

    Lists of files that have the same fields and are read by the same code form a group, sliced or
    not. So do the slices of any one source. Every other source is a group of its own.
    """
    members_by_key = collections.defaultdict(list)
    for position, source in enumerate(sources):
        members_by_key[_group_key(source, position)].append(position)
    return [
        SourceGroup(_concatenate([sources[position] for position in members]), members)
        for members in members_by_key.values()
    ]


def _group_key(source: Source, position: int) -> Hashable:
    base = _base(source)
    if isinstance(base, Listed) and _reads_only_its_table(base):
        layout = listed.table_layout(base)
        if layout is not None:
            return type(base), layout, tuple(base.facts.labels)
    if base is not source:
        return "slices", id(base)
    return "alone", position


def _reads_only_its_table(source: Listed) -> bool:
    if isinstance(source, Folder) and source._arrays:  # noqa: SLF001
        return False  # Each folder of arrays parses them to a type and shape of its own.
    return all(
        any(getattr(type(source), name) is getattr(reader, name) for reader in _TABLE_READERS)
        for name in _READING_METHODS
    )


def _concatenate(sources: Sequence[Source]) -> Source:
    """Returns one source with the records of several that have the same group key."""
    if len(sources) == 1:
        return sources[0]
    bases = {id(base): base for base in map(_base, sources)}
    if len(bases) == 1:
        (whole,) = bases.values()
    else:
        whole = listed.concatenate([base for base in bases.values() if isinstance(base, Listed)])
    if list(bases) == list(map(id, sources)):  # None is a slice, and none comes twice.
        return whole
    starts = dict(zip(bases, np.cumsum([0, *map(len, bases.values())])))
    records = [starts[id(_base(source))] + _records_in_base(source) for source in sources]
    return Subset(whole, np.concatenate(records))


def _base(source: Source) -> Source:
    """Returns the source that a slice, or a slice of a slice, was taken from."""
    return _base(source.source) if type(source) is Subset else source


def _records_in_base(source: Source) -> np.ndarray:
    if type(source) is Subset:
        return _records_in_base(source.source)[source.records.numpy()]
    return np.arange(len(source))
