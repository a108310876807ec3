"""Preprocessing ops. Each is a function from example dict to example dict, with a name in specs.

ds.map(tfext.pipeline("decode|resize_small(256)|central_crop(224)"))
ds.map(tfext.pipeline([ops.Decode(), ops.ResizeSmall(256), ops.CentralCrop(224)]))

Ops write `tf.equal`, never `==`: in a graph that a session runs, `==` compares identities.
"""

from tfext.engine.context import Context
from tfext.engine.op import BatchOp, ImageOp, Op, register
from tfext.engine.passes import GeometricOp
from tfext.engine.pipeline import Pipeline
from tfext.kernels.library import load_kernels
from tfext.kernels.view import View
from tfext.ops.decode import Decode, DecodeJpegAndInceptionCrop
from tfext.ops.geometry import (
    CentralCrop,
    FlipLr,
    InceptionCrop,
    PadTo,
    RandomCrop,
    RandomScale,
    Resize,
    ResizeLong,
    ResizeSmall,
)
from tfext.ops.keys import Concat, Copy, Drop, Keep, PadBatch, SizeOf
from tfext.ops.panoptic import PanopticTargets
from tfext.ops.text import BertTokenize, Lower, Tokenize
from tfext.ops.values import Onehot, ValueRange, VggValueRange

__all__ = [
    "BatchOp",
    "BertTokenize",
    "CentralCrop",
    "Concat",
    "Context",
    "Copy",
    "Decode",
    "DecodeJpegAndInceptionCrop",
    "Drop",
    "FlipLr",
    "GeometricOp",
    "ImageOp",
    "InceptionCrop",
    "Keep",
    "Lower",
    "Onehot",
    "Op",
    "PadBatch",
    "PadTo",
    "PanopticTargets",
    "Pipeline",
    "RandomCrop",
    "RandomScale",
    "Resize",
    "ResizeLong",
    "ResizeSmall",
    "SizeOf",
    "Tokenize",
    "ValueRange",
    "VggValueRange",
    "View",
    "load_kernels",
    "register",
]
