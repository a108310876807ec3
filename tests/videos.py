"""Writes small videos for tests."""

import fractions
import os

import av
import numpy as np

# A key frame in every 8, with B-frames between them.
X264 = {"x264-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0"}

_HEIGHT = 64
_WIDTH = 96
_FRAME_RATE = 25
_MILLISECOND = fractions.Fraction(1, 1000)


def write(
    path,
    codec="libx264",
    options=X264,
    stamps=range(0, 1200, 40),
    pixel_format="yuv420p",
    muxing=None,
    prepare=None,
    make_frame=None,
):
    """Writes a 64x96 video of noise that drifts sideways, and returns its path.

    Args:
      path: The file to write. Its extension chooses the container.
      codec: The name of FFmpeg's encoder.
      options: The encoder's options.
      stamps: When each frame is shown, in milliseconds.
      pixel_format: The format of the encoded frames.
      muxing: The container's options.
      prepare: A function that is called with the stream before anything is encoded.
      make_frame: A function that returns the next frame, in place of the noise.
    """
    os.environ["SVT_LOG"] = "1"  # Otherwise the AV1 encoder prints its settings.
    noise = np.random.default_rng(0).integers(0, 256, (16, 60, 3), np.uint8)
    scene = noise.repeat(4, axis=0).repeat(4, axis=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing or {}) as container:
        stream = container.add_stream(
            codec,
            rate=_FRAME_RATE,
            options=options,
            width=_WIDTH,
            height=_HEIGHT,
            pix_fmt=pixel_format,
        )
        if set(np.diff(stamps)) != {1000 // _FRAME_RATE}:
            stream.codec_context.time_base = _MILLISECOND
        if prepare:
            prepare(stream)
        for index, stamp in enumerate(stamps):
            if make_frame:
                frame = make_frame()
            else:
                pixels = np.ascontiguousarray(np.roll(scene, 3 * index, axis=1)[:, :_WIDTH])
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = int(stamp)
            frame.time_base = _MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
