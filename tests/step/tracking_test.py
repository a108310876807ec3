"""Tests the way from a model's outputs to scores: merging, tracking, PQ and batched metrics."""

import collections
import json
import pickle

import numpy as np
import scipy.ndimage
import tensorflow as tf
from absl.testing import parameterized

from tests import support
from tfext import ops, step

PERSON, CAR, VOID = 11_000, 13_000, 255_000
THINGS = [11, 13]


def reference_merge(classes, heat, offsets, window, keep_k, min_area):
    """A slow and direct version of `merge_panoptic`."""
    local_max = scipy.ndimage.maximum_filter(heat, window, origin=window % 2 - 1, mode="constant")
    peaks = np.where((heat > np.float32(0.1)) & (heat == local_max), heat, 0)
    cutoff = np.sort(peaks, None)[-keep_k] if np.sum(peaks > 0) > keep_k else 0
    centres = np.argwhere(peaks > cutoff)
    is_thing = np.isin(classes, THINGS)
    is_small = np.bincount(classes.ravel())[classes] < min_area
    ids = np.where(is_thing | is_small, VOID, classes * 1000)
    if not len(centres):
        return ids

    pixels_by_centre = collections.defaultdict(list)
    for pixel in np.argwhere(is_thing):
        distances = np.linalg.norm(centres - (pixel + offsets[*pixel]), axis=1)
        pixels_by_centre[distances.argmin()].append(pixel)
    instance_counts = collections.Counter()
    for pixels in pixels_by_centre.values():
        y, x = np.transpose(pixels)
        majority_class = np.bincount(classes[y, x]).argmax()
        instance_counts[majority_class] += 1
        ids[y, x] = majority_class * 1000 + instance_counts[majority_class]
    return ids


def strip(*segments):
    """Returns a frame of one row and 40 pixels, with a segment for each (id, start, end)."""
    ids = np.zeros((1, 40), np.int32)
    for id, start, end in segments:
        ids[0, start:end] = id
    return ids


class MergeTest(support.TestCase):
    @parameterized.parameters((13, 200, 0, 1), (3, 6, 130, 1), (4, 200, 0, 1), (1, 3, 0, 0.05))
    def test_equals_the_definition_eagerly_and_in_a_graph(self, window, keep_k, min_area, scale):
        random = np.random.default_rng(window)
        logits = random.normal(size=(40, 50, 15)).astype(np.float32)
        heat = np.float32(random.random((40, 50)) * scale)
        offsets = np.float32(random.integers(-6, 6, (40, 50, 2)))
        expected = reference_merge(logits.argmax(2), heat, offsets, window, keep_k, min_area)

        def merge(*outputs):
            options = {"nms_kernel": window, "keep_k_centers": keep_k, "stuff_area_limit": min_area}
            return step.merge_panoptic(*outputs, THINGS, **options)

        self.assertSame(merge(logits.argmax(2)[..., None], heat, offsets), expected)
        specs = [tf.TensorSpec([None, None, channels]) for channels in (15, 1, 2)]
        self.assertSame(tf.function(merge, specs)(logits, heat[..., None], offsets), expected)

    def test_invalid_inputs_are_refused(self):
        cars = np.full((4, 4), 13)
        offsets = np.zeros((4, 4, 2))
        with self.assertRaisesRegex(ValueError, r"takes one frame.*\(1, 4, 4, 2\)"):
            step.merge_panoptic(cars, cars, offsets[None], THINGS)
        with self.assertFails("They are 4x4, 3x4, 4x4"):
            step.merge_panoptic(cars, cars[1:], offsets, THINGS)
        with self.assertFails("a class has 16 instances or more"):
            step.merge_panoptic(cars, cars, offsets, THINGS, divisor=16)


