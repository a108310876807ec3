"""timm's evaluation transform."""

import math
from typing import Any

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained.common import IMAGENET, as_pixel_values, normalised, settled

_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": IMAGENET[0],
    "std": IMAGENET[1],
}
_HARMLESS = """architecture classifier custom_load description file first_conv fixed_input_size
    global_pool hf_hub_filename hf_hub_id label_descriptions label_names label_offset labels license
    min_input_size model_args notes num_classes num_features origin_url paper_ids paper_name
    pool_size source tag test_crop_pct test_input_size test_pool_size url""".split()  # noqa: SIM905
_METHODS = {name: name for name in ("nearest", "bilinear", "bicubic", "box", "hamming")}
_METHODS["lanczos"] = "lanczos3"


def steps(config: dict[str, Any], channels_last: bool) -> list[ops.Op]:
    own = settled(config.get("pretrained_cfg", config), _DEFAULTS, _HARMLESS, "timm")
    if not isinstance(own["input_size"], list | tuple) or len(own["input_size"]) != 3:
        raise ValueError(f"input_size must be (channels, height, width), not {own['input_size']}.")
    channels, height, width = (
        arguments.integer("input_size", each, 1) for each in own["input_size"]
    )
    share = arguments.number("crop_pct", own["crop_pct"], 0.01, 100)
    size, scaled = (height, width), (math.floor(height / share), math.floor(width / share))
    how = _METHODS[arguments.one_of("interpolation", own["interpolation"], _METHODS)], "pillow"
    mode = arguments.one_of("crop_mode", own["crop_mode"], ("center", "squash", "border"))
    tone, fill = normalised(own["mean"], own["std"]), (0,)

    resize: ops.Op
    if mode == "squash":
        resize = ops.Resize(scaled, *how)
    elif mode == "center" and scaled[0] == scaled[1]:
        resize = ops.ResizeSmall(scaled[0], *how, style="torchvision")
    else:
        resize = ops.ResizeToFit(scaled, *how, cover=mode == "center")
    if mode == "border":
        fill = tuple(round(255 * level) for level in own["mean"])
    pad = [ops.PadTo(size, fill, "both")] * (mode == "border" or share > 1)
    crop = ops.CentralCrop(size, style="torchvision")
    return [ops.Decode(channels), resize, *pad, crop, tone, *as_pixel_values(channels_last)]
