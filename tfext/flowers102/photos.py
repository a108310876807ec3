"""A photo's files as an example, with the mask that its segmentation image implies."""

from typing import Any

import numpy as np

from tfext.common import image_files
from tfext.common.archives import Entry
from tfext.flowers102.layout import Photo

BACKGROUND = (0, 0, 254)


def example(photo: Photo) -> dict[str, Any]:
    image = image_files.read_whole(photo.image).data
    fields = {"image": image, "label": photo.label, "file_name": photo.image.parts[-1]}
    if photo.segmentation is None:
        return fields
    segmentation = image_files.read_whole(photo.segmentation).data
    original, painted = _pixels(photo.image, image), _pixels(photo.segmentation, segmentation)
    image_files.require_same_size(photo.segmentation, painted.shape, photo.image, original.shape)
    return {**fields, "segmentation": segmentation, "mask": flower_mask(original, painted)}


def flower_mask(photo: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """1 where the painted image is at least as near to the photo as to the background's blue.

    A threshold on the distance from that blue alone would erase blue flowers.
    """
    painted = painted.astype(np.int32)
    from_photo = np.square(painted - photo).sum(axis=2, keepdims=True)
    from_blue = np.square(painted - BACKGROUND).sum(axis=2, keepdims=True)
    return (from_photo <= from_blue).astype(np.uint8)


def _pixels(entry: Entry, data: bytes) -> np.ndarray:
    with image_files.opened(entry, data) as image:
        return np.asarray(image.convert("RGB"))
