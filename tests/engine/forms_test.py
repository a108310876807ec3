"""The forms that a pipeline takes, their seeds, and how its errors read."""

import collections
import io
import os
import sys
import traceback
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image
from tensorflow.python.framework import config

import tfext
from tests import support

Dataset = tf.data.Dataset
IMAGE = support.noise(12, 16, 3)
FLIPPED = IMAGE[:, ::-1]
FLIP = tfext.ops.FlipLr(1)


class FormsTest(support.TestCase):
    @parameterized.parameters(np.asarray, tf.constant, Image.fromarray, tf.Variable)
    def test_an_image_gives_a_tensor(self, convert):
        result = FLIP(convert(IMAGE))
        self.assertIsInstance(result, tf.Tensor)
        self.assertSame(result, FLIPPED)

    def test_a_file_gives_a_tensor(self):
        self.assertSame(tfext.pipeline("decode")(support.encode(IMAGE, "PNG")), IMAGE)

    def test_tuples_in_a_map(self):
        named = collections.namedtuple("Named", ["mask", "image"])
        for given, expected in [
            (IMAGE, FLIPPED),
            ((IMAGE, 1), (FLIPPED, 1)),
            ((IMAGE, [0, 1, 1], 0.5), (FLIPPED, [0, 1, 1], 0.5)),
            ((IMAGE, {"a": 1, "b": 2}), (FLIPPED, {"a": 1, "b": 2})),
            ((IMAGE, (1, 2)), (FLIPPED, (1, 2))),
            (({"image": IMAGE, "age": 3}, 1), ({"image": FLIPPED, "age": 3}, 1)),
            (named(IMAGE, IMAGE), named(FLIPPED, FLIPPED)),
        ]:
            dataset = Dataset.from_tensors(given)
            self.assertEqual(dataset.map(FLIP).element_spec, dataset.element_spec)
            self.assertSame(
                next(iter(dataset.map(FLIP))), next(iter(Dataset.from_tensors(expected)))
            )
        self.assertIsInstance(FLIP((IMAGE,)), tuple)

    def test_keys_name_the_items(self):
        roles = {"boxes": tfext.roles.Boxes("xyxy")}
        pp = tfext.pipeline(FLIP, keys=("mask", "image", "boxes"), roles=roles)
        mask, image, boxes = pp(IMAGE[..., 0], IMAGE, [[0, 0, 4, 4]])
        self.assertSame([mask, image, boxes], [FLIPPED[..., 0], FLIPPED, [[12, 0, 16, 4]]])
        with self.assertRaisesRegex(ValueError, "has 4 items.*keys="):
            FLIP(IMAGE, 1, 2, 3)
        for keys in [(), ("a", "a"), ("_seed",), 3, {"a"}]:
            with self.assertRaisesRegex((TypeError, ValueError), "keys must be"):
                tfext.pipeline(FLIP, keys=keys)

    def test_a_target_that_would_be_left_behind_names_keys(self):
        for y in [IMAGE[..., 0], np.zeros((5, 4)), {"boxes": np.zeros((5, 4))}, (1, IMAGE)]:
            pairs = Dataset.from_tensors((IMAGE, y))
            for dataset, batched in [(pairs, None), (pairs.batch(2), None), (pairs.batch(2), True)]:
                with self.assertRaisesRegex(ValueError, 'leave "label.*keys='):
                    dataset.map(tfext.pipeline("resize(4)", batched=batched))
        files = Dataset.from_tensors((IMAGE, support.encode(IMAGE)))  # Only its bytes tell.
        with self.assertFails("leave .*label.*keys="):
            list(files.map(FLIP))

    def test_a_batch_of_one_hot_labels_is_not_taken_for_coordinates(self):
        images = np.stack([IMAGE] * 3)
        self.assertSame(FLIP(images, np.eye(3)), (images[:, :, ::-1], np.eye(3)))
        with self.assertFails('leave "label" behind.*keys=.*batched=True'):
            FLIP(images, np.full((3, 4), 5.0))

    def test_steps_that_change_the_keys(self):
        self.assertSame(tfext.pipeline("rename('image', 'pixels')")(IMAGE, 1), (IMAGE, 1))
        sized = "size_of('image', 'size')"
        self.assertSame(tfext.pipeline(sized, keys=("image", "size"))(IMAGE)[1], [12, 16])
        for steps in (sized, "drop('label')"):
            with self.assertRaisesRegex(ValueError, "has places for.*keys="):
                tfext.pipeline(steps)(IMAGE, 1, 0.5)
        with self.assertRaisesRegex(KeyError, 'no "labels".*named "image", "label"'):
            Dataset.from_tensors((IMAGE, 1)).map(tfext.pipeline("onehot(3)"))

    @parameterized.parameters("1", "L", "P", "RGB", "RGBA", "CMYK")
    def test_pil_images_decode_as_their_files_do(self, mode):
        exif = Image.Exif()
        exif[0x0112] = 6  # A quarter turn.
        format = "JPEG" if mode == "CMYK" else "PNG"
        file = support.encode(Image.fromarray(IMAGE).convert(mode), format, exif=exif)
        pp = tfext.pipeline("decode")
        self.assertWithin(pp(Image.open(io.BytesIO(file))), pp(file), mode == "CMYK")
        channels = {"1": 1, "L": 1, "RGBA": 4}.get(mode, 3)
        self.assertEqual(FLIP(Image.open(io.BytesIO(file))).shape, (16, 12, channels))

    def test_a_palette_mask_gives_its_indices(self):
        mask = Image.fromarray(IMAGE).convert("P")
        result = FLIP({"image": Image.fromarray(IMAGE), "mask": mask})
        self.assertSame(result["mask"], np.asarray(mask)[:, ::-1])

    def test_a_keras_input_names_the_layer(self):
        symbolic = tf.keras.Input((8, 8, 3))
        for given in (symbolic, {"image": symbolic}):
            with self.assertRaisesRegex(TypeError, r"^.{,80}tfext.keras.Preprocess.{,20}$"):
                FLIP(given)


