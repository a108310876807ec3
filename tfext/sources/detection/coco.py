"""COCO's instances, keypoints, captions and panoptic maps."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.common.cache import Arrays
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.objects import Keypoints
from tfext.engine.panoptic_ids import DIVISOR, PANOPTIC, VOID, VOID_CLASS
from tfext.engine.roles import Role
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.sources.detection import coco_index, object_table, skeletons
from tfext.sources.detection.annotated import Annotated, ObjectFields, group_by_image
from tfext.sources.detection.coco_index import CocoCategory
from tfext.sources.detection.object_table import NO_LABEL
from tfext.sources.detection.skeletons import FlipPairs
from tfext.sources.reading import unfinished

_PARTNERS_KEY = "keypoint_partners"
_SEGMENTS_KEY = unfinished("segments")
_RGB_TO_SEGMENT_ID = [1, 2**8, 2**16]  # A panoptic PNG holds each id as R + 256 G + 65536 B.


class Coco(Annotated):
    """Reads a COCO annotation file and its images: instances, keypoints, captions or panoptic maps.

    Example:
      >>> import tfext
      >>> coco = tfext.Coco("samples/coco/instances.json", "samples/coco/images", contiguous=True)
      >>> len(coco), coco.class_names, coco.category_ids
      (24, ['circle', 'square', 'triangle'], [1, 2, 3])

    Args:
      annotations: The JSON file.
      images: The folder of the images.
      masks: Whether to draw a mask for each object. It requires `pip install 'tfext[coco]'`, and
        calls Python for each example.
      flip_pairs: The pairs of keypoint indices that a flip swaps, or a dict of such pairs by
        category name. By default they are inferred from the keypoints' names.
      contiguous: Whether to number the labels from 0, in the order of the category ids. By default
        a label is the category id itself, which may be at most 1,048,575.

    Attributes:
      class_names: The name of each label.
      category_ids: The file's category id for each label.

    **Fields.** Each example has `image`, `image_id` and `file_name`. It also has these fields, if
    the file has the data for them. N is the number of objects in the image.

    - `boxes`: Nx4, as (xmin, ymin, xmax, ymax) in pixels. An object without a box gets the box
      around its mask or keypoints. A box that CVAT rotated becomes the upright box around it.
    - `labels` and `is_crowd`: one value for each object.
    - `area`: as stored, or else the area of the box.
    - Any other number of the objects, such as `track_id`. It is -1 or NaN where an object lacks it.
    - `keypoints`: NxKx3. Skeletons with fewer than K points are padded.
    - `masks`: NxHxW, with `masks=True`.
    - `text`: the image's captions.
    - `panoptic`: a map of label x 1000 + instance. The PNGs are read from the folder that has the
      annotation file's name without ".json".

    **Flipping keypoints.** A flip swaps left and right keypoints. tfext finds the pairs from names
    such as "Left_Eye", "LShoulder" and "paw.l". If the names are missing, are only numbers, or lack
    a counterpart, a flip is an error until you pass `flip_pairs`. If the categories have different
    pairs, the examples get an extra field `keypoint_partners`.

    **Rotated photos.** The `height` and `width` in the file tell whether a JPEG was annotated
    upright or as it is stored, and it is decoded the same way. Any other size is an error. If both
    fit, as with a rotation by 180 degrees, tfext assumes upright, and `decode(exif=False)`
    overrides that. A TFDS dataset with boxes is decoded as it is stored.
    """

    never_throws = True

    def __init__(
        self,
        annotations: str | os.PathLike[str],
        images: str | os.PathLike[str],
        *,
        masks: bool = False,
        flip_pairs: FlipPairs | Mapping[str, FlipPairs] | None = None,
        contiguous: bool = False,
    ) -> None:
        path = arguments.path("annotations", annotations)
        root = arguments.path("images", images)
        storage.require_folder(root, to_list=False)
        table = coco_index.load(path, arguments.boolean("masks", masks))

        categories = coco_index.categories_in(table)
        name_by_id = {
            category["id"]: str(category.get("name", category["id"])) for category in categories
        }
        if arguments.boolean("contiguous", contiguous):
            # All listed categories count, used or not, so that every split has the same labels.
            self.category_ids = sorted(name_by_id)
            _renumber_in_place(path, table, categories, self.category_ids)
        else:
            self.category_ids = list(range(max(name_by_id, default=-1) + 1))
        self.class_names = [name_by_id.get(category_id, "") for category_id in self.category_ids]

        object_fields: ObjectFields = {}
        roles: dict[str, Role] = {}
        if "keypoints" in table:
            if flip_pairs is None or isinstance(flip_pairs, Mapping):
                pairs = _flip_pairs_by_label(path, categories, self.class_names, flip_pairs or {})
                roles, object_fields = _keypoint_roles_and_fields(table, pairs)
            else:
                roles = {"keypoints": Keypoints(flip_pairs)}
        if "text" in table:
            captions = object_table.unpack_strings(table, "text")
            object_fields["text"] = tf.constant(captions, tf.string)

        things = [category["id"] for category in categories if category.get("isthing")]
        files = {}
        columns = {}
        if PANOPTIC in table:
            files[PANOPTIC] = _panoptic_map_paths(path, table)
            columns[_SEGMENTS_KEY] = group_by_image(_segment_ids(path, table, things), table)
        super().__init__(
            path,
            root,
            table,
            object_fields=object_fields,
            roles=roles,
            files=files,
            columns=columns,
        )
        if PANOPTIC in table:
            self.facts = self.facts.replace(panoptic={"things": things})

    def example(self, row: Example, context: Checks) -> Example:
        row = super().example(row, context)
        if _SEGMENTS_KEY in row:
            row[PANOPTIC] = _decode_panoptic_map(row[PANOPTIC], row.pop(_SEGMENTS_KEY), context)
        return row


def _renumber_in_place(
    path: str, table: Arrays, categories: Sequence[CocoCategory], sorted_ids: Sequence[int]
) -> None:
    """Replaces each category id, in the table and the categories, by its index in `sorted_ids`."""
    if "labels" in table:
        labels = table["labels"]
        unlisted = np.setdiff1d(labels, [NO_LABEL, *sorted_ids])
        if len(unlisted):
            raise ValueError(
                f"{path}: an object has the category {unlisted[0]}, which is not listed."
            )
        table["labels"] = np.where(labels < 0, NO_LABEL, np.searchsorted(sorted_ids, labels))
    index_by_id = {category_id: index for index, category_id in enumerate(sorted_ids)}
    for category in categories:
        category["id"] = index_by_id[category["id"]]


def _flip_pairs_by_label(
    path: str,
    categories: Sequence[CocoCategory],
    class_names: Sequence[str],
    users_pairs: Mapping[str, FlipPairs],
) -> dict[int, FlipPairs | None]:
    """Returns each category's pairs: the user's, or else those that its keypoints' names imply."""
    pairs_by_label = {
        category["id"]: skeletons.flip_pairs(category.get("keypoints") or ())
        for category in categories
    }
    for name, pairs in users_pairs.items():
        if name not in class_names:
            raise ValueError(f"{path}: flip_pairs names {name!r}, which is no category.")
        # The role validates the pairs, and turns them into tuples.
        pairs_by_label[class_names.index(name)] = Keypoints(pairs).flip_pairs
    return pairs_by_label


