"""`tfext.keras.Preprocess` on Keras's JAX and PyTorch back ends, by `make test-frameworks`.

A process has one back end, so each test runs `check` in a new one.
"""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import support

STEPS = "central_crop(8)|value_range(0, 1)"
PIXELS = support.noise(4, 12, 12, 3)
EXPECTED = PIXELS[:, 2:10, 2:10] / 255
TRACED = "back end can neither trace nor differentiate.*dataset.map"


def check(back_end):
    import keras

    from tfext.keras import Preprocess

    test = support.TestCase()
    test.assertEqual(keras.backend.backend(), back_end)
    layer = Preprocess(STEPS)

    for images in (PIXELS, keras.ops.convert_to_tensor(PIXELS)):
        found = layer(images)
        test.assertTrue(keras.ops.is_tensor(found))
        test.assertWithin(keras.ops.convert_to_numpy(found), EXPECTED, 1e-6)
    files = np.array([support.encode(image, "PNG") for image in PIXELS], object)
    test.assertWithin(
        keras.ops.convert_to_numpy(Preprocess(f"decode|{STEPS}")(files)), EXPECTED, 1e-6
    )

    batches = tf.data.Dataset.from_tensors((PIXELS, np.ones(4, np.float32)))
    test.assertWithin(support.rows(batches.map(layer))[0][0], EXPECTED, 1e-6)
    head = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    head.compile("sgd", "mse")
    head.fit(batches.map(Preprocess("random_crop(8)|value_range")), shuffle=False, verbose=0)

    model = keras.Sequential([keras.Input((12, 12, 3)), layer, head])
    path = support.folder() / "model.keras"
    model.save(path)
    found = keras.ops.convert_to_numpy(keras.saving.load_model(path)(PIXELS))
    test.assertWithin(found, keras.ops.convert_to_numpy(head(EXPECTED)), 1e-4)

    if back_end == "jax":
        with test.assertRaisesRegex(RuntimeError, TRACED):
            model.predict(PIXELS, verbose=0)
        return

    import torch

    model.compile("sgd", "mse")
    model.fit(batches, shuffle=False, verbose=0)  # PyTorch's `fit` is eager.
    images = torch.tensor(PIXELS, dtype=torch.float32)
    with test.assertRaisesRegex(RuntimeError, TRACED):
        torch.jit.trace(lambda x: layer(x), images)
    compiled = torch.compile(layer, backend="eager")  # It runs what it cannot trace eagerly.
    test.assertWithin(compiled(images), EXPECTED, 1e-6)
    test.assertWithin(compiled(images.flip(0)), EXPECTED[::-1], 1e-6)
    with test.assertRaisesRegex(RuntimeError, TRACED):
        layer(images.requires_grad_())


@support.needs_frameworks("jax", "torch")
class BackEndsTest(support.TestCase):
    @parameterized.parameters("jax", "torch")
    def test_it_works_in_a_dataset_and_eagerly_and_refuses_a_trace(self, back_end):
        code = f"from tests.keras_backends_test import check; check({back_end!r})"
        support.python("-c", code, env={"KERAS_BACKEND": back_end})


if __name__ == "__main__":
    support.main()
