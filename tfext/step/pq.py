"""Panoptic Quality (Kirillov et al., 2019), as DeepLab2 computes it."""

import collections
import math
from collections.abc import Hashable, Mapping
from typing import Self, TypedDict

from tfext.step.metric import Metric, Overlaps, mean, segment_sizes

# A match needs an IoU above this, so no segment can have two matches.
_MATCH_IOU = 0.5


class PQResult(TypedDict):
    """The scores that `PQ.result` returns."""

    PQ: float
    PQ_things: float
    PQ_stuff: float
    PQ_per_class: dict[int, float]
    SQ: float
    SQ_things: float
    SQ_stuff: float
    SQ_per_class: dict[int, float]
    RQ: float
    RQ_things: float
    RQ_stuff: float
    RQ_per_class: dict[int, float]


class PQ(Metric):
    """Panoptic Quality, which scores how well the segments of single frames are predicted.

    A true and a predicted segment of the same class match if their IoU is above 0.5. A class's PQ
    is the mean IoU of its matches (SQ) times the F1 score of the matching (RQ). Each frame is
    scored on its own. As in DeepLab2, a crowd counts as an ordinary segment.

    The metric can be pickled. Its memory grows by one number for each matched segment.

    Args:
      num_classes: The number of classes, which are numbered from 0.
      things: The classes that have instances.
      ignore_label: The class of unlabelled (void) pixels.
      divisor: The number that an id's class is multiplied by.

    Example:
      >>> import tfext
      >>> pq = tfext.step.PQ.of("kitti_step")
      >>> pq.update_state([[13001, 13001, 13001, 13001]], [[13001, 13001, 13001, 0]])
      >>> pq.result()["PQ_things"]
      0.75
    """

    def reset_state(self) -> None:
        """Forgets all frames."""
        # By class: the IoU of each match, and the number of unmatched true and predicted segments.
        self._matches: dict[int, list[float]] = collections.defaultdict(list)
        self._misses: collections.Counter[int] = collections.Counter()

    def result(self) -> PQResult:
        """Returns a dict with `PQ`, `SQ` and `RQ`, as means over the classes that occur.

        Each also comes with the suffixes `_things` and `_stuff`, for the mean over those classes,
        and with `_per_class`, for a dict from class to score.
        """
        pq, sq, rq = {}, {}, {}
        for label in sorted({*self._matches, *self._misses}):
            ious = self._matches.get(label, [])
            f1_denominator = len(ious) + self._misses[label] / 2
            pq[label] = math.fsum(ious) / f1_denominator
            sq[label] = mean(ious)
            rq[label] = len(ious) / f1_denominator
        return {
            "PQ": mean(pq.values()),
            "PQ_things": self._mean_of_things(pq),
            "PQ_stuff": self._mean_of_stuff(pq),
            "PQ_per_class": pq,
            "SQ": mean(sq.values()),
            "SQ_things": self._mean_of_things(sq),
            "SQ_stuff": self._mean_of_stuff(sq),
            "SQ_per_class": sq,
            "RQ": mean(rq.values()),
            "RQ_things": self._mean_of_things(rq),
            "RQ_stuff": self._mean_of_stuff(rq),
            "RQ_per_class": rq,
        }

    def _mean_of_things(self, scores: Mapping[int, float]) -> float:
        return mean([score for label, score in scores.items() if label in self._things])

    def _mean_of_stuff(self, scores: Mapping[int, float]) -> float:
        return mean([score for label, score in scores.items() if label not in self._things])

    def _add(self, sequence: Hashable, overlaps: Overlaps) -> None:
        true_sizes, predicted_sizes = segment_sizes(overlaps)
        class_by_id = self._class_by_id(overlaps)
        void_id = self._void * self._divisor
        false_negatives = set(true_sizes)
        # A prediction that lies mostly on void is not held against the model.
        false_positives = {
            id for id, size in predicted_sizes.items() if overlaps[void_id, id] <= size / 2
        }

        for (true_id, predicted_id), intersection in overlaps.items():
            label = class_by_id[true_id]
            if label != class_by_id[predicted_id] or label == self._void:
                continue
            size_outside_void = predicted_sizes[predicted_id] - overlaps[void_id, predicted_id]
            iou = intersection / (true_sizes[true_id] + size_outside_void - intersection)
            if iou > _MATCH_IOU:
                self._matches[label].append(iou)
                false_negatives.remove(true_id)
                false_positives.discard(predicted_id)

        for id in (*false_negatives, *false_positives):
            if class_by_id[id] != self._void:
                self._misses[class_by_id[id]] += 1

    def _merge(self, other: Self) -> None:
        self._misses.update(other._misses)
        for label, ious in other._matches.items():
            self._matches[label] += ious
