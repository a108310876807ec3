"""The C kernels against their fallbacks and TensorFlow, on odd sizes. CI runs it under ASan too."""

import ctypes
import unittest

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import ops
from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization
from tfext.kernels.render import render
from tfext.kernels.view import View

METHODS = ["nearest", "bilinear", "bicubic", "area"]
SIDES = [1, 1, 2, 3, 5, 8, 17, 31, 64, 97]


def random_geometry(random, size):
    """Returns a random chain of crops, flips and a pad around one resize."""

    def sides(low, high):
        return tuple(int(random.integers(a, b + 1)) for a, b in np.broadcast(low, high))

    method = random.choice(METHODS)
    aligned = method in METHODS[:2] and random.random() < 0.3
    antialias = not aligned and random.random() < 0.5
    scaled = tuple(random.choice(SIDES, 2))
    crop = sides((1, 1), scaled)
    padded = sides(crop, np.add(crop, 6))

    def maybe(op):
        return [op] if random.integers(2) else []

    steps = [
        *maybe(ops.FlipLr()),
        *maybe(ops.RandomCrop(sides((1, 1), size))),
        ops.Resize(scaled, method, bool(antialias), align_corners=bool(aligned)),
        *maybe(ops.FlipLr()),
        ops.RandomCrop(crop),
        ops.PadTo(padded, 9, "random"),
        ops.FlipLr(),
        ops.RandomCrop(sides((1, 1), padded)),
    ]
    return steps[: random.integers(3, len(steps) + 1)]


class RenderTest(support.TestCase):
    def test_the_kernels_are_built(self):
        self.assertIsNotNone(kernels(True))

    @parameterized.product(method=METHODS, antialias=[False, True], dtype=[np.uint8, np.float32])
    def test_resize_equals_tensorflow(self, method, antialias, dtype):
        random = np.random.default_rng(0)
        for trial in range(25):
            shape = (*random.choice(SIDES, 2), random.choice([1, 3, 4, 6]))
            size = random.choice(SIDES, 2)
            image = support.noise(*shape, seed=trial).astype(dtype)
            actual = ops.Resize(size, method, antialias)({"image": image})["image"]
            expected = tf.image.resize(image, size, method, antialias=antialias).numpy()
            if dtype is np.uint8:  # Rounded, which is by half a pixel value at most.
                self.assertWithin(actual, np.clip(expected, 0, 255), 0.51, (shape, size))
            else:
                self.assertWithin(actual, expected, 0.01, (shape, size))

    @parameterized.parameters(range(4))
    def test_fused_equals_fallback_equals_op_by_op(self, seed):
        random = np.random.default_rng(seed)
        for trial in range(40):
            size = tuple(random.choice(SIDES, 2))
            steps = random_geometry(random, size)
            given = {
                "image": support.noise(*size, random.choice([1, 3, 4]), seed=trial),
                "mask": np.arange(np.prod(size))
                .reshape(size)
                .astype(random.choice(["i2", "i4", "i8"])),
                "_seed": [seed, trial],
            }
            fused, stepwise = tfext.pipeline(steps)(given), given
            for step in steps:
                stepwise = tfext.pipeline([step], native=False)(stepwise)
            for other in (stepwise, tfext.pipeline(steps, native=False)(given)):
                self.assertWithin(fused["image"], other["image"], 1, (size, steps))
                self.assertSame(fused["mask"], other["mask"])

    @parameterized.parameters(range(1, 9))
    def test_orientations(self, orientation):
        image = tf.constant(support.noise(9, 14, 3))
        view = View.whole(tf.constant([14, 9] if orientation > 4 else [9, 14]))
        view = view.replace(orientation=tf.constant(orientation)).crop(
            tf.constant([1, 2]), tf.constant([7, 5])
        )
        view = view.resize(tf.constant([4, 11]), "bilinear", True)
        view = view.pad(tf.constant([1, 3]), [6, 15], (1, 2, 3)).flip([1, 1])
        native, fallback = (render(image, view, Normalization(), flag) for flag in (True, False))
        self.assertWithin(native, fallback, 1)

    @parameterized.parameters(METHODS)
    def test_a_constant_image_stays_constant(self, method):
        white = {"image": np.full((333, 500, 3), 255, np.uint8)}
        for native in (True, False):
            pipeline = tfext.pipeline(f"resize(224, {method!r}, True)|value_range", native=native)
            self.assertSame(pipeline(white)["image"], np.ones((224, 224, 3)))

    def test_nan_spreads_no_further_than_its_taps(self):
        image = np.zeros((9, 9, 1), np.float32)
        image[4, 4] = np.nan
        self.assertSame(ops.Resize(9, antialias=True)({"image": image})["image"], image)

    def test_recycled_outputs_do_not_overwrite_each_other(self):
        images = [support.noise(600, 600, 3, seed=seed) for seed in range(3)]
        results = [ops.ValueRange(0, 255)({"image": image})["image"] for image in images * 3][-3:]
        self.assertWithin(results, images, 1e-4)

    def test_any_view_is_rendered_or_refused(self):
        random, refused = np.random.default_rng(0), 0
        numbers = [-(2**31), -9, -1, 0, 1, 2, 3, 5, 6, 7, 8, 50]
        geometry = [[0, 0], [7, 7], [5, 6], [0, 0], [5, 6], [0, 0], [5, 6]]
        jpeg = support.encode(support.noise(7, 9, 3))
        for trial in range(3000):
            flips = random.integers(2, size=(1 + trial % 2, 2))  # SavedModels hold the short form.
            view = np.int32([*geometry, *flips, [random.integers(1, 9), random.integers(17)]])
            for index in random.integers(view.size, size=random.integers(3)):
                view.flat[index] = random.choice(numbers)
            dtype, normalizes = random.choice([np.uint8, np.float32]), random.integers(2)
            frames = [2] if random.integers(2) else []
            shape = (*frames, 7, 9, random.choice([1, 3, 3, 4, 5]))
            table = Normalization().table() if normalizes else np.float32([])
            try:
                if trial % 3:
                    image = support.noise(*shape).astype(dtype)
                    fill = np.float32(0) if normalizes else dtype(0)
                    result = kernels(True).tfext_render(image, view, fill, table)
                else:
                    shape = 7, 9, 3
                    fill = np.float32(0) if normalizes else np.uint8(0)
                    options = np.int32([3, 0, 0, 1, 0, 0, 0, 0, random.integers(2)])
                    result = kernels(True).tfext_decode(jpeg, view, options, fill, table)[0]
                self.assertEqual(result.shape, (*shape[:-3], *view[6], shape[-1]))
            except tf.errors.InvalidArgumentError:
                refused += 1
        self.assertBetween(refused, 300, 2000)

    def test_an_output_that_bypasses_the_cache_is_whole(self):
        images = support.noise(5, 601, 499, 3)
        normalized = ops.ValueRange(0, 1)({"image": images})["image"]
        self.assertSame(normalized, images / np.float32(255))
        batch = {"image": images, "labels": np.eye(5, dtype=np.float32), "_seed": [1, 2]}
        spec = "value_range|mixup(0.8, 1.0)"
        ours, fallback = (
            tfext.pipeline(spec, native=flag)(batch)["image"] for flag in (True, False)
        )
        self.assertWithin(ours, fallback, 1e-6)


