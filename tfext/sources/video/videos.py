"""`Videos`, the source for clips of video files."""

import dataclasses
import io
import math
from collections.abc import Sequence
from typing import IO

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
from tfext.sources.table.arrow import TableInput
from tfext.sources.video import catalogue, ffmpeg, pixels
from tfext.sources.video.ffmpeg import VideoError
from tfext.sources.video.timeline import Timeline, scan

MAX_CLIP_BYTES = 2**33
# A file up to this size is read ahead whole. A larger one is read in blocks, only where needed.
_MAX_PREFETCH_BYTES = 2**23
_BLOCK_BYTES = 2**20
_MIN_SPAN_TOLERANCE = 1e-5  # In seconds, for a start or an end that a table has rounded.
_CACHE_KIND = "video 1"  # With the version of `Timeline.to_arrays`.

# What `read` passes on to `example`.
_RECORD_KEY = unfinished("record")
_CONTENT_KEY = unfinished(catalogue.CONTENT_KEY)


@dataclasses.dataclass(frozen=True)
class _FrameSampler:
    """Chooses the frames of a clip. The attributes are the arguments of `Videos`."""

    length: int
    stride: int
    fps: float | None
    repeat_last: bool
    clips: int | None

    def choose_frames(
        self, timeline: Timeline, span: np.ndarray, clip_index: int, draw: float
    ) -> np.ndarray:
        """Returns the numbers of one clip's frames. Raises `VideoError` if the video is too short.

        Args:
          timeline: The video's timeline.
          span: The start and end of the part to use, in seconds. NaN means no limit.
          clip_index: Which of the video's `clips` this is.
          draw: A uniform random number in [0, 1), which places the clip if `clips` is None.
        """
        times = timeline.times
        tolerance = timeline.time_tolerance
        start = np.fmax(span[0], 0)
        end = np.fmin(span[1], times[-1])
        # The span has the frames from `low` up to, but not including, `high`.
        limits = np.array([start, end]) - max(tolerance, _MIN_SPAN_TOLERANCE)
        low, high = np.searchsorted(times[:-1], limits)

        steps = np.arange(self.length) * self.stride
        if self.fps:
            num_starts = np.searchsorted(times[low:high], end - steps[-1] / self.fps - tolerance)
        else:
            num_starts = high - low - steps[-1]
        if high <= low or (num_starts < 1 and not self.repeat_last):
            raise self._too_short_error(start, end, num_frames=max(high - low, 0))

        first = low + self._choose_start(max(num_starts, 1), clip_index, draw)
        if self.fps:
            moments = times[first] + steps / self.fps + tolerance
            frame_ids = np.searchsorted(times, moments, "right") - 1
        else:
            frame_ids = first + steps
        return np.minimum(frame_ids, high - 1)

    def _choose_start(self, num_starts: int, clip_index: int, draw: float) -> int:
        """Returns which of the possible first frames the clip starts at."""
        last = num_starts - 1
        if self.clips is None:
            return min(int(draw * num_starts), last)
        fraction = clip_index / (self.clips - 1) if self.clips > 1 else 0.5
        return round(fraction * last)

    def _too_short_error(self, start: float, end: float, num_frames: int) -> VideoError:
        last_step = (self.length - 1) * self.stride
        needed = f"{last_step / self.fps:.3g} s" if self.fps else f"{last_step + 1} frames"
        advice = ". repeat_last=True repeats its last" if num_frames else ""
        return VideoError(
            f"it is too short: a clip spans {needed}, and from {start:g} s to {end:.5g} s it "
            f"has {num_frames} frames{advice}"
        )