def _keypoint_roles_and_fields(
    table: Arrays, pairs_by_label: Mapping[int, FlipPairs | None]
) -> tuple[dict[str, Role], ObjectFields]:
    """Returns the roles, and any further field of the objects, that a flip of keypoints needs.

    If all objects with keypoints have the same pairs, the role holds them. Otherwise each object
    carries the partners of its own points in a field.
    """
    labels = table["labels"]
    keypoints = table["keypoints"]
    has_keypoints = np.count_nonzero(keypoints, axis=(1, 2)) > 0
    pairs_in_use = {
        pairs_by_label.get(label) for label in np.unique(labels[has_keypoints]).tolist()
    }
    if len(pairs_in_use) <= 1:
        return {"keypoints": Keypoints(next(iter(pairs_in_use), ()))}, {}

    distinct_labels, label_indices = np.unique(labels, return_inverse=True)
    partners_by_label = [
        skeletons.partner_indices(pairs_by_label.get(label), keypoints.shape[1])
        for label in distinct_labels.tolist()
    ]
    partners = np.array(partners_by_label, np.int32)[label_indices]
    # An unknown partner (-1) makes a flip an error, which an object with no keypoints should not.
    partners = np.where(has_keypoints[:, None], partners, np.maximum(partners, 0))
    roles = {"keypoints": Keypoints(partners=_PARTNERS_KEY), _PARTNERS_KEY: Role()}
    return roles, {_PARTNERS_KEY: partners}


def _panoptic_map_paths(path: str, table: Arrays) -> list[str]:
    folder = storage.beside(path, os.path.splitext(storage.file_name(path))[0])
    names = object_table.unpack_strings(table, PANOPTIC)
    return [storage.join(folder, os.fsdecode(name)) for name in names]


def _segment_ids(path: str, table: Arrays, things: Sequence[int]) -> np.ndarray:
    """Returns two int32s for each segment: its id in the PNG, and the panoptic id that it gets.

    A thing's instance is its position in its image's list, from 1. Stuff and crowds have 0.
    """
    labels = table["labels"]
    bounds = table["objects/bounds"]
    positions = np.arange(len(labels)) - np.repeat(bounds[:-1], np.diff(bounds)) + 1
    if labels.max(initial=0) >= VOID_CLASS or positions.max(initial=0) >= DIVISOR:
        raise ValueError(
            f"{path}: panoptic ids hold categories below {VOID_CLASS}, and fewer than "
            f"{DIVISOR} segments an image."
        )
    is_instance = np.isin(labels, things) & ~table["is_crowd"]
    panoptic_ids = labels * DIVISOR + np.where(is_instance, positions, 0)
    return np.stack([table["segment_id"], panoptic_ids], axis=1).astype(np.int32)


def _decode_panoptic_map(png: tf.Tensor, segments: tf.Tensor, context: Checks) -> tf.Tensor:
    """Returns HxWx1 panoptic ids. `segments` are the image's rows of `_segment_ids`."""
    file = ImageFile.open(png, Decoding(MAX_PIXELS, channels=3), "its panoptic map", context)
    colors = tf.cast(LazyImage(file).render(context), tf.int32)
    pixel_ids = tf.reshape(tf.reduce_sum(colors * _RGB_TO_SEGMENT_ID, -1), [-1])

    # Only the few distinct ids are looked up, and not every pixel.
    stored_ids, pixel_indices = tf.unique(pixel_ids)
    matches = tf.equal(stored_ids[:, None], segments[:, 0])
    is_listed = tf.reduce_any(matches, axis=1)
    is_unlabelled = stored_ids == 0
    context.require(
        tf.reduce_all(is_listed | is_unlabelled), "its panoptic map has unlisted segments."
    )
    matched_ids = tf.reduce_sum(tf.cast(matches, tf.int32) * segments[:, 1], axis=1)
    panoptic_ids = tf.where(is_listed, matched_ids, VOID)
    return tf.reshape(tf.gather(panoptic_ids, pixel_indices), tf.shape(colors)[:2])[..., None]
