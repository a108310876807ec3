import dataclasses
import warnings

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import ops

IMAGE = support.noise(18, 24, 3)


def run(spec, **fields):
    return tfext.pipeline(spec)({"image": IMAGE, **fields})


class SpecTest(support.TestCase):
    def test_prints_as_written(self):
        spec = 'decode|inception_crop(224)|flip_lr|value_range(-1, 1)|keep("image", "a|b")'
        self.assertEqual(str(tfext.pipeline(spec)), spec)
        self.assertEqual(
            tfext.pipeline(" decode |\n| resize([3, 4]) |").steps,
            (ops.Decode(), ops.Resize((3, 4))),
        )

    def test_is_parsed_inside_a_map_function(self):
        images = tf.data.Dataset.from_tensors({"image": tf.zeros([5, 6, 3])})
        resized = images.map(lambda example: tfext.pipeline("resize([3, 4])")(example))
        self.assertEqual(next(iter(resized))["image"].shape, (3, 4, 3))

    @parameterized.parameters(
        ("resise(3)", r"Did you mean resize\?$"),
        ("resize(3, metod='area')", "metod.*takes: size, method"),
        ("resize(3, 'cubic')", "method must be one of 'area', 'bicubic'"),
        ("resize(0)", "resize: size must be from 1"),
        ("resize", "missing a required argument: 'size'"),
        ("resize(__import__('os').getpid())", "Cannot read the step"),
        ("resize(2**99)", "Cannot read the step"),
        ("resize(" + "[" * 4000, "Cannot read the step"),
        ("flip_lr|" * 2000, "the limit is 10,000"),
        ("value_range(in_min=3, in_max=3)", "must differ"),
        ("panoptic_targets([1])|flip_lr", "flip_lr would leave the targets behind"),
    )
    def test_mistakes(self, spec, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.pipeline(spec)

    def test_fuzzed_specs_parse_or_are_refused(self):
        random, parsed = np.random.default_rng(0), 0
        names = [
            "resize",
            "keep",
            "pad_to",
            "value_range",
            "onehot",
            "decode",
            "random_scale",
            "concat",
        ]
        values = [
            "3",
            "-1",
            "1e999",
            "1" * 400,
            "'a'",
            "(2, 3)",
            "()",
            "[[1]]",
            "{1: 2}",
            "{1, 'a'}",
            "None",
        ]
        values += ["True", "1j", "b'x'", "...", "key='k'", "*x", "**x", "'", "\\", "\0", "|", "é"]
        for _ in range(3000):
            spec = f"{random.choice(names)}({', '.join(random.choice(values, random.integers(4)))})"
            try:
                pipeline = tfext.pipeline(spec)
            except (TypeError, ValueError):
                continue
            self.assertEqual(tfext.pipeline(str(pipeline)), pipeline, spec)
            parsed += 1
        self.assertGreater(parsed, 100)

    def test_a_users_op_and_function(self):
        @ops.register
        @dataclasses.dataclass(frozen=True)
        class InvertForTest(ops.Op):
            top: int = 255

            def apply(self, example, context):
                return {**example, "image": self.top - self.read(example, "image")}

        def only_if_wide(example):
            image = example["image"]
            if tf.shape(image)[1] > 20:
                image = image // 2
            return {"image": image}

        pipeline = tfext.pipeline(["invert_for_test", only_if_wide])
        given = {"image": IMAGE, "_seed": [1, 2]}
        result = support.traced(pipeline, given)(given)
        self.assertSame(result["image"], (255 - IMAGE) // 2)
        self.assertIn("_seed", result)

    def test_explain(self):
        spec = "decode|inception_crop(224)|flip_lr|value_range(-1, 1)"
        self.assertRegex(
            tfext.pipeline(spec).explain(), r"^1\. decode\|.*\n.*one pass; native C kernel"
        )
        self.assertNotIn("C kernel", tfext.pipeline(spec, native=False).explain())
        self.assertRegex(
            tfext.pipeline(spec).explain(batched=True), r"flip_lr\n.*\n2. value_range.*\n.*batches$"
        )
        self.assertIn("\n2. resize(4)", tfext.pipeline("resize(8)|resize(4)").explain())


class ExtendingTest(support.TestCase):
    def test_an_image_op_draws_once_for_all_images(self):
        class AddNoise(ops.ImageOp):
            def transform(self, image, seed):
                return image + tf.cast(seed[0] % 99 + 1, tf.uint8)

        result = AddNoise()({"image": IMAGE, "prev_image": IMAGE, "mask": IMAGE})
        self.assertSame((result["prev_image"], result["mask"]), (result["image"], IMAGE))
        self.assertFalse(np.array_equal(result["image"], IMAGE))

    def test_points_follow_the_pixels(self):
        class Point(tfext.roles.Role):
            def move(self, field, view, context):
                return view.points(field)

        class Transpose(ops.GeometricOp):
            def move(self, view, context):
                return view.transpose()

        steps = ["flip_lr|random_crop((16, 20))", Transpose(), "resize((60, 32), 'nearest')"]
        steps += ["flip_lr|pad_to(70, where='random')", Transpose()]
        pipeline = tfext.pipeline(steps, roles={"meta/eye": Point()})
        self.assertNotIn("\n2.", pipeline.explain())
        for seed in range(8):
            result = pipeline({"image": IMAGE, "meta": {"eye": [9.5, 11.5]}, "_seed": [seed, 0]})
            y, x = np.int32(result["meta"]["eye"])
            self.assertSame(result["image"][y, x], IMAGE[9, 11])

    def test_two_calls_on_one_example_draw_apart(self):
        crop = tfext.pipeline("random_crop(4)")
        dataset = tfext.with_seeds(tf.data.Dataset.from_tensors({"image": IMAGE}).repeat(5), 0)
        pairs = support.rows(dataset.map(lambda example: (crop(example), crop(example))))
        self.assertSame([first for first, _ in pairs], support.rows(dataset.map(crop)))
        self.assertLen({view["image"].tobytes() for pair in pairs for view in pair}, 10)


class RolesTest(support.TestCase):
    def test_masks_are_padded_with_their_fill_and_not_normalized(self):
        masks = {"mask": IMAGE[..., 0], "panoptic": np.ones((18, 24, 1), np.int32)}
        result = run("pad_to(30, 51)|value_range(0, 1)", **masks)
        self.assertWithin(result["image"][-1, -1], [0.2] * 3, 1e-7)
        self.assertSame(result["mask"], np.pad(IMAGE[..., 0], [(0, 12), (0, 6)]))
        self.assertEqual(result["panoptic"][-1, -1, 0], 255000)

    def test_keys_aim_an_op(self):
        result = run("resize(4, outkey='small')|value_range(key='small')")
        self.assertSame(result["image"], IMAGE)
        self.assertEqual((result["small"].shape, result["small"].dtype), ((4, 4, 3), tf.float32))

    @parameterized.parameters(
        ({"segmentation_mask": IMAGE[..., :1]},),
        ({"objects": {"bbox": tf.zeros([2, 4])}},),
        ({"depth": support.encode(IMAGE, "PNG")},),
    )
    def test_nothing_is_left_behind_in_silence(self, fields):
        with self.assertRaisesRegex(
            Exception, f'leave "{next(iter(fields))}.*" behind. Declare it'
        ):
            run("flip_lr", **fields)

    @parameterized.parameters(
        ((5, 17, 3), "Keypoints"),
        ((5, 4), "Boxes"),
        ((5, 18, 24), "Masks"),
        ((2, 18, 24, 3), "Image"),
    )
    def test_what_looks_spatial_is_refused(self, shape, role):
        with self.assertRaisesRegex(ValueError, f'leave "other" behind.*tfext.roles.{role}'):
            run("resize(4)|flip_lr", other=np.zeros(shape, np.float32))

    def test_other_fields_pass(self):
        others = {"tokens": np.zeros((5, 32), int), "inbox_scores": [0.5], "file_name": "a.jpg"}
        with warnings.catch_warnings(action="error", category=UserWarning):
            self.assertEqual(run("resize(4)", **others)["tokens"].shape, (5, 32))

    def test_a_field_that_is_discarded_unused_is_not_left_behind(self):
        objects = {"bbox": tf.zeros([2, 4]), "label": [1, 2]}
        self.assertCountEqual(run("resize(4)|keep('image')", objects=objects), ["image"])
        self.assertCountEqual(
            run("flip_lr|drop('objects/bbox')", objects=objects)["objects"], ["label"]
        )
        with self.assertRaisesRegex(ValueError, 'leave "objects/bbox" behind'):
            run("resize(4)|copy('objects', 'all')|drop('objects')", objects=objects)

    def test_a_decode_into_image_is_fused_with_the_crop(self):
        pipeline = tfext.pipeline("decode(inkey='image/encoded', outkey='image')|inception_crop(4)")
        self.assertNotIn("\n2.", pipeline.explain())
        self.assertEqual(
            pipeline({"image/encoded": support.encode(IMAGE)})["image"].shape, (4, 4, 3)
        )

    def test_declared_fields_move_and_must_exist(self):
        pipeline = tfext.pipeline("pad_to(30)", images=["left", "right"], masks={"depth": -1})
        result = pipeline({"left": IMAGE, "right": IMAGE, "depth": np.zeros((18, 24), np.float32)})
        self.assertEqual((result["right"].shape, float(result["depth"][-1, -1])), ((30, 30, 3), -1))
        with self.assertRaisesRegex(ValueError, '"right" is declared.*has: left'):
            pipeline({"left": IMAGE})

    def test_mistakes(self):
        with self.assertRaisesRegex(KeyError, 'no "lable". The example has: image, label'):
            run("keep('lable')", label=1)
        with self.assertFails(
            r'central_crop\(20\): "image" is 18x24, smaller .* resize_small\(20\)'
        ):
            run("central_crop(20)")
        with self.assertRaisesRegex(ValueError, "still encoded. Put decode before it"):
            run("resize(4)", image=b"x")
        with self.assertRaisesRegex(ValueError, "uint8, which cannot hold its fill 255000"):
            run("pad_to(30)", panoptic=IMAGE[..., :1])

    def test_an_image_whose_channels_come_first_is_refused(self):
        planes = IMAGE.transpose(2, 0, 1)
        for spec in ["resize(8)", "flip_lr", "rotate(10)"]:
            with self.assertFails("is 3x18x24, so its channels seem to come first"):
                run(spec, image=planes)
        for source in [[{"image": planes}, {"image": planes[:, :16]}], {"image": planes[None]}]:
            with self.assertFails("channels seem to come first"):
                list(tfext.load(source, preprocess="decode|resize(8)", batch_size=2))
        spectra = np.zeros((3, 3, 200), np.float32)
        self.assertEqual(run("resize(8)", image=spectra)["image"].shape, (8, 8, 200))


class ValuesTest(support.TestCase):
    def test_ranges(self):
        result = run("value_range(0, 1, in_min=[0, 10, 20], in_max=200, clip_values=True)")["image"]
        low = np.array([0, 10, 20])
        self.assertWithin(result, np.clip((IMAGE - low) / (200 - low), 0, 1), 1e-6)
        expected = (IMAGE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        self.assertWithin(run("vgg_value_range")["image"], expected, 1e-5)

    def test_onehot(self):
        self.assertSame(run("onehot(3)", labels=[0, 2, 2])["labels"], [1, 0, 1])
        self.assertSame(
            run("onehot(2, multi=False, off=-1)", labels=[1, -1])["labels"], [[-1, 1], [-1, -1]]
        )
        with self.assertFails("holds 3, which is not below 3"):
            run("onehot(3)", labels=3)

    def test_big_visions_forms(self):
        self.assertSame(run("concat(['a', 'a'], axis=0)", a=[[1, 2]])["a"], np.array([[1, 2]] * 2))
        self.assertSame(run("onehot(2)", labels=1.0)["labels"], [0, 1])
        with self.assertWarnsRegex(UserWarning, 'there is no "text"'):
            self.assertCountEqual(run("keep('image', 'text')"), ["image"])

    @parameterized.parameters(True, False)
    def test_empty_fields_and_scalars(self, native):
        pipeline = tfext.pipeline("resize(4)", native=native)
        self.assertEqual(
            pipeline({"image": IMAGE, "mask": IMAGE[..., :0]})["mask"].shape, (4, 4, 0)
        )
        for shape in [(0, 4, 4, 3), ()]:
            result = tfext.pipeline("value_range", native=native)(
                {"image": np.zeros(shape, np.uint8)}
            )
            self.assertSame(result["image"], np.full(shape, -1))

    def test_stock_ops_refuse_a_vast_resize(self):
        pipeline = tfext.pipeline("resize_small(224)|central_crop(224)", native=False)
        with self.assertFails("would be resized to 224x13440000"):
            pipeline({"image": np.zeros((1, 60_000, 3), np.uint8)})

    def test_static_shapes_stay_static(self):
        dataset = tf.data.Dataset.from_tensors({"image": IMAGE}).map(
            tfext.pipeline("resize_small(9)")
        )
        self.assertEqual(dataset.element_spec["image"].shape, (9, 12, 3))


class RandomnessTest(support.TestCase):
    def corners(self, dataset):
        mapped = dataset.map(tfext.pipeline("random_crop((1, 2))|flip_lr"), num_parallel_calls=4)
        return [tuple(example["image"].ravel()) for example in support.rows(mapped)]

    def test_draws_are_uniform_and_follow_the_seed(self):
        image = np.arange(8, dtype=np.uint8).reshape(2, 4, 1)
        dataset = tf.data.Dataset.from_tensors({"image": image}).repeat(2400)
        seeded = self.corners(tfext.with_seeds(dataset, 1))
        counts = np.unique(seeded, axis=0, return_counts=True)[1]
        self.assertWithin(counts, [200] * 12, 55)  # Four standard deviations.
        self.assertEqual(self.corners(tfext.with_seeds(dataset, 1)), seeded)
        self.assertNotEqual(self.corners(tfext.with_seeds(dataset, 2)), seeded)
        self.assertNotEqual(self.corners(dataset.take(50)), self.corners(dataset.take(50)))


if __name__ == "__main__":
    support.main()
