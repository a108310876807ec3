"""What tfext assumes of AutoGraph's handling of errors, and of op determinism."""

import traceback

import tensorflow as tf
from tensorflow.python.framework import config

from tests import support
from tfext.common import tf_internals


class OwnError(Exception):
    def __init__(self):
        super().__init__("It went wrong.")


def fail(_):
    raise OwnError


class AutographTest(support.TestCase):
    def test_an_object_that_is_never_converted_keeps_its_errors(self):
        @tf_internals.never_convert
        class Failing:
            def __call__(self, value):
                fail(value)

        with self.assertRaises(OwnError):
            tf.data.Dataset.range(1).map(Failing())

    def test_converted_code_raises_a_copy_from_a_generated_file(self):
        try:
            tf.function(fail)(1)
        except Exception as error:
            copy = error
        self.assertNotIsInstance(copy, OwnError)
        self.assertTrue(tf_internals.is_copied_error(copy))
        original = tf_internals.with_original_type(copy)
        self.assertIsInstance(original, OwnError)
        self.assertIn("raise OwnError", original.__notes__[0])
        last_frame = traceback.extract_tb(original.__traceback__)[-1]
        self.assertTrue(tf_internals.is_generated_file(last_frame.filename))


class DeterminismTest(support.TestCase):
    def test_it_can_be_asked_for(self):
        self.assertFalse(tf_internals.is_op_determinism_enabled())
        tf.config.experimental.enable_op_determinism()
        self.addCleanup(config.disable_op_determinism)
        self.assertTrue(tf_internals.is_op_determinism_enabled())


if __name__ == "__main__":
    support.main()
