"""The processors of detectors and segmenters against transformers, by `make test-frameworks`."""

import numpy as np
from absl.testing import parameterized

from tests import support
from tests.compat import processors_test
from tests.compat.pretrained_test import processor_folder
from tests.ops.models_test import size_after
from tfext.compat.pretrained import detectors, segmenters

SMALL = {"shortest_edge": 200, "longest_edge": 300}
FRAME = {"max_height": 210, "max_width": 250}
CANVAS = {"height": 300, "width": 320}
NULLS = dict.fromkeys(["crop_size", "device", "do_center_crop", "do_convert_rgb", "pad_size"])
KINDS = sorted({*detectors.PROCESSORS, *segmenters.PROCESSORS} - {"GroundingDINO"})


@support.needs_frameworks("transformers")
class DenseProcessorsTest(support.TestCase):
    our_batch = processors_test.ProcessorsTest.our_batch
    assertAlike = processors_test.ProcessorsTest.assertAlike
    check_processor = processors_test.ProcessorsTest.check_processor

    def photos(self):
        """Returns a landscape and a portrait photo."""
        return [self.real(f"coco/val2017/000000{id}.jpg") for id in (397133, 329323)]

    @parameterized.parameters(KINDS)
    def test_defaults(self, kind):
        self.check_processor(processors_test.saved_processor(kind), kind, self.photos())

    @parameterized.parameters(
        ("Detr", {"size": FRAME}),
        ("Detr", {"size": FRAME, "pad_size": CANVAS, "do_center_crop": True, "crop_size": 99}),
        ("Detr", {"size": SMALL, "do_pad": True, "pad_and_return_pixel_mask": False}),
        ("Detr", {"size": CANVAS, "do_pad": False, "pad_and_return_pixel_mask": True}),
        ("Detr", {"size": CANVAS, "pad_and_return_pixel_mask": False}),
        ("Detr", {"do_resize": False, "do_normalize": False}),
        ("RTDetr", {"size": FRAME, "do_pad": True, "pad_size": CANVAS, "do_normalize": True}),
        ("Yolos", {"size": FRAME}),
        ("OwlViT", {"size": 100, "do_center_crop": True, "crop_size": 90}),
        ("OwlViT", {"size": 100, "rescale": False, "image_mean": [99] * 3, "image_std": [64] * 3}),
        ("Owlv2", {"size": 224, "resample": 3}),
        ("Segformer", {"size": CANVAS, "resample": 3, "do_normalize": False}),
        ("Mask2Former", {"size": FRAME, "size_divisor": 16, "pad_size": CANVAS}),
        ("Mask2Former", {"size": SMALL, "size_divisor": 0}),
        ("Mask2Former", {"size": CANVAS}),
        ("Mask2Former", {"max_size": 400}),
        ("Sam", {"size": {"longest_edge": 290}, "pad_size": CANVAS}),
        ("Sam2", {"size": CANVAS, "do_center_crop": True, "crop_size": 256}),
        # The forms that checkpoints have.
        ("ConditionalDetr", {"size": 200, "max_size": 250, "format": "coco_detection"}),
        ("DeformableDetr", {"size": SMALL, "return_segmentation_masks": None, **NULLS}),
        ("Yolos", {"size": 512, "max_size": 864, "format": "coco_detection"}),
        ("RTDetr", {"do_convert_annotations": True, "do_pad": False, "pad_size": None}),
        ("OwlViT", {"size": [768, 768], "crop_size": 768, "rescale": True, "resample": 3}),
        ("Segformer", {"size": 512, "reduce_labels": True, "resample": 2}),
        ("MaskFormer", {"size": 320, "max_size": 2560, "size_divisibility": 32, "num_labels": 150}),
        (
            "Mask2Former",
            {"size": CANVAS, "_max_size": 1333, "ignore_index": 255, "reduce_labels": False},
        ),
        ("Sam2", {"default_to_square": True, "mask_size": {"height": 256, "width": 256}, **NULLS}),
    )
    def test_settings(self, kind, settings):
        self.check_processor(processor_folder(kind, **settings), kind, self.photos())

    def test_a_model_type_has_the_processor_that_transformers_gives_it(self):
        from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

        for model_type, kind in (detectors.MODEL_TYPES | segmenters.MODEL_TYPES).items():
            theirs = IMAGE_PROCESSOR_MAPPING_NAMES[model_type]["torchvision"]
            self.assertEqual(f"{kind}ImageProcessor", theirs, model_type)

    def test_owlv2_blurs_a_large_frame(self):
        frame = min(self.real("mot17_frames").rglob("*.jpg"))
        self.check_processor(processor_folder("Owlv2"), "Owlv2", [frame])

    def test_sizes_equal_those_of_transformers(self):
        import transformers
        from transformers.image_utils import get_image_size_for_max_height_width
        from transformers.models.yolos.image_processing_yolos import (
            get_size_with_aspect_ratio_yolos,
        )

        sam = transformers.SamImageProcessor()
        oracles = {
            "resize_to_fit((600, 700), truncate=True)": lambda size: (
                get_image_size_for_max_height_width(size, 600, 700)
            ),
            "resize_small(512, max_size=864, style='yolos')": lambda size: (
                get_size_with_aspect_ratio_yolos(size, 512, 864)
            ),
            "resize_long(1024, style='sam')": lambda size: sam._get_preprocess_shape(size, 1024),
        }
        sizes = np.random.default_rng(0).integers(100, 3000, (600, 2)).tolist()
        # These land on half a pixel, or almost keep their size.
        sizes += [[2048, side] for side in range(1001, 1040)]
        sizes += [[865, side] for side in range(200, 300)] + [[250, 865], [250, 863], [863, 250]]
        for spec, oracle in oracles.items():
            ours = size_after(spec)
            for size in sizes:
                self.assertEqual(ours(*size), tuple(oracle(size)), (spec, size))


if __name__ == "__main__":
    support.main()
