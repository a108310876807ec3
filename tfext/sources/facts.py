"""What else is known of a source."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

NO_SEEKING = (
    "needs to seek, which compressed files cannot. `tfext preprocess` writes a copy that can."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    """A source's `facts`. One that wraps another, record for record, passes that one's on.

    Attributes:
      supervised_keys: What `as_supervised=True` gives.
      labels: The fields whose numbers `class_names` names.
      record_bytes: About how large a stored record is, which sets how many are read at once.
      encoded_images: The fields that stay encoded, and what each decodes to. None if unknown.
      panoptic: Of its panoptic ids, where it knows them: "things", "void_label" and "divisor".
      columns: Fields that are in memory for all records, so that `filter` need read nothing.
      files: Those that hold its records, for `tfext index`, and to be kept from overwriting.
      paths: If each record has files of its own: from (key, records) to their paths, or to None.
      problems: For `tfext check`: what is wrong, beyond what reading each record shows.
      runs: The bounds of the runs of records that are stored as one, such as row groups.
      seeks: False if each run can only be read from its start, as a compressed file.
      records_in: If its rows depend on the epoch: from (epoch, rows, seed or None) to records.
      uncapped: If a schema limits its rows, what makes the source without that limit.
      block_record_bytes: The record size from which the block shuffle lays out its windows, and
        so its order. By default `record_bytes`.
    """

    supervised_keys: Any = ("image", "label")
    labels: Sequence[str] = ("label", "labels")
    record_bytes: float = 2**17
    encoded_images: Mapping[str, tf.TensorSpec] | None = None
    panoptic: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    files: Sequence[str] = ()
    paths: Callable[[str, tf.Tensor], tf.Tensor | None] | None = None
    problems: Sequence[str] = ()
    runs: np.ndarray | None = None
    seeks: bool = True
    records_in: Callable[[tf.Tensor, tf.Tensor, Any], tf.Tensor] | None = None
    uncapped: Callable[[], Any] | None = None
    block_record_bytes: float | None = None

    def replace(self, **changes: Any) -> Self:
        """A copy with other values."""
        return dataclasses.replace(self, **changes)

    def renumbered(self, **changes: Any) -> Self:
        """Those that still hold for a source which numbers the records otherwise."""
        return self.replace(
            **{"columns": {}, "paths": None, "runs": None, "uncapped": None} | changes
        )
