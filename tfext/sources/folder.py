"""A plain folder of images, with classes as subfolders and captions as .txt files."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources import class_files, classes, image_formats, pairing, splits
from tfext.sources.array_files import ArrayFiles
from tfext.sources.detection import yolo_files
from tfext.sources.listed import Listed, strings
from tfext.sources.reading import ReadContext
from tfext.sources.table import arrow
from tfext.sources.texts import decode_texts
from tfext.sources.unpaired import allow

_Path = str | os.PathLike[str]
# A table's files or its columns; None to look for a table, and False for none.
_Metadata = _Path | Sequence[_Path] | Mapping[str, ArrayLike] | Literal[False] | None

_METADATA_FILE = re.compile(r"(?i)(.*/)?metadata\.(csv|tsv|jsonl|parquet)")


class Folder(Listed):
    """Reads the images in a folder and its subfolders, in the sorted order of their paths.

    Each example has `image` and `file_name`. It also has `label` if there is a subfolder for each
    class, and `text` if each image has a .txt file of the same name.

    Example:
      >>> import tfext
      >>> photos = tfext.Folder("samples/photos")
      >>> len(photos), photos.class_names
      (120, ['daisy', 'rose', 'tulip'])
      >>> sorted(next(iter(tfext.load(photos))))
      ['file_name', 'image', 'label']

    Args:
      path: The folder, on a disk or at a URL.
      class_names: The subfolders, in the order of their labels. The default is the sorted names of
        those that hold images or are empty.
      metadata: A table whose columns are added to the examples, in any form that `Table` takes. Its
        column `file_name` names each row's image. The default is the folder's own metadata.csv,
        .tsv, .jsonl or .parquet. False reads no table. The whole table is held in memory, including
        any columns of bytes.
      unpaired: What to do with an image that has no caption or row, and with a caption or row that
        has no image. "error" raises, and "drop" leaves them out. "keep" gives an image without a
        caption an empty one.
      ignore: The extensions of files to leave out, such as ".heic" or ".txt".

    **Labels across splits.** If the folder is one of several splits, the classes of the training
    split come first, and then those that only the other splits have. So a class has the same label
    in every split. A split that shares no class with the others gets its own labels.

    **Image formats.** An image with an unusual extension, or with none, is recognised by its
    content. An image that tfext cannot decode, such as a HEIC file, is an error unless you `ignore`
    it. A camera's raw file beside a JPEG of the same name is left out.

    **NumPy files.** In a folder with no other images, the .npy files are the images, and `image` is
    their array, of rank 2 or 3. If the arrays that are not named like an image outnumber the
    images, you must leave out one kind with `ignore`.

    **Patterns.** To read only some of the images, pass `tfext.load` or `tfext.source` a pattern
    such as "photos/*/*.jpg". They keep the labels and captions that they have in the whole folder.
    `**` in the pattern matches any number of folders.
    """

    never_throws = True
    # A subclass whose records are another kind of file, such as videos, overrides this key,
    # `_find_records` and `_may_be_record`.
    _record_key = "image"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        class_names: Sequence[str] | None = None,
        metadata: _Metadata = None,
        unpaired: str = "error",
        ignore: str | Sequence[str] = (),
    ) -> None:
        root = self._root = arguments.path("path", path)
        storage.require_folder(root)
        file_names = _list_files(root, ignore)
        images = self._find_records(root, file_names)
        self._arrays = _open_arrays(root, images) if image_formats.is_array(images[0]) else None
        if class_names is None and metadata in (None, False):
            advice = " If they are classes, give class_names=."
            splits.require_one(root, splits.find_split_folders(storage.subfolders(root)), advice)

        table = _read_metadata(root, file_names, metadata)
        if table and table.blobs:
            table.columns |= table.blobs.read_all()
        row_by_image = _pop_file_names(table) if table else {}
        table_has_text = table is not None and "text" in table.columns
        text_files = [] if table_has_text else _list_text_files(root, file_names)
        captions = _find_captions(root, text_files, images, unpaired)

        kept = images
        columns: dict[str, tf.Tensor] = {}
        if table:
            _check_rows(root, images, table.name, row_by_image, unpaired)
            kept = [name for name in kept if name in row_by_image]
        if captions and unpaired == "drop":
            kept = [name for name in kept if name in captions]

        self.class_names = list(class_names or (table.class_names if table else ()))
        if table:
            rows = np.array([row_by_image[name] for name in kept], np.int64)
            columns = {key: tf.gather(column, rows) for key, column in table.columns.items()}
        # With a table, subfolders are classes only if it has no labels and they hold every image.
        if not table or ("label" not in columns and all(os.sep in name for name in images)):
            self.class_names, labels = classes.label_by_subfolder(
                root, images, kept, class_names, self._may_be_record
            )
            columns |= labels

        files = {self._record_key: strings(kept)}
        self._has_captions = bool(captions)
        if captions:
            files["text"] = strings(captions.get(name, "") for name in kept)
        super().__init__(columns | {"file_name": files[self._record_key]}, files, root)

    def __repr__(self) -> str:
        return f"<tfext.Folder {self._root}>"

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        rows = super().read(records, context)
        if self._has_captions:
            rows["text"] = decode_texts(rows["text"], self.paths("text", records), context)
        return self._arrays.parse(rows, context) if self._arrays else rows

    def example(self, row: Example, context: Checks) -> Example:
        return self._arrays.finish(row) if self._arrays else row

    def _find_records(self, root: str, file_names: Sequence[str]) -> list[str]:
        """Returns those of the folder's files that are its records. Raises if there are none."""
        return _find_images(root, file_names)

    def _may_be_record(self, path: str) -> bool:
        """Returns whether a file is of the records' kind, which makes its subfolder a class."""
        return image_formats.is_array(path) if self._arrays else image_formats.is_any_image(path)


