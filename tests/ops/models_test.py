"""The ops that feed models: Pillow's filters, budgets, layouts, and serving."""

import itertools
import math

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support

FILTERS = {"nearest": 0, "lanczos3": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}


def size_after(spec):
    """A function from a size to the one that the spec's first op makes of it."""
    op = tfext.pipeline(spec).steps[0]

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int32)], autograph=False)
    def moved(size):
        return op.move(tfext.ops.View.whole(size), tfext.ops.Context(True)).size

    return lambda *size: tuple(moved(size).numpy().tolist())


class PillowTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_torchvision_always_goes_across_first(self, native):
        pixels = support.noise(90, 20, 3)
        expected = Image.fromarray(pixels).resize((17, 90), 3).resize((17, 31), 3)
        pipeline = tfext.pipeline("resize((31, 17), 'bicubic', 'torchvision')", native=native)
        self.assertWithin(pipeline({"image": pixels})["image"], np.asarray(expected), 1)

    @parameterized.product(method=list(FILTERS), native=[True, False])
    def test_filters_equal_pillow(self, method, native):
        random, errors = np.random.default_rng(0), []
        pairs = [((500, 94), (235, 47)), ((64, 64), (32, 32))]
        for given, size in pairs + random.integers(1, 90, (8, 2, 2)).tolist():
            pixels = support.noise(*given, 3)
            expected = np.asarray(Image.fromarray(pixels).resize(size[::-1], FILTERS[method]))
            pipeline = tfext.pipeline(f"resize({tuple(size)}, {method!r}, 'pillow')", native=native)
            found = pipeline({"image": pixels})["image"].numpy()
            self.assertWithin(found, expected, 0 if method == "nearest" else 2, (given, size))
            errors.append(np.abs(found.astype(int) - expected).mean())
        self.assertLess(np.mean(errors), 0.02)

    @parameterized.parameters(1, 3, 6, 7)
    def test_the_upright_rows_go_first_and_masks_follow(self, orientation):
        exif, pixels = Image.Exif(), support.noise(40, 56, 3)
        exif[0x0112] = orientation
        data = support.encode(pixels, "PNG", exif=exif)
        upright = Image.fromarray(tfext.ops.Decode()({"image": data})["image"].numpy())
        spec = "decode|resize((31, 70), 'bicubic', 'pillow')|central_crop(20)|flip_lr(1)"
        found = tfext.pipeline(spec)({"image": data, "mask": np.asarray(upright)})
        for key, filter in {"image": Image.BICUBIC, "mask": Image.NEAREST}.items():
            expected = np.asarray(upright.resize((70, 31), filter))[5:25, 25:45][:, ::-1]
            self.assertWithin(found[key], expected, int(key == "image"))

    def test_each_frame_of_a_clip(self):
        clip, op = support.noise(3, 20, 30, 1), tfext.ops.Resize(11, "bicubic", "pillow")
        self.assertSame(
            op({"image": clip})["image"], np.stack([op({"image": f})["image"] for f in clip])
        )


class SizesTest(support.TestCase):
    SIZES = np.random.default_rng(0).integers(1, [[40], [900], [5000]] * 60, (180, 2)).tolist()

    def test_truncation_and_even_offsets(self):
        truncated = size_after("resize_small(235, style='torchvision')")
        for size in self.SIZES:
            self.assertEqual(truncated(*size), tuple(int(235 * s / min(size)) for s in size))
        for length in range(4, 12):
            row = {"image": np.arange(length, dtype=np.uint8).reshape(1, -1, 1)}
            cropped = tfext.ops.CentralCrop((1, 4), style="torchvision")(row)["image"]
            self.assertEqual(cropped[0, 0, 0], round((length - 4) / 2))

    def test_budgets_hold_and_are_nearly_spent(self):
        patches, pixels = (
            size_after("resize_to_patches(64, 8)"),
            size_after("resize_to_pixels(900, 9000, 6)"),
        )
        for size in (size for size in self.SIZES if 1 / 3 < size[0] / size[1] < 3):
            self.assertBetween(math.prod(patches(*size)), 40 * 64, 64 * 64)
            self.assertBetween(math.prod(pixels(*size)), 900, 9000)
            self.assertSame([np.mod(patches(*size), 8), np.mod(pixels(*size), 6)], [[0, 0]] * 2)

    @parameterized.parameters(
        ("resize_to_fit((40, 30))", (15, 30), [5, 5, 10, 10]),
        ("resize_to_fit((40, 30), cover=True)", (40, 80), [40 / 3, 40 / 3, 80 / 3, 80 / 3]),
        ("resize_to_bucket([(20, 20), (15, 28), (28, 15)])", (15, 28), [4, 5, 9, 10]),
        ("resize_to_canvas([(20, 20), (40, 60), (90, 90)])", (40, 60), [10, 15, 20, 25]),
    )
    def test_boxes_follow(self, spec, size, box):
        pipeline = tfext.pipeline(spec, roles={"boxes": tfext.roles.Boxes("xyxy")})
        found = pipeline({"image": support.noise(30, 60, 3), "boxes": [[10.0, 10, 20, 20]]})
        self.assertEqual(found["image"].shape[:2], size)
        self.assertWithin(found["boxes"], [box], 1e-4)


