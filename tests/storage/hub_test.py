"""Datasets at hf:// URLs, on a mock of the Hugging Face hub."""

import io
import itertools
import json
import os
import traceback
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized
from huggingface_hub import constants

import tfext
from tests import support
from tests.storage import hub_server, scripted
from tests.storage.scripted import Reply
from tfext import storage

NOTES = {"README.md": b"---\nlicense: mit\n---\n# Pets", ".gitattributes": b"*.parquet filter=lfs"}
URL = "hf://datasets/me/pets"


def parquet(labels, image_bytes=10):
    """Returns a shard as `push_to_hub` writes it. Each image starts with its label."""
    contents = [bytes([n]) + support.noise(image_bytes, seed=n).tobytes() for n in labels]
    images = [{"bytes": content, "path": None} for content in contents]
    names = [f"class {n}" for n in range(256)]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file = io.BytesIO()
    table = pa.table({"image": images, "label": list(labels)}, metadata=metadata)
    pa.parquet.write_table(table, file, row_group_size=10)
    return file.getvalue()


def tar(labels):
    members = [(f"{n}.cls", b"%d" % n) for n in labels]
    return support.write_tar(support.folder() / "a.tar", members).read_bytes()


def labels_of(source):
    return source.column("label").tolist()


class HubTest(support.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(scripted.short_policy(stall=15))
        self.hub = self.enter_context(hub_server.Hub())

    def failure_of(self, url):
        with self.assertRaises((OSError, ValueError)) as caught:
            tfext.source(url)
        return "".join(traceback.format_exception(caught.exception))

    def bytes_from_cdn(self):
        ranges = (request.headers["Range"][6:].split("-") for request in self.hub.cdn.requests)
        return sum(int(last) + 1 - int(first) for first, last in ranges)

    @parameterized.parameters(
        "data/{split}-0000{n}-of-0000{count}.parquet",
        "data/{split}-0000{n}-of-0000{count}-1a2b3c.parquet",
        "plain_text/{split}-0000{n}-of-0000{count}.parquet",
        "default/{split}/000{n}.parquet",
        "{split}/000{n}.parquet",
        "pets-{split}-000{n}.tar",
        "{split}/000{n}.tar",
        "data/{split}-000{n}.tar",
        "data/{split}/000{n}.tar",
    )
    def test_a_repository_opens_with_its_splits(self, layout):
        write = tar if layout.endswith(".tar") else parquet
        shards = {"train": [[0, 1], [2], [3]], "test": [[4, 5]]}
        files = {
            layout.format(split=split, n=n, count=len(parts)): write(labels)
            for split, parts in shards.items()
            for n, labels in enumerate(parts)
        }
        self.hub.commit("me/pets", files | NOTES)
        for path in (URL, support.tree(files | NOTES)):
            labels = {split: labels_of(source) for split, source in tfext.source(path).items()}
            self.assertEqual(labels, {"train": [0, 1, 2, 3], "test": [4, 5]})
            self.assertEqual(labels_of(tfext.source(path, "test")), [4, 5])

    def test_several_configs_are_an_error_that_names_them(self):
        files = {f"{config}/train/0000.parquet": parquet([1]) for config in ("cats", "dogs")}
        self.hub.commit("me/pets", files)
        self.assertIn("several subfolders: cats, dogs", self.failure_of(URL))
        self.assertEqual(labels_of(tfext.source(f"{URL}/cats", "train")), [1])

    def test_shards_in_two_layouts_are_an_error(self):
        names = ["data/test.parquet", "data/train/0000.parquet"]
        self.hub.commit("me/pets", dict.fromkeys(names, parquet([1])))
        self.assertIn("others in a folder, such as data/train/0000.parquet", self.failure_of(URL))

    def test_files_patterns_and_folders_of_images(self):
        image = support.encode(support.noise(4, 5, 3), "PNG")
        files = {f"shards/{n}.parquet": parquet([n]) for n in range(5)}
        self.hub.commit(
            "me/pets", files | {"photos/cat/é #1?%41@x.png": image, "photos/dog/b.png": image}
        )
        for name, labels in {"{1..3}": [1, 2, 3], "*": [0, 1, 2, 3, 4], "4": [4]}.items():
            self.assertEqual(labels_of(tfext.source(f"{URL}/shards/{name}.parquet")), labels)
        rows = support.rows(tfext.load(f"{URL}/photos/", preprocess=None))
        self.assertEqual([(row["label"], row["image"]) for row in rows], [(0, image), (1, image)])
        self.assertIn("no file matches", self.failure_of(f"{URL}/absent/a.parquet"))
        targets = [request.target for request in self.hub.server.requests]
        questions = [target for target in targets if target.startswith("/api/datasets")]
        self.assertCountEqual(questions, set(questions))

    def test_parquet_is_read_in_place_and_the_token_stays_with_the_hub(self):
        shards = [parquet(range(n * 100, n * 100 + 100), 50_000) for n in range(2)]
        files = {f"data/train-0000{n}-of-00002.parquet": shard for n, shard in enumerate(shards)}
        self.hub.commit("me/pets", files | NOTES)
        self.hub.private.add("me/pets")
        (self.hub.home / "token").write_text(hub_server.TOKEN)
        cache = support.folder()
        self.enter_context(mock.patch.dict(os.environ, TFEXT_CACHE_DIR=str(cache)))

        dataset = tfext.load(URL, "train", preprocess=None, shuffle="buffer", epochs=1)
        self.assertEqual(dataset.class_names[:2], ["class 0", "class 1"])
        self.assertLess(self.bytes_from_cdn(), sum(map(len, shards)) / 10)
        self.hub.signature = "Signature=renewed"
        rows = support.rows(dataset)
        self.assertCountEqual(
            [(row["label"], row["image"][0]) for row in rows], [(n, n) for n in range(200)]
        )
        self.assertEmpty(os.listdir(cache))
        resolved = [
            request for request in self.hub.server.requests if "/resolve/" in request.target
        ]
        self.assertLen(resolved, 2 * len(shards))

        self.assertLen(support.rows(tfext.load(URL, preprocess=None, shuffle=True, epochs=1)), 200)
        cached = [path.read_bytes() + bytes(path) for path in cache.iterdir()]
        for secret in (hub_server.TOKEN, "Signature="):
            self.assertNotIn(secret.encode(), b"".join([*cached, support.graph_of(dataset)]))
        self.assertNotIn(
            hub_server.TOKEN, str([list(r.headers.items()) for r in self.hub.cdn.requests])
        )

    def test_tar_shards_with_their_indexes_open_without_a_scan(self):
        root = support.folder()
        members = [(f"{n}.bin", support.noise(50_000, seed=n).tobytes()) for n in range(20)]
        shard = support.write_tar(root / "train-0.tar", members)
        support.run_command("index", root)
        self.hub.commit("me/pets", {path.name: path.read_bytes() for path in root.iterdir()})
        dataset = tfext.load(URL, "train", shuffle="buffer", epochs=1)
        self.assertLess(self.bytes_from_cdn(), shard.stat().st_size / 10)
        on_disk = tfext.load(root, "train", shuffle="buffer", epochs=1)
        self.assertSame(support.rows(dataset), support.rows(on_disk))

    def test_lists_of_images_in_parquet_are_read_in_place(self):
        lists = [[bytes([n]) * 99] * (n % 3) for n in range(30)]
        file = io.BytesIO()
        pa.parquet.write_table(pa.table({"images": lists}), file, row_group_size=10)
        self.hub.commit("me/pets", {"data/train-00000-of-00001.parquet": file.getvalue()})
        cache = support.folder()
        self.enter_context(mock.patch.dict(os.environ, TFEXT_CACHE_DIR=str(cache)))
        rows = support.rows(tfext.load(URL, "train", preprocess=None, shuffle="buffer"))
        self.assertCountEqual([list(row["images"]) for row in rows], lists)
        self.assertEmpty(os.listdir(cache))

    def commit_shards(self, num_records, image_bytes):
        """Puts 16 tar shards on the hub, and returns a folder that has them too."""
        root = support.folder()
        for shard in range(16):
            members = []
            for n in range(shard * num_records, (shard + 1) * num_records):
                members += [
                    (f"{n}.bin", support.noise(image_bytes + n, seed=n).tobytes()),
                    (f"{n}.cls", b"%d" % n),
                    (f"{n}.json", json.dumps({"id": n}).encode()),
                    (f"{n}.txt", b"a caption"),
                ]
            support.write_tar(root / f"train-{shard:04d}.tar", members)
        self.hub.commit("me/pets", {path.name: path.read_bytes() for path in root.iterdir()})
        return root

    def test_many_tar_shards_open_without_a_download_of_their_images(self):
        root = self.commit_shards(num_records=5, image_bytes=120_000)
        dataset = tfext.load(URL, "train", shuffle="buffer", epochs=1)
        total_bytes = sum(path.stat().st_size for path in root.iterdir())
        self.assertLess(self.bytes_from_cdn(), total_bytes / 10)
        on_disk = tfext.load(root, "train", shuffle="buffer", epochs=1)
        self.assertSame(support.rows(dataset), support.rows(on_disk))

    def test_many_tar_shards_of_small_records_open_with_few_requests(self):
        self.commit_shards(num_records=50, image_bytes=9_000)
        self.assertEqual(labels_of(tfext.source(URL, "train")), list(range(16 * 50)))
        self.assertLess(len(self.hub.cdn.requests), 16 * 10)

    def test_a_truncated_shard_among_many_is_an_error(self):
        root = self.commit_shards(num_records=2, image_bytes=120_000)
        files = {path.name: path.read_bytes() for path in root.iterdir()}
        files["train-0007.tar"] = files["train-0007.tar"][:200_000]
        self.hub.commit("me/pets", files)
        self.assertRegex(self.failure_of(URL), "train-0007.tar: not a tar file, or a truncated")

    def test_revisions(self):
        name = "default/train/0000.parquet"
        old = self.hub.commit("me/pets", {name: parquet([0])})
        revisions = ["main", "v1.0", "refs/convert/parquet", "refs/pr/7", "fix/labels"]
        for label, revision in enumerate(revisions, 1):
            self.hub.commit("me/pets", {name: parquet([label])}, revision)
        spellings = [old, *revisions[:-1], "fix%2Flabels"]
        for label, spelling in enumerate(spellings):
            self.assertEqual(labels_of(tfext.source(f"{URL}@{spelling}", "train")), [label])
        self.assertEqual(labels_of(tfext.source(f"{URL}@refs%2Fconvert%2Fparquet/{name}")), [3])
        self.assertRegex(self.failure_of(f"{URL}@fix/labels"), "no such branch.*%2F")

    def test_a_push_during_the_run_is_not_seen(self):
        self.hub.commit("me/pets", {"a.parquet": parquet([1])})
        dataset = tfext.load(URL, preprocess=None, shuffle="buffer", epochs=1)
        self.hub.commit("me/pets", {"a.parquet": parquet([2]), "b.parquet": parquet([3])})
        self.assertEqual([row["image"][0] for row in support.rows(dataset)], [1])
        self.assertEqual(labels_of(tfext.source(URL)), [1])

    @parameterized.parameters(("gated", "gated, ask for access"), ("private", "or it is private"))
    def test_a_repository_that_takes_a_token(self, kind, words):
        self.hub.commit("me/pets", {"a.csv": b"label\n1\n"})
        getattr(self.hub, kind).add("me/pets")
        self.assertRegex(self.failure_of(URL), f"me/pets.*{words}.*HF_TOKEN")
        os.environ["HF_TOKEN"] = "hf_wr0ng"
        message = self.failure_of(URL)
        self.assertRegex(message, "401.*HF_TOKEN")
        self.assertNotIn("hf_wr0ng", message)
        os.environ["HF_TOKEN"] = hub_server.TOKEN
        self.assertEqual(labels_of(tfext.source(URL)), [1])

    def test_what_other_mistakes_say(self):
        self.assertIn("there is no such dataset", self.failure_of(URL))
        self.assertIn("hf://datasets/OWNER/NAME", self.failure_of("hf://me/pets"))
        with mock.patch.object(constants, "HF_HUB_OFFLINE", True):
            self.assertIn("HF_HUB_OFFLINE", self.failure_of(URL))
        with self.assertRaisesRegex(ValueError, "the hub is only read"):
            storage.write(f"{URL}/a.txt", b"")

    def test_a_hub_that_throttles_or_stalls(self):
        self.hub.commit("me/pets", {"a.parquet": parquet([1])})
        throttled = Reply(429, b"{}", {"RateLimit": '"api";r=0;t=0'})
        mishaps = itertools.chain(
            [throttled, None, scripted.STALL, None, Reply(503)], itertools.repeat(None)
        )
        self.hub.server.respond = lambda request: next(mishaps) or self.hub.respond(request)
        with scripted.short_policy(patience=30):
            self.assertEqual(labels_of(tfext.source(URL)), [1])

    @support.slow
    def test_a_command_finds_the_hub_by_its_variables(self):
        files = {
            "data/train-00000-of-00001.tar": tar([1, 2]),
            "data/test-00000-of-00001.tar": tar([3]),
        }
        self.hub.commit("me/pets", files | NOTES)
        self.hub.private.add("me/pets")
        Path(self.hub.home, "token").write_text(hub_server.TOKEN)
        output, errors = support.python("-m", "tfext.scripts.check", URL)
        self.assertRegex(output, "1 test record, 2 train records, 0 problems")
        self.assertNotIn(hub_server.TOKEN, output + errors)


if __name__ == "__main__":
    support.main()
