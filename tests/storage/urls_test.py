"""Every source and command at a URL, and servers that misbehave."""

import itertools
import os
import shutil
import traceback
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import data_service, servers, support
from tests.sources import contract_test
from tests.storage import scripted
from tfext.scripts.support import synthetic
from tfext.storage import curl

SECRET = "X-Amz-Signature=5ec2e7"


def load_rows(source, preprocess=None, **options):
    """Returns the elements of one epoch, by default with their values as they are stored."""
    return support.rows(tfext.load(source, preprocess=preprocess, epochs=1, **options))


def large_records(count=40):
    """Returns a folder of records so large that only neighbours can be read in one request."""
    folder = support.folder()
    records = (support.serialized(id=n, data=bytes([n]) * 70_000) for n in range(count))
    support.write_records(folder / "a.tfrecord", records)
    return folder


class WebTest(support.TestCase):
    def serve(self, folder, **options):
        self.enter_context(scripted.short_policy())
        return self.enter_context(servers.Web(folder, **options))

    @parameterized.parameters("records", "tar", "csv", "parquet", "coco")
    def test_it_gives_what_the_disk_gives(self, kind):
        write, open_source, _ = contract_test.SOURCES[kind]
        arguments = write()
        root = support.folder().parent
        url = self.serve(root).url
        remote = open_source(*(str(path).replace(str(root), url) for path in arguments))
        for shuffle in (True, "buffer"):
            self.assertSame(
                load_rows(remote, shuffle=shuffle),
                load_rows(open_source(*arguments), shuffle=shuffle),
            )
        self.assertNotIn(b"PyFunc", support.graph_of(tfext.load(remote, shuffle="buffer")))
        self.assertSame(load_rows(remote, native=False), load_rows(remote))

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
            self.assertSame(load_rows(remote), load_rows(local))
        tokenize = tfext.ops.BertTokenize(f"{server.url}/vocab.txt", 2)
        self.assertEqual(tokenize({"text": "red"})["labels"].numpy().tolist(), [2, 5])
        (row,) = tfext.load(tfext.Table(f"{server.url}/a.csv", files={"image": "path"}))
        self.assertSame(row["image"], support.noise(20, 30, 3))

    def test_opening_indexed_shards_reads_no_record(self):
        root = support.numbered_files(3, 4)
        incompressible = support.noise(50_000).tobytes()
        files = [("a.cls", b"3"), ("a.txt", b"x"), ("README", incompressible)]
        support.write_tar(root / "a.tar.gz", files, "w:gz")
        self.assertIn("indexed 3 files", support.run_command("index", root)[0])
        server = self.serve(
            shutil.copytree(root, support.folder() / "copy", copy_function=shutil.copy)
        )
        records = tfext.load(server.url + "/{0..1}.tfrecord")
        tar = tfext.load(f"{server.url}/a.tar.gz")
        *indexes, end_of_tar = server.sent
        self.assertEqual([name[-6:] for name, _ in indexes], [".index"] * 3)
        self.assertEqual(end_of_tar, ("a.tar.gz", 4096))  # It shows that the index is current.
        self.assertEqual([row["id"][0] for row in records], list(range(7)))
        self.assertEqual(support.rows(tar), [{"key": b"a", "label": 3, "text": b"x"}])

    def test_reads_overlap_up_to_the_limit_and_blocks_are_merged(self):
        server = self.serve(large_records())
        source = tfext.Records(f"{server.url}/a.tfrecord")
        server.wait = 0.05
        for limit, least, most in [(None, 6, 20), (2, 1, 2)]:
            server.busiest = 0
            self.assertLen(load_rows(source[::2], shuffle=True, num_parallel_reads=limit), 20)
            self.assertBetween(server.busiest, least, most)
        server.sent.clear()
        self.assertLen(load_rows(source, shuffle="buffer"), 40)
        self.assertLen(server.sent, 2)

    @parameterized.product(mishap=[503, 429, "cut", "stall"], etags=[True, False])
    @support.slow
    def test_a_transient_failure_is_retried_and_a_lasting_one_never_skipped(self, mishap, etags):
        root = large_records(3)
        server = self.serve(root, etags=etags)
        mishaps = itertools.cycle([mishap, None, None])
        server.mishap = lambda name: next(mishaps) if name == "a.tfrecord" else None
        source = tfext.Records(f"{server.url}/a.tfrecord")
        self.assertSame(load_rows(source), load_rows(root))
        server.mishap = lambda name: mishap
        with self.assertFails("127.0.0.1.*a.tfrecord, record . is unreadable.*cannot be skipped"):
            load_rows(source, on_error="skip")

    @support.slow
    def test_what_each_refusal_says(self):
        root = large_records(3)
        server = self.serve(root)
        url = f"{server.url}/a.tfrecord"
        source = tfext.Records(url)
        for mishap, words in {
            403: "403, access is denied",
            404: "404",
            "whole": "ignores ranges",
        }.items():
            server.mishap = lambda name, mishap=mishap: mishap
            with self.assertFails(f"a.tfrecord.*{words}"):
                load_rows(source[1:], on_error="skip")
        server.mishap = lambda name: None
        os.utime(root / "a.tfrecord", (1, 1))
        with self.assertFails("a.tfrecord: the file has changed"):
            load_rows(source, on_error="skip")
        for name, words in {
            "b.tar": "404",
            "": "lists no folder",
            "*.tar": "lists no folder",
        }.items():
            with self.assertRaisesRegex(ValueError, words):
                tfext.load(f"{server.url}/{name}")
        with (
            mock.patch.dict("sys.modules", pycurl=None),
            self.assertRaisesRegex(ImportError, r"tfext\[cloud\]"),
        ):
            curl._import_pycurl.cache_clear()
            tfext.load(url)

    @support.slow
    def test_a_signature_is_used_and_never_shown(self):
        root = support.tree({"a.png": None})
        support.write_tar(root / "a.tar", [("a.png", b"broken")])
        server = self.serve(root)
        server.query = SECRET
        tar = tfext.source(f"{server.url}/a.tar?{SECRET}")
        table = tfext.Table(
            {"url": [f"{server.url}/{n}.png?{SECRET}" for n in "ab"]}, files={"image": "url"}
        )
        log = support.folder() / "log"
        with support.stderr_to(log):
            self.assertLen(load_rows(table, on_error="skip"), 1)
        self.assertRegex(log.read_text(), "skipped .*b.png is unreadable .404")
        messages = []
        for mishap in (None, 500, 403, "cut"):
            server.mishap = lambda name, mishap=mishap: mishap
            for failing_call in (
                lambda: load_rows(tar, preprocess="decode"),
                lambda: load_rows(table),
                lambda: tfext.Schema(f"{server.url}/a.png?{SECRET}"),
            ):
                with self.assertRaises((OSError, ValueError, tf.errors.OpError)) as caught:
                    failing_call()
                messages += traceback.format_exception(caught.exception)
            messages += map(str, support.run_command("check", f"{server.url}/a.tar?{SECRET}"))
        cached = [
            path.read_bytes() + bytes(path)
            for path in Path(os.environ["TFEXT_CACHE_DIR"]).iterdir()
        ]
        self.assertNotIn("5ec2e7", " ".join([*messages, log.read_text(), repr(tar), str(cached)]))

    def test_a_url_in_the_data_is_not_fetched(self):
        root = support.tree({"a.png": None})
        server = self.serve(root)
        cell = {"bytes": None, "path": f"{server.url}/a.png"}
        pa.parquet.write_table(pa.table({"image": [cell]}), root / "a.parquet")
        (root / "a.json").write_text(f'{{"images": [{{"id": 1, "file_name": "{cell["path"]}"}}]}}')
        for failing_call in (
            lambda: load_rows(root / "a.parquet"),
            lambda: load_rows(root / "a.parquet", shuffle="buffer"),
            lambda: load_rows([{"image": cell}]),
            lambda: load_rows(tfext.Coco(root / "a.json", root)),
        ):
            with self.assertRaisesRegex(Exception, "files=|No such file"):
                failing_call()
        self.assertEmpty(server.sent)

    def test_a_parquet_cell_names_a_file_beside_it_on_the_server(self):
        root = support.tree({"a #%é?.bin": b"content"})
        cells = [{"bytes": None, "path": name} for name in ("a #%é?.bin", "gone.bin")]
        pa.parquet.write_table(pa.table({"file": cells}), root / "a.parquet")
        server = self.serve(root)
        server.query = SECRET
        table = tfext.Table(f"{server.url}/a.parquet?{SECRET}")
        self.assertEqual(table[:1].column("file").tolist(), [b"content"])
        with self.assertRaisesRegex(Exception, "record 1.*gone.bin") as caught:
            table.column("file")
        self.assertNotIn("5ec2e7", str(caught.exception))

    @support.slow
    def test_a_service_worker_reads_it(self):
        root = large_records()
        server = self.serve(root)
        distribute = data_service.start(self)
        local = tfext.load(f"{server.url}/a.tfrecord", shuffle="buffer", epochs=1, batch_size=7)
        served = local.apply(distribute)
        self.assertSame(support.rows(served), load_rows(root, shuffle="buffer", batch_size=7))


if __name__ == "__main__":
    support.main()
