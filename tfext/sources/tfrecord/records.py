"""Any files of `tf.train.Example`s."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources import shards
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.sources.tfrecord import deeplab2, manifest, sample
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.payloads import Part, Payloads
from tfext.sources.tfrecord.schema import Schema

SCHEMA_FILE = "schema.json"

Path = str | os.PathLike[str]


class Records(Source):
    """TFRecord files. GZIP and ZLIB are detected.

    Args:
      files: A file, a pattern, a folder, or a list of them. They are read in sorted order.
      schema: A `Schema`, its JSON file or a dict. Without one, a folder's schema.json is used,
        DeepLab2's records get the STEP builders' keys, and other columns are inferred.
      columns: The only ones to read, under their stored names; an empty list for all.
      capped: Whether the schema's `numRows` applies.
    """

    never_throws = True

    def __init__(
        self,
        files: Path | Iterable[Path],
        schema: Schema | Path | Mapping[str, Any] | None = None,
        *,
        columns: Sequence[str] | None = None,
        capped: bool = True,
    ) -> None:
        names = arguments.paths("files", files)
        self._paths = paths = shards.expand(names)
        if schema is None and storage.holds(names[0], SCHEMA_FILE):
            schema = storage.join(names[0], SCHEMA_FILE)
        schema_path = (
            arguments.path("schema", schema) if isinstance(schema, str | os.PathLike) else None
        )
        schema = schema if schema is None or isinstance(schema, Schema) else Schema(schema)

        indexes, cap = TFRECORD.indexes(paths), schema.num_rows if schema and capped else 0
        parts, left = [], cap or tf.int64.max
        for each in indexes:
            parts.append(Part(each.path, 0, min(len(each.arrays["checks"]), left)))
            left -= parts[-1].take
        count = sum(len(each.arrays["checks"]) for each in indexes)
        size = sum(int(each.arrays["offsets"][-1]) for each in indexes)
        self._payloads = Payloads(parts, size / max(count, 1), indexes)

        seen = sample.merged(str(each.arrays["sample"]) for each in indexes)
        if seen is None and count:
            raise ValueError(f"{paths[0]}: its records are not tf.train.Examples, or are corrupt.")
        if schema is None and not seen:
            raise ValueError(f"{self!r} has no record with columns to infer. Give a schema.")
        self._form: deeplab2.StoredFrames | Columns
        if schema is None and columns is None and seen and deeplab2.recognises(seen):
            self._form = deeplab2.StoredFrames(seen)
        else:
            self._form = Columns(schema, seen or {}, columns)
        uncapped = functools.partial(Records, paths, schema, columns=columns, capped=False)
        self.roles, facts = self._form.roles, self._form.facts
        if schema_path and (made := manifest.beside(schema_path)):
            self.roles, self.class_names, facts = made.roles, made.class_names, made.facts
        self.facts = self._payloads.facts.replace(uncapped=uncapped if cap else None, **facts)

    def __len__(self) -> int:
        return len(self._payloads)

    def __repr__(self) -> str:
        return f"<tfext.Records {shards.described(self._paths)}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self._payloads.name(records)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        return self._form.parse(self._payloads.read(records, context)["payload"], context)

    def example(self, row: Example, context: Checks) -> Example:
        return self._form.finish(row)
