"""`FrameFolder`, the source that `Clips` reads a folder of video frames with."""

import os
import re

import tensorflow as tf

from tfext import storage
from tfext.sources import classes, image_formats, splits
from tfext.sources.listed import Listed, strings

_MAX_DIGITS = 18  # Any number of so many digits fits in an int64.


class FrameFolder(Listed):
    """A folder with a subfolder of numbered frames for each video.

    Each frame gives `image`, `file_name`, `sequence_id` (its subfolder) and `frame_id`, which is
    the last number in its name, as in 17.jpg or cam2_img_00017.png. If the videos lie in class
    folders, as in class/video/17.jpg, it also gives `label`.
    """

    never_throws = True

    def __init__(self, root: str) -> None:
        self._root = root
        storage.require_folder(root)
        # Only a split's exact name counts, since a video may well be called "training".
        split_folders = splits.find_split_folders(storage.subfolders(root))
        splits.require_one(
            root, {split: name for split, name in split_folders.items() if split == name.lower()}
        )
        names = image_formats.filter_images(root, storage.below(root))
        if not names:
            raise ValueError(f"{root}: there is no frame (such as .jpg or .png) in it.")
        videos = list(map(os.path.dirname, names))
        columns = {
            "file_name": strings(names),
            "sequence_id": strings(videos),
            "frame_id": tf.constant(list(map(self._frame_number, names)), tf.int64),
        }
        if _are_in_class_folders(videos):
            self.class_names, labels = classes.label_by_subfolder(root, videos, videos, None)
            columns |= labels
        super().__init__(columns, {"image": columns["file_name"]}, root)

    def __repr__(self) -> str:
        return f"<the frames in {self._root}>"

    def _frame_number(self, name: str) -> int:
        stem = os.path.splitext(os.path.basename(name))[0]
        numbers = re.findall("[0-9]+", stem)
        if not numbers or len(numbers[-1].lstrip("0")) > _MAX_DIGITS:
            raise ValueError(
                f"{os.path.join(self._root, name)}: a frame's name must have its number."
            )
        return int(numbers[-1])


def _are_in_class_folders(videos: list[str]) -> bool:
    """Returns whether the folders of frames are like class/video, and not like video/images."""
    are_one_down = all(video.count(os.sep) == 1 for video in videos)
    return are_one_down and len(set(map(os.path.basename, videos))) > 1
