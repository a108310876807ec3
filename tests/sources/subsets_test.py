"""`Source.train_test_split`, and `Source.filter` with each kind of predicate."""

import random
import re

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support


def table(class_sizes, **columns):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return tfext.Table({"id": np.arange(len(labels)), "label": labels, **columns})


def ids(source):
    return np.ravel(source.column("id").tolist()).tolist()


def counts(source, num_classes):
    return np.bincount(np.ravel(source.column("label").tolist()), minlength=num_classes).tolist()


class SplitTest(support.TestCase):
    @parameterized.parameters(
        ([10, 10, 10], 0.2, [2, 2, 2]),
        ([70, 20, 10], 0.1, [7, 2, 1]),
        ([70, 20, 10], 30, [21, 6, 3]),
        ([100], 0.07, [7]),
        ([11], 0.2, [3]),
        ([47, 2, 1], 0.2, [9, 1, 0]),
        ([2, 2, 6], 0.7, [1, 1, 5]),
        ([2], 0.99, [1]),
    )
    def test_the_parts_have_the_classes_in_proportion(self, class_sizes, test_size, expected):
        source = table(class_sizes)
        for seed in range(3):
            train, test = source.train_test_split(test_size, seed=seed)
            self.assertEqual(counts(test, len(class_sizes)), expected)
            self.assertEqual(sorted(ids(train) + ids(test)), ids(source))
            self.assertEqual(ids(train), sorted(ids(train)))

    def test_small_classes_do_not_crowd_out_a_large_one(self):
        rng = np.random.default_rng(0)
        for sizes in ([600] + [2] * 200, [600] + [1] * 400, *rng.geometric(0.2, (5, 60))):
            source = table(sizes)
            _, test = source.train_test_split(0.2)
            shares = np.multiply(sizes, len(test) / len(source))
            self.assertWithin(counts(test, len(sizes)), shares, 1 + 1e-9)

    def test_named_classes_keep_a_record_for_training(self):
        labels = np.repeat(np.arange(202), [600, 200] + [1] * 200)
        for stored in (labels, np.eye(202, dtype=np.int32)[labels]):
            source = table([1000], label=stored)
            source.class_names = [f"class {number}" for number in range(202)]
            _, test = source.train_test_split(0.2)
            self.assertEqual(np.bincount(labels[ids(test)]).tolist(), [150, 50])

    def test_rare_combinations_and_targets_get_their_share(self):
        values = np.repeat(np.arange(301), [600] + [2] * 100 + [1] * 200)
        for labels in (values.astype(np.float32), values[:, None] >> np.arange(9) & 1):
            _, test = table([1000], label=labels).train_test_split(0.2)
            self.assertEqual(np.sum(values[ids(test)] == 0), 120)
            self.assertBetween(np.sum(values[ids(test)] > 100), 25, 55)

    def test_a_seed_gives_one_split_for_ever(self):
        source = table([10, 10])
        self.assertEqual(ids(source.train_test_split()[1]), [0, 6, 12, 17])
        self.assertEqual(ids(source.train_test_split(seed=1, stratify=False)[1]), [1, 4, 9, 17])

    def test_every_record_is_held_out_equally_often(self):
        source = table([3] * 4)
        chosen = [n for seed in range(200) for n in ids(source.train_test_split(3, seed=seed)[1])]
        self.assertWithin(np.bincount(chosen), np.full(12, 50), 22)

    def test_labels_that_are_no_classes(self):
        plain = ids(tfext.Table({"id": np.arange(20)}).train_test_split()[1])
        for labels in (np.arange(20) // 9 + 0.5, np.zeros((20, 2, 2), np.uint8)):
            self.assertEqual(ids(table([20], label=labels).train_test_split()[1]), plain)
        self.assertLen(table([1] * 20).train_test_split()[1], 4)

    def test_other_forms_of_classes(self):
        labels = np.repeat([0, 1], [15, 5])
        for source, stratify in [
            (table([20], label=np.eye(2)[labels]), True),
            (table([20], label=np.array(["cat", "dog"])[labels]), True),
            (tfext.Table({"id": np.arange(20), "labels": labels}), True),
            (table([20], site=labels), "site"),
            (table([20]), labels),
        ]:
            for seed in range(4):
                _, test = source.train_test_split(seed=seed, stratify=stratify)
                self.assertEqual(labels[ids(test)].tolist(), [0, 0, 0, 1])

    def test_groups_stay_together(self):
        rng = np.random.default_rng(0)
        patients = rng.permutation(np.repeat(np.arange(200), rng.integers(1, 9, 200)))
        names = [f"patient {number}" for number in patients]
        source = table([len(patients)], label=np.int64(patients % 5 == 0), patient=names)
        train, test = source.train_test_split(0.25, groups="patient")
        self.assertNoCommonElements(train.column("patient"), test.column("patient"))
        self.assertWithin(len(test), len(source) / 4, 4)
        self.assertWithin(counts(test, 2), np.divide(counts(source, 2), 4), 8)
        self.assertEqual(ids(source.train_test_split(0.25, groups=names)[1]), ids(test))

    def test_awkward_groups(self):
        for seed in range(6):
            _, test = table([5] * 5).train_test_split(seed=seed, groups="label")
            self.assertEqual(sorted(counts(test, 5)), [0, 0, 0, 0, 5])
            for sizes, expected in [([80] + [2] * 10, 20), ([60, 40], 40)]:
                groups = np.repeat(np.arange(len(sizes)), sizes)
                self.assertLen(table([100]).train_test_split(seed=seed, groups=groups)[1], expected)

    @support.slow
    def test_sources_that_have_to_be_read_or_cannot_seek(self):
        items = [{"id": number, "label": number // 15} for number in range(20)]
        root = support.folder()
        records = [support.serialized(**item) for item in items]
        members = [
            member
            for item in items
            for member in [
                (f"{item['id']:02}.cls", b"%d" % item["label"]),
                (f"{item['id']:02}.json", b'{"id": %d}' % item["id"]),
            ]
        ]
        keys = {"key": [f"{item['id']:02}" for item in items]}
        for source, columns in (
            (tfext.source(items), {}),
            (tfext.Records(support.write_records(root / "a.tfrecord", records, "GZIP")), {}),
            (tfext.Tar(support.write_tar(root / "a.tar.gz", members, "w:gz")), keys),
        ):
            expected = ids(table([15, 5], **columns).train_test_split()[1])
            _, test = source.train_test_split()
            rows = support.rows(tfext.load(test, preprocess=None, shuffle=True))
            self.assertCountEqual([row["id"].item() for row in rows], expected)

    @support.slow
    def test_a_folder_is_not_read_and_clips_keep_to_their_videos(self):
        names = [f"{kind}/{video}/{n}.png" for kind in "ab" for video in "wxyz" for n in range(3)]
        root = support.tree(dict.fromkeys(names, b"damaged"))
        _, test = tfext.Folder(root).train_test_split(0.25)
        self.assertEqual((counts(test, 2), test.class_names), ([3, 3], ["a", "b"]))
        train, test = tfext.Clips(root, 2).train_test_split(0.25, groups="sequence_id")
        self.assertEqual(counts(test, 2), [4, 4])
        self.assertNoCommonElements(*(part.column("sequence_id").flat for part in (train, test)))

    def test_real_data(self):
        coco = tfext.Coco(self.real("coco50/instances.json"), self.real("coco50/images"))
        self.assertEqual(list(map(len, coco.train_test_split())), [40, 10])
        flowers = tfext.source(self.real("flowers102"), "train")
        self.assertEqual(counts(flowers.train_test_split()[1], 102), [2] * 102)

    @parameterized.parameters(
        ({"test_size": 0}, "test_size must be a fraction"),
        ({"test_size": 1.0}, "test_size must be a fraction"),
        ({"test_size": 10}, "an int from 1 to 9"),
        ({"test_size": "20%"}, "test_size must be a number"),
        ({"test_size": float("nan")}, "test_size must be"),
        ({"seed": 1.5}, "seed must be an int"),
        ({"groups": "patient"}, 'no column "patient"'),
        ({"groups": [1, 2]}, "a value for each of the 10 records"),
        ({"groups": "label"}, "the same value of groups"),
        ({"stratify": 3}, "stratify must be"),
    )
    def test_bad_arguments(self, arguments, message):
        with self.assertRaisesRegex((TypeError, ValueError), message):
            table([10]).train_test_split(**arguments)

    def test_sources_that_cannot_be_split(self):
        with self.assertRaisesRegex(ValueError, "at least 2 records"):
            table([1]).train_test_split()
        with self.assertRaisesRegex(TypeError, "depend on the epoch"):
            tfext.Mix([table([3]), table([4])]).train_test_split()


class StableSplitTest(support.TestCase):
    NAMES = tuple(f"{label}/{number:02}.jpg" for label in range(8) for number in range(1, 13))

    def held_out(self, kind, names, seed=0):
        """Splits a source of these names, which lies in a new folder each time."""
        names = sorted(names)
        columns = {"id": np.arange(len(names)), "label": [int(name[0]) for name in names]}
        if kind == "folder":
            source = tfext.Folder(support.tree(dict.fromkeys(names, b"unread")))
            return {
                name.decode() for name in source.train_test_split(seed=seed)[1].column("file_name")
            }
        if kind == "paths":
            root = support.tree(dict.fromkeys(names, b"unread"))
            columns["path"] = [str(root / name) for name in names]
        elif kind == "frames":
            columns["sequence_id"] = [name[0] for name in names]
            columns["frame_id"] = [int(name[2:4]) for name in names]
        else:
            columns[kind] = names
        source = tfext.Table(columns, files={"image": "path"} if kind == "paths" else {})
        _, test = source.train_test_split(seed=seed, groups=kind if kind == "patient" else None)
        return {names[number] for number in ids(test)}

    @parameterized.parameters("folder", "file_name", "key", "frames", "paths", "patient")
    def test_one_record_more_or_less_moves_few_others(self, kind):
        before = self.held_out(kind, self.NAMES)
        self.assertEqual(self.held_out(kind, self.NAMES), before)
        self.assertLess(len(self.held_out(kind, self.NAMES, seed=1) & before), 12)
        for name in ("0/00.jpg", "3/00.jpg", "0/01.jpg", min(before)):
            after = self.held_out(kind, set(self.NAMES) ^ {name})
            self.assertLessEqual(len((before ^ after) - {name}), 2, name)

    def test_classes_with_equal_remainders_do_not_trade_places(self):
        def held_out(sizes):
            names = [f"{label}/{n}" for label, size in enumerate(sizes) for n in range(size)]
            return set(table(sizes, key=names).train_test_split()[1].column("key"))

        sizes = [7, 12] * 50
        self.assertLessEqual(len(held_out(sizes) ^ held_out([*sizes, 3])), 3)

    def test_equal_names_are_shuffled_too(self):
        source = table([40], file_name=["video.mp4"] * 40)
        self.assertLen({tuple(ids(source.train_test_split(seed=n)[1])) for n in range(4)}, 4)

    def test_a_seed_gives_one_split_for_ever(self):
        self.assertEqual(
            self.held_out("key", self.NAMES[:12]), {"0/01.jpg", "0/06.jpg", "0/09.jpg"}
        )


ROWS = [
    {"id": 0, "name": "x.jpg", "tags": ["a", "b"], "labels": [1]},
    {"id": 1, "name": "é.JPG", "tags": ["b"], "labels": [2, 3]},
    {"id": 2, "name": "x.png", "tags": [], "labels": [1, 1]},
]


class FilterTest(support.TestCase):
    def sources(self):
        """One has its fields in memory, and the other has to be read."""
        return [
            tfext.Table({key: [row[key] for row in ROWS] for key in ROWS[0]}),
            tfext.source(ROWS),
        ]

    @support.slow
    def test_predicates_mean_what_they_say(self):
        cases = [
            (lambda e: e["id"] in (1, 2), [1, 2]),
            (lambda e: e["id"] in {0}, [0]),
            (lambda e: np.isin(e["id"], [0, 2]), [0, 2]),
            (lambda e: e["name"] == "é.JPG", [1]),
            (lambda e: e["name"] != b"x.jpg", [1, 2]),
            (lambda e: e["name"].decode().endswith(".jpg"), [0]),
            (lambda e: e["name"].lower()[-4:] == ".jpg", [0, 1]),
            (lambda e: e["id"] > 0 and "x" in f"{e['name']}", [2]),
            (lambda e: "b" in e["tags"], [0, 1]),
            (lambda e: len(e["labels"]) > 1 and e["labels"].max() in {1}, [2]),
            (lambda e: e.get("absent") is None and "tags" in e, [0, 1, 2]),
            (lambda e: tf.strings.regex_full_match(e["name"], "x.*"), [0, 2]),
            (lambda e: tf.size(e["tags"]) > 0 and e["id"] > 0, [1]),
            (lambda e: tf.logical_and(e["id"] > 0, "x.p" in str(e["name"])), [2]),
            (lambda e: e["name"] + "!" == "x.png!", [2]),
            (tfext.numpy_step(lambda e, rng: e["id"] + rng.random() > 1), [1, 2]),
        ]
        for source in self.sources():
            for number, (predicate, expected) in enumerate(cases):
                self.assertEqual(ids(source.filter(predicate)), expected, (source, number))

    @support.slow
    def test_mistakes_are_errors(self):
        cases = [
            (lambda e: e["id"] == "cat", r"class_names.index\('cat'\)"),
            (lambda e: e["id"] not in ("cat", "dog"), "compared with the text"),
            (lambda e: "cat" in e["labels"], "compared with the text"),
            (lambda e: e["name"] in {"é.JPG"}, r"value.decode\(\)"),
            (lambda e: re.match("x", e["name"].decode()), "must give one bool, not Match"),
            (lambda e: e["labels"] == 1, r"must give one bool, not bool \(1,\)"),
            (lambda e: e["nmae"] == "x", 'no "nmae". The example has: id, labels'),
            ("id > 1", "must be a function"),
        ]
        for source in self.sources():
            for predicate, message in cases:
                with self.assertRaisesRegex((TypeError, KeyError), message):
                    source.filter(predicate)

    def test_parts_of_text_equal_a_str(self):
        source = self.sources()[0]
        for predicate in (
            lambda e: e["name"].split(b".")[1] == "png",
            lambda e: e["name"].rpartition(b".")[2] in {"png"},
            lambda e: e["name"].removeprefix(b"x").replace(b".", b"") + b"!" == "png!",
        ):
            self.assertEqual(ids(source.filter(predicate)), [2])

    def test_a_label_is_not_looked_up_among_class_names(self):
        source = table([2, 2])
        source.class_names = ["cat", "dog"]
        for predicate in (
            lambda e: e["label"] in {"dog", "emu"},
            lambda e: e["label"] not in {"cat": 1},
        ):
            with self.assertRaisesRegex(TypeError, "class_names.index"):
                source.filter(predicate)
        self.assertEmpty(source.filter(lambda e: e["label"] in {7}))
        self.assertLen(source.filter(lambda e: {0: True, 1: True}[e["label"]]), 4)

    def test_python_beside_tensorflow_runs_for_each_record(self):
        source, rng = table([1100, 400]), random.Random(0)
        sample = source.filter(lambda e: tf.logical_and(e["label"] > 0, rng.random() < 0.1))
        self.assertBetween(len(sample), 20, 60)
        sample = source.filter(lambda e: tf.less(e["id"] % 2, rng.randrange(3)))
        self.assertBetween(np.sum(np.array(ids(sample)) % 2), 200, 300)

    def test_tensorflow_alone_is_traced(self):
        calls = []
        dogs = table([2000, 5]).filter(lambda e: calls.append(1) or tf.equal(e["label"], 1))
        self.assertEqual(ids(dogs), list(range(2000, 2005)))
        self.assertLess(len(calls), 1100)

    def test_an_exception_names_the_record(self):
        folder = tfext.Folder(support.tree({"a.png": None}))
        with self.assertRaises(TypeError) as caught:
            folder.filter(lambda e: e["file_name"].endswith(".png"))
        self.assertRegex(caught.exception.__notes__[0], r"a.png\..*\.decode\(\)")

    def test_each_record_is_seen_once_and_read_only_if_need_be(self):
        root = support.tree({"a.png": b"1", "b.png": b"2", "c.png": b"1", "d.png": b"2"})
        folder, seen = tfext.Folder(root), []

        def is_new(example):
            seen.append(example["file_name"] == "a.png" or example["image"])
            return seen.count(seen[-1]) == 1

        self.assertLen(folder.filter(is_new), 3)
        self.assertLen(seen, 4)
        (root / "a.png").unlink()
        self.assertLen(folder.filter(lambda e: e["file_name"].startswith(b"b")), 1)
        self.assertLen(folder.filter(lambda e: tf.strings.length(e["file_name"]) > 1), 4)


if __name__ == "__main__":
    support.main()
