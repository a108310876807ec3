"""Finds the `Source` that a user's argument names, for `load` and for every command."""

import glob
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, TypeAlias, Union, overload

from numpy.typing import ArrayLike

from tfext import storage
from tfext.common import arguments
from tfext.opening.dataset_path import DatasetPath, Hints
from tfext.opening.kind import Sources
from tfext.opening.kinds.tfds import INFO_FILE as TFDS_INFO_FILE
from tfext.opening.recognise import find_claims, open_path
from tfext.sources import hugging_face
from tfext.sources.sequence import PythonSequence, is_sequence
from tfext.sources.source import Source
from tfext.sources.splits import SplitNames, open_splits
from tfext.sources.table.rows import Table
from tfext.sources.tfrecord import output_folder
from tfext.sources.tfrecord.records import SCHEMA_FILE
from tfext.step import tree

if TYPE_CHECKING:
    import tensorflow_datasets as tfds


class Indexable(Protocol):
    """Examples that can be had by number, such as a list of dicts or a PyTorch dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


# Anything that names a source: a source itself, a path or TFDS name, a dict of columns, a sequence
# of examples, or a TFDS builder.
SourceLike: TypeAlias = Union[
    Source, str, os.PathLike[str], Mapping[str, ArrayLike], Indexable, "tfds.core.DatasetBuilder"
]
# One split's name, a list, tuple or dict of names, or None for all. A TFDS dataset also takes
# TFDS's split objects, such as those of `tfds.even_splits`.
Split: TypeAlias = Union[SplitNames, "tfds.core.splits.AbstractSplit"]

_Folder = str | os.PathLike[str] | None

# As in "mnist" and "coco/2017:1.*.*". A wildcard anywhere but in the version makes it a pattern.
_TFDS_NAME = re.compile(r"\w[^*?\[{]*?(:[\d.*]+)?")


@overload
def source(
    what: SourceLike, split: None = None, *, data_dir: _Folder = None, manual_dir: _Folder = None
) -> Source | dict[str, Source]: ...


@overload
def source(
    what: SourceLike, split: str, *, data_dir: _Folder = None, manual_dir: _Folder = None
) -> Source: ...


@overload
def source(
    what: SourceLike, split: Split, *, data_dir: _Folder = None, manual_dir: _Folder = None
) -> Sources: ...


def source(
    what: SourceLike, split: Split = None, *, data_dir: _Folder = None, manual_dir: _Folder = None
) -> Sources:
    """Opens a dataset as a `Source`, so that you can split, slice, filter or inspect it.

    It takes the same data as `tfext.load`, and recognises the format from the files. To pass
    options or to choose the format yourself, use its class, such as `Folder`, `Coco` or `Table`.

    Example:
      >>> import tfext
      >>> photos = tfext.source("samples/photos")
      >>> len(photos), photos.class_names
      (120, ['daisy', 'rose', 'tulip'])
      >>> len(tfext.source("samples/yolo", "val"))
      40

    Args:
      what: A path, pattern or URL; a TFDS name or builder; a dict of columns; a sequence of
        examples; a Hugging Face `Dataset` or `DatasetDict`; or a `Source`, which is returned
        unchanged.
      split: The name of a split, or a list or tuple of names. A TFDS dataset takes everything that
        TFDS does, such as "train[:10%]".
      data_dir: The folder or URL where TFDS keeps datasets. A missing dataset is built there.
      manual_dir: The folder with the files that TFDS needs for that build.

    Returns:
      A `Source` for each name in `split`, in the same structure. Without `split`, a dict of sources
      by split if the dataset has several splits, and otherwise one `Source`. A TFDS or STEP dataset
      gives a dict even if it has only one split.

    **Names and folders.** A word that is both a TFDS name and a folder means the TFDS dataset.
    Write "./name" for the folder. If you have built a folder into a dataset of the same name, the
    bare word is an error, and "name:1.0.0" means the build. A TFDS dataset may be stored as
    TFRecord, ArrayRecord or Parquet files.

    **Recognised folders.** Besides the formats that have a class, tfext recognises Flowers102's raw
    files, built TFDS datasets, and the output of `tfext preprocess`. A VOC root gives its boxes. If
    it has no XML files, it gives its masks, in the splits of ImageSets/Segmentation. The root of a
    Hugging Face repository gives the Parquet or tar shards in its data/ folder. For other content,
    such as labels without their images, the error says what tfext found.

    **Several formats in one folder.** Three rules apply, in this order:

    - Files that belong to another format are read with it. Examples are the images of a YOLO
      export, a folder's metadata.csv, and the Parquet file that img2dataset writes beside each tar.
    - Stray files are left out with a warning. These are a single image or video beside data of
      another format, and CSV files beside data that has its own labels, captions or boxes.
    - Any other mixture is an error that names each format and its class. Use that class, or pass
      only the files or the subfolder that you want. The commands take a flag such as `--kind=yolo`.

    **Unread annotations.** A folder with one COCO file and its images is read as COCO. If it has
    several COCO files, or has other images too, it is read as plain images. A warning then names
    the unread files, and `tfext check` reports them. The same applies to tables beside the folders
    of splits.

    **Splits.** Files such as train-* and val-* are splits. So are folders whose names differ only
    in the split, such as seg_train and seg_test. "val", "valid" and "validation" mean the same. If
    some of the data belongs to no split, you must pass `split`. A class such as `Folder` or `Tar`
    refuses a folder with several splits, so give it the files of one. A pattern or a list reads
    every file that it matches, once. A single folder such as train/ beside bus/ and car/ is a
    class, and asking for it as a split is an error.

    **Sharded files.** Notes, settings and scripts among shards, such as label_map.pbtxt, are
    ignored. A .json file of rows counts as a shard unless the folder has data in another format. If
    files are numbered like -00000-of-00010, a folder or a wildcard must find every shard that it
    could match, and only one such set for each name. To read only some shards, pass a list or a
    range such as {000..009}. Text files must be UTF-8, or UTF-16 with a byte order mark.

    **Python sequences.** Any object with `__len__` and `__getitem__` works, such as a list or an
    ArrayRecord source. Its items are dicts of arrays, numbers, strings and Pillow images, or are
    serialised `tf.train.Example`s. tfext infers each field's type and rank from a few items across
    the sequence, by the rules given for `Table`, and keeps nested dicts nested. A later value that
    does not fit, such as 2.5 among integers, is an error that names its record.

    **A `data_dir` at a URL.** A name selects the same config and version as on a disk. So
    "my_cars:1.*.*" opens the highest matching build, even if the imported builder is newer, and
    "my_cars" means that builder's own version. A missing dataset is built in the temporary folder
    and uploaded. An unfinished upload is ignored. A failed listing or read is an error, and never
    starts a build. To rule out a build, pass the build's own URL, such as
    s3://bucket/tfds/my_cars/1.0.0. Nothing is built for a web server, and it cannot list folders.
    There, a version with * is an error, and a dataset or config that no imported builder defines
    needs its exact version.

    **Bucket keys.** A key may contain any character, including "?". Listings leave out keys that
    contain "//", or have "." or ".." as a part, because no path can name them. It is an error,
    though, if what follows "//" is an image or a video, or looks like the files or folders beside
    it.

    **Web URLs.** A URL is sent as you give it, with its escapes and its query. tfext escapes only
    spaces, control characters and non-ASCII characters. "user:password@" is sent as basic
    authentication, to that host only. Neither it nor the query appears in messages, logs or the
    cache. A redirect is followed once for all ranges of a file, and again when its target expires.
    A response that is chunked or has a Content-Encoding is downloaded whole and decoded, up to 1
    GiB, which suits images and tables but not shards.

    **Hugging Face URLs.** In hf://datasets/OWNER/NAME@REVISION/PATH, the path is optional, and may
    be a file, a pattern or a folder. The revision is a branch, a tag, a commit, refs/pr/N or
    refs/convert/parquet. The default is main. Write a "/" in a branch's name as %2F. A process
    keeps the commit that it first found, whatever is pushed later. Configs and splits come from the
    names of folders and files, not from the README.

    **Files that change.** tfext notices a change by a file's size and its time or ETag. For a web
    server without ETags it uses the dates. If a server sends neither, only a new size is noticed,
    and nothing is cached. A file that is one record, such as an image in a `Folder`, is read as it
    is at that moment, with the labels from when you opened the source. tfext notices such a change
    only if the image's size no longer matches its annotations, so open the source again after you
    change those files.
    """
    return find(what, split, data_dir, manual_dir, Hints())


def find(
    what: SourceLike, split: Split, data_dir: _Folder, manual_dir: _Folder, hints: Hints
) -> Sources:
    """Does what `source` does, with `hints` from a command's flags for opening a path."""
    if isinstance(what, str | os.PathLike) and names_a_path(what, bool(data_dir or manual_dir)):
        place = DatasetPath(arguments.path("source", what), hints, split)
        if name := _first_given(data_dir=data_dir, manual_dir=manual_dir):
            raise ValueError(f"{name} is for TFDS datasets, but {place.path} is read in place.")
        with storage.listing_once():
            return open_path(place)

    if hugging_face.is_dataset_dict(what):
        if name := _first_given(data_dir=data_dir, manual_dir=manual_dir):
            raise ValueError(f"{name} is for TFDS datasets, not for a {type(what).__name__}.")
        return open_splits(what, split, f"The {type(what).__name__}", PythonSequence)
    if isinstance(what, Mapping):
        what = Table(what)
    elif is_sequence(what):
        what = PythonSequence(what)
    if isinstance(what, Source):
        if name := _first_given(data_dir=data_dir, manual_dir=manual_dir):
            raise ValueError(f"{name} is for TFDS datasets, not for {what!r}.")
        if split is not None:
            raise ValueError(
                f"split is for TFDS datasets and paths, not for {what!r}. To hold out a part, "
                "write: train, test = tfext.source(data).train_test_split(0.2)"
            )
        return what

    from tfext.opening import tfds_builds, unknown_names  # TFDS takes a second to import.

    with unknown_names.explaining(what, data_dir):
        return tfds_builds.open_by_name(what, split, data_dir, manual_dir)


