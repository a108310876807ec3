"""Tests of `tfext.Tar`, which reads WebDataset shards."""

import io
import json
import os

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support

PNG = support.encode(support.noise(4, 6), "PNG")


def make_tar(files, **options):
    """Opens a tar of a dict of contents, or of a list of names that are their own contents."""
    if not isinstance(files, dict):
        files = {name: name.encode() for name in files}
    return tfext.Tar(support.write_tar(support.folder() / "a.tar", files.items()), **options)


def read_rows(source, **options):
    """Returns every record as it is stored, without decoding."""
    return support.rows(tfext.load(source, preprocess=None, **options))


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class TarTest(support.TestCase):
    def test_keys_group_as_in_webdataset(self):
        files = {
            "./v1.0/a.JPG": b"photo",
            "./v1.0/a.seg.png": b"map",
            "./v1.0/._a.txt": b"stray",
            "./v1.0/a.txt": "\ufeffcafé\r\n".encode(),
            "./v1.0/a.cls": b"7\n",
            "README": b"no extension",
            "x" * 120 + ".png": b"other",
            "x" * 120 + ".cls": b"-1",
        }
        with self.assertRaisesRegex(ValueError, 'xxx: it has no file for "seg.png".*unpaired='):
            make_tar(files)
        self.assertLen(make_tar(files, unpaired="drop"), 1)
        first, second = read_rows(make_tar(files, unpaired="keep"))
        expected = {"key": b"./v1.0/a", "image": b"photo", "seg.png": b"map", "label": 7}
        self.assertEqual(first, expected | {"text": "café".encode()})
        self.assertEqual((second["image"], second["label"], second["text"]), (b"other", -1, b""))

    @parameterized.parameters(
        (["0.jpg", "1.jpg", "0.txt", "1.txt"], ["0", "1"]),
        (
            ["README.md", "0.jpg", "0.txt", "LICENSE.txt", "license.jpg", "license.txt"],
            ["0", "license"],
        ),
        (
            [f"{key}.{extension}" for key in ("a.1", "b.2") for extension in ("jpg", "txt")],
            ["a.1", "b.2"],
        ),
        (["a.jpg", "a.txt", "b.rf.1.jpg", "b.rf.1.txt"], ["a", "b.rf.1"]),
        (
            [f"cat.{n}.{extension}" for extension in ("jpg", "txt") for n in range(99)],
            [f"cat.{n}" for n in range(99)],
        ),
    )
    def test_members_are_grouped_so_that_records_are_complete(self, names, keys):
        expected = [{"key": key, "image": f"{key}.jpg", "text": f"{key}.txt"} for key in keys]
        rows = read_rows(make_tar(names))
        found = [{key: value.decode() for key, value in row.items()} for row in rows]
        self.assertEqual(found, expected)

    @parameterized.parameters(True, False)
    def test_members_are_typed_by_their_last_extension(self, native):
        files = {}
        for n in range(2):
            metadata = {
                "key": "x",  # It must not replace the record's own key.
                "caption": "é" * n,
                "score": 0.1 + n,
                "n": n,
                "size": {"w": [n] * n},
                "objects": [{"bbox": [1, 2, 3, 4]}] * (n + 1),
            }
            files |= {
                f"{n}.input.png": PNG,
                f"{n}.label.cls": b"3",
                f"{n}.json": json.dumps(metadata).encode(),
                f"{n}.depth.npy": encode_npy(np.full((2, 5 + n), n, np.float16)),
                f"{n}.mask.png": PNG,
            }
        dataset = tfext.load(make_tar(files), native=native)
        self.assertEqual(b"PyFunc" in support.graph_of(dataset), not native)
        row = support.rows(dataset)[1]
        self.assertEqual(
            [row[key] for key in ("key", "label", "caption", "score", "n")],
            [b"1", 3, "é".encode(), 1.1, 1],
        )
        self.assertSame(
            [row["size/w"], row["objects/bbox"]], [np.int64([1]), np.int64([[1, 2, 3, 4]] * 2)]
        )
        self.assertSame(
            [row["depth.npy"], row["mask.png"][..., 0]], [np.ones((2, 6)), support.noise(4, 6)]
        )
        self.assertEqual((row["image"].shape, row["depth.npy"].dtype), ((4, 6, 3), np.float16))

    def test_a_json_that_does_not_fit_the_inferred_types_is_named(self):
        files = {f"{n}.json": json.dumps({"n": n if n < 50 else "x"}).encode() for n in range(51)}
        with self.assertFails("a.tar, 50: .*but int64 of rank 0.*parse=False"):
            read_rows(make_tar(files))
        self.assertLen(read_rows(make_tar(files), on_error="skip"), 50)
        self.assertLen(read_rows(make_tar(files, parse=False)), 51)

    def test_two_members_that_could_be_the_image(self):
        with self.assertRaisesRegex(ValueError, 'b: it has no file for "seg.png"'):
            make_tar(["a.jpg", "a.seg.png", "b.jpg", "c.jpg"])
        for names in (["a.webp", "a.png"], ["a.left.jpg", "a.right.jpg"]):
            with self.assertRaisesRegex(ValueError, 'could be "image".*fields='):
                make_tar(names)
        (row,) = read_rows(make_tar(["a.webp", "a.png"], fields={"mask": "png"}))
        self.assertEqual((row["image"], row["mask"]), (b"a.webp", b"a.png"))

    def test_an_img2dataset_folder_a_range_and_a_rewritten_shard(self):
        root = support.tree({"00000.parquet": b"x", "00000_stats.json": b"{}"})
        for shard in range(3):
            support.write_tar(
                root / f"0000{shard}.tar", [(f"{shard}.jpg", b"x"), (f"{shard}.json", b"{}")]
            )
        self.assertEqual(tfext.source(root).column("key").tolist(), [b"0", b"1", b"2"])
        support.write_tar(root / "00001.tar", [("new.jpg", b"y"), ("new.json", b"[]")])
        source = tfext.Tar(root / "{00001..00002}.tar")
        self.assertEqual(source.column("json").tolist(), [b"[]", b"{}"])

    def test_a_truncated_tar(self):
        path = support.write_tar(
            support.folder() / "a.tar", [("a.jpg", bytes(999)), ("b.jpg", b"x")]
        )
        for length in (1536, 700):  # Between the two members, and within the first.
            os.truncate(path, length)
            with self.assertRaisesRegex(ValueError, "a.tar: not a tar file, or a truncated one"):
                tfext.Tar(path)


if __name__ == "__main__":
    support.main()
