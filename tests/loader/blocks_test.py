"""The block shuffle, and compressed files."""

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


class Sorted(tfext.Source):
    """Records of 16 KB, whose windows therefore have 4,096."""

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
    return tfext.load(Sorted() if source is None else source, **defaults | options)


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

    def test_parquet_is_read_in_place(self):
        table = pa.table({"data": [b"%d" % n for n in range(500)], "id": range(500)})
        pa.parquet.write_table(table, path := support.folder() / "a.parquet", row_group_size=30)
        with mock.patch.dict(os.environ, TFEXT_CACHE_DIR=str(cache := support.folder())):
            rows = load(tfext.Table(path)[7:], batch_size=None)
            self.assertCountEqual(
                [(row["id"], int(row["data"])) for row in support.rows(rows)],
                [(n, n) for n in range(7, 500)],
            )
        self.assertEmpty(list(cache.iterdir()))


class StreamTest(support.TestCase):
    def shards(self, ending, count=3):
        root = support.folder()
        for shard in range(count):
            files = [
                (f"{n}.{end}", b"%d" % n)
                for n in range(shard * 50, shard * 50 + 50)
                for end in ("cls", "txt")
            ]
            path = support.write_tar(
                root / f"{shard}.tar.{ending}", files, f"w:{ending.replace('zst', '')}"
            )
            if ending == "zst":
                path.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))
        return root

    @parameterized.parameters("gz", "bz2", "xz", "zst")
    def test_compressed_tars(self, ending):
        self.assertEqual(
            column(load(self.shards(ending), shuffle=False), "text").tolist(),
            [b"%d" % n for n in range(150)],
        )

    def test_each_file_is_unpacked_once_an_epoch(self):
        source, rewind = tfext.Tar(self.shards("gz", 12)), unpacking._Unpacked._rewind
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
        os.truncate(path := self.shards("gz", 1) / "0.tar.gz", 300)
        with self.assertRaisesRegex(ValueError, "0.tar.gz: its gzip data is truncated or damaged"):
            tfext.Tar(path)


if __name__ == "__main__":
    support.main()
