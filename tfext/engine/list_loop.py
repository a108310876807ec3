"""The loop of the graph that goes over the images of a list. image_lists.py says what runs in it.

A list may be empty, and its images may differ in size. So the work is traced once, and the static
shape of each result decides what the list of them is: dense if that is known, and otherwise ragged.
"""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfext.engine import rows, seeds
from tfext.engine.checks import Status, join, worst
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.standalone import first_length
from tfext.kernels.batch import DeferredImage


def loop(work: Callable[[Example, Context], Example], lists: Example, context: Context) -> Example:
    """Returns the results of `work` for each image, in a flat dict of lists.

    `work` gets one item of each of `lists`, and a seed of its own. The example fails if an image
    does. A tensor that `work` only passes on does not go through the loop.
    """
    count = _common_count(lists, context)
    inner = context.fork(will_be_batched=False)
    # A traced function can return only tensors, so `run_one` leaves the rest in these three.
    output: Example = {}  # What `work` returned.
    whole_lists: dict[int, Field] = {}  # By the id of each item given to `work`: its list.
    kept: list[Example] = []  # While those items live, no other tensor can get one of their ids.

    def run_one(index: tf.Tensor) -> list[tf.Tensor]:
        if context.seed is not None:
            inner.seed = seeds.for_image(context.seed, index)
        items = {key: _take_item(key, field, index, inner) for key, field in lists.items()}
        whole_lists.update(zip(map(id, tf.nest.flatten(items)), tf.nest.flatten(lists)))
        output.update(work(items, inner))
        kept.append(items)
        status = [] if inner.is_empty else inner.status()
        return [*filter(is_computed, tf.nest.flatten(output)), *status]

    def is_computed(leaf: object) -> bool:
        return tf.is_tensor(leaf) and id(leaf) not in whole_lists

    traced = tf.function(run_one, autograph=False).get_concrete_function(
        tf.TensorSpec([], tf.int32)
    )
    for key, field in output.items():
        if isinstance(field, tf.RaggedTensor | tf.SparseTensor):
            raise ValueError(f'"{key}" is ragged or sparse for one image, so it cannot be listed.')
    stack_results: Callable[[], list[Field]] = functools.partial(_stack_results, traced, count)
    if tf.executing_eagerly():  # Calling the tf.function itself would warn of retracing.
        stack_results = tf.function(stack_results, autograph=False).get_concrete_function()
    results = iter(stack_results())
    leaves = [
        next(results) if is_computed(leaf) else whole_lists.get(id(leaf), leaf)
        for leaf in tf.nest.flatten(output)
    ]
    context.state, context.draws = inner.state, inner.draws
    if not inner.is_empty:
        ok, message = worst_in_each_list(Status(*results), tf.stack([0, count]))
        context.adopt(Status(ok[0], message[0]))
    return tf.nest.pack_sequence_as(output, leaves)


def count_images(field: Field | DeferredImage) -> tf.Tensor:
    """Returns the int32 length of a per-image field."""
    return first_length(field.data if isinstance(field, DeferredImage) else field)


def worst_in_each_list(images: Status, row_splits: tf.Tensor) -> Status:
    """Takes the status of every image, and returns one for each list that names its image."""

    def name_the_images() -> Status:
        ok = tf.RaggedTensor.from_row_splits(images.ok, row_splits, validate=False)
        counts = ok.row_lengths()
        numbers = tf.ragged.range(counts).values + 1
        named = join("image ", numbers, " of ", tf.repeat(counts, counts), ": ", axes=1)
        messages = tf.where(tf.equal(images.message, ""), "", named + images.message)
        return worst(Status(ok.to_tensor(True), ok.with_values(messages).to_tensor("")))

    shape = tf.shape(row_splits) - 1
    is_silent = tf.reduce_all(images.ok & tf.equal(images.message, ""))
    return tf.cond(
        is_silent, lambda: Status(tf.ones(shape, tf.bool), tf.fill(shape, "")), name_the_images
    )


def _common_count(lists: Example, context: Context) -> tf.Tensor:
    """Returns the number of images, or 0 for an example that has failed."""
    (first_key, count), *others = [(key, count_images(field)) for key, field in lists.items()]
    for key, other in others:
        message = f'"{first_key}" has ', count, f' images, but "{key}" has ', other, "."
        context.require(tf.equal(count, other), *message)
    return tf.where(context.ok, count, 0)


def _take_item(
    key: str, field: Field | DeferredImage, index: tf.Tensor, context: Context
) -> tf.Tensor | DeferredImage:
    if isinstance(field, DeferredImage):
        return field.map_tensors(lambda tensor: tensor[index])
    item = field[index]
    return rows.make_dense(key, item, context) if isinstance(item, tf.RaggedTensor) else item


@tf.autograph.experimental.do_not_convert
def _stack_results(
    function: tf.types.experimental.ConcreteFunction, count: tf.Tensor
) -> list[Field]:
    """Calls `function` on each index below `count`, and makes a list of each of its results."""
    examples = function.structured_outputs
    if not examples:
        return []

    def new_arrays(like: tf.Tensor) -> tuple[tf.TensorArray, ...]:
        """One array for results of a fixed shape; for others one of flat values, and of shapes."""
        if like.shape.is_fully_defined():
            return (tf.TensorArray(like.dtype, count, element_shape=like.shape),)
        values = tf.TensorArray(like.dtype, count, infer_shape=False, element_shape=[None])
        return values, tf.TensorArray(tf.int64, count, element_shape=[like.shape.rank])

    def step(index: tf.Tensor, all_arrays: list) -> tuple[tf.Tensor, list]:
        written = []
        for result, arrays in zip(function(index), all_arrays):
            is_fixed = len(arrays) == 1
            parts = [result] if is_fixed else [tf.reshape(result, [-1]), tf.shape(result, tf.int64)]
            written.append(tuple(array.write(index, part) for array, part in zip(arrays, parts)))
        return index + 1, written

    start = tf.constant(0), list(map(new_arrays, examples))
    _, all_arrays = tf.while_loop(lambda index, _: index < count, step, start)
    return [_to_list(arrays, like.shape) for arrays, like in zip(all_arrays, examples)]


def _to_list(arrays: Sequence[tf.TensorArray], shape: tf.TensorShape) -> Field:
    """Joins results of this static shape. Each axis up to the last unknown one becomes ragged."""
    if shape.is_fully_defined():
        return tf.ensure_shape(arrays[0].stack(), [None, *shape])
    shapes = tf.reshape(arrays[1].stack(), [-1, shape.rank])
    num_ragged = 1 + max(axis for axis, length in enumerate(shape) if length is None)
    lengths = [
        tf.repeat(shapes[:, axis], tf.reduce_prod(shapes[:, :axis], axis=1))
        for axis in range(num_ragged)
    ]
    values = tf.reshape(arrays[0].concat(), [-1, *shape[num_ragged:]])
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)
