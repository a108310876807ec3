"""Any files of `tf.train.Example`s, as whichever source suits them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.common import arguments, storage
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources import records
from tfext.sources.source import Source
from tfext.sources.tfrecord.sample import Sample
from tfext.sources.tfrecord.schema import Schema
from tfext.step import example_format

Path = str | os.PathLike[str]


class Records(Source):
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
            raise TypeError(
                f"files must be a path or a list of paths, not {arguments.shown(files)}."
            )
        names = [files] if isinstance(files, str | os.PathLike) else list(files)
        paths = [arguments.path("each of files", name) for name in names]
        if not paths:
            raise ValueError("files is empty; name at least one.")
        self._paths = sorted(path for name in paths for path in records.expand(name))
        if schema is None and storage.holds(paths[0], records.SCHEMA_FILE):
            schema = os.path.join(paths[0], records.SCHEMA_FILE)
        self._schema = schema if schema is None or isinstance(schema, Schema) else Schema(schema)

    def __len__(self) -> int:
        return len(self._files(capped=True))

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<tfext.Records {self._paths[0]}{more}>"

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        raise TypeError(f"To read {self!r} within another source, take tfext.source() of it.")

    def opened(self, capped: bool = True) -> Source:
        """The files are looked at anew for each use, since they may have been written again."""
        files, sample = self._with_sample(capped)
        if self._schema is None and example_format.recognises(sample.features):
            return example_format.DeepLab2Source(files, sample.features)
        return records.ColumnSource(files, self._schema, sample)

    def as_columns(self, capped: bool, only: Sequence[str] | None) -> Source:
        files, sample = self._with_sample(capped)
        return records.ColumnSource(files, self._schema, sample, only)

    def _files(self, capped: bool) -> Any:
        return records.indexed(self._paths, self._schema.num_rows if self._schema and capped else 0)

    def _with_sample(self, capped: bool) -> tuple[Any, Any]:
        sample = Sample.of(files := self._files(capped))
        if self._schema is None and not sample.features:
            raise ValueError(f"{self!r} has no record with columns to infer. Give a schema.")
        return files, sample
