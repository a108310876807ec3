"""Tests of `tfext.Table`: CSV, TSV, JSON and Parquet files, and dicts of columns."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support

# The same two rows, as several programs would save them.
CLEAN = 'file_name,label,text,score\ncat/a.png,1,"red, ""big""",0.5\nb.png,0,007,2\n'
SEMICOLONS = r'''Photos;;;

File_Name;Label;TEXT;score
cat\a.png;1;"red, ""big""";0,5
b.png;0;007;2'''
INDEXED = ',file_name, label,text,score,\n0,cat/a.png, 1,"red, ""big""",.5,\n1,b.png,0,007,2,\n'
TABS = 'file_name\tlabel\ttext\tscore\ncat/a.png\t1\tred, "big"\t0.5\nb.png\t0\t007\t2'
JSON_LINES = r"""{"file_name": "cat/a.png", "label": 1, "text": "red, \"big\"", "score": 0.5}

{"file_name": "b.png", "label": 0, "text": "007", "score": 2}"""


def read_rows(source):
    """Returns every record as it is stored, without decoding."""
    return support.rows(tfext.load(source, preprocess=None))


class TableTest(support.TestCase):
    def open_table(self, name, content):
        """Opens a table file that lies beside the two images that its rows name."""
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
        ("a.json", ("[" + JSON_LINES.replace("\n\n", ",") + "]").encode()),
        ("a.csv", TABS.replace("\t", "|").encode()),
    )
    def test_every_dialect_gives_the_same_rows(self, name, content):
        table = self.open_table(name, content)
        columns = {key: value.numpy().tolist() for key, value in table.facts.columns.items()}
        expected = {"label": [1, 0], "text": [b'red, "big"', b"007"], "score": [0.5, 2]}
        self.assertEqual(columns, {"file_name": [b"cat/a.png", b"b.png"], **expected})
        self.assertEqual(table.column("image").tolist(), [b"A", b"B"])

    @parameterized.parameters(
        ("a.csv", "file_name,text\nb.png,Café".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", b"path,label\nb.png,1", 'no column "file_name" of paths. Its columns: path'),
        ("a.csv", b"file_name,x,x\nb.png,1,2", 'two columns are named "x"'),
        ("a.csv", CLEAN.encode() + b"c.png,1\n", "line 4: it has 2 cells and the header 4"),
        ("a.csv", b"\n", "the table is empty"),
        ("a.xlsx", b"PK", "not a table"),
        ("a.jsonl", b"{", "JSON"),
        ("a.jsonl", b'{"a":' + b"[" * 10**5, "line 1: its JSON is nested too deeply"),
        ("a.jsonl", b'{"a": 1}\n{"a": "x"}', 'the column "a" has no form.*columns='),
        ("a.jsonl", b'{"a": 1}\n\n{"a": null}', 'line 3: "a" is empty.*fill='),
        ("a.csv", b'file_name,text\na,b\nc,"open\nd,"x, y"\n', "line 3: a quote opens"),
        ("a.tsv", b'file_name\ttext\na\t"big\nb\t12"\n', "spans lines.*quoting="),
        ("a.tsv", b"a dog\ta.jpg\na cat\tb.jpg\n", "line 1: .* may be data.*header="),
        ("a.csv", b"My captions\nhello, world\nred, car\n", "line 2: .* may be data.*header="),
        ("a.csv", b"file_name,n\na,1\nb,2\nTotal,3\n", "line 4: .*totals.*header=1"),
        ("a.csv", b"file_name;n\na;7\nb;1.200\n", "line 3: .*may mark thousands.*columns="),
        ("a.csv", b'file_name,n\n"a\nb",1\n\nb,\n', 'line 5: "n" is empty.*fill='),
        ("a.csv", b"file_name,n\na,1\nb,N/A\n", 'line 3: "n" is empty.*fill='),
        ("a.csv", b"file_name,n\na,1.5\nb,2\nc,oops\n", "line 4: \"n\" is 'oops'.*fill="),
    )
    def test_an_error_names_the_file_and_the_cause(self, name, content, message):
        with self.assertRaisesRegex(ValueError, f"{name}.*{message}"):
            self.open_table(name, content)

    @parameterized.parameters(
        ("a.tsv", 'n\ttext\n1\t"big\n2\t"Big" sale\n3\t"Big"', {}, ['"big', '"Big" sale', '"Big"']),
        ("a.tsv", 'n\ttext\n1\t"""Big"" sale"\n2\t"a\nb"\n', {}, ['"Big" sale', "a\nb"]),
        ("a.csv", 'n,text\n1,"big\n2,12"\n', {"quoting": False}, ['"big', '12"']),
        (
            "a.csv",
            "text\nred; blue\nhello, world\na; b\n",
            {},
            ["red; blue", "hello, world", "a; b"],
        ),
        ("a.csv", 'caption\n"a, b"\nc\n', {}, ["a, b", "c"]),
        ("a.tsv", "a.jpg\tdog\nb.jpg\tcat\n", {"header": ["path", "text"]}, ["dog", "cat"]),
        ("a.txt", "a:1\nb:2\n", {"header": False, "delimiter": ":"}, [1, 2]),
        ("a.csv", "a,b\nx,1700000001.25\ny,20180001.0\n", {}, [1700000001.25, 20180001]),
        ("a.csv", "a;b\nx;1.200,5\ny;0,25\n", {}, [1200.5, 0.25]),
        ("a.csv", "a;b\nx;1.200\n", {"columns": {"b": "float64"}}, [1.2]),
        ("a.csv", "a,b\nx,0.5\ny,N/A\nz,\n", {}, [0.5, np.nan, np.nan]),
        ("a.csv", "a,b\nx,1\ny,2\nw,3\nv,?\nz,\n", {"fill": {"b": -1}}, [1, 2, 3, -1, -1]),
        ("a.jsonl", '{"a": [null, [1, 2]]}\n{"a": [[3]]}', {}, [[[], [1, 2]], [[3]]]),
        (
            "a.jsonl",
            '{"objects": [{"id": 1, "bbox": [1, 2]}]}',
            {"columns": ["objects/bbox"]},
            [[[1, 2]]],
        ),
    )
    def test_the_last_column_keeps_its_values(self, name, text, options, expected):
        table = tfext.Table(support.tree({name: text.encode()}) / name, **options)
        column = list(table.facts.columns.values())[-1]
        values = column.to_list() if hasattr(column, "to_list") else column.numpy().tolist()
        decoded = [value.decode() if isinstance(value, bytes) else value for value in values]
        np.testing.assert_equal(decoded, expected)

    def test_a_row_of_several_megabytes(self):
        root = support.folder()
        text = "x" * 3_000_000
        (root / "a.csv").write_text(f"n,text\n1,{text}\n")
        (root / "a.jsonl").write_text(json.dumps({"text": text}))
        for name in ("a.csv", "a.jsonl"):
            self.assertEqual(tfext.source(root / name).column("text")[0], text.encode())

    def test_parquet_maps_and_fixed_size_types(self):
        path = support.folder() / "a.parquet"
        columns = {
            "tags": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int32())),
            "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
            "hash": pa.array([b"ab", b"cd"], pa.binary(2)),
        }
        pa.parquet.write_table(pa.table(columns), path)
        row = {key: np.ravel(value).tolist() for key, value in read_rows(path)[0].items()}
        self.assertEqual(
            row, {"tags/key": [b"a"], "tags/value": [1], "pair": [1, 2], "hash": [b"ab"]}
        )

    def test_hugging_face_features_name_the_images_and_classes(self):
        features = {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["a", "b"]}}
        png = {"bytes": support.encode(support.noise(4, 5, 3), "PNG"), "path": None}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"img": [png, png], "kind": [1, None]}, metadata=metadata)
        path = support.folder() / "a.parquet"
        pa.parquet.write_table(table, path)

        class FakeFeatures:
            def to_dict(self):
                return features

        class FakeDataset(list):
            features = FakeFeatures()

        for source in map(tfext.source, [path, FakeDataset(table.to_pylist())]):
            ((images, labels),) = tfext.load(source, batch_size=2, as_supervised=True)
            self.assertSame((images[1], labels), (support.noise(4, 5, 3), np.array([1, -1])))
            self.assertEqual(source.class_names, ["a", "b"])

    def test_hugging_face_parquet_shards(self):
        root = support.folder()
        info = {"features": {"label": {"names": ["cat", "dog"]}}}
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
        found = [
            (len(row["image"]), row["label"], row["objects/bbox"].shape)
            for row in read_rows(source)
        ]
        self.assertEqual(found, [(1, 0, (0, 4)), (5, 1, (2, 4)), (2, 1, (0, 4)), (5, 1, (2, 4))])

    def test_a_dict_of_columns(self):
        rows = read_rows({"x": np.eye(2), "tags": [["a"], []]})
        found = [(row["x"][0], row["tags"].tolist()) for row in rows]
        self.assertEqual(found, [(1, [b"a"]), (0, [])])
        with self.assertRaisesRegex(ValueError, "columns of one length"):
            tfext.Table({"a": [1], "b": [1, 2]})

    def test_a_folder_joins_its_metadata(self):
        root = support.tree({"cat/a.png": b"", "b.png": b"", "metadata.csv": CLEAN.encode()})
        found = [(row["label"], row["score"]) for row in read_rows(root)]
        self.assertEqual(found, [(0, 2), (1, 0.5)])

        os.rename(root / "b.png", root / "cat/c.png")
        with self.assertRaisesRegex(
            ValueError, 'no row for cat/c.png.*first of 2.*unpaired="drop"'
        ):
            tfext.Folder(root)
        self.assertIn("b.png: it has a row, but is missing", support.run_command("check", root)[0])
        self.assertLen(tfext.Folder(root, unpaired="drop"), 1)
        self.assertLen(tfext.Folder(root, metadata=False), 2)


if __name__ == "__main__":
    support.main()
