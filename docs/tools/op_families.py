"""Groups the ops for the reference, and says what the ops of a family have in common.

What holds for one op alone belongs in its docstring. A new op needs a place in `FAMILIES`.
"""

from typing import NamedTuple


class Family(NamedTuple):
    title: str
    op_names: str  # In the order of the page, with spaces between them.
    introduction: str = ""


INTRODUCTION = """\
Every op has a name that you write in a spec, and a class in `tfext.ops` with the same arguments.
The spec `"resize_small(256)"` and `tfext.ops.ResizeSmall(256)` are the same op. The
[guide to ops](../ops.md) shows how to combine them."""

SHARED_ARGUMENTS = {
    "key": """\
Restricts the op to this one field, which it changes in place. Without `key`, `inkey` and
`outkey`, a geometric op moves every field that has a role, and a colour or value op changes
every image.""",
    "inkey, outkey": """\
Use these instead of `key` to read one field and write the result to another. Image ops read and
write `image` if you give only one of the two. Ops on text or masks name their own defaults.""",
    "p": "The probability that the op is applied to an example.",
}

CONVENTIONS = """\
A **size** is one int for a square, or (height, width). A side can be up to 65,535 pixels, and no
op enlarges an image beyond 268 million pixels.

In colour ops, rotations and warps, **one number is exact, and a pair is a range** from which each
example draws uniformly. `rotate(15)` always rotates by 15 degrees, and `rotate((-15, 15))` draws
an angle. The exceptions are `color_jitter`, `hsv_jitter` and `perspective`, where one number limits
a random amount."""

FAMILIES = (
    Family("Decoding", "decode decode_jpeg_and_inception_crop"),
    Family(
        "Resizing",
        """resize resize_small resize_long resize_to_fit letterbox resize_closer_side
        resize_to_patches resize_to_pixels resize_to_bucket resize_to_canvas random_scale
        scale_jitter random_short_side antialias_blur""",
        """\
Masks, boxes and keypoints are resized together with the image. `resize` describes the methods and
the kinds of antialiasing, which all of these resizes share.""",
    ),
    Family(
        "Cropping and padding",
        """inception_crop central_crop random_crop random_size_crop class_balanced_crop pad_to
        pad_to_multiple pad_to_square""",
        """\
Masks, boxes and keypoints follow the image. A box is clipped to the crop, and dropped if it is no
longer in view. A mask is padded with its own fill value, not with `pad_value`.""",
    ),
    Family(
        "Flips, rotations and warps",
        "flip_lr flip_ud rot90 rotate affine perspective",
        """\
Masks, boxes and keypoints follow the image. After a warp, a box is the upright box around its four
warped corners. A crop that directly follows a warp uses the warped outline to decide how much of an
object is in view. Later crops see only the upright box.""",
    ),
    Family(
        "Colour",
        """color_jitter hsv_jitter brightness contrast saturation sharpness hue grayscale
        gaussian_blur solarize posterize autocontrast equalize invert""",
        """\
Colour ops take grey or RGB images with values from 0 to 255, so put them before `value_range` or
`normalize`. An image may be uint8, or floats, which the op rounds to whole numbers.

Each result is within 1 of Pillow's. For three ops the comparison is with another library: `hue`
with `tf.image.adjust_hue`, `hsv_jitter` with Python's `colorsys`, and `gaussian_blur` with SciPy.\
""",
    ),
    Family("Augmentation policies", "randaug random_erasing mixup one_of views"),
    Family(
        "Value ranges and types",
        "value_range normalize vgg_value_range clip_value_range cast",
    ),
    Family("Class labels and masks", "onehot remap colors_to_ids mask_fill panoptic_targets"),
    Family(
        "Bounding boxes and objects",
        "convert_boxes pad_objects ragged_objects drop_objects min_visible fit_boxes",
        """\
An object is one row of the boxes, together with the same row of each *linked* field, such as
`labels` or `masks`. See `tfext.roles.Boxes`.""",
    ),
    Family(
        "Joining examples",
        "mosaic copy_paste mixup_objects",
        """\
These ops need `tfext.load` with a `batch_size`. They take an example's partners from its own batch,
so each image is read and decoded once, and resuming stays exact. Padding and failed examples are
never partners. If a batch has too few examples, partners repeat.

Boxes, masks, keypoints and linked fields are joined. All other fields stay those of the example
itself. Any op may follow a join. If you use `pad_objects`, it must come after the join.""",
    ),
    Family(
        "Labels for Hugging Face models",
        "detr_labels prepare_detr_labels segmentation_labels class_masks",
        "These ops make the labels that [detectors and segmenters](../detectors.md) take.",
    ),
    Family(
        "Layouts and batching",
        """channels_first reverse_channels patches tiles pixel_values pixel_mask pad_batch
        concat_batch pack""",
    ),
    Family(
        "Text and tokenizers",
        "hf_tokenize tokenize bert_tokenize lower strip_punctuation strfmt strjoin coco_captions",
    ),
    Family("Prompts and answers", "tok masked_concat tolen conversation"),
    Family(
        "Keys and shapes",
        """keep drop rename copy flatten setdefault concat choice choice_no_replacement getidx
        majority lookup reshape squeeze_last_dim pad_to_shape size_of""",
    ),
)

OWN_OPS = """\
`tfext.pipeline` returns a `Pipeline`. The other names below are for writing an op of your own,
which [Architecture](../architecture.md) walks through. Their methods share these arguments:"""

METHOD_ARGUMENTS = {
    "example, examples, batch": "A dict from keys to fields, a list of those, or a batch of them.",
    "image": "One decoded image, as a tensor.",
    "context": "A `tfext.ops.Context`, with which an op draws seeds and reports problems.",
    "seed": "A seed for TensorFlow's stateless random ops.",
    "view": "A `tfext.ops.View`, with the geometric steps so far.",
}

ARGUMENT_TYPES = {
    "Flag": "A bool.",
    "Number": "A finite number.",
    "Probability": "A number from 0 to 1.",
    "Text": "A string.",
    "Side": "A length in pixels.",
    "Size": "One `Side` for a square, or (height, width).",
    "InKey": "The key of a field that the op reads.",
    "OutKey": "The key of a field that the op adds or replaces.",
}
