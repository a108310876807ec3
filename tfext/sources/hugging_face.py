"""Recognises Hugging Face's datasets, and finds the images, masks and classes in `features`."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from tfext.engine.roles import DEFAULTS, Image, Mask, Role
from tfext.sources.chats import CHAT_KEYS, arrow_needs_json
from tfext.sources.facts import Facts
from tfext.sources.image_formats import is_label_map_key

# A `datasets.Dataset`, or any other sequence. That library is never imported.
Dataset: TypeAlias = Any

NO_LABEL = -1  # What a ClassLabel of None is read as, by Hugging Face's convention.


class FeatureSummary(NamedTuple):
    """What a source needs to know of a dataset's features.

    Attributes:
      roles: The roles of the images and masks whose keys have no default role.
      class_names: The names of the main label, which is "label" or else the first ClassLabel.
      names_by_key: The class names of every ClassLabel feature.
      float32_keys: The keys of the features that are float32, which Python floats do not show.
      label_keys: The keys whose values `class_names` names.
      supervised_keys: The key of the first image, and that of the main label or the first mask.
    """

    roles: dict[str, Role]
    class_names: list[str]
    names_by_key: dict[str, list[str]]
    float32_keys: list[str]
    label_keys: Sequence[str]
    supervised_keys: tuple[str, str]


class _LeafFeature(NamedTuple):
    type_name: str  # Such as "Image" or "ClassLabel".
    class_names: list[str]
    dtype: str = ""


def is_dataset_dict(value: object) -> TypeGuard[Mapping[str, Sequence[object]]]:
    """Returns whether a value maps splits to Hugging Face datasets, as a `DatasetDict` does."""
    if not isinstance(value, Mapping) or not value:
        return False
    return all(hasattr(item, "features") and isinstance(item, Sized) for item in value.values())


def features_of(items: Dataset) -> Mapping[str, object]:
    """Returns a dataset's features in their JSON form, and none for any other object."""
    features: object = getattr(items, "features", None)
    return features.to_dict() if hasattr(features, "to_dict") else {}


def keys_of_json_chats(items: Dataset) -> list[str]:
    """Returns a dataset's columns of chats whose turns are not all plain and alike."""
    if not _gives_stored_values(items):
        return []
    keys = [key for key in CHAT_KEYS if key in items.features]
    return [key for key in keys if arrow_needs_json([items.data.column(key)])]


def keys_with_nulls(items: Dataset, keys: Collection[str]) -> list[str]:
    """Returns those of these columns that are None in some row of a dataset's table."""
    if not _gives_stored_values(items):
        return []
    return [key for key in keys if key in items.features and items.data.column(key).null_count]


def without_decoding(items: Dataset, keys: Collection[str]) -> Dataset:
    """Returns the same items, but a dataset gives the images in these columns as {bytes, path}."""
    if not keys or not _gives_stored_values(items):
        return items
    return _UndecodedDataset(items, list(keys))


class _UndecodedDataset:
    """`cast_column` would rewrite a column of lists, so those are read through Arrow instead."""

    def __init__(self, dataset: Dataset, keys: list[str]) -> None:
        self._images = dataset.select_columns(keys).with_format("arrow")
        has_others = len(dataset.column_names) > len(keys)
        self._others = dataset.remove_columns(keys) if has_others else None

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> dict[str, object]:
        others = {} if self._others is None else self._others[index]
        return {**others, **self._images[index].to_pylist()[0]}


def _gives_stored_values(items: Dataset) -> bool:
    """Whether it is a Hugging Face dataset, with no transform or format of the user's."""
    is_dataset = hasattr(items, "select_columns") and isinstance(getattr(items, "format", 0), dict)
    return is_dataset and items.format["type"] is None


def summarize_features(features: Mapping[str, object]) -> FeatureSummary:
    """Takes features in the JSON form of `Features.to_dict()`. Empty ones give the defaults."""
    leaves = dict(_flatten_features(features, ""))
    roles: dict[str, Role] = {
        key: Mask() if is_label_map_key(key) else Image()
        for key, leaf in leaves.items()
        if leaf.type_name == "Image" and key in features  # Nested images are left alone.
    }
    names_by_key = {
        key: leaf.class_names for key, leaf in leaves.items() if leaf.type_name == "ClassLabel"
    }

    image_key = next((key for key, role in roles.items() if isinstance(role, Image)), "image")
    target_key = "label" if "label" in names_by_key else next(iter(names_by_key), None)
    label_keys: Sequence[str]
    if target_key:
        class_names = names_by_key[target_key]
        label_keys = tuple(key for key, names in names_by_key.items() if names == class_names)
    else:
        class_names = []
        label_keys = Facts().labels
        target_key = next((key for key, role in roles.items() if isinstance(role, Mask)), "label")
    return FeatureSummary(
        roles={key: role for key, role in roles.items() if key not in DEFAULTS},
        class_names=class_names,
        names_by_key=names_by_key,
        float32_keys=[key for key, leaf in leaves.items() if leaf.dtype == "float32"],
        label_keys=label_keys,
        supervised_keys=(image_key, target_key),
    )


def _flatten_features(node: object, key: str) -> Iterator[tuple[str, _LeafFeature]]:
    """Yields the features within lists and dicts, under keys such as "objects/category"."""
    if isinstance(node, list):
        for item in node:
            yield from _flatten_features(item, key)
    elif not isinstance(node, dict):
        return
    elif isinstance(node.get("_type"), str):
        if "feature" in node:  # A Sequence or a List.
            yield from _flatten_features(node["feature"], key)
        else:
            yield key, _LeafFeature(node["_type"], node.get("names", []), node.get("dtype", ""))
    elif isinstance(node.get("names"), list):  # A ClassLabel that does not state its type.
        yield key, _LeafFeature("ClassLabel", node["names"])
    else:
        for name, child in node.items():
            yield from _flatten_features(child, f"{key}/{name}".lstrip("/"))
