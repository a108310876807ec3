"""Opens a video with PyAV, in such a way that FFmpeg can reach nothing but that one file."""

from __future__ import annotations

import contextlib
import fractions
import importlib
import types
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

from tfext.ops.decode import MAX_PIXELS

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

# A playlist opens its parts through a protocol. There is no protocol named "none", so it cannot.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}
# One thread is enough, because many clips are decoded in parallel.
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS), "threads": "1"}


class VideoError(ValueError):
    """One video is damaged or cannot give the clip. The message follows the file's name."""


class DecoderSettings(NamedTuple):
    """What a container tells its decoder, which is enough to decode packets without it.

    The cache stores these as a JSON list, so their order must not change.
    """

    codec: str
    extradata_hex: str
    width: int
    height: int
    colorspace: int
    color_range: int
    reorder_depth: int

    @classmethod
    def from_decoder(cls, decoder: av.VideoCodecContext) -> DecoderSettings:
        return cls(
            codec=decoder.name,
            extradata_hex=(decoder.extradata or b"").hex(),
            width=decoder.width,
            height=decoder.height,
            colorspace=decoder.colorspace,
            color_range=decoder.color_range,
            reorder_depth=decoder.reorder_depth,
        )

    def create_decoder(self) -> av.VideoCodecContext:
        decoder = import_av().CodecContext.create(self.codec, "r")
        decoder.extradata = bytes.fromhex(self.extradata_hex)
        decoder.width = self.width
        decoder.height = self.height
        decoder.colorspace = self.colorspace
        decoder.color_range = self.color_range
        decoder.reorder_depth = self.reorder_depth
        decoder.options = dict(_DECODER_OPTIONS)
        return decoder


def import_av() -> types.ModuleType:
    """Returns PyAV, or raises an ImportError that says how to install it."""
    try:
        return importlib.import_module("av")
    except ImportError:
        raise ImportError("Videos need PyAV: pip install 'tfext[video]'.") from None


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Raises FFmpeg's errors as `VideoError`s."""
    try:
        yield
    except import_av().FFmpegError as error:
        raise VideoError(f"it is damaged, or is no single video file ({error.strerror})") from None


@contextlib.contextmanager
def open_video(file: IO[bytes]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yields the container, and the video stream that FFmpeg takes for the best.

    FFmpeg's errors within the `with` block become `VideoError`s.
    """
    file.seek(0)
    with (
        translate_errors(),
        import_av().open(
            file,
            "r",
            options=_DECODER_OPTIONS,
            container_options=_CONTAINER_OPTIONS,
            metadata_errors="replace",
        ) as container,
    ):
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise VideoError("it has no images that FFmpeg decodes")
        decoder = stream.codec_context
        if decoder.width * decoder.height > MAX_PIXELS:
            raise VideoError(
                f"its frames are {decoder.height}x{decoder.width}, which is more than the limit "
                f"of {MAX_PIXELS:,} pixels"
            )
        decoder.options = dict(_DECODER_OPTIONS)
        yield container, stream


def time_base(stream: av.VideoStream) -> fractions.Fraction:
    """Returns the seconds that one tick of the stream's timestamps stands for."""
    if stream.time_base is None:
        raise VideoError("its timestamps have no unit")
    return stream.time_base


def decode_packets(
    decoder: av.VideoCodecContext | av.VideoStream, packets: Iterable[av.Packet]
) -> Iterator[av.VideoFrame]:
    """Yields the packets' frames in display order, and then those that the decoder held back."""
    for packet in packets:
        if packet.size:  # An empty packet would end the stream early.
            yield from map(_require_intact, decoder.decode(packet))
    yield from map(_require_intact, decoder.decode(None))


def _require_intact(frame: av.VideoFrame) -> av.VideoFrame:
    if frame.is_corrupt:
        raise VideoError("it has a damaged frame")
    return frame
