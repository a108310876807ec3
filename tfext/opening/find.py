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
    """Opens anything that `tfext.load` takes as a `Source`, to slice, filter or inspect it.

        train = tfext.source("pets", "train")
        cats = train.filter(lambda example: example["label"] == 0)

    For a path, the kind of dataset is recognised from the files. To give options, or to overrule
    that, use the kind's own class, such as `Folder`, `Coco` or `Table`.

    Args:
      what: A path, pattern or URL; a TFDS name or builder; a dict of columns; a sequence of
        examples; a Hugging Face `Dataset` or `DatasetDict`; or a `Source`, which is returned as
        it is.
      split: The name of a split, or a list or tuple of names. A TFDS dataset takes all that TFDS
        does, such as "train[:10%]".
      data_dir: The folder or URL where TFDS keeps its datasets. One that is not there is built.
      manual_dir: The folder of the files that TFDS needs to build the dataset.

    Returns:
      A `Source` for each name in `split`, in the same structure. Without `split`, a dict of
      sources by split if the dataset has several splits, and otherwise the one `Source`. A TFDS
      or STEP dataset then gives a dict even if it has only one.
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
