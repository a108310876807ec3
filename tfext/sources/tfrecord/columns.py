"""Converts between serialized `tf.train.Example`s and the columns of a schema.

An Example stores only lists of int64, float32 or strings. A column has any type and shape, and is
stored in one of two ways. Usually it is a list of its values. It may also be a string of their
bytes: always if its encoding is "raw", and for a uint8 or int8 column if the file stores strings.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels import features
from tfext.kernels.batch import DeferredImage
from tfext.kernels.features import FeatureValues
from tfext.kernels.stock.features import ABSENT, NO_KIND, FeatureRequest
from tfext.sources.reading import unfinished
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.sample import Sample, infer_schema
from tfext.sources.tfrecord.schema import Schema, SchemaColumn

Rows: TypeAlias = tf.Tensor | tf.RaggedTensor

# Where in its record the raw "image" lies, which is too large to be copied out of it for nothing.
_IMAGE_SPAN = unfinished("image, start and size")


class Columns:
    """Parses records into columns: `parse` for a source's `read`, and `finish` for its `example`.

    Args:
      schema: The columns, or None to infer them from `sample`.
      sample: What the first records show. It also tells how each column is stored.
      only: The names of the columns to read. None or an empty list stands for all.
    """

    def __init__(self, schema: Schema | None, sample: Sample, only: Sequence[str] | None) -> None:
        if schema:
            known = schema.columns
        else:  # Only the wanted columns are inferred, since another might be refused.
            wanted = {name: stored for name, stored in sample.items() if name in (only or ())}
            known = infer_schema(wanted or sample).columns
        for name in only or ():
            if name not in known:
                raise ValueError(
                    f'There is no column "{name}", only: {", ".join(known if schema else sample)}.'
                )
        if not known:
            raise ValueError("The schema has no columns.")
        self._columns = [known[name] for name in only or known]
        self._sample = sample
        self._expects_no_others = schema is None and not only

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        """Parses and checks every column of a vector of records.

        A column that is still a string of bytes, or whose varying shape is still flat, is left
        under an unfinished key.
        """
        wanted = {column.name: _wanted_list(column, self._sample) for column in self._columns}
        wanted_shapes = {
            column.shape_key: FeatureRequest(tf.int64, len(column.shape))
            for column in self._columns
            if column.shape_key
        }
        lists = parsing.parse_lists(payloads, wanted | wanted_shapes, context)
        if self._expects_no_others:
            present = [tf.cast(found.kinds >= NO_KIND, tf.int32) for found in lists.values()]
            refuse_more_features(payloads, tf.add_n(present), context)

        rows = {unfinished(key): lists[key].values for key in wanted_shapes}
        for column in self._columns:
            values = _column_values(column, lists, context)
            needs_reshape = -1 in column.shape and len(column.shape) > 1
            is_final = values.dtype == column.dtype and not needs_reshape
            rows[column.name if is_final else unfinished(column.name)] = values
            if lists[column.name].spans is not None:
                rows[_IMAGE_SPAN] = lists[column.name].spans
        return rows

    def finish(self, row: Example, defers: bool = False) -> Example:
        """Gives the unfinished columns of one row their types and shapes.

        With `defers`, raw pixels under "image" stay in their record, as a `DeferredImage`.
        """
        example = dict(row)
        for column in self._columns:
            if unfinished(column.name) not in row:
                continue
            values = example.pop(unfinished(column.name))
            is_bytes = values.dtype != column.dtype
            shape = _result_shape(column, is_bytes)
            known = tf.TensorShape([None if length == -1 else length for length in shape])
            actual_shape = example.pop(unfinished(column.shape_key)) if column.shape_key else shape
            if column.name == "image" and _IMAGE_SPAN in row:
                start, size = tf.unstack(example.pop(_IMAGE_SPAN))
                if defers:
                    sides = tf.cast(actual_shape, tf.int32)
                    example[column.name] = DeferredImage.from_bytes(values, start, sides, known)
                    continue
                values = tf.strings.substr(values, start, size)
            if is_bytes:
                values = _decode_bytes(values, column.dtype)
            example[column.name] = tf.reshape(values, actual_shape)
            example[column.name].set_shape(known)
        return example


def refuse_more_features(payloads: tf.Tensor, count: int | tf.Tensor, context: Checks) -> None:
    """Fails each record with more than `count` features, so that none is dropped in silence."""
    context.require(
        features.count_features(payloads, context.native) <= count,
        "it has a feature that the first records lack. Give a schema, or name the features to read "
        "with columns=.",
    )


def schema_for(specs: Mapping[str, tf.TypeSpec]) -> Schema:
    """Returns a schema under which `serialize` stores examples of these specs exactly."""
    columns = {}
    for name, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
            raise ValueError(f'"{name}" is no plain tensor and cannot be stored. Drop it: {spec}.')
        is_too_wide_for_a_list = spec.dtype in (tf.float64, tf.uint64)
        raw = spec.dtype != tf.string and (spec.shape.rank > 1 or is_too_wide_for_a_list)
        shape = [length or -1 for length in spec.shape]
        columns[name] = {"type": spec.dtype, "shape": shape, "encoding": "raw" if raw else "list"}
    return Schema({"columns": columns})


def serialize(example: Mapping[str, np.ndarray], columns: Sequence[SchemaColumn]) -> bytes:
    """Returns an example of NumPy values as a serialized `tf.train.Example`."""
    record = tf.train.Example()
    stored = record.features.feature
    for column in columns:
        value = example[column.name]
        feature = stored[column.name]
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


def _wanted_list(column: SchemaColumn, sample: Sample) -> FeatureRequest:
    """Returns the list to ask the parser for. A width of 0 asks for one of any length."""
    stored = sample.get(column.name)
    has_steps = stored is not None and stored.steps
    holds_strings = stored is not None and stored.dtype == "string"
    if column.raw or (holds_strings and column.dtype in (tf.uint8, tf.int8)):
        is_one_string = column.raw or len(column.shape) < 2
        in_place = _is_raw_image(column) and not has_steps
        return FeatureRequest(tf.string, 1 if is_one_string else 0, has_steps, in_place)
    width = 0 if -1 in column.shape else math.prod(column.shape)
    return FeatureRequest(parsing.stored_type(column.dtype), width, has_steps)


def _is_raw_image(column: SchemaColumn) -> bool:
    """Whether it holds the bytes of an image or a clip, whose shape is known without them."""
    is_image = column.name == "image" and column.dtype == tf.uint8 and len(column.shape) in (3, 4)
    has_shape = bool(column.shape_key) or -1 not in column.shape
    return is_image and column.raw and has_shape and column.shape[-1] > 0


def _result_shape(column: SchemaColumn, is_bytes: bool) -> tuple[int, ...]:
    """Returns the column's shape, except that a string read as bytes is a vector even at rank 0."""
    return (-1,) if is_bytes and not column.shape and not column.raw else column.shape


