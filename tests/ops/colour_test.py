import numpy as np
import scipy.ndimage
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, ImageEnhance, ImageOps

import tfext
from tests import support
from tfext import ops

RGB = np.asarray(Image.fromarray(support.noise(9, 12, 3) // 2 + 40).resize((70, 45), Image.BICUBIC))


def enhance(kind, factor):
    return lambda image: kind(image).enhance(factor)


def blurred(sigma):
    def blur(image):
        pixels = np.atleast_3d(image).astype(float)
        return scipy.ndimage.gaussian_filter(pixels, (sigma, sigma, 0))

    return blur


ORACLES = {
    "brightness(1.7)": enhance(ImageEnhance.Brightness, 1.7),
    "contrast(0.3)": enhance(ImageEnhance.Contrast, 0.3),
    "contrast(2.5)": enhance(ImageEnhance.Contrast, 2.5),
    "saturation(1.9)": enhance(ImageEnhance.Color, 1.9),
    "sharpness(0.2)": enhance(ImageEnhance.Sharpness, 0.2),
    "sharpness(3)": enhance(ImageEnhance.Sharpness, 3),
    "solarize(100)": lambda image: ImageOps.solarize(image, 100),
    "posterize(3)": lambda image: ImageOps.posterize(image, 3),
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "invert": ImageOps.invert,
    "grayscale": lambda image: image.convert("L").convert(image.mode),
    "invert|equalize|brightness(0.5)|autocontrast": lambda image: ImageOps.autocontrast(
        enhance(ImageEnhance.Brightness, 0.5)(ImageOps.equalize(ImageOps.invert(image)))
    ),
    "gaussian_blur(0.7)": blurred(0.7),
    "gaussian_blur(20)": blurred(20),
}


def run(spec, image=RGB, native=True, seed=0, **others):
    return tfext.pipeline(spec, native=native)({"image": image, "_seed": [seed, 0], **others})


class ColourTest(support.TestCase):
    @parameterized.parameters(list(ORACLES))
    def test_equals_its_oracle(self, spec):
        for pixels in (RGB, RGB[..., :1], RGB[:2, :1], np.full((4, 4, 3), 9, np.uint8)):
            image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
            expected = np.atleast_3d(ORACLES[spec](image))
            for native, dtype in [(True, np.uint8), (True, np.float32), (False, np.uint8)]:
                result = run(spec, pixels.astype(dtype), native)["image"]
                self.assertEqual(result.dtype, dtype)
                self.assertWithin(result, expected, 1, (pixels.shape, native, dtype))

    def test_real_photo(self):
        photo = support.pillow(min(self.real("flowers102/jpg").iterdir()).read_bytes())
        for spec, oracle in ORACLES.items():
            self.assertWithin(run(spec, photo)["image"], oracle(Image.fromarray(photo)), 1, spec)

    @parameterized.product(shift=[-0.5, -0.07, 0, 0.33], native=[True, False])
    def test_hue_equals_tensorflow(self, shift, native):
        image = support.noise(40, 40, 3)
        self.assertWithin(
            run(f"hue({shift})", image, native)["image"], tf.image.adjust_hue(image, shift), 1
        )

    def test_one_draw_serves_all_images_and_frames_but_no_mask(self):
        result = run(
            "color_jitter(0.4, 0.4, 0.4, 0.1)", np.stack([RGB] * 2), prev_image=RGB, mask=RGB
        )
        self.assertSame(
            (result["image"], result["mask"]), (np.stack([result["prev_image"]] * 2), RGB)
        )
        self.assertFalse(np.array_equal(result["prev_image"], RGB))

    def test_a_range_is_uniform_and_p_is_its_rate(self):
        grey = np.full((1, 1, 1), 100, np.uint8)
        dataset = tfext.with_seeds(tf.data.Dataset.from_tensors({"image": grey}).repeat(2000), 0)
        (batch,) = dataset.map(tfext.pipeline("brightness((1.5, 2.5), p=0.25)")).batch(2000)
        levels = batch["image"].numpy().ravel()
        self.assertWithin(
            np.histogram(levels, [100, 101, 150, 200, 250])[0], [1500, 0, 250, 250], 70
        )

    def test_floats_pass_untouched_where_nothing_applies(self):
        image = RGB.astype(np.float32) + 0.25
        self.assertSame(run("invert(p=0)", image)["image"], image)

    def test_a_table_of_ones_own_fuses(self):
        class Gamma(ops.ColourOp):
            def table(self, seed):
                return 255 * (tf.range(256.0) / 255) ** 2

        pipeline = tfext.pipeline(["invert", Gamma(), "invert"])
        self.assertNotIn("\n2.", pipeline.explain())
        for native in (True, False):
            expected = 255 - 255 * (1 - RGB / 255) ** 2
            self.assertWithin(run(pipeline, native=native)["image"], expected, 0.51)

    @parameterized.parameters(
        ("gaussian_blur(-1)", "sigma must be from 0 to 100"),
        ("posterize(9)", "bits must be from 0 to 8"),
        ("brightness(1e999)", "factor must be a finite"),
        ("contrast((2, 1))", "factor must be from 2"),
        ("invert(p=2)", "p must be from 0 to 1"),
        ("flip_lr(p=2)", "p must be from 0 to 1"),
        ("color_jitter(hue=0.6)", "hue must be from 0 to 0.5"),
        ("randaug(style='keras')", "style must be one of"),
        ("affine(scale=0)", "scale must be from"),
        ("value_range|randaug", "takes pixel values from 0 to 255.* Swap them"),
        ("vgg_value_range|one_of('invert', '')", "Swap them"),
        ("views(a=(0, 'flip_lr'))", "count of a must be from 1"),
        ("mixup|flip_lr", "flip_lr works on single examples"),
    )
    def test_mistakes(self, spec, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.pipeline(spec)


if __name__ == "__main__":
    support.main()
