"""The base class of the translations of Hugging Face's image processors.

Each family of processors is a dataclass. Its fields are the settings that a config may hold, under
their names in transformers. A pipeline decodes, runs `geometry_ops`, and then runs `input_ops`.
`train=True` replaces `geometry_ops` with a crop of `random_crop_size`, and `augment` runs after
that crop, or else before `geometry_ops`. So training and evaluation always share `input_ops`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import common
from tfext.compat.pretrained.common import PerChannel
from tfext.compat.pretrained.labels import LabelOps
from tfext.kernels.view import TWO_PASS_METHODS
from tfext.ops.resizes import Antialias

# `resample` is one of Pillow's filter numbers.
BILINEAR = 2
BICUBIC = 3
_METHODS = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)

# One side, [height, width], or a dict with keys such as "height" or "shortest_edge".
SizeSetting = int | Sequence[int] | Mapping[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageProcessor:
    """What most processors do: resize, crop the centre, rescale and normalize."""

    do_convert_rgb: bool = False
    do_resize: bool = True
    size: SizeSetting
    default_to_square: bool = False  # Whether an int `size` is a square, or the shorter side.
    resample: int = BICUBIC
    do_center_crop: bool = False
    crop_size: SizeSetting | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: PerChannel = (0.5, 0.5, 0.5)
    image_std: PerChannel = (0.5, 0.5, 0.5)
    do_pad: bool = False
    data_format: str = "channels_first"
    use_square_size: bool = False

    # The settings of which only the default is implemented.
    only_defaults: ClassVar[tuple[str, ...]] = ("data_format", "use_square_size")
    # Whether `do_pad` is implemented although it is off by default.
    can_pad: ClassVar[bool] = False

    def geometry_ops(self) -> list[ops.Op]:
        """Returns the ops that bring the decoded image to the model's size."""
        size = self.size_dict()
        steps = [self.resize_op(size)] if self.do_resize else []
        if self.do_center_crop:
            crop = read_size_setting("crop_size", self.crop_size)
            may_be_smaller_than_crop = (
                not self.do_resize or "longest_edge" in size or min(size.values()) < max(crop)
            )
            if may_be_smaller_than_crop:
                steps.append(ops.PadTo(crop, 0, "both"))
            steps.append(ops.CentralCrop(crop))
        return steps

    def input_ops(self, channels_last: bool) -> list[ops.Op]:
        """Returns the ops that turn the resized image into the model's inputs."""
        return [self.normalize_op(), *common.layout_ops(channels_last)]

    def random_crop_size(self) -> tuple[int, int] | None:
        """Returns the size of training's random crop, or None if such a crop makes no sense."""
        return None

    def label_ops(self, padded: bool) -> LabelOps | None:
        """Returns the ops that make the model's labels, or None if it has no such labels.

        `padded` asks for boxes in fractions of the batch's padded size.
        """
        return None

    def check(self, defaults: "ImageProcessor") -> None:
        """Checks the settings that all processors share. The ops check the values that they get."""
        for field in dataclasses.fields(self):
            if field.type is bool:
                arguments.boolean(field.name, getattr(self, field.name))
        arguments.one_of("resample", self.resample, _METHODS)
        for name in self.only_defaults:
            arguments.one_of(name, getattr(self, name), [getattr(defaults, name)])
        if not (defaults.do_pad or self.can_pad):
            arguments.one_of("do_pad", self.do_pad, [False])

    @property
    def method(self) -> str:
        """The name of the resizing method."""
        return _METHODS[self.resample]

    @property
    def antialias(self) -> Antialias:
        """Resizes as torchvision does, or as Pillow does for the methods that torchvision lacks."""
        if self.method == "nearest":
            return False  # torchvision breaks ties as TensorFlow does, and Pillow otherwise.
        return "torchvision" if self.method in TWO_PASS_METHODS["torchvision"] else "pillow"

    @property
    def scale(self) -> float:
        """The factor by which pixel values are rescaled."""
        if not self.do_rescale:
            return 1
        return arguments.number("rescale_factor", self.rescale_factor, 1e-9)

    def size_dict(self) -> dict[str, int]:
        """Returns `size` in its dict form, without nulls."""
        if isinstance(self.size, dict):
            return {key: value for key, value in self.size.items() if value is not None}
        if isinstance(self.size, int) and not self.default_to_square:
            return {"shortest_edge": self.size}
        height, width = read_size_setting("size", self.size)
        return {"height": height, "width": width}

    def resize_op(self, size: Mapping[str, int]) -> ops.Op:
        """Returns the op that resizes to `size`, which is in its dict form."""
        if size.keys() == {"height", "width"}:
            return ops.Resize((size["height"], size["width"]), self.method, self.antialias)
        if size.keys() - {"longest_edge"} == {"shortest_edge"}:
            return ops.ResizeSmall(
                size["shortest_edge"],
                self.method,
                self.antialias,
                max_size=size.get("longest_edge"),
                style="transformers",
            )
        raise ValueError(f"tfext does not know size={self.size}.")

    def normalize_op(self) -> ops.Op:
        """Returns the op that rescales and normalizes."""
        if self.do_normalize:
            return common.normalize_op(self.image_mean, self.image_std, self.scale)
        return ops.ValueRange(0, round(255 * self.scale, 9))


def square(side: int) -> dict[str, int]:
    """Returns the dict form of a square size."""
    return {"height": side, "width": side}


def read_size_setting(name: str, size: object) -> tuple[int, int]:
    """Reads the setting `name`, which is one side, [height, width], or a dict of those two."""
    if isinstance(size, dict) and {key for key in size if size[key]} == {"height", "width"}:
        height, width = size["height"], size["width"]
    elif isinstance(size, list) and len(size) == 2:
        height, width = size
    else:
        height = width = size
    return arguments.integer(name, height, 1), arguments.integer(name, width, 1)
