"""Works out a dataset's `class_names`: the source's, in the order that the pipeline leaves.

An op such as `remap` gives the labels other numbers. To learn what becomes of each, an op that
reads the labels by name is run on a vector of all of them. So a user's op counts like a built-in
one. A step that does not say what it writes, such as a function, is taken to keep the numbers.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext.common.datasets import Specs
from tfext.engine import fields
from tfext.engine.op import Op
from tfext.engine.pipeline import Pipeline
from tfext.loader.plan import Preprocess
from tfext.sources.facts import SupervisedKeys
from tfext.sources.source import Source

_MAX_CLASSES = 2**20  # Larger numbers are ids of another kind, which no list of names could serve.


def find_class_names(
    source: Source, preprocess: Preprocess, as_supervised: bool | SupervisedKeys, output: Specs
) -> list[str]:
    """Returns the name of each label that `load` gives, or an empty list if they are not known.

    Args:
      source: It names the labels as they are stored.
      preprocess, as_supervised: As in `load`.
      output: The spec of the dataset's elements.
    """
    names = [str(name) for name in source.class_names]
    if not names:
        return []
    # For each field of labels, the number that each of the source's classes has in it.
    numbers: dict[str, np.ndarray | None]
    numbers = dict.fromkeys([*source.facts.labels, "mask"], np.arange(len(names)))
    for op in _ops_in(preprocess):
        inkey = next((key for key in op.reads() or () if key in numbers), None)
        for outkey in op.writes() or ():
            if inkey is not None:
                numbers[outkey] = _renumber(op, inkey, outkey, numbers[inkey])
            elif outkey in numbers:  # The labels are replaced by something else.
                numbers[outkey] = None

    if isinstance(output, Mapping):
        keys = [key for key in numbers if fields.has(dict(output), key)]
    else:
        supervised_keys = source.facts.supervised_keys if as_supervised is True else as_supervised
        keys = tf.nest.flatten(supervised_keys[1]) if supervised_keys else []
    key = next((key for key in keys if key in numbers), None)
    return names if key is None else _sort_names(names, numbers[key])


def _ops_in(step: object) -> Iterator[Op]:
    if isinstance(step, Op):
        yield step
    elif isinstance(step, Pipeline):
        for inner in step.steps:
            yield from _ops_in(inner)


def _renumber(op: Op, inkey: str, outkey: str, numbers: np.ndarray | None) -> np.ndarray | None:
    """Returns what the op makes of each number, if it maps labels to labels one by one.

    Any other op, such as `onehot` or `choice`, changes the labels' form and keeps their numbers.
    """
    if numbers is None:
        return None
    spec = tf.TensorSpec(numbers.shape, tf.int64)
    function = tf.function(lambda labels: fields.get(op({inkey: labels}), outkey), autograph=False)
    try:
        with tf.init_scope():
            traced = function.get_concrete_function(spec)
            result = traced.structured_outputs
            if not isinstance(result, tf.Tensor) or not result.dtype.is_integer:
                return numbers
            if result.shape != spec.shape:
                return numbers
            forwards = traced(tf.constant(numbers, tf.int64)).numpy()
            backwards = traced(tf.constant(numbers[::-1], tf.int64)).numpy()
    except (KeyError, TypeError, ValueError, tf.errors.OpError):  # It takes no such vector.
        return numbers
    return forwards if np.array_equal(forwards, backwards[::-1]) else numbers


def _sort_names(names: Sequence[str], numbers: np.ndarray | None) -> list[str]:
    """Puts each name at its number. Merged classes share a name, and an unused number has ""."""
    if numbers is None or numbers.max() >= max(_MAX_CLASSES, len(names)):
        return []
    merged: list[list[str]] = [[] for _ in range(int(numbers.max()) + 1)]
    for name, number in zip(names, numbers.tolist()):
        if name and number >= 0:
            merged[number].append(name)
    return [" or ".join(group) for group in merged]
