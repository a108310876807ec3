"""Decodes chosen frames of a video, and as few other frames as it can."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

import numpy as np

from tfext.sources.video import ffmpeg
from tfext.sources.video.ffmpeg import VideoError
from tfext.sources.video.timeline import Timeline

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

    # Frames in display order, each with its number in the whole video.
    NumberedFrames = Iterator[tuple[int, av.VideoFrame]]
    # Takes an index into `Timeline.key_packets` and the rising indices of some packets from that
    # key frame on, and returns those packets.
    PacketReader = Callable[[int, np.ndarray], Iterator[av.Packet]]

_INTRA_FRAME = 1  # FFmpeg's AV_PICTURE_TYPE_I.
_SEEK_MARGIN_SECONDS = 10
_ALIGNMENT = 64  # TensorFlow takes over an array with this alignment without a copy.


@dataclasses.dataclass
class _PacketRun:
    """Consecutive packets that are decoded after one seek."""

    key_index: int  # Of its first packet, in `Timeline.key_packets`.
    last_packet: int


def decode_clip(file: IO[bytes], timeline: Timeline, frame_ids: np.ndarray) -> np.ndarray:
    """Returns the frames as upright RGB, TxHxWx3. `frame_ids` are sorted, and may repeat."""
    if timeline.can_seek:
        # Some files fail to seek, and some key frames are no real starting points.
        with contextlib.suppress(VideoError), _open_packets(file, timeline) as (decoder, reader):
            frames = _decode_by_seeking(decoder, reader, timeline, frame_ids)
            return _assemble_clip(frames, timeline, frame_ids)
    with ffmpeg.open_video(file) as (container, stream):
        all_frames = _decode_from_start(container, stream, timeline)
        frames = itertools.islice(all_frames, frame_ids[-1] + 1)
        return _assemble_clip(frames, timeline, frame_ids)


def check_all_frames(file: IO[bytes], timeline: Timeline) -> None:
    """Decodes the whole video, and raises `VideoError` if any frame is damaged or missing."""
    with ffmpeg.open_video(file) as (container, stream):
        num_decoded = sum(1 for _ in _decode_from_start(container, stream, timeline))
    if num_decoded != timeline.num_frames:
        raise VideoError("some of its frames cannot be decoded")


def _decode_from_start(
    container: InputContainer, stream: av.VideoStream, timeline: Timeline
) -> NumberedFrames:
    for frame_id, frame in enumerate(ffmpeg.decode_packets(stream, container.demux(stream))):
        # A decoder may drop a damaged frame silently, which would shift all later numbers.
        if timeline.can_seek and (
            frame_id >= timeline.num_frames or frame.pts != timeline.frame_pts[frame_id]
        ):
            raise VideoError(f"its frame {frame_id} cannot be decoded")
        yield frame_id, frame


def _decode_by_seeking(
    decoder: av.VideoCodecContext,
    read_packets: PacketReader,
    timeline: Timeline,
    frame_ids: np.ndarray,
) -> NumberedFrames:
    """Yields those of the frames that can be decoded exactly from the key frame before them."""
    ids_by_pts = dict(zip(timeline.frame_pts[frame_ids].tolist(), frame_ids.tolist()))
    wanted_pts = list(ids_by_pts)
    is_needed = np.ones(len(timeline.packet_pts), bool)
    disposable = timeline.disposable_packets
    is_needed[disposable] = np.isin(timeline.packet_pts[disposable], wanted_pts)

    for run in _plan_runs(timeline, wanted_pts):
        first_packet = timeline.key_packets[run.key_index]
        key_pts = timeline.packet_pts[first_packet]
        indices = np.arange(first_packet, run.last_packet + 1)
        packets = read_packets(run.key_index, indices[is_needed[indices]])
        # A stream with gradual refresh marks key frames that are not intra frames. What is decoded
        # from one of those differs from a decode from the start.
        is_exact = first_packet == 0
        for frame in ffmpeg.decode_packets(decoder, packets):
            if frame.pts == key_pts and frame.pict_type == _INTRA_FRAME:
                is_exact = True
            if is_exact and frame.pts in ids_by_pts:
                yield ids_by_pts[frame.pts], frame
        decoder.flush_buffers()


def _plan_runs(timeline: Timeline, wanted_pts: list[int]) -> list[_PacketRun]:
    """Returns the runs of packets that give these frames. Runs that touch are joined."""
    key_packets = timeline.key_packets
    key_pts = timeline.packet_pts[key_packets]
    runs: list[_PacketRun] = []
    for pts in wanted_pts:
        packet = int(np.argmax(timeline.packet_pts == pts))
        # In an open GOP, a frame that is shown before its key frame needs the previous one too.
        usable_keys = np.flatnonzero((key_packets <= packet) & (key_pts <= pts))
        if not len(usable_keys):
            raise VideoError("it has no key frame to start at")
        key_index = int(usable_keys[-1])
        if runs and key_packets[key_index] <= runs[-1].last_packet + 1:
            runs[-1].last_packet = max(runs[-1].last_packet, packet)
        else:
            runs.append(_PacketRun(key_index, packet))
    return runs


@contextlib.contextmanager
def _open_packets(
    file: IO[bytes], timeline: Timeline
) -> Iterator[tuple[av.VideoCodecContext, PacketReader]]:
    """Yields a decoder, and a function that reads packets for it.

    The container is bypassed where possible. Opening an MP4 takes a tenth of a short clip's time,
    and far more for a long file.
    """
    if len(timeline.packet_ranges):
        with ffmpeg.translate_errors():
            decoder = timeline.decoder_settings.create_decoder()
            yield decoder, lambda _, indices: _read_raw_packets(file, timeline, indices)
    else:
        with ffmpeg.open_video(file) as (container, stream):
            reader = functools.partial(_demux_packets, container, stream, timeline)
            yield stream.codec_context, reader


def _read_raw_packets(
    file: IO[bytes], timeline: Timeline, indices: np.ndarray
) -> Iterator[av.Packet]:
    packet_class = ffmpeg.import_av().Packet
    timestamps = timeline.packet_pts[indices].tolist()
    for pts, (start, end) in zip(timestamps, timeline.packet_ranges[indices].tolist()):
        # A packet that is made from a size has the padding that FFmpeg needs after its data.
        packet = packet_class(end - start)
        file.seek(start)
        packet.update(file.read(end - start))
        packet.pts = pts
        yield packet


def _demux_packets(
    container: InputContainer,
    stream: av.VideoStream,
    timeline: Timeline,
    key_index: int,
    indices: np.ndarray,
) -> Iterator[av.Packet]:
    first_packet = timeline.key_packets[key_index]
    key_pts = int(timeline.packet_pts[first_packet])
    previous_key_pts = int(timeline.packet_pts[timeline.key_packets[max(key_index - 1, 0)]])
    margin = round(_SEEK_MARGIN_SECONDS / ffmpeg.time_base(stream))

    # Some containers seek by decoding time and land too late, so earlier targets are tried too.
    for target in (key_pts, previous_key_pts, previous_key_pts - margin):
        container.seek(target, stream=stream)
        packets = (packet for packet in container.demux(stream) if packet.size)
        key_packet = _skip_to_key_frame(packets, key_pts)
        if key_packet is not None and key_packet.pts == key_pts:
            is_wanted = np.isin(np.arange(first_packet, indices[-1] + 1), indices)
            run = itertools.chain([key_packet], packets)
            return (packet for keep, packet in zip(is_wanted, run) if keep)
    raise VideoError("it cannot seek")


def _skip_to_key_frame(packets: Iterator[av.Packet], min_pts: int) -> av.Packet | None:
    for packet in packets:
        if packet.is_keyframe and packet.pts is not None and packet.pts >= min_pts:
            return packet
    return None


def _assemble_clip(frames: NumberedFrames, timeline: Timeline, frame_ids: np.ndarray) -> np.ndarray:
    """Converts the wanted ones among `frames` to upright RGB. Raises if one does not come."""
    height, width = timeline.size
    transform = timeline.display_transform
    top, bottom, left, right = timeline.crop
    cropped_size = (height - top - bottom, width - left - right)
    upright_size = cropped_size[::-1] if transform.swap_axes else cropped_size
    clip = _allocate_aligned([len(frame_ids), *upright_size, 3])

    # This view of the clip has the stored orientation, so writing to it rotates a frame.
    stored_view = clip
    if transform.flip_y:
        stored_view = stored_view[:, ::-1]
    if transform.flip_x:
        stored_view = stored_view[:, :, ::-1]
    if transform.swap_axes:
        stored_view = stored_view.swapaxes(1, 2)

    converter = ffmpeg.import_av().video.reformatter.VideoReformatter()
    num_filled = 0
    for frame_id, frame in frames:
        if num_filled < len(frame_ids) and frame_id == frame_ids[num_filled]:
            rgb = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
            while num_filled < len(frame_ids) and frame_id == frame_ids[num_filled]:
                stored_view[num_filled] = rgb[top : height - bottom, left : width - right]
                num_filled += 1
    if num_filled < len(frame_ids):
        raise VideoError(f"its frame {frame_ids[num_filled]} cannot be decoded")
    return clip


def _allocate_aligned(shape: list[int]) -> np.ndarray:
    size = math.prod(shape)
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT
    return buffer[offset : offset + size].reshape(shape)
