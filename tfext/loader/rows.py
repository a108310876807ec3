"""What travels beside each example from the order to the end of `load`."""

from typing import NamedTuple, Self

import tensorflow as tf

from tfext.engine.checks import Checks


class Row(NamedTuple):
    """Of one example, or with a leading axis of several."""

    record: tf.Tensor
    epoch: tf.Tensor
    seed: tf.Tensor
    valid: tf.Tensor  # False where the row is padding.
    ok: tf.Tensor
    message: tf.Tensor  # Why it is not sound; if it is, a warning or empty.
    shapes: tuple[tf.Tensor, ...] = ()  # On the way into a batch: of the fields whose shape varies.

    def after(self, checks: Checks) -> Self:
        """With the problems that later work has found."""
        if checks.is_empty:
            return self
        sound, note = checks.status()
        is_news = self.ok & (note != "")
        return self._replace(ok=self.ok & sound, message=tf.where(is_news, note, self.message))
