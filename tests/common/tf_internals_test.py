"""One test for each thing that tfext assumes of TensorFlow beyond its documented API.

If one fails after an upgrade of TensorFlow, the docstring of the function that it tests says why
tfext needs the assumption.
"""

import gc
import itertools
import threading

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import support
from tfext.common import datasets, tf_internals
from tfext.common.datasets import Dataset
from tfext.common.tf_internals import epoch_counter

ENDLESS = Dataset.range(tf.int64.max)


def add_and_subtract(x):
    """Gives 0 for 1 in float32, unless an optimiser has folded the two constants into one."""
    return (x + 1e8) + -1e8


def fail_on_odd(numbers):
    with tf.control_dependencies([tf.debugging.assert_equal(numbers % 2, tf.zeros_like(numbers))]):
        return numbers + 100


def trace(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def without_injected_prefetch(dataset):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


TRANSFORMATIONS = {
    "io_map": lambda dataset, function: tf_internals.io_map(dataset, function, 2),
    "interleave": lambda dataset, function: tf_internals.interleave(
        dataset, lambda x: Dataset.from_tensors(function(x)), 2, 1
    ),
    "scan": lambda dataset, function: tf_internals.scan(
        dataset, tf.constant(0), lambda state, x: (state, function(x))
    ),
}


class RowMapsTest(support.TestCase):
    def test_rows_are_mapped_at_once_and_an_argument_is_passed_on(self):
        both_have_started = threading.Barrier(2, timeout=60)

        def double(number):
            both_have_started.wait()
            return number * 2

        def work(row):
            doubled = tf.numpy_function(double, [row["number"]], tf.int32, stateful=False)
            return tf.ensure_shape(doubled, []), row["file"]

        specs = {"file": tf.TensorSpec([], tf.string), "number": tf.TensorSpec([], tf.int32)}
        function = trace(work, specs)
        self.assertTrue(tf_internals.can_map_rows(function))

        def map_batch(batch):
            doubled, files = tf_internals.map_rows(function, batch)
            self.assertIs(files, batch["file"])
            return doubled

        options = tf.data.Options()
        options.threading.private_threadpool_size = 2
        batches = Dataset.from_tensors({"file": ["a", "b"], "number": [3, 4]})
        self.assertSame(support.rows(batches.map(map_batch).with_options(options)), [[6, 8]])


class SingleThreadedTest(support.TestCase):
    @parameterized.parameters(
        (lambda x: 2 * x, b"SINGLE_THREADED_EXECUTOR"),
        (lambda x: tf.cond(x > 0, lambda: 2 * x, lambda: x), b""),
    )
    def test_calls_end_on_a_pool_of_one_thread(self, function, executor):
        traced = tf_internals.trace_single_threaded(function, tf.TensorSpec([], tf.int64))
        executors = []

        def call_twice(x):
            result = traced(traced(x))
            calls = [op for op in x.graph.get_operations() if op.type == "PartitionedCall"]
            executors.extend(op.get_attr("executor_type") for op in calls)
            return result

        options = tf.data.Options()
        options.threading.private_threadpool_size = 1
        dataset = Dataset.range(50).map(call_twice, 4).with_options(options)
        self.assertEqual(list(dataset.as_numpy_iterator()), list(range(0, 200, 4)))
        self.assertEqual(executors, [executor] * 2)


class TransformationsTest(support.TestCase):
    @parameterized.named_parameters(TRANSFORMATIONS.items())
    def test_an_attribute_turns_off_the_optimisation_of_functions(self, transform):
        ones = without_injected_prefetch(Dataset.from_tensors(1.0))
        self.assertEqual(support.rows(ones.map(add_and_subtract)), [1])
        self.assertEqual(support.rows(transform(ones, add_and_subtract)), [0])

    @parameterized.named_parameters(TRANSFORMATIONS.items())
    def test_raw_ops_keep_the_order_structures_and_captured_tensors(self, transform):
        table = tf.range(20) * 10

        def look_up(index):
            return {"value": table[index], "ragged": tf.ragged.range([index])}

        dataset = transform(without_injected_prefetch(Dataset.range(20)), look_up)
        self.assertEqual(dataset.element_spec, Dataset.range(20).map(look_up).element_spec)
        self.assertEqual([int(row["value"]) for row in dataset], list(range(0, 200, 10)))

    def test_a_raw_dataset_passes_on_its_length_and_options(self):
        options = tf.data.Options()
        options.threading.private_threadpool_size = 3
        dataset = tf_internals.io_map(Dataset.range(5).with_options(options), tf.identity, 2)
        self.assertLen(dataset, 5)
        self.assertEqual(dataset.options().threading.private_threadpool_size, 3)

    def test_waiting_calls_have_threads_of_their_own(self):
        barrier = threading.Barrier(4, timeout=60)

        def wait_for_the_others(_):
            return tf.numpy_function(lambda: np.int64(barrier.wait()), [], tf.int64)

        options = tf.data.Options()
        options.threading.private_threadpool_size = 1
        dataset = tf_internals.io_map(Dataset.range(4), wait_for_the_others, 4)
        self.assertCountEqual(support.rows(dataset.with_options(options)), range(4))

    @parameterized.parameters(3, 7, tf.data.INFINITE_CARDINALITY, tf.data.UNKNOWN_CARDINALITY)
    def test_a_choice_with_an_endless_input_takes_any_length_unchecked(self, length):
        dataset = tf_internals.with_length(Dataset.range(3).filter(lambda _: True), length, ENDLESS)
        self.assertEqual(dataset.cardinality(), length)
        self.assertEqual([int(number) for number in dataset], [0, 1, 2])

    def test_assert_next_restores_the_shapes_that_concatenate_needs(self):
        pairs = Dataset.range(4).batch(2, drop_remainder=True)
        dataset = tf_internals.with_length(pairs, 2, ENDLESS)
        joined = dataset.concatenate(dataset).padded_batch(4)
        self.assertSame(support.rows(joined), [np.array([[0, 1], [2, 3]] * 2)])


class EpochCounterTest(support.TestCase):
    def epochs(self, seed=0, start_epoch=0):
        """Returns a dataset with the (epoch, key) of its pass, twice."""
        counter = tf_internals.EpochCounter(seed, start_epoch)
        return tf_internals.with_length(counter.epoch().take(2), 2, counter.anchor())

    @parameterized.parameters(0, 7, -3, 2**63 - 1)
    def test_the_numbers_of_each_iterator_are_predicted_whatever_the_global_seed(self, seed):
        tf.random.set_seed(99)
        self.addCleanup(tf.random.set_seed, None)
        first_four = tf_internals.EpochCounter(seed, 0)._random_numbers.batch(4).take(1)
        actual = np.stack(support.rows(first_four.repeat(5)))
        self.assertSame(actual, epoch_counter._predict_numbers(seed, np.arange(5)))

    def test_each_iterator_and_each_repeat_is_the_next_pass(self):
        dataset = self.epochs(start_epoch=10)
        rows = support.rows(dataset) + support.rows(dataset.repeat(2))
        self.assertEqual([epoch for epoch, _ in rows], [10, 10, 11, 11, 12, 12])
        self.assertSame(support.rows(self.epochs(start_epoch=12)), rows[4:])

    def test_an_iterator_that_is_never_read_is_no_pass(self):
        dataset = self.epochs()
        iter(dataset)
        self.assertEqual(support.rows(dataset)[0][0], 0)

    def test_a_checkpoint_saves_the_generator_through_the_anchor(self):
        iterator, restored = (iter(self.epochs().repeat()) for _ in range(2))
        list(itertools.islice(iterator, 5))
        path = tf.train.Checkpoint(iterator=iterator).save(str(support.folder() / "checkpoint"))
        tf.train.Checkpoint(iterator=restored).restore(path)
        self.assertEqual([int(row[0]) for row in itertools.islice(restored, 4)], [2, 3, 3, 4])


class GraphsTest(support.TestCase):
    def test_the_default_graph_is_that_of_the_innermost_function_or_branch(self):
        def check():
            self.assertIs(tf_internals.current_graph(), tf.constant(0).graph)
            return 0

        trace(lambda flag: check() + tf.cond(flag, check, check), tf.TensorSpec([], tf.bool))

    def test_only_a_graph_for_a_session_counts_as_one(self):
        self.assertFalse(tf_internals.in_session_graph())
        trace(lambda: self.assertFalse(tf_internals.in_session_graph()))
        with tf.Graph().as_default():
            self.assertTrue(tf_internals.in_session_graph())
            trace(lambda: self.assertTrue(tf_internals.in_session_graph()))

    def test_a_tensor_is_local_only_in_the_graph_that_computes_it(self):
        eager = tf.constant([1])

        def outer(lengths):
            def inner():
                local = [lengths + eager, tf.ragged.range(lengths), tf.sparse.from_dense(lengths)]
                self.assertTrue(all(map(tf_internals.is_local, local)))
                self.assertFalse(any(map(tf_internals.is_local, [lengths, eager, 3, "text"])))

            trace(inner)

        trace(outer, tf.TensorSpec([1], tf.int32))

    def test_calls_are_counted_for_the_same_tensors_of_one_trace(self):
        def count_calls(seed, image):
            example = {"_seed": seed, "image": image}
            for expected in range(3):
                self.assertEqual(tf_internals.earlier_calls(dict(example)), expected)
                tf_internals.count_call(example)
            self.assertEqual(tf_internals.earlier_calls({"_seed": seed, "image": image + 1}), 0)

        specs = tf.TensorSpec([2], tf.int64), tf.TensorSpec([])

        def with_nested_trace(seed, image):
            count_calls(seed, image)
            trace(count_calls, *specs)  # Its tensors have the same names.

        for _ in range(2):
            trace(with_nested_trace, *specs)

    def test_eager_calls_are_not_counted(self):
        example = {"_seed": tf.constant([1, 2])}
        tf_internals.count_call(example)
        self.assertEqual(tf_internals.earlier_calls(example), 0)

    @parameterized.parameters(
        (lambda: tf.random.uniform([]), "RandomUniform"),
        (lambda: tf.random.normal([]), "RandomStandardNormal"),
        (lambda: tf.random.truncated_normal([]), "TruncatedNormal"),
        (lambda: tf.random.shuffle([1, 2]), "RandomShuffle"),
        (lambda: tf.random.categorical([[0.0]], 1), "Multinomial"),
        (lambda: tf.random.get_global_generator().normal([]), "RngReadAndSkip"),
        (
            lambda: tf.image.sample_distorted_bounding_box([4, 4, 3], [[[0, 0, 1, 1.0]]])[0],
            "SampleDistortedBoundingBoxV2",
        ),
        (lambda: tf.random.stateless_normal([], [1, 2]), None),
        (lambda: tf.random.stateless_categorical([[0.0]], 1, [1, 2]), None),
    )
    def test_stateful_random_ops_are_known_by_their_names(self, draw, expected):
        self.assertEqual(tf_internals.stateful_random_op(trace(draw)), expected)

    def test_a_graphs_library_holds_all_nested_functions(self):
        draw = tf.function(lambda: tf.random.uniform([]), autograph=False)

        def draw_in_a_branch(number):
            return tf.cond(number > 0, draw, lambda: 0.0)

        def draw_in_a_dataset(number):
            return Dataset.from_tensors(number).map(draw_in_a_branch).get_single_element()

        for function, expected in [(draw_in_a_dataset, "RandomUniform"), (tf.identity, None)]:
            dataset = tf_internals.io_map(Dataset.range(2), function, 1)
            self.assertEqual(tf_internals.stateful_random_op_of_map(dataset), expected)


class ValuesTest(support.TestCase):
    def example(self, length=2):
        dense = tf.range(length)
        ragged = tf.ragged.range(dense)
        return {"dense": dense, "others": (ragged, tf.sparse.from_dense(dense))}

    @parameterized.parameters(None, 2)
    def test_specs_are_batched_and_unbatched_as_by_a_dataset(self, batch_size):
        examples = Dataset.from_tensors(self.example())
        batches = examples.batch(2, drop_remainder=batch_size is not None)
        self.assertEqual(
            tf_internals.batched_spec(examples.element_spec, batch_size), batches.element_spec
        )
        self.assertEqual(
            tf_internals.unbatched_spec(batches.element_spec), batches.unbatch().element_spec
        )

    def test_optionals_of_any_shapes_can_be_batched_and_gathered(self):
        examples = Dataset.range(1, 4).map(self.example)
        batch = examples.map(tf_internals.wrap).batch(3)
        backwards = batch.map(lambda wrapped: tf.gather(wrapped, [2, 1, 0])).unbatch()
        restored = backwards.map(lambda row: tf_internals.unwrap(row, examples.element_spec))
        self.assertEqual(restored.element_spec, examples.element_spec)
        self.assertSame(
            tf.nest.flatten(list(restored), expand_composites=True),
            tf.nest.flatten(list(examples)[::-1], expand_composites=True),
        )

    def test_an_optional_holds_its_tensors_by_reference(self):
        pixels = tf.range(1000)
        gathered = tf.gather(tf.stack([tf_internals.wrap(pixels)] * 2), 1)
        restored = tf_internals.unwrap(gathered, tf.TensorSpec.from_tensor(pixels))
        self.assertTrue(np.shares_memory(memoryview(restored), memoryview(pixels)))


class ResumedTest(support.TestCase):
    def test_a_dataset_keeps_and_lists_its_inputs(self):
        resumed, other = Dataset.range(3), Dataset.range(3)
        tf_internals.mark_resumed(resumed)
        derived = Dataset.zip(other, tf_internals.io_map(resumed.batch(2), tf.identity, 1))
        del resumed
        gc.collect()
        self.assertTrue(tf_internals.is_resumed(derived.repeat().prefetch(1)))
        self.assertFalse(tf_internals.is_resumed(other.batch(2)))


class ErrorsAsGapsTest(support.TestCase):
    """What `tfext.common.datasets` needs of `ignore_errors`."""

    def test_zip_advances_all_its_inputs_when_one_throws(self):
        survivors = datasets.numbered_survivors(Dataset.range(4).map(fail_on_odd), np.int64(4))
        self.assertEqual(support.rows(survivors), [(0, 100), (2, 102), (4, 0)])

    @parameterized.parameters(
        ([2, 4], [102, 104], [True, True]),
        ([1, 4, 6], [104, 104, 106], [False, True, True]),
        ([1, 3], [0, 0], [False, False]),
    )
    def test_a_dataset_goes_on_after_an_error(self, rows, expected, survived):
        actual = datasets.try_rows(fail_on_odd, tf.constant(rows))
        self.assertSame(actual, (expected, survived))


class SnapshotTest(support.TestCase):
    def dataset(self, factor=2):
        def many_ops(x):
            for addend in range(40):
                x = tf.cond(x > 0, lambda x=x: x, lambda x=x: -x) if addend < 3 else x + addend
            return x * factor

        return tf_internals.WithStableSnapshot(Dataset.range(9).map(many_ops).map(many_ops))

    @parameterized.parameters({}, {"shard_func": lambda x: x * 0}, {"compression": "GZIP"})
    def test_only_an_equal_dataset_reuses_it(self, **options):
        path = support.folder()
        for factor, num_snapshots in [(2, 1), (2, 1), (2, 1), (3, 2), (2, 2)]:
            dataset = self.dataset(factor)
            self.assertEqual(support.rows(dataset.snapshot(path, **options)), support.rows(dataset))
            self.assertLen(list(path.iterdir()), num_snapshots)


class RuntimeTest(support.TestCase):
    def test_a_live_iterator_is_found_and_stopped(self):
        iterator = iter(ENDLESS.prefetch(2))
        next(iterator)
        self.assertTrue(tf_internals.has_run_an_op())
        self.assertIn(id(iterator), list(map(id, tf_internals.live_iterators())))
        tf_internals.stop_iterator(iterator)
        self.assertEmpty(list(iterator))

    def test_a_failed_op_keeps_its_error_when_ctrl_c_is_let_through(self):
        tf_internals.let_ctrl_c_through_failed_ops()
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "Incompatible.*name: sum$"):
            tf.raw_ops.AddV2(x=tf.range(2), y=tf.range(3), name="sum")


if __name__ == "__main__":
    support.main()
