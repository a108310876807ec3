"""WebDataset shards, read in place."""

import os
import warnings
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.fields import Example
from tfext.kernels.ranges import Framing
from tfext.sources import index, shards
from tfext.sources.facts import Facts
from tfext.sources.listed import strings
from tfext.sources.reading import Reading
from tfext.sources.source import Source
from tfext.sources.tar import grouping
from tfext.sources.tar.members import NO_NUMBER, TAR
from tfext.sources.texts import as_texts

EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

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
        # img2dataset keeps tables and statistics beside its shards.
        self._paths = shards.expand(arguments.paths("files", files), is_tar)
        indexes = TAR.indexes(self._paths)
        groups = list(map(grouping.grouped, indexes))
        counts = [len(group.keys) for group in groups]
        if not sum(counts):
            raise ValueError(f"{shards.described(self._paths)}: there is no record in it.")
        self._files, self._names = index.files_of(indexes), strings(self._paths)
        self._shards = tf.constant(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
        self._columns = {"key": tf.constant(np.concatenate([g.keys for g in groups]), tf.string)}

        def gathered(field: str, name: str, absent: int) -> np.ndarray:
            parts = []
            for each, group in zip(indexes, groups):
                members = group.members.get(field, np.full(len(group.keys), -1))
                parts.append(each.arrays[name][members])
                parts[-1][members < 0] = absent
            return np.concatenate(parts)

        self._fields = sorted({field for group in groups for field in group.members})
        places = np.stack([gathered(field, "places", 0) for field in self._fields])
        self._places = tf.constant(places)
        if "label" in self._fields:
            self._columns["label"] = tf.constant(gathered("label", "numbers", NO_NUMBER))
        for field, own in zip(self._fields, places):
            if field != "label" and (lacking := np.flatnonzero(own[:, 1] == 0)).size:
                first = self.name(tf.constant(lacking[:1]))[0].numpy().decode(errors="replace")
                warnings.warn(
                    f'{lacking.size:,} records, such as {first}, have no "{field}".', stacklevel=2
                )
        size = places[..., 1].sum() / sum(counts)
        self.facts = Facts(record_bytes=size, pictures={}, columns=self._columns, files=self._paths)
        if any(each.packing for each in indexes):
            self.facts = self.facts.replace(runs=np.unique(np.cumsum([0, *counts])), seeks=False)

    def __len__(self) -> int:
        return len(self._shards)

    def __repr__(self) -> str:
        return f"<tfext.Tar {shards.described(self._paths)}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._names, tf.gather(self._shards, records))
        return paths + ", " + tf.gather(self._columns["key"], records)

    def read(self, records: tf.Tensor, context: Reading) -> Example:
        """A label is read too, so that one which has changed since it was indexed is noticed."""
        context.require_order_for(self.facts)
        files = tf.stack([tf.gather(self._shards, records)] * len(self._fields))
        places = tf.gather(self._places, records, axis=1)
        contents, notes = self._files.read(files, places, Framing.MEMBER, context.effort)
        for note in tf.unstack(notes):
            context.require_read(note)
        rows = dict(zip(self._fields, tf.unstack(contents)))
        rows |= {key: tf.gather(column, records) for key, column in self._columns.items()}
        if "label" in rows:
            context.require(rows["label"] != NO_NUMBER, "it has no .cls with a whole number in it.")
        if "text" in rows:
            rows["text"] = as_texts(rows["text"], "its .txt", context)
        return rows


def is_tar(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)
