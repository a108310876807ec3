"""`Videos`, the source for clips of video files."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.python_calls import call_python
from tfext.engine import seeds
from tfext.engine.checks import Checks
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.kernels.ranges import note_on
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import IndexMap
from tfext.sources.table.arrow import TableInput
from tfext.sources.table.rows import Table
from tfext.sources.video import catalogue, ffmpeg, files, pixels
from tfext.sources.video.ffmpeg import VideoError
from tfext.sources.video.sampling import SAMPLINGS, FrameSampler
from tfext.sources.video.spans import SpanColumns, read_spans

MAX_CLIP_BYTES = 2**33
# The loader plans its read-ahead from the mean size of a sample of the files. Only files up to
# this many times that size are read ahead, which bounds the memory however wrong the sample is.
_MAX_PREFETCH_RATIO = 4
# The order of `shuffle="buffer"` follows from this size, so it is fixed and not measured.
_BLOCK_RECORD_BYTES = 2**22

# What `read` passes on to `example`. The address is a path, or the name of a video without one.
_RECORD_KEY = unfinished("record")
_ADDRESS_KEY = unfinished("address")
_CONTENT_KEY = unfinished(catalogue.CONTENT_KEY)


class Videos(IndexMap):
    """Reads clips from video files. It requires `pip install 'tfext[video]'`.

    Each example has `image` (TxHxWx3, uint8), `file_name`, and `frame_id` with the number of each
    frame, counted from 0 in display order. By default each video gives one clip, which starts at a
    new random frame in each epoch.

    Example:
      >>> import tfext
      >>> videos = tfext.Videos("samples/videos", length=4, stride=2)
      >>> videos.class_names
      ['run', 'walk']
      >>> next(iter(tfext.load(videos, preprocess="resize(32)")))["image"].shape
      TensorShape([4, 32, 32, 3])

    Args:
      path: The videos, in one of the forms that are listed below.
      length: The number of frames in a clip.
      sampling: "dense" takes frames that are `stride` apart. "segments" divides the video into
        `length` equal parts, and takes a random frame from each, as Temporal Segment Networks do.
        It cannot be combined with `stride` or `fps`.
      stride: The distance between the frames of a clip. 1 takes every frame, and 2 every other one.
      fps: Resamples the video to this frame rate, by taking the frame that is on display at each
        moment. `stride` then counts the resampled frames.
      clips: The number of fixed clips for each video, for evaluation. They are evenly spaced within
        the video, or within each of its segments, so 1 gives the middle. None gives one random
        clip.
      repeat_last: Whether a video that is too short repeats its last frame. If not, it is an error.
      span: The two columns with the start and the end, in seconds, of the part of each video to
        use. The default is `start`, with `end`, `stop` or `duration`, if the data has those
        columns. False uses whole videos.
      class_names: For a folder, the same as in `Folder`.
      metadata: For a folder, the same as in `Folder`.
      unpaired: For a folder or tar files, the same as in `Folder` and `Tar`.
      ignore: For a folder, the same as in `Folder`.

    **Forms of `path`.**

    - A video file, a pattern or a list. A folder in a list gives the videos at any depth.
    - A folder. As with `Folder`, it also gives `label`, `text` and the columns of a metadata.csv.
    - A table with a column of paths, which are relative to the table. That column becomes
      `file_name`, and the others become fields. To pass options, use a `Table`, where
      `files={"video": column}` names the column.
    - A list file without a header, with lines such as `path`, `path 3` or `path,label`. It gives
      `label`.
    - Parquet files with the videos' bytes in the column `video`. The other columns become fields.
    - Tar files. They give the same other fields as with `Tar`.

    **Kinetics.** Its tables need a column of paths. Its videos are often trimmed already, so you
    must also choose: pass `span=("time_start", "time_end")` or `span=False`.

    **Frames.** They equal the frames of a plain decode from the start, of the stream that FFmpeg
    considers the best. Colours follow the file's matrix and range, with no tone mapping. The file's
    crop and rotation are applied, but non-square pixels are not corrected. All frames get the size
    of the first. TS files that were joined with `cat` are one video.

    **Bad videos.** A video that is too short or damaged is an error that names it, and
    `on_error="skip"` skips it. Most codecs have no checksums, so tfext detects only a truncated
    file and damage that FFmpeg notices. `tfext check` decodes every frame.

    **Speed.** Opening the source reads no video, except the first bytes of a file in a folder that
    has an unusual extension or none. Each video is read through once at its first use, and its
    frame times are cached. That needs no decoding for H.264, H.265, VP9 and AV1 in MP4, Matroska,
    TS or FLV. Other files are decoded once. A video without usable frame times is decoded from its
    start for every clip.

    **Limits.** FFmpeg may open no other file, so a playlist is an error. A frame has the same size
    limit as an image, and a clip may have up to 8 GiB.
    """

    # `tfext check` sets this, to find damage outside the clips too.
    check_all_frames = False

    def __init__(
        self,
        path: TableInput | Table,
        length: int,
        *,
        sampling: str = "dense",
        stride: int = 1,
        fps: float | None = None,
        clips: int | None = None,
        repeat_last: bool = False,
        span: SpanColumns = None,
        class_names: Sequence[str] | None = None,
        metadata: TableInput | Literal[False] | None = None,
        unpaired: str = "error",
        ignore: str | Sequence[str] = (),
    ) -> None:
        self._sampler = FrameSampler(
            length=arguments.integer("length", length, 1, 10_000),
            sampling=arguments.one_of("sampling", sampling, SAMPLINGS),
            stride=arguments.integer("stride", stride, 1, 2**31),
            fps=None if fps is None else arguments.number("fps", fps, 1e-6, 1e6),
            repeat_last=arguments.boolean("repeat_last", repeat_last),
            clips=None if clips is None else arguments.integer("clips", clips, 1, 2**20),
        )
        self._clips_per_video = clips or 1
        self._description = arguments.short_repr(path)
        ffmpeg.import_av()  # If PyAV is missing, fail here and not inside the graph.

        options = {
            "class_names": class_names,
            "metadata": metadata,
            "unpaired": None if unpaired == "error" else unpaired,
            "ignore": ignore or None,
        }
        given_options = {name: value for name, value in options.items() if value is not None}
        source = catalogue.open_source(path, given_options)
        super().__init__(source)
        self.never_throws = True
        self._spans = read_spans(source, span)
        self._has_paths = self._find_paths(tf.zeros([0], tf.int64)) is not None

        facts = source.facts
        video_ids = np.arange(len(self)) // self._clips_per_video
        self.facts = self.facts.replace(
            columns={key: tf.gather(column, video_ids) for key, column in facts.columns.items()},
            runs=None if facts.runs is None else facts.runs * self._clips_per_video,
        )
        if self._has_paths:
            self.facts = self.facts.replace(
                record_bytes=self._measure_record_bytes, block_record_bytes=_BLOCK_RECORD_BYTES
            )

    def __len__(self) -> int:
        return len(self.source) * self._clips_per_video

    def __repr__(self) -> str:
        return f"<tfext.Videos {self._description}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self.source.name(records // self._clips_per_video)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        video_ids = records // self._clips_per_video
        rows = self.source.read(video_ids, context) | {_RECORD_KEY: records}
        for key in ("image", "frame_id"):
            if key in rows:
                raise ValueError(
                    f'{self!r}: it has a field "{key}" of its own. Rename or remove that.'
                )
        addresses = self._find_paths(video_ids)
        if addresses is None:
            addresses = self.source.name(video_ids)
            contents = rows.pop(catalogue.CONTENT_KEY)
            rows.setdefault("file_name", rows.get("key", addresses))
        else:
            prefetch = functools.partial(
                files.prefetch,
                max_bytes=_MAX_PREFETCH_RATIO * self.facts.record_bytes,
                in_flight=context.in_flight,
            )
            contents = tf.ensure_shape(call_python(prefetch, [addresses], tf.string), records.shape)
        return rows | {_ADDRESS_KEY: addresses, _CONTENT_KEY: contents}

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        # These numbers are independent of those that ops draw, and do not shift theirs.
        seed = context.seed if isinstance(context, Context) else tf.zeros([2], tf.int64)
        draws = seeds.uniform(seeds.mix(*tf.unstack(seed), np.arange(self._sampler.num_draws)))
        image, frame_ids, error = call_python(
            self._decode_record,
            [row.pop(_RECORD_KEY), row.pop(_ADDRESS_KEY), row.pop(_CONTENT_KEY), draws],
            [tf.uint8, tf.int64, tf.string],
        )
        error = tf.ensure_shape(error, [])
        context.require(error == "", error)
        length = self._sampler.length
        return self.source.example(row, context) | {
            "image": tf.ensure_shape(image, [length, None, None, 3]),
            "frame_id": tf.ensure_shape(frame_ids, [length]),
        }

    def _find_paths(self, video_ids: tf.Tensor) -> tf.Tensor | None:
        """Returns the videos' paths, or None if the inner source reads their bytes."""
        paths = self.source.facts.paths
        return paths(catalogue.FILE_KEY, video_ids) if paths else None

    def _measure_record_bytes(self) -> float:
        return min(self.source.facts.record_bytes, files.MAX_WHOLE_BYTES)

    def _decode_record(
        self, record: np.int64, address: bytes, content: bytes, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, str]:
        """Returns a clip, its frame numbers and ""; or placeholders and an error message."""
        video_id, clip_index = divmod(int(record), self._clips_per_video)
        try:
            if self._has_paths and not content:
                file, timeline = files.open_path(address)
            else:
                file, timeline = files.open_content(address, content)
            span = self._spans[video_id]
            frame_ids = self._sampler.choose_frames(timeline, span, clip_index, draws)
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
