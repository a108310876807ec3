"""The processors of object detectors."""

import dataclasses

from tfext import ops
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.compat.pretrained.processor import (
    BILINEAR,
    ImageProcessor,
    SizeSetting,
    height_and_width,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DetrProcessor(ImageProcessor):
    """Keeps the aspect ratio, pads, and marks the real pixels in `pixel_mask`."""

    max_size: int = 1333
    pad_size: SizeSetting | None = None
    pad_and_return_pixel_mask: bool = True

    def size_dict(self) -> dict[str, int]:
        if isinstance(self.size, int):
            return {"shortest_edge": self.size, "longest_edge": self.max_size}
        return super().size_dict()

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        if not (self.do_pad and self.pad_and_return_pixel_mask):
            return super().input_ops(channels_last)
        steps = [ops.PixelMask(), self.normalize_op()]
        layout = common.layout_ops(channels_last)
        if self.pad_size:
            pad = ops.PadTo(height_and_width("pad_size", self.pad_size), exact=True)
            return [*steps, pad, *layout]
        return [*steps, *layout, ops.PadBatch(PIXEL_VALUES), ops.PadBatch("pixel_mask")]


# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "Detr": _DetrProcessor(
        size={"shortest_edge": 800, "longest_edge": 1333},
        resample=BILINEAR,
        image_mean=common.IMAGENET_MEAN,
        image_std=common.IMAGENET_STD,
        do_pad=True,
    ),
}

# The processor of each `model_type`, for a config that names no class.
MODEL_TYPES = {"detr": "Detr"}
