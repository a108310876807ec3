"""The splits, class names and label lines of YOLO datasets, as each tool writes them."""

import warnings

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.annotation_files_test import CAT_AND_DOG, stems_by_split, yolo_files
from tests.sources.detection_test import BOXES, LABEL, NAMES, load_fields, voc_xml


class YoloSplitsTest(support.TestCase):
    @parameterized.parameters(
        ("val", "images/val_clean"), ("val", "val_nihgt.txt"), ("test", "t.txt"), ("night", "n.txt")
    )
    def test_a_missing_path_is_never_replaced(self, split, entry):
        settings = f"train: images/train\n{split}: {entry}".encode()
        root = support.tree(yolo_files("train/a", "val/b", "test/c") | {"data.yaml": settings})
        with self.assertRaisesRegex(ValueError, f"{split} split names '{entry}', which is not"):
            tfext.source(root)
        self.assertLen(tfext.source(root, "train"), 1)

    def test_datumaros_export_for_roboflow_misnames_its_folder(self):
        files = {"val/images/a.png": None, "val/labels/a.txt": LABEL}
        self.assertLen(tfext.Yolo(support.tree(files | {"data.yaml": b"val: ../valid/images"})), 1)

    @parameterized.named_parameters(
        (
            "cvat_ultralytics",
            {"data.yaml": b"Validation: v.txt\nnight: n.txt\npath: .\ntrain: t.txt\n" + NAMES},
        ),
        (
            "cvat_darknet",
            {"obj.data": b"train = data/t.txt\nValidation = data/v.txt\nnight = n.txt\nbackup = ."},
        ),
        (
            "ultralytics",
            {
                "data.yaml": b"train: [images/train/a.png]\nValidation: images/Validation\n"
                b"night: images/night\nlicense: LICENSE.txt\nurl: https://example.invalid/images/"
            },
        ),
        ("no_settings", {}),
    )
    def test_subsets_of_any_name(self, settings):
        lists = {
            "t.txt": b"images/train/a.png",
            "v.txt": b"images/Validation/b.png",
            "n.txt": b"images/night/c.png",
        }
        root = support.tree(yolo_files("train/a", "Validation/b", "night/c") | lists | settings)
        self.assertEqual(
            stems_by_split(root), {"train": ["a"], "validation": ["b"], "night": ["c"]}
        )
        self.assertLen(tfext.Yolo(root, "Validation"), 1)

    def test_darknets_lists_without_settings(self):
        lists = {"train.txt": b"data/images/a.png", "test.txt": b"data/images/b.png"}
        root = support.tree(yolo_files("a", "b") | lists)
        self.assertEqual(stems_by_split(root), {"train": ["a"], "test": ["b"]})

    def test_a_folder_without_labels_is_named_unless_it_is_kept(self):
        files = {"images/b/x.png": None, "data.yaml": b"train: [images/a, images/b]"}
        root = support.tree(yolo_files("a/x") | files | {"labels/bb/x.txt": LABEL})
        with self.assertWarnsRegex(UserWarning, "no image in .*images/b has a label file"):
            tfext.Yolo(root)
        with warnings.catch_warnings(action="error"):
            source = tfext.Yolo(root, unpaired="keep")
        self.assertEqual(load_fields(source, "boxes"), [[BOXES], [[]]])

    def test_annotations_of_another_format_are_named(self):
        root = support.tree({"images/a.png": None, "labels/a.xml": voc_xml("cat")})
        with self.assertRaisesRegex(ValueError, "a.xml: it is not in YOLO's format"):
            tfext.Yolo(root)


