"""Lays token ids out in rows of one length."""

import dataclasses

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Layout:
    """A row is `start`, a text's ids, `end` and padding, cut to `max_len`.

    Both methods also give each row's length before it was cut or padded.
    """

    max_len: int
    start: list[int]  # One id or none.
    end: list[int]  # Likewise.
    pad: int
    sticky: bool = True  # Whether `end` takes the last place of a full row.
    pads_left: bool = False  # Whether the tokenizer then moves the padding to the front.

    def row(self, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For a single text, whose cost is that of its ops, in a fifth as many as `rows` has."""
        start = self.start
        if self.sticky and self.end:
            start = start[: self.max_len - 1]
            ids = ids[: self.max_len - 1 - len(start)]
        rest = np.array([*self.end, *[self.pad] * self.max_len], np.int32)
        row = tf.concat([np.array(start, np.int32), ids, rest], 0)
        return tf.slice(row, [0], [self.max_len]), tf.size(ids) + len(start + self.end)

    def rows(self, ids: tf.Tensor, bounds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For texts whose `ids` lie end to end, between their int64 `bounds`."""
        start, end, pad = self.start, self.end, self.pad
        first, count = bounds[:-1, None], (bounds[1:] - bounds[:-1])[:, None]
        place = tf.constant(np.arange(self.max_len, dtype=np.int64) - len(start))
        if self.sticky and end:
            count = tf.minimum(count, self.max_len - len(start) - 1)
        # The special ids go in front of the others, so that one gather fills every place.
        table = tf.concat([[pad, *(end or [pad]), *(start or [pad])], ids], axis=0)
        special = tf.cast(tf.equal(place, count), tf.int64)
        index = tf.where(place < count, first + (place + 3), special)
        if start:
            index = tf.where((place < 0) & tf.not_equal(place, count), np.int64(2), index)
        return tf.gather(table, index), count[:, 0] + len(start + end)
