"""Which kind of dataset is found at a path, by `load` and by the commands."""

import collections
import io
import json
import os
import warnings
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support
from tests.support import run_command, tree
from tfext.opening import kinds

YOLO_LABEL = b"0 0.5 0.5 0.2 0.2"
VOC_XML = (
    b"<annotation><size><width>30</width><height>20</height></size><object><name>cat</name>"
    b"<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax></bndbox></object>"
    b"</annotation>"
)
LABELME_JSON = json.dumps(
    {
        "shapes": [{"label": "cat", "points": [[1, 2], [5, 6]], "shape_type": "rectangle"}],
        "imagePath": "a.png",
        "imageHeight": 20,
        "imageWidth": 30,
    }
).encode()
# COCO stores an object's outline as a list of polygons, but a crowd's as a dict.
COCO_JSON = json.dumps(
    {
        "images": [{"id": 1, "file_name": "a.png", "height": 20, "width": 30}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], **fields}
            for fields in (
                {"iscrowd": 0, "segmentation": [[1, 2, 4, 2, 4, 6]]},
                {"iscrowd": 1, "segmentation": {"size": [20, 30], "counts": [22, 4, 574]}},
            )
        ],
        "categories": [{"id": 1, "name": "cat"}],
    }
).encode()


def parquet(*ids):
    file = io.BytesIO()
    pa.parquet.write_table(pa.table({"id": list(ids)}), file)
    return file.getvalue()


def tar(*ids):
    path = support.folder() / "a.tar"
    support.write_tar(path, [(f"{number}.cls", b"1") for number in ids])
    return path.read_bytes()


def tfrecord(*ids):
    path = support.folder() / "a.tfrecord"
    support.write_records(path, [support.serialized(id=number) for number in ids])
    return path.read_bytes()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def images(*names):
    return {f"{name}.png": None for name in names}


def lengths(sources):
    return {split: len(source) for split, source in sources.items()}


