"""Reads and writes `tf.train.Example`s as a schema's columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.data.schema import Column, Schema
from tfext.ops import faults
from tfext.ops.base import Example

_STORED_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}

Features = Mapping[str, tf.train.Feature]


def infer_schema(features: Features) -> Schema:
    """Every column as a vector: int64, float32, or uint8 for bytes. Lists of bytes are strings."""
    schema = Schema()
    for name in sorted(features):
        dtype = _STORED_TYPES.get(features[name].WhichOneof("kind"), tf.int64)
        schema.add_column(name, tf.uint8 if len(features[name].bytes_list.value) == 1 else dtype)
    return schema


def parse(serialized: tf.Tensor, columns: Sequence[Column], sample: Features) -> Example:
    """A record's columns. `sample` is another record, which shows how each of them is stored."""
    stored = {column.name: _stored_type(column, sample) for column in columns}
    stored |= {column.shape_key: tf.int64 for column in columns if column.shape_key}
    if faults.provenance().failed:
        checks = [({"_": tf.string}, "it is not a tf.train.Example.")]
        for name, dtype in stored.items():
            checks.append(({name: dtype}, f'column "{name}" is not stored as {dtype.name}.'))
        for types, message in checks:
            found = faults.explained(
                lambda record, t=types: _lists(record, t), (serialized,), message
            )
            with tf.control_dependencies(list(found.values())):
                serialized = tf.identity(serialized)
    lists = _lists(serialized, stored)
    return {column.name: _value(column, lists, serialized) for column in columns}


def schema_for(specs: Mapping[str, Any]) -> Schema:
    """The schema under which `serialize` stores examples exactly."""
    columns = {}
    for name, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
            raise ValueError(f'"{name}" is no plain tensor and cannot be stored. Drop it: {spec}.')
        raw = spec.dtype != tf.string and (
            spec.shape.rank > 1 or spec.dtype in (tf.float64, tf.uint64)
        )
        shape = [length or -1 for length in spec.shape]
        columns[name] = {"type": spec.dtype, "shape": shape, "encoding": "raw" if raw else "list"}
    return Schema({"columns": columns})


def serialize(example: Mapping[str, Any], columns: Sequence[Column]) -> bytes:
    record = tf.train.Example()
    features = record.features.feature
    for column in columns:
        value, feature = example[column.name], features[column.name]
        if column.dtype == tf.string:
            feature.bytes_list.value.extend(np.array(value, object).flat)
        elif column.raw:
            feature.bytes_list.value.append(value.tobytes())
        elif column.dtype.is_floating:
            feature.float_list.value.extend(np.ravel(value).astype(np.float32).tolist())
        else:
            feature.int64_list.value.extend(np.ravel(value).astype(np.int64).tolist())
        if column.shape_key:
            features[column.shape_key].int64_list.value.extend(value.shape)
    return record.SerializeToString(deterministic=True)


def _stored_type(column: Column, sample: Features) -> tf.DType:
    if column.raw or column.dtype == tf.string:
        return tf.string
    is_bytes = column.name in sample and sample[column.name].HasField("bytes_list")
    if is_bytes and column.dtype in (tf.uint8, tf.int8):
        return tf.string
    return tf.float32 if column.dtype.is_floating else tf.int64


def _lists(serialized: tf.Tensor, types: Mapping[str, tf.DType]) -> dict[str, tf.Tensor]:
    features = {
        k: tf.io.FixedLenSequenceFeature([], t, allow_missing=True) for k, t in types.items()
    }
    return tf.io.parse_single_example(serialized, features)


def _value(column: Column, lists: Mapping[str, tf.Tensor], serialized: tf.Tensor) -> tf.Tensor:
    subject, values = f'column "{column.name}"', lists[column.name]
    is_bytes = values.dtype == tf.string and column.dtype != tf.string
    # Bytes are a vector even at rank 0.
    shape: Any = (-1,) if is_bytes and not column.shape and not column.raw else column.shape

    count = tf.size(values)
    if column.raw:
        values = faults.require(count == 1, values, f"{subject} is missing, or is not one string.")
    elif -1 in shape:  # It may be an empty list, which parses as a missing one does.
        present = tf.cond(count > 0, lambda: True, lambda: _has(serialized, column.name))
        values = faults.require(present, values, f"{subject} is missing.")
    else:
        values = faults.require(count > 0, values, f"{subject} is missing or empty.")

    if is_bytes:
        values = faults.explained(
            lambda strings: tf.io.decode_raw(strings, column.dtype),
            (values if column.raw else _joined(values, len(shape) > 1, subject),),
            f"{subject} does not hold a whole number of {column.dtype.name} values.",
        )
    elif values.dtype != column.dtype:
        values = _cast(values, column.dtype, subject)

    static = [None if length == -1 else length for length in shape]
    count, known = tf.size(values), abs(math.prod(shape))
    if column.shape_key:
        shape = tf.cast(lists[column.shape_key], tf.int32)
        fits = count == tf.reduce_prod(shape)
    else:
        fits = count % known == 0 if -1 in shape else count == known
    message = f"{subject} has ", count, f" values, which do not fit its shape {list(column.shape)}."
    return tf.ensure_shape(tf.reshape(faults.require(fits, values, *message), shape), static)


def _joined(strings: tf.Tensor, may_be_rows: bool, subject: str) -> tf.Tensor:
    count = tf.size(strings)
    message = f"{subject} has ", count, ' strings. Give it the type "string".'
    strings = faults.require((count <= 1) | may_be_rows, strings, *message)
    return tf.cond(count == 1, lambda: strings[0], lambda: tf.strings.reduce_join(strings))


def _cast(values: tf.Tensor, dtype: tf.DType, subject: str) -> tf.Tensor:
    cast = tf.cast(values, dtype)
    if dtype.is_floating:
        fits = tf.math.is_finite(cast) | ~tf.math.is_finite(values)
    else:
        low, high = (0, 1) if dtype.is_bool else (dtype.min, min(dtype.max, tf.int64.max))
        fits = (values >= low) & (values <= high)
    message = (
        f"{subject} holds ",
        lambda: values[~fits][:1],
        f", which does not fit in {dtype.name}.",
    )
    return faults.require(tf.reduce_all(fits), cast, *message)


def _has(serialized: tf.Tensor, name: str) -> tf.Tensor:
    found = serialized[None]
    for message, field in [
        ("Example", "features"),
        ("Features", "feature"),
        ("Features.FeatureEntry", "key"),
    ]:
        found = tf.io.decode_proto(found, f"tensorflow.{message}", [field], [tf.string]).values[0]
        found = tf.reshape(found, [-1])
    return tf.reduce_any(found == name)
