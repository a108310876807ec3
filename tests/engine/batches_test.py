"""A pipeline on a batch. The oracle is each example alone, with the same seed."""

import copy
import pickle

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tests.ops import contract_test

Dataset = tf.data.Dataset
BOXES = {"objects/bbox": tfext.roles.Boxes("xyxy", linked=["objects/label"])}
SIZES = [(30, 40), (44, 28), (32, 32), (25, 50), (36, 41)]


def dataset(examples, **shapes):
    """Returns the examples with seeds. `shapes` are for fields whose shape varies."""

    def spec(key, value):
        if isinstance(value, dict):
            return {inner: spec(inner, field) for inner, field in value.items()}
        value = tf.convert_to_tensor(value)
        return tf.TensorSpec(shapes.get(key, value.shape), value.dtype)

    unseeded = Dataset.from_generator(lambda: examples, output_signature=spec("", examples[0]))
    return tfext.with_seeds(unseeded, 1)


def images(count=5, **fields):
    return [
        {"image": support.noise(30, 40, 3, seed=i), "y": i % 3}
        | {key: make(i) for key, make in fields.items()}
        for i in range(count)
    ]


def files():
    return [
        {"image": support.encode(support.noise(*size, 3)), "label": i, "file_name": f"{i}.jpg"}
        for i, size in enumerate(SIZES)
    ]


def objects(count):
    corners = np.arange(count, dtype=np.float32)[:, None] * 5
    return {"bbox": corners + np.float32([0, 0, 4, 4]), "label": np.arange(count)}


def dense(value):
    return value.to_tensor() if isinstance(value, tf.RaggedTensor) else value


def op_types(function, *specs):
    graph = tf.function(function).get_concrete_function(*specs).graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return {node.op for node in nodes}


class BatchTestCase(support.TestCase):
    def assertRowsAsAlone(self, steps, examples, batches=None, **options):
        """Returns the mapped batches, of which the last is short."""
        batches = examples.batch(3) if batches is None else batches
        batches = batches.map(tfext.pipeline(steps, batched=True, **options))
        expected = list(examples.map(tfext.pipeline(steps, batched=False, **options)))
        rows = list(batches.unbatch())
        self.assertLen(rows, len(expected))
        for row, alone in zip(rows, expected):
            row, alone = tf.nest.map_structure(dense, (row, alone))
            self.assertEqual(*(tf.nest.map_structure(lambda x: x.dtype, e) for e in (row, alone)))
            self.assertSame(row, alone)
        return batches


