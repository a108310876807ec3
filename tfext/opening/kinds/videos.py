"""Videos: files, a folder of them, or for the commands also tar files and tables of them."""

import functools

from tfext import storage
from tfext.opening.kind import Kind
from tfext.sources import pairing, video_formats
from tfext.sources.folder import is_metadata_file
from tfext.sources.source import Source
from tfext.sources.tar.webdataset import is_tar
from tfext.sources.video import catalogue
from tfext.sources.video.spans import SpanColumns
from tfext.sources.video.videos import Videos


class VideosKind(Kind):
    """Only a command can open them, since `load` is not told how long a clip is."""

    name = "videos"
    description = "videos, for tfext.Videos"
    noun = "videos"
    flags = ("metadata", "span")

    def find_files(self) -> list[str]:
        videos = self.place.files_ending(*video_formats.EXTENSIONS)
        if videos or not self._clip_length():
            return videos
        if self.place.is_folder:
            containers = list(filter(is_tar, self.place.top_files))
        elif self.place.files_ending(".json") and not self.place.is_json_table:
            containers = []  # It is no table.
        else:
            containers = self.place.files if storage.exists(self.path) else []
        return containers if containers and self._holds_videos(containers[0]) else []

    def includes(self, name: str) -> bool:
        """A tar file or table that holds videos is not read as a plain one."""
        return is_metadata_file(name) or pairing.stem(name) in self._container_stems

    def has_labels(self) -> bool:
        return any(map(is_metadata_file, self.place.top_files))

    def is_requested(self) -> bool:
        return bool(self.hints.clip) or super().is_requested()

    def open_split(self, split: str) -> Source:
        length = self._clip_length()
        if length is None:
            raise ValueError(
                f"{self.path}: a video is read in clips. Use tfext.Videos(path, length), or "
                "--clip=LENGTH with `tfext preprocess`."
            )
        return Videos(
            self.path,
            length,
            repeat_last=True,
            span=self._span(),
            metadata=self.hints.metadata,
            unpaired=self.hints.unpaired,
        )

    @functools.cached_property
    def _container_stems(self) -> set[str]:
        """By their stems they cover the Parquet file that video2dataset writes beside each tar."""
        return {pairing.stem(name) for name in self.files if not video_formats.is_video(name)}

    def _span(self) -> SpanColumns:
        text = self.hints.span
        if text is None:
            return None
        if text.lower() == "false":
            return False
        if text.count(",") != 1:
            raise ValueError(
                f"--span must be two columns, as in start,end, or false, not {text!r}."
            )
        start, end = text.split(",")
        return start, end

    def _holds_videos(self, name: str) -> bool:
        if self.hints.kind == self.name:
            return True
        try:
            return catalogue.file_holds_videos(self.place.join(name))
        except ValueError:  # The file's own kind reports what is wrong with it.
            return False

    def _clip_length(self) -> int | None:
        return self.hints.clip or self.hints.default_clip
