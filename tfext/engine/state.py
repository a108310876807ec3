"""What is known of an example's fields while a pipeline is traced."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from tfext.engine.roles import Declaration, Role


@dataclasses.dataclass(frozen=True)
class TraceState:
    source_roles: Mapping[str, Role] = dataclasses.field(default_factory=dict)
    declaration: Declaration = dataclasses.field(default_factory=Declaration)
    added_roles: Mapping[str, Role] = dataclasses.field(default_factory=dict)  # By ops, as they go.
    # The fields that the source leaves encoded, and what each decodes to. None if it cannot tell.
    encoded_images: Mapping[str, tf.TensorSpec] | None = None
    given: frozenset[str] = frozenset()  # The keys of the input, as against those that ops made.
    moved: frozenset[str] = frozenset()  # Those that a geometric op has been at.
    spans: Mapping[str, float] = dataclasses.field(default_factory=dict)  # Of images' values.
    object_fills: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # By `pad_objects`.
    min_visible: float = 0  # Of a box, by the op of that name.
    # An image that is known not to be empty, and its size.
    measured: tuple[tf.Tensor, tf.Tensor] | None = None
    later: tuple[Any, ...] = ()  # The steps after this one.

    @property
    def roles(self) -> dict[str, Role]:
        return self.declaration.over(self.source_roles) | dict(self.added_roles)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_spans(self, spans: Mapping[str, float]) -> Self:
        return self.replace(spans={**self.spans, **spans})

    def with_roles(self, roles: Mapping[str, Role]) -> Self:
        return self.replace(added_roles={**self.added_roles, **roles})
