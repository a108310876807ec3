"""Boxes, keypoints, instance masks and clips follow every op."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.roles import Boxes, Image, Keypoints, Mask, Masks

IMAGE = support.noise(45, 70, 3)
BOXES = np.float32([[10, 5, 40, 30], [50, 20, 68, 44], [0, 0, 7, 9], [30, 12, 33, 14]])
# What the functions of torchvision 0.29's transforms.v2 make of them, with hard clamping.
TORCHVISION = {
    "resize((90, 35))": [
        [5.0, 10.0, 20.0, 60.0],
        [25.0, 40.0, 34.0, 88.0],
        [0.0, 0.0, 3.5, 18.0],
        [15.0, 24.0, 16.5, 28.0],
    ],
    "central_crop((25, 40))": [
        [0.0, 0.0, 25.0, 20.0],
        [35.0, 10.0, 40.0, 25.0],
        [0.0, 0.0, 0.0, 0.0],
        [15.0, 2.0, 18.0, 4.0],
    ],
    "pad_to(80, where='before')|flip_lr(1)": [
        [30.0, 40.0, 60.0, 65.0],
        [2.0, 55.0, 20.0, 79.0],
        [63.0, 35.0, 70.0, 44.0],
        [37.0, 47.0, 40.0, 49.0],
    ],
    "flip_ud(1)": [
        [10.0, 15.0, 40.0, 40.0],
        [50.0, 1.0, 68.0, 25.0],
        [0.0, 36.0, 7.0, 45.0],
        [30.0, 31.0, 33.0, 33.0],
    ],
    "rot90(1)": [
        [5.0, 30.0, 30.0, 60.0],
        [20.0, 2.0, 44.0, 20.0],
        [0.0, 63.0, 9.0, 70.0],
        [12.0, 37.0, 14.0, 40.0],
    ],
    "rotate(12)": [
        [6.908, 4.343, 41.45, 35.034],
        [49.152, 13.194, 70.0, 40.411],
        [0.0, 6.313, 4.805, 16.572],
        [27.926, 12.645, 31.276, 15.225],
    ],
    "affine(-20, 0.2, 0.8, 10)": [
        [27.16, 12.348, 59.867, 38.144],
        [51.544, 33.845, 70.0, 45.0],
        [28.172, 6.095, 37.09, 14.341],
        [48.694, 22.745, 51.761, 24.973],
    ],
}


def in_format(boxes, format, size=None):
    low, high = np.split(boxes / (size[::-1] * 2 if size else 1), 2, axis=1)
    parts = {
        "xyxy": (low, high),
        "xywh": (low, high - low),
        "yxyx": (low[:, ::-1], high[:, ::-1]),
        "cxcywh": ((low + high) / 2, high - low),
    }
    return np.float32(np.hstack(parts[format]))


def run(spec, roles, native=True, **example):
    return tfext.pipeline(spec, roles=roles, native=native)({"image": IMAGE, **example})


class BoxesTest(support.TestCase):
    @parameterized.parameters(list(TORCHVISION))
    def test_equals_torchvision_in_every_format(self, spec):
        expected = np.float32(TORCHVISION[spec])
        kept = np.all(expected[:, 2:] - expected[:, :2] >= 1, axis=1)
        for format, normalized in [
            ("xyxy", False),
            ("xywh", True),
            ("yxyx", True),
            ("cxcywh", False),
        ]:
            given = in_format(BOXES, format, normalized and (45, 70))
            result = run(
                spec, {"boxes": Boxes(format, normalized, ["id"])}, boxes=given, id=[0, 1, 2, 3]
            )
            size = normalized and tuple(result["image"].shape[:2])
            self.assertWithin(
                result["boxes"], in_format(expected[kept], format, size), 2e-3, format
            )
            self.assertSame(result["id"], np.flatnonzero(kept))

    @parameterized.parameters(
        "inception_crop(60, 30)|flip_lr|rot90((0, 3))|pad_to(70, where='random')",
        "scale_jitter(80, (0.7, 2))|random_crop(32)|flip_ud|pad_to(48, where='both')",
        "random_scale(1, 2, align_corners=True)|pad_to(160, 0, 'both')|affine((-30, 30), shear=5)",
    )
    def test_a_box_stays_the_bounds_of_its_mask(self, spec):
        masks = np.zeros((2, 45, 70), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, np.int32(BOXES)):
            mask[top:bottom, left:right] = 1
        roles = {"boxes": Boxes("xyxy", linked=["masks"], min_size=3), "masks": Masks()}
        pipeline, seen = tf.function(tfext.pipeline(spec, roles=roles)), 0
        for seed in range(20):
            given = {
                "image": IMAGE,
                "boxes": BOXES[:2],
                "masks": masks,
                "_seed": np.int64([seed, 0]),
            }
            result = pipeline(given)
            for box, mask in zip(result["boxes"], result["masks"], strict=True):
                self.assertWithin(box, support.bounds(mask), 1.8, seed)
                seen += 1
        self.assertGreater(seen, 15)

    @parameterized.parameters(True, False)
    def test_no_objects_at_all(self, native):
        roles = {"boxes": Boxes("xywh", linked=["masks", "points"]), "masks": Masks()}
        roles["points"] = Keypoints([(0, 1)])
        empty = {"boxes": [], "masks": np.zeros((0, 45, 70), bool), "points": np.zeros((0, 2, 3))}
        result = run("resize(9)|flip_lr|rotate(9)|pad_objects(2)", roles, native, **empty)
        shapes = {key: tuple(result[key].shape) for key in empty}
        self.assertEqual(shapes, {"boxes": (2, 4), "masks": (2, 9, 9), "points": (2, 2, 3)})
        self.assertSame(result["objects_valid"], np.array([False, False]))

    def test_pad_objects(self):
        roles = {"boxes": Boxes("xyxy", linked=["name"])}
        padded = run("pad_objects(5)", roles, boxes=BOXES, name=list("abcd"))
        self.assertEqual(padded["name"].numpy().tolist(), [b"a", b"b", b"c", b"d", b""])
        self.assertSame(padded["objects_valid"], np.arange(5) < 4)
        cut = run("pad_objects(3, cut=True)", roles, boxes=BOXES, name=list("abcd"))
        self.assertSame(cut["boxes"], BOXES[:3])

    def test_mistakes(self):
        with self.assertFails('"boxes" has 4 boxes, but "id" has 1 rows'):
            run("flip_lr", {"boxes": Boxes("xyxy", linked=["id"])}, boxes=BOXES, id=[0])
        with self.assertRaisesRegex(KeyError, '"lables" is declared, but absent'):
            run("flip_lr", {"boxes": Boxes("xyxy", linked=["lables"])}, boxes=BOXES)
        with self.assertRaisesRegex(ValueError, 'flip_lr: "boxes" is float32 .* last axis of 4'):
            run("flip_lr", {"boxes": Boxes("xyxy")}, boxes=BOXES[:, :3])


class KeypointsTest(support.TestCase):
    def test_a_mirror_swaps_and_a_crop_hides(self):
        roles, points = {"points": Keypoints([(0, 1)])}, [[[10, 5, 2], [30, 20, 1], [60, 40, 2]]]
        flipped = run("flip_lr(1)", roles, points=points)["points"]
        self.assertSame(flipped, np.array([[[40, 20, 1], [60, 5, 2], [10, 40, 2]]]))
        turned = run("flip_lr(1)|flip_ud(1)", roles, points=points)["points"]
        self.assertSame(turned, np.array([[[60, 40, 2], [40, 25, 1], [10, 5, 2]]]))
        cropped = run("central_crop((25, 30))|pad_to(99)", roles, points=points)["points"]
        self.assertSame(cropped[0, :, 2], np.array([0, 1, 0]))


@parameterized.parameters(True, False)
class ClipTest(support.TestCase):
    @support.slow
    def test_every_frame_gets_the_one_draw(self, native):
        frames = np.stack([support.noise(45, 70, 3, seed=seed) for seed in range(3)])
        spec = (
            "decode|inception_crop(20)|flip_lr|randaug(3, 5, 'timm')|value_range|random_erasing(1)"
        )
        pipeline, seed = tfext.pipeline(spec, batched=False, native=native), {"_seed": [3, 0]}
        each = [pipeline({"image": frame, "mask": frame[..., 0], **seed}) for frame in frames]
        encoded = {
            "image": [support.encode(frame, "PNG") for frame in frames],
            "mask": frames[..., 0],
            **seed,
        }
        for clip in (
            pipeline(encoded | {"image": frames}),
            support.traced(pipeline, encoded | {"mask": frames[..., :1]})(
                encoded | {"mask": frames[..., :1]}
            ),
        ):
            self.assertWithin(
                clip["image"],
                np.stack([frame["image"] for frame in each]),
                0 if native else 2 / 255,
            )
            self.assertSame(np.squeeze(clip["mask"]), np.stack([frame["mask"] for frame in each]))

    def test_frames_of_two_sizes(self, native):
        frames = [support.encode(IMAGE), support.encode(IMAGE[:9])]
        with self.assertFails("has frames of different sizes"):
            run("decode", {}, native, image=frames)


class MapsTest(support.TestCase):
    def test_remap_and_colours(self):
        mask = np.uint8([[0, 7, 8, 255]])
        self.assertSame(
            tfext.ops.Remap({7: 1, 8: 0})({"mask": mask})["mask"], np.array([[0, 1, 0, 255]])
        )
        self.assertSame(
            tfext.ops.Remap([5], -1)({"mask": mask})["mask"], np.array([[5, -1, -1, -1]])
        )
        colours, to_ids = (
            np.uint8([[[9, 0, 0], [0, 0, 9]]]),
            tfext.ops.ColorsToIds([(0, 0, 9), (9, 0, 0)]),
        )
        self.assertSame(to_ids({"mask": colours})["mask"], np.array([[[1], [0]]]))
        with self.assertFails(r"unlisted colour \(10, 1, 1\)"):
            to_ids({"mask": colours + 1})

    def test_a_class_balanced_crop_finds_the_border(self):
        mask = np.uint8(np.arange(70) > 35) * np.ones((45, 1), np.uint8)
        crop = tf.function(tfext.pipeline("class_balanced_crop(30, 0.75)"))
        shares = [
            crop({"image": IMAGE, "mask": mask, "_seed": np.int64([s, 0])})["mask"].numpy().mean()
            for s in range(30)
        ]
        # 15 of the 41 offsets are even enough, so ten tries all miss one time in a hundred.
        self.assertGreaterEqual(np.sum(np.abs(np.array(shares) - 0.5) <= 0.25), 28)

    def test_sizes(self):
        self.assertEqual(run("resize_small(90, max_size=100)", {})["image"].shape, (64, 100, 3))
        self.assertEqual(run("pad_to_multiple(32)", {})["image"].shape, (64, 96, 3))
        jitter = tfext.pipeline("decode|scale_jitter(640)|pad_to(640)|random_crop(640)|flip_lr")
        self.assertNotIn("\n2.", jitter.explain())

    def test_predictions_go_back_to_the_original(self):
        spec, mask = "resize_small(90)|central_crop((80, 120))|pad_to_multiple(32)", IMAGE[..., 0]
        result = run(spec, {"boxes": Boxes("xyxy")}, mask=mask, boxes=BOXES[:1])
        restored = tfext.to_original(result["mask"], spec, (45, 70), Mask(fill=7))
        self.assertSame(restored[3:42, 5:65], mask[3:42, 5:65])
        self.assertWithin(
            tfext.to_original(result["boxes"], spec, (45, 70), Boxes("xyxy")), BOXES[:1], 1e-4
        )
        logits = tfext.to_original(np.ones((24, 32, 5), np.float32), spec, (45, 70), Image())
        self.assertSame(logits[3:42, 5:65], np.ones((39, 60, 5)))
        with self.assertRaisesRegex(ValueError, "flip_lr is random"):
            tfext.to_original(mask, "flip_lr", (45, 70))


class UndeclaredTest(support.TestCase):
    def test_boxes_that_a_function_adds_are_not_left_behind(self):
        def parse(example):
            return {**example, "boxes": tf.constant([[0.0, 0, 2, 2]])}

        example = {"image": support.noise(8, 8, 3)}
        with self.assertRaisesRegex(ValueError, 'would leave "boxes" behind'):
            tfext.pipeline([parse, "flip_lr(1)"])(example)
        pp = tfext.pipeline([parse, "flip_lr(1)"], roles={"boxes": tfext.roles.Boxes("xyxy")})
        self.assertSame(pp(example)["boxes"], [[6, 0, 8, 2]])

    def test_a_session_takes_a_black_image_without_boxes(self):
        pp = tfext.pipeline("flip_lr(1)|value_range", roles={"boxes": tfext.roles.Boxes("xyxy")})
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            example = {"image": tf.zeros([8, 8, 3]), "boxes": tf.zeros([0, 4])}
            self.assertSame(session.run(pp(example))["image"], np.full((8, 8, 3), -1))


class OwnGeometryTest(support.TestCase):
    @parameterized.parameters(
        (lambda view: view.crop([4, 4], view.size), "24x32 at the offset 4x4 of 24x32"),
        (lambda view: view.crop([-4, 0], [8, 8]), "8x8 at the offset -4x0 of 24x32"),
        (lambda view: view.pad([8, 8], view.size), "24x32 at the offset 8x8 of 24x32"),
    )
    def test_a_crop_or_pad_must_fit(self, move, message):
        class Shift(tfext.ops.GeometricOp):
            def move(self, view, context):
                return move(view)

        pp = tfext.pipeline(["decode", Shift()])
        example = {"image": support.encode(support.noise(24, 32, 3))}
        with self.assertFails(f"shift: its crop or pad puts {message}"):
            pp(example)
        with self.assertFails(f"shift: its crop or pad puts {message}"):
            list(tfext.load([example], preprocess=pp))


if __name__ == "__main__":
    support.main()
