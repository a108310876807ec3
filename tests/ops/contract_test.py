"""What holds for every op."""

import functools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine import seeds, spec
from tfext.engine.registry import BUILT_IN

SPECS = [
    "decode_jpeg_and_inception_crop(20, area_min=30)|pad_batch('image')",
    'decode|flip_lr|resize_small(21, method="bicubic")|central_crop(18)|vgg_value_range',
    "decode|resize_long(30)|pad_to(36, pad_value=7, where='both')|flip_lr|random_crop(33)",
    "decode|flip_ud|inception_crop(24)|rot90((0, 3))|pad_to_multiple(16)|flip_lr",
    "decode|central_crop|resize(16, method='lanczos3')|value_range(0, 255)",
    "decode|random_scale(step=0.1, align_corners=True)|pad_to(50, 127.5, 'random')|random_crop(50)",
    "decode|scale_jitter(40, (0.8, 1.2))|pad_to(30)|class_balanced_crop(30)|affine(9, scale=1.1)",
    "decode|panoptic_targets([0, 1, 2, 3], sigma=2)"
    "|concat(['center_loss_weight', 'instance_center_gt'])",
    "decode|size_of('image', 'size')|copy('label', 'labels')|onehot(5)|drop('text')"
    "|remap({301: 7}, key='panoptic')|colors_to_ids([(0, 0, 0)], 1, inkey='image', outkey='ids')",
    "decode|central_crop(30)|hsv_jitter(p=0.9)|brightness((0.5, 1.5))|contrast(1.2)"
    "|saturation(0.3)|sharpness(2)|hue(0.1)|solarize|posterize((4, 7))|autocontrast|equalize"
    "|invert(0.5)|color_jitter(0.4, 0.4, 0.4, 0.1)|grayscale(0.5)|gaussian_blur((0.1, 2))"
    "|clip_value_range",
    "decode|random_crop(32)|rotate((-9, 9), method='nearest')|randaug(4, 9)"
    "|one_of('invert', 'flip_ud')|value_range|random_erasing(1, value='random')",
    "drop('panoptic')|views(a=(2, 'random_crop(9)|invert(0.5)'), b=(1, 'resize(4, \"nearest\")'))",
    "lower|bert_tokenize(VOCABULARY, 6)|tokenize(8, 'sticky', MODEL, outkey='b', mask_key='seen')"
    "|keep('labels', 'b', 'seen', 'text')",
    "decode|rename('text', 'texts')|choice(inkey='texts', outkey='text')|strfmt('{text}: {label}!')"
    "|strip_punctuation|hf_tokenize(JSON, 7)|lookup(VOCABULARY, inkey='text', outkey='row')"
    "|setdefault('weight', 0.5)|reshape([1, 1], key='label')|squeeze_last_dim(key='label')"
    "|pad_to_shape([3], key='label')|copy('texts', 'captions/text')|flatten|coco_captions",
    "decode|resize_to_fit(50)|resize_to_pixels(400, 900, 4)|resize_to_bucket([(20, 30), 9])"
    "|resize_to_canvas([(24, 40)], 'bicubic', 'pillow')|tiles(16, 12)|channels_first",
    "decode|resize(12)|cast('float32')|normalize|cast('float64')|cast('uint8', key='label')",
    "decode|random_short_side([40, 50], 66)|perspective|random_size_crop(30, 40)|letterbox(36)",
    "decode|resize_to_patches(12, 4)|pixel_mask|patches(4, 12, grid_key='g', positions_key='at')",
    "decode|pad_to_square(9, 'both')|resize_closer_side(30, 4)|pad_to_multiple(9, where='both')"
    "|reverse_channels|cast('float32')|pixel_values(outkey='image')",
    # Ops that are called one by one share no roles, so this fill is the default one.
    "decode|rename('panoptic', 'mask')|mask_fill(0)|antialias_blur(20)|resize_long(25, style='sam')"
    "|resize_to_fit(30, truncate=True, multiple=4)|pad_to(40)|segmentation_labels(True)",
    "majority(inkey='text', outkey='a')|copy('text', 'b')|strjoin(' ', key='b')|setdefault('at', 1)"
    "|getidx('text', 'at')|tok(MODEL, key='a', bos='yes')|tok(MODEL, 5, key='b')"
    "|masked_concat(['a', 'b'], mask_loss=[0, 1])|tolen(30, pad_value=0)|keep('text')",
]
# They need a batch, objects, turns or epochs, and have their own tests.
APART = {"choice_no_replacement", "concat_batch", "conversation", "mixup", "pack", "pad_objects"}
APART |= {"convert_boxes", "drop_objects", "fit_boxes", "min_visible", "ragged_objects"}
APART |= {"copy_paste", "mixup_objects", "mosaic"}
APART |= {"class_masks", "detr_labels", "prepare_detr_labels"}


