"""Every source and command at a URL, and servers that misbehave."""

import itertools
import os
import shutil
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import servers, support
from tests.loader.training_test import SERVICE_WORKER
from tests.sources import contract_test
from tfext import storage
from tfext.scripts.support import synthetic
from tfext.storage import cloud

SECRET = "X-Amz-Signature=5ec2e7"


def stored(source, **options):
    return support.rows(tfext.load(source, **{"preprocess": None, "epochs": 1} | options))


def large_records(count=40):
    """Too far apart, unless they are neighbours, to be read as one."""
    folder = support.folder()
    records = (support.serialized(id=n, data=bytes([n]) * 70_000) for n in range(count))
    support.write_records(folder / "a.tfrecord", records)
    return folder


class WebTest(support.TestCase):
    def serve(self, folder, **options):
        self.enter_context(mock.patch.multiple(cloud, RETRIES=2, STALL_SECONDS=0.5))
        return self.enter_context(servers.Web(folder, **options))

    @parameterized.parameters("records", "tar", "csv", "parquet", "coco")
    def test_it_gives_what_the_disk_gives(self, kind):
        write, make, _ = contract_test.SOURCES[kind]
        arguments, root = write(), support.folder().parent
        url = self.serve(root).url
        remote = make(*(str(each).replace(str(root), url) for each in arguments))
        for shuffle in (True, "buffer"):
            self.assertSame(
                stored(remote, shuffle=shuffle), stored(make(*arguments), shuffle=shuffle)
            )
        self.assertNotIn(b"PyFunc", support.graph_of(tfext.load(remote, shuffle="buffer")))
        self.assertSame(stored(remote, native=False), stored(remote))

    def test_tfds_vocabularies_and_odd_names(self):
        root = support.tree({"é #1?%41.png": None, "a.csv": "path\né #1?%41.png".encode()})
        synthetic.write_flowers(root / "flowers")
        local = tfext.source("flowers102", "train", data_dir=root, manual_dir=root / "flowers")
        shutil.copy(support.vocabulary("red"), root)
        server = self.serve(root)
        for remote in (
            tfext.source("flowers102", "train", data_dir=server.url),
            tfext.source(f"{server.url}/flowers102/classification/1.0.0")["train"],
        ):
            self.assertEqual(remote.class_names, local.class_names)
            self.assertSame(stored(remote), stored(local))
        tokenize = tfext.ops.BertTokenize(f"{server.url}/vocab.txt", 2)
        self.assertEqual(tokenize({"text": "red"})["labels"].numpy().tolist(), [2, 5])
        (row,) = tfext.load(tfext.Table(f"{server.url}/a.csv", files={"image": "path"}))
        self.assertSame(row["image"], support.noise(20, 30, 3))

    def test_opening_indexed_shards_reads_no_record(self):
        root = support.numbered_files(3, 4)
        support.write_tar(root / "a.tar.gz", [("a.cls", b"3"), ("a.txt", b"x")], "w:gz")
        self.assertIn("indexed 3 files", support.run_command("index", root)[0])
        server = self.serve(
            shutil.copytree(root, support.folder() / "copy", copy_function=shutil.copy)
        )
        records, tar = (
            tfext.load(server.url + "/{0..1}.tfrecord"),
            tfext.load(f"{server.url}/a.tar.gz"),
        )
        self.assertEqual([name[-6:] for name, _ in server.sent], [".index"] * 3)
        self.assertEqual([row["id"][0] for row in records], list(range(7)))
        self.assertEqual(support.rows(tar), [{"key": b"a", "label": 3, "text": b"x"}])

    def test_reads_overlap_up_to_the_limit_and_blocks_are_merged(self):
        server = self.serve(large_records())
        source, server.wait = tfext.Records(f"{server.url}/a.tfrecord"), 0.05
        for limit, least, most in [(None, 6, 20), (2, 1, 2)]:
            server.busiest = 0
            self.assertLen(stored(source[::2], shuffle=True, num_parallel_reads=limit), 20)
            self.assertBetween(server.busiest, least, most)
        server.sent.clear()
        self.assertLen(stored(source, shuffle="buffer"), 40)
        self.assertLen(server.sent, 2)

    @parameterized.product(mishap=[503, 429, "cut", "stall"], etags=[True, False])
    @support.slow
    def test_a_passing_failure_is_retried_and_a_lasting_one_never_skipped(self, mishap, etags):
        server = self.serve(root := large_records(3), etags=etags)
        mishaps = itertools.cycle([mishap, None, None])
        server.mishap = lambda name: next(mishaps) if name == "a.tfrecord" else None
        source = tfext.Records(f"{server.url}/a.tfrecord")
        self.assertSame(stored(source), stored(root))
        server.mishap = lambda name: mishap
        with self.assertFails("127.0.0.1.*a.tfrecord, record . is unreadable.*cannot be skipped"):
            stored(source, on_error="skip")

    @support.slow
    def test_what_each_refusal_says(self):
        server = self.serve(root := large_records(3))
        source = tfext.Records(url := f"{server.url}/a.tfrecord")
        for mishap, words in {
            403: "403, access is denied",
            404: "404",
            "whole": "ignores ranges",
        }.items():
            server.mishap = lambda name, mishap=mishap: mishap
            with self.assertFails(f"a.tfrecord.*{words}"):
                stored(source, on_error="skip")
        server.mishap = lambda name: None
        os.utime(root / "a.tfrecord", (1, 1))
        with self.assertFails("a.tfrecord: the file has changed"):
            stored(source, on_error="skip")
        for name, words in {
            "b.tar": "404",
            "": "lists no folder",
            "*.tar": "lists no folder",
        }.items():
            with self.assertRaisesRegex(ValueError, words):
                tfext.load(f"{server.url}/{name}")
        with (
            mock.patch.dict("sys.modules", obstore=None),
            self.assertRaisesRegex(ImportError, r"tfext\[cloud\]"),
        ):
            cloud._library.cache_clear()
            tfext.load(url)

    @support.slow
    def test_a_signature_is_used_and_never_shown(self):
        root = support.tree({"a.png": None})
        support.write_tar(root / "a.tar", [("a.png", b"broken")])
        server, said = self.serve(root), []
        server.query = SECRET
        tar = tfext.source(f"{server.url}/a.tar?{SECRET}")
        table = tfext.Table(
            {"url": [f"{server.url}/{n}.png?{SECRET}" for n in "ab"]}, files={"image": "url"}
        )
        with support.stderr_to(log := support.folder() / "log"):
            self.assertLen(stored(table, on_error="skip"), 1)
        self.assertRegex(log.read_text(), "skipped .*b.png is unreadable .404")
        for mishap in (None, 500, 403, "cut"):
            server.mishap = lambda name, mishap=mishap: mishap
            for fails in (
                lambda: stored(tar, preprocess="decode"),
                lambda: stored(table),
                lambda: tfext.Schema(f"{server.url}/a.png?{SECRET}"),
            ):
                with self.assertRaises((OSError, ValueError, tf.errors.OpError)) as caught:
                    fails()
                said += traceback.format_exception(caught.exception)
            said += map(str, support.run_command("check", f"{server.url}/a.tar?{SECRET}"))
        cached = [
            path.read_bytes() + bytes(path)
            for path in Path(os.environ["TFEXT_CACHE_DIR"]).iterdir()
        ]
        self.assertNotIn("5ec2e7", " ".join([*said, log.read_text(), repr(tar), str(cached)]))

    def test_a_url_in_the_data_is_not_fetched(self):
        server = self.serve(root := support.tree({"a.png": None}))
        cell = {"bytes": None, "path": f"{server.url}/a.png"}
        pa.parquet.write_table(pa.table({"image": [cell]}), root / "a.parquet")
        (root / "a.json").write_text(f'{{"images": [{{"id": 1, "file_name": "{cell["path"]}"}}]}}')
        for fails in (
            lambda: stored(root / "a.parquet"),
            lambda: stored(root / "a.parquet", shuffle="buffer"),
            lambda: stored([{"image": cell}]),
            lambda: stored(tfext.Coco(root / "a.json", root)),
        ):
            with self.assertRaisesRegex(Exception, "files=|No such file"):
                fails()
        self.assertEmpty(server.sent)

    @support.slow
    def test_a_service_worker_reads_it(self):
        server, service = self.serve(root := large_records()), tf.data.experimental.service
        dispatcher = service.DispatchServer()
        self.addCleanup(dispatcher.stop)
        address = dispatcher.target.split("://")[1]
        self.addCleanup((worker := support.start_python("-c", SERVICE_WORKER, address, True)).kill)
        self.assertEqual(worker.stdout.readline(), "ready\n")
        local = tfext.load(f"{server.url}/a.tfrecord", shuffle="buffer", epochs=1, batch_size=7)
        served = local.apply(service.distribute(service.ShardingPolicy.DYNAMIC, address))
        self.assertSame(support.rows(served), stored(root, shuffle="buffer", batch_size=7))


