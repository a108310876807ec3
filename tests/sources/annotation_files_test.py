"""How annotation files of any format are paired, and that none is left out in silence."""

import contextlib

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.coco_test import coco
from tests.sources.detection_test import BOXES, LABEL, labelme_json, load_fields, voc_xml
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
