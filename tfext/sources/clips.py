"""`Clips`: runs of consecutive frames of another source."""

import itertools
import operator
import os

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

_MAX_LENGTH = 10_000


class Clips(IndexMap):
    """Groups the frames of videos into clips. For video files, use `Videos` instead.

    Every field gains a leading time axis. A field whose length varies between frames, such as
    `boxes`, becomes ragged. No clip crosses the end of a sequence or a missing frame.

    Example:
      >>> import tfext
      >>> clips = tfext.Clips(tfext.source("samples/kitti", "train"), length=2)
      >>> next(iter(tfext.load(clips, preprocess="decode|resize(32)")))["image"].shape
      TensorShape([2, 32, 32, 3])

    Args:
      source: A source with one frame in each record, and the fields `sequence_id` and `frame_id`.
        It may also be a folder with a subfolder of frames for each video.
      length: The number of frames in a clip.
      stride: The distance from one frame of a clip to the next.
      shift: The distance from the first frame of one clip to the first frame of the next.

    **Folders of frames.** A frame's number is the last number in its file name. If the frames are
    in class/video/ folders, the examples also have `label`.

    **Data that already has clips.** A TFDS `Video` feature and a record with a list of encoded
    frames are read as clips without this class.
    """

    never_throws = True

    def __init__(
        self,
        source: Source | str | os.PathLike[str],
        length: int,
        stride: int = 1,
        *,
        shift: int = 1,
    ) -> None:
        if isinstance(source, str | os.PathLike):
            source = FrameFolder(arguments.path("source", source))
        if not isinstance(source, Source):
            raise TypeError(
                f"source must be a folder or a tfext.Source, not {arguments.short_repr(source)}."
            )
        super().__init__(source)
        self._length = arguments.integer("length", length, 1, _MAX_LENGTH)
        arguments.integer("stride", stride, 1)
        arguments.integer("shift", shift, 1)
        if not source.facts.seeks:
            raise ValueError(f"Clips {NO_SEEKING}")

        sorted_records, run_bounds = _sort_frames(source)
        span = (length - 1) * stride + 1
        self._sorted_records = tf.constant(sorted_records, tf.int64)
        self._clip_starts = tf.constant(_clip_starts(run_bounds, span, shift), tf.int64)
        self._frame_offsets = np.arange(length) * stride

        roles = {**DEFAULTS, **source.roles}
        self._image_keys = [key for key, role in roles.items() if isinstance(role, Image | Mask)]
        frame_specs = {key: tf.TensorSpec([None] * 3, tf.int32) for key in self._image_keys}
        frame_specs.update(source.facts.encoded_images or {})
        frame_block_bytes = source.facts.block_record_bytes or source.facts.record_bytes
        self.facts = self.facts.replace(
            encoded_images={
                key: tf.TensorSpec([length, *spec.shape], spec.dtype)
                for key, spec in frame_specs.items()
            },
            record_bytes=self._clip_bytes,
            block_record_bytes=frame_block_bytes * length,
        )

    def __len__(self) -> int:
        return len(self._clip_starts)

    def __repr__(self) -> str:
        return f"<tfext.Clips of {self.source!r}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return "the clip from " + self.source.name(self._frame_records(records)[:, 0])

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        frame_records = tf.reshape(self._frame_records(records), [-1])
        frame_context = context.fork()
        rows = self.source.read(frame_records, frame_context)
        if not frame_context.is_empty:
            # A clip fails with its first bad frame, which the message names.
            ok, messages = frame_context.status()
            with_names = named(self.source.name(frame_records), messages)
            messages = tf.where(messages == "", messages, with_names)
            context.adopt(worst(Status(self._group_by_clip(ok), self._group_by_clip(messages))))
        return tf.nest.map_structure(self._group_by_clip, rows)

    def example(self, row: Example, context: Checks) -> Example:
        frame_rows = [
            tf.nest.map_structure(operator.itemgetter(time), row) for time in range(self._length)
        ]
        frames = [self.source.example(frame_row, context) for frame_row in frame_rows]
        if all(map(is_same, frames, frame_rows)):
            return row
        for key in self._image_keys:
            if fields.get(frames[0], key) is not None:
                shapes = tf.stack([tf.shape(fields.get(frame, key)) for frame in frames])
                context.require(
                    tf.reduce_all(shapes == shapes[0]), f'its frames\' "{key}" differ in size.'
                )
        return context.unless_failed(lambda _: self._stack_frames(frames))

    def _clip_bytes(self) -> float:
        return self.source.facts.record_bytes * self._length

    def _frame_records(self, records: tf.Tensor) -> tf.Tensor:
        """Returns the source's records that make up each clip, with the shape [clips, length]."""
        positions = tf.gather(self._clip_starts, records)[:, None] + self._frame_offsets
        return tf.gather(self._sorted_records, positions)

    def _group_by_clip(self, rows: tf.Tensor | tf.RaggedTensor) -> tf.Tensor | tf.RaggedTensor:
        """Splits a first axis of frames into the axes [clips, length]."""
        if isinstance(rows, tf.RaggedTensor):
            return tf.RaggedTensor.from_uniform_row_length(rows, self._length)
        shape = tf.concat([[-1, self._length], tf.shape(rows)[1:]], axis=0)
        return tf.ensure_shape(tf.reshape(rows, shape), [None, self._length, *rows.shape[1:]])

    def _stack_frames(self, frames: list[Example]) -> Example:
        clip: Example = tf.nest.map_structure(lambda _: None, frames[0])
        for key, first in fields.flatten(frames[0]):
            values = [fields.get(frame, key) for frame in frames]
            has_one_shape = key in self._image_keys or first.shape.is_fully_defined()
            stacked = tf.stack(values) if has_one_shape else _stack_ragged(values)
            clip = fields.put(clip, key, stacked)
        return clip


def _stack_ragged(values: list[tf.Tensor]) -> tf.RaggedTensor:
    lengths = [tf.shape(value, tf.int64)[0] for value in values]
    return tf.RaggedTensor.from_row_lengths(tf.concat(values, axis=0), lengths)


def _sort_frames(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Returns the records by sequence and frame, and the bounds of their runs without a gap."""
    sequence_ids = np.ravel(source.column("sequence_id"))
    frame_ids = np.ravel(source.column("frame_id"))
    try:
        frame_numbers = frame_ids.astype(np.int64)
    except (TypeError, ValueError) as error:
        raise ValueError(f'{source!r}: each "frame_id" must be a number ({error}).') from None
    _, sequence_numbers = np.unique(sequence_ids, return_inverse=True)
    order = np.lexsort((frame_numbers, sequence_numbers))
    frame_steps = np.diff(frame_numbers[order])
    same_sequence = np.diff(sequence_numbers[order]) == 0
    repeats = order[1:][same_sequence & (frame_steps == 0)]
    if repeats.size:
        record = repeats[0]
        raise ValueError(
            f"{source!r}: {sequence_ids[record]!r} has the frame {frame_numbers[record]} twice."
        )
    run_starts = np.flatnonzero(~same_sequence | (frame_steps != 1)) + 1
    return order, np.concatenate([[0], run_starts, [len(order)]])


def _clip_starts(run_bounds: np.ndarray, span: int, shift: int) -> np.ndarray:
    """Returns where each clip of `span` frames starts among the sorted frames."""
    starts = np.concatenate(
        [np.arange(start, end - span + 1, shift) for start, end in itertools.pairwise(run_bounds)]
    )
    if not len(starts):
        raise ValueError(
            f"A clip spans {span} frames, but the longest run has {np.diff(run_bounds).max()}."
        )
    return starts
