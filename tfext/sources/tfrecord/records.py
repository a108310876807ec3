"""`Records`, the source for any TFRecord files of `tf.train.Example`s."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.panoptic_ids import PANOPTIC
from tfext.sources import shards, splits
from tfext.sources.index import Index
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.sources.tfrecord import deeplab2, manifest, output_folder, ragged
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.payloads import FileSlice, Payloads
from tfext.sources.tfrecord.sample import merge_descriptions
from tfext.sources.tfrecord.schema import Schema

SCHEMA_FILE = "schema.json"

Path = str | os.PathLike[str]


class Records(Source):
    """Reads TFRecord files of `tf.train.Example`s, and gives a field for each feature.

    Each file is indexed once, so that its records can be read in any order. GZIP and ZLIB are
    detected, but a compressed file can only be read from its start. A record may have up to 2 GiB.

    Example:
      >>> import tensorflow as tf
      >>> import tfext
      >>> schema = {"label": tf.io.FixedLenFeature([], tf.int64)}
      >>> records = tfext.Records("samples/records/*.tfrecord", schema)
      >>> tfext.load(records).element_spec
      {'label': TensorSpec(shape=(), dtype=tf.int64, name=None)}

    Args:
      files: A file, a pattern, a folder, or a list of them. They are read in sorted order.
      schema: The types and shapes of the features: a `Schema`, or anything that `Schema` takes. The
        default is a folder's schema.json. Without either, the schema is inferred.
      columns: The features to read, by their stored names. The default is all of them. An empty
        list also reads all, and keeps the stored names even for DeepLab2's records.
      capped: Whether the schema's `numRows` limits the number of records.

    **Without a schema.** tfext infers the features from the first few hundred records. Each becomes
    a vector, which may be empty, of int64, of float32, or of uint8 for bytes. A later record with
    more features is an error. The feature lists of a `SequenceExample` are read too, if all their
    steps have the same length. Bytes under `object/`, as the Object Detection API writes them, are
    always a vector of strings.

    **DeepLab2's records.** Without a schema, they get the same keys as the STEP builders give, and
    keep their other features.

    **Errors.** A missing feature, a wrong shape, and a value that does not fit its type are errors
    that name the feature.
    """

    never_throws = True

    def __init__(
        self,
        files: Path | Iterable[Path],
        schema: Schema | Path | Mapping[str, object] | None = None,
        *,
        columns: Sequence[str] | None = None,
        capped: bool = True,
    ) -> None:
        names = arguments.paths("files", files)
        with storage.listing_once():
            if storage.is_folder(names[0]):
                names = list(map(_find_finished_output, names))
                if schema is None and SCHEMA_FILE in storage.children(names[0]):
                    schema = storage.join(names[0], SCHEMA_FILE)
            self._paths = shards.expand(names)
        stored = None
        if isinstance(schema, str | os.PathLike):
            stored = manifest.load_beside(arguments.path("schema", schema))
        self._ragged_ranks = stored.ragged_ranks if stored else {}
        if schema is not None and not isinstance(schema, Schema):
            schema = Schema(schema)

        indexes = TFRECORD.indexes(self._paths)
        max_records = schema.num_rows if schema and capped else 0
        self._payloads = _open_payloads(indexes, max_records)
        self._parser = self._choose_parser(indexes, schema, columns)

        self.roles = {}
        self.facts = self._payloads.facts.replace(
            options=repr((schema.columns if schema else None, columns))
        )
        if max_records:
            self.facts = self.facts.replace(
                uncapped=functools.partial(
                    Records, self._paths, schema, columns=columns, capped=False
                )
            )
        if isinstance(self._parser, deeplab2.FrameParser):
            self.roles = self._parser.roles
            self.facts = self.facts.replace(supervised_keys=("image", PANOPTIC), encoded_images={})
        elif stored:
            stored.description.apply_to(self)

    def __len__(self) -> int:
        return len(self._payloads)

    def __repr__(self) -> str:
        return f"<tfext.Records {shards.describe(self._paths)}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self._payloads.name(records)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        return self._parser.parse(self._payloads.read(records, context)["payload"], context)

    def example(self, row: Example, context: Checks) -> Example:
        return self._finish(row, defers=False)

    def _example_deferring(self, row: Example, context: Checks) -> Example:
        return self._finish(row, defers=True)

    def _finish(self, row: Example, defers: bool) -> Example:
        """Returns a row's example. With `defers`, raw pixels may be left as a `DeferredImage`."""
        if isinstance(self._parser, Columns):
            columns = self._parser.finish(row, defers=defers)
        else:
            columns = self._parser.finish(row)
        return ragged.from_columns(columns, self._ragged_ranks)

    def _choose_parser(
        self, indexes: Sequence[Index], schema: Schema | None, columns: Sequence[str] | None
    ) -> Columns | deeplab2.FrameParser:
        sample = merge_descriptions(str(index.arrays["sample"]) for index in indexes)
        if sample is None and any(map(_count_records, indexes)):
            raise ValueError(
                f"{self._paths[0]}: its records are not tf.train.Examples, or are corrupt."
            )
        if schema is not None:
            only = ragged.with_length_keys(columns or (), self._ragged_ranks)
            return Columns(schema, sample or {}, only)
        if not sample:
            raise ValueError(f"{self!r} has no record with columns to infer. Give a schema.")
        if columns is None and deeplab2.recognises(sample):
            return deeplab2.FrameParser(sample)
        return Columns(None, sample, columns)


def _find_finished_output(path: str) -> str:
    """Returns the path, or the subfolder in which `tfext preprocess` has stored its only split."""
    if not storage.is_folder(path):
        return path
    if folder_by_split := output_folder.find_splits(path):
        splits.require_one(path, folder_by_split)
        (path,) = folder_by_split.values()
    output_folder.require_finished(path)
    return path


def _open_payloads(indexes: Sequence[Index], max_records: int) -> Payloads:
    """Returns the first `max_records` records of the files, or all of them if that is 0."""
    total_records = sum(map(_count_records, indexes))
    total_bytes = sum(int(index.arrays["offsets"][-1]) for index in indexes)
    slices = []
    remaining = max_records or total_records
    for index in indexes:
        take = min(_count_records(index), remaining)
        slices.append(FileSlice(index.path, 0, take))
        remaining -= take
    return Payloads(slices, total_bytes / max(total_records, 1), indexes)


def _count_records(index: Index) -> int:
    return len(index.arrays["checks"])
