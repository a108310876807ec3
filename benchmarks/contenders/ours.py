"""tfext."""

import work

import tfext
from contenders import common


def flowers_spec(row: work.Row) -> str:
    geometry = (
        f'resize_small({row.short_side}, "bilinear", {row.antialias})|central_crop({work.CROP})'
    )
    if row.training:
        geometry = f"inception_crop({work.CROP}, antialias={row.antialias})|flip_lr"
    return f"decode(downscale={row.downscale})|{geometry}" + "|value_range(-1, 1)" * (not row.uint8)


def flowers(row: work.Row, files: work.Files) -> work.Steps:
    tfds = {"source": "flowers102", "split": "train", "data_dir": files.tfds}
    batches = tfext.load(
        **({"source": files.stored} if row.stored else tfds),
        preprocess=flowers_spec(row),
        shuffle=row.training,
        epochs=-1,
        batch_size=work.BATCH,
        remainder="drop",
    )
    return common.images(batches)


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