class Videos(IndexMap):
    """A source of clips from video files. It needs `pip install 'tfext[video]'`.

    For example, `Videos("videos", 16, stride=4)` gives 16 frames of each video, four apart, from a
    start that is drawn anew in each epoch.

    A record has `image` (TxHxWx3 uint8), `frame_id` (T), `file_name`, and either a folder's
    `label` or the other fields of a table or tar file. `frame_id` counts from 0, in the order in
    which frames are shown. The frames equal those of a plain decode from the start of the file.

    Args:
      path: A video file, a pattern or a list of them; a folder, whose subfolders are the classes;
        tar files; or a table with a column of paths, and optionally `start` and `end` in seconds.
      length: The number of frames in a clip.
      stride: The distance between a clip's frames: 1 takes every frame, and 2 every other one.
      fps: Samples the video at this frame rate, by taking the frame that is shown at each moment.
        `stride` then counts those moments. By default the video's own frames are counted.
      clips: The number of records for each video, evenly spaced from its start to its end; 1 gives
        the middle. None gives one record, with a random start.
      repeat_last: Whether a video that is too short repeats its last frame. If not, it is an error.
      class_names: For a folder, the names of the classes in the order of their labels.
    """

    # `tfext check` sets this, to find damage outside the clips too.
    check_all_frames = False

    def __init__(
        self,
        path: TableInput,
        length: int,
        *,
        stride: int = 1,
        fps: float | None = None,
        clips: int | None = None,
        repeat_last: bool = False,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self._sampler = _FrameSampler(
            length=arguments.integer("length", length, 1, 10_000),
            stride=arguments.integer("stride", stride, 1, 2**31),
            fps=None if fps is None else arguments.number("fps", fps, 1e-6, 1e6),
            repeat_last=arguments.boolean("repeat_last", repeat_last),
            clips=None if clips is None else arguments.integer("clips", clips, 1, 2**20),
        )
        self._clips_per_video = clips or 1
        self._description = arguments.short_repr(path)
        ffmpeg.import_av()  # If PyAV is missing, fail here and not inside the graph.

        # `_paths` is empty for videos in tar files, whose bytes the inner source reads.
        source, self._paths, self._spans = catalogue.list_videos(path, class_names)
        super().__init__(source)
        self.never_throws = True
        self._names = strings(self._paths)

        facts = source.facts
        video_ids = np.arange(len(self)) // self._clips_per_video
        self.facts = self.facts.replace(
            columns={key: tf.gather(column, video_ids) for key, column in facts.columns.items()},
            record_bytes=_MAX_PREFETCH_BYTES / 2 if self._paths else facts.record_bytes,
            runs=None if facts.runs is None else facts.runs * self._clips_per_video,
        )

    def __len__(self) -> int:
        return len(self.source) * self._clips_per_video

    def __repr__(self) -> str:
        return f"<tfext.Videos {self._description}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        video_ids = records // self._clips_per_video
        return tf.gather(self._names, video_ids) if self._paths else self.source.name(video_ids)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        video_ids = records // self._clips_per_video
        rows = self.source.read(video_ids, context) | {_RECORD_KEY: records}
        for key in ("image", "frame_id"):
            if key in rows:
                raise ValueError(
                    f'{self!r}: it has a field "{key}" of its own. Rename or remove that.'
                )
        if not self._paths:
            contents = rows.pop(catalogue.CONTENT_KEY)
            return {_CONTENT_KEY: contents, "file_name": rows["key"], **rows}

        def prefetch_files(ids: np.ndarray) -> np.ndarray:
            return np.array(storage.overlapped(self._prefetch, ids, context.in_flight), object)

        contents = call_python(prefetch_files, [video_ids], tf.string)
        return rows | {_CONTENT_KEY: tf.ensure_shape(contents, records.shape)}

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        # This number is independent of those that ops draw, and does not shift theirs.
        seed = context.seed if isinstance(context, Context) else tf.zeros([2], tf.int64)
        draw = seeds.uniform(seeds.mix(*tf.unstack(seed), 0))
        image, frame_ids, error = call_python(
            self._decode_record,
            [row.pop(_RECORD_KEY), row.pop(_CONTENT_KEY), draw],
            [tf.uint8, tf.int64, tf.string],
        )
        error = tf.ensure_shape(error, [])
        context.require(error == "", error)
        length = self._sampler.length
        return self.source.example(row, context) | {
            "image": tf.ensure_shape(image, [length, None, None, 3]),
            "frame_id": tf.ensure_shape(frame_ids, [length]),
        }

    def _prefetch(self, video_id: int) -> bytes:
        """Returns the bytes of a small file, and none for a large or unreadable one.

        `_open_video` then opens the file itself, so an error is met again and reported there.
        """
        path = self._paths[video_id]
        try:
            stamp = storage.stat(path).stamp
            if 0 < stamp.size <= _MAX_PREFETCH_BYTES:
                return storage.read(path, 0, stamp.size, stamp)
        except (OSError, ValueError):
            pass
        return b""

    def _decode_record(
        self, record: np.int64, content: bytes, draw: np.floating
    ) -> tuple[np.ndarray, np.ndarray, str]:
        """Returns a clip, its frame numbers and ""; or placeholders and an error message."""
        video_id, clip_index = divmod(int(record), self._clips_per_video)
        try:
            file, timeline = self._open_video(video_id, content)
            span = self._spans[video_id]
            frame_ids = self._sampler.choose_frames(timeline, span, clip_index, float(draw))
            if len(frame_ids) * math.prod(timeline.size) * 3 > MAX_CLIP_BYTES:
                raise VideoError(f"a clip of it would pass the limit of {MAX_CLIP_BYTES:,} bytes")
            if self.check_all_frames:
                pixels.check_all_frames(file, timeline)
            return pixels.decode_clip(file, timeline, frame_ids), frame_ids, ""
        except OSError as error:
            message = f"{note_on(error)}."
        except ValueError as error:
            message = f"{error}."
        length = self._sampler.length
        return np.zeros([length, 1, 1, 3], np.uint8), np.zeros(length, np.int64), message

    def _open_video(self, video_id: int, content: bytes) -> tuple[IO[bytes], Timeline]:
        """Returns a video as a file, and its timeline from the cache or from a new scan."""
        file: IO[bytes]

        def scan_file() -> cache.Arrays:
            return scan(file).to_arrays()

        # A video in a tar file has no path, but needs a name in the cache.
        path = self._paths[video_id] if self._paths else f"{self.facts.files[0]}/{video_id}"
        if content or not self._paths:
            file = io.BytesIO(content)
            arrays = cache.of_content(_CACHE_KIND, path, content, scan_file)
        else:
            stat = storage.stat(path)
            file = storage.open_file(path, stat.stamp, _BLOCK_BYTES)
            arrays = cache.arrays(_CACHE_KIND, path, stat, scan_file)
        return file, Timeline.from_arrays(arrays)
