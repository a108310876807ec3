"""A STEP tree as a source, with no build."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import archives, arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.roles import Mask
from tfext.kernels import paint
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.ops.panoptic import PANOPTIC, PREV_IMAGE, PREV_PANOPTIC
from tfext.sources.listed import Listed, strings
from tfext.sources.reading import unfinished
from tfext.step import benchmarks, layout
from tfext.step.benchmarks import Benchmark

_COLOUR_TYPES = [
    bytes([depth, kind]) for depth, kind in [(8, 2), (8, 6), (8, 3), (4, 3), (2, 3), (1, 3)]
]


class Tree(Listed):
    """images/<split>/<sequence>/<frame> and panoptic_maps/ alike, with the builders' keys.

    Args:
      root: The folder that holds those two.
      split: Such as "train" or "val".
      benchmark: Whose classes the maps have. By default any will do.
      two_frames: Whether to add the frame before, and its map.
    """

    never_throws = True

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str,
        benchmark: Any = None,
        *,
        two_frames: bool = False,
    ) -> None:
        self._root, self._benchmark = arguments.path("root", root), benchmarks.or_unknown(benchmark)
        self._split = layout.split_key(arguments.text("split", split))
        frames = _frames(self._root, self._split)
        sets = {("image", PANOPTIC): frames}
        if arguments.boolean("two_frames", two_frames):
            sets[PREV_IMAGE, PREV_PANOPTIC] = [before for _, before in layout.with_previous(frames)]
        files = {}
        for (image, map), each in sets.items():
            files[image] = [frame.image.path for frame in each]
            files[unfinished(map)] = [
                frame.map.path if frame.map else frame.wanted_map or "" for frame in each
            ]
        columns = {
            "has_panoptic": tf.constant([frame.wanted_map is not None for frame in frames]),
            "sequence_id": strings(frame.sequence for frame in frames),
            "frame_id": strings(frame.id for frame in frames),
        }
        super().__init__(columns, files, supervised_keys=("image", PANOPTIC))
        self._pairs, self._is_labelled = list(sets), frames[0].wanted_map is not None
        self.roles = {map: Mask(self._benchmark.void_id) for _, map in sets}
        if benchmark is not None:
            self.facts = self.facts.replace(panoptic=benchmarks.metadata(self._benchmark))
            self.class_names = self._benchmark.class_names

    def __repr__(self) -> str:
        return f"<tfext.step.Tree {self._root}, {self._split}>"

    def example(self, row: Example, context: Checks) -> Example:
        def ids(image: str, map: str) -> tf.Tensor:
            if self._is_labelled:
                return _decoded(row[unfinished(map)], self._benchmark, context)
            frame = ImageFile.open(row[image], Decoding(MAX_PIXELS, exif=True), "it", context)
            void = self._benchmark.void_id
            return context.unless_failed(lambda _: tf.fill(frame.header.size, void))

        maps = {unfinished(map) for _, map in self._pairs}
        return {key: field for key, field in row.items() if key not in maps} | {
            map: tf.ensure_shape(ids(image, map), [None, None])[..., None]
            for image, map in self._pairs
        }


def splits_in(path: str) -> list[str]:
    """A folder that is no STEP tree has none."""
    if not (storage.holds(path, "images") and storage.holds(path, "panoptic_maps")):
        return []
    return storage.subfolders(os.path.join(path, "images"))


def _frames(root: str, split: str) -> list[layout.Frame]:
    storage.require_folder(root)
    found = layout.Frames(map(archives.Entry, storage.walk(root)), root)
    if split not in found.splits:
        raise ValueError(
            f"{root}: there is no images/{split}/<sequence>/<frame>.png in it. Its splits: "
            f"{', '.join(found.splits) or 'none'}."
        )
    for map_ in found.maps_without_frame:
        if layout.split_key(map_.parts[-3]) == split:
            raise ValueError(layout.missing_frame(map_))
    return found.splits[split]


def _decoded(png: tf.Tensor, benchmark: Benchmark, context: Checks) -> tf.Tensor:
    """The rule of `maps.read_map`, in the graph. It too works on runs of one colour."""
    file = ImageFile.open(png, Decoding(MAX_PIXELS, channels=4), "its map", context)
    padded = png + bytes(26)
    is_colour = tf.reduce_any(tf.equal(tf.strings.substr(padded, 24, 2), _COLOUR_TYPES))
    is_png = tf.equal(tf.strings.substr(padded, 1, 3), "PNG")
    context.require(is_png & is_colour, "its map must be an 8-bit colour PNG.")
    words = tf.bitcast(LazyImage(file).made(context), tf.int32)[None]

    def ids(context: Checks) -> tf.Tensor:
        starts = paint.find_runs(words, context.native)
        colours = tf.bitcast(tf.gather(tf.reshape(words, [-1]), starts), tf.uint8)
        classes, high, low, _ = tf.unstack(tf.cast(colours, tf.int32), 4, axis=1)
        instances, divisor = 256 * high + low, benchmark.divisor
        largest = tf.reduce_max(instances)
        context.require(
            largest < divisor, "its map's instance id ", largest, f" does not fit below {divisor}."
        )
        highest = tf.reduce_max(tf.where(tf.equal(classes, benchmark.void_label), 0, classes))
        known = np.int32(len(benchmark.class_names))
        context.require(highest < known, "its map has the unknown class ", highest, ".")
        bounds = tf.concat([starts, [tf.size(words)]], axis=0)
        runs = paint.Runs(tf.shape(words), bounds, tf.range(tf.size(starts)))
        painted = paint.paint_values(runs, classes * divisor + instances, context.native)
        return tf.ensure_shape(painted[0], [None, None])

    return context.unless_failed(ids)
