"""A field has a role, and the role knows how its kind of field follows a view."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage, holds
from tfext.kernels.view import View


@dataclasses.dataclass(frozen=True)
class Role:
    """The base of all roles. As it is, it leaves its field alone.

    A ValueError from a method is shown after the op's name and the field's key.
    """

    never_throws: ClassVar[bool] = True
    is_of_objects: ClassVar[bool] = False  # Whether it would have a row for each box.

    def check(self, field: Any, subject: str, context: Checks) -> None:
        """Refuses values that cannot be of this role, before they first move."""

    def size(self, field: Any) -> tf.Tensor | None:
        """The (height, width) of a field that has one. All such fields must agree."""
        return None

    def prepare(self, example: Example, key: str, view: View, context: Checks) -> Example:
        """The example before any field has moved."""
        return example

    def move(self, field: Any, view: View, context: Checks) -> Any:
        """The field as `view` shows it."""
        return field

    @property
    def companions(self) -> tuple[str, ...]:
        """The keys of other fields that it takes care of."""
        return ()

    def over(self, other: "Role") -> "Role":
        """The role that results where this one overrides a source's."""
        return self

    def among(self, field: Any, others: list[Any]) -> "Role":
        """The role that moves `field`, where that depends on the other fields in view."""
        return self

    def settle(self, example: Example, key: str, view: View, context: Checks) -> Example:
        """The example once every field has moved."""
        return example


@dataclasses.dataclass(frozen=True)
class Image(Role):
    """HxWxC or TxHxWxC. Filtered, padded with the op's value, and changed by colour ops."""

    never_throws: ClassVar[bool] = True

    def size(self, field: Any) -> tf.Tensor:
        return _size(field)

    def move(self, field: Any, view: View, context: Checks) -> Any:
        picture = LazyImage.of(field)
        if np.size(view.fill) > 1 and picture.source.shape[-1] not in (np.size(view.fill), None):
            raise ValueError(
                f"has {picture.source.shape[-1]} channels, but its fill is {view.fill}."
            )
        return picture.through(view)


@dataclasses.dataclass(frozen=True)
class Mask(Role):
    """HxW or HxWxC, or a clip of them. Sampled by nearest neighbour, and padded with `fill`."""

    fill: float = 0
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        arguments.number("a mask's fill", self.fill)

    def size(self, field: Any) -> tf.Tensor:
        return _size(field[..., None] if self._lacks_channels(field) else field)

    def move(self, field: Any, view: View, context: Checks) -> Any:
        fill = self.fill if view.unpadded is not None or view.warp else 0
        if not holds(field.dtype, fill):
            raise ValueError(
                f"is {field.dtype.name}, which cannot hold its fill {fill}. Give it another with "
                "masks=."
            )
        warp = view.warp and view.warp._replace(bilinear=False, fill=fill)
        view = view.replace(filter=view.filter and view.filter.for_masks(), fill=fill, warp=warp)
        if self._lacks_channels(field):
            return tf.squeeze(LazyImage(field[..., None]).through(view).made(context), -1)
        return LazyImage(field).through(view).made(context)

    def among(self, field: Any, others: list[Any]) -> Role:
        """Beside a clip, three axes of which the last is too long for channels are TxHxW."""
        is_in_clip = any(LazyImage.of(other).source.shape.rank == 4 for other in others)
        is_stack = is_in_clip and field.shape.rank == 3 and field.shape[-1] not in (1, 2, 3, 4)
        return Masks(self.fill) if is_stack else self

    def _lacks_channels(self, field: Any) -> bool:
        return field.shape.rank == 2 and field.dtype != tf.string


@dataclasses.dataclass(frozen=True)
class Masks(Mask):
    """NxHxW: one mask for each object."""

    never_throws: ClassVar[bool] = True
    is_of_objects: ClassVar[bool] = True

    def _lacks_channels(self, field: Any) -> bool:
        return field.shape.rank == 3 and field.dtype != tf.string


@dataclasses.dataclass(frozen=True)
class Flow(Mask):
    """HxWx2 or a clip of that: (x, y) vectors in pixels, which turn and scale with the image."""

    never_throws: ClassVar[bool] = True

    def move(self, field: Any, view: View, context: Checks) -> Any:
        if field.shape[-1] != 2:
            raise ValueError(f"has shape {field.shape}, but a flow has two channels.")
        if view.warp and view.warp.is_projective:
            raise ValueError("is a flow, which cannot follow a change of perspective.")
        vectors, scale = tf.cast(super().move(field, view, context), tf.float32), 1024.0
        origin, across, down = tf.unstack(
            view.points(scale * tf.constant([[0.0, 0], [0, 1], [1, 0]]))
        )
        across, down = ((end - origin)[::-1] / scale for end in (across, down))
        return vectors[..., :1] * across + vectors[..., 1:] * down

    def among(self, field: Any, others: list[Any]) -> Role:
        return self


# By key. A family of ops adds those of the fields that it brings.
DEFAULTS: dict[str, Role] = {"image": Image(), "mask": Mask(), "segmentation": Mask()}


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A pipeline's own roles, whose fields must be there."""

    roles: tuple[tuple[str, Role], ...] = ()
    replaced: tuple[type[Role], ...] = ()  # The kinds of which no other field counts.

    @classmethod
    def of(cls, images: Any, masks: Any, roles: Any) -> "Declaration":
        """From `pipeline`'s arguments, which it checks."""
        if masks is not None and not isinstance(masks, Mapping):
            raise TypeError(f'masks must map each key to its fill, as in {{"mask": 0}}: {masks!r}.')
        if not isinstance(roles or {}, Mapping) or not all(
            isinstance(role, Role) for role in (roles or {}).values()
        ):
            example = '{"depth": tfext.roles.Mask()}'
            raise TypeError(f"roles must map each key to a role, as in {example}: {roles!r}.")
        keys: Iterable[str] = [images] if isinstance(images, str) else images or ()
        declared: dict[str, Role] = {arguments.text("each of images", key): Image() for key in keys}
        for key, fill in (masks or {}).items():
            arguments.number(f"the fill of {arguments.text('each of masks', key)}", fill)
            if key in declared:
                raise ValueError(f'"{key}" is in both images and masks.')
            declared[key] = Mask(fill)
        declared |= {arguments.text("each of roles", k): role for k, role in (roles or {}).items()}
        replaced = [kind for kind, given in [(Image, images), (Mask, masks)] if given is not None]
        return cls(tuple(declared.items()), tuple(replaced))

    def over(self, source_roles: Mapping[str, Role]) -> dict[str, Role]:
        """All roles by key: these, then the source's, then the defaults."""
        others = {**DEFAULTS, **source_roles}.items()
        own = {key: role.over(source_roles.get(key, Role())) for key, role in self.roles}
        return {key: role for key, role in others if type(role) not in self.replaced} | own


def _size(field: Any) -> tf.Tensor:
    picture = LazyImage.of(field)
    if picture.source.dtype == tf.string:
        raise ValueError("is still encoded. Put decode before it.")
    if picture.source.shape.rank not in (3, 4):
        raise ValueError(
            f"has shape {picture.source.shape}, not (height, width, channels) or a clip of that. "
            "Geometric ops come after decode and before batch."
        )
    return picture.size
