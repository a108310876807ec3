"""Translates a timm model's config into the ops of timm's transform."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import cast

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.preprocessing import Preprocessing, random_crop_op
from tfext.ops.decode import Channels

# These keys describe the model, or a larger test size that timm's default transform does not use.
_IGNORED_KEYS = """architecture classifier custom_load description file first_conv fixed_input_size
    global_pool hf_hub_filename hf_hub_id label_descriptions label_names label_offset labels license
    min_input_size model_args notes num_classes num_features origin_url paper_ids paper_name
    pool_size source tag test_crop_pct test_input_size test_pool_size url""".split()  # noqa: SIM905

# From timm's name for an interpolation to tfext's.
_METHODS = {
    "nearest": "nearest",
    "bilinear": "bilinear",
    "bicubic": "bicubic",
    "box": "box",
    "hamming": "hamming",
    "lanczos": "lanczos3",
}


@dataclasses.dataclass(frozen=True)
class _TimmSettings:
    """The settings of timm's `pretrained_cfg` that affect preprocessing, with timm's defaults."""

    input_size: Sequence[int] = (3, 224, 224)
    interpolation: str = "bicubic"
    crop_pct: float = 0.875
    crop_mode: str = "center"
    mean: Sequence[float] = common.IMAGENET_MEAN
    std: Sequence[float] = common.IMAGENET_STD


def translate(config: Mapping[str, object], channels_last: bool) -> Preprocessing:
    """Returns the ops for the contents of a timm model's config.json."""
    settings = _read_settings(config)
    channels, height, width = (
        arguments.integer("input_size", value, 1) for value in settings.input_size
    )
    crop_fraction = arguments.number("crop_pct", settings.crop_pct, 0.01, 100)
    resized_size = (math.floor(height / crop_fraction), math.floor(width / crop_fraction))
    method = _METHODS[arguments.one_of("interpolation", settings.interpolation, _METHODS)]
    crop_mode = arguments.one_of("crop_mode", settings.crop_mode, ("center", "squash", "border"))
    normalize = common.normalize_op(settings.mean, settings.std)

    geometry = [resize_op(resized_size, method, crop_mode)]
    # In both of these cases, the resized image can be smaller than the crop.
    if crop_mode == "border":
        mean_colour = tuple(round(255 * value) for value in settings.mean)
        geometry.append(ops.PadTo((height, width), mean_colour, "both"))
    elif crop_fraction > 1:
        geometry.append(ops.PadTo((height, width), (0,), "both"))
    geometry.append(ops.CentralCrop((height, width), style="torchvision"))
    return Preprocessing(
        ops.Decode(cast(Channels, channels)),
        geometry,
        random_crop_op((height, width), method, "pillow"),
        [normalize, *common.layout_ops(channels_last)],
    )


def _read_settings(config: Mapping[str, object]) -> _TimmSettings:
    # Older configs have the settings at the top level.
    given = config.get("pretrained_cfg", config)
    if not isinstance(given, Mapping):
        raise ValueError("its pretrained_cfg is not a JSON object.")
    settings = common.override_defaults(_TimmSettings(), given, _IGNORED_KEYS, "timm")
    if not isinstance(settings.input_size, list | tuple) or len(settings.input_size) != 3:
        raise ValueError(
            f"input_size must be (channels, height, width), not {settings.input_size}."
        )
    return settings


def resize_op(size: tuple[int, int], method: str, crop_mode: str) -> ops.Op:
    """Returns the op that covers `size` for "center", fits into it for "border", or squashes."""
    height, width = size
    if crop_mode == "squash":
        return ops.Resize(size, method, "pillow")
    if crop_mode == "center" and height == width:
        return ops.ResizeSmall(height, method, "pillow", style="torchvision")
    return ops.ResizeToFit(size, method, "pillow", cover=crop_mode == "center")
