"""The forms in which a pipeline takes its input: a dict, a tuple, or one image.

Steps only ever see a dict of tensors. `unpack` makes that dict, and notes the form that it came in.
`Form.pack` puts the result back into that form.
"""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from tfext.common import arguments
from tfext.engine.fields import Example
from tfext.engine.seeds import SEED, split_off_seed

DEFAULT_KEYS = ("image", "label", "sample_weight")  # As in the tuples that Keras's `fit` takes.

Tensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor
Input: TypeAlias = Mapping[str, object] | tuple | Tensor | np.ndarray | Image.Image | bytes
Output: TypeAlias = Example | tuple | Tensor

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


@dataclasses.dataclass(frozen=True)
class Form:
    """How a pipeline was given its input.

    Attributes:
      items: The items of the tuple, or the one image. None for a dict.
      keys: The key of each item, and of any that the steps may add.
      tuple_type: `tuple` or a named tuple's class. None if there was no tuple.
      spreads_first: Whether the first item is a dict whose fields are the example's own.
    """

    items: tuple[object, ...] | None = None
    keys: tuple[str, ...] = ()
    tuple_type: type[tuple] | None = None
    spreads_first: bool = False

    def pack(self, result: Example) -> Output:
        """Returns the result in this form. Raises if that has no place for one of its fields."""
        if self.items is None:
            return result
        placed = {key: field for key, field in result.items() if key in self.keys}
        others = {key: field for key, field in result.items() if key not in (*self.keys, SEED)}
        if self.spreads_first:
            first = {key: result[key] for key in result if key not in (*self.keys[1:], SEED)}
            placed, others = {**placed, self.keys[0]: first}, {}
        gone = [key for key in self.keys[: len(self.items)] if key not in placed]
        if len(gone) == len(others) == 1:  # The steps have renamed it.
            placed[gone[0]] = others.popitem()[1]

        keys = self.keys[: len(placed)]
        if others or set(keys) != set(placed):
            raise ValueError(
                f"The steps give {_listed([key for key in result if key != SEED])}, but the "
                f"result has places for {_listed(self.keys)}, in that order. Name its items with "
                "keys=, drop the other fields, or give the pipeline a dict."
            )
        values = [placed[key] for key in keys]
        for index, item in enumerate(self.items[: len(values)]):
            if isinstance(item, tuple) and isinstance(values[index], Mapping):
                values[index] = _make_tuple(type(item), [*values[index].values()], len(item))
        if self.tuple_type is None and len(values) == 1:
            return values[0]
        return _make_tuple(self.tuple_type or tuple, values, len(self.items))

    @property
    def advice(self) -> str:
        """What to add to an error that is about the key or the role of an item."""
        if self.items is None:
            return ""
        return (
            f"The items of the input are named {_listed(self.keys[: len(self.items)])}. Give "
            'tfext.pipeline other names with keys=, as in keys=("image", "mask").'
        )


def check_keys(keys: object) -> tuple[str, ...]:
    """Validates that argument of `tfext.pipeline`."""
    names = [keys] if isinstance(keys, str) else keys
    if not isinstance(names, list | tuple):
        raise TypeError(f'keys must be a tuple such as ("image", "mask"), not {keys!r}.')
    checked = tuple(arguments.text("each of keys", name) for name in names)
    if not checked or len(set(checked)) < len(checked) or SEED in checked:
        raise ValueError(f'keys must be one or more different names, but not "{SEED}": {keys!r}.')
    return checked


