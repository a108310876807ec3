"""A skimmed file gives the bytes of an ordinary one."""

import random

from tests import support
from tfext import storage


class SkimmingTest(support.TestCase):
    def test_any_seeks_and_reads_give_the_files_bytes(self):
        path = support.folder() / "file"
        path.write_bytes(support.noise(2**21).tobytes())
        skimmed = storage.open_for_skimming(str(path), storage.stat(str(path)).stamp)
        rng = random.Random(0)
        with path.open("rb") as plain:
            for _ in range(5000):
                step = rng.randrange(-1, 3) * rng.randrange(2 ** rng.randrange(18))
                offset = (plain.tell() + step) % (2**21 + 10_000)  # Some lie past the end.
                plain.seek(offset)
                skimmed.seek(offset)
                size = rng.randrange(2 ** rng.randrange(16))
                self.assertEqual(skimmed.read(size), plain.read(size))
                self.assertEqual(skimmed.tell(), plain.tell())


if __name__ == "__main__":
    support.main()
