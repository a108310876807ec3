"""What the first records of TFRecord files show of their features, and the schema that implies.

Each file's index stores its description as JSON, so that opening a dataset reads no record.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext.sources.tfrecord.schema import Schema

_DTYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
_MAX_FIRST_BYTES = 16
_OBJECT_FEATURE = re.compile("(^|/)objects?/")


@dataclasses.dataclass
class FeatureSummary:
    """How one feature is stored in the sampled records. The attributes are the JSON's keys.

    Attributes:
      steps: Whether it is a feature list of a `tf.train.SequenceExample`.
      dtype: "int64", "float32" or "string", or None if no record says.
      lengths: The different lengths that it has, or that its steps have.
      first: Its first value, or the start of that if it is a string.
    """

    steps: bool
    dtype: str | None = None
    lengths: list[int] = dataclasses.field(default_factory=list)
    first: int | float | str | None = None

    def add(self, other: "FeatureSummary") -> None:
        """Takes in what later records show."""
        self.dtype = self.dtype or other.dtype
        self.lengths = sorted({*self.lengths, *other.lengths})
        if self.first is None:
            self.first = other.first


Sample = Mapping[str, FeatureSummary]


def describe(payloads: Iterable[bytes]) -> str:
    """Returns the records' features as JSON, which is null if none of them is an Example."""
    summaries: dict[str, FeatureSummary] = {}
    has_examples = False
    for payload in payloads:
        try:
            # An Example parses as a SequenceExample that has only a context.
            record = tf.train.SequenceExample.FromString(payload)
        except DecodeError:
            continue
        has_examples = True
        for name, feature in record.context.feature.items():
            summaries.setdefault(name, FeatureSummary(steps=False)).add(_summarize(feature))
        for name, feature_list in record.feature_lists.feature_list.items():
            summary = summaries.setdefault(name, FeatureSummary(steps=True))
            for step in feature_list.feature:
                summary.add(_summarize(step))
    description = summaries if has_examples else None
    return json.dumps(description, default=dataclasses.asdict, sort_keys=True)


def merge_descriptions(descriptions: Iterable[str]) -> Sample | None:
    """Returns one sample from what `describe` gave for several files, or None if all are null."""
    files = [file for file in map(json.loads, descriptions) if file is not None]
    if not files:
        return None
    summaries: dict[str, FeatureSummary] = {}
    for file in files:
        for name, values in file.items():
            summary = FeatureSummary(**values)
            summaries.setdefault(name, FeatureSummary(summary.steps)).add(summary)
    return summaries


def infer_schema(sample: Sample) -> Schema:
    """Returns a schema in which each column is a vector that may be empty.

    A feature that always holds one string becomes its bytes, as uint8. A feature list whose steps
    have several values becomes a matrix, with a row for each step.
    """
    columns = {}
    for name, summary in sorted(sample.items()):
        shape = [-1]
        if summary.steps and len(summary.lengths) > 1:
            raise ValueError(
                f'The steps of "{name}" differ in length. To join them, give a schema with the '
                "shape [-1] for it; or leave it out with columns=."
            )
        if summary.steps and summary.lengths and summary.lengths[0] > 1:
            shape = [-1, summary.lengths[0]]
        columns[name] = {"type": _infer_type(name, summary), "shape": shape, "default": []}
    return Schema({"columns": columns})


def _infer_type(name: str, summary: FeatureSummary) -> str:
    if _OBJECT_FEATURE.search(name):
        # Its type must not depend on how many objects the sampled records happen to have.
        return summary.dtype or _object_detection_type(name)
    is_one_string = summary.dtype == "string" and not summary.steps and max(summary.lengths) == 1
    if is_one_string:
        return "uint8"
    return summary.dtype or "int64"


def _object_detection_type(name: str) -> str:
    """Returns the type that the Object Detection API gives to a feature of this name."""
    if re.search("/(text|mask|view)$", name):
        return "string"
    return "float32" if re.search("/bbox/|/(area|weight|x|y)$", name) else "int64"


def _summarize(feature: tf.train.Feature) -> FeatureSummary:
    kind = feature.WhichOneof("kind")
    if not kind:
        return FeatureSummary(steps=False)
    values = getattr(feature, kind).value
    first = next(iter(values), None)
    if isinstance(first, bytes):
        first = first[:_MAX_FIRST_BYTES].decode("latin-1")
    return FeatureSummary(steps=False, dtype=_DTYPES[kind], lengths=[len(values)], first=first)
