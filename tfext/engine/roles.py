"""A field has a role, and the role knows how that kind of field follows a crop, resize or flip.

A geometric op draws its random numbers once, into a `View`. Each role then applies that view to its
own field, which is what keeps an image and its masks aligned. objects.py has the roles of fields
that hold coordinates.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import LazyImage, can_hold
from tfext.engine.panoptic_ids import PANOPTIC, PREV_IMAGE, PREV_PANOPTIC, VOID
from tfext.kernels.batch import DeferredImage
from tfext.kernels.view import View

if TYPE_CHECKING:
    from tfext.engine.context import Context


@dataclasses.dataclass(frozen=True)
class Role:
    """The base of all roles. `Role()` itself declares that a field is to stay as it is.

    A subclass defines `move`. For each geometric op, the methods are called in this order: `size`,
    `check`, `prepare`, `move`, `settle`. A ValueError from any of them is shown after the op's name
    and the field's key.

    In these methods, `field` is the tensor that has the role, `key` is its key, and `example` is
    the dict of all fields. `view` is the `tfext.ops.View` that the op has made, and `context` is a
    `tfext.ops.Context`.

    Attributes:
      never_throws: As for an op: set it to promise that no method raises in the graph.
      has_row_per_object: Whether such a field has a row for each box.
    """

    never_throws: ClassVar[bool] = True
    has_row_per_object: ClassVar[bool] = False

    def size(self, field: Field) -> tf.Tensor | None:
        """Returns the (height, width) of a field that has one. All such fields must agree."""
        return None

    def check(self, field: Field, subject: str, context: "Context") -> None:
        """Refuses values that cannot be of this role. `subject` should start each message."""

    def prepare(self, example: Example, key: str, view: View, context: "Context") -> Example:
        """May change the whole example, before any field has moved."""
        return example

    def move(self, field: Field, view: View, context: "Context") -> Field:
        """Returns the field as `view` shows it."""
        return field

    def settle(self, example: Example, key: str, view: View, context: "Context") -> Example:
        """May change the whole example, after every field has moved."""
        return example

    @property
    def linked_keys(self) -> tuple[str, ...]:
        """The keys of other fields that this role takes care of."""
        return ()

    def overriding(self, source_role: "Role") -> "Role":
        """Returns the role that results where a pipeline declares this one over the source's."""
        return self

    def resolve(self, field: Field, images: Sequence[Field]) -> "Role":
        """Returns the role that moves `field`, where that depends on the example's images."""
        return self


@dataclasses.dataclass(frozen=True)
class Image(Role):
    """An image of shape (height, width, channels), or a video clip with an axis of frames first.

    It is resized with the op's filter, padded with the op's `pad_value`, and changed by colour ops
    and value ranges. The fields `image` and `prev_image` have this role by default. A random op
    draws once for all the images, masks and frames of an example, which must have the same size.

    A geometric op refuses a shape such as (3, 224, 224), whose channels seem to come first: an axis
    of length 1, 3 or 4, followed by two of at least 8.
    """

    never_throws: ClassVar[bool] = True

    def size(self, field: Field) -> tf.Tensor:
        return _image_size(field)

    def move(self, field: Field, view: View, context: "Context") -> Field:
        image = LazyImage.of(field)
        channels = image.source.shape[-1]
        if np.size(view.fill) > 1 and channels not in (np.size(view.fill), None):
            raise ValueError(f"has {channels} channels, but its fill is {view.fill}.")
        return image.replace(view=view)