def _subject(column: SchemaColumn) -> str:
    return f'column "{column.name}"'


def _column_values(
    column: SchemaColumn, lists: Mapping[str, FeatureValues], context: Checks
) -> Rows:
    """Returns a column's checked values: as strings of bytes, ragged rows, or in their shape."""
    stored = lists[column.name]
    is_bytes = stored.values.dtype == tf.string and column.dtype != tf.string
    is_ragged = stored.values.shape.rank == 1  # The records' values lie end to end.
    shape = _result_shape(column, is_bytes)
    values, counts = stored.values, stored.lengths

    if column.default is None or column.raw:
        _require_present(column, stored, shape, context)
    elif not is_ragged and np.size(column.default):
        is_given = stored.kinds > NO_KIND
        default = tf.constant(np.ravel(column.default), values.dtype)
        values = tf.where(is_given[:, None], values, default)
        counts = tf.where(is_given, counts, values.shape[1])

    if is_ragged:
        values = tf.RaggedTensor.from_row_lengths(values, tf.cast(counts, tf.int64), validate=False)
    if is_bytes:
        values, counts = _join_bytes(column, values, counts, stored.spans, context)
    elif values.dtype != column.dtype:
        values = _cast(column, values, context)

    context.require(
        _fits_shape(column, shape, counts, lists),
        f"{_subject(column)} has ",
        counts,
        f" values, which do not fit its shape {list(column.shape)}.",
    )
    return values if is_bytes or is_ragged else tf.reshape(values, [-1, *shape])


