"""Tests `tfext.show` by the pixels of its sheets."""

import json
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tests.support import encode, noise
from tfext.inspection import sheet as sheets
from tfext.inspection.tiles import Painter

SIDE = 112
WIDTH = SIDE + 12  # A tile of one column is then not scaled.
# Neither black nor white occurs, so stretching the values to their extremes would show.
PIXELS = noise(SIDE, SIDE, 3) // np.uint8([4, 3, 8]) + np.uint8([170, 130, 140])


def draw(source, preprocess, **options):
    sheet = tfext.show(source, preprocess=preprocess, width=WIDTH, columns=1, **options)
    return np.asarray(sheet)


def first_tile(sheet):
    return sheet[6 : 6 + SIDE, 6 : 6 + SIDE]


def normalize_by_hand(example):
    image = tf.cast(example["image"], tf.float32) / 255
    image = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"inputs": tf.transpose(image, [2, 0, 1])}


def scale_by_hand(example):
    return {**example, "image": example["image"] / 255}


class ShowTest(support.TestCase):
    @parameterized.parameters(
        "value_range(-1, 1)",
        "value_range(7, -3)|channels_first|rename('image', 'x')",
        "vgg_value_range((104, 117, 123), 1)",
        "value_range(0, 1)|vgg_value_range((0.1, 0.5, 0.9), (0.2, 0.3, 0.4))",
        "value_range(0, 100)|normalize(0.4, (0.1, 0.2, 0.3))|cast('float16')|channels_first",
        "clip_value_range|flip_lr(0)|channels_first",
        "views(a=(1, 'resize(112)|value_range(-1, 1)|channels_first'))",
        ([normalize_by_hand],),
        (["value_range(0, 255)", scale_by_hand],),
        (["value_range(-1, 1)", lambda example: example],),
    )
    def test_true_colours(self, steps):
        sheet = draw([{"image": PIXELS}], steps)
        self.assertWithin(first_tile(sheet), PIXELS)

    @parameterized.parameters(
        (PIXELS / 255, PIXELS),
        (PIXELS.transpose(2, 0, 1), PIXELS),
        (PIXELS * np.uint16(257), PIXELS),
        (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
    )
    def test_stored_arrays(self, stored, expected):
        self.assertWithin(first_tile(draw([{"image": stored}], "decode")), expected)

    @support.slow
    def test_pretrained(self):
        source = [{"image": encode(PIXELS, "PNG")}]
        for name, settings in {
            "CLIP": {"size": SIDE, "crop_size": SIDE},
            "Detr": {"size": SIDE},
            "Qwen2VL": {},
        }.items():
            config = json.dumps({"image_processor_type": f"{name}ImageProcessor", **settings})
            model = support.tree({"preprocessor_config.json": config.encode()})
            for channels_last in (False, True):
                sheet = draw(source, tfext.pretrained(model, channels_last=channels_last))
                self.assertWithin(first_tile(sheet), PIXELS, message=name)

    @support.slow
    def test_boxes_and_masks_stay_in_place(self):
        regions = np.zeros((SIDE, SIDE), np.int32)
        regions[60:, :30] = 1
        source = [{"image": PIXELS, "regions": regions, "box": np.float32([[10, 20, 40, 50]])}]
        roles = {"box": tfext.roles.Boxes("xyxy"), "regions": tfext.roles.Mask()}
        plain = draw(source, tfext.pipeline("flip_lr(1)", roles=roles))
        spec = "flip_lr(1)|convert_boxes('cxcywh', normalized=True)|value_range|channels_first"
        self.assertWithin(draw(source, tfext.pipeline(spec, roles=roles)), plain)
        tile, flipped = first_tile(plain), PIXELS[:, ::-1]
        self.assertEqual(support.bounds((tile == (255, 38, 38)).all(2)), [72, 20, 103, 51])
        self.assertWithin(tile[60:, :82], 0.35 * flipped[60:, :82], 1)
        self.assertGreater(tile[60:, 82:].min(), 100)

    @support.slow
    def test_a_bad_file_is_marked_in_its_place(self):
        good = encode(PIXELS, "PNG")
        root = support.tree({"a/1.png": good[:99], "a/2.png": good, "b/3.png": good})
        mixing = "decode|resize(112)|value_range|onehot(2, 'label', 'labels')|mixup"
        for spec in ("decode", mixing):
            with self.assertWarnsRegex(UserWarning, "a/1.png: decode.* is truncated"):
                sheet = draw(root, spec)
            marked, drawn = first_tile(sheet), first_tile(sheet[SIDE + 26 :])
            self.assertEqual(tuple(marked[-1, -1]), (255, 225, 225))
            self.assertLess(marked[..., 1].min(), 100)  # The text.
            self.assertWithin(drawn, PIXELS, 1)

        with self.assertWarnsRegex(UserWarning, "a/1.png"):
            self.assertIsInstance(tfext.show(root, num_examples=1), Image.Image)
        with self.assertWarnsRegex(UserWarning, "a/1.png"):
            output, code = support.run_command("show", root, f"--output={root}/sheet.gif")
        self.assertEqual((output[:6], code), ("Drew 3", None))

    @support.slow
    def test_it_draws_what_load_gives(self):
        files = {f"{split}/{n}.png": n for n, split in enumerate(["test", *["train"] * 5])}
        root = support.tree(
            {name: encode(noise(150, 150, 3, seed=n), "PNG") for name, n in files.items()}
        )
        options = {"preprocess": "decode|random_crop(112)|flip_lr", "shuffle": True, "seed": 3}
        for split in (None, "test"):
            expected = next(iter(tfext.load(root, split or "train", **options)))["image"]
            self.assertWithin(first_tile(draw(root, split=split, **options)), expected)

    def test_a_numpy_step_that_raises_is_marked(self):
        def refuse_the_second(example, random):
            if example["id"]:
                raise ValueError("it is too dark")
            return example

        rows = [{"image": PIXELS, "id": id} for id in range(2)]
        with self.assertWarnsRegex(UserWarning, "item 1: .*too dark"):
            sheet = draw(rows, [tfext.numpy_step(refuse_the_second), "normalize"])
        self.assertWithin(first_tile(sheet), PIXELS)

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(ValueError, 'no decoded "image" to draw. .*text'):
            tfext.show([{"text": "a"}])
        with self.assertRaisesRegex(ValueError, "num_examples"):
            tfext.show([{"image": PIXELS}], num_examples=0)


class TextTest(support.TestCase):
    def draw_objects(self, boxes, class_names):
        painter = Painter(class_names, {"boxes": tfext.roles.Boxes("xyxy", linked=["labels"])})
        example = {"image": PIXELS, "boxes": np.float32(boxes), "labels": np.arange(len(boxes))}
        return sheets.draw(painter.tiles(example), WIDTH, columns=1).tobytes()

    def draw_text(self, text):
        tile = sheets.Tile(PIXELS, text, labels=[(np.zeros(2), text)], legend={text: (0, 0, 0)})
        return sheets.draw([tile], WIDTH, columns=1).tobytes()

    def test_of_labels_that_overlap_the_larger_objects_is_drawn(self):
        boxes = [[12, 14, 30, 30], [10, 10, 90, 90], [10, 60, 20, 70]]
        drawn = self.draw_objects(boxes, ["cup", "table", "fork"])
        self.assertEqual(drawn, self.draw_objects(boxes, ["hat", "table", "fork"]))
        self.assertNotEqual(drawn, self.draw_objects(boxes, ["cup", "chair", "fork"]))
        self.assertNotEqual(drawn, self.draw_objects(boxes, ["cup", "table", "pen"]))

    def test_accents_are_drawn_in_a_system_font(self):
        if not sheets._find_system_font():
            self.skipTest("The system has none of the fonts.")
        self.assertLen({self.draw_text(text) for text in ("rose", "rosé", "rosè")}, 3)
        self.assertEqual(self.draw_text("rose\N{COMBINING ACUTE ACCENT}"), self.draw_text("rosé"))

    def test_without_a_system_font_letters_lose_their_accents(self):
        with mock.patch.object(sheets, "_find_system_font", return_value=None):
            self.assertEqual(self.draw_text("rosé"), self.draw_text("rose"))


if __name__ == "__main__":
    support.main()
