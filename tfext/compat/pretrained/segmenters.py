"""The processors of segmentation models.

Old configs have `reduce_labels` and `size_divisibility`. Neither changes the pixels, as in
transformers 5, which reads only `do_reduce_labels` and `size_divisor`.
"""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.compat.pretrained.detectors import PIXEL_MASK, PaddingProcessor
from tfext.compat.pretrained.labels import LabelOps, check_old_reduce_labels, map_labels
from tfext.compat.pretrained.processor import (
    BILINEAR,
    ImageProcessor,
    SizeSetting,
    read_size_setting,
    square,
)

_NO_CLASS = -1  # It marks padding where a config names no `ignore_index`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ImageNetProcessor(ImageProcessor):
    """Has the defaults that these processors share."""

    default_to_square: bool = True
    resample: int = BILINEAR
    image_mean: common.PerChannel = common.IMAGENET_MEAN
    image_std: common.PerChannel = common.IMAGENET_STD


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SegformerProcessor(_ImageNetProcessor):
    """Resizes and normalizes. Its labels are a map of classes."""

    do_reduce_labels: bool = False
    reduce_labels: bool = False
    only_defaults: ClassVar[tuple[str, ...]] = (*ImageProcessor.only_defaults, "do_center_crop")

    def label_ops(self, padded: bool) -> LabelOps:
        check_old_reduce_labels(self.reduce_labels, self.do_reduce_labels)
        return map_labels(self.do_reduce_labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MaskFormerProcessor(PaddingProcessor):
    """Resizes to a multiple, and always pads. Its labels are a mask for each class."""

    size: SizeSetting = 800  # Up to `max_size`.
    size_divisor: int = 32  # 0 stands for none.
    ignore_index: int | None = None
    do_reduce_labels: bool = False
    reduce_labels: bool = False
    # These have no effect.
    num_labels: int | None = None
    size_divisibility: int | None = None
    _max_size: int | None = None

    @property
    def multiple(self) -> int:
        return arguments.integer("size_divisor", self.size_divisor, 0) or 1

    def label_ops(self, padded: bool) -> LabelOps:
        check_old_reduce_labels(self.reduce_labels, self.do_reduce_labels)
        if self.do_reduce_labels and self.ignore_index is None:
            raise ValueError("do_reduce_labels needs an ignore_index in the config, such as 255.")
        ignore = _NO_CLASS if self.ignore_index is None else self.ignore_index
        return LabelOps(
            before_decode=[ops.MaskFill(arguments.integer("ignore_index", ignore, -(2**31)))],
            last=[ops.SegmentationLabels(self.do_reduce_labels, ignore), ops.ClassMasks(ignore)],
            keys=[PIXEL_VALUES, PIXEL_MASK, "class_labels", "mask_labels"],
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Sam2Processor(_ImageNetProcessor):
    """Also gives each image's size before resizing, to which the model's masks are scaled back."""

    do_convert_rgb: bool = True
    # These are for labels, which the model does not take.
    mask_size: SizeSetting | None = None
    mask_pad_size: SizeSetting | None = None

    def geometry_ops(self) -> list[ops.Op]:
        return [ops.SizeOf("image", "original_sizes", "int64"), *super().geometry_ops()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SamProcessor(_Sam2Processor):
    """Resizes the longer side, records the size that results, and pads after normalizing."""

    do_pad: bool = True
    pad_size: SizeSetting = 1024
    only_defaults: ClassVar[tuple[str, ...]] = (*ImageProcessor.only_defaults, "do_center_crop")

    def resize_op(self, size: Mapping[str, int]) -> ops.Op:
        if "longest_edge" not in size:
            raise ValueError(f"tfext does not know size={self.size}, which has no longest_edge.")
        return ops.ResizeLong(size["longest_edge"], self.method, self.antialias, style="sam")

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        steps = [ops.SizeOf("image", "reshaped_input_sizes", "int64"), self.normalize_op()]
        if self.do_pad:
            steps.append(ops.PadTo(read_size_setting("pad_size", self.pad_size), exact=True))
        return [*steps, *common.layout_ops(channels_last)]


# The defaults of each processor, by its class name without the suffix.
PROCESSORS: dict[str, ImageProcessor] = {
    "Segformer": _SegformerProcessor(size=square(512)),
    "MaskFormer": _MaskFormerProcessor(),
    "Mask2Former": _MaskFormerProcessor(),
    "Sam": _SamProcessor(size={"longest_edge": 1024}),
    "Sam2": _Sam2Processor(size=square(1024)),
}

# The processor of each `model_type`, for a config that names no class.
MODEL_TYPES = {name.lower(): name for name in PROCESSORS} | {
    "upernet": "Segformer",
    "sam_hq": "Sam",
    "sam2_video": "Sam2",
    "edgetam": "Sam2",
}
