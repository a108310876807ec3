"""YOLO, VOC and LabelMe, as their tools write them."""

import base64
import json

import numpy as np
from absl.testing import parameterized
from PIL import Image, ImageDraw

import tfext
from tests import support

# A YOLO label, and its box in the default image of `support.tree`, which is 30 wide and 20 high.
LABEL = b"1 0.5 0.5 0.2 0.4\n"
BOXES = [[12, 6, 18, 14]]
NAMES = b"names: [cat, dog]\n"
EXIF_ORIENTATION = 274


def load_fields(source, *keys):
    """Returns a list of these fields for each example, as nested lists of rounded numbers."""
    rows = support.rows(tfext.load(source))
    return [[np.round(row[key].astype(float), 3).tolist() for key in keys] for row in rows]


def voc_xml(*class_names, box="12 6 18 14", extra_tags=""):
    """Returns a VOC file with an object of each class, one to a line from line 2 on."""
    tags = ("xmin", "ymin", "xmax", "ymax")
    sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box.split()))
    objects = "".join(
        f"\n<object><name>{name}</name>{extra_tags}<bndbox>{sides}</bndbox></object>"
        for name in class_names
    )
    size = "<size><width>30</width><height>20</height></size>"
    return f"<annotation><filename>old.png</filename>{size}{objects}</annotation>".encode()


def labelme_json(*shapes, **overrides):
    """Returns a LabelMe file. A shape is (label, shape_type, points), and perhaps a group_id."""
    keys = ("label", "shape_type", "points", "group_id")
    content = {
        "shapes": [dict(zip(keys, shape)) for shape in shapes],
        "imageHeight": 20,
        "imageWidth": 30,
        "imagePath": "a.png",
        "imageData": None,
    }
    return json.dumps(content | overrides).encode()


