"""`tfext.pretrained` against transformers, timm and OpenCLIP, under `make test-frameworks`."""

import functools
import json
import re

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.compat.pretrained import classifiers, patches

HUB = [
    "facebook/detr-resnet-50",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
]
RESNET = "timm/resnet18.a1_in1k"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

# The processors that models use most.
COMMON = """ViT DeiT Bit CLIP Siglip Siglip2 ConvNext Detr Qwen2VL LlavaNext Beit Segformer
    Mask2Former RTDetr Yolos DeformableDetr ConditionalDetr OwlViT Owlv2 GroundingDino Sam Sam2 DPT
    Blip DINOv3ViT Gemma3 SmolVLM Idefics3 GotOcr2 VideoMAE Donut EfficientNet MobileNetV2 MobileViT
    Llava LlavaOnevision Mllama Pixtral ChineseCLIP""".split()  # noqa: SIM905

# Configs in the forms that checkpoints have, which are not those that transformers saves today.
CHECKPOINTS = {
    "beit": {
        "feature_extractor_type": "BeitFeatureExtractor",
        "size": 224,
        "crop_size": 224,
        "do_center_crop": False,
        "reduce_labels": False,
        "resample": 2,
    },
    "mobilevit": {
        "feature_extractor_type": "MobileViTFeatureExtractor",
        "size": 288,
        "crop_size": 256,
        "do_flip_channels": True,
        "resample": 2,
    },
    "efficientnet": {
        "image_processor_type": "EfficientNetImageProcessor",
        "size": {"height": 224, "width": 224},
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.47853944, 0.4732864, 0.47434163],
        "include_top": True,
        "resample": 0,
    },
    "align": {
        "image_processor_type": "EfficientNetImageProcessor",
        "size": 346,
        "do_center_crop": True,
        "do_normalize": False,
        "include_top": False,
        "rescale_factor": 1 / 127.5,
        "rescale_offset": True,
        "resample": 2,
    },
    "dinov3": {
        "image_processor_type": "DINOv3ViTImageProcessorFast",
        "data_format": "channels_first",
        "default_to_square": True,
        **dict.fromkeys(["crop_size", "device", "do_center_crop", "input_data_format"]),
    },
    "blip": {"image_processor_type": "BlipImageProcessor", "do_pad": True, "size_divisor": 32},
    "chinese_clip": {
        "feature_extractor_type": "ChineseCLIPFeatureExtractor",
        "size": {"height": 224, "width": 224},
        "do_center_crop": False,
    },
    "dpt": {"feature_extractor_type": "DPTFeatureExtractor", "size": 384, "resample": 2},
    "florence2": {
        "image_processor_type": "CLIPImageProcessor",
        "auto_map": {"AutoProcessor": "processing_florence2.Florence2Processor"},
        "processor_class": "Florence2Processor",
        "image_seq_length": 577,
        "size": {"height": 768, "width": 768},
        "do_center_crop": False,
        "do_convert_rgb": None,
        **IMAGENET,
    },
    "kosmos2": {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": 224},
        "use_square_size": True,
    },
    "gemma3": {
        "image_processor_type": "Gemma3ImageProcessor",
        "image_seq_length": 256,
        "size": {"height": 896, "width": 896},
        **dict.fromkeys(["do_convert_rgb", "do_pan_and_scan", "pan_and_scan_max_num_crops"]),
    },
}


@functools.cache
def download(model, *files):
    """Returns a folder with a model's files. Another process fetches them, as this one may not."""
    code = (
        "import huggingface_hub as hub\n"
        f"for file in {files}: print(hub.hf_hub_download({model!r}, file))"
    )
    return re.search(r"^/.*(?=/)", support.python("-c", code)[0], re.MULTILINE)[0]


def deviation_of(processor):
    """Returns the least number by which a processor divides values from 0 to 1."""
    name = type(processor).__name__
    normalizes = bool(processor.do_normalize) and not name.startswith("MobileViT")
    num_divisions = normalizes + getattr(processor, "include_top", False)
    scale = processor.rescale_factor if processor.do_rescale else 1
    return min(processor.image_std) ** num_divisions / (255 * scale)


def saved_processor(kind, **settings):
    """Returns a folder with the config that transformers saves for a processor."""
    import transformers

    folder = support.folder()
    getattr(transformers, f"{kind}ImageProcessor")(**settings).save_pretrained(folder)
    return folder


