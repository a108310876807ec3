"""Chooses the records that `Source.train_test_split` holds out.

Records are moved in *groups*; without `groups=`, each is a group of its own. The groups of each
class are shuffled. The test part then always takes the next group of the class that is furthest
below its proportional share. For single records, that is the method of largest remainders.

A class gives its last group only if it must. A named class then keeps it for training, and the
other classes make up for that in proportion. Values without names may be no classes at all, so they
keep it only as long as that puts no other more than one record above its share.

The shuffle sorts by a hash of the seed and the group's name, such as a file's name. Other groups
then keep their order when one is added or removed, and only those next to the cut change sides. It
uses no generator of NumPy's. Users compare models on a split that they make again and again, so for
a given seed it must never change.
"""

import math
import numbers
import os

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.sources.facts import Facts
from tfext.storage.paths import SECRETS

_STREAM = 0x53504C4954  # Sets these hashes apart from those of the same seed in a shuffle.
# The columns that can name a record, in order of preference.
_NAME_KEYS = [["file_name"], ["key"], ["sequence_id", "frame_id"]]


def count_test_records(test_size: object, num_records: int) -> int:
    """Checks `test_size`, and returns the number of records that it asks for."""
    if num_records < 2:
        raise ValueError(f"A split needs at least 2 records, but the source has {num_records}.")
    size = arguments.number("test_size", test_size)
    if isinstance(test_size, numbers.Integral) and 0 < size < num_records:
        return int(size)
    if not 0 < size < 1:
        raise ValueError(
            f"test_size must be a fraction between 0 and 1, or an int from 1 to {num_records - 1}, "
            f"not {test_size}."
        )
    # In floats 0.07 * 100 is a little more than 7, which must not be rounded up.
    count = math.ceil(size * num_records * (1 - 1e-7))
    return min(count, num_records - 1)


def choose_test_records(
    num_records: int,
    test_count: int,
    seed: int,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    are_named: bool,
    facts: Facts,
) -> np.ndarray:
    """Returns, for each record, whether it is in the test part.

    Args:
      num_records: How many there are.
      test_count: How many are wanted. Only groups can make the result differ from it.
      seed: The user's seed.
      classes, groups: A value of any kind for each record, or None.
      are_named: Whether `classes` are labels of classes that have names.
      facts: The source's, which may name its records.
    """
    group_ids = np.arange(num_records) if groups is None else _number_values(groups)
    class_ids = np.zeros(num_records, np.int64) if classes is None else _number_values(classes)
    if classes is not None and (np.ndim(classes[0]) or classes.dtype.kind == "f"):
        # Most combinations of labels, and most measurements, are too rare for a share of one
        # record. Rounding would leave out all of the rarest, so they share as one class.
        is_rare = np.bincount(class_ids)[class_ids] * test_count < num_records
        class_ids = _number_values(np.where(is_rare, -1, class_ids))
        are_named = False
    sizes = np.bincount(group_ids)
    if len(sizes) < 2:
        raise ValueError("All records have the same value of groups, so they cannot be split.")
    group_classes = _most_common_classes(group_ids, class_ids)
    if groups is None:
        names = _name_records(facts, num_records)
    else:
        _, first_records = np.unique(group_ids, return_index=True)
        names = _to_texts(groups[first_records])
    hashes = _hash_groups(names, len(sizes), seed)
    order = _order_groups(group_classes, sizes, hashes, test_count, are_named)

    is_test = np.zeros(len(sizes), bool)
    taken = 0
    for group, size in zip(order.tolist(), sizes[order].tolist()):
        if taken >= test_count:
            break
        comes_nearer = size < 2 * (test_count - taken)
        if comes_nearer and taken + size < num_records:
            is_test[group] = True
            taken += size
    if not is_test.any():
        is_test[order[np.argmin(sizes[order])]] = True
    return is_test[group_ids]


