"""Makes the source with a record for each video: a `Folder`, a `Table`, a `Tar` or plain files.

Those do the listing and the pairing, and raise their own errors. What is left for this module is
to say which of them the user means, and which of its fields is the video.
"""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfext import storage
from tfext.common import arguments
from tfext.sources import shards, video_formats
from tfext.sources.folder import Folder
from tfext.sources.listed import Listed, leave_unread, strings
from tfext.sources.source import Source
from tfext.sources.table.arrow import TableInput
from tfext.sources.table.rows import Table
from tfext.sources.tar import members
from tfext.sources.tar.webdataset import Tar, is_tar
from tfext.sources.video import tables
from tfext.sources.video_formats import is_video

# A source either reads each video's bytes, as this field, ...
CONTENT_KEY = tables.VIDEO_KEY
# ... or leaves its file unread, and `facts.paths` gives the path under this key.
FILE_KEY = tables.FILE_KEY
_TAR_MEMBERS_TO_INSPECT = 32


class _VideoFolder(Folder):
    """A `Folder` whose records are its videos."""

    never_throws = True
    _record_key = FILE_KEY

    def _find_records(self, root: str, file_names: Sequence[str]) -> list[str]:
        videos = video_formats.filter_videos(root, file_names)
        if not videos:
            raise ValueError(f"{root}: there is no video (such as .mp4) or tar file in it.")
        if tars := [name for name in file_names if is_tar(name) and os.sep not in name]:
            extension = os.path.splitext(tars[0])[1]
            raise ValueError(
                f"{root}: it holds both videos ({videos[0]}) and tar files ({tars[0]}). For the "
                f"videos give ignore={extension!r}, and for the tar files the pattern *{extension}."
            )
        return videos

    def _may_be_record(self, path: str) -> bool:
        return video_formats.is_any_video(path)


def file_holds_videos(path: str) -> bool:
    """Returns whether a file is a video, a tar file of videos, or a table of their paths."""
    if is_tar(path):
        arrays = members.TAR.index(shards.expand([path], is_tar)[0]).arrays
        bounds = arrays["name_bounds"][: _TAR_MEMBERS_TO_INSPECT + 1]
        names = (arrays["names"][start:end].tobytes() for start, end in itertools.pairwise(bounds))
        return any(is_video(os.fsdecode(name)) for name in names)
    if tables.is_table(path):
        return tables.lists_videos(path)
    return is_video(path)


def open_source(path: TableInput | Table, options: Mapping[str, Any]) -> Source:
    """Returns a source with a record for each video. It opens none of them.

    Args:
      path: The first argument of `Videos`.
      options: Those arguments of `Folder` that the user gave.
    """
    if isinstance(path, Table | Mapping):
        return _open_table(path, options)
    if isinstance(path, Source):
        raise TypeError(
            f"Videos takes a path or a whole Table, not {path!r}. To leave out some videos, slice "
            "or filter the Videos."
        )
    paths = arguments.paths("path", path)
    is_folder = len(paths) == 1 and storage.is_folder(paths[0])
    if is_folder and not _has_only_tars(paths[0]):
        return leave_unread(_VideoFolder(paths[0], **options), FILE_KEY)
    if is_folder or is_tar(storage.file_name(paths[0])):
        _refuse_options(options.keys() - {"unpaired"}, "tar files")
        return Tar(paths, fields={CONTENT_KEY: video_formats.EXTENSIONS}, **options)
    if tables.is_table(storage.file_name(paths[0])):
        return _open_table(paths, options)

    _refuse_options(options, "single files")
    files = _expand(paths)
    source = Listed({"file_name": strings(map(storage.file_name, files))}, {FILE_KEY: files})
    return leave_unread(source, FILE_KEY)


def _expand(paths: Sequence[str]) -> list[str]:
    """Returns the sorted files of some names and patterns, and all videos below any folders."""
    files = []
    others = []
    for path in paths:
        is_folder = not is_video(path) and storage.is_folder(path)
        if is_folder and (videos := video_formats.filter_videos("", storage.walk(path))):
            files += videos
        else:
            others.append(path)  # For a folder without videos, `expand` raises the error.
    return sorted(files + storage.expand(others, is_video))


def _has_only_tars(folder: str) -> bool:
    has_tars = any(map(is_tar, storage.children(folder)))
    return has_tars and not any(map(is_video, storage.below(folder)))


def _open_table(rows: TableInput | Table, options: Mapping[str, Any]) -> Source:
    _refuse_options(options, "a table")
    return leave_unread(tables.VideoTable(rows), FILE_KEY)


def _refuse_options(names: Collection[str], kind: str) -> None:
    if names:
        raise ValueError(f"{min(names)}= is for a folder of videos, and not for {kind}.")
