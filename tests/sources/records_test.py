"""TFRecord files: schemas, compression, the index, and inferring columns without a schema."""

import json
import os
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.common import cache
from tfext.sources.tfrecord import framing
from tfext.sources.tfrecord.framing import TFRECORD


def offsets(path):
    return TFRECORD.index(str(path)).arrays["offsets"]


def read(files, schema=None, **options):
    return support.rows(tfext.TFRecordDataset(files, schema, shuffle=False, **options))


def one_file(*records):
    return support.write_records(support.folder() / "data.tfrecord", records)


class MindSporeTest(support.TestCase):
    @support.slow
    def test_all_types(self):
        folder = self.real("records/all_types")
        by_schema = json.loads(self.real("expected/mindspore_all_types.json").read_text())
        for name, expected in by_schema.items():
            schema = None if name == "no schema" else folder / name
            if expected == "error":
                with self.assertFails("col_binary"):
                    read(folder / "test.data", schema)
                continue
            rows = read(folder / "test.data", schema)
            for column, values in expected.items():
                self.assertEqual(
                    [row[column].tolist() for row in rows], values["rows"], (name, column)
                )
                self.assertEqual(rows[0][column].dtype, values["dtype"])

    def test_three_images(self):
        folder = self.real("records/three_images")
        dataset = tfext.TFRecordDataset(folder / "train-*", folder / "datasetSchema.json")
        batches = (
            dataset.map(tfext.pipeline("decode|resize(32)"))
            .repeat(22)
            .batch(32, drop_remainder=True)
        )
        self.assertEqual([batch["image"].shape for batch in batches], [(32, 32, 32, 3)] * 2)
        self.assertLen(batches, 2)


class SchemaTest(support.TestCase):
    def test_types_and_shapes(self):
        schema = tfext.Schema(
            {"numRows": 1, "columns": [{"name": "a", "type": "Int16", "shape": [-1, 2]}]}
        )
        schema.add_column("b", tf.string, [])
        schema.add_column("c", "uint8")
        schema.add_column("empty", "int32")
        path = one_file(*[support.serialized(a=[1, 2, 3, 4], b=b"x", c=b"ab", empty=[])] * 3)
        expected = {
            "a": np.array([[1, 2], [3, 4]]),
            "b": tf.constant(b"x").numpy(),
            "c": np.array([97, 98]),
            "empty": np.zeros(0),
        }
        self.assertSame(read(path, json.loads(schema.to_json())), [expected])
        self.assertLen(read(path, schema, num_samples=2, columns_list=["b"]), 2)

    @parameterized.parameters(
        ({"type": "int8"}, {"a": 300}, "holds 300, which does not fit in int8"),
        ({"type": "uint64"}, {"a": -1}, "holds -1"),
        ({"type": "float16"}, {"a": 1e9}, "holds .* does not fit in float16"),
        ({"type": "int8"}, {"a": 1.5}, "is not stored as int64"),
        ({"type": "int8"}, {"b": 1}, "is missing"),
        ({"type": "int8", "rank": 0}, {"b": 1}, "is missing"),
        ({"type": "int8", "shape": [2]}, {"a": [1, 2, 3]}, "has 3 values"),
        ({"type": "int8", "encoding": "raw"}, {"a": [b"x", b"yy"]}, "is not one string"),
        ({"type": "int16", "encoding": "raw"}, {"a": b"xyz"}, "a whole number of int16"),
    )
    def test_a_value_that_does_not_fit(self, column, features, message):
        with self.assertFails(f"data.tfrecord, record 0: column .*a.* {message}"):
            read(one_file(support.serialized(**features)), {"columns": {"a": column}})

    @parameterized.parameters("utf-8-sig", "utf-16")
    def test_byte_order_marks_and_loose_spellings(self, encoding):
        path = support.folder() / "schema.json"
        path.write_bytes(
            '{\r\n"columns": {"é": {"type": "FLOAT32", "rank": 0.0}}\r\n}'.encode(encoding)
        )
        expected = tfext.Schema({"columns": {"é": {"type": "float32", "shape": []}}})
        self.assertEqual(tfext.Schema(path).to_json(), expected.to_json())

    @parameterized.parameters(
        ('{"columns": {"a": {"type": "int"}}}', 'column "a": type must be one of'),
        ('{"columns": {"a": {"type": "int8", "shape": [-1, -1]}}}', "one -1 at most"),
        ('{"columns": {"a": {}, "a": {}}}', "comes twice"),
        ('{"columns": {"a": {},}}', "not valid JSON.*line 1"),
        ("[" * 100_000, "not valid JSON"),
        (" " * 2**21, "the limit is 1,048,576 bytes"),
    )
    def test_bad_schemas_are_named(self, text, message):
        path = support.folder() / "schema.json"
        path.write_text(text)
        with self.assertRaisesRegex(ValueError, f"schema.json: .*{message}"):
            tfext.Schema(path)

    def test_fuzzed_schemas_parse_or_are_refused(self):
        random = np.random.default_rng(0)
        path = support.folder() / "schema.json"
        columns = '{"a": {"type": "int8", "rank": 1, "shape": [2]}}'
        valid = f'{{"numRows": 3, "columns": {columns}}}'
        values = ["3", '"int8"', "1", "[2]", columns]
        replacements = ["null", "-1", "1e999", "[]", "{}", '"x"', "[[1]]", "true", "9" * 30]
        replacements += ["[0]", '[{"name": 1}]']
        parsed = 0
        for _ in range(1500):
            text = valid.replace(random.choice(values), random.choice(replacements))
            if random.random() < 0.2:
                text = text[: random.integers(len(text))]
            path.write_text(text)
            try:
                parsed += bool(tfext.Schema(path).to_json())
            except ValueError as error:
                self.assertIn("schema.json", str(error))
        self.assertBetween(parsed, 50, 1450)


