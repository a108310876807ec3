"""Helpers that the translations of all kinds of config share."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tfext import ops
from tfext.common import arguments

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

PIXEL_VALUES = "pixel_values"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# One number for all channels, or one for each.
PerChannel = float | Sequence[float]

_Settings = TypeVar("_Settings", bound="DataclassInstance")


def override_defaults(
    defaults: _Settings, config: Mapping[str, object], ignored_keys: Collection[str], owner: str
) -> _Settings:
    """Returns a copy of `defaults` with the config's values. The caller must still check those.

    Args:
      defaults: A dataclass with a field for every setting that tfext knows.
      config: The settings from a JSON file. A null keeps the default, and an unknown key raises a
        ValueError.
      ignored_keys: The keys that do not affect preprocessing, unless `defaults` has such a field.
      owner: The library or processor to name in the error.
    """
    known_keys = {field.name for field in dataclasses.fields(defaults)}
    given = {key: value for key, value in config.items() if value is not None}
    unknown_keys = given.keys() - known_keys - set(ignored_keys)
    if unknown_keys:
        key = min(unknown_keys)
        raise ValueError(
            f"tfext does not know {owner}'s setting {key}={arguments.short_repr(given[key])}."
        )
    return dataclasses.replace(defaults, **{key: given[key] for key in given.keys() & known_keys})


def by_model_type(**model_types: str) -> dict[str, str]:
    """From each processor's model types, separated by spaces, to the processor of each type."""
    return {each: name for name, types in model_types.items() for each in types.split()}


def per_channel(name: str, values: PerChannel) -> PerChannel:
    """Returns the setting `name` if it is one number or a list of numbers, and else raises."""
    arguments.channelwise(name, tuple(values) if isinstance(values, list) else values)
    return values


def normalize_op(mean: PerChannel, std: PerChannel, scale: float = 1 / 255) -> ops.Op:
    """Returns an op that computes (pixel value x `scale` - `mean`) / `std`."""

    def to_pixel_values(name: str, values: PerChannel) -> float | tuple[float, ...]:
        # Rounding keeps the printed spec short.
        unscaled = np.round(np.divide(per_channel(name, values), scale), 6)
        return tuple(unscaled.tolist()) if unscaled.ndim else float(unscaled)

    return ops.VggValueRange(
        to_pixel_values("the mean", mean), to_pixel_values("the deviation", std)
    )


def layout_ops(channels_last: bool) -> list[ops.Op]:
    """Returns the ops that turn `image` into the model's `pixel_values`."""
    return [ops.PixelValues()] if channels_last else [ops.ChannelsFirst(), ops.PixelValues()]