class RowsTest(BatchTestCase):
    @parameterized.parameters(*contract_test.SPECS)
    @support.slow
    def test_every_op(self, text):
        example = contract_test.example()
        examples = tfext.with_seeds(Dataset.from_tensors(example).repeat(3), 0)
        text = contract_test.filled(text)
        if "pad_to_multiple" in text or "resize_to_patches" in text or "pad_batch" in text:
            self.assertRowsAsAlone(text, examples, examples.batch(1))  # Their sizes vary.
        else:
            self.assertRowsAsAlone(text, examples)

    def test_masks_follow_and_each_row_draws_anew(self):
        same = images(mask=lambda _: support.noise(30, 40))[:1] * 5
        batches = self.assertRowsAsAlone("random_crop(8)|value_range|onehot(3, 'y')", dataset(same))
        self.assertEqual(batches.element_spec["image"].shape, [None, 8, 8, 3])
        self.assertLen({row["mask"].tobytes() for row in support.rows(batches.unbatch())}, 5)

    @parameterized.parameters(True, False)
    @support.slow
    def test_files_of_many_sizes(self, native):
        self.assertRowsAsAlone("decode|inception_crop(12)|flip_lr", dataset(files()), native=native)

    @support.slow
    def test_ragged_images_give_one_size_or_stay_ragged(self):
        examples = [{"image": support.noise(*s, 3), "mask": support.noise(*s)} for s in SIZES]
        examples = dataset(examples, image=[None, None, 3], mask=[None, None])
        ragged = examples.ragged_batch(3)
        fixed = self.assertRowsAsAlone("random_crop(9)", examples, ragged)
        self.assertIsInstance(fixed.element_spec["image"], tf.TensorSpec)
        varying = self.assertRowsAsAlone("flip_lr|value_range", examples, ragged)
        self.assertEqual(varying.element_spec["image"].ragged_rank, 2)
        untold = next(iter(ragged.map(tfext.pipeline("resize(4)"))))
        self.assertEqual(untold["image"].shape, (3, 4, 4, 3))

    def test_a_ragged_map_without_a_role_is_not_left_behind(self):
        pairs = [{"image": support.noise(*s, 3), "depth": support.noise(*s)} for s in SIZES]
        ragged = dataset(pairs, image=[None, None, 3], depth=[None, None]).ragged_batch(2)
        with self.assertRaisesRegex(ValueError, 'leave "depth" behind'):
            ragged.map(tfext.pipeline("flip_lr", batched=True))

    def test_ragged_boxes_keep_their_labels(self):
        examples = dataset(images(objects=objects), bbox=[None, 4], label=[None])
        self.assertRowsAsAlone("random_crop(16)", examples, examples.ragged_batch(3), roles=BOXES)

    @support.slow
    def test_dense_boxes_become_ragged_unless_padded(self):
        examples = dataset(images(objects=lambda _: objects(5)))
        cropped = self.assertRowsAsAlone("random_crop(12)", examples, roles=BOXES)
        boxes = next(iter(cropped))["objects"]["bbox"]
        self.assertEqual((boxes.ragged_rank, boxes.shape[-1]), (1, 4))
        self.assertLess(max(boxes.row_lengths()), 5)
        padded = self.assertRowsAsAlone("random_crop(12)|pad_objects(6)", examples, roles=BOXES)
        self.assertEqual(padded.element_spec["objects"]["bbox"], tf.TensorSpec([None, 6, 4]))

    @support.slow
    def test_ragged_masks_of_an_image_without_objects(self):
        examples = [
            {"image": support.noise(*size, 3), "masks": support.noise(count, *size)}
            for count, size in enumerate(SIZES)
        ]
        examples = dataset(examples, image=[None, None, 3], masks=[None, None, None])
        roles = {"masks": tfext.roles.Masks()}
        self.assertRowsAsAlone("random_crop(9)", examples, examples.ragged_batch(3), roles=roles)

    def test_clips_and_strings(self):
        clips = [{"image": support.noise(2, 9, 9, 3, seed=i), "text": f"A{i}"} for i in range(4)]
        self.assertRowsAsAlone("random_crop(4)|strfmt('{text}!')|lower", dataset(clips))

    def test_functions_and_nested_pipelines(self):
        def add_noise(example):
            noise = tf.random.stateless_uniform([], example["_seed"])
            return tfext.ops.FlipUd()(example) | {"noise": noise, "rank": tf.rank(example["image"])}

        nested = tfext.pipeline("random_crop(8)", masks={"depth": 0})
        examples = dataset(images(depth=lambda i: support.noise(30, 40, seed=i)))
        self.assertRowsAsAlone([nested, "drop('depth')", add_noise], examples)

    def test_a_sparse_field_is_passed_on(self):
        batch = {"image": support.noise(2, 9, 9, 3), "tags": tf.sparse.from_dense([[0, 1], [2, 0]])}
        self.assertIsInstance(
            tfext.pipeline("random_crop(4)", batched=True)(batch)["tags"], tf.SparseTensor
        )

    @support.slow
    def test_sizes_that_vary_are_an_error_or_padded(self):
        batches = dataset(files()).batch(2)
        with self.assertFails(r"30x40x3 in row 0, 0.jpg, but 44x28x3 in row 1.*pad_batch"):
            list(batches.map(tfext.pipeline("decode", batched=True)))
        padded = next(
            iter(batches.map(tfext.pipeline("decode|pad_batch('image', 7)", batched=True)))
        )
        expected = np.full((2, 44, 40, 3), 7)
        expected[0, :30], expected[1, :, :28] = (support.pillow(f["image"]) for f in files()[:2])
        self.assertSame(padded["image"], expected)

    @support.slow
    def test_the_other_rules_for_batching(self):
        batch = {"ids": tf.ragged.constant([[1, 2], [3]])}
        joined = tfext.pipeline("concat_batch('ids')", batched=True)(batch)
        self.assertSame(joined, {"ids": [1, 2, 3]})
        packed = tfext.pipeline("pack('ids', 4)", batched=True)(batch)
        self.assertSame([packed["ids"], packed["segment_ids"]], [[1, 2, 3, 0], [1, 1, 2, 0]])

    @support.slow
    def test_an_empty_batch(self):
        specs = {
            "image": tf.TensorSpec([None], tf.string),
            "objects": {"bbox": tf.TensorSpec([None, 2, 4]), "label": tf.TensorSpec([None, 2])},
            "_seed": tf.TensorSpec([2], tf.int64),
        }
        empty = tf.nest.map_structure(lambda s: tf.zeros([n or 0 for n in s.shape], s.dtype), specs)
        for steps, shape in [
            ("random_crop(4)|value_range", (0, 4, 4, 3)),
            ("flip_lr", (0, 0, 0, 3)),
        ]:
            pp = tfext.pipeline(["decode", steps], batched=True, roles=BOXES)
            result = tf.function(pp, input_signature=[specs])(empty)
            self.assertEqual(result["image"].shape, shape)
            self.assertEqual(result["objects"]["bbox"].flat_values.shape, (0, 4))

    def test_errors_name_the_row_and_its_file(self):
        examples = files()
        examples[1]["image"] = b"no image"
        batches = dataset(examples).batch(3)
        pp = tfext.pipeline("decode|random_crop(8)", batched=True)
        with self.assertFails("row 1, 1.jpg: decode: ..?image"):
            list(batches.map(pp))
        with self.assertFails('^row 1: decode: "image" '):
            pp(next(iter(batches))["image"])

    def test_what_is_no_batch(self):
        pp = tfext.pipeline("flip_lr", batched=True)
        with self.assertRaisesRegex(ValueError, "is one image. Map the pipeline after batch"):
            pp(support.noise(9, 9, 3))
        with self.assertRaisesRegex(ValueError, '"label" is a scalar.*batched=True'):
            pp(support.noise(2, 9, 9, 3), 1)
        with self.assertFails('"image" has 2 rows, but "label" has 3'):
            pp(support.noise(2, 9, 9, 3), [1, 2, 3])

    @support.slow
    def test_eager_calls_give_what_a_map_gives(self):
        pp = tfext.pipeline("random_crop(8)|random_erasing", batched=True)
        batches = dataset(images()).batch(3)
        self.assertSame([pp(batch) for batch in batches], list(batches.map(pp)))
        self.assertEqual(pickle.loads(pickle.dumps(pp)), copy.deepcopy(pp))

    @parameterized.parameters("random_crop(4)", "random_erasing(1)")
    def test_without_seeds_each_row_and_each_pass_draws_anew(self, steps):
        batches = Dataset.from_tensors(np.stack([support.noise(200, 200, 3)] * 3))
        batches = batches.map(tfext.pipeline(steps, batched=True)).repeat(2)
        self.assertLen({row.tobytes() for row in support.rows(batches.unbatch())}, 6)

    def test_mixup_settles_it_and_gives_what_two_maps_give(self):
        first, second = "decode|inception_crop(8)|flip_lr", "onehot(5, 'label')|mixup(key='label')"
        examples = dataset(files())
        self.assertSame(
            list(examples.batch(3).map(tfext.pipeline([first, second]))),
            list(examples.map(tfext.pipeline(first)).batch(3).map(tfext.pipeline(second))),
        )
        with self.assertRaisesRegex(ValueError, "needs a batch, but .* batched=False"):
            examples.batch(3).map(tfext.pipeline(second, batched=False))


