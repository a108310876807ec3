"""The op behind `tfext.stats`, which reduces each example to a few numbers in the graph."""

import dataclasses

import tensorflow as tf

from tfext import ops
from tfext.engine import fields
from tfext.engine.checks import Status
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes
from tfext.engine.roles import Image, ImageList, Mask
from tfext.inspection.true_colours import looks_channels_first

# The keys of TensorFlow's usual records, such as ImageNet's.
_RECORDS_IMAGE_KEY = "image/encoded"
_RECORDS_LABEL_KEY = "image/class/label"

_WHITE_BY_DTYPE = {tf.uint8: 255, tf.uint16: 65_535, tf.bool: 1}
# An image is summed in strips, so that its float64 copy stays small and in the processor's cache.
_VALUES_PER_STRIP = 2**16
_JPEG_START = b"\xff\xd8"


@dataclasses.dataclass(frozen=True)
class Measure(ops.Op):
    """Replaces an example by what `stats` needs of it.

    If it has labels, that is one of:

        object_labels   One for each object.
        frame_labels    One for each frame of its clip.
        labels          Any others, as a vector. They may be multi-hot.

    If it has an image, that is:

        digest       Two int64 hashes of the image's stored bytes.
        size         Its (height, width).
        num_pixels   Over all its frames.
        sums         For each channel, the sum of its values, with white as 1 if the dtype tells.
        squares      Likewise the sum of their squares.
        extremes     The lowest and highest value, only if the dtype does not tell what is white.

    Attributes:
      label_keys: The fields that may hold the labels.
      hash_key: The secret key of the second hash.
    """

    label_keys: tuple[str, ...]
    hash_key: tuple[int, int]
    never_throws = True

    def apply(self, example: Example, context: ops.Context) -> Example:
        if lists := list(context.roles_in(example, ImageList)):
            raise ValueError(
                f'stats measures one image for each record, but "{lists[0]}" is a list of images. '
                "tfext.check and tfext.show take such a source."
            )
        result = {"record": context.record}  # A dataset's element cannot be empty.
        result |= self._read_labels(example, context)
        if key := _find_image_key(example, context):
            result["digest"] = self._digest(fields.get(example, key))
            result |= _measure_image(example, key, context)
        return result

    def _read_labels(self, example: Example, context: ops.Context) -> Example:
        object_keys = {
            key for role in context.roles_in(example, Boxes).values() for key in role.linked
        }
        keys = [key for key in (*self.label_keys, _RECORDS_LABEL_KEY) if _has_labels(example, key)]
        if not keys:
            return {}
        key = min(keys, key=lambda key: (key != "label", key not in object_keys))
        field = fields.get(example, key)
        labels = tf.reshape(getattr(field, "flat_values", field), [-1])
        if labels.dtype != tf.string:
            labels = tf.cast(labels, tf.int64)
        if key in object_keys:
            return {"object_labels": labels}
        is_per_frame = field.shape.rank == 1 and field.shape[:1] == _frames_shape(example, context)
        return {"frame_labels" if is_per_frame else "labels": labels}

    def _digest(self, field: tf.Tensor) -> tf.Tensor:
        """Returns 127 bits. FarmHash's 64 would collide among billions of images, or by design."""
        is_one_file = field.dtype == tf.string and field.shape.num_elements() == 1
        content = tf.reshape(field if is_one_file else tf.io.serialize_tensor(field), [1])
        farm_hash = tf.bitcast(tf.fingerprint(content), tf.int64)
        sip_hash = tf.strings.to_hash_bucket_strong(content, tf.int64.max, self.hash_key)
        return tf.concat([farm_hash, sip_hash], axis=0)


def _has_labels(example: Example, key: str) -> bool:
    """Returns whether there is a field of classes. Floats are taken for targets of a regression."""
    field = fields.get(example, key)
    return isinstance(field, tf.Tensor | tf.RaggedTensor) and not field.dtype.is_floating


def _find_image_key(example: Example, context: ops.Context) -> str | None:
    """Returns the key of the example's main image, if it has one."""
    masks = context.roles_in(example, Mask)
    encoded = [key for key in context.state.encoded_images or () if key not in masks]
    for key in [*context.roles_in(example, Image), *encoded, _RECORDS_IMAGE_KEY]:
        field = fields.get(example, key)
        if isinstance(field, tf.Tensor) and (_is_encoded(field) or field.shape.rank in (2, 3, 4)):
            return key
    return None


