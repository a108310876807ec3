"""Tells which files are videos, by their extensions or else by their first bytes."""

import os
import re
from collections.abc import Sequence

from tfext import storage
from tfext.sources import image_formats

EXTENSIONS = (
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mj2", ".mkv", ".webm",
    ".mpg", ".mpeg", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2ts",
    ".avi", ".divx", ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".nut", ".rm", ".rmvb",
    ".ivf", ".y4m", ".mjpeg", ".mjpg", ".obu", ".h264", ".264", ".h265", ".265", ".hevc",
)  # fmt: skip
# Sound, subtitles and unfinished downloads. Some of them start as a video does.
_NON_VIDEO_EXTENSIONS = (".m4a", ".mka", ".weba", ".wav", ".mp3", ".flac", ".srt", ".vtt", ".part")
# MP4 and QuickTime, Matroska and WebM, and AVI.
_SIGNATURE = re.compile(rb"(?s)....ftyp(iso|mp4|avc1|dash|qt|M4V|3g)|\x1a\x45\xdf\xa3|RIFF....AVI ")
_SIGNATURE_BYTES = 12


def is_video(name: str) -> bool:
    """Returns whether a file's name has the extension of a video."""
    return name.lower().endswith(EXTENSIONS)


def is_any_video(path: str) -> bool:
    """Returns whether a file is a video. It is opened only if its extension does not tell."""
    if _has_known_extension(path):
        return is_video(path)
    with storage.open_file(path) as file:
        return bool(_SIGNATURE.match(file.read(_SIGNATURE_BYTES)))


def filter_videos(root: str, names: Sequence[str]) -> list[str]:
    """Returns, in their order, those `names` of files below `root` that are videos."""
    uncertain = [name for name in names if not _has_known_extension(name)]
    answers = storage.overlapped(is_any_video, [os.path.join(root, name) for name in uncertain])
    other_videos = {name for name, answer in zip(uncertain, answers) if answer}
    return [name for name in names if is_video(name) or name in other_videos]


def _has_known_extension(name: str) -> bool:
    is_listed = name.lower().endswith(EXTENSIONS + _NON_VIDEO_EXTENSIONS)
    return is_listed or image_formats.has_known_extension(name)
