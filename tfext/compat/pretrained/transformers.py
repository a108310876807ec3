"""Chooses the Hugging Face image processor that a config describes, and applies its settings.

To support another processor, add an instance with its defaults to the `PROCESSORS` of its family's
file, and a subclass of `ImageProcessor` if it needs other ops.
"""

import re
from collections.abc import Mapping

from tfext import ops
from tfext.common import arguments
from tfext.compat.pretrained import classifiers, common, detectors, patches, segmenters
from tfext.compat.pretrained.preprocessing import Preprocessing, random_crop_op
from tfext.compat.pretrained.processor import ImageProcessor

_FAMILIES = (classifiers, detectors, patches, segmenters)
_PROCESSORS = {
    name: defaults for family in _FAMILIES for name, defaults in family.PROCESSORS.items()
}
_PROCESSOR_BY_MODEL_TYPE = {
    model_type: name for family in _FAMILIES for model_type, name in family.MODEL_TYPES.items()
}

_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
# The entries of `auto_map` that replace the image processor by code from the model's repository.
_CUSTOM_CODE_KEYS = ("AutoImageProcessor", "AutoFeatureExtractor")
# These keys do not affect the pixels.
_IGNORED_KEYS = (
    *_CLASS_KEYS,
    "_processor_class",
    "_valid_processor_keys",
    "auto_map",
    "device",
    "disable_grouping",
    "format",
    "image_seq_length",
    "processor_class",
    "return_tensors",
)


def processor_class(config: object) -> str | None:
    """Returns the name of the processor class that a config states, or None."""
    if isinstance(config, dict):
        for key in _CLASS_KEYS:
            if config.get(key):
                return str(config[key])
    return None


def read_processor(config: object, model_config: Mapping[str, object]) -> ImageProcessor:
    """Returns the image processor that a config describes, with its settings.

    `model_config` is the model's config.json, and matters only if `config` states no class.
    """
    if not isinstance(config, dict):
        raise ValueError("its image_processor is not a JSON object.")
    class_name = processor_class(config) or processor_class(model_config)
    name = _processor_name(class_name, model_config.get("model_type"))
    _refuse_custom_code(config.get("auto_map") or {})
    defaults = _PROCESSORS[name]
    processor = common.override_defaults(defaults, config, _IGNORED_KEYS, name)
    processor.check(defaults)
    return processor


def translate(processor: ImageProcessor, channels_last: bool, labels: bool | str) -> Preprocessing:
    """Returns the ops that do what an image processor does."""
    # `do_convert_rgb` puts transparent pixels on white.
    decode = ops.Decode(background=255 if processor.do_convert_rgb else None)
    geometry = processor.geometry_ops()
    crop_size = processor.random_crop_size()
    random_crop = None
    if crop_size:
        random_crop = random_crop_op(crop_size, processor.method, processor.antialias)
    inputs = processor.input_ops(channels_last)
    label_ops = processor.label_ops(padded=labels == "padded") if labels else None
    return Preprocessing(decode, geometry, random_crop, inputs, label_ops)


def _refuse_custom_code(auto_map: object) -> None:
    """Other entries, such as Florence-2's `AutoProcessor`, wrap the ordinary image processor."""
    if not isinstance(auto_map, dict) or any(key in auto_map for key in _CUSTOM_CODE_KEYS):
        raise ValueError(
            f"the setting auto_map={arguments.short_repr(auto_map)} names an image processor in "
            "the model's own code, which tfext never runs. Write its steps as a spec."
        )


def _processor_name(class_name: str | None, model_type: object) -> str:
    """Returns the processor's key in `_PROCESSORS`, or raises a ValueError."""
    if class_name:
        name = _CLASS_SUFFIX.sub("", class_name)
    else:
        name = _PROCESSOR_BY_MODEL_TYPE.get(str(model_type), "")
    if name not in _PROCESSORS:
        described = class_name or f"of model_type={model_type!r}"
        raise ValueError(
            f"tfext does not know the processor {described}. "
            f"It knows those of {', '.join(_PROCESSORS)}."
        )
    return name