class YoloClassesTest(support.TestCase):
    @parameterized.named_parameters(
        (
            "darknet",
            {
                "obj.data": b"classes = 2\rnames = data/obj.names",
                "obj.names": CAT_AND_DOG,
                "coco.names": b"person\nbicycle",
            },
        ),
        ("yolov3", {"data.yaml": b"names: cfg/pets.txt", "cfg/pets.txt": CAT_AND_DOG}),
        ("labelimg", {"labels/train/classes.txt": CAT_AND_DOG, "labels/val/classes.txt": b"cat"}),
        ("roboflow", {"images/train/_darknet.labels": CAT_AND_DOG}),
        ("label_studio", {"classes.txt": CAT_AND_DOG}),
        ("makesense", {"labels/labels.txt": CAT_AND_DOG}),
    )
    def test_where_each_tool_puts_them(self, files):
        root = support.tree(yolo_files("train/a", "val/a") | files)
        self.assertEqual(tfext.Yolo(root, "val").class_names, ["cat", "dog"])

    def test_a_single_name(self):
        root = support.tree({"data.yaml": b"names: cat", "a.png": None, "a.txt": b"0 .5 .5 .2 .2"})
        self.assertEqual(tfext.Yolo(root).class_names, ["cat"])

    @parameterized.parameters(
        ({"obj.data": b"names = gone.names", "coco.names": CAT_AND_DOG}, "'gone.names', which is"),
        ({"obj.names": b"ant\nbee", "coco.names": CAT_AND_DOG}, "list different classes"),
        (
            {"labels/train/classes.txt": CAT_AND_DOG, "labels/val/classes.txt": b"dog\ncat"},
            "train/classes.txt and .*val/classes.txt list different classes",
        ),
    )
    def test_errors(self, files, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Yolo(support.tree(yolo_files("train/a", "val/a") | files), "train")


class YoloLinesTest(support.TestCase):
    def test_a_corner_outside_is_clipped(self):
        root = support.tree({"a.png": None, "a.txt": b"0 .1 -.05 .5 -.05 .5 .9 .1 .9"})
        (row,) = support.rows(tfext.load(tfext.Yolo(root, masks=True)))
        self.assertWithin(row["boxes"], [[3, 0, 15, 18]], 1e-4)
        self.assertEqual(support.bounds(row["masks"][0]), [3, 0, 15, 18])
        with self.assertRaisesRegex(ValueError, "3 is not a fraction"):
            tfext.Yolo(support.tree({"a.png": None, "a.txt": b"0 3 1 15 1 15 18"}))

    def test_cvats_track_ids(self):
        root = support.tree({"a.png": None, "a.txt": LABEL[:-1] + b" 7\n" + LABEL})
        self.assertEqual(load_fields(root, "boxes", "track_id"), [[BOXES * 2, [7, -1]]])

    def test_a_box_among_polygons_is_a_rectangle(self):
        root = support.tree({"a.png": None, "a.txt": LABEL + b"0 .1 .1 .5 .1 .5 .9"})
        (row,) = support.rows(tfext.load(tfext.Yolo(root, masks=True)))
        self.assertSame(row["masks"][0], np.pad(np.ones((8, 6)), [(6, 6), (12, 12)]))

    @parameterized.parameters(
        b"1 .5 .5 .2 .4 .4 .4 2 .6 .4 2 .4 .6 1 0 0 0", b"1 .5 .5 .2 .4 .4 .4 -1 -1"
    )
    def test_keypoints_without_their_shape_are_no_polygon(self, line):
        with self.assertRaisesRegex(ValueError, "a.txt, line 1: .*give data.yaml a kpt_shape"):
            tfext.Yolo(support.tree({"a.png": None, "a.txt": line}))

    @parameterized.parameters(
        ({"a.txt": b"1 0.5 0.5 0.2", "b.txt": LABEL},),
        (dict.fromkeys(["a.txt", "b.txt"], b"class x y w h\n" + LABEL),),
    )
    def test_a_malformed_line_does_not_turn_labels_into_captions(self, labels):
        with self.assertRaisesRegex(ValueError, "a.txt, line 1: "):
            tfext.source(support.tree({"a.png": None, "b.png": None} | labels))

    def test_one_caption_of_numbers_does_not_turn_captions_into_labels(self):
        captions = {"a.txt": b"1 2 3 4 5", "b.txt": b"A cat", "c.txt": b"A dog"}
        root = support.tree(dict.fromkeys(["a.png", "b.png", "c.png"]) | captions)
        self.assertIsInstance(tfext.source(root), tfext.Folder)

    def test_the_numbers_of_numpys_savetxt(self):
        root = support.tree({"a.png": None})
        np.savetxt(root / "a.txt", [[1, 0.5, 0.5, 0.2, 0.4]])
        self.assertEqual(load_fields(root, "boxes", "labels"), [[BOXES, [1]]])


if __name__ == "__main__":
    support.main()
