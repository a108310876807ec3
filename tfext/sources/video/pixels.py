"""Decodes some frames of a video, and as few others as it can."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from tfext.sources.video import ffmpeg
from tfext.sources.video.ffmpeg import Unusable
from tfext.sources.video.timeline import Timeline

Numbered = Iterator[tuple[int, Any]]
# From a key frame's number, and some places from its own on, to the packets there.
Read = Callable[[int, np.ndarray], Iterator[Any]]

_INTRA = 1  # FFmpeg's number for that type of image.


def decoded(file: IO[bytes], timeline: Timeline, numbers: np.ndarray) -> np.ndarray:
    """Upright RGB for each of these frames, which are in order and may repeat."""
    if len(timeline.stamps):
        # Some key frames are no true start, and some files cannot seek.
        with contextlib.suppress(Unusable), _reading(file, timeline) as (decoder, read):
            return _clip(_sought(decoder, read, timeline, numbers), timeline, numbers)
    with ffmpeg.opened(file) as (container, stream):
        frames = itertools.islice(_from_the_start(container, stream, timeline), numbers[-1] + 1)
        return _clip(frames, timeline, numbers)


def check(file: IO[bytes], timeline: Timeline) -> None:
    """Decodes every frame."""
    with ffmpeg.opened(file) as (container, stream):
        if sum(1 for _ in _from_the_start(container, stream, timeline)) + 1 != len(timeline.times):
            raise Unusable("some of its frames cannot be decoded")


def _from_the_start(container: Any, stream: Any, timeline: Timeline) -> Numbered:
    for number, frame in enumerate(ffmpeg.frames_of(stream, container.demux(stream))):
        if len(timeline.stamps) and frame.pts not in timeline.stamps[number : number + 1]:
            raise Unusable(f"its frame {number} cannot be decoded")
        yield number, frame


@contextlib.contextmanager
def _reading(file: IO[bytes], timeline: Timeline) -> Iterator[tuple[Any, Read]]:
    """Opening an MP4 takes a tenth of a short clip's time, and far more in a long file."""
    if not len(timeline.spans):
        with ffmpeg.opened(file) as (container, stream):
            yield stream.codec_context, functools.partial(_demuxed, container, stream, timeline)
        return
    make = ffmpeg.library().Packet

    def read(key: int, own: np.ndarray) -> Iterator[Any]:
        stamps, spans = timeline.packets[own].tolist(), timeline.spans[own].tolist()
        for stamp, (start, stop) in zip(stamps, spans):
            packet = make(stop - start)  # Made by its size, it has the padding that FFmpeg needs.
            file.seek(start)
            packet.update(file.read(stop - start))
            packet.pts = stamp
            yield packet

    with ffmpeg.explained():
        yield ffmpeg.decoder_with(timeline.decoder), read


def _sought(decoder: Any, read: Read, timeline: Timeline, numbers: np.ndarray) -> Numbered:
    wanted = dict(zip(timeline.stamps[numbers].tolist(), numbers.tolist()))
    is_needed = np.ones(len(timeline.packets), bool)
    is_needed[timeline.spare] = np.isin(timeline.packets[timeline.spare], list(wanted))
    for key, last in _runs(timeline, list(wanted)):
        # A stream that refreshes bit by bit marks key frames, but what follows them is not exact.
        start, is_exact = timeline.packets[timeline.keys[key]], not timeline.keys[key]
        places = np.arange(timeline.keys[key], last + 1)
        for frame in ffmpeg.frames_of(decoder, read(key, places[is_needed[places]])):
            is_exact = is_exact or (frame.pts == start and frame.pict_type == _INTRA)
            if is_exact and frame.pts in wanted:
                yield wanted[frame.pts], frame
        decoder.flush_buffers()


def _runs(timeline: Timeline, stamps: list[int]) -> list[list[int]]:
    """For each stretch to decode: the number of its key frame, and the place of its last packet."""
    runs: list[list[int]] = []
    for stamp in stamps:
        place = int(np.argmax(timeline.packets == stamp))
        # In an open group, what is shown before the key frame needs the group before.
        keys = np.flatnonzero((timeline.keys <= place) & (timeline.packets[timeline.keys] <= stamp))
        if not len(keys):
            raise Unusable("it has no key frame to start at")
        if not runs or timeline.keys[keys[-1]] > runs[-1][1] + 1:
            runs.append([keys[-1], place])
        runs[-1][1] = max(runs[-1][1], place)
    return runs


def _demuxed(
    container: Any, stream: Any, timeline: Timeline, key: int, own: np.ndarray
) -> Iterator[Any]:
    """Some containers seek by the time of decoding, and then land too late."""
    keys = timeline.packets[timeline.keys[max(key - 1, 0) : key + 1]].tolist()
    for target in keys[-1], keys[0], keys[0] - round(10 / stream.time_base):
        container.seek(target, stream=stream)
        packets = (packet for packet in container.demux(stream) if packet.size)
        starts = (p for p in packets if p.is_keyframe and p.pts is not None and p.pts >= keys[-1])
        if (start := next(starts, None)) is not None and start.pts == keys[-1]:
            is_own = np.isin(np.arange(timeline.keys[key], own[-1] + 1), own)
            return (
                packet for keeps, packet in zip(is_own, itertools.chain([start], packets)) if keeps
            )
    raise Unusable("it cannot seek")


def _clip(frames: Numbered, timeline: Timeline, numbers: np.ndarray) -> np.ndarray:
    (height, width), (swaps, *reverses) = timeline.size, timeline.turn
    clip = _aligned([len(numbers), *((width, height) if swaps else (height, width)), 3])
    stored = np.flip(clip, tuple(1 + axis for axis in (0, 1) if reverses[axis]))
    stored = stored.swapaxes(1, 2) if swaps else stored
    converter, done = ffmpeg.library().video.reformatter.VideoReformatter(), 0
    wanted = [*numbers.tolist(), None]
    for number, frame in frames:
        if number == wanted[done]:
            rgb = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
            while number == wanted[done]:
                stored[done], done = rgb, done + 1
    if done < len(numbers):
        raise Unusable(f"its frame {wanted[done]} cannot be decoded")
    return clip


def _aligned(shape: list[int]) -> np.ndarray:
    """TensorFlow takes such an array over without a copy."""
    room = np.empty(math.prod(shape) + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: len(room) - 64].reshape(shape)
