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
            model_folder({"feature_extractor_type": "ViTFeatureExtractor"}),
            model_folder({"image_processor": named}, "processor_config.json"),
        ):
            self.assertEqual(tfext.pretrained(root), expected)

    @parameterized.parameters(
        ("Donut", {}, "not know the processor DonutImageProcessor"),
        ("ViT", {"do_flip_channel_order": True}, "not know ViT's setting do_flip_channel_order"),
        ("CLIP", {"auto_map": {"AutoImageProcessor": "a.B"}}, "setting auto_map"),
        ("CLIP", {"use_square_size": True}, "use_square_size must be"),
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
            (
                model_folder({"model_type": "bert"}, "config.json"),
                "has no preprocessor_config.json",
            ),
            (support.tree({"preprocessor_config.json": b"{"}), "config.json: not valid JSON"),
            (support.folder() / "absent", "absent"),
        ]:
            with self.assertRaisesRegex((ValueError, FileNotFoundError), message):
                tfext.pretrained(root)


if __name__ == "__main__":
    support.main()
