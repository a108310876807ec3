"""Finds the fields of a dataset's splits, and reads their examples with each image file decoded."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext.common import progress
from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.fields import Example
from tfext.engine.pipeline import Steps
from tfext.engine.roles import DEFAULTS, Image, ImageList, Mask, Masks, Role
from tfext.loader.load import load
from tfext.ops.decode import Decode
from tfext.sources.source import Source
from tfext.sources.tfds_manifest import FieldSpec

_PNG_DTYPES = (tf.uint8, tf.uint16)
_PNG_CHANNELS = (1, 3, 4)


class ImageFormat(NamedTuple):
    """What the files of one field decode to. `channels` is None if that varies."""

    dtype: tf.DType
    channels: int | None


def describe_fields(source: Source) -> dict[str, FieldSpec]:
    """Returns each field of a source by its key, such as "objects/bbox"."""
    roles = {**DEFAULTS, **source.roles}
    for key, role in roles.items():
        if isinstance(role, ImageList):
            raise ValueError(
                f'{source!r}: "{key}" is a list of images, which cannot be built into a TFDS '
                "dataset. Load the source as it is, or copy it with `tfext preprocess`."
            )
    stored = _load(source, None).element_spec
    decoded = dict(fields.flatten(_load(source, "decode").element_spec))
    specs = {}
    for path, spec in _leaves(stored, ()):
        key = "/".join(path)
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec) or spec.shape.rank is None:
            raise TypeError(f'{source!r}: "{key}" is {spec}, but TFDS needs a tensor of one rank.')
        specs[key] = _describe_field(path, spec, decoded[key], roles.get(key))
    return specs


def merge_fields(specs_by_split: Mapping[str, Mapping[str, FieldSpec]]) -> dict[str, FieldSpec]:
    """Returns fields that can hold those of every split, since TFDS has one set for them all."""
    merged: dict[str, FieldSpec] = {}
    first_split: dict[str, str] = {}
    for split, specs in specs_by_split.items():
        for key, spec in specs.items():
            earlier = merged.setdefault(key, spec)
            first_split.setdefault(key, split)
            if _layout(earlier) != _layout(spec):
                raise ValueError(
                    f'"{key}" is {earlier} in the split "{first_split[key]}", but {spec} in '
                    f'"{split}". TFDS needs one type for both. Convert one, or build them apart.'
                )
            merged[key] = earlier._replace(
                dtype=_common_dtype(earlier.dtype, spec.dtype),
                shape=earlier.shape.most_specific_compatible_shape(spec.shape),
            )
    return merged


def find_image_formats(
    splits: Mapping[str, Source], specs_by_split: Mapping[str, Mapping[str, FieldSpec]]
) -> dict[str, ImageFormat]:
    """Returns the format of each field of image files.

    A mask decodes to int32, which TFDS has no images of. So every mask is read once, to find
    whether 8 bits are enough, and how many channels there are.
    """
    formats: dict[str, ImageFormat] = {}
    for split, source in splits.items():
        keys = [key for key, spec in specs_by_split[split].items() if spec.storage == "files"]
        for key, found in _formats_in(source, split, keys):
            earlier = formats.get(key, found)
            channels = found.channels if found.channels == earlier.channels else None
            formats[key] = ImageFormat(_common_dtype(earlier.dtype, found.dtype), channels)
    return formats


def read_examples(source: Source, specs: Mapping[str, FieldSpec]) -> Dataset:
    """Returns a source's examples, flat and in order. A bad record raises an error that names it.

    A field of image files is decoded as `tfext.load` decodes it, and the files are under
    `file_key(key)`.
    """
    file_keys = [key for key, spec in specs.items() if spec.storage == "files"]

    def flatten_and_keep_files(example: Example) -> Example:
        flat = dict(fields.flatten(example))
        return flat | {file_key(key): flat[key] for key in file_keys}

    if not file_keys:
        return _load(source, flatten_and_keep_files)
    return _load(source, [flatten_and_keep_files, Decode()])


def file_key(key: str) -> str:
    """Returns the key under which `read_examples` gives the files of the field `key`."""
    return f"{key} (file)"


def _load(source: Source, preprocess: Steps | None) -> Dataset:
    dataset = load(source, preprocess=preprocess, epochs=1)
    assert not isinstance(dataset, dict)
    return dataset


def _leaves(tree: Example, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], tf.TypeSpec]]:
    for name, node in tree.items():
        if isinstance(node, Mapping):
            yield from _leaves(dict(node), (*path, name))
        else:
            yield (*path, name), node


def _describe_field(
    path: tuple[str, ...], stored: tf.TypeSpec, decoded: tf.TypeSpec, role: Role | None
) -> FieldSpec:
    if isinstance(stored, tf.RaggedTensorSpec):
        return FieldSpec(path, stored.dtype, stored.shape, ragged_rank=stored.ragged_rank)
    if decoded.shape.rank != stored.shape.rank:  # `decode` took it for one file, or for several.
        has_many = stored.shape.rank == 1 and (decoded.shape.rank == 4 or isinstance(role, Masks))
        shape = stored.shape if has_many else tf.TensorShape([])
        return FieldSpec(path, tf.string, shape, storage="files")
    if _fits_png(stored, role):
        return FieldSpec(path, stored.dtype, stored.shape, storage="png")
    return FieldSpec(path, stored.dtype, stored.shape)


def _fits_png(spec: tf.TensorSpec, role: Role | None) -> bool:
    """Returns whether a field is an array of pixels that a PNG, or one for each frame, can hold."""
    if not isinstance(role, Image | Mask) or isinstance(role, Masks):
        return False
    has_channels = spec.shape.rank in (3, 4) and spec.shape[-1] in _PNG_CHANNELS
    return spec.dtype in _PNG_DTYPES and (has_channels or spec.shape.rank == 2)


def _layout(spec: FieldSpec) -> tuple[object, ...]:
    """Returns what has to be the same in every split."""
    # A PNG's depth and channels cannot be undone by a cast.
    pixel_format = (spec.dtype, spec.shape[2:][-1:]) if spec.storage == "png" else None
    return spec.storage, spec.shape.rank, spec.ragged_rank, spec.dtype == tf.string, pixel_format


def _common_dtype(first: tf.DType, second: tf.DType) -> tf.DType:
    if first == second:
        return first
    return tf.as_dtype(np.promote_types(first.as_numpy_dtype, second.as_numpy_dtype))


def _formats_in(
    source: Source, split: str, keys: Collection[str]
) -> Iterator[tuple[str, ImageFormat]]:
    """Yields the formats that each of these fields has in one split."""
    roles = {**DEFAULTS, **source.roles}
    image_keys = [key for key in keys if isinstance(roles.get(key), Image)]
    mask_keys = [key for key in keys if key not in image_keys]
    for key in image_keys:
        yield key, ImageFormat(tf.uint8, 3)
    if not mask_keys:
        return

    def keep_masks(example: Example) -> Example:
        return {key: fields.get(example, key) for key in mask_keys}

    masks = _load(source, [keep_masks, Decode()]).as_numpy_iterator()
    for example in progress.track(masks, "masks", len(source), split):
        for key, mask in example.items():
            needs_16_bits = mask.dtype == np.uint16 or mask.max() > tf.uint8.max
            channels = 1 if isinstance(roles.get(key), Masks) else mask.shape[-1]
            yield key, ImageFormat(tf.uint16 if needs_16_bits else tf.uint8, channels)
