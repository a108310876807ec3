"""Segmentation and Tracking Quality (Weber et al., 2021)."""

import collections
import math
import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from tfext.common import arguments

Overlaps = collections.Counter[tuple[int, int]]


class STQ:
    """The geometric mean of association quality (AQ) and mean IoU.

    Ids are class x `divisor` + instance. The state is only the number of pixels that each true id
    shares with each predicted one in each sequence, so frames can come in any order and on any
    worker. It can be pickled.
    """

    def __init__(
        self, num_classes: int, things: Iterable[int], ignore_label: int = 255, divisor: int = 1000
    ) -> None:
        self._num_classes = arguments.integer("num_classes", num_classes, 1)
        self._things = {arguments.integer("each of things", t, 0, num_classes - 1) for t in things}
        self._void = arguments.integer("ignore_label", ignore_label, 0)
        self._divisor = arguments.integer("divisor", divisor, 1)
        self._id_count = (max(num_classes - 1, ignore_label) + 1) * self._divisor
        if self._id_count > 2**31:
            raise ValueError(f"With divisor={divisor}, ids would not fit in an int32.")
        self.reset_state()

    def reset_state(self) -> None:
        self._overlaps: dict[Hashable, Overlaps] = collections.defaultdict(collections.Counter)
        self._lengths: collections.Counter[Hashable] = collections.Counter()

    def update_state(self, y_true: Any, y_pred: Any, sequence_id: Any = 0) -> None:
        """Adds one frame: two integer arrays or eager tensors of one shape."""
        truth, prediction = _ids("y_true", y_true), _ids("y_pred", y_pred)
        if truth.squeeze().shape != prediction.squeeze().shape:
            raise ValueError(f"y_true has shape {truth.shape}, but y_pred has {prediction.shape}.")
        truth, prediction = truth.ravel(), prediction.ravel()
        # Maps are long runs of one id, so there are far fewer runs to sort than pixels.
        starts = np.ones(truth.size, bool)
        np.not_equal(truth[1:], truth[:-1], out=starts[1:])
        starts[1:] |= prediction[1:] != prediction[:-1]
        runs = np.flatnonzero(starts)
        true_ids = self._checked("y_true", truth[runs])
        pairs = true_ids * self._id_count + self._checked("y_pred", prediction[runs])
        distinct, inverse = np.unique(pairs, return_inverse=True)
        pixels = np.bincount(inverse, np.diff(runs, append=truth.size))

        sequence = _plain(sequence_id)
        self._lengths[sequence] += 1
        keys = (divmod(pair, self._id_count) for pair in distinct.tolist())
        self._overlaps[sequence].update(dict(zip(keys, map(int, pixels))))

    def merge_state(self, metrics: "STQ | Iterable[STQ]") -> None:
        """Adds the frames of other metrics, however the frames were divided among them."""
        others = [metrics] if isinstance(metrics, STQ) else list(metrics)
        if any(other._settings() != self._settings() for other in others):
            raise ValueError("Only metrics that were made with the same arguments can be merged.")
        for other in others:
            self._lengths.update(other._lengths)
            for sequence, overlaps in other._overlaps.items():
                self._overlaps[sequence].update(overlaps)

    def result(self) -> dict[str, Any]:
        """`STQ`, `AQ` and `IoU`; and as lists `STQ_per_seq`, `AQ_per_seq`, `IoU_per_seq`,
        `ID_per_seq` and `Length_per_seq`.
        """
        sequences = list(self._overlaps.values())
        each = [self._scores([overlaps]) for overlaps in sequences]
        total = self._scores(sequences)
        return {
            **total,
            **{f"{name}_per_seq": [scores[name] for scores in each] for name in total},
            "ID_per_seq": list(self._overlaps),
            "Length_per_seq": [self._lengths[sequence] for sequence in self._overlaps],
        }

    def _settings(self) -> tuple[Any, ...]:
        return self._num_classes, self._things, self._void, self._divisor

    def _checked(self, name: str, ids: np.ndarray) -> np.ndarray:
        ids = ids.astype(np.int64)
        classes = ids // self._divisor
        wrong = ids[(ids < 0) | ((classes >= self._num_classes) & (classes != self._void))]
        if wrong.size:
            raise ValueError(
                f"{name} holds the id {wrong[0]}, of class {wrong[0] // self._divisor}. Ids are "
                f"class x {self._divisor} + instance, with a class below {self._num_classes} or "
                f"{self._void} for void."
            )
        return ids

    def _scores(self, sequences: list[Overlaps]) -> dict[str, float]:
        aq = _mean([score for overlaps in sequences for score in self._track_scores(overlaps)])
        iou = _mean(self._class_ious(sequences))
        return {"STQ": math.sqrt(aq * iou), "AQ": aq, "IoU": iou}

    def _track_scores(self, overlaps: Overlaps) -> list[float]:
        def is_thing(id: int) -> bool:
            return id // self._divisor in self._things

        def is_crowd(id: int) -> bool:
            return is_thing(id) and id % self._divisor == 0

        counted = {pair: pixels for pair, pixels in overlaps.items() if not is_crowd(pair[0])}
        true_sizes, predicted_sizes = _totals(counted)
        terms: dict[int, list[float]] = {id: [] for id in true_sizes if is_thing(id)}
        for (true, predicted), shared in counted.items():
            if is_thing(true) and is_thing(predicted):
                union = true_sizes[true] + predicted_sizes[predicted] - shared
                terms[true].append(shared * shared / union)
        return [math.fsum(terms[id]) / true_sizes[id] for id in terms]

    def _class_ious(self, sequences: list[Overlaps]) -> list[float]:
        confusion: Overlaps = collections.Counter()
        for overlaps in sequences:
            for (true, predicted), pixels in overlaps.items():
                if true // self._divisor != self._void:
                    confusion[true // self._divisor, predicted // self._divisor] += pixels
        true_sizes, predicted_sizes = _totals(confusion)
        sizes = true_sizes + predicted_sizes
        return [confusion[c, c] / (size - confusion[c, c]) for c, size in sizes.items()]


def _totals(
    overlaps: Mapping[tuple[int, int], int],
) -> tuple[collections.Counter[int], collections.Counter[int]]:
    true_sizes, predicted_sizes = collections.Counter[int](), collections.Counter[int]()
    for (true, predicted), pixels in overlaps.items():
        true_sizes[true] += pixels
        predicted_sizes[predicted] += pixels
    return true_sizes, predicted_sizes


def _mean(values: list[float]) -> float:
    return math.fsum(values) / max(len(values), 1)  # fsum does not depend on the order.


def _ids(name: str, values: Any) -> np.ndarray:
    ids = np.asarray(values)
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer ids, not {ids.dtype}.")
    return ids


def _plain(sequence_id: Any) -> Hashable:
    """A tensor, bytes and str of one name are the same sequence."""
    value = np.asarray(sequence_id).item()
    return os.fsdecode(value) if isinstance(value, bytes) else value
