"""Remembers which datasets start in mid-stream, so that later steps can refuse to count from 0."""

import weakref

from tfext.common.datasets import Dataset

# The mark is kept beside the dataset. As a name in its options, TensorFlow would log it.
_resumed: weakref.WeakSet[Dataset] = weakref.WeakSet()


def mark_resumed(dataset: Dataset) -> None:
    """Notes that `dataset` leaves out the start of its stream, as with `start_step`."""
    _resumed.add(dataset)


def is_resumed(dataset: Dataset) -> bool:
    """Returns whether `dataset`, or any dataset that it was made from, is marked as resumed.

    It assumes that each transformation keeps its input datasets alive, and lists them in the
    private `_inputs()`. No public API leads from a dataset to its inputs.
    """
    return dataset in _resumed or any(map(is_resumed, dataset._inputs()))  # noqa: SLF001
