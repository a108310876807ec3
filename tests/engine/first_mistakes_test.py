"""The error for each of a new user's first mistakes says what to write, and that works."""

import traceback

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support


def flip_with_numpy(example, rng=None):
    return {**example, "image": np.fliplr(example["image"])}


def first(source, **options):
    return next(iter(tfext.load(source, **options)))


class FirstMistakesTest(support.TestCase):
    def report_of_step(self, step):
        with self.assertRaises(Exception) as caught:
            first(support.tree({"a.png": None}), preprocess=["decode", step])
        return "".join(traceback.format_exception_only(caught.exception))

    @parameterized.parameters(flip_with_numpy, lambda example: example["image"].numpy())
    def test_numpy_in_a_step(self, step):
        self.assertIn("tfext.numpy_step", self.report_of_step(step))

    def test_a_function_of_an_image_as_a_step(self):
        for step in (tf.image.random_flip_left_right, keras.layers.RandomFlip()):
            self.assertIn('f(example["image"])', self.report_of_step(step))

    def test_another_error_gets_no_such_advice(self):
        self.assertNotIn("A step", self.report_of_step(lambda example: example["absent"]))

    def test_the_advice_on_batching_fits_the_field(self):
        with self.assertFails(r"cannot be batched. If it has a row for each object.*pad_objects"):
            first([{"labels": [1]}, {"labels": [1, 2]}], batch_size=2)
        with self.assertFails("cannot be batched. Give it a fixed size"):
            first([{"image": support.noise(4, width, 3)} for width in (4, 5)], batch_size=2)

    def test_a_table_of_paths(self):
        table = support.tree({"a.png": None, "all.csv": b"path,label\na.png,0"}) / "all.csv"
        with self.assertRaisesRegex(Exception, r'tfext.Table\(path, files=\{"image"'):
            first(table, preprocess="decode|resize(8)")
        example = first(tfext.Table(table, files={"image": "path"}), preprocess="decode|resize(8)")
        self.assertEqual(example["image"].shape, (8, 8, 3))

    def test_paths_in_place_of_bytes(self):
        paths = tf.data.Dataset.from_tensors(str(support.tree({"é.PNG": None}) / "é.PNG"))
        with self.assertFails("name, and not its bytes.*tf.io.read_file"):
            support.rows(paths.map(tfext.pipeline("decode")))
        self.assertLen(support.rows(paths.map(tf.io.read_file).map(tfext.pipeline("decode"))), 1)


if __name__ == "__main__":
    support.main()
