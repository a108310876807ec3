"""Which fields are images and which are masks."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tfext import _arguments

VOID = 255_000
_IMAGES = ("image", "prev_image")
_MASKS = {"mask": 0, "segmentation": 0, "panoptic": VOID, "prev_panoptic": VOID}


@dataclasses.dataclass(frozen=True)
class Roles:
    """Declared fields must be there. None stands for the defaults, of which any may be absent."""

    images: tuple[str, ...] | None = None
    masks: tuple[tuple[str, float], ...] | None = None

    @classmethod
    def declare(cls, images: Iterable[str] | None, masks: Mapping[str, float] | None) -> "Roles":
        if images is not None:
            images = [images] if isinstance(images, str) else images
            images = tuple(_arguments.text("each of images", key) for key in images)
        if masks is not None and not isinstance(masks, Mapping):
            raise TypeError(f'masks must map each key to its fill, as in {{"mask": 0}}: {masks!r}.')
        for key, fill in (masks or {}).items():
            _arguments.number(f"the fill of {_arguments.text('each of masks', key)}", fill)
            if key in (images or ()):
                raise ValueError(f'"{key}" is in both images and masks.')
        return cls(images, None if masks is None else tuple(masks.items()))

    def declared(self) -> list[str]:
        return [*(self.images or ()), *dict(self.masks or ())]

    def image_keys(self) -> list[str]:
        if self.images is not None:
            return list(self.images)
        return [key for key in _IMAGES if key not in self.declared()]

    def fills(self) -> dict[str, float]:
        """Each mask's key, and the value that pads it."""
        if self.masks is not None:
            return dict(self.masks)
        return {key: fill for key, fill in _MASKS.items() if key not in self.declared()}

    def present(self, example: Mapping[str, Any]) -> list[str]:
        return [key for key in (*self.image_keys(), *self.fills()) if key in example]
