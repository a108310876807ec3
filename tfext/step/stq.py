"""Segmentation and Tracking Quality (Weber et al., 2021)."""

import collections
import math
from collections.abc import Hashable
from typing import Any, Self

from tfext.step.metric import Metric, Overlaps, mean, totals


class STQ(Metric):
    """The geometric mean of association quality (AQ) and mean IoU. It can be pickled."""

    def reset_state(self) -> None:
        self._overlaps: dict[Hashable, Overlaps] = collections.defaultdict(collections.Counter)
        self._lengths: collections.Counter[Hashable] = collections.Counter()

    def result(self) -> dict[str, Any]:
        """`STQ`, `AQ` and `IoU`; as lists `STQ_per_seq`, `AQ_per_seq`, `IoU_per_seq`, `ID_per_seq`
        and `Length_per_seq`; and `IoU_per_class`, a dict of the classes that occur.
        """
        sequences = list(self._overlaps.values())
        each = [self._scores([overlaps]) for overlaps in sequences]
        total = self._scores(sequences)
        return {
            **total,
            **{f"{name}_per_seq": [scores[name] for scores in each] for name in total},
            "ID_per_seq": list(self._overlaps),
            "Length_per_seq": [self._lengths[sequence] for sequence in self._overlaps],
            "IoU_per_class": self._class_ious(sequences),
        }

    def _add(self, sequence: Hashable, overlaps: Overlaps) -> None:
        self._lengths[sequence] += 1
        self._overlaps[sequence].update(overlaps)

    def _merge(self, other: Self) -> None:
        self._lengths.update(other._lengths)
        for sequence, overlaps in other._overlaps.items():
            self._overlaps[sequence].update(overlaps)

    def _scores(self, sequences: list[Overlaps]) -> dict[str, float]:
        aq = mean([score for overlaps in sequences for score in self._track_scores(overlaps)])
        iou = mean(self._class_ious(sequences).values())
        return {"STQ": math.sqrt(aq * iou), "AQ": aq, "IoU": iou}

    def _track_scores(self, overlaps: Overlaps) -> list[float]:
        classes = self._classes(overlaps)

        def is_thing(id: int) -> bool:
            return classes[id] in self._things

        def is_crowd(id: int) -> bool:
            return is_thing(id) and id == classes[id] * self._divisor

        counted = {pair: pixels for pair, pixels in overlaps.items() if not is_crowd(pair[0])}
        true_sizes, predicted_sizes = totals(counted)
        terms: dict[int, list[float]] = {id: [] for id in true_sizes if is_thing(id)}
        for (true, predicted), shared in counted.items():
            if is_thing(true) and is_thing(predicted):
                union = true_sizes[true] + predicted_sizes[predicted] - shared
                terms[true].append(shared * shared / union)
        return [math.fsum(terms[id]) / true_sizes[id] for id in terms]

    def _class_ious(self, sequences: list[Overlaps]) -> dict[int, float]:
        confusion: Overlaps = collections.Counter()
        for overlaps in sequences:
            classes = self._classes(overlaps)
            for (true, predicted), pixels in overlaps.items():
                if classes[true] != self._void:
                    confusion[classes[true], classes[predicted]] += pixels
        true_sizes, predicted_sizes = totals(confusion)
        sizes = true_sizes + predicted_sizes
        return {c: confusion[c, c] / (size - confusion[c, c]) for c, size in sorted(sizes.items())}
