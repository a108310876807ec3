"""Tests that a TFDS build is not reused when it is partial, or was built from other files."""

import resource

import tensorflow_datasets as tfds

import tfext
from tests import support
from tests.builders.builders_test import build
from tfext.common import archives
from tfext.flowers102 import layout
from tfext.scripts.support import synthetic


class ProvenanceTest(support.TestCase):
    def test_unofficial_files_warn_and_a_partial_build_is_refused(self):
        files = support.folder()
        synthetic.write_flowers(files)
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
        real_files = {
            layout.LABELS_FILE: self.real("flowers102/imagelabels.mat"),
            layout.SPLITS_FILE: self.real("expected/flowers102_official_setid.mat"),
        }
        # Each entry gives a whole file its official name.
        entries = [
            archives.Entry(name, str(path), (0, path.stat().st_size))
            for name, path in real_files.items()
        ]
        self.assertTrue(layout.FlowersIndex(entries, "").has_official_labels_and_splits())

    def test_frames_added_after_a_build_are_noticed(self):
        files = support.folder()
        synthetic.write_step(files, {"train": ["0000"]})
        options = {"data_dir": support.folder(), "manual_dir": files}
        self.assertLen(tfext.load("kitti_step", "train", **options), 3)
        (files / "notes.png").touch()
        self.assertLen(tfext.load("kitti_step", "train", **options), 3)
        synthetic.write_step(files, {"train": ["0001"]})
        with self.assertRaisesRegex(ValueError, "built from other files than manual_dir now has"):
            tfext.load("kitti_step", "train", **options)

    @support.slow
    def test_builds_with_a_low_limit_on_open_files(self):
        files = support.folder()
        synthetic.write_step(files, {"train": [f"{n:04d}" for n in range(100)]})
        program = f"""
import tfext
from tfext.sources import tfds_builder
tfds_builder._SORT_IN_MEMORY_BYTES = 0
rows = tfext.load("kitti_step", "train", data_dir="{support.folder()}", manual_dir="{files}")
names = [(row["sequence_id"], row["frame_id"]) for row in rows.as_numpy_iterator()]
print(len(names), names == sorted(names))
"""

        def limit_open_files():
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

        output, _ = support.python("-c", program, preexec_fn=limit_open_files)
        self.assertEndsWith(output, "300 True\n")


if __name__ == "__main__":
    support.main()
