"""`tfext.show`: runs a pipeline on a few examples, and draws them with their labels."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import PIL.Image

from tfext import ops
from tfext.common import arguments
from tfext.engine import fields, seeds
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.op import CollatingOp
from tfext.engine.pipeline import Pipeline, Steps, pipeline
from tfext.engine.roles import DEFAULTS, Image, ImageList, Role
from tfext.engine.state import FieldInfo
from tfext.engine.steps import expand
from tfext.inspection import sheet, true_colours
from tfext.inspection.problems import Problem
from tfext.inspection.reading import (
    Data,
    OptionalPath,
    Outcome,
    Reading,
    default_split,
    open_splits,
)
from tfext.inspection.sheet import Tile
from tfext.inspection.tiles import Painter
from tfext.opening.dataset_path import Hints
from tfext.sources.source import Source

DEFAULT_CLIP_LENGTH = 6  # For video files.

_MIXING_BATCH_SIZE = 6  # For ops that combine examples, such as mixup.


def show(
    source: Data,
    split: str | None = None,
    *,
    preprocess: Steps = "decode",
    num_examples: int = 12,
    shuffle: bool = False,
    seed: int = 0,
    width: int = 1200,
    columns: int | None = None,
    data_dir: OptionalPath = None,
    manual_dir: OptionalPath = None,
) -> PIL.Image.Image:
    """Draws examples after preprocessing, with their labels, masks, boxes and keypoints.

    Pass the pipeline that you train with. `show` undoes its normalization and `channels_first`, so
    you see the true colours. A clip is drawn as a row of frames. Each image of a list gets a tile
    of its own.

    Example:
      >>> import tfext
      >>> spec = "decode|inception_crop(64)|randaug(2, 10)|value_range(-1, 1)"
      >>> sheet = tfext.show("samples/photos", preprocess=spec, num_examples=4, shuffle=True)
      >>> sheet.save("sheet.png")

    Args:
      source: Anything that `tfext.load` takes, a dict of sources by split, or a path of videos.
      split: The split to draw. The default is "train", or else the first split.
      preprocess: A spec, a pipeline, or a function that takes and returns an example dict.
      num_examples: The number of examples to draw.
      shuffle: Whether to draw random examples instead of the first ones.
      seed: The seed of the shuffle and of the random ops, as in `tfext.load`.
      width: The width of the result, in pixels.
      columns: The number of images in a row. By default it depends on their shape.
      data_dir: For a TFDS dataset, the same as in `tfext.load`.
      manual_dir: For a TFDS dataset, the same as in `tfext.load`.

    Returns:
      A PIL image. A notebook displays it, and its `save` method writes a file.

    **Bad examples.** A bad example is drawn as a red tile with its name and the reason, and gives a
    warning. The `tfext show` command fails only if all the examples to draw are bad.

    **Text.** Where two objects' labels would overlap, only the larger object gets one. To see more,
    use fewer `columns` or a larger `width`. Text that is not ASCII is drawn in the system's DejaVu
    Sans, Liberation Sans or Arial. Without those fonts, letters lose their accents. A character
    that the font lacks, such as a Chinese one, is drawn as a box.

    **Unknown value ranges.** If your own function normalizes the images, or the source holds
    floats, `show` guesses the range from the values. It tries 0 to 1, -1 to 1, ImageNet's
    normalization and 0 to 255, and otherwise uses their minimum and maximum.

    **Patches.** For a pipeline with the op `patches`, the images are drawn as they are just before
    that op.
    """
    num_examples = arguments.integer("num_examples", num_examples, 1, 2000)
    width = arguments.integer("width", width, 100, 8000)
    if columns is not None:
        columns = arguments.integer("columns", columns, 1, 100)
    hints = Hints(default_clip=DEFAULT_CLIP_LENGTH)
    chosen = default_split(open_splits(source, split, data_dir, manual_dir, hints))
    sample = take_sample(chosen, preprocess, num_examples, shuffle, seeds.checked(seed))
    for problem in sample.problems:
        warnings.warn(str(problem), stacklevel=2)
    return sheet.draw_examples(sample.tiles(), width, columns)


@dataclasses.dataclass(frozen=True)
class Sample:
    """A few examples that are ready to be drawn.

    Attributes:
      examples: Each as NumPy values with uint8 images, or in its place its problem.
      painter: What draws them.
    """

    examples: Sequence[Example | Problem]
    painter: Painter

    @property
    def problems(self) -> list[Problem]:
        return [example for example in self.examples if isinstance(example, Problem)]

    def tiles(self) -> list[list[Tile]]:
        """Returns the tiles of each example. A bad one gets as many as the first good one has."""
        if not self.examples:
            raise ValueError("There are no examples to draw.")
        painted = [
            [] if isinstance(example, Problem) else self.painter.tiles(example)
            for example in self.examples
        ]
        good_tiles = next(filter(None, painted), [Tile(np.zeros((1, 1, 3)))])
        return [
            sheet.problem_tiles(example, good_tiles) if isinstance(example, Problem) else tiles
            for example, tiles in zip(self.examples, painted)
        ]


def take_sample(
    source: Source, preprocess: Steps, num_examples: int, shuffle: bool = False, seed: int = 0
) -> Sample:
    """Reads and preprocesses some examples. The arguments are those of `show`."""
    drawable = _without_undrawable_steps(pipeline("decode" if preprocess is None else preprocess))
    needs_batches = any(isinstance(step, ops.BatchOp | ops.JoiningOp) for step in drawable.steps)
    reading = Reading(
        source,
        drawable,
        batch_size=min(num_examples, _MIXING_BATCH_SIZE) if needs_batches else None,
        shuffle=shuffle,
        seed=seed,
        num_samples=num_examples,
    )
    infos = dict(reading.fields)
    if list_key := _find_list_key(infos):
        examples = [one for outcome in reading.examples() for one in _split_list(outcome, list_key)]
        infos = {"image": infos[list_key]}
    else:
        examples = [_example_or_problem(outcome) for outcome in reading.examples()]
    good_examples = [example for example in examples if not isinstance(example, Problem)]
    if good_examples:
        input_roles = drawable.declaration.over(source.roles)
        input_keys = [
            key for key, role in input_roles.items() if isinstance(role, Image | ImageList)
        ]
        levels = true_colours.find_levels(drawable.steps, input_keys)
        if list_key in levels:
            levels["image"] = levels[list_key]
        _restore_images(good_examples, infos, levels)

    roles: dict[str, Role] = {key: info.role for key, info in reading.fields.items() if info.role}
    class_names = () if _renumbers_labels(drawable, source) else source.class_names
    return Sample(examples, Painter(class_names, {**source.roles, **roles}, source.facts.panoptic))


def _without_undrawable_steps(given: Pipeline) -> Pipeline:
    """Leaves out the steps that cut an image into patches, or lay a batch's fields end to end."""
    steps = itertools.takewhile(lambda step: not isinstance(step, ops.Patches), expand(given.steps))
    # Padded fields can be drawn, but not those that a batch has made ragged or concatenated.
    kept = [s for s in steps if isinstance(s, ops.PadBatch) or not isinstance(s, CollatingOp)]
    return dataclasses.replace(given, steps=tuple(kept))


