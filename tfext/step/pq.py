"""Panoptic Quality (Kirillov et al., 2019), as DeepLab2 computes it."""

import collections
import math
from collections.abc import Hashable
from typing import Any, Self

from tfext.step.metric import Metric, Overlaps, mean, totals


class PQ(Metric):
    """For each class, the mean IoU of matched segments (SQ) times the F1 score of matching (RQ).

    Each frame stands alone, and a crowd is a segment like any other. It can be pickled.
    """

    def reset_state(self) -> None:
        self._matches: dict[int, list[float]] = collections.defaultdict(list)  # Their IoUs.
        self._misses: collections.Counter[int] = collections.Counter()  # True and predicted.

    def result(self) -> dict[str, Any]:
        """`PQ`, `SQ` and `RQ`, as means over the classes that occur. Each also comes with the
        suffixes `_things` and `_stuff`, and as a dict with `_per_class`.
        """
        classes = sorted({*self._matches, *self._misses})
        ious = {c: self._matches.get(c, []) for c in classes}
        weights = {c: len(ious[c]) + self._misses[c] / 2 for c in classes}
        per_class = {
            "PQ": {c: math.fsum(ious[c]) / weights[c] for c in classes},
            "SQ": {c: mean(ious[c]) for c in classes},
            "RQ": {c: len(ious[c]) / weights[c] for c in classes},
        }
        result: dict[str, Any] = {}
        for name, scores in per_class.items():
            result[name] = mean(scores.values())
            result[f"{name}_things"] = mean([scores[c] for c in classes if c in self._things])
            result[f"{name}_stuff"] = mean([scores[c] for c in classes if c not in self._things])
            result[f"{name}_per_class"] = scores
        return result

    def _add(self, sequence: Hashable, overlaps: Overlaps) -> None:
        true_sizes, predicted_sizes = totals(overlaps)
        classes, void = self._classes(overlaps), self._void * self._divisor
        missed = set(true_sizes)
        # A prediction that lies mostly on void is not held against the model.
        invented = {id for id, size in predicted_sizes.items() if overlaps[void, id] <= size / 2}
        for (true, predicted), shared in overlaps.items():
            if classes[true] == classes[predicted] != self._void:
                seen = predicted_sizes[predicted] - overlaps[void, predicted]
                if (iou := shared / (true_sizes[true] + seen - shared)) > 0.5:
                    self._matches[classes[true]].append(iou)
                    missed.remove(true)
                    invented.discard(predicted)
        self._misses.update(
            c for c in map(classes.__getitem__, (*missed, *invented)) if c != self._void
        )

    def _merge(self, other: Self) -> None:
        self._misses.update(other._misses)
        for number, ious in other._matches.items():
            self._matches[number] += ious
