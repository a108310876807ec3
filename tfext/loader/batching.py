"""Collates examples into batches, by the rule that the plan has for each field.

`Dataset.batch` raises, with no field or record named, as soon as two shapes differ; and the fields
of a failed example may have any shape. So this takes two steps. `stack` pads whatever varies, and
each row remembers its true shapes. `collate` then applies each field's rule to that, and looks only
at the examples that have not failed. engine/collation.py has the rules.
"""

from collections.abc import Mapping
from typing import TypeVar

import tensorflow as tf

from tfext.common.datasets import Dataset, Tensors
from tfext.engine import fields
from tfext.engine.collation import Collate, Stack, StackedField
from tfext.engine.deferring import deferred_images
from tfext.loader.rows import Row
from tfext.sources.source import Source

Batch = TypeVar("Batch")
Rules = Mapping[str, Collate]


def has_static_shapes(example: Tensors) -> bool:
    """Whether every field is dense, and has a shape that is known while tracing."""
    images = deferred_images(example)
    leaves = tf.nest.flatten(
        fields.without(example, *images) if isinstance(example, dict) else example
    )
    are_dense = all(isinstance(leaf, tf.Tensor) for leaf in leaves)
    return are_dense and all(leaf.shape.is_fully_defined() for leaf in [*leaves, *images.values()])


def varying_shapes(example: Tensors) -> tuple[tf.Tensor, ...]:
    """Returns the value of `Row.shapes` for this example."""
    return tuple(tf.shape(leaf) for leaf in tf.nest.flatten(example) if _varies(leaf))


def stack(examples: Dataset, batch_size: int, rules: Rules) -> Dataset:
    """Batches a dataset of (example, row), and pads each varying field with its rule's fill."""
    example_spec, _ = examples.element_spec
    if not any(map(_varies, tf.nest.flatten(example_spec))):
        return examples.batch(batch_size)

    def stack_field(key: str, values: Dataset) -> Dataset:
        if not _varies(values.element_spec):
            return values.batch(batch_size)
        fill = rules.get(key, Stack()).padding_value(key, values.element_spec.dtype)
        return values.padded_batch(batch_size, padding_values=fill)

    # `padded_batch` takes no ragged or sparse field. A window has a dataset for each field, so
    # that each can be batched in its own way.
    def stack_window(window: Tensors, rows: Row) -> Dataset:
        stacked = list(map(stack_field, _leaf_keys(window), tf.nest.flatten(window)))
        stacked_rows = tf.nest.map_structure(lambda values: values.batch(batch_size), rows)
        return Dataset.zip((tf.nest.pack_sequence_as(window, stacked), stacked_rows))

    return examples.window(batch_size).flat_map(stack_window)


def collate(
    batch: Batch,
    rows: Row,
    rules: Rules,
    source: Source,
    rendered_shapes: Mapping[str, tf.Tensor] | None = None,
) -> tuple[Batch, Row]:
    """Applies each field's rule to a batch from `stack`. It still has a row for each example.

    `rendered_shapes` has the true shapes of the fields that were rendered straight into the batch,
    which `rows` lacks.
    """
    recorded_shapes, rendered_shapes = iter(rows.shapes), rendered_shapes or {}
    collated = []
    for key, values in zip(_leaf_keys(batch), tf.nest.flatten(batch)):
        rule = rules.get(key, Stack())
        if _varies(values, batch_axes=1):
            shapes = rendered_shapes[key] if key in rendered_shapes else next(recorded_shapes)
        elif rule.changes_fixed_shapes and isinstance(values, tf.Tensor):
            shapes = tf.tile([values.shape[1:].as_list()], [tf.size(rows.record), 1])
        else:
            collated.append(values)
            continue
        gathered = StackedField(key, values, shapes, rows.ok, lambda: source.name(rows.record))
        collated.append(rule.collate(gathered))
    return tf.nest.pack_sequence_as(batch, collated), rows._replace(shapes=())


def refill(batches: Dataset, batch_size: int, rules: Rules, source: Source) -> Dataset:
    """Makes full batches of those that have lost their failed examples, and drops the rest."""

    def record_shapes(example: Tensors, row: Row) -> tuple[Tensors, Row]:
        return example, row._replace(shapes=varying_shapes(example))

    examples = batches.unbatch().map(record_shapes)
    full = stack(examples, batch_size, rules).filter(lambda _, r: tf.size(r.record) == batch_size)
    return full.map(lambda batch, rows: collate(batch, rows, rules, source))


def finish(batch: Tensors, rows: Row, rules: Rules, source: Source) -> Tensors:
    """Gives each field its last form, once no example will be dropped or replaced any more."""
    if not isinstance(batch, dict):
        return batch
    for key, rule in rules.items():
        if fields.has(batch, key):
            field = fields.get(batch, key)
            outputs = rule.finish(key, field, rows.valid, lambda: source.name(rows.record))
            batch = fields.updated(batch, outputs)
    return batch


def set_batch_size(batch: Batch, batch_size: int) -> Batch:
    """States the length of each field's first axis, so that it is known while tracing."""

    def with_length(leaf: tf.Tensor) -> tf.Tensor:
        if isinstance(leaf, tf.RaggedTensor) and leaf.uniform_row_length is None:
            row_splits = tf.ensure_shape(leaf.row_splits, [batch_size + 1])
            return tf.RaggedTensor.from_row_splits(leaf.values, row_splits, validate=False)
        if isinstance(leaf, tf.Tensor) and leaf.shape.rank:
            return tf.ensure_shape(leaf, [batch_size, *leaf.shape[1:]])
        return leaf

    return tf.nest.map_structure(with_length, batch)


def keep_rows(batch: Batch, keep: tf.Tensor) -> Batch:
    """Returns the rows for which `keep` is true. If it is for all, nothing is copied."""
    return tf.cond(
        tf.reduce_all(keep), lambda: batch, lambda: gather_rows(batch, tf.where(keep)[:, 0])
    )


def gather_rows(batch: Batch, indices: tf.Tensor) -> Batch:
    """Returns these rows of each field."""

    def gather(leaf: tf.Tensor) -> tf.Tensor:
        if not isinstance(leaf, tf.SparseTensor):
            return tf.gather(leaf, indices)
        # The values could be zeros, which a dense form would lose. Their numbers, from 1, are not.
        numbers = leaf.with_values(tf.range(tf.size(leaf.values)) + 1)
        numbers = tf.sparse.from_dense(tf.gather(tf.sparse.to_dense(numbers), indices))
        return numbers.with_values(tf.gather(leaf.values, numbers.values - 1))

    return tf.nest.map_structure(gather, batch)


def _varies(leaf: tf.Tensor | tf.TypeSpec, batch_axes: int = 0) -> bool:
    """Whether a tensor or spec is dense, with an axis whose length is not known while tracing."""
    is_dense = isinstance(leaf, tf.Tensor | tf.TensorSpec) and leaf.shape.rank is not None
    return is_dense and not leaf.shape[batch_axes:].is_fully_defined()


def _leaf_keys(structure: object, prefix: str = "") -> list[str]:
    """Returns a key for each leaf, in the order of `tf.nest.flatten`."""
    if not isinstance(structure, Mapping):
        key = prefix.removesuffix("/") or "an output"
        return [key for _ in tf.nest.flatten(structure)]
    keys = []
    for name in sorted(structure):
        keys += _leaf_keys(structure[name], f"{prefix}{name}/")
    return keys
