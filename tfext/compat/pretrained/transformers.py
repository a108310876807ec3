"""The image processors of transformers, each as its defaults and its ops."""

import re
import types
from collections.abc import Callable
from typing import Any

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained.common import IMAGENET, PIXELS, as_pixel_values, normalised, settled
from tfext.kernels.view import TWO_PASS_METHODS

Settings = types.SimpleNamespace
Steps = list[ops.Op]

_CLASS_KEYS = "image_processor_type", "feature_extractor_type"
_HARMLESS = (
    *_CLASS_KEYS,
    *("_processor_class", "_valid_processor_keys", "processor_class", "image_seq_length"),
    *("device", "disable_grouping", "do_convert_annotations", "format", "return_tensors"),
)
_METHODS = dict(enumerate(["nearest", "lanczos3", "bilinear", "bicubic", "box", "hamming"]))
_HALVES = (0.5,) * 3, (0.5,) * 3
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def _sized(own: Settings) -> Steps:
    """The resize and crop of most processors."""
    size, resize = _edges(own), list[ops.Op]()
    if own.do_resize and size.keys() == {"height", "width"}:
        resize = [ops.Resize((size["height"], size["width"]), *own.how)]
    elif own.do_resize and size.keys() - {"longest_edge"} == {"shortest_edge"}:
        options: dict[str, Any] = {"max_size": size.get("longest_edge"), "style": "transformers"}
        resize = [ops.ResizeSmall(size["shortest_edge"], *own.how, **options)]
    elif own.do_resize:
        raise ValueError(f"tfext does not know size={own.size}.")
    if not own.do_center_crop:
        return resize
    crop = _pair("crop_size", own.crop_size)
    may_pad = not resize or "longest_edge" in size or min(size.values()) < max(crop)
    return [*resize, *[ops.PadTo(crop, 0, "both")] * may_pad, ops.CentralCrop(crop)]


def _plain(own: Settings) -> Steps:
    return [*_sized(own), *own.tone, *own.layout]


def _convnext(own: Settings) -> Steps:
    if (size := _edges(own)).keys() != {"shortest_edge"} or own.do_center_crop:
        raise ValueError(f"tfext does not know size={own.size} or do_center_crop for ConvNeXt.")
    side, share = size["shortest_edge"], arguments.number("crop_pct", own.crop_pct, 0.01, 1)
    if own.do_resize and side < 384:
        own.size, own.crop_size, own.do_center_crop = (
            {"shortest_edge": int(side / share)},
            side,
            True,
        )
    else:
        own.size = {"height": side, "width": side}
    return _plain(own)


def _detr(own: Settings) -> Steps:
    if isinstance(own.size, int):
        own.size = {"shortest_edge": own.size, "longest_edge": own.max_size}
    if not (own.do_pad and own.pad_and_return_pixel_mask):
        return _plain(own)
    masked = [*_sized(own), ops.PixelMask(), *own.tone]
    if own.pad_size:
        return [*masked, ops.PadTo(_pair("pad_size", own.pad_size), exact=True), *own.layout]
    return [*masked, *own.layout, ops.PadBatch(PIXELS), ops.PadBatch("pixel_mask")]


def _naflex(own: Settings) -> Steps:
    resize = ops.ResizeToPatches(own.max_num_patches, own.patch_size, *own.how)
    patches = ops.Patches(
        own.patch_size,
        own.max_num_patches,
        mask_key="pixel_attention_mask",
        grid_key="spatial_shapes",
    )
    return [*[resize] * own.do_resize, *own.tone, patches, ops.Rename("image", PIXELS)]


def _qwen(own: Settings) -> Steps:
    size = _edges(own)
    least: Any = own.min_pixels or size.get("shortest_edge") or size.get("min_pixels")
    most: Any = own.max_pixels or size.get("longest_edge") or size.get("max_pixels")
    patches = ops.Patches(
        own.patch_size,
        None,
        own.merge_size,
        True,
        own.temporal_patch_size,
        grid_key="image_grid_thw",
    )
    resize = ops.ResizeToPixels(least, most, own.patch_size * own.merge_size, *own.how)
    ending = ops.Rename("image", PIXELS), ops.ConcatBatch(PIXELS)
    return [*[resize] * own.do_resize, *own.tone, patches, *ending]


def _llava_next(own: Settings) -> Steps:
    side, size = _pair("crop_size", own.crop_size)[0], _edges(own)
    if {side} != {*size.values(), *_pair("crop_size", own.crop_size)}:
        raise ValueError(f"tfext does not know size={own.size} with crop_size={own.crop_size}.")
    arguments.one_of("aspect_ratio_setting", own.aspect_ratio_setting, ["anyres"])
    canvas = ops.ResizeToCanvas(own.image_grid_pinpoints, *own.how)
    if any(length % side for shape in own.image_grid_pinpoints for length in shape):
        raise ValueError(f"image_grid_pinpoints must be multiples of {side}.")
    return [
        ops.SizeOf("image", "image_sizes", "int64"),
        ops.Resize(side, *own.how, inkey="image", outkey="overview"),
        ops.Tiles(side, key="overview"),
        canvas,
        ops.Tiles(side),
        ops.Concat(("overview", "image"), "image", 0),
        ops.Drop("overview"),
        *own.tone,
        *own.layout,
        *[ops.PadBatch(PIXELS)] * own.do_pad,
    ]


