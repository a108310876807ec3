"""Turns chunks of slots into examples, and names or skips the ones that fail.

Guarding each example would cost as much as resizing it. So a chunk is first made unguarded, as a
whole, and only one that fails is made again, example by example.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfext.data import datasets
from tfext.data.order import Slots
from tfext.data.source import Source
from tfext.data.tfrecords import CORRUPT
from tfext.ops import faults

Dataset: TypeAlias = tf.data.Dataset


@dataclasses.dataclass(frozen=True)
class Reader:
    source: Source
    make: Callable[[tf.Tensor, Slots], Any]  # From what is fetched to the element.
    skips: bool
    pads: bool
    threads: int  # Within one chunk.
    foreign: bool  # Whether `make` runs the user's own code, whose errors name no record.

    def read(self, slots: Slots, payloads: tf.Tensor | None = None) -> Dataset:
        """The elements of a chunk. A stream has read its `payloads` already."""

        def carefully(row: tf.Tensor) -> Dataset:
            slot = Slots(*(column[row] for column in slots))
            if payloads is None:
                fetched = self.source.fetch(slot.record[None])
            else:
                fetched = Dataset.from_tensors(payloads[row])
            return self._or_skip(fetched, slot) if self.skips else self._or_raise(fetched, slot)

        fetched = (
            self.source.fetch(slots.record)
            if payloads is None
            else Dataset.from_tensor_slices(payloads)
        )
        rows = Dataset.zip(fetched, Dataset.from_tensor_slices(slots))
        elements = rows.map(self._trial, self.threads if self.threads > 1 else None)
        count = tf.size(slots.record, tf.int64)
        return datasets.all_or_else(elements, count, Dataset.range(count).flat_map(carefully))

    @functools.cached_property
    def _trial(self) -> Callable[[tf.Tensor, Slots], Any]:
        """`make` without error messages, traced once for all its uses."""

        def trial(payload: tf.Tensor, slot: Slots) -> Any:
            with faults.knowing(trial=True):
                return self.make(payload, slot)

        return tf.function(trial, autograph=False)

    def _or_raise(self, fetched: Dataset, slot: Slots) -> Dataset:
        name = self.source.name(slot.record)

        def unreadable(nothing: tf.Tensor) -> tf.Tensor:
            return faults.require(tf.constant(False), nothing, name, f" {CORRUPT}")

        def diagnose(payload: tf.Tensor) -> Any:
            if self.foreign:
                _log("tfext: an error in ", name)
            with faults.knowing(name=name, failed=True):
                return self.make(payload, slot)

        def make(payload: tf.Tensor) -> Dataset:
            one = Dataset.from_tensors(payload)
            return datasets.first_or_else(
                one.map(lambda p: self._trial(p, slot)), one.map(diagnose)
            )

        nothing = Dataset.from_tensors(tf.zeros([], fetched.element_spec.dtype))
        return datasets.first_or_else(fetched, nothing.map(unreadable)).flat_map(make)

    def _or_skip(self, fetched: Dataset, slot: Slots) -> Dataset:
        def padding(record: tf.Tensor) -> Dataset:
            invalid = slot._replace(valid=tf.constant(False))
            return datasets.tries(
                self.source.fetch_slowly(record).map(lambda p: self._trial(p, invalid)), 1
            )

        def skip(valid: tf.Tensor) -> Dataset:
            tf.cond(valid, lambda: _log("tfext: skipped ", self.source.name(slot.record)), tf.no_op)
            # Any record that can be read serves to fill the slot.
            return Dataset.range(len(self.source) if self.pads else 0).flat_map(padding)

        element = fetched.map(lambda payload: self.make(payload, slot))
        return datasets.first_or_else(
            element, Dataset.from_tensors(slot.valid).flat_map(skip), log=True
        )


def _log(*message: Any) -> Any:
    return tf.raw_ops.PrintV2(input=faults.join(*message))
