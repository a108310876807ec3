"""Whole sequences: more tracks than the divisor holds, and handing a split in."""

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


def crowd(frame, count):
    """People of 2x2 pixels who each stay for two frames, and are then gone for good.

    Gives their ids as a model's, each person's own number, and motion that leads nowhere if new.
    """
    numbers = np.arange(count).reshape(-1, 11) + 1
    spread = np.pad(np.ones((2, 2), int), (0, 1))
    is_person = np.kron(numbers, spread) > 0
    motion = np.full((*is_person.shape, 2), 0 if frame % 2 else 1000, np.float32)
    merged = np.where(is_person, 4000 + np.kron(numbers, spread), 1000)
    return merged, np.kron(numbers + frame // 2 * count, spread), motion


class LongTest(support.TestCase):
    def follow(self, frames, count):
        """Gives the scores, the folder, and the memory in use after each frame."""
        root, tracker, used = (
            support.folder(),
            step.Tracker.of(MOT, patience=0, nearest_first=False),
            [],
        )
        metrics = step.STQ.of(MOT), step.PQ.of(MOT)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for frame in range(frames):
            merged, people, motion = crowd(frame, count)
            colours = np.uint8(np.dstack([merged // 1000, people // 256, people % 256]))
            (root / "truth/0002").mkdir(parents=True, exist_ok=True)
            Image.fromarray(colours).save(true := root / f"truth/0002/{frame:06d}.png")
            ids = tracker.update(merged, motion)
            self.assertSame(MOT.split(ids), (merged // 1000, people))
            step.write_panoptic_png(own := root / f"own/0002/{frame:06d}.png", ids, MOT)
            self.assertSame(np.asarray(Image.open(own)), colours)
            for metric in metrics:
                metric.update_state(step.read_panoptic_png(true, MOT), ids, "0002")
            used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        self.assertEqual((metrics[0].result()["STQ"], metrics[1].result()["PQ"]), (1, 1))
        flags = f"--truth={root}/truth", f"--predictions={root}/own", f"--json={root}/scores.json"
        self.assertIsNone(support.run_command("stq", *flags, "--benchmark=motchallenge_step")[1])
        self.assertEqual(json.loads((root / "scores.json").read_text())["STQ"], 1)
        return tracker, used

    def test_past_the_divisor(self):
        self.follow(20, 121)
        plain = step.Tracker([4])
        with self.assertRaisesRegex(ValueError, r"track id of 1000.*Tracker.of\(benchmark\)"):
            for frame in range(20):
                plain.update(*crowd(frame, 121)[::2])

    @support.slow
    def test_a_thousand_frames_up_to_what_a_png_holds(self):
        tracker, used = self.follow(992, 132)  # That makes 65,472 tracks.
        self.assertLess((used[-1] - used[0]) / 65_472, 400)  # Bytes a track, and none for a frame.
        with self.assertRaisesRegex(ValueError, "track id of 65536, which a PNG cannot hold"):
            tracker.update(*crowd(0, 132)[::2])

    def test_long_tracks_score_against_a_stored_truth(self):
        """One true person, whose predicted track is broken in two: ids 7 and 1,007."""
        folder, stq = support.folder(), step.STQ.of(MOT)
        for track in (7, 1007):
            Image.fromarray(np.uint8([[[4, *divmod(track, 256)]]])).save(folder / "a.png")
            stq.update_state([[4001]], step.read_panoptic_png(folder / "a.png", MOT))
        self.assertEqual((stq.result()["AQ"], stq.result()["IoU"]), (0.5, 1))

    def test_perfect_outputs_on_real_frames_lose_the_crowds_alone(self):
        frames = step.Tree(self.real("kitti_step"), "train")
        frames = frames[frames.column("sequence_id") == b"0001"]
        whole, without = step.PQ.of("kitti_step"), step.PQ.of("kitti_step")
        for frame in tfext.load(frames, preprocess="decode|panoptic_targets([11, 13])"):
            heads = (
                frame["semantic_gt"],
                frame["instance_center_gt"],
                frame["instance_regression_gt"],
            )
            ids = step.merge_panoptic(*heads, things=[11, 13])
            whole.update_state(frame["panoptic"], ids)
            without.update_state(frame["panoptic"], ids, weights=~frame["is_crowd_gt"])
        self.assertAlmostEqual(whole.result()["PQ"], 0.899, 3)
        self.assertEqual(without.result()["PQ"], 1)


class SubmissionTest(support.TestCase):
    def test_it_packs_a_sound_split_and_names_each_problem(self):
        root, own = support.folder(), support.folder()
        synthetic.write_step(root, {"test": ["0000", "0001"]})
        frames = sorted(root.glob("images/test/*/*"))
        names = [f"{frame.parent.name}/{frame.stem}.png" for frame in frames]
        for frame, name in zip(frames, names):
            ids = np.full(Image.open(frame).size[::-1], 13005)
            step.write_panoptic_png(own / name.replace("/000", "/"), ids)
        first, second, third, fourth, *_ = sorted(own.glob("*/*"))
        Image.open(first).quantize().save(first)
        flags = f"--root={root}", f"--predictions={own}", f"--output={(output := root / 'a.zip')}"
        with self.assertWarnsRegex(UserWarning, "official test split has 11,095"):
            self.assertIsNone(support.run_command("submission", *flags)[1])
        with zipfile.ZipFile(output) as archive:
            self.assertEqual(archive.namelist(), names)
            self.assertEqual(Image.open(archive.open(names[0])).getpixel((0, 0)), (13, 0, 5))

        output.unlink()
        first.rename(own / "0001/99.png")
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
