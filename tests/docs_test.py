"""The manual's examples run, and its tables agree with the code."""

import contextlib
import dataclasses
import re
import shutil
from unittest import mock

import support
from absl.testing import parameterized

import tfext
from tfext import _synthetic
from tfext.data.opening import open_source
from tfext.ops.base import REGISTRY, as_source

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in support.ROOT.glob("docs/*.md"))]


def text(page):
    return (support.ROOT / page).read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"```python\n(.*?)```", text(page), re.DOTALL)


class DocsTest(support.TestCase):
    @classmethod
    def setUpClass(cls):
        """The files that the examples name."""
        super().setUpClass()
        cls.home = home = support.folder()
        _synthetic.write_flowers(home / "flowers")
        _synthetic.write_step(home / "kitti", {"train": ["0000"], "val": ["0002"]})
        shutil.copytree(home / "flowers/jpg", home / "photos/flower")
        for path in list(home.glob("photos/*/*")):
            path.with_suffix(".txt").write_text("a red flower")
        shutil.copy(support.vocabulary("red"), home / "vocab.txt")
        shutil.copytree(support.numbered_files(5, 5), home / "records")
        for name, folder in {"flowers102": "flowers", "kitti_step": "kitti"}.items():
            open_source(name, manual_dir=home / folder)

    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.home))

    @parameterized.parameters(filter(examples, PAGES))
    def test_examples(self, page):
        """They assert what they show."""
        names = {"__name__": page}
        with mock.patch.dict(REGISTRY):
            for example in examples(page):
                exec(compile(example, page, "exec"), names)
        self.assertIn("tfext", names)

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
        def argument(field):
            return (
                field.name
                if field.default is dataclasses.MISSING
                else f"{field.name}={as_source(field.default)}"
            )

        def signature(name, op):
            fields = [field for field in dataclasses.fields(op) if not field.kw_only]
            return f"{name}({', '.join(map(argument, fields))})"

        listed = set(re.findall(r"^\| `([a-z_]+\(.*?\))` \|", text("docs/ops.md"), re.MULTILINE))
        signatures = {
            signature(name, op)
            for name, op in REGISTRY.items()
            if op.__module__.startswith("tfext.")
        }
        self.assertEqual(
            {re.sub(r"\*|(?<=mean).*(?=\)$)", "", s) for s in listed},
            {re.sub(r"(?<=mean).*(?=\)$)", "", s) for s in signatures},
        )

    def test_links(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!http)([^)#]+\.md)", text(page)):
                self.assertTrue(((support.ROOT / page).parent / target).exists(), (page, target))


if __name__ == "__main__":
    support.main()