def _frames_shape(example: Example, context: ops.Context) -> tf.TensorShape | None:
    """Returns the shape of the axis of frames, if the main image is a clip."""
    key = _find_image_key(example, context)
    if key is None:
        return None
    field = fields.get(example, key)
    is_clip = field.shape.rank == (1 if field.dtype == tf.string else 4)
    return field.shape[:1] if is_clip else None


def _is_encoded(field: tf.Tensor) -> bool:
    return field.dtype == tf.string or (field.dtype == tf.uint8 and field.shape.rank == 1)


def _measure_image(example: Example, key: str, context: ops.Context) -> Example:
    field = fields.get(example, key)
    if not _is_encoded(field):
        result = _measure_pixels(_with_channels_last(field))
        is_finite = tf.reduce_all(tf.math.is_finite(result["squares"]))
        context.require(is_finite, f'"{key}" holds a NaN or inf.')
        return result

    def decode_and_measure(decode: ops.Decode) -> tuple[Example, Status]:
        inner = context.fork()
        pixels = fields.get(decode.apply(example, inner), key)
        ok, message = inner.status()
        # The user did not ask for this dtype, so the message leaves it out.
        message = tf.strings.regex_replace(message, 'dtype="uint16", ', "")
        return _measure_pixels(pixels), Status(ok, message)

    def measure_file(context: ops.Context) -> Example:
        # 16 bits hold any file exactly. A JPEG has only 8, and decodes to those twice as fast.
        result, status = tf.cond(
            _is_jpeg(field),
            lambda: decode_and_measure(ops.Decode(key=key)),
            lambda: decode_and_measure(ops.Decode(key=key, dtype="uint16")),
        )
        context.adopt(status)
        return result

    return context.unless_failed(measure_file)


def _is_jpeg(files: tf.Tensor) -> tf.Tensor:
    if files.dtype != tf.string:
        return tf.constant(False)
    return tf.reduce_all(tf.strings.substr(files, 0, len(_JPEG_START)) == _JPEG_START)


def _with_channels_last(pixels: tf.Tensor) -> tf.Tensor:
    if pixels.shape.rank == 2:
        return pixels[..., None]
    axes = [1, 2, 0] if pixels.shape.rank == 3 else [0, 2, 3, 1]
    is_channels_first = looks_channels_first(tf.shape(pixels))
    return tf.cond(is_channels_first, lambda: tf.transpose(pixels, axes), lambda: pixels)


def _measure_pixels(pixels: tf.Tensor) -> Example:
    """Measures an image or a clip whose channels are last."""
    shape = tf.shape(pixels, tf.int64)
    width, channels = shape[-2], shape[-1]
    rows = tf.reshape(pixels, [tf.reduce_prod(shape[:-2]), width * channels])
    white = _WHITE_BY_DTYPE.get(pixels.dtype, 1)
    sums, squares = (
        tf.reduce_sum(tf.reshape(columns, [width, channels]), axis=0)
        for columns in _sum_columns(rows)
    )
    result = {
        "size": shape[-3:-1],
        "num_pixels": tf.reduce_prod(shape[:-1]),
        "sums": sums / white,
        "squares": squares / white**2,
    }
    if pixels.dtype not in _WHITE_BY_DTYPE:
        result["extremes"] = tf.stack([tf.reduce_min(pixels), tf.reduce_max(pixels)])
    return result


def _sum_columns(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the float64 sum of each column of a matrix, and that of its squares."""
    num_rows, num_columns = tf.unstack(tf.shape(rows, tf.int64))
    strip_height = _VALUES_PER_STRIP // tf.maximum(num_columns, 1) + 1

    def add_strip(top: tf.Tensor, sums: tf.Tensor, squares: tf.Tensor) -> list[tf.Tensor]:
        bottom = top + strip_height
        strip = tf.cast(rows[top:bottom], tf.float64)
        return [bottom, sums + tf.reduce_sum(strip, 0), squares + tf.reduce_sum(strip * strip, 0)]

    zeros = tf.zeros([num_columns], tf.float64)
    _, sums, squares = tf.while_loop(
        lambda top, *_: top < num_rows,
        add_strip,
        [tf.constant(0, tf.int64), zeros, zeros],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])],
        parallel_iterations=1,
    )
    return sums, squares
