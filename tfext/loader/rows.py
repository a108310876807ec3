"""The bookkeeping that travels beside each example, from the order to the end of `load`."""

from typing import NamedTuple, Self

import tensorflow as tf

from tfext.engine.checks import Checks


class Row(NamedTuple):
    """One position of the stream. For a chunk or a batch, each tensor has a leading axis.

                    is_real   ok
        good        True      True
        failed      True      False   It is raised or skipped in the end.
        padding     False     either  A repeated record that fills up a batch under "pad".
        filler      False     False   It fills up a short batch only until that has been stacked.

    Attributes:
      record: Which record of the source it holds.
      epoch: The number of its epoch.
      seed: What its next random op draws from.
      is_real: Whether the sampler chose it.
      ok: If false, the example's fields may hold anything.
      message: Why it has failed. For an example that is ok, a warning or an empty string.
      shapes: Only on the way into a batch: the true shape of each field whose shape varies.
    """

    record: tf.Tensor
    epoch: tf.Tensor
    seed: tf.Tensor
    is_real: tf.Tensor
    ok: tf.Tensor
    message: tf.Tensor
    shapes: tuple[tf.Tensor, ...] = ()

    @property
    def valid(self) -> tf.Tensor:
        """Whether it is a good example, as the user's "valid" field says."""
        return self.is_real & self.ok

    def with_problems_of(self, checks: Checks) -> Self:
        """Adds what `checks` has found. A row that had failed already keeps its first message."""
        if checks.is_empty:
            return self
        ok, message = checks.status()
        is_new = self.ok & (message != "")
        return self._replace(ok=self.ok & ok, message=tf.where(is_new, message, self.message))
