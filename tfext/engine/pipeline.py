"""A list of steps as one function from example to example.

pp = tfext.pipeline("decode|inception_crop(224)|flip_lr|value_range(-1, 1)")
ds.map(pp)
print(pp.explain())
"""

import dataclasses
import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import tensorflow as tf

from tfext.common import arguments, tf_internals
from tfext.engine import calling, forms, spec
from tfext.engine.forms import Input, Output
from tfext.engine.op import Op
from tfext.engine.roles import Declaration, Role
from tfext.engine.running import StepList, name_of
from tfext.engine.steps import Step, expand, fuse, split_for_batching
from tfext.engine.tracebacks import short_traceback

Value = TypeVar("Value")
Steps: TypeAlias = str | Step | Iterable[str | Step]


def pipeline(
    steps: Steps,
    *,
    batched: bool | None = None,
    keys: Sequence[str] | None = None,
    images: Iterable[str] | None = None,
    masks: Mapping[str, float] | None = None,
    native: bool = True,
    roles: Mapping[str, Role] | None = None,
) -> "Pipeline":
    """Composes steps into one function, for eager calls, `Dataset.map` or `tfext.load`.

    The function takes a dict, a tuple or one image, and returns the same form. An image may be a
    tensor, an array, a PIL image or a file's bytes, and comes back as a tensor.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> augment = tfext.pipeline("random_crop(24)|flip_lr", batched=True)
      >>> images, labels = augment(np.zeros((8, 32, 32, 3), np.uint8), np.arange(8))
      >>> images.shape  # Each image gets its own crop.
      TensorShape([8, 24, 24, 3])

    Args:
      steps: A spec such as "decode|resize(224)", or a list of ops, specs, pipelines and functions.
      batched: True if the first axis counts examples. Each then gets what it would get alone. False
        for one example, in which a 4-D image or a vector of files is a clip. With None, such input
        is an error if a step is random or reads a vector, because the result would depend on which
        it is. A pipeline with an op such as `mixup` always takes a batch. `tfext.load` needs no
        such argument.
      keys: The names of a tuple's items; by default ("image", "label", "sample_weight").
      images: The keys of the image fields, in place of the defaults and the source's.
      masks: Likewise the keys of the mask fields, each with the value that pads it.
      native: False keeps to stock TensorFlow ops, so the graph runs where tfext is not installed.
      roles: One of `tfext.roles` for each field that has no role, or needs another.

    The steps always see a dict of fields. The items of a tuple are named by `keys`. An item may
    itself be a dict, whose fields are then called `label/boxes` and so on. Without `keys`, the
    fields of a first item that is a dict keep their own names. If the steps rename one item, as
    `tfext.pretrained` does, it keeps its position. To return a field that the steps add, name it in
    `keys` too, and it becomes a further item.

    A PIL image is rotated upright by its EXIF data. If the first step is `decode`, it gets the
    channels that its file would get. Otherwise it keeps its own channels, and a palette image
    becomes RGB. A PIL image that is a mask gives its stored values.

    With `batched=True`, each row gets exactly the result that it would get alone. The images may be
    dense, ragged, encoded files or video clips. A function among the steps is called on single
    examples, unless it comes after `mixup`. An error names the row, and its `file_name` if it has
    one. Boxes and their linked fields are ragged after a geometric op, unless `pad_objects` pads
    them. A field that was ragged stays ragged, unless the steps give it one size. Any other field
    is dense, so rows of different shapes are an error, unless `pad_batch` pads them. `mosaic` and
    the other ops that join examples work only in `tfext.load`.

    A 4-D image, or a vector of files, can be a batch or a video clip. The frames of a clip share
    their random values, and `onehot` turns its vector of labels into one multi-hot vector. So
    without `batched`, such input is an error if a step is random or reads a vector as one value.
    `mixup` settles the question, because it only takes batches. A function among the steps gets the
    input as it is, and is not checked. If the input has no image, a vector of labels or strings
    belongs to one example, unless `batched=True`. Grayscale images need a channel axis: a geometric
    op refuses a shape such as (32, 28, 28), unless `batched=False` says that it is one image.
    """
    declaration = Declaration.from_arguments(images, masks, roles)
    native = arguments.boolean("native", native)
    steps = [steps] if isinstance(steps, str) or not isinstance(steps, Iterable) else list(steps)
    nested = [step for step in steps if isinstance(step, Pipeline)]
    if len(steps) == len(nested) == 1 and declaration == Declaration():
        declaration = nested[0].declaration
    if batched is None:
        batched = _agreed("batched", [inner.batched for inner in nested])
    else:
        batched = arguments.boolean("batched", batched)
    if keys is None:
        item_keys = _agreed("keys", [inner.keys for inner in nested])
    else:
        item_keys = forms.check_keys(keys)

    flat_steps: list[Step] = []
    for step in steps:
        if isinstance(step, str):
            flat_steps += spec.parse(step)
        elif isinstance(step, Pipeline) and step.declaration in (declaration, Declaration()):
            flat_steps += step.steps
            native = native and step.native
        elif isinstance(step, Pipeline):  # It stays nested, to keep its own roles apart.
            flat_steps.append(dataclasses.replace(step, batched=None, keys=None))
        elif callable(step) and not isinstance(step, type):
            _refuse_numpy_function(step)
            flat_steps.append(step)
        else:
            raise TypeError(
                f"A step must be a spec, an op or a function, not {arguments.short_repr(step)}."
            )
    return Pipeline(tuple(flat_steps), declaration, native, batched, item_keys)


