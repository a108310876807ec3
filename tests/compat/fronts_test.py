"""Tests the replacements for vit_jax's and Paddle's functions."""

from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import support
from tfext import preprocess, vision


class VitJaxTest(support.TestCase):
    def vocabulary(self):
        path = support.folder() / "vocab.txt"
        path.write_text("[PAD]\n[CLS]\nsome\ntest\nwords")
        return path

    def test_bert_outlives_its_file(self):
        path = self.vocabulary()
        tokenizer = preprocess.BertTokenizer(vocab_path=str(path), max_len=3)
        path.unlink()
        self.assertSame(tokenizer(["some", "xxx"]), np.array([[1, 2, 0], [1, 5, 0]]))
        self.assertEqual((tokenizer.cls_token, tokenizer.vocab_size), (1, 5))

    def test_sentencepiece_makes_the_calls_that_users_mock(self):
        with (
            mock.patch("tensorflow_text.SentencepieceTokenizer") as tokenizer_class,
            mock.patch("tensorflow.io.gfile.GFile") as gfile,
        ):
            gfile.return_value.read.return_value = "model"
            tokenizer_class.return_value.string_to_id.return_value = 9
            tokenizer_class.return_value.tokenize.side_effect = [
                tf.constant([4, 9]),
                tf.constant([4, 5, 6, 9]),
            ]
            tokens = preprocess.SentencepieceTokenizer(vocab_path="absent", max_len=3)(["x", "y"])
        self.assertSame(tokens, np.array([[4, 9, 9], [4, 5, 9]]))
        gfile.assert_called_once_with("absent", "rb")
        tokenizer_class.assert_called_once_with(model="model", add_eos=True)
        tokenizer_class.return_value.string_to_id.assert_called_once_with("</s>")
        self.assertEqual(
            tokenizer_class.return_value.tokenize.call_args_list, [mock.call("x"), mock.call("y")]
        )

    def test_images_are_resized_or_cropped(self):
        image = support.noise(30, 50, 3)
        expected = tf.image.resize(image, (8, 8)).numpy() / 127.5 - 1
        self.assertWithin(preprocess.PreprocessImages(8)([image])[0], expected, 2 / 255)
        bordered = np.pad(np.full((12, 10, 3), 255, np.uint8), [(2, 2), (0, 0), (0, 0)])
        cropped = preprocess.PreprocessImages(4, crop=True)([bordered, bordered.swapaxes(0, 1)])
        self.assertSame(cropped, np.ones((2, 4, 4, 3)))

    @parameterized.parameters("bert", "sentencepiece")
    def test_get_pp(self, name):
        path = str(self.vocabulary()) if name == "bert" else support.sentencepiece_model()
        pp = preprocess.get_pp(tokenizer_name=name, vocab_path=path, max_len=3, size=4)
        dataset = tf.data.Dataset.from_tensors({"image": support.noise(9, 9, 3), "text": "test"})
        (result,) = dataset.map(pp)
        kinds = {key: (value.dtype, tuple(value.shape)) for key, value in result.items()}
        self.assertEqual(
            kinds,
            {"image": (tf.float32, (4, 4, 3)), "tokens": (tf.int32, (3,)), "text": (tf.string, ())},
        )
        self.assertEqual(pp({"other": 1}), {"other": 1})


class PaddleTest(support.TestCase):
    @parameterized.parameters(
        ("RGB", "unchanged", "RGB"),
        ("L", "unchanged", "L"),
        ("RGB", "gray", "L"),
        ("L", "rgb", "RGB"),
    )
    def test_decodes_eagerly_and_in_every_kind_of_graph(self, stored_mode, mode, expected_mode):
        path = support.folder() / "photo [1].jpg"
        shape = (20, 30, 3) if stored_mode == "RGB" else (20, 30)
        path.write_bytes(support.encode(support.noise(*shape)))
        channels_last = np.atleast_3d(support.pillow(path.read_bytes(), expected_mode))

        def decode(name):
            return vision.decode_jpeg(vision.read_file(name), mode)

        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            in_session = session.run(decode(path))
        (mapped,) = tf.data.Dataset.from_tensors(str(path)).map(decode)
        for result in (
            decode(path),
            tf.function(decode)(tf.constant(str(path))),
            in_session,
            mapped,
        ):
            self.assertSame(result, channels_last.transpose(2, 0, 1))
        self.assertSame(
            vision.decode_jpeg(path.read_bytes(), mode, data_format="channels_last"), channels_last
        )

    def test_paddles_names_for_the_arguments(self):
        path = support.folder() / "a.jpg"
        path.write_bytes(support.encode(support.noise(4, 5, 3)))
        self.assertEqual(vision.decode_jpeg(x=vision.read_file(filename=path)).shape, (3, 4, 5))

    def test_a_wrong_mode(self):
        with self.assertRaisesRegex(ValueError, "mode must be one of 'unchanged', 'gray', 'rgb'"):
            vision.decode_jpeg(b"", "bgr")


if __name__ == "__main__":
    support.main()
