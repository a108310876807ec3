"""Lays token ids out in rows of one length, between a first and a last special token."""

import dataclasses

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class TokenLayout:
    """A row is `start`, a text's ids, `end` and padding, cut to `max_len`.

    Attributes:
      max_len: The length of each row. None, which only `row` takes, neither cuts nor pads.
      start: The id that begins a row, or an empty list.
      end: The id that ends it, or an empty list.
      pad: The id of the padding.
      sticky: Whether a row that is cut still ends in `end`.
      pads_left: Whether the tokenizer then moves the padding to the front.
    """

    max_len: int | None
    start: list[int]
    end: list[int]
    pad: int
    sticky: bool = True
    pads_left: bool = False

    def row(self, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the row of one text, and its length without padding, which may be over `max_len`.

        A single text costs as much as its graph ops do, and this needs a fifth as many as `rows`.
        """
        start, padding = self.start, [self.pad] * (self.max_len or 0)
        if self.max_len and self.sticky and self.end:
            start = start[: self.max_len - 1]
            ids = ids[: self.max_len - 1 - len(start)]
        row = tf.concat([np.array(start, np.int32), ids, np.array(self.end + padding, np.int32)], 0)
        if self.max_len:
            row = tf.slice(row, [0], [self.max_len])
        return row, tf.size(ids) + len(start) + len(self.end)

    def rows(self, ids: tf.Tensor, row_splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The same for many texts, whose ids lie end to end between the int64 `row_splits`."""
        assert self.max_len is not None
        firsts, counts = row_splits[:-1, None], (row_splits[1:] - row_splits[:-1])[:, None]
        if self.sticky and self.end:
            counts = tf.minimum(counts, self.max_len - len(self.start) - 1)
        # The special ids go in front of the others, so that one gather fills every position.
        specials = [self.pad, *(self.end or [self.pad]), *(self.start or [self.pad])]
        pad_index, end_index, start_index = np.arange(len(specials))
        positions = tf.constant(np.arange(self.max_len, dtype=np.int64) - len(self.start))
        is_end = tf.equal(positions, counts)
        index = tf.where(is_end, end_index, pad_index)
        index = tf.where(positions < counts, firsts + (positions + len(specials)), index)
        if self.start:
            index = tf.where((positions < 0) & ~is_end, start_index, index)
        tokens = tf.gather(tf.concat([specials, ids], axis=0), index)
        return tokens, counts[:, 0] + len(self.start) + len(self.end)
