"""DeepLab2's own code, from a checkout."""

import sys
from unittest import mock

import tensorflow as tf
import work

from contenders import common

# The input code imports the compiled trainer configuration, but never uses it.
sys.modules["deeplab2.config_pb2"] = mock.MagicMock()


def step_training(row: work.Row, files: work.Files) -> work.Steps:
    from deeplab2.data import data_utils, dataset, sample_generator
    from deeplab2.data.dataloader import input_reader

    generator = sample_generator.PanopticSampleGenerator(
        dataset.MAP_NAME_TO_DATASET_INFO["kitti_step"]._asdict(),
        is_training=True,
        crop_size=(385, 1249),
        min_scale_factor=0.5,
        max_scale_factor=2.0,
        scale_factor_step_size=0.1,
        focus_small_instances={"threshold": 4096, "weight": 3.0},
    )
    decoder = data_utils.SegmentationDecoder(is_video_dataset=True, use_two_frames=row.two_frames)
    input_reader._SHUFFLE_BUFFER_SIZE = 21  # All the frames there are, rather than 5 GB of copies.
    reader = input_reader.InputReader(
        f"{files.step_records(row)}/train-*", decoder, generator, is_training=True
    )
    return common.images(reader(work.STEP_BATCH))


def conversion(row: work.Row, files: work.Files) -> work.Steps:
    from deeplab2.data import build_step_data

    def convert(folder: str) -> None:
        build_step_data._convert_dataset(str(files.step_tree), "train", folder, row.two_frames)

    return common.conversions(convert, files)


def merging(row: work.Row, files: work.Files) -> work.Steps:
    from deeplab2.model.post_processor.panoptic_deeplab import _get_panoptic_predictions

    def merge(*outputs: tf.Tensor) -> tf.Tensor:
        options = 0.1, tf.constant([11, 13]), 1000, 0, 255, 13, 200, False
        return _get_panoptic_predictions(*(x[None] for x in outputs), *options)[0][0]

    return common.merges(tf.function(merge), files)


def stq(row: work.Row, files: work.Files) -> work.Steps:
    from deeplab2.evaluation.segmentation_and_tracking_quality import STQuality

    return common.scores(lambda: STQuality(19, [11, 13], 255, 1000, 2**32), files)