def is_metadata_file(name: str) -> bool:
    """Returns whether a file has the name of the table that is joined to a folder's files."""
    return bool(_METADATA_FILE.fullmatch(name))


def _list_files(root: str, ignore: str | Sequence[str]) -> list[str]:
    """Returns the relative paths of the files below `root`, except for the ignored extensions."""
    extensions = [ignore] if isinstance(ignore, str) else ignore
    ignored = tuple(arguments.text("each of ignore", extension).lower() for extension in extensions)
    return [name for name in storage.below(root) if not name.lower().endswith(ignored)]


def _find_images(root: str, file_names: Sequence[str]) -> list[str]:
    """Returns the decodable images. Raises if there are none, or if others would be lost."""
    images = []
    undecodable = []
    for name in image_formats.filter_images(root, file_names):
        if image_formats.is_undecodable_image(name):
            undecodable.append(name)
        else:
            images.append(name)

    # A camera may keep a raw file beside each JPEG, and leaving that out loses no image.
    decodable_stems = {pairing.stem(name) for name in images} if undecodable else set()
    for name in undecodable:
        if pairing.stem(name) not in decodable_stems:
            raise ValueError(
                f"{os.path.join(root, name)}: its format cannot be decoded. Convert it, or leave "
                f"such files out with ignore={os.path.splitext(name)[1]!r}."
            )

    arrays = list(filter(image_formats.is_array, file_names))
    if not images and not arrays:
        raise ValueError(f"{root}: there is no image (such as .jpg or .png) in it.")
    if images and arrays:
        _require_arrays_are_extras(root, arrays, images)
    return images or arrays


def _require_arrays_are_extras(root: str, arrays: Sequence[str], images: Sequence[str]) -> None:
    """Raises if a few images, such as a preview, would hide arrays that are named like none."""
    image_names = {pairing.base_stem(name) for name in images}
    lone_arrays = [name for name in arrays if pairing.base_stem(name) not in image_names]
    if len(lone_arrays) > len(images):
        raise ValueError(
            f"{root}: it holds both arrays ({lone_arrays[0]}) and images ({images[0]}). Leave one "
            f"kind out with ignore='.npy' or ignore={os.path.splitext(images[0])[1]!r}."
        )


