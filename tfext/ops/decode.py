"""The op that decodes image files."""

import dataclasses
from typing import Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import Flag, Range
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, no_image_error
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.op import RUNS_IN_C
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, Mask, Masks
from tfext.kernels.decoding import Decoding
from tfext.kernels.library import codecs, missing_codecs

MAX_PIXELS = 2**29  # 537 million; the largest cameras reach 400 million.

Channels = Literal[0, 1, 3, 4]
PixelValue = Annotated[int, Range(0, 255)]

_ANY_MASK = tf.TensorSpec([None, None, None], tf.int32)
_LUMA_WEIGHTS = [19595, 38470, 7471]  # Pillow's, in units of 2**-16.


@built_in
@dataclasses.dataclass(frozen=True)
class Decode(FusingOp, FieldOp):
    """Decodes images to upright pixels, and masks to their stored values.

    It takes a file's bytes as a string or a uint8 vector, and passes a decoded image through.
    Whatever the file's name, it gives Pillow's pixels. JPEG is decoded exactly as libjpeg-turbo
    does, PNG through libdeflate, and Pillow's other formats through Pillow, except those that start
    another program. An animation gives its first frame. A vector of files is a video clip, unless
    it has the role `ImageList`.

    Args:
      channels: 1, 3, 4, or 0 for as many as the file has.
      precise: False lets a baseline JPEG be resized before its colours are converted, on processors
        with AVX2. That is faster, and changes the pixels a little.
      exif: Whether to rotate the image upright by its EXIF orientation, or else by that in its XMP.
      downscale: True lets the JPEG decoder shrink the image by 2, 4 or 8 ahead of a resize, but
        never below the size that the resize needs. That is faster. It changes the pixels, and moves
        the image against its masks by at most half an output pixel.
      max_pixels: A file whose header declares more pixels is an error.
      background: A grey value or (red, green, blue), from 0 to 255, to show through transparency.
        By default the alpha channel is dropped.
      dtype: "uint8" scales a 16-bit file down to 8 bits. "uint16" keeps all its bits, and scales an
        8-bit file up.
      strict: False accepts a JPEG that has data missing inside, but still gives an image.

    Example:
      >>> import pathlib
      >>> import tfext
      >>> data = pathlib.Path("samples/photos/rose/000.jpg").read_bytes()
      >>> tfext.pipeline("decode(channels=1)|resize(64)")(data).shape
      TensorShape([64, 64, 1])

    **Masks.** The arguments apply to images, and not to masks. A mask gives its stored values: a
    palette image its indices, and a 16-bit PNG all its bits. It is int32 with the file's channels,
    unless the dataset declares a type and channels, as TFDS does. A mask is assumed to be drawn on
    the upright image.

    **Errors.** These files fail their example, with an error that names it:

    - A truncated file, or a JPEG with data missing inside, wherever a later crop falls. A
      progressive JPEG that only lacks its later scans is read.
    - A file whose header declares more than `max_pixels`, or more pixels than the file could hold.
      That is checked before any memory is allocated.
    - A TIFF that would lose pages, bands or floats, or with `dtype="uint16"` bits.
    - A JPEG with more than 100 scans.

    **TensorFlow's decoder** is used with `native=False`, or if `Pipeline.explain` names a missing
    codec. It reads JPEG and PNG, and raises an error that names any other format. It does not
    notice damage inside a JPEG, and in a plain `Dataset.map` its errors do not name the file.

    **Later epochs are faster,** because the decoder remembers where the rows of each JPEG start, in
    the memory of the process. The environment variable `TFEXT_JPEG_CACHE_MB` limits that memory.
    The default is 512, and 0 turns it off. Set it before the first pipeline runs. A larger dataset
    gains for the part that fits, and the results never depend on it.
    """

    channels: Channels = 3
    precise: Flag = True
    exif: Flag = True
    downscale: Flag = False
    max_pixels: Annotated[int, Range(1, 2**62)] = MAX_PIXELS
    background: PixelValue | tuple[PixelValue, PixelValue, PixelValue] | None = None
    dtype: Literal["uint8", "uint16"] = "uint8"
    strict: Flag = True
    phase: ClassVar[Phase] = Phase.DECODE

    def runs_as(self, native: bool) -> str:
        if codecs(native):
            return RUNS_IN_C
        advice = f" (for tfext's faster one, install {missing_codecs()})" if native else ""
        return f"TensorFlow's decoder{advice}"

    def describe(self, example: Example, context: Context) -> Example:
        for inkey, outkey in self._keys_to_decode(example, context):
            field = self._open(inkey, outkey, fields.get(example, inkey), context)
            example = fields.put(example, outkey, field)
        if (
            self.has_explicit_key
        ):  # The file is not left behind by later geometry: its pixels go on.
            context.state = context.state.update(self.input_key, is_input=False)
        return example

    def _keys_to_decode(self, example: Example, context: Context) -> list[tuple[str, str]]:
        if self.has_explicit_key:
            return image_keys(self, example, context)
        keys = list(context.roles_in(example, Image | Mask))
        for key, info in context.state.infos.items():
            if info.decodes_to is not None and key not in keys and fields.has(example, key):
                keys.append(key)
        # A plain decode is the default of `load`, which must also serve data without images.
        is_loads_default = (
            self == Decode() and context.record is not None and not context.later_steps
        )
        if not keys and not is_loads_default:
            raise no_image_error(self, example, context)
        return [(key, key) for key in keys]

    def _open(self, inkey: str, outkey: str, field: Field, context: Context) -> Field | LazyImage:
        """Returns an image as a `LazyImage`, and a mask decoded."""
        if field.dtype == tf.uint8 and field.shape.rank == 1:
            field = _bytes_to_string(field)
        if field.dtype != tf.string:
            return field
        if field.shape.rank not in (0, 1, None):
            raise ValueError(f'{self}: "{inkey}" has shape {field.shape}. Decode before batching.')

        role, declared = context.state[inkey].role, context.state[inkey].decodes_to or _ANY_MASK
        # A vector of one file is how records often hold a single image.
        is_clip = field.shape.rank == 1 and (field.shape != [1] or declared.shape.rank == 4)
        data = field if is_clip or field.shape.rank == 0 else tf.reshape(field, [])
        subject = f'{self}: "{inkey}"'

        is_mask = isinstance(role, Mask) or isinstance(context.state[outkey].role, Mask)
        if not is_mask and (self.has_explicit_key or isinstance(role, Image)):
            return LazyImage(ImageFile.open(data, self._image_decoding(), subject, context))
        channels = declared.shape[-1]
        if not is_mask and channels in (3, 4):  # An image without a role, decoded as TFDS would.
            decoding = Decoding(self.max_pixels, channels, declared.dtype, strict=self.strict)
            return LazyImage(ImageFile.open(data, decoding, subject, context))
        values = self._decode_mask(data, declared, subject, context)
        return values[..., 0] if isinstance(role, Masks) else values

    def _decode_mask(
        self, data: tf.Tensor, declared: tf.TensorSpec, subject: str, context: Context
    ) -> tf.Tensor:
        decoding = Decoding(self.max_pixels, dtype=tf.uint16, stored=True, strict=self.strict)
        values = LazyImage(ImageFile.open(data, decoding, subject, context)).render(context)
        # TFDS has no int32 images, so such a spec comes from a source's look at its first mask.
        if declared.dtype == tf.int32 and declared.shape[-1] == 1:
            has_one_channel = tf.equal(tf.shape(values)[-1], 1)
            context.require(
                has_one_channel, f"{subject} is in colour, unlike the source's first mask."
            )
        return _convert_channels(tf.cast(values, declared.dtype), declared.shape[-1])

    def _image_decoding(self) -> Decoding:
        background = None
        if self.background is not None:
            background = tuple(np.broadcast_to(self.background, 3).tolist())
        return Decoding(
            max_pixels=self.max_pixels,
            channels=self.channels,
            dtype=tf.as_dtype(self.dtype),
            exif=self.exif,
            downscale=self.downscale,
            background=background,
            strict=self.strict,
            precise=self.precise,
        )


def _convert_channels(values: tf.Tensor, wanted: int | None) -> tf.Tensor:
    """As in TFDS, a grey file may stand for three channels, and a colour file for its luma."""
    if wanted is None:
        return values
    channels = tf.shape(values)[-1]

    def convert() -> tf.Tensor:
        is_colour = channels > 2
        sources = tf.where(is_colour, tf.minimum(tf.range(max(wanted, 3)), channels - 1), 0)
        colours = tf.gather(values, sources, axis=-1)
        if wanted > 1:
            return colours[..., :wanted]
        luma = tf.reduce_sum(tf.cast(colours, tf.int64) * _LUMA_WEIGHTS, -1, keepdims=True)
        return tf.cast((luma + 2**15) // 2**16, values.dtype)

    result = tf.cond(tf.equal(channels, wanted), lambda: values, convert)
    return tf.ensure_shape(result, [*values.shape[:-1], wanted])


def _bytes_to_string(vector: tf.Tensor) -> tf.Tensor:
    """No op does this directly, but a serialized uint8 tensor ends in its bytes."""
    size = tf.size(vector)
    return tf.strings.substr(tf.io.serialize_tensor(vector), -size, size)
