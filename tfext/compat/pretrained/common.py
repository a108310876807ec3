"""What both libraries' pipelines are made of."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfext import ops
from tfext.common import arguments

PIXELS = "pixel_values"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def settled(
    given: Mapping[str, Any], defaults: Mapping[str, Any], harmless: Collection[str], owner: str
) -> dict[str, Any]:
    """The defaults, and over them the given settings, which must all be known."""
    given = {
        key: value for key, value in given.items() if value is not None and key not in harmless
    }
    for key in sorted(given.keys() - defaults.keys()):
        raise ValueError(
            f"tfext does not know {owner}'s setting {key}={arguments.short_repr(given[key])}."
        )
    return {**defaults, **given}


def normalised(mean: Any, std: Any, scale: float = 1 / 255) -> ops.Op:
    def in_levels(name: str, values: Any) -> Any:
        arguments.channelwise(name, tuple(values) if isinstance(values, list) else values)
        return np.round(np.divide(values, scale), 6).tolist()

    return ops.VggValueRange(in_levels("the mean", mean), in_levels("the deviation", std))


def as_pixel_values(channels_last: bool) -> list[ops.Op]:
    return [*[ops.ChannelsFirst()] * (not channels_last), ops.Rename("image", PIXELS)]
