"""When each frame of a video is shown, and which packets lead to it."""

import json
import os
from typing import IO, Any, NamedTuple, Self

import numpy as np

from tfext.common.cache import Arrays
from tfext.sources.video import ffmpeg
from tfext.sources.video.ffmpeg import Unusable

# With these, each packet is one frame and has its time, so that none need be decoded to count them.
_REGULAR_CONTAINERS = ("mov", "matroska", "mpegts", "flv")
_REGULAR_CODECS = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_UNKNOWN_OR_PROGRESSIVE = (0, 1)


class _Packet(NamedTuple):
    stamp: int | None
    is_key: bool
    is_hidden: bool  # By an edit list.
    is_spare: bool
    duration: int
    span: tuple[int, int] | None  # Where its bytes start and end, if it needs nothing else.


class Timeline(NamedTuple):
    times: np.ndarray  # Of each frame and of the end, in seconds after the first.
    stamps: np.ndarray  # Each frame's in the file. There are none, unless it can seek by them.
    packets: np.ndarray  # Their stamps, in the order of decoding.
    keys: np.ndarray  # The places of those at which decoding can start.
    spare: np.ndarray  # Those of the packets that no other frame needs.
    spans: np.ndarray  # Of the packets' bytes, if they can be decoded without the container.
    decoder: list[Any]  # Its settings, for that.
    slack: float  # By how much the file may have rounded a time.
    size: tuple[int, int]  # The stored (height, width).
    turn: tuple[bool, bool, bool]  # To show it: whether to swap the axes, and to reverse y, and x.

    def packed(self) -> Arrays:
        """As two arrays, since each takes its time to load."""
        places = self.stamps, self.packets, self.keys, self.spare
        arrays = self.times.view(np.int64), *places, self.spans.ravel()
        rest = json.dumps([list(map(len, arrays)), *self[len(arrays) :]])
        return {"numbers": np.concatenate(arrays), "rest": np.array(rest.encode())}

    @classmethod
    def unpacked(cls, arrays: Arrays) -> Self:
        lengths, *rest = json.loads(arrays["rest"].item())
        times, *places, spans = np.split(arrays["numbers"], np.cumsum(lengths)[:-1])
        return cls._make([times.view(np.float64), *places, spans.reshape(-1, 2), *rest])

    @classmethod
    def of(cls, file: IO[bytes]) -> Self:
        length = file.seek(0, os.SEEK_END)
        with ffmpeg.opened(file) as (container, stream):
            packets, tick = _packets(container, stream, length), float(stream.time_base)
            is_regular = _is_regular(container, stream, packets)
            step, own = 1 / float(stream.guessed_rate or 25), stream.codec_context
            decoder = ffmpeg.settings_of(own)
            is_plain = container.format.name.startswith("mov") and own.name in ("h264", "hevc")
        with ffmpeg.opened(file) as (container, stream):
            frames = ffmpeg.frames_of(stream, container.demux(stream))
            if (first := next(frames, None)) is None:
                raise Unusable("it has no frame")
            size, turn = (first.height, first.width), _turn(first)
            stamps: list[Any] = sorted(p.stamp or 0 for p in packets if not p.is_hidden)
            if not is_regular or first.pts != stamps[0]:
                stamps = [first.pts, *(frame.pts for frame in frames)]

        stored, spans = [packet.stamp for packet in packets], [packet.span for packet in packets]
        are_distinct = None not in stamps and len(set(stamps)) == len(stamps)
        times = np.sort(stamps) * tick if are_distinct else np.arange(len(stamps)) * step
        last = next((p.duration for p in packets if p.stamp == stamps[-1] and are_distinct), 0)
        can_seek = are_distinct and stamps == sorted(stamps) and None not in stored
        can_seek = can_seek and len(set(stored)) == len(stored) and set(stamps) <= set(stored)
        return cls(
            np.append(times, times[-1] + (last * tick or step)) - times[0],
            np.array(stamps if can_seek else [], np.int64),
            np.array(stored if can_seek else [], np.int64),
            np.flatnonzero([packet.is_key for packet in packets]),
            np.flatnonzero([packet.is_spare for packet in packets]),
            np.array(spans if is_plain and None not in spans else [], np.int64).reshape(-1, 2),
            decoder,
            0.999 * tick if tick == 1e-3 else 1e-9,
            size,
            turn,
        )


def _packets(container: Any, stream: Any, length: int) -> list[_Packet]:
    packets, end = [], 0.0
    is_cut = any(entry.pos + entry.size > length for entry in stream.index_entries[-1:])
    for packet in (each for each in container.demux() if each.size):
        is_cut |= packet.is_corrupt
        end = max(end, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
        if packet.stream_index == stream.index:
            stands_alone = packet.pos is not None and not list(packet.iter_sidedata())
            span = (packet.pos, packet.pos + packet.size) if stands_alone else None
            kinds = packet.is_keyframe, packet.is_discard, _is_spare(packet, stream.codec_context)
            packets.append(_Packet(packet.pts, *kinds, packet.duration or 0, span))
    # Matroska's reader stops quietly.
    is_cut |= "matroska" in container.format.name and end < (container.duration or 0) / 1e6 - 0.25
    if is_cut:
        raise Unusable("it is truncated, or lacks some of its data")
    return packets


def _is_spare(packet: Any, decoder: Any) -> bool:
    """Whether it is H.264 whose units all say that nothing refers to them.

    H.265's frames that say so may yet serve a higher layer.
    """
    header = decoder.extradata or b""
    if decoder.name != "h264" or len(header) < 5 or header[0] != 1:  # Its units have no lengths.
        return False
    data, place, width = memoryview(packet), 0, header[4] % 4 + 1
    while place + width < len(data) and data[place + width] < 0x20:
        place += width + int.from_bytes(data[place : place + width])
    return place == len(data)


def _is_regular(container: Any, stream: Any, packets: list[_Packet]) -> bool:
    decoder, stamps = stream.codec_context, [packet.stamp for packet in packets]
    if None in stamps or not packets or all(packet.is_hidden for packet in packets):
        return False
    is_in_order = bool(np.all(np.diff(np.array(stamps)) > 0))
    return (
        container.format.name.partition(",")[0] in _REGULAR_CONTAINERS
        and decoder.codec.canonical_name in _REGULAR_CODECS
        and decoder.field_order in _UNKNOWN_OR_PROGRESSIVE
        and len(set(stamps)) == len(stamps)
        and packets[0].is_key
        and not (decoder.has_b_frames and is_in_order)  # Those may be the times of decoding.
    )


def _turn(frame: Any) -> tuple[bool, bool, bool]:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, False, False
    # It takes (x, y) to (a x + c y, b x + d y).
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    return (True, b < 0, c < 0) if abs(b) > abs(a) else (False, d < 0, a < 0)
