"""The processors that cut an image of any size into patches or tiles."""

import dataclasses

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.compat.pretrained.processor import (
    BILINEAR,
    CLIP_MEAN,
    CLIP_STD,
    ImageProcessor,
    read_size_setting,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Siglip2Processor(ImageProcessor):
    """NaFlex: keeps the aspect ratio, and pads to a fixed number of patches."""

    patch_size: int = 16
    max_num_patches: int = 256

    def geometry_ops(self) -> list[ops.Op]:
        resize = ops.ResizeToPatches(
            self.max_num_patches, self.patch_size, self.method, self.antialias
        )
        return [resize] if self.do_resize else []

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        patches = ops.Patches(
            self.patch_size,
            self.max_num_patches,
            mask_key="pixel_attention_mask",
            grid_key="spatial_shapes",
        )
        return [self.normalize_op(), patches, ops.PixelValues()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Qwen2VLProcessor(ImageProcessor):
    """Resizes to a range of pixel counts, and concatenates the patches of a whole batch."""

    patch_size: int = 14
    merge_size: int = 2
    temporal_patch_size: int = 2
    min_pixels: int | None = None
    max_pixels: int | None = None

    def geometry_ops(self) -> list[ops.Op]:
        # Despite their names, this processor's "edges" are pixel counts.
        size = self.size_dict()
        min_pixels = self.min_pixels or size.get("shortest_edge") or size.get("min_pixels")
        max_pixels = self.max_pixels or size.get("longest_edge") or size.get("max_pixels")
        resize = ops.ResizeToPixels(
            arguments.integer("min_pixels", min_pixels),
            arguments.integer("max_pixels", max_pixels),
            self.patch_size * self.merge_size,
            self.method,
            self.antialias,
        )
        return [resize] if self.do_resize else []

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        patches = ops.Patches(
            self.patch_size,
            merge=self.merge_size,
            channels_first=True,
            frames=self.temporal_patch_size,
            grid_key="image_grid_thw",
        )
        return [
            self.normalize_op(),
            patches,
            ops.PixelValues(),
            ops.ConcatBatch(PIXEL_VALUES),
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LlavaNextProcessor(ImageProcessor):
    """AnyRes: one tile with the whole image, followed by the tiles of a larger version of it."""

    aspect_ratio_setting: str = "anyres"
    image_grid_pinpoints: tuple[tuple[int, int], ...] = (
        (336, 672),
        (672, 336),
        (672, 672),
        (1008, 336),
        (336, 1008),
    )

    def geometry_ops(self) -> list[ops.Op]:
        return []  # The overview and the tiles are each resized from the whole image.

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        side, crop_width = read_size_setting("crop_size", self.crop_size)
        if {*self.size_dict().values(), crop_width} != {side}:
            raise ValueError(
                f"tfext does not know size={self.size} with crop_size={self.crop_size}."
            )
        arguments.one_of("aspect_ratio_setting", self.aspect_ratio_setting, ["anyres"])
        to_canvas = ops.ResizeToCanvas(self.image_grid_pinpoints, self.method, self.antialias)
        if any(length % side for canvas in self.image_grid_pinpoints for length in canvas):
            raise ValueError(f"image_grid_pinpoints must be multiples of {side}.")
        steps = [
            ops.SizeOf("image", "image_sizes", "int64"),
            ops.Resize(side, self.method, self.antialias, inkey="image", outkey="overview"),
            ops.Tiles(side, key="overview"),
            to_canvas,
            ops.Tiles(side),
            ops.Concat(("overview", "image"), "image", 0),
            ops.Drop("overview"),
            self.normalize_op(),
            *common.layout_ops(channels_last),
        ]
        if self.do_pad:
            steps.append(ops.PadBatch(PIXEL_VALUES))
        return steps


# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "Siglip2": _Siglip2Processor(size={}, resample=BILINEAR),
    "Qwen2VL": Qwen2VLProcessor(
        do_convert_rgb=True,
        size={"shortest_edge": 56**2, "longest_edge": 1280 * 28**2},
        image_mean=CLIP_MEAN,
        image_std=CLIP_STD,
    ),
    "LlavaNext": _LlavaNextProcessor(
        do_convert_rgb=True,
        size={"shortest_edge": 224},
        do_center_crop=True,
        crop_size=224,
        image_mean=CLIP_MEAN,
        image_std=CLIP_STD,
        do_pad=True,
    ),
}

# The `model_type`s that have each processor, for a config that names no class.
MODEL_TYPES = common.by_model_type(
    Siglip2="siglip2",
    Qwen2VL="qwen2_vl qwen2_5_vl qwen2_5_omni qwen3_vl qwen3_omni_moe qwen3_5 qwen3_5_moe qwen4 "
    "qwen4_exp qwen4_moe colqwen2 cosmos3_omni dots3_note exaone4_5 hyperclovax_vision_v2 lfm3_vl "
    "llava_onevision1_5",
    LlavaNext="llava_next llava_next_video granite4_vision",
)
