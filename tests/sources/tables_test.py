"""Tar files and tables."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support

CLEAN = 'file_name,label,text,score\ncat/a.png,1,"red, ""big""",0.5\nb.png,0,007,2\n'
SEMICOLONS = r'''Photos;;;

File_Name;Label;TEXT;score
cat\a.png;1;"red, ""big""";0,5
b.png;0;007;2'''
INDEXED = ',file_name, label,text,score,\n0,cat/a.png, 1,"red, ""big""",.5,\n1,b.png,0,007,2,\n'
TABS = 'file_name\tlabel\ttext\tscore\ncat/a.png\t1\tred, "big"\t0.5\nb.png\t0\t007\t2'
JSON_LINES = r"""{"file_name": "cat/a.png", "label": 1, "text": "red, \"big\"", "score": 0.5}

{"file_name": "b.png", "label": 0, "text": "007", "score": 2}"""


def stored(source):
    return support.rows(tfext.load(source, preprocess=None))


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
        with self.assertWarnsRegex(UserWarning, '1 records, such as .*xxx, have no "seg.png"'):
            first, second = stored(
                tfext.Tar(support.write_tar(support.folder() / "a.tar", files.items()))
            )
        expected = {"key": b"./v1.0/a", "image": b"photo", "seg.png": b"map", "label": 7}
        self.assertEqual(first, expected | {"text": "café".encode()})
        self.assertEqual((second["image"], second["label"], second["text"]), (b"other", -1, b""))

    def test_img2datasets_folder_a_range_and_a_rewritten_shard(self):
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
        for length in (1536, 700):
            os.truncate(path, length)
            with self.assertRaisesRegex(ValueError, "a.tar: not a tar file, or a truncated one"):
                tfext.Tar(path)


class TableTest(support.TestCase):
    def table(self, name, content):
        root = support.tree({"cat/a.png": b"A", "b.png": b"B", name: content})
        return tfext.Table(root / name, files={"image": "file_name"})

    @parameterized.parameters(
        ("a.csv", CLEAN.encode()),
        ("a.CSV", CLEAN.replace("\n", "\r\n\r\n,,,\r\n").encode("utf-8-sig")),
        ("a.csv", ("My photos, all of them\n" + CLEAN).encode()),
        ("a.csv", SEMICOLONS.encode()),
        ("a.csv", INDEXED.encode()),
        ("a.tsv", TABS.encode("utf-16")),
        ("a.jsonl", JSON_LINES.encode()),
    )
    def test_as_people_save_it(self, name, content):
        table = self.table(name, content)
        columns = {key: value.numpy().tolist() for key, value in table.facts.columns.items()}
        expected = {"label": [1, 0], "text": [b'red, "big"', b"007"], "score": [0.5, 2]}
        self.assertEqual(columns, {"file_name": [b"cat/a.png", b"b.png"], **expected})
        self.assertEqual(table.column("image").tolist(), [b"A", b"B"])

    @parameterized.parameters(
        ("a.csv", "file_name,text\nb.png,Café".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", b"path,label\nb.png,1", 'no column "file_name" of paths. Its columns: path'),
        ("a.csv", b"file_name,x,x\nb.png,1,2", 'two columns are named "x"'),
        ("a.csv", CLEAN.encode() + b"c.png,1\n", "Expected 4 columns, got 2: c.png,1"),
        ("a.csv", b"\n", "the table is empty"),
        ("a.xlsx", b"PK", "not a table"),
        ("a.jsonl", b"{", "JSON"),
    )
    def test_what_is_wrong_is_named(self, name, content, message):
        with self.assertRaisesRegex(ValueError, f"{name}: .*{message}"):
            self.table(name, content)

    def test_a_stray_word_among_numbers(self):
        with self.assertWarnsRegex(UserWarning, '"score" is read as text, since "n/a" is no'):
            self.table("a.csv", CLEAN.encode() + b"b.png,0,,n/a")

    def test_hugging_faces_parquet(self):
        root, info = support.folder(), {"features": {"label": {"names": ["cat", "dog"]}}}
        for shard in range(2):
            columns = {
                "image": [{"bytes": b"x" * n, "path": None} for n in (1 + shard, 5)],
                "label": [shard, 1],
                "objects": [{"bbox": [[1.0, 2, 3, 4]] * n} for n in (0, 2)],
            }
            table = pa.table(columns, metadata={"huggingface": json.dumps({"info": info})})
            pa.parquet.write_table(table, root / f"train-0000{shard}-of-00002.parquet")
        source = tfext.source(root)
        self.assertEqual(source.class_names, ["cat", "dog"])
        found = [(len(r["image"]), r["label"], r["objects/bbox"].shape) for r in stored(source)]
        self.assertEqual(found, [(1, 0, (0, 4)), (5, 1, (2, 4)), (2, 1, (0, 4)), (5, 1, (2, 4))])

    def test_a_dict(self):
        rows = stored({"x": np.eye(2), "tags": [["a"], []]})
        self.assertEqual([(r["x"][0], r["tags"].tolist()) for r in rows], [(1, [b"a"]), (0, [])])
        with self.assertRaisesRegex(ValueError, "columns of one length"):
            tfext.Table({"a": [1], "b": [1, 2]})

    def test_a_folder_joins_its_metadata(self):
        root = support.tree({"cat/a.png": b"", "b.png": b"", "metadata.csv": CLEAN.encode()})
        folder = tfext.Folder(root, metadata=root / "metadata.csv")
        self.assertEqual([(r["label"], r["score"]) for r in stored(folder)], [(0, 2), (1, 0.5)])
        os.remove(root / "b.png")
        self.assertIn("metadata.csv: it is not used", support.run_command("check", root)[0])
        (root / "cat/c.png").touch()
        with self.assertRaisesRegex(ValueError, "no row for cat/c.png"):
            tfext.Folder(root, metadata=root / "metadata.csv")


if __name__ == "__main__":
    support.main()
