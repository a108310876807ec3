"""`tfext.numpy_step`: a function on NumPy values as one step of a pipeline.

A graph must know each result's dtype and rank before anything has run, and later ops and Keras
want its shape too. So while tracing, the function is tried on made-up examples (stand_ins.py), and
what they give becomes the spec of each field (numpy_results.py). Every real result is then held to
those specs. An exception is caught in Python, and reported like any other problem of an example.
"""

import dataclasses
import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
import tensorflow as tf

from tfext.common import arguments, numpy_values
from tfext.common.python_calls import call_python
from tfext.engine import fields, numpy_results, stand_ins
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.numpy_results import Path, Result, Signature
from tfext.engine.op import CollatingOp, Op, touches
from tfext.engine.passes import GeometricOp
from tfext.engine.roles import Image, Mask
from tfext.engine.steps import expand, may_be_written
from tfext.kernels.ranges import UNSKIPPABLE

NumpyFunction: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Any]
Outputs: TypeAlias = Mapping[str, tf.TensorSpec | None]

_MAX_MESSAGE_LENGTH = 500


@tf.autograph.experimental.do_not_convert
def numpy_step(function: NumpyFunction, *, outputs: Outputs | None = None) -> "NumpyStep":
    """Turns a Python function on NumPy values into a step of a pipeline.

    The generator is seeded from the example's seed. If the function takes all its random numbers
    from it and keeps no state, its results are the same with any number of threads, and after
    resuming with `start_step` or an iterator's checkpoint. In a plain `Dataset.map`, the seed comes
    from `tfext.with_seeds`. An exception fails the example: the error names the record, the
    function and the exception, and `on_error="skip"` skips it. The step cannot be saved in a
    SavedModel.

    The function gets each tensor as an array that it may modify, or as a NumPy scalar. A string is
    `bytes` that also compare equal to the same `str`, and `.decode()` gives that `str`. A ragged
    tensor is a list of arrays, and a nested dict stays a dict.

    The function may add, drop and reshape fields, and change the number of boxes. A field keeps the
    role of its key, so later ops still move masks and boxes. The value range of a float image is no
    longer known: `normalize` then assumes 0 to 255, and refuses values far from that range.

    A returned array keeps its dtype. A list or a Python number gets the dtype of the field that it
    replaces if that can hold it, and otherwise float32 or int64. A `str` is encoded as UTF-8. A
    field that came as a list of arrays stays ragged.

    A graph must know its fields before it runs. So the function is first called on about 20 made-up
    examples of several sizes, and any size that all their results share becomes static. If it
    raises on all of them, it is assumed to return the fields that it gets. A real result that does
    not match is an error that cannot be skipped. Use `outputs` to declare such fields.

    Args:
      function: Takes an example and a `np.random.Generator`, and returns an example. Several
        threads call it at once.
      outputs: A `tf.TensorSpec` for each field that the made-up examples do not predict correctly,
        or None for a field that the function drops.

    Example:
      >>> import tensorflow as tf
      >>> import tfext
      >>> weights = {name: 2.0 for name in tfext.source("samples/photos").column("file_name")}
      >>> def add_weight(example, rng):  # It raises on a made-up file name.
      ...     example["weight"] = weights[bytes(example.pop("file_name"))]
      ...     return example
      >>> outputs = {"weight": tf.TensorSpec([], tf.float32), "file_name": None}
      >>> step = tfext.numpy_step(add_weight, outputs=outputs)
      >>> float(next(iter(tfext.load("samples/photos", preprocess=step)))["weight"])
      2.0
    """
    if not callable(function):
        raise TypeError(f"numpy_step takes a function, not {arguments.short_repr(function)}.")
    if not _takes_two_arguments(function):
        raise TypeError(f"numpy_step: {_name_of(function)} must take two arguments: example, rng.")
    outputs = {} if outputs is None else outputs
    if not isinstance(outputs, Mapping) or not all(map(_is_declaration, outputs.items())):
        raise TypeError(
            "outputs must map each key to a tf.TensorSpec of known rank, or to None, but is "
            f"{arguments.short_repr(outputs)}."
        )
    return NumpyStep(function, tuple(outputs.items()))


