"""Segmentation and Tracking Quality (Weber et al., 2021), as DeepLab2 computes it."""

import collections
import math
from collections.abc import Hashable
from typing import NamedTuple, Self, TypedDict

from tfext.step.metric import Metric, Overlaps, mean, segment_sizes


class STQResult(TypedDict):
    """The scores that `STQ.result` returns."""

    STQ: float
    AQ: float
    IoU: float
    STQ_per_seq: list[float]
    AQ_per_seq: list[float]
    IoU_per_seq: list[float]
    ID_per_seq: list[Hashable]
    Length_per_seq: list[int]
    IoU_per_class: dict[int, float]


class _Scores(NamedTuple):
    stq: float
    aq: float
    iou: float


class STQ(Metric):
    """Segmentation and Tracking Quality, the metric of the STEP benchmarks.

    STQ is the geometric mean of two scores. The association quality (AQ) measures how well the
    predicted tracks follow the true ones. The mean IoU of the classes measures the segmentation.

    The metric can be pickled. Its memory grows with the number of tracks.

    Args:
      num_classes: The number of classes, which are numbered from 0.
      things: The classes that have instances.
      ignore_label: The class of unlabelled (void) pixels.
      divisor: The number that an id's class is multiplied by.

    Example:
      >>> import tfext
      >>> stq = tfext.step.STQ.of("kitti_step")
      >>> stq.update_state([[0, 13001]], [[0, 13001]], sequence_id="0002")
      >>> stq.update_state([[0, 13001]], [[0, 13002]], sequence_id="0002")  # The car's id switches.
      >>> scores = stq.result()
      >>> scores["AQ"], scores["IoU"], round(scores["STQ"], 3)
      (0.5, 1.0, 0.707)
    """

    def reset_state(self) -> None:
        """Forgets all frames."""
        # By sequence: the overlaps summed over its frames, and the number of frames.
        self._overlaps: dict[Hashable, Overlaps] = collections.defaultdict(collections.Counter)
        self._lengths: collections.Counter[Hashable] = collections.Counter()

    def result(self) -> STQResult:
        """Returns a dict with `STQ`, `AQ` and `IoU` over all frames.

        The lists `STQ_per_seq`, `AQ_per_seq`, `IoU_per_seq`, `ID_per_seq` and `Length_per_seq` have
        an item for each sequence. `IoU_per_class` is a dict of the classes that occur.
        """
        sequences = list(self._overlaps.values())
        per_sequence = [self._score([overlaps]) for overlaps in sequences]
        total = self._score(sequences)
        return {
            "STQ": total.stq,
            "AQ": total.aq,
            "IoU": total.iou,
            "STQ_per_seq": [scores.stq for scores in per_sequence],
            "AQ_per_seq": [scores.aq for scores in per_sequence],
            "IoU_per_seq": [scores.iou for scores in per_sequence],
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

    def _score(self, sequences: list[Overlaps]) -> _Scores:
        aq = mean([score for overlaps in sequences for score in self._track_scores(overlaps)])
        iou = mean(self._class_ious(sequences).values())
        return _Scores(math.sqrt(aq * iou), aq, iou)

    def _track_scores(self, overlaps: Overlaps) -> list[float]:
        """Returns the association quality of each true track of one sequence.

        That is the sum of intersection x IoU over all predicted tracks, divided by the true track's
        size. Pixels of a true crowd count for neither side.
        """
        class_by_id = self._class_by_id(overlaps)

        def is_thing(id: int) -> bool:
            return class_by_id[id] in self._things

        def is_crowd(id: int) -> bool:
            return is_thing(id) and id == class_by_id[id] * self._divisor

        without_crowds = {
            (true_id, predicted_id): pixels
            for (true_id, predicted_id), pixels in overlaps.items()
            if not is_crowd(true_id)
        }
        true_sizes, predicted_sizes = segment_sizes(without_crowds)
        terms: dict[int, list[float]] = {id: [] for id in true_sizes if is_thing(id)}
        for (true_id, predicted_id), intersection in without_crowds.items():
            if is_thing(true_id) and is_thing(predicted_id):
                union = true_sizes[true_id] + predicted_sizes[predicted_id] - intersection
                terms[true_id].append(intersection * intersection / union)
        return [math.fsum(terms[id]) / true_sizes[id] for id in terms]

    def _class_ious(self, sequences: list[Overlaps]) -> dict[int, float]:
        """Returns the IoU of each class that occurs, over the pixels whose truth is not void."""
        confusion = Overlaps()
        for overlaps in sequences:
            class_by_id = self._class_by_id(overlaps)
            for (true_id, predicted_id), pixels in overlaps.items():
                if class_by_id[true_id] != self._void:
                    confusion[class_by_id[true_id], class_by_id[predicted_id]] += pixels

        true_sizes, predicted_sizes = segment_sizes(confusion)
        ious = {}
        for label, both_sizes in sorted((true_sizes + predicted_sizes).items()):
            intersection = confusion[label, label]
            ious[label] = intersection / (both_sizes - intersection)
        return ious
