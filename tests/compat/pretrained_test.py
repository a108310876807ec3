"""Tests that model configs become the right pipelines.

processors_test.py compares those pipelines with the real libraries.
"""

import json

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support


def model_folder(settings, name="preprocessor_config.json", **others):
    """Returns a folder with `settings` in the file `name`, and each of `others` in <key>.json."""
    files = {name: settings} | {f"{key}.json": value for key, value in others.items()}
    return support.tree({file: json.dumps(content).encode() for file, content in files.items()})


def processor_folder(name, **settings):
    """Returns a folder with the config of the Hugging Face image processor `name`."""
    return model_folder({"image_processor_type": f"{name}ImageProcessor", **settings})


def open_clip_folder(**settings):
    config = {"model_cfg": {"vision_cfg": {"image_size": 16}}, "preprocess_cfg": settings}
    return model_folder(config, "open_clip_config.json")


def timm_folder():
    config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 16, 24]}}
    return model_folder(config, "config.json")


class PretrainedTest(support.TestCase):
    def test_a_timm_model_gets_pillows_pixels(self):
        settings = {
            "input_size": [3, 22, 22],
            "crop_pct": 0.9,
            "mean": [0.5] * 3,
            "std": [0.25] * 3,
        }
        config = model_folder(
            {"architecture": "resnet18", "pretrained_cfg": settings}, "config.json"
        )
        pixels = support.noise(40, 49, 3)
        expected = np.asarray(Image.fromarray(pixels).resize((29, 24), Image.BICUBIC))[1:23, 4:26]
        given = {"image": support.encode(pixels, "PNG"), "label": 3}
        last, first = (tfext.pretrained(config, channels_last=flag) for flag in (True, False))
        self.assertWithin(last(given)["pixel_values"], (expected / 255 - 0.5) * 4, 4.01 / 255)
        self.assertSame(
            first(given),
            {"pixel_values": np.moveaxis(last(given)["pixel_values"], -1, 0), "label": 3},
        )

    @parameterized.parameters(
        ("CLIP", {"size": 16, "crop_size": 16}, {"pixel_values": (2, 3, 16, 16)}),
        (
            "Detr",
            {"size": 20, "max_size": 50},
            {"pixel_values": (2, 3, 30, 40), "pixel_mask": (2, 30, 40)},
        ),
        (
            "Siglip2",
            {"patch_size": 4, "max_num_patches": 9},
            {"pixel_values": (2, 9, 48), "pixel_attention_mask": (2, 9), "spatial_shapes": (2, 2)},
        ),
        (
            "Qwen2VL",
            {"patch_size": 5, "min_pixels": 100},
            {"pixel_values": (6 * 12 + 12 * 8, 150), "image_grid_thw": (2, 3)},
        ),
        (
            "LlavaNext",
            {"size": 8, "crop_size": 8, "image_grid_pinpoints": [[8, 16], [24, 16]]},
            {"pixel_values": (2, 7, 3, 8, 8), "image_sizes": (2, 2)},
        ),
    )
    def test_batches_and_the_printed_spec(self, name, settings, shapes):
        pipeline = tfext.pretrained(processor_folder(name, **settings))
        self.assertEqual(tfext.pipeline(str(pipeline)), pipeline)
        rows = [{"image": support.encode(support.noise(*size, 3))} for size in [(30, 60), (60, 40)]]
        (batch,) = tfext.load(rows, preprocess=pipeline, batch_size=2)
        self.assertEqual({key: value.shape for key, value in batch.items()}, shapes)
        self.assertCountEqual(pipeline(rows[0]), shapes)

    def test_the_class_is_found_wherever_it_is_stated(self):
        expected = tfext.pretrained(processor_folder("ViT"))
        named = {"image_processor_type": "ViTImageProcessorFast"}
        for root in (
            model_folder({"size": 224}, config={"model_type": "vit"}),
            model_folder({"size": 224}, config={"model_type": "swin"}),
            model_folder({"size": 224}, config={"model_type": "new", **named}),
            model_folder({"feature_extractor_type": "ViTFeatureExtractor"}),
            model_folder({"image_processor": named}, "processor_config.json"),
        ):
            self.assertEqual(tfext.pretrained(root), expected)

    @parameterized.parameters(
        ("Donut", {}, "not know the processor DonutImageProcessor"),
        ("ViT", {"do_flip_channel_order": True}, "not know ViT's setting do_flip_channel_order"),
        ("CLIP", {"auto_map": {"AutoImageProcessor": "a.B"}}, "setting auto_map"),
        ("ViT", {"use_square_size": True}, "use_square_size must be"),
        ("CLIP", {"use_square_size": True, "size": 336}, "use_square_size with size=336"),
        ("Gemma3", {"do_pan_and_scan": True}, "do_pan_and_scan must be"),
        ("GotOcr2", {"crop_to_patches": True}, "crop_to_patches must be"),
        ("GotOcr2", {"processor_class": "InternVLProcessor"}, "processor_class must be"),
        ("MobileViT", {"do_flip_channels": False}, "do_flip_channels must be"),
        ("EfficientNet", {"image_std": "wide"}, "image_std must be"),
        ("DPT", {"size": {"shortest_edge": 9}}, "size must be"),
        ("ViT", {"do_pad": True}, "do_pad must be"),
        ("ViT", {"resample": 9}, "resample must be"),
        ("ViT", {"size": {"max_height": 9, "max_width": 9}}, "not know size="),
        ("ViT", {"size": "__import__('os')"}, "size must be an int"),
        ("ViT", {"do_resize": "no"}, "do_resize must be"),
        ("LlavaNext", {"aspect_ratio_setting": "pad"}, "aspect_ratio_setting must be"),
    )
    def test_what_is_unknown_is_refused_by_name(self, name, settings, message):
        root = processor_folder(name, **settings)
        with self.assertRaisesRegex(ValueError, f"^{root}: .*{message}"):
            tfext.pretrained(root)

    def test_bad_folders(self):
        timm = {"architecture": "x", "pretrained_cfg": {"interpolation": "random"}}
        not_an_object = {"architecture": "x", "pretrained_cfg": [224]}
        for root, message in [
            (model_folder(not_an_object, "config.json"), "pretrained_cfg is not a JSON object"),
            (model_folder(timm, "config.json"), "interpolation must be"),
            (open_clip_folder(crop_pct=0.9), "not know OpenCLIP's setting crop_pct"),
            (model_folder({"model_cfg": {}}, "open_clip_config.json"), "object under vision_cfg"),
            (
                model_folder({"model_type": "bert"}, "config.json"),
                "has no preprocessor_config.json",
            ),
            (support.tree({"preprocessor_config.json": b"{"}), "config.json: not valid JSON"),
            (support.folder() / "absent", "absent"),
        ]:
            with self.assertRaisesRegex((ValueError, FileNotFoundError), message):
                tfext.pretrained(root)