@dataclasses.dataclass(frozen=True)
class ImageList(Role):
    """Zero or more images of any sizes: a vector of encoded files, or their pixels.

    Decoding, geometry, colour ops, value ranges, layouts and `size_of` work on each image alone,
    and give the pixels that they would give for that single image. A random op draws anew for each
    image. If the example has no `image`, ops such as `patches` that default to it take the list.
    Your own functions get the whole list.

    The result has a first axis that counts the images, and so has each field that is made from
    them, such as the grid of `patches`. It is a ragged tensor unless the ops give one size. In a
    batch of `tfext.load`, the images of all rows follow one another along that axis, and the field
    `num_images` says how many each row has. `concat_batch` also joins the patches of all images,
    and `pad_batch` pads the images to the largest.

    A single image counts as a list of one. An empty string, or a declared field that is absent,
    counts as an empty list. If one image is damaged, its example fails, and the error says which
    image it was. Masks, boxes, other images beside the list, `mosaic`, `mixup` and `batched=True`
    raise a ValueError. Without this role, a vector of files is a clip.

    With `native=False`, a file on which TensorFlow's decoder raises is named only by its record.
    An eager call traces the ops anew each time, so use `tfext.load` or `Dataset.map` for many.

    Example:
      >>> import pathlib
      >>> import tfext
      >>> paths = sorted(pathlib.Path("samples/captions").glob("*.jpg"))[:2]
      >>> pp = tfext.pipeline("decode|resize(32)", roles={"images": tfext.roles.ImageList()})
      >>> pp({"images": [path.read_bytes() for path in paths]})["images"].shape
      TensorShape([2, 32, 32, 3])
    """

    never_throws: ClassVar[bool] = True

    def size(self, field: Field) -> tf.Tensor:
        """Only an op that cannot run on each image alone gets to ask this."""
        raise ValueError("is a list of images, but this op needs one image in each example.")


@dataclasses.dataclass(frozen=True)
class Mask(Role):
    """A map of ids or other values, of shape (height, width), with optional channels or frames.

    It is resized by nearest neighbour, so that no new value appears. The fields `mask` and
    `segmentation` have this role by default, and so have `panoptic` and `prev_panoptic`, with the
    fill 255000.

    Args:
      fill: The value that pads the mask, such as the id of the class to ignore.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("pad_to(4)", roles={"depth": tfext.roles.Mask(fill=-1)})
      >>> result = pp({"image": np.zeros((2, 2, 3), np.uint8), "depth": np.ones((2, 2), np.int32)})
      >>> int(result["depth"][-1, -1])
      -1
    """

    fill: float = 0
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        arguments.number("a mask's fill", self.fill)

    def size(self, field: Field) -> tf.Tensor:
        if isinstance(field, DeferredImage):
            return field.size
        return _image_size(field[..., None] if self._lacks_channels(field) else field)

    def move(self, field: Field, view: View, context: "Context") -> Field:
        needs_fill = view.unpadded is not None or view.warp is not None
        fill = self.fill if needs_fill else 0
        if not can_hold(field.dtype, fill):
            raise ValueError(
                f"is {field.dtype.name}, which cannot hold its fill {fill}. Give it another with "
                "masks=."
            )
        view = view.replace(
            filter=view.filter and view.filter.for_masks(),
            warp=view.warp and view.warp._replace(bilinear=False, fill=fill),
            fill=fill,
        )
        if self._lacks_channels(field):
            return tf.squeeze(LazyImage(field[..., None], view).render(context), -1)
        return LazyImage(field, view).render(context)

    def resolve(self, field: Field, images: Sequence[Field]) -> Role:
        # Beside a clip, three axes of which the last is too long for channels are TxHxW.
        is_in_clip = any(LazyImage.of(image).source.shape.rank == 4 for image in images)
        is_stack = is_in_clip and field.shape.rank == 3 and field.shape[-1] not in (1, 2, 3, 4)
        return Masks(self.fill) if is_stack else self

    def _lacks_channels(self, field: Field) -> bool:
        return field.shape.rank == 2 and field.dtype != tf.string


@dataclasses.dataclass(frozen=True)
class Masks(Mask):
    """One mask for each object, of shape (objects, height, width).

    Each is resized and padded like a `Mask`. Name the field in the `linked` of the boxes, so that a
    dropped box takes its mask with it.

    Args:
      fill: The value that pads the masks.
    """

    never_throws: ClassVar[bool] = True
    has_row_per_object: ClassVar[bool] = True

    def _lacks_channels(self, field: Field) -> bool:
        return field.shape.rank == 3 and field.dtype != tf.string


