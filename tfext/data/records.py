"""Any files of `tf.train.Example`s."""

import collections
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext import _arguments, _files
from tfext.data import columns, datasets
from tfext.data.index import index_of
from tfext.data.schema import Schema
from tfext.data.source import RecordSource
from tfext.data.tfrecords import CORRUPT, Part, TFRecordFiles
from tfext.ops.base import Example
from tfext.step import example_format

SCHEMA_FILE = "schema.json"
_SAMPLE_TRIES = 16

Path = str | os.PathLike[str]


class Records:
    """TFRecord files as a source for `tfext.load`. GZIP and ZLIB are detected.

    Args:
      files: A file, a pattern, a folder, or a list of them. They are read in sorted order.
      schema: A `Schema`, its JSON file or a dict. Without one, a folder's schema.json is used,
        DeepLab2's records get the STEP builders' keys, and other columns are inferred.
    """

    def __init__(
        self, files: Path | Iterable[Path], schema: Schema | Path | Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(files, str | os.PathLike | Iterable):
            raise TypeError(f"files must be a path or a list of paths, not {files!r}.")
        names = [files] if isinstance(files, str | os.PathLike) else list(files)
        paths = [_arguments.path("each of files", name) for name in names]
        if not paths:
            raise ValueError("files is empty; name at least one.")
        self._paths = sorted(path for name in paths for path in expand(name))
        beside = os.path.join(paths[0], SCHEMA_FILE)
        if schema is None and _files.is_folder(paths[0]) and tf.io.gfile.exists(beside):
            schema = beside
        self._schema = schema if schema is None or isinstance(schema, Schema) else Schema(schema)

    def __len__(self) -> int:
        return len(self._files(capped=True))

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<tfext.Records {self._paths[0]}{more}>"

    def _files(self, capped: bool) -> TFRecordFiles:
        left = (self._schema.num_rows if self._schema and capped else 0) or tf.int64.max
        parts, records, size = [], 0, 0
        for path in self._paths:
            index = index_of(path)
            parts.append(Part(path, 0, min(len(index), left), index.compression))
            left -= parts[-1].count
            records, size = records + len(index), size + int(index.offsets[-1])
        return TFRecordFiles(parts, size / max(records, 1))

    def _open(
        self, capped: bool, as_columns: bool = False, only: Sequence[str] | None = None
    ) -> RecordSource:
        files = self._files(capped)
        sample = _sample(files)
        if self._schema is None and not sample:
            raise ValueError(f"{self!r} has no record with columns to infer. Give a schema.")
        if self._schema is None and not as_columns and example_format.recognises(sample):
            return _DeepLab2Source(files, sample)
        return _ColumnSource(files, self._schema or columns.infer_schema(sample), sample, only)


class _ColumnSource(RecordSource):
    def __init__(
        self,
        files: TFRecordFiles,
        schema: Schema,
        sample: columns.Features,
        only: Sequence[str] | None,
    ) -> None:
        known = schema._columns
        for name in only or ():
            if name not in known:
                raise ValueError(f'There is no column "{name}", only: {", ".join(known)}.')
        if not known:
            raise ValueError("The schema has no columns.")
        self.files, self._sample = files, sample
        self._columns = [known[name] for name in only or known]

    def parse(self, fetched: tf.Tensor) -> Example:
        return columns.parse(fetched, self._columns, self._sample)


class _DeepLab2Source(RecordSource):
    supervised_keys = ("image", "panoptic")

    def __init__(self, files: TFRecordFiles, sample: columns.Features) -> None:
        self.files, self._two_frames = files, example_format.PREV_IMAGE in sample
        self.pictures = {}

    def parse(self, fetched: tf.Tensor) -> Example:
        return example_format.parse(fetched, self._two_frames)


def is_data_file(name: str) -> bool:
    """Whether a file in a folder of records is taken for one of them."""
    return not name.lower().endswith((".json", ".md", ".txt"))


def expand(name: str) -> list[str]:
    """The files that a name stands for. It is a pattern only if nothing has that very name."""
    if _files.is_folder(name):
        names = list(filter(is_data_file, _files.children(name)))
        _check_no_shard_is_missing(name, names)
        found = [os.path.join(name, child) for child in names]
    elif tf.io.gfile.exists(name):
        return [name]
    else:
        matches = tf.io.gfile.glob(name) if _files.is_remote(name) else glob.glob(name)
        found = [path for path in matches if not _files.is_stray(os.path.basename(path))]
    found = [path for path in found if not _files.is_folder(path)]
    if not found:
        raise ValueError(f"{name}: no file matches.")
    return found


def _check_no_shard_is_missing(folder: str, names: Sequence[str]) -> None:
    shards = collections.defaultdict(set)
    for prefix, index, count in filter(None, map(_files.parse_shard_name, names)):
        shards[prefix, count].add(index)
    for (prefix, count), present in shards.items():
        if len(present) < count:
            raise ValueError(
                f"{folder}: only {len(present)} of the {count} files {prefix}-*-of-{count:05d} are "
                "there. Finish writing them, or name those that you want with a pattern."
            )


def _sample(files: TFRecordFiles) -> columns.Features:
    """The features of the first record that can be read; none if there is no record."""
    if not len(files):
        return {}
    with tf.init_scope():
        first = TFRecordFiles(files.parts[:_SAMPLE_TRIES], 0)
        numbers = tf.range(min(len(first), _SAMPLE_TRIES), dtype=tf.int64)
        problem = f"record 0 {CORRUPT}"
        for number in numbers:
            for payload in datasets.tries(first.read_up_to(number), 1):
                try:
                    return tf.train.Example.FromString(payload.numpy()).features.feature
                except DecodeError:
                    problem = "its records are not tf.train.Examples."
    raise ValueError(f"{files.parts[0].path}: {problem}")
