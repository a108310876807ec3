"""An id is class x divisor + instance. A track too late for that gets a long id, above all others.

So ids of both forms can share a map, and a prediction needs no other divisor than its truth.
"""

from typing import Any

import numpy as np

PNG_INSTANCES = 2**16
LONG = 256 * PNG_INSTANCES  # A long id is this + class x PNG_INSTANCES + instance.


def joined(classes: Any, instances: Any, divisor: int) -> np.ndarray:
    long = LONG + classes * PNG_INSTANCES + instances
    return np.where(instances < divisor, classes * divisor + instances, long)


def split(ids: Any, divisor: int, num_classes: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Their classes and instances. With so many classes or so large a divisor, none may be long."""
    ids, has_long = (
        np.asarray(ids, np.int64),
        divisor < PNG_INSTANCES and num_classes * divisor <= LONG,
    )
    is_long = (ids >= LONG) & (ids < 2 * LONG) & (ids % PNG_INSTANCES >= divisor) & has_long
    return np.divmod(ids - LONG * is_long, np.where(is_long, PNG_INSTANCES, divisor))
