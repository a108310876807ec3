"""`normalize` and `cast`."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support

PIXELS = support.noise(6, 8, 3)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def run(spec, **example):
    return tfext.pipeline(spec)(example)


class NormalizeTest(support.TestCase):
    @parameterized.parameters(
        ("normalize", PIXELS),
        ("normalize", PIXELS.astype(np.uint16) * 257),
        ("normalize", PIXELS.astype(np.float32)),
        ("normalize", PIXELS.astype(np.int64)),
        ("value_range(0, 1)|flip_lr(0)|normalize", PIXELS),
        ("value_range(0, 1)|cast('float64')|normalize", PIXELS),
        ("value_range(0, 1, in_max=1)|normalize", PIXELS / np.float32(255)),
        ("cast('float32')|normalize", PIXELS.astype(np.uint16) * 257),
        ("cast('int32')|normalize", PIXELS),
        (
            "cast('float32', outkey='x')|value_range(0, 1)|flip_lr(0, inkey='x')|normalize",
            PIXELS,
        ),
        ("value_range(0, 1)|rename('image', 'x')|copy('x', 'image')|normalize", PIXELS),
        ("one_of('value_range(0, 1)', 'flip_lr(0)|value_range(0, 1)')|normalize", PIXELS),
        ("decode(dtype='uint16')|normalize", support.encode(PIXELS, "PNG")),
    )
    def test_equals_to_tensor_and_normalize(self, spec, image):
        result = run(spec, image=image)["image"]
        self.assertEqual(result.dtype, tf.float32)
        self.assertWithin(result, (PIXELS / 255 - MEAN) / STD, 1e-5)

    def test_its_own_numbers_another_key_and_black(self):
        grey = PIXELS[..., :1]
        self.assertWithin(run("normalize(0.5, 0.25, key='x')", x=grey)["x"], grey / 63.75 - 2, 1e-5)
        self.assertWithin(
            run("normalize", image=np.zeros((1, 1, 3)))["image"], [[-MEAN / STD]], 1e-5
        )

    def test_has_the_bits_of_vgg_value_range_on_a_photo(self):
        photo = next(self.real("flowers102").rglob("*.jpg")).read_bytes()
        ours, vgg = (f"decode|resize(64)|{op}" for op in ("normalize", "vgg_value_range"))
        self.assertSame(run(ours, image=photo), run(vgg, image=photo))

    @parameterized.parameters(
        "normalize",
        "vgg_value_range",
        "vgg_value_range(120, 1)",
        "value_range(-1, 1)",
        "value_range(-0.5, 0.5)",
        "value_range(1, 0)",
        "value_range(-1, 1)|cast('float16')",
        "value_range(-1, 1)|copy('image', 'x')|rename('x', 'image')",
        "one_of('value_range(0, 1)', 'value_range(0, 2)')",
    )
    def test_refuses_what_is_normalized(self, spec):
        with self.assertRaisesRegex(ValueError, 'normalize: "image" is normalized already'):
            run(f"{spec}|normalize", image=PIXELS)

    @parameterized.parameters(
        [PIXELS / 255], [PIXELS // 128], [PIXELS / 127.5 - 1], [PIXELS - 120.0], [PIXELS * 257.0]
    )
    def test_refuses_floats_in_another_unit(self, image):
        with self.assertFails("do not look like 0 to 255"):
            run("normalize", image=np.float32(image))

    def test_refuses_numbers_for_0_to_255(self):
        with self.assertRaisesRegex(ValueError, "from 0 to 1.*vgg_value_range"):
            tfext.pipeline("normalize((123.7, 116.3, 103.5), 58)")

    @parameterized.parameters("normalize", "mosaic(8)|normalize", "mosaic(8)|value_range")
    @support.slow
    def test_judges_each_example_of_a_batch(self, spec):
        images = np.float32([PIXELS, PIXELS / 255, PIXELS])
        load = {"preprocess": spec, "batch_size": 3, "on_error": "skip"}
        (batch,) = tfext.load({"image": images}, **load)
        self.assertLen(batch["image"], 3 if "mosaic" in spec else 2)


class CastTest(support.TestCase):
    @parameterized.parameters(
        (np.int64([0, 255]), "uint8"),
        (np.float32([-3, 7]), "int8"),
        (np.uint8([0, 255]), "bool"),
        (np.array([True, False]), "float32"),
        (np.float64([0.1, np.inf, np.nan]), "float16"),
        (np.uint32([2**24, 1]), "float32"),
        (np.uint64([2**63 - 1]), "int64"),
        (np.int64(3), np.int32),
    )
    def test_equals_numpy(self, values, dtype):
        result = tfext.ops.Cast(dtype, key="x")({"x": values})["x"].numpy()
        self.assertEqual(result.dtype, dtype)
        self.assertSame(result, values.astype(dtype))

    @parameterized.parameters(
        (np.int64([0, 256]), "uint8"),
        (np.int8([-1]), "uint8"),
        (np.int64([-1]), "uint64"),
        (np.uint64([2**63]), "int64"),
        (np.float32([0.5]), "int32"),
        (np.float32([np.nan]), "int32"),
        (np.float32([2**31]), "int32"),
        (np.float32([1e5]), "float16"),
        (np.int32([2**24 + 1]), "float32"),
        (np.int64([2**53 + 1]), "float64"),
        (np.int32([257]), "bfloat16"),
        (tf.ragged.constant([[1], [], [300]]), "uint8"),
    )
    def test_refuses_to_change_a_value(self, values, dtype):
        with self.assertFails(f'"x" has a value that {dtype} cannot hold'):
            tfext.ops.Cast(dtype, key="x")({"x": values})

    def test_rounds_images_and_leaves_other_fields(self):
        result = run("cast('uint8')", image=PIXELS - np.float32(0.4), mask=np.int32(PIXELS))
        self.assertSame(result["image"], PIXELS)
        self.assertEqual((result["image"].dtype, result["mask"].dtype), (tf.uint8, tf.int32))

    def test_follows_channels_first(self):
        result = run("normalize|channels_first|cast('bfloat16')", image=PIXELS)["image"]
        self.assertEqual(result.dtype, tf.bfloat16)
        self.assertWithin(result, ((PIXELS / 255 - MEAN) / STD).transpose(2, 0, 1), 0.01)

    @parameterized.parameters(
        ("value_range(0, 1)|cast('uint8')", PIXELS, "does not scale.*runs from 0 to 1"),
        ("normalize|cast('int8')", PIXELS, "does not scale.*is normalized"),
        ("cast('uint16')", PIXELS, "gives 0 to 65535"),
        ("cast('uint8')", np.uint16(PIXELS), "runs from 0 to 65535"),
        ("cast('uint8')", np.float32(PIXELS / 255), "has fractions that go up to 1"),
        ("cast('uint8')", np.float32(PIXELS) + 9, "cannot hold.*clip_values"),
        ("cast('float32')|vgg_value_range", np.uint16(PIXELS), "is uint16"),
        ("cast('float32')", b"file", "still encoded"),
        ("cast('float')", PIXELS, "dtype must be one of"),
    )
    def test_keeps_an_images_unit(self, spec, image, message):
        with self.assertRaisesRegex((ValueError, tf.errors.OpError), message):
            run(spec, image=image)

    @support.slow
    def test_on_a_batch_only_the_bad_example_fails(self):
        pipeline = tfext.pipeline("cast('uint8', key='label')")
        self.assertIn("on whole batches", pipeline.explain(batched=True))
        options = {"preprocess": pipeline, "batch_size": 3}
        (batch,) = tfext.load({"label": [1, 256, 3]}, on_error="skip", **options)
        self.assertSame(batch["label"], np.uint8([1, 3]))


if __name__ == "__main__":
    support.main()
