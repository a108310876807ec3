"""The strings that the read kernel gives, whose memory it reuses."""

import pathlib

import numpy as np
import tensorflow as tf

from tests import support
from tfext.kernels import reader

# On both sides of the size from which a string comes from the pool.
_SIZES = [0, 5, 100, 2**17 - 1, 2**17, 2**17 + 1, 200_000, 300_000, 5_000_000]


class PooledStringsTest(support.TestCase):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(0)
        self.contents = [rng.bytes(size) for size in _SIZES]
        folder = support.folder()
        self.paths = [str(folder / str(size)) for size in _SIZES]
        for path, content in zip(self.paths, self.contents):
            pathlib.Path(path).write_bytes(content)

    def read(self, paths):
        return reader.read_files(tf.convert_to_tensor(paths), True, reader.ReadOptions(True, 4))[0]

    def test_later_reads_leave_earlier_results_and_their_parts_alone(self):
        whole, tail = self.read(self.paths), self.read(self.paths)[4:]
        gathered = tf.gather(self.read(self.paths), [7, 6])
        for _ in range(3):
            self.assertEqual(list(self.read(self.paths[::-1]).numpy()), self.contents[::-1])
        self.assertEqual(list(whole.numpy()), self.contents)
        self.assertEqual(list(tail.numpy()), self.contents[4:])
        self.assertEqual(list(gathered.numpy()), [self.contents[7], self.contents[6]])

    def test_a_dataset_may_keep_and_regroup_them(self):
        chunks = tf.data.Dataset.from_tensors(self.paths).repeat(4).map(self.read, 2)
        kept = chunks.unbatch().batch(2).cache().rebatch(5).unbatch()
        for _ in range(2):
            self.assertEqual(list(kept.as_numpy_iterator()), self.contents * 4)


if __name__ == "__main__":
    support.main()