class MistakesTest(support.TestCase):
    def test_a_batch_of_grey_images_is_not_taken_for_one_image(self):
        digits = support.noise(32, 28, 28)
        for batched in (None, True):
            with self.assertRaisesRegex(ValueError, r"x\[\.\.\., None\]"):
                tfext.pipeline("resize(20)", batched=batched)(digits)
        with self.assertRaisesRegex(ValueError, "a batch of grey images"):
            Dataset.from_tensor_slices(digits[:, :20]).batch(4).map(FLIP)
        self.assertEqual(tfext.pipeline("resize(20)", batched=False)(digits).shape, (20, 20, 28))
        self.assertEqual(tfext.pipeline("resize(20)")(digits[..., :13]).shape, (20, 20, 13))

    def test_one_hot_labels_are_not_taken_for_class_numbers(self):
        pp = tfext.pipeline("onehot(3)", batched=True)
        with self.assertFails("one-hot labels already"):
            pp({"labels": np.eye(3, dtype=np.float32)})
        self.assertSame(pp({"labels": np.float32([[2, 0, 0]])})["labels"], [[1, 0, 1]])

    def test_a_numpy_function_is_pointed_to_numpy_step(self):
        with self.assertRaisesRegex(TypeError, "tfext.numpy_step"):
            tfext.pipeline(["decode", lambda example, rng: example])

    def test_a_dataset_is_no_source(self):
        with self.assertRaisesRegex(TypeError, "Give what it was loaded from"):
            tfext.show(Dataset.range(3))


