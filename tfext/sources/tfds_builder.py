"""What tfext's TFDS builders share.

It cannot live beside them: `tfds build PATH` imports one builder on its own, and importing their
package as well would register that builder twice.
"""

import contextlib
import dataclasses
import os
import resource
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import requests
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import shuffle, utils
from tensorflow_datasets.core.download import downloader

from tfext.common import archives
from tfext.sources import provenance
from tfext.sources.tfrecord.framing import TFRECORD

_SORT_IN_MEMORY_BYTES = 2**27
_DOWNLOAD_RETRIES, _PROBE_SECONDS = 2, 8


class _Info(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """These datasets are not in TFDS's bucket, and asking stalls a machine that is offline."""


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Finds its files in the manual folder, as they were downloaded or unpacked."""

    _download_config: tfds.download.DownloadConfig
    _scratch: str

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # TFDS looks for these by module name, which in a checkout is not where the files are.
        file = getattr(sys.modules.get(cls.__module__), "__file__", "notebook.py")
        cls.code_path = epath.Path(file)
        cls.pkg_dir_path = cls.code_path.parent
        super().__init_subclass__(**kwargs)

    def _describe(self, **info: Any) -> tfds.core.DatasetInfo:
        files = self.get_metadata()
        return _Info(builder=self, description=files.description, citation=files.citation, **info)

    def download_and_prepare(self, *, download_config: Any = None, **kwargs: Any) -> None:
        config = download_config or tfds.download.DownloadConfig()
        self._download_config = dataclasses.replace(config, try_download_gcs=False)
        self._download_dir = kwargs.get("download_dir") or self.data_dir_root / "downloads"
        if self.is_prepared() and config.download_mode is tfds.GenerateMode.REUSE_DATASET_IF_EXISTS:
            provenance.require(self.data_dir, self._inputs, config.max_examples_per_split)
        super().download_and_prepare(download_config=self._download_config, **kwargs)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any) -> None:
        # Left alone, TFDS sorts a gigabyte in memory before it spills to disk.
        sorting = shuffle, "MAX_MEM_BUFFER_SIZE", _SORT_IN_MEMORY_BYTES
        # It also holds a thousand files open.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63
        buckets = shuffle, "BUCKETS_NUMBER", min(shuffle.BUCKETS_NUMBER, descriptors // 4)
        assigned = utils.temporary_assignment
        with assigned(*sorting), assigned(*buckets), self._scratch_folder():
            super()._download_and_prepare(dl_manager, download_config)
        TFRECORD.store([os.fspath(path) for path in self.data_path.glob("*.tfrecord-*")])
        provenance.store(self.data_dir, self._inputs(), download_config.max_examples_per_split)

    def is_input(self, path: str) -> bool:
        """Whether a file in the manual folder counts, in telling one build from another."""
        return True

    def _inputs(self) -> str:
        folder = self._download_config.manual_dir
        return provenance.fingerprint(folder, self.is_input) if folder else ""

    @contextlib.contextmanager
    def _scratch_folder(self) -> Iterator[None]:
        """Within the unfinished dataset, where Beam's workers can read too."""
        folder = self.data_path / "scratch"
        folder.mkdir()
        self._scratch = os.fspath(folder)
        try:
            yield
        finally:
            folder.rmtree()

    def _manual_files(
        self, dl_manager: Any, names: tuple[str, ...]
    ) -> tuple[str, list[archives.Entry]]:
        """The manual folder and its files. One that the user named must exist."""
        named = self._download_config.manual_dir
        try:
            folder = os.fspath(dl_manager.manual_dir)
        except AssertionError:  # It is missing or empty.
            folder = os.fspath(named or epath.Path(self._download_dir) / "manual")
            if named and not epath.Path(named).exists():
                raise ValueError(f"{folder}: there is no such manual_dir.") from None
            return folder, []
        return folder, list(archives.scan(folder, names, self._scratch))

    def _download(
        self, dl_manager: Any, url: str, folder: str, others: Sequence[str] = ()
    ) -> epath.Path:
        """`others` are the names of the files that are still to be fetched from beside it."""
        try:
            # Offline, TFDS would retry for minutes. But it may have the file already.
            if not any(dl_manager.download_dir.glob("*.INFO")):
                requests.head(url, timeout=_PROBE_SECONDS)
            with utils.temporary_assignment(downloader, "MAX_RETRIES", _DOWNLOAD_RETRIES):
                return dl_manager.download(url)
        except (OSError, tfds.download.DownloadError) as error:
            beside = f" with {', '.join(others)} from beside it," * bool(others)
            raise ValueError(
                f"Cannot download {url} ({error}). Fetch it yourself,{beside} and put it in "
                f"{folder}, or in a folder that manual_dir names."
            ) from None
