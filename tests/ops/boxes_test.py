"""Tests the detection ops that take one example, warped boxes, and stitching tiles."""

import colorsys

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tests.ops.joins_test import ROLES, Scenes, scene
from tfext.kernels.library import kernels
from tfext.kernels.view import View, Warp
from tfext.roles import Boxes, Flow, Keypoints, Masks
from tfext.roles import Image as Logits

RGB = support.noise(45, 70, 3)
BOXES = np.float32([[10, 5, 40, 30], [50, 20, 68, 44], [0, 0, 7, 9]])
GIVEN = {"image": RGB, "boxes": BOXES, "labels": [4, 5, 6], "is_crowd": [False, True, False]}
LINKED = {"boxes": Boxes("xyxy", linked=["labels", "is_crowd"])}


def run(spec, given=GIVEN, seed=0, roles=LINKED, **options):
    return tfext.pipeline(spec, roles=roles, **options)(given | {"_seed": [seed, 0]})


class WarpAndColourTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_perspective_equals_pillow_between_the_corners_that_it_reports(self, native):
        corners = np.float32([[0, 0], [70, 0], [0, 45], [70, 45]])
        for seed in range(4):
            given, roles = {"image": RGB, "points": corners}, {"points": Keypoints()}
            result = run("perspective(0.6, fill=(1, 2, 3))", given, seed, roles, native=native)
            moved = result["points"].numpy().astype(float)
            inwards = (moved - corners) / ([35, 22.5] - corners)
            self.assertTrue(((inwards > 0) & (inwards < 0.6)).all())
            rows = [
                [*np.roll([x, y, 1, 0, 0, 0], 3 * axis), -end[axis] * x, -end[axis] * y]
                for (x, y), end in zip(moved, corners)
                for axis in (0, 1)
            ]
            terms = np.linalg.solve(rows, corners.ravel()).tolist()
            transform = (70, 45), Image.PERSPECTIVE, terms, Image.BILINEAR
            self.assertWithin(
                result["image"], Image.fromarray(RGB).transform(*transform, fillcolor=(1, 2, 3)), 1
            )
        with self.assertRaisesRegex(ValueError, "cannot follow a change of perspective"):
            run("perspective", {"image": RGB, "flow": RGB[..., :2]}, roles={"flow": Flow()})

    def test_the_fallback_of_perspective_can_be_traced(self):
        given = {"image": RGB, "_seed": [0, 0]}
        fallback = support.traced(tfext.pipeline("perspective", native=False), given)
        self.assertSame(fallback(given)["image"], tfext.pipeline("perspective")(given)["image"])

    @parameterized.parameters(
        "affine(0, (-0.6, 0.6), (0.3, 3))",
        "affine((-40, 40), (-0.3, 0.3), (0.5, 2), p=0.7)",
        "affine(0, (-0.3, 0.3), shear=20, method='nearest')",
        "perspective",
    )
    def test_crops_and_flips_after_a_warp_fuse_with_the_same_bits(self, warp):
        steps = tfext.pipeline(f"flip_ud|{warp}|flip_lr|random_crop((21, 283))|flip_ud").steps
        for seed in range(5):
            image = support.noise(30, 290, 3, seed=seed)
            given = {"image": image, "mask": image[..., 0], "_seed": [seed, 1]}
            fused, stepwise = tfext.pipeline(steps)(given), given
            for step in steps:
                stepwise = step(stepwise)
            self.assertSame(fused, stepwise)
            self.assertSame(tfext.pipeline(steps, native=False)(given), fused)

    def test_any_warp_or_paste_is_done_or_refused(self):
        random, compiled, done = np.random.default_rng(0), kernels(True), 0
        for trial in range(600):
            frames = support.noise(*random.integers(1, 12, 2), random.choice([1, 3, 3]))
            far = random.choice([1, 1, 2**31 - 1])
            window = np.int32([random.integers(0, 40, 2), *random.integers(-far, far + 1, (4, 2))])
            matrix = random.normal(size=9) * random.choice([0, 0.1, 1, 1e9], 9)
            matrix[[1, 3, 4]] = (0, 0, 1) if trial % 2 else matrix[[1, 3, 4]]
            window[4] = random.integers(0, 2, 2)
            warped = compiled.tfext_warp(frames, matrix, window, np.zeros(4))
            pasted = compiled.tfext_paste(window[1:3], window[0], np.uint8([0]), [frames, frames])
            self.assertEqual(warped.shape, pasted.shape)
            done += bool(np.any(warped)) + bool(np.any(pasted))
        self.assertGreater(done, 300)
        with self.assertFails("holds no number"):
            compiled.tfext_warp(frames, matrix * np.nan, window, np.zeros(4))
        with self.assertFails("height and width alone"):
            compiled.tfext_paste(window[1:3], window[0], np.uint8([0]), [RGB, RGB[..., :1]])

    @parameterized.parameters((0.1, 1.6, 0.7), (-0.3, 0.4, 1.4), (0, 1, 1))
    def test_hsv_equals_colorsys(self, hue, saturation, value):
        def changed(pixel):
            h, s, v = colorsys.rgb_to_hsv(*pixel / 255)
            return colorsys.hsv_to_rgb((h + hue) % 1, min(s * saturation, 1), min(v * value, 1))

        image = np.concatenate([RGB[:9], RGB[:2] // 60, RGB[:1, :, [0, 0, 0]]])
        spec = f"hsv_jitter({(hue,) * 2}, {(saturation,) * 2}, {(value,) * 2})"
        result, fallback = (
            run(spec, {"image": image}, roles={}, native=n)["image"] for n in (True, False)
        )
        self.assertWithin(result, 255 * np.apply_along_axis(changed, 2, image), 1)
        self.assertSame(result, fallback)


class BoxesTest(support.TestCase):
    def test_formats_convert_and_later_geometry_follows(self):
        middles = np.hstack([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]])
        fractions = run("convert_boxes('cxcywh', True)")["boxes"]
        self.assertWithin(fractions, middles / [70, 45, 70, 45], 1e-6)
        self.assertSame(run("convert_boxes('yxyx')")["boxes"], BOXES[:, [1, 0, 3, 2]])
        converted = run(
            "convert_boxes('xywh', True)|central_crop(30)|flip_lr(1)|convert_boxes('xyxy')"
        )
        self.assertWithin(converted["boxes"], run("central_crop(30)|flip_lr(1)")["boxes"], 1e-4)
        padded = run("pad_objects(4, fill={'boxes': -1})|convert_boxes('cxcywh')")["boxes"]
        self.assertSame(padded, np.vstack([middles, [-1] * 4]))

    def test_crowds_are_dropped_with_their_rows(self):
        result = run("drop_objects")
        self.assertSame((result["boxes"], result["labels"]), (BOXES[[0, 2]], np.int32([4, 6])))
        self.assertSame(run("pad_objects(3, fill=-1)|drop_objects")["labels"], [4, 6, -1])
        with self.assertRaisesRegex(ValueError, '"image" is no value of each box'):
            run("drop_objects('image')")

    def test_the_visible_fraction_accumulates_over_passes(self):
        spec = "central_crop((45, 50))|resize((90, 100))|invert|central_crop((50, 100))"
        result = run(f"min_visible(0)|{spec}")
        self.assertWithin(result["visible_share"], [20 / 25, 10 / 18 * 15 / 24], 1e-6)
        self.assertSame(run(f"min_visible(0.4)|{spec}")["labels"], [4])
        with self.assertRaisesRegex(ValueError, "Put it earlier"):
            run(f"{spec}|min_visible(0.4)")

    def test_boxes_are_refitted_after_a_rotation(self):
        y, x = np.indices((45, 70))
        masks = np.uint8([np.hypot(y - 22, x - 35) < 12, x < 0])
        given = {"image": RGB, "masks": masks, "boxes": np.float32([support.bounds(masks[0])] * 2)}
        roles = {"masks": Masks(), "boxes": Boxes("xyxy", linked="masks")}
        result = run("rotate(45)|fit_boxes", given, roles=roles)
        self.assertSame(result["boxes"], [support.bounds(result["masks"][0])])

    def test_letterboxing(self):
        result = run("letterbox(140)")
        self.assertSame(result["boxes"], BOXES * 2 + [0, 25, 0, 25])
        self.assertSame(
            np.flatnonzero((result["image"].numpy() != 114).any(axis=(1, 2))), np.arange(25, 115)
        )
        self.assertSame(run("letterbox(140, enlarge=False)")["image"][47:92, 35:105], RGB)

    def test_detrs_sizes(self):
        def sizes(spec):
            return {tuple(run(spec, {"image": RGB}, n, {})["image"].shape[:2]) for n in range(40)}

        self.assertEqual(
            sizes("random_short_side([20, 30, 60], 80)"), {(20, 31), (30, 46), (51, 80)}
        )
        self.assertEqual(
            sizes("random_size_crop(44, 46)"), {(h, w) for h in (44, 45) for w in (44, 45, 46)}
        )
        self.assertEqual(sizes("random_size_crop(99, 200)"), {(45, 70)})

    @parameterized.parameters("keep", "drop")
    def test_ragged_batches_beside_padded_images(self, remainder):
        spec = "decode|keep('image', 'boxes', 'labels')|pad_batch('image')|ragged_objects"
        options = {"batch_size": 3, "on_error": "skip", "remainder": remainder}
        batches = list(tfext.load(Scenes(8, bad=[1]), preprocess=spec, **options))
        self.assertEqual(
            [len(batch["image"]) for batch in batches],
            {"keep": [2, 3, 2], "drop": [3, 3]}[remainder],
        )
        rows = [row for batch in batches for row in batch["boxes"].to_list()]
        self.assertEqual(
            rows, [scene(n)["boxes"].tolist() for n in (0, 2, 3, 4, 5, 6, 7)][: len(rows)]
        )


def clip_polygon(points, size):
    """Sutherland and Hodgman's algorithm, for the rectangle from (0, 0) to `size`."""
    for axis in (0, 1):
        for limit, inwards in ((0, 1), (size[axis], -1)):
            kept = []
            for start, end in zip(points, np.roll(points, -1, axis=0)):
                start_depth, end_depth = ((point[axis] - limit) * inwards for point in (start, end))
                if start_depth >= 0:
                    kept.append(start)
                if start_depth * end_depth < 0:
                    kept.append(start + (end - start) * start_depth / (start_depth - end_depth))
            points = np.reshape(kept, (-1, 2))
    return points


def polygon_area(points):
    y, x = points.T
    return abs(y @ np.roll(x, 1) - x @ np.roll(y, 1)) / 2


def random_boxes(random, count, size):
    """Returns the low and the high (y, x) corners of boxes in an image of this size."""
    return np.sort(random.uniform(0, size, (2, count, 2)), axis=0).astype(np.float32)


def warped_view(forward, size, **options):
    """`forward` is the 3x3 matrix that takes a (y, x, 1) of the image to the output."""
    warp = Warp(tf.constant(np.linalg.inv(forward)), **options)
    return View.whole(tf.constant(size)).replace(warp=warp)


class WarpedBoxesTest(support.TestCase):
    def test_a_box_that_is_rotated_out_of_view_is_dropped(self):
        # The second box ends up beside a corner of the view, which its hull still covers.
        boxes = np.float32([[280, 280, 360, 360], [560, 200, 640, 440]])
        given = {"image": np.zeros((640, 640, 3), np.uint8), "boxes": boxes, "labels": [1, 2]}
        roles = {"boxes": Boxes("xyxy", linked="labels")}
        self.assertSame(run("affine(45, scale=2)", given, roles=roles)["labels"], [1])

    @parameterized.product(degrees=[0, 17, 45, 90, 180, 250], perspective=[0, 0.003])
    def test_boxes_and_fractions_equal_polygon_clipping(self, degrees, perspective):
        random, size, offset, crop = np.random.default_rng(degrees), (90, 120), (9, 20), (70, 85)
        cos, sin = 1.7 * np.cos(np.radians(degrees)), 1.7 * np.sin(np.radians(degrees))
        forward = np.array([[cos, -sin, 0], [sin, cos, 0], [perspective, -perspective / 2, 1]])
        forward[:2, 2] = np.divide(size, 2) - forward[:2, :2] @ np.divide(size, 2)
        view = warped_view(forward, size).crop(offset, crop).flip([0, 1])
        lows, highs = random_boxes(random, 300, size)
        lows[0], highs[0] = 0, size
        specs = [tf.TensorSpec([None, 2])] * 2
        move = tf.function(
            lambda *box: (*view.move_boxes(*box), view.visible_fractions(*box)), specs
        )
        self.assertEqual([len(part) for part in move(lows[:0], highs[:0])], [0, 0, 0])
        results, missed = [part.numpy() for part in move(lows, highs)], 0
        for (top, left), (bottom, right), low, high, fraction in zip(lows, highs, *results):
            corners = [[top, left, 1], [top, right, 1], [bottom, right, 1], [bottom, left, 1]]
            corners = corners @ forward.T
            corners = (corners[:, :2] / corners[:, 2:] - offset) * [1, -1] + [0, crop[1]]
            visible = clip_polygon(corners, crop)
            self.assertWithin(fraction, polygon_area(visible) / polygon_area(corners), 1e-3)
            if len(visible):
                bounds = np.stack([visible.min(axis=0), visible.max(axis=0)])
                hull = np.clip([corners.min(axis=0), corners.max(axis=0)], 0, crop)
                shows_a_pixel = np.all(bounds[1] - bounds[0] >= 1)
                self.assertWithin([low, high], hull if shows_a_pixel else bounds, 1e-3)
            else:
                self.assertEqual(np.prod(high - low), 0)
                missed += 1
        self.assertBetween(missed, 10, 200)

    @parameterized.parameters(
        "affine((-180, 180), (-0.4, 0.4), (1, 3), (-30, 30), method='nearest')",
        "perspective(0.6, method='nearest')|random_crop(60)",
    )
    def test_a_box_that_is_kept_holds_its_warped_mask(self, spec):
        random = np.random.default_rng(0)
        lows = random.integers(0, 130, (40, 2))
        boxes = np.hstack([lows, lows + random.integers(10, 30, (40, 2))])
        masks = np.zeros((40, 160, 160), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes):
            mask[top:bottom, left:right] = 1
        given = {"image": masks[0, ..., None], "boxes": np.float32(boxes), "masks": masks}
        roles = {"masks": Masks(), "boxes": Boxes("xyxy", linked="masks", min_size=3)}
        for seed in range(8):
            result = run(spec, given, seed, roles)
            self.assertBetween(len(result["boxes"]), 1, 39)
            for box, mask in zip(result["boxes"], result["masks"]):
                if np.any(mask):  # A sharp corner may pass between the middles of pixels.
                    margins = (box.numpy() - support.bounds(mask)) * [-1, -1, 1, 1]
                    self.assertGreater(margins.min(), -0.51)
            self.assertLessEqual(sum(not np.any(mask) for mask in result["masks"]), 1)

    def test_a_box_that_stays_in_view_is_exactly_the_hull_of_its_corners(self):
        view = warped_view([[0.3, -0.2, 40], [0.25, 0.3, 20], [0.001, 0, 1]], (90, 120))
        low, high = random_boxes(np.random.default_rng(0), 200, (90, 120))
        others = [np.where(takes_low, low, high) for takes_low in ([1, 0], [0, 1])]
        corners = view.points(np.stack([low, high, *others])).numpy()
        self.assertSame(view.move_boxes(low, high), (corners.min(axis=0), corners.max(axis=0)))
        self.assertSame(view.visible_fractions(low, high), np.ones(200))

    @parameterized.parameters(True, False)
    def test_a_scale_and_shift_clips_the_two_corners(self, promised):
        forward = [[1.7, 0, -30], [0, 1.7, -50], [0, 0, 1]]
        view = warped_view(forward, (90, 120), axis_aligned=promised)
        low, high = random_boxes(np.random.default_rng(0), 200, (90, 120))
        moved = view.points(np.stack([low, high])).numpy()
        clipped = np.clip(moved, 0, np.float32([90, 120]))
        self.assertSame(view.move_boxes(low, high), tuple(clipped))
        fractions = ((clipped[1] - clipped[0]) / (moved[1] - moved[0])).prod(axis=-1)
        self.assertWithin(view.visible_fractions(low, high), fractions, 1e-6)
        graph = tf.function(view.move_boxes).get_concrete_function(low, high).graph
        self.assertEqual(any("If" in op.type for op in graph.get_operations()), not promised)


class TilesTest(support.TestCase):
    @parameterized.parameters("tiles(20, 13)", "pad_to(64)|flip_ud(1)|tiles((32, 16))|rot90(1)")
    def test_maps_and_logits_are_stitched(self, spec):
        result = run(spec, {"image": RGB, "mask": RGB[..., :1]}, roles={})
        self.assertSame(tfext.to_original(result["mask"][..., 0], spec, (45, 70)), RGB[..., 0])
        logits = tf.cast(result["image"], tf.float32)
        restored = tf.function(lambda x, size: tfext.to_original(x, spec, size, Logits()))
        self.assertWithin(restored(logits, tf.constant([45, 70])), RGB, 1e-3)

    def test_overlaps_take_the_mean_or_the_nearest_middle(self):
        tiles = np.ones((2, 2, 4, 1), np.float32) * np.float32([1, 3])[:, None, None, None]
        spec = "tiles((4, 8), 4)"  # The predictions have half of their resolution.
        means = tfext.to_original(tiles, spec, (4, 12), Logits())
        self.assertSame(means[0, :, 0], [1] * 4 + [2] * 4 + [3] * 4)
        self.assertSame(tfext.to_original(tiles, spec, (4, 12))[0, :, 0], [1] * 6 + [3] * 6)
        with self.assertFails("makes 3 tiles of this size, but the prediction has 2"):
            tfext.to_original(tiles, spec, (4, 13))

    @parameterized.parameters("", "pad_objects(5)|")
    def test_objects_go_into_tiles_and_come_back(self, start):
        given, spec = scene(2, (30, 40)), f"decode|resize((60, 80), 'nearest')|{start}tiles(40, 30)"
        result = support.traced(tfext.pipeline(spec, roles=ROLES), given)(given)
        restored = tfext.to_original(result["boxes"], spec, (30, 40), Boxes("xyxy"))
        corners = [(x, y) for y in (0, 10) for x in (0, 15, 20)]
        for tile, corner in enumerate(corners):
            cut = np.clip(given["boxes"], corner * 2, np.add(corner * 2, 20))
            kept = (cut[:, 2:] > cut[:, :2]).all(axis=1)
            self.assertSame(result["labels"][tile][: kept.sum()], given["labels"][kept])
            self.assertWithin(restored[tile][: kept.sum()], cut[kept], 1e-4)
            for box, mask in zip(result["boxes"][tile][: kept.sum()], result["masks"][tile]):
                self.assertSame(box, support.bounds(mask))


if __name__ == "__main__":
    support.main()
