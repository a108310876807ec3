"""Tests whole sequences: more tracks than the divisor can hold, and packing a submission."""

import json
import tracemalloc
import zipfile

import numpy as np
from PIL import Image

import tfext
from tests import support
from tfext import step
from tfext.scripts.support import synthetic

MOT = step.Benchmark.of("motchallenge_step")
BUILDING, PERSON = 1000, 4000


def pedestrians(frame, count):
    """Draws `count` people of 2x2 pixels, who are replaced by new people every second frame.

    Returns a model's untracked ids, each pixel's true track number, and the motion, which points
    far outside the frame for people who are new.
    """
    numbers = np.arange(count).reshape(-1, 11) + 1
    cell = np.pad(np.ones((2, 2), int), (0, 1))
    instances = np.kron(numbers, cell)
    untracked_ids = np.where(instances > 0, PERSON + instances, BUILDING)
    true_tracks = np.kron(numbers + frame // 2 * count, cell)
    are_new = frame % 2 == 0
    motion = np.full((*instances.shape, 2), 1000 if are_new else 0, np.float32)
    return untracked_ids, true_tracks, motion


class LongSequenceTest(support.TestCase):
    def track_and_score(self, frames, count):
        """Asserts perfect scores. Returns the tracker, and the memory used after each frame."""
        root = support.folder()
        (root / "truth/0002").mkdir(parents=True)
        tracker = step.Tracker.of(MOT, patience=0, nearest_first=False)
        stq, pq = step.STQ.of(MOT), step.PQ.of(MOT)
        memory = []
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for frame in range(frames):
            untracked_ids, true_tracks, motion = pedestrians(frame, count)
            classes = untracked_ids // 1000
            colours = np.uint8(np.dstack([classes, true_tracks // 256, true_tracks % 256]))
            true_path = root / f"truth/0002/{frame:06d}.png"
            Image.fromarray(colours).save(true_path)

            ids = tracker.update(untracked_ids, motion)
            self.assertSame(MOT.split(ids), (classes, true_tracks))
            predicted_path = root / f"predicted/0002/{frame:06d}.png"
            step.write_panoptic_png(predicted_path, ids, MOT)
            self.assertSame(np.asarray(Image.open(predicted_path)), colours)
            for metric in (stq, pq):
                metric.update_state(step.read_panoptic_png(true_path, MOT), ids, "0002")
            memory.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        self.assertEqual((stq.result()["STQ"], pq.result()["PQ"]), (1, 1))

        flags = (
            f"--truth={root}/truth",
            f"--predictions={root}/predicted",
            f"--json={root}/scores.json",
        )
        self.assertIsNone(support.run_command("stq", *flags, "--benchmark=motchallenge_step")[1])
        self.assertEqual(json.loads((root / "scores.json").read_text())["STQ"], 1)
        return tracker, memory

    def test_tracks_can_outnumber_the_divisor(self):
        self.track_and_score(20, 121)
        plain_tracker = step.Tracker([4])
        with self.assertRaisesRegex(ValueError, r"track id of 1000.*Tracker.of\(benchmark\)"):
            for frame in range(20):
                ids, _, motion = pedestrians(frame, 121)
                plain_tracker.update(ids, motion)

    @support.slow
    def test_a_thousand_frames_reach_the_track_limit_of_a_png(self):
        tracker, memory = self.track_and_score(992, 132)  # That makes 65,472 tracks.
        bytes_per_track = (memory[-1] - memory[0]) / 65_472
        self.assertLess(bytes_per_track, 400)
        ids, _, motion = pedestrians(0, 132)
        with self.assertRaisesRegex(ValueError, "track id of 65536, which a PNG cannot hold"):
            tracker.update(ids, motion)

    def test_long_tracks_score_against_a_stored_truth(self):
        """One true person, whose predicted track is broken in two: ids 7 and 1,007."""
        folder = support.folder()
        stq = step.STQ.of(MOT)
        for track in (7, 1007):
            Image.fromarray(np.uint8([[[4, *divmod(track, 256)]]])).save(folder / "a.png")
            stq.update_state([[4001]], step.read_panoptic_png(folder / "a.png", MOT))
        self.assertEqual((stq.result()["AQ"], stq.result()["IoU"]), (0.5, 1))

    def test_perfect_outputs_on_real_frames_lose_only_the_crowds(self):
        frames = step.Tree(self.real("kitti_step"), "train")
        frames = frames[frames.column("sequence_id") == b"0001"]
        with_crowds, without_crowds = step.PQ.of("kitti_step"), step.PQ.of("kitti_step")
        for frame in tfext.load(frames, preprocess="decode|panoptic_targets([11, 13])"):
            heads = (
                frame["semantic_gt"],
                frame["instance_center_gt"],
                frame["instance_regression_gt"],
            )
            ids = step.merge_panoptic(*heads, things=[11, 13])
            with_crowds.update_state(frame["panoptic"], ids)
            without_crowds.update_state(frame["panoptic"], ids, weights=~frame["is_crowd_gt"])
        self.assertAlmostEqual(with_crowds.result()["PQ"], 0.899, 3)
        self.assertEqual(without_crowds.result()["PQ"], 1)


class SubmissionTest(support.TestCase):
    def test_it_packs_a_valid_split_and_names_each_problem(self):
        root, predictions = support.folder(), support.folder()
        synthetic.write_step(root, {"test": ["0000", "0001"]})
        frames = sorted(root.glob("images/test/*/*"))
        names = [f"{frame.parent.name}/{frame.stem}.png" for frame in frames]
        for frame, name in zip(frames, names):
            ids = np.full(Image.open(frame).size[::-1], 13005)
            step.write_panoptic_png(predictions / name.replace("/000", "/"), ids)
        first, second, third, fourth, *_ = sorted(predictions.glob("*/*"))
        Image.open(first).quantize().save(first)
        output = root / "a.zip"
        flags = f"--root={root}", f"--predictions={predictions}", f"--output={output}"
        with self.assertWarnsRegex(UserWarning, "official test split has 11,095"):
            self.assertIsNone(support.run_command("submission", *flags)[1])
        with zipfile.ZipFile(output) as archive:
            self.assertEqual(archive.namelist(), names)
            self.assertEqual(Image.open(archive.open(names[0])).getpixel((0, 0)), (13, 0, 5))

        output.unlink()
        first.rename(predictions / "0001/99.png")
        for path, wrong in [(second, ids[1:]), (third, ids + 7000), (fourth, ids - 3000)]:
            step.write_panoptic_png(path, wrong)
        printed, message = support.run_command("submission", *flags)
        problems = (
            "lacks 0000/000000.png",
            "its size is",
            "unknown class 20",
            "class 10 has instance ids",
            "99.png: the split has no such",
        )
        self.assertRegex(printed, "(?s)" + ".*".join(problems))
        self.assertIn("5 frames have a problem", message)
        self.assertEmpty(list(root.glob("*zip*")))


if __name__ == "__main__":
    support.main()