class PaintTest(support.TestCase):
    def test_targets_equal_their_fallback(self):
        random = np.random.default_rng(0)
        for trial in range(25):
            size, width = random.choice(SIDES, 2), random.choice([1, 5, 40])
            ids = random.choice(
                [0, 1000, 1001, 1002, 2000, 3007, 255000, -1000], (2, *size, 1)
            ).astype(np.int32)
            ids = ids.repeat(width, axis=2)
            given = {"panoptic": ids[0], "prev_panoptic": ids[1], "_seed": [trial, 0]}
            op = ops.PanopticTargets([1, 3], sigma=1.5, small_area=20)
            self.assertSame(op(given), tfext.pipeline([op], native=False)(given))

    def test_malformed_runs_are_refused(self):
        for bounds, segments in [([0, 9], [0]), ([0, 7, 6], [0, 0]), ([0, 6], [1]), ([0], [0])]:
            with self.assertFails("runs"):
                kernels(True).tfext_paint_values([1, 2, 3], bounds, segments, [1.0])
            with self.assertFails("runs"):
                kernels(True).tfext_paint_offsets([1, 2, 3], bounds, segments, [[0, 0]])
        with self.assertFails("in no map"):
            kernels(True).tfext_stamp([1, 2, 3], [[1, 0, 0]], [[1.0]])

    def test_concat_equals_numpy(self):
        parts = {str(c): support.noise(33, 47, c, seed=c).astype(np.float32) for c in (3, 1, 2)}
        joined = ops.Concat(list(parts), "all")(parts)["all"]
        self.assertSame(joined, np.concatenate(list(parts.values()), axis=2))


class LibraryTest(support.TestCase):
    @unittest.skipIf(tf.__version__.startswith("2.21."), "this release puts itself there")
    def test_tensorflow_stays_out_of_the_global_scope(self):
        """There, its LLVM would be taken for that of a library which is imported later."""
        self.assertIsNotNone(kernels(native=True))
        self.assertFalse(hasattr(ctypes.CDLL(None), "TF_NewStatus"))


if __name__ == "__main__":
    support.main()
