"""Each tutorial runs once from top to bottom, and its result is as good as its page says."""

import re
import zipfile
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tfext
from tests import manual, support

CLASSIFIER = "docs/tutorials/classifier.md"
DETECTION = "docs/tutorials/detection.md"
STEP = "docs/tutorials/step.md"


@support.slow
class TutorialsTest(manual.SamplesTestCase):
    def run_page(self, page):
        """Runs a tutorial, checks that it draws each of its figures, and returns its globals."""
        names = manual.run_tutorial(page)
        figures = re.findall(r"!\[.*?\]\((.*?)\)", manual.read(page))
        self.assertCountEqual(figures, [path.name for path in Path().glob("*.jpg")])
        return names

    def test_the_classifier_learns_resumes_exactly_and_exports(self):
        names = self.run_page(CLASSIFIER)
        self.assertGreater(names["is_correct"].mean(), 0.9)

        steps_done = names["EPOCHS"] // 2 * names["steps_per_epoch"]
        load_batches = names["load_training_batches"]
        self.assertSame(
            list(load_batches(start_step=steps_done).take(8)),
            list(load_batches(start_step=0).skip(steps_done).take(8)),
        )
        unbroken = names["build_model"]()
        names["fit"](unbroken, names["EPOCHS"])
        for actual, expected in zip(names["model"].get_weights(), unbroken.get_weights()):
            self.assertWithin(actual, expected, 1e-6)

        files = [Path(names["PHOTOS"], f.decode()) for f in names["validation"].column("file_name")]
        exported = names["classifier"].serve([file.read_bytes() for file in files])
        self.assertWithin(exported, names["probabilities"], 0.01)

    def test_the_detector_learns(self):
        average_precision, at_half_iou = self.run_page(DETECTION)["evaluation"].stats[:2]
        self.assertGreater(average_precision, 0.65)
        self.assertGreater(at_half_iou, 0.9)

    def test_the_detection_pages_ground_truth_scores_as_a_real_coco_file_does(self):
        file = self.real("coco50/instances.json")
        source = tfext.Coco(file, file.with_name("images"), contiguous=True)
        random = np.random.default_rng(0)
        predictions, results = [], []
        for example in tfext.load(source, preprocess=None).as_numpy_iterator():
            boxes = example["boxes"] + random.uniform(0, 8, (len(example["boxes"]), 1))
            labels, scores = example["labels"], random.uniform(size=len(boxes))
            predictions.append({"boxes": boxes, "labels": labels, "scores": scores})
            results += [
                {
                    "image_id": int(example["image_id"]),
                    "category_id": source.category_ids[label],
                    "bbox": [*box[:2], *(box[2:] - box[:2])],
                    "score": score,
                }
                for box, label, score in zip(boxes, labels, scores)
            ]
        truth = COCO(file)
        expected = COCOeval(truth, truth.loadRes(results), "bbox")
        for step in (expected.evaluate, expected.accumulate, expected.summarize):
            step()
        self.assertBetween(expected.stats[0], 0.2, 0.9)

        names = manual.find_block(DETECTION, "# Settings").run()
        names |= {"validation": source, "class_names": source.class_names}
        names["predictions"] = predictions
        for part in ("def to_coco", "COCOeval(truth"):
            manual.find_block(DETECTION, part).run(names)
        self.assertWithin(names["evaluation"].stats, expected.stats, 1e-6)

    def test_the_step_model_learns_to_segment_and_track(self):
        names = self.run_page(STEP)
        for metric, floor in {"STQ": 0.65, "AQ": 0.5, "IoU": 0.8, "PQ": 0.7}.items():
            self.assertGreater(names["scores"][metric], floor, metric)

        frames = Path("samples/kitti/images/test")
        with zipfile.ZipFile("submission.zip") as archive:
            expected = [str(path.relative_to(frames)) for path in frames.glob("*/*.png")]
            self.assertCountEqual(archive.namelist(), expected)

        built = tfext.source("kitti_step/two_frames", "train", data_dir="samples/tfds")
        self.assertSame(next(iter(tfext.load(built))), names["example"])


if __name__ == "__main__":
    support.main()
