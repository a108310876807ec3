"""The one place where a problem is raised, or logged and its example skipped."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext.common import datasets, tf_internals
from tfext.common.datasets import Dataset
from tfext.engine.checks import join, named, raise_unless
from tfext.kernels.ranges import UNSKIPPABLE
from tfext.loader import batching
from tfext.loader.rows import Row
from tfext.sources.source import Source

MAX_TRIES = 10_000  # Of records, in the search for one that is sound.
_LOGGED_IN_FULL = 100  # After so many lines, there is one at each power of two.


@dataclasses.dataclass(frozen=True)
class Problems:
    """Each method takes a dataset of (example or batch, row)."""

    source: Source

    def raised(self, elements: Dataset, finish: Callable[[Any, Row], Any]) -> Dataset:
        def step(told: tf.Tensor, element: tuple[Any, Row]) -> Any:
            return self._told(told, element[1], skips=False), finish(*element)

        return tf_internals.scan(elements, tf.constant(0, tf.int64), step)

    def skipped(
        self, elements: Dataset, sample: Dataset, pads: bool, patience: int | None
    ) -> Dataset:
        """Without the failed examples, or if it `pads` with sound ones in their places.

        Args:
          sample: Elements from all over the source. It is an error if none of them is sound.
          patience: After how many failures in a row to give up, if ever.
        """

        def step(counts: tuple[tf.Tensor, tf.Tensor], pair: Any) -> Any:
            (told, streak), (spare, (element, row)) = counts, pair
            told = self._told(told, row, skips=True)
            streak = tf.where(tf.reduce_any(row.ok), 0, streak + tf.size(row.ok))
            if patience:
                start = f"The last {patience:,} examples have all failed, so this would never end. "
                raise_unless(streak < patience, lambda: start + self._first(row))
            mended = _filled(element, row, *spare) if pads else _sound_part(element, row)
            return (told, streak), (mended, row)

        pairs = Dataset.zip(datasets.endlessly(self._first_sound(sample)), elements)
        mended = pairs.scan((tf.constant(0, tf.int64), 0), step)
        return mended if pads else mended.filter(lambda _, row: tf.reduce_any(row.ok))

    def _first_sound(self, sample: Dataset) -> Dataset:
        count = len(self.source)
        tried = f"{MAX_TRIES:,} of its" if count > MAX_TRIES else "all its"

        def give_up(element: Any, row: Row) -> tuple[Any, Row]:
            start = f"The whole source fails: {tried} {count:,} records were tried. "

            def reason() -> tf.Tensor:
                with tf.control_dependencies([self._told(tf.constant(0, tf.int64), row, True)]):
                    return start + self._first(row)

            raise_unless(tf.reduce_any(row.ok), reason)
            return element, row

        ends = sample.filter(lambda _, row: tf.reduce_any(row.ok | ~_is_skippable(row)))
        return ends.concatenate(sample).take(1).map(give_up)

    def _named(self, row: Row) -> tf.Tensor:
        return named(self.source.name(_flat(row.record)), _flat(row.message))

    def _first(self, row: Row) -> tf.Tensor:
        return self._named(row)[tf.argmax(~_flat(row.ok))]

    def _told(self, told: tf.Tensor, row: Row, skips: bool) -> tf.Tensor:
        """Raises the first problem that is not to be skipped, or else logs the notes."""

        def tell() -> tf.Tensor:
            passes, lines = _flat(_is_skippable(row) if skips else row.ok), self._named(row)
            passed = raise_unless(tf.reduce_all(passes), lambda: lines[tf.argmax(~passes)])
            with tf.control_dependencies([passed]):
                return self._logged(told, row, lines)

        return tf.cond(tf.reduce_all(row.message == ""), lambda: told, tell)

    def _logged(self, told: tf.Tensor, row: Row, named: tf.Tensor) -> tf.Tensor:
        """Logs the notes, and gives how many there have been."""
        noted = _flat((row.message != "") & row.valid)
        counts = told + tf.cumsum(tf.cast(noted, tf.int64))
        is_early = counts < _LOGGED_IN_FULL
        shown = noted & (is_early | (counts == _LOGGED_IN_FULL) | (counts & (counts - 1) == 0))
        tally = join(" That makes ", counts, "; only some are logged now.", axes=1)
        start = tf.where(_flat(row.ok), "tfext: warning: ", "tfext: skipped ")
        lines = start + named + tf.where(is_early, "", tally) + "\n"
        with tf.control_dependencies([log(tf.strings.reduce_join(lines[shown]))]):
            return tf.identity(counts[-1])


def _is_skippable(row: Row) -> tf.Tensor:
    return ~tf.strings.regex_full_match(row.message, rf"\C*{UNSKIPPABLE}\C*")


def _sound_part(element: Any, row: Row) -> Any:
    return batching.chosen(element, row.ok) if row.ok.shape.rank else element


def _filled(element: Any, row: Row, spare: Any, spare_row: Row) -> Any:
    if row.ok.shape.rank == 0:
        return _unless_all_sound(element, row, lambda: spare)

    def filled_from(batch: Any, ok: tf.Tensor) -> Any:
        return batching.gathered(
            batch, tf.where(row.ok, tf.range(tf.size(row.ok, tf.int64)), tf.argmax(ok))
        )

    def mended() -> Any:
        return tf.cond(
            tf.reduce_any(row.ok),
            lambda: filled_from(element, row.ok),
            lambda: filled_from(spare, spare_row.ok),
        )

    return _unless_all_sound(element, row, mended)


def _unless_all_sound(element: Any, row: Row, mended: Callable[[], Any]) -> Any:
    return tf.cond(tf.reduce_all(row.ok), lambda: element, mended)


def _flat(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1])


def log(text: tf.Tensor) -> Any:
    return tf.raw_ops.PrintV2(input=text, end="")
