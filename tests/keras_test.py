"""`tfext.keras.Preprocess` on Keras's TensorFlow back end, and the guide's recipe for resuming."""

import contextlib
import dataclasses
import json
import signal

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import manual, support
from tfext.keras import Preprocess

PIXELS = support.noise(3, 40, 29, 3)
EVALUATION = "resize_small(16)|central_crop(12)|value_range"
# Each with the most by which one step of a uint8 pixel changes the result.
PORTABLE = [
    ("resize(12)|value_range(clip_values=True)", 2 / 255),
    ("resize_small(16)|central_crop(12)|vgg_value_range|channels_first", 0.018),
    ("resize_small(16, 'bicubic', 'pillow')|central_crop(12)|clip_value_range", 0.016),
    ("resize_long(16, 'bilinear', True)|pad_to(16, (1, 2, 3), 'both')", 1),
    ("resize_small(16, 'bicubic')|central_crop(12)|normalize", 0.018),
    ("central_crop(12)|cast('uint8')|cast('float32')", 0),
    ("letterbox(20)|value_range(0, 1)", 1 / 255),
    ("resize_to_fit(20, 'nearest', 'pillow')|rot90(1)|flip_lr(1)", 0),
]


def one_by_one(steps, images):
    """Returns what the C kernels make of each image alone."""
    return np.stack([tfext.pipeline(steps)(image) for image in images])


def model_of(steps, shape=PIXELS.shape[1:], dtype="uint8"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), Preprocess(steps)])


def any_size(dtype):
    return tf.TensorSpec([None, None, None, 3], dtype)


def run_in_lite(model, images):
    """Converts with builtin ops only, which is the converter's default, and runs the result."""
    path = str(support.folder())
    model.export(path, verbose=False)
    lite = tf.lite.Interpreter(
        model_content=tf.lite.TFLiteConverter.from_saved_model(path).convert()
    )
    (given,), (made,) = lite.get_input_details(), lite.get_output_details()
    lite.resize_tensor_input(given["index"], images.shape)
    lite.allocate_tensors()
    lite.set_tensor(given["index"], images)
    lite.invoke()
    return lite.get_tensor(made["index"])


def through_json(layer):
    return Preprocess.from_config(json.loads(json.dumps(layer.get_config())))


