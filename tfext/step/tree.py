"""A source that reads the frames and maps of a STEP tree in place, without a TFDS build."""

import os

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import archives, arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.panoptic_ids import PANOPTIC, PREV_IMAGE, PREV_PANOPTIC
from tfext.engine.roles import Mask
from tfext.kernels import paint
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.sources.listed import Listed, strings
from tfext.sources.reading import unfinished
from tfext.step import benchmarks, layout
from tfext.step.benchmarks import Benchmark, BenchmarkLike
from tfext.step.layout import Frame
from tfext.step.maps import PNG_BIT_DEPTH_OFFSET

# The (bit depth, colour type) that a map's PNG header may have: 8-bit RGB or RGBA, or a palette.
_PNG_RGB, _PNG_PALETTE, _PNG_RGBA = 2, 3, 6
_MAP_PIXEL_FORMATS = [
    bytes([8, _PNG_RGB]),
    bytes([8, _PNG_RGBA]),
    *(bytes([depth, _PNG_PALETTE]) for depth in (8, 4, 2, 1)),
]


class Tree(Listed):
    """A source that reads one split of a folder in STEP's layout, without building a dataset.

    The frames are `images/<split>/<sequence>/<frame>.png` or `.jpg`, and their maps are
    `panoptic_maps/<split>/<sequence>/<frame>.png`. Examples come in sequence and frame order, with
    the same keys as the TFDS builders give: `image`, `panoptic`, `has_panoptic`, `sequence_id` and
    `frame_id`. A test split has no labels, so its maps are all void.

    Args:
      root: The folder that holds images/ and panoptic_maps/.
      split: The split's name, such as "train" or "val".
      benchmark: The classes and divisor of the maps. By default every class is accepted, and the
        divisor is 1000.
      two_frames: Whether to add the previous frame and its map, as `prev_image` and
        `prev_panoptic`.

    Example:
      >>> import tfext
      >>> frames = tfext.step.Tree("samples/kitti", "val", "kitti_step")
      >>> sorted(next(iter(tfext.load(frames))))
      ['frame_id', 'has_panoptic', 'image', 'panoptic', 'sequence_id']
    """

    never_throws = True

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str,
        benchmark: BenchmarkLike | None = None,
        *,
        two_frames: bool = False,
    ) -> None:
        self._root = arguments.path("root", root)
        self._benchmark = benchmarks.resolve(benchmark)
        self._split = layout.canonical_split(arguments.text("split", split))
        frames = _list_frames(self._root, self._split)

        image_key_by_map_key = {PANOPTIC: "image"}
        files = _file_paths(frames, "image", PANOPTIC)
        if arguments.boolean("two_frames", two_frames):
            image_key_by_map_key[PREV_PANOPTIC] = PREV_IMAGE
            previous_frames = [previous for _, previous in layout.with_previous(frames)]
            files |= _file_paths(previous_frames, PREV_IMAGE, PREV_PANOPTIC)
        columns = {
            "has_panoptic": tf.constant([frame.is_labelled for frame in frames]),
            "sequence_id": strings(frame.sequence for frame in frames),
            "frame_id": strings(frame.id for frame in frames),
        }
        super().__init__(columns, files, supervised_keys=("image", PANOPTIC))

        self._image_key_by_map_key = image_key_by_map_key
        self._is_labelled = frames[0].is_labelled
        self.roles = {map_key: Mask(self._benchmark.void_id) for map_key in image_key_by_map_key}
        if benchmark is not None:
            self.facts = self.facts.replace(panoptic=benchmarks.metadata(self._benchmark))
            self.class_names = self._benchmark.class_names

    def __repr__(self) -> str:
        return f"<tfext.step.Tree {self._root}, {self._split}>"

    def example(self, row: Example, context: Checks) -> Example:
        example = dict(row)
        for map_key, image_key in self._image_key_by_map_key.items():
            png = example.pop(unfinished(map_key))
            if self._is_labelled:
                ids = _decode_map(png, self._benchmark, context)
            else:
                ids = _void_map(row[image_key], self._benchmark, context)
            example[map_key] = tf.ensure_shape(ids, [None, None])[..., None]
        return example