@dataclasses.dataclass(frozen=True)
class Flow(Mask):
    """Optical flow of shape (height, width, 2), or a clip of that, with (x, y) vectors in pixels.

    It is sampled like a mask, and its vectors are rotated and scaled with the image. It comes out
    as float32.

    Args:
      fill: The value that pads the flow.
    """

    never_throws: ClassVar[bool] = True

    def move(self, field: Field, view: View, context: "Context") -> Field:
        if field.shape[-1] != 2:
            raise ValueError(f"has shape {field.shape}, but a flow has two channels.")
        if view.warp and view.warp.is_projective:
            raise ValueError("is a flow, which cannot follow a change of perspective.")
        vectors = tf.cast(super().move(field, view, context), tf.float32)
        # Finds where a step along each axis goes. Long steps keep the rounding errors small.
        step = 1024.0
        origin, right, below = tf.unstack(
            view.points(step * tf.constant([[0.0, 0], [0, 1], [1, 0]]))
        )
        x_axis = (right - origin)[::-1] / step
        y_axis = (below - origin)[::-1] / step
        return vectors[..., :1] * x_axis + vectors[..., 1:] * y_axis

    def resolve(self, field: Field, images: Sequence[Field]) -> Role:
        return self


class _PanopticTarget(Role):
    """The role of a result of `panoptic_targets`, which no geometric op can move."""

    def size(self, field: tf.Tensor) -> tf.Tensor:
        raise ValueError(
            "is a target, and would be left behind. Put the op before panoptic_targets."
        )


# The role that a key has unless another is declared.
DEFAULTS: Mapping[str, Role] = {
    "image": Image(),
    "mask": Mask(),
    "segmentation": Mask(),
    PREV_IMAGE: Image(),
    PANOPTIC: Mask(VOID),
    PREV_PANOPTIC: Mask(VOID),
    "instance_center_gt": _PanopticTarget(),
}


@dataclasses.dataclass(frozen=True)
class Declaration:
    """The roles that were given to `tfext.pipeline`.

    Attributes:
      roles: (key, role) pairs. These fields must be there.
      replaced: `Image` if `images=` was given, and `Mask` if `masks=` was. No other field then has
        that role.
    """

    roles: tuple[tuple[str, Role], ...] = ()
    replaced: tuple[type[Role], ...] = ()

    @classmethod
    def from_arguments(
        cls,
        images: Iterable[str] | None,
        masks: Mapping[str, float] | None,
        roles: Mapping[str, Role] | None,
    ) -> "Declaration":
        """Checks and combines those three arguments of `tfext.pipeline`."""
        declared: dict[str, Role] = {}
        replaced: list[type[Role]] = []
        if images is not None:
            replaced.append(Image)
            for key in [images] if isinstance(images, str) else images:
                declared[arguments.text("each of images", key)] = Image()
        if masks is not None:
            replaced.append(Mask)
            if not isinstance(masks, Mapping):
                example = '{"mask": 0}'
                raise TypeError(f"masks must map each key to its fill, as in {example}: {masks!r}.")
            for key, fill in masks.items():
                arguments.number(f"the fill of {arguments.text('each of masks', key)}", fill)
                if key in declared:
                    raise ValueError(f'"{key}" is in both images and masks.')
                declared[key] = Mask(fill)
        if roles:
            if not isinstance(roles, Mapping) or not all(
                isinstance(r, Role) for r in roles.values()
            ):
                example = '{"depth": tfext.roles.Mask()}'
                raise TypeError(f"roles must map each key to a role, as in {example}: {roles!r}.")
            for key, role in roles.items():
                declared[arguments.text("each of roles", key)] = role
        return cls(tuple(declared.items()), tuple(replaced))

    def over(self, source_roles: Mapping[str, Role]) -> dict[str, Role]:
        """Returns all roles by key: the defaults, over them the source's, and over those these."""
        inherited = {**DEFAULTS, **source_roles}
        roles = {key: role for key, role in inherited.items() if type(role) not in self.replaced}
        for key, role in self.roles:
            roles[key] = role.overriding(source_roles.get(key, Role()))
        return roles


def stays(role: Role) -> bool:
    """Whether it is the plain `Role()`, which declares that a field does not move."""
    return type(role) is Role


def _image_size(field: Field) -> tf.Tensor:
    image = LazyImage.of(field)
    if image.source.dtype == tf.string:
        raise ValueError("is still encoded. Put decode before it.")
    if image.source.shape.rank not in (3, 4):
        raise ValueError(
            f"has shape {image.source.shape}, not (height, width, channels) or a clip of that. "
            "Geometric ops come after decode and before batch."
        )
    return image.size
