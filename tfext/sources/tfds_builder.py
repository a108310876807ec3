"""`Builder`, the base of tfext's TFDS builders.

It cannot live beside them: `tfds build PATH` imports one builder on its own, and importing their
package as well would register that builder twice.
"""

import contextlib
import dataclasses
import os
import resource
import sys
from collections.abc import Iterator, Sequence

import requests
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import shuffle, utils
from tensorflow_datasets.core.download import downloader

from tfext.common import archives
from tfext.sources import provenance
from tfext.sources.tfrecord.framing import TFRECORD

_SORT_IN_MEMORY_BYTES = 2**27
_DOWNLOAD_RETRIES = 2
_PROBE_SECONDS = 8


class _OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing. These datasets are not in TFDS's bucket, and asking stalls when offline."""


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder that reads its files from the manual folder, as archives or unpacked.

    Unlike TFDS's own base, it never asks TFDS's bucket, builds with bounded memory and file
    descriptors, stores an index beside each shard, and refuses to reuse a build that was made from
    other files.

    A subclass calls `_describe` in its `_info`, and `_manual_files` and `_download` in its
    `_split_generators`. While it builds, it may keep temporary files in the folder `_scratch`.
    """

    _download_config: tfds.download.DownloadConfig
    _download_dir: str | os.PathLike[str]
    _scratch: str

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
        if self.is_prepared() and config.download_mode is tfds.GenerateMode.REUSE_DATASET_IF_EXISTS:
            provenance.require(self.data_dir, self._fingerprint, config.max_examples_per_split)
        super().download_and_prepare(
            download_dir=download_dir, download_config=self._download_config, **kwargs
        )

    def is_input(self, path: str) -> bool:
        """Returns whether a file in the manual folder is one that the build is made from."""
        return True

    def _describe(self, **info: object) -> tfds.core.DatasetInfo:
        """Returns the dataset's info, with the description and citation of its metadata files."""
        metadata = self.get_metadata()
        return _OfflineInfo(
            builder=self, description=metadata.description, citation=metadata.citation, **info
        )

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

    def _download_and_prepare(
        self,
        dl_manager: tfds.download.DownloadManager,
        download_config: tfds.download.DownloadConfig,
    ) -> None:
        with _bounded_shuffle(), self._scratch_folder():
            super()._download_and_prepare(dl_manager, download_config)
        TFRECORD.store([os.fspath(path) for path in self.data_path.glob("*.tfrecord-*")])
        provenance.store(self.data_dir, self._fingerprint(), download_config.max_examples_per_split)

    def _fingerprint(self) -> str:
        folder = self._download_config.manual_dir
        return provenance.fingerprint(folder, self.is_input) if folder else ""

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