def _refuse_numpy_function(step: Step) -> None:
    """A function of (example, rng) would otherwise fail deep in tracing, for lack of its rng."""
    if not inspect.isfunction(step):
        return
    parameters = inspect.signature(step, follow_wrapped=False).parameters.values()
    required = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if len(required) == 2:
        raise TypeError(
            f"A step takes one argument, the example, but {step.__name__} takes two. If the second "
            f"is a NumPy generator, write tfext.numpy_step({step.__name__})."
        )


def _agreed(name: str, values: Sequence[Value | None]) -> Value | None:
    """Returns the value that nested pipelines have for an argument, if any of them has one."""
    given = list(dict.fromkeys(value for value in values if value is not None))
    if len(given) > 1:
        raise ValueError(
            f"One step has {name}={given[0]}, and another {name}={given[1]}. Give {name}= to the "
            "pipeline that joins them."
        )
    return given[0] if given else None


@tf_internals.never_convert
@dataclasses.dataclass(frozen=True, repr=False)
class Pipeline(StepList):
    """A function from example to example, or from batch to batch. `tfext.pipeline` makes one.

    Attributes:
      steps: Its ops and functions, in order.
      declaration: The roles that it was given.
      native: Whether it may use tfext's C kernels.
      batched: Whether it takes batches, or None if it was not told.
      keys: The names of a tuple's items, if it was given any.
    """

    @short_traceback
    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Input, *more_items: object) -> Output:
        """Applies the steps to `example`: a dict, a tuple or one image.

        A tuple's items may also come one by one, as `Dataset.map` passes them. Those after the
        first are then `more_items`.
        """
        return calling.call(self, (example, *more_items), self._traces)

    def explain(self, batched: bool | None = None) -> str:
        """Returns a text that shows which steps are fused, and whether they run in C.

        Args:
          batched: Whether to show how the pipeline runs on batches, as in `tfext.load` with a batch
            size. The default is the pipeline's own `batched`. If a field's shape varies, steps that
            can take either a batch or an example run on single examples instead.
        """
        if batched is None:
            batched = self.batched
        on_examples, either, on_batches = split_for_batching(expand(self.steps))
        if batched:
            on_batches = either + on_batches
        else:
            on_examples += either
        lines: list[str] = []
        for part, remark in [(on_examples, ""), (on_batches, "; on whole batches")]:
            for step in fuse(part):
                how = step.runs_as(self.native) if isinstance(step, Op) else "your function"
                lines.append(f"{len(lines) + 1}. {name_of(step)}\n   {how}{remark}")
        if either and not batched:
            names = "|".join(map(name_of, either))
            lines.append(f"Under load with a batch_size, {names} is split off and runs on batches.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<tfext pipeline {self}>"

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the graphs, which can be neither pickled nor copied."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _traces(self) -> dict:
        """What earlier calls have traced, so that eager calls need not do so each time."""
        return {}
