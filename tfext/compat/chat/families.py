"""What stands for an image in the text of each family of models, and how many tokens it takes.

To support another family, write a function that makes its `Family` from its settings, and add it to
`_FAMILIES` under the name of its processor class in transformers.
"""

import dataclasses
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfext.common import arguments
from tfext.compat.pretrained import common, transformers
from tfext.compat.pretrained.files import ModelFiles
from tfext.compat.pretrained.patches import Qwen2VLProcessor
from tfext.compat.pretrained.processor import ImageProcessor

# In the order in which transformers looks for the name of the processor.
_CONFIG_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "config.json",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """How a model takes images.

    Attributes:
      processor: The model's image processor.
      token: The token that is repeated for each image, and replaced by the image's features.
      other_tokens: The other tokens that place an image or a video.
      expansions: If the template writes another token for an image, the text with one `token` that
        replaces it.
      tokens_per_image: How often `token` is repeated, or None if that depends on the image's size.
      type_key: The key of the input that is 1 at each `token` and otherwise 0, if there is one.
    """

    processor: ImageProcessor
    token: str
    other_tokens: tuple[str, ...] = ()
    expansions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tokens_per_image: int | None = None
    type_key: str | None = None

    def count_tokens_in_grids(self, grids: tf.Tensor) -> tf.Tensor:
        """Returns the tokens of each image whose size decides that, from its grid of patches."""
        assert isinstance(self.processor, Qwen2VLProcessor)
        return tf.reduce_prod(grids, axis=-1) // self.processor.merge_size**2


def find_family(files: ModelFiles, tokens: Mapping[str, str]) -> Family | None:
    """Returns how a model takes images, or None if it takes only text.

    `tokens` has its special tokens by name. A family that is not known is a ValueError.
    """
    image_config, model_config = files.read_image_processor(), files.read_config("config.json")
    if model_config.get("is_encoder_decoder"):
        raise ValueError("it is an encoder-decoder model, and tfext.chat serves only decoders.")
    model_type = str(model_config.get("model_type"))
    if not (image_config or "vision_config" in model_config or model_type in _MODEL_TYPES):
        return None
    stated = (files.read_config(file).get("processor_class") for file in _CONFIG_FILES)
    name = str(next(filter(None, stated), _MODEL_TYPES.get(model_type, "")))
    if name not in _FAMILIES:
        raise ValueError(
            f"tfext.chat does not know how {name or f'the model type {model_type}'} places images "
            "in a text. It knows Qwen2-VL, Qwen2.5-VL, Qwen3-VL, LLaVA, Gemma 3 and text-only "
            "models."
        )
    if not image_config:
        raise files.make_missing_error("no preprocessor_config.json")
    processor = transformers.read_processor(image_config, model_config)
    return _FAMILIES[name](processor, files.read_config("processor_config.json"), tokens)


def _make_qwen(
    processor: ImageProcessor, settings: Mapping[str, object], tokens: Mapping[str, str]
) -> Family:
    if not isinstance(processor, Qwen2VLProcessor):
        raise ValueError("its processor is Qwen2-VL's, but its image processor is not.")
    return Family(
        processor=processor,
        token=tokens.get("image_token", "<|image_pad|>"),
        other_tokens=(
            tokens.get("video_token", "<|video_pad|>"),
            tokens.get("vision_start_token", "<|vision_start|>"),
            tokens.get("vision_end_token", "<|vision_end|>"),
        ),
        type_key="mm_token_type_ids",
    )


def _make_llava(
    processor: ImageProcessor, settings: Mapping[str, object], tokens: Mapping[str, str]
) -> Family:
    if settings.get("patch_size") is None:
        raise ValueError(
            "its processor_config.json has no patch_size, so the number of an image's tokens is "
            "not known. Add that, num_additional_image_tokens and vision_feature_select_strategy."
        )
    patch_size = arguments.integer("patch_size", settings["patch_size"], 1)
    height, width = _find_fixed_size(processor)
    count = (height // patch_size) * (width // patch_size)
    additional = settings.get("num_additional_image_tokens", 0)
    count += arguments.integer("num_additional_image_tokens", additional, 0)
    if settings.get("vision_feature_select_strategy") == "default":
        count -= 1  # The model leaves out the feature of the class token.
    return Family(
        processor=processor,
        token=tokens.get("image_token") or str(settings.get("image_token", "<image>")),
        tokens_per_image=arguments.integer("the number of an image's tokens", count, 1),
    )


def _make_gemma3(
    processor: ImageProcessor, settings: Mapping[str, object], tokens: Mapping[str, str]
) -> Family:
    _find_fixed_size(processor)
    start = tokens.get("boi_token", "<start_of_image>")
    token = tokens.get("image_token", "<image_soft_token>")
    end = tokens.get("eoi_token", "<end_of_image>")
    count = settings.get("image_seq_length", 256)
    return Family(
        processor=processor,
        token=token,
        other_tokens=(start, end),
        expansions={start: f"\n\n{start}{token}{end}\n\n"},
        tokens_per_image=arguments.integer("image_seq_length", count, 1),
        type_key="token_type_ids",
    )


def _find_fixed_size(processor: ImageProcessor) -> tuple[int, int]:
    size = processor.random_crop_size()  # Training crops to the size that evaluation gives.
    if size is None:
        raise ValueError("its image processor does not give all images one size.")
    return size


_FAMILIES: dict[
    str, Callable[[ImageProcessor, Mapping[str, object], Mapping[str, str]], Family]
] = {
    "Qwen2VLProcessor": _make_qwen,
    "Qwen2_5_VLProcessor": _make_qwen,
    "Qwen3VLProcessor": _make_qwen,
    "LlavaProcessor": _make_llava,
    "Gemma3Processor": _make_gemma3,
}

# The `model_type`s that have each processor, for a model whose files name no class.
_MODEL_TYPES = common.by_model_type(
    Qwen2VLProcessor="qwen2_vl",
    Qwen2_5_VLProcessor="qwen2_5_vl",
    Qwen3VLProcessor="qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe",
    LlavaProcessor="llava vipllava",
    Gemma3Processor="gemma3",
)