def _name_records(facts: Facts, num_records: int) -> tf.Tensor | None:
    """Returns a name for each record that does not depend on where the data is, if it has one."""
    for keys in _NAME_KEYS:
        if all(key in facts.columns for key in keys):
            parts = [_to_texts(facts.columns[key].numpy()) for key in keys]
            return tf.strings.join(parts, "/")
    paths = facts.paths("image", tf.range(num_records, dtype=tf.int64)) if facts.paths else None
    if paths is None:
        return None
    # A URL's signature changes from day to day.
    plain_paths: list[bytes] = tf.strings.regex_replace(paths, SECRETS, r"\1\2").numpy().tolist()
    # `commonpath` would rewrite URLs, and refuse relative paths beside absolute ones.
    present = [path for path in plain_paths if path]
    common_start = os.path.commonprefix(present) or b""  # noqa: RUF071
    folder_length = common_start.rfind(b"/") + 1
    return tf.constant([path[folder_length:] for path in plain_paths])


def _to_texts(values: np.ndarray) -> tf.Tensor:
    """Returns a string for each value, which may be an array. A `str` and its bytes are alike."""

    def to_text(value: object) -> bytes:
        if isinstance(value, bytes):
            return value
        if isinstance(value, list | np.ndarray):
            return b",".join(map(to_text, np.ravel(value).tolist()))
        return str(value).encode(errors="surrogateescape")

    return tf.constant(list(map(to_text, values.tolist())))


def _hash_groups(names: tf.Tensor | None, num_groups: int, seed: int) -> np.ndarray:
    """Returns a hash of each group's name, or without names of its number."""
    if names is None:
        return seeds.mix(seed, _STREAM, np.arange(num_groups)).numpy()
    fingerprints = tf.strings.to_hash_bucket_fast(names, tf.int64.max).numpy()
    # Names may repeat, as for the spans of one video. Count each name's repeats to tell them apart.
    order = np.argsort(fingerprints, kind="stable")
    ordered = fingerprints[order]
    repeats = np.empty(num_groups, np.int64)
    repeats[order] = np.arange(num_groups) - np.searchsorted(ordered, ordered)
    return seeds.mix(seed, _STREAM, fingerprints, repeats).numpy()


def _order_groups(
    classes: np.ndarray, sizes: np.ndarray, hashes: np.ndarray, test_count: int, are_named: bool
) -> np.ndarray:
    """Returns the groups, which have these classes and sizes, as the test part is to take them."""
    shuffled = np.lexsort((hashes, classes))  # By class, and at random within each.
    classes, sizes, hashes = classes[shuffled], sizes[shuffled], hashes[shuffled]

    class_sizes = np.bincount(classes, sizes).astype(np.int64)
    class_starts = np.cumsum(class_sizes) - class_sizes
    records_before = np.cumsum(sizes) - sizes - class_starts[classes]
    class_size = class_sizes[classes]
    middles = records_before + sizes / 2
    # Shares are multiplied by the number of records, so that equal remainders are exactly equal.
    num_records, shares = sizes.sum(), class_size * test_count
    is_beyond_share = records_before * num_records > shares
    ranks = np.where(is_beyond_share, middles / class_size, middles * num_records - shares)
    is_not_first = records_before > 0
    is_last = records_before + sizes == class_size
    priorities = (is_beyond_share, is_last) if are_named else (is_last, is_beyond_share)
    # Within a class the hashes ascend, so only a second hash breaks ties between classes fairly.
    tie_breakers = seeds.mix(hashes).numpy()
    # Of equal remainders the larger class wins, as it does whenever the test size is rounded up.
    return shuffled[np.lexsort((tie_breakers, -class_size, is_not_first, ranks, *priorities))]


def _most_common_classes(group_ids: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Returns the class that most records of each group have; of several, the lowest."""
    num_classes = class_ids.max() + 1
    pairs, counts = np.unique(group_ids * num_classes + class_ids, return_counts=True)
    groups, classes = np.divmod(pairs, num_classes)
    ranking = np.lexsort((-counts, groups))
    _, firsts = np.unique(groups[ranking], return_index=True)
    return classes[ranking][firsts]


def _number_values(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct values, which may be arrays, in the order of their first appearance."""
    numbers_by_value: dict[object, int] = {}
    ids = []
    for value in values.tolist():
        key = tuple(np.ravel(value).tolist()) if isinstance(value, list | np.ndarray) else value
        ids.append(numbers_by_value.setdefault(key, len(numbers_by_value)))
    return np.array(ids, np.int64)
