"""`Description`: what a stored copy of a source must keep beside its records."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext.engine.roles import Role
from tfext.sources import stored_roles
from tfext.sources.facts import SupervisedKeys
from tfext.sources.source import IndexMap, Source


@dataclasses.dataclass(frozen=True)
class Description:
    """The roles, the class names, and those facts of a source that also hold for a copy of it.

        text = json.dumps(Description.of(source).to_json())
        Description.from_json(json.loads(text)).apply_to(copy)

    Each attribute is the one of that name in `Source` or `Facts`. `category_ids` is `Coco`'s, and
    is None for a source without them.
    """

    roles: Mapping[str, Role]
    class_names: Sequence[str]
    category_ids: Sequence[int] | None
    supervised_keys: SupervisedKeys | None
    labels: Sequence[str]
    panoptic: Mapping[str, object]
    encoded_images: Mapping[str, tf.TensorSpec] | None

    @classmethod
    def of(cls, source: Source) -> Self:
        """Returns the description of a source."""
        facts = source.facts
        return cls(
            roles=source.roles,
            class_names=source.class_names,
            category_ids=_find_category_ids(source),
            supervised_keys=facts.supervised_keys,
            labels=facts.labels,
            panoptic=facts.panoptic,
            encoded_images=facts.encoded_images,
        )

    def apply_to(self, source: Source) -> None:
        """Sets these attributes and facts on the source that reads the copy."""
        source.roles = self.roles
        source.class_names = self.class_names
        if self.category_ids is not None:
            source.category_ids = self.category_ids  # type: ignore[attr-defined]
        source.facts = source.facts.replace(
            supervised_keys=self.supervised_keys,
            labels=self.labels,
            panoptic=self.panoptic,
            encoded_images=self.encoded_images,
        )

    def to_json(self) -> dict[str, object]:
        """Returns values for `json.dumps`. Raises TypeError for what cannot be stored."""
        images = None
        if self.encoded_images is not None:
            images = {key: _spec_to_json(spec) for key, spec in self.encoded_images.items()}
        return {
            "roles": {key: stored_roles.to_json(role) for key, role in self.roles.items()},
            "class_names": list(self.class_names),
            "category_ids": self.category_ids,
            "facts": {
                "supervised_keys": _fact_to_json("supervised_keys", self.supervised_keys),
                "labels": list(self.labels),
                "panoptic": _fact_to_json("panoptic", self.panoptic),
                "encoded_images": images,
            },
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Reads what `to_json` gave. Raises KeyError, TypeError or ValueError if it is damaged."""
        facts = content["facts"]
        supervised_keys = facts["supervised_keys"]
        images = facts.get("encoded_images")
        if images is not None:
            images = {key: tf.TensorSpec(**spec) for key, spec in images.items()}
        return cls(
            roles={key: stored_roles.from_json(role) for key, role in content["roles"].items()},
            class_names=content["class_names"],
            category_ids=content.get("category_ids"),
            supervised_keys=None if supervised_keys is None else tuple(supervised_keys),
            labels=tuple(facts["labels"]),
            panoptic=facts["panoptic"],
            encoded_images=images,
        )


def _find_category_ids(source: Source) -> list[int] | None:
    """A slice of a `Coco` source has the same labels, but not the attribute."""
    while not hasattr(source, "category_ids") and isinstance(source, IndexMap):
        source = source.source
    category_ids = getattr(source, "category_ids", None)
    return None if category_ids is None else list(map(int, category_ids))


def _fact_to_json(name: str, value: object) -> object:
    """Returns a fact with lists for its sets and arrays, and Python's numbers for NumPy's."""
    if isinstance(value, np.ndarray | np.generic | tf.Tensor):
        value = np.asarray(value).tolist()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return {key: _fact_to_json(name, item) for key, item in value.items()}
    if isinstance(value, Set):
        value = sorted(value)
    if isinstance(value, list | tuple | range):
        return [_fact_to_json(name, item) for item in value]
    raise TypeError(
        f'The fact "{name}" cannot be stored: it holds a value of the type {type(value).__name__}. '
        "Use numbers, strings, or lists of those."
    )


def _spec_to_json(spec: tf.TensorSpec) -> dict[str, object]:
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    return {"shape": shape, "dtype": spec.dtype.name}
