"""A folder with a subfolder of numbered frames for each video."""

import os
import re

import tensorflow as tf

from tfext import storage
from tfext.sources import classes, image_formats, splits
from tfext.sources.listed import Listed, strings


class FrameFolder(Listed):
    """A frame's number is the last in its name, as in 17.jpg or cam2_img_00017.png."""

    never_throws = True

    def __init__(self, root: str) -> None:
        storage.require_folder(root)
        splits.require_one(
            root,
            {
                s: n
                for s, n in splits.of_folders(storage.subfolders(root)).items()
                if s == n.lower()
            },
        )
        self._root, names = root, image_formats.among(root, storage.below(root))
        if not names:
            raise ValueError(f"{root}: there is no frame (such as .jpg or .png) in it.")
        sequences = list(map(os.path.dirname, names))
        columns = {
            "file_name": strings(names),
            "sequence_id": strings(sequences),
            "frame_id": tf.constant(list(map(self._number, names)), tf.int64),
        }
        # Videos that all lie one folder down, as in class/video/, have classes.
        if (
            all(each.count(os.sep) == 1 for each in sequences)
            and len(set(map(os.path.basename, sequences))) > 1
        ):
            self.class_names, labels = classes.by_subfolders(root, sequences, sequences, None)
            columns |= labels
        super().__init__(columns, {"image": columns["file_name"]}, root)

    def __repr__(self) -> str:
        return f"<the frames in {self._root}>"

    def _number(self, name: str) -> int:
        digits = re.findall("[0-9]+", os.path.splitext(os.path.basename(name))[0])
        if not digits or len(digits[-1].lstrip("0")) > 18:
            raise ValueError(
                f"{os.path.join(self._root, name)}: a frame's name must have its number."
            )
        return int(digits[-1])
