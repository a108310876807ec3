"""big_vision's ops on keys and shapes."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support

EXAMPLE = {
    "x": np.array([[1], [2]]),
    "none": np.zeros([0], np.int64),
    "name": "dog",
    "captions": {"text": ["a", "b"]},
}


class KeysTest(support.TestCase):
    @parameterized.parameters(
        ("rename('x', 'y')|flatten", "y", [[1], [2]]),
        ("flatten", "captions/text", [b"a", b"b"]),
        ("coco_captions", "captions", [b"a", b"b"]),
        ("reshape([1, -1], key='x')", "x", [[1, 2]]),
        ("squeeze_last_dim(key='x')", "x", [1, 2]),
        ("pad_to_shape([None, 4], 9, 'both', key='x')", "x", [[9, 1, 9, 9], [9, 2, 9, 9]]),
        ("setdefault('none', 5)", "none", [5]),
        ("setdefault('name', 'cat')", "name", b"dog"),
        ("setdefault('new', 1.5)", "new", 1.5),
        ("strfmt('a {name}, {{%s}}')", "text", b"a dog, {%s}"),
    )
    def test_results(self, spec, key, expected):
        self.assertSame(tfext.pipeline(spec)(EXAMPLE)[key], np.array(expected))

    @parameterized.parameters(
        ("reshape([3], key='x')", "has 2 values"),
        ("pad_to_shape([1, 1], key='x')", "is 2x1, which is larger"),
        ("choice(key='none')", "only 0 rows"),
    )
    def test_problems(self, spec, message):
        with self.assertFails(message):
            tfext.pipeline(spec)(EXAMPLE)

    def test_lookup(self):
        (path := support.folder() / "names").write_text("cat\r\ndog\r\n", encoding="utf-8-sig")
        op = tfext.ops.Lookup(path, key="name")
        self.assertSame(op({"name": ["dog", "cat", "fox"]})["name"], np.array([1, 0, -1]))

    def test_choice_takes_the_same_rows_of_each_field_in_their_order(self):
        op = tf.function(tfext.pipeline("choice([1, 3], key=['a', 'b'])"))
        rows = {"a": np.arange(4), "b": np.arange(4) * 10}
        results = [op(rows | {"_seed": np.int64([seed, 0])}) for seed in range(200)]
        for result in results:
            self.assertSame(result["b"], np.sort(result["a"]) * 10)
        self.assertLen({tuple(result["a"].numpy()) for result in results}, 4 + 6 + 4)

    def test_a_renamed_field_keeps_its_role(self):
        example = {"image": support.noise(4, 4, 3), "mask": np.eye(4)}
        result = tfext.pipeline("rename('mask', 'target')|flip_lr(1)")(example)
        self.assertSame(result["target"], np.eye(4)[:, ::-1])


if __name__ == "__main__":
    support.main()
