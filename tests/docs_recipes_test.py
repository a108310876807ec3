"""The manual's recipes give the right results, beyond the output that their pages show."""

import json

import numpy as np
from absl.testing import parameterized

import tfext
from tests import manual, support

RECIPES = "docs/recipes.md"


class RecipesTest(manual.SamplesTestCase):
    @parameterized.parameters(("vit", "image"), ("evaluation", "image"), ("simclr", "pair"))
    @support.slow
    def test_recipes(self, name, key):
        spec = manual.find_block(RECIPES, f"{name} = ").run()[name]
        batches = tfext.load("samples/photos", preprocess=spec, batch_size=2)
        self.assertEqual(next(iter(batches))[key].shape[-3:], (224, 224, 3))

    @support.slow
    def test_true_boxes_through_the_recipe_score_an_ap_of_1(self):
        from pycocotools import coco, cocoeval

        file = self.real("coco50/instances.json")
        names = manual.find_block(RECIPES, "def coco_results").run()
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
        block = manual.find_block(RECIPES, "tuning = ")
        names = block.replace("samples/models/clip", str(model)).run()
        grey = {"image": np.full((300, 400, 3), 99, np.uint8)}
        training, evaluation = (names[name](grey) for name in ("tuning", "pretrained"))
        self.assertSame(training, evaluation)

    @support.slow
    def test_the_step_pages_scores_hold_on_real_frames(self):
        root = self.real("kitti_step")
        block = manual.find_block("docs/step.md", 'tfext.step.STQ.of("kitti_step")')
        names = block.replace('"samples/kitti", "val"', f'{str(root)!r}, "train"').run()
        self.assertGreater(min(names["stq"].result()["STQ_per_seq"]), 0.9)


if __name__ == "__main__":
    support.main()
