"""Scans a video for when each frame is shown, and for which packets are needed to decode it.

A file stores packets in decoding order, which may differ from the order in which their frames are
shown. A packet and its frame have the same presentation timestamp (pts), in the stream's own ticks.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from tfext.common.cache import Arrays
from tfext.sources.video import ffmpeg
from tfext.sources.video.crop import Crop, read_crop
from tfext.sources.video.ffmpeg import DecoderSettings, VideoError

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

# In these formats each packet is one frame and has its pts, so frames are counted without decoding.
_REGULAR_CONTAINERS = ("mov", "matroska", "mpegts", "flv")
_REGULAR_CODECS = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_UNKNOWN_OR_PROGRESSIVE = (0, 1)  # FFmpeg's field orders that do not mean interlacing.
_DEFAULT_FRAME_RATE = 25
_MAX_MISSING_SECONDS = 0.25  # A Matroska file that ends sooner than it says by more is truncated.
# FFmpeg notices a join of two TS files only after it, and blames one of the last packets before.
_PACKETS_BEFORE_JOIN = 2
_TRUNCATED = "it is truncated, or lacks some of its data"
_TS_SYNC_BYTE = b"\x47"


class DisplayTransform(NamedTuple):
    """How a stored frame is made upright. The axes are swapped first, and then flipped."""

    swap_axes: bool = False
    flip_y: bool = False
    flip_x: bool = False


class Timeline(NamedTuple):
    """All that is needed to choose a clip's frames and to decode only those.

    Attributes:
      times: When each frame is shown, and then when the video ends, in seconds from the first.
      frame_pts: The pts of each frame, in display order. It is empty if they are unfit for seeking.
      packet_pts: The pts of each packet, in decoding order. It is empty if `frame_pts` is.
      key_packets: The indices of the packets at which decoding can start.
      disposable_packets: The indices of the packets that no other frame depends on.
      packet_ranges: The start and end of each packet in the file, in bytes. It is empty unless the
        packets can be decoded without their container.
      decoder_settings: The settings for decoding them in that way.
      time_tolerance: By how many seconds the file may have rounded a time.
      size: The (height, width) of a frame as it is stored.
      crop: What the container asks to take off a stored frame.
      display_transform: How to make a frame upright.
    """

    times: np.ndarray
    frame_pts: np.ndarray
    packet_pts: np.ndarray
    key_packets: np.ndarray
    disposable_packets: np.ndarray
    packet_ranges: np.ndarray
    decoder_settings: DecoderSettings
    time_tolerance: float
    size: tuple[int, int]
    crop: Crop
    display_transform: DisplayTransform

    @property
    def num_frames(self) -> int:
        return len(self.times) - 1

    @property
    def can_seek(self) -> bool:
        return len(self.frame_pts) > 0

    def to_arrays(self) -> Arrays:
        """Packs the timeline for the cache, into only two arrays since each takes time to load."""
        arrays = [
            self.times.view(np.int64),
            self.frame_pts,
            self.packet_pts,
            self.key_packets,
            self.disposable_packets,
            self.packet_ranges.ravel(),
        ]
        lengths = list(map(len, arrays))
        rest = [
            lengths,
            self.decoder_settings,
            self.time_tolerance,
            self.size,
            self.crop,
            self.display_transform,
        ]
        return {"numbers": np.concatenate(arrays), "rest": np.array(json.dumps(rest).encode())}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Timeline:
        """Unpacks the result of `to_arrays`."""
        lengths, settings, tolerance, size, crop, transform = json.loads(arrays["rest"].item())
        pieces = np.split(arrays["numbers"], np.cumsum(lengths)[:-1])
        times, frame_pts, packet_pts, key_packets, disposable_packets, packet_ranges = pieces
        return cls(
            times=times.view(np.float64),
            frame_pts=frame_pts,
            packet_pts=packet_pts,
            key_packets=key_packets,
            disposable_packets=disposable_packets,
            packet_ranges=packet_ranges.reshape(-1, 2),
            decoder_settings=DecoderSettings(*settings),
            time_tolerance=tolerance,
            size=tuple(size),
            crop=Crop(*crop),
            display_transform=DisplayTransform(*transform),
        )


class _PacketInfo(NamedTuple):
    pts: int | None
    dts: int | None
    position: int | None
    duration: int
    is_corrupt: bool
    is_key: bool
    is_hidden: bool  # By an edit list: its frame is decoded, but never shown.
    is_disposable: bool
    byte_range: tuple[int, int] | None  # None if its bytes alone are not enough to decode it.


def scan(file: IO[bytes]) -> Timeline:
    """Reads a whole video, and returns its timeline. Raises `VideoError` if it is truncated.

    If the packets tell the frames' times, only the first frame is decoded. Otherwise all are.
    """
    file_size = file.seek(0, os.SEEK_END)
    with ffmpeg.open_video(file) as (container, stream):
        packets, is_other_corrupt = _scan_packets(container, stream, file_size)
        tick_seconds = float(ffmpeg.time_base(stream))
        frame_seconds = 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
        is_regular = _is_regular(container, stream, packets)
        settings = DecoderSettings.from_decoder(stream.codec_context)
        format_name = container.format.name
        stream_index = stream.index

    joins = _find_joins(file, packets) if format_name == "mpegts" else []
    _require_whole_packets(packets, is_other_corrupt, joins)
    # Where the clock starts again, timestamps tell neither the order of frames nor their times.
    has_one_clock = not any(_clock_restarts(packets, join) for join in joins)

    with ffmpeg.open_video(file) as (container, stream):
        frames = ffmpeg.decode_packets(stream, container.demux(stream))
        first_frame = next(frames, None)
        if first_frame is None:
            raise VideoError("it has no frame")
        size = (first_frame.height, first_frame.width)
        display_transform = _read_display_transform(first_frame)
        frame_pts: Sequence[int | None]
        frame_pts = sorted(packet.pts or 0 for packet in packets if not packet.is_hidden)
        if not (is_regular and has_one_clock) or first_frame.pts != frame_pts[0]:
            frame_pts = [first_frame.pts, *(frame.pts for frame in frames)]

    if not has_one_clock:
        frame_pts = [None] * len(frame_pts)
    packet_pts = [packet.pts for packet in packets]
    is_mp4 = format_name.startswith("mov")
    can_seek = _can_seek(frame_pts, packet_pts)
    byte_ranges = [packet.byte_range for packet in packets]
    can_skip_container = is_mp4 and settings.codec in ("h264", "hevc") and None not in byte_ranges
    # Matroska and FLV round times to milliseconds, which most frame rates do not divide.
    is_rounded = tick_seconds == 1e-3
    return Timeline(
        times=_frame_times(frame_pts, packets, tick_seconds, frame_seconds),
        frame_pts=np.array(frame_pts if can_seek else [], np.int64),
        packet_pts=np.array(packet_pts if can_seek else [], np.int64),
        key_packets=np.flatnonzero([packet.is_key for packet in packets]),
        disposable_packets=np.flatnonzero([packet.is_disposable for packet in packets]),
        packet_ranges=np.array(byte_ranges if can_skip_container else [], np.int64).reshape(-1, 2),
        decoder_settings=settings,
        time_tolerance=0.999 * tick_seconds if is_rounded else 1e-9,
        size=size,
        crop=read_crop(file, format_name, stream_index, size),
        display_transform=display_transform,
    )


def _scan_packets(
    container: InputContainer, stream: av.VideoStream, file_size: int
) -> tuple[list[_PacketInfo], bool]:
    """Returns the stream's packets, and whether FFmpeg marks one of another stream as corrupt."""
    is_other_corrupt = False
    is_truncated = any(entry.pos + entry.size > file_size for entry in stream.index_entries[-1:])
    end_seconds = 0.0
    packets = []
    for packet in container.demux():
        if not packet.size:
            continue
        end_ticks = (packet.pts or 0) + (packet.duration or 0)
        end_seconds = max(end_seconds, float(end_ticks * packet.time_base))
        if packet.stream_index == stream.index:
            packets.append(_describe_packet(packet, stream.codec_context))
        else:
            is_other_corrupt |= packet.is_corrupt

    if "matroska" in container.format.name:  # Its reader stops at a cut without an error.
        stated_seconds = (container.duration or 0) / 1e6
        is_truncated |= end_seconds < stated_seconds - _MAX_MISSING_SECONDS
    if is_truncated:
        raise VideoError(_TRUNCATED)
    return packets, is_other_corrupt


