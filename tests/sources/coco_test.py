"""COCO files as other tools write them."""

import json

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.sources.detection import skeletons

SQUARE = [2, 3, 12, 3, 12, 11, 2, 11]
NOTE = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [2, 3, 10, 8]}


def coco(notes=({},), image=(), categories=({"name": "cat"},), picture=None, **options):
    def present(entry):
        return {key: value for key, value in entry.items() if value is not ...}

    content = {
        "images": [
            present({"id": 1, "file_name": "a/1.jpg", "height": 20, "width": 30} | dict(image))
        ],
        "annotations": [present(NOTE | note) for note in notes],
        "categories": [{"id": n + 1} | each for n, each in enumerate(categories)],
    }
    root = support.tree({"a.json": json.dumps(content).encode(), "a/1.jpg": picture})
    return tfext.Coco(root / "a.json", root, **options)


def only(source, spec="decode"):
    (row,) = support.rows(tfext.load(source, preprocess=spec))
    return row


def turned_photo():
    """White within NOTE's box as it is stored, and shown a quarter turn on."""
    pixels, exif = np.zeros((20, 30, 3), np.uint8), Image.Exif()
    pixels[3:11, 2:12], exif[274] = 255, 6
    return support.encode(pixels, exif=exif, quality=95)


class FormsTest(support.TestCase):
    @parameterized.parameters(
        ({}, {"file_name": "a\\1.jpg"}),
        ({}, {"file_name": ..., "coco_url": "http://example.invalid/a/1.jpg"}),
        ({"category_id": 1.0, "image_id": "1", "iscrowd": "0"}, {"height": 20.0}),
        ({"category_id": "1", "bbox": ...}, {"height": None, "width": ...}),
        ({"bbox": [0, 0, 0, 0], "segmentation": SQUARE}, {}),
        (
            {"bbox": [], "segmentation": {"size": [20, 30], "counts": [43, *[8, 12] * 9, 8, 369]}},
            {},
        ),
    )
    def test_the_same_object(self, note, image):
        row = only(coco([{"segmentation": [SQUARE]} | note], image, masks=True))
        self.assertEqual(
            [row["boxes"][0].tolist(), support.bounds(row["masks"][0])], [[2, 3, 12, 11]] * 2
        )
        self.assertEqual((row["labels"][0], row["is_crowd"][0], row["area"][0]), (1, False, 80))

    def test_other_fields_stay_with_their_boxes(self):
        notes = [
            {"caption": "gone", "track_id": 4, "bbox": [0, 0, 2, 2]},
            {"caption": "a", "track_id": 5, "area": 9},
        ]
        row = only(coco(notes), "decode|central_crop(16)")
        self.assertEqual(
            [row[key].tolist() for key in ("text", "track_id", "area")], [[b"a"], [5], [9]]
        )

    @parameterized.parameters(
        ({"bbox": [1, float("nan"), 2, 2]}, "holds a NaN"),
        ({"bbox": [1, 2, 3]}, "shape"),
        ({"bbox": ...}, "lacks a 'bbox'"),
        ({"category_id": 10**9}, "below 1,048,576"),
        ({"keypoints": [1, 2]}, "reshape"),
    )
    def test_an_error_names_the_annotation(self, note, message):
        with self.assertRaisesRegex(
            ValueError, f"a.json: .*annotation 7 of the image 1.*{message}"
        ):
            coco([note])

    def test_a_mix_joins_categories_by_name(self):
        other = coco(categories=[{"name": "dog"}, {"name": "cat"}])
        mix = tfext.Mix([coco(), other], keys=["image", "boxes", "labels"])
        names = [mix.class_names[row["labels"][0]] for row in support.rows(tfext.load(mix))]
        self.assertEqual(names, ["cat", "dog"])


class FramesTest(support.TestCase):
    @parameterized.product(native=[True, False], stored=[True, False])
    def test_boxes_lie_on_their_objects(self, native, stored):
        upright = {} if stored else {"height": 30, "width": 20}
        source = coco([{} if stored else {"bbox": [9, 2, 8, 10]}], upright, picture=turned_photo())
        row = only(source, tfext.pipeline("decode|flip_lr(1)", native=native))
        self.assertEqual(row["boxes"][0].tolist(), support.bounds(row["image"][..., 0] > 127))

    def test_a_picture_of_another_size(self):
        with self.assertFails("1.jpg: its image is 20x30, but was annotated at 40x60"):
            only(coco(image={"height": 40, "width": 60}))


