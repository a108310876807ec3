"""YOLO, VOC and LabelMe, as their tools write them."""

import base64
import json

import numpy as np
from absl.testing import parameterized
from PIL import Image, ImageDraw

import tfext
from tests import support

ROW, BOX = b"1 0.5 0.5 0.2 0.4\n", [[12, 6, 18, 14]]  # In an image that is 30 wide and 20 high.
NAMES = b"names: [cat, dog]\n"


def read(source, *keys):
    rows = support.rows(tfext.load(source))
    return [[np.round(row[key].astype(float), 3).tolist() for key in keys] for row in rows]


def xml(*names, box="12 6 18 14", more=""):
    sides = "".join(
        f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box.split())
    )
    objects = "".join(
        f"\n<object><name>{n}</name>{more}<bndbox>{sides}</bndbox></object>" for n in names
    )
    size = "<size><width>30</width><height>20</height></size>"
    return f"<annotation><filename>old.png</filename>{size}{objects}</annotation>".encode()


def labelme(*shapes, **more):
    keys = "label", "shape_type", "points", "group_id"
    made = {
        "shapes": [dict(zip(keys, each)) for each in shapes],
        "imageHeight": 20,
        "imageWidth": 30,
    }
    return json.dumps(made | {"imagePath": "a.png", "imageData": None} | more).encode()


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
    def test_trees(self, files, picture, labels):
        for split, row in [
            ("train", ROW),
            ("val", b"\xef\xbb\xbf\r\n0.0\t.5 .5  .2 4e-1 \r\n\r\n"),
        ]:
            files = files | {picture.format(split): None, labels.format(split): row}
        root = support.tree(files)
        train, val = tfext.source(root).values()
        self.assertEqual(train.class_names, ["cat", "dog"])
        self.assertEqual(read(train, "boxes", "labels", "area"), [[BOX, [1], [48]]])
        self.assertEqual(tfext.Yolo(root, "validation").column("labels").tolist(), [[0]])
        self.assertEqual(val.column("file_name").tolist(), [picture.format("val").encode()])
        with self.assertRaisesRegex(ValueError, "several splits"):
            tfext.Yolo(root)

    def test_background_names_and_a_changed_label(self):
        settings = b"train: images\nnames: [no, 010]\ndownload: |\n  raise SystemExit"
        root = support.tree(
            {"x.yml": settings, "images/a.png": None, "images/b.png": None, "labels/a.txt": ROW}
        )
        source = tfext.source(root / "x.yml")
        self.assertEqual(source.class_names, ["no", "010"])
        self.assertEqual(read(source, "boxes"), [[BOX], [[]]])
        (root / "labels/a.txt").write_bytes(ROW * 2)
        self.assertEqual(tfext.Yolo(root).column("labels")[0].tolist(), [1, 1])
        with self.assertRaisesRegex(ValueError, "tfext.Yolo reads"):
            tfext.Folder(root)

    def test_a_picture_that_is_listed_twice_comes_twice(self):
        files = {"data.yaml": b"train: t.txt", "t.txt": b"a.png\n./a.png", "a.png": None}
        source = tfext.Yolo(support.tree(files | {"a.txt": ROW}))
        self.assertEqual(source.column("labels").tolist(), [[1], [1]])

    def test_a_lone_folder_that_sounds_like_a_split_hides_no_other(self):
        for note, content in [("txt", ROW), ("xml", xml("cat"))]:
            places = "day/a", "test_site/a"
            files = {f"{p}.png": None for p in places} | {f"{p}.{note}": content for p in places}
            self.assertLen(tfext.source(support.tree(files)), 2)

    def test_shares_are_of_the_upright_picture(self):
        photo = support.encode(
            support.noise(30, 20, 3),
            exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0",
        )
        (row,) = support.rows(tfext.load(support.tree({"a.jpg": photo, "a.txt": ROW})))
        self.assertEqual(row["image"].shape, (20, 30, 3))
        self.assertWithin(row["boxes"], BOX, 1e-4)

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
            {"data.yaml": settings, "a.png": None, "a.txt": ROW[:-1] + b" " + points}
        )
        with self.assertFails("flip_pairs"):
            support.rows(tfext.load(root, preprocess="decode|flip_lr(1)"))
        (root / "data.yaml").write_bytes(settings + b"flip_idx: [1, 0, 2]")
        (row,) = support.rows(tfext.load(root, preprocess="decode|flip_lr(1)"))
        self.assertWithin(row["keypoints"][0, :2], [[3, 4, 4 - depth], [27, 4, 2]], 1e-4)
        self.assertEqual(row["keypoints"][0, 2, 2], 0)

    @parameterized.parameters(
        (
            {"labels/a.txt": ROW + b"\n1 0.5 0.5 0.2"},
            "a.txt, line 3: after the class it has 3 numbers",
        ),
        ({"labels/a.txt": b"1 .5 .5 .2 .2 .93"}, "a.txt, line 1: after the class it has 5"),
        ({"labels/a.txt": b"cat .5 .5 .2 .2"}, "a.txt, line 1: could not convert"),
        ({"labels/a.txt": b"2 .5 .5 .2 .2"}, "a.txt, line 1: the class 2 is unknown"),
        ({"labels/a.txt": b"0 15 10 6 8"}, "a.txt, line 1: 15 is no share"),
        ({"labels/a.txt": b"0 .5 nan .2 .2"}, "a.txt, line 1: nan is no share"),
        ({"labels/b.txt": ROW}, "b.txt, line 1: these labels match no image"),
        ({"images/a.jpg": None, "labels/a.txt": ROW}, "several images have its name"),
        ({"label/a.txt": ROW}, "no label files"),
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
            read(splits["val"], "boxes", "labels"), [[[[0, 0, 1, 2], [0, 0, 9, 1]], [0, 1]]]
        )
        self.assertLen(splits["train"], 2)
        darknet = tfext.source(self.real("detection/yolo_darknet"))
        self.assertEqual(read(darknet, "boxes", "labels"), [[[[0, 2, 4, 4], [3, 3, 5, 6]], [2, 4]]])
        self.assertLen(darknet.class_names, 10)
        self.assertLen(tfext.source(self.real("awkward/folder_yolo_labels")), 1)


