"""`tfext.chat`, and the pipeline that it returns."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Literal

import numpy as np
import tensorflow as tf

from tfext.common import arguments, tf_internals
from tfext.compat.chat.lengths import measure_lengths
from tfext.compat.chat.model import ChatModel
from tfext.compat.chat.steps import SelectChat, TokenizeChat
from tfext.compat.pretrained import transformers
from tfext.engine.forms import Input, Output
from tfext.engine.op import CollatingOp
from tfext.engine.pipeline import Pipeline, Steps, pipeline
from tfext.engine.roles import Declaration
from tfext.engine.steps import Step
from tfext.engine.tracebacks import short_traceback
from tfext.opening import find
from tfext.opening.find import SourceLike, Split
from tfext.sources.chats import CHAT_KEYS
from tfext.sources.sequence_chats import ChatForm
from tfext.sources.source import Source


def chat(
    model: str | os.PathLike[str], *, max_length: int | None = None, augment: Steps | None = None
) -> "ChatPipeline":
    """Returns a pipeline from chats with images to the inputs and labels of a Hugging Face model.

    Each row has its turns under `messages` or `conversations`, and any number of images under
    `images` or `image`. A column `system` is a system prompt. The pipeline renders the model's own
    chat template, gives each image its placeholder tokens, and drops all other fields. It knows
    Qwen2-VL, Qwen2.5-VL, Qwen3-VL, Qwen3.5, LLaVA, Gemma 3 and text-only models. Any other family
    is a ValueError. A row with tools, videos or audio is an error.

    A batch has int64 `input_ids`, `attention_mask` and `labels`, padded to its longest row on the
    side that the tokenizer's files name. Without a `pad_token`, the EOS token pads. `labels` is
    -100 except on the assistant's answers and their end-of-turn tokens. `pixel_values` has the
    images of all rows, in order. Qwen's models also get `image_grid_thw` and `mm_token_type_ids`,
    and Gemma 3 gets `token_type_ids`.

    An answer whose `weight` or `loss` is 0 has no labels. Nor has a row that only pads a batch or
    replaces a skipped row, unless the batch has no other rows.

    The template is the first that is found in processor_config.json, chat_template.json,
    chat_template.jinja and tokenizer_config.json; for a text-only model, in the last two. It runs
    in Jinja's immutable sandbox, where it may write 4,194,304 characters and take about a million
    steps for one chat. Its `strftime_now` gives the time of this call.

    It needs `pip install 'tfext[hf]'`, but neither transformers nor PyTorch.

    Args:
      model: The model's name on the Hugging Face hub, or a folder with its tokenizer.json, its chat
        template and its configs. No weights are read.
      max_length: The most tokens that a row may have, including those of its images. A longer row
        is never cut: it is an error that names the row, and `on_error="skip"` leaves it out. By
        default there is no limit.
      augment: A spec, or any steps that `tfext.pipeline` takes, such as "resize_long(448)". They
        run after decoding and before the model's own resize, and `lengths` takes them into account.
        Ops work on each image alone. A function gets the example, with all its images in `image`.

    Returns:
      A `ChatPipeline`, whose method `lengths` counts each record's tokens.

    Example:
      >>> import tfext
      >>> chat = tfext.chat("samples/models/chat", max_length=512)
      >>> batch = next(iter(tfext.load("samples/chats.jsonl", preprocess=chat, batch_size=3)))
      >>> batch["input_ids"].shape[0], batch["image_grid_thw"].shape[0]
      (3, 3)
    """
    if max_length is not None:
        max_length = arguments.integer("max_length", max_length, 1)
    opened = ChatModel(model)
    augment_steps = () if augment is None else pipeline(augment).steps
    if augment_steps and not opened.family:
        raise ValueError(f"augment works on images, but {opened.name} takes only text.")
    image_ops: list[Step] = []
    if opened.family:
        try:
            parts = transformers.translate(opened.family.processor, False, labels=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{opened.name}: {error}") from None
        image_ops = [parts.decode, *augment_steps, *parts.geometry, *parts.inputs]
    steps: tuple[Step, ...] = (
        SelectChat(keeps_images=opened.family is not None),
        *(op for op in image_ops if not isinstance(op, CollatingOp)),
        TokenizeChat(opened, max_length),
        *(op for op in image_ops if isinstance(op, CollatingOp)),  # These end a pipeline.
    )
    return ChatPipeline(steps, Declaration(), native=True, batched=False, augment=augment_steps)


@tf_internals.never_convert
@dataclasses.dataclass(frozen=True, repr=False)
class ChatPipeline(Pipeline):
    """The pipeline that `tfext.chat` returns. It can also tell how long each row will be.

    Attributes:
      augment: Those of its steps that were given as `augment`.
    """

    augment: tuple[Step, ...] = ()

    @short_traceback
    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Input, *more_items: object) -> Output:
        """Applies the steps to one row, which may be as in a list of dicts given to `load`."""
        if isinstance(example, Mapping) and any(type(example.get(k)) is list for k in CHAT_KEYS):
            form = ChatForm.of([example], nested_keys=CHAT_KEYS, nullable_keys=())
            example = {**example, **form.convert(example)}
        return super().__call__(example, *more_items)

    def lengths(
        self,
        source: SourceLike,
        split: Split = None,
        *,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> np.ndarray:
        """Returns each record's number of tokens, including those of its images.

        No image is decoded: the lengths come from the text and from the images' headers. They are
        cached until a chat, an image's file or the model's files change.

        Qwen's number of tokens depends on an image's size, so resize with `augment`, and not in a
        step before this pipeline. For Qwen, `lengths` raises a ValueError if it cannot predict the
        size after a step in `augment`, such as a random scale or your own function.

        Args:
          source: Anything that `tfext.load` takes. A `Mix` gives those of its sources, in order.
          split: The split, if the source has several.
          on_error: What becomes of a row with an invalid chat or an unreadable image. "raise"
            raises a ValueError that names it. "skip" gives it the length 0, and does the same for
            a row over `max_length`, which otherwise gets its true length.

        Example:
          >>> import tfext
          >>> chat = tfext.chat("samples/models/chat")
          >>> sampler = tfext.samplers.BudgetSampler(chat.lengths("samples/chats.jsonl"), 256)
          >>> batches = tfext.load(
          ...     "samples/chats.jsonl", preprocess=chat, sampler=sampler, batch_size=8
          ... )
          >>> max(batch["attention_mask"].numpy().sum() for batch in batches).item() <= 256
          True
        """
        arguments.one_of("on_error", on_error, ("raise", "skip"))
        records = find.source(source, split)
        if not isinstance(records, Source):
            raise ValueError(f"lengths measures one split. Give split= one of {list(records)}.")
        (tokenize,) = (step for step in self.steps if isinstance(step, TokenizeChat))
        skips = on_error == "skip"
        lengths = measure_lengths(tokenize.model, self.augment, records, skips)
        if skips and tokenize.max_length:
            lengths[lengths > tokenize.max_length] = 0  # A budget must not refuse a skipped row.
        return lengths
