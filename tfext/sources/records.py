"""Finds TFRecord files, and reads them as the columns of a schema."""

import collections
import glob
import os
from collections.abc import Sequence

import tensorflow as tf

from tfext.common import storage
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources.source import RecordSource
from tfext.sources.tfrecord import columns
from tfext.sources.tfrecord.files import Part, TFRecordFiles
from tfext.sources.tfrecord.index import index_of
from tfext.sources.tfrecord.sample import Sample
from tfext.sources.tfrecord.schema import Schema

SCHEMA_FILE = "schema.json"


class ColumnSource(RecordSource):
    never_throws = True

    def __init__(
        self,
        files: TFRecordFiles,
        schema: Schema | None,
        sample: Sample,
        only: Sequence[str] | None = None,
    ) -> None:
        super().__init__(files)
        known = (schema or sample.inferred()).columns
        for name in only or ():
            if name not in known:
                raise ValueError(f'There is no column "{name}", only: {", ".join(known)}.')
        if not known:
            raise ValueError("The schema has no columns.")
        sample.is_inferred &= not only
        self._sample, self._columns = sample, [known[name] for name in only or known]

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        return columns.parse(payloads, self._columns, self._sample, context)

    def example(self, row: Example, context: Checks) -> Example:
        return columns.finish(row, self._columns)


def indexed(paths: Sequence[str], limit: int = 0) -> TFRecordFiles:
    """The files' records, or so many of the first."""
    left, parts, records, size = limit or tf.int64.max, [], 0, 0
    for path in paths:
        index = index_of(path)
        parts.append(Part(path, 0, min(len(index), left), index.compression))
        left -= parts[-1].count
        records, size = records + len(index), size + int(index.offsets[-1])
    return TFRecordFiles(parts, size / max(records, 1))


def is_record_file(name: str) -> bool:
    return ".tfrec" in name.lower()


def is_data_file(name: str) -> bool:
    """Whether a file in a folder of records is taken for one of them."""
    return not name.lower().endswith((".json", ".md", ".txt"))


def expand(name: str) -> list[str]:
    """The files that a name stands for. It is a pattern only if nothing has that very name."""
    if storage.is_folder(name):
        names = list(filter(is_data_file, storage.children(name)))
        _check_no_shard_is_missing(name, names)
        found = [os.path.join(name, child) for child in names]
    elif tf.io.gfile.exists(name):
        return [name]
    else:
        matches = tf.io.gfile.glob(name) if storage.is_remote(name) else glob.glob(name)
        found = [path for path in matches if not storage.is_stray(os.path.basename(path))]
    found = [path for path in found if not storage.is_folder(path)]
    if not found:
        raise ValueError(f"{name}: no file matches.")
    return found


def _check_no_shard_is_missing(folder: str, names: Sequence[str]) -> None:
    shards = collections.defaultdict(set)
    for prefix, index, count in filter(None, map(storage.parse_shard_name, names)):
        shards[prefix, count].add(index)
    for (prefix, count), present in shards.items():
        if len(present) < count:
            raise ValueError(
                f"{folder}: only {len(present)} of the {count} files {prefix}-*-of-{count:05d} are "
                "there. Finish writing them, or name those that you want with a pattern."
            )
