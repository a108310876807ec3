"""The processors that give one image of a fixed size: those of classifiers and image encoders."""

import dataclasses

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained.processor import (
    BILINEAR,
    CLIP_MEAN,
    CLIP_STD,
    ImageProcessor,
    square,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ConvNextProcessor(ImageProcessor):
    """Resizes and crops for sizes below 384, and from there on resizes straight to a square."""

    crop_pct: float = 0.875

    def geometry_ops(self) -> list[ops.Op]:
        size = self.size_dict()
        if size.keys() != {"shortest_edge"} or self.do_center_crop:
            raise ValueError(
                f"tfext does not know size={self.size} or do_center_crop for ConvNeXt."
            )
        side = size["shortest_edge"]
        crop_fraction = arguments.number("crop_pct", self.crop_pct, 0.01, 1)
        if self.do_resize and side < 384:
            resized = {"shortest_edge": int(side / crop_fraction)}
            plain = dataclasses.replace(self, size=resized, do_center_crop=True, crop_size=side)
        else:
            plain = dataclasses.replace(self, size=square(side))
        return ImageProcessor.geometry_ops(plain)


_CLIP = ImageProcessor(
    do_convert_rgb=True,
    size={"shortest_edge": 224},
    do_center_crop=True,
    crop_size=224,
    image_mean=CLIP_MEAN,
    image_std=CLIP_STD,
)

# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "ViT": ImageProcessor(size=square(224), default_to_square=True, resample=BILINEAR),
    "DeiT": ImageProcessor(
        size=square(256), default_to_square=True, do_center_crop=True, crop_size=224
    ),
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "Siglip": ImageProcessor(do_convert_rgb=True, size=square(224)),
    "ConvNext": _ConvNextProcessor(size={"shortest_edge": 384}),
}

# The processor of each `model_type`, for a config that names no class.
MODEL_TYPES = {name.lower(): name for name in PROCESSORS} | {
    "dinov2": "Bit",
    "resnet": "ConvNext",
    "convnextv2": "ConvNext",
}
