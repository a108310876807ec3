"""What a `SourceBuilder` stores of its sources, so that `tfext.load` gives their examples back.

TFDS's features cannot say everything. They have no roles, their class names must be distinct, their
labels are int64, and all splits share them. A `Manifest` has the rest. It lies under "tfext" in
the dataset's metadata, which TFDS itself ignores.
"""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.objects import Boxes
from tfext.engine.roles import Role
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.sources.description import Description

KEY = "tfext"
_VERSION = 1

# "files": the source has image files. "png": it has pixels, which are stored as PNG files.
Storage = Literal["values", "files", "png"]


class FieldSpec(NamedTuple):
    """A field as its source gives it, and how it is stored.

    Attributes:
      path: Its keys in nested dicts, such as ("objects", "bbox").
      ragged_rank: 0 for a dense tensor.
    """

    path: tuple[str, ...]
    dtype: tf.DType
    shape: tf.TensorShape
    ragged_rank: int = 0
    storage: Storage = "values"

    def __str__(self) -> str:
        kind = "image files" if self.storage == "files" else self.dtype.name
        return f"{'ragged ' * bool(self.ragged_rank)}{kind} of shape {self.shape}"


class Manifest(NamedTuple):
    """Describes one split, or all splits as one. The keys of `fields` are flat."""

    description: Description
    fields: Mapping[str, FieldSpec]

    def restore(self, example: Example, checks: Checks) -> Example:
        """Turns an example as TFDS parses it, with no image decoded, into the source's example."""
        stored = dict(fields.flatten(example))
        restored = {
            key: _restore_field(key, stored[key], spec, checks) for key, spec in self.fields.items()
        }
        return nest(restored, self.fields)

    def to_json(self) -> dict[str, object]:
        """Returns values for `json.dumps`."""
        specs = [
            spec._asdict() | {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
            for spec in self.fields.values()
        ]
        return {**self.description.to_json(), "fields": specs}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Reads what `to_json` gave."""
        specs = {
            "/".join(spec["path"]): FieldSpec(
                tuple(spec["path"]),
                tf.as_dtype(spec["dtype"]),
                tf.TensorShape(spec["shape"]),
                spec["ragged_rank"],
                spec["storage"],
            )
            for spec in content["fields"]
        }
        return cls(Description.from_json(content), specs)


def to_metadata(whole: Manifest, by_split: Mapping[str, Manifest]) -> dict[str, object]:
    """Returns a dataset's metadata. A split is listed only if it differs from the whole."""
    whole_json = whole.to_json()
    split_jsons = {split: manifest.to_json() for split, manifest in by_split.items()}
    others = {split: content for split, content in split_jsons.items() if content != whole_json}
    return {KEY: {"version": _VERSION, "whole": whole_json, "splits": others}}


def from_metadata(metadata: Mapping[str, Any], splits: Collection[str], folder: str) -> Manifest:
    """Returns the manifest for the records of these splits, from metadata that has `KEY`."""
    try:
        content = metadata[KEY]
        if content["version"] != _VERSION:
            raise ValueError(f"its version is {content['version']}, so upgrade tfext")
        found = [content["splits"].get(split, content["whole"]) for split in splits]
        are_alike = bool(found) and found.count(found[0]) == len(found)
        return Manifest.from_json(found[0] if are_alike else content["whole"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder}: its metadata.json cannot be read: {error}.") from None


def merge_descriptions(by_split: Mapping[str, Description]) -> Description:
    """Returns a description of all splits as one. Raises ValueError if they disagree."""
    first = next(iter(by_split.values()))
    roles: dict[str, Role] = {}
    encoded_images: dict[str, tf.TensorSpec] = {}
    for split, description in by_split.items():
        encoded_images = {**(description.encoded_images or {}), **encoded_images}
        for key, role in description.roles.items():
            earlier = roles.get(key, role)
            if _meaning(earlier) != _meaning(role):
                raise ValueError(
                    f'"{key}" is {role} in the split "{split}", but {earlier} in another. TFDS '
                    "needs one meaning for both. Convert one, or build them apart."
                )
            roles[key] = earlier.overriding(role)
    labels = [key for description in by_split.values() for key in description.labels]
    return dataclasses.replace(
        first,
        roles=roles,
        class_names=_merge_class_names({name: one.class_names for name, one in by_split.items()}),
        labels=tuple(dict.fromkeys(labels)),
        encoded_images=encoded_images or first.encoded_images,
    )


def nest(values: Mapping[str, object], specs: Mapping[str, FieldSpec]) -> Example:
    """Returns values that have flat keys in the nested dicts that their specs name."""
    nested: Example = {}
    for key, value in values.items():
        *outer_names, name = specs[key].path
        parent = nested
        for outer_name in outer_names:
            parent = parent.setdefault(outer_name, {})
        parent[name] = value
    return nested


def _meaning(role: Role) -> tuple[object, ...]:
    """Returns the part of a role that decides a field's TFDS feature."""
    return (role.format, role.normalized) if isinstance(role, Boxes) else (type(role),)


def _merge_class_names(names_by_split: Mapping[str, Sequence[str]]) -> list[str]:
    """A split may leave a label unnamed, but no two splits may give it different names."""
    merged = []
    for label, names in enumerate(itertools.zip_longest(*names_by_split.values())):
        split_by_name = {name: split for split, name in zip(names_by_split, names) if name}
        if len(split_by_name) > 1:
            meanings = " and ".join(f'"{name}" in {split}' for name, split in split_by_name.items())
            raise ValueError(
                f"The label {label} is {meanings}, but TFDS has one list of classes. Give every "
                "split's source the same classes."
            )
        merged.append(next(iter(split_by_name), ""))
    return merged


def _restore_field(key: str, stored: Field, spec: FieldSpec, checks: Checks) -> Field:
    if spec.storage == "png":
        stored = _decode_png(key, stored, spec, checks)
    elif isinstance(stored, tf.RaggedTensor) and spec.ragged_rank < stored.ragged_rank:
        stored = _with_ragged_rank(stored, spec.ragged_rank)
    field = tf.cast(stored, spec.dtype)
    if isinstance(field, tf.RaggedTensor):
        return field
    return checks.unless_failed(lambda _: tf.ensure_shape(field, spec.shape))


def _decode_png(key: str, files: tf.Tensor, spec: FieldSpec, checks: Checks) -> tf.Tensor:
    has_channels = spec.shape.rank > 2
    channels = spec.shape[-1] if has_channels else 1
    decoding = Decoding(MAX_PIXELS, channels, spec.dtype)
    pixels = LazyImage(ImageFile.open(files, decoding, f'"{key}"', checks)).render(checks)
    return pixels if has_channels else pixels[..., 0]


def _with_ragged_rank(strings: tf.RaggedTensor, ragged_rank: int) -> Field:
    """Makes the inner axes dense again. TFDS stores an array of strings as nested lists."""
    if not ragged_rank:
        return strings.to_tensor()
    return strings.with_values(_with_ragged_rank(strings.values, ragged_rank - 1))
