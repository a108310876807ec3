"""Tests that Python sequences, JSON tables and a tar's JSON get their types by one rule."""

import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import data_service, support
from tfext.common import python_values
from tfext.engine import fields
from tfext.sources.table import cells


def as_table(rows, **options):
    root = support.tree({"a.jsonl": "\n".join(map(json.dumps, rows)).encode()})
    return tfext.Table(root / "a.jsonl", **options)


def as_tar(rows):
    files = [(f"{n}.json", json.dumps(row).encode()) for n, row in enumerate(rows)]
    return tfext.Tar(support.write_tar(support.folder() / "a.tar", files))


def read_columns(source, **options):
    """Returns each field's values, under flat keys, without those that only a tar file has."""
    dataset = tfext.load(source, preprocess=None, **options)
    rows = [dict(fields.flatten(row)) for row in support.rows(dataset)]
    return {key: [row[key] for row in rows] for key in rows[0] if key not in ("key", "json")}


def convert_as_table(values):
    """Returns the type and the items of a column of scalars or lists, or None if it is refused."""
    try:
        column = cells.from_python("x", values)
    except pa.ArrowInvalid:
        return None
    if isinstance(values[0], list):
        column = column.flatten()
    return str(column.type).replace("double", "float64"), column.to_pylist()


def convert_as_sequence(values):
    """Like `convert_as_table`, but takes one value at a time, as a sequence or a tar does."""
    try:
        arrays = [python_values.to_array("x", value) for value in values]
        column_type = python_values.infer(arrays)
        rows = [column_type.conform("x", array) for array in arrays]
    except ValueError:
        return None
    items = [item for row in rows for item in row.ravel().tolist()]
    return column_type.type_name, [x.decode() if isinstance(x, bytes) else x for x in items]


class OneRuleTest(support.TestCase):
    def test_arrow_agrees_on_random_columns(self):
        scalars = [True, False, 0, 1, -7, 2**31, 2**53, 2**53 + 1, -(2**63), 2**63, 2**64 - 1]
        scalars += [2**64, 0.1, -2.5, 3.0, 1e300, float("inf"), "", "7", "é", "a\0", "\ud83d"]
        generator = random.Random(0)
        for _ in range(3000):
            choices = generator.sample(scalars, generator.randint(1, 3))
            values = generator.choices(choices, k=4)
            # A sequence refuses the row [-7, 2**63] even if other rows make the column float64.
            if 2**63 not in choices and generator.random() < 0.5:
                values = [values[:1], [], values[1:]]
            self.assertEqual(convert_as_table(values), convert_as_sequence(values), values)

    @parameterized.parameters(tfext.source, as_table, as_tar)
    def test_the_same_rows_give_the_same_columns(self, open_source):
        time = 1700000000.5
        first = {"time": time, "count": True, "hash": 2**63 + 1, "text": None, "meta": None}
        second = {"time": 2, "count": 3, "hash": 5, "text": "é", "meta": {"time": time}}
        first |= {"objects": [], "cut": "a\ud83d", "flags": [{"on": True}]}
        second |= {"cut": None, "flags": [{"on": 2}, {"on": False}]}
        second["objects"] = [{"id": 1}, {"id": 2, "name": "cat", "time": time}]
        expected = {
            "time": np.float64([time, 2]),
            "count": np.int64([1, 3]),
            "hash": np.uint64([2**63 + 1, 5]),
            "text": [b"", "é".encode()],
            "cut": [b"a?", b""],
            "flags/on": [np.int64([1]), np.int64([2, 0])],
            "meta/time": np.float64([np.nan, time]),
            "objects/id": [np.int64([]), np.int64([1, 2])],
            "objects/name": [np.array([], object), np.array([b"", b"cat"], object)],
            "objects/time": [np.float64([]), np.float64([np.nan, time])],
        }
        columns = read_columns(open_source([first, second]))
        np.testing.assert_equal(columns, {key: list(values) for key, values in expected.items()})
        for key in expected.keys() - {"text", "cut"}:
            self.assertEqual(columns[key][1].dtype, expected[key][1].dtype, key)

    @parameterized.parameters((tfext.source, "float64"), (as_tar, "float64"), (as_table, "float32"))
    def test_only_a_source_that_sees_every_fraction_narrows_them(self, open_source, dtype):
        self.assertEqual(open_source([{"x": 0.5}]).column("x").dtype, dtype)

    @parameterized.product(
        open_source=[tfext.source, as_tar], values=[(1, 2.5), (0.5, 2**53 + 1), (1, None)]
    )
    def test_a_value_outside_the_sample_is_never_changed(self, open_source, values):
        usual, odd = values
        rows = [{"x": odd if n == 98 else usual} for n in range(100)]
        with self.assertFails('98: .*x.?" is .*(in others|stands for)'):
            read_columns(open_source(rows))

    def test_an_integer_that_a_fraction_would_round_is_refused(self):
        with self.assertRaisesRegex(ValueError, 'a.jsonl: the column "x".*9007199254740993'):
            as_table([{"x": 0.5}, {"x": 2**53 + 1}])

    def test_a_tar_reads_a_gap_among_integers_as_nan_and_keeps_mixed_keys_as_bytes(self):
        rows = [{"n": 1, "mixed": "a", "id": 2**53 + 1}, {"n": None, "mixed": 1}]
        np.testing.assert_equal(read_columns(as_tar(rows)), {"n": [1, np.nan]})

    def test_a_stated_float32_is_kept(self):
        class Features:
            def to_dict(self):
                return {"x": {"_type": "Value", "dtype": "float32"}}

        class HuggingFaceDataset(list):
            features = Features()

        stated = (
            [{"x": np.float32(0.5)}],
            [support.serialized(x=0.5)],
            HuggingFaceDataset([{"x": 0.5}]),
        )
        for items in stated:
            self.assertEqual(tfext.load(items).element_spec["x"].dtype, tf.float32)

    def test_boxes_of_python_floats_move_with_their_image(self):
        items = [{"image": support.noise(10, 20, 3), "boxes": [[1.5, 2.0, 4.0, 5.0]]}]
        resize = tfext.pipeline("resize((20, 40))", roles={"boxes": tfext.roles.Boxes("xyxy")})
        (row,) = support.rows(tfext.load(items, preprocess=resize))
        self.assertWithin(row["boxes"], [[3, 4, 8, 10]], 1e-5)

    @support.slow
    def test_a_service_worker_parses_the_json_of_a_tar(self):
        distribute = data_service.start(self)
        local = tfext.load(as_tar([{"meta": {"x": n + 0.1}} for n in range(3)]), epochs=1)
        served = local.apply(distribute)
        self.assertCountEqual([row["meta/x"] for row in support.rows(served)], [0.1, 1.1, 2.1])


