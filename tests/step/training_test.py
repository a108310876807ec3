"""Tests the training targets, the two STEP pipelines, STQ and panoptic PNGs."""

import json
import pickle

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import ops, step
from tfext.scripts.support import synthetic

CAR, VOID = 13_001, 255_000


class TargetsTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_equals_deeplab2(self, native):
        expected = np.load(self.real("expected/deeplab2_targets.npz"))
        pipeline = tfext.pipeline("panoptic_targets([11, 13])", native=native)
        for key in expected:
            frame, name = key.rsplit("/", 1)
            ids = step.read_panoptic_png(self.real(f"kitti_step/panoptic_maps/train/{frame}.png"))
            target = pipeline({"panoptic": ids[..., None]})[name].numpy()
            self.assertEqual(target.dtype, expected[key].dtype, key)
            self.assertWithin(target, expected[key], 0, key)

    def test_targets_of_a_tiny_map(self):
        ids = np.array([[CAR, CAR, 13_000, VOID, 2000]], np.int32)
        targets = ops.PanopticTargets([13], sigma=1, small_area=3)({"panoptic": ids})
        expected = {
            "semantic_gt": [13, 13, 13, 255, 2],
            "is_crowd_gt": [0, 0, 1, 0, 0],
            "instance_center_gt": np.exp(-(np.arange(5) ** 2) / 2),  # The mean 0.5 rounds to 0.
            "instance_regression_gt": [[0, 0], [0, -1], [0, 0], [0, 0], [0, 0]],
            "semantic_loss_weight": [3, 3, 1, 1, 1],
            "center_loss_weight": [1, 1, 0, 0, 1],
            "regression_loss_weight": [1, 1, 0, 0, 0],
        }
        for key, values in expected.items():
            self.assertWithin(targets[key][0], values, 1e-7, key)

    def test_previous_centres_get_noise_and_false_copies(self):
        previous, current = np.zeros((2, 120, 240), np.int32)
        previous[10:111, 20:221] = current[30:90, 100:150] = CAR
        current[:5, :5] = CAR + 1  # New, so it has no previous centre.
        op = ops.PanopticTargets([13], sigma=1)
        centres = []
        num_false_centres = 0
        function = tf.function(
            lambda seed: op({"panoptic": current, "prev_panoptic": previous, "_seed": seed})
        )
        for seed in range(300):
            targets = tf.nest.map_structure(np.asarray, function(tf.constant([seed, 0])))
            offsets = targets["frame_offset_gt"]
            pointed_at = offsets + np.dstack(np.indices(current.shape))
            (centre,) = np.unique(pointed_at[current == CAR], axis=0)
            self.assertEqual(targets["prev_center"][*centre.astype(int), 0], 1)
            self.assertFalse(offsets[current != CAR].any())
            self.assertSame(targets["frame_regression_loss_weight"], offsets.any(axis=2))
            centres.append(centre)
            num_false_centres += np.sum(targets["prev_center"] == 1) == 2
        self.assertWithin(np.mean(centres, axis=0), [60, 120], 2)
        self.assertWithin(np.std(centres, axis=0) / [100, 200], [0.05, 0.05], 0.008)
        self.assertBetween(num_false_centres, 35, 85)


