"""A field has a role, and the role knows how its kind of field follows a view."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.picture import ImageFile, Picture, holds
from tfext.kernels.view import View


@dataclasses.dataclass(frozen=True)
class Role:
    """The base of all roles. As it is, it leaves its field alone.

    A ValueError from a method is shown after the op's name and the field's key.
    """

    never_throws: ClassVar[bool] = True

    def size(self, field: Any) -> tf.Tensor | None:
        """The (height, width) of a field that has one. All such fields must agree."""
        return None

    def move(self, field: Any, view: View, context: Checks) -> Any:
        """The field as `view` shows it."""
        return field


@dataclasses.dataclass(frozen=True)
class Image(Role):
    """HxWxC. It is filtered, padded with the op's value, and changed by colour and value ops."""

    never_throws: ClassVar[bool] = True

    def size(self, field: Any) -> tf.Tensor:
        return _size(field, ranks=(3,))

    def move(self, field: Any, view: View, context: Checks) -> Any:
        picture = Picture.of(field)
        if np.size(view.fill) > 1 and picture.source.shape[-1] not in (np.size(view.fill), None):
            raise ValueError(
                f"has {picture.source.shape[-1]} channels, but its fill is {view.fill}."
            )
        return picture.replace(view=view)


@dataclasses.dataclass(frozen=True)
class Mask(Role):
    """HxW or HxWxC. Sampled by nearest neighbour, padded with `fill`, and never recoloured."""

    fill: float = 0
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        arguments.number("a mask's fill", self.fill)

    def size(self, field: Any) -> tf.Tensor:
        return _size(field, ranks=(2, 3))

    def move(self, field: Any, view: View, context: Checks) -> Any:
        fill = 0 if view.unpadded is None else self.fill
        if not holds(field.dtype, fill):
            raise ValueError(
                f"is {field.dtype.name}, which cannot hold its fill {fill}. Give it another with "
                "masks=."
            )
        view = view.replace(filter=view.filter and view.filter.for_masks(), fill=fill)
        if field.shape.rank == 2:
            return Picture(field[..., None], view).made(context)[..., 0]
        return Picture(field, view).made(context)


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
        return {k: role for k, role in others if type(role) not in self.replaced} | dict(self.roles)


def _size(field: Any, ranks: tuple[int, ...]) -> tf.Tensor:
    field = Picture.of(field).source
    if isinstance(field, ImageFile):
        return field.header.size
    if field.dtype == tf.string:
        raise ValueError("is still encoded. Put decode before it.")
    if field.shape.rank not in ranks:
        raise ValueError(
            f"has shape {field.shape}, not (height, width, channels). Geometric ops come after "
            "decode and before batch."
        )
    known = field.shape[:2]
    return tf.constant(known.as_list()) if known.is_fully_defined() else tf.shape(field)[:2]