def _open_arrays(root: str, names: Sequence[str]) -> ArrayFiles:
    arrays = ArrayFiles("image", [os.path.join(root, name) for name in names])
    if len(arrays.shape) not in (2, 3):
        raise ValueError(
            f"{os.path.join(root, names[0])}: an array of rank {len(arrays.shape)} is not one "
            "image. If it holds many examples, load it and give tfext.load a dict of columns."
        )
    return arrays


def _list_text_files(root: str, file_names: Sequence[str]) -> list[str]:
    """Returns the .txt files. Raises if they hold boxes, and so are no captions."""
    if yolo_files.has_labels(root, file_names):
        raise ValueError(
            f"{root}: its .txt files are YOLO's boxes, which tfext.Yolo reads. For the images "
            "alone, give tfext.Folder ignore='.txt'."
        )
    return [name for name in file_names if name.lower().endswith(".txt")]


def _find_captions(
    root: str, text_files: Sequence[str], images: Sequence[str], unpaired: str
) -> dict[str, str]:
    """Returns the caption file of each image that has one: a.txt or a.jpg.txt for a.jpg.

    Raises for an image without a caption, and the reverse, unless `unpaired` allows it. A text
    file is taken for a caption if it lies among captions, or has the name of an image elsewhere.
    """
    seekers = images if text_files else []
    pairs = pairing.pair(
        seekers, text_files, wanted=lambda image: [pairing.stem(image), image], partners_root=root
    )
    captions = pairs.partner_by_file
    lone_captions = []
    if pairs.lone_partners:
        caption_folders = set(map(os.path.dirname, captions.values()))
        uncaptioned_stems = set(map(pairing.base_stem, pairs.lone_files))
        for name in pairs.lone_partners:
            is_among_captions = os.path.dirname(name) in caption_folders
            is_other_text = pairing.is_notes(name) or class_files.is_class_file(name)
            is_named_like_image = pairing.base_stem(name) in uncaptioned_stems
            if is_named_like_image or (is_among_captions and not is_other_text):
                lone_captions.append(name)

    problems = [f"{os.path.join(root, name)}: it has no image beside it." for name in lone_captions]
    if captions:
        problems += [f"{os.path.join(root, name)}: it has no .txt." for name in pairs.lone_files]
    allow(unpaired, problems, can_keep=not lone_captions)
    return captions


def _read_metadata(
    root: str, file_names: Sequence[str], metadata: _Metadata
) -> arrow.LoadedTable | None:
    """Reads the table that the user gave, or else the folder's own, if it has one."""
    if metadata not in (None, False):
        return arrow.read(metadata, ["file_name"])
    if metadata is not None:
        return None
    tables = [name for name in file_names if is_metadata_file(name)]
    if not tables:
        return None
    if len(tables) > 1 or os.sep in tables[0]:
        raise ValueError(
            f"{root}: it holds {', '.join(tables[:3])}. Name the table to join with metadata=, or "
            "give metadata=False."
        )
    try:
        return arrow.read(os.path.join(root, tables[0]), ["file_name"])
    except ValueError as error:
        raise ValueError(f"{error} To leave it aside, give metadata=False.") from None


def _pop_file_names(table: arrow.LoadedTable) -> dict[str, int]:
    """Takes the column `file_name` out of the table, and returns the row of each name in it."""
    row_by_name: dict[str, int] = {}
    for row, name in enumerate(map(os.fsdecode, table.columns.pop("file_name").numpy())):
        first_row = row_by_name.setdefault(os.path.normpath(name), row)
        if first_row != row:
            raise ValueError(f"{table.name}: {name} has two rows.")
    return row_by_name


def _check_rows(
    root: str,
    images: Sequence[str],
    table_name: str,
    row_by_image: Mapping[str, int],
    unpaired: str,
) -> None:
    """Raises for images without a row and rows without an image, unless they may be dropped."""
    problems = [
        f"{table_name}: it has no row for {name}." for name in images if name not in row_by_image
    ]
    for name in sorted(row_by_image.keys() - set(images)):
        problems.append(f"{os.path.join(root, name)}: it has a row, but is missing.")
    allow(unpaired, problems)
