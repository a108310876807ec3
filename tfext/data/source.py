"""What `load` needs of anything that it reads."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.data.tfrecords import TFRecordFiles
from tfext.ops.base import Example


class Source(abc.ABC):
    """Numbered records. It holds tensors, so it is made for one call of `load`."""

    supervised_keys: Any = ("image", "label")
    # The fields that `parse` leaves encoded, and what each decodes to. None where it cannot tell.
    pictures: Mapping[str, tf.TensorSpec] | None = None
    class_names: Sequence[str] = ()
    # Where the records are, if in TFRecord files. Only those can be read as a stream.
    files: TFRecordFiles | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    def record_bytes(self) -> float:
        """About how large a stored record is."""
        return 2**17

    @abc.abstractmethod
    def name(self, record: tf.Tensor) -> tf.Tensor:
        """How errors name a record."""

    def fetch(self, records: tf.Tensor) -> tf.data.Dataset:
        """What `parse` takes, for each of a vector of record numbers. By default, the number."""
        return tf.data.Dataset.from_tensor_slices(records)

    def fetch_slowly(self, record: tf.Tensor) -> tf.data.Dataset:
        """`fetch` for one record, with no index."""
        return self.fetch(record[None])

    @abc.abstractmethod
    def parse(self, fetched: tf.Tensor) -> Example: ...


class RecordSource(Source):
    """A source that is stored as TFRecord files."""

    files: TFRecordFiles

    def __len__(self) -> int:
        return len(self.files)

    @property
    def record_bytes(self) -> float:
        return max(self.files.mean_bytes, 1)

    def name(self, record: tf.Tensor) -> tf.Tensor:
        return self.files.name(record)

    def fetch(self, records: tf.Tensor) -> tf.data.Dataset:
        return self.files.fetch(records)

    def fetch_slowly(self, record: tf.Tensor) -> tf.data.Dataset:
        return self.files.read_up_to(record)
