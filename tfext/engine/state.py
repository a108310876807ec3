"""What is known about an example's fields while a pipeline is traced.

A tensor's dtype and shape do not tell whether it is an image or a mask, in what range its values
lie, or how it is to be batched. Ops record such facts here, for later ops and for the loader.
Everything here is a Python value, the same for all examples.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.collation import Collate, ConcatImages, Stack
from tfext.engine.fields import Example
from tfext.engine.roles import Declaration, ImageList, Role


@dataclasses.dataclass(frozen=True)
class FieldInfo:
    """All that is known about the field under one key.

    Attributes:
      role: How it follows a geometric op, if it has been given a role.
      role_set_by_op: Whether an op gave it that role, which then outranks any declaration.
      decodes_to: Its dtype and shape once decoded, if the source gives it as an encoded image.
      is_input: Whether the pipeline was given it. Geometry must not leave such a field behind.
      is_checked: Whether its role has checked its values, which is done before it first moves.
      is_clipped: Whether it has surely moved, and so has been clipped to the image.
      is_nonempty: Whether it is known to have pixels, which spares the next op that check.
      value_span: The width of the range of an image's values, such as 255 or 2, if it is known.
      is_normalized: Whether an op has changed its values so that they do not run from 0, for black,
        to `value_span`, for white.
      layout: What an op has made of an image that is no longer (height, width, channels).
      object_fill: What `pad_objects` has padded its rows with, if not zeros.
      min_visible: For boxes, the fraction of each that must stay in view.
      encodes: For one-hot labels, the key of the class numbers that they were made from.
      is_mixed: After an op that mixes the rows of a batch, whether it has mixed this field.
      is_in_list: Whether a loop over a list of images has made it, with an item for each image.
      collate: How it is batched; for a per-image field, how the items of all its lists are.
    """

    role: Role | None = None
    role_set_by_op: bool = False
    decodes_to: tf.TensorSpec | None = None
    is_input: bool = False
    is_checked: bool = False
    is_clipped: bool = False
    is_nonempty: bool = False
    value_span: float | None = None
    is_normalized: bool = False
    layout: Literal["channels_first", "patches"] | None = None
    object_fill: float | str | None = None
    min_visible: float = 0
    encodes: str | None = None
    is_mixed: bool | None = None
    is_in_list: bool = False
    collate: Collate = dataclasses.field(default_factory=Stack)

    @property
    def is_per_image(self) -> bool:
        """Whether its first axis counts the images of a list."""
        return self.is_in_list or isinstance(self.role, ImageList)

    @property
    def batch_rule(self) -> Collate:
        """The rule by which the loader batches the whole field."""
        return ConcatImages(self.collate) if self.is_per_image else self.collate

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class TraceState:
    """A `FieldInfo` for each key. A key may have one before its field exists, as "mask" has a role.

    Attributes:
      infos: By key.
      source_roles: The roles that the source declares, which a pipeline's own are laid over.
      encoded_images: What the source says of its encoded images. None if it cannot tell which
        fields those are, or if there is no source.
    """

    infos: Mapping[str, FieldInfo]
    source_roles: Mapping[str, Role]
    encoded_images: Mapping[str, tf.TensorSpec] | None

    @classmethod
    def at_start(
        cls,
        example: Example | None = None,
        source_roles: Mapping[str, Role] | None = None,
        encoded_images: Mapping[str, tf.TensorSpec] | None = None,
    ) -> Self:
        """Returns what is known about an example before any op has run."""
        state = cls({}, source_roles or {}, encoded_images).with_declaration(Declaration())
        for key, spec in (encoded_images or {}).items():
            state = state.update(key, decodes_to=spec)
        return state.with_inputs(example or {})

    def __getitem__(self, key: str) -> FieldInfo:
        return self.infos.get(key) or FieldInfo()

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each key that has one."""
        return {key: info.role for key, info in self.infos.items() if info.role is not None}

    def with_infos(self, infos: Mapping[str, FieldInfo]) -> Self:
        """Returns a copy with these entries added or replaced."""
        return dataclasses.replace(self, infos={**self.infos, **infos})

    def update(self, key: str, **changes: Any) -> Self:
        """Returns a copy with some attributes of one entry changed."""
        return self.with_infos({key: self[key].replace(**changes)})

    def with_inputs(self, example: Example) -> Self:
        """Returns a copy in which these fields, and those nested in them, are inputs."""
        keys = [*example, *(key for key, _ in fields.flatten(example))]
        return self.with_infos({key: self[key].replace(is_input=True) for key in keys})

    def with_role(self, key: str, role: Role) -> Self:
        """Returns a copy in which an op has given a field this role."""
        return self.update(key, role=role, role_set_by_op=True)

    def with_declaration(self, declaration: Declaration) -> Self:
        """Returns a copy with the roles that hold inside a pipeline with this declaration."""
        return self.with_declared_roles(declaration.over(self.source_roles))

    def with_declared_roles(self, roles: Mapping[str, Role]) -> Self:
        """Returns a copy with exactly these roles, except where an op has set one."""
        infos = {}
        for key in [*roles, *self.infos]:
            info = self[key]
            infos[key] = info if info.role_set_by_op else info.replace(role=roles.get(key))
        return dataclasses.replace(self, infos=infos)

    def forget_values(self, keys: Iterable[str]) -> Self:
        """Returns a copy that knows nothing about the values of these fields."""
        unknown = {"value_span": None, "is_normalized": False, "is_nonempty": False}
        return self.with_infos({key: self[key].replace(**unknown) for key in keys})
