"""Ops that join examples of a batch. Each object has a colour of its own, by which it is found."""

import dataclasses
import random

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.roles import Boxes, Keypoints, Mask, Masks

ROLES = {
    "boxes": Boxes("xyxy", linked=["labels", "masks", "points"]),
    "masks": Masks(),
    "points": Keypoints(),
    "mask": Mask(255),
}


def scene(number, size=None):
    """Up to three rectangles that do not touch. A label is its red level, and green is 200."""
    draw = np.random.default_rng(number)
    height, width = size or draw.integers(30, 48, 2)
    image, boxes, count = np.zeros((height, width, 3), np.uint8), [], (number + 1) % 4
    image[..., 2] = number + 1
    labels, masks = 4 * number + np.arange(1, count + 1), np.zeros((count, height, width), np.uint8)
    for place, (label, mask) in enumerate(zip(labels, masks)):
        left, top = 10 * place + 1, draw.integers(0, 12)
        right, bottom = left + 8, top + draw.integers(10, 18)
        image[top:bottom, left:right, :2], mask[top:bottom, left:right] = (label, 200), 1
        boxes.append([left, top, right, bottom])
    boxes = np.float32(boxes).reshape(-1, 4)
    middles = np.pad((boxes[:, :2] + boxes[:, 2:]) / 2, [(0, 0), (0, 1)], constant_values=2)
    objects = {"boxes": boxes, "labels": labels, "masks": masks, "points": middles[:, None]}
    return {"image": support.encode(image, "PNG"), "mask": image[..., 0], "id": number, **objects}


class Scenes(tfext.Source):
    never_throws, roles = True, ROLES

    def __init__(self, count, size=None, bad=()):
        self.each = [scene(n, size) | ({"image": b"?"} if n in bad else {}) for n in range(count)]

    def __len__(self):
        return len(self.each)

    def read(self, records, context):
        return {"number": records}

    def example(self, row, context):
        def stored(key):
            values = [
                np.asarray(each[key], object if key == "image" else None) for each in self.each
            ]
            flat = tf.ragged.stack([tf.constant(value.ravel()) for value in values])
            shape = tf.gather([value.shape for value in values], row["number"])
            shape = tf.cast(shape, tf.int32)
            known = {"boxes": [None, 4], "points": [None, 1, 3]}.get(key, [None] * values[0].ndim)
            return tf.ensure_shape(tf.reshape(flat[row["number"]], shape), known)

        return {key: stored(key) for key in self.each[0]}


def examples(source, spec, batch_size=4, native=True, **options):
    steps = tfext.pipeline(
        [*([spec] if isinstance(spec, str) else spec), "ragged_objects"], native=native
    )
    options = {"epochs": 1, "batch_size": batch_size} | options
    return [
        {key: np.asarray(field[row]) for key, field in batch.items()}
        for batch in tfext.load(source, preprocess=steps, **options)
        for row in range(len(batch["id"]))
    ]


def origins(example):
    """The numbers of the scenes that show in it."""
    return set(np.unique(example["image"][..., 2]).tolist()) - {0}


def random_chain(seed):
    """Nearest sampling keeps the colours exact."""
    draw = random.Random(seed)
    geometry = [
        "flip_lr",
        "flip_ud",
        "rot90((0, 3))",
        "random_scale(1, 1.5, method='nearest')",
        "pad_to(60, where='random')",
        "random_size_crop(36, 60)",
        "affine((-30, 30), (-0.1, 0.1), (0.9, 1.3), method='nearest')",
        "perspective(0.4, method='nearest')",
        "letterbox((50, 64), 0, 'nearest')",
    ]
    square = ["pad_to(48)", "random_crop(48)"]
    steps = [*draw.sample(geometry, 1), "mosaic((56, 70))", *draw.sample(geometry, 3), *square]
    steps += [*draw.choice([["copy_paste(1)"], ["mosaic(48)"], []]), *draw.sample(geometry[:3], 1)]
    return "|".join(["decode", *steps, "fit_boxes"][: None if seed % 2 else -1])


