"""The manual's recipes give the right results, beyond the output that their pages show."""

import json

import numpy as np
from absl.testing import parameterized

import tfext
from tests import manual, support

RECIPES = "docs/recipes.md"


class RecipesTest(manual.SamplesTestCase):
    @parameterized.parameters(
        ("vit", "image"),
        ("vit_evaluation", "image"),
        ("deit_evaluation", "image"),
        ("simclr", "pair"),
    )
    @support.slow
    def test_recipes(self, name, key):
        spec = manual.find_block(RECIPES, f"{name} = ").up_to("train = ").run()[name]
        batches = tfext.load("samples/photos", preprocess=spec, batch_size=2)
        self.assertEqual(next(iter(batches))[key].shape[-3:], (224, 224, 3))

    @support.slow
    def test_yolos_last_epochs_follow_its_first(self):
        block = manual.find_block(RECIPES, "early = ").replace("epochs=90", "epochs=1")
        names = block.replace("epochs=10", "epochs=1").run()
        first, last = names["first"], names["last"]
        joined = [batch["boxes"] for batch in first.concatenate(last)]
        self.assertLen(joined, len(names["source"]))  # Two epochs, in batches of two.
        self.assertSame(joined, [batch["boxes"] for batch in [*first, *last]])

    @support.slow
    def test_true_boxes_through_the_recipe_score_an_ap_of_1(self):
        from pycocotools import coco, cocoeval

        file = self.real("coco50/instances.json")
        names = manual.find_block(RECIPES, "def coco_results").up_to("source = ").run()
        source, truth = tfext.Coco(file, file.with_name("images"), contiguous=True), coco.COCO(file)
        results = truth.loadRes(list(names["coco_results"](source, names["perfect"])))
        scores = cocoeval.COCOeval(truth, results, "bbox")
        for step in (scores.evaluate, scores.accumulate, scores.summarize):
            step()
        self.assertWithin(scores.stats[:3], [1, 1, 1], 1e-9)

    @parameterized.parameters("ViTImageProcessor", "CLIPImageProcessor")  # ViT has no crop.
    def test_the_fine_tuning_recipe_keeps_the_normalization(self, processor):
        config = json.dumps({"image_processor_type": processor}).encode()
        model = support.tree({"preprocessor_config.json": config})
        block = manual.find_block("docs/models.md", "training = ").up_to("train = ")
        names = block.replace("samples/models/clip", str(model)).run()
        grey = {"image": np.full((300, 400, 3), 99, np.uint8)}
        self.assertSame(names["training"](grey), names["evaluation"](grey))

    @support.slow
    def test_an_image_without_objects_gets_empty_labels(self):
        files = {"images/train/0.png": None, "images/train/1.png": None}
        files["labels/train/0.txt"] = b"0 0.4 0.4 0.5 0.3"
        files["data.yaml"] = b"train: images/train\nnames: [car]"
        cars = tfext.Yolo(support.tree(files) / "data.yaml", "train")
        steps = tfext.pretrained("samples/models/detr", labels=True, augment="flip_lr")
        (batch,) = tfext.load(cars, preprocess=steps, batch_size=2)
        self.assertEqual(batch["labels"]["class_labels"].to_list(), [[0], []])

    @support.slow
    def test_a_step_after_a_processor_reduces_the_labels(self):
        voc = tfext.MaskFolder("samples/voc/JPEGImages", "samples/voc/SegmentationClass")
        processor = tfext.pretrained("samples/models/segformer")
        steps = [processor, "segmentation_labels(reduce_labels=True)"]
        self.assertIn(255, next(iter(tfext.load(voc, preprocess=steps)))["labels"].numpy())

    @support.slow
    def test_the_step_pages_scores_hold_on_real_frames(self):
        root = self.real("kitti_step")
        block = manual.find_block("docs/step.md", "merge_panoptic(")
        names = block.replace('"samples/kitti"', repr(str(root))).run()
        self.assertGreater(min(names["stq"].result()["STQ_per_seq"]), 0.9)


if __name__ == "__main__":
    support.main()
