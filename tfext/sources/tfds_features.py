"""What the features of a TFDS dataset say: how each is stored, its role, and its class names."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext.engine import fields
from tfext.engine.objects import Boxes
from tfext.engine.panoptic_ids import PANOPTIC, PREV_PANOPTIC
from tfext.engine.roles import DEFAULTS, Image, Mask, Role
from tfext.sources.image_formats import is_label_map_key

Feature: TypeAlias = tfds.features.FeatureConnector


def top_level(info: tfds.core.DatasetInfo) -> dict[str, Feature]:
    """Returns a dataset's features by key, or none if its examples are not dicts."""
    if not isinstance(info.features, tfds.features.FeaturesDict):
        return {}
    return {key: _without_datasets(feature) for key, feature in info.features.items()}


def spec_of(feature: Feature) -> tf.TensorSpec:
    """Returns the shape and dtype of a feature, or of TFDS's description of how one is stored."""
    return tf.TensorSpec(feature.shape, feature.tf_dtype)


def is_image_file(feature: Feature) -> bool:
    """Returns whether a feature is stored as one image file that tfext can decode."""
    is_image = type(feature) in (tfds.features.Image, tfds.features.LabeledImage)
    return is_image and feature.np_dtype in (np.uint8, np.uint16) and len(feature.shape) == 3


def with_files_as_strings(feature: Feature) -> Feature:
    """Returns a feature that is stored alike, but leaves each image in it undecoded."""
    if isinstance(feature, tfds.features.Image):
        return tfds.features.Text()
    if isinstance(feature, tfds.features.Sequence):
        return tfds.features.Sequence(with_files_as_strings(feature.feature), _length_of(feature))
    if isinstance(feature, tfds.features.FeaturesDict):
        return tfds.features.FeaturesDict(
            {key: with_files_as_strings(member) for key, member in feature.items()}
        )
    return feature


def is_fixed(feature: Feature) -> bool:
    """Returns whether a feature has a fixed shape and is stored as it is, in every record."""
    plain_types = (
        tfds.features.ClassLabel,
        tfds.features.Text,
        tfds.features.Scalar,
        tfds.features.Tensor,
    )
    if type(feature) not in plain_types or not all(feature.shape):
        return False
    stored = feature.get_serialized_info()
    is_required = stored.default_value is None and not stored.optional
    return is_required and spec_of(stored) == spec_of(feature)


def is_zlib_tensor(feature: Feature) -> bool:
    """Returns whether a feature is a zlib stream with its shape beside it, as STEP's maps are."""
    if type(feature) is not tfds.features.Tensor or feature.to_json_content().encoding != "zlib":
        return False
    return isinstance(feature.get_serialized_info(), dict) and feature.np_dtype != np.uint64


def roles_of(features: Mapping[str, Feature], metadata: Mapping[str, object]) -> dict[str, Role]:
    """Returns the role of each feature that should not have the default role of its key."""
    roles: dict[str, Role] = {}
    for key, feature in features.items():
        if is_image_file(feature):
            is_mask = _is_mask(key, feature) or type(feature) is tfds.features.LabeledImage
            if is_mask and key not in DEFAULTS:
                roles[key] = Mask()
        elif key in DEFAULTS and not _may_hold_pixels(feature):
            roles[key] = Role()  # Such as a text that is called "mask".
        roles |= _video_and_box_roles(key, feature)

    void_label, divisor = metadata.get("void_label"), metadata.get("divisor")
    if isinstance(void_label, int) and isinstance(divisor, int):
        for key in (PANOPTIC, PREV_PANOPTIC):
            if key in features:
                roles[key] = Mask(void_label * divisor)
    return roles


def class_names_by_key(features: Mapping[str, Feature]) -> dict[str, list[str]]:
    """Returns the class names of every label, with the one that is likeliest the target first."""
    labels = _class_labels(features, "")
    return dict(sorted(labels, key=lambda item: not item[0].endswith("label")))


def _class_labels(features: Mapping[str, Feature], prefix: str) -> Iterator[tuple[str, list[str]]]:
    """Yields (key, class names): for "label" first, and for nested features last."""
    # A sequence is described by its item.
    items = {key: getattr(feature, "feature", feature) for key, feature in features.items()}
    for key in sorted(items, key=lambda key: key != "label"):
        if isinstance(items[key], tfds.features.ClassLabel):
            yield prefix + key, items[key].names
    for key, item in items.items():
        if isinstance(item, tfds.features.FeaturesDict):
            yield from _class_labels(dict(item.items()), f"{prefix}{key}/")


def _video_and_box_roles(key: str, feature: Feature) -> dict[str, Role]:
    """Returns the roles of the videos and boxes in a feature, at any depth."""
    if isinstance(feature, tfds.features.Video):
        if key in DEFAULTS:
            return {}
        return {key: Mask() if _is_mask(key, feature) else Image()}
    is_sequence = isinstance(feature, tfds.features.Sequence)
    item = feature.feature if is_sequence else feature
    if isinstance(item, tfds.features.BBoxFeature):
        return {key: _box_role(item)}
    if not isinstance(item, tfds.features.FeaturesDict):
        return {}

    roles: dict[str, Role] = {}
    for name, member in item.items():
        path = f"{key}/{name}"
        if not (is_sequence and isinstance(member, tfds.features.BBoxFeature)):
            roles |= _video_and_box_roles(path, member)
        elif any(isinstance(role, Boxes) for role in roles.values()):
            # In a list of objects, only the first kind of box decides which objects are dropped.
            roles[path] = dataclasses.replace(_box_role(member), linked=[], min_size=0)
        else:
            siblings = [other for other, _ in fields.flatten({key: item.get_tensor_info()})]
            siblings.remove(path)
            roles[path] = dataclasses.replace(_box_role(member), linked=siblings, min_size=1)
    return roles


def _box_role(feature: tfds.features.BBoxFeature) -> Boxes:
    name = getattr(feature.bbox_format, "name", "REL_YXYX").lower()
    is_relative = name.startswith("rel_")
    return Boxes(name.removeprefix("rel_"), is_relative)


def _is_mask(key: str, feature: Feature) -> bool:
    return feature.shape[-1] == 1 and is_label_map_key(key)


def _may_hold_pixels(feature: Feature) -> bool:
    """Returns whether a feature is an array of two or more axes, or bytes that may be a file."""
    shape = feature.shape
    if type(feature) is tfds.features.Tensor and shape == () and feature.tf_dtype == tf.string:
        return True
    return isinstance(shape, tuple) and len(shape) >= 2


def _length_of(sequence: tfds.features.Sequence) -> int | None:
    return tf.nest.flatten(sequence.get_tensor_info())[0].shape[0]


def _without_datasets(feature: Feature) -> Feature:
    """Reads a nested dataset as a sequence, which is stored alike and can leave its graph."""
    if isinstance(feature, tfds.features.Dataset):
        return tfds.features.Sequence(_without_datasets(feature.feature))
    if type(feature) is tfds.features.FeaturesDict:
        return tfds.features.FeaturesDict(
            {key: _without_datasets(member) for key, member in feature.items()}
        )
    return feature
