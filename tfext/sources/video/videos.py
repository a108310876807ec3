"""Clips of video files."""

import dataclasses
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments, cache
from tfext.common.python_calls import call_python
from tfext.engine import seeds
from tfext.engine.checks import Checks
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.kernels.ranges import note_on
from tfext.sources.listed import strings
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import IndexMap
from tfext.sources.video import catalogue, ffmpeg, pixels
from tfext.sources.video.catalogue import CONTENT
from tfext.sources.video.ffmpeg import Unusable
from tfext.sources.video.timeline import Timeline

MAX_CLIP_BYTES = 2**33
_WHOLE_BYTES = 2**23  # A file up to this size is read ahead, and a larger one only where needed.
_RECORD, _CONTENT = unfinished("record"), unfinished(CONTENT)


@dataclasses.dataclass(frozen=True)
class _Sampling:
    length: int
    stride: int
    fps: float | None
    repeat_last: bool

    def numbers(
        self, timeline: Timeline, span: np.ndarray, where: float, spaced: bool
    ) -> np.ndarray:
        """The frames of the clip that lies so far, from 0 to 1, through all that fit."""
        times, slack = timeline.times, timeline.slack
        start, end = np.fmax(span[0], 0), np.fmin(span[1], times[-1])
        low, high = np.searchsorted(times[:-1], np.array([start, end]) - max(slack, 1e-5))
        steps = np.arange(self.length) * self.stride
        if self.fps:
            count = np.searchsorted(times[low:high], end - steps[-1] / self.fps - slack)
        else:
            count = high - low - steps[-1]
        if high <= low or (count < 1 and not self.repeat_last):
            needed = f"{steps[-1] / self.fps:.3g} s" if self.fps else f"{steps[-1] + 1} frames"
            advice = ". repeat_last=True repeats its last" if high > low else ""
            raise Unusable(
                f"it is too short: a clip spans {needed}, and from {start:g} s to {end:.5g} s it "
                f"has {max(high - low, 0)} frames{advice}"
            )
        last = max(count - 1, 0)
        first = low + (round(where * last) if spaced else min(int(where * (last + 1)), last))
        if not self.fps:
            return np.minimum(first + steps, high - 1)
        shown = np.searchsorted(times, times[first] + steps / self.fps + slack, "right") - 1
        return np.minimum(shown, high - 1)


