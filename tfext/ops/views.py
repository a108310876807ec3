"""Several augmented views of one image, as SimCLR and DINO train on."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.alignment import check_nothing_is_left_behind, is_removed_unread
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import CompositeOp, Op, as_source
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, stays
from tfext.engine.running import run_steps
from tfext.engine.state import TraceState
from tfext.ops.decode import Decode
from tfext.ops.one_of import as_spec, parse_for_one_example
from tfext.ops.values import NormalizeOp

_MAX_COUNT = 1000


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class Views(CompositeOp):
    """Makes several augmented views of the image, as SimCLR and DINO need.

    It decodes `image` once, and replaces it with one field for each argument. That field holds the
    views stacked along a new first axis, and each view has its own random draws. If a spec makes
    another field, it is stacked too, under the key `NAME_FIELD`.

    Masks and boxes cannot follow several views, so it is an error if the example has any. Remove
    them with `keep` or `drop`.

    Args:
      **views: Each is `name=(count, spec)`: the new field's key, the number of views, and the spec
        that makes one view. The spec must give images of one size.

    Example:
      >>> import tfext
      >>> spec = "views(large=(2, 'inception_crop(64)'), small=(4, 'inception_crop(32)'))"
      >>> batch = next(iter(tfext.load("samples/photos", preprocess=spec, batch_size=8)))
      >>> batch["large"].shape, batch["small"].shape
      (TensorShape([8, 2, 64, 64, 3]), TensorShape([8, 4, 32, 32, 3]))
    """

    views: tuple[tuple[str, tuple[int, str]], ...]

    def __init__(self, /, **views: tuple[int, str]) -> None:
        object.__setattr__(self, "views", views)
        self.__post_init__()

    def check(self) -> None:
        if not self.views:
            raise ValueError('name at least one, as in views(crops=(2, "inception_crop(224)")).')
        for name, view in self.views:
            if not isinstance(view, tuple) or len(view) != 2:
                raise TypeError(f"{name} must be (count, spec), not {arguments.short_repr(view)}.")
            arguments.integer(f"the count of {name}", view[0], 1, _MAX_COUNT)
            arguments.text(f"the spec of {name}", as_spec(view[1]))
        self.parts()

    def parts(self) -> tuple[Op, ...]:
        return tuple(op for ops in self._ops.values() for op in ops)

    def reads(self) -> Collection[str]:
        return ["image"]

    def writes(self) -> Collection[str] | None:
        makes_other_fields = super().writes() != set()
        return None if makes_other_fields else list(self._ops)

    def expand(self) -> tuple[Op, ...]:
        """Moves a value range that ends a spec after the views, where it can wait for the batch."""
        views = dict(self.views)
        normalizations = []
        for name, (count, _) in self.views:
            ops = self._ops[name]
            if _ends_in_its_only_normalization(ops):
                views[name] = count, "|".join(map(str, ops[:-1]))
                normalizations.append(dataclasses.replace(ops[-1], key=name))  # type: ignore[call-arg]
        return (Views(**views), *normalizations) if normalizations else (self,)

    def apply(self, example: Example, context: Context) -> Example:
        image = self.read(Decode(key="image").apply(example, context), "image")
        size = LazyImage(image).size
        if self.may_move("image"):
            self._refuse_fields_left_behind(example, size, context)
        # This is checked once here, so that no view needs a branch for it.
        context.require(tf.reduce_min(size) > 0, f'{self}: "image" is ', size, ", and so empty.")
        views = context.unless_failed(lambda inner: self._make_views(image, inner))
        for name in self._ops:
            context.state = context.state.with_role(name, Image()).forget_values([name])
        return {**fields.without(example, "image"), **views}

    def __str__(self) -> str:
        views = [f"{name}=({n}, {as_source(as_spec(text))})" for name, (n, text) in self.views]
        return f"views({', '.join(views)})"

    @functools.cached_property
    def _ops(self) -> dict[str, list[Op]]:
        return {name: parse_for_one_example(as_spec(text)) for name, (_, text) in self.views}

    def _refuse_fields_left_behind(
        self, example: Example, size: tf.Tensor, context: Context
    ) -> None:
        for key, role in context.roles_in(example).items():
            would_have_to_move = not isinstance(role, Image) and not stays(role)
            if would_have_to_move and not is_removed_unread(key, context.later_steps):
                raise ValueError(
                    f'{self} would leave "{key}" behind. Drop it, or declare it as '
                    "tfext.roles.Role() if it is to stay."
                )
        check_nothing_is_left_behind(self, example, size, context)

    def _make_views(self, image: tf.Tensor, context: Context) -> Example:
        # A view sees nothing of the example but its image.
        info = context.state["image"]
        state = TraceState.at_start().update(
            "image", value_span=info.value_span, is_normalized=info.is_normalized, is_nonempty=True
        )

        def make_view(ops: Sequence[Op], inner: Context, seed: tf.Tensor) -> Example:
            inner.seed, inner.draws = seed, 0
            inner.state, inner.later_steps, inner.will_be_batched = state, (), False
            view = run_steps(ops, {"image": image}, inner)
            if not view["image"].shape[-3:-1].is_fully_defined():
                text = "|".join(map(str, ops))
                raise ValueError(f'{self}: "{text}" must give one size, so that its views stack.')
            return view

        views: Example = {}
        for name, (count, _) in self.views:
            view_seeds = tf.reshape(context.draw_words(2 * count), [count, 2])
            stacked = context.map(functools.partial(make_view, self._ops[name]), view_seeds)
            for key, field in stacked.items():
                views[name if key == "image" else f"{name}_{key}"] = field
        return views


def _ends_in_its_only_normalization(ops: Sequence[Op]) -> bool:
    """Whether the ops all work on the one image, and only the last comes as late as its range."""
    if not ops or any(isinstance(op, FieldOp) and op.has_explicit_key for op in ops):
        return False
    come_earlier = all(isinstance(op, FusingOp) and op.phase < Phase.NORMALIZE for op in ops[:-1])
    return come_earlier and isinstance(ops[-1], NormalizeOp)
