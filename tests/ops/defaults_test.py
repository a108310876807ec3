"""By default an op gives the right data, or an error that names what settles it."""

import functools
import struct
import zlib

import numpy as np
import tensorflow as tf
import tifffile
from absl.testing import parameterized

import tfext
from tests import support
from tfext import roles

IMAGE = support.noise(32, 48, 3)
BOXES = np.float32([[1, 2, 9, 8], [4, 4, 20, 30]])


def drawn(spec, image, count):
    examples = tf.data.Dataset.from_tensors({"image": image}).repeat(count)
    return [
        row["image"]
        for row in support.rows(tfext.with_seeds(examples, 0).map(tfext.pipeline(spec)))
    ]


class MixupTest(support.TestCase):
    def load(self, spec, **options):
        table = {"image": np.zeros((64, 2, 2, 3), np.uint8), "label": np.arange(64)}
        return tfext.load(table, preprocess=spec, batch_size=16, **options)

    def test_no_row_is_mixed_with_its_copy_and_the_target_is_mixed(self):
        spec, sampler = "onehot(64, 'label', 'labels')|mixup(9)", tfext.samplers.RepeatedSampler(3)
        for _, targets in support.rows(self.load(spec, sampler=sampler, as_supervised=True)):
            self.assertEqual(np.count_nonzero(targets, axis=1).tolist(), [2] * 16)
        with self.assertRaisesRegex(ValueError, "not the target 'label'. Give as_supervised="):
            self.load(spec, as_supervised=("image", "label"))

    @parameterized.parameters(True, (("image", "y"),))
    def test_the_mixed_target_may_be_renamed(self, as_supervised):
        spec = "onehot(64, 'label', 'labels')|mixup(9)|rename('labels', 'y')"
        for _, targets in support.rows(self.load(spec, as_supervised=as_supervised)):
            self.assertEqual(np.count_nonzero(targets, axis=1).tolist(), [2] * 16)
        with self.assertRaisesRegex(ValueError, r"Give as_supervised=\('image', 'y'\)"):
            self.load(spec, as_supervised=("image", "label"))

    def test_a_function_may_make_the_target_of_the_mixed_labels(self):
        def smooth(batch):
            return {"image": batch["image"], "y": 0.5 * batch["labels"]}

        steps = ["onehot(64, 'label', 'labels')|mixup(9)", smooth]
        _, targets = next(iter(self.load(steps, as_supervised=("image", "y"))))
        self.assertWithin(np.sum(targets, axis=1), [0.5] * 16, 1e-6)

    def test_a_copy_of_the_unmixed_label_is_refused(self):
        spec = "onehot(64, 'label', 'labels')|mixup(9)|copy('label', 'y')"
        with self.assertRaisesRegex(ValueError, "not the target 'y'"):
            self.load(spec, as_supervised=("image", "y"))


class DrawsTest(support.TestCase):
    def test_torchvisions_crop(self):
        """The oracle is its algorithm, a try at a time."""
        rng, expected = np.random.default_rng(0), []
        while len(expected) < 4000:
            area, aspect = 60_000 * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
            sides = np.round(np.sqrt([area / aspect, area * aspect]))
            if np.all(sides <= (200, 300)):
                expected.append(sides.prod())
        photo, spec = (
            np.zeros((200, 300, 1), np.uint8),
            "inception_crop(None, {}, style='torchvision')",
        )
        areas = [crop.size for crop in drawn(spec.format(8), photo, 2000)]
        quartiles = [np.quantile(each, [0.25, 0.5, 0.75]) / 60_000 for each in (areas, expected)]
        self.assertWithin(*quartiles, 0.025)
        self.assertEqual({crop.shape for crop in drawn(spec.format(90), photo, 9)}, {(200, 267, 1)})

    def test_randaug_leaves_small_images_whole(self):
        flat = [
            image.std() == 0 for image in drawn("randaug(2, 10)", support.noise(48, 48, 3), 300)
        ]
        self.assertEqual(sum(flat), 0)


