"""Patterns of images, and the advice for a name or a split that is not there."""

import contextlib
import os

from absl.testing import parameterized

import tfext
from tests import support
from tfext.sources import splits

PHOTOS = ["cat/1.jpg", "cat/2.png", "cat/old/3.jpg", "dog/4.jpg", "emu/5.png"]


def described(source):
    """Returns {file name: label} for a source."""
    return dict(zip(map(os.fsdecode, source.column("file_name")), source.column("label")))


class PatternTest(support.TestCase):
    @parameterized.parameters(
        ("*/*.jpg", [0, 3]),
        ("*/*", [0, 1, 3, 4]),
        ("**/*.jpg", [0, 2, 3]),
        ("*/*.{jpg,jpeg,png}", [0, 1, 3, 4]),
        ("{cat,dog}/**/*.{jpg,png}", [0, 1, 2, 3]),
        ("[de]*/?.*", [3, 4]),
    )
    def test_images_keep_the_labels_of_their_folder(self, pattern, expected):
        root = support.tree(dict.fromkeys(PHOTOS))
        whole, source = described(tfext.Folder(root)), tfext.source(f"{root}/{pattern}")
        self.assertEqual(described(source), {PHOTOS[n]: whole[PHOTOS[n]] for n in expected})
        self.assertEqual(source.class_names, ["cat", "dog", "emu"])

    def test_a_relative_pattern_loads_and_is_checked(self):
        root = support.tree(dict.fromkeys([*PHOTOS, "preview.png", "dog/6.heic"]))
        with contextlib.chdir(root):
            self.assertEqual([row["label"] for row in support.rows(tfext.load("*/*.jpg"))], [0, 1])
            (row,) = support.rows(tfext.load("./cat/*.png"))
            self.assertCountEqual(row, ["image", "file_name"])
            self.assertIsNone(support.run_command("check", "*/*.jpg")[1])

    def test_captions_and_metadata_follow(self):
        images = {"a.jpg": None, "b.png": None}
        for extra in (
            {"a.txt": b"first", "b.txt": b"second"},
            {"metadata.csv": b"file_name,text\na.jpg,first\nb.png,second\n"},
        ):
            (row,) = support.rows(tfext.load(f"{support.tree(images | extra)}/*.png"))
            self.assertEqual(row["text"], b"second")

    def test_splits_are_never_mixed(self):
        root = support.tree(dict.fromkeys(["train/a/1.jpg", "train/b/2.jpg", "val/b/3.jpg"]))
        self.assertCountEqual(tfext.source(f"{root}/*/*/*.jpg"), ["train", "val"])
        self.assertEqual(described(tfext.source(f"{root}/**/*.jpg", "val")), {"b/3.jpg": 1})

    @parameterized.parameters(
        ("*/*.gif", "gif"), ("{cat,dgo}/*.jpg", "dgo"), ("cat/{1..2}.jpg", "2")
    )
    def test_what_is_missing_is_named(self, pattern, missing):
        with self.assertRaisesRegex(ValueError, f"{missing}[^,]*: no file matches"):
            tfext.source(f"{support.tree(dict.fromkeys(PHOTOS))}/{pattern}")


class AdviceTest(support.TestCase):
    @parameterized.parameters(
        ("photso", 'Did you mean "photos"'),
        ("photos/cta", "neither a path"),
        ("my-pictures", "A relative path starts from /"),
        ("flower102", 'Did you mean "flowers102"'),
    )
    def test_an_unknown_name_gets_one_line(self, name, advice):
        self.enter_context(contextlib.chdir(support.tree({"photos/cat/1.jpg": None})))
        with self.assertRaisesRegex(ValueError, advice) as caught:
            tfext.load(name)
        self.assertRegex(str(caught.exception), rf'\A"{name}" is neither a path[^\n]*\Z')
        self.assertTrue(caught.exception.__suppress_context__)

    def test_a_slice_of_a_folder_advises_a_split_that_works(self):
        names = [f"{kind}/{number}.png" for kind in "abc" for number in range(5)]
        for prefix in ("", "train/"):
            path = support.tree(dict.fromkeys(prefix + name for name in names))
            with self.assertRaisesRegex(ValueError, "train_test_split") as caught:
                tfext.load(path, "train[:80%]")
            exec(str(caught.exception).split("write: ")[1], found := {"tfext": tfext, "path": path})
            self.assertEqual(found["test"].column("label").tolist(), [0, 1, 2])
        with self.assertRaisesRegex(ValueError, "train_test_split"):
            tfext.load(tfext.Folder(path), "train[:80%]")

    @parameterized.parameters(
        ("val", "validation"),
        ("valid[:10%]+Training", "validation[:10%]+train"),
        ("all", "all"),
        ("val-2", "val-2"),
    )
    def test_synonyms_in_an_expression(self, given, expected):
        self.assertEqual(splits.respell(given, ["train", "validation"]), expected)
        self.assertEqual(splits.respell("val", ["val", "validation"]), "val")


if __name__ == "__main__":
    support.main()
