"""The size of each record's image, with no pixel decoded."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import cache
from tfext.common.datasets import Dataset
from tfext.engine.context import Context
from tfext.engine.fields import Example, get
from tfext.engine.lazy_image import LazyImage
from tfext.ops.decode import Decode
from tfext.sources.reading import STATED_SIZE


def sizes(source: Any, key: str, examples: Callable[[], Dataset]) -> np.ndarray:
    stated = source.facts.columns.get(STATED_SIZE) if key == "image" else None
    if stated is not None and np.all(stated.numpy() > 0):
        return stated.numpy().astype(np.int64)
    records = tf.range(len(source), dtype=tf.int64)

    def measured() -> cache.Arrays:
        return {"sizes": _from_headers(source, key, examples())}

    paths = source.facts.paths and source.facts.paths(key, records)
    files = source.facts.files if paths is None else list(map(os.fsdecode, paths.numpy()))
    try:
        stats = list(storage.overlapped(storage.stat, files))
    except OSError:  # Reading will tell whose file that is.
        stats = []
    if not stats or not all(stat.stamp.version for stat in stats):
        return measured()["sizes"]
    names = cache.digest(source.name(records).numpy())
    kind = f"sizes of {key} in {type(source).__name__} {names}"
    return cache.arrays(kind, files[0], stats[0], measured, others=stats)["sizes"]


def _from_headers(source: Any, key: str, examples: Dataset) -> np.ndarray:
    @tf.autograph.experimental.do_not_convert
    def size(record: tf.Tensor, example: Example) -> tf.Tensor:
        context = Context(True, name=lambda: source.name(record[None])[0])
        picture = LazyImage.of(get(Decode(key=key).describe(example, context), key))
        if picture.source.shape.rank not in (3, 4):
            raise ValueError(f'"{key}" has shape {picture.source.shape}, and so is no image.')
        return context.checked(picture.size)

    found = examples.enumerate().map(size, storage.cores()).batch(1024).as_numpy_iterator()
    return np.concatenate([np.zeros([0, 2], np.int64), *found])
