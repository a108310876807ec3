"""MindSpore's dataset ops. Only its Pillow path antialiases."""

import os

import work
from mindspore import dataset
from mindspore.dataset import vision


def photos(row: work.Row, files: work.Files) -> work.Steps:
    size, bilinear, decode = work.CROP, vision.Inter.BILINEAR, vision.Decode(to_pil=row.antialias)
    if not row.training:
        ops = [decode, vision.Resize(work.SHORT_SIDE, bilinear), vision.CenterCrop(size)]
    elif row.antialias:
        ops = [decode, vision.RandomResizedCrop(size, (0.05, 1), interpolation=bilinear)]
    else:
        ops = [vision.RandomCropDecodeResize(size, (0.05, 1), interpolation=bilinear)]
    if row.training:
        ops.append(vision.RandomHorizontalFlip())
    if row.antialias:
        ops.append(vision.ToNumpy())
    if not row.uint8:
        ops.append(vision.Rescale(1 / 127.5, -1))
    photos = dataset.ImageFolderDataset(str(files.folder(row.photos).parent), shuffle=row.training)
    photos = photos.repeat(10**5).map(
        ops, "image", num_parallel_workers=len(os.sched_getaffinity(0))
    )
    for images, _ in photos.batch(work.BATCH).create_tuple_iterator(
        num_epochs=1, output_numpy=True
    ):
        yield len(images), images