class ClaimsTest(support.TestCase):
    def open(self, root, split=None):
        """Returns what `tfext.source` gives, which must not depend on the order of the kinds."""
        reversed_kinds = dict(reversed(kinds.all_kinds().items()))
        with mock.patch.object(kinds, "all_kinds", return_value=reversed_kinds):
            in_reverse = tfext.source(root, split)
        source = tfext.source(root, split)
        self.assertEqual(repr(source), repr(in_reverse))
        return source

    @parameterized.parameters(
        ("{}.tar", tar, tfext.Tar),
        ("{}.parquet", parquet, tfext.Table),
        ("{}.tfrecord", tfrecord, tfext.Records),
        ("part-0000{}-of-00002", tfrecord, tfext.Records),  # As TF-Slim names ImageNet's.
    )
    def test_one_image_beside_shards_is_a_preview(self, name, write, source_class):
        root = tree({name.format(0): write(0, 1), name.format(1): write(2), "preview.png": None})
        with self.assertWarnsRegex(UserWarning, "preview.png is left out"):
            source = self.open(root)
            output, code = run_command("check", root)
        self.assertIsInstance(source, source_class)
        self.assertLen(source, 3)
        self.assertIn("3 records, 0 problems", output)
        self.assertIsNone(code)

    def test_a_preview_beside_splits_or_a_video_beside_images(self):
        with self.assertWarnsRegex(UserWarning, "preview.png is left out"):
            splits = self.open(tree(images("train/a", "train/b", "val/a", "preview")))
        self.assertEqual(lengths(splits), {"train": 2, "val": 1})
        with self.assertWarnsRegex(UserWarning, "demo.mp4 is left out"):
            self.assertLen(self.open(tree({**images("a", "b"), "demo.mp4": b"x"})), 2)

    @parameterized.named_parameters(
        ("tar", {"0.tar": b"x"}, r"tfext.Folder \(a.png\); .*tfext.Tar \(0.tar\)"),
        ("table", {"labels.csv": b"x"}, r"tfext.Folder \(a.png\); .*tfext.Table .*\(labels.csv\)"),
        ("videos", {"a.mp4": b"x", "b.mp4": b"x"}, r"tfext.Folder .*tfext.Videos \(a.mp4\)"),
        (
            "two_annotations",
            {"a.txt": YOLO_LABEL, "a.xml": VOC_XML},
            r"data: VOC's XML files, for tfext.Voc \(a.xml\); .*tfext.Yolo \(a.txt\)",
        ),
    )
    def test_unrelated_claims_are_an_error_that_names_them(self, files, message):
        root = tree({**images("a", "b"), **files})
        with self.assertRaisesRegex(ValueError, f"several kinds.*{message}"):
            tfext.load(root)
        self.assertRegex(run_command("check", root)[0], message)
        self.assertRegex(run_command("show", root)[1], message)

    def test_a_flag_settles_unrelated_claims(self):
        root = tree({"a.png": None, "a.txt": YOLO_LABEL, "a.xml": VOC_XML})
        self.assertIn("--kind=voc or --kind=yolo", run_command("check", root)[0])
        self.assertIn("1 record, 0 problems", run_command("check", root, "--kind=voc")[0])
        self.assertIn("no data of --kind=tar", run_command("check", root, "--kind=tar")[0])
        self.assertIn("--kind must be one of 'coco'", run_command("check", root, "--kind=x")[0])
        root = tree({**images("a", "b"), "rows.csv": b"file_name,n\na.png,1\nb.png,2\n"})
        self.assertIn("2 images, 0", run_command("check", root, f"--metadata={root}/rows.csv")[0])
        self.assertIn("2 records, 0", run_command("check", root, "--files=file_name")[0])

    @parameterized.named_parameters(
        ("ultralytics", lambda: {"images/a.png": None, "labels/a.txt": YOLO_LABEL}, tfext.Yolo),
        ("labelimg", lambda: {"a.png": None, "a.xml": VOC_XML}, tfext.Voc),
        ("labelme", lambda: {"a.png": None, "a.json": LABELME_JSON}, tfext.LabelMe),
        ("roboflow", lambda: {"a.png": None, "_annotations.coco.json": COCO_JSON}, tfext.Coco),
        ("voc_masks", lambda: images("JPEGImages/a", "SegmentationClass/a"), tfext.MaskFolder),
        (
            "voc_with_masks",
            lambda: {**images("JPEGImages/a", "SegmentationClass/a"), "Annotations/a.xml": VOC_XML},
            tfext.Voc,
        ),
        (
            "hugging_face_imagefolder",
            lambda: {"a.png": None, "metadata.csv": b"file_name,n\na.png,1\n"},
            tfext.Folder,
        ),
        (
            "images_without_extensions",
            lambda: {"a": None, "metadata.csv": b"file_name,n\na,1\n"},
            tfext.Folder,
        ),
        ("arrays", lambda: {"cat/a.npy": npy(support.noise(4, 4, 3))}, tfext.Folder),
        (
            "img2dataset",
            lambda: {"00000.tar": tar(0), "00000.parquet": parquet(0), "00000_stats.json": b"{}"},
            tfext.Tar,
        ),
    )
    def test_a_claim_gives_way_to_the_kind_that_its_files_are_part_of(self, files, source_class):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            source = self.open(tree(files()))
        self.assertIsInstance(source, source_class)
        self.assertLen(source, 1)

    def test_tables_beside_split_folders(self):
        root = tree({**images("train/a", "test/a"), "submission.csv": b"id\n1\n"})
        self.assertLen(self.open(root, "train"), 1)
        with self.assertRaisesRegex(
            ValueError, r"Table .*\(submission.csv\); a subfolder for each"
        ):
            tfext.source(root)
        (root / "train.csv").write_text("id\n1\n")
        with self.assertRaisesRegex(ValueError, "several kinds"):
            tfext.source(root, "train")


