"""The one place where a failed example is raised as an error, or logged and skipped.

Each function takes a dataset of (element, row). An element is one example or a batch, and its row
has scalars or vectors to match.
"""

from collections.abc import Callable

import tensorflow as tf

from tfext.common import datasets, tf_internals
from tfext.common.datasets import Dataset, Tensors
from tfext.engine.checks import join, named, raise_unless
from tfext.kernels.ranges import UNSKIPPABLE
from tfext.loader import batching
from tfext.loader.rows import Row
from tfext.sources.source import Source

_Element = tuple[Tensors, Row]

MAX_TRIES = 10_000  # How many records are tried before a whole source is taken to fail.
_LOGGED_IN_FULL = 100  # After this many lines, there is one at each power of two.


def raise_failures(
    elements: Dataset, source: Source, finish: Callable[[Tensors, Row], Tensors]
) -> Dataset:
    """Returns `elements.map(finish)`, which raises at the first failure and logs each warning."""

    def step(num_logged: tf.Tensor, pair: _Element) -> tuple[tf.Tensor, Tensors]:
        element, row = pair
        num_logged = _report(source, row, num_logged, skips=False)
        with tf.control_dependencies([num_logged]):  # `finish` must never see a failed example.
            return num_logged, finish(element, row)

    return tf_internals.scan(elements, tf.constant(0, tf.int64), step)


def skip_failures(
    elements: Dataset, source: Source, samples: Dataset, pads: bool, max_in_a_row: int | None
) -> Dataset:
    """Logs the failed examples and removes them, with their rows.

    Args:
      elements: The stream.
      source: It names the records.
      samples: Elements from all over the source. It is an error if every one of them has failed.
      pads: Whether to keep a failed example's row, and put a good example's fields in it.
      max_in_a_row: After how many failures in a row to give up, if ever.
    """

    def step(counts: tuple[tf.Tensor, tf.Tensor], inputs: tuple[_Element, _Element]) -> Tensors:
        num_logged, num_in_a_row = counts
        spare, (element, row) = inputs
        num_logged = _report(source, row, num_logged, skips=True)
        num_in_a_row = tf.where(tf.reduce_any(row.ok), 0, num_in_a_row + tf.size(row.ok))
        if max_in_a_row:
            start = f"The last {max_in_a_row:,} examples have all failed, so this would never end. "
            raise_unless(num_in_a_row < max_in_a_row, lambda: start + _first_failure(source, row))
        if pads:
            element = _replace_failed(element, row, *spare)
        elif row.ok.shape.rank:
            element, row = batching.keep_rows((element, row), row.ok)
        return (num_logged, num_in_a_row), (element, row)

    spares = datasets.repeat_first(_first_good_element(samples, source))
    result = Dataset.zip(spares, elements).scan((tf.constant(0, tf.int64), 0), step)
    return result if pads else result.filter(lambda _, row: tf.reduce_any(row.ok))


def log(text: tf.Tensor) -> tf.Operation:
    """Writes to stderr. Unlike `tf.print`, it adds no quotes and no newline."""
    return tf.raw_ops.PrintV2(input=text, end="")


def _first_good_element(samples: Dataset, source: Source) -> Dataset:
    """Returns a dataset of the first sample that has a good example, which raises if none has."""
    tried = f"{MAX_TRIES:,} of its" if len(source) > MAX_TRIES else "all its"
    start = f"The whole source fails: {tried} {len(source):,} records were tried. "

    def require_good(element: Tensors, row: Row) -> tuple[Tensors, Row]:
        def message() -> tf.Tensor:
            # A failure that cannot be skipped is raised here, in its own words.
            reported = _report(source, row, tf.constant(0, tf.int64), skips=True)
            with tf.control_dependencies([reported]):
                return start + _first_failure(source, row)

        raise_unless(tf.reduce_any(row.ok), message)
        return element, row

    decisive = samples.filter(lambda _, row: tf.reduce_any(row.ok | ~_is_skippable(row)))
    return decisive.concatenate(samples).take(1).map(require_good)


def _replace_failed(element: Tensors, row: Row, spare: Tensors, spare_row: Row) -> Tensors:
    """Fills each failed row with a good example of its batch, or else with one of `spare`."""

    def fill_from(batch: Tensors, ok: tf.Tensor) -> Tensors:
        indices = tf.where(row.ok, tf.range(tf.size(row.ok, tf.int64)), tf.argmax(ok))
        return batching.gather_rows(batch, indices)

    def replace() -> Tensors:
        if row.ok.shape.rank == 0:
            return spare
        return tf.cond(
            tf.reduce_any(row.ok),
            lambda: fill_from(element, row.ok),
            lambda: fill_from(spare, spare_row.ok),
        )

    return tf.cond(tf.reduce_all(row.ok), lambda: element, replace)


def _report(source: Source, row: Row, num_logged: tf.Tensor, skips: bool) -> tf.Tensor:
    """Raises the first failure that is not to be skipped, or else logs the messages.

    Returns the number of messages so far, including those of this row.
    """

    def raise_or_log() -> tf.Tensor:
        lines = _named_messages(source, row)
        passes = _as_vector(_is_skippable(row) if skips else row.ok)
        passed = raise_unless(tf.reduce_all(passes), lambda: lines[tf.argmax(~passes)])
        with tf.control_dependencies([passed]):
            return _log_messages(lines, row, num_logged)

    return tf.cond(tf.reduce_all(row.message == ""), lambda: num_logged, raise_or_log)


def _log_messages(lines: tf.Tensor, row: Row, num_logged: tf.Tensor) -> tf.Tensor:
    has_message = _as_vector((row.message != "") & row.valid)  # Padding only repeats a record.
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


def _first_failure(source: Source, row: Row) -> tf.Tensor:
    return _named_messages(source, row)[tf.argmax(~_as_vector(row.ok))]


def _is_skippable(row: Row) -> tf.Tensor:
    """A file that has changed, or a store that fails, is not the fault of one record."""
    return ~tf.strings.regex_full_match(row.message, rf"\C*{UNSKIPPABLE}\C*")


def _as_vector(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1])