def _defaults(resample: int, tone: Any, size: Any, crop: int | None = None, **more: Any) -> Any:
    """A size that is one int stands for a square if the default one does."""
    return {
        **dict.fromkeys(["do_resize", "do_rescale", "do_normalize"], True),
        **{"resample": resample, "size": size, "default_to_square": "height" in size},
        **{"do_center_crop": bool(crop), "crop_size": crop, "do_convert_rgb": False},
        **{"image_mean": tone[0], "image_std": tone[1], "rescale_factor": 1 / 255},
        **{"data_format": "channels_first", "do_pad": False, "use_square_size": False, **more},
    }


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


_LIKE_CLIP = _defaults(3, _CLIP, {"shortest_edge": 224}, 224, do_convert_rgb=True)
_PROCESSORS: dict[str, tuple[Callable[[Settings], Steps], dict[str, Any]]] = {
    "ViT": (_plain, _defaults(2, _HALVES, _square(224))),
    "DeiT": (_plain, _defaults(3, _HALVES, _square(256), 224)),
    "Bit": (_plain, _LIKE_CLIP),
    "CLIP": (_plain, _LIKE_CLIP),
    "Siglip": (
        _plain,
        _defaults(3, _HALVES, _square(224), default_to_square=False, do_convert_rgb=True),
    ),
    "ConvNext": (_convnext, _defaults(3, _HALVES, {"shortest_edge": 384}, crop_pct=0.875)),
    "Detr": (
        _detr,
        _defaults(2, IMAGENET, {"shortest_edge": 800, "longest_edge": 1333}, do_pad=True)
        | {"max_size": 1333, "pad_size": None, "pad_and_return_pixel_mask": True},
    ),
    "Siglip2": (_naflex, _defaults(2, _HALVES, {}, patch_size=16, max_num_patches=256)),
    "Qwen2VL": (
        _qwen,
        _defaults(3, _CLIP, {"shortest_edge": 56**2, "longest_edge": 1280 * 28**2})
        | {"patch_size": 14, "merge_size": 2, "temporal_patch_size": 2, "do_convert_rgb": True}
        | {"min_pixels": None, "max_pixels": None},
    ),
    "LlavaNext": (
        _llava_next,
        _LIKE_CLIP
        | {"do_pad": True, "aspect_ratio_setting": "anyres"}
        | {"image_grid_pinpoints": [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]},
    ),
}
# For a config that names no class.
_OF_MODEL_TYPE = {name.lower(): name for name in _PROCESSORS} | {
    "dinov2": "Bit",
    "resnet": "ConvNext",
    "convnextv2": "ConvNext",
    "qwen2_vl": "Qwen2VL",
    "llava_next": "LlavaNext",
}


def names_its_class(settings: Any) -> bool:
    return isinstance(settings, dict) and any(map(settings.get, _CLASS_KEYS))


def steps(settings: Any, model_type: Any, channels_last: bool) -> Steps:
    if not isinstance(settings, dict):
        raise ValueError("its image_processor is not a JSON object.")
    stated = next(filter(None, map(settings.get, _CLASS_KEYS)), None)
    name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", str(stated))
    name = name if stated else _OF_MODEL_TYPE.get(str(model_type), "")
    if name not in _PROCESSORS:
        raise ValueError(
            f"tfext does not know the processor {stated or f'of model_type={model_type!r}'}. "
            f"It knows those of {', '.join(_PROCESSORS)}."
        )
    make, defaults = _PROCESSORS[name]
    own = Settings(**settled(settings, defaults, _HARMLESS, name))
    for key in (key for key, default in defaults.items() if isinstance(default, bool)):
        arguments.boolean(key, getattr(own, key))
    for key in ("data_format", "use_square_size", *["do_pad"] * (not defaults["do_pad"])):
        arguments.one_of(key, getattr(own, key), [defaults[key]])

    method = _METHODS[arguments.one_of("resample", own.resample, _METHODS)]
    own.how = method, "torchvision" if method in TWO_PASS_METHODS["torchvision"] else "pillow"
    scale = arguments.number("rescale_factor", own.rescale_factor, 1e-9) if own.do_rescale else 1
    own.tone = [
        normalised(own.image_mean, own.image_std, scale)
        if own.do_normalize
        else ops.ValueRange(0, round(255 * scale, 9))
    ]
    own.layout = as_pixel_values(channels_last)
    return [ops.Decode(background=255 if own.do_convert_rgb else None), *make(own)]


def _edges(own: Settings) -> dict[str, Any]:
    if isinstance(own.size, dict):
        return {key: value for key, value in own.size.items() if value is not None}
    if isinstance(own.size, int) and not own.default_to_square:
        return {"shortest_edge": own.size}
    return dict(zip(("height", "width"), _pair("size", own.size)))


def _pair(name: str, size: Any) -> tuple[int, int]:
    if isinstance(size, dict) and {k for k, v in size.items() if v} == {"height", "width"}:
        size = [size["height"], size["width"]]
    height, width = size if isinstance(size, list) and len(size) == 2 else (size, size)
    return arguments.integer(name, height, 1), arguments.integer(name, width, 1)
