"""COCO files in the variants that other tools write, and the fields that they give."""

import json

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.sources.detection import skeletons

SQUARE = [2, 3, 12, 3, 12, 11, 2, 11]  # The outline of ANNOTATION's box.
ANNOTATION = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [2, 3, 10, 8]}
IMAGE = {"id": 1, "file_name": "a/1.jpg", "height": 20, "width": 30}
ABSENT = object()  # As a value, it takes its key out of the file.
EXIF_ORIENTATION = 274


def coco(annotations=({},), image=(), categories=({"name": "cat"},), image_bytes=None, **options):
    """Returns a source of one image. The dicts are changes to ANNOTATION and IMAGE."""

    def without_absent(entry):
        return {key: value for key, value in entry.items() if value is not ABSENT}

    content = {
        "images": [without_absent(IMAGE | dict(image))],
        "annotations": [without_absent(ANNOTATION | changes) for changes in annotations],
        "categories": [
            {"id": number} | category for number, category in enumerate(categories, start=1)
        ],
    }
    root = support.tree({"a.json": json.dumps(content).encode(), "a/1.jpg": image_bytes})
    return tfext.Coco(root / "a.json", root, **options)


def load_one(source, spec="decode"):
    """Returns the source's only example."""
    (row,) = support.rows(tfext.load(source, preprocess=spec))
    return row


def rotated_jpeg():
    """Returns a JPEG that is white in ANNOTATION's box as stored, and that EXIF rotates by 90."""
    pixels = np.zeros((20, 30, 3), np.uint8)
    pixels[3:11, 2:12] = 255
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    return support.encode(pixels, exif=exif, quality=95)


class FileVariantsTest(support.TestCase):
    @parameterized.parameters(
        ({}, {"file_name": "a\\1.jpg"}),
        ({}, {"file_name": ABSENT, "coco_url": "http://example.invalid/a/1.jpg"}),
        ({"category_id": 1.0, "image_id": "1", "iscrowd": "0"}, {"height": 20.0}),
        ({"category_id": "1", "bbox": ABSENT}, {"height": None, "width": ABSENT}),
        ({"bbox": [0, 0, 0, 0], "segmentation": SQUARE}, {}),
        (
            {"bbox": [], "segmentation": {"size": [20, 30], "counts": [43, *[8, 12] * 9, 8, 369]}},
            {},
        ),
    )
    def test_every_spelling_gives_the_same_object(self, annotation, image):
        row = load_one(coco([{"segmentation": [SQUARE]} | annotation], image, masks=True))
        self.assertEqual(row["boxes"][0].tolist(), [2, 3, 12, 11])
        self.assertEqual(support.bounds(row["masks"][0]), [2, 3, 12, 11])
        self.assertEqual((row["labels"][0], row["is_crowd"][0], row["area"][0]), (1, False, 80))

    def test_other_fields_stay_with_their_boxes(self):
        annotations = [
            {"caption": "gone", "track_id": 4, "bbox": [0, 0, 2, 2]},
            {"caption": "a", "track_id": 5, "area": 9},
        ]
        row = load_one(coco(annotations), "decode|central_crop(16)")
        self.assertEqual(
            [row[key].tolist() for key in ("text", "track_id", "area")], [[b"a"], [5], [9]]
        )

    @parameterized.parameters(
        ({"bbox": [1, float("nan"), 2, 2]}, "holds a NaN"),
        ({"bbox": [1, 2, 3]}, "shape"),
        ({"bbox": ABSENT}, "lacks a 'bbox'"),
        ({"category_id": 10**9}, "below 1,048,576"),
        ({"keypoints": [1, 2]}, "reshape"),
    )
    def test_an_error_names_the_annotation(self, annotation, message):
        with self.assertRaisesRegex(
            ValueError, f"a.json: .*annotation 7 of the image 1.*{message}"
        ):
            coco([annotation])

    def test_a_mix_joins_categories_by_name(self):
        other = coco(categories=[{"name": "dog"}, {"name": "cat"}])
        mix = tfext.Mix([coco(), other], keys=["image", "boxes", "labels"])
        names = [mix.class_names[row["labels"][0]] for row in support.rows(tfext.load(mix))]
        self.assertEqual(names, ["cat", "dog"])


