"""Runs the work for one example on each row of a batch, in a loop of the graph.

The work is traced once. A field that it only passes on does not go through the loop. The others are
put together by their rules, as under `load`, except that rows of different lengths may be ragged:

    Boxes, and the fields linked to them    Ragged, since geometry may drop some; unless padded.
    Fields of a batch that came ragged      Dense if the steps give one size, and otherwise ragged.
    All others                              Dense. Rows that differ in shape are an error.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import zeros_for
from tfext.engine import fields
from tfext.engine.checks import Status
from tfext.engine.collation import Collate, Stack, StackedField
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.objects import OBJECTS_VALID, object_rows
from tfext.engine.roles import Masks

_PARALLEL_ROWS = 16


class _Row(NamedTuple):
    """What the loop gives for one row. Each part is a tensor, or a dict or tuple of them."""

    stacked: dict[str, Field]  # Fields of one shape, and ragged ones.
    wrapped: dict[str, tuple[tf.Tensor, tf.Tensor]]  # The others by reference, with their shapes.
    seed: tf.Tensor | tuple[()]
    status: Status | tuple[()]


def map_rows(
    work: Callable[[Example, Context], Example],
    batch: Example,
    context: Context,
    image_keys: Collection[str] = (),
) -> Example:
    """Returns the batch of `work(row, row_context)`. A row that fails does so in `context`.

    Args:
      work: Is traced once, and so must be called within a graph.
      batch: Its fields may be dense, ragged or sparse.
      context: That of the batch. It takes over what the work has learned about the fields.
      image_keys: The fields whose rows are made dense, if they are ragged.
    """
    given = dict(fields.flatten(batch))
    inner = context.fork(batched=False, will_be_batched=True, valid_before=True)
    output: Example = {}  # These two are filled in by the trace.
    passed_on: Example = {}

    def run_row(index: tf.Tensor) -> _Row:
        inner.seed = None if context.seed is None else context.seed[index]
        inner.name = lambda: context.row_names()[index]
        row = {key: _take_row(field, index) for key, field in given.items()}
        for key in image_keys:
            if isinstance(row.get(key), tf.RaggedTensor):
                row[key] = make_dense(key, row[key], inner)
        _size_empty_masks(row, image_keys, inner)
        output.update(work(fields.updated(batch, row), inner))

        originals = {id(row[key]): field for key, field in given.items()}
        stacked, wrapped = {}, {}
        for key, field in fields.flatten(output):
            has_plain_rule = type(inner.state[key].collate) is Stack
            if not tf.is_tensor(field) or (id(field) in originals and has_plain_rule):
                passed_on[key] = originals.get(id(field), field)
            elif isinstance(field, tf.SparseTensor):
                raise ValueError(f'"{key}" is sparse, so its rows cannot be put into a batch.')
            elif has_plain_rule and _is_to_be_ragged(key, field, given, output, inner):
                stacked[key] = make_ragged(field)
            elif is_final(field, inner.state[key].collate):
                stacked[key] = field
            else:
                wrapped[key] = tf_internals.wrap(field), tf.shape(field)
        seed = () if context.seed is None else inner.seed
        return _Row(stacked, wrapped, seed, () if inner.is_empty else inner.status())

    index_spec = tf.TensorSpec([], tf.int32)
    traced = tf.function(run_row, autograph=False).get_concrete_function(index_spec)
    specs = tf.nest.map_structure(tf.type_spec_from_value, traced.structured_outputs)
    for key, spec in specs.stacked.items():
        if not spec.shape.is_fully_defined() and isinstance(spec, tf.TensorSpec):
            specs.stacked[key] = tf.RaggedTensorSpec(spec.shape, spec.dtype, ragged_rank=0)
    rows = _loop(traced, context.batch_size, specs)

    context.state = inner.state
    if context.seed is not None:
        context.seed, context.draws = rows.seed, inner.draws
    if rows.status:
        context.adopt(rows.status)
    collated = {
        key: _collate(key, fields.get(output, key), wrapped, shapes, context)
        for key, (wrapped, shapes) in rows.wrapped.items()
    }
    return fields.updated(output, {**passed_on, **rows.stacked, **collated})


def is_final(field: Field, rule: Collate) -> bool:
    """Whether such a row only needs to be stacked with the others."""
    is_fixed = isinstance(field, tf.Tensor) and field.shape.is_fully_defined()
    return is_fixed and not rule.changes_fixed_shapes


def _loop(function: Callable[[tf.Tensor], _Row], count: tf.Tensor, specs: _Row) -> _Row:
    if not tf.nest.flatten(specs):
        return specs
    rows = tf.map_fn(
        function, tf.range(count), fn_output_signature=specs, parallel_iterations=_PARALLEL_ROWS
    )
    ragged = {key: f for key, f in rows.stacked.items() if isinstance(f, tf.RaggedTensor)}
    if ragged:  # With no rows, the loop gives their values the wrong rank.
        ragged_specs = {key: tf.type_spec_from_value(field) for key, field in ragged.items()}
        empty = {key: zeros_for(spec, rows=0) for key, spec in ragged_specs.items()}
        rows.stacked.update(tf.cond(count > 0, lambda: ragged, lambda: empty))
    return rows


def _take_row(field: Field, index: tf.Tensor) -> Field:
    if isinstance(field, tf.SparseTensor):
        is_in_row = tf.equal(field.indices[:, 0], tf.cast(index, tf.int64))
        indices, values = field.indices[is_in_row][:, 1:], field.values[is_in_row]
        return tf.SparseTensor(indices, values, field.dense_shape[1:])
    return field[index] if tf.is_tensor(field) else field


def make_dense(key: str, row: tf.RaggedTensor, context: Context) -> tf.Tensor:
    """Returns a ragged row as the image or mask that it is, without a copy."""
    shape = row.bounding_shape()
    is_full = tf.equal(tf.size(row.flat_values, shape.dtype), tf.reduce_prod(shape))
    context.require(
        is_full,
        f'"{key}" has lines of different lengths, and so is no image or mask. If it is to stay as '
        f'it is, declare it with roles={{"{key}": tfext.roles.Role()}}.',
    )
    dense = tf.cond(is_full, lambda: tf.reshape(row.flat_values, shape), row.to_tensor)
    return tf.ensure_shape(dense, row.shape)


def _size_empty_masks(row: Example, image_keys: Collection[str], context: Context) -> None:
    """A ragged row with no masks has lost their height and width. It gets its image's."""
    image = row.get("image")
    if not isinstance(image, tf.Tensor) or image.shape.rank != 3:
        return
    for key in image_keys:
        masks = row[key]
        is_stack = isinstance(context.state[key].role, Masks) and isinstance(masks, tf.Tensor)
        if is_stack and masks.shape.rank == 3 and not masks.shape[1:].is_fully_defined():
            empty_shape = tf.concat([[0], tf.shape(image)[:2]], 0)
            shape = tf.where(tf.equal(tf.shape(masks)[0], 0), empty_shape, tf.shape(masks))
            row[key] = tf.ensure_shape(tf.reshape(masks, shape), masks.shape)