def _first_given(**values: object) -> str | None:
    """Returns the name of the first argument that is not None."""
    return next((name for name, value in values.items() if value is not None), None)


def names_a_path(what: str | os.PathLike[str], has_tfds_folders: bool) -> bool:
    """Returns whether `what` is a path, and not the name of a TFDS dataset.

    A word such as "mnist" may be both a folder here and a TFDS name. It is then the name, unless
    the folder holds a TFDS build or tfext's own TFRecords. A folder of data whose name only a
    build has is an error.
    """
    if not isinstance(what, str) or storage.is_url(what):
        return True
    if not _TFDS_NAME.fullmatch(what):
        return True
    if not storage.is_folder(what) and find_claims(DatasetPath(what)):  # Such as "rows.csv".
        return True
    if storage.holds(what, TFDS_INFO_FILE) or storage.holds(what, SCHEMA_FILE):
        return True
    if not has_tfds_folders and storage.is_folder(what) and output_folder.find_splits(what):
        return True
    if has_tfds_folders and not tree.splits_in(what):
        return False
    if not glob.glob(what):
        return False

    from tfext.opening import tfds_builds  # TFDS takes a second to import.

    if not tfds_builds.is_known(what):
        return True
    if not has_tfds_folders and not tfds_builds.has_builder(what) and _holds_only_data(what):
        raise ValueError(
            f'"{what}" is both a folder here and a dataset that was built, which may be older. '
            f'Write "./{what}" for the folder, or "{what}:*.*.*" for the newest build.'
        )
    return False


def _holds_only_data(folder: str) -> bool:
    """Whether it is a source, and not the folder of a TFDS builder's code."""
    has_code = bool(glob.glob("*.py", root_dir=folder))
    return storage.is_folder(folder) and not has_code and bool(find_claims(DatasetPath(folder)))
