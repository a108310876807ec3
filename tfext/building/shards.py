"""Writes the records of a split as TFDS's shards, in their order and with one record in memory.

TFDS's own writer sorts even an ordered split. It writes all records twice, and holds a fixed
fraction of them in memory.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import file_adapters

_SHARD_BYTES = 2**27


class SplitWriter:
    """Writes a split to hidden drafts, which get their names when the whole dataset is written.

    A shard's name holds the number of shards, which is known only at the end. Hidden drafts also
    keep what a killed build leaves behind from being read as TFRecords.

    Args:
      template: Names the split and its shards.
      file_format: TFRecord, ArrayRecord or Parquet.
      config: May set the number of shards, or a smaller size for them.
    """

    def __init__(
        self,
        template: tfds.core.ShardedFileTemplate,
        file_format: tfds.core.FileFormat,
        config: tfds.download.DownloadConfig,
    ) -> None:
        self._template = template
        self._adapter = file_adapters.ADAPTER_FOR_FORMAT[file_format]
        self._config = config
        self._shard_lengths: list[int] = []
        self._num_bytes = 0

    def write(self, records: Iterable[bytes], count: int) -> None:
        """Writes all the records of the split, of which there are `count`."""
        remaining = iter(records)
        for first in remaining:
            draft = self._draft(len(self._shard_lengths))
            shard = self._take_shard(itertools.chain([first], remaining), count)
            self._adapter.write_examples(draft, enumerate(shard))

    def finish(self) -> tfds.core.SplitInfo:
        """Renames the drafts, and returns the split's entry for the dataset's info."""
        paths = self._template.sharded_filepaths(len(self._shard_lengths))
        for shard, path in enumerate(paths):
            self._draft(shard).rename(path)
        return tfds.core.SplitInfo(
            name=self._template.split,
            shard_lengths=self._shard_lengths,
            num_bytes=self._num_bytes,
            filename_template=self._template,
        )

    def _draft(self, shard: int) -> epath.Path:
        return self._template.data_dir / f".{self._template.split}-{shard}.partial"

    def _take_shard(self, records: Iterator[bytes], count: int) -> Iterator[bytes]:
        """Yields the records of the next shard, and counts them."""
        max_length = max_bytes = math.inf
        if self._config.num_shards:
            shards_left = self._config.num_shards - len(self._shard_lengths)
            max_length = (count - sum(self._shard_lengths)) / shards_left
        else:
            max_bytes = min(_SHARD_BYTES, self._config.max_shard_size)

        length = num_bytes = 0
        for record in records:
            yield record
            length += 1
            num_bytes += len(record)
            if length >= max_length or num_bytes >= max_bytes:
                break
        self._shard_lengths.append(length)
        self._num_bytes += num_bytes
