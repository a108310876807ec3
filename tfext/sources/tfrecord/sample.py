"""What the first records show of a set of files' features."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext.common import datasets
from tfext.kernels.stock.reader import CORRUPT
from tfext.sources.tfrecord.files import TFRecordFiles
from tfext.sources.tfrecord.schema import Schema

_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_MAX_RECORDS, _MAX_BYTES, _MAX_FILES, _TRIES = 256, 2**23, 4, 16


@dataclasses.dataclass
class Seen:
    steps: bool  # Whether it is a SequenceExample's feature list.
    dtype: tf.DType | None = None
    lengths: set[int] = dataclasses.field(default_factory=set)  # Of the feature, or of each step.
    first: Any = None  # Its first value.


@dataclasses.dataclass
class Sample:
    features: dict[str, Seen]
    is_partial: bool  # Whether there are records beyond it.
    is_inferred: bool = False

    @classmethod
    def of(cls, files: TFRecordFiles) -> "Sample":
        """Of up to a few hundred records."""
        wanted = min(_MAX_RECORDS, int(_MAX_BYTES // max(files.mean_bytes, 1)) + 1)
        features: dict[str, Seen] = {}
        problem, count = f"record 0 {CORRUPT}.", 0
        for payload in itertools.islice(_payloads(files, wanted), wanted + _TRIES):
            try:
                record = tf.train.SequenceExample.FromString(payload)  # An Example reads as one.
            except DecodeError:
                problem = "its records are not tf.train.Examples."
                continue
            _note(features, record)
            if (count := count + 1) == wanted:
                break
        if len(files) and not count:
            raise ValueError(f"{files.parts[0].path}: {problem}")
        return cls(features, count < len(files))

    def inferred(self) -> Schema:
        """Each column as a vector that may be empty: int64, float32, or uint8 for single bytes.

        A feature list has a row for each step, if those are of one length.
        """
        self.is_inferred, columns = True, {}
        for name, seen in sorted(self.features.items()):
            is_bytes = seen.dtype == tf.string and not seen.steps and max(seen.lengths) == 1
            if seen.steps and len(seen.lengths) > 1:
                warnings.warn(
                    f'The steps of "{name}" differ in length, and are joined.', stacklevel=1
                )
            rows = seen.steps and len(seen.lengths) == 1 and max(seen.lengths) > 1
            dtype = tf.uint8 if is_bytes else seen.dtype or tf.int64
            columns[name] = {
                "type": dtype,
                "shape": [-1, *seen.lengths] if rows else [-1],
                "default": [],
            }
        return Schema({"columns": columns})


def _note(features: dict[str, Seen], record: Any) -> None:
    lists = [(name, False, [feature]) for name, feature in record.context.feature.items()]
    lists += [
        (name, True, each.feature) for name, each in record.feature_lists.feature_list.items()
    ]
    for name, steps, parts in lists:
        seen = features.setdefault(name, Seen(steps))
        for kind, feature in ((part.WhichOneof("kind"), part) for part in parts):
            if kind:
                seen.dtype = seen.dtype or _TYPES[kind]
                seen.lengths.add(len(values := getattr(feature, kind).value))
                seen.first = next(iter(values), None) if seen.first is None else seen.first


def _payloads(files: TFRecordFiles, wanted: int) -> Iterator[bytes]:
    """From the starts of a few files. A reader stops at a corrupt record, so it is started anew."""
    for place, part in enumerate(files.parts[:_TRIES]):
        left, done = min(len(files.parts), _MAX_FILES) - place, 0
        share = min(part.count, -(-wanted // max(left, 1)))
        for _ in range(_TRIES):
            with tf.init_scope():
                records = tf.data.TFRecordDataset(os.fsencode(part.path), part.compression).skip(
                    done
                )
                payloads = list(datasets.tries(records, share).as_numpy_iterator())
            yield from payloads
            done, share = done + len(payloads) + 1, share - len(payloads)
            if share <= 0 or done >= part.count:
                break
