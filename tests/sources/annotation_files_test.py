"""How annotation files are found, split and paired, and that none is left out in silence."""

import base64
import contextlib
import json

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.coco_test import coco
from tests.sources.detection_test import BOXES, LABEL, NAMES, labelme_json, load_fields, voc_xml
from tfext.sources import pairing

CAT_AND_DOG = b"cat\ndog\n"
EMPTY = b"\n"  # `support.tree` would put an image in place of no bytes.


def yolo_files(*stems):
    """Returns an image under images/ and its label file under labels/ for each stem."""
    images = {f"images/{stem}.png": None for stem in stems}
    return images | {f"labels/{stem}.txt": LABEL for stem in stems}


def voc_files(*stems, images="JPEGImages", annotations="Annotations"):
    files = {f"{images}/{stem}.png": None for stem in stems}
    return files | {f"{annotations}/{stem}.xml": voc_xml("cat") for stem in stems}


def stems_by_split(path):
    return {
        split: [pairing.base_stem(name.decode()) for name in source.column("file_name")]
        for split, source in tfext.source(path).items()
    }


class PairingTest(support.TestCase):
    def test_the_best_stem_wins_and_the_rest_is_left_over(self):
        pairs = pairing.pair(
            ["a.jpg", "b.jpg"],
            ["a.jpg.txt", "a.txt", "c.txt"],
            wanted=lambda image: [pairing.stem(image), image],
        )
        self.assertEqual(pairs, ({"a.jpg": "a.txt"}, ["b.jpg"], ["a.jpg.txt", "c.txt"]))

    def test_two_partners_are_an_error_for_every_format(self):
        root = support.tree({"a.png": None, "a.txt": b"One", "a.TXT": b"Two"})
        with self.assertRaisesRegex(ValueError, "a.TXT and a.txt may both belong to a.png"):
            tfext.Folder(root)
        root = support.tree({"i/a.png": None, "m/a.png": None, "m/a.bmp": None})
        with self.assertRaisesRegex(ValueError, "a.bmp and a.png may both belong"):
            tfext.MaskFolder(root / "i", root / "m")
        root = support.tree({"a.png": None, "a.json": labelme_json(), "b.json": labelme_json()})
        with self.assertRaisesRegex(ValueError, "a.png: several annotation files"):
            tfext.LabelMe(root)

    def test_the_name_in_an_xml_file_tells_two_images_apart(self):
        files = {"a.jpg": None, "a.png": None, "a.xml": voc_xml("cat").replace(b"old", b"a")}
        source = tfext.Voc(support.tree(files), unpaired="drop")
        self.assertEqual(source.column("file_name").tolist(), [b"a.png"])

    @parameterized.parameters(
        ({"a.txt": b"A cat", "b.txt": b"A dog"}, "b.txt"),
        ({"captions/a.txt": b"A cat"}, "captions/a.txt"),
    )
    def test_a_caption_without_its_image_is_named(self, captions, name):
        notes = {"README.txt": b"Notes", "classes.txt": CAT_AND_DOG}
        root = support.tree({"a.png": None} | notes | captions)
        with self.assertRaisesRegex(ValueError, f'{name}: it has no image beside it. unpaired="dr'):
            tfext.Folder(root, unpaired="keep")
        self.assertLen(tfext.Folder(root, unpaired="drop"), 1)

    def test_the_current_folder(self):
        files = {"images/old.png": None, "annots/a.xml": voc_xml("cat")}
        with contextlib.chdir(support.tree(files)):
            self.assertEqual(load_fields(tfext.Voc("."), "boxes"), [[BOXES]])

    @parameterized.parameters(
        ({"images/a.png": None, "labels/a.txt": EMPTY},),
        ({"a.png": None, "a.txt": EMPTY, "classes.txt": CAT_AND_DOG},),
    )
    def test_an_empty_label_file_is_an_image_without_objects(self, files):
        self.assertEqual(load_fields(support.tree(files), "boxes"), [[[]]])

    @parameterized.parameters(
        ({"a.png": None, "a.xml": EMPTY}, "a.xml: the file is empty"),
        ({"a.png": None, "a.json": EMPTY}, "a.json: the file is empty"),
        ({"a.png": None, "annotations.json": EMPTY}, "annotations.json: the file is empty"),
        (
            {"images/a.png": None, "annotations.xml": b"<annotations><image/></annotations>"},
            "annotations.xml: it is in CVAT's own format",
        ),
        # Label Studio and CVAT can both leave the images out of an export.
        (
            {"labels/a.txt": LABEL, "classes.txt": CAT_AND_DOG, "images/.keep": EMPTY},
            "no image in it for annotations such as .*a.txt",
        ),
        (
            {"obj.data": b"train = data/t.txt", "t.txt": b"data/obj/a.png", "obj/a.txt": LABEL},
            "no image in it for annotations such as .*a.txt",
        ),
        ({"Annotations/a.xml": voc_xml("cat")}, "no image in it for annotations such as .*a.xml"),
        ({"a.json": labelme_json()}, "no image in it for annotations such as .*a.json"),
    )
    def test_an_error_gives_the_real_cause(self, files, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.source(support.tree(files))

    def test_an_image_is_read_as_it_is_then(self):
        yolo_root = support.tree(yolo_files("a"))
        yolo, with_stated_size = tfext.Yolo(yolo_root), coco()
        larger = support.encode(support.noise(40, 60, 3))
        (yolo_root / "images/a.png").write_bytes(larger)
        self.assertEqual(load_fields(yolo, "boxes"), [[[[24, 12, 36, 28]]]])
        with open(with_stated_size.name(np.int64([0]))[0].numpy(), "wb") as file:
            file.write(larger)
        with self.assertFails("was annotated at"):
            load_fields(with_stated_size, "boxes")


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


class LabelMeShapesTest(support.TestCase):
    def test_a_mask_keeps_every_pixel(self):
        mask = support.noise(8, 6) > 127
        document = json.loads(labelme_json(("cat", "mask", [[12, 6], [17, 13]])))
        document["shapes"][0]["mask"] = base64.b64encode(support.encode(mask, "PNG")).decode()
        root = support.tree({"a.png": None, "a.json": json.dumps(document).encode()})
        (row,) = support.rows(tfext.load(tfext.LabelMe(root, masks=True)))
        self.assertSame(row["masks"][0], np.pad(mask, [(6, 6), (12, 12)]).astype(np.uint8))
        self.assertEqual(row["boxes"].tolist(), BOXES)

    def test_grouped_points_are_keypoints(self):
        box = ("cat", "rectangle", [[12, 6], [18, 14]], 1)
        root = support.tree(
            {
                "train/a.png": None,
                "train/a.json": labelme_json(("right_eye", "point", [[13, 7]], 1), box, box[:3]),
                "val/a.png": None,
                "val/a.json": labelme_json(box, ("left_eye", "point", [[16, 7]], 1)),
            }
        )
        source = tfext.LabelMe(root / "train")
        self.assertEqual(source.class_names, ["cat"])
        self.assertEqual(source.keypoint_names, ["left_eye", "right_eye"])
        self.assertEqual(
            load_fields(source, "keypoints"), [[[[[0, 0, 0], [13, 7, 2]], [[0, 0, 0], [0, 0, 0]]]]]
        )
        (row,) = support.rows(tfext.load(source, preprocess="decode|flip_lr(1)"))
        self.assertEqual(row["keypoints"][0, 0].tolist(), [17, 7, 2])

    @parameterized.parameters(
        ([("eye", "point", [[1, 2]], 2)], "shape 2: .*the group_id of exactly one"),
        ([("eye", "point", [[1, 2]], 1)] * 2, "shape 3: its group has two points named 'eye'"),
        ([("tail", "line", [[1, 2], [3, 4]], 1)], "a line is no outline.*ignore='line'"),
        ([("cat", "mask", [[1, 2], [3, 4]])], "the mask of shape 2 is not a PNG"),
    )
    def test_errors(self, shapes, problem):
        content = labelme_json(("cat", "rectangle", [[12, 6], [18, 14]], 1), *shapes)
        with self.assertRaisesRegex(ValueError, problem):
            tfext.LabelMe(support.tree({"a.png": None, "a.json": content}))


class MixedLabelsTest(support.TestCase):
    def test_bare_numbers_never_take_another_sources_names(self):
        folder = tfext.Folder(support.tree({"cat/a.png": None, "dog/a.png": None}))
        table = tfext.Table({"label": [0, 1, 2]})
        with self.assertRaisesRegex(ValueError, 'classes of "label".*class_names = '):
            tfext.Mix([folder, table], keys=["label"])
        self.assertLen(tfext.Mix([table, table]), 6)
        table.class_names = ["dog", "cat", "ant"]
        mix = tfext.Mix([folder, table], keys=["label"])
        names = [mix.class_names[row["label"]] for row in support.rows(tfext.load(mix))]
        self.assertCountEqual(names, ["cat", "dog", "dog", "cat", "ant"])


if __name__ == "__main__":
    support.main()
