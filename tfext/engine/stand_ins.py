"""Makes up the examples on which a `numpy_step` is tried, to learn what it gives.

They have the dtypes and shapes of the real ones, and values that ordinary code accepts: images and
masks of one size, valid boxes, and as many labels as boxes. Every size that the graph leaves open
differs among them, so that a size which stays the same in the results is the function's own doing.
"""

import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from tfext.common import numpy_values
from tfext.engine.numpy_results import Form, Path, Signature
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.roles import Image, Mask, Masks, Role
from tfext.engine.state import TraceState


class Variant(NamedTuple):
    """The open sizes of one made-up example."""

    number: int
    size: tuple[int, int]  # Of its images.
    num_rows: int  # The length of any other axis, such as that of the objects.


# The large ones come last and only once, since they are slow. They are for code that crops.
_SIZES = [(96, 128), (150, 100), (23, 31), (256, 256)] * 3 + [(1056, 1152), (1184, 1088)]
VARIANTS = [
    Variant(number, size, count)
    for number, (size, count) in enumerate(zip(_SIZES, itertools.cycle([2, 3, 1, 7, 0, 4, 5])))
]
NUM_REPEATED = 4  # How many are tried twice, to see that the results are the same.

_BOX = (0.3, 0.3, 0.5, 0.5)  # It lies within the image in every format.


def are_diverse(variants: Sequence[Variant]) -> bool:
    """Whether they differ in both size and count, so that what they agree on means something."""
    sizes = {variant.size for variant in variants}
    counts = {variant.num_rows for variant in variants}
    return len(sizes) > 1 and len(counts) > 1


def make_example(signature: Signature, variant: Variant, state: TraceState) -> dict[Path, Any]:
    """Returns a value for each field, as the function gets them. It is the same each time."""
    roles = {path: state["/".join(path)].role for path in signature}
    for path, form in signature.items():  # What the graph knows of an image's size holds for all.
        if isinstance(roles[path], Image) and len(form.shape) >= 3:
            height, width = form.shape[-3:-1]
            variant = variant._replace(size=(height or variant.size[0], width or variant.size[1]))
    rng = np.random.default_rng(variant.number)
    return {path: _make_field(form, roles[path], variant, rng) for path, form in signature.items()}


def _make_field(form: Form, role: Role | None, variant: Variant, rng: np.random.Generator) -> Any:
    shape = _fill_shape(form, role, variant)
    dtype = form.values_type.dtype
    if dtype.kind == "O" and isinstance(role, Image | Mask):
        array = np.full(shape, b"", object)
        array.fill(_encode_image(variant.size))
    elif dtype.kind == "O":
        array = np.full(shape, b" ".join([b"text"] * (variant.num_rows + 1)), object)
    elif isinstance(role, Boxes) or (role is None and len(shape) == 2 and shape[-1] == 4):
        is_in_pixels = not role.normalized if isinstance(role, Boxes) else dtype.kind != "f"
        box = np.multiply(_BOX, min(variant.size) if is_in_pixels else 1)
        array = np.resize(box, shape).astype(dtype)
    elif isinstance(role, Keypoints):
        array = np.full(shape, min(variant.size) // 2, dtype)
        array[..., 2:] = 1
    elif dtype.kind in "iub":
        is_pixels = isinstance(role, Image) or (role is None and len(shape) > 2)
        array = rng.integers(0, 256 if is_pixels else 2, shape, np.uint8).astype(dtype)
    else:
        array = rng.random(shape, np.float32).astype(dtype)
    return _as_rows(array, form.ragged_rank)


def _fill_shape(form: Form, role: Role | None, variant: Variant) -> list[int]:
    """Returns the form's shape, with a size for each open axis."""
    rank = len(form.shape)
    defaults = [variant.num_rows] * rank
    is_map = isinstance(role, Image | Mask) or (role is None and not form.ragged_rank)
    if isinstance(role, Masks) and rank >= 3:
        defaults[-2:] = variant.size
    elif isinstance(role, Keypoints) and rank:
        defaults[-1] = 3
    elif is_map and rank >= 3 and (role is not None or form.shape[-3:-1] == (None, None)):
        defaults[-3:] = [*variant.size, 1 if isinstance(role, Mask) else 3]
    elif is_map and form.shape == (None, None) and form.dtype.name != "string":
        defaults = list(variant.size)
    return [default if size is None else size for size, default in zip(form.shape, defaults)]


def _as_rows(array: np.ndarray, ragged_rank: int) -> Any:
    if not ragged_rank:
        return numpy_values.from_array(array)
    return [_as_rows(row, ragged_rank - 1) for row in array]


def _encode_image(size: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    PIL.Image.new("RGB", size[::-1], "grey").save(file, "JPEG")
    return file.getvalue()
