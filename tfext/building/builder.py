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
    """A TFDS builder for any data that `tfext.load` reads, except `Mix` and `Videos`.

    Subclass it and define `sources`. Then `tfds build`, `download_and_prepare`, `tfds.load` and
    `tfext.load` can all build the dataset. The result has standard TFDS features, so TFDS reads it
    without tfext. `tfext.load` gives back the sources' examples, roles and class names.

    Example:
      >>> import tfext
      >>> class MyCaptions(tfext.SourceBuilder):
      ...     def sources(self, dl_manager):
      ...         train, test = tfext.Folder("samples/captions").train_test_split(0.25)
      ...         return {"train": train, "test": test}
      >>> MyCaptions(data_dir="samples/tfds").info.full_name
      'my_captions/1.0.0'

    Attributes:
      VERSION: The dataset's version. A version that has been built is reused, so raise it when the
        data changes.
      SHUFFLE: Whether to store the examples in a fixed random order, instead of the source's order.
        Set it if you train with plain TFDS, which shuffles only within a buffer.

    **Features.** They are inferred from the sources:

    - An image becomes an `Image`, upright and in RGB.
    - A mask file becomes an `Image` of its ids, as uint8, or as uint16 if an id needs that.
    - An image or mask that is an array of uint8 or uint16 becomes an `Image`, stored as a PNG.
    - A label with class names becomes a `ClassLabel`, and text becomes `Text`. A list of either
      becomes a `Sequence`.
    - Boxes become a `Sequence(BBoxFeature)` with the source's own numbers. For COCO, YOLO, VOC and
      LabelMe, those are xyxy in pixels, and not TFDS's usual fractions. The feature's `bbox_format`
      says so.
    - Anything else, such as keypoints, object masks and panoptic maps, becomes a `Tensor`. Maps and
      large tensors are compressed.

    **Images.** A JPEG or PNG file keeps its bytes, unless TFDS would decode it differently from
    tfext. That applies to a photo with an EXIF rotation, a CMYK JPEG, a palette or JPEG mask, and
    any other format. These are stored as a PNG of the right pixels, with any alpha channel and all
    16 bits, so such a photo takes several times the space. TFDS decodes JPEGs with a fast, inexact
    DCT. On photos, its pixel values differ from tfext's by less than 2 on average.

    **Adjustments for TFDS.** TFDS has rules that sources do not have. Plain TFDS sees these
    adjustments, and `tfext.load` undoes the first three:

    - All splits have the same features. Where a split lacks a field, such as the labels of a test
      split, the value is -1, an empty list or string, or an image of one pixel.
    - Class names are distinct. A class without a name, such as an unused COCO id, is named by its
      number. A repeated name gets its number appended.
    - A `ClassLabel` is one of its classes, or -1. A field with other values is a plain integer.
    - A split's name has only letters, digits, `_` and `-`. Other characters become `_`, and "all"
      becomes "all_examples". An empty split is left out.
    """

    VERSION = tfds.core.Version("1.0.0")
    SHUFFLE: ClassVar[bool] = False
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir must hold the files that `sources` reads."

    @abc.abstractmethod
    def sources(self, dl_manager: tfds.download.DownloadManager) -> SplitSources:
        """Returns the data to build. A dataset that is already built loads without this call.

        Args:
          dl_manager: TFDS's download manager. It has `manual_dir`, and can download and extract.

        Returns:
          Anything that `tfext.source` takes, or a dict with one such value for each split. Data
          without splits becomes the split "train".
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