class DecodeTest(support.TestCase):
    def test_missing_data_is_an_error_wherever_the_crop_falls(self):
        whole = support.encode(support.noise(96, 96, 3))
        cut = whole[: len(whole) // 3] + whole[2 * len(whole) // 3 :]
        for spec in ("decode", "decode|central_crop(8)"):
            with self.assertFails("damaged inside.*strict=False"):
                tfext.pipeline(spec)({"image": cut})
        source = {"image": [cut, whole[:-2] + b"stray" + whole[-2:]]}
        self.assertLen(support.rows(tfext.load(source, on_error="skip")), 1)
        self.assertLen(support.rows(tfext.load(source, preprocess="decode(strict=False)")), 2)

    @parameterized.parameters(
        ((8, 8, 3), np.uint16, {}, "colours of 16 bits"),
        ((8, 8, 4), np.uint8, {"photometric": "rgb", "extrasamples": [0]}, "4 bands"),
        ((8, 8), np.float32, {}, "floating-point values"),
        ((13, 8, 8), np.uint8, {}, "several pages"),
    )
    def test_a_tiff_is_never_misread(self, shape, dtype, options, message):
        tifffile.imwrite(path := support.folder() / "a.tif", np.ones(shape, dtype), **options)
        with self.assertFails(f"has {message}, which decode would lose"):
            tfext.pipeline("decode(dtype='uint16')")({"image": path.read_bytes()})

    @parameterized.parameters(True, False)
    def test_a_file_too_short_for_its_pixels(self, native):
        jpeg = bytearray(support.encode(support.noise(8, 8, 3), progressive=True))
        struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc2") + 5, 23000, 23000)
        header = support.png_chunk(b"IHDR", struct.pack(">II5B", 23000, 23000, 8, 2, 0, 0, 0))
        png = b"\x89PNG\r\n\x1a\n" + header + support.png_chunk(b"IDAT", zlib.compress(b"\0"))
        for data in (bytes(jpeg), png):
            with self.assertFails("too short for its pixels"):
                tfext.pipeline("decode", native=native)({"image": data})

    def test_vast_results(self):
        with self.assertRaisesRegex(ValueError, "limit of 268,435,456 pixels"):
            tfext.pipeline("resize(65535)")
        line = {"image": np.zeros((1, 20000, 3), np.uint8)}
        with self.assertFails("256x5120000, which is more than the limit"):
            support.traced(tfext.pipeline("resize_small(256)"), line)(line)
        self.assertEqual(
            tfext.pipeline("resize_small(256)|central_crop(8)")(line)["image"].shape, (8, 8, 3)
        )


class AlignmentTest(support.TestCase):
    @parameterized.parameters(
        ("flip_lr", {"keypoints": np.zeros((2, 5, 3))}, {}, r"Keypoints\(\)"),
        ("flip_lr", {"keypoints": np.zeros(15)}, {}, r"Keypoints\(\)"),
        ("flip_lr", {"masks": np.zeros((2, 32, 48))}, {}, r"Masks\(\)"),
        ("flip_lr", {"depth": np.zeros((16, 24))}, {}, r"Mask\(\)"),
        ("flip_lr", {"z": np.zeros((8, 12, 1))}, {}, 'leave "z" behind'),
        ("flip_lr", {"flow": np.zeros((32, 48, 2))}, {}, r"Flow\(\)"),
        ("flip_lr", {"flow": np.zeros((32, 48, 2), "f")}, {"flow": roles.Image()}, r"Flow\(\)"),
        ("flip_lr", {"b": BOXES, "labels": [1, 2]}, {"b": roles.Boxes("xyxy")}, "linked="),
        ("flip_lr", {"b": BOXES / 48}, {"b": roles.Boxes("xyxy")}, "with normalized=True"),
        ("flip_lr", {"b": BOXES}, {"b": roles.Boxes("xyxy", True)}, "out normalized=True"),
        ("views(a=(2, 'flip_lr'))", {"mask": np.zeros((32, 48))}, {}, 'leave "mask" behind'),
        ("views(a=(2, 'flip_lr'))", {"boxes": BOXES}, {}, 'leave "boxes" behind'),
        ("drop('lable')", {"label": 1}, {}, 'no "lable"'),
        ("panoptic_targets([1])", {"panoptic": np.full((32, 48, 1), 2001)}, {}, "not a thing"),
    )
    def test_what_would_go_wrong_is_refused(self, spec, fields, declared, message):
        with self.assertRaisesRegex((ValueError, tf.errors.OpError), message):
            tfext.pipeline(spec, roles=declared)({"image": IMAGE, **fields})

    def test_a_field_made_in_a_view_is_stacked(self):
        result = tfext.pipeline("views(a=(2, \"resize(4)|size_of('image', 'size')\"))")(
            {"image": IMAGE}
        )
        self.assertEqual(result["a_size"].numpy().tolist(), [[4, 4]] * 2)

    @parameterized.parameters("flip_lr(1)", "resize((16, 96))", "rot90(1)", "rotate(30)")
    def test_a_flow_still_leads_from_point_to_point(self, spec):
        example = {
            "image": IMAGE,
            "flow": np.tile(np.float32([3, 2]), (32, 48, 1)),
            "p": [[24.0, 16], [27, 18]],
        }
        moved = tfext.pipeline(spec, roles={"flow": roles.Flow(), "p": roles.Keypoints()})(example)
        x, y = np.int64(moved["p"][0])
        self.assertWithin(moved["flow"][y, x], moved["p"][1] - moved["p"][0], 1e-4)


class UnitsTest(support.TestCase):
    @parameterized.parameters(
        ("value_range(0, 1)|vgg_value_range", IMAGE, "span about 247.*span 1"),
        ("value_range(0, 1)|flip_lr|value_range", IMAGE, "span about 255.*span 1"),
        ("vgg_value_range(0.5, 0.25)", IMAGE, "span about 1.*span 255"),
        ("value_range", np.uint16(IMAGE), "is uint16"),
        ("vgg_value_range", np.uint16(IMAGE), "is uint16"),
        ("decode(dtype='uint16')|vgg_value_range", support.encode(IMAGE, "PNG"), "is uint16"),
        ("pad_to(60, 0.5)|pad_to(70)|clip_value_range", np.uint16(IMAGE), "is uint16"),
        ("value_range(0, 1)|rename('image', 'prev_image')|value_range", IMAGE, "span 1"),
        ("channels_first|vgg_value_range(key='image')", IMAGE[:, :3], "are not last"),
        ("resize(8)|brightness(1.1)", np.float32(IMAGE / 255), "pixel values from 0 to 255"),
        ("clip_value_range", np.float32(IMAGE / 255), "pixel values from 0 to 255"),
        ("inception_crop(8, 0.08, 1.0)", IMAGE, "percentages"),
        ("inception_crop(8, 0.08)", IMAGE, "percentages"),
        ("solarize(0.5)", IMAGE, "a pixel value from 0 to 255"),
    )
    def test_the_wrong_one_is_named(self, spec, image, message):
        with self.assertRaisesRegex((ValueError, tf.errors.OpError), message):
            tfext.pipeline(spec)({"image": image})

    def test_the_right_one(self):
        for spec in ("value_range(0, 1)|vgg_value_range(0.5, 0.5)", "pad_to(9, 0.5)|value_range"):
            self.assertWithin(
                tfext.pipeline(spec)({"image": IMAGE})["image"], IMAGE / 127.5 - 1, 1e-6
            )

    def test_sixteen_bits_in_their_own_unit(self):
        wide = {"image": np.uint16(IMAGE) * 4}  # Ten bits.
        result = tfext.pipeline("value_range(0, 1, in_max=1020)")(wide)
        self.assertWithin(result["image"], IMAGE / 255, 1e-6)

    def test_a_users_op_may_change_the_unit_whatever_it_declares(self):
        class Scale(tfext.ops.Op):
            def writes(self):
                return ()

            def apply(self, example, context):
                return {"image": tf.cast(example["image"], tf.float32) / 255}

        result = tfext.pipeline(["flip_ud(0)", Scale(), "value_range(in_max=1)"])({"image": IMAGE})
        self.assertWithin(result["image"], IMAGE / 127.5 - 1, 1e-6)


class LayoutTest(support.TestCase):
    @parameterized.parameters(
        ("channels_first|size_of('image', 'size')", {"image": IMAGE}),
        ("channels_first|rename('image', 'x')|size_of('x', 'size')", {"image": IMAGE}),
        ("size_of('image', 'size')", {"image": np.stack([IMAGE] * 5)}),
        ("channels_first|size_of('image', 'size')", {"image": np.stack([IMAGE] * 5)}),
        ("size_of('mask', 'size')", {"image": np.stack([IMAGE] * 5), "mask": np.ones((5, 32, 48))}),
        ("size_of('mask', 'size')", {"mask": np.ones((32, 48))}),
    )
    def test_size_of_gives_the_height_and_width(self, spec, example):
        self.assertEqual(tfext.pipeline(spec)(example)["size"].numpy().tolist(), [32, 48])

    def test_size_of_the_masks_of_objects(self):
        pipeline = tfext.pipeline("size_of('masks', 'size')", roles={"masks": roles.Masks()})
        self.assertEqual(
            pipeline({"masks": np.ones((2, 32, 48))})["size"].numpy().tolist(), [32, 48]
        )

    @parameterized.parameters(
        ("patches(4)|size_of('image', 'size')", "cut into patches"),
        ("channels_first|flip_lr(1)", "no longer laid out"),
        ("channels_first|resize(4, key='image')", "no longer laid out"),
        ("channels_first|pixel_mask", "no longer laid out"),
    )
    def test_an_image_that_is_laid_out_is_not_taken_for_one(self, spec, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.pipeline(spec)({"image": IMAGE, "mask": IMAGE[..., 0]})


class OneOfTest(support.TestCase):
    ROLES = (("boxes", roles.Boxes("xyxy", linked=["labels"])),)

    def runs(self, spec):
        """The pipeline on one example, eagerly for both branches and in a graph."""
        pipeline = tfext.pipeline(spec, roles=dict(self.ROLES))
        example = {"image": np.float32(IMAGE), "boxes": BOXES, "labels": [1, 2]}
        seeded = [{**example, "_seed": [seed, 0]} for seed in range(4)]
        eager = [functools.partial(pipeline, given) for given in seeded]
        return [*eager, functools.partial(support.traced(pipeline, seeded[0]), seeded[0])]

    @parameterized.parameters(
        ("""one_of("convert_boxes('xywh')", '')|flip_lr(1)""", 'role of "boxes"'),
        ("""one_of('', "convert_boxes('xyxy', True)")""", 'role of "boxes"'),
        ("one_of('pad_objects(3, fill=-1)', 'pad_objects(3)')", 'padding of "labels"'),
        ("one_of('value_range(0, 1)', 'brightness(2)')", 'values of "image"'),
        ("one_of('channels_first', '')", 'of "image"'),
    )
    def test_branches_that_disagree_are_refused(self, spec, subject):
        for run in self.runs(spec):
            with self.assertRaisesRegex(ValueError, f"branches disagree about the .*{subject}"):
                run()

    def test_what_they_agree_on_holds_afterwards(self):
        convert = "convert_boxes('xywh')|pad_objects(3, fill=-1)"
        for run in self.runs(f'one_of("{convert}", "invert|{convert}")|flip_lr(1)'):
            result = run()
            self.assertWithin(result["boxes"][:2], [[39, 2, 8, 6], [28, 4, 16, 26]], 1e-5)
            self.assertEqual(result["labels"].numpy().tolist(), [1, 2, -1])

    def test_a_branch_that_is_not_taken_cannot_fail_the_example(self):
        outcomes = set()
        for run in self.runs("one_of('central_crop(99)', '')")[:-1]:
            try:
                outcomes.add(run()["image"].shape[0])
            except tf.errors.InvalidArgumentError:
                outcomes.add("failed")
        self.assertEqual(outcomes, {32, "failed"})


class ToOriginalTest(support.TestCase):
    def test_a_constant_stays_one_and_a_sure_flip_is_undone(self):
        logits = tfext.to_original(
            np.full((4, 6, 2), 10, "f"), "resize(16)", (32, 48), roles.Image()
        )
        self.assertWithin(logits, np.full((32, 48, 2), 10), 1e-5)
        self.assertSame(tfext.to_original(IMAGE[:, ::-1], "flip_lr(1)", (32, 48)), IMAGE)

    @parameterized.parameters(roles.Image(), roles.Mask())
    def test_channels_first_is_refused(self, role):
        with self.assertFails("21x128x128, whose channels come first"):
            tfext.to_original(np.zeros((21, 128, 128), "f"), "resize(512)", (281, 500), role)
        logits = tfext.to_original(np.zeros((128, 128, 21), "f"), "resize(512)", (281, 500), role)
        self.assertEqual(logits.shape, (281, 500, 21))

    @parameterized.parameters(
        ("one_of('resize(8)')", (32, 48), "cannot be undone"),
        ("resize_small(8)|pad_batch('image')", (32, 48), "cannot be undone"),
        ("randaug", (32, 48), "cannot be undone"),
        ([lambda example: example], (32, 48), "cannot be undone"),
        ("resize(8)", [(32, 48)] * 2, "for each row"),
    )
    def test_refusals(self, steps, size, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.to_original(np.zeros((8, 8), np.int32), steps, size)


class TokensTest(support.TestCase):
    def test_a_cased_vocabulary_keeps_its_case(self):
        op = tfext.ops.BertTokenize(support.vocabulary("Paris", "is"), 3)
        self.assertEqual(op({"text": "Paris is"})["labels"].numpy().tolist(), [2, 5, 6])

    def test_a_tokenizer_that_pads_and_cuts_on_the_left(self):
        import tokenizers

        theirs = tokenizers.Tokenizer.from_file(path := support.tokenizer_json())
        theirs.enable_padding(direction="left", pad_id=2, length=6)
        theirs.enable_truncation(6, direction="left")
        theirs.save(path)
        op, texts = (
            tfext.ops.HfTokenize(path, 6, False, mask_key="m"),
            ["a", "a red car a blue flower"],
        )
        for given, rows in [
            (texts, theirs.encode_batch(texts)),
            (texts[0], [theirs.encode(texts[0])]),
        ]:
            ours = op({"text": given})
            self.assertEqual(
                np.reshape(ours["labels"], (-1, 6)).tolist(), [row.ids for row in rows]
            )
            self.assertEqual(
                np.reshape(ours["m"], (-1, 6)).tolist(), [r.attention_mask for r in rows]
            )


if __name__ == "__main__":
    support.main()
