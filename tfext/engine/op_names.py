"""Advises on a name in a spec that is no op's: a misspelling, or another library's name."""

import difflib
from collections.abc import Collection

# Our form of each transform, with its names in Keras, torchvision, Albumentations and tf.image.
# Case and underscores are ignored, so "random_flip" stands for `RandomFlip` too.
EQUIVALENTS = {
    "decode": "decode_image decode_jpeg decode_png to_image to_rgb",
    "resize(224)": "resizing",
    "resize_small(256)": "smallest_max_size",
    "resize_long(512)": "longest_max_size",
    "letterbox(640)": "resize_with_pad",
    "scale_jitter(640, (0.1, 2.0))": "random_resize",
    "central_crop(224)": "center_crop",
    "pad_to(224, where='both')": "pad pad_if_needed pad_to_bounding_box",
    "pad_to(224, where='both')|central_crop(224)": "resize_with_crop_or_pad",
    "inception_crop(224, area_min=8, style='torchvision')": "random_resized_crop random_sized_crop",
    "flip_lr": "random_flip flip horizontal_flip random_horizontal_flip random_flip_left_right",
    "flip_ud": "vertical_flip random_vertical_flip random_flip_up_down",
    "flip_lr(1)": "flip_left_right hflip",
    "flip_ud(1)": "flip_up_down vflip",
    "rot90((0, 3))": "random_rotate90",
    "rotate((-15, 15))": "random_rotation random_rotate",
    "affine(scale=(0.8, 1.2))": "random_zoom",
    "affine(translate=(-0.1, 0.1))": "random_translation",
    "affine(shear=(-10, 10))": "random_shear",
    "affine((-15, 15), (-0.1, 0.1), (0.9, 1.1))": "random_affine shift_scale_rotate",
    "brightness((0.8, 1.2))": "random_brightness adjust_brightness",
    "contrast((0.8, 1.2))": "random_contrast adjust_contrast",
    "saturation((0.8, 1.2))": "random_saturation adjust_saturation",
    "hue((-0.1, 0.1))": "random_hue adjust_hue",
    "sharpness((0.5, 2))": "random_sharpness random_adjust_sharpness sharpen",
    "color_jitter(0.2, 0.2)": "random_brightness_contrast random_color_jitter",
    "hsv_jitter": "hue_saturation_value",
    "grayscale": "to_gray rgb_to_grayscale",
    "gaussian_blur((0.1, 2))": "blur random_gaussian_blur",
    "equalize": "equalization",
    "solarize": "solarization",
    "posterize(4)": "random_posterization",
    "invert": "invert_img",
    "randaug(2, 10)": "rand_augment auto_augment trivial_augment_wide",
    "random_erasing": "cutout coarse_dropout",
    "one_of('flip_lr', 'flip_ud')": "random_choice random_apply",
    "value_range(0, 1)": "rescale rescaling to_float convert_image_dtype",
    "value_range(0, 1)|channels_first": "to_tensor",
    "channels_first": "to_tensor_v2 pil_to_tensor",
    "normalize": "normalization",
    "cast('float32')": "to_dtype",
    "onehot(10, key='label')": "category_encoding to_categorical",
    "mixup(0, cutmix_alpha=1)": "cut_mix",
}

_MIN_SIMILARITY = 0.75  # From 0 to 1. A poor suggestion is worse than none.


def advise(name: str, op_names: Collection[str]) -> str:
    """Returns a sentence that says what to write for `name`, or else lists the ops."""
    ours = {_simplify(op_name): op_name for op_name in op_names}
    theirs = {
        _simplify(other): spec for spec, others in EQUIVALENTS.items() for other in others.split()
    }
    wanted = _simplify(name).removeprefix("stateless")
    if wanted in theirs and wanted not in ours:
        return f"Our form of it is {theirs[wanted]}."

    # So many names start with "random" that it says nothing about which one is meant.
    candidates = {key.removeprefix("random"): spec for key, spec in (theirs | ours).items()}
    similar = difflib.get_close_matches(
        wanted.removeprefix("random"), candidates, n=1, cutoff=_MIN_SIMILARITY
    )
    if wanted in ours or similar:
        return f"Did you mean {ours.get(wanted) or candidates[similar[0]]}?"
    return (
        "tfext.numpy_step makes a step of any other library's transform. "
        f"The ops: {', '.join(sorted(op_names))}."
    )


def _simplify(name: str) -> str:
    return name.lower().replace("_", "")