class TableColumnsTest(support.TestCase):
    def test_npy_files_give_their_arrays(self):
        files = {"a.csv": b"path,label\n0.npy,0\n1.npy,1\n"}
        arrays = [np.full((4 + n, 6, 3), n, np.float32) for n in range(2)]
        for n, array in enumerate(arrays):
            content = io.BytesIO()
            np.save(content, array)
            files[f"{n}.npy"] = content.getvalue()
        table = tfext.Table(support.tree(files) / "a.csv", files={"image": "path"})
        self.assertSame([row["image"] for row in support.rows(tfext.load(table))], arrays)

    def test_a_folders_metadata_keeps_its_columns_of_bytes(self):
        root = support.tree({"a.png": None, "b.png": None})
        columns = {
            "file_name": ["b.png", "a.png"],
            "code": [b"\xff\0", b"a"],
            "depth": [{"bytes": b"2", "path": None}, {"bytes": b"1", "path": None}],
        }
        pyarrow.parquet.write_table(pa.table(columns), root / "metadata.parquet")
        found = read_columns(tfext.Folder(root))
        self.assertEqual((found["code"], found["depth"]), ([b"a", b"\xff\0"], [b"1", b"2"]))

    def test_shards_whose_class_names_differ_are_refused(self):
        root = support.folder()
        for shard, names in enumerate([["cat", "dog"], ["dog", "cat"]]):
            info = {"features": {"label": {"_type": "ClassLabel", "names": names}}}
            table = pa.table({"label": [0]}, metadata={"huggingface": json.dumps({"info": info})})
            pa.parquet.write_table(table, root / f"{shard}.parquet")
        with self.assertRaisesRegex(
            ValueError, '1.parquet: the classes of "label".*0.parquet.*Mix'
        ):
            tfext.Table(root)

    def test_fill_is_validated(self):
        rows = [{"n": 1}, {"n": None}]
        for fill in ([0], b"x", {"n": [0]}, {0: 0}):
            with self.assertRaisesRegex(TypeError, "fill"):
                as_table(rows, fill=fill)
        with self.assertRaisesRegex(ValueError, "fill must be from"):
            as_table(rows, fill=2**70)
        for values in (rows, [{"n": 0.5}, {"n": None}]):
            with self.assertRaisesRegex(
                ValueError, "line 2: \"n\" is empty.*fill='0' is no number"
            ):
                as_table(values, fill={"n": "0"})
        self.assertEqual(as_table(rows, fill=np.int64(-1)).column("n").tolist(), [1, -1])

    def test_an_error_does_not_call_zero_empty(self):
        converter = cells.ColumnConverter("n", lambda row: f"row {row}")
        for value in (0, False):
            with self.assertRaisesRegex(ValueError, f'"n" is {value}'):
                converter._raise_for_first(pa.array([True]), pa.array([value]), "")


if __name__ == "__main__":
    support.main()
