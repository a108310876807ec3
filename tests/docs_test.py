"""The manual's examples run, and its tables agree with the code."""

import contextlib
import inspect
import json
import re
import shlex
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine.op import as_source
from tfext.engine.registry import BUILT_IN

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in support.ROOT.glob("docs/*.md"))]
APART = ("docs/frameworks.md", "docs/pytorch.md", "docs/recipes.md")


def text(page):
    return (support.ROOT / page).read_text(encoding="utf-8")


class DocsTest(support.ManualTestCase):
    @parameterized.parameters(p for p in PAGES if "```python" in text(p) and p not in APART)
    @support.slow
    def test_examples(self, page):
        self.run_examples(text(page), page)
        for line in re.findall(
            r"^tfext (stq .*|submission .*|show .*gif)", text(page), re.MULTILINE
        ):
            self.assertIsNone(support.run_command(*shlex.split(line))[1], line)

    @support.slow
    def test_recipes(self):
        names = self.run_examples(text("docs/recipes.md"), "recipes")
        for name, key in [("vit", "image"), ("evaluation", "image"), ("simclr", "pair")]:
            batches = tfext.load("flowers102", "train", preprocess=names[name], batch_size=2)
            self.assertEqual(next(iter(batches))[key].shape[-3:], (224, 224, 3))

    @support.slow
    def test_true_boxes_through_the_recipe_score_an_ap_of_1(self):
        from pycocotools import coco, cocoeval

        file, names = self.real("coco50/instances.json"), {"tfext": tfext}
        exec(re.search(r"(?s)def coco_results.*?(?=assert)", text("docs/recipes.md"))[0], names)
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
        (code,) = re.findall(r"(?s)```python\n(pretrained = .*?)```", text("docs/recipes.md"))
        exec(code.replace('"clip"', repr(str(model))), names := {"tfext": tfext})
        grey = {"image": np.full((300, 400, 3), 99, np.uint8)}
        training, evaluation = (names[name](grey) for name in ("tuning", "pretrained"))
        self.assertSame(training, evaluation)

    @support.slow
    def test_the_step_pages_scores_hold_on_real_frames(self):
        root = self.real("kitti_step")
        (code,) = re.findall(r"(?s)```python\n(stq, pq = .*?)```", text("docs/step.md"))
        with contextlib.chdir(support.folder()):
            exec(
                code.replace('"kitti", "val"', f'{str(root)!r}, "train"'), names := {"tfext": tfext}
            )
        self.assertGreater(min(names["stq"].result()["STQ_per_seq"]), 0.9)

    def test_the_mindspore_table(self):
        rows = re.findall(
            r"^\| `[^`]+` \| `([^`]+)` \| `([^`]+)` \|$", text("docs/migrating.md"), re.MULTILINE
        )
        self.assertLen(rows, 7)
        names = {
            "tfext": tfext,
            "ds": tfext.Flowers102Dataset("flowers", usage="train", shuffle=False),
        }
        for ours, result in rows:
            self.assertEqual(str(eval(ours, names)), result)

    def test_every_op_is_listed_with_its_arguments(self):
        def argument(each):
            return each.name + ("" if each.default is each.empty else f"={as_source(each.default)}")

        def signature(name, op):
            every = inspect.signature(op).parameters.values()
            return f"{name}({', '.join(argument(e) for e in every if e.kind != e.KEYWORD_ONLY)})"

        listed = set(re.findall(r"^\| `([a-z_0-9]+\(.*?\))` \|", text("docs/ops.md"), re.MULTILINE))
        signatures = {signature(name, op) for name, op in BUILT_IN.items()}
        self.assertEqual(
            {re.sub(r"\*|(?<=mean).*(?=\)$)", "", s) for s in listed},
            {re.sub(r"(?<=mean).*(?=\)$)", "", s) for s in signatures},
        )

    def test_synthetic_builds_stay_out_of_the_users_data_folder(self):
        built = tfds.builder("flowers102")
        self.assertTrue(built.is_prepared())
        self.assertTrue(Path(built.data_dir).is_relative_to(support.folder().parent))

    def test_the_reference_is_current(self):
        reference, _ = support.python(str(support.ROOT / "docs/api.py"))
        self.assertEqual(reference, text("docs/api.md"), "Run `make api`.")
        for name in ("### Flowers102Dataset", "### BertTokenizer", "- `shard_by(", "`start_epoch`"):
            self.assertIn(name, reference)

    def test_links(self):
        for page in PAGES:
            for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
                path = (support.ROOT / page).parent / (target or Path(page).name)
                self.assertTrue(path.exists(), (page, target))
                if anchor:
                    titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                    anchors = [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
                    self.assertIn(anchor, anchors, page)


if __name__ == "__main__":
    support.main()
