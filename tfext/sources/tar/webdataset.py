"""WebDataset shards, read in place."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import DEFAULTS, Mask
from tfext.kernels.ranges import Framing
from tfext.sources import index, shards
from tfext.sources.facts import Facts
from tfext.sources.image_formats import names_a_map
from tfext.sources.listed import strings
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.sources.tar import grouping, members
from tfext.sources.tar.parsed import Parsed
from tfext.sources.texts import as_texts
from tfext.sources.unpaired import allow

EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_SAMPLES, _MOST_NAMED = 512, 1000

Path = str | os.PathLike[str]


class Tar(Source):
    """Files whose names agree up to the first dot are one record, and each ending is a field.

    It gives `key`; `image` for its image; `text` for .txt; `label` for .cls; the keys of a
    .json; and each other file under its ending, typed by the last extension or as bytes.

    Args:
      files: A tar file, a pattern, a folder or a list of them. "{000..012}" is a range.
      fields: The ending for a field, where that is in doubt, as {"image": "webp", "mask": "png"}.
        A list gives several, of which each record has one.
      unpaired: For a record that lacks a file: "error", "drop", or "keep" to leave it empty.
      parse: False gives .json and .npy files as their bytes alone, and so calls no Python.
    """

    never_throws = True

    def __init__(
        self,
        files: Path | Iterable[Path],
        *,
        fields: Mapping[str, str | Sequence[str]] | None = None,
        unpaired: str = "error",
        parse: bool = True,
    ) -> None:
        # img2dataset keeps tables and statistics beside its shards.
        self._paths = shards.expand(arguments.paths("files", files), is_tar)
        indexes = members.TAR.indexes(self._paths)
        named = {
            arguments.text("each of fields", end).lstrip(".").lower(): field
            for field, ends in (fields or {}).items()
            for end in (ends if isinstance(ends, list | tuple) else [ends])
        }
        groups, self._kinds = grouping.grouped(indexes, named)
        for end in (end for end, field in named.items() if field not in self._kinds):
            raise ValueError(f"{self._paths[0]}: no file in it ends in .{end}.")
        self._fields = sorted(self._kinds)
        tables = [self._table(group) for group in groups]
        allow(
            unpaired, list(itertools.islice(self._gaps(groups, tables), _MOST_NAMED)), can_keep=True
        )
        kept = [(table >= 0).all(axis=0) | (unpaired != "drop") for table in tables]
        tables, counts = (
            [table[:, own] for table, own in zip(tables, kept)],
            list(map(np.sum, kept)),
        )
        if not sum(counts):
            raise ValueError(f"{shards.described(self._paths)}: there is no record in it.")
        self._files, self._names = index.files_of(indexes), strings(self._paths)
        self._shards = tf.constant(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
        keys = np.concatenate([group.keys[own] for group, own in zip(groups, kept)])
        self._columns = {"key": tf.constant(keys, tf.string)}

        def gathered(name: str, absent: int) -> np.ndarray:
            parts = [each.arrays[name][table] for each, table in zip(indexes, tables)]
            for part, table in zip(parts, tables):
                part[table < 0] = absent
            return np.concatenate(parts, axis=1)

        self._places = tf.constant(places := gathered("places", 0))
        for field, numbers in zip(self._fields, gathered("numbers", -1)):
            self._columns |= {field: tf.constant(numbers)} if self._kinds[field] == "label" else {}
        self._parsed: list[Parsed] = []
        for field in self._of("json", "npy") if arguments.boolean("parse", parse) else ():
            taken = {"key", *self._fields, *(key for each in self._parsed for key in each.columns)}
            samples = self._samples(field, indexes, groups)
            self._parsed.append(Parsed(field, self._kinds[field] == "npy", samples, taken))

        others = [field for field in self._of("image") if field not in DEFAULTS]
        self.roles = {field: Mask() for field in others if names_a_map(field)}
        self.facts = Facts(
            record_bytes=places[..., 1].sum() / sum(counts),
            encoded_images=dict.fromkeys(others, tf.TensorSpec([None] * 3, tf.int32)),
            columns=self._columns,
            files=self._paths,
        )
        if any(each.packing for each in indexes):
            self.facts = self.facts.replace(runs=np.unique(np.cumsum([0, *counts])), seeks=False)

    def __len__(self) -> int:
        return len(self._shards)

    def __repr__(self) -> str:
        return f"<tfext.Tar {shards.described(self._paths)}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._names, tf.gather(self._shards, records))
        return paths + ", " + tf.gather(self._columns["key"], records)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        # A label is read too, so that one which has changed since it was indexed is noticed.
        context.require_order_for(self.facts)
        files = tf.stack([tf.gather(self._shards, records)] * len(self._fields))
        places = tf.gather(self._places, records, axis=1)
        contents, notes = self._files.read(files, places, Framing.MEMBER, context.read_options)
        for note in tf.unstack(notes):
            context.require_read(note)
        rows = dict(zip(self._fields, tf.unstack(contents)))
        rows |= {key: tf.gather(column, records) for key, column in self._columns.items()}
        for field in self._of("label"):
            context.require(rows[field] != members.NO_NUMBER, "its .cls is no whole number.")
        for field in self._of("text"):
            rows[field] = as_texts(rows[field], "its .txt", context)
        for each in self._parsed:
            rows = each.read(rows, context)
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        for each in self._parsed:
            row = each.finish(row)
        return row

    def _of(self, *kinds: str) -> list[str]:
        return [field for field in self._fields if self._kinds[field] in kinds]

    def _table(self, group: grouping.Grouped) -> np.ndarray:
        """For each field and record its member, or -1."""
        absent = np.full(len(group.keys), -1)
        return np.array([group.members.get(f, absent) for f in self._fields], np.int64).reshape(
            len(self._fields), len(absent)
        )

    def _gaps(self, groups: Sequence[grouping.Grouped], tables: list[np.ndarray]) -> Iterator[str]:
        for path, group, table in zip(self._paths, groups, tables):
            for record, field in np.argwhere(table.T < 0):
                key = group.keys[record].decode(errors="replace")
                yield f'{path}, {key}: it has no file for "{self._fields[field]}", as others do.'

    def _samples(
        self, field: str, indexes: Sequence[index.Index], groups: Sequence[grouping.Grouped]
    ) -> list[bytes]:
        pairs = list(zip(indexes, groups))[:: len(indexes) * members.SAMPLES // _SAMPLES + 1]
        return [
            content
            for each, group in pairs
            for member, content in members.samples(each)
            if member in group.members.get(field, ())
        ]


def is_tar(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)