def _find_joins(file: IO[bytes], packets: list[_PacketInfo]) -> list[int]:
    """Returns the packets of a transport stream at which `cat` seems to have appended another.

    Such a packet is a key frame, at which the clock or the stream's continuity counter restarts.
    """

    def counter_restarts(packet: _PacketInfo) -> bool:
        file.seek(packet.position or 0)
        _, _, header = file.read(8).partition(_TS_SYNC_BYTE)  # M2TS has four bytes before it.
        return len(header) > 2 and header[2] & 0x0F == 0

    joins = []
    for index, packet in enumerate(packets):
        if index == 0 or not packet.is_key:
            continue
        previous = packets[max(index - _PACKETS_BEFORE_JOIN, 0) : index]
        follows_break = any(earlier.is_corrupt for earlier in previous)
        if _clock_restarts(packets, index) or (follows_break and counter_restarts(packet)):
            joins.append(index)
    return joins


def _clock_restarts(packets: list[_PacketInfo], index: int) -> bool:
    before, after = packets[index - 1].dts, packets[index].dts
    return before is not None and after is not None and after <= before


def _require_whole_packets(
    packets: list[_PacketInfo], is_other_corrupt: bool, joins: list[int]
) -> None:
    """Raises if FFmpeg marks a packet as corrupt, unless that is its mistake at a join."""
    corrupt = {index for index, packet in enumerate(packets) if packet.is_corrupt}
    for join in joins:
        corrupt.difference_update(range(join - _PACKETS_BEFORE_JOIN, join))
    if corrupt or (is_other_corrupt and not joins):
        raise VideoError(_TRUNCATED)


