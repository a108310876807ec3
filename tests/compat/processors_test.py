"""`tfext.pretrained` against transformers and timm. `make test-frameworks` installs them."""

import functools
import json
import re

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support

HUB = [
    "facebook/detr-resnet-50",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
]
RESNET = "timm/resnet18.a1_in1k"


@functools.cache
def download(model, *files):
    """Returns a folder with a model's files. Another process fetches them, as this one may not."""
    code = (
        "import huggingface_hub as hub\n"
        f"for file in {files}: print(hub.hf_hub_download({model!r}, file))"
    )
    return re.search(r"^/.*(?=/)", support.python("-c", code)[0], re.MULTILINE)[0]


@support.needs_frameworks("timm", "transformers")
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
        deviation = min(processor.image_std) if processor.do_normalize else 1
        self.assertAlike(ours, processor(images, return_tensors="pt"), deviation)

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
        import transformers

        folder = support.folder()
        getattr(transformers, f"{kind}ImageProcessor")(**settings).save_pretrained(folder)
        self.check_processor(folder, kind, self.photos())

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
        from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
        from transformers.models.siglip2 import image_processing_siglip2 as siglip2

        from tests.ops.models_test import size_after

        canvases = [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]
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
