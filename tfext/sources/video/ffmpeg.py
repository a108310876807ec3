"""Opens a video with PyAV, such that FFmpeg can reach nothing but that one file."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from tfext.ops.decode import MAX_PIXELS

# A playlist opens its parts through a protocol, and there is none of this name.
_CONFINED = {"protocol_whitelist": "none"}
_LIMITED = {"max_pixels": str(MAX_PIXELS), "threads": "1"}  # The clips are what runs in parallel.
_TOLD = ("width", "height", "colorspace", "color_range", "reorder_depth")


class Unusable(ValueError):
    """What is wrong with one video."""


def library() -> Any:
    try:
        return importlib.import_module("av")
    except ImportError:
        raise ImportError("Videos need PyAV: pip install 'tfext[video]'.") from None


@contextlib.contextmanager
def opened(file: IO[bytes]) -> Iterator[tuple[Any, Any]]:
    """The container, and the stream of images that FFmpeg takes for its best."""
    file.seek(0)
    options = {"options": _LIMITED, "container_options": _CONFINED, "metadata_errors": "replace"}
    with explained(), library().open(file, "r", **options) as container:
        stream = container.streams.best("video")
        if stream is None or (decoder := stream.codec_context) is None:
            raise Unusable("it has no images that FFmpeg decodes")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise Unusable(
                f"its frames are {decoder.height}x{decoder.width}, which is more than the limit "
                f"of {MAX_PIXELS:,} pixels"
            )
        decoder.options = dict(_LIMITED)
        yield container, stream


def settings_of(decoder: Any) -> list[Any]:
    """What its container has told it, as JSON's values."""
    return [decoder.name, (decoder.extradata or b"").hex(), *(getattr(decoder, n) for n in _TOLD)]


def decoder_with(settings: list[Any]) -> Any:
    """One that needs no container."""
    decoder = library().CodecContext.create(settings[0], "r")
    decoder.extradata = bytes.fromhex(settings[1])
    for name, value in zip(_TOLD, settings[2:]):
        setattr(decoder, name, value)
    decoder.options = dict(_LIMITED)
    return decoder


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except library().FFmpegError as error:
        raise Unusable(f"it is damaged, or is no single video file ({error.strerror})") from None


def frames_of(decoder: Any, packets: Iterable[Any]) -> Iterator[Any]:
    """Decodes them, and then drains the decoder."""
    for packet in packets:
        yield from map(_sound, decoder.decode(packet)) if packet.size else ()
    yield from map(_sound, decoder.decode(None))


def _sound(frame: Any) -> Any:
    if frame.is_corrupt:
        raise Unusable("it has a damaged frame")
    return frame
