"""Builds sources, and compares the builds with them, for the tests of `SourceBuilder`."""

import contextlib
import io

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import tfext
from tests import support
from tfext.engine import fields

_MAX_FAST_DCT_ERROR = 3  # The mean, in pixel values. TFDS decodes JPEG with an inexact DCT.


def rotated(pixels, format="JPEG"):
    """Returns an image file whose EXIF says to rotate it by 90 degrees."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return support.encode(pixels, format, exif=exif)


def palette_png(ids):
    """Returns a PNG whose palette turns these ids into random colours."""
    mask = Image.fromarray(ids, "P")
    mask.putpalette(support.noise(768).tolist())
    return support.encode(mask, "PNG")


def make_builder(sources, **attributes):
    """Returns a builder of these sources, in a new folder."""

    class Mine(tfext.SourceBuilder, skip_registration=True):
        def sources(self, dl_manager):
            return sources

    for name, value in attributes.items():
        setattr(Mine, name, value)
    return Mine(data_dir=support.folder())


def build(sources, **config):
    """Builds these sources, and returns the build as TFDS reads it from its files alone."""
    builder = make_builder(sources)
    with contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(**config))
    return tfds.builder_from_directory(builder.data_dir)


def flat_rows(dataset):
    """Returns all examples with flat keys, and with NumPy arrays or, if ragged, lists."""

    def as_value(field):
        return field.to_list() if isinstance(field, tf.RaggedTensor) else np.asarray(field)

    return [{key: as_value(field) for key, field in fields.flatten(row)} for row in dataset]


def stored_files(built, key="image", split="train"):
    """Returns the bytes that a build has for each image."""
    dataset = built.as_dataset(split, decoders={key: tfds.decode.SkipDecoding()})
    return [row[key] for row in dataset.as_numpy_iterator()]


class TestCase(support.TestCase):
    def assertBuilds(self, sources):
        """Asserts that tfext and TFDS both read a build of these sources as them. Returns it."""
        built = build(sources)
        splits = sources if isinstance(sources, dict) else tfext.source(sources)
        splits = splits if isinstance(splits, dict) else {"train": splits}
        self.assertCountEqual(built.info.splits, splits)
        for split, source in splits.items():
            source = tfext.source(source)
            expected = self.assertSameSource(tfext.source(built.data_dir, split), source)
            self._assert_tfds_reads(built.as_dataset(split), expected)
        return built

    def assertSameSource(self, actual, expected):
        """Compares two sources, and returns the examples."""
        self.assertEqual(dict(actual.roles), dict(expected.roles))
        self.assertEqual(list(actual.class_names), list(expected.class_names))
        self.assertEqual(actual.facts.supervised_keys, expected.facts.supervised_keys)
        datasets = tfext.load(actual), tfext.load(expected)
        specs = [dict(fields.flatten(dataset.element_spec)) for dataset in datasets]
        tf.nest.assert_same_structure(*(dataset.element_spec for dataset in datasets))
        for key, spec in specs[1].items():
            self.assertEqual(specs[0][key], spec, key)
        actual_rows, expected_rows = map(flat_rows, datasets)
        self.assertLen(actual_rows, len(expected_rows))
        for actual_row, expected_row in zip(actual_rows, expected_rows):
            for key, value in expected_row.items():
                self._assert_same_values(actual_row[key], value, key)
        return expected_rows

    def _assert_tfds_reads(self, dataset, expected_rows):
        rows = flat_rows(dataset)
        self.assertLen(rows, len(expected_rows))
        for row, expected_row in zip(rows, expected_rows):
            for key, expected in expected_row.items():
                actual = row[key]
                if isinstance(expected, np.ndarray) and expected.ndim:
                    if np.shape(actual) == (*expected.shape, 1):  # TFDS's images have channels.
                        actual = actual[..., 0]
                    if expected.dtype == np.uint8 and expected.shape[-1] == 3:
                        self.assertEqual(actual.shape, expected.shape, key)
                        errors = np.abs(actual.astype(int) - expected)
                        self.assertLess(errors.mean(), _MAX_FAST_DCT_ERROR, key)
                        continue
                self._assert_same_values(actual, expected, key)

    def _assert_same_values(self, actual, expected, key):
        if isinstance(expected, list):
            self.assertEqual(actual, expected, key)
        else:
            self.assertEqual(np.shape(actual), expected.shape, key)
            np.testing.assert_array_equal(actual, expected, key)
