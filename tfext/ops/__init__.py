"""Preprocessing ops. Each is a function from example dict to example dict, with a name in specs.

ds.map(tfext.pipeline("decode|resize_small(256)|central_crop(224)"))
ds.map(tfext.pipeline([ops.Decode(), ops.ResizeSmall(256), ops.CentralCrop(224)]))

Ops write `tf.equal`, never `==`: in a graph that a session runs, `==` compares identities.
"""

from tfext.kernels.library import load_kernels
from tfext.ops.base import Context, Op, register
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
from tfext.ops.keys import Concat, Copy, Drop, Keep, SizeOf
from tfext.ops.panoptic import PanopticTargets
from tfext.ops.pipeline import Pipeline
from tfext.ops.text import BertTokenize, Lower, Tokenize
from tfext.ops.values import Onehot, ValueRange, VggValueRange

__all__ = [
    "BertTokenize",
    "CentralCrop",
    "Concat",
    "Context",
    "Copy",
    "Decode",
    "DecodeJpegAndInceptionCrop",
    "Drop",
    "FlipLr",
    "InceptionCrop",
    "Keep",
    "Lower",
    "Onehot",
    "Op",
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
    "load_kernels",
    "register",
]
