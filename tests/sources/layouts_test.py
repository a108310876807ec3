"""Layouts in which `load` or `tfext check` could pass over data in silence."""

import json
import warnings

from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.recognition_test import (
    COCO_JSON,
    VOC_XML,
    images,
    lengths,
    parquet,
    tar,
    tfrecord,
)
from tests.support import run_command, tree

ROWS = b'[{"id": 1}, {"id": 2}]'
LINES = b'{"id": 1}\r\n{"id": 2}\r\n'


def open_quietly(path, split=None):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return tfext.source(path, split)


class CocoTest(support.TestCase):
    @parameterized.named_parameters(
        ("cvat", "annotations/instances_default.json", "images/a", None),
        ("cvat_subset", "annotations/instances_default.json", "images/default/a", None),
        ("official", "annotations/instances_val2017.json", "val2017/a", None),
        ("official_split", "annotations/instances_val2017.json", "val2017/a", "val"),
        ("second_json", "result.json", "images/a", None),
        ("roboflow", "train/_annotations.coco.json", "train/a", None),
    )
    def test_one_file_and_its_images(self, annotations, image, split):
        notes = {"info.json": b"{}", "README.roboflow.txt": b"x"}
        root = tree({annotations: COCO_JSON, **images(image), **notes})
        self.assertIsInstance(open_quietly(root, split), tfext.Coco)

    @parameterized.parameters(
        (["annotations/a.json", "annotations/b.json"], ["val2017/a"]),
        (["annotations/val.json"], ["train2017/b", "val2017/a"]),
        (["all.json"], ["train/b", "val/a"]),
        (["annotations/a.json"], ["rgb/a", "depth/a"]),
    )
    def test_unread_files_are_named(self, annotations, names):
        root = tree({**dict.fromkeys(annotations, COCO_JSON), **images(*names)})
        message = f"without {', '.join(annotations)}.*tfext.Coco"
        with self.assertWarnsRegex(UserWarning, message):
            tfext.source(root)
        output, code = run_command("check", root)
        self.assertRegex(output, message)
        self.assertEqual(code, 1)

    def test_the_images_are_not_guessed(self):
        with self.assertRaisesRegex(ValueError, "a.png is in both depth and rgb"):
            tfext.source(tree({"a.json": COCO_JSON, **images("depth/a", "rgb/a")}))
        empty = json.dumps({"images": [], "annotations": [], "keys": ["file_name"]}).encode()
        with self.assertRaisesRegex(ValueError, "a.json: .*images"):
            tfext.source(tree({"a.json": empty, **images("a")}))


class SplitFoldersTest(support.TestCase):
    def test_one_split_beside_notes(self):
        self.assertLen(open_quietly(tree({"train/0.tar": tar(0, 1), "README.md": b"x"})), 2)

    def test_tables_that_no_split_reads(self):
        files = images("train/a", "test/a")
        root = tree({**files, "metadata.csv": b"file_name,n\ntrain/a.png,1\ntest/a.png,2\n"})
        with self.assertRaisesRegex(ValueError, r"several kinds.*metadata.csv"):
            tfext.source(root)
        with self.assertWarnsRegex(UserWarning, "without metadata.csv"):
            tfext.source(root, "train")
        with self.assertWarnsRegex(UserWarning, "without annotations/train.csv"):
            tfext.source(tree({**files, "annotations/train.csv": b"id\n1\n"}))

    @parameterized.parameters(("0.tar", tar), ("0.tfrecord", tfrecord), ("0.parquet", parquet))
    def test_a_third_folder_of_shards(self, name, write):
        root = tree({f"{folder}/{name}": write(0) for folder in ("train", "val", "train_extra")})
        with self.assertRaisesRegex(ValueError, "but train_extra does not"):
            tfext.source(root)

    def test_kind_settles_the_layout_of_kaggle(self):
        root = tree({**images("train/a", "test/a"), "train.csv": b"id\n1\n2\n"})
        self.assertIn("--kind=table", run_command("check", root)[0])
        self.assertIn("2 records, 0 problems", run_command("check", root, "--kind=table")[0])
        self.assertIn("1 train image, 0 problems", run_command("check", root, "--kind=folder")[0])


class ShardsTest(support.TestCase):
    def test_a_preview_is_never_the_dataset(self):
        for name, content in (
            ("train.record", tfrecord(0, 1)),  # TensorFlow's Object Detection API.
            ("data.bin", tfrecord(0, 1)),
            ("rows.json", ROWS),
        ):
            with self.assertWarnsRegex(UserWarning, "sample.png is left out"):
                self.assertLen(tfext.source(tree({name: content, "sample.png": None})), 2)
        for name, message in (("data.h5", "stored arrays"), ("shards/0.tar", "Name the subfolder")):
            with self.assertRaisesRegex(ValueError, message):
                tfext.source(tree({name: b"x", "sample.png": None}))

    def test_which_files_are_shards(self):
        for files in (
            {"a.jsonl": LINES, "b.json": ROWS, "info.json": b"{}"},
            {"a.tfrecord": tfrecord(0, 1, 2, 3), "label_map.pbtxt": b"item {}"},  # Roboflow.
            {"a.csv": b"id\n1\n2\n3\n4\n", "prepare.py": b"pass", "classes.json": ROWS},
            {"x.parquet-00000-of-00001": parquet(0, 1, 2, 3)},  # Beam.
        ):
            self.assertLen(open_quietly(tree(files)), 4)

    def test_json_tables(self):
        root = tree({"train.json": ROWS, "val.json": LINES})
        self.assertLen(tfext.source(f"{root}/*.json"), 4)
        self.assertLen(tfext.source(root / "val.json"), 2)
        self.assertEqual(lengths(tfext.source(root)), {"train": 2, "val": 2})
        with self.assertRaisesRegex(ValueError, "no file matches"):
            tfext.source(f"{root}/x*.json")
        self.assertLen(tfext.source(tree({"a.json": LINES.replace(b"\n", b"")})), 2)
        with self.assertRaisesRegex(ValueError, "unless in JSON such as a.json"):
            tfext.source(tree({"a.json": b"// A comment.\n" + ROWS}))


