"""The base class of STQ and PQ.

Both metrics depend only on overlaps: how many pixels each true id shares with each predicted id.
`Metric` checks the inputs and counts the overlaps, and a subclass turns them into scores.

Users store pickled metrics, so the modules, names and attributes of these classes must not change.
"""

import collections
import math
import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tfext.common import arguments
from tfext.engine.panoptic_ids import DIVISOR, VOID_CLASS
from tfext.step.benchmarks import Benchmark, BenchmarkLike
from tfext.step.ids import split_ids

# From (true id, predicted id) to the number, or the total weight, of the pixels that have both.
Overlaps = collections.Counter[tuple[int, int]]

_MAX_ID_COUNT = 2**31


class _FlatFrame(NamedTuple):
    """One frame of a call to `update_state`, with its maps flattened to vectors."""

    sequence: Hashable
    truth: np.ndarray
    prediction: np.ndarray
    weights: np.ndarray | None


class Metric:
    """Accumulates frames, in any order and on any number of workers.

    A subclass implements `reset_state`, `_add` and `_merge`.
    """

    def __init__(
        self,
        num_classes: int,
        things: Iterable[int],
        ignore_label: int = VOID_CLASS,
        divisor: int = DIVISOR,
    ) -> None:
        self._num_classes = arguments.integer("num_classes", num_classes, 1)
        self._things = {
            arguments.integer("each of things", thing, 0, num_classes - 1) for thing in things
        }
        self._void = arguments.integer("ignore_label", ignore_label, 0)
        self._divisor = arguments.integer("divisor", divisor, 1)
        self._id_count = (max(num_classes - 1, ignore_label) + 1) * self._divisor
        if self._id_count > _MAX_ID_COUNT:
            raise ValueError(f"With divisor={divisor}, ids would not fit in an int32.")
        self.reset_state()

    @classmethod
    def of(cls, benchmark: BenchmarkLike) -> Self:
        """Returns the metric for a benchmark's classes.

        Args:
          benchmark: A `Benchmark`, its name or its JSON file.
        """
        benchmark = Benchmark.of(benchmark)
        num_classes = len(benchmark.class_names)
        return cls(num_classes, benchmark.things, benchmark.void_label, benchmark.divisor)

    def reset_state(self) -> None:
        """Forgets all frames."""
        raise NotImplementedError

    def update_state(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sequence_id: ArrayLike = 0,
        weights: ArrayLike | None = None,
    ) -> None:
        """Adds one frame (HxW or HxWx1) or a batch of frames, given as arrays or eager tensors.

        Args:
          y_true: The true ids.
          y_pred: The predicted ids. They may include the long ids of `Tracker.of`.
          sequence_id: The video that the frames are from. For a batch, you can also pass one for
            each frame.
          weights: A weight for each pixel, or one for each frame. A frame whose weights are all 0
            is left out.

        Raises:
          ValueError: The class of an id is neither known nor void.
        """
        frames = _flatten_frames(y_true, y_pred, sequence_id, weights)
        # Count every frame first, so that an invalid id leaves the state unchanged.
        all_overlaps = [self._count_overlaps(frame) for frame in frames]
        for frame, overlaps in zip(frames, all_overlaps):
            if overlaps or weights is None:
                self._add(frame.sequence, overlaps)

    def merge_state(self, metrics: Self | Iterable[Self]) -> None:
        """Adds the frames that other metrics have seen, such as those of other workers.

        The scores are exactly the same, however the frames were divided among the metrics.

        Args:
          metrics: One or several metrics of the same kind, created with the same arguments.
        """
        others = list(metrics) if isinstance(metrics, Iterable) else [metrics]
        if any(other._settings() != self._settings() for other in others):
            raise ValueError("Only metrics that were made with the same arguments can be merged.")
        for other in others:
            self._merge(other)

    def _add(self, sequence: Hashable, overlaps: Overlaps) -> None:
        """Adds one frame to the state."""
        raise NotImplementedError

    def _merge(self, other: Self) -> None:
        """Adds the state of a metric with the same settings."""
        raise NotImplementedError

    def _settings(self) -> tuple[Hashable, int, set[int], int, int]:
        # Comparing `_add` tells STQ from PQ, and still lets a subclass merge with its base.
        return type(self)._add, self._num_classes, self._things, self._void, self._divisor

    def _count_overlaps(self, frame: _FlatFrame) -> Overlaps:
        # Maps are long runs of one id, so there are far fewer runs to sort than pixels.
        truth, prediction = frame.truth, frame.prediction
        starts_run = np.ones(truth.size, bool)
        np.not_equal(truth[1:], truth[:-1], out=starts_run[1:])
        starts_run[1:] |= prediction[1:] != prediction[:-1]
        run_starts = np.flatnonzero(starts_run)
        if frame.weights is None:
            run_weights = np.diff(run_starts, append=truth.size)
        else:
            run_weights = np.add.reduceat(frame.weights, run_starts)

        true_ids = self._check_ids("y_true", truth[run_starts])
        predicted_ids = self._check_ids("y_pred", prediction[run_starts])
        packed_pairs, pair_of_run = np.unique(
            true_ids * _MAX_ID_COUNT + predicted_ids, return_inverse=True
        )
        pair_weights = np.bincount(pair_of_run, run_weights)

        overlaps = Overlaps()
        for packed_pair, weight in zip(packed_pairs.tolist(), pair_weights.tolist()):
            if weight > 0:
                overlaps[divmod(packed_pair, _MAX_ID_COUNT)] = weight
        return overlaps

    def _classes_of(self, ids: ArrayLike) -> np.ndarray:
        classes, _ = split_ids(ids, self._divisor, self._id_count // self._divisor)
        return classes

    def _class_by_id(self, overlaps: Overlaps) -> dict[int, int]:
        """Returns the class of every true and predicted id in `overlaps`."""
        ids = list({id for pair in overlaps for id in pair})
        return dict(zip(ids, self._classes_of(ids).tolist()))

    def _check_ids(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Returns the ids as int64. Raises a ValueError if a class is neither known nor void."""
        ids = ids.astype(np.int64)
        classes = self._classes_of(ids)
        is_invalid = (ids < 0) | ((classes >= self._num_classes) & (classes != self._void))
        if is_invalid.any():
            raise ValueError(
                f"{name} holds the id {ids[is_invalid][0]}, of class {classes[is_invalid][0]}. Ids "
                f"are class x {self._divisor} + instance, with a class below {self._num_classes} "
                f"or {self._void} for void."
            )
        return ids


def segment_sizes(
    overlaps: Mapping[tuple[int, int], int],
) -> tuple[collections.Counter[int], collections.Counter[int]]:
    """Returns the number of pixels of each true id, and of each predicted id."""
    true_sizes = collections.Counter[int]()
    predicted_sizes = collections.Counter[int]()
    for (true_id, predicted_id), pixels in overlaps.items():
        true_sizes[true_id] += pixels
        predicted_sizes[predicted_id] += pixels
    return true_sizes, predicted_sizes


def mean(values: Collection[float]) -> float:
    """Returns the mean, or 0 for no values. The result does not depend on their order."""
    return math.fsum(values) / max(len(values), 1)


def sequence_key(sequence_id: ArrayLike) -> Hashable:
    """Returns a sequence id as a Python value, so that a tensor, bytes and a str compare equal."""
    value = np.asarray(sequence_id).item()
    return os.fsdecode(value) if isinstance(value, bytes) else value


def as_ids(name: str, values: ArrayLike) -> np.ndarray:
    """Returns the argument `name` as an array. Raises a ValueError unless it holds integers."""
    ids = np.asarray(values)
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer ids, not {ids.dtype}.")
    return ids


def _flatten_frames(
    y_true: ArrayLike, y_pred: ArrayLike, sequence_id: ArrayLike, weights: ArrayLike | None
) -> list[_FlatFrame]:
    """Checks the arguments of `update_state`, and splits them into frames."""
    truth = as_ids("y_true", y_true)
    prediction = as_ids("y_pred", y_pred)
    if truth.squeeze().shape != prediction.squeeze().shape:
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has {prediction.shape}.")
    sequences = np.ravel(np.asarray(sequence_id))
    is_batch = len(sequences) > 1 or truth.ndim > 3 or (truth.ndim == 3 and truth.shape[2] > 1)
    num_frames = len(truth) if is_batch and truth.ndim else 1
    if len(sequences) not in (1, num_frames):
        raise ValueError(f"There are {len(sequences)} sequence ids for maps of {truth.shape}.")

    true_rows = truth.reshape(num_frames, -1)
    predicted_rows = prediction.reshape(num_frames, -1)
    weight_rows = None if weights is None else _flatten_weights(weights, truth, num_frames)
    frames = []
    for index, sequence in enumerate(np.broadcast_to(sequences, num_frames)):
        frame_weights = None if weight_rows is None else weight_rows[index]
        key = sequence_key(sequence)
        frames.append(_FlatFrame(key, true_rows[index], predicted_rows[index], frame_weights))
    return frames


def _flatten_weights(weights: ArrayLike, truth: np.ndarray, num_frames: int) -> np.ndarray:
    """Returns a weight for each pixel, with a row for each frame."""
    weights = np.asarray(weights, np.float64)
    has_valid_shape = weights.size == num_frames or weights.squeeze().shape == truth.squeeze().shape
    if not has_valid_shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            "weights must be finite and not negative, one for each frame or for each pixel of "
            f"{truth.shape}. Their shape is {weights.shape}."
        )
    return np.broadcast_to(weights.reshape(num_frames, -1), (num_frames, truth.size // num_frames))