class SplitsTest(support.TestCase):
    def test_a_class_is_not_taken_for_a_split(self):
        root = tree(images("bus/a", "car/a", "train/a"))
        with self.assertRaisesRegex(ValueError, "train may be a class, as bus beside it"):
            tfext.source(root, "train")
        self.assertEqual(tfext.source(root).class_names, ["bus", "car", "train"])
        root = tree({**images("train/bus/a", "train/car/a"), "notes/README.md": b"x"})
        self.assertEqual(tfext.source(root, "train").class_names, ["bus", "car"])

    def test_the_root_of_a_repository_that_push_to_hub_wrote(self):
        root = tree(
            {
                "README.md": b"x",
                ".gitattributes": b"x",
                "data/train-00000-of-00002.parquet": parquet(0, 1),
                "data/train-00001-of-00002.parquet": parquet(2),
                "data/test-00000-of-00001.parquet": parquet(3),
            }
        )
        self.assertEqual(lengths(tfext.source(root)), {"test": 1, "train": 3})
        self.assertEqual(tfext.source(root, "train").column("id").tolist(), [0, 1, 2])
        self.assertIn("1 test record, 3 train records, 0", run_command("check", root)[0])
        (root / "fr").mkdir()
        (root / "fr/train-00000-of-00001.parquet").write_bytes(parquet(4))
        with self.assertRaisesRegex(ValueError, "several subfolders: data, fr"):
            tfext.source(root)


class CommandsTest(support.TestCase):
    def test_a_coco_file_with_a_crowd(self):
        root = tree({"images/a.png": None, "instances.json": COCO_JSON})
        sheet = f"--output={support.folder() / 'sheet.png'}"
        for arguments in ([root / "instances.json", f"--images={root / 'images'}"], [root]):
            self.assertIn("1 record, 0 problems", run_command("check", *arguments)[0])
            self.assertIn("Drew 1", run_command("show", *arguments, sheet)[0])

    def test_check_reads_what_load_reads(self):
        """These classes lie as deep as the sequences of a STEP tree do."""
        root = tree(images("images/train/cat/a", "images/train/dog/a"))
        self.assertLen(tfext.source(root), 2)
        self.assertIn("2 images, 0 problems", run_command("check", root)[0])

    def test_each_split_folder_gets_the_check_of_its_kind(self):
        root = tree({"train/0.tfrecord": tfrecord(0, 1)[:-3], "train/1.tfrecord": tfrecord(2)})
        (root / "val").mkdir()
        (root / "val/a.png").write_bytes(support.encode(support.noise(4, 4, 3), "PNG"))
        self.assertRegex(
            run_command("check", root)[0],
            "0.tfrecord: the file is truncated.*\n.*1 train record, 1 val image, 1 problem",
        )


class NoClaimTest(support.TestCase):
    @parameterized.named_parameters(
        (
            "label_studio",
            {"labels/a.txt": YOLO_LABEL, "classes.txt": b"a", "notes.json": b"{}"},
            "no image in it for annotations such as .*labels/a.txt",
        ),
        (
            "cvat_yolo",
            {"obj_train_data/a.txt": YOLO_LABEL, "obj.data": b"classes = 1", "obj.names": b"a"},
            "no image in it for annotations such as .*obj_train_data/a.txt",
        ),
        ("cvat_voc", {"Annotations/a.xml": VOC_XML}, "no image in it .*Annotations/a.xml"),
        ("coco", {"result.json": COCO_JSON}, "its image a.png is neither beside it nor"),
        ("deeper", {"shards/0.tar": b"x"}, "Name the subfolder, such as that of shards/0.tar"),
        ("zip", {"a.zip": b"x"}, "an archive. Unpack it"),
    )
    def test_the_error_has_the_cause(self, files, message):
        root = tree(files)
        with self.assertRaisesRegex(ValueError, message):
            tfext.load(root)
        self.assertRegex(run_command("check", root)[0], message)

    def test_a_json_file_that_is_no_list_of_rows(self):
        root = tree({"rows.json": b'// A comment.\n[{"id": 1}]'})
        with self.assertRaisesRegex(ValueError, "does not start as a list of rows"):
            tfext.load(root / "rows.json")


class ListingTest(support.TestCase):
    def test_each_folder_is_listed_once_and_anew_for_each_opening(self):
        root = tree(images("train/cat/a", "train/dog/a", "val/cat/a"))
        with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
            tfext.source(root)
        listings = collections.Counter(call.args[0] for call in scandir.call_args_list)
        self.assertEqual(listings[str(root / "train/cat")], 1)
        self.assertEqual(max(listings.values()), 1)
        (root / "train/cat/b.png").write_bytes((root / "train/cat/a.png").read_bytes())
        self.assertLen(tfext.source(root, "train"), 3)


if __name__ == "__main__":
    support.main()