class VocMasksTest(support.TestCase):
    def test_a_mask_without_its_image(self):
        root = tree(
            images("JPEGImages/a", "JPEGImages/b", *(f"SegmentationClass/{n}" for n in "ac"))
        )
        with self.assertRaisesRegex(ValueError, "c.png: it has no image"):
            tfext.source(root)
        self.assertRegex(run_command("check", root)[0], "c.png: it has no image.\n.*1 problem")

    def test_splits(self):
        folders = ("JPEGImages", "SegmentationClass")
        files = images(*(f"{folder}/{stem}" for folder in folders for stem in "abc"))
        lists = "ImageSets/Segmentation"
        root = tree({**files, f"{lists}/train.txt": b"a\r\nc\r\n", f"{lists}/val.txt": b"b\n"})
        self.assertEqual(lengths(open_quietly(root)), {"train": 2, "val": 1})
        self.assertIn("2 train images, 1 val image, 0 problems", run_command("check", root)[0])
        (root / lists / "val.txt").write_text("d\n")
        with (
            self.assertWarnsRegex(UserWarning, "such as that of b"),
            self.assertRaisesRegex(ValueError, "val lists d, which lacks"),
        ):
            tfext.source(root, "val")


class CommandsTest(support.TestCase):
    def test_check_goes_through_every_split(self):
        files = images("train/a", "train/b", "val/a", "val/c")
        output, _ = run_command(
            "check", tree({**files, "train/a.xml": VOC_XML, "val/a.xml": VOC_XML})
        )
        self.assertRegex(output, "b.png: it has no annotations.\n.*c.png: it has no annotations")
        output, _ = run_command("check", tree({"train.parquet": b"x", "val.parquet": parquet(0)}))
        self.assertRegex(output, "(?s)train.parquet.*1 val record, 1 problem")

    def test_flags_are_never_ignored(self):
        root = tree(images("a", "b"))
        self.assertIn("2 images, 0 problems", run_command("check", root, "--masks=false")[0])
        self.assertIn("holds plain images", run_command("check", root, "--masks=true")[0])
        for flag in ("--images", "--schema", "--files", "--span"):
            self.assertIn(f"{flag} does not apply", run_command("check", root, f"{flag}=x")[0])

    def test_the_span_of_a_kinetics_table(self):
        table = tree({"a.csv": b"video,label,time_start,time_end\na.mp4,x,2,1\n"}) / "a.csv"
        self.assertIn("span=False", run_command("check", table)[0])
        self.assertIn("1 video, ", run_command("check", table, "--span=false")[0])
        self.assertIn("is no span", run_command("check", table, "--span=time_start,time_end")[0])
        self.assertIn("must be two columns", run_command("check", table, "--span=x")[0])


class ClutterTest(support.TestCase):
    SUBMISSION = {"sample_submission.csv": b"id,label\n1,0\n"}  # noqa: RUF012

    @parameterized.named_parameters(
        ("classes", {"cat/a.png": None, "dog/b.png": None}, "label"),
        ("captions", {"a.png": None, "a.txt": b"x", "b.png": None, "b.txt": b"y"}, "text"),
        (
            "yolo",
            {"images/a.png": None, "images/b.png": None, "labels/a.txt": b"0 .5 .5 .5 .5\n"},
            "boxes",
        ),
    )
    def test_a_csv_beside_labelled_data_is_a_warning(self, files, key):
        root = support.tree({**files, **self.SUBMISSION, "notes.txt": b"To do"})
        with self.assertWarnsRegex(UserWarning, "without sample_submission.csv"):
            source = tfext.source(root)
        self.assertLen(source, 2)
        self.assertIn(key, tfext.load(source).element_spec)

    @parameterized.parameters("", "train/")
    def test_a_csv_beside_unlabelled_images_is_an_error(self, folder):
        images = {f"{folder}a.png": None, f"{folder}b.png": None, "test/c.png": None}
        if not folder:
            del images["test/c.png"]
        with self.assertRaisesRegex(ValueError, "several kinds.*metadata= of tfext.Folder"):
            tfext.source(support.tree({**images, **self.SUBMISSION}))

    def test_flickrs_captions_are_not_passed_over(self):
        files = {"Images/a.png": None, "Images/b.png": None, "captions.txt": b"image,caption\n"}
        root = support.tree(files)
        with self.assertWarnsRegex(UserWarning, "without captions.txt"):
            tfext.source(root)
        with self.assertRaisesRegex(ValueError, "a text file is not read by itself"):
            tfext.source(root / "captions.txt")


if __name__ == "__main__":
    support.main()
