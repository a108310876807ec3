"""The processors of object detectors."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.compat.pretrained.labels import LabelOps
from tfext.compat.pretrained.processor import (
    BILINEAR,
    CLIP_MEAN,
    CLIP_STD,
    ImageProcessor,
    SizeSetting,
    read_size_setting,
    square,
)
from tfext.ops.labels import LABELS

PIXEL_MASK = "pixel_mask"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaddingProcessor(ImageProcessor):
    """Resizes, pads to `pad_size` or the batch's largest image, and marks the real pixels."""

    size: SizeSetting = dataclasses.field(
        default_factory=lambda: {"shortest_edge": 800, "longest_edge": 1333}
    )
    max_size: int = 1333  # The longest edge, in old configs whose `size` is one number.
    resample: int = BILINEAR
    image_mean: common.PerChannel = common.IMAGENET_MEAN
    image_std: common.PerChannel = common.IMAGENET_STD
    pad_size: SizeSetting | None = None
    can_pad: ClassVar[bool] = True

    @property
    def pads(self) -> bool:
        """Whether it pads, and gives `pixel_mask`."""
        return True

    @property
    def multiple(self) -> int:
        """The number to whose multiples the resized sides are rounded up."""
        return 1

    def geometry_ops(self) -> list[ops.Op]:
        # These processors never crop, whatever `do_center_crop` says.
        return [self.resize_op(self.size_dict())] if self.do_resize else []

    def size_dict(self) -> dict[str, int]:
        if isinstance(self.size, int):
            return {"shortest_edge": self.size, "longest_edge": self.max_size}
        return super().size_dict()

    def resize_op(self, size: Mapping[str, int]) -> ops.Op:
        if size.keys() == {"max_height", "max_width"}:
            frame = size["max_height"], size["max_width"]
            return ops.ResizeToFit(
                frame, self.method, self.antialias, truncate=True, multiple=self.multiple
            )
        resize = super().resize_op(size)
        if isinstance(resize, ops.ResizeSmall):
            return dataclasses.replace(resize, multiple=self.multiple)
        height, width = (side + -side % self.multiple for side in read_size_setting("size", size))
        return ops.Resize((height, width), self.method, self.antialias)

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        if not self.pads:
            return super().input_ops(channels_last)
        steps = [ops.PixelMask(), self.normalize_op()]
        layout = common.layout_ops(channels_last)
        if self.pad_size:
            pad = ops.PadTo(read_size_setting("pad_size", self.pad_size), exact=True)
            return [*steps, pad, *layout]
        return [*steps, *layout, ops.PadBatch(PIXEL_VALUES), ops.PadBatch(PIXEL_MASK)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DetrProcessor(PaddingProcessor):
    """Pads unless `do_pad` is off, or in a config without that, `pad_and_return_pixel_mask`."""

    do_pad: bool | None = None  # type: ignore[assignment]
    pad_and_return_pixel_mask: bool = True
    do_convert_annotations: bool = True
    return_segmentation_masks: bool = False  # The labels have masks if the source does.

    # Whether the model finds each image's own size in `pixel_mask`, and predicts fractions of that.
    reads_pixel_mask: ClassVar[bool] = True

    @property
    def pads(self) -> bool:
        if self.do_pad is None:
            return self.pad_and_return_pixel_mask
        return arguments.boolean("do_pad", self.do_pad)

    def label_ops(self, padded: bool) -> LabelOps:
        if not self.do_convert_annotations:
            raise ValueError(
                "do_convert_annotations=False gives boxes in pixels, which the model does not "
                "take. Remove it from the config, or leave out labels=."
            )
        pads_batch = self.pads and not self.pad_size
        is_relative_to_batch = pads_batch and (padded or not self.reads_pixel_mask)
        return LabelOps(
            after_decode=[ops.PrepareDetrLabels()],
            last=[ops.DetrLabels(PIXEL_VALUES, is_relative_to_batch)],
            keys=[PIXEL_VALUES, PIXEL_MASK, LABELS] if self.pads else [PIXEL_VALUES, LABELS],
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _GroundingDinoProcessor(_DetrProcessor):
    """Its model also takes the tokens of a prompt, so the example's other fields stay."""

    def label_ops(self, padded: bool) -> LabelOps:
        return dataclasses.replace(super().label_ops(padded), keys=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RtDetrProcessor(_DetrProcessor):
    """By default it resizes to a square, and neither normalizes nor pads."""

    size: SizeSetting = dataclasses.field(default_factory=lambda: square(640))
    do_normalize: bool = False
    do_pad: bool | None = False
    reads_pixel_mask: ClassVar[bool] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class _YolosProcessor(_DetrProcessor):
    """Resizes to whole patches, where `size` gives the shortest edge."""

    reads_pixel_mask: ClassVar[bool] = False

    def resize_op(self, size: Mapping[str, int]) -> ops.Op:
        resize = super().resize_op(size)
        if isinstance(resize, ops.ResizeSmall):
            return dataclasses.replace(resize, style="yolos")
        return resize


@dataclasses.dataclass(frozen=True, kw_only=True)
class _OwlVitProcessor(ImageProcessor):
    """Has CLIP's normalization, and `rescale` as an old name of `do_rescale`."""

    do_convert_rgb: bool = True
    default_to_square: bool = True
    image_mean: common.PerChannel = CLIP_MEAN
    image_std: common.PerChannel = CLIP_STD
    rescale: bool | None = None

    @property
    def scale(self) -> float:
        if self.rescale is None:
            return super().scale
        do_rescale = arguments.boolean("rescale", self.rescale)
        return dataclasses.replace(self, do_rescale=do_rescale, rescale=None).scale


@dataclasses.dataclass(frozen=True, kw_only=True)
class _OwlV2Processor(_OwlVitProcessor):
    """Pads to a black square, and resizes that as scikit-image does, whatever `resample` says."""

    do_pad: bool = True
    only_defaults: ClassVar[tuple[str, ...]] = (
        *ImageProcessor.only_defaults,
        "do_center_crop",
        "do_pad",
        "do_resize",
    )

    def geometry_ops(self) -> list[ops.Op]:
        side, width = read_size_setting("size", self.size_dict())
        if side != width:
            raise ValueError(f"tfext does not know size={self.size}, which is no square.")
        return [ops.PadToSquare(), ops.AntialiasBlur(side), ops.Resize(side)]


# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "Detr": _DetrProcessor(),
    "ConditionalDetr": _DetrProcessor(),
    "DeformableDetr": _DetrProcessor(),
    "GroundingDino": _GroundingDinoProcessor(),
    "GroundingDINO": _GroundingDinoProcessor(),  # As its first checkpoints spell it.
    "RTDetr": _RtDetrProcessor(),
    "Yolos": _YolosProcessor(),
    "OwlViT": _OwlVitProcessor(size=square(768), crop_size=768),
    "Owlv2": _OwlV2Processor(size=square(960)),
}

# The processor of each `model_type`, for a config that names no class.
MODEL_TYPES = {
    "detr": "Detr",
    "table-transformer": "Detr",
    "conditional_detr": "ConditionalDetr",
    "deformable_detr": "DeformableDetr",
    "grounding-dino": "GroundingDino",
    "mm-grounding-dino": "GroundingDino",
    "rt_detr": "RTDetr",
    "yolos": "Yolos",
    "owlvit": "OwlViT",
    "owlv2": "Owlv2",
}