class JoinsTest(support.TestCase):
    def assertOnTheirPixels(self, example, tight):
        image, masks = example["image"], example["masks"] > 0
        labels = np.where(image[..., 1] == 200, image[..., 0], 0)
        self.assertSame(np.where(example["mask"] == 255, 0, example["mask"]), labels)
        # But for slivers, whose boxes are below a pixel.
        self.assertLess(np.sum((labels > 0) != masks.any(axis=0)), 30)
        for box, label, mask, (point,) in zip(
            *map(example.get, ["boxes", "labels", "masks", "points"]), strict=True
        ):
            self.assertTrue((labels[mask > 0] == label).all())
            if tight:
                self.assertSame(box, support.bounds(mask))
            elif mask.any():
                self.assertLess(np.max((box - support.bounds(mask)) * [1, 1, -1, -1]), 2)
            if point[2] and mask.any():
                # At the very edge of what is pasted over it, its own pixels may be farther.
                near = np.hypot(*(np.argwhere(labels) + 0.5 - point[1::-1]).T) < 1.5
                self.assertTrue(near.any())
                pixel = np.minimum(np.int32(point[1::-1]), np.subtract(labels.shape, 1))
                self.assertIn(labels[tuple(pixel)], (0, label))

    def test_objects_stay_on_their_pixels(self):
        spec = random_chain(0)
        made = examples(Scenes(12), spec, 6, epochs=2)
        self.assertGreater(sum(len(each["boxes"]) for each in made), 24, spec)
        for each in made:
            self.assertOnTheirPixels(each, "fit_boxes" in spec)

    @parameterized.parameters(range(1, 10))
    @support.slow
    def test_objects_stay_on_their_pixels_in_more_chains(self, seed):
        for each in examples(Scenes(12), spec := random_chain(seed), 6, epochs=2):
            self.assertOnTheirPixels(each, "fit_boxes" in spec)

    @parameterized.parameters(True, False)
    @support.slow
    def test_a_mosaic_is_four_pictures_of_its_batch_around_a_point(self, native):
        points = []
        for each in examples(Scenes(10), "decode|mosaic(40)", 5, native, epochs=12):
            blue, own = each["image"][..., 2], int(each["id"])
            y, x = (np.argwhere(blue == own + 1).max(axis=0) + 1).tolist()
            four = blue[y - 1 : y + 1, x - 1 : x + 1].ravel().astype(int) - 1
            self.assertLen(set(four), 4)
            self.assertEqual(set(four // 5), {own // 5})
            canvas, boxes = np.zeros((140, 140, 3), np.uint8), []
            for place, part in enumerate(map(scene, four)):
                pixels = support.pillow(part["image"])
                top, left = np.array([y, x]) - np.multiply(
                    pixels.shape[:2], [place < 2, place % 2 == 0]
                )
                canvas[50 + top :, 50 + left :][: len(pixels), : pixels.shape[1]] = pixels
                boxes += list(np.clip(part["boxes"] + [left, top] * 2, 0, 40))
            self.assertSame(each["image"], canvas[50:90, 50:90])
            boxes = np.reshape([box for box in boxes if min(box[2:] - box[:2]) >= 1], (-1, 4))
            self.assertSame(each["boxes"], boxes)
            points += [y, x]
        self.assertEqual((min(points), max(points)), (10, 30))

    @support.slow
    def test_drawing_only_what_is_shown_changes_nothing(self):
        later = "affine((-20, 20), (-0.2, 0.2), (0.6, 1.5), fill=9)", "random_crop(33)", "flip_lr"
        steps = ["decode|min_visible(0.3)|mosaic(80, 7)", "rot90((0, 3))", *later]
        apart = [part for step in steps for part in (step, "size_of('image', 'size')")]
        self.assertIn(
            "central_crop(8)\n   fused",
            tfext.pipeline("mosaic(9)|rotate(3)|central_crop(8)").explain(),
        )
        # Only a crop that shares the warp's pass knows the objects' warped outlines.
        apart_until_the_warp = [*apart[:4], *later]
        results = (examples(Scenes(8), spec) for spec in (steps, apart, apart_until_the_warp))
        for fused, plain, with_outlines in zip(*results, strict=True):
            for key in ("image", "mask", "labels", "masks"):
                self.assertSame(fused[key], plain[key])
            for key in ("boxes", "points"):
                self.assertWithin(fused[key], plain[key], 1e-3)
            self.assertWithin(fused["visible_share"], with_outlines["visible_share"], 1e-3)

    @parameterized.parameters("keep", "pad")
    @support.slow
    def test_padding_and_failed_examples_are_never_partners(self, remainder):
        options = {"on_error": "skip", "remainder": remainder}
        made = examples(
            Scenes(9, (30, 32), bad=[1, 4, 5, 7]),
            "drop('mask')|decode|mosaic(40)|mixup_objects",
            **options,
        )
        made = [each for each in made if each.get("valid", True)]
        self.assertEqual([int(each["id"]) for each in made], [0, 2, 3, 6, 8])
        self.assertEqual([origins(each) for each in made[3:]], [{7}, {9}])
        for each in made:
            batch = {0, 2, 3} if each["id"] < 4 else {int(each["id"])}
            self.assertContainsSubset(((each["labels"] - 1) // 4).tolist(), batch)

    @support.slow
    def test_resuming_and_checkpoints_are_exact(self):
        spec = "decode|mosaic(48)|copy_paste|flip_lr|value_range|pad_objects(30)"
        options = {"preprocess": spec, "batch_size": 4, "shuffle": True, "epochs": 2}
        whole = support.rows(dataset := tfext.load(Scenes(10), **options))
        later = tfext.load(Scenes(10), start_step=2, num_parallel_workers=1, **options)
        self.assertSame(support.rows(later), whole[2:])
        checkpoint = tf.train.Checkpoint(iterator=iter(dataset))
        next(checkpoint.iterator)
        path = checkpoint.write(str(support.folder() / "state"))
        tf.train.Checkpoint(iterator=(restored := iter(dataset))).read(path)
        self.assertSame(list(restored), whole[1:])

    def test_copy_paste_covers_refits_and_drops(self):
        seen = set()
        for each in examples(
            Scenes(8, (30, 32)), "decode|min_visible(0)|copy_paste(1)", 2, epochs=6
        ):
            own, other = scene(number := int(each["id"]), (30, 32)), scene(number ^ 1, (30, 32))
            chosen = np.isin(other["labels"], each["labels"])
            self.assertEqual(chosen.any(), len(chosen) > 0)
            cover = other["masks"][chosen].any(axis=0)
            pixels = (support.pillow(part["image"]) for part in (other, own))
            self.assertSame(each["image"], np.where(cover[..., None], *pixels))
            left = own["masks"] * ~cover
            shares = left.sum(axis=(1, 2)) / own["masks"].sum(axis=(1, 2))
            self.assertSame(
                each["masks"], np.concatenate([left[shares > 0], other["masks"][chosen]])
            )
            self.assertWithin(
                each["visible_share"], [*shares[shares > 0], *[1] * chosen.sum()], 1e-6
            )
            self.assertOnTheirPixels(each, tight=True)
            seen |= set(np.ceil(shares * 0.999 + shares // 1).tolist())
        self.assertContainsSubset({1, 2}, seen)  # Partly covered, and untouched.

    def test_mixup_keeps_both_pictures_objects(self):
        spec, mixed = "drop('mask')|decode|mixup_objects(4, 0.5)", 0
        for each in examples(Scenes(6, (30, 32)), spec, 2, epochs=10):
            parts = [scene(int(each["id"]) ^ flip, (30, 32)) for flip in (0, 1)]
            first, second = (support.pillow(part["image"]).astype(float) for part in parts)
            if np.array_equal(each["image"], first):
                self.assertSame(each["boxes"], parts[0]["boxes"])
                continue
            mixed, gap = mixed + 1, second - first
            share = np.sum((each["image"] - first) * gap) / np.sum(gap * gap)
            self.assertWithin(each["image"], first + share * gap, 1)
            self.assertSame(each["labels"], np.concatenate([part["labels"] for part in parts]))
        self.assertBetween(mixed, 18, 42)

    @support.slow
    def test_a_users_own_join_and_function(self):
        @dataclasses.dataclass(frozen=True)
        class Brightest(tfext.ops.JoiningOp):
            count = 3

            def join(self, examples, context):
                image = tf.reduce_max([each["image"] for each in examples], axis=0)
                return self.with_all_objects(examples, context) | {"image": image}

        def picky(example):
            tf.debugging.assert_none_equal(example["id"], np.int64(4))
            return example

        made = examples(Scenes(6, (30, 32)), ["decode", Brightest(), picky], 3, on_error="skip")
        self.assertEqual([origins(each) for each in made], [{3}] * 3 + [{6}] * 2)
        self.assertEqual([len(each["boxes"]) for each in made], [6] * 3 + [3] * 2)

    @parameterized.parameters(
        ("decode|mosaic(9)", None, "needs a batch"),
        ("decode|mosaic(9)|one_of('mosaic(9)')", 2, "outermost pipeline"),
        ("mosaic(9)", 2, "still encoded"),
        ("decode|pad_objects(9)|mosaic(9)", 2, "Put pad_objects after it"),
        ("decode|mosaic(9, 0.5)", 2, "which 0.5 cannot pad"),
        ("decode|drop('masks')|copy_paste", 2, "masks=True"),
        ("decode|mixup_objects", 2, 'cannot mix "mask"'),
        ("decode|rename('mask', 'panoptic')|mosaic(9)", 2, "instances"),
    )
    def test_what_cannot_be_joined(self, spec, batch_size, problem):
        with self.assertRaisesRegex(ValueError, problem):
            tfext.load(Scenes(2), preprocess=spec, batch_size=batch_size)

    def test_a_crop_that_looks_at_the_mask_gets_it_drawn(self):
        for each in examples(Scenes(4), "decode|mosaic(60)|class_balanced_crop(40)"):
            self.assertOnTheirPixels(each, tight=True)

    def test_partners_of_another_size_are_named(self):
        with self.assertFails(r"record 0: copy_paste.*: it is \d+x\d+, but its partner"):
            examples(Scenes(2), "decode|copy_paste(1)")


if __name__ == "__main__":
    support.main()
