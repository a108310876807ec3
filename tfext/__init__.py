"""Fast, exact tf.data input pipelines for vision and image-text models.

    ds = tfext.load("flowers102", "train", shuffle=True, batch_size=64,
                    preprocess="decode|inception_crop(224)|flip_lr|value_range(-1, 1)")

Names are imported on first use, so that the command line starts without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfext import keras as keras
    from tfext import ops, preprocess, roles, samplers, step, vision
    from tfext import torch as torch
    from tfext import transformers as transformers
    from tfext.building.builder import SourceBuilder
    from tfext.compat.chat.pipeline import chat
    from tfext.compat.mindspore import Flowers102Dataset, TFRecordDataset
    from tfext.compat.pretrained.configs import pretrained
    from tfext.engine.numpy_steps import numpy_step
    from tfext.engine.pipeline import pipeline
    from tfext.engine.restoring import to_original
    from tfext.engine.seeds import with_seeds
    from tfext.inspection.checking import check
    from tfext.inspection.showing import show
    from tfext.inspection.statistics import stats
    from tfext.loader.load import load
    from tfext.opening.find import source
    from tfext.sources.clips import Clips
    from tfext.sources.detection.coco import Coco
    from tfext.sources.detection.labelme import LabelMe
    from tfext.sources.detection.voc import Voc
    from tfext.sources.detection.yolo import Yolo
    from tfext.sources.facts import Facts
    from tfext.sources.folder import Folder
    from tfext.sources.mask_folder import MaskFolder
    from tfext.sources.mix import Mix
    from tfext.sources.source import Source
    from tfext.sources.table.rows import Table
    from tfext.sources.tar.webdataset import Tar
    from tfext.sources.tfrecord.records import Records
    from tfext.sources.tfrecord.schema import Schema
    from tfext.sources.video.videos import Videos

__version__ = "0.4.0"

__all__ = [
    "Clips",
    "Coco",
    "Facts",
    "Flowers102Dataset",
    "Folder",
    "LabelMe",
    "MaskFolder",
    "Mix",
    "Records",
    "Schema",
    "Source",
    "SourceBuilder",
    "TFRecordDataset",
    "Table",
    "Tar",
    "Videos",
    "Voc",
    "Yolo",
    "chat",
    "check",
    "load",
    "numpy_step",
    "ops",
    "pipeline",
    "preprocess",
    "pretrained",
    "roles",
    "samplers",
    "show",
    "source",
    "stats",
    "step",
    "to_original",
    "vision",
    "with_seeds",
]

_HOMES = {
    "Clips": "sources.clips",
    "Coco": "sources.detection.coco",
    "Facts": "sources.facts",
    "Flowers102Dataset": "compat.mindspore",
    "Folder": "sources.folder",
    "LabelMe": "sources.detection.labelme",
    "MaskFolder": "sources.mask_folder",
    "Mix": "sources.mix",
    "Records": "sources.tfrecord.records",
    "Schema": "sources.tfrecord.schema",
    "Source": "sources.source",
    "SourceBuilder": "building.builder",
    "TFRecordDataset": "compat.mindspore",
    "Table": "sources.table.rows",
    "Tar": "sources.tar.webdataset",
    "Videos": "sources.video.videos",
    "Voc": "sources.detection.voc",
    "Yolo": "sources.detection.yolo",
    "chat": "compat.chat.pipeline",
    "check": "inspection.checking",
    "load": "loader.load",
    "numpy_step": "engine.numpy_steps",
    "pipeline": "engine.pipeline",
    "pretrained": "compat.pretrained.configs",
    "show": "inspection.showing",
    "source": "opening.find",
    "stats": "inspection.statistics",
    "to_original": "engine.restoring",
    "with_seeds": "engine.seeds",
}

# These import their framework, so `from tfext import *` must leave them out.
_ADAPTERS = ("keras", "torch", "transformers")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        importlib.import_module("tfext.ops")  # Specs and default roles need the built-in ops.
        return getattr(importlib.import_module(f"tfext.{_HOMES[name]}"), name)
    if name in __all__ or name in _ADAPTERS:
        return importlib.import_module(f"tfext.{name}")
    raise AttributeError(f"module 'tfext' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