def _require_present(
    column: SchemaColumn, stored: FeatureValues, shape: tuple[int, ...], context: Checks
) -> None:
    subject = _subject(column)
    if column.raw:
        context.require(stored.lengths == 1, f"{subject} is missing, or is not one string.")
    elif -1 in shape:
        context.require(stored.kinds != ABSENT, f"{subject} is missing.")
    else:
        context.require(stored.lengths > 0, f"{subject} is missing or empty.")


def _join_bytes(
    column: SchemaColumn, strings: Rows, counts: tf.Tensor, spans: tf.Tensor | None, context: Checks
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one string for each record, and how many of the column's values that holds."""
    subject = _subject(column)
    if isinstance(strings, tf.RaggedTensor):
        joined = tf.strings.reduce_join(strings, axis=1)
    else:
        advice = ' strings. Give it the type "string".'
        context.require(counts <= 1, f"{subject} has ", counts, advice)
        joined = tf.reshape(strings, [-1])
    lengths = tf.strings.length(joined) if spans is None else spans[:, 1]
    context.require(
        lengths % column.dtype.size == 0,
        f"{subject} does not hold a whole number of {column.dtype.name} values.",
    )
    return joined, lengths // column.dtype.size


def _fits_shape(
    column: SchemaColumn,
    shape: tuple[int, ...],
    counts: tf.Tensor,
    lists: Mapping[str, FeatureValues],
) -> tf.Tensor:
    """Returns for each record whether so many values can take the column's shape."""
    if not column.shape_key:
        fixed_size = abs(math.prod(shape))
        return counts % fixed_size == 0 if -1 in shape else counts == fixed_size
    stored_shape = lists[column.shape_key]
    sides = stored_shape.values
    is_open = np.array(shape) < 0
    are_allowed = (sides >= 0) & (sides <= tf.int32.max) & ((sides == shape) | is_open)
    size = tf.reduce_prod(tf.cast(sides, tf.float64), axis=1)  # As an int64, it could overflow.
    has_the_rank = stored_shape.lengths == len(shape)
    return has_the_rank & tf.reduce_all(are_allowed, axis=1) & (size == tf.cast(counts, tf.float64))


def _cast(column: SchemaColumn, values: Rows, context: Checks) -> Rows:
    """Casts to the column's type, and fails each record with a value that is out of its range."""
    dtype = column.dtype
    cast = tf.cast(values, dtype)
    if dtype.is_floating:
        fits = tf.math.is_finite(cast) | ~tf.math.is_finite(values)
    else:
        low, high = (0, 1) if dtype.is_bool else (dtype.min, min(dtype.max, tf.int64.max))
        fits = (values >= low) & (values <= high)

    def first_out_of_range() -> tf.Tensor:
        return tf.ragged.boolean_mask(values, ~fits).to_tensor(shape=[None, 1])[:, 0]

    context.require(
        tf.reduce_all(fits, axis=1),
        f"{_subject(column)} holds ",
        first_out_of_range,
        f", which does not fit in {dtype.name}.",
    )
    return cast


def _decode_bytes(string: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)  # decode_raw lacks these two.
    values = tf.io.decode_raw(string, signed or dtype)
    return tf.bitcast(values, dtype) if signed else values
