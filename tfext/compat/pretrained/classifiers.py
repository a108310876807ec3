"""The processors that give one image of a fixed size.

They serve classifiers, image encoders such as CLIP, and the vision-language models that are built
on those. DPT's depth models are here too, although some of their configs keep the aspect ratio.
"""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import IMAGENET_MEAN, IMAGENET_STD
from tfext.compat.pretrained.labels import LabelOps, check_old_reduce_labels, map_labels
from tfext.compat.pretrained.processor import (
    BILINEAR,
    CLIP_MEAN,
    CLIP_STD,
    ImageProcessor,
    SizeSetting,
    read_size_setting,
    square,
)
from tfext.ops.resizes import Antialias


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Classifier(ImageProcessor):
    """Trains on random crops of the size that it gives for evaluation."""

    def random_crop_size(self) -> tuple[int, int] | None:
        if self.do_center_crop:
            return read_size_setting("crop_size", self.crop_size)
        size = self.size_dict()
        if self.do_resize and size.keys() == {"height", "width"}:
            return read_size_setting("size", size)
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ClassifierOrSegmenter(_Classifier):
    """Also has a setting for segmentation labels, under its old and new name. It moves no pixel."""

    reduce_labels: bool = False
    do_reduce_labels: bool = False

    def label_ops(self, padded: bool) -> LabelOps:
        check_old_reduce_labels(self.reduce_labels, self.do_reduce_labels)
        return map_labels(self.do_reduce_labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ClipLikeProcessor(_Classifier):
    """Has CLIP's defaults, which several processors share."""

    do_convert_rgb: bool = True
    size: SizeSetting = dataclasses.field(default_factory=lambda: {"shortest_edge": 224})
    do_center_crop: bool = True
    crop_size: SizeSetting | None = 224
    image_mean: common.PerChannel = CLIP_MEAN
    image_std: common.PerChannel = CLIP_STD


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ClipProcessor(_ClipLikeProcessor):
    """Resizes straight to a square if `use_square_size` is set, as for Kosmos-2."""

    only_defaults: ClassVar[tuple[str, ...]] = ("data_format",)

    def size_dict(self) -> dict[str, int]:
        size = super().size_dict()
        if not self.use_square_size:
            return size
        # transformers 4 takes the side from `size`, but transformers 5 always takes 224.
        if set(size.values()) != {224}:
            raise ValueError(
                f"use_square_size with size={self.size} differs between versions of transformers. "
                "Remove it from the config, and give size a height and a width."
            )
        return square(224)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LlavaProcessor(_ClipLikeProcessor):
    """With `do_pad`, first centres the image on a square of the mean colour."""

    can_pad: ClassVar[bool] = True

    def geometry_ops(self) -> list[ops.Op]:
        if not self.do_pad:
            return super().geometry_ops()
        mean = np.atleast_1d(common.per_channel("image_mean", self.image_mean))
        mean_colour = tuple(int(255 * value) for value in mean)
        return [ops.PadToSquare(mean_colour, "both"), *super().geometry_ops()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ConvNextProcessor(_Classifier):
    """Resizes and crops for sizes below 384, and from there on resizes straight to a square."""

    crop_pct: float = 0.875

    def geometry_ops(self) -> list[ops.Op]:
        return self._as_plain().geometry_ops()

    def random_crop_size(self) -> tuple[int, int] | None:
        return self._as_plain().random_crop_size()

    def _as_plain(self) -> _Classifier:
        """Returns the ordinary processor with the same geometry."""
        size = self.size_dict()
        if size.keys() != {"shortest_edge"} or self.do_center_crop:
            raise ValueError(
                f"tfext does not know size={self.size} or do_center_crop for ConvNeXt."
            )
        side = size["shortest_edge"]
        crop_fraction = arguments.number("crop_pct", self.crop_pct, 0.01, 1)
        plain = _Classifier(do_resize=self.do_resize, size=square(side), resample=self.resample)
        if self.do_resize and side < 384:
            resized = {"shortest_edge": int(side / crop_fraction)}
            return dataclasses.replace(plain, size=resized, do_center_crop=True, crop_size=side)
        return plain


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DinoV3Processor(_Classifier):
    """Resizes floats, and so neither rounds nor clips the result."""

    @property
    def antialias(self) -> Antialias:
        # On floats, torchvision's filters are TensorFlow's.
        return True if super().antialias == "torchvision" else super().antialias

    def geometry_ops(self) -> list[ops.Op]:
        if not self.do_rescale:  # It is rescaling that makes the floats.
            raise ValueError("tfext does not know do_rescale=False for DINOv3.")
        return [ops.Cast("float32"), *super().geometry_ops()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EfficientNetProcessor(_Classifier):
    """May subtract 1 after rescaling, and with `include_top` divides by `image_std` once more."""

    rescale_offset: bool = False
    include_top: bool = True

    def normalize_op(self) -> ops.Op:
        mean = np.array(common.per_channel("image_mean", self.image_mean))
        std = np.array(common.per_channel("image_std", self.image_std))
        offset = 1 if self.do_rescale and self.rescale_offset else 0
        total_mean = mean + offset if self.do_normalize else np.array(offset)
        num_divisions = self.do_normalize + self.include_top
        total_std = std**num_divisions
        return common.normalize_op(total_mean.tolist(), total_std.tolist(), self.scale)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MobileViTProcessor(_ClassifierOrSegmenter):
    """Gives BGR from 0 to 1. It never normalizes, whatever `do_normalize` says."""

    do_flip_channel_order: bool = True
    do_flip_channels: bool = True  # Apple's configs have this name, which transformers ignores.
    only_defaults: ClassVar[tuple[str, ...]] = (*ImageProcessor.only_defaults, "do_flip_channels")

    def normalize_op(self) -> ops.Op:
        return ImageProcessor.normalize_op(dataclasses.replace(self, do_normalize=False))

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        steps = super().input_ops(channels_last)
        return [ops.ReverseChannels(), *steps] if self.do_flip_channel_order else steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BlipProcessor(_Classifier):
    """Salesforce's configs ask for padding, which changes nothing since all sizes are equal."""

    size_divisor: int = 32  # transformers ignores it.
    can_pad: ClassVar[bool] = True

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        steps = super().input_ops(channels_last)
        sizes_differ = self.random_crop_size() is None
        return (
            [*steps, ops.PadBatch(common.PIXEL_VALUES)] if self.do_pad and sizes_differ else steps
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Gemma3Processor(_Classifier):
    """Resizes the whole image. Its extra crops, "pan and scan", are not implemented."""

    do_pan_and_scan: bool = False
    pan_and_scan_min_crop_size: int | None = None
    pan_and_scan_max_num_crops: int | None = None
    pan_and_scan_min_ratio_to_activate: float | None = None
    only_defaults: ClassVar[tuple[str, ...]] = (
        *ImageProcessor.only_defaults,
        "do_center_crop",
        "do_pan_and_scan",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _GotOcr2Processor(ImageProcessor):
    """Resizes the whole page. Its tiles, `crop_to_patches`, are not implemented."""

    crop_to_patches: bool = False
    min_patches: int = 1
    max_patches: int = 12
    # InternVL and Aya Vision share this image processor, but their own classes ask it for tiles.
    processor_class: str = "GotOcr2Processor"
    only_defaults: ClassVar[tuple[str, ...]] = (
        *ImageProcessor.only_defaults,
        "do_center_crop",
        "crop_to_patches",
        "processor_class",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DptProcessor(ImageProcessor):
    """Resizes to a multiple, with or without the aspect ratio, and may pad after normalizing."""

    keep_aspect_ratio: bool = False
    ensure_multiple_of: int = 1
    size_divisor: int | None = None
    do_reduce_labels: bool = False
    can_pad: ClassVar[bool] = True

    def label_ops(self, padded: bool) -> LabelOps:
        return map_labels(self.do_reduce_labels)

    def resize_op(self, size: Mapping[str, int]) -> ops.Op:
        sides = read_size_setting("size", size)
        multiple = arguments.integer("ensure_multiple_of", self.ensure_multiple_of, 1)
        if self.keep_aspect_ratio:
            return ops.ResizeCloserSide(sides, multiple, self.method, self.antialias)
        height, width = (round(side / multiple) * multiple for side in sides)
        return ops.Resize((height, width), self.method, self.antialias)

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        # Without a divisor, transformers 4 does not pad and transformers 5 fails.
        if not self.do_pad or self.size_divisor is None:
            return super().input_ops(channels_last)
        multiple = arguments.integer("size_divisor", self.size_divisor, 1)
        pad = ops.PadToMultiple(multiple, where="both")
        return [self.normalize_op(), pad, *common.layout_ops(channels_last)]


# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "ViT": _Classifier(size=square(224), default_to_square=True, resample=BILINEAR),
    "DeiT": _Classifier(
        size=square(256), default_to_square=True, do_center_crop=True, crop_size=224
    ),
    "Beit": _ClassifierOrSegmenter(size=square(224), default_to_square=True, crop_size=224),
    "Pvt": _Classifier(
        size=square(224), default_to_square=True, image_mean=IMAGENET_MEAN, image_std=IMAGENET_STD
    ),
    "Bit": _ClipLikeProcessor(),
    "DINOv3ViT": _DinoV3Processor(
        size=square(224),
        default_to_square=True,
        resample=BILINEAR,
        image_mean=IMAGENET_MEAN,
        image_std=IMAGENET_STD,
    ),
    "ConvNext": _ConvNextProcessor(size={"shortest_edge": 384}),
    "EfficientNet": _EfficientNetProcessor(size=square(346), default_to_square=True, crop_size=289),
    "MobileNetV1": _Classifier(
        size={"shortest_edge": 256}, resample=BILINEAR, do_center_crop=True, crop_size=224
    ),
    "MobileNetV2": _ClassifierOrSegmenter(
        size={"shortest_edge": 256}, resample=BILINEAR, do_center_crop=True, crop_size=224
    ),
    "MobileViT": _MobileViTProcessor(
        size={"shortest_edge": 224}, do_center_crop=True, crop_size=256
    ),
    "VideoMAE": _Classifier(
        size={"shortest_edge": 224}, resample=BILINEAR, do_center_crop=True, crop_size=224
    ),
    "CLIP": _ClipProcessor(),
    "ChineseCLIP": _ClipLikeProcessor(),
    "Siglip": _Classifier(do_convert_rgb=True, size=square(224)),
    "Blip": _BlipProcessor(
        do_convert_rgb=True,
        size=square(384),
        default_to_square=True,
        image_mean=CLIP_MEAN,
        image_std=CLIP_STD,
    ),
    "Llava": _LlavaProcessor(),
    "Gemma3": _Gemma3Processor(
        do_convert_rgb=True, size=square(224), default_to_square=True, resample=BILINEAR
    ),
    "GotOcr2": _GotOcr2Processor(
        do_convert_rgb=True,
        size=square(384),
        default_to_square=True,
        image_mean=CLIP_MEAN,
        image_std=CLIP_STD,
    ),
    "DPT": _DptProcessor(size=square(384), default_to_square=True),
}

# The `model_type`s that have each processor, for a config that names no class.
MODEL_TYPES = common.by_model_type(
    ViT="vit vit_mae vit_msn swin swinv2 clipseg dinat ijepa mgp-str swiftformer trocr",
    DeiT="deit",
    Beit="beit data2vec-vision",
    Pvt="pvt pvt_v2",
    Bit="bit dinov2 focalnet hiera pixio",
    DINOv3ViT="dinov3_vit",
    ConvNext="convnext convnextv2 cvt regnet resnet",
    EfficientNet="efficientnet align",
    MobileNetV1="mobilenet_v1",
    MobileNetV2="mobilenet_v2",
    MobileViT="mobilevit mobilevitv2",
    VideoMAE="videomae timesformer",
    CLIP="clip aimv2 aimv2_vision_model altclip florence2 git groupvit kosmos-2 metaclip_2 mlcd "
    "vipllava xclip",
    ChineseCLIP="chinese_clip",
    Siglip="siglip colpali gemma3n paligemma",
    Blip="blip blip-2 instructblip",
    Llava="llava",
    Gemma3="gemma3 shieldgemma2 t5gemma2 t5gemma2_encoder",
    GotOcr2="got_ocr2",
    DPT="dpt depth_anything",
)
