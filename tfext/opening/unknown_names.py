"""Says in one line that a name is neither a path nor a TFDS dataset, and what may be meant.

TFDS's own error lists its hundreds of datasets, and does not know that a folder may be meant.
"""

import contextlib
import difflib
import os
from collections.abc import Iterator

import tensorflow_datasets as tfds
from tensorflow_datasets.core import naming
from tensorflow_datasets.core.registered import DatasetNotFoundError

from tfext import storage
from tfext.common import arguments

_Folder = str | os.PathLike[str] | None
_MIN_SIMILARITY = 0.75  # From 0 to 1. A poor suggestion is worse than none.


@contextlib.contextmanager
def explaining(name: object, data_dir: _Folder) -> Iterator[None]:
    """Replaces the error of a block that opens `name`, if TFDS has no such dataset."""
    if not isinstance(name, str):
        yield
        return
    try:
        naming.parse_builder_name_kwargs(name)
    except ValueError:  # Such as "my-photos", which no dataset can be called.
        raise _not_found_error(name, data_dir) from None
    try:
        yield
    except DatasetNotFoundError:
        raise _not_found_error(name, data_dir) from None


def _not_found_error(name: str, data_dir: _Folder) -> DatasetNotFoundError:
    root = arguments.path("data_dir", data_dir or tfds.core.constants.DATA_DIR)
    dataset = name.partition(":")[0].partition("/")[0]
    built = storage.subfolders(root) if os.path.isdir(root) else []
    message = f'"{name}" is neither a path that exists nor a TFDS dataset.'
    if dataset in built:
        variants = ", ".join(storage.subfolders(os.path.join(root, dataset)))
        return DatasetNotFoundError(f"{message} In {root}, {dataset} has only: {variants}.")

    folder = os.path.dirname(name)
    candidates = [*built, *tfds.list_builders(with_community_datasets=False)]
    with contextlib.suppress(OSError):
        candidates += [os.path.join(folder, child) for child in os.listdir(folder or ".")]
    similar = difflib.get_close_matches(name, set(candidates) - {name}, 1, _MIN_SIMILARITY)
    if similar:
        return DatasetNotFoundError(f'{message} Did you mean "{similar[0]}"?')
    return DatasetNotFoundError(
        f"{message} A relative path starts from {os.getcwd()}, and data_dir is {root}."
    )