@support.slow
class S3Test(support.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if not servers.weed() and not os.environ.get("CI"):
            raise support.absltest.SkipTest("needs SeaweedFS's `weed` on the PATH")
        cls.enterClassContext(servers.s3())

    def uploaded(self, folder):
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
        remote = tfext.source(self.uploaded(root))
        self.assertEqual(remote.class_names, ["cat", "dog é"])
        self.assertSame(stored(remote, batch_size=100), stored(root, batch_size=100))

    def test_the_commands_and_tfds(self):
        synthetic.write_flowers(root := support.folder())
        synthetic.write_step(root / "street", {"train": ["0000"]})
        url, run = self.uploaded(root), support.run_command
        self.assertIn("Wrote 11", run("preprocess", f"{url}/jpg", f"--output_dir={url}/out")[0])
        self.assertSame(stored(f"{url}/out"), stored(root / "jpg"))
        self.assertSame(
            stored(f"{url}/out/part-*", preprocess="keep('file_name')")[0]["file_name"].tobytes(),
            b"image_00001.jpg",
        )
        run("build_step_data", f"--step_root={url}/street", f"--output_dir={url}/step")
        frames = stored(f"{url}/step", preprocess="decode|keep('image', 'panoptic')")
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
        url = self.uploaded(root := support.numbered_files(3))
        dataset = tfext.load(url, on_error="skip")
        support.write_records(root / "0.tfrecord", [support.serialized(id=9)] * 3)
        time.sleep(0.01)
        self.uploaded(root)
        with self.assertFails("0.tfrecord: the file has changed"):
            support.rows(dataset)
        self.assertEqual(stored(url)[0]["id"], [9])
        with self.assertRaisesRegex(ValueError, "absent: no file matches"):
            tfext.load("s3://data/absent")
        with (
            mock.patch.dict(os.environ, AWS_SECRET_ACCESS_KEY="wrong"),
            self.assertRaisesRegex(OSError, "403"),
        ):
            tfext.load(url)


if __name__ == "__main__":
    support.main()
