"""One test for each thing that tf_internals/tracing.py assumes of TensorFlow."""

import tensorflow as tf

from tests import support
from tfext.common import tf_internals


def answers_in(run, question):
    """Returns a question's answers in a function that `run` traces, and deep within that."""
    answers = []

    def ask(x):
        answers.append(question())
        return x

    def function(x):
        return tf.cond(ask(x) > 0, lambda: tf.function(ask, autograph=False)(x), lambda: x)

    run(tf.autograph.experimental.do_not_convert(function))
    return answers


class TracingTest(support.TestCase):
    def test_only_what_follows_from_constants_and_static_shapes_is_folded(self):
        values = []

        def fold(x):
            size = tf.constant(x.shape[1:].as_list())
            drawn = tf.random.uniform([], maxval=9, dtype=tf.int32)
            for tensor in (tf.reduce_min(size - 2) * 3, tf.shape(x)[0] + 1, x + 1, drawn):
                values.append(tf.get_static_value(tf_internals.fold_constant(tensor)))

        tf.function(fold, autograph=False).get_concrete_function(tf.TensorSpec([None, 5, 7]))
        self.assertEqual(values, [9, None, None, None])

    def test_where_a_graph_is_going_to_run(self):
        one = tf.constant(1)
        runs = {
            "map": tf.data.Dataset.from_tensors(one).map,
            "parallel map": lambda f: tf.data.Dataset.from_tensors(one).map(f, 2),
            "xla": lambda f: tf.function(f, jit_compile=True)(one),
            "graph": lambda f: tf.function(f)(one),
            "eager": lambda f: f(one),
        }
        for name, run in runs.items():
            in_dataset = answers_in(run, tf_internals.in_dataset_function)
            self.assertEqual(in_dataset, ["map" in name] * 2, name)
            self.assertEqual(answers_in(run, tf_internals.in_xla_function), [name == "xla"] * 2)


if __name__ == "__main__":
    support.main()
