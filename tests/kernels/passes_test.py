"""The integer resampler against Pillow, where it has many taps and where its loops end."""

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support

FILTERS = {
    "box": Image.BOX,
    "bilinear": Image.BILINEAR,
    "hamming": Image.HAMMING,
    "bicubic": Image.BICUBIC,
    "lanczos3": Image.LANCZOS,
}


class PassesTest(support.TestCase):
    def check_equals_pillow(self, pixels, size, method):
        channels = [Image.fromarray(channel) for channel in np.moveaxis(pixels, 2, 0)]
        expected = np.dstack([channel.resize(size[::-1], FILTERS[method]) for channel in channels])
        found = tfext.ops.Resize(size, method, "pillow")({"image": pixels})["image"]
        self.assertWithin(found, expected, 1, (pixels.shape, size))

    @parameterized.parameters(list(FILTERS))
    def test_an_axis_that_shrinks_a_lot(self, method):
        flat = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1).repeat(4000, axis=1)
        for pixels in (flat, support.noise(40, 4000, 3)):
            for width in (251, 250, 99, 16, 8, 1):
                self.check_equals_pillow(pixels, (len(pixels), width), method)
                self.check_equals_pillow(pixels.swapaxes(0, 1), (width, len(pixels)), method)

    def test_sides_around_those_of_a_tile_and_a_strip(self):
        random, sides = np.random.default_rng(0), [1, 5, 15, 16, 17, 31, 32, 33, 95, 96, 97, 129]
        for trial in range(150):
            pixels = support.noise(*random.choice(sides, 2), random.integers(1, 6), seed=trial)
            self.check_equals_pillow(pixels, tuple(random.choice(sides, 2).tolist()), "bilinear")

    def test_a_crop_of_the_result_is_the_same_when_fused(self):
        given = {"image": support.noise(700, 900, 3)}
        for size in (7, 43, 44, 56, 57):
            resize, crop = f"resize({size}, 'bicubic', 'pillow')", "central_crop(3)"
            stepwise = tfext.pipeline(crop)(tfext.pipeline(resize)(given))
            self.assertSame(tfext.pipeline(f"{resize}|{crop}")(given), stepwise)


if __name__ == "__main__":
    support.main()
