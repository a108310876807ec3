"""Fast, exact tf.data input pipelines for vision and image-text models.

    ds = tfext.load("flowers102", "train", shuffle=True, batch_size=64,
                    preprocess="decode|inception_crop(224)|flip_lr|value_range(-1, 1)")

Names are imported on first use, so that the command line starts without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfext import ops, preprocess, samplers, step, vision
    from tfext.data.folder import Folder
    from tfext.data.fronts import Flowers102Dataset, TFRecordDataset
    from tfext.data.load import load
    from tfext.data.records import Records
    from tfext.data.schema import Schema
    from tfext.ops.pipeline import pipeline
    from tfext.ops.seeds import with_seeds

__all__ = [
    "Flowers102Dataset",
    "Folder",
    "Records",
    "Schema",
    "TFRecordDataset",
    "load",
    "ops",
    "pipeline",
    "preprocess",
    "samplers",
    "step",
    "vision",
    "with_seeds",
]

_HOMES = {
    "Flowers102Dataset": "data.fronts",
    "Folder": "data.folder",
    "Records": "data.records",
    "Schema": "data.schema",
    "TFRecordDataset": "data.fronts",
    "load": "data.load",
    "pipeline": "ops.pipeline",
    "with_seeds": "ops.seeds",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"tfext.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"tfext.{name}")
    raise AttributeError(f"module 'tfext' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