@dataclasses.dataclass(frozen=True)
class Halve(tfext.ops.Op):
    def apply(self, example, context):
        return {**example, "image": example["image"] // 2}


class ModelTest(support.TestCase):
    def test_it_resizes_as_pillow_does(self):
        model = model_of("resize((12, 10), 'bicubic', 'pillow')|value_range(0, 1)")
        expected = [Image.fromarray(x).resize((10, 12), Image.Resampling.BICUBIC) for x in PIXELS]
        for found in (model(PIXELS), model.predict(PIXELS, verbose=0)):
            self.assertWithin(found, np.stack(expected) / 255, 1.001 / 255)

    @parameterized.parameters(
        ("resize_to_fit(20)", (None, 40, 30, 3), (None, 20, 15, 3), "uint8"),
        ("resize_small(20)|channels_first", (2, None, None, 3), (2, 3, None, None), "uint8"),
        (f"decode|{EVALUATION}", (None,), (None, 12, 12, 3), "float32"),
    )
    def test_shapes_and_dtypes(self, steps, given, shape, dtype):
        layer = Preprocess(steps)
        found = layer(keras.KerasTensor(given, "string" if len(given) == 1 else "uint8"))
        self.assertEqual((found.shape, found.dtype), (shape, dtype))
        self.assertEqual(layer.compute_output_shape(given), shape)
        self.assertEqual(layer.supports_jit, len(given) > 1)

    def test_masks_follow_in_a_dict_or_a_list(self):
        mask = support.noise(3, 40, 29)
        inputs = [keras.Input((40, 29, 3), dtype="uint8"), keras.Input((40, 29), dtype="uint8")]
        layer = Preprocess(tfext.pipeline("central_crop(9)", keys=("image", "mask")))
        expected = PIXELS[:, 15:24, 10:19], mask[:, 15:24, 10:19]
        self.assertSame(tuple(keras.Model(inputs, layer(inputs))([PIXELS, mask])), expected)
        self.assertSame(layer({"image": PIXELS, "mask": mask})["mask"], expected[1])
        shapes = layer.compute_output_shape({"image": (None, 40, 29, 3), "mask": (None, 40, 29)})
        self.assertEqual(shapes, {"image": (None, 9, 9, 3), "mask": (None, 9, 9)})

    def test_a_static_size_that_is_too_small_fails_as_the_model_is_built(self):
        with self.assertRaisesRegex(ValueError, "is 22x16, smaller than the crop"):
            model_of("resize_small(16)|central_crop(20)")

    def test_other_checks_run_with_the_model(self):
        model = model_of("central_crop(20)|value_range", (None, None, 3), "float32")
        with self.assertFails("is 10x29, smaller than the crop"):
            tf.function(model, input_signature=[any_size(tf.float32)])(PIXELS[:, :10])
        with self.assertFails("takes pixel values from 0 to 255"):
            model.predict(PIXELS / 255, verbose=0)

    def test_random_steps_are_refused(self):
        class Subclassed(keras.Model):
            def __init__(self):
                super().__init__()
                self.layer = Preprocess("flip_lr")

            def call(self, images):
                return self.layer(images)

        def add_noise(example):
            return {"image": example["image"] + tf.random.normal([])}

        for attempt in [
            lambda: model_of("resize(12)|flip_lr"),
            lambda: model_of([add_noise], dtype="float32"),
            lambda: Subclassed()(PIXELS),
            lambda: Subclassed().predict(PIXELS, verbose=0),
            lambda: Preprocess("flip_lr")(PIXELS, training=False),
        ]:
            with self.assertRaisesRegex(ValueError, r"draws random numbers.*dataset\.map"):
                attempt()

    def test_an_exact_colour_op_is_not_random(self):
        self.assertSame(model_of("invert")(PIXELS), 255 - PIXELS)

    def test_a_pipeline_for_clips_is_refused(self):
        with self.assertRaisesRegex(ValueError, "batched=False"):
            Preprocess(tfext.pipeline("resize(8)", batched=False))

    def test_gradients_are_those_of_tensorflows_resize(self):
        images = tf.constant(PIXELS, tf.float32)
        steps = "resize(16, 'bilinear', True)|central_crop(12)|value_range"

        def gradient(function):
            with tf.GradientTape() as tape:
                tape.watch(images)
                loss = tf.reduce_sum(function(images) ** 2)
            return tape.gradient(loss, images)

        def by_hand(x):
            return tf.image.resize(x, (16, 16), antialias=True)[:, 2:14, 2:14] / 127.5 - 1

        for function in (Preprocess(steps), model_of(steps, dtype="float32")):
            self.assertWithin(gradient(function), gradient(by_hand), 1e-6)

    @parameterized.parameters("mixed_float16", "mixed_bfloat16")
    def test_a_mixed_policy_costs_no_precision(self, policy):
        self.addCleanup(keras.config.set_dtype_policy, "float32")
        keras.config.set_dtype_policy(policy)
        images = np.float32(PIXELS) * 0.99
        layer, given = Preprocess(EVALUATION), keras.Input(images.shape[1:])
        for function in (layer, keras.Model(given, layer(given))):
            self.assertWithin(function(images), one_by_one(EVALUATION, images), 1e-5)
        # A Sequential model casts its own input, which leaves whole pixel values as they are.
        found = keras.Sequential([layer])(np.float32(PIXELS))
        self.assertWithin(found, one_by_one(EVALUATION, np.float32(PIXELS)), 1e-5)
        head = keras.Sequential([Preprocess(EVALUATION), keras.layers.Dense(1)])
        self.assertEqual(head(images).dtype.name, policy.removeprefix("mixed_"))

    @parameterized.parameters(False, True)
    @support.slow
    def test_fit_learns_what_it_would_from_preprocessed_images(self, jit_compile):
        def fit(images, *first_layers):
            keras.utils.set_random_seed(0)
            layers = [*first_layers, keras.layers.Flatten(), keras.layers.Dense(1)]
            model = keras.Sequential(layers)
            model.compile("sgd", "mse", jit_compile=jit_compile)
            model.fit(images, np.arange(3.0), batch_size=2, epochs=2, shuffle=False, verbose=0)
            return model.get_weights()[0]

        images = np.float32(PIXELS)
        expected = fit(one_by_one(EVALUATION, images))
        self.assertWithin(fit(images, Preprocess(EVALUATION)), expected, 1e-4)


class DatasetTest(support.TestCase):
    def test_each_image_of_a_batch_gets_its_own_crop_from_the_kernels(self):
        ramps = np.tile(np.arange(200, dtype=np.uint8)[:, None], (16, 1, 1, 3))
        batches = tf.data.Dataset.from_tensors((ramps, np.arange(16)))
        layer = Preprocess("random_crop((1, 4))")
        in_a_container = keras.Sequential([Preprocess("random_crop((1, 4))")])
        for function in (layer, lambda x, y: (layer(x), y), lambda x, y: (in_a_container(x), y)):
            mapped = batches.map(tf.autograph.experimental.do_not_convert(function))
            ((crops, labels),) = support.rows(mapped)
            self.assertSame(labels, np.arange(16))
            self.assertSame(crops[:, 0, :, 0], crops[:, 0, :1, 0] + np.arange(4))
            self.assertGreater(len(np.unique(crops[:, 0, 0, 0])), 4)
            self.assertIn(b"TfextRender", support.graph_of(mapped))

    def test_seeds_make_it_reproducible(self):
        batches = tfext.with_seeds(tf.data.Dataset.from_tensors((PIXELS, np.arange(3))), 7)
        expected = batches.map(tfext.pipeline("random_crop(8)", batched=True))
        found = batches.map(Preprocess("random_crop(8)"))
        self.assertSame(support.rows(found), support.rows(expected))

    def test_native_false_is_kept(self):
        layer = through_json(Preprocess(tfext.pipeline("resize(8)", native=False)))
        self.assertNotIn(
            b"Tfext", support.graph_of(tf.data.Dataset.from_tensors(PIXELS).map(layer))
        )


class SavingTest(support.TestCase):
    def test_a_step_without_a_spec_is_an_error(self):
        for step, name in [(lambda example: example, "<lambda>"), (Halve(), "halve")]:
            with self.assertRaisesRegex(TypeError, f"{name} cannot be saved.*tfext.ops.register"):
                Preprocess(["resize(8)", step]).get_config()

    def test_a_registered_op_must_be_registered_again(self):
        with support.own_registry():
            tfext.ops.register(Halve)
            config = Preprocess(Halve()).get_config()
            self.assertSame(Preprocess.from_config(config)(PIXELS), PIXELS // 2)
        with self.assertRaisesRegex(ValueError, 'registered op "halve". Import'):
            Preprocess.from_config(config)

    def test_an_op_is_not_taken_for_its_namesake(self):
        built_in = Preprocess("invert").get_config()
        with support.own_registry():
            tfext.ops.register(type("Invert", (Halve,), {}))
            registered = Preprocess("invert").get_config()
            with self.assertRaisesRegex(ValueError, "now shadows"):
                Preprocess.from_config(built_in)
        with self.assertRaisesRegex(ValueError, 'registered op "invert"'):
            Preprocess.from_config(registered)

    def test_loading_evaluates_no_code(self):
        config, marker = Preprocess("resize(8)").get_config(), support.folder() / "marker"
        config["steps"]["steps"] = [f"resize(open({str(marker)!r}, 'w'))"]
        with self.assertRaisesRegex(ValueError, "literal arguments"):
            Preprocess.from_config(config)
        self.assertFalse(marker.exists())

    @support.slow
    def test_a_new_process_loads_the_file(self):
        processor = json.dumps({"image_processor_type": "CLIPImageProcessor"}).encode()
        with_roles = tfext.pipeline(
            [tfext.pipeline("pad_to(44)", masks={"depth": 7}), "central_crop(42)"],
            keys=("image", "depth"),
            roles={"depth": tfext.roles.Mask(9)},
        )
        every_form = [
            EVALUATION,
            tfext.ops.Resize((8, 9), "bicubic", "pillow"),
            ["letterbox(20)", tfext.ops.VggValueRange([100, 110, 120], 64.5)],
            tfext.pretrained(support.tree({"preprocessor_config.json": processor})),
        ]
        images = keras.Input((40, 29, 3), dtype="uint8")
        outputs = [Preprocess(steps)(images) for steps in every_form]
        outputs.append(Preprocess(with_roles)((images, images))[1])
        root = support.folder()
        keras.Model(images, outputs).save(root / "model.keras")
        np.save(root / "images.npy", PIXELS)
        code = """if True:
            import sys, numpy as np, tfext
            assert "tfext.keras" not in sys.modules and "keras" not in sys.modules
            import keras, tfext.keras
            np.savez("results", *keras.saving.load_model("model.keras")(np.load("images.npy")))
        """
        support.python("-c", code, cwd=root)
        *found, depth = np.load(root / "results.npz").values()
        for result, steps, tolerance in zip(
            found, every_form, [0.008, 1, 0.016, 0.031], strict=True
        ):
            self.assertWithin(result, one_by_one(steps, PIXELS), tolerance)
        padded = np.pad(PIXELS, [(0, 0), (0, 4), (0, 15), (0, 0)], constant_values=7)
        self.assertSame(depth, padded[:, 1:43, 1:43])


@support.slow
class ExportTest(support.TestCase):
    def test_a_saved_model_runs_without_tfext(self):
        root, steps = support.folder(), f"decode|{EVALUATION}"
        files = [support.encode(support.noise(30, 50, 3)), support.encode(PIXELS[0], "PNG")]
        for number, file in enumerate(files):
            (root / str(number)).write_bytes(file)
        np.save(root / "images.npy", np.float32(PIXELS))
        model_of(steps, (), "string").export(str(root / "files"), verbose=False)
        model_of(steps, (None, None, 3), "float32").export(str(root / "pixels"), verbose=False)
        code = """if True:
            import sys
            sys.modules["tfext"] = None
            import numpy as np, tensorflow as tf
            files, pixels = tf.saved_model.load("files"), tf.saved_model.load("pixels")
            contents = [open(name, "rb").read() for name in "01"]
            np.savez("results", files.serve(contents), pixels.serve(np.load("images.npy")))
            try:
                files.serve([contents[0], b"no image"])
            except tf.errors.InvalidArgumentError as error:
                print(error)
        """
        output, _ = support.python("-c", code, cwd=root)
        self.assertRegex(output, "row 1: decode: .* is not a JPEG or PNG")
        from_files, from_pixels = np.load(root / "results.npz").values()
        self.assertWithin(from_files, one_by_one(steps, files), 0.008)
        self.assertWithin(from_pixels, one_by_one(steps, np.float32(PIXELS)), 1e-5)

    @parameterized.product(case=PORTABLE, dtype=["uint8", "float32"])
    def test_xla_and_lite_give_what_the_kernels_do(self, case, dtype):
        (steps, one_step), images = case, PIXELS.astype(dtype)
        tolerance = one_step * (1.001 if dtype == "uint8" else 0.01)
        model, expected = model_of(steps, dtype=dtype), one_by_one(steps, images)
        self.assertEqual(model.output_shape, (None, *expected.shape[1:]))
        model.compile(jit_compile=True)
        self.assertTrue(model.jit_compile)
        self.assertWithin(model.predict(images, verbose=0), expected, tolerance)
        self.assertWithin(run_in_lite(model, images), expected, tolerance)

    @parameterized.parameters(PORTABLE[1:4])
    def test_xla_and_lite_take_an_unknown_size(self, steps, one_step):
        model, expected = model_of(steps, (None, None, 3)), one_by_one(steps, PIXELS)
        compiled = tf.function(model, jit_compile=True, input_signature=[any_size(tf.uint8)])
        self.assertWithin(compiled(PIXELS), expected, one_step * 1.001)
        self.assertWithin(run_in_lite(model, PIXELS), expected, one_step * 1.001)

    @parameterized.parameters(
        (EVALUATION, (None, None, 3)),
        ("resize_long(16, 'nearest')|pad_to(16, exact=True)|value_range", (None, None, 3)),
        ("letterbox(20, method='nearest')|value_range", (40, 29, 3)),
    )
    def test_lite_knows_the_shape_that_later_layers_get(self, steps, shape):
        layers = [keras.layers.Conv2D(2, 3), keras.layers.Flatten(), keras.layers.Dense(2)]
        head, images = keras.Sequential(layers), np.float32(PIXELS)
        model = keras.Sequential([keras.Input(shape), Preprocess(steps), head])
        self.assertWithin(run_in_lite(model, images), head(one_by_one(steps, images)), 1e-4)

    def test_without_checks_a_crop_that_does_not_fit_still_fails(self):
        model = model_of("central_crop(30)", (None, None, 3))
        with self.assertFails("[Ss]lice"):
            tf.function(model, jit_compile=True, input_signature=[any_size(tf.uint8)])(PIXELS)
        with self.assertRaisesRegex(RuntimeError, "SLICE"):
            run_in_lite(model, PIXELS)


@support.slow
class ResumingTest(support.TestCase):
    def test_the_guides_recipe_ends_as_an_unbroken_run_does(self):
        recipe = manual.find_block("docs/keras.md", "BackupAndRestore").code
        program = "import keras\nkeras.utils.set_random_seed(0)\n" + recipe
        images = {
            f"samples/photos/{n % 3}/{n}.png": support.noise(40, 50, 3, seed=n) for n in range(18)
        }
        root = support.tree({name: support.encode(x, "PNG") for name, x in images.items()})
        self.enter_context(contextlib.chdir(root))
        exec(program, unbroken := {})

        kill_in_the_third_epoch = """if True:
            import os, keras
            def kill(callback, batch, logs=None):
                if callback.model.optimizer.iterations.numpy() == 8:
                    os.kill(os.getpid(), 9)
            keras.callbacks.BackupAndRestore.on_train_batch_end = kill\n"""
        support.python("-c", kill_in_the_third_epoch + program, code=-signal.SIGKILL)
        report = "print(json.dumps([history.history, model.get_weights()[0].tolist()]))"
        output, _ = support.python("-c", program + report)
        history, weights = json.loads(output)
        self.assertEqual(history["loss"], unbroken["history"].history["loss"][2:])
        self.assertEqual(weights, unbroken["model"].get_weights()[0].tolist())


if __name__ == "__main__":
    support.main()
