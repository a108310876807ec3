"""Preprocessing ops. Each is a function from example dict to example dict, with a name in specs.

ds.map(tfext.pipeline("decode|resize_small(256)|central_crop(224)"))
ds.map(tfext.pipeline([ops.Decode(), ops.ResizeSmall(256), ops.CentralCrop(224)]))

Ops write `tf.equal`, never `==`: in a graph that a session runs, `==` compares identities.
"""

from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.joining import JoiningOp
from tfext.engine.op import BatchOp, ImageOp, Op, register
from tfext.engine.passes import GeometricOp
from tfext.engine.pipeline import Pipeline
from tfext.kernels.library import load_kernels
from tfext.kernels.view import View
from tfext.ops.boxes import ConvertBoxes, DropObjects, FitBoxes, MinVisible
from tfext.ops.branching import OneOf, Views
from tfext.ops.budgets import (
    Letterbox,
    ResizeToBucket,
    ResizeToCanvas,
    ResizeToFit,
    ResizeToPatches,
    ResizeToPixels,
)
from tfext.ops.colour import (
    Autocontrast,
    Brightness,
    ColorJitter,
    Contrast,
    Equalize,
    GaussianBlur,
    Grayscale,
    HsvJitter,
    Hue,
    Invert,
    Posterize,
    Saturation,
    Sharpness,
    Solarize,
)
from tfext.ops.decode import Decode, DecodeJpegAndInceptionCrop
from tfext.ops.erasing import RandomErasing
from tfext.ops.geometry import CentralCrop, PadTo, PadToMultiple, RandomCrop, RandomSizeCrop
from tfext.ops.joins import CopyPaste, MixupObjects, Mosaic
from tfext.ops.keys import (
    CocoCaptions,
    Concat,
    Copy,
    Drop,
    Flatten,
    Keep,
    PadBatch,
    Rename,
    Setdefault,
    SizeOf,
)
from tfext.ops.layouts import ChannelsFirst, Patches, PixelMask
from tfext.ops.maps import ClassBalancedCrop, ColorsToIds, Remap
from tfext.ops.mixup import Mixup
from tfext.ops.objects import PadObjects, RaggedObjects
from tfext.ops.packing import ConcatBatch, Pack
from tfext.ops.panoptic import PanopticTargets
from tfext.ops.prompts import (
    ChoiceNoReplacement,
    Conversation,
    Getidx,
    Majority,
    MaskedConcat,
    Strjoin,
    Tok,
    Tolen,
)
from tfext.ops.randaug import Randaug
from tfext.ops.resizes import (
    InceptionCrop,
    RandomScale,
    RandomShortSide,
    Resize,
    ResizeLong,
    ResizeSmall,
    ScaleJitter,
)
from tfext.ops.shapes import Choice, Lookup, PadToShape, Reshape, SqueezeLastDim
from tfext.ops.text import BertTokenize, HfTokenize, Lower, Strfmt, StripPunctuation, Tokenize
from tfext.ops.tiles import Tiles
from tfext.ops.values import ClipValueRange, Onehot, ValueRange, VggValueRange
from tfext.ops.warps import Affine, FlipLr, FlipUd, Perspective, Rot90, Rotate

__all__ = [
    "Affine",
    "Autocontrast",
    "BatchOp",
    "BertTokenize",
    "Brightness",
    "CentralCrop",
    "ChannelsFirst",
    "Choice",
    "ChoiceNoReplacement",
    "ClassBalancedCrop",
    "ClipValueRange",
    "CocoCaptions",
    "ColorJitter",
    "ColorsToIds",
    "ColourOp",
    "Concat",
    "ConcatBatch",
    "Context",
    "Contrast",
    "Conversation",
    "ConvertBoxes",
    "Copy",
    "CopyPaste",
    "Decode",
    "DecodeJpegAndInceptionCrop",
    "Drop",
    "DropObjects",
    "Equalize",
    "FitBoxes",
    "Flatten",
    "FlipLr",
    "FlipUd",
    "GaussianBlur",
    "GeometricOp",
    "Getidx",
    "Grayscale",
    "HfTokenize",
    "HsvJitter",
    "Hue",
    "ImageOp",
    "InceptionCrop",
    "Invert",
    "JoiningOp",
    "Keep",
    "Letterbox",
    "Lookup",
    "Lower",
    "Majority",
    "MaskedConcat",
    "MinVisible",
    "Mixup",
    "MixupObjects",
    "Mosaic",
    "OneOf",
    "Onehot",
    "Op",
    "Pack",
    "PadBatch",
    "PadObjects",
    "PadTo",
    "PadToMultiple",
    "PadToShape",
    "PanopticTargets",
    "Patches",
    "Perspective",
    "Pipeline",
    "PixelMask",
    "Posterize",
    "RaggedObjects",
    "Randaug",
    "RandomCrop",
    "RandomErasing",
    "RandomScale",
    "RandomShortSide",
    "RandomSizeCrop",
    "Remap",
    "Rename",
    "Reshape",
    "Resize",
    "ResizeLong",
    "ResizeSmall",
    "ResizeToBucket",
    "ResizeToCanvas",
    "ResizeToFit",
    "ResizeToPatches",
    "ResizeToPixels",
    "Rot90",
    "Rotate",
    "Saturation",
    "ScaleJitter",
    "Setdefault",
    "Sharpness",
    "SizeOf",
    "Solarize",
    "SqueezeLastDim",
    "Strfmt",
    "StripPunctuation",
    "Strjoin",
    "Tiles",
    "Tok",
    "Tokenize",
    "Tolen",
    "ValueRange",
    "VggValueRange",
    "View",
    "Views",
    "load_kernels",
    "register",
]
