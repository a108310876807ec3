"""Reads a photo's files as an example, and derives a mask from its segmentation image."""

from typing import NotRequired, TypedDict

import numpy as np

from tfext.common import image_files
from tfext.common.archives import Entry
from tfext.flowers102.layout import Photo

# The blue that a segmentation image has in place of the photo's background.
BACKGROUND = (0, 0, 254)


class FlowerExample(TypedDict):
    """The fields that the TFDS builder stores for one photo."""

    image: bytes
    label: int
    file_name: str
    segmentation: NotRequired[bytes]
    mask: NotRequired[np.ndarray]


def read_example(photo: Photo) -> FlowerExample:
    """Reads a photo's files. Raises a ValueError if one is damaged, or if their sizes differ."""
    example: FlowerExample = {
        "image": image_files.read_whole(photo.image).data,
        "label": photo.label,
        "file_name": photo.image.parts[-1],
    }
    if photo.segmentation is None:
        return example
    example["segmentation"] = image_files.read_whole(photo.segmentation).data
    original = _decode_rgb(photo.image, example["image"])
    painted = _decode_rgb(photo.segmentation, example["segmentation"])
    image_files.require_same_size(photo.segmentation, painted.shape, photo.image, original.shape)
    example["mask"] = flower_mask(original, painted)
    return example


def flower_mask(photo: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """Returns an HxWx1 mask of the flower, from a photo and its segmentation image, `painted`.

    The mask is 1 where `painted` is at least as near to the photo as to the background's blue.
    A threshold on the distance from that blue alone would erase blue flowers.
    """
    painted = painted.astype(np.int32)
    from_photo = np.square(painted - photo).sum(axis=2, keepdims=True)
    from_blue = np.square(painted - BACKGROUND).sum(axis=2, keepdims=True)
    return (from_photo <= from_blue).astype(np.uint8)


def _decode_rgb(entry: Entry, data: bytes) -> np.ndarray:
    with image_files.opened(entry, data) as image:
        return np.asarray(image.convert("RGB"))
