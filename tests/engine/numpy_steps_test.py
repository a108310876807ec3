"""`tfext.numpy_step`: a function on NumPy values as a step."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine import seeds

Dataset = tf.data.Dataset


def photos(count=8):
    files = {
        f"{'ab'[n % 2]}/{n}.png": support.encode(support.noise(20 + n, 30, 3, seed=n), "PNG")
        for n in range(count)
    }
    return tfext.Folder(support.tree(files))


def add_noise(example, rng):
    example["image"] += rng.integers(0, 9, example["image"].shape, np.uint8)
    return example


def mapped(function, *examples, **options):
    """Returns the dataset of a step in a bare `map`, over examples of static shapes."""
    columns = tf.nest.map_structure(lambda *values: tf.stack(values), *examples)
    return Dataset.from_tensor_slices(columns).map(tfext.numpy_step(function, **options))


class RandomnessTest(support.TestCase):
    @support.slow
    def test_threads_resuming_and_checkpoints_change_nothing(self):
        source = photos()

        def load(**options):
            steps = ["decode|random_crop(8)", tfext.numpy_step(add_noise), "flip_lr"]
            return tfext.load(
                source, preprocess=steps, shuffle=True, epochs=2, batch_size=2, **options
            )

        alone = support.rows(load(num_parallel_workers=1))
        self.assertSame(support.rows(load(num_parallel_workers=4, start_step=3)), alone[3:])

        dataset = load(num_parallel_workers=4)
        first, second = iter(dataset), iter(dataset)
        self.assertSame([next(first), next(first)], alone[:2])
        path = tf.train.Checkpoint(iterator=first).write(str(support.folder() / "state"))
        tf.train.Checkpoint(iterator=second).read(path)
        self.assertSame(list(second), alone[2:])

    def test_each_example_and_each_step_draws_anew(self):
        def draw(key):
            return tfext.numpy_step(lambda example, rng: example | {key: rng.integers(2**62)})

        pipeline = tfext.pipeline([draw("a"), draw("b")])
        plain = Dataset.from_tensors({"id": 0}).repeat(5)
        seeded = tfext.with_seeds(plain, seed=3).map(pipeline, num_parallel_calls=3)
        rows = support.rows(seeded)
        self.assertSame(support.rows(seeded), rows)
        self.assertSame(pipeline({"id": 0, "_seed": seeds.fold(3, 2)}), rows[2])
        rows += support.rows(plain.map(pipeline))
        self.assertLen({row[key] for row in rows for key in "ab"}, 20)

    def test_each_row_of_a_batch_of_tuples_draws_its_own(self):
        pairs = Dataset.from_tensors((tf.zeros([6, 6, 3], tf.uint8), 1)).repeat(3)
        steps = [tfext.numpy_step(add_noise), "cast('float32')|normalize"]
        batches = tfext.with_seeds(pairs.batch(3), 0).map(tfext.pipeline(steps, batched=True))
        self.assertEqual(batches.element_spec[0].shape[1:], (6, 6, 3))
        ((images, labels),) = support.rows(batches)
        self.assertEqual((len({image.tobytes() for image in images}), len(labels)), (3, 3))
        with self.assertRaisesRegex(ValueError, "batched="):
            pairs.batch(3).map(tfext.pipeline(steps))

    def test_other_randomness_gets_a_warning(self):
        with self.assertWarnsRegex(UserWarning, "cannot be repeated or resumed"):
            mapped(lambda example, rng: {"x": np.random.rand()}, {"x": 1})


class FieldsTest(support.TestCase):
    def test_what_the_function_gets(self):
        seen = []

        def record(example, rng):
            seen.append(example)
            example["image"][:] = 7
            return example

        example = {
            "image": tf.zeros([40, 40, 3], tf.uint8),
            "label": tf.constant(2),
            "meta": {"name": tf.constant("é\0"), "tags": tf.constant(["a", "b"])},
            "a/b": tf.ragged.constant([[[1, 2]], [], [[3, 4], [5, 6]]], ragged_rank=1),
            "words": tf.ragged.constant([[["x"], []], [["y", "z"]]]),
        }
        step = tfext.numpy_step(record)
        for run in (step, lambda given: next(iter(Dataset.from_tensors(given).map(step)))):
            result, got = run(example), seen[-1]
            self.assertIsInstance(got["label"], np.int32)
            self.assertIsInstance(got["meta"]["name"], bytes)
            self.assertTrue(got["meta"]["name"] == "é\0" and "b" in got["meta"]["tags"])
            self.assertEqual([row.shape for row in got["a/b"]], [(1, 2), (0, 2), (2, 2)])
            self.assertSame(result["meta"], example["meta"])
            for key in ("a/b", "words"):
                self.assertEqual(result[key].to_list(), example[key].to_list())
            self.assertEqual((np.max(example["image"]), np.min(result["image"])), (0, 7))

    def test_new_keys_python_values_and_static_shapes(self):
        def describe(example, rng):
            image = example["image"]
            return {
                "image": image[:16, :12] / np.float32(255),
                "label": int(example["label"]) + 1,
                "mean": float(image.mean()),
                "size": list(image.shape[:2]),
                "stem": example["file_name"].decode()[:-4],
                "bright": np.flatnonzero(image[0, :, 0] > 128),
                "is_tall": image.shape[0] > image.shape[1],
            }

        source = photos(2)
        dataset = tfext.load(source, preprocess=["decode", tfext.numpy_step(describe)])
        found = {key: (spec.dtype.name, spec.shape) for key, spec in dataset.element_spec.items()}
        self.assertEqual(
            {key: (name, shape.as_list()) for key, (name, shape) in found.items()},
            {
                "image": ("float32", [16, 12, 3]),
                "label": ("int64", []),
                "mean": ("float32", []),
                "size": ("int64", [2]),
                "stem": ("string", []),
                "bright": ("int64", [None]),
                "is_tall": ("bool", []),
            },
        )
        for row, plain in zip(support.rows(dataset), support.rows(tfext.load(source))):
            expected = describe(plain, None)
            self.assertAlmostEqual(row.pop("mean"), expected.pop("mean"), places=4)
            self.assertSame(row, expected | {"stem": expected["stem"].encode()})

    def test_sizes_that_depend_on_draws_or_values_stay_open(self):
        def change(example, rng):
            kept = example["labels"] != 9
            return {
                "image": example["image"][: rng.integers(5, 20)],
                "boxes": example["boxes"][kept].tolist(),
                "labels": example["labels"][kept].tolist(),
            }

        def example(labels):
            return {"image": tf.zeros([20, 30, 3]), "boxes": tf.ones([2, 4]), "labels": labels}

        dataset = mapped(change, *map(example, map(tf.constant, ([1, 9], [9, 9], [1, 2]))))
        self.assertEqual(dataset.element_spec["image"].shape.as_list(), [None, 30, 3])
        rows = support.rows(dataset)
        self.assertEqual([row["boxes"].shape for row in rows], [(1, 4), (0, 4), (2, 4)])
        self.assertEqual({row["labels"].dtype.name for row in rows}, {"int32"})

    def test_a_later_resize_takes_any_size(self):
        def trim(example, rng):  # Made-up images have no black border.
            return {"image": example["image"][example["image"].any(axis=(1, 2))]}

        image = np.pad(np.full((6, 8, 3), 9, np.uint8), [(2, 2), (0, 0), (0, 0)])
        pipeline = tfext.pipeline([tfext.numpy_step(trim), "resize(4)"])
        (row,) = support.rows(Dataset.from_tensors({"image": image}).map(pipeline))
        self.assertSame(row["image"], np.full((4, 4, 3), 9))

    def test_later_ops_move_boxes_and_masks_and_leave_nothing_behind(self):
        def drop_first(example, rng):
            return example | {key: example[key][1:] for key in ("boxes", "labels")}

        example = {
            "image": support.noise(20, 30, 3),
            "mask": support.noise(20, 30),
            "boxes": np.float32([[0, 0, 5, 5], [2, 3, 10, 12]]),
            "labels": np.array([4, 5]),
        }
        roles = {"boxes": tfext.roles.Boxes("xyxy", linked=["labels"])}
        steps = [tfext.numpy_step(drop_first), "flip_lr(1)|pad_objects(2)"]
        (row,) = support.rows(Dataset.from_tensors(example).map(tfext.pipeline(steps, roles=roles)))
        self.assertSame(row["boxes"], [[20, 3, 28, 12], [0, 0, 0, 0]] * np.ones((2, 4)))
        self.assertSame([row["labels"], row["mask"]], [np.array([5, 0]), example["mask"][:, ::-1]])

        add_depth = tfext.numpy_step(lambda given, rng: given | {"depth": given["image"][..., 0]})
        with self.assertRaisesRegex(ValueError, 'flip_lr would leave "depth" behind'):
            tfext.load(photos(2), preprocess=["decode", add_depth, "flip_lr"])

    def test_the_range_of_floats_is_judged_again(self):
        scale = tfext.numpy_step(lambda example, rng: {"image": example["image"] / np.float32(255)})
        pipeline = tfext.pipeline(["value_range(0, 255)", scale, "normalize"])
        with self.assertFails("do not look like 0 to 255"):
            pipeline({"image": support.noise(4, 4, 3)})

    def test_encoded_images_can_be_decoded_by_the_function(self):
        def decode(example, rng):
            return {"image": support.pillow(example["image"])[:9, :9]}

        source = photos(2)
        dataset = tfext.load(source, preprocess=tfext.numpy_step(decode), batch_size=2)
        self.assertEqual(dataset.element_spec["image"].shape, (2, 9, 9, 3))
        expected = [row["image"][:9, :9] for row in support.rows(tfext.load(source))]
        self.assertSame(next(iter(dataset))["image"], np.stack(expected))

    @support.slow
    def test_keras_builds_a_model_from_the_shapes(self):
        import keras

        crop = tfext.numpy_step(lambda example, rng: example | {"image": example["image"][:8, :8]})
        steps = ["decode", crop, "normalize"]
        batches = tfext.load(photos(), preprocess=steps, batch_size=4, as_supervised=True)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        self.assertTrue(np.isfinite(model.fit(batches, verbose=0).history["loss"][0]))


class ErrorsTest(support.TestCase):
    def test_an_exception_names_its_record_and_can_be_skipped(self):
        def picky(example, rng):
            if example["file_name"] == "b/3.png":
                raise ZeroDivisionError("not this one")
            return example

        source, steps = photos(), ["decode", tfext.numpy_step(picky), "resize(4)|normalize"]
        expected = r"b/3.png: numpy_step\(picky\) raised ZeroDivisionError: not this one \(numpy_st"
        with self.assertFails(expected):
            support.rows(tfext.load(source, preprocess=steps))
        (batch,) = tfext.load(source, preprocess=steps, batch_size=8, on_error="skip")
        self.assertLen(batch["image"], 7)
        with self.assertFails(expected):
            tfext.numpy_step(picky)({"file_name": "b/3.png"})

    @support.slow
    def test_the_function_never_sees_a_failed_example(self):
        names = []
        step = tfext.numpy_step(lambda example, rng: names.append(example["file_name"]) or example)
        source = tfext.Folder(support.tree({"bad.png": b"\x89PNG", "good.png": None}))
        dataset = tfext.load(source, preprocess=["decode", step], on_error="skip")
        self.assertLen(support.rows(dataset), 1)
        self.assertNotIn(b"bad.png", names)

    @support.slow
    def test_a_function_that_needs_real_data(self):
        source = photos(2)
        weights = {"a/0.png": 0.5, "b/1.png": 2.0}

        def weigh(example, rng):
            example["weight"] = weights[example.pop("file_name")]
            return example

        step = tfext.numpy_step(weigh)
        with self.assertRaisesRegex(ValueError, 'needs "weight".*KeyError.*outputs='):
            tfext.load(source, preprocess=[step, "copy('weight', 'w')"])
        with self.assertFails("outputs=.*weight.*tf.float32.*file_name.*None.*cannot be skipped"):
            support.rows(tfext.load(source, preprocess=step, on_error="skip"))
        outputs = {"weight": tf.TensorSpec([], tf.float32), "file_name": None}
        rows = support.rows(tfext.load(source, preprocess=tfext.numpy_step(weigh, outputs=outputs)))
        self.assertEqual([row["weight"] for row in rows], [0.5, 2])

    @parameterized.parameters(
        (0.5, "is float32 .*expected to be int32"),
        (2**40, "is int64"),
        ([1, 2], r"is int32 \(2,\)"),
        ("text", "is string"),
        (None, "holds None"),
        ([[1], [1, 2]], "differ in length"),
    )
    def test_a_result_is_never_bent_to_fit(self, value, message):
        dataset = mapped(lambda example, rng: {"x": value if example["x"] == 9 else 1}, {"x": 9})
        with self.assertFails(message):
            support.rows(dataset)

    def test_mistakes(self):
        with self.assertRaisesRegex(TypeError, "two arguments: example, rng"):
            tfext.numpy_step(lambda example: example)
        with self.assertRaisesRegex(TypeError, "takes a function, not 'flip'"):
            tfext.numpy_step("flip")
        with self.assertRaisesRegex(TypeError, "outputs must map each key"):
            tfext.numpy_step(add_noise, outputs={"x": tf.float32})
        with self.assertFails("must return the example, a dict, not NoneType"):
            support.rows(mapped(lambda example, rng: None, {"x": 1}))
        with self.assertRaisesRegex(ValueError, r"numpy_step\(add_noise\) works on single"):
            tfext.pipeline(["mixup", tfext.numpy_step(add_noise)])

    @parameterized.parameters(("", 0), ("raise SystemExit(3)", 3))
    @support.slow
    def test_the_process_exits_with_a_live_iterator(self, ending, code):
        script = f"""
import time, tfext
def slow(example, rng):
    time.sleep(0.02)
    return example
step = tfext.numpy_step(slow)
options = dict(epochs=-1, batch_size=2, num_parallel_workers=4)
iterator = iter(tfext.load({{"x": list(range(99))}}, preprocess=step, **options))
next(iterator)
{ending}
"""
        support.python("-c", script, code=code)


if __name__ == "__main__":
    support.main()