@dataclasses.dataclass(frozen=True)
class NumpyStep(Op):
    """The op that `tfext.numpy_step` makes. It may read, write and move any field."""

    function: NumpyFunction
    outputs: tuple[tuple[str, tf.TensorSpec | None], ...] = ()
    never_throws: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        inputs = dict(numpy_results.flatten(example))
        for path, field in inputs.items():
            if not isinstance(field, tf.Tensor | tf.RaggedTensor) or field.shape.rank is None:
                raise TypeError(
                    f'{self} takes dense and ragged tensors of known rank, which "{"/".join(path)}"'
                    " is not. Drop it first."
                )
        seed = context.draw_seed()
        if tf.executing_eagerly():
            outputs = self._run_eagerly(inputs, seed, context)
        else:
            signature = self._infer_signature(inputs, context)
            outputs = context.unless_failed(
                lambda inner: self._run_in_graph(inputs, seed, signature, inner)
            )

        result = numpy_results.unflatten(outputs)
        added = {key: field for key, field in result.items() if key not in example}
        context.state = context.state.with_inputs(added)
        for key, _ in fields.flatten(result):
            context.state = context.state.update(key, is_checked=False, is_clipped=False)
        return result

    def runs_as(self, native: bool) -> str:
        return "your function, in Python"

    def __str__(self) -> str:
        return f"numpy_step({_name_of(self.function)})"

    def _call(self, values: dict[Path, Any], seed: np.ndarray, given: Signature) -> Result:
        rng = np.random.default_rng(np.asarray(seed, np.int64).view(np.uint64).tolist())
        returned = self.function(numpy_results.unflatten(values), rng)
        if not isinstance(returned, Mapping):
            raise TypeError(f"it must return the example, a dict, not {type(returned).__name__}")
        return numpy_results.convert(returned, given)

    def _run_eagerly(self, inputs: dict[Path, Any], seed: tf.Tensor, context: Context) -> dict:
        given = numpy_results.signature_of(inputs)
        values = {path: numpy_values.from_tensor(field) for path, field in inputs.items()}
        try:
            result = self._call(values, seed.numpy(), given)
            signature = numpy_results.infer([result], are_sizes_fixed=False)
            signature = numpy_results.declare(signature, dict(self.outputs))
            arrays = numpy_results.to_arrays(result, signature)
        except Exception as error:
            context.require(False, self._describe_error(error))  # In eager mode, this raises.
            raise
        return numpy_results.to_tensors(list(map(tf.convert_to_tensor, arrays)), signature)

    def _run_in_graph(
        self, inputs: dict[Path, Any], seed: tf.Tensor, signature: Signature, context: Context
    ) -> dict:
        given = numpy_results.signature_of(inputs)

        def run(seed: np.ndarray, *arrays: np.ndarray) -> list[bytes | np.ndarray]:
            try:
                result = self._call(numpy_results.to_values(arrays, given), seed, given)
                return [b"", *numpy_results.to_arrays(result, signature)]
            except Exception as error:
                message = self._describe_error(error).encode(errors="replace")
                return [message, *numpy_results.blank_arrays(signature)]

        components = numpy_results.components_of(inputs)
        dtypes = [tf.string, *numpy_results.component_dtypes(signature)]
        error, *outputs = tf.nest.flatten(call_python(run, [seed, *components], dtypes))
        error = tf.ensure_shape(error, [])
        context.require(tf.equal(error, ""), error)
        return numpy_results.to_tensors(outputs, signature)

    def _infer_signature(self, inputs: dict[Path, Any], context: Context) -> Signature:
        """Tries the function on made-up examples, and returns the form of each field it gives."""
        given = numpy_results.signature_of(inputs)
        results, variants, last_error = [], [], None

        def try_on(variant: stand_ins.Variant) -> Result:
            values = stand_ins.make_example(given, variant, context.state)
            return self._call(values, np.array([variant.number, 0]), given)

        with tf.init_scope():  # The function may use TensorFlow, and then expects it to be eager.
            for variant in stand_ins.VARIANTS:
                try:
                    results.append(try_on(variant))
                    variants.append(variant)
                except Exception as error:  # It may well need real data, such as a file's name.
                    last_error = error
            if results:
                self._warn_unless_repeatable(results, variants, try_on)

        if results:
            signature = numpy_results.infer(results, stand_ins.are_diverse(variants))
            signature = _open_doubtful_axes(signature, given, context)
        else:
            signature = {path: form.with_open_sizes() for path, form in given.items()}
        signature = numpy_results.declare(signature, dict(self.outputs))
        if not results and last_error is not None:
            self._require_later_keys(signature, last_error, context)
        return signature

    def _warn_unless_repeatable(
        self,
        results: list[Result],
        variants: list[stand_ins.Variant],
        try_on: Callable[[stand_ins.Variant], Result],
    ) -> None:
        for result, variant in list(zip(results, variants))[: stand_ins.NUM_REPEATED]:
            try:
                np.testing.assert_equal(try_on(variant), result)
            except Exception:
                warnings.warn(
                    f"{self} gives different results for the same example and generator, so a run "
                    "cannot be repeated or resumed exactly. Draw only from its second argument, or "
                    "seed your library from that.",
                    stacklevel=1,
                )
                return

    def _require_later_keys(self, signature: Signature, error: Exception, context: Context) -> None:
        """Raises if a later op reads a field that only a successful trial could have shown."""
        keys = ["/".join(path) for path in signature]
        for index, step in enumerate(context.later_steps):
            for key in (step.reads() or ()) if isinstance(step, Op) else ():
                earlier_steps = context.later_steps[:index]
                if not touches(keys, key) and not may_be_written(key, earlier_steps):
                    raise ValueError(
                        f'{step} needs "{key}". Whether the step before adds it is not known, as '
                        f"on made-up examples {self._describe_error(error)} If it works on real "
                        f'ones, give it outputs={{"{key}": tf.TensorSpec(shape, dtype)}}.'
                    ) from error

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, numpy_results.MismatchError):
            # Skipping would drop every example of some kind, for a fault that is not theirs.
            return f"{self}: {error} {UNSKIPPABLE}."
        text = f"{type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}".rstrip(".: ")
        frames = traceback.extract_tb(error.__traceback__)
        own_file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
        for frame in reversed(frames):
            if frame.filename == own_file:
                text += f" ({os.path.basename(frame.filename)}, line {frame.lineno})"
                break
        return f"{self} raised {text}."


