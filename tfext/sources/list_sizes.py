"""Finds the sizes of all the images in each record's list, without decoding a pixel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import cache
from tfext.common.datasets import Dataset
from tfext.engine import fields, list_loop
from tfext.engine.checks import Status
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.image_lists import as_list
from tfext.engine.lazy_image import LazyImage
from tfext.kernels.ranges import UNSKIPPABLE
from tfext.ops.decode import Decode
from tfext.sources import sizes
from tfext.sources.reading import ReadContext, records_per_chunk
from tfext.sources.source import Source, list_layers


class ListSizes(NamedTuple):
    """The sizes of a source's images.

    Attributes:
      sizes: The upright int64 (height, width) of every image, record after record.
      counts: How many images each record has.
      ok: False for a record with a file that is missing, or has a damaged header. Its count is 0.
    """

    sizes: np.ndarray
    counts: np.ndarray
    ok: np.ndarray


def list_sizes(source: Source, key: str) -> ListSizes:
    """Returns the sizes in the field `key`, which is taken as a list of images, and may be absent.

    They are cached as those of `Source.sizes` are. A bad record is no error here, so that `load`
    can still name or skip it.
    """
    arrays = sizes.cached(list_layers(source), key, "list sizes", lambda: _measure(source, key))
    return ListSizes(arrays["sizes"], arrays["counts"], arrays["ok"])


def map_records(source: Source, function: Callable[[Example, Context], object]) -> Dataset:
    """Returns `function(example, context)` for each record. A bad one fails its context."""

    @tf.autograph.experimental.do_not_convert
    def read(records: tf.Tensor) -> tuple[Example, tf.Tensor]:
        context = ReadContext(native=True, name=lambda: source.name(records), facts=source.facts)
        rows = source.read(records, context)
        # A store that fails is not the fault of a record, and must not be cached as such.
        ok, messages = (tf.broadcast_to(part, tf.shape(records)) for part in context.status())
        is_fatal = tf.strings.regex_full_match(messages, rf"\C*{UNSKIPPABLE}\C*")
        fatal = ReadContext(native=True, name=context.name)
        fatal.require(~is_fatal, messages)
        return fatal.checked((rows, ok))

    @tf.autograph.experimental.do_not_convert
    def finish(row: Example, was_read: tf.Tensor) -> object:
        context = Context(native=True)
        context.adopt(Status(was_read, tf.constant("")))
        return function(context.unless_failed(lambda inner: source.example(row, inner)), context)

    chunks = Dataset.range(len(source)).batch(records_per_chunk(source.facts)).map(read)
    return chunks.prefetch(1).unbatch().map(finish, storage.cores())


def _measure(source: Source, key: str) -> cache.Arrays:
    def size_of(one: Example, context: Context) -> Example:
        image = Decode(key="image").describe(one, context)["image"]
        return {"size": tf.cast(LazyImage.of(image).size, tf.int64)}

    def measure(example: Example, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        images = as_list(fields.get(example, key))
        found = list_loop.loop(size_of, {"image": images}, context)["size"]
        return found[: tf.where(context.ok, tf.shape(found)[0], 0)], context.ok

    parts = [ListSizes(np.zeros([0, 2], np.int64), np.zeros(0, np.int64), np.zeros(0, bool))]
    for found, ok in map_records(source, measure).ragged_batch(1024):
        parts.append(ListSizes(found.values.numpy(), found.row_lengths().numpy(), ok.numpy()))
    return dict(zip(ListSizes._fields, map(np.concatenate, zip(*parts))))