class FilesTest(support.TestCase):
    @parameterized.parameters("GZIP", "ZLIB")
    def test_compression_is_detected(self, compression):
        folder = support.numbered_files(30, 0, 40, compression=compression)
        (folder / "empty").touch()
        self.assertEqual([row["id"][0] for row in read(folder / "*")], list(range(70)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            shuffled = support.rows(tfext.TFRecordDataset(folder))
            support.rows(tfext.TFRecordDataset(folder))  # A second dataset must not warn again.
        self.assertLessEqual(sum("through a buffer" in str(one.message) for one in caught), 1)
        ids = [row["id"][0] for row in shuffled]
        self.assertCountEqual(ids, range(70))
        self.assertNotEqual(ids, sorted(ids))

    def test_any_gfile_path_and_odd_names(self):
        tf.io.gfile.makedirs("ram://tfext")
        for path in ("ram://tfext/data", support.folder() / "é [1]*.tfrecord"):
            support.write_records(path, [support.serialized(id=i) for i in range(3)])
            self.assertEqual([row["id"][0] for row in read(path)], [0, 1, 2])

    def test_a_file_that_is_not_a_tfrecord_is_named(self):
        folder = support.folder()
        with self.assertRaisesRegex(ValueError, r"none-\*: no file matches"):
            tfext.Records(folder / "none-*")
        (folder / "notes").write_text("just some notes, and long enough")
        with self.assertRaisesRegex(ValueError, "notes: not a TFRecord file"):
            read(folder / "notes")
        with self.assertRaisesRegex(
            ValueError, "data.tfrecord: its records are not tf.train.Examples"
        ):
            read(one_file(b"\xff\xff\xff"))

    def test_a_folder_that_lacks_a_shard(self):
        folder = support.folder()
        support.write_records(folder / "part-00000-of-00002.tfrecord", [])
        with self.assertRaisesRegex(ValueError, "only 1 of the 2 files"):
            tfext.Records(folder)


class IndexTest(support.TestCase):
    @parameterized.parameters("", "GZIP", "ZLIB")
    def test_offsets(self, compression):
        # The file starts with the length 0x8B1F, which looks like GZIP's magic number.
        lengths = [0x8B1F, 5, 3_000_000, 20_000, 20_000, *[7] * 60_000, 2**20, 0]
        path = support.write_records(support.folder() / "data", map(bytes, lengths), compression)
        self.assertEqual(TFRECORD.index(path).packing, "gzip" if compression else "")
        self.assertSame(np.diff(offsets(path)) - 16, np.array(lengths))

    def test_it_is_cached_until_the_file_changes(self):
        path = one_file(b"a", b"bbb")
        offsets(path)
        with mock.patch.object(framing, "_walk", side_effect=AssertionError):
            self.assertSame(offsets(path), np.array([0, 17, 36]))
        before = os.stat(path)
        support.write_records(path, [b"bbb", b"a"])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertSame(offsets(path), np.array([0, 19, 36]))
        self.assertEqual(os.listdir(Path(path).parent), ["data.tfrecord"])

    def test_a_fuzzed_cache_is_rebuilt(self):
        path, random = one_file(b"a", b"bbb"), np.random.default_rng(0)
        offsets(path)
        entry = Path(cache.place(TFRECORD.name, path))
        good = entry.read_bytes()
        self.assertEqual(
            (entry.stat().st_mode % 0o1000, entry.parent.stat().st_mode % 0o1000), (0o600, 0o700)
        )
        for offset in random.integers(len(good), size=300):
            flipped = (
                good[:offset] + bytes([good[offset] ^ random.integers(1, 256)]) + good[offset + 1 :]
            )
            for damaged in (flipped, good[:offset]):
                entry.write_bytes(damaged)
                self.assertSame(offsets(path), np.array([0, 17, 36]))

    def test_without_a_writable_cache(self):
        path = one_file(b"a")
        with (
            mock.patch.dict(os.environ, TFEXT_CACHE_DIR=path),
            self.assertWarnsRegex(RuntimeWarning, "Cannot write"),
        ):
            self.assertLen(offsets(path), 2)

    def test_every_cut_and_every_damaged_header_is_found(self):
        path = Path(one_file(b"a", b"bbb"))
        good = path.read_bytes()
        for length in set(range(1, len(good))) - {17}:
            path.write_bytes(good[:length])
            with self.assertRaisesRegex(ValueError, "data.tfrecord: .*(truncated|not a TFRecord)"):
                offsets(path)
        for offset in range(17, 29):
            path.write_bytes(good)
            support.flip_byte(path, offset)
            with self.assertRaisesRegex(ValueError, "length header of record 1 is damaged"):
                offsets(path)


class InferenceTest(support.TestCase):
    def rows(self, *records, schema=None):
        rows = support.rows(tfext.load(tfext.Records(one_file(*records), schema)))
        return [{key: np.asarray(value).tolist() for key, value in row.items()} for row in rows]

    def test_feature_lists(self):
        record = tf.train.SequenceExample()
        record.context.feature["id"].int64_list.value.append(7)
        for step in ([1, 2], [3, 4]):
            record.feature_lists.feature_list["xy"].feature.add().float_list.value.extend(step)
        self.assertEqual(
            self.rows(record.SerializeToString()), [{"id": [7], "xy": [[1, 2], [3, 4]]}]
        )

    def test_lists_may_be_absent_or_without_a_kind(self):
        no_kind = tf.train.Example.FromString(support.serialized(id=1))
        no_kind.features.feature["x"].Clear()
        records = support.serialized(id=0), no_kind.SerializeToString(), support.serialized(x=0.5)
        expected = [{"id": [0], "x": []}, {"id": [1], "x": []}, {"id": [], "x": [0.5]}]
        self.assertEqual(self.rows(*records), expected)

    def test_other_ways_to_write_a_schema(self):
        records = [support.serialized(x=[1, 2])] * 2
        cased = {"numrows": 1, "Columns": {"x": {"Type": "int8", "Shape": [2, 1]}}}
        self.assertEqual(self.rows(*records, schema=cased), [{"x": [[1], [2]]}])
        fixed = tf.io.FixedLenFeature
        features = {"x": fixed([2], tf.int64), "y": fixed([], tf.string, "none")}
        self.assertEqual(self.rows(records[0], schema=features), [{"x": [1, 2], "y": b"none"}])
        with self.assertRaisesRegex(ValueError, '"shap" means nothing'):
            tfext.Schema({"columns": {"x": {"type": "int8", "shap": [2]}}})


if __name__ == "__main__":
    support.main()
