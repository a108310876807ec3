"""`SourceBuilder`, the TFDS builder of any source, and `build`, which makes and runs one."""

import abc
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Collection
from typing import ClassVar

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext import storage
from tfext.building.features import Encoder
from tfext.building.shards import SplitWriter
from tfext.building.splits import SplitSources, open_splits
from tfext.common import arguments, progress
from tfext.opening import tfds_builds
from tfext.sources import tfds_builder
from tfext.sources.facts import SupervisedKeys

# TFDS turns the capitals in a name into snake case when it loads, and would not find the folder.
_DATASET_NAME = re.compile("[a-z][a-z0-9_]*")


class SourceBuilder(tfds_builder.BaseBuilder, skip_registration=True):
    """A TFDS builder for anything that `tfext.load` reads, except `Mix` and `Videos`.

    A subclass defines `sources`. Then `tfds build` builds it, and so do `download_and_prepare`,
    `tfds.load` and `tfext.load`:

        class Pets(tfext.SourceBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def sources(self, dl_manager):
                train, test = tfext.Folder("pets").train_test_split(0.2)
                return {"train": train, "test": test}

    The features are inferred, and are TFDS's own, so the build can be read without tfext. An image
    keeps its file's bytes, unless TFDS would decode them to other pixels. It is then stored as a
    PNG. `tfext.load` gives back the sources' examples, roles and class names.

    Attributes:
      VERSION: The dataset's version. One that is built is reused, so raise it when the data change.
      SHUFFLE: Whether to store the examples in a fixed random order, and not in the source's. Set
        it for training with plain TFDS, which shuffles only within a buffer.
    """

    VERSION = tfds.core.Version("1.0.0")
    SHUFFLE: ClassVar[bool] = False
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir must hold the files that `sources` reads."

    @abc.abstractmethod
    def sources(self, dl_manager: tfds.download.DownloadManager) -> SplitSources:
        """Returns a dict with a source for each split, or one dataset with or without splits.

        Each may be anything that `tfext.source` takes. Data with no splits becomes "train". It is
        called only to build, so a built dataset loads without its sources. `dl_manager` is TFDS's:
        it has `manual_dir`, and can download and extract.
        """

    def is_input(self, path: str) -> bool:
        builds = os.path.abspath(self.data_dir_root / self.name)  # They may lie in manual_dir.
        return not os.path.abspath(path).startswith(builds + os.sep)

    def _info(self) -> tfds.core.DatasetInfo:
        # The features come from the sources when it is built, and from its folder afterwards.
        return self._describe()

    def _write_splits(
        self, dl_manager: tfds.download.DownloadManager, config: tfds.download.DownloadConfig
    ) -> None:
        splits = open_splits(self.sources(dl_manager))
        if self.SHUFFLE:
            generator = np.random.RandomState(0)  # NumPy never changes this one's numbers.
            splits = {
                name: source[generator.permutation(len(source))] for name, source in splits.items()
            }
        encoder = Encoder(splits)

        writers = []
        for name, source in splits.items():
            count = len(source)
            if config.max_examples_per_split is not None:
                count = min(count, config.max_examples_per_split)
            records = itertools.islice(encoder.records(name), count)
            writer = SplitWriter(self._get_filename_template(name), self.info.file_format, config)
            writer.write(progress.track(records, "examples", count, name), count)
            writers.append(writer)

        features = encoder.features()
        keys = _tfds_supervised_keys(encoder.description.supervised_keys, features.keys())
        self.info.set_features(features, keys, encoder.metadata)
        self.info.set_splits(tfds.core.SplitDict([writer.finish() for writer in writers]))


def build(
    open_sources: Callable[[], SplitSources],
    name: str,
    version: str = "1.0.0",
    data_dir: str | None = None,
    *,
    shuffle: bool = False,
) -> tuple[str, dict[str, int]]:
    """Builds a new version of a dataset, on a disk or at a URL.

    `open_sources` is called only once the name and the version have been found to be free.

    Returns:
      The folder of the build, and the number of examples in each of its splits.
    """
    root = arguments.path("data_dir", data_dir or tfds.core.constants.DATA_DIR)
    folder = storage.join(root, f"{name}/{version}")
    _require_valid_name(name, version)
    storage.require_writable(folder)
    if tfds_builds.is_built(folder) or os.path.lexists(folder):
        raise FileExistsError(
            f"{folder} exists, and a version is never overwritten. Give another --version, or "
            "delete that folder."
        )

    class Builder(SourceBuilder, skip_registration=True):
        VERSION = tfds.core.Version(version)
        SHUFFLE = shuffle

        def sources(self, dl_manager: tfds.download.DownloadManager) -> SplitSources:
            return open_sources()

        def _log_download_bytes(self) -> None:
            """Nothing is downloaded, and the caller reports the result."""

        _log_download_done = _log_download_bytes

    Builder.name = name
    with tempfile.TemporaryDirectory() as scratch:
        builder = Builder(data_dir=scratch if storage.is_url(root) else root)
        builder.download_and_prepare(download_dir=scratch)
        if storage.is_url(root):
            tfds_builds.upload_build(builder.data_dir, folder)
    return folder, {split: info.num_examples for split, info in builder.info.splits.items()}


def _require_valid_name(name: str, version: str) -> None:
    if not _DATASET_NAME.fullmatch(name):
        raise ValueError(
            f"--name must be lowercase letters, digits and underscores, starting with a letter, as "
            f"in my_pets. TFDS cannot load {name!r}."
        )
    if tfds_builds.has_builder(name):
        raise ValueError(
            f'"{name}" is the name of another dataset, which TFDS would load instead. Give another '
            f"--name, such as my_{name}."
        )
    if not tfds.core.Version.is_valid(version):
        raise ValueError(f"--version must be three numbers, such as 1.0.0, not {version!r}.")


def _tfds_supervised_keys(
    keys: SupervisedKeys | None, feature_keys: Collection[str]
) -> SupervisedKeys | None:
    """Returns the keys as TFDS takes them, or None if the examples lack one of them."""
    if keys is None or not all(key in feature_keys for key in tf.nest.flatten(keys)):
        return None
    return tuple(tuple(key) if isinstance(key, list) else key for key in keys)
