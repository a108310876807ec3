"""Translates the config of a Hugging Face image processor into ops.

Each family of processors is a dataclass. Its fields are the settings that a config may hold, under
their names in transformers, and its `steps` method returns the ops. To support another processor,
add an instance with its defaults to `_PROCESSORS`, and a subclass if it needs other ops.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PIXEL_VALUES, PerChannel
from tfext.kernels.view import TWO_PASS_METHODS
from tfext.ops.resizes import Antialias

_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
# These keys do not affect the pixels.
_IGNORED_KEYS = (
    *_CLASS_KEYS,
    "_processor_class",
    "_valid_processor_keys",
    "device",
    "disable_grouping",
    "do_convert_annotations",
    "format",
    "image_seq_length",
    "processor_class",
    "return_tensors",
)

# `resample` is one of Pillow's filter numbers.
_BILINEAR = 2
_BICUBIC = 3
_METHODS = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}

_CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
_CLIP_STD = (0.26862954, 0.26130258, 0.27577711)

# One side, [height, width], or a dict with keys such as "height" or "shortest_edge".
_SizeSetting = int | Sequence[int] | Mapping[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ImageProcessor:
    """What most processors do: resize, crop the centre, rescale and normalize."""

    do_convert_rgb: bool = False
    do_resize: bool = True
    size: _SizeSetting
    default_to_square: bool = False  # Whether an int `size` is a square, or the shorter side.
    resample: int = _BICUBIC
    do_center_crop: bool = False
    crop_size: _SizeSetting | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: PerChannel = (0.5, 0.5, 0.5)
    image_std: PerChannel = (0.5, 0.5, 0.5)
    do_pad: bool = False
    data_format: str = "channels_first"
    use_square_size: bool = False

    def steps(self, channels_last: bool) -> list[ops.Op]:
        """Returns the ops that follow decoding."""
        return [*self._resize_and_crop(), self._normalize(), *common.layout_ops(channels_last)]

    @property
    def _method(self) -> str:
        return _METHODS[self.resample]

    @property
    def _antialias(self) -> Antialias:
        """Resizes as torchvision does, or as Pillow does for the methods that torchvision lacks."""
        return "torchvision" if self._method in TWO_PASS_METHODS["torchvision"] else "pillow"

    def _size_dict(self) -> dict[str, int]:
        """Returns `size` in its dict form, without nulls."""
        if isinstance(self.size, dict):
            return {key: value for key, value in self.size.items() if value is not None}
        if isinstance(self.size, int) and not self.default_to_square:
            return {"shortest_edge": self.size}
        height, width = _height_and_width("size", self.size)
        return {"height": height, "width": width}

    def _resize(self, size: Mapping[str, int]) -> ops.Op:
        if size.keys() == {"height", "width"}:
            return ops.Resize((size["height"], size["width"]), self._method, self._antialias)
        if size.keys() - {"longest_edge"} == {"shortest_edge"}:
            return ops.ResizeSmall(
                size["shortest_edge"],
                self._method,
                self._antialias,
                max_size=size.get("longest_edge"),
                style="transformers",
            )
        raise ValueError(f"tfext does not know size={self.size}.")

    def _resize_and_crop(self) -> list[ops.Op]:
        size = self._size_dict()
        steps = [self._resize(size)] if self.do_resize else []
        if self.do_center_crop:
            crop = _height_and_width("crop_size", self.crop_size)
            may_be_smaller_than_crop = (
                not self.do_resize or "longest_edge" in size or min(size.values()) < max(crop)
            )
            if may_be_smaller_than_crop:
                steps.append(ops.PadTo(crop, 0, "both"))
            steps.append(ops.CentralCrop(crop))
        return steps

    def _normalize(self) -> ops.Op:
        scale: float = 1
        if self.do_rescale:
            scale = arguments.number("rescale_factor", self.rescale_factor, 1e-9)
        if self.do_normalize:
            return common.normalize_op(self.image_mean, self.image_std, scale)
        return ops.ValueRange(0, round(255 * scale, 9))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ConvNextProcessor(_ImageProcessor):
    """Resizes and crops for sizes below 384, and from there on resizes straight to a square."""

    crop_pct: float = 0.875

    def steps(self, channels_last: bool) -> list[ops.Op]:
        size = self._size_dict()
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
            plain = dataclasses.replace(self, size=_square(side))
        return _ImageProcessor.steps(plain, channels_last)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DetrProcessor(_ImageProcessor):
    """Keeps the aspect ratio, pads, and marks the real pixels in `pixel_mask`."""

    max_size: int = 1333
    pad_size: _SizeSetting | None = None
    pad_and_return_pixel_mask: bool = True

    def _size_dict(self) -> dict[str, int]:
        if isinstance(self.size, int):
            return {"shortest_edge": self.size, "longest_edge": self.max_size}
        return super()._size_dict()

    def steps(self, channels_last: bool) -> list[ops.Op]:
        if not (self.do_pad and self.pad_and_return_pixel_mask):
            return super().steps(channels_last)
        steps = [*self._resize_and_crop(), ops.PixelMask(), self._normalize()]
        layout = common.layout_ops(channels_last)
        if self.pad_size:
            pad = ops.PadTo(_height_and_width("pad_size", self.pad_size), exact=True)
            return [*steps, pad, *layout]
        return [*steps, *layout, ops.PadBatch(PIXEL_VALUES), ops.PadBatch("pixel_mask")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Siglip2Processor(_ImageProcessor):
    """NaFlex: keeps the aspect ratio, and pads to a fixed number of patches."""

    patch_size: int = 16
    max_num_patches: int = 256

    def steps(self, channels_last: bool) -> list[ops.Op]:
        resize = ops.ResizeToPatches(
            self.max_num_patches, self.patch_size, self._method, self._antialias
        )
        patches = ops.Patches(
            self.patch_size,
            self.max_num_patches,
            mask_key="pixel_attention_mask",
            grid_key="spatial_shapes",
        )
        steps = [self._normalize(), patches, ops.Rename("image", PIXEL_VALUES)]
        return [resize, *steps] if self.do_resize else steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Qwen2VLProcessor(_ImageProcessor):
    """Resizes to a range of pixel counts, and concatenates the patches of a whole batch."""

    patch_size: int = 14
    merge_size: int = 2
    temporal_patch_size: int = 2
    min_pixels: int | None = None
    max_pixels: int | None = None

    def steps(self, channels_last: bool) -> list[ops.Op]:
        # Despite their names, this processor's "edges" are pixel counts.
        size = self._size_dict()
        min_pixels = self.min_pixels or size.get("shortest_edge") or size.get("min_pixels")
        max_pixels = self.max_pixels or size.get("longest_edge") or size.get("max_pixels")
        patches = ops.Patches(
            self.patch_size,
            merge=self.merge_size,
            channels_first=True,
            frames=self.temporal_patch_size,
            grid_key="image_grid_thw",
        )
        resize = ops.ResizeToPixels(
            arguments.integer("min_pixels", min_pixels),
            arguments.integer("max_pixels", max_pixels),
            self.patch_size * self.merge_size,
            self._method,
            self._antialias,
        )
        steps = [
            self._normalize(),
            patches,
            ops.Rename("image", PIXEL_VALUES),
            ops.ConcatBatch(PIXEL_VALUES),
        ]
        return [resize, *steps] if self.do_resize else steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LlavaNextProcessor(_ImageProcessor):
    """AnyRes: one tile with the whole image, followed by the tiles of a larger version of it."""

    aspect_ratio_setting: str = "anyres"
    image_grid_pinpoints: tuple[tuple[int, int], ...] = (
        (336, 672),
        (672, 336),
        (672, 672),
        (1008, 336),
        (336, 1008),
    )

    def steps(self, channels_last: bool) -> list[ops.Op]:
        side, crop_width = _height_and_width("crop_size", self.crop_size)
        if {*self._size_dict().values(), crop_width} != {side}:
            raise ValueError(
                f"tfext does not know size={self.size} with crop_size={self.crop_size}."
            )
        arguments.one_of("aspect_ratio_setting", self.aspect_ratio_setting, ["anyres"])
        to_canvas = ops.ResizeToCanvas(self.image_grid_pinpoints, self._method, self._antialias)
        if any(length % side for canvas in self.image_grid_pinpoints for length in canvas):
            raise ValueError(f"image_grid_pinpoints must be multiples of {side}.")
        steps = [
            ops.SizeOf("image", "image_sizes", "int64"),
            ops.Resize(side, self._method, self._antialias, inkey="image", outkey="overview"),
            ops.Tiles(side, key="overview"),
            to_canvas,
            ops.Tiles(side),
            ops.Concat(("overview", "image"), "image", 0),
            ops.Drop("overview"),
            self._normalize(),
            *common.layout_ops(channels_last),
        ]
        if self.do_pad:
            steps.append(ops.PadBatch(PIXEL_VALUES))
        return steps


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


_CLIP = _ImageProcessor(
    do_convert_rgb=True,
    size={"shortest_edge": 224},
    do_center_crop=True,
    crop_size=224,
    image_mean=_CLIP_MEAN,
    image_std=_CLIP_STD,
)

# The defaults of each processor, by its class name without the suffix.
_PROCESSORS = {
    "ViT": _ImageProcessor(size=_square(224), default_to_square=True, resample=_BILINEAR),
    "DeiT": _ImageProcessor(
        size=_square(256), default_to_square=True, do_center_crop=True, crop_size=224
    ),
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "Siglip": _ImageProcessor(do_convert_rgb=True, size=_square(224)),
    "ConvNext": _ConvNextProcessor(size={"shortest_edge": 384}),
    "Detr": _DetrProcessor(
        size={"shortest_edge": 800, "longest_edge": 1333},
        resample=_BILINEAR,
        image_mean=common.IMAGENET_MEAN,
        image_std=common.IMAGENET_STD,
        do_pad=True,
    ),
    "Siglip2": _Siglip2Processor(size={}, resample=_BILINEAR),
    "Qwen2VL": _Qwen2VLProcessor(
        do_convert_rgb=True,
        size={"shortest_edge": 56**2, "longest_edge": 1280 * 28**2},
        image_mean=_CLIP_MEAN,
        image_std=_CLIP_STD,
    ),
    "LlavaNext": dataclasses.replace(_LlavaNextProcessor(**dataclasses.asdict(_CLIP)), do_pad=True),
}

# For a config that names no processor class, the model's type decides.
_PROCESSOR_BY_MODEL_TYPE = {name.lower(): name for name in _PROCESSORS} | {
    "dinov2": "Bit",
    "resnet": "ConvNext",
    "convnextv2": "ConvNext",
    "qwen2_vl": "Qwen2VL",
    "llava_next": "LlavaNext",
}


def processor_class(config: object) -> str | None:
    """Returns the name of the processor class that a config states, or None."""
    if isinstance(config, dict):
        for key in _CLASS_KEYS:
            if config.get(key):
                return str(config[key])
    return None


def build_steps(config: object, model_type: object, channels_last: bool) -> list[ops.Op]:
    """Returns the ops for an image processor's config.

    `model_type` is from the model's config.json, and matters only if `config` states no class.
    """
    if not isinstance(config, dict):
        raise ValueError("its image_processor is not a JSON object.")
    name = _processor_name(processor_class(config), model_type)
    defaults = _PROCESSORS[name]
    processor = common.override_defaults(defaults, config, _IGNORED_KEYS, name)
    _check_settings(processor, defaults)
    # `do_convert_rgb` puts transparent pixels on white.
    decode = ops.Decode(background=255 if processor.do_convert_rgb else None)
    return [decode, *processor.steps(channels_last)]


def _processor_name(class_name: str | None, model_type: object) -> str:
    """Returns the processor's key in `_PROCESSORS`, or raises a ValueError."""
    if class_name:
        name = _CLASS_SUFFIX.sub("", class_name)
    else:
        name = _PROCESSOR_BY_MODEL_TYPE.get(str(model_type), "")
    if name not in _PROCESSORS:
        described = class_name or f"of model_type={model_type!r}"
        raise ValueError(
            f"tfext does not know the processor {described}. "
            f"It knows those of {', '.join(_PROCESSORS)}."
        )
    return name


def _check_settings(processor: _ImageProcessor, defaults: _ImageProcessor) -> None:
    """Checks the settings that all processors share. The ops check the values that they get."""
    for field in dataclasses.fields(processor):
        if field.type is bool:
            arguments.boolean(field.name, getattr(processor, field.name))
    arguments.one_of("resample", processor.resample, _METHODS)
    # Only the defaults of these are implemented.
    arguments.one_of("data_format", processor.data_format, [defaults.data_format])
    arguments.one_of("use_square_size", processor.use_square_size, [defaults.use_square_size])
    if not defaults.do_pad:
        arguments.one_of("do_pad", processor.do_pad, [False])


def _height_and_width(name: str, size: object) -> tuple[int, int]:
    """Reads the setting `name`, which is one side, [height, width], or a dict of those two."""
    if isinstance(size, dict) and {key for key in size if size[key]} == {"height", "width"}:
        height, width = size["height"], size["width"]
    elif isinstance(size, list) and len(size) == 2:
        height, width = size
    else:
        height = width = size
    return arguments.integer(name, height, 1), arguments.integer(name, width, 1)
