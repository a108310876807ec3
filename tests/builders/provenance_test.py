"""A build is never taken for another."""

import resource

import tensorflow_datasets as tfds

import tfext
from tests import support
from tests.builders.builders_test import build
from tfext.common import archives
from tfext.flowers102 import layout
from tfext.scripts.support import synthetic


class ProvenanceTest(support.TestCase):
    def test_a_cut_build_of_files_that_are_not_oxfords(self):
        synthetic.write_flowers(files := support.folder())
        with self.assertLogs("absl", "WARNING") as logs:
            builder = build("flowers102", files, max_examples_per_split=2)
        self.assertIn("not the official labels and splits: train 6", str(logs.output))
        for load in (
            tfext.load,
            lambda name, **options: tfds.builder(name, **options).download_and_prepare(),
        ):
            with self.assertRaisesRegex(ValueError, "max_examples_per_split=2, so it is not whole"):
                load("flowers102", data_dir=builder.data_dir_root)
        self.assertIn("not whole", support.run_command("check", builder.data_dir)[0])
        self.assertLen(tfext.load(builder.data_dir, "train"), 2)

    def test_oxfords_files_are_known(self):
        names = "flowers102/imagelabels.mat", "expected/flowers102_official_setid.mat"
        entries = [
            archives.Entry(name, str(path := self.real(real)), (0, path.stat().st_size))
            for name, real in zip((layout.LABELS_FILE, layout.SPLITS_FILE), names)
        ]
        self.assertTrue(layout.Files(entries, "").are_official())

    def test_frames_that_came_later(self):
        synthetic.write_step(files := support.folder(), {"train": ["0000"]})
        options = {"data_dir": support.folder(), "manual_dir": files}
        self.assertLen(tfext.load("kitti_step", "train", **options), 3)
        (files / "notes.png").touch()
        self.assertLen(tfext.load("kitti_step", "train", **options), 3)
        synthetic.write_step(files, {"train": ["0001"]})
        with self.assertRaisesRegex(ValueError, "built from other files than manual_dir now has"):
            tfext.load("kitti_step", "train", **options)

    @support.slow
    def test_few_open_files(self):
        synthetic.write_step(files := support.folder(), {"train": [f"{n:04d}" for n in range(100)]})
        program = f"""
import tfext
from tfext.sources import tfds_builder
tfds_builder._SORT_IN_MEMORY_BYTES = 0
rows = tfext.load("kitti_step", "train", data_dir="{support.folder()}", manual_dir="{files}")
names = [(row["sequence_id"], row["frame_id"]) for row in rows.as_numpy_iterator()]
print(len(names), names == sorted(names))
"""
        limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # noqa: E731
        self.assertEndsWith(support.python("-c", program, preexec_fn=limit)[0], "300 True\n")


if __name__ == "__main__":
    support.main()