def _is_to_be_ragged(
    key: str, field: Field, given: Mapping[str, Field], output: Example, context: Context
) -> bool:
    if isinstance(field, tf.RaggedTensor):
        return True
    if field.shape.is_fully_defined() or field.shape.rank is None:
        return False
    if key in object_rows(output, context) and OBJECTS_VALID not in output:
        return field.shape[0] is None
    # A new key may be another name for any of the fields that were given.
    sources = [given[key]] if key in given else given.values()
    return any(isinstance(source, tf.RaggedTensor) for source in sources)


def make_ragged(row: Field) -> Field:
    """Makes each axis ragged up to the last of unknown length, as `Dataset.ragged_batch` does."""
    if isinstance(row, tf.RaggedTensor):
        return row
    last_unknown = max(axis for axis, length in enumerate(row.shape) if length is None)
    if not last_unknown:
        return row
    shape = tf.shape(row, tf.int64)
    lengths = [
        tf.fill([tf.reduce_prod(shape[:axis])], shape[axis]) for axis in range(1, last_unknown + 1)
    ]
    flat_shape = [tf.reduce_prod(shape[: last_unknown + 1]), *row.shape[last_unknown + 1 :]]
    values = tf.reshape(row, flat_shape)
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def _collate(
    key: str, like: tf.Tensor, wrapped: tf.Tensor, shapes: tf.Tensor, context: Context
) -> Field:
    """Pads the wrapped rows to one shape, and applies the field's rule to them."""
    rule, spec = context.state[key].collate, tf.TensorSpec(like.shape, like.dtype)
    fill = rule.padding_value(key, spec.dtype)

    def apply_rule(wrapped: tf.Tensor, shapes: tf.Tensor, ok: tf.Tensor) -> Field:
        largest = tf.reduce_max(shapes, axis=0)

        def pad(wrapped_row: tf.Tensor) -> tf.Tensor:
            row = tf_internals.unwrap(wrapped_row, spec)
            margins = tf.stack([tf.zeros_like(largest), largest - tf.shape(row)], axis=1)
            return tf.ensure_shape(tf.pad(row, margins, constant_values=fill), spec.shape)

        values = tf.map_fn(pad, wrapped, fn_output_signature=spec)
        return rule.collate(StackedField(key, values, shapes, ok, context.row_names))

    def collate_nothing() -> Field:
        """A rule needs a row to look at. It gets an empty one, which is then cut off."""
        row = tf.zeros([length or 0 for length in spec.shape], spec.dtype)
        return apply_rule(tf_internals.wrap(row)[None], tf.shape(row)[None], tf.constant([True]))[
            :0
        ]

    count = tf.shape(shapes)[0]
    ok = tf.broadcast_to(context.ok, [count])
    return tf.cond(count > 0, lambda: apply_rule(wrapped, shapes, ok), collate_nothing)