class YoloTest(support.TestCase):
    @parameterized.named_parameters(
        (
            "ultralytics",
            {
                "data.yaml": b"path: ../datasets/x\ntrain: images/train\nval: [images/val]\n"
                b"test:\nnames: {0: cat, 1: dog}"
            },
            "images/{}/a.png",
            "labels/{}/a.txt",
        ),
        (
            "roboflow",
            {
                "data.yaml": b"train: ../train/images\nval: ../val/images\n"
                b"test: ../test/images\nnc: 2\n" + NAMES
            },
            "{}/images/a.png",
            "{}/labels/a.txt",
        ),
        (
            "cvat",
            {
                "data.yaml": b"path: .\ntrain: train.txt\nval: val.txt\n" + NAMES,
                "train.txt": b"data/images/train/a.png\n",
                "val.txt": b"\xef\xbb\xbf.\\images\\val\\a.png\r\n\r\n",
            },
            "images/{}/a.png",
            "labels/{}/a.txt",
        ),
        (
            "darknet",
            {
                "obj.data": b"train = data/t.txt\nvalid = data/v.txt\nnames = data/obj.names",
                "obj.names": b"cat\r\ndog\r\n",
                "t.txt": b"data/obj_train_data/a.png",
                "v.txt": b"/home/x/obj_val_data/a.png",
            },
            "obj_{}_data/a.png",
            "obj_{}_data/a.txt",
        ),
        (
            "bare",
            {"classes.txt": b"cat\ndog", "hyp.yaml": b"lr: 1", "Labels/train/README.txt": b"Notes"},
            "Images/{}/a.png",
            "Labels/{}/a.TXT",
        ),
    )
    def test_the_layouts_of_each_tool(self, files, image_path, label_path):
        untidy_label = b"\xef\xbb\xbf\r\n0.0\t.5 .5  .2 4e-1 \r\n\r\n"
        for split, label in [("train", LABEL), ("val", untidy_label)]:
            files = files | {image_path.format(split): None, label_path.format(split): label}
        root = support.tree(files)
        train, val = tfext.source(root).values()
        self.assertEqual(train.class_names, ["cat", "dog"])
        self.assertEqual(load_fields(train, "boxes", "labels", "area"), [[BOXES, [1], [48]]])
        self.assertEqual(tfext.Yolo(root, "validation").column("labels").tolist(), [[0]])
        self.assertEqual(val.column("file_name").tolist(), [image_path.format("val").encode()])
        with self.assertRaisesRegex(ValueError, "several splits"):
            tfext.Yolo(root)

    def test_background_images_odd_class_names_and_a_changed_label_file(self):
        settings = b"train: images\nnames: [no, 010]\ndownload: |\n  raise SystemExit"
        root = support.tree(
            {"x.yml": settings, "images/a.png": None, "images/b.png": None, "labels/a.txt": LABEL}
        )
        source = tfext.source(root / "x.yml")
        self.assertEqual(source.class_names, ["no", "010"])
        self.assertEqual(load_fields(source, "boxes"), [[BOXES], [[]]])
        (root / "labels/a.txt").write_bytes(LABEL * 2)
        self.assertEqual(tfext.Yolo(root).column("labels")[0].tolist(), [1, 1])
        with self.assertRaisesRegex(ValueError, "tfext.Yolo reads"):
            tfext.Folder(root)

    def test_an_image_that_is_listed_twice_comes_twice(self):
        files = {"data.yaml": b"train: t.txt", "t.txt": b"a.png\n./a.png", "a.png": None}
        source = tfext.Yolo(support.tree(files | {"a.txt": LABEL}))
        self.assertEqual(source.column("labels").tolist(), [[1], [1]])

    def test_a_single_folder_named_like_a_split_hides_no_other(self):
        for extension, content in [("txt", LABEL), ("xml", voc_xml("cat"))]:
            files = {}
            for stem in ("day/a", "test_site/a"):
                files |= {f"{stem}.png": None, f"{stem}.{extension}": content}
            self.assertLen(tfext.source(support.tree(files)), 2)

    def test_coordinates_are_fractions_of_the_upright_image(self):
        exif = Image.Exif()
        exif[EXIF_ORIENTATION] = 6  # A rotation by 90 degrees.
        photo = support.encode(support.noise(30, 20, 3), exif=exif)
        (row,) = support.rows(tfext.load(support.tree({"a.jpg": photo, "a.txt": LABEL})))
        self.assertEqual(row["image"].shape, (20, 30, 3))
        self.assertWithin(row["boxes"], BOXES, 1e-4)

    def test_polygons(self):
        root = support.tree({"a.png": None, "a.txt": b"0 .1 .1 .5 .1 .5 .9 .1 .9", "b.png": None})
        first, second = support.rows(tfext.load(tfext.Yolo(root, masks=True)))
        self.assertWithin(first["boxes"], [[3, 2, 15, 18]], 1e-4)
        self.assertSame(first["masks"][0], np.pad(np.ones((16, 12)), [(2, 2), (3, 15)]))
        self.assertEqual(second["masks"].shape, (0, 20, 30))

    @parameterized.parameters((3, b".1 .2 2 .9 .2 1 0 0 0"), (2, b".1 .2 .9 .2 -1 -1"))
    def test_keypoints_swap_by_flip_idx(self, depth, points):
        settings = NAMES + f"kpt_shape: [3, {depth}]\n".encode()
        root = support.tree(
            {"data.yaml": settings, "a.png": None, "a.txt": LABEL[:-1] + b" " + points}
        )
        with self.assertFails("flip_pairs"):
            support.rows(tfext.load(root, preprocess="decode|flip_lr(1)"))
        (root / "data.yaml").write_bytes(settings + b"flip_idx: [1, 0, 2]")
        (row,) = support.rows(tfext.load(root, preprocess="decode|flip_lr(1)"))
        self.assertWithin(row["keypoints"][0, :2], [[3, 4, 4 - depth], [27, 4, 2]], 1e-4)
        self.assertEqual(row["keypoints"][0, 2, 2], 0)

    @parameterized.parameters(
        (
            {"labels/a.txt": LABEL + b"\n1 0.5 0.5 0.2"},
            "a.txt, line 3: after the class it has 3 numbers",
        ),
        ({"labels/a.txt": b"1 .5 .5 .2 .2 .93"}, "a.txt, line 1: after the class it has 5"),
        ({"labels/a.txt": b"cat .5 .5 .2 .2"}, "a.txt, line 1: could not convert"),
        ({"labels/a.txt": b"2 .5 .5 .2 .2"}, "a.txt, line 1: the class 2 is unknown"),
        ({"labels/a.txt": b"0 15 10 6 8"}, "a.txt, line 1: 15 is not a fraction"),
        ({"labels/a.txt": b"0 .5 nan .2 .2"}, "a.txt, line 1: nan is not a fraction"),
        ({"labels/b.txt": LABEL}, "b.txt, line 1: these labels match no image"),
        ({"images/a.jpg": None, "labels/a.txt": LABEL}, "several images have its name"),
        ({"label/a.txt": LABEL}, "no label files"),
        (
            {"data.yaml": b"train: elsewhere\ndownload: x.sh\n" + NAMES},
            "'elsewhere', which is not there",
        ),
        (
            {"data.yaml": b"names: !!python/object/apply:os.getcwd []"},
            "data.yaml: not plain YAML.*line 1",
        ),
        ({"data.yaml": b"train: [images, x/images]\n" + NAMES}, "not there"),
        (
            {"data.yaml": b"train: [images/a, gone/images/a]", "images/a/b.png": None},
            "both come to",
        ),
        ({"data.yaml": b"nc: 3\n" + NAMES}, "nc is 3, but there are 2 names"),
        ({"data.yaml": b"names: [[a], b]"}, "names must be a list"),
    )
    def test_errors(self, files, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Yolo(support.tree({"data.yaml": NAMES, "images/a.png": None} | files))

    def test_real_exports(self):
        splits = tfext.source(self.real("detection/yolo_roboflow/data.yaml"))
        self.assertEqual(
            load_fields(splits["val"], "boxes", "labels"), [[[[0, 0, 1, 2], [0, 0, 9, 1]], [0, 1]]]
        )
        self.assertLen(splits["train"], 2)
        darknet = tfext.source(self.real("detection/yolo_darknet"))
        self.assertEqual(
            load_fields(darknet, "boxes", "labels"), [[[[0, 2, 4, 4], [3, 3, 5, 6]], [2, 4]]]
        )
        self.assertLen(darknet.class_names, 10)
        self.assertLen(tfext.source(self.real("awkward/folder_yolo_labels")), 1)


class VocTest(support.TestCase):
    @parameterized.parameters(("{}/a.png", "{}/a.xml"), ("images/{}/a.png", "Annotations/{}/a.XML"))
    def test_splits_have_the_same_labels(self, image_path, xml_path):
        xml_by_split = {
            "train": voc_xml("dog", extra_tags="<difficult>1</difficult>"),
            "valid": voc_xml("cat", "dog"),
        }
        files = {}
        for split, content in xml_by_split.items():
            files |= {image_path.format(split): None, xml_path.format(split): content}
        root = support.tree(files)
        train, valid = tfext.source(root).values()
        self.assertEqual(load_fields(train, "boxes", "labels"), [[BOXES, [1]]])
        self.assertEqual(valid.column("labels").tolist(), [[0, 1]])
        (row,) = support.rows(
            tfext.load(root, "train", preprocess="decode|drop_objects('difficult')")
        )
        self.assertEmpty(row["boxes"])

    def test_cvats_label_map_and_images_without_a_file(self):
        names = b"# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncat:4,5,6::\n"
        files = {
            "labelmap.txt": names,
            "Annotations/a.xml": voc_xml("cat"),
            "ImageSets/Main/default.txt": b"a\nb\n",
        }
        root = support.tree(files | {"JPEGImages/a.png": None, "JPEGImages/b.png": None})
        with self.assertRaisesRegex(ValueError, "b.png: it has no annotations"):
            tfext.Voc(root)
        self.assertEqual(load_fields(tfext.Voc(root, unpaired="keep"), "labels"), [[[2]], [[]]])
        self.assertEqual(
            tfext.Voc(root, class_names=["cat"], unpaired="drop").column("labels").tolist(), [[0]]
        )

    @parameterized.parameters(
        (
            {"a.xml": voc_xml("cat", "cow"), "classes.txt": b"cat"},
            "a.xml, line 3: the class 'cow' is unknown",
        ),
        (
            {"a.xml": voc_xml("cat", box="1 2 x 4")},
            "a.xml, line 2: its bndbox/xmax must be a number",
        ),
        ({"a.xml": voc_xml("cat", box="9 2 3 4")}, "a.xml, line 2: its box ends before"),
        ({"a.xml": voc_xml("cat", box=".1 .2 .3 .4")}, "a.xml, line 2: .*fractions"),
        ({"a.xml": voc_xml("cat")[:-3]}, "a.xml: not plain, well-formed XML.*line 2"),
        ({"a.xml": b'<!DOCTYPE a [<!ENTITY e "x">]>' + voc_xml("&e;")}, "a.xml: not plain.*Entit"),
        ({"a.xml": voc_xml(), "b.xml": voc_xml()}, "b.xml: it matches no image"),
    )
    def test_errors(self, files, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Voc(support.tree({"a.png": None} | files))

    def test_real_trees(self):
        splits = tfext.source(self.real("detection/voc_datumaro"))
        self.assertEqual(
            load_fields(splits["train"], "boxes", "labels"),
            [[[[1, 2, 3, 4], [4, 5, 6, 7]], [0, 1]]],
        )
        self.assertEqual(
            (splits["test"].class_names, load_fields(splits["test"], "boxes")),
            (["cat", "person"], [[[]]]),
        )
        converted = tfext.source(self.real("detection/voc_labelme"))
        self.assertEqual(
            load_fields(converted, "boxes", "labels")[0],
            [[[191, 107.369, 313, 329.369], [365, 83, 500, 333]], [15, 15]],
        )


class LabelMeTest(support.TestCase):
    def test_shapes_groups_and_an_embedded_image(self):
        pixels = support.noise(20, 30, 3)
        embedded = base64.b64encode(support.encode(pixels, "PNG")).decode()
        shapes = [
            ("dog", "rectangle", [[18, 14], [12, 6]], 0),
            ("cat", "circle", [[5, 5], [5, 9]], 0),
            ("dog", "polygon", [[20, 0], [24, 0], [24, 2], [20, 2]], 0),
        ]
        with_image = labelme_json(*shapes, imageData=embedded, imagePath="gone.png")
        root = support.tree(
            {
                "train/b.json": with_image.replace(b"/", b"\\/"),  # JSON may escape slashes.
                "train/x.json": labelme_json(imagePath="..\\train\\a.png"),
                "train/a.png": None,
                "train/other.json": b"[1]",
                "val/a.png": None,
                "val/a.json": labelme_json(("ant", *shapes[0][1:])),
            }
        )
        source = tfext.LabelMe(root / "train", masks=True)
        without_objects, row = support.rows(tfext.load(source))
        self.assertSame(row["image"], pixels)
        self.assertSame(row["labels"], np.int64([2, 1]))
        self.assertSame(without_objects["labels"], np.int64([]))
        self.assertWithin(row["boxes"], [[12, 0, 24, 14], [1, 1, 9, 9]], 1e-5)
        self.assertWithin(row["masks"].sum(axis=(1, 2)), [56, 16 * np.pi], 2)
        self.assertEqual(tfext.source(root, "val").class_names, source.class_names)

    @parameterized.parameters(
        (
            labelme_json(("cat", "point", [[1, 2]])),
            "a.json, shape 1: a point is no outline.*ignore='point'",
        ),
        (
            labelme_json(("cat", "polygon", [1, 2, 3])),
            "a.json: .*shape 1 needs a label, and points",
        ),
        (labelme_json()[:-2], "a.json: .*line 1"),
    )
    def test_errors(self, content, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.LabelMe(support.tree({"a.png": None, "a.json": content}))

    def test_real_files_against_pillows_polygons(self):
        folder = self.real("detection/labelme")
        source = tfext.LabelMe(folder, masks=True)
        self.assertEqual(
            source.class_names, ["bottle", "bus", "car", "chair", "person", "sofa", "__ignore__"]
        )
        rows = support.rows(tfext.load(source))
        self.assertEqual([row["is_crowd"].tolist().index(True) for row in rows[:2]], [3, 5])
        self.assertEqual([len(row["boxes"]) for row in rows], [4, 7, 3])
        for row, path in zip(rows, sorted(folder.glob("*.json"))):
            drawn = Image.new("1", row["image"].shape[1::-1])
            for shape in json.loads(path.read_text())["shapes"]:
                ImageDraw.Draw(drawn).polygon([tuple(point) for point in shape["points"]], 1)
            self.assertLess(np.mean(row["masks"].any(axis=0) != np.asarray(drawn)), 0.012)


class AcrossFormatsTest(support.TestCase):
    def test_contiguous_labels_lead_back_to_cocos_ids(self):
        files = self.real("coco50/instances.json"), self.real("coco50/images")
        with_ids = tfext.Coco(*files)
        contiguous = tfext.Coco(*files, contiguous=True)
        self.assertEqual(contiguous.class_names, [name for name in with_ids.class_names if name])
        labels = np.concatenate(contiguous.column("labels"))
        category_ids = np.concatenate(with_ids.column("labels"))
        self.assertSame(np.take(contiguous.category_ids, labels), category_ids)

    @support.slow
    def test_check_and_show_take_a_yolo_folder(self):
        files = {
            "images/a.png": None,
            "labels/a.txt": LABEL,
            "images/b.png": b"?",
            "labels/c.txt": LABEL,
        }
        root = support.tree(files)
        output, code = support.run_command("check", root)
        self.assertRegex(output, r"(?s)c.txt, line 1: these labels.*b.png: .*2 records, 2 problems")
        self.assertEqual(code, 1)
        for name in ("images/b.png", "labels/c.txt"):
            (root / name).unlink()

        def show(spec):
            sheet = support.folder() / "sheet.png"
            _, code = support.run_command("show", root, f"--preprocess={spec}", f"--output={sheet}")
            self.assertIsNone(code)
            return np.asarray(Image.open(sheet))

        self.assertSame(
            show("decode|mosaic(64)"),
            show("decode|mosaic(64)|convert_boxes('cxcywh', True)|pad_objects(9)"),
        )


if __name__ == "__main__":
    support.main()
