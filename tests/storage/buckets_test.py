"""Sources and commands in buckets."""

import os
import time
from unittest import mock

import numpy as np

import tfext
from tests import servers, support
from tfext import storage
from tfext.scripts.support import synthetic


def load_rows(source, preprocess=None, **options):
    """Returns the elements of one epoch, by default with their values as they are stored."""
    return support.rows(tfext.load(source, preprocess=preprocess, epochs=1, **options))


@support.slow
class S3Test(support.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if not servers.weed() and not os.environ.get("CI"):
            raise support.absltest.SkipTest("needs SeaweedFS's `weed` on the PATH")
        cls.enterClassContext(servers.s3())

    def upload(self, folder):
        """Copies a folder to the bucket, and returns its URL."""
        url = f"s3://data/{folder.name}"
        files = [path for path in folder.rglob("*") if path.is_file()]
        storage.upload(
            list(map(str, files)), [f"{url}/{path.relative_to(folder)}" for path in files]
        )
        return url

    def test_a_listing_of_several_pages(self):
        root = support.tree(
            {f"{'cat' if n % 99 else 'dog é'}/{n}.png": b"%d" % n for n in range(1100)}
        )
        remote = tfext.source(self.upload(root))
        self.assertEqual(remote.class_names, ["cat", "dog é"])
        self.assertSame(load_rows(remote, batch_size=100), load_rows(root, batch_size=100))

    def test_the_commands_and_tfds(self):
        root = support.folder()
        synthetic.write_flowers(root)
        synthetic.write_step(root / "street", {"train": ["0000"]})
        url = self.upload(root)
        run = support.run_command
        self.assertIn("Wrote 11", run("preprocess", f"{url}/jpg", f"--output_dir={url}/out")[0])
        self.assertSame(load_rows(f"{url}/out"), load_rows(root / "jpg"))
        self.assertSame(
            load_rows(f"{url}/out/part-*", preprocess="keep('file_name')")[0][
                "file_name"
            ].tobytes(),
            b"image_00001.jpg",
        )
        run("build_step_data", f"--step_root={url}/street", f"--output_dir={url}/step")
        frames = load_rows(f"{url}/step", preprocess="decode|keep('image', 'panoptic')")
        self.assertSame(
            frames,
            support.rows(
                tfext.load(f"{url}/street", "train", preprocess="decode|keep('image', 'panoptic')")
            ),
        )
        self.assertIn("indexed 3 files", run("index", f"{url}/step")[0])
        self.assertIn(" 0 problems", run("check", f"{url}/step")[0])
        self.assertIn("Drew 3", run("show", f"{url}/step", f"--output={url}/sheet.png")[0])
        self.assertStartsWith(storage.read(f"{url}/sheet.png"), b"\x89PNG")
        maps = f"{url}/street/panoptic_maps/train"
        self.assertIn("1.000000", run("stq", f"--truth={maps}", f"--predictions={maps}")[0])
        built = tfext.source("flowers102", "test", data_dir=f"{url}/tfds", manual_dir=root)
        self.assertCountEqual(built.column("label"), np.arange(8, 11) * 7)

    def test_a_changed_object_and_wrong_keys(self):
        root = support.numbered_files(3)
        url = self.upload(root)
        dataset = tfext.load(url, on_error="skip")
        support.write_records(root / "0.tfrecord", [support.serialized(id=9)] * 3)
        time.sleep(0.01)
        self.upload(root)
        with self.assertFails("0.tfrecord: the file has changed"):
            support.rows(dataset)
        self.assertEqual(load_rows(url)[0]["id"], [9])
        with self.assertRaisesRegex(ValueError, "absent: no file matches"):
            tfext.load("s3://data/absent")
        with (
            mock.patch.dict(os.environ, AWS_SECRET_ACCESS_KEY="wrong"),
            self.assertRaisesRegex(OSError, "403"),
        ):
            tfext.load(url)


if __name__ == "__main__":
    support.main()