@support.needs_frameworks("open_clip", "timm", "transformers")
class ProcessorsTest(support.TestCase):
    def photos(self):
        paths = sorted(self.real("flowers102/jpg").iterdir())[::150]
        return paths + sorted(self.real("coco/val2017").iterdir())

    def our_batch(self, folder, paths):
        """Returns one batch of the photos, preprocessed for the model in `folder`."""
        rows = [{"image": path.read_bytes()} for path in paths]
        pipeline = tfext.pretrained(folder)
        return next(iter(tfext.load(rows, preprocess=pipeline, batch_size=len(rows))))

    def assertAlike(self, ours, theirs, deviation):
        """Only pixels may differ: by 2 of 255, before their division by `deviation`."""
        self.assertCountEqual(ours, theirs)
        for key, expected in theirs.items():
            actual = ours[key].numpy()
            expected = np.asarray(expected)
            self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype), key)
            errors = np.abs(actual - expected) * 255 * deviation
            self.assertLessEqual(errors.max(), 2.001 if key == "pixel_values" else 0, key)
            self.assertLessEqual(errors.mean(), 0.25, key)

    def check_processor(self, folder, kind, paths):
        import transformers

        ours = self.our_batch(folder, paths)
        images = [Image.open(path) for path in paths]
        processor = getattr(transformers, f"{kind}ImageProcessor").from_pretrained(folder)
        theirs = dict(processor(images, return_tensors="pt"))
        for key in ("num_crops", "num_patches"):  # They serve to build a prompt, not the model.
            theirs.pop(key, None)
        self.assertAlike(ours, theirs, deviation_of(processor))

    @parameterized.parameters(
        *((kind, {}) for kind in ("ViT", "DeiT", "Bit", "CLIP", "Siglip", "Siglip2", "ConvNext")),
        ("ViT", {"size": {"height": 96, "width": 130}, "do_normalize": False}),
        ("Qwen2VL", {}),
        ("Qwen2VL", {"min_pixels": 500_000, "max_pixels": 12_845_056}),
        ("Qwen2VL", {"max_pixels": 100_000}),
        ("LlavaNext", {"size": {"shortest_edge": 336}, "crop_size": 336}),
        (
            "Detr",
            {
                "size": {"shortest_edge": 300, "longest_edge": 400},
                "pad_size": {"height": 400, "width": 416},
            },
        ),
    )
    def test_real_photos(self, kind, settings):
        self.check_processor(saved_processor(kind, **settings), kind, self.photos())

    @parameterized.parameters(
        *((kind, {}) for kind in ("Beit", "Pvt", "DINOv3ViT", "EfficientNet", "MobileNetV1")),
        *((kind, {}) for kind in ("MobileNetV2", "MobileViT", "Blip", "ChineseCLIP", "DPT")),
        *((kind, {}) for kind in ("Llava", "Gemma3", "GotOcr2")),
        ("Beit", {"size": 256, "do_center_crop": True, "do_reduce_labels": True}),
        ("DINOv3ViT", {"size": 600, "resample": 3, "do_center_crop": True, "crop_size": 99}),
        ("DINOv3ViT", {"resample": 1, "do_normalize": False}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, **IMAGENET}),
        ("EfficientNet", {"do_normalize": False}),
        ("EfficientNet", {"do_normalize": False, "include_top": False}),
        ("MobileViT", {"do_flip_channel_order": False, "do_normalize": True}),
        ("Blip", {"size": {"shortest_edge": 100}, "do_pad": True}),
        ("Llava", {"do_pad": True, "size": 336, "crop_size": 336}),
        ("DPT", {"size": {"height": 100, "width": 208}, "ensure_multiple_of": 32}),
    )
    def test_more_processors_on_fewer_photos(self, kind, settings):
        self.check_processor(saved_processor(kind, **settings), kind, self.photos()[4:12])

    @parameterized.named_parameters(CHECKPOINTS.items())
    def test_configs_as_checkpoints_have_them(self, config):
        folder = support.tree({"preprocessor_config.json": json.dumps(config).encode()})
        name = config.get("image_processor_type") or config["feature_extractor_type"]
        kind = re.split("ImageProcessor|FeatureExtractor", name)[0]
        self.check_processor(folder, kind, self.photos()[6:11])

    @parameterized.parameters(
        {"size": 518, "keep_aspect_ratio": True, "ensure_multiple_of": 14, **IMAGENET},
        {"do_resize": False, "do_pad": True, "size_divisor": 14, **IMAGENET},
    )
    def test_depth_models_that_keep_the_aspect_ratio(self, **settings):
        folder = saved_processor("DPT", **settings)
        for path in self.photos()[7:10]:
            self.check_processor(folder, "DPT", [path])

    def test_the_frames_of_a_clip(self):
        import transformers

        folder = saved_processor("VideoMAE")
        frames = [np.asarray(Image.open(path).resize((320, 240))) for path in self.photos()[:4]]
        theirs = transformers.VideoMAEImageProcessor()([frames], return_tensors="pt")
        clips = [{"image": np.stack(frames)}]
        (ours,) = tfext.load(clips, preprocess=tfext.pretrained(folder), batch_size=1)
        self.assertAlike(ours, theirs, 0.5)

    def test_most_of_the_common_processors_work(self):
        self.assertLen(set(COMMON), 39)
        example = {"image": support.encode(support.noise(60, 80, 3))}
        working = []
        for kind in COMMON:
            settings = {"size": 336, "crop_size": 336} if kind == "LlavaNext" else {}
            try:
                pipeline = tfext.pretrained(saved_processor(kind, **settings))
            except ValueError as error:
                self.assertIn(f"does not know the processor {kind}ImageProcessor", str(error))
            else:
                self.assertIn("pixel_values", pipeline(example))
                working.append(kind)
        self.assertGreaterEqual(len(working), 33, working)

    def test_a_model_type_has_the_processor_that_transformers_gives_it(self):
        from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

        for model_type, kind in (classifiers.MODEL_TYPES | patches.MODEL_TYPES).items():
            theirs = IMAGE_PROCESSOR_MAPPING_NAMES[model_type]["torchvision"]
            self.assertEqual(f"{kind}ImageProcessor", theirs, model_type)

    @parameterized.parameters(
        (224, {}),
        (128, {"resize_mode": "squash", "mean": [0.5] * 3, "std": [0.5] * 3, "size": 64}),
        (160, {"resize_mode": "longest", "fill_color": 99, "interpolation": "bilinear"}),
        ([96, 160], {"resize_mode": "shortest", "interpolation": "random"}),
    )
    def test_open_clips_transforms(self, size, settings):
        import open_clip

        model = {
            "embed_dim": 8,
            "vision_cfg": {"image_size": size, "layers": 1, "width": 64, "patch_size": 32},
            "text_cfg": {"vocab_size": 8, "layers": 1, "width": 8, "heads": 1},
        }
        config = json.dumps({"model_cfg": model, "preprocess_cfg": settings}).encode()
        folder = support.tree({"open_clip_config.json": config})
        _, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        paths = self.photos()[4:12]
        theirs = np.stack([transform(Image.open(path)) for path in paths])
        deviation = min(settings.get("std", open_clip.OPENAI_DATASET_STD))
        self.assertAlike(self.our_batch(folder, paths), {"pixel_values": theirs}, deviation)

    def test_hf_tokenize_pads_as_a_real_tokenizer_does(self):
        import transformers

        files = "tokenizer.json", "tokenizer_config.json"
        folder = download("HuggingFaceTB/SmolLM2-135M-Instruct", *files)
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
        expected = theirs("A red car", padding="max_length", max_length=6)["input_ids"]
        ours = tfext.ops.HfTokenize(f"{folder}/tokenizer.json", 6)({"text": "A red car"})
        self.assertEqual(ours["labels"].numpy().tolist(), expected)
        self.assertEqual(expected[-1], 2)

    @parameterized.parameters(zip(HUB, ["Detr", "Bit", "ViT", "ConvNext"]))
    def test_real_configs_of_the_hub(self, model, kind):
        folder = download(model, "preprocessor_config.json", "config.json")
        self.check_processor(folder, kind, self.photos()[4:10])

    def test_a_hub_name(self):
        printed = support.python("-c", f"import tfext; print(tfext.pretrained({RESNET!r}))")
        self.assertIn(str(tfext.pretrained(download(RESNET, "config.json"))), printed[0])

    def test_transparency_and_grey(self):
        files = {
            "a.png": support.encode(support.noise(40, 50, 4), "PNG"),
            "b.jpg": support.encode(support.noise(50, 40)),
        }
        root = support.tree(
            files | {"preprocessor_config.json": b'{"image_processor_type": "CLIPImageProcessor"}'}
        )
        self.check_processor(root, "CLIP", [root / name for name in files])

    def test_sizes_equal_the_peers(self):
        from torchvision.transforms.functional import _compute_resized_output_size as torchvision
        from transformers import image_processing_utils, image_transforms
        from transformers.models.dpt import image_processing_dpt as dpt
        from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
        from transformers.models.siglip2 import image_processing_siglip2 as siglip2

        from tests.ops.models_test import size_after

        canvases = [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]

        def dpt_size(size):
            found = dpt.get_resize_output_image_size(np.empty((0, *size)), (518, 392), True, 14)
            return max(found.height, 14), max(found.width, 14)  # It can round a side down to 0.

        oracles = {
            "resize_small(800, max_size=1333, style='torchvision')": lambda *size: torchvision(
                size, [800], 1333
            ),
            "resize_small(800, max_size=1333, style='transformers')": lambda *size: (
                image_transforms.get_size_with_aspect_ratio(size, 800, 1333)
            ),
            "resize_to_patches(256)": lambda *size: siglip2.get_image_size_for_max_num_patches(
                *size, 16, 256
            ),
            "resize_to_pixels(3136, 1003520, 28)": smart_resize,
            "resize_closer_side((518, 392), 14)": lambda *size: dpt_size(size),
            f"resize_to_canvas({canvases})": lambda *size: (
                image_processing_utils.select_best_resolution(size, canvases)
            ),
        }
        random = np.random.default_rng(0)
        sizes = np.vstack(
            [random.integers(20, 3000, (1500, 2)), 14 * random.integers(1, 150, (1500, 2))]
        )
        for spec, oracle in oracles.items():
            ours = size_after(spec)
            for size in sizes.tolist():
                self.assertEqual(ours(*size), tuple(oracle(*size)), (spec, size))

    @parameterized.parameters(
        ("center", "bicubic", 0.95, 224, 224),
        ("center", "bilinear", 0.875, 192, 256),
        ("center", "nearest", 0.95, 224, 224),
        ("center", "hamming", 1.15, 128, 128),
        ("squash", "lanczos", 1.0, 160, 160),
        ("border", "box", 0.9, 224, 200),
    )
    def test_timms_transforms(self, mode, interpolation, crop_fraction, height, width):
        import timm

        settings = {
            "crop_mode": mode,
            "interpolation": interpolation,
            "crop_pct": crop_fraction,
            "input_size": (3, height, width),
            "mean": (0.4, 0.5, 0.6),
            "std": (0.3, 0.3, 0.3),
        }
        config = json.dumps({"architecture": "resnet18", "pretrained_cfg": settings}).encode()
        transform = timm.data.create_transform(**settings)
        paths = self.photos()
        theirs = np.stack([transform(Image.open(path).convert("RGB")) for path in paths])
        ours = self.our_batch(support.tree({"config.json": config}), paths)
        self.assertAlike(ours, {"pixel_values": theirs}, 0.3)

    def test_a_real_resnet_gives_the_same_top_classes(self):
        import timm
        import torch

        paths = sorted(self.real("flowers102/jpg").iterdir())[::12][:100]
        folder = download(RESNET, "config.json", "model.safetensors")
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
        theirs = torch.stack([transform(Image.open(path)) for path in paths])
        ours = torch.tensor(self.our_batch(folder, paths)["pixel_values"].numpy())
        with torch.inference_mode():
            self.assertGreaterEqual((model(ours).argmax(1) == model(theirs).argmax(1)).sum(), 99)

    def test_the_linear_probe_learns(self):
        arguments = f"--manual_dir={self.real('flowers102')}", f"--data_dir={support.folder()}"
        printed = support.python(str(support.ROOT / "examples/linear_probe.py"), *arguments)
        self.assertGreater(float(re.search(r"test: ([\d.]+)%", printed[0])[1]), 60)


if __name__ == "__main__":
    support.main()
