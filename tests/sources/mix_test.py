"""`Mix`: its order, which sources it reads, and that its graph does not grow with folders."""

import os

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine import permutation, seeds
from tfext.sources.listed import Listed
from tfext.sources.reading import ReadContext


def numbers(*bounds):
    return tfext.Table({"id": np.arange(*bounds)})


def folder_of(tag, classes=("cat", "dog"), captions=False):
    """Two files in each class. Each holds its tag and its own name, and is never decoded."""
    names = [f"{name}/{number}.png" for name in classes for number in range(2)]
    files = {name: f"{tag} {name}".encode() for name in names}
    if captions:
        files |= {name.replace(".png", ".txt"): f" of {tag}\n".encode() for name in names}
    return tfext.Folder(support.tree(files))


def stored_rows(source, **options):
    return support.rows(tfext.load(source, preprocess=None, **options))


def count_nodes(dataset):
    graph = tf.compat.v1.GraphDef.FromString(support.graph_of(dataset))
    return len(graph.node) + sum(len(function.node_def) for function in graph.library.function)


class Logged(tfext.Source):
    """Gives `id`, from `first` on, and keeps the records that it was asked for."""

    never_throws = True

    def __init__(self, first):
        self.first = first
        self.asked = []

    def __len__(self):
        return 4

    def read(self, records, context):
        def log(records):
            self.asked += records.tolist()
            return records + self.first

        return {"id": tf.ensure_shape(tf.numpy_function(log, [records], tf.int64), [None])}


class OrderTest(support.TestCase):
    def test_permute_each_equals_permute(self):
        sizes = [1, 2, 15, 16, 17, 37, 1000, 1025, 2**40 + 1]
        keys = seeds.mix(5, np.arange(len(sizes)))
        positions = [np.arange(min(size, 40)) for size in sizes]
        counts = list(map(len, positions))
        expected = [
            permutation.permute(tf.constant(some), size, key)
            for some, size, key in zip(positions, sizes, keys)
        ]
        actual = permutation.permute_each(
            tf.constant(np.concatenate(positions)),
            tf.constant(np.repeat(sizes, counts)),
            tf.repeat(keys, counts),
        )
        self.assertSame(actual, np.concatenate(expected))

    @parameterized.parameters(
        (False, "0 1 10 11 20 21 20 21 12 13 30 31 2 0 20 21 20 21 10 11 20 21 30 31"),
        (True, "0 31 30 20 12 13 21 20 21 11 20 1 21 31 2 20 12 30 20 21 10 0 21 11"),
    )
    def test_the_order_for_a_seed_never_changes(self, shuffle, expected):
        inner = tfext.Mix([numbers(10, 14), numbers(20, 22)], [1, 2])
        mix = tfext.Mix([numbers(3), numbers(90, 91), inner, numbers(30, 32)], [1, 0, 4, 1])
        rows = stored_rows(mix, shuffle=shuffle, seed=3, epochs=2)
        self.assertEqual(" ".join(str(row["id"]) for row in rows), expected)


class ReadingTest(support.TestCase):
    def test_a_source_is_asked_only_for_its_records_in_the_chunk(self):
        sources = [Logged(0), Logged(10), Logged(20)]
        rows = stored_rows(tfext.Mix(sources, [1, 0, 2]), num_samples=6)
        self.assertEqual([row["id"] for row in rows], [0, 1, 2, 3, 20, 21])
        self.assertEqual([source.asked for source in sources], [[0, 1, 2, 3], [], [0, 1]])

    def test_the_graph_does_not_grow_with_the_folders(self):
        folders = [folder_of(tag, ("cat", f"class{tag}"))[1:] for tag in range(30)]
        few, many = (
            count_nodes(tfext.load(tfext.Mix(folders[:count]), preprocess=None, shuffle=True))
            for count in (3, 30)
        )
        self.assertEqual(many, few)

    def test_a_row_does_not_grow_with_sources_of_one_kind(self):
        def count_tensors(count):
            mix = tfext.Mix([numbers(2) for _ in range(count)])
            context = ReadContext(native=True, facts=mix.facts)
            read = tf.function(lambda records: mix.read(records, context), autograph=False)
            return len(read.get_concrete_function(tf.TensorSpec([None], tf.int64)).outputs)

        self.assertEqual(count_tensors(6), count_tensors(2))

    @parameterized.parameters(False, True)
    @support.slow
    def test_joined_sources_give_what_they_give_alone(self, captions):
        first, second = folder_of("a", captions=captions), folder_of("b", ("ant", "cat"), captions)
        table = tfext.Table({key: first.column(key) for key in stored_rows(first)[0]})
        table.class_names = ["dog", "bee"]
        sources = [first, table[2:], second[::-1][1:], first[[3]], table[:1], second]
        mix = tfext.Mix(sources)
        self.assertEqual(mix.class_names, ["cat", "dog", "bee", "ant"])

        expected, names = [], []
        for source_id, source in enumerate(sources):
            names += source.name(tf.range(len(source), dtype=tf.int64)).numpy().tolist()
            for row in stored_rows(source):
                label = mix.class_names.index(source.class_names[row["label"]])
                expected.append(row | {"label": label, "source_id": source_id})
        self.assertSame(stored_rows(mix), expected)
        self.assertEqual(mix.name(tf.range(len(mix), dtype=tf.int64)).numpy().tolist(), names)

    def test_a_subclass_with_its_own_read_is_not_joined(self):
        class Tagged(tfext.Folder):
            def read(self, records, context):
                return super().read(records, context) | {"tag": records * 0 + self.tag}

        sources = [Tagged(support.tree({"a.png": None})) for _ in range(2)]
        sources[0].tag, sources[1].tag = 7, 8
        self.assertEqual([row["tag"] for row in stored_rows(tfext.Mix(sources))], [7, 8])

    def test_rows_of_varying_shapes(self):
        class Wide(tfext.Source):
            def __len__(self):
                return 2

            def read(self, records, context):
                width = tf.size(tf.unique([5, 6, 7]).y)  # Three, but not known while tracing.
                return {"x": tf.fill([tf.size(records), width], 9)}

        def ragged(*rows):
            values = tf.ragged.constant(rows, tf.int32)
            return Listed({"x": values}, {})

        mix = tfext.Mix([ragged([1], [2, 3]), Wide(), ragged([], [4]), Wide()], [1, 1, 2, 0])
        rows = [row["x"].tolist() for row in stored_rows(mix)]
        self.assertEqual(rows, [[1], [2, 3], [9] * 3, [9] * 3, [], [4], [], [4]])

    def test_a_missing_file_costs_only_its_own_record(self):
        root = support.tree({"a.png": b"a", "b.png": b"b"})
        sources = [
            folder_of("x", ["cat"]),
            tfext.Folder(root),
            tfext.Tar(support.write_tar(support.folder() / "a.tar", [("0.png", b"t")])),
        ]
        mix = tfext.Mix(sources, keys=["image"])
        os.remove(root / "a.png")
        with support.stderr_to(log := support.folder() / "log"):
            images = [row["image"] for row in stored_rows(mix, on_error="skip")]
        self.assertEqual(images, [b"x cat/0.png", b"x cat/1.png", b"b", b"t"])
        self.assertIn(f"{root}/a.png is unreadable", log.read_text())


if __name__ == "__main__":
    support.main()
