"""Runs of consecutive frames of another source."""

import itertools
import operator
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.checks import Checks, Status, named, worst
from tfext.engine.fields import Example, is_same
from tfext.engine.roles import DEFAULTS, Image, Mask
from tfext.sources.facts import NO_SEEKING
from tfext.sources.frame_folder import FrameFolder
from tfext.sources.reading import ReadContext
from tfext.sources.source import IndexMap, Source


class Clips(IndexMap):
    """Every field of `source` gains a time axis. No clip crosses a sequence or a missing frame.

    Args:
      source: Frames with a `sequence_id`, and a `frame_id` that is their number. Or a folder
        with a subfolder of numbered frames for each video, and perhaps one for each class above.
      length: The frames of a clip.
      stride: From one frame of a clip to its next.
      shift: From one clip's first frame to the next clip's.
    """

    def __init__(self, source: Any, length: int, stride: int = 1, *, shift: int = 1) -> None:
        if isinstance(source, str | os.PathLike):
            source = FrameFolder(arguments.path("source", source))
        if not isinstance(source, Source):
            raise TypeError(
                f"source must be a folder or a tfext.Source, not {arguments.short_repr(source)}."
            )
        super().__init__(source)
        self._length = arguments.integer("length", length, 1, 10_000)
        arguments.integer("stride", stride, 1)
        arguments.integer("shift", shift, 1)
        if not source.facts.seeks:
            raise ValueError(f"Clips {NO_SEEKING}")
        order, runs = _runs(source)
        span = (length - 1) * stride
        starts = np.concatenate(
            [np.arange(a, b - span, shift) for a, b in itertools.pairwise(runs)]
        )
        if not len(starts):
            raise ValueError(
                f"A clip spans {span + 1} frames, but the longest run has {np.diff(runs).max()}."
            )
        self._order, self._starts = tf.constant(order, tf.int64), tf.constant(starts, tf.int64)
        self._steps = np.arange(length) * stride

        roles = {**DEFAULTS, **source.roles}
        self._pictures = [key for key, role in roles.items() if isinstance(role, Image | Mask)]
        specs = {key: tf.TensorSpec([None] * 3, tf.int32) for key in self._pictures}
        pictures = {
            key: tf.TensorSpec([length, *spec.shape], spec.dtype)
            for key, spec in {**specs, **(source.facts.encoded_images or {})}.items()
        }
        size = source.facts.record_bytes * length
        self.facts = self.facts.replace(encoded_images=pictures, record_bytes=size)

    def __len__(self) -> int:
        return len(self._starts)

    def __repr__(self) -> str:
        return f"<tfext.Clips of {self.source!r}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return "the clip from " + self.source.name(self._frames(records)[:, 0])

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        frames, inner = tf.reshape(self._frames(records), [-1]), context.fork()
        rows = self.source.read(frames, inner)
        if not inner.is_empty:
            sound, note = inner.status()
            note = tf.where(note == "", note, named(self.source.name(frames), note))
            context.adopt(worst(Status(self._by_clip(sound), self._by_clip(note))))
        return tf.nest.map_structure(self._by_clip, rows)

    def example(self, row: Example, context: Checks) -> Example:
        stored = [tf.nest.map_structure(operator.itemgetter(t), row) for t in range(self._length)]
        frames = [self.source.example(each, context) for each in stored]
        if all(is_same(frame, each) for frame, each in zip(frames, stored)):
            return row
        pictures = [key for key in self._pictures if fields.get(frames[0], key) is not None]
        for key in pictures:
            shapes = tf.stack([tf.shape(fields.get(frame, key)) for frame in frames])
            context.require(
                tf.reduce_all(shapes == shapes[0]), f'its frames\' "{key}" differ in size.'
            )

        def stacked(_: Checks) -> Example:
            clip: Example = tf.nest.map_structure(lambda *_: None, *frames)
            for key, first in fields.flatten(frames[0]):
                is_even = key in pictures or first.shape.is_fully_defined()
                each = [fields.get(frame, key) for frame in frames]
                clip = fields.put(clip, key, tf.stack(each) if is_even else _ragged(each))
            return clip

        return context.unless_failed(stacked)

    def _frames(self, records: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._order, tf.gather(self._starts, records)[:, None] + self._steps)

    def _by_clip(self, rows: Any) -> Any:
        if isinstance(rows, tf.RaggedTensor):
            return tf.RaggedTensor.from_uniform_row_length(rows, self._length)
        shape = tf.concat([[-1, self._length], tf.shape(rows)[1:]], axis=0)
        return tf.ensure_shape(tf.reshape(rows, shape), [None, self._length, *rows.shape[1:]])


def _ragged(frames: list[tf.Tensor]) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_lengths(
        tf.concat(frames, 0), [tf.shape(f, tf.int64)[0] for f in frames]
    )


def _runs(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The records in order of sequence and frame, and the bounds of their gapless runs."""
    sequences, frames = (np.ravel(source.column(key)) for key in ("sequence_id", "frame_id"))
    try:
        numbers = frames.astype(np.int64)
    except (TypeError, ValueError) as error:
        raise ValueError(f'{source!r}: each "frame_id" must be a number ({error}).') from None
    _, groups = np.unique(sequences, return_inverse=True)
    order = np.lexsort((numbers, groups))
    steps, same = np.diff(numbers[order]), np.diff(groups[order]) == 0
    for twice in order[1:][same & (steps == 0)]:
        raise ValueError(f"{source!r}: {sequences[twice]!r} has the frame {numbers[twice]} twice.")
    return order, np.concatenate([[0], np.flatnonzero(~same | (steps != 1)) + 1, [len(order)]])
