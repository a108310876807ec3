"""The bases of tfext's TFDS builders.

`BaseBuilder` has what they all share, also with a user's `tfext.SourceBuilder`. `Builder` adds what
the builders of published datasets need: archives, downloads and TFDS's own writer.

They cannot live beside those builders: `tfds build PATH` imports one builder on its own, and
importing their package as well would register that builder twice.
"""

import abc
import contextlib
import dataclasses
import fcntl
import os
import resource
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence

import requests
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import constants, shuffle, utils
from tensorflow_datasets.core.dataset_builder import FileReaderBuilder
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import tqdm_utils

from tfext import storage
from tfext.common import archives
from tfext.sources import provenance
from tfext.sources.facts import SupervisedKeys
from tfext.sources.tfrecord.framing import TFRECORD

_SORT_IN_MEMORY_BYTES = 2**27
_DOWNLOAD_RETRIES = 2
_PROBE_SECONDS = 8


class _Info(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing. These datasets are not in TFDS's bucket, and asking stalls when offline."""

    def set_features(
        self,
        features: tfds.features.FeaturesDict,
        supervised_keys: SupervisedKeys | None,
        metadata: Mapping[str, object],
    ) -> None:
        """Adds what a builder learns only from its data. TFDS has no setters for these."""
        self._features = features
        self._metadata = tfds.core.MetadataDict(metadata)
        with_keys = tfds.core.DatasetInfo(builder=self._identity, supervised_keys=supervised_keys)
        if supervised_keys is not None:
            self.as_proto.supervised_keys.CopyFrom(with_keys.as_proto.supervised_keys)


class BaseBuilder(FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder that works offline, and whose builds are quick to open and safe to reuse.

    Unlike TFDS's own base, it never asks TFDS's bucket, stores an index beside each shard, refuses
    to reuse a build that was made from other files, removes what killed builds left behind, and
    keeps progress bars out of a log.

    A subclass calls `_describe` in its `_info`, and defines `_write_splits`.
    """

    _download_config: tfds.download.DownloadConfig
    _download_dir: str | os.PathLike[str]

    def __init_subclass__(cls, **kwargs: object) -> None:
        # TFDS looks for these by module name, which in a checkout is not where the files are.
        file = getattr(sys.modules.get(cls.__module__), "__file__", "notebook.py")
        cls.code_path = epath.Path(file)
        cls.pkg_dir_path = cls.code_path.parent
        super().__init_subclass__(**kwargs)

    def download_and_prepare(
        self,
        *,
        download_dir: str | os.PathLike[str] | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        **kwargs: object,
    ) -> None:
        """Builds the dataset as TFDS does, or checks that the existing build is the right one."""
        config = download_config or tfds.download.DownloadConfig()
        self._download_config = dataclasses.replace(config, try_download_gcs=False)
        self._download_dir = download_dir or self.data_dir_root / "downloads"
        is_built = self.data_path.exists() and self.is_prepared()  # Alone, the second one logs.
        if is_built and config.download_mode is tfds.GenerateMode.REUSE_DATASET_IF_EXISTS:
            provenance.require(self.data_dir, self._fingerprint, config.max_examples_per_split)
        with contextlib.ExitStack() as stack:
            if not is_built and not storage.is_url(self.data_dir):
                stack.enter_context(_removing_killed_builds(self.data_dir))
            if not sys.stderr.isatty() and not utils.is_notebook():
                stack.enter_context(utils.temporary_assignment(tqdm_utils, "_active", False))
            super().download_and_prepare(
                download_dir=download_dir, download_config=self._download_config, **kwargs
            )

    def is_input(self, path: str) -> bool:
        """Returns whether a file in the manual folder is one that the build is made from."""
        return True

    def _describe(self, **info: object) -> tfds.core.DatasetInfo:
        """Returns the dataset's info, with the description and citation of its metadata files."""
        metadata = self.get_metadata()
        return _Info(
            builder=self, description=metadata.description, citation=metadata.citation, **info
        )

    @abc.abstractmethod
    def _write_splits(
        self, dl_manager: tfds.download.DownloadManager, config: tfds.download.DownloadConfig
    ) -> None:
        """Writes the shards into `data_path`, which is still unfinished, and sets `info.splits`."""

    def _download_and_prepare(
        self,
        dl_manager: tfds.download.DownloadManager,
        download_config: tfds.download.DownloadConfig,
    ) -> None:
        self._write_splits(dl_manager, download_config)
        shards = [path for path in self.data_path.iterdir() if ".tfrecord-" in path.name]
        TFRECORD.store(list(map(os.fspath, shards)))
        provenance.store(self.data_dir, self._fingerprint(), download_config.max_examples_per_split)

    def _fingerprint(self) -> str:
        folder = self._download_config.manual_dir
        return provenance.fingerprint(folder, self.is_input) if folder else ""


class Builder(BaseBuilder, tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """A TFDS builder that reads its files from the manual folder, as archives or unpacked.

    TFDS writes its examples, but with bounded memory and file descriptors. A subclass calls
    `_manual_files` and `_download` in its `_split_generators`. While it builds, it may keep
    temporary files in the folder `_scratch`.
    """

    _scratch: str

    def _manual_files(
        self, dl_manager: tfds.download.DownloadManager, names: tuple[str, ...]
    ) -> tuple[str, list[archives.Entry]]:
        """Returns the manual folder and its files, with the members of the archives in `names`.

        TFDS's default folder may be absent, but one that the user named must exist.
        """
        named = self._download_config.manual_dir
        try:
            folder = os.fspath(dl_manager.manual_dir)
        except AssertionError:  # TFDS raises this for a folder that is missing or empty.
            folder = os.fspath(named or epath.Path(self._download_dir) / "manual")
            if named and not epath.Path(named).exists():
                raise ValueError(f"{folder}: there is no such manual_dir.") from None
            return folder, []
        return folder, list(archives.scan(folder, names, self._scratch))

    def _download(
        self,
        dl_manager: tfds.download.DownloadManager,
        url: str,
        folder: str,
        others: Sequence[str] = (),
    ) -> epath.Path:
        """Downloads a file, or raises ValueError that says how to fetch it by hand.

        The message names `folder` as the place to put it, and `others` as the files that are still
        to be fetched from beside it.
        """
        try:
            # Offline, TFDS would retry for minutes, so probe first, unless it may have the file.
            if not any(dl_manager.download_dir.glob("*.INFO")):
                requests.head(url, timeout=_PROBE_SECONDS)
            with utils.temporary_assignment(downloader, "MAX_RETRIES", _DOWNLOAD_RETRIES):
                return dl_manager.download(url)
        except (OSError, tfds.download.DownloadError) as error:
            beside = f" with {', '.join(others)} from beside it," if others else ""
            raise ValueError(
                f"Cannot download {url} ({error}). Fetch it yourself,{beside} and put it in "
                f"{folder}, or in a folder that manual_dir names."
            ) from None

    def _write_splits(
        self, dl_manager: tfds.download.DownloadManager, config: tfds.download.DownloadConfig
    ) -> None:
        write_with_tfds = super(BaseBuilder, self)._download_and_prepare
        with _bounded_shuffle(), self._scratch_folder():
            write_with_tfds(dl_manager, config)

    @contextlib.contextmanager
    def _scratch_folder(self) -> Iterator[None]:
        """Makes `_scratch` inside the unfinished dataset, where Beam's workers can read it too."""
        folder = self.data_path / "scratch"
        folder.mkdir()
        self._scratch = os.fspath(folder)
        try:
            yield
        finally:
            folder.rmtree()


@contextlib.contextmanager
def _bounded_shuffle() -> Iterator[None]:
    """Left alone, TFDS sorts a gigabyte in memory, and then holds a thousand files open."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    buckets = shuffle.BUCKETS_NUMBER
    if descriptors != resource.RLIM_INFINITY:
        buckets = min(buckets, descriptors // 4)
    with (
        utils.temporary_assignment(shuffle, "MAX_MEM_BUFFER_SIZE", _SORT_IN_MEMORY_BYTES),
        utils.temporary_assignment(shuffle, "BUCKETS_NUMBER", buckets),
    ):
        yield


@contextlib.contextmanager
def _removing_killed_builds(folder: str) -> Iterator[None]:
    """Removes the unfinished builds of the version in `folder`, unless one may still be running.

    A running build holds a shared lock on the parent folder, which ends with its process.
    """
    parent, version = os.path.split(os.path.abspath(folder))
    os.makedirs(parent, exist_ok=True)
    descriptor = os.open(parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Another build runs, or the file system has no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in os.listdir(parent):
                if name.startswith(constants.INCOMPLETE_PREFIX) and name.endswith(f"_{version}"):
                    shutil.rmtree(os.path.join(parent, name))
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)
        # An empty folder of a failed build would make its name look like a dataset's.
        with contextlib.suppress(OSError):
            os.rmdir(parent)