def _describe_packet(packet: av.Packet, decoder: av.VideoCodecContext) -> _PacketInfo:
    byte_range = None
    if packet.pos is not None and not list(packet.iter_sidedata()):
        byte_range = (packet.pos, packet.pos + packet.size)
    return _PacketInfo(
        pts=packet.pts,
        dts=packet.dts,
        position=packet.pos,
        duration=packet.duration or 0,
        is_corrupt=packet.is_corrupt,
        is_key=packet.is_keyframe,
        is_hidden=packet.is_discard,
        is_disposable=_is_disposable(packet, decoder),
        byte_range=byte_range,
    )


def _is_disposable(packet: av.Packet, decoder: av.VideoCodecContext) -> bool:
    """Returns whether a packet is H.264 whose NAL units all say that nothing refers to them.

    H.265 is left out, because its frames that say so may still serve a higher layer.
    """
    # Only with an avcC record, whose version is 1, does each unit start with its length.
    config = decoder.extradata or b""
    if decoder.name != "h264" or len(config) < 5 or config[0] != 1:
        return False
    length_size = (config[4] & 0b11) + 1
    data = memoryview(packet)
    offset = 0
    while offset + length_size < len(data):
        unit_start = offset + length_size
        nal_ref_idc = data[unit_start] >> 5
        if nal_ref_idc:
            return False
        offset = unit_start + int.from_bytes(data[offset:unit_start])
    return offset == len(data)


def _is_regular(
    container: InputContainer, stream: av.VideoStream, packets: list[_PacketInfo]
) -> bool:
    """Returns whether each packet can be trusted to be one frame, and to have that frame's pts."""
    packet_pts = [packet.pts for packet in packets]
    if not _are_distinct(packet_pts) or all(packet.is_hidden for packet in packets):
        return False
    decoder = stream.codec_context
    # B-frames are stored out of order, so timestamps that only rise may be the times of decoding.
    may_be_decoding_times = decoder.has_b_frames and _are_increasing(packet_pts)
    return (
        container.format.name.partition(",")[0] in _REGULAR_CONTAINERS
        and decoder.codec.canonical_name in _REGULAR_CODECS
        and decoder.field_order in _UNKNOWN_OR_PROGRESSIVE
        and packets[0].is_key
        and not may_be_decoding_times
    )


def _are_distinct(timestamps: Sequence[int | None]) -> bool:
    """Returns whether all the timestamps are known, and no two are equal."""
    return None not in timestamps and len(set(timestamps)) == len(timestamps)


def _are_increasing(timestamps: Sequence[int | None]) -> bool:
    if None in timestamps:
        return False
    array = np.array(timestamps)
    return bool(np.all(array[1:] > array[:-1]))


def _can_seek(frame_pts: Sequence[int | None], packet_pts: Sequence[int | None]) -> bool:
    """Returns whether a pts identifies both a frame and its packet."""
    return (
        _are_increasing(frame_pts)
        and _are_distinct(packet_pts)
        and set(frame_pts) <= set(packet_pts)
    )


def _frame_times(
    frame_pts: Sequence[int | None],
    packets: list[_PacketInfo],
    tick_seconds: float,
    frame_seconds: float,
) -> np.ndarray:
    """Returns `Timeline.times`. Frames without usable timestamps are `frame_seconds` apart."""
    if _are_distinct(frame_pts):
        starts = np.sort(np.array(frame_pts)) * tick_seconds
        last_ticks = next((packet.duration for packet in packets if packet.pts == frame_pts[-1]), 0)
        last_seconds = last_ticks * tick_seconds or frame_seconds
    else:
        starts = np.arange(len(frame_pts)) * frame_seconds
        last_seconds = frame_seconds
    return np.append(starts, starts[-1] + last_seconds) - starts[0]


def _read_display_transform(frame: av.VideoFrame) -> DisplayTransform:
    """Returns the rotation and flip that the file asks for, to the nearest quarter turn."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return DisplayTransform()
    # The matrix takes (x, y) to (a x + c y, b x + d y).
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    (a, b), (c, d) = matrix[:2, :2].tolist()
    if abs(b) > abs(a):
        return DisplayTransform(swap_axes=True, flip_y=b < 0, flip_x=c < 0)
    return DisplayTransform(swap_axes=False, flip_y=d < 0, flip_x=a < 0)
