"""Chooses which frames of a video make a clip."""

import dataclasses

import numpy as np

from tfext.sources.video.ffmpeg import VideoError
from tfext.sources.video.timeline import Timeline

SAMPLINGS = ("dense", "segments")
_MIN_SPAN_TOLERANCE = 1e-5  # In seconds, for a start or an end that a table has rounded.


@dataclasses.dataclass(frozen=True)
class FrameSampler:
    """Chooses the frames of a clip. The attributes are the arguments of `Videos`."""

    length: int
    sampling: str
    stride: int
    fps: float | None
    repeat_last: bool
    clips: int | None

    def __post_init__(self) -> None:
        if self.sampling == "segments" and (self.stride != 1 or self.fps):
            raise ValueError(
                'sampling="segments" spreads its frames over the whole video, so it takes no '
                "stride or fps."
            )

    @property
    def num_draws(self) -> int:
        """How many random numbers a clip takes."""
        return self.length if self.sampling == "segments" else 1

    def choose_frames(
        self, timeline: Timeline, span: np.ndarray, clip_index: int, draws: np.ndarray
    ) -> np.ndarray:
        """Returns the numbers of one clip's frames. Raises `VideoError` if the video is too short.

        Args:
          timeline: The video's timeline.
          span: The start and end of the part to use, in seconds. NaN means no limit.
          clip_index: Which of the video's `clips` this is.
          draws: `num_draws` uniform random numbers in [0, 1), for use if `clips` is None.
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

        if self.sampling == "segments":
            return low + self._choose_in_segments(high - low, clip_index, draws)
        first = low + self._choose_start(max(num_starts, 1), clip_index, draws[0])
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

    def _choose_in_segments(
        self, num_frames: int, clip_index: int, draws: np.ndarray
    ) -> np.ndarray:
        """Returns one of `num_frames` frames for each of `length` equal segments."""
        segments = np.arange(self.length)
        if num_frames < self.length:
            return np.minimum(segments, num_frames - 1)
        if self.clips is None:
            # Each frame belongs to one segment, so that none is drawn twice.
            bounds = np.arange(self.length + 1) * num_frames // self.length
            return bounds[:-1] + (draws * np.diff(bounds)).astype(np.int64)
        # The frame at (clip_index + 1/2) / clips of each segment, in integers to be exact.
        half_steps = 2 * (segments * self.clips + clip_index) + 1
        return half_steps * num_frames // (2 * self.clips * self.length)

    def _too_short_error(self, start: float, end: float, num_frames: int) -> VideoError:
        last_step = (self.length - 1) * self.stride
        needed = f"{last_step / self.fps:.3g} s" if self.fps else f"{last_step + 1} frames"
        advice = ". repeat_last=True repeats its last" if num_frames else ""
        return VideoError(
            f"it is too short: a clip spans {needed}, and from {start:g} s to {end:.5g} s it "
            f"has {num_frames} frames{advice}"
        )
