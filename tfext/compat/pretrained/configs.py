"""Finds a pretrained model's config files, and turns them into a pipeline.

The files are only read as JSON. No code from a model's repository is ever run.
"""

import os
from typing import Literal

from tfext.common import arguments
from tfext.compat.pretrained import open_clip, timm, transformers
from tfext.compat.pretrained.files import ModelFiles
from tfext.engine.pipeline import Pipeline, Steps, pipeline


def pretrained(
    model: str | os.PathLike[str],
    *,
    channels_last: bool = False,
    train: bool = False,
    augment: Steps | None = None,
    labels: bool | Literal["padded"] = False,
) -> Pipeline:
    """Returns the preprocessing of a Hugging Face, timm or OpenCLIP model, as a pipeline.

    The pipeline decodes `image`, and replaces it with the inputs that the model takes, such as
    `pixel_values`. The source's other fields stay in the batch, and masks and boxes follow the
    image. The config is only read as JSON, so no code from the model's repository runs. If it names
    no processor class, the `model_type` in config.json decides.

    Shapes and integers equal those of transformers 5 on its default back end, and those of timm and
    OpenCLIP on Pillow 13. Pixels differ by at most 2 pixel values, and by 0.25 on average. Gemma
    3's `num_crops` and GOT-OCR 2's `num_patches` are left out, because the models do not take them.
    Depth Anything keeps each image's aspect ratio, so it needs a batch size of 1, or images of one
    size. VideoMAE takes the clips of `tfext.Videos`.

    With `labels=True`, a detector needs a source with one field of boxes. Its classes are the
    linked field `labels`, `label` or `category`. Crowds and empty boxes are dropped. Objects that
    are marked `difficult` stay, unless `augment` has `drop_objects('difficult')`. Grounding DINO
    keeps the source's other fields, so you can tokenize its prompt in an earlier step. MaskFormer
    and Mask2Former get the classes that occur in `mask`, and a float mask for each. Both are ragged
    in `tfext.load`, and lists of tensors in `tfext.torch.DataLoader`.

    The labels equal those of transformers 5, except where those would train on wrong targets:

    - The boxes for DETR and its variants are fractions of each image's own size, which is what the
      checkpoints predict. transformers' processor gives that for a single image, but divides by the
      padded size when it gets a whole batch. YOLOS and RT-DETR cannot tell from `pixel_mask` where
      an image ends, so their boxes are always fractions of the padded size. So are those of any
      model whose config has a `pad_size`.
    - In a map of classes, padding and the empty corners of a warp get the ignored label, and never
      class 0. In `mask_labels` they are 0.
    - Maps are resized by nearest neighbour, also for BEiT and DPT.
    - `do_reduce_labels` does not change Mask2Former's `ignore_index`.

    Args:
      model: The model's name on the Hugging Face hub, which needs `tfext[hf]`. Or a folder with its
        preprocessor_config.json, timm's config.json or open_clip_config.json.
      channels_last: Whether to leave the channels last, as Keras and Flax expect. It has no effect
        on patches.
      train: Whether to replace the resize and the central crop with a flip and torchvision's random
        resized crop, of 8% to 100% of the area. The normalization and the layout stay the same.
      augment: A spec, or any steps that `tfext.pipeline` takes. They get pixel values from 0 to
        255, and must not normalize them. With `train` they run after the crop and the flip. Without
        it they run before the model's own resize, except for `mixup` and the steps after it, which
        need images of one size.
      labels: Whether to make a detector's or segmenter's labels from the source's boxes or `mask`,
        and drop all fields that the model does not take. With "padded", DETR's boxes are fractions
        of the batch's padded size, as transformers' processor gives them for a batch.

    Raises:
      ValueError: tfext does not know the processor or one of its settings, or the processor is
        defined in the model's own code. Or `train` is set for a detector, a segmenter, a depth or
        OCR model, or a processor that gives patches, tiles or no fixed size. Or `labels` is set for
        a model that has no loss for boxes or maps. Or `labels` is set and the config has the old
        `reduce_labels: true`, which transformers 4 obeys and 5 ignores. In that case, leave out
        `labels` and add the step `segmentation_labels(reduce_labels=True)` after this pipeline.

    Example:
      >>> import tfext
      >>> steps = tfext.pretrained("samples/models/clip", train=True, augment="randaug(2, 9)")
      >>> batches = tfext.load("samples/photos", preprocess=steps, shuffle=True, batch_size=2)
      >>> next(iter(batches))["pixel_values"].shape
      TensorShape([2, 3, 224, 224])
    """
    arguments.boolean("channels_last", channels_last)
    arguments.boolean("train", train)
    arguments.one_of("labels", labels, [False, True, "padded"])
    augmentation = pipeline(() if augment is None else augment)

    files = ModelFiles(model)
    processor_config = files.read_image_processor()
    model_config: dict[str, object] = {}
    if not transformers.processor_class(processor_config):
        model_config = files.read_config("config.json")
    is_timm = "architecture" in model_config
    open_clip_config = {}
    if not (processor_config or is_timm):
        open_clip_config = files.read_config("open_clip_config.json")
        if not open_clip_config:
            raise files.make_missing_error(
                "no preprocessor_config.json, no open_clip_config.json, and no config.json of "
                "timm's"
            )

    try:
        if processor_config:
            processor = transformers.read_processor(processor_config, model_config)
            parts = transformers.translate(processor, channels_last, labels)
        elif is_timm:
            parts = timm.translate(model_config, channels_last)
        else:
            parts = open_clip.translate(open_clip_config, channels_last)
        if labels and not parts.labels:
            raise ValueError(
                "its model takes no labels of boxes or maps. Leave out labels=, and the source's "
                "fields stay in the batch."
            )
        return parts.to_pipeline(train, augmentation)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{files.name}: {error}") from None