class ImageSizeTest(support.TestCase):
    @parameterized.product(native=[True, False], annotated_as_stored=[True, False])
    def test_boxes_match_the_pixels_of_a_rotated_jpeg(self, native, annotated_as_stored):
        if annotated_as_stored:
            source = coco(image_bytes=rotated_jpeg())
        else:
            upright_size = {"height": 30, "width": 20}
            source = coco([{"bbox": [9, 2, 8, 10]}], upright_size, image_bytes=rotated_jpeg())
        row = load_one(source, tfext.pipeline("decode|flip_lr(1)", native=native))
        self.assertEqual(row["boxes"][0].tolist(), support.bounds(row["image"][..., 0] > 127))

    def test_an_image_of_another_size_is_an_error(self):
        with self.assertFails("1.jpg: its image is 20x30, but was annotated at 40x60"):
            load_one(coco(image={"height": 40, "width": 60}))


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
    def test_flip_pairs_are_inferred_from_names(self, names, pairs):
        self.assertEqual(skeletons.flip_pairs(names.split()), pairs)

    def test_each_category_has_its_own_pairs(self):
        skeleton_names = [["nose", "L_eye", "R_eye"], ["head", "fin", "tail", "unmarked"]]
        points = [3, 4, 2, 5, 6, 2, 7, 8, 2]
        annotations = [
            {"keypoints": points, "bbox": ABSENT},
            {"keypoints": points, "category_id": 2},
        ]
        source = coco(
            annotations, categories=[{"keypoints": skeleton} for skeleton in skeleton_names]
        )
        expected = [[[27, 4], [23, 8], [25, 6]], [[27, 4], [25, 6], [23, 8]]]
        for spec in ("decode|flip_lr(1)", "decode|pad_objects(3)|flip_lr(1)"):
            self.assertEqual(load_one(source, spec)["keypoints"][:2, :3, :2].tolist(), expected)
        self.assertEqual(load_one(source)["boxes"][0].tolist(), [3, 4, 7, 8])

    @support.slow
    def test_a_flip_needs_pairs_and_a_stored_copy_keeps_them(self):
        annotations = [{"keypoints": [3, 4, 2, 5, 6, 2]}]
        spec = "decode|flip_lr(1)"
        self.assertLen(load_one(coco(annotations), "decode|rot90(1)")["keypoints"], 1)
        with self.assertFails("a flip swaps. Give flip_pairs="):
            load_one(coco(annotations), spec)
        for pairs in ([(0, 1)], {"cat": [(0, 1)]}):
            self.assertEqual(
                load_one(coco(annotations, flip_pairs=pairs), spec)["keypoints"][0, 0, 0], 25
            )

        source = coco(annotations, categories=[{"name": "cat", "keypoints": ["l", "r"]}])
        folder = repr(source).split()[1].removesuffix("/a.json>")
        out = support.folder()
        _, exit_code = support.run_command("preprocess", folder, f"--output_dir={out}")
        self.assertIsNone(exit_code)
        self.assertSame(load_one(tfext.source(out), spec), load_one(source, spec))


class LinkedFieldsTest(support.TestCase):
    def test_a_role_override_keeps_the_links(self):
        roles = {"boxes": tfext.roles.Boxes("xyxy", min_size=4)}
        row = load_one(
            coco([{}, {"bbox": [1, 1, 3, 3]}]), tfext.pipeline("decode|flip_lr", roles=roles)
        )
        self.assertEqual([len(row[key]) for key in ("boxes", "labels", "is_crowd")], [1, 1, 1])

    def test_pad_objects_cuts_only_if_asked_and_survives_a_crop(self):
        source = coco([{"bbox": [0, 0, 2, 2]}, {"category_id": 2}])
        with self.assertFails("there are 2 objects.*cut=True"):
            load_one(source, "decode|pad_objects(1)")
        self.assertLen(load_one(source, "decode|pad_objects(1, cut=True)")["labels"], 1)
        row = load_one(source, "decode|pad_objects(3, fill=-1)|central_crop(16)")
        self.assertEqual(row["labels"].tolist(), [2, -1, -1])
        self.assertEqual(row["objects_valid"].tolist(), [True, False, False])
        self.assertEqual(row["boxes"].tolist(), [[0, 1, 5, 9], [0] * 4, [0] * 4])


if __name__ == "__main__":
    support.main()
