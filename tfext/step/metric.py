"""What STQ and PQ share: both need only the pixels that each true id shares with each predicted."""

import collections
import math
import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tfext.common import arguments
from tfext.ops.panoptic import DIVISOR, VOID_CLASS
from tfext.step.benchmarks import Benchmark
from tfext.step.ids import split

Overlaps = collections.Counter[tuple[int, int]]

_ID_COUNT = 2**31


class Metric:
    """Ids are class x `divisor` + instance, or a tracker's long ones.

    Frames can come in any order and on any worker.
    """

    def __init__(
        self,
        num_classes: int,
        things: Iterable[int],
        ignore_label: int = VOID_CLASS,
        divisor: int = DIVISOR,
    ) -> None:
        self._num_classes = arguments.integer("num_classes", num_classes, 1)
        self._things = {arguments.integer("each of things", t, 0, num_classes - 1) for t in things}
        self._void = arguments.integer("ignore_label", ignore_label, 0)
        self._divisor = arguments.integer("divisor", divisor, 1)
        self._id_count = (max(num_classes - 1, ignore_label) + 1) * self._divisor
        if self._id_count > _ID_COUNT:
            raise ValueError(f"With divisor={divisor}, ids would not fit in an int32.")
        self.reset_state()

    @classmethod
    def of(cls, benchmark: Any) -> Self:
        """For a `Benchmark`, its name or its JSON file."""
        known = Benchmark.of(benchmark)
        return cls(len(known.class_names), known.things, known.void_label, known.divisor)

    def reset_state(self) -> None:
        raise NotImplementedError

    def update_state(
        self, y_true: Any, y_pred: Any, sequence_id: Any = 0, weights: Any = None
    ) -> None:
        """Adds a frame, HxW or HxWx1, or a batch of them, from arrays or eager tensors.

        Args:
          y_true: The true ids.
          y_pred: The predicted ones.
          sequence_id: One for all, or one for each frame of a batch.
          weights: How much each pixel counts. In a batch, also one for each frame.
        """
        frames = _frames(y_true, y_pred, sequence_id, weights)
        for sequence, overlaps in [(each, self._overlaps_of(*maps)) for each, *maps in frames]:
            if overlaps or weights is None:
                self._add(sequence, overlaps)

    def merge_state(self, metrics: Self | Iterable[Self]) -> None:
        """Adds the frames of other metrics, however the frames were divided among them."""
        others: list[Any] = [metrics] if isinstance(metrics, Metric) else list(metrics)
        if any(other._settings() != self._settings() for other in others):
            raise ValueError("Only metrics that were made with the same arguments can be merged.")
        for other in others:
            self._merge(other)

    def _add(self, sequence: Hashable, overlaps: Overlaps) -> None:
        raise NotImplementedError

    def _merge(self, other: Self) -> None:
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        return type(self)._add, self._num_classes, self._things, self._void, self._divisor

    def _overlaps_of(self, truth: np.ndarray, prediction: np.ndarray, weights: Any) -> Overlaps:
        # Maps are long runs of one id, so there are far fewer runs to sort than pixels.
        starts = np.ones(truth.size, bool)
        np.not_equal(truth[1:], truth[:-1], out=starts[1:])
        starts[1:] |= prediction[1:] != prediction[:-1]
        runs = np.flatnonzero(starts)
        true_ids = self._checked("y_true", truth[runs])
        pairs = true_ids * _ID_COUNT + self._checked("y_pred", prediction[runs])
        distinct, inverse = np.unique(pairs, return_inverse=True)
        sizes = (
            np.diff(runs, append=truth.size) if weights is None else np.add.reduceat(weights, runs)
        )
        keys = (divmod(pair, _ID_COUNT) for pair in distinct.tolist())
        return +collections.Counter(dict(zip(keys, np.bincount(inverse, sizes).tolist())))

    def _split(self, ids: Any) -> tuple[np.ndarray, np.ndarray]:
        return split(ids, self._divisor, self._id_count // self._divisor)

    def _classes(self, overlaps: Overlaps) -> dict[int, int]:
        """Of each id."""
        ids = list({id for pair in overlaps for id in pair})
        return dict(zip(ids, self._split(ids)[0].tolist()))

    def _checked(self, name: str, ids: np.ndarray) -> np.ndarray:
        ids = ids.astype(np.int64)
        classes = self._split(ids)[0]
        wrong = ids[(ids < 0) | ((classes >= self._num_classes) & (classes != self._void))]
        if wrong.size:
            raise ValueError(
                f"{name} holds the id {wrong[0]}, of class {self._split(wrong[0])[0]}. Ids are "
                f"class x {self._divisor} + instance, with a class below {self._num_classes} or "
                f"{self._void} for void."
            )
        return ids


def totals(
    overlaps: Mapping[tuple[int, int], int],
) -> tuple[collections.Counter[int], collections.Counter[int]]:
    """The size of each true id, and of each predicted one."""
    true_sizes, predicted_sizes = collections.Counter[int](), collections.Counter[int]()
    for (true, predicted), pixels in overlaps.items():
        true_sizes[true] += pixels
        predicted_sizes[predicted] += pixels
    return true_sizes, predicted_sizes


def mean(values: Collection[float]) -> float:
    return math.fsum(values) / max(len(values), 1)  # fsum does not depend on the order.


def plain(sequence_id: Any) -> Hashable:
    """A tensor, bytes and str of one name are the same sequence."""
    value = np.asarray(sequence_id).item()
    return os.fsdecode(value) if isinstance(value, bytes) else value


def as_ids(name: str, values: Any) -> np.ndarray:
    ids = np.asarray(values)
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer ids, not {ids.dtype}.")
    return ids


def _frames(y_true: Any, y_pred: Any, sequence_id: Any, weights: Any) -> Iterator[tuple[Any, ...]]:
    """The sequence of each, and its ids and weights as vectors."""
    truth, prediction = as_ids("y_true", y_true), as_ids("y_pred", y_pred)
    if truth.squeeze().shape != prediction.squeeze().shape:
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has {prediction.shape}.")
    sequences = np.ravel(np.asarray(sequence_id))
    is_batch = len(sequences) > 1 or truth.ndim > 3 or (truth.ndim == 3 and truth.shape[2] > 1)
    count = len(truth) if is_batch and truth.ndim else 1
    if len(sequences) not in (1, count):
        raise ValueError(f"There are {len(sequences)} sequence ids for maps of {truth.shape}.")
    rows: list[Any] = [maps.reshape(count, -1) for maps in (truth, prediction)]
    if weights is not None:
        weights = np.asarray(weights, np.float64)
        fits = weights.size == count or weights.squeeze().shape == truth.squeeze().shape
        if not fits or not np.all(np.isfinite(weights) & (weights >= 0)):
            raise ValueError(
                f"weights must be finite and not negative, one for each frame or for each pixel of "
                f"{truth.shape}. Their shape is {weights.shape}."
            )
        weights = np.broadcast_to(weights.reshape(count, -1), rows[0].shape)
    rows.append([None] * count if weights is None else weights)
    return zip(map(plain, np.broadcast_to(sequences, count)), *rows)
