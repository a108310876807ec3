"""Tests the block shuffle, and the reading of compressed files that relies on it."""

import os
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.loader import blocks
from tfext.storage import unpacking


class CountsRequests(tfext.Source):
    """Claims records of 16 KB, so that a window has 4,096.

    Each row tells how many separate ranges, or `requests`, its chunk would need.
    """

    facts = tfext.Facts(record_bytes=2**14)

    def __len__(self):
        return 30_001

    def read(self, records, context):
        ordered = tf.sort(records)
        requests = 1 + tf.math.count_nonzero(ordered[1:] - ordered[:-1] > 1)
        return {"id": records, "requests": records * 0 + requests}


def column(dataset, key="id"):
    return np.concatenate([np.ravel(batch[key]) for batch in support.rows(dataset)])


def load(source=None, **options):
    defaults = {"shuffle": "buffer", "batch_size": 64, "epochs": 1, "preprocess": None}
    return tfext.load(CountsRequests() if source is None else source, **defaults | options)


class BlocksTest(support.TestCase):
    def test_it_reads_runs_and_a_batch_draws_on_many(self):
        batches = support.rows(load())
        self.assertSame(np.sort(np.concatenate([b["id"] for b in batches])), np.arange(30_001))
        self.assertLessEqual(max(batch["requests"].max() for batch in batches), 130)
        self.assertGreater(min(len(set(b["id"] // 1000)) for b in batches[:-1]), 12)

    def test_the_order_is_a_function_of_the_position(self):
        order = column(load(epochs=2))
        self.assertFalse(np.array_equal(order[:30_001], order[30_001:]))
        self.assertSame(column(load(epochs=2, batch_size=100)), order)
        self.assertSame(column(load(epochs=2, batch_size=100, start_step=350)), order[34_901:])

    @parameterized.parameters(None, 2)
    @support.slow
    def test_shards_are_exact_and_read_runs(self, epochs):
        shards = [
            load(num_shards=3, shard_id=n, epochs=epochs).repeat(1 if epochs else 2)
            for n in range(3)
        ]
        halves = [np.split(column(shard), 2) for shard in shards]
        for epoch in zip(*halves):
            self.assertSame(np.sort(np.concatenate(epoch)), np.arange(30_001))
        self.assertLess(len(np.intersect1d(*(half[:4096] for half in halves[0]))), 2500)
        self.assertLess(column(shards[0], "requests").max(), 260)

    @parameterized.parameters((50e6, 2), (10e6, 8), (1e9, 1), (1e3, 512))
    @support.slow
    def test_the_size_of_records_bounds_a_chunk_and_leaves_the_order(self, record_bytes, rows):
        class ChunkLengths(tfext.Source):
            def __init__(self, **facts):
                self.facts = tfext.Facts(**facts)

            def __len__(self):
                return 600

            def read(self, records, context):
                return {"id": records, "chunk": records * 0 + tf.size(records, tf.int64)}

        source = ChunkLengths(record_bytes=record_bytes, block_record_bytes=2**17)
        dataset = load(source, batch_size=None)
        self.assertEqual(column(dataset, "chunk").max(), rows)
        order = column(load(ChunkLengths(record_bytes=2**17), batch_size=None))
        self.assertSame(column(dataset), order)
        self.assertSame(column(load(source, batch_size=3, start_step=7)), order[21:])

    def test_parquet_is_read_in_place(self):
        table = pa.table({"data": [b"%d" % n for n in range(500)], "id": range(500)})
        path, cache = support.folder() / "a.parquet", support.folder()
        pa.parquet.write_table(table, path, row_group_size=30)
        with mock.patch.dict(os.environ, TFEXT_CACHE_DIR=str(cache)):
            rows = load(tfext.Table(path)[7:], batch_size=None)
            self.assertCountEqual(
                [(row["id"], int(row["data"])) for row in support.rows(rows)],
                [(n, n) for n in range(7, 500)],
            )
        self.assertEmpty(list(cache.iterdir()))


class StreamTest(support.TestCase):
    def write_shards(self, extension, count=3):
        root = support.folder()
        for shard in range(count):
            files = [
                (f"{n}.{field}", b"%d" % n)
                for n in range(shard * 50, shard * 50 + 50)
                for field in ("cls", "txt")
            ]
            path = support.write_tar(
                root / f"{shard}.tar.{extension}", files, f"w:{extension.replace('zst', '')}"
            )
            if extension == "zst":
                path.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))
        return root

    @parameterized.parameters("gz", "bz2", "xz", "zst")
    def test_compressed_tars(self, extension):
        self.assertEqual(
            column(load(self.write_shards(extension), shuffle=False), "text").tolist(),
            [b"%d" % n for n in range(150)],
        )

    def test_each_file_is_unpacked_once_an_epoch(self):
        source = tfext.Tar(self.write_shards("gz", 12))
        rewind = unpacking._Unpacked._rewind
        with (
            mock.patch.object(blocks, "_MAX_WINDOW", 64),
            mock.patch.object(unpacking, "_STEP", 999),
            mock.patch.object(unpacking, "_LOOK_BACK", 0),
            mock.patch.object(
                unpacking._Unpacked, "_rewind", autospec=True, side_effect=rewind
            ) as opened,
        ):
            labels = column(load(source, batch_size=16), "label")
            self.assertLessEqual(opened.call_count, 12 + 7)  # Each lane may start within a file.
            self.assertSame(
                column(load(source, batch_size=16, start_step=9), "label"), labels[144:]
            )
        self.assertCountEqual(labels, range(600))
        self.assertGreater(len(set(labels[:32] // 50)), 5)

    def test_a_damaged_stream_is_named(self):
        path = self.write_shards("gz", 1) / "0.tar.gz"
        os.truncate(path, 300)
        with self.assertRaisesRegex(ValueError, "0.tar.gz: its gzip data is truncated or damaged"):
            tfext.Tar(path)


if __name__ == "__main__":
    support.main()
