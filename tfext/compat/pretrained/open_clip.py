"""Translates open_clip_config.json into the ops of OpenCLIP's transform."""

import dataclasses
from collections.abc import Mapping

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common, timm
from tfext.compat.pretrained.common import PerChannel
from tfext.compat.pretrained.preprocessing import Preprocessing, random_crop_op
from tfext.compat.pretrained.processor import CLIP_MEAN, CLIP_STD, read_size_setting

# OpenCLIP takes the size from the model's own settings, whatever `preprocess_cfg` says.
_IGNORED_KEYS = ("size",)
_DEFAULT_SIZE = 224
# "random" draws a method only in training, and else is bicubic.
_METHODS = {"bicubic": "bicubic", "bilinear": "bilinear", "random": "bicubic"}
# From OpenCLIP's `resize_mode` to the `crop_mode` of timm's that resizes in the same way.
_CROP_MODES = {"shortest": "center", "longest": "border", "squash": "squash"}


@dataclasses.dataclass(frozen=True)
class _OpenClipSettings:
    """The settings of `preprocess_cfg`, with OpenCLIP's defaults."""

    mode: str = "RGB"
    mean: PerChannel = CLIP_MEAN
    std: PerChannel = CLIP_STD
    interpolation: str = "bicubic"
    resize_mode: str = "shortest"
    fill_color: int = 0


def translate(config: Mapping[str, object], channels_last: bool) -> Preprocessing:
    """Returns the ops for the contents of open_clip_config.json."""
    given = _section(config, "preprocess_cfg") if config.get("preprocess_cfg") else {}
    settings = common.override_defaults(_OpenClipSettings(), given, _IGNORED_KEYS, "OpenCLIP")
    vision = _section(_section(config, "model_cfg"), "vision_cfg")
    size = read_size_setting("image_size", vision.get("image_size", _DEFAULT_SIZE))
    arguments.one_of("mode", settings.mode, ["RGB"])
    method = _METHODS[arguments.one_of("interpolation", settings.interpolation, _METHODS)]
    resize_mode = arguments.one_of("resize_mode", settings.resize_mode, _CROP_MODES)

    geometry = [timm.resize_op(size, method, _CROP_MODES[resize_mode])]
    if resize_mode == "longest":
        fill = arguments.integer("fill_color", settings.fill_color, 0, 255)
        geometry.append(ops.PadTo(size, fill, "both", exact=True))
    elif resize_mode == "shortest":
        geometry.append(ops.CentralCrop(size, style="torchvision"))
    return Preprocessing(
        ops.Decode(),
        geometry,
        random_crop_op(size, method, "pillow"),
        [common.normalize_op(settings.mean, settings.std), *common.layout_ops(channels_last)],
    )


def _section(config: Mapping[str, object], key: str) -> Mapping[str, object]:
    section = config.get(key)
    if not isinstance(section, Mapping):
        raise ValueError(f"its open_clip_config.json has no JSON object under {key}.")
    return section
