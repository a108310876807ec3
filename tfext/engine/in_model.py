"""Runs a pipeline on a batch as a part of a model, which may be exported, converted or compiled.

Such a graph has only stock ops, and draws no random numbers. Its checks are the hard part: they
need strings and asserts, which XLA and TensorFlow Lite lack. So they are treated like this:

- A check on static shapes is settled while tracing. If it fails, building the model fails.
- Any other check is an assert that later work waits for, with no branch around that work. The Lite
  converter removes asserts, and with them all that only they needed. Under XLA none is made.

Without its asserts the graph still computes what the ops define, and a crop that does not fit still
fails. Only a mistake in the input, such as floats in another range, goes unreported.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self, TypeVar

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Specs
from tfext.engine import batches, forms, standalone
from tfext.engine.checks import MessagePart, join
from tfext.engine.context import Context, RefusedDrawError
from tfext.engine.pipeline import Pipeline

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class ModelPipeline:
    """A pipeline as a model runs it. It takes a batch of tensors, in any form of forms.py."""

    pipeline: Pipeline

    def __call__(self, inputs: forms.Input) -> forms.Output:
        if tf.executing_eagerly():
            return self._eager_function(inputs)
        return self.trace(tf.nest.map_structure(tf.type_spec_from_value, inputs))(inputs)

    def trace(self, specs: Specs) -> tf.types.experimental.ConcreteFunction:
        """Returns the graph for such inputs. Raises ValueError if a step is random."""
        traced = tf.function(self._run, autograph=False).get_concrete_function(specs)
        if op_type := tf_internals.stateful_random_op(traced):
            raise _random_step_error(f"A function with the op {op_type}")
        return traced

    @functools.cached_property
    def _eager_function(self) -> Callable[[forms.Input], forms.Output]:
        # TensorFlow would count the traces of a method over all layers, and warn of too many.
        return tf.function(functools.partial(self._run), autograph=False, reduce_retracing=True)

    def _run(self, inputs: forms.Input) -> forms.Output:
        batch, form = forms.unpack([inputs], self.pipeline.keys)
        context = _ModelContext(**vars(standalone.make_context(batch, batched=True)))
        context.native, context.refuses_draws = False, True
        state = context.state.with_declaration(self.pipeline.declaration)
        batches.check_is_batch(self.pipeline, batch, state)
        try:
            result = batches.run_on_batch(self.pipeline, batch, context)
        except RefusedDrawError as error:
            raise _random_step_error(str(error.step)) from None
        return form.pack(context.checked(result))


class _ModelContext(Context):
    """A context whose checks are as this module's docstring says."""

    def require(self, condition: tf.Tensor | bool, *message: MessagePart) -> None:
        condition = tf_internals.fold_constant(tf.convert_to_tensor(condition))
        holds = tf.get_static_value(condition)
        if holds is not None and not holds.all():
            text = tf.get_static_value(tf_internals.fold_constant(join(*message)))
            if text is not None:
                raise ValueError(tf.compat.as_text(text.item()))
        if not tf_internals.in_xla_function():
            super().require(condition, *message)

    def unless_failed(self, function: Callable[[Self], Result]) -> Result:
        if self.is_empty:
            return function(self)
        with tf.control_dependencies([self.checked(tf.constant(True))]):
            return function(self)


def _random_step_error(name: str) -> ValueError:
    return ValueError(
        f"{name} draws random numbers, so it cannot be part of a model, where it would also run at "
        "inference. Map the random steps over the training data, as in "
        "dataset.map(tfext.keras.Preprocess(steps)), or give them to tfext.load as preprocess=."
    )