class KeypointsTest(support.TestCase):
    @parameterized.parameters(
        ("Nose Left_Eye Right_Eye", ((1, 2),)),
        ("RShoulder neck LShoulder", ((2, 0),)),
        ("L_F_Paw R_F_Paw tail leftEar rightEar", ((0, 1), (3, 4))),
        ("top-left top-right wheel.l wheel.r", ((0, 1), (2, 3))),
        ("head fin tail", ()),
        ("1 2 3", None),
        ("kp0 kp1", None),
        ("nose left_eye other_eye", None),
        ("", None),
    )
    def test_sides_as_people_spell_them(self, names, pairs):
        self.assertEqual(skeletons.flip_pairs(names.split()), pairs)

    def test_each_category_has_its_own_pairs(self):
        names = [["nose", "L_eye", "R_eye"], ["head", "fin", "tail", "unmarked"]]
        points = [3, 4, 2, 5, 6, 2, 7, 8, 2]
        notes = [{"keypoints": points, "bbox": ...}, {"keypoints": points, "category_id": 2}]
        source = coco(notes, categories=[{"keypoints": each} for each in names])
        expected = [[[27, 4], [23, 8], [25, 6]], [[27, 4], [25, 6], [23, 8]]]
        for spec in ("decode|flip_lr(1)", "decode|pad_objects(3)|flip_lr(1)"):
            self.assertEqual(only(source, spec)["keypoints"][:2, :3, :2].tolist(), expected)
        self.assertEqual(only(source)["boxes"][0].tolist(), [3, 4, 7, 8])

    @support.slow
    def test_unknown_pairs_refuse_a_mirror_also_once_stored(self):
        notes, spec = [{"keypoints": [3, 4, 2, 5, 6, 2]}], "decode|flip_lr(1)"
        self.assertLen(only(coco(notes), "decode|rot90(1)")["keypoints"], 1)
        with self.assertFails("a mirror swaps. Give flip_pairs="):
            only(coco(notes), spec)
        for pairs in ([(0, 1)], {"cat": [(0, 1)]}):
            self.assertEqual(only(coco(notes, flip_pairs=pairs), spec)["keypoints"][0, 0, 0], 25)

        source, out = (
            coco(notes, categories=[{"name": "cat", "keypoints": ["l", "r"]}]),
            support.folder(),
        )
        folder = repr(source).split()[1].removesuffix("/a.json>")
        self.assertIsNone(support.run_command("preprocess", folder, f"--output_dir={out}")[1])
        self.assertSame(only(tfext.source(out), spec), only(source, spec))


class LinksTest(support.TestCase):
    def test_an_override_keeps_them(self):
        roles = {"boxes": tfext.roles.Boxes("xyxy", min_size=4)}
        row = only(
            coco([{}, {"bbox": [1, 1, 3, 3]}]), tfext.pipeline("decode|flip_lr", roles=roles)
        )
        self.assertEqual([len(row[key]) for key in ("boxes", "labels", "is_crowd")], [1, 1, 1])

    def test_padding_never_cuts_unasked_and_outlasts_geometry(self):
        source = coco([{"bbox": [0, 0, 2, 2]}, {"category_id": 2}])
        with self.assertFails("there are 2 objects.*cut=True"):
            only(source, "decode|pad_objects(1)")
        self.assertLen(only(source, "decode|pad_objects(1, cut=True)")["labels"], 1)
        row = only(source, "decode|pad_objects(3, fill=-1)|central_crop(16)")
        self.assertEqual(row["labels"].tolist(), [2, -1, -1])
        self.assertEqual(row["objects_valid"].tolist(), [True, False, False])
        self.assertEqual(row["boxes"].tolist(), [[0, 1, 5, 9], [0] * 4, [0] * 4])


if __name__ == "__main__":
    support.main()
