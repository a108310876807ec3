"""`Tar`, the source for WebDataset shards."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import DEFAULTS, Mask
from tfext.kernels.ranges import CHECKED_CONTENT, UNSKIPPABLE, Framing
from tfext.kernels.reader import ReadOptions
from tfext.sources import index, shards
from tfext.sources.facts import Facts
from tfext.sources.image_formats import is_label_map_key
from tfext.sources.listed import strings
from tfext.sources.reading import READS_IN_FLIGHT, ReadContext
from tfext.sources.source import Source
from tfext.sources.tar import members
from tfext.sources.tar.grouping import MISSING, ContentType, ShardRecords, group_members
from tfext.sources.tar.parsed import member_parser
from tfext.sources.texts import decode_texts
from tfext.sources.transcoded import TranscodedField
from tfext.sources.unpaired import allow

EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MAX_SAMPLES = 512  # About how many members, over all shards, are used to infer types.
_MAX_REPORTED_PROBLEMS = 1000
_MISSING_LABEL = -1
_CHECKS_PER_READ = 2**14


def is_tar(name: str) -> bool:
    """Returns whether a file's name is that of a tar file, compressed or not."""
    return name.lower().endswith(EXTENSIONS)


class Tar(Source):
    """Reads tar files in WebDataset's format, without unpacking them.

    Files with the same name up to the first dot form one record. So 001.jpg, 001.txt and 001.cls
    give an example with `image`, `text`, `label`, and the `key` "001".

    Example:
      >>> import tfext
      >>> shards = tfext.Tar("samples/shards/{000..001}.tar")
      >>> sorted(next(iter(tfext.load(shards))))
      ['image', 'key', 'label', 'text']

    Args:
      files: A tar file, a folder, a pattern, a range such as "{000..012}.tar", or a list of them.
      fields: The extension of each field, where that is ambiguous, as in {"image": "webp", "mask":
        "png"}. With a list of extensions, each record has one of them.
      unpaired: What to do with a record that lacks a file which other records have. "error" raises,
        and "drop" leaves the record out. "keep" leaves the field empty, or -1 for a label.
      parse: Whether to parse .json and .npy files, which calls Python. False gives their bytes.

    **Fields.** The last part of a file's extension decides what it gives:

    - An image gives `image`. If two files could be that, choose one with `fields`. Other images are
      fields named after their extension, and one with a name such as `seg.png` is a mask.
    - .txt gives `text`, and .cls gives the integer `label`.
    - .json gives its bytes, and a field for each key that has one type in the shards' first 32
      files. The types are inferred by the rules given for `Table`. A null among the integers in
      those files makes the field float64, with NaN. A later value that does not fit is an error
      that names its record.
    - .npy gives its array.
    - Any other file gives its bytes, in a field named after its extension.

    **Records.** Names are split at the last dot instead if only that gives complete records, as
    with cat.1.jpg and cat.1.txt. In an uncompressed shard, a record's files may be in any order.
    Compressed shards cannot seek, so `tfext.load` reads them with its block shuffle.

    **Limits.** A file in a shard may have up to 2 GiB, and its name up to 64 KiB. Only padding may
    follow a shard's end marker. So tfext reports shards that were joined with `cat`, a header that
    was overwritten with zeros, and an unfinished download that ends in zeros.
    """

    never_throws = True

    def __init__(
        self,
        files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        fields: Mapping[str, str | Sequence[str]] | None = None,
        unpaired: str = "error",
        parse: bool = True,
    ) -> None:
        # Other files are passed over, since img2dataset keeps tables beside its shards.
        self._paths = shards.expand(arguments.paths("files", files), is_tar)
        indexes = members.find_indexes(self._paths)
        user_fields = _fields_by_extension(fields or {})
        shard_records, self._content_types = group_members(indexes, user_fields)
        for extension, field in user_fields.items():
            if field not in self._content_types:
                raise ValueError(f"{self._paths[0]}: no file in it ends in .{extension}.")
        self._fields = sorted(self._content_types)

        tables = [_MemberTable.build(records, self._fields) for records in shard_records]
        problems = itertools.islice(self._describe_missing(tables), _MAX_REPORTED_PROBLEMS)
        allow(unpaired, list(problems), can_keep=True)
        if unpaired == "drop":
            tables = [table.drop_incomplete() for table in tables]
        counts = [len(table.keys) for table in tables]
        if not sum(counts):
            raise ValueError(f"{shards.describe(self._paths)}: there is no record in it.")

        self._files = index.files_of(indexes)
        self._stamps = [shard_index.stamp for shard_index in indexes]
        self._has_stored_index = np.array([shard_index.is_stored for shard_index in indexes])
        self._checked_columns: set[str] = set()
        self._shard_names = strings(self._paths)
        self._shard_ids = tf.constant(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
        ranges = _gather_from_indexes("places", indexes, tables, default=0)
        self._ranges = tf.constant(ranges)  # [field, record, 4], as `members.scan` describes.
        self._columns = self._make_columns(indexes, tables)
        self._parsers: list[TranscodedField] = []
        if arguments.boolean("parse", parse):
            self._parsers = self._make_parsers(indexes, shard_records)

        extra_images = [field for field in self._fields_of_type("image") if field not in DEFAULTS]
        self.roles = {field: Mask() for field in extra_images if is_label_map_key(field)}
        member_lengths = ranges[..., 1]
        self.facts = Facts(
            record_bytes=member_lengths.sum() / sum(counts),
            encoded_images=dict.fromkeys(extra_images, tf.TensorSpec([None] * 3, tf.int32)),
            columns=self._columns,
            check_columns=self._check_columns,
            files=self._paths,
            options=repr((user_fields, parse)),
        )
        if any(shard_index.packing for shard_index in indexes):
            shard_bounds = np.unique(np.cumsum([0, *counts]))
            self.facts = self.facts.replace(runs=shard_bounds, seeks=False)

    def __len__(self) -> int:
        return len(self._shard_ids)

    def __repr__(self) -> str:
        return f"<tfext.Tar {shards.describe(self._paths)}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._shard_names, tf.gather(self._shard_ids, records))
        return paths + ", " + tf.gather(self._columns["key"], records)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        context.require_order_for(self.facts)
        # Labels are in memory, but are read too, to notice one that has changed since the scan.
        shard_ids = tf.stack([tf.gather(self._shard_ids, records)] * len(self._fields))
        ranges = tf.gather(self._ranges, records, axis=1)
        contents, notes = self._files.read(shard_ids, ranges, Framing.MEMBER, context.read_options)
        for field_notes in tf.unstack(notes):
            context.require_read(field_notes)

        rows = dict(zip(self._fields, tf.unstack(contents)))
        rows |= {key: tf.gather(column, records) for key, column in self._columns.items()}
        for field in self._fields_of_type("label"):
            context.require(rows[field] != members.NOT_AN_INTEGER, "its .cls is no whole number.")
        for field in self._fields_of_type("text"):
            rows[field] = decode_texts(rows[field], "its .txt", context)
        for parser in self._parsers:
            rows = parser.parse(rows, context)
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        for parser in self._parsers:
            row = parser.finish(row)
        return row

    def _check_columns(self, keys: Collection[str]) -> None:
        """Raises unless the shards still hold the values that these columns took from an index."""
        stats = storage.overlapped(storage.stat, self._paths)
        for path, stamp, stat in zip(self._paths, self._stamps, stats):
            stamp.verify(path, stat.stamp)
        for key in set(keys).intersection(self._columns) - self._checked_columns:
            records = np.flatnonzero(self._has_stored_index[self._shard_ids.numpy()])
            for start in range(0, len(records), _CHECKS_PER_READ):
                self._check_members(key, records[start : start + _CHECKS_PER_READ])
            self._checked_columns.add(key)

    def _check_members(self, key: str, records: np.ndarray) -> None:
        """Reads the start of the member from which each record has its value of a column."""
        all_ranges = tf.gather(self._ranges, records, axis=1).numpy()
        if key in self._fields:
            ranges = all_ranges[self._fields.index(key)]
        else:  # Any member that a record has shows its key.
            first_present = np.argmax(all_ranges[..., 1] > 0, axis=0)
            ranges = all_ranges[first_present, np.arange(len(records))]
        lengths, header_sizes = ranges[:, 1], ranges[:, 2]
        ranges[:, 1] = np.minimum(lengths, header_sizes + CHECKED_CONTENT)

        shard_ids = tf.gather(self._shard_ids, records)
        options = ReadOptions(native=True, in_flight=READS_IN_FLIGHT)
        _, errors = self._files.read(shard_ids, tf.constant(ranges), Framing.MEMBER, options)
        failed = np.flatnonzero(errors != "")
        if len(failed):
            name = os.fsdecode(self.name(tf.constant(records[failed[:1]]))[0].numpy())
            error = errors[failed[0]].numpy().decode().removesuffix(f". {UNSKIPPABLE}")
            raise ValueError(f"{name}: {error}.")

    def _fields_of_type(self, *content_types: ContentType) -> list[str]:
        return [field for field in self._fields if self._content_types[field] in content_types]

    def _describe_missing(self, tables: Sequence["_MemberTable"]) -> Iterator[str]:
        """Yields a message for each file that a record lacks."""
        for path, table in zip(self._paths, tables):
            for record, field in np.argwhere(table.members.T == MISSING):
                key = table.keys[record].decode(errors="replace")
                yield f'{path}, {key}: it has no file for "{self._fields[field]}", as others do.'

    def _make_columns(
        self, indexes: Sequence[index.Index], tables: Sequence["_MemberTable"]
    ) -> dict[str, tf.Tensor]:
        """Returns the fields that the indexes hold: the keys and the labels."""
        keys = np.concatenate([table.keys for table in tables])
        columns = {"key": tf.constant(keys, tf.string)}
        integers = _gather_from_indexes("numbers", indexes, tables, default=_MISSING_LABEL)
        for field in self._fields_of_type("label"):
            columns[field] = tf.constant(integers[self._fields.index(field)])
        return columns

    def _make_parsers(
        self, indexes: Sequence[index.Index], shard_records: Sequence[ShardRecords]
    ) -> list[TranscodedField]:
        parsers = []
        reserved_keys = {"key", *self._fields}
        for field in self._fields_of_type("json", "npy"):
            samples = _collect_samples(field, indexes, shard_records)
            is_npy = self._content_types[field] == "npy"
            parser = member_parser(field, is_npy, samples, reserved_keys)
            reserved_keys.update(parser.columns)
            parsers.append(parser)
        return parsers


class _MemberTable(NamedTuple):
    """The records of one shard, with a row for every field that any shard has."""

    keys: np.ndarray
    members: np.ndarray  # [field, record]: the member's number in the index, or `MISSING`.

    @classmethod
    def build(cls, records: ShardRecords, fields: Sequence[str]) -> "_MemberTable":
        table = np.empty([len(fields), len(records.keys)], np.int64)
        for row, field in enumerate(fields):
            table[row] = records.members.get(field, MISSING)
        return cls(records.keys, table)

    def drop_incomplete(self) -> "_MemberTable":
        is_complete = (self.members != MISSING).all(axis=0)
        return _MemberTable(self.keys[is_complete], self.members[:, is_complete])


def _fields_by_extension(fields: Mapping[str, str | Sequence[str]]) -> dict[str, str]:
    """Inverts the argument `fields`. Extensions lose their leading dot, and are in lower case."""
    inverted = {}
    for field, value in fields.items():
        extensions = value if isinstance(value, list | tuple) else [value]
        for extension in extensions:
            inverted[arguments.text("each of fields", extension).lstrip(".").lower()] = field
    return inverted


def _gather_from_indexes(
    name: str, indexes: Sequence[index.Index], tables: Sequence[_MemberTable], default: int
) -> np.ndarray:
    """Arranges an array of the indexes as [field, record], with `default` for missing members."""
    pieces = []
    for shard_index, table in zip(indexes, tables):
        piece = shard_index.arrays[name][table.members]
        piece[table.members == MISSING] = default
        pieces.append(piece)
    return np.concatenate(pieces, axis=1)


def _collect_samples(
    field: str, indexes: Sequence[index.Index], shard_records: Sequence[ShardRecords]
) -> list[bytes]:
    """Returns the sampled members of one field, from evenly spaced shards."""
    step = len(indexes) * members.SAMPLES_PER_FILE // _MAX_SAMPLES + 1
    return [
        content
        for shard_index, records in zip(indexes[::step], shard_records[::step])
        for member, content in members.read_samples(shard_index)
        if member in records.members.get(field, ())
    ]
