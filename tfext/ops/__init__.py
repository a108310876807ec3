"""The preprocessing ops. Each maps an example dict to an example dict, and has a name in specs.

    ds.map(tfext.pipeline("decode|resize_small(256)|central_crop(224)"))
    ds.map(tfext.pipeline([ops.Decode(), ops.ResizeSmall(256), ops.CentralCrop(224)]))

This package has only the ops, one family to a file. tfext/engine/ says what an op is.

    Decoding      decode.py
    Geometry      resizes.py, fitting.py, inception_crop.py, crops.py, warps.py, tiles.py
    Colour        colour.py, randaug.py, erasing.py, antialiasing.py
    For a model   values.py (ranges, one-hot), casting.py, layouts.py, collating.py, labels.py
    Objects       boxes.py, maps.py, panoptic.py (with segments.py)
    Several       one_of.py, views.py, mixup.py, mosaic.py, joins.py
    Text          text.py, prompts.py, tokenizing.py (with vocabularies.py and token_layout.py)
    Any field     keys.py, shapes.py, choices.py

Ops write `tf.equal`, never `==`: in a graph that a session runs, `==` compares identities.
"""

from tfext.common.argument_types import Flag, InKey, Number, OutKey, Probability, Range, Text
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.field_op import ImageOp
from tfext.engine.joining import JoiningOp
from tfext.engine.op import BatchOp, Op
from tfext.engine.passes import GeometricOp
from tfext.engine.pipeline import Pipeline
from tfext.engine.registry import register
from tfext.engine.sizes import Side, Size
from tfext.kernels.library import load_kernels
from tfext.kernels.view import View
from tfext.ops.antialiasing import AntialiasBlur
from tfext.ops.boxes import ConvertBoxes, DropObjects, FitBoxes, MinVisible, PadObjects
from tfext.ops.casting import Cast
from tfext.ops.choices import Choice, ChoiceNoReplacement, Getidx
from tfext.ops.collating import ConcatBatch, Pack, PadBatch, RaggedObjects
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
from tfext.ops.crops import (
    CentralCrop,
    PadTo,
    PadToMultiple,
    PadToSquare,
    RandomCrop,
    RandomSizeCrop,
)
from tfext.ops.decode import Decode
from tfext.ops.erasing import RandomErasing
from tfext.ops.fitting import (
    Letterbox,
    ResizeCloserSide,
    ResizeToBucket,
    ResizeToCanvas,
    ResizeToFit,
    ResizeToPatches,
    ResizeToPixels,
)
from tfext.ops.inception_crop import DecodeJpegAndInceptionCrop, InceptionCrop
from tfext.ops.joins import CopyPaste, MixupObjects
from tfext.ops.keys import (
    CocoCaptions,
    Concat,
    Copy,
    Drop,
    Flatten,
    Keep,
    PixelValues,
    Rename,
    Setdefault,
    SizeOf,
)
from tfext.ops.labels import ClassMasks, DetrLabels, MaskFill, PrepareDetrLabels, SegmentationLabels
from tfext.ops.layouts import ChannelsFirst, Patches, PixelMask, ReverseChannels
from tfext.ops.maps import ClassBalancedCrop, ColorsToIds, Remap
from tfext.ops.mixup import Mixup
from tfext.ops.mosaic import Mosaic
from tfext.ops.one_of import OneOf
from tfext.ops.panoptic import PanopticTargets
from tfext.ops.prompts import Conversation, MaskedConcat, Tolen
from tfext.ops.randaug import Randaug
from tfext.ops.resizes import (
    RandomScale,
    RandomShortSide,
    Resize,
    ResizeLong,
    ResizeSmall,
    ScaleJitter,
)
from tfext.ops.shapes import Lookup, Majority, PadToShape, Reshape, SqueezeLastDim, Strjoin
from tfext.ops.text import Lower, Strfmt, StripPunctuation
from tfext.ops.tiles import Tiles
from tfext.ops.tokenizing import BertTokenize, HfTokenize, Tok, Tokenize
from tfext.ops.values import ClipValueRange, Normalize, Onehot, ValueRange, VggValueRange
from tfext.ops.views import Views
from tfext.ops.warps import Affine, FlipLr, FlipUd, Perspective, Rot90, Rotate

__all__ = [
    "Affine",
    "AntialiasBlur",
    "Autocontrast",
    "BatchOp",
    "BertTokenize",
    "Brightness",
    "Cast",
    "CentralCrop",
    "ChannelsFirst",
    "Choice",
    "ChoiceNoReplacement",
    "ClassBalancedCrop",
    "ClassMasks",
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
    "DetrLabels",
    "Drop",
    "DropObjects",
    "Equalize",
    "FitBoxes",
    "Flag",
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
    "InKey",
    "InceptionCrop",
    "Invert",
    "JoiningOp",
    "Keep",
    "Letterbox",
    "Lookup",
    "Lower",
    "Majority",
    "MaskFill",
    "MaskedConcat",
    "MinVisible",
    "Mixup",
    "MixupObjects",
    "Mosaic",
    "Normalize",
    "Number",
    "OneOf",
    "Onehot",
    "Op",
    "OutKey",
    "Pack",
    "PadBatch",
    "PadObjects",
    "PadTo",
    "PadToMultiple",
    "PadToShape",
    "PadToSquare",
    "PanopticTargets",
    "Patches",
    "Perspective",
    "Pipeline",
    "PixelMask",
    "PixelValues",
    "Posterize",
    "PrepareDetrLabels",
    "Probability",
    "RaggedObjects",
    "Randaug",
    "RandomCrop",
    "RandomErasing",
    "RandomScale",
    "RandomShortSide",
    "RandomSizeCrop",
    "Range",
    "Remap",
    "Rename",
    "Reshape",
    "Resize",
    "ResizeCloserSide",
    "ResizeLong",
    "ResizeSmall",
    "ResizeToBucket",
    "ResizeToCanvas",
    "ResizeToFit",
    "ResizeToPatches",
    "ResizeToPixels",
    "ReverseChannels",
    "Rot90",
    "Rotate",
    "Saturation",
    "ScaleJitter",
    "SegmentationLabels",
    "Setdefault",
    "Sharpness",
    "Side",
    "Size",
    "SizeOf",
    "Solarize",
    "SqueezeLastDim",
    "Strfmt",
    "StripPunctuation",
    "Strjoin",
    "Text",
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
