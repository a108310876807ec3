"""TorchCodec, with torchvision's ops. It needs FFmpeg's libraries on the machine."""

import random
from typing import Any

import torch
import work
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from contenders import pool


def video(row: work.Row, files: work.Files) -> work.Steps:
    crop = v2.RandomResizedCrop(work.CROP, (0.3, 1))
    transform, span = (
        v2.Compose([crop, v2.RandomHorizontalFlip()]),
        (work.CLIP_FRAMES - 1) * work.CLIP_STRIDE + 1,
    )

    def clip(path: str) -> Any:
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        start = random.randint(0, len(decoder) - span)
        frames = decoder.get_frames_in_range(start, start + span, work.CLIP_STRIDE).data
        return transform(frames).permute(0, 2, 3, 1)

    return pool.steps(lambda paths: torch.stack(list(map(clip, paths))), [files.video], row)
