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
    return f"decode(downscale={row.downscale})|{geometry}" + "|value_range(-1, 1)" * (not row.uint8)


def batches(row: work.Row, source: Any, preprocess: Any) -> tf.data.Dataset:
    options: dict[str, Any] = {"epochs": -1, "batch_size": row.batch, "remainder": "drop"}
    return tfext.load(source, preprocess=preprocess, shuffle=row.training, **options)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    pipeline = tfext.pipeline(photos_spec(row))
    if row.form == "memory":
        examples = common.jpegs(row, files).map(pipeline, tf.data.AUTOTUNE)
        return common.images(examples.batch(row.batch, True).prefetch(2))
    sources = {"records": lambda: files.records(row.photos), "pixels": lambda: files.stored}
    return common.images(batches(row, sources[row.form](), pipeline))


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


def stq(row: work.Row, files: work.Files) -> work.Steps:
    return common.scores(lambda: tfext.step.STQ(19, [11, 13]), files)


def bert(row: work.Row, files: work.Files) -> work.Steps:
    return common.tokens(tfext.preprocess.BertTokenizer(files.vocabulary, 32).preprocess_tf, files)