class Videos(IndexMap):
    """Gives `image` (TxHxWx3), `frame_id` (T), `file_name`, and `label` or a table's other columns.

    A `frame_id` counts from 0, in the order of showing. It needs `pip install 'tfext[video]'`.

    Args:
      path: A file, a pattern or a list; a folder, with classes as subfolders; tar files; or a table
        with a column of paths, and perhaps `start` and `end` in seconds.
      length: The frames of a clip.
      stride: From one frame of a clip to its next.
      fps: Takes the frames that are shown at so many moments a second. `stride` counts those.
      clips: None gives a record for each video, whose start is drawn anew in each epoch. A number
        gives so many, evenly spaced from its start to its end; 1 gives the middle.
      repeat_last: Whether a video that is too short repeats its last frame, or is a problem.
      class_names: For a folder, in the order of their labels.
    """

    decodes_all = False  # For `tfext check`.

    def __init__(
        self,
        path: Any,
        length: int,
        *,
        stride: int = 1,
        fps: float | None = None,
        clips: int | None = None,
        repeat_last: bool = False,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self._sampling = _Sampling(
            arguments.integer("length", length, 1, 10_000),
            arguments.integer("stride", stride, 1, 2**31),
            fps if fps is None else arguments.number("fps", fps, 1e-6, 1e6),
            arguments.boolean("repeat_last", repeat_last),
        )
        self._clips = clips if clips is None else arguments.integer("clips", clips, 1, 2**20)
        self._each, self._shown = clips or 1, arguments.short_repr(path)
        ffmpeg.library()
        source, self._paths, self._spans = catalogue.at(path, class_names)
        super().__init__(source)
        self.never_throws, self._names = True, strings(self._paths)
        videos, facts = np.arange(len(self)) // self._each, source.facts
        self.facts = self.facts.replace(
            columns={key: tf.gather(column, videos) for key, column in facts.columns.items()},
            record_bytes=_WHOLE_BYTES / 2 if self._paths else facts.record_bytes,
            runs=None if facts.runs is None else facts.runs * self._each,
        )

    def __len__(self) -> int:
        return len(self.source) * self._each

    def __repr__(self) -> str:
        return f"<tfext.Videos {self._shown}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        videos = records // self._each
        return tf.gather(self._names, videos) if self._paths else self.source.name(videos)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        rows = self.source.read(videos := records // self._each, context) | {_RECORD: records}
        for key in {"image", "frame_id"} & rows.keys():
            raise ValueError(f'{self!r}: it has a field "{key}" of its own. Rename or remove that.')
        if not self._paths:
            return {_CONTENT: rows.pop(CONTENT), "file_name": rows["key"], **rows}

        def fetched(videos: np.ndarray) -> np.ndarray:
            return np.array(storage.overlapped(self._fetched, videos, context.in_flight), object)

        contents = call_python(fetched, [videos], tf.string)
        return rows | {_CONTENT: tf.ensure_shape(contents, records.shape)}

    def example(self, row: Example, context: Checks) -> Example:
        row, length = dict(row), self._sampling.length
        # It is none of the draws that ops make, and so needs no count of those.
        seed = context.seed if isinstance(context, Context) else tf.zeros([2], tf.int64)
        inputs = row.pop(_RECORD), row.pop(_CONTENT), seeds.uniform(seeds.mix(*tf.unstack(seed), 0))
        image, numbers, note = call_python(self._clip, inputs, [tf.uint8, tf.int64, tf.string])
        context.require(tf.ensure_shape(note, []) == "", tf.ensure_shape(note, []))
        return self.source.example(row, context) | {
            "image": tf.ensure_shape(image, [length, None, None, 3]),
            "frame_id": tf.ensure_shape(numbers, [length]),
        }

    def _fetched(self, video: int) -> bytes:
        """Nothing for a large file, or for one whose fault is yet to be told."""
        try:
            stamp = storage.stat(path := self._paths[video]).stamp
            return (
                storage.read(path, 0, stamp.size, stamp) if 0 < stamp.size <= _WHOLE_BYTES else b""
            )
        except (OSError, ValueError):
            return b""

    def _clip(self, record: Any, content: Any, draw: Any) -> tuple[np.ndarray, np.ndarray, str]:
        (video, part), clips = divmod(int(record), self._each), self._clips
        where = float(draw) if clips is None else part / (clips - 1) if clips > 1 else 0.5
        try:
            file, timeline = self._opened(video, content)
            numbers = self._sampling.numbers(timeline, self._spans[video], where, bool(clips))
            if 3 * len(numbers) * math.prod(timeline.size) > MAX_CLIP_BYTES:
                raise Unusable(f"a clip of it would pass the limit of {MAX_CLIP_BYTES:,} bytes")
            if self.decodes_all:
                pixels.check(file, timeline)
            return pixels.decoded(file, timeline, numbers), numbers, ""
        except (OSError, ValueError) as error:
            note = note_on(error) if isinstance(error, OSError) else error
        length = self._sampling.length
        return np.zeros([length, 1, 1, 3], np.uint8), np.zeros(length, np.int64), f"{note}."

    def _opened(self, video: int, content: bytes) -> tuple[Any, Timeline]:
        def probed() -> cache.Arrays:
            return Timeline.of(file).packed()

        if content or not self._paths:
            file: Any = io.BytesIO(content)
            place = self._paths[video] if self._paths else f"{self.facts.files[0]}/{video}"
            return file, Timeline.unpacked(cache.of_content("video 1", place, content, probed))
        stat = storage.stat(path := self._paths[video])
        file = storage.open_file(path, stat.stamp, 2**20)
        return file, Timeline.unpacked(cache.arrays("video 1", path, stat, probed))