@functools.cache
def files():
    return {
        "VOCABULARY": support.vocabulary("red", "car"),
        "MODEL": support.sentencepiece_model(),
        "JSON": support.tokenizer_json(),
    }


def filled(text):
    for name, path in files().items():
        text = text.replace(name, repr(path))
    return text


def example():
    ids = np.kron(np.arange(12).reshape(3, 4) * 301, np.ones((14, 15), int)).astype(np.int32)
    return {
        "image": tf.constant(support.encode(support.noise(42, 60, 3))),
        "panoptic": tf.constant(ids[..., None]),
        "label": tf.constant(3),
        "text": tf.constant(["A red Car", "a blue flower"]),
        "_seed": tf.constant([4, 5], tf.int64),
    }


class Three(tfext.Source):
    """The example three times. The second has no image, and is refused."""

    never_throws = True

    def __len__(self):
        return 3

    def read(self, records, context):
        context.require(records != 1, "it is bad.")
        rows = {key: tf.gather(value[None], records * 0) for key, value in example().items()}
        del rows["_seed"]
        return rows | {"image": tf.where(records == 1, "", rows["image"])}


class ContractTest(support.TestCase):
    def assertAlike(self, actual, expected):
        """Images differ by 1 at most, and all else is equal."""
        self.assertCountEqual(actual, expected)
        for key, value in expected.items():
            self.assertEqual(actual[key].dtype, value.dtype, key)
            if key == "image" and value.dtype != tf.string:
                self.assertWithin(actual[key], value, 1)
            else:
                self.assertSame(actual[key], value)

    def test_covers_every_op(self):
        covered = {type(op) for text in SPECS for op in spec.parse(filled(text))}
        self.assertEqual(covered, {op for name, op in BUILT_IN.items() if name not in APART})

    def check_naming_the_op(self, check, text):
        """Runs `check` on a spec. If that fails, it finds the first op with which it does."""
        steps = tfext.pipeline(filled(text)).steps
        try:
            check(tfext.pipeline(steps))
        except Exception:
            for count, op in enumerate(steps, start=1):
                try:
                    check(tfext.pipeline(steps[:count]))
                except Exception as error:
                    raise AssertionError(f"{op} breaks the contract: {error}") from error
            raise

    def test_a_failure_names_the_op(self):
        class Forgetful(tfext.ops.Op):
            def apply(self, example, context):
                return {**example, "label": tf.random.uniform([])}

        with support.own_registry():
            tfext.ops.register(Forgetful)
            with self.assertRaisesRegex(AssertionError, "^forgetful breaks the contract"):
                self.check_naming_the_op(self.check_contract, "lower|forgetful|strip_punctuation")

    @parameterized.parameters(SPECS)
    def test_contract(self, text):
        self.check_naming_the_op(self.check_contract, text)

    def check_contract(self, pipeline):
        given = example()
        before = dict(given)
        result = pipeline(given)

        self.assertSame(given, example())
        self.assertTrue(all(given[key] is before[key] for key in before))
        self.assertSame(pipeline(given), result)
        self.assertSame(support.traced(pipeline, given)(given), result)
        self.assertAlike(tfext.pipeline(pipeline, native=False)(given), result)
        self.assertAlike(functools.reduce(lambda done, op: op(done), pipeline.steps, given), result)
        self.assertEqual(tfext.pipeline(str(pipeline)), pipeline)

    @parameterized.parameters(SPECS)
    @support.slow
    def test_through_load_with_a_bad_example(self, text):
        self.check_naming_the_op(self.check_through_load, text)

    def check_through_load(self, pipeline):
        single = iter(tfext.load(Three(), preprocess=pipeline, epochs=1))
        first = next(single)
        with self.assertFails("Three, record 1: "):
            next(single)
        last = next(single)
        seed = seeds.fold(0, 0, 2, 0)
        self.assertSame(last | {"_seed": 0}, pipeline(example() | {"_seed": seed}) | {"_seed": 0})
        (batch,) = tfext.load(Three(), preprocess=pipeline, epochs=1, batch_size=3, on_error="skip")
        self.assertSame(batch, {key: np.stack([first[key], last[key]]) for key in first})

    @parameterized.parameters(SPECS[i] for i in (0, 2, 3, 5))
    def test_image_and_mask_stay_aligned(self, text):
        # Each pixel holds its own position, so a resized one holds about that of its source.
        y, x = np.indices((42, 60), np.uint8)
        position = np.dstack([2 * y + 100, 2 * x + 100, 100 + 0 * x])
        pipeline = tfext.pipeline(text, masks={"mask": 0})
        for seed in range(6):
            given = {"image": support.encode(position, "PNG"), "mask": position, "_seed": [seed, 0]}
            result = pipeline(given)
            image, mask = result["image"].numpy(), result["mask"].numpy()
            shown = mask[..., 2] == 100
            np.testing.assert_array_equal(image[..., 2] == 100, shown)
            self.assertWithin(image[shown], mask[shown], 2)


if __name__ == "__main__":
    support.main()
