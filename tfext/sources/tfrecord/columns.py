"""Reads and writes `tf.train.Example`s as a schema's columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels import features
from tfext.kernels.features import Lists
from tfext.kernels.stock.features import ABSENT, NO_KIND, Wanted
from tfext.sources.reading import unfinished
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.sample import Sample, inferred
from tfext.sources.tfrecord.schema import Column, Schema


class Columns:
    """Those of a schema, or else those that `sample` shows. That also tells how each is stored."""

    def __init__(self, schema: Schema | None, sample: Sample, only: Sequence[str] | None) -> None:
        known = (
            schema or inferred({k: v for k, v in sample.items() if k in (only or sample)} or sample)
        ).columns
        for name in (name for name in only or () if name not in known):
            raise ValueError(
                f'There is no column "{name}", only: {", ".join(known if schema else sample)}.'
            )
        if not known:
            raise ValueError("The schema has no columns.")
        self._columns = [known[name] for name in only or known]
        self._sample, self._is_inferred = sample, schema is None and not only
        self.roles: dict[str, Any] = {}
        self.facts: dict[str, Any] = {}

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        """Checks every column, but leaves bytes as strings and varying shapes flat."""
        wanted = {column.name: _wanted(column, self._sample) for column in self._columns}
        shapes = {c.shape_key: Wanted(tf.int64, len(c.shape)) for c in self._columns if c.shape_key}
        lists = parsing.lists(payloads, wanted | shapes, context)
        if self._is_inferred:
            _refuse_other_features(payloads, lists, context)
        rows = {unfinished(key): lists[key].values for key in shapes}
        for column in self._columns:
            values = _values(column, lists, context)
            is_flat = -1 in column.shape and len(column.shape) > 1
            is_final = values.dtype == column.dtype and not is_flat
            rows[column.name if is_final else unfinished(column.name)] = values
        return rows

    def finish(self, row: Example) -> Example:
        example = dict(row)
        for column in (c for c in self._columns if unfinished(c.name) in row):
            values = example.pop(unfinished(column.name))
            shape = _shape(column, is_bytes := values.dtype != column.dtype)
            values = _from_bytes(values, column.dtype) if is_bytes else values
            own = example.pop(unfinished(column.shape_key)) if column.shape_key else shape
            example[column.name] = tf.reshape(values, own)
            example[column.name].set_shape([None if length == -1 else length for length in shape])
        return example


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
    stored = record.features.feature
    for column in columns:
        value, feature = example[column.name], stored[column.name]
        if column.dtype == tf.string:
            feature.bytes_list.value.extend(np.array(value, object).flat)
        elif column.raw:
            feature.bytes_list.value.append(value.tobytes())
        elif column.dtype.is_floating:
            feature.float_list.value.extend(np.ravel(value).astype(np.float32).tolist())
        else:
            feature.int64_list.value.extend(np.ravel(value).astype(np.int64).tolist())
        if column.shape_key:
            stored[column.shape_key].int64_list.value.extend(value.shape)
    return record.SerializeToString(deterministic=True)


def _wanted(column: Column, sample: Sample) -> Wanted:
    seen = sample.get(column.name)
    is_bytes, steps = bool(seen and seen.dtype == "string"), bool(seen and seen.steps)
    if column.raw or (is_bytes and column.dtype in (tf.uint8, tf.int8)):
        return Wanted(tf.string, int(column.raw or len(column.shape) < 2), steps)
    width = 0 if -1 in column.shape else math.prod(column.shape)
    return Wanted(parsing.stored_type(column.dtype), width, steps)


def _refuse_other_features(
    payloads: tf.Tensor, lists: Mapping[str, Lists], context: Checks
) -> None:
    found = tf.add_n([tf.cast(each.kinds >= NO_KIND, tf.int32) for each in lists.values()])
    refuse_more_features(payloads, found, context)


def refuse_more_features(payloads: tf.Tensor, count: Any, context: Checks) -> None:
    context.require(
        features.count_features(payloads, context.native) <= count,
        "it has a feature that the first records lack. Give a schema, or name the features to read "
        "with columns=.",
    )


def _shape(column: Column, is_bytes: bool) -> tuple[int, ...]:
    """Bytes are a vector even at rank 0."""
    return (-1,) if is_bytes and not column.shape and not column.raw else column.shape


def _values(column: Column, lists: Mapping[str, Lists], context: Checks) -> Any:
    subject, (kinds, counts, values) = f'column "{column.name}"', lists[column.name]
    is_bytes = values.dtype == tf.string and column.dtype != tf.string
    shape, is_flat = _shape(column, is_bytes), values.shape.rank == 1
    if column.default is not None and not column.raw:
        if not is_flat and np.size(column.default):
            is_given, default = kinds > NO_KIND, tf.constant(np.ravel(column.default), values.dtype)
            values = tf.where(is_given[:, None], values, default)
            counts = tf.where(is_given, counts, values.shape[1])
    elif column.raw:
        context.require(counts == 1, f"{subject} is missing, or is not one string.")
    elif -1 in shape:
        context.require(kinds != ABSENT, f"{subject} is missing.")
    else:
        context.require(counts > 0, f"{subject} is missing or empty.")

    if is_flat:
        values = tf.RaggedTensor.from_row_lengths(values, tf.cast(counts, tf.int64), validate=False)
    if is_bytes:
        if not is_flat:
            message = f"{subject} has ", counts, ' strings. Give it the type "string".'
            context.require(counts <= 1, *message)
        values = tf.strings.reduce_join(values, axis=1) if is_flat else tf.reshape(values, [-1])
        size, length = column.dtype.size, tf.strings.length(values)
        counts, name = length // size, column.dtype.name
        context.require(
            length % size == 0, f"{subject} does not hold a whole number of {name} values."
        )
    elif values.dtype != column.dtype:
        values = _cast(values, column.dtype, subject, context)

    known = abs(math.prod(shape))
    if column.shape_key:
        _, ranks, sides = lists[column.shape_key]
        agree = (sides >= 0) & (sides < 2**31) & ((sides == shape) | (np.array(shape) < 0))
        fits = (ranks == len(shape)) & tf.reduce_all(agree, axis=1)
        fits &= tf.reduce_prod(tf.cast(sides, tf.float64), axis=1) == tf.cast(counts, tf.float64)
    else:
        fits = counts % known == 0 if -1 in shape else counts == known
    message = (
        f"{subject} has ",
        counts,
        f" values, which do not fit its shape {list(column.shape)}.",
    )
    context.require(fits, *message)
    return values if is_bytes or is_flat else tf.reshape(values, [-1, *shape])


def _cast(values: Any, dtype: tf.DType, subject: str, context: Checks) -> Any:
    cast = tf.cast(values, dtype)
    if dtype.is_floating:
        fits = tf.math.is_finite(cast) | ~tf.math.is_finite(values)
    else:
        low, high = (0, 1) if dtype.is_bool else (dtype.min, min(dtype.max, tf.int64.max))
        fits = (values >= low) & (values <= high)

    def misfits() -> tf.Tensor:
        return tf.ragged.boolean_mask(values, ~fits).to_tensor(shape=[None, 1])[:, 0]

    message = f"{subject} holds ", misfits, f", which does not fit in {dtype.name}."
    context.require(tf.reduce_all(fits, axis=1), *message)
    return cast


def _from_bytes(string: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)  # decode_raw lacks these two.
    values = tf.io.decode_raw(string, signed or dtype)
    return tf.bitcast(values, dtype) if signed else values
