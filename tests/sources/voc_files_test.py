"""The lists, folders and XML files of VOC datasets, as each tool writes them."""

from unittest import mock

from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.annotation_files_test import EMPTY, stems_by_split, voc_files
from tests.sources.coco_test import coco
from tests.sources.detection_test import BOXES, load_fields, voc_xml
from tfext import storage


class VocFilesTest(support.TestCase):
    @parameterized.named_parameters(
        (
            "official",
            {
                "ImageSets/Main/train.txt": b"a\nb 1",
                "ImageSets/Main/val.txt": b"c",
                "ImageSets/Main/traffic_light_train.txt": b"a  1\nb 1 -1",
                "ImageSets/Main/traffic_light_val.txt": EMPTY,
            },
        ),
        (
            "cvat",
            {
                "ImageSets/Main/Train.txt": b"b 1\na",
                "ImageSets/Main/Val.txt": b"c",
                "ImageSets/Main/cat_Train.txt": b"a  1",
            },
        ),
        (
            "vott",
            {
                "ImageSets/Main/cat_train.txt": b"a.png 1\r\nb 1.png -1",
                "ImageSets/Main/traffic_light_train.txt": b"a.png -1\r\nb 1.png 1",
                "ImageSets/Main/cat_val.txt": b"c.png 1",
            },
        ),
        (
            "paddle",
            {
                "train_list.txt": b"JPEGImages/a.png Annotations/a.xml\n"
                b"JPEGImages/b 1.png Annotations/b 1.xml",
                "val.txt": b".\\JPEGImages\\c.png\t./Annotations/c.xml",
            },
        ),
    )
    def test_the_lists_of_each_tool(self, lists):
        root = support.tree(voc_files("a", "b 1", "c") | lists)
        self.assertEqual(stems_by_split(root), {"train": ["a", "b 1"], "val": ["c"]})

    def test_a_subset_whose_name_ends_like_another(self):
        lists = {"ImageSets/Main/train.txt": b"a", "ImageSets/Main/night_train.txt": b"b"}
        root = support.tree(voc_files("a", "b") | lists)
        self.assertEqual(stems_by_split(root), {"train": ["a"], "night_train": ["b"]})

    @parameterized.parameters(("{}", "{}"), ("images/{}", "annots/{}"))
    def test_a_subfolder_of_any_name_beside_splits(self, images, annotations):
        files = {}
        for split, name in {"train": "dog", "val": "dog", "night": "bat"}.items():
            files[f"{images.format(split)}/a.png"] = None
            files[f"{annotations.format(split)}/a.xml"] = voc_xml(name)
        sources = tfext.source(support.tree(files))
        labels = {split: source.column("labels").tolist() for split, source in sources.items()}
        self.assertEqual(labels, {"train": [[1]], "val": [[1]], "night": [[0]]})

    def test_vott_without_splits_and_paddles_classes(self):
        lists = {"ImageSets/Main/cat.txt": b"a.png 1", "ImageSets/Main/dog.txt": b"a.png -1"}
        source = tfext.source(
            support.tree(voc_files("a") | lists | {"label_list.txt": b"dog\ncat"})
        )
        self.assertEqual(source.column("labels").tolist(), [[1]])

    def test_labelimgs_folder_of_any_name(self):
        root = support.tree(voc_files("a", images="images", annotations="annots"))
        self.assertEqual(load_fields(tfext.Voc(root, unpaired="keep"), "boxes"), [[BOXES]])

    @parameterized.parameters(
        (voc_files("a") | voc_files("b", annotations="more"), "more/b.xml: it lies apart"),
        (
            {"images/train/a.png": None, "images/val/b.png": None, "annotations/a.xml": voc_xml()},
            "annotations/a.xml: it lies apart",
        ),
        (
            voc_files("a") | {"train.txt": b"JPEGImages/x.png Annotations/a.xml"},
            "train.txt: it names .*x.png, which is not in",
        ),
        (
            voc_files("a") | {"train.txt": EMPTY, "val.txt": b"JPEGImages/a.png Annotations/a.xml"},
            "several splits: train, val",
        ),
        (
            voc_files("a")
            | dict.fromkeys(["ImageSets/Main/x_train.txt", "ImageSets/Main/y_val.txt"], b"a.png 1"),
            "put a in both train and val",
        ),
    )
    def test_keep_hides_no_file(self, files, problem):
        root = support.tree(files)
        split = "train" if "images/train/a.png" in files else None
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Voc(root, split, unpaired="keep")

    def test_one_xml_file_for_two_of_paddles_images(self):
        lines = b"JPEGImages/a.png Annotations/a.xml\nJPEGImages/b.png Annotations/a.xml"
        with self.assertRaisesRegex(ValueError, "train.txt: .*a.xml for both .*a.png and .*b.png"):
            tfext.Voc(support.tree(voc_files("a", "b") | {"train.txt": lines}))

    def test_drop_in_a_test_split(self):
        images = {"test/a.png": None, "test/b.png": None}
        partly = support.tree(images | {"test/a.xml": voc_xml("cat")})
        self.assertLen(tfext.Voc(partly, "test"), 2)
        self.assertEqual(
            load_fields(tfext.Voc(partly, "test", unpaired="drop"), "boxes"), [[BOXES]]
        )
        unlabelled = support.tree(images | {"train/a.png": None, "train/a.xml": voc_xml("cat")})
        self.assertLen(tfext.Voc(unlabelled, "test", unpaired="drop"), 2)

    def test_subsets_are_found_without_opening_every_list_of_a_class(self):
        lists = dict.fromkeys(["train", "val", "night_train", "small_val"], b"a")
        for split in ("train", "val", "night_train"):
            lists |= {f"class{number}_{split}": b"a -1" for number in range(20)}
        files = {f"ImageSets/Main/{name}.txt": content for name, content in lists.items()}
        root = support.tree(voc_files("a") | files)
        with mock.patch.object(storage, "start_of", wraps=storage.start_of) as start_of:
            tfext.Voc(root, "train")
        self.assertEqual(start_of.call_count, 3)
        self.assertCountEqual(tfext.source(root), ["train", "val", "night_train", "small_val"])

    def test_encodings(self):
        def class_names(declaration, encoding):
            text = declaration + voc_xml("狗").decode()
            return tfext.Voc(
                support.tree({"a.png": None, "a.xml": text.encode(encoding)})
            ).class_names

        for encoding in ("gbk", "utf-8-sig", "utf-16"):
            self.assertEqual(class_names('<?xml version="1.0" encoding="GBK"?>', encoding), ["狗"])
        with self.assertRaisesRegex(ValueError, "a.xml: not UTF-8 text .*Save it as UTF-8"):
            class_names("", "gbk")

    @parameterized.parameters(
        (0, [8, 9, 22, 11]), (90, [14, 3, 16, 17]), (45, [9.343, 4.343, 20.657, 15.657])
    )
    def test_cvats_rotated_boxes(self, degrees, hull):
        attribute = f"<attribute><name>rotation</name><value>{degrees:.1f}</value></attribute>"
        xml = voc_xml("cat", box="8 9 22 11", extra_tags=f"<attributes>{attribute}</attributes>")
        self.assertEqual(
            load_fields(support.tree({"a.png": None, "a.xml": xml}), "boxes"), [[[hull]]]
        )
        changes = {"bbox": [8, 9, 14, 2], "segmentation": [], "attributes": {"rotation": degrees}}
        self.assertEqual(load_fields(coco([changes]), "boxes"), [[[hull]]])


if __name__ == "__main__":
    support.main()