class SeedsTest(support.TestCase):
    CROP = tfext.pipeline("random_crop(4)")
    LARGE = support.noise(300, 300, 3)

    def test_tuples_and_images_draw_as_dicts_do(self):
        def cropped(element):
            return support.rows(
                tfext.with_seeds(Dataset.from_tensors(element).repeat(3), 5).map(self.CROP)
            )

        expected = [example["image"] for example in cropped({"image": IMAGE})]
        self.assertSame(cropped(IMAGE), expected)
        self.assertSame(cropped((IMAGE, 1)), [(image, 1) for image in expected])

    def test_a_batch_gets_a_seed_for_each_row(self):
        batches = Dataset.from_tensors((self.LARGE, 1)).repeat(6).batch(4)
        seeded = tfext.with_seeds(tfext.with_seeds(batches, 0), 1)
        cropped = seeded.map(tfext.pipeline(self.CROP, batched=True)).unbatch()
        self.assertSame(support.rows(cropped), support.rows(cropped))
        self.assertLen({image.tobytes() for image, _ in support.rows(cropped)}, 6)

    @support.slow
    def test_an_image_within_a_function_draws_from_that_functions_seed(self):
        def two_views(example):
            return self.CROP(example["image"]), self.CROP(example["image"])

        views = tfext.load([{"image": self.LARGE}] * 2, preprocess=two_views, epochs=1)
        self.assertSame(support.rows(views), support.rows(views))
        self.assertLen({view.tobytes() for pair in support.rows(views) for view in pair}, 4)

    def test_a_global_seed_does_not_repeat_the_draws(self):
        tf.random.set_seed(0)
        self.addCleanup(tf.random.set_seed, None)
        crops = Dataset.from_tensors(self.LARGE).repeat(2).map(self.CROP)
        self.assertLen({crop.tobytes() for _ in range(2) for crop in support.rows(crops)}, 4)

    def test_op_determinism_asks_for_with_seeds(self):
        tf.config.experimental.enable_op_determinism()
        self.addCleanup(config.disable_op_determinism)
        images = Dataset.from_tensors(IMAGE).repeat(2)
        for dataset, batched in [(images, None), (images.batch(2), True)]:
            pp = tfext.pipeline(self.CROP, batched=batched)
            with self.assertRaisesRegex(ValueError, "enable_op_determinism.*with_seeds"):
                dataset.map(pp)
            self.assertNotEmpty(support.rows(tfext.with_seeds(dataset, 0).map(pp)))
            self.assertNotEmpty(support.rows(dataset.map(tfext.pipeline(FLIP, batched=batched))))


class OwnError(Exception):
    def __init__(self):
        super().__init__("It went wrong.")


def raise_own_error(example):
    raise OwnError


def read_a_missing_key(example):
    return {"image": example["imgae"]}


class TracebackTest(support.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.dict(os.environ, TFEXT_TRACEBACK=""))
        self.previous_hook = self.enter_context(mock.patch.object(sys, "excepthook"))

    def printed(self, kind, function):
        """Returns what Python would print of the error that mapping `function` raises."""
        try:
            Dataset.from_tensors({"image": IMAGE}).map(function)
        except kind:
            sys.excepthook(*sys.exc_info())
        return "".join(traceback.format_exception(*self.previous_hook.call_args.args))

    def assertShort(self, text, *parts):
        self.assertLess(text.count("\n"), 20, text)
        for part in ("in printed", *parts):
            self.assertIn(part, text)

    def test_shows_the_users_line_and_the_message(self):
        self.assertShort(self.printed(KeyError, tfext.pipeline("onehot(3)")), 'no "labels"')
        self.assertShort(self.printed(KeyError, lambda e: tfext.ops.Onehot(3)(e)), 'no "labels"')
        op = tfext.ops.Concat(("image", "image"), axis=5)
        self.assertShort(self.printed(ValueError, op), "that axis")
        self.assertShort(self.printed(ValueError, lambda example: op(example)), "op(example)")

    def test_keeps_the_type_and_the_line_of_a_functions_error(self):
        self.assertShort(self.printed(OwnError, tfext.pipeline(raise_own_error)), "raise OwnError")
        pp = tfext.pipeline(read_a_missing_key)
        self.assertShort(self.printed(KeyError, pp), 'example["imgae"]')

    def test_an_eager_call_keeps_the_users_frames(self):
        try:
            tfext.pipeline(read_a_missing_key)(IMAGE)
        except KeyError as error:
            names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        self.assertEqual(names[1:], ["read_a_missing_key"])

    def test_other_errors_and_the_variable_keep_all_frames(self):
        self.printed(KeyError, tfext.pipeline("onehot(3)"))  # This installs the hook.
        self.assertIn("dataset_ops.py", self.printed(KeyError, read_a_missing_key))
        os.environ["TFEXT_TRACEBACK"] = "1"
        self.assertIn("run_steps", self.printed(KeyError, tfext.pipeline("onehot(3)")))


if __name__ == "__main__":
    support.main()