class VocTest(support.TestCase):
    @parameterized.parameters(("{}/a.png", "{}/a.xml"), ("images/{}/a.png", "Annotations/{}/a.XML"))
    def test_splits_have_the_same_labels(self, picture, note):
        contents = {
            "train": xml("dog", more="<difficult>1</difficult>"),
            "valid": xml("cat", "dog"),
        }
        files = {picture.format(s): None for s in contents} | {
            note.format(s): x for s, x in contents.items()
        }
        train, valid = tfext.source(root := support.tree(files)).values()
        self.assertEqual(read(train, "boxes", "labels"), [[BOX, [1]]])
        self.assertEqual(valid.column("labels").tolist(), [[0, 1]])
        (row,) = support.rows(
            tfext.load(root, "train", preprocess="decode|drop_objects('difficult')")
        )
        self.assertEmpty(row["boxes"])

    def test_cvats_label_map_and_pictures_without_a_file(self):
        names = b"# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncat:4,5,6::\n"
        files = {
            "labelmap.txt": names,
            "Annotations/a.xml": xml("cat"),
            "ImageSets/Main/default.txt": b"a\nb\n",
        }
        root = support.tree(files | {"JPEGImages/a.png": None, "JPEGImages/b.png": None})
        with self.assertRaisesRegex(ValueError, "b.png: it has no annotations"):
            tfext.Voc(root)
        self.assertEqual(read(tfext.Voc(root, unpaired="keep"), "labels"), [[[2]], [[]]])
        self.assertEqual(
            tfext.Voc(root, class_names=["cat"], unpaired="drop").column("labels").tolist(), [[0]]
        )

    @parameterized.parameters(
        (
            {"a.xml": xml("cat", "cow"), "classes.txt": b"cat"},
            "a.xml, line 3: the class 'cow' is unknown",
        ),
        ({"a.xml": xml("cat", box="1 2 x 4")}, "a.xml, line 2: its bndbox/xmax must be a number"),
        ({"a.xml": xml("cat", box="9 2 3 4")}, "a.xml, line 2: its box ends before"),
        ({"a.xml": xml("cat", box=".1 .2 .3 .4")}, "a.xml, line 2: .*shares"),
        ({"a.xml": xml("cat")[:-3]}, "a.xml: not plain, well-formed XML.*line 2"),
        ({"a.xml": b'<!DOCTYPE a [<!ENTITY e "x">]>' + xml("&e;")}, "a.xml: not plain.*Entit"),
        ({"a.xml": xml(), "b.xml": xml()}, "b.xml: it matches no image"),
    )
    def test_errors(self, files, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Voc(support.tree({"a.png": None} | files))

    def test_real_trees(self):
        splits = tfext.source(self.real("detection/voc_datumaro"))
        self.assertEqual(
            read(splits["train"], "boxes", "labels"), [[[[1, 2, 3, 4], [4, 5, 6, 7]], [0, 1]]]
        )
        self.assertEqual(
            (splits["test"].class_names, read(splits["test"], "boxes")), (["cat", "person"], [[[]]])
        )
        converted = tfext.source(self.real("detection/voc_labelme"))
        self.assertEqual(
            read(converted, "boxes", "labels")[0],
            [[[191, 107.369, 313, 329.369], [365, 83, 500, 333]], [15, 15]],
        )


class LabelMeTest(support.TestCase):
    def test_shapes_groups_and_an_embedded_picture(self):
        pixels = support.noise(20, 30, 3)
        embedded = base64.b64encode(support.encode(pixels, "PNG")).decode()
        shapes = [
            ("dog", "rectangle", [[18, 14], [12, 6]], 0),
            ("cat", "circle", [[5, 5], [5, 9]], 0),
            ("dog", "polygon", [[20, 0], [24, 0], [24, 2], [20, 2]], 0),
        ]
        files = {
            "train/b.json": labelme(*shapes, imageData=embedded, imagePath="gone.png").replace(
                b"/", b"\\/"
            )
        }
        files |= {
            "train/x.json": labelme(imagePath="..\\train\\a.png"),
            "train/a.png": None,
            "train/other.json": b"[1]",
        }
        root = support.tree(
            files | {"val/a.png": None, "val/a.json": labelme(("ant", *shapes[0][1:]))}
        )
        source = tfext.LabelMe(root / "train", masks=True)
        plain, row = support.rows(tfext.load(source))
        self.assertSame(
            (row["image"], row["labels"], plain["labels"]), (pixels, np.int64([2, 1]), np.int64([]))
        )
        self.assertWithin(row["boxes"], [[12, 0, 24, 14], [1, 1, 9, 9]], 1e-5)
        self.assertWithin(row["masks"].sum(axis=(1, 2)), [56, 16 * np.pi], 2)
        self.assertEqual(tfext.source(root, "val").class_names, source.class_names)

    @parameterized.parameters(
        (
            labelme(("cat", "point", [[1, 2]])),
            "a.json, shape 1: a point is no outline.*ignore='point'",
        ),
        (labelme(("cat", "polygon", [1, 2, 3])), "a.json: .*shape 1 needs a label, and points"),
        (labelme()[:-2], "a.json: .*line 1"),
    )
    def test_errors(self, content, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.LabelMe(support.tree({"a.png": None, "a.json": content}))

    def test_real_files_against_pillows_polygons(self):
        source = tfext.LabelMe(folder := self.real("detection/labelme"), masks=True)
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


class TogetherTest(support.TestCase):
    def test_contiguous_labels_lead_back_to_cocos_ids(self):
        files = self.real("coco50/instances.json"), self.real("coco50/images")
        plain, counted = tfext.Coco(*files), tfext.Coco(*files, contiguous=True)
        self.assertEqual(counted.class_names, list(filter(None, plain.class_names)))
        labels = [np.concatenate(each.column("labels")) for each in (counted, plain)]
        self.assertSame(np.take(counted.category_ids, labels[0]), labels[1])

    def test_the_commands_take_their_paths(self):
        files = {
            "images/a.png": None,
            "labels/a.txt": ROW,
            "images/b.png": b"?",
            "labels/c.txt": ROW,
        }
        output, code = support.run_command("check", root := support.tree(files))
        self.assertRegex(output, r"(?s)c.txt, line 1: these labels.*b.png: .*2 records, 2 problems")
        self.assertEqual(code, 1)
        for name in ("images/b.png", "labels/c.txt"):
            (root / name).unlink()
        sheets = [support.folder() / "sheet.png" for _ in range(2)]
        for sheet, end in zip(sheets, ("", "|convert_boxes('cxcywh', True)|pad_objects(9)")):
            flags = f"--preprocess=decode|mosaic(64){end}", f"--output={sheet}"
            self.assertIsNone(support.run_command("show", root, *flags)[1])
        self.assertSame(*(np.asarray(Image.open(sheet)) for sheet in sheets))


if __name__ == "__main__":
    support.main()
