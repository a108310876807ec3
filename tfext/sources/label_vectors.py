"""Tells one-hot and multi-hot labels from vectors of class numbers.

One vector cannot tell: [0, 1] may be the one-hot vector of class 1, or list two classes. So the
whole dataset decides, by the same rule for `Source.train_test_split` and for `tfext.stats`.
"""

import numpy as np


class MultiHotDetector:
    """Watches the label vectors of a dataset. One-hot vectors count as multi-hot.

    They are multi-hot if all have one length and hold only 0 and 1, and some vector holds both. If
    none does, each repeats one label, as a clip does for its frames.

    Args:
      num_classes: The length that they must have, or 0 if it is not known.
    """

    def __init__(self, num_classes: int) -> None:
        self._length = num_classes
        self._has_both = False
        self.is_possible = True

    @property
    def is_multi_hot(self) -> bool:
        return self.is_possible and self._has_both

    def add(self, vectors: np.ndarray) -> None:
        """Looks at one vector, or at the rows of a matrix."""
        if not self.is_possible:
            return
        self._length = self._length or vectors.shape[-1]
        is_on = vectors == 1
        is_binary = bool(np.all(is_on | (vectors == 0)))
        self.is_possible = is_binary and vectors.shape[-1] == self._length > 1
        self._has_both |= bool(np.any(is_on.any(-1) & ~is_on.all(-1)))


def to_single_labels(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns one label for each record if each vector stands for one class, or else `labels`."""
    if labels.ndim != 2 or not labels.size:
        return labels
    detector = MultiHotDetector(num_classes)
    detector.add(labels)
    if detector.is_multi_hot:
        return labels.argmax(1) if np.all(labels.sum(1) == 1) else labels
    return labels[:, 0] if np.all(labels == labels[:, :1]) else labels
