"""The bookkeeping that travels beside each example, from the order to the end of `load`."""

from typing import NamedTuple, Self

import tensorflow as tf

from tfext.engine.checks import Checks


class Row(NamedTuple):
    """One position of the stream. For a chunk or a batch, each tensor has a leading axis.

    Attributes:
      record: Which record of the source it holds.
      epoch: The number of its epoch.
      seed: What its next random op draws from.
      valid: False if it only pads a batch.
      ok: False if its example has failed. The example's fields then hold anything.
      message: Why it has failed. For an example that is ok, a warning or an empty string.
      shapes: Only on the way into a batch: the true shape of each field whose shape varies.
    """

    record: tf.Tensor
    epoch: tf.Tensor
    seed: tf.Tensor
    valid: tf.Tensor
    ok: tf.Tensor
    message: tf.Tensor
    shapes: tuple[tf.Tensor, ...] = ()

    def with_problems_of(self, checks: Checks) -> Self:
        """Adds what `checks` has found. A row that had failed already keeps its first message."""
        if checks.is_empty:
            return self
        ok, message = checks.status()
        is_new = self.ok & (message != "")
        return self._replace(ok=self.ok & ok, message=tf.where(is_new, message, self.message))