class RecipeTest(support.TestCase):
    def test_training_geometry_equals_stock_ops(self):
        image = support.noise(30, 50, 3)
        ids = support.noise(30, 50, 1).astype(np.int32) * 1000
        pipeline = step.train_pipeline(
            "kitti_step", crop_size=(39, 65), min_scale=1.3, max_scale=1.3
        )
        self.assertEqual(tfext.pipeline(str(pipeline)), pipeline)
        self.assertRegex(pipeline.explain(), r"^1\. decode\|random_scale.*flip_lr\n")
        result = pipeline({"image": image, "panoptic": ids})
        scaled = tf.compat.v1.image.resize(image, (39, 65), "bilinear", align_corners=True)
        labels = tf.compat.v1.image.resize(ids, (39, 65), "nearest", align_corners=True)
        was_flipped = not np.array_equal(result["panoptic"], labels)
        if was_flipped:
            scaled, labels = scaled[:, ::-1], labels[:, ::-1]
        self.assertSame(result["panoptic"], labels)
        self.assertWithin(result["image"], scaled, 0.51)

    def test_evaluation_pads_and_keeps_the_map(self):
        ids = np.full((375, 1242, 1), CAR, np.int32)
        image = support.noise(375, 1242, 3)
        given = {"image": image, "prev_image": image, "panoptic": ids, "prev_panoptic": ids}
        result = step.eval_pipeline("kitti_step", two_frames=True)(given)
        padded = np.pad(image.astype(float), [(0, 10), (0, 7), (0, 0)], constant_values=127.5)
        self.assertSame(result["image"], np.dstack([padded, padded]))
        self.assertSame((result["panoptic_raw"], result["size_raw"]), (ids, np.array([375, 1242])))
        self.assertEqual(result["semantic_gt"][-1, -1], 255)

    def test_evaluation_batches_frames_of_two_sizes(self):
        root = support.folder()
        for sequence, size in {"0000": (40, 90), "0001": (44, 80)}.items():
            synthetic.write_step(root, {"train": [sequence]}, frames=1, size=size)
        records = tfext.Records(step.convert_dataset(root, "train", root))
        pipeline = step.eval_pipeline("kitti_step", crop_size=(49, 97))
        (batch,) = support.rows(tfext.load(records, preprocess=pipeline, batch_size=2))
        self.assertEqual(batch["size_raw"].tolist(), [[40, 90], [44, 80]])
        self.assertSame(batch["panoptic_raw"], batch["panoptic"][:, :44, :90])

    def test_batches_equal_single_examples(self):
        root = support.folder()
        synthetic.write_step(root, {"train": ["0000"]}, frames=4)
        records = tfext.Records(step.convert_dataset(root, "train", root, True))
        pipeline = step.train_pipeline("kitti_step", True, crop_size=(49, 65), sigma=2)
        batches = tfext.load(records, preprocess=pipeline, epochs=1, batch_size=2)
        self.assertEqual(batches.element_spec["image"].shape, (2, 49, 65, 7))
        self.assertSame(
            support.rows(batches),
            support.rows(tfext.load(records, preprocess=pipeline, epochs=1).batch(2)),
        )


class StqTest(support.TestCase):
    def score(self, truths, predictions):
        metric = step.STQ(19, [11, 13])
        for truth, prediction in zip(truths, predictions):
            metric.update_state(np.array([truth]), tf.constant([prediction]), "a")
        return metric.result()

    @parameterized.parameters(
        ([CAR + 5] * 4, 1, 1),
        ([CAR, CAR, CAR + 1, CAR + 1], 0.5, 1),
        ([CAR] * 3 + [VOID], 0.5625, 0.375),
    )
    def test_scores_of_one_car(self, predictions, aq, iou):
        result = self.score([CAR] * 4, predictions)
        self.assertEqual([result["AQ"], result["IoU"], result["STQ"]], [aq, iou, np.sqrt(aq * iou)])
        self.assertEqual((result["STQ_per_seq"], result["Length_per_seq"]), ([result["STQ"]], [4]))

    def test_crowd_pixels_count_for_neither_side(self):
        self.assertEqual(self.score([CAR, 13_000], [CAR, CAR])["AQ"], 1)

    def test_equals_deeplab2_however_frames_are_divided(self):
        whole, *workers = (step.STQ(19, [11, 13]) for _ in range(4))
        for sequence in sorted(self.real("kitti_step/panoptic_maps/train").iterdir()):
            maps = [step.read_panoptic_png(path) for path in sorted(sequence.iterdir())]
            for i, (truth, prediction) in enumerate(zip(maps, maps[:1] + maps)):
                whole.update_state(truth, prediction, sequence.name)
                workers[i % 3].update_state(truth, prediction, tf.constant(sequence.name))
        for name, value in json.loads(self.real("expected/deeplab2_stq.json").read_text()).items():
            self.assertAlmostEqual(whole.result()[name], value, delta=1e-6)
        workers[0].merge_state(pickle.loads(pickle.dumps(workers[1:])))
        self.assertEqual(workers[0].result(), whole.result())
        whole.reset_state()
        self.assertEqual(whole.result()["ID_per_seq"], [])

    @parameterized.parameters(-1, 19_000, (13 << 16) + 1, 1.5)
    def test_ids_of_another_encoding_are_refused(self, id):
        with self.assertRaisesRegex(ValueError, "y_pred"):
            self.score([CAR], [id])

    def test_png_round_trip(self):
        path = support.folder() / "0000" / "000000.png"
        ids = np.array([[13_999, VOID, 256]])
        step.write_panoptic_png(path, ids)
        self.assertSame(
            support.pillow(path.read_bytes()), np.array([[[13, 3, 231], [255, 0, 0], [0, 1, 0]]])
        )
        self.assertSame(step.read_panoptic_png(path), ids)


if __name__ == "__main__":
    support.main()
