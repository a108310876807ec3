"""The index that is stored beside the data, and what happens when a file changes."""

import fnmatch
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tfext.scripts.support import synthetic
from tfext.sources import index
from tfext.sources.tfrecord import framing


def write_records(folder, *texts):
    path = folder / "train-0.tfrecord"
    support.write_records(path, [support.serialized(text=text) for text in texts])
    return path


def write_tar(folder, *texts):
    members = [(f"{n}.txt", text) for n, text in enumerate(texts)]
    return support.write_tar(folder / "train-0.tar", members)


def load_texts(source, **options):
    return [bytes(row["text"]) for row in support.rows(tfext.load(source, **options))]


class IndexTest(support.TestCase):
    def test_the_writers_store_it_and_it_survives_a_copy(self):
        root = support.folder()
        synthetic.write_flowers(root)
        synthetic.write_step(root, {"train": ["0000"]})
        tfext.step.convert_dataset(root, "train", root / "out/step")
        support.run_command("preprocess", root / "jpg", f"--output_dir={root / 'out/stored'}")
        tfext.source("flowers102", data_dir=root / "out", manual_dir=root)
        copy = shutil.copytree(root / "out", support.folder() / "copy", copy_function=shutil.copy)
        with mock.patch.object(framing, "_walk", side_effect=AssertionError):
            sources = (
                copy / "step",
                copy / "stored",
                tfext.source("flowers102", "train", data_dir=copy),
            )
            counts = [len(support.rows(tfext.load(source))) for source in sources]
        self.assertEqual(counts, [3, 11, 6])
        # A user's pattern for the shards must not match their indexes.
        for pattern in ("*train*", "*.tfrecord*", "*part*"):
            self.assertEmpty(fnmatch.filter([path.name for path in copy.rglob("*.index")], pattern))

    @parameterized.product(write=[write_records, write_tar], native=[True, False])
    @support.slow
    def test_a_stale_index_never_gives_wrong_rows(self, write, native):
        root = support.folder()
        path = write(root, b"a", b"bbb", b"last")
        support.run_command("index", root)
        for changed in ([b"bbb", b"a", b"last"], [b"a", b"ccc", b"last"]):
            write(root, *changed)
            with self.assertFails("does not fit its index.*tfext index"):
                load_texts(path, native=native, on_error="skip")
        write(root, b"a" * 20_000)
        self.assertEqual(load_texts(path, native=native), [b"a" * 20_000])

    def test_a_damaged_or_newer_index_is_ignored(self):
        path = write_records(support.folder(), b"a", b"bbb")
        support.run_command("index", path)
        index_path = Path(index.index_path(str(path)))
        newer = dict(np.load(index_path)) | {"format": "tfrecord 2", "offsets": np.zeros(3)}
        with index_path.open("wb") as file:
            np.savez(file, **newer)
        self.assertEqual(load_texts(path), [b"a", b"bbb"])
        os.truncate(index_path, 99)
        self.assertEqual(load_texts(path), [b"a", b"bbb"])

    @parameterized.product(write=[write_records, write_tar], native=[True, False])
    def test_a_file_that_changes_during_a_run_is_never_skipped(self, write, native):
        root = support.folder()
        path = write(root, *[b"a" * 2**20] * 40)
        rows = iter(tfext.load(path, native=native, on_error="skip", num_parallel_workers=1))
        next(rows)
        write(root, *[b"b" * 2**20] * 40)
        with self.assertFails("file has changed.*cannot be skipped"):
            for row in rows:
                self.assertEqual(bytes(row["text"].numpy())[:1], b"a")

    def test_links_in_a_tar(self):
        root = support.tree({"a.txt": b"x", ".hidden/d.txt": b"y"})
        os.link(root / "a.txt", root / "b.txt")
        os.symlink("b.txt", root / "c.txt")
        path = str(support.folder() / "a")
        shutil.make_archive(path, "tar", root)
        self.assertEqual(load_texts(f"{path}.tar"), [b"y", b"x", b"x", b"x"])
        os.symlink("/elsewhere", root / "e.txt")
        with self.assertRaisesRegex(ValueError, "e.txt is a link to /elsewhere"):
            tfext.Tar(shutil.make_archive(path, "tar", root))


if __name__ == "__main__":
    support.main()
