"""The specs of batches, and tensors that are carried by reference."""

import tensorflow as tf

from tfext.common.datasets import Specs, Tensors


def batched_spec(spec: Specs, batch_size: int | None = None) -> Specs:
    """Returns the specs that `Dataset.batch` gives for elements of these nested specs.

    It calls `TypeSpec._batch`, as tf.data does. The public way is to build a dataset.
    """
    return tf.nest.map_structure(lambda leaf: leaf._batch(batch_size), spec)  # noqa: SLF001


def unbatched_spec(spec: Specs) -> Specs:
    """Returns the specs that `Dataset.unbatch` gives for batches of these nested specs.

    It calls `TypeSpec._unbatch`, as tf.data does. A row of a ragged batch keeps a
    `RaggedTensorSpec`, even where its `ragged_rank` is 0 and its value is a dense tensor.
    """
    return tf.nest.map_structure(lambda leaf: leaf._unbatch(), spec)  # noqa: SLF001


def wrap(tensors: Tensors) -> tf.Tensor:
    """Returns one scalar that holds nested tensors, for `unwrap` to give back.

    The scalar is the variant tensor of an optional. It assumes that an optional holds its tensors
    by reference, and that such scalars can be batched and gathered like any others, whatever the
    shapes inside. So examples can be regrouped without copying a pixel.
    """
    return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(tensors, expand_composites=True))


def unwrap(wrapped: tf.Tensor, spec: Specs) -> Tensors:
    """Returns the tensors that `wrap` was given. `spec` holds their nested specs."""
    component_specs = tf.nest.flatten(spec, expand_composites=True)
    components = tf.raw_ops.OptionalGetValue(
        optional=wrapped,
        output_types=[component.dtype for component in component_specs],
        output_shapes=[component.shape for component in component_specs],
    )
    return tf.nest.pack_sequence_as(spec, components, expand_composites=True)
