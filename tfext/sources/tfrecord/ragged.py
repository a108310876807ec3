"""Stores a ragged field as plain columns: its values, and the row lengths of each ragged axis.

The boxes of a clip, for example, become "boxes" (Nx4) and "boxes/row_lengths_0" (T).
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext.engine.fields import Example, flatten


def ranks_of(specs: Example) -> dict[str, int]:
    """Returns the number of ragged axes of each field that has any."""
    return {
        key: spec.ragged_rank
        for key, spec in flatten(specs)
        if isinstance(spec, tf.RaggedTensorSpec)
    }


def with_length_keys(keys: Sequence[str], ranks: Mapping[str, int]) -> list[str]:
    """Returns the names of all the columns that these fields are stored in."""
    return [name for key in keys for name in (key, *_length_keys(key, ranks.get(key, 0)))]


@tf.autograph.experimental.do_not_convert
def to_columns(example: Example) -> Example:
    """Returns the example with no nested dict and no ragged field."""
    columns: Example = {}
    for key, field in flatten(example):
        if isinstance(field, tf.RaggedTensor):
            columns.update(zip(_length_keys(key, field.ragged_rank), field.nested_row_lengths()))
            field = field.flat_values
        columns[key] = field
    return columns


def from_columns(columns: Example, ranks: Mapping[str, int]) -> Example:
    """Puts together those of the ragged fields that have been read."""
    example = dict(columns)
    for key in ranks.keys() & columns.keys():
        lengths = [example.pop(name) for name in _length_keys(key, ranks[key])]
        example[key] = tf.RaggedTensor.from_nested_row_lengths(
            example[key], lengths, validate=False
        )
    return example


def _length_keys(key: str, rank: int) -> list[str]:
    return [f"{key}/row_lengths_{axis}" for axis in range(rank)]