def splits_in(path: str) -> list[str]:
    """Returns the splits of the STEP tree at `path`, or an empty list if it is not one."""
    if not (storage.holds(path, "images") and storage.holds(path, "panoptic_maps")):
        return []
    return storage.subfolders(os.path.join(path, "images"))


def _list_frames(root: str, split: str) -> list[Frame]:
    storage.require_folder(root)
    index = layout.FrameIndex(map(archives.Entry, storage.walk(root)), root)
    if split not in index.splits:
        raise ValueError(
            f"{root}: there is no images/{split}/<sequence>/<frame>.png in it. Its splits: "
            f"{', '.join(index.splits) or 'none'}."
        )
    index.require_frame_for_each_map([split])
    return index.splits[split]


def _file_paths(frames: list[Frame], image_key: str, map_key: str) -> dict[str, list[str]]:
    """Returns the paths of the frames' images and maps, by the key that their bytes are read to."""
    return {
        image_key: [frame.image.path for frame in frames],
        unfinished(map_key): [_map_path(frame) for frame in frames],
    }


def _map_path(frame: Frame) -> str:
    if frame.map is not None:
        return frame.map.path
    # Reading a missing map fails for that example alone. An empty path reads nothing.
    return frame.expected_map_path or ""


def _void_map(encoded_image: tf.Tensor, benchmark: Benchmark, context: Checks) -> tf.Tensor:
    """Returns a map of the image's size that is all void."""
    file = ImageFile.open(encoded_image, Decoding(MAX_PIXELS, exif=True), "it", context)
    return context.unless_failed(lambda _: tf.fill(file.header.size, benchmark.void_id))


def _decode_map(png: tf.Tensor, benchmark: Benchmark, context: Checks) -> tf.Tensor:
    """Decodes and checks a panoptic PNG in the graph, by the same rules as `maps.read_map`."""
    file = ImageFile.open(png, Decoding(MAX_PIXELS, channels=4), "its map", context)
    _require_colour_png(png, context)
    # One int32 for each RGBA pixel, as a batch of one map.
    colours = tf.bitcast(LazyImage(file).render(context), tf.int32)[None]
    return context.unless_failed(lambda inner: _colours_to_ids(colours, benchmark, inner))


def _require_colour_png(png: tf.Tensor, context: Checks) -> None:
    padded = png + bytes(PNG_BIT_DEPTH_OFFSET + 2)  # `substr` would throw on a shorter file.
    pixel_format = tf.strings.substr(padded, PNG_BIT_DEPTH_OFFSET, 2)
    is_colour = tf.reduce_any(tf.equal(pixel_format, _MAP_PIXEL_FORMATS))
    is_png = tf.equal(tf.strings.substr(padded, 1, 3), "PNG")
    context.require(is_png & is_colour, "its map must be an 8-bit colour PNG.")


def _colours_to_ids(colours: tf.Tensor, benchmark: Benchmark, context: Checks) -> tf.Tensor:
    """Converts 1xHxW packed colours to HxW ids. It works on runs of one colour, which are few."""
    run_starts = paint.find_runs(colours, context.native)
    run_colours = tf.bitcast(tf.gather(tf.reshape(colours, [-1]), run_starts), tf.uint8)
    classes, green, blue, _ = tf.unstack(tf.cast(run_colours, tf.int32), 4, axis=1)
    instances = 256 * green + blue

    divisor = benchmark.divisor
    max_instance = tf.reduce_max(instances)
    context.require(
        max_instance < divisor,
        "its map's instance id ",
        max_instance,
        f" does not fit below {divisor}.",
    )
    max_class = tf.reduce_max(tf.where(tf.equal(classes, benchmark.void_label), 0, classes))
    num_classes = np.int32(len(benchmark.class_names))
    context.require(max_class < num_classes, "its map has the unknown class ", max_class, ".")

    run_bounds = tf.concat([run_starts, [tf.size(colours)]], axis=0)
    runs = paint.Runs(tf.shape(colours), run_bounds, tf.range(tf.size(run_starts)))
    ids = paint.paint_values(runs, classes * divisor + instances, context.native)
    return tf.ensure_shape(ids[0], [None, None])
