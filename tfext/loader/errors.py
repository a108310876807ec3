"""Raises the error of a failed example, or logs it, with the name of its record.

An element is one example or a batch, and its row has scalars or vectors to match. skipping.py has
what becomes of an example that is only logged.
"""

from collections.abc import Callable

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Dataset, Tensors
from tfext.engine.checks import join, named, raise_unless
from tfext.kernels.ranges import UNSKIPPABLE
from tfext.loader.rows import Row
from tfext.sources.source import Source

_LOGGED_IN_FULL = 100  # After this many lines, there is one at each power of two.


def raise_failures(
    elements: Dataset, source: Source, finish: Callable[[Tensors, Row], Tensors]
) -> Dataset:
    """Returns `elements.map(finish)`, which raises at the first failure and logs each warning."""

    def step(num_logged: tf.Tensor, pair: tuple[Tensors, Row]) -> tuple[tf.Tensor, Tensors]:
        element, row = pair
        num_logged = report(source, row, num_logged, skips=False)
        with tf.control_dependencies([num_logged]):  # `finish` must never see a failed example.
            return num_logged, finish(element, row)

    return tf_internals.scan(elements, tf.constant(0, tf.int64), step)


def log(text: tf.Tensor) -> tf.Operation:
    """Writes to stderr. Unlike `tf.print`, it adds no quotes and no newline."""
    return tf.raw_ops.PrintV2(input=text, end="")


def report(source: Source, row: Row, num_logged: tf.Tensor, skips: bool) -> tf.Tensor:
    """Raises the first failure that is not to be skipped, or else logs the messages.

    Returns the number of messages so far, including those of this row.
    """

    def raise_or_log() -> tf.Tensor:
        lines = _named_messages(source, row)
        passes = _as_vector(is_skippable(row) if skips else row.ok)
        passed = raise_unless(tf.reduce_all(passes), lambda: lines[tf.argmax(~passes)])
        with tf.control_dependencies([passed]):
            return _log_messages(lines, row, num_logged)

    is_quiet = tf.reduce_all(row.ok & (row.message == ""))
    return tf.cond(is_quiet, lambda: num_logged, raise_or_log)


def first_failure(source: Source, row: Row) -> tf.Tensor:
    """Returns the first failed record's name and message."""
    return _named_messages(source, row)[tf.argmax(~_as_vector(row.ok))]


def is_skippable(row: Row) -> tf.Tensor:
    """False where a file has changed or a store fails, which is not the fault of one record."""
    return ~tf.strings.regex_full_match(row.message, rf"\C*{UNSKIPPABLE}\C*")


def _log_messages(lines: tf.Tensor, row: Row, num_logged: tf.Tensor) -> tf.Tensor:
    has_message = _as_vector(((row.message != "") | ~row.ok) & row.is_real)  # Not for padding.
    counts = num_logged + tf.cumsum(tf.cast(has_message, tf.int64))
    is_power_of_two = counts & (counts - 1) == 0
    is_shown = has_message & ((counts <= _LOGGED_IN_FULL) | is_power_of_two)
    prefixes = tf.where(_as_vector(row.ok), "tfext: warning: ", "tfext: skipped ")
    tallies = join(" That makes ", counts, "; only some are logged now.", axes=1)
    lines = prefixes + lines + tf.where(counts < _LOGGED_IN_FULL, "", tallies) + "\n"
    with tf.control_dependencies([log(tf.strings.reduce_join(lines[is_shown]))]):
        return tf.identity(counts[-1])


def _named_messages(source: Source, row: Row) -> tf.Tensor:
    return named(source.name(_as_vector(row.record)), _as_vector(row.message))


def _as_vector(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1])