class WithoutLoopTest(BatchTestCase):
    EVALUATE = "resize_small(20)|central_crop(16)|pad_to(18, 127.5)|vgg_value_range|channels_first"

    @parameterized.product(native=[True, False], dtype=[np.uint8, np.float32])
    @support.slow
    def test_gives_what_each_row_would(self, native, dtype):
        examples = images(mask=lambda i: support.noise(30, 40, 1, seed=i), y=lambda _: np.ones(4))
        examples = [e | {"image": e["image"].astype(dtype)} for e in examples]
        self.assertRowsAsAlone(self.EVALUATE, dataset(examples), native=native)

    def test_has_no_loop_and_no_random_op(self):
        pp = tfext.pipeline(self.EVALUATE, batched=True, native=False)
        types = op_types(pp, tf.TensorSpec([None, None, None, 3]), tf.TensorSpec([None, 4]))
        self.assertEmpty([name for name in types if "While" in name or "Random" in name])

    def test_reports_an_image_that_is_too_small(self):
        with self.assertFails('row 0: central_crop.32.: "image" is 30x40'):
            tfext.pipeline("central_crop(32)", batched=True)(support.noise(2, 30, 40, 3))


class BatchOrClipTest(support.TestCase):
    IMAGES = support.noise(4, 12, 12, 3)
    FILES = tuple(example["image"] for example in files())

    def test_is_an_error_where_they_differ(self):
        tokenize = f"bert_tokenize({support.vocabulary('a')!r}, 4)"
        batch = {"image": self.IMAGES, "labels": [0, 1, 2, 3], "text": list("abcd")}
        for steps in [
            "random_crop(8)",
            "random_erasing",
            "one_of('flip_lr(1)', '')",
            "onehot(4)",
            tokenize,
            "strjoin(' ', key='text')",
            "rename('image', 'a')|flip_lr(key='a')",
            tfext.pipeline("onehot(4)", images=["image"]),
            lambda example: tfext.ops.FlipLr()(example),
        ]:
            pp = tfext.pipeline(["copy('text', 'other')", steps])
            with self.subTest(str(steps)), self.assertRaisesRegex(ValueError, "batched=True for a"):
                Dataset.from_tensors(batch).map(pp)

    def test_in_every_form_and_for_one_op(self):
        crop = tfext.ops.RandomCrop(8)
        ragged = tf.RaggedTensor.from_tensor(self.IMAGES, ragged_rank=2)
        for call in [
            lambda: crop(self.IMAGES),
            lambda: crop(self.IMAGES, [0, 1, 2, 3]),
            lambda: crop(ragged),
            lambda: crop({"image": self.IMAGES, "_seed": np.zeros((4, 2), int)}),
            lambda: tfext.pipeline(["decode", crop])(tf.constant(self.FILES)),
            lambda: tfext.pipeline(["rename('x', 'image')", crop])({"x": self.IMAGES}),
        ]:
            with self.assertRaisesRegex(ValueError, "batched=True"):
                call()

    def test_is_no_error_where_they_agree(self):
        steps = "flip_lr(1)|resize(6)|value_range|onehot(4, 'label', multi=False)"
        self.assertSame(
            tfext.pipeline(steps)(self.IMAGES, [0, 1, 2, 3]),
            tfext.pipeline(steps, batched=True)(self.IMAGES, [0, 1, 2, 3]),
        )
        pp = tfext.pipeline("decode|resize(6)")
        resized, labels = tf.function(pp)(tf.constant(self.FILES), tf.range(5))
        self.assertSame([resized, labels], [np.stack(list(map(pp, self.FILES))), np.arange(5)])

    def test_one_image_and_vectors_without_an_image_keep_their_meaning(self):
        self.assertSame(tfext.ops.Onehot(3)({"labels": [0, 2]}), {"labels": [1, 0, 1]})
        tiles = tfext.pipeline("tiles(6)|flip_lr|onehot(3, 'label')")(self.IMAGES[0], [0, 2])
        self.assertEqual([part.shape for part in tiles], [(4, 6, 6, 3), (3,)])

    def test_exact_colour_ops_draw_nothing(self):
        pp = tfext.pipeline("grayscale|contrast(1.5)|autocontrast|equalize")
        self.assertSame(pp(self.IMAGES), np.stack(list(map(pp, self.IMAGES))))
        mixed = tfext.pipeline("invert|brightness((0.1, 0.9))")
        self.assertGreater(len({mixed(self.IMAGES[0]).numpy().tobytes() for _ in range(4)}), 1)

    def test_a_clip_shares_its_draws(self):
        clip = tfext.pipeline("random_crop(4)", batched=False)(np.stack([self.IMAGES[0]] * 4))
        self.assertLen({frame.tobytes() for frame in clip.numpy()}, 1)

    def test_nested_pipelines_pass_their_arguments_on(self):
        batches, clips = (tfext.pipeline("flip_lr", batched=b) for b in (True, False))
        self.assertTrue(tfext.pipeline([batches, "value_range"]).batched)
        self.assertTrue(tfext.pipeline(clips, batched=True).batched)
        with self.assertRaisesRegex(ValueError, "batched=True, and another batched=False"):
            tfext.pipeline([batches, clips])
        self.assertIn("on whole batches", tfext.pipeline([batches, "value_range"]).explain())

    @support.slow
    def test_under_load_the_source_tells(self):
        crop = tfext.pipeline("random_crop(4)")
        clips = [{"image": np.stack([self.IMAGES[0]] * 3)}] * 2

        def first(source, preprocess):
            return next(iter(tfext.load(source, preprocess=preprocess, batch_size=2)))["image"]

        for preprocess in (crop, lambda example: crop(example)):
            self.assertLen({frame.tobytes() for frame in first(clips, preprocess)[0].numpy()}, 1)
        told = tfext.pipeline(crop, batched=True)
        self.assertSame(first(images(), told), first(images(), crop))
        with self.assertRaisesRegex(ValueError, "these are clips. Leave out batched=True"):
            first(clips, told)

    @support.slow
    def test_a_function_after_mixup_gets_a_batch(self):
        source = [{"image": support.noise(40, 40, 3), "labels": 0}] * 4
        steps = ["onehot(2)|mixup", lambda batch: tfext.ops.RandomCrop(4)(batch)]
        batch = next(iter(tfext.load(source, preprocess=steps, batch_size=4)))
        self.assertLen({row.round().tobytes() for row in batch["image"].numpy()}, 4)

    @support.slow
    def test_a_saved_model_serves_batches_without_tfext(self):
        pp = tfext.pipeline("decode|inception_crop(8)|value_range", batched=True, native=False)
        module, folder = tf.Module(), support.folder()
        module.serve = tf.function(pp, input_signature=[tf.TensorSpec([None], tf.string)])
        tf.saved_model.save(module, str(folder), signatures=module.serve)
        script = (
            f"import tensorflow as tf; serve = tf.saved_model.load({str(folder)!r}).serve; "
            "file = lambda side: tf.io.encode_png(tf.zeros([side, side, 3], tf.uint8)); "
            "print(serve(tf.stack([file(20), file(30)])).shape)"
        )
        self.assertIn("(2, 8, 8, 3)", support.python("-c", script)[0])


if __name__ == "__main__":
    support.main()
