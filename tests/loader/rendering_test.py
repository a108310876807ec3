"""Images that are rendered straight into their batch equal those that are rendered one by one."""

import functools
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, WebPImagePlugin

import tfext
from tests import support
from tests.ops import contract_test
from tfext import storage
from tfext.engine import spec as spec_parser
from tfext.engine.op import CollatingOp
from tfext.engine.passes import FusingOp
from tfext.sources.tfrecord import columns

DETR = "resize_small(20)|pixel_mask|vgg_value_range|channels_first"


def rotated(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@functools.cache
def photos():
    """Seven files of different sizes, formats and orientations."""
    return support.tree({
        "a/0.jpg": support.encode(support.noise(40, 56, 3)),
        "a/1.jpg": support.encode(support.noise(33, 47, 3, seed=1), exif=rotated(6)),
        "a/2.jpg": support.encode(support.noise(64, 30, seed=2)),
        "a/3.jpg": support.encode(support.noise(90, 70, 3, seed=3), progressive=True),
        "b/4.png": support.encode(support.noise(31, 45, 4, seed=4), "PNG"),
        "b/5.webp": support.encode(support.noise(50, 50, 3, seed=5), "WEBP"),
        "b/6.jpg": support.encode(support.noise(37, 61, 3, seed=6), exif=rotated(3)),
    })  # fmt: skip


@functools.cache
def with_damage():
    """The second and the largest has a good header, so only decoding shows that it is damaged."""
    files = {
        f"a/{i}.jpg": support.encode(support.noise(24 + 4 * i, 32, 3, seed=i)) for i in range(7)
    }
    whole = support.encode(support.noise(32, 200, 3))
    return support.tree(files | {"a/1.jpg": whole[: len(whole) // 2] + b"\xff\xd9"})


@functools.cache
def stored_pixels():
    folder = support.folder()
    support.run_command("preprocess", photos(), f"--output_dir={folder}", "--preprocess=decode")
    return folder


def op_types_by_function(dataset):
    functions = tf.compat.v1.GraphDef.FromString(support.graph_of(dataset)).library.function
    return [[node.op for node in function.node_def] for function in functions]


def rendering_early(text):
    """The same steps with a function after them, which needs each example's pixels."""
    steps = spec_parser.parse(text)
    count = next((i for i, op in enumerate(steps) if isinstance(op, CollatingOp)), len(steps))
    return [*steps[:count], lambda example: example, *steps[count:]]


def padded_stack(arrays, fill=0):
    shape = np.max([array.shape for array in arrays], axis=0)
    margins = ([(0, side) for side in shape - array.shape] for array in arrays)
    return np.stack([np.pad(a, m, constant_values=fill) for a, m in zip(arrays, margins)])


class RenderingTest(support.TestCase):
    def check_against_examples(self, source, text, ending="", collate=np.stack, deferred=True):
        """Compares batches of four with single examples that NumPy collates."""
        examples = support.rows(tfext.load(source, preprocess=text, epochs=1))
        dataset = tfext.load(source, preprocess=f"{text}|{ending}", batch_size=4, epochs=1)
        batches = support.rows(dataset)
        self.assertLen(batches, 2)
        for batch, group in zip(batches, [examples[:4], examples[4:]]):
            self.assertCountEqual(batch, group[0])
            for key in batch.keys() - {"file_name"}:
                arrays = [example[key] for example in group]
                expected = collate(arrays) if key in ending else np.stack(arrays)
                self.assertEqual(batch[key].dtype, expected.dtype)
                np.testing.assert_array_equal(batch[key], expected, key)
        types = set().union(*op_types_by_function(dataset))
        self.assertIn("TfextRenderRows", types)
        if deferred:
            self.assertNoCommonElements(types, ["TfextDecode", "TfextRender", "DecodeRaw"])

    @parameterized.parameters(
        "decode|inception_crop(17, antialias=True)|flip_lr|rot90((0, 3))",
        "decode(channels=1, downscale=True)|resize(9)|value_range(clip_values=True, in_max=200)",
        "decode(channels=4)|letterbox(25, (1, 2, 3, 4), 'bicubic', 'pillow')|channels_first",
        "decode(background=9)|random_crop(30)|randaug(3, 9)|onehot(2, 'label')|clip_value_range"
        "|channels_first|rename('image', 'x')",
        "decode|resize_to_patches(20, 4)|value_range|patches(4, 20, mask_key='m', grid_key='g')",
    )
    def test_images_of_one_size(self, text):
        self.check_against_examples(photos(), text)

    @parameterized.parameters(
        ("decode", "pad_batch('image', 7)", 7),
        ("decode|invert|value_range|size_of('image', 'size')", "pad_batch('image', -3)", -3),
        (f"decode|{DETR}", "pad_batch('image')|pad_batch('pixel_mask')", 0),
        ("decode|pad_to_multiple(8)|patches(4, merge=2)", "pad_batch('image', 5)", 5),
    )
    def test_padded_images(self, text, ending, fill):
        self.check_against_examples(photos(), text, ending, lambda a: padded_stack(a, fill))

    def test_patches_end_to_end(self):
        text = "decode|resize_to_pixels(200, 900, 6)|value_range"
        text += "|patches(3, merge=2, channels_first=True, frames=2, grid_key='grid')"
        self.check_against_examples(photos(), text, "concat_batch('image')", np.concatenate)

    def test_tiles_defer_only_their_value_range_and_layout(self):
        text = "decode|tiles(24)|vgg_value_range|channels_first"
        self.check_against_examples(photos(), text, "pad_batch('image')", padded_stack, False)

    @parameterized.parameters(
        "inception_crop(17)|flip_lr|solarize|value_range", "decode|resize(8)|channels_first"
    )
    def test_stored_pixels_are_rendered_from_their_record(self, text):
        self.check_against_examples(tfext.source(stored_pixels())[::-1], text)

    def test_a_stored_image_without_pixels_stays_empty(self):
        folder, shape = support.folder(), {"type": "uint8", "shape": [-1, -1, 3], "encoding": "raw"}
        schema = tfext.Schema({"columns": {"image": shape}})
        record = columns.serialize({"image": support.noise(0, 5, 3)}, [schema.columns["image"]])
        source = tfext.Records(support.write_records(folder / "a.tfrecord", [record]), schema)
        for text in ("decode", "copy('image', 'other')"):
            (batch,) = tfext.load(source, preprocess=text, batch_size=1)
            self.assertEqual(batch["image"].shape, (1, 0, 5, 3))

    def test_a_field_with_a_row_for_each_object_is_not_deferred(self):
        crops = support.noise(1, 2, 4, 4, 3)
        source = tfext.source({"boxes": np.float32([[[0, 0, 2, 2]] * 2]), "crops": crops})
        roles = {"boxes": tfext.roles.Boxes("xyxy", linked=["crops"])}
        steps = tfext.pipeline("value_range(0, 255, key='crops')|pad_objects(3)", roles=roles)
        (batch,) = tfext.load(source, preprocess=steps, batch_size=1)
        self.assertWithin(batch["crops"][:, :2], crops, 1e-4)

    def test_a_subclass_of_a_source_still_gets_tensors(self):
        class Negative(tfext.Records):
            def example(self, row, context):
                example = super().example(row, context)
                return {**example, "image": 255 - example["image"]}

        def first_batch(source):
            return next(iter(tfext.load(source, preprocess="central_crop(9)", batch_size=3)))

        plain, negative = map(first_batch, [stored_pixels(), Negative(stored_pixels())[:]])
        self.assertSame(negative["image"], 255 - plain["image"])

    @parameterized.parameters(
        "decode|resize(8)|rename('image', 'x')|copy('x', 'y')|rename('x', 'image')|flip_lr",
        "decode|resize(8)|value_range(0, 1)|value_range(in_max=1)",
        "decode|resize(8)|channels_first|value_range(key='image')",
        "decode|resize_small(9)|pixel_mask|pad_to(30, exact=True)",
        "decode|resize(8)|value_range(inkey='image', outkey='floats')",
        "decode|resize(8, 'lanczos5')|rotate(9)|value_range|random_erasing(1)",
    )
    @support.slow
    def test_a_step_that_needs_pixels_gets_them(self, text):
        for source in (photos(), stored_pixels()):
            options = {"batch_size": 4, "epochs": 1}
            early = tfext.load(source, preprocess=rendering_early(text), **options)
            batches = tfext.load(source, preprocess=text, **options)
            self.assertSame(support.rows(batches), support.rows(early))

    @support.slow
    def test_every_op_can_follow_a_deferred_image(self):
        """Each op of the contract's specs ends a pipeline, after whatever came before it."""
        tried = set()
        for text in contract_test.SPECS:
            steps = list(tfext.pipeline(contract_test.filled(text)).steps)
            if not isinstance(steps[0], tfext.ops.Decode):
                steps.insert(0, tfext.ops.Decode())
            for count, op in enumerate(steps, start=1):
                if isinstance(op, FusingOp) or type(op) in tried or op.needs_pixels("image"):
                    continue
                tried.add(type(op))
                with self.subTest(str(op)):
                    source, ops = contract_test.Three()[:1], steps[:count]
                    (example,) = tfext.load(source, preprocess=ops, epochs=1)
                    (batch,) = tfext.load(source, preprocess=ops, epochs=1, batch_size=1)
                    self.assertSame(batch, tf.nest.map_structure(lambda x: x[None], example))
        self.assertGreater(len(tried), 20)


class DamageTest(support.TestCase):
    @parameterized.parameters("decode|resize(8)", "decode|keep('label')", "decode")
    def test_a_damaged_file_is_named(self, text):
        with self.assertFails("1.jpg: decode: .*image.* is truncated"):
            support.rows(tfext.load(tfext.source(with_damage())[:2], preprocess=text, batch_size=2))

    @parameterized.product(
        text=[
            f"decode|{DETR}|pad_batch('image')|pad_batch('pixel_mask')",
            "decode|pad_to_multiple(4)|patches(4, positions_key='at')|pack(['image', 'at'], 400)",
        ],
        remainder=["keep", "pad", "drop"],
    )
    @support.slow
    def test_skipping_gives_the_batches_of_early_rendering(self, text, remainder):
        options = {"batch_size": 3, "epochs": 1, "on_error": "skip", "remainder": remainder}
        early = tfext.load(with_damage(), preprocess=rendering_early(text), **options)
        batches = tfext.load(with_damage(), preprocess=text, **options)
        self.assertSame(support.rows(batches), support.rows(early))

    def test_a_batch_whose_only_row_fails_after_its_view_is_drawn(self):
        text = "decode|onehot(1, 'label')|pad_batch('image')"  # The last three have the label 1.
        with self.assertFails("4.png: onehot"):
            support.rows(tfext.load(photos(), preprocess=text, batch_size=1))
        skipping = tfext.load(photos(), preprocess=text, batch_size=2, on_error="skip")
        self.assertLen(support.rows(skipping), 2)

    def test_a_lack_of_memory_in_pillow_is_not_skipped_as_damage(self):
        batches = tfext.load(photos(), preprocess="decode|resize(8)", batch_size=7, on_error="skip")
        failing = mock.patch.object(WebPImagePlugin.WebPImageFile, "load", side_effect=MemoryError)
        with failing, self.assertRaises(tf.errors.ResourceExhaustedError):
            support.rows(batches)

    def test_a_damaged_file_widens_no_batch_and_is_never_mixed_in(self):
        options = {"batch_size": 3, "on_error": "skip"}
        padded = tfext.load(with_damage(), preprocess="decode|pad_batch('image')", **options)
        self.assertEqual(next(iter(padded))["image"].shape, (2, 32, 32, 3))

        text = "decode|resize(8)|onehot(1, 'label', 'labels')|value_range|mixup(50)"
        mixed = next(iter(tfext.load(with_damage(), preprocess=text, **options)))["image"]
        plain = tfext.load(
            tfext.source(with_damage())[[0, 2]], preprocess="decode|resize(8)|value_range"
        )
        total = sum(example["image"] for example in plain)
        self.assertWithin(tf.reduce_sum(mixed, 0), total, 1e-5)


class ThreadsTest(support.TestCase):
    TEXT = "decode|inception_crop(16)|value_range"

    def load(self, cores, **options):
        with mock.patch.object(storage, "cores", lambda: cores):
            return tfext.load(photos(), preprocess=self.TEXT, shuffle=True, epochs=3, **options)

    @parameterized.parameters((5, None, 5), (64, None, 6), (64, 16, 3), (64, 2, 1), (64, 1, 1))
    def test_the_workers_share_each_batch(self, cores, workers, calls):
        dataset = self.load(cores, batch_size=6, num_parallel_workers=workers)
        counts = [types.count("TfextRenderRows") for types in op_types_by_function(dataset)]
        self.assertEqual(max(counts), calls)
        self.assertSame(support.rows(dataset), self.on_one_thread())

    @classmethod
    @functools.cache
    def on_one_thread(cls):
        steps = rendering_early(cls.TEXT)
        options = {"shuffle": True, "epochs": 3, "batch_size": 6, "num_parallel_workers": 1}
        return support.rows(tfext.load(photos(), preprocess=steps, **options))

    def test_one_thread_of_a_private_pool_is_enough(self):
        options = tf.data.Options()
        options.threading.private_threadpool_size = 1
        dataset = self.load(8, batch_size=6).with_options(options)
        self.assertSame(support.rows(dataset), self.on_one_thread())

    def test_a_checkpoint_holds_no_half_rendered_batch(self):
        dataset, path = self.load(8, batch_size=6), support.folder() / "iterator"
        iterator, restored = iter(dataset), iter(dataset)
        next(iterator)
        tf.train.Checkpoint(iterator=iterator).write(str(path))
        tf.train.Checkpoint(iterator=restored).read(str(path))
        batches = [tf.nest.map_structure(lambda x: x.numpy(), batch) for batch in restored]
        self.assertSame(batches, self.on_one_thread()[1:])


if __name__ == "__main__":
    support.main()