class TrainingTest(support.TestCase):
    @parameterized.parameters(
        (timm_folder,),
        (open_clip_folder,),
        (lambda: processor_folder("ViT", size=16),),
        (lambda: processor_folder("ConvNext", size=16),),
        (lambda: processor_folder("EfficientNet", size=16),),
        (lambda: processor_folder("DINOv3ViT", size=16),),
        (lambda: processor_folder("MobileViT", size=20, crop_size=16),),
    )
    def test_training_shares_the_normalization_size_and_layout(self, make_folder):
        folder = make_folder()
        plain = {"image": np.full((30, 40, 3), (10, 99, 200), np.uint8)}
        expected = tfext.pretrained(folder)(plain)["pixel_values"]
        training = tfext.pretrained(folder, train=True, augment="invert")
        self.assertEqual(tfext.pipeline(str(training)), training)
        self.assertWithin(training({"image": 255 - plain["image"]})["pixel_values"], expected, 1e-5)

    def test_the_crop_and_flip_are_torchvisions(self):
        pipeline = tfext.pretrained(timm_folder(), channels_last=True, train=True, augment="invert")
        expected = tfext.pipeline(
            "decode|inception_crop((16, 24), 8, 100, 'bicubic', 'pillow', style='torchvision')"
            "|flip_lr|invert"
        )
        self.assertEqual(pipeline.steps[:-2], expected.steps)

    @parameterized.parameters(
        ("Detr", {}),
        ("DPT", {}),
        ("Siglip2", {}),
        ("Qwen2VL", {}),
        ("LlavaNext", {"size": 336, "crop_size": 336}),
        ("CLIP", {"do_center_crop": False}),
    )
    def test_a_random_crop_that_makes_no_sense_is_refused(self, name, settings):
        with self.assertRaisesRegex(ValueError, "train=True .* augment="):
            tfext.pretrained(processor_folder(name, **settings), train=True)

    @parameterized.parameters(
        ("ViT", {"size": 16}),
        ("Detr", {"size": 20}),
        ("Qwen2VL", {"patch_size": 5, "min_pixels": 100}),
        ("LlavaNext", {"size": 8, "crop_size": 8, "image_grid_pinpoints": [[8, 16], [16, 8]]}),
    )
    def test_without_train_the_processor_gets_the_augmented_image(self, name, settings):
        folder, pixels = processor_folder(name, **settings), support.noise(30, 60, 3)
        augmented = tfext.pretrained(folder, augment="central_crop((30, 20))|invert")
        expected = tfext.pretrained(folder)({"image": 255 - pixels[:, 20:40]})
        self.assertSame(augmented({"image": support.encode(pixels, "PNG")}), expected)

    @parameterized.parameters(True, False)
    def test_masks_and_boxes_follow(self, train):
        mask = np.zeros((60, 80), np.uint8)
        mask[15:40, 25:50] = 1
        example = {"image": np.dstack([255 * mask] * 3), "mask": mask, "box": [[25.0, 15, 50, 40]]}
        augment = tfext.pipeline("flip_ud(1)|rot90(1)", roles={"box": tfext.roles.Boxes("xyxy")})
        pipeline = tfext.pretrained(processor_folder("ViT", size=48), train=train, augment=augment)
        for seed in range(4):
            result = pipeline(example | {"_seed": [seed, 0]})
            moved = result["mask"].numpy() == 1
            self.assertGreater(np.mean((result["pixel_values"][0] > 0) == moved), 0.95)
            rows, columns = np.nonzero(moved)
            bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            self.assertWithin(result["box"], [bounds], 1)

    @parameterized.parameters(("ViT", True), ("ViT", False), ("MobileViT", True))
    @support.slow
    def test_mixup_gets_images_of_one_size(self, name, train):
        folder = processor_folder(name, size=16, crop_size=16)
        rows = [
            {"image": support.encode(np.full((*size, 3), 255 * label, np.uint8)), "labels": label}
            for label, size in enumerate([(30, 60), (50, 40)])
        ]
        pipeline = tfext.pretrained(folder, train=train, augment="onehot(2)|mixup(8)")
        (batch,) = tfext.load(rows, preprocess=pipeline, batch_size=2)
        white = batch["labels"].numpy()[:, 1]
        self.assertBetween(white[0], 0.01, 0.99)
        expected = 2 * white - 1 if name == "ViT" else white
        self.assertWithin(batch["pixel_values"][:, 0, 0, 0], expected, 1e-5)

    @support.slow
    def test_augment_takes_functions(self):
        def invert(example, rng):
            return {**example, "image": 255 - example["image"]}

        folder, rows = processor_folder("ViT", size=16), [{"image": support.noise(20, 30, 3)}]
        ours, expected = (
            next(iter(tfext.load(rows, preprocess=tfext.pretrained(folder, augment=augment))))
            for augment in (tfext.numpy_step(invert), "invert")
        )
        self.assertSame(ours, expected)

    @parameterized.parameters("normalize", "value_range(0, 1)")
    def test_normalizing_twice_is_refused(self, augment):
        pipeline = tfext.pretrained(processor_folder("ViT"), train=True, augment=augment)
        with self.assertRaisesRegex(ValueError, "takes values that span about 255"):
            pipeline({"image": support.noise(20, 30, 3)})

    @parameterized.parameters(True, False)
    def test_steps_that_were_taken_apart_cannot_lose_the_normalization(self, channels_last):
        whole = tfext.pretrained(processor_folder("ViT"), channels_last=channels_last)
        decode, _resize, _not_a_crop, *rest = whole.steps
        rows = [{"image": support.encode(support.noise(20, 30, 3))}]
        with self.assertRaisesRegex(ValueError, "no step has normalized it.*train=True"):
            tfext.load(rows, preprocess=[decode, "inception_crop(8)", *rest], batch_size=1)


if __name__ == "__main__":
    support.main()
