"""Which record of a `Mix` is in each row of an epoch.

The rows of an epoch are dealt out in blocks: first source 0's quota, then source 1's, and so on.
The loader's own shuffle then interleaves them. A source fills its block with its next records,
going round in one fixed order, so it repeats none before it has given them all.

Stored step numbers depend on this order, so it must never change.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.permutation import permute_each
from tfext.sources.source import Source


class MixOrder:
    """The order of a mix, whose records are those of `sources`, numbered straight through."""

    def __init__(self, sources: Sequence[Source], weights: Sequence[float] | None) -> None:
        self._lengths = np.array([len(source) for source in sources], np.int64)
        self._record_starts = np.cumsum(self._lengths) - self._lengths
        self._quotas = _quotas(self._lengths, weights)
        self._row_ends = np.cumsum(self._quotas)
        self._inner_orders = {
            source_id: source.facts.records_in
            for source_id, source in enumerate(sources)
            if source.facts.records_in
        }

    def records_in(
        self, epoch: tf.Tensor, rows: tf.Tensor, seed: int | tf.Tensor | None
    ) -> tf.Tensor:
        """Returns the record in each of a vector of rows. Without a seed, none is shuffled."""
        source_ids = tf.searchsorted(self._row_ends, rows, side="right", out_type=tf.int64)
        lengths = tf.gather(self._lengths, source_ids)
        quotas = tf.gather(self._quotas, source_ids)
        block_starts = tf.gather(self._row_ends, source_ids) - quotas
        given_before = epoch * quotas + rows - block_starts
        records = given_before % lengths
        if seed is not None:
            records = permute_each(records, lengths, seeds.mix(seed, source_ids))

        # Where a source is itself a mix, each pass through it is one of its own epochs.
        for source_id, inner_order in self._inner_orders.items():
            is_inner = source_ids == source_id
            inner_seed = None if seed is None else seeds.mix(seed, source_id)
            inner = inner_order(given_before // lengths, tf.where(is_inner, records, 0), inner_seed)
            records = tf.where(is_inner, inner, records)
        return records + tf.gather(self._record_starts, source_ids)


def _quotas(lengths: np.ndarray, weights: Sequence[float] | None) -> np.ndarray:
    """Returns each source's number of rows in an epoch, by the method of largest remainders."""
    given = lengths if weights is None else weights
    checked = np.array([arguments.number("each of weights", weight, 0) for weight in given])
    if len(checked) != len(lengths) or not checked.any():
        raise ValueError(f"weights must have one for each source, and not only zeros: {weights}.")
    total = lengths.sum()
    exact = checked / checked.sum() * total
    quotas = np.floor(exact).astype(np.int64)
    by_remainder = np.argsort(quotas - exact, kind="stable")
    quotas[by_remainder[: total - quotas.sum()]] += 1
    starved = np.flatnonzero((quotas == 0) & (checked > 0))
    if starved.size:
        raise ValueError(
            f"The weight of source {starved[0]} comes to no row in an epoch of {total}."
        )
    return quotas