class TrackerTest(support.TestCase):
    def test_perfect_outputs_on_real_frames(self):
        paths = sorted(self.real("kitti_step/panoptic_maps/train/0001").iterdir())
        maps = list(map(step.read_panoptic_png, paths))
        by_motion = step.Tracker(THINGS)
        by_overlap = step.Tracker.of("kitti_step")
        top_down = step.Tracker(THINGS, nearest_first=False)
        metrics = [step.STQ(19, THINGS) for _ in range(4)]
        for truth, before in zip(maps, maps[:1] + maps):
            given = {"panoptic": truth, "prev_panoptic": before}
            targets = ops.PanopticTargets(THINGS, noise=False)(given)
            heads = "semantic_gt", "instance_center_gt", "instance_regression_gt"
            ids = step.merge_panoptic(*map(targets.get, heads), THINGS)
            tracked = [t.update(ids, targets["frame_offset_gt"]) for t in (by_motion, top_down)]
            for metric, prediction in zip(metrics, [ids, *tracked, by_overlap.update(ids)]):
                metric.update_state(truth, prediction)
            centres = ops.PanopticTargets(THINGS)({"panoptic": ids})["instance_center_gt"]
            self.assertSame(by_motion.prev_center(), centres[..., None])
        untracked, motion, *others = (metric.result()["STQ"] for metric in metrics)
        self.assertGreaterEqual(motion, 0.88)
        self.assertWithin([untracked, *others], [0.395689, 0.784202, 0.932630], 1e-6)  # DeepLab2's.

    def test_overlap_pairs_within_a_class_and_waits_for_ten_frames(self):
        tracker = step.Tracker(THINGS)
        tracker.update(strip((CAR + 7, 0, 10), (CAR + 9, 10, 20), (CAR, 30, 40)))
        moved = strip((CAR + 2, 2, 12), (PERSON + 1, 12, 20), (CAR, 30, 40))
        expected = strip((CAR + 1, 2, 12), (PERSON + 3, 12, 20), (CAR, 30, 40))
        self.assertSame(tracker.update(moved), expected)
        for _ in range(10):
            tracker.update(strip())
        back = strip((CAR + 5, 2, 12), (CAR + 6, 12, 20))
        self.assertSame(tracker.update(back), strip((CAR + 1, 2, 12), (CAR + 4, 12, 20)))

    def test_motion_bridges_a_jump_and_each_sequence_starts_anew(self):
        first, second = (np.repeat(strip((CAR + 5, x, x + 5)), 5, 0) for x in (0, 30))
        tracker = step.Tracker(THINGS)
        motion = np.zeros((5, 40, 2))
        for shift, id in [(-30, CAR + 1), (-25, CAR + 2)]:
            tracker.follow(tf.constant(f"sequence {shift}"))
            self.assertSame(tracker.prev_center((5, 40)), np.zeros((5, 40, 1)))
            tracker.update(first, motion)
            tracker.follow(f"sequence {shift}")
            self.assertEqual(tracker.update(second, motion + np.array([0, shift])).max(), id)

    def test_an_error_leaves_the_tracker_unchanged(self):
        tracker = step.Tracker([1], divisor=3)
        tracker.update(strip((4, 0, 5)))
        with self.assertRaisesRegex(ValueError, "track id of 3, which the divisor cannot hold"):
            tracker.update(strip((4, 10, 15), (5, 20, 25)))
        with self.assertRaisesRegex(ValueError, r"Call reset\(\)"):
            tracker.update(strip()[:, 1:])
        self.assertSame(tracker.update(strip((4, 10, 15))), strip((5, 10, 15)))


class MetricsTest(support.TestCase):
    def test_pq_by_hand(self):
        truth = strip((CAR + 1, 0, 10), (CAR + 2, 10, 14), (VOID, 30, 40))
        prediction = strip((CAR + 8, 2, 10), (CAR + 9, 12, 14), (PERSON + 1, 32, 40))
        metric = step.PQ(19, THINGS)
        metric.update_state(truth, prediction)
        result = metric.result()
        road = 16 / 20  # Its predicted pixels on void are left out.
        self.assertEqual(result["SQ_per_class"], {0: road, 13: 0.8})
        self.assertEqual(result["RQ_per_class"], {0: 1, 13: 0.5})  # An IoU of 0.5 is no match.
        self.assertEqual([result[f"PQ{k}"] for k in ("_stuff", "_things")], [road, 0.4])
        self.assertAlmostEqual(result["PQ"], 0.6)

    def test_pq_equals_deeplab2_however_frames_are_divided(self):
        whole, *workers = (step.PQ.of("kitti_step") for _ in range(3))
        for sequence in sorted(self.real("kitti_step/panoptic_maps/train").iterdir()):
            maps = [step.read_panoptic_png(path) for path in sorted(sequence.iterdir())]
            whole.update_state(np.stack(maps), np.stack(maps[:1] + maps[:-1]))
            for i, frame in enumerate(zip(maps, maps[:1] + maps)):
                workers[i % 2].update_state(*frame)
        workers[0].merge_state(pickle.loads(pickle.dumps(workers[1])))
        self.assertEqual(json.dumps(workers[0].result()), json.dumps(whole.result()))
        scores = [whole.result()[name] for name in ("PQ", "SQ", "RQ")]
        self.assertWithin(scores, [0.4817272, 0.7949923, 0.6239372], 1e-6)
        with self.assertRaisesRegex(ValueError, "same arguments"):
            whole.merge_state(step.STQ.of("kitti_step"))

    @parameterized.parameters(step.STQ, step.PQ)
    def test_batches_and_weights_equal_single_frames_with_repeated_pixels(self, metric_class):
        random = np.random.default_rng(0)
        truth = random.choice([0, CAR, CAR + 1, CAR + 2, VOID], (3, 6, 8, 1))
        prediction = np.where(random.random(truth.shape) < 0.8, truth, CAR + 1)
        weights = random.integers(0, 3, truth.shape)
        names = ["a", "b", "a"]
        weights[2] = 0
        batched, single = metric_class(19, THINGS), metric_class(19, THINGS)
        batched.update_state(truth, prediction[..., 0], tf.constant(names), weights)
        for row in range(2):
            repeated = (np.repeat(ids[row], weights[row].ravel()) for ids in (truth, prediction))
            single.update_state(*repeated, names[row])
        self.assertEqual(batched.result(), single.result())
        with self.assertRaisesRegex(ValueError, "2 sequence ids"):
            batched.update_state(truth, prediction, names[:2])
        with self.assertRaisesRegex(ValueError, "not negative"):
            batched.update_state(truth, prediction, weights=-weights)

    def test_iou_of_each_class(self):
        metric = step.STQ(19, THINGS)
        metric.update_state(*(np.stack([strip((CAR + 1, 0, end))] * 2) for end in (10, 5)))
        self.assertEqual(metric.result()["IoU_per_class"], {0: 30 / 35, 13: 0.5})
        self.assertEqual(metric.result()["Length_per_seq"], [2])


if __name__ == "__main__":
    support.main()
