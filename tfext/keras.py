"""Pipelines as Keras layers. Import this module before loading a model that holds one."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

import tfext.ops  # noqa: F401  It registers the ops that specs name.
from tfext.common import tf_internals
from tfext.engine import spec
from tfext.engine.forms import Input, Output
from tfext.engine.in_model import ModelPipeline
from tfext.engine.op import CompositeOp, Op, spec_name
from tfext.engine.pipeline import Pipeline, Steps, pipeline
from tfext.engine.registry import REGISTERED
from tfext.engine.roles import Declaration, Image, Mask
from tfext.engine.running import name_of
from tfext.engine.steps import Step
from tfext.sources import stored_roles

__all__ = ["Preprocess"]

_Shape = tuple[int | None, ...]
_Config = dict[str, Any]  # JSON values.
_REPLACEABLE_ROLES = {"Image": Image, "Mask": Mask}


@keras.saving.register_keras_serializable(package="tfext")
class Preprocess(keras.layers.Layer):
    """A Keras layer that applies tfext's steps to a batch: a tensor, or a tuple or dict of tensors.

    **In a model**, the layer consists of stock TensorFlow ops, so the exported model runs without
    tfext. Random steps raise an error there. **In `Dataset.map`**, it uses tfext's C kernels, and
    each example gets its own random values, as with `tfext.pipeline(steps, batched=True)`.

    On the JAX and PyTorch back ends, the layer works in `Dataset.map` and in eager calls. It raises
    an error if they trace it, as JAX's `fit` does, or need a gradient through it.

    **Input.** Images are uint8, or float32 from 0 to 255, or JPEG and PNG files of any size if the
    steps start with `decode`. Only uint8 images are rounded after a resize, as they are in
    `tfext.load`. A pixel may then differ from `load`'s by 1, or by 2 with Pillow's resize methods.
    The layer never casts, even under a mixed precision policy. With float input, gradients flow
    through resizes, crops, padding and value ranges.

    **Saving.** A `.keras` file stores the steps as specs, with their roles and `keys`, and loading
    it evaluates no code. Import `tfext.keras` before you load it. A plain function cannot be saved,
    so write it as an op with `tfext.ops.register`, and import that before loading too. Files that
    a step names, such as a vocabulary, are not copied into the model.

    **XLA and TensorFlow Lite.** Lite needs only its builtin ops. Support depends on the steps:

    - `resize`, `resize_small`, `resize_long`, `central_crop`, `pad_to`, the value ranges,
      `normalize`, `cast` and `channels_first` work in both.
    - `letterbox`, `resize_to_fit`, and Pillow's methods "nearest" and "box" work in both, but Lite
      needs an `Input` with a fixed height and width.
    - Decoding files, colour ops, and the methods "gaussian", "lanczos5" and "mitchellcubic" work in
      neither.

    **Checks.** An `Input` that is too small for the steps raises an error when you build the model.
    When it runs, the model checks that float input is from 0 to 255, and that an image of unknown
    size suits the steps. XLA and Lite leave those two checks out. There, a crop that does not fit
    still fails, but floats from 0 to 1 are treated as a very dark image. Keras casts its input to
    the `Input`'s dtype before any layer sees it, so never pass normalized floats to a uint8
    `Input`.

    Args:
      steps: A spec, an op, a pipeline, or a list of those and of functions. To transform masks or
        boxes too, pass a pipeline that names them: `tfext.pipeline(spec, keys=("image", "mask"))`.
      **kwargs: The arguments of any Keras layer, such as `name`.

    Example:
      >>> import keras
      >>> import numpy as np
      >>> import tfext
      >>> layer = tfext.keras.Preprocess("resize_small(36)|central_crop(32)|value_range(-1, 1)")
      >>> model = keras.Sequential([keras.Input((None, None, 3), dtype="uint8"), layer])
      >>> model(np.zeros((2, 60, 80, 3), np.uint8)).shape
      TensorShape([2, 32, 32, 3])
      >>> batches = keras.utils.image_dataset_from_directory("samples/photos", verbose=False)
      >>> augmented = batches.map(tfext.keras.Preprocess("random_crop(224)|flip_lr"))
      >>> images, labels = next(iter(augmented))
      >>> images.shape
      TensorShape([32, 224, 224, 3])
    """

    def __init__(self, steps: Steps, **kwargs: object) -> None:
        # A Sequential model without an Input casts its input to the first layer's dtype.
        super().__init__(**{"dtype": "float32", **kwargs, "autocast": False})
        given = pipeline(steps)
        if given.batched is False:
            raise ValueError("A layer takes batches, but its pipeline has batched=False.")
        self._pipeline = dataclasses.replace(given, batched=True)
        self._stock_pipeline = dataclasses.replace(self._pipeline, native=False)
        self._model_pipeline = ModelPipeline(self._pipeline)
        # As in Keras's own preprocessing layers, TensorFlow's tensors pass on any back end.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Input, *more_items: object, **kwargs: object) -> Output:
        """Applies the steps to a batch.

        Args:
          inputs: A tensor, or a tuple or dict of tensors.
          *more_items: A tuple's other items, since `Dataset.map` passes them as separate arguments.
          **kwargs: The keyword arguments of any layer's call, such as `training`.
        """
        return super().__call__((inputs, *more_items) if more_items else inputs, **kwargs)

    def call(self, inputs: Input, training: bool | None = None) -> Output:
        """Applies the steps.

        Args:
          inputs: A batch, as a tensor, or a tuple or dict of tensors.
          training: If it is False, a random step raises an error.
        """
        inputs = _as_tuple(inputs)
        if tf_internals.in_dataset_function():
            return (self._model_pipeline if training is False else self._pipeline)(inputs)
        inputs = tf.nest.map_structure(_from_back_end, inputs)
        if not tf.executing_eagerly():
            return self._model_pipeline(inputs)
        # The C kernels have no gradients, which an eager caller may be recording.
        in_model = training is False or isinstance(
            self._get_call_context().entry_layer, keras.Model
        )
        outputs = (self._model_pipeline if in_model else self._stock_pipeline)(inputs)
        return tf.nest.map_structure(_to_back_end, outputs)

    def compute_output_spec(self, inputs: Input, training: bool | None = None) -> Output:
        """Returns a `KerasTensor` for each result, and refuses steps that a model cannot hold."""
        specs = tf.nest.map_structure(_to_spec, _as_tuple(inputs))
        if tf_internals.in_dataset_function():
            outputs = self._trace_pipeline(specs)
        else:
            outputs = self._model_pipeline.trace(specs).structured_outputs
        results = tf.nest.map_structure(_to_keras_tensor, outputs)
        if any(x.dtype == "string" or x.ragged for x in tf.nest.flatten([inputs, results])):
            self.supports_jit = False  # On a GPU, Keras would otherwise choose XLA.
        return results

    def compute_output_shape(self, input_shape: _Shape | Mapping[str, _Shape]) -> object:
        """Returns the shape of each result. Inputs count as float32, and a lone vector as files."""
        specs = _as_tuple(keras.tree.map_shape_structure(tf.TensorSpec, input_shape))
        if isinstance(specs, tf.TensorSpec) and specs.shape.rank == 1:
            specs = tf.TensorSpec(specs.shape, tf.string)
        return tf.nest.map_structure(lambda x: tuple(x.shape), self._trace_pipeline(specs))

    def get_config(self) -> _Config:
        """Returns the steps as specs. Raises a TypeError for a step that cannot be one."""
        return {**super().get_config(), "steps": _to_config(self._pipeline)}

    @classmethod
    def from_config(cls, config: _Config) -> Self:
        """Creates the layer from its config. The specs are parsed, and never evaluated."""
        return cls(**{**config, "steps": _from_config(config["steps"])})

    def _trace_pipeline(self, specs: object) -> Output:
        function = tf.function(self._stock_pipeline, autograph=False)
        return function.get_concrete_function(specs).structured_outputs


def _as_tuple(inputs: Input | list) -> Input:
    """Keras passes several inputs as a list."""
    return tuple(inputs) if isinstance(inputs, list) else inputs


def _to_spec(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if tensor.ragged:
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, tensor.ragged_rank)
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _to_keras_tensor(tensor: tf.Tensor | tf.RaggedTensor) -> keras.KerasTensor:
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    return keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name, ragged=is_ragged)


def _from_back_end(value: object) -> object:
    """Returns an array, or a tensor of JAX or PyTorch, as a tensor of TensorFlow."""
    if keras.backend.backend() != "tensorflow" and keras.ops.is_tensor(value):
        _require_eager(value)
        value = keras.ops.convert_to_numpy(value)
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray) else value


def _to_back_end(value: object) -> object:
    is_numeric = isinstance(value, tf.Tensor) and value.dtype != tf.string
    if keras.backend.backend() == "tensorflow" or not is_numeric:
        return value
    return keras.ops.convert_to_tensor(np.array(value))


def _require_eager(tensor: object) -> None:
    """Raises if JAX or PyTorch is recording what is done to a tensor."""
    back_end = keras.backend.backend()
    is_traced = False
    if back_end == "jax":
        import jax

        is_traced = isinstance(tensor, jax.core.Tracer)
    elif back_end == "torch":
        import torch

        needs_gradient = torch.is_grad_enabled() and getattr(tensor, "requires_grad", False)
        is_traced = needs_gradient or torch.jit.is_tracing() or torch.compiler.is_compiling()
    if is_traced:
        raise RuntimeError(
            f"Preprocess runs TensorFlow's ops, which the {back_end} back end can neither trace "
            "nor differentiate. Take it out of the model, and use dataset.map(layer), or call it "
            "eagerly on each batch."
        )


def _to_config(steps: Pipeline) -> _Config:
    declaration = steps.declaration
    return {
        "steps": [_step_to_config(step) for step in steps.steps],
        "registered_ops": sorted(set(_registered_names(steps.steps))),
        "roles": {key: list(stored_roles.to_json(role)) for key, role in declaration.roles},
        "replaced_roles": [role.__name__ for role in declaration.replaced],
        "keys": steps.keys and list(steps.keys),
        "native": steps.native,
    }


def _step_to_config(step: Step) -> str | _Config:
    if isinstance(step, Pipeline):
        return _to_config(step)
    try:
        if isinstance(step, Op) and spec.parse(str(step)) == [step]:
            return str(step)
    except (TypeError, ValueError):
        pass
    raise TypeError(
        f"The step {name_of(step)} cannot be saved, because no spec makes it again. Write it as an "
        "op with @tfext.ops.register, whose arguments are numbers, strings or tuples of those."
    )


def _from_config(config: _Config) -> Pipeline:
    for name in config["registered_ops"]:
        if name not in REGISTERED:
            raise ValueError(
                f'The layer was saved with a registered op "{name}". Import the module that '
                "defines it before loading."
            )
    steps: list[Step] = []
    for step in config["steps"]:
        steps += spec.parse(step) if isinstance(step, str) else [_from_config(step)]
    for name in set(_registered_names(steps)) - set(config["registered_ops"]):
        raise ValueError(
            f'The layer was saved with tfext\'s own op "{name}", which a registered op now '
            "shadows. Load it before that op is registered."
        )
    declaration = Declaration(
        tuple((key, stored_roles.from_json(role)) for key, role in config["roles"].items()),
        tuple(_REPLACEABLE_ROLES[name] for name in config["replaced_roles"]),
    )
    keys = config["keys"] and tuple(config["keys"])
    return Pipeline(tuple(steps), declaration, config["native"], keys=keys)


def _registered_names(steps: Iterable[Step]) -> Iterator[str]:
    """Yields the names of the user's ops among the steps, and within those."""
    for step in steps:
        if type(step) in REGISTERED.values():
            yield spec_name(type(step))
        if isinstance(step, CompositeOp):
            yield from _registered_names(step.parts())
