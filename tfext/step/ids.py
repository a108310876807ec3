"""Packs a class and an instance number into one panoptic id, and unpacks them again.

An ordinary id is class x divisor + instance, so the instance must be below the divisor. A long
video can have more tracks than that. Those get a "long id", which is above all ordinary ids:

    LONG_ID_START + class x PNG_INSTANCES + instance

Both forms can share a map, so a prediction can use the same divisor as its ground truth.
"""

import numpy as np
from numpy.typing import ArrayLike

# A panoptic PNG has one byte for the class, and two for the instance.
PNG_CLASSES = 2**8
PNG_INSTANCES = 2**16
LONG_ID_START = PNG_CLASSES * PNG_INSTANCES


def join_ids(classes: np.ndarray | int, instances: np.ndarray | int, divisor: int) -> np.ndarray:
    """Returns the id of each (class, instance): a long one where the instance needs it."""
    ordinary_ids = classes * divisor + instances
    long_ids = LONG_ID_START + classes * PNG_INSTANCES + instances
    return np.where(instances < divisor, ordinary_ids, long_ids)


def split_ids(
    ids: ArrayLike, divisor: int, num_classes: int = PNG_CLASSES
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the class and the instance of each id, whether it is ordinary or long."""
    ids = np.asarray(ids, np.int64)
    # A large divisor needs no long ids, and with very many classes ordinary ids take their range.
    may_be_long = divisor < PNG_INSTANCES and num_classes * divisor <= LONG_ID_START
    in_long_range = (ids >= LONG_ID_START) & (ids < 2 * LONG_ID_START)
    is_long = may_be_long & in_long_range & (ids % PNG_INSTANCES >= divisor)
    starts = np.where(is_long, LONG_ID_START, 0)
    divisors = np.where(is_long, PNG_INSTANCES, divisor)
    return np.divmod(ids - starts, divisors)
