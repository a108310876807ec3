"""What the first records of each file show of the features. A file's index holds it, as JSON."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext.sources.tfrecord.schema import Schema

_TYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
_MAX_FIRST = 16


@dataclasses.dataclass
class Seen:
    steps: bool  # Whether it is a SequenceExample's feature list.
    dtype: str | None = None
    lengths: list[int] = dataclasses.field(default_factory=list)  # Of it, or of each step.
    first: Any = None  # Its first value, or the start of that.

    def add(self, other: "Seen") -> None:
        self.dtype = self.dtype or other.dtype
        self.lengths = sorted({*self.lengths, *other.lengths})
        self.first = other.first if self.first is None else self.first


Sample = Mapping[str, Seen]


def described(payloads: Iterable[bytes]) -> str:
    """JSON, which is null if none of them is an Example."""
    features: dict[str, Seen] | None = None
    for payload in payloads:
        try:
            record = tf.train.SequenceExample.FromString(payload)  # An Example reads as one.
        except DecodeError:
            continue
        features = features or {}
        lists = [(name, False, [each]) for name, each in record.context.feature.items()]
        lists += [(n, True, each.feature) for n, each in record.feature_lists.feature_list.items()]
        for name, steps, parts in lists:
            seen = features.setdefault(name, Seen(steps))
            for part in parts:
                seen.add(_seen(part))
    return json.dumps(features, default=vars, sort_keys=True)


def merged(descriptions: Iterable[str]) -> Sample | None:
    features: dict[str, Seen] | None = None
    for description in (each for each in map(json.loads, descriptions) if each is not None):
        features = features or {}
        for name, seen in description.items():
            features.setdefault(name, Seen(seen["steps"])).add(Seen(**seen))
    return features


def inferred(sample: Sample) -> Schema:
    """Each column as a vector that may be empty: int64, float32, or uint8 for single bytes.

    A feature list has a row for each step, if those are of one length.
    """
    columns = {}
    for name, seen in sorted(sample.items()):
        is_bytes = seen.dtype == "string" and not seen.steps and max(seen.lengths) == 1
        dtype = seen.dtype or "int64"
        if re.search("(^|/)objects?/", name):  # Its type must not depend on how many a record has.
            is_bytes, dtype = False, seen.dtype or _type_of_objects(name)
        if seen.steps and len(seen.lengths) > 1:
            raise ValueError(
                f'The steps of "{name}" differ in length. To join them, give a schema with the '
                "shape [-1] for it; or leave it out with columns=."
            )
        has_rows = seen.steps and len(seen.lengths) == 1 and max(seen.lengths) > 1
        columns[name] = {
            "type": "uint8" if is_bytes else dtype,
            "shape": [-1, *seen.lengths] if has_rows else [-1],
            "default": [],
        }
    return Schema({"columns": columns})


def _type_of_objects(name: str) -> str:
    """As in the Object Detection API, for a list that is empty wherever it was seen."""
    if re.search("/(text|mask|view)$", name):
        return "string"
    return "float32" if re.search("/bbox/|/(area|weight|x|y)$", name) else "int64"


def _seen(feature: Any) -> Seen:
    if not (kind := feature.WhichOneof("kind")):
        return Seen(False)
    values = getattr(feature, kind).value
    first = next(iter(values), None)
    first = first[:_MAX_FIRST].decode("latin-1") if isinstance(first, bytes) else first
    return Seen(False, _TYPES[kind], [len(values)], first)
