"""Groups neighbouring image ops, and renders each field of a group in one pass."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.kernels.render import Channelwise, Tone, apply_tone, render, runs_in_c
from tfext.kernels.view import Filter, View
from tfext.ops import faults
from tfext.ops.alignment import check_nothing_is_left_behind
from tfext.ops.base import Context, Example, FieldOp, MissingKey, Op, keys_present, path_name
from tfext.ops.codecs import EncodedImage
from tfext.ops.decode import Decode
from tfext.ops.geometry import GeometricOp, PadTo
from tfext.ops.values import ToneOp


def fuse(steps: Iterable[Callable[..., Any]]) -> list[Any]:
    """The same steps, with each run of image ops that can share a pass as one `Pass`."""
    stages: list[Any] = []
    for whole in steps:
        for step in whole._steps() if isinstance(whole, Op) else [whole]:
            if not isinstance(step, Decode | GeometricOp | ToneOp):
                stages.append(step)
            elif stages and isinstance(stages[-1], Pass) and stages[-1].takes(step):
                stages[-1] = Pass((*stages[-1].ops, step))
            else:
                stages.append(Pass((step,)))
    return stages


@dataclasses.dataclass(frozen=True)
class Pass(Op):
    """A decode, geometric ops and a value op, in that order. Any of them may be absent."""

    ops: tuple[FieldOp, ...]

    def __str__(self) -> str:
        return "|".join(map(str, self.ops))

    def takes(self, op: FieldOp) -> bool:
        aim = op._aim()
        if isinstance(op, Decode) or self._tone or aim != self.ops[0]._aim():
            return False
        if aim and aim[0] != aim[1]:
            return False
        if isinstance(op, GeometricOp) and op._filter():
            return not (self._filter or self._pad)
        return not (isinstance(op, PadTo) and self._pad)

    def apply(self, example: Example, context: Context) -> Example:
        targets = self._targets(example, context)
        fills = context._roles.fills()
        aimed = self.ops[0]._aim() is not None
        images = [key for key, out in targets.items() if key not in fills and out not in fills]
        if self._decode and not aimed:  # Other pictures that the reader knows of, as stored.
            others = [key for key in faults.provenance().pictures or () if key in example]
            targets |= {key: key for key in others}

        fields = {key: example[key] for key in targets}
        if self._decode:
            fields = {k: self._decode._open(k, v, k in images) for k, v in fields.items()}
        moved = {k: v for k, v in fields.items() if aimed or k in context._roles.present(example)}
        view = self._view(moved, example, context) if self._geometry else None

        result = dict(example)
        for key, field in fields.items():
            tone = self._checked_tone(key, field) if key in images or aimed else None
            if key not in moved or view is None:
                field = _without_geometry(field, tone, context._native)
            elif key in images:
                fill = self._pad.pad_value if self._pad else 0
                field = _render_image(field, view, fill, tone, context._native)
            else:
                fill = fills[key if key in fills else targets[key]]
                field = self._render_mask(key, field, view, fill, tone, context._native)
            result[targets[key]] = field
        return result

    def _path(self, native: bool) -> str:
        if not self._geometry and not self._tone:
            return "TensorFlow's decoder"
        notes = [path_name(runs_in_c(self._filter, native))]
        if len(self.ops) > 1:
            notes.insert(0, "fused into one pass")
        if self._decode and self._geometry:
            notes.append("a JPEG is decoded only where the crop falls")
        return "; ".join(notes)

    @property
    def _decode(self) -> Decode | None:
        return self.ops[0] if isinstance(self.ops[0], Decode) else None

    @property
    def _geometry(self) -> list[GeometricOp]:
        return [op for op in self.ops if isinstance(op, GeometricOp)]

    @property
    def _filter(self) -> Filter | None:
        return next(filter(None, (op._filter() for op in self._geometry)), None)

    @property
    def _pad(self) -> PadTo | None:
        return next((op for op in self.ops if isinstance(op, PadTo)), None)

    @property
    def _tone(self) -> ToneOp | None:
        return self.ops[-1] if isinstance(self.ops[-1], ToneOp) else None

    def _targets(self, example: Example, context: Context) -> dict[str, str]:
        """Each key that is read, and the key that its result is written to."""
        first, roles = self.ops[0], context._roles
        if aim := first._aim():
            first.read(example, aim[0])
            return dict([aim])
        present = roles.present(example)
        if self._tone and not set(present) & set(roles.image_keys()):
            first, present = self._tone, []
        if not present and not (first is self._decode and faults.provenance().pictures):
            raise MissingKey(
                f"{first}: there is no {' or '.join(roles.image_keys()) or 'image'}. "
                f"{keys_present(example)} Name yours with key=, images= or masks=."
            )
        return {key: key for key in present}

    def _view(self, fields: dict[str, Any], example: Example, context: Context) -> View:
        """Draws the one view that all `fields` share."""
        first = self._geometry[0]
        sizes = {key: _size(first, key, field, context) for key, field in fields.items()}
        if not sizes:
            raise MissingKey(f"{first}: there is no image or mask. {keys_present(example)}")
        (key, size), *others = sizes.items()
        view = View.whole(size)
        start = view.window_start
        for other, other_size in others:
            start = faults.require(
                tf.reduce_all(tf.equal(size, other_size)),
                start,
                *(f'{first}: "{key}" is ', size, f', but "{other}" is ', other_size),
                ". Images and masks must be the same size.",
            )
        if first._aim() is None:
            start = check_nothing_is_left_behind(first, example, size, start, context)
        view = view.replace(window_start=start)
        for op in self._geometry:
            view = op._move(view, key, context)
        return view

    def _checked_tone(self, key: str, field: Any) -> Tone | None:
        if self._tone is None:
            return None
        tone = self._tone._tone()
        if isinstance(field, tf.Tensor) and field.dtype == tf.string:
            raise ValueError(f'{self._tone}: "{key}" is still encoded. Put decode before it.')
        wanted, channels = tone.table().shape[1], field.shape[-1] if field.shape.rank else None
        if wanted > 1 and channels not in (wanted, None):
            raise ValueError(f'{self._tone}: "{key}" has {channels} channels, not {wanted}.')
        return tone

    def _render_mask(
        self, key: str, mask: tf.Tensor, view: View, fill: float, tone: Tone | None, native: bool
    ) -> tf.Tensor:
        if not self._pad:
            fill = 0
        elif not _fits(fill, mask.dtype):
            raise ValueError(
                f'{self._pad}: "{key}" is {mask.dtype.name}, which cannot hold its fill {fill}. '
                "Give it another with masks=."
            )
        view = view.replace(filter=view.filter and view.filter.for_masks())
        if mask.shape.rank == 2:
            return render(mask[..., None], view, fill, tone, native)[..., 0]
        return render(mask, view, fill, tone, native)


def _size(op: Op, key: str, field: Any, context: Context) -> tf.Tensor:
    if isinstance(field, EncodedImage):
        return field.size
    if field.dtype == tf.string:
        raise ValueError(f'{op}: "{key}" is still encoded. Put decode before it.')
    rank = field.shape.rank
    if rank != 3 and not (rank == 2 and key in context._roles.fills()):
        raise ValueError(
            f'{op}: "{key}" has shape {field.shape}, not (height, width, channels). '
            "Geometric ops come after decode and before batch."
        )
    known = field.shape[:2]
    return tf.constant(known.as_list()) if known.is_fully_defined() else tf.shape(field)[:2]


def _without_geometry(field: Any, tone: Tone | None, native: bool) -> tf.Tensor:
    if isinstance(field, EncodedImage):
        field = field.upright(native)
    return apply_tone(field, tone, native) if tone else field


def _render_image(
    image: Any, view: View, fill: Channelwise, tone: Tone | None, native: bool
) -> tf.Tensor:
    if isinstance(image, EncodedImage):
        image, view = image.pixels_for(view, exactly=runs_in_c(view.filter, native))
    if tone is None and not _fits(fill, image.dtype):
        tone = Tone()  # A fill such as 127.5 makes an integer image float32.
    return render(image, view, fill, tone, native)


def _fits(value: Channelwise, dtype: tf.DType) -> bool:
    if dtype.is_floating:
        return True
    low, high = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    return all(
        low <= each <= high and each == math.floor(each) for each in np.ravel(value).tolist()
    )
