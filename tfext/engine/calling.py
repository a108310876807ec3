"""What happens when a pipeline is called, as in `pp(image)` or `dataset.map(pp)`.

1. The input becomes a dict of tensors (forms.py).
2. It gets a context, with the seed that it came with (standalone.py).
3. The steps run on one example (running.py), on a batch (batches.py), or on what may be either
   (batch_or_clip.py).
4. The first failure is raised, and the result gets the input's form.
"""

from collections.abc import Collection, Mapping, Sequence

import PIL.Image
import tensorflow as tf

from tfext.engine import batch_or_clip, batches, fields, forms, standalone
from tfext.engine.context import Context, RefusedDrawError
from tfext.engine.fields import Example
from tfext.engine.images import could_be_batch, find_images, image_ops
from tfext.engine.moving import MIN_SIDE
from tfext.engine.passes import FusingOp, GeometricOp, Phase
from tfext.engine.roles import ImageList, Mask
from tfext.engine.running import StepList, run
from tfext.engine.seeds import SEED
from tfext.engine.state import TraceState
from tfext.engine.steps import expand, split_for_batching


def call(pipeline: StepList, inputs: Sequence[object], traces: dict) -> forms.Output:
    """Applies a pipeline to its arguments. `traces` is kept from one call to the next."""
    example, form = forms.unpack(inputs, pipeline.keys)
    state = standalone.start_state(example).with_declaration(pipeline.declaration)
    example = _convert_pil_images(pipeline, example, state)
    batched = _resolve_batched(pipeline, example, state)
    is_ambiguous = batched is None and could_be_batch(pipeline.steps, example, state)
    # A clip is never ragged. Yet whether a step may draw should not depend on how it was batched.
    images = find_images(pipeline.steps, example, state).values()
    is_ragged = is_ambiguous and any(isinstance(image, tf.RaggedTensor) for image in images)
    is_batch = bool(batched) or is_ragged
    if form.items is not None and SEED not in example:
        seed = standalone.seed_from_caller(is_batch)
        example = example if seed is None else {**example, SEED: seed}

    def apply(example: Example, context: Context) -> Example:
        if batched is False:
            return run(pipeline, example, context)
        if not is_batch:
            return batch_or_clip.run_unless_it_matters(pipeline, example, context, traces)
        context.refuses_draws = is_ragged
        batches.check_is_batch(pipeline, example, state)
        if not batches.needs_rows(pipeline, example):
            return batches.run_on_batch(pipeline, example, context)
        context.batch_size = batches.count_rows(example)
        if not tf.executing_eagerly():
            return batches.run_on_batch(pipeline, example, context)
        return batches.run_eagerly(pipeline, example, context, traces)

    advice = _advice(form, is_ambiguous and not is_ragged)
    try:
        return form.pack(standalone.run_standalone(apply, example, is_batch, advice))
    except RefusedDrawError as error:
        raise batch_or_clip.draw_error(error) from None
    except ValueError as error:
        _add_advice(error, advice)
        raise


def _resolve_batched(pipeline: StepList, example: Example, state: TraceState) -> bool | None:
    """Returns whether the input is a batch, or None if nothing tells."""
    batch_ops = split_for_batching(pipeline.steps).on_batches
    if batch_ops and pipeline.batched is False:
        raise ValueError(f"{batch_ops[0]} needs a batch, but the pipeline has batched=False.")
    lists = [key for key, role in state.roles.items() if isinstance(role, ImageList)]
    if lists and (batch_ops or pipeline.batched):
        cause = batch_ops[0] if batch_ops else "batched=True"
        raise ValueError(
            f'"{lists[0]}" is a list of images, which cannot be used with {cause}. Map the '
            "pipeline over single examples, or give it to tfext.load."
        )
    if lists:
        return False
    if batch_ops or pipeline.batched is not None:
        return bool(batch_ops) or pipeline.batched
    # Within a user's function that is a step, the input is what that function was given.
    outer = standalone.outer_context()
    if outer is not None and not outer.may_be_batch:
        return outer.batched and could_be_batch(pipeline.steps, example, state)
    images = find_images(pipeline.steps, example, state)
    if any(isinstance(op, GeometricOp) for op in image_ops(pipeline.steps)):
        _refuse_batches_without_channels(images)
    is_one_image = any(image.shape.rank in (0, 3) for image in images.values())
    return False if is_one_image else None


def _refuse_batches_without_channels(images: Example) -> None:
    """Grey images such as MNIST's, when batched, have the three axes of one image."""
    for key, image in images.items():
        if image.shape.rank != 3 or (image.shape[2] or 0) < MIN_SIDE:
            continue
        first, second, third = image.shape
        if second == third or (first is None and second is not None):
            raise ValueError(
                f'"{key}" has shape {image.shape}, which could be a batch of grey images. If so, '
                "give them an axis of channels, as in x[..., None]. If its channels come first, "
                f"move them last. For one image with {third} channels, give tfext.pipeline "
                "batched=False."
            )


def _convert_pil_images(pipeline: StepList, example: Example, state: TraceState) -> Example:
    first = next(iter(expand(pipeline.steps)), None)
    decoded_keys: Collection[str] = ()
    if isinstance(first, FusingOp) and first.phase == Phase.DECODE:
        decoded_keys = first.reads() or state.roles
    for key, field in list(fields.flatten(example)):
        if isinstance(field, PIL.Image.Image):
            is_mask = isinstance(state[key].role, Mask)
            tensor = forms.convert_pil_image(field, is_mask, will_decode=key in decoded_keys)
            example = fields.put(example, key, tensor)
    return example


def _advice(form: forms.Form, is_ambiguous: bool) -> dict[str, str]:
    """Returns what to add to the errors of ops, which know only of dicts and single examples."""
    advice = {}
    if form.advice:
        advice['" behind.'] = advice["The example has:"] = form.advice
    if is_ambiguous:
        for phrase in ["would leave", "before batch", "frames of different sizes"]:
            advice[phrase] = "If this is a batch, give tfext.pipeline batched=True."
    return advice


def _add_advice(error: ValueError, advice: Mapping[str, str]) -> None:
    sentences = [sentence for phrase, sentence in advice.items() if phrase in str(error)]
    if sentences:
        error.args = (" ".join([str(error), *dict.fromkeys(sentences)]),)
