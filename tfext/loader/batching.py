"""Stacks examples, names a field whose shapes differ, and gives batches their last form."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.checks import join, raise_unless
from tfext.engine.context import VALID
from tfext.engine.fields import MissingKeyError, keys_present
from tfext.loader.rows import Row
from tfext.sources.source import Source


def is_static(leaf: Any) -> bool:
    return isinstance(leaf, tf.Tensor | tf.TensorSpec) and leaf.shape.is_fully_defined()


def varying_shapes(example: Any) -> tuple[tf.Tensor, ...]:
    return tuple(tf.shape(leaf) for leaf in tf.nest.flatten(example) if _varies(leaf))


def stacked(examples: Dataset, size: int, fills: Mapping[str, float]) -> Dataset:
    """Batches, in which varying fields are padded, since a failed example is of another shape."""
    specs = examples.element_spec
    if not any(map(_varies, tf.nest.flatten(specs))):
        return examples.batch(size)

    def stack(key: str, column: Dataset) -> Dataset:
        if not _varies(column.element_spec):
            return column.batch(size)
        fill = tf.cast(fills[key], column.element_spec.dtype) if fills.get(key) else None
        return column.padded_batch(size, padding_values=fill)

    def stack_each(columns: Any, row: Row) -> Dataset:
        batches = list(map(stack, _keys(columns), tf.nest.flatten(columns)))
        rows = tf.nest.map_structure(lambda column: column.batch(size), row)
        return Dataset.zip((tf.nest.pack_sequence_as(columns, batches), rows))

    return examples.window(size).flat_map(stack_each)


def refilled(batches: Dataset, size: int, fills: Mapping[str, float]) -> Dataset:
    """Full batches, of those that have lost their failed examples."""
    examples = batches.map(lambda batch, row: (batch, chosen(row, row.ok))).unbatch()
    return stacked(examples, size, fills).filter(lambda _, row: tf.size(row.record) == size)


def unpadded(batch: Any, row: Row, fills: Mapping[str, float], source: Source) -> tuple[Any, Row]:
    """Undoes that padding. The sound examples must agree in shape, unless a field has a fill."""

    def fitted(key: str, padded: tf.Tensor, shapes: tf.Tensor) -> tf.Tensor:
        first = tf.argmax(row.ok)
        differs = row.ok & tf.reduce_any(shapes != shapes[first], axis=1)

        def message() -> tf.Tensor:
            other, names = tf.argmax(differs), source.name(row.record)
            return join(
                *(f'"{key}" is ', shapes[first], " in ", names[first], ", but ", shapes[other]),
                *(" in ", names[other], ", so it cannot be batched. Resize it, leave it out with "),
                f'keep or drop, or pad it with pad_batch("{key}").',
                " Objects take pad_objects or ragged_objects.",
            )

        may_vary = any(fields.within(key, each) for each in fills)
        checks = [] if may_vary else [raise_unless(~tf.reduce_any(differs), message)]
        with tf.control_dependencies(checks):
            largest = tf.reduce_max(tf.where(row.ok[:, None], shapes, shapes[first]), axis=0)
            size = tf.concat([[-1], largest], axis=0)
            return tf.ensure_shape(tf.slice(padded, size * 0, size), padded.shape)

    leaves, shapes = tf.nest.flatten(batch), iter(row.shapes)
    for place, key in enumerate(_keys(batch)):
        if _varies(leaves[place], axes=1):
            leaves[place] = fitted(key, leaves[place], next(shapes))
    return tf.nest.pack_sequence_as(batch, leaves), row._replace(shapes=())


def chosen(batch: Any, kept: tf.Tensor) -> Any:
    """The rows that are `kept`."""
    return tf.cond(
        tf.reduce_all(kept), lambda: batch, lambda: gathered(batch, tf.where(kept)[:, 0])
    )


def gathered(batch: Any, places: tf.Tensor) -> Any:
    def gather(leaf: Any) -> Any:
        if isinstance(leaf, tf.SparseTensor):
            return tf.sparse.from_dense(tf.gather(tf.sparse.to_dense(leaf), places))
        return tf.gather(leaf, places)

    return tf.nest.map_structure(gather, batch)


def finished(
    element: Any, valid: tf.Tensor | None, size: int | None, keys: Any, close: Callable[..., Any]
) -> Any:
    """With `valid` if it pads, a static batch size if it has one, and by the supervised `keys`."""
    if valid is not None:
        if not isinstance(element, Mapping) or VALID in element:
            raise ValueError(f'remainder="pad" needs examples that are dicts without a "{VALID}".')
        element = {**element, VALID: valid}

    def sized(leaf: Any) -> Any:
        is_dense = isinstance(leaf, tf.Tensor) and leaf.shape.rank
        return tf.ensure_shape(leaf, [size, *leaf.shape[1:]]) if is_dense else leaf

    element = close(tf.nest.map_structure(sized, element) if size else element)
    return element if keys is None else _supervised(element, keys, pads=valid is not None)


def supervised_keys(source: Source, as_supervised: Any) -> Any:
    if isinstance(as_supervised, tuple | list) and len(as_supervised) in (2, 3):
        return as_supervised
    if not isinstance(as_supervised, bool):
        raise TypeError(
            f"as_supervised must be a bool or (input, target) keys, not {as_supervised!r}."
        )
    if as_supervised and source.facts.supervised_keys is None:
        raise ValueError(
            'The dataset names no supervised keys. Give as_supervised=("input", "target").'
        )
    return source.facts.supervised_keys if as_supervised else None


def _supervised(example: Any, keys: Any, pads: bool) -> Any:
    def field(key: str) -> Any:
        if (found := fields.get(example, key)) is None:
            raise MissingKeyError(
                f'as_supervised needs "{key}". {keys_present(example)} Name other fields with '
                'as_supervised=("input", "target").'
            )
        return found

    inputs, targets, *weights = tf.nest.map_structure(field, tuple(keys))
    if pads:
        weights = [_pad_weights(example[VALID], targets, *weights)]
    return inputs, targets, *weights


def _pad_weights(valid: tf.Tensor, targets: Any, weights: Any = None) -> Any:
    """Sample weights that are 0 on padding. Keras's metrics need one for each value of a loss."""

    def shaped(rank: int) -> tf.Tensor:
        return tf.cast(valid, tf.float32)[(..., *[None] * (rank - valid.shape.rank))]

    def for_target(target: tf.Tensor) -> tf.Tensor:
        # The loss takes up a last axis of floats or of length 1, and none of class numbers.
        own = target.shape.rank - valid.shape.rank
        is_classes = not target.dtype.is_floating and target.shape[-1:] != [1]
        axes = valid.shape.rank + max(own - (not is_classes), 0)
        weights = tf.broadcast_to(shaped(axes), tf.shape(target)[:axes])
        weights.set_shape(target.shape[:axes])
        return weights[..., None] if own == 2 and not is_classes else weights  # It may be a map.

    if weights is None:
        return tf.nest.map_structure(for_target, targets)
    return tf.nest.map_structure(lambda w: tf.cast(w, tf.float32) * shaped(w.shape.rank), weights)


def _varies(leaf: Any, axes: int = 0) -> bool:
    is_dense = isinstance(leaf, tf.Tensor | tf.TensorSpec) and leaf.shape.rank is not None
    return is_dense and not leaf.shape[axes:].is_fully_defined()


def _keys(structure: Any, prefix: str = "") -> list[str]:
    """A name for each leaf, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        return [name for k in sorted(structure) for name in _keys(structure[k], f"{prefix}{k}/")]
    return [prefix[:-1] or "an output"] * len(tf.nest.flatten(structure))