def _example_or_problem(outcome: Outcome) -> Example | Problem:
    return outcome.problem or dict(fields.flatten(outcome.example))


def _find_list_key(infos: Mapping[str, FieldInfo]) -> str | None:
    """Returns the key of a list of images, if the steps have worked on one."""
    lists = (key for key, info in infos.items() if info.is_in_list)
    return next((k for k in lists if infos[k].role == ImageList() or infos[k].layout), None)


def _split_list(outcome: Outcome, key: str) -> Iterator[Example | Problem]:
    """Yields an example for each image of a record's list, with a caption that says which it is."""

    def to_dense(rows: np.ndarray) -> np.ndarray:
        return np.stack(list(map(to_dense, rows))) if rows.dtype == object else rows

    if outcome.problem:
        yield outcome.problem
        return
    images = fields.get(outcome.example, key)
    for number, image in enumerate(images, 1):
        caption = f"record {outcome.record}, {number} of {len(images)}"
        yield {"image": to_dense(image), "text": caption.encode()}


def _renumbers_labels(steps: Pipeline, source: Source) -> bool:
    """Returns whether the source's class names no longer fit the labels."""
    return any(
        isinstance(step, FieldOp) and step.output_key in source.facts.labels
        for step in steps.steps
        if isinstance(step, ops.Remap | ops.Lookup)
    )


def _restore_images(
    examples: Sequence[Example],
    infos: Mapping[str, FieldInfo],
    levels: Mapping[str, true_colours.Levels],
) -> None:
    """Changes the examples so that their images are uint8 RGB, and the main one is "image"."""
    for example in examples:
        for key, info in infos.items():
            if info.layout == "channels_first":
                example[key] = np.moveaxis(example[key], -3, -1)

    image_keys = _find_image_keys(examples[0], infos)
    for key in image_keys:
        images = [np.atleast_3d(example[key]) for example in examples]
        is_transposed_by_user = not infos[key].layout and all(
            true_colours.looks_channels_first(image.shape) for image in images
        )
        if is_transposed_by_user:
            images = [np.moveaxis(image, -3, -1) for image in images]
        for example, image in zip(examples, true_colours.restore(images, levels.get(key))):
            example[key] = image

    single_images = [key for key in image_keys if examples[0][key].ndim == 3]
    if single_images and "image" not in image_keys:  # It has a name such as "pixel_values".
        for example in examples:
            example["image"] = example.pop(single_images[0])


def _find_image_keys(example: Example, infos: Mapping[str, FieldInfo]) -> list[str]:
    """Returns the keys of the decoded images, also of those that have lost their role."""

    def holds_pixels(key: str, min_rank: int) -> bool:
        value = example[key]
        return isinstance(value, np.ndarray) and value.dtype != object and value.ndim >= min_rank

    def is_image(key: str) -> bool:
        is_mask_by_name = not isinstance(DEFAULTS.get(key, Image()), Image)
        has_image_layout = infos[key].layout == "channels_first" and not is_mask_by_name
        return key == "image" or isinstance(infos[key].role, Image) or has_image_layout

    keys = [key for key in infos if is_image(key) and holds_pixels(key, 2)]
    # The user's function may have put the image under a key of its own.
    return keys or [key for key in infos if infos[key].role is None and holds_pixels(key, 3)]
