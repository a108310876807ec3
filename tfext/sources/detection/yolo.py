"""The source for YOLO datasets, which have a text file of labels for each image."""

import os
import warnings
from collections.abc import Sequence

import numpy as np

from tfext import storage
from tfext.common import arguments, cache
from tfext.engine.objects import Keypoints
from tfext.sources import splits
from tfext.sources.detection import object_table
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.skeletons import FlipPairs
from tfext.sources.detection.yolo_files import has_labels_folder, unlabelled_folders
from tfext.sources.detection.yolo_labels import YoloLabelParser
from tfext.sources.detection.yolo_layout import YoloLayout
from tfext.sources.unpaired import allow


class Yolo(Annotated):
    """Reads images with YOLO labels, as Ultralytics, Darknet, Roboflow and CVAT export them.

    The labels may be boxes, polygons, or boxes with keypoints. Each example has the same fields as
    with `Coco`. Coordinates are converted to pixels of the upright image.

    Example:
      >>> import tfext
      >>> train = tfext.Yolo("samples/yolo/data.yaml", "train")
      >>> len(train), train.class_names
      (160, ['circle', 'square', 'triangle'])

    Args:
      path: A data.yaml, or a folder with images/ and labels/, or a folder with the labels beside
        the images.
      split: The split to read, such as "train". It is required if there are several.
      masks: Whether to draw each box or polygon as a mask. It requires `pip install 'tfext[coco]'`,
        and calls Python for each example.
      flip_pairs: The pairs of keypoint indices that a flip swaps. By default they come from
        `flip_idx` in data.yaml.
      unpaired: "error" raises for a label file that has no image, and "drop" leaves it out. "keep"
        says that a folder of images without any labels holds backgrounds, and turns off the warning
        about it.

    **Splits.** data.yaml or obj.data names the splits, as folders, list files or lists of images. A
    split may have any name, such as "night". Without either file, tfext looks for images/train,
    train/images or train.txt. If a path in the file does not exist, tfext looks for it inside the
    dataset, without its leading folders. If that fails too, it is an error.

    **Label files.** An image's label file is beside it, or at its path with the last images/
    replaced by labels/. An image without a label file has no objects. Only a test split may have no
    labels at all.

    **Lines.** Each line is a box or a polygon, and a repeated line is a second object. A whole
    number after a box is its `track_id`. If data.yaml has `kpt_shape`, each line is a box followed
    by keypoints.

    **Class names.** They come from `names` in the settings, or from the file that it names.
    Otherwise they come from a classes.txt, labels.txt, `*.names` or `_darknet.labels` file, in the
    dataset's folder or among the labels. A `download:` script is never run.

    **Errors.** A malformed line, an unknown class, and a box that is more than 0.01 outside the
    range 0 to 1 are errors that name the file and the line. A polygon that reaches outside the
    image is clipped.
    """

    never_throws = True

    @storage.listing_once()
    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str | None = None,
        *,
        masks: bool = False,
        flip_pairs: FlipPairs | None = None,
        unpaired: str = "error",
    ) -> None:
        layout = YoloLayout(arguments.path("path", path))
        split_name = splits.select_one(layout.split_entries, split, layout.path)
        self.class_names = layout.class_names
        masks = arguments.boolean("masks", masks)
        num_keypoints, values_per_keypoint = _keypoint_shape(layout)
        parser = YoloLabelParser(len(self.class_names), num_keypoints, values_per_keypoint, masks)

        files = layout.find_files(split_name)
        allow(unpaired, files.problems)
        label_files = list(dict.fromkeys(filter(None, files.labels)))
        if not (label_files or splits.is_test(split_name) or has_labels_folder(files.images[0])):
            raise ValueError(
                f"{layout.path}: {files.images[0]} and its like have no label files, neither "
                "beside them nor under labels/. For images alone, use tfext.Folder."
            )
        if label_files and unpaired != "keep" and (folders := unlabelled_folders(files)):
            warnings.warn(
                f"{layout.path}: no image in {', '.join(folders[:3])} has a label file, so they "
                "count as having no objects. Check the folder's name under labels/. If they are "
                'backgrounds, give unpaired="keep".',
                stacklevel=1,
            )

        root_prefix = os.path.join(layout.root, "")
        names = [image.removeprefix(root_prefix) for image in files.images]
        # The cache key holds all that the table depends on, besides the label files.
        options = (masks, [num_keypoints, values_per_keypoint], len(self.class_names))
        table = cache.of_files(
            f"yolo 3 {options} {cache.digest(names)}",
            label_files,
            lambda: _build_table(names, files.labels, parser),
        )

        if flip_pairs is None:
            flip_pairs = _flip_pairs_in_settings(layout, num_keypoints)
        super().__init__(
            layout.path,
            layout.root,
            table,
            roles={"keypoints": Keypoints(flip_pairs)} if num_keypoints else {},
            files={"image": files.images},
            normalized=True,
        )


def _build_table(
    names: Sequence[str], label_files: Sequence[str | None], parser: YoloLabelParser
) -> cache.Arrays:
    objects_by_image = storage.overlapped(
        lambda file: parser.parse_file(file) if file else [], label_files
    )
    objects = [annotation for group in objects_by_image for annotation in group]
    unknown_sizes = [(0, 0)] * len(names)
    table = object_table.image_columns(names, unknown_sizes, objects_by_image)
    table |= object_table.object_columns(objects, keypoint_names={}, masks=parser.masks)
    if parser.num_keypoints:  # A split with no objects has the field too.
        table.setdefault("keypoints", np.zeros([0, parser.num_keypoints, 3], np.float32))
    return table


def _keypoint_shape(layout: YoloLayout) -> tuple[int, int]:
    """Returns how many keypoints an object has, which may be 0, and how many values each has."""
    shape = _int_list_setting(layout, "kpt_shape") or [0, 3]
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise ValueError(f"{layout.settings_file}: kpt_shape must be [points, 2] or [points, 3].")
    return shape[0], shape[1]


def _flip_pairs_in_settings(layout: YoloLayout, num_keypoints: int) -> FlipPairs | None:
    """Returns the pairs that `flip_idx` swaps, or None if they are not known."""
    partners = _int_list_setting(layout, "flip_idx")
    if not partners or not num_keypoints:
        return () if num_keypoints == 1 else None
    is_permutation = sorted(partners) == list(range(num_keypoints))
    if not is_permutation or any(
        partners[partner] != index for index, partner in enumerate(partners)
    ):
        raise ValueError(
            f"{layout.settings_file}: flip_idx must swap pairs of its {num_keypoints} points."
        )
    return tuple((index, partner) for index, partner in enumerate(partners) if index < partner)


def _int_list_setting(layout: YoloLayout, key: str) -> list[int]:
    """Returns a setting that is a list of whole numbers, or an empty list if it is absent."""
    texts = layout.settings.get(key) or []
    if isinstance(texts, list) and all(
        isinstance(text, str) and text.isdecimal() for text in texts
    ):
        return [int(text) for text in texts]
    raise ValueError(f"{layout.settings_file}: {key} must be a list of whole numbers.")