@parameterized.parameters(True, False)
class LayoutTest(support.TestCase):
    def test_channels_first(self, native):
        for shape, dtype in [((5, 7, 3), "f4"), ((2, 5, 7, 4), "u1"), ((0, 5, 7, 2), "i8")]:
            pixels = support.noise(*shape).astype(dtype)
            found = tfext.pipeline("channels_first", native=native)({"image": pixels})
            self.assertSame(found["image"], np.moveaxis(pixels, -1, -3))
        with self.assertRaisesRegex(ValueError, "no longer laid out"):
            tfext.pipeline("channels_first|resize(4)", native=native)({"image": pixels})

    def test_each_patch_is_the_pixels_at_its_position(self, native):
        pixels = support.noise(12, 18, 3).astype(np.float32)
        for merge, planar, frames in itertools.product((1, 2), (False, True), (None, 2)):
            op = tfext.ops.Patches(3, 30, merge, planar, frames, "mask", "at", "grid")
            found = tfext.pipeline([op], native=native)({"image": pixels})
            self.assertSame(found["grid"], [1, 4, 6] if frames else [4, 6])
            self.assertSame(found["mask"], np.arange(30) < 24)
            self.assertSame(found["at"][2], [1, 0] if merge == 2 else [0, 2])
            self.assertLen(np.unique(found["at"][:24], axis=0), 24)
            self.assertFalse(found["image"][24:].numpy().any())
            for patch, (y, x) in zip(found["image"][:24], 3 * found["at"].numpy()):
                part = pixels[y : y + 3, x : x + 3]
                planes = np.moveaxis(part, -1, 0) if planar else part[None]
                self.assertSame(patch, np.repeat(planes, frames or 1, axis=0).ravel())

    def test_a_value_range_on_the_way_changes_nothing(self, native):
        given = {"image": support.encode(support.noise(12, 18, 3)), "_seed": [0, 0]}
        for start in ("decode|pad_to(18, 7)", "decode|pad_to(18, 7.5)", "decode|random_erasing(1)"):
            toned = tfext.pipeline(f"{start}|vgg_value_range", native=native)
            for layout in ("channels_first", "patches(3, 40, 2, True, 2)"):
                whole = support.traced(tfext.pipeline([toned, layout]), given)
                self.assertSame(whole(given), tfext.pipeline(layout, native=False)(toned(given)))

    def test_what_does_not_fit_is_refused(self, native):
        given = {"image": support.noise(12, 18, 3)}
        for spec, message in {
            "patches(5)": "is 12x18, which 5 does not divide",
            "patches(3, 20)": "has 24 patches",
            "tiles(13)": r"is 12x18. Put pad_to\(13\)",
        }.items():
            with self.assertFails(message):
                support.traced(tfext.pipeline(spec, native=native), given)(given)

    def test_tiles_cover_images_and_masks(self, native):
        given = {"image": support.noise(10, 17, 3), "mask": support.noise(10, 17, seed=1)}
        found = support.traced(tfext.pipeline("tiles((6, 8), 5)", native=native), given)(given)
        for key, whole in given.items():
            tiles = [whole[y : y + 6, x : x + 8] for y in (0, 4) for x in (0, 5, 9)]
            self.assertSame(found[key], np.stack(tiles))


class ServingTest(support.TestCase):
    def test_a_saved_model_takes_a_batch_of_files_of_any_sizes(self):
        spec = "decode|resize_small(16, 'bicubic', 'pillow')|central_crop(12)|value_range"
        files = [
            support.encode(support.noise(20, 30, 3)),
            support.encode(support.noise(41, 25), "PNG"),
        ]
        module, pipeline = tf.Module(), tfext.pipeline(spec, native=False)
        module.serve = tf.function(pipeline, [{"image": tf.TensorSpec([None], tf.string)}])
        tf.saved_model.save(module, path := str(support.folder()))
        serve = tf.saved_model.load(path).serve
        expected = np.stack([tfext.pipeline(spec)({"image": file})["image"] for file in files])
        self.assertWithin(serve({"image": tf.constant(files)})["image"], expected, 1.01 / 127.5)
        self.assertEqual(pipeline({"image": files[:1]})["image"].shape, (1, 12, 12, 3))
        with self.assertFails("is not a JPEG or PNG"):
            serve({"image": tf.constant([files[0], b"text"])})

    def test_a_random_pipeline_still_draws_once_for_a_clip(self):
        frames = [support.encode(support.noise(20, 30, 3), "PNG")] * 4
        clip = tfext.pipeline("decode|random_crop(5)", batched=False, native=False)(
            {"image": frames}
        )["image"]
        self.assertLen(np.unique(clip, axis=0), 1)

    @parameterized.parameters(
        "resize(12, 'bilinear', 'torchvision')|value_range",
        "resize(12)|value_range(clip_values=True)",
        "resize_small(16)|central_crop(12)|vgg_value_range",
        "resize_small(16, 'nearest')|central_crop(12)|value_range",
        "resize_long(16, 'bicubic')|pad_to(16, exact=True)|value_range",
        "resize_small(16, 'bicubic', 'pillow', style='torchvision')"
        "|central_crop(12, style='torchvision')|clip_value_range|channels_first",
    )
    @support.slow
    def test_tensorflow_lite_needs_no_flex_ops(self, spec):
        function = tf.function(tfext.pipeline(spec, native=False))
        traced = function.get_concrete_function({"image": tf.TensorSpec([None, None, 3], tf.uint8)})
        model = tf.lite.TFLiteConverter.from_concrete_functions([traced], function).convert()
        for shape in [(40, 29, 3), (23, 57, 3)]:
            pixels, lite = support.noise(*shape), tf.lite.Interpreter(model_content=model)
            (given,), (made,) = lite.get_input_details(), lite.get_output_details()
            lite.resize_tensor_input(given["index"], shape)
            lite.allocate_tensors()
            lite.set_tensor(given["index"], pixels)
            lite.invoke()
            found = lite.get_tensor(made["index"])
            self.assertWithin(found, tfext.pipeline(spec)({"image": pixels})["image"], 0.02)


if __name__ == "__main__":
    support.main()
