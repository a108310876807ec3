"""Writes small videos."""

import fractions
import os

import av
import numpy as np

X264 = {"x264-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0"}


def write(
    path,
    codec="libx264",
    options=X264,
    stamps=range(0, 1200, 40),
    format="yuv420p",
    muxing=None,
    prepare=None,
    frames=None,
):
    """Noise that drifts, at these milliseconds."""
    os.environ["SVT_LOG"] = "1"
    scene, tick = (
        np.random.default_rng(0).integers(0, 256, (16, 60, 3), np.uint8).repeat(4, 0).repeat(4, 1),
        fractions.Fraction(1, 1000),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing or {}) as container:
        stream = container.add_stream(
            codec, rate=25, options=options, width=96, height=64, pix_fmt=format
        )
        if set(np.diff(stamps)) != {40}:
            stream.codec_context.time_base = tick
        if prepare:
            prepare(stream)
        for number, stamp in enumerate(stamps):
            drift = np.ascontiguousarray(np.roll(scene, 3 * number, 1)[:, :96])
            frame = frames() if frames else av.VideoFrame.from_ndarray(drift, "rgb24")
            frame.pts, frame.time_base = int(stamp), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