def unpack(inputs: Sequence[object], keys: tuple[str, ...] | None) -> tuple[Example, Form]:
    """Returns a pipeline's arguments as a dict of tensors, and their form.

    PIL images stay as they are, since their conversion depends on their roles.
    """
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        return _to_tensors(inputs[0]), Form()
    if len(inputs) == 1 and isinstance(inputs[0], tuple):
        items, seed = split_off_seed(inputs[0])
        tuple_type: type[tuple] | None = type(inputs[0])
    else:
        items, seed = split_off_seed(tuple(inputs))
        tuple_type = tuple if len(items) > 1 else None
    _check_first_item(items)

    spreads_first = keys is None and isinstance(items[0], Mapping)
    if keys is None:
        names = getattr(tuple_type, "_fields", ())
        keys = names if "image" in names else DEFAULT_KEYS
    if len(items) > len(keys):
        raise ValueError(
            f"The input has {len(items)} items, but there are names only for {_listed(keys)}. "
            "Name them all with keys=."
        )
    example: Example = {key: _numbered(item) for key, item in zip(keys, items)}
    if spreads_first:
        first = example.pop(keys[0])
        if clashes := [key for key in keys[1:] if key in first]:
            raise ValueError(
                f"The first item has {_listed(clashes)}, which is also the name of a later item. "
                "Give the items other names with keys=."
            )
        example = {**first, **example}
    return _to_tensors({**example, **seed}), Form(items, keys, tuple_type, spreads_first)


def convert_pil_image(image: Image.Image, is_mask: bool, will_decode: bool) -> tf.Tensor:
    """Returns a mask's stored values, or an image's upright pixels.

    If a step is going to decode, the image becomes a file. It then gets the channels, background
    and orientation that this step asks for, as the file that it was read from would.
    """
    if is_mask:
        return tf.convert_to_tensor(np.asarray(image))
    if will_decode and image.mode in _PNG_MODES:
        return tf.constant(encode_pil_image(image))
    image = ImageOps.exif_transpose(image)
    if image.mode in ("1", "P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    return tf.convert_to_tensor(pixels.astype(pixels.dtype.newbyteorder("=")))


def encode_pil_image(image: Image.Image) -> bytes:
    """Returns an uncompressed PNG file that keeps the image's transparency and orientation."""
    file = io.BytesIO()
    writable = image if image.mode in _PNG_MODES else image.convert("RGB")
    writable.save(file, "PNG", compress_level=0, exif=image.getexif())
    return file.getvalue()


def _check_first_item(items: Sequence[object]) -> None:
    first = items[0] if items else None
    is_array = tf.is_tensor(first) or hasattr(first, "__array__")
    if not is_array and not isinstance(first, Mapping | tuple | Image.Image | bytes):
        raise TypeError(
            "A pipeline takes a dict of tensors, a tuple, a tensor, an array, a PIL image or a "
            f"file's bytes, not {type(first).__name__}."
        )


def _numbered(item: object) -> object:
    """Makes a dict of an item that is itself a tuple, so that each of its tensors has a key."""
    if isinstance(item, tuple):
        return {str(index): part for index, part in enumerate(item)}
    is_foreign_array = hasattr(item, "__array__") and not tf.is_tensor(item)
    return np.asarray(item) if is_foreign_array and not _is_keras_input(item) else item


def _make_tuple(kind: type[tuple], values: list[object], given_length: int) -> tuple:
    if hasattr(kind, "_make") and len(values) == given_length:  # It is a named tuple.
        return kind._make(values)
    return tuple(values)


def _to_tensors(example: Mapping[str, object]) -> Example:
    result: Example = {}
    for key, value in example.items():
        if _is_keras_input(value):
            raise TypeError(
                "A pipeline is no Keras layer. In a model, use tfext.keras.Preprocess(steps)."
            )
        if isinstance(value, np.ndarray | np.generic | bytes | str | int | float | list):
            result[key] = tf.convert_to_tensor(value)
        elif isinstance(value, Mapping):
            result[key] = _to_tensors(value)
        else:
            result[key] = value
    return result


def _is_keras_input(value: object) -> bool:
    """Goes by the name of its class, so as not to import Keras."""
    return any(kind.__name__ == "KerasTensor" for kind in type(value).__mro__)


def _listed(keys: Sequence[str]) -> str:
    return ", ".join(f'"{key}"' for key in keys) or "nothing"
