"""TfextRenderRows on random descriptions, right and wrong. CI runs this under ASan too."""

import contextlib

import numpy as np
import tensorflow as tf

from tests import support
from tfext.kernels import batch, codecs, render
from tfext.kernels.batch import DeferredImage
from tfext.kernels.decoding import Decoding
from tfext.kernels.layout import Layout
from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization
from tfext.kernels.view import View

NORMALIZATION = Normalization([1, 2, 3], [4, 5, 6])


def stacked(images):
    tensors = tf.nest.map_structure(lambda *rows: tf.stack(rows), *(image[1:] for image in images))
    return DeferredImage(images[0].recipe, *tensors)


def arranged(pixels, layout):
    """What a layout makes of a clip or an image, in NumPy."""
    if not layout.patch_size:
        return np.moveaxis(pixels, -1, -3) if layout.planar else pixels
    size, square = layout.patch_size, layout.patch_size * layout.merge
    patches = [
        pixels[y : y + size, x : x + size]
        for top in range(0, pixels.shape[0], square)
        for left in range(0, pixels.shape[1], square)
        for y in range(top, top + square, size)
        for x in range(left, left + square, size)
    ]
    if layout.planar:
        planes = [np.moveaxis(patch, -1, 0) for patch in patches]
        return np.array([np.repeat(plane, layout.copies, 0).ravel() for plane in planes])
    return np.array([np.tile(patch.ravel(), layout.copies) for patch in patches])


class BatchTest(support.TestCase):
    def test_every_layout_is_padded_as_numpy_pads_it(self):
        random = np.random.default_rng(0)
        for trial in range(48):
            planar, normalizes, kind = trial % 2 == 0, trial % 4 < 2, trial // 4 % 3
            layout = Layout(planar, 2, merge=2, copies=2) if kind == 0 else Layout(planar)
            normalization = NORMALIZATION if normalizes else None
            images, expected = [], []
            for _ in range(3):
                frames = [random.integers(1, 4)] if kind == 2 else []
                pixels = support.noise(*frames, *4 * random.integers(1, 9, 2), 3, seed=trial)
                known = tf.TensorShape([None] * (pixels.ndim - 1) + [3])
                data = tf.constant(b"head" + pixels.tobytes())
                image = DeferredImage.from_bytes(data, 4, pixels.shape, known)
                images.append(
                    image.with_recipe(normalization=normalization, layout=layout, num_calls=2)
                )
                values = NORMALIZATION(pixels).numpy() if normalizes else pixels
                expected.append(arranged(values, layout))

            rendered = batch.render_batch(stacked(images), tf.constant([True, False, True]), 9)
            wanted = np.full([3, *np.maximum(expected[0].shape, expected[2].shape)], 9, np.float32)
            for row in (0, 2):
                wanted[(row, *map(slice, expected[row].shape))] = expected[row]
            self.assertWithin(rendered.values, wanted, message=trial)

    def test_wrong_numbers_are_refused_and_reach_no_other_memory(self):
        random = np.random.default_rng(0)
        pixels = support.noise(12, 8, 3)
        view = render.pack_view(View.whole(tf.constant([12, 8])).resize([8, 4])).numpy()
        extremes = [0, 1, -1, 2, 3, 4, 9, 2**16, 2**31 - 1, -(2**31)]
        num_accepted = 0
        for trial in range(1500):
            is_file = trial % 2
            numbers = {
                "origins": np.int32([[1, 0, 1, 12, 8]]),
                "views": view[None].copy(),
                "bounds": np.int64([0, 96]),
                "layout": np.int32([3, 8, 4, 0, 0, 1, trial // 2 % 2, 1]),
                "rows": np.int32([0, 1]),
            }
            for _ in range(random.integers(1, 3)):
                name = random.choice(["origins", "views", "bounds", "layout", "layout", "rows"])
                # The loader limits a view's sizes, so that they cannot use up the memory.
                choices = extremes[:7] if name == "views" else extremes
                numbers[name].flat[random.integers(numbers[name].size)] = random.choice(choices)
            with contextlib.suppress(
                tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError
            ):
                kernels(True).tfext_render_rows(
                    data=[support.encode(pixels) if is_file else pixels.tobytes()],
                    programs=np.zeros([1, trial // 4 % 2, 12]),
                    tables=np.zeros([1, 0], np.uint8),
                    ok=[True],
                    options=codecs.pack_options(Decoding(2**20, 3)) if is_file else [],
                    fill=np.uint8(0),
                    normalization=NORMALIZATION.table(),
                    padding=0.0,
                    batch=kernels(True).tfext_empty_batch(96, 0.0),
                    **numbers,
                )
                num_accepted += 1
        self.assertBetween(num_accepted, 100, 1000)


if __name__ == "__main__":
    support.main()
