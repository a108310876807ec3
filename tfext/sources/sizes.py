"""Finds the size of each record's image, without decoding a pixel."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import cache
from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.roles import ImageList
from tfext.ops.decode import Decode
from tfext.sources.reading import STATED_SIZE

if TYPE_CHECKING:
    from tfext.sources.source import Source


def sizes(layers: Sequence["Source"], key: str, examples: Callable[[], Dataset]) -> np.ndarray:
    """Returns an upright (height, width) for each record.

    They come from the annotations if those state them, or else from the cache, or else from the
    header of each image in `examples()`. `layers` is the source, and then each that it wraps.
    """
    source = layers[0]
    stated = source.facts.columns.get(STATED_SIZE) if key == "image" else None
    if stated is not None and np.all(stated.numpy() > 0):
        return stated.numpy().astype(np.int64)

    if isinstance(source.roles.get(key), ImageList):
        raise ValueError(f'"{key}" is a list of images, so a record has no single size.')

    def measure() -> cache.Arrays:
        return {"sizes": _read_headers(source, key, examples())}

    # The stated sizes may override a rotation.
    setting = b"" if stated is None else stated.numpy().tobytes()
    return cached(layers, key, "sizes", measure, setting)["sizes"]


def cached(
    layers: Sequence["Source"],
    key: str,
    kind: str,
    measure: Callable[[], cache.Arrays],
    setting: bytes = b"",
) -> cache.Arrays:
    """Returns `measure()`, from the cache unless a file of the field `key` may have changed.

    `layers` is the source, and then each that it wraps. `kind` names what is measured, and
    `setting` is whatever else that depends on.
    """
    source = layers[0]
    if not all(type(layer).__module__.startswith("tfext.") for layer in layers):
        return measure()  # Nothing tells what a user's own class does to the images.
    records = tf.range(len(source), dtype=tf.int64)
    paths = source.facts.paths(key, records) if source.facts.paths else None
    if isinstance(paths, tf.RaggedTensor):
        paths, setting = paths.values, setting + paths.row_splits.numpy().tobytes()
    files = source.facts.files if paths is None else list(map(os.fsdecode, paths.numpy()))
    files = [*files, *layers[-1]._linked_files(key)]  # noqa: SLF001
    try:
        stats = list(storage.overlapped(storage.stat, files))
    except OSError:  # Reading will name the record whose file that is.
        stats = []
    if not stats or not all(stat.stamp.version for stat in stats):
        return measure()  # A change to these files could not be noticed.
    settings: list[str | bytes] = [
        repr([(type(layer).__name__, layer.facts.options) for layer in layers]),
        repr((sorted(source.roles.items()), source.facts.encoded_images)),
        setting,
    ]
    names = source.name(records).numpy()
    kind = f"{kind} of {key} {cache.digest([*settings, *files, *names])}"
    return cache.arrays(kind, files[0], stats[0], measure, others=stats)


def _read_headers(source: "Source", key: str, examples: Dataset) -> np.ndarray:
    @tf.autograph.experimental.do_not_convert
    def size_of(record: tf.Tensor, example: Example) -> tf.Tensor:
        context = Context(native=True, name=lambda: source.name(record[None])[0])
        image = LazyImage.of(fields.get(Decode(key=key).describe(example, context), key))
        if image.source.shape.rank not in (3, 4):
            raise ValueError(f'"{key}" has shape {image.source.shape}, and so is no image.')
        return context.checked(image.size)

    batches = examples.enumerate().map(size_of, storage.cores()).batch(1024)
    return np.concatenate([np.zeros([0, 2], np.int64), *batches.as_numpy_iterator()])
