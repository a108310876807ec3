"""tfext."""

from typing import Any

import tensorflow as tf
import work

import tfext
from contenders import common


def photos_spec(row: work.Row) -> str:
    geometry = (
        f'resize_small({work.SHORT_SIDE}, "bilinear", {row.antialias})|central_crop({work.CROP})'
    )
    if row.training:
        geometry = f"inception_crop({work.CROP}, antialias={row.antialias})|flip_lr"
    decode = f"decode(precise={row.precise}, downscale={row.downscale})"
    spec = f"{decode}|{geometry}"
    return spec if row.uint8 else f"{spec}|value_range(-1, 1)"


def batches(row: work.Row, source: Any, preprocess: Any) -> tf.data.Dataset:
    options: dict[str, Any] = {"epochs": -1, "batch_size": row.batch, "remainder": "drop"}
    return tfext.load(source, preprocess=preprocess, shuffle=row.training, **options)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    pipeline = tfext.pipeline(photos_spec(row))
    if row.form == "memory":
        examples = common.jpegs(row, files).map(pipeline, tf.data.AUTOTUNE)
        return common.images(examples.batch(row.batch, True).prefetch(2))
    sources = {
        "records": lambda: files.records(row.photos),
        "pixels": lambda: files.stored,
        "tar": lambda: tfext.Tar(files.tar),
        "table": lambda: tfext.Table(files.table, files={"image": "path"}),
    }
    return common.images(batches(row, sources[row.form](), pipeline))


def vit(row: work.Row, files: work.Files) -> work.Steps:
    spec = "decode|inception_crop(224)|flip_lr|randaug(2, 10)|value_range(-1, 1)"
    return common.images(batches(row, files.records(row.photos), spec))


def deit(row: work.Row, files: work.Files) -> work.Steps:
    spec = (
        "decode|inception_crop(224, 8, antialias=True, style='torchvision')|flip_lr"
        f"|randaug(2, 9, 'torchvision')|onehot({work.CLASSES}, 'label', 'labels')"
        "|value_range(-1, 1)|random_erasing(0.25, value='random')|mixup(0.8, 1.0)"
    )
    return common.images(batches(row, files.records(row.photos), spec))


def dino(row: work.Row, files: work.Files) -> work.Steps:
    colours = "flip_lr|color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8)|grayscale(0.2)"
    blur = "gaussian_blur((0.1, 2), 0.5)"
    how = f"{row.filter!r}, {row.antialias}, style='torchvision'"
    within, after = ("|value_range", "") if row.tones_within else ("", "|value_range")
    large = f"inception_crop(224, 40, 100, {how})|{colours}|{blur}|solarize(p=0.1){within}"
    small = f"inception_crop(96, 5, 40, {how})|{colours}|{blur}{within}"
    spec = f"views(large=(2, {large!r}), small=(8, {small!r})){after}"
    return common.images(batches(row, files.records(row.photos), spec), "large")


def processor(row: work.Row, files: work.Files) -> work.Steps:
    made = batches(row, files.records(row.photos), tfext.pretrained(files.config(row)))
    return ((row.batch, batch["pixel_values"]) for batch in made)


def chat(row: work.Row, files: work.Files) -> work.Steps:
    made = batches(row, files.chats, tfext.chat(files.chat_model))
    return ((row.batch, batch["pixel_values"]) for batch in made)


def detection(row: work.Row, files: work.Files) -> work.Steps:
    spec = "decode|scale_jitter(640)|pad_to(640)|random_crop(640)|flip_lr|pad_objects(100)"
    photos = tfext.Coco(*files.coco)[list(range(6)) * 160]
    return common.images(batches(row, photos, f"{spec}|value_range(-1, 1)"))


def yolo(row: work.Row, files: work.Files) -> work.Steps:
    spec = (
        "min_visible(0.1)|decode|resize_to_fit(640)|mosaic(1280, 114)"
        "|affine(translate=(-0.05, 0.05), scale=(0.5, 1.5), fill=114)|central_crop(640)"
        "|flip_lr|hsv_jitter|convert_boxes('cxcywh', True)|pad_objects(300)"
    )
    return common.images(batches(row, tfext.Yolo(files.yolo), spec))


def segmentation(row: work.Row, files: work.Files) -> work.Steps:
    spec = "decode|random_scale(0.5, 2)|pad_to(512)|random_crop(512)|flip_lr"
    spec += "|color_jitter(0.4, 0.4, 0.4, 0.1)|value_range(-1, 1)"
    photos = tfext.MaskFolder(*files.voc)[list(range(3)) * 320]
    return common.images(batches(row, photos, tfext.pipeline(spec, masks={"mask": 255})))


def video(row: work.Row, files: work.Files) -> work.Steps:
    clips = tfext.Videos(files.video, work.CLIP_FRAMES, stride=work.CLIP_STRIDE)[[0] * 960]
    return common.images(batches(row, clips, "inception_crop(224, 30, antialias=True)|flip_lr"))


def tiny_records(row: work.Row, files: work.Files) -> work.Steps:
    columns = {"id": {"type": "int64", "rank": 0}, "values": {"type": "float32", "shape": [4]}}
    records = tfext.Records(files.tiny, {"columns": columns})
    return common.images(tfext.load(records, shuffle=True, epochs=-1, batch_size=256), "values")


def step_training(row: work.Row, files: work.Files) -> work.Steps:
    batches = tfext.load(
        tfext.Records(files.step_records(row)),
        preprocess=tfext.step.train_pipeline("kitti_step", row.two_frames),
        shuffle=True,
        epochs=-1,
        batch_size=work.STEP_BATCH,
        remainder="drop",
    )
    return common.images(batches)


def conversion(row: work.Row, files: work.Files) -> work.Steps:
    def convert(folder: str) -> None:
        tfext.step.convert_dataset(files.step_tree, "train", folder, row.two_frames)

    return common.conversions(convert, files)


def merging(row: work.Row, files: work.Files) -> work.Steps:
    return common.merges(tf.function(lambda *x: tfext.step.merge_panoptic(*x, [11, 13])), files)


def stq(row: work.Row, files: work.Files) -> work.Steps:
    return common.scores(lambda: tfext.step.STQ(19, [11, 13]), files)


def bert(row: work.Row, files: work.Files) -> work.Steps:
    return common.tokens(tfext.preprocess.BertTokenizer(files.vocabulary, 32).preprocess_tf, files)
