"""`on_error="skip"`: what becomes of a failed example's place in the stream.

That depends on `remainder`:

    "pad"    The row stays, marked as not valid, and a good example's fields are put in it.
    "keep"   The row goes, and its batch is shorter.
    "drop"   The row goes, and later rows move up to fill its batch. `batching.refill` does that.

An element is one example or a batch, and its row has scalars or vectors to match.
"""

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset, Tensors
from tfext.engine.checks import raise_unless
from tfext.loader import batching, errors
from tfext.loader.order import Order
from tfext.loader.rows import Row
from tfext.sources.source import Source

_Element = tuple[Tensors, Row]

MAX_PROBED_RECORDS = 10_000  # If so many records fail, the whole source is taken to fail.
_MIN_FAILURES_IN_A_ROW = 1000  # An endless stream gives up after this many, and two epochs.
_MAX_REPLAYED_ROWS = 2000
_MAX_REPLAYED_BYTES = 2**27


def skip_failures(elements: Dataset, probe: Dataset, source: Source, order: Order) -> Dataset:
    """Logs the failed examples. It replaces them if the order pads, and otherwise removes them.

    Args:
      elements: The stream, of (element, row).
      probe: Elements from all over the source, whatever the sampler and the shard. It is an error
        if every one has failed. The first good one fills a batch that has no good example at all.
      source: It names the records.
      order: The stream's order.
    """
    max_in_a_row = max(2 * order.rows_per_epoch, _MIN_FAILURES_IN_A_ROW)

    def step(counts: tuple[tf.Tensor, tf.Tensor], inputs: tuple[_Element, _Element]) -> Tensors:
        num_logged, num_in_a_row = counts
        fallback, (element, row) = inputs
        num_logged = errors.report(source, row, num_logged, skips=True)
        num_in_a_row = tf.where(tf.reduce_any(row.ok), 0, num_in_a_row + tf.size(row.ok))
        if order.is_endless:
            start = f"The last {max_in_a_row:,} examples have all failed, so this would never end. "
            raise_unless(
                num_in_a_row < max_in_a_row, lambda: start + errors.first_failure(source, row)
            )
        if order.pads:
            element = _replace_failed(element, row, *fallback)
        elif row.ok.shape.rank:
            element, row = batching.keep_rows((element, row), row.ok)
        return (num_logged, num_in_a_row), (element, row)

    fallbacks = datasets.repeat_first(_first_good_element(probe, source))
    result = Dataset.zip(fallbacks, elements).scan((tf.constant(0, tf.int64), 0), step)
    return result if order.pads else result.filter(lambda _, row: tf.reduce_any(row.ok))


def steps_to_replay(order: Order) -> int:
    """Returns how many steps before `start_step` have to be made again, only to be counted.

    Without padding, a batch in which every example fails is no step, and moves all later ones up.
    """
    if order.pads:
        return 0
    # The size for blocks is preferred as it is never measured, and so is the same on every run.
    record_bytes = order.facts.block_record_bytes or order.facts.record_bytes
    max_rows = min(_MAX_REPLAYED_ROWS, _MAX_REPLAYED_BYTES / max(record_bytes, 1))
    if order.start_step * order.batch_size > max_rows:
        raise ValueError(
            f'With on_error="skip" and remainder="keep", start_step={order.start_step} is too late '
            'to find again: skipped steps have moved it. Use remainder="pad" to resume exactly.'
        )
    return order.start_step


def _first_good_element(probe: Dataset, source: Source) -> Dataset:
    """Returns a dataset of the first element that has a good example, which raises if none has."""
    tried = f"{MAX_PROBED_RECORDS:,} of its" if len(source) > MAX_PROBED_RECORDS else "all its"
    start = f"The whole source fails: {tried} {len(source):,} records were tried. "

    def require_good(element: Tensors, row: Row) -> tuple[Tensors, Row]:
        def message() -> tf.Tensor:
            # A failure that cannot be skipped is raised here, in its own words.
            reported = errors.report(source, row, tf.constant(0, tf.int64), skips=True)
            with tf.control_dependencies([reported]):
                return start + errors.first_failure(source, row)

        raise_unless(tf.reduce_any(row.ok), message)
        return element, row

    decisive = probe.filter(lambda _, row: tf.reduce_any(row.ok | ~errors.is_skippable(row)))
    return decisive.concatenate(probe).take(1).map(require_good)


def _replace_failed(element: Tensors, row: Row, fallback: Tensors, fallback_row: Row) -> Tensors:
    """Fills each failed row with a good example of its batch, or else with one of `fallback`."""

    def fill_from(batch: Tensors, ok: tf.Tensor) -> Tensors:
        indices = tf.where(row.ok, tf.range(tf.size(row.ok, tf.int64)), tf.argmax(ok))
        return batching.gather_rows(batch, indices)

    def replace() -> Tensors:
        if row.ok.shape.rank == 0:
            return fallback
        return tf.cond(
            tf.reduce_any(row.ok),
            lambda: fill_from(element, row.ok),
            lambda: fill_from(fallback, fallback_row.ok),
        )

    return tf.cond(tf.reduce_all(row.ok), lambda: element, replace)