def _open_doubtful_axes(signature: Signature, given: Signature, context: Context) -> Signature:
    """Forgets sizes that all trials agreed on, but that real values may well change.

    A size that is wrongly taken for fixed ends the run, while an open one costs little.
    """
    is_sized_later = any(map(_sets_sizes, expand(context.later_steps)))
    # Boxes are dropped by their values, and so are the rows of the fields that go with them.
    box_counts = {form.shape[0] for form in given.values() if form.shape[1:] == (4,)}
    if ("objects_valid",) in given:  # The rows are padded, and so meant to stay.
        box_counts = set()

    opened = {}
    for path, form in signature.items():
        role = context.state["/".join(path)].role
        if isinstance(role, Image | Mask) and is_sized_later:
            form = form.with_open_sizes()
        is_map = isinstance(role, Image | Mask) and not role.has_row_per_object
        if form.shape and form.shape[0] in box_counts and not is_map:
            form = form._replace(shape=(None, *form.shape[1:]))
        opened[path] = form
    return opened


def _sets_sizes(step: object) -> bool:
    """Whether a step takes images of any size, and sees to it that they can be batched."""
    ops = getattr(step, "ops", [step])  # Those of a pass.
    return any(
        isinstance(op, CollatingOp)
        or (isinstance(op, GeometricOp) and op.resizes and not op.has_explicit_key)
        for op in ops
    )


def _takes_two_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # A function in C may have no signature.
        pass
    return True


def _is_declaration(item: tuple[object, object]) -> bool:
    key, spec = item
    is_spec = isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None
    return isinstance(key, str) and (is_spec or spec is None)


def _name_of(function: Callable[..., object]) -> str:
    function = getattr(function, "func", function)  # That of a `functools.partial`.
    return getattr(function, "__name__", type(function).__name__)
