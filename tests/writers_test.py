"""Tests that nothing partial is left when a writer is killed, or runs out of disk space."""

import json
import os
import signal

import tfext
import tfext.scripts.support.export
from tests import support
from tfext.common import cache
from tfext.scripts.support import synthetic
from tfext.sources.tfrecord.framing import TFRECORD

# A file size limit stands in for a full disk. A write past it fails, or with SIGXFSZ at its
# default kills the process there and then. The children fork before TensorFlow starts any thread.
PROGRAM = """
import json, os, resource, signal, sys
import tfext.builders, tfext.opening.tfds_builds, tfext.scripts.support.export
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
for code, limit, killed in json.loads(sys.argv[1]):
    if not os.fork():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            exec(code)
        except Exception:
            os._exit(1)
        os._exit(0)
    print("exit", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
KILLED = -signal.SIGXFSZ
# The file size limit in bytes, and whether passing it kills the process.
FAILURES = [(0, True), (3000, True), (12_000, True), (3000, False)]


def visible_files(folder):
    """Returns the contents of the files that are not hidden, by name."""
    return {
        path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")
    }


@support.slow
class WritersTest(support.TestCase):
    def test_nothing_partial_looks_whole_and_a_rerun_succeeds(self):
        root, converted, stored, built = (support.folder() for _ in range(4))
        synthetic.write_step(root, {"train": ["0000"]})
        synthetic.write_flowers(root)
        records = str(support.numbered_files(2000) / "0.tfrecord")
        folders = f"data_dir='{built}', manual_dir='{root}'"
        export_arguments = f"tfext.Folder('{root}/jpg'), '{stored}', 1, 0, overwrite=True"
        writers = [
            f"tfext.step.convert_dataset('{root}', 'train', '{converted}', True)",
            f"tfext.scripts.support.export.export({export_arguments})",
            f"tfext.source('kitti_step/two_frames', 'train', {folders})",
            f"tfext.source('flowers102', 'train', {folders})",
            f"tfext.sources.tfrecord.framing.TFRECORD.index('{records}')",
        ]
        tfext.step.convert_dataset(root, "train", converted)
        exec(writers[1].replace("overwrite=True", "preprocess=None"), {"tfext": tfext})
        tfext.load("kitti_step/frames", data_dir=built, manual_dir=root)
        earlier = (
            visible_files(converted),
            visible_files(stored),
            visible_files(built / "kitti_step/frames/1.0.0"),
        )

        trials = [(code, *failure) for code in writers for failure in FAILURES]
        output, _ = support.python("-c", PROGRAM, json.dumps(trials))
        codes = [int(line.split()[1]) for line in output.splitlines() if line.startswith("exit")]
        # The last writer, the index, succeeds without its cache when the disk is full.
        self.assertEqual(codes, [KILLED, KILLED, KILLED, 1] * 4 + [KILLED, KILLED, KILLED, 0])

        self.assertEqual(
            (
                visible_files(converted),
                visible_files(stored),
                visible_files(built / "kitti_step/frames/1.0.0"),
            ),
            earlier,
        )
        self.assertEqual([path.parent.name for path in built.glob("*/*/1.0.0")], ["frames"])
        self.assertFalse(os.path.exists(cache.place(TFRECORD.name, records)))
        for code in writers:
            exec(code, {"tfext": tfext})
        self.assertIn("prev_image", tfext.load(tfext.Records(converted)).element_spec)
        self.assertLen(os.listdir(converted), 6)  # Each has its index.
        self.assertEqual(next(iter(tfext.load(stored)))["image"].shape[2], 3)
        self.assertLen(list(built.glob("*/*/1.0.0")), 3)
        self.assertLen(TFRECORD.index(records).arrays["checks"], 2000)


if __name__ == "__main__":
    support.main()
