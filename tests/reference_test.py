"""The reference is current and complete, the docstrings' examples run, and all links work."""

import ast
import doctest
import functools
import importlib
import io
import re

from absl.testing import parameterized

import tfext
import tfext.ops
from docs.tools import docstrings
from tests import manual, support
from tfext.engine.registry import BUILT_IN

PAGES = support.ROOT / "docs/reference"
# Classes of other libraries, and ordinary words, that are also the names of private classes.
NOT_OURS = ("Dataset", "Example")


@functools.cache
def definitions():
    """Returns each module, class and function of the package, with the path of its file."""
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    paths = [*support.ROOT.glob("tfext/**/*.py"), *support.ROOT.glob("builders/**/*.py")]
    return [
        (path.relative_to(support.ROOT), node)
        for path in sorted(paths)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, kinds)
    ]


def doctests():
    """Returns the docstrings that have examples, each with the frameworks that those import."""
    found = []
    for path, node in definitions():
        text = ast.get_docstring(node) or ""
        if ">>> " in text:
            code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
            needs = manual.Block(str(path), 0, "python", code).frameworks
            found.append((f"{path}:{getattr(node, 'name', '')}", text, needs))
    return found


def read_pages(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}


def without_code(markdown):
    return re.sub(r"(?s)```.*?```", "", markdown)


def anchors(markdown):
    """Returns the anchors that GitHub gives the headings."""
    titles = re.findall(r"(?m)^#+ (.*)", without_code(markdown).lower())
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@functools.cache
def anchors_in(path):
    return anchors(path.read_text(encoding="utf-8"))


@support.slow
class GeneratedTest(support.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = support.folder()
        cls.gaps, _ = support.python("-m", "docs.tools.reference", str(folder))
        cls.pages = read_pages(folder)

    def test_the_pages_are_current(self):
        committed = read_pages(PAGES)
        self.assertCountEqual(committed, self.pages, "Run `make api`.")
        for name, text in self.pages.items():
            self.assertEqual(committed[name], text, "Run `make api`.")

    def test_every_name_and_argument_is_described(self):
        self.assertEqual(self.gaps, "")


class PagesTest(support.TestCase):
    def test_every_public_name_is_on_a_page(self):
        text = "".join(read_pages(PAGES).values())
        for page in ("tfext", "ops", "roles", "samplers", "step", "preprocess", "vision"):
            module = tfext if page == "tfext" else importlib.import_module(f"tfext.{page}")
            for name in module.__all__:
                self.assertRegex(text, rf"(?m)^(#+ (tfext\.)?|Class: \W*tfext\.ops\.|- `){name}\b")
        for member in ("### Source.shard_by", "- `start_epoch`"):
            self.assertIn(member, text)

    def test_every_op_is_in_the_table_and_has_an_entry(self):
        text = read_pages(PAGES)["ops.md"]
        rows = re.findall(r"(?m)^\| \[`(\w+)`\]\(#\1\) \| \S", text)
        entries = re.findall(r"(?m)^### (\w+)\n\n```python\n\1\(", text)
        self.assertCountEqual(rows, list(BUILT_IN))
        self.assertCountEqual(entries, list(BUILT_IN))

    def test_no_private_class_is_named(self):
        pages = read_pages(PAGES)
        public = re.findall(r"(?m)^(?:#+ |Class: \W*tfext\.ops\.)(\w+)", "".join(pages.values()))
        ours = {node.name for _, node in definitions() if isinstance(node, ast.ClassDef)}
        private = ours.difference(public, NOT_OURS)
        for page, text in pages.items():
            in_code = re.findall(r"`(\w+)[.(`]", text)
            camel_case = re.findall(r"(?<![\w.])_?(?:[A-Z][a-z]+){2,}\b", text)
            self.assertEmpty(private.intersection([*in_code, *camel_case]), page)

    def test_no_two_headings_of_a_page_share_an_anchor(self):
        for page, text in read_pages(PAGES).items():
            self.assertCountEqual(anchors(text), set(anchors(text)), page)


class LinksTest(support.TestCase):
    def test_links_work_on_github(self):
        others = [*PAGES.glob("*.md"), "CHANGELOG.md", "benchmarks/README.md"]
        broken = []
        for page in (support.ROOT / name for name in [*manual.pages(), *others]):
            text = without_code(page.read_text(encoding="utf-8"))
            for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
                path = page.parent / (target or page.name)
                if not path.exists() or (anchor and anchor not in anchors_in(path)):
                    broken.append(f"{page.relative_to(support.ROOT)}: {target}#{anchor}")
        self.assertEmpty(broken, "\n".join(broken))


class OpsGuideTest(support.TestCase):
    def test_the_specs_in_its_tables_are_valid(self):
        cells = re.findall(r"(?m)^\| \w.* \| (`.*`) \|$", manual.read("docs/ops.md"))
        specs = re.findall(r"`(.*?)`", " ".join(cells).replace(r"\|", "|"))
        self.assertGreater(len(specs), 20)
        for spec in set(specs) - {"normalize(mean, std)"}:
            self.assertNotEmpty(tfext.pipeline(spec).steps)


class DocstringsTest(support.TestCase):
    def test_sections_and_items(self):
        docstring = docstrings.Docstring.parse(
            """Reads.

            Args:
              low, high: A range of these
                types: int or float.
              **more: Others.
            """
        )
        self.assertEqual(docstring.description, "Reads.")
        self.assertEqual(
            docstring.items("Args"),
            {"low, high": "A range of these\ntypes: int or float.", "**more": "Others."},
        )

    def test_code_is_fenced_and_text_is_escaped(self):
        text = "**B.** A <pad> in `a/*.jpg`.\n\n    x = 2 * 3\n\n>>> x  # doctest: +SKIP\n6"
        self.assertEqual(
            docstrings.to_markdown(text),
            "**B.** A \\<pad> in `a/*.jpg`.\n\n"
            "```python\nx = 2 * 3\n```\n\n```pycon\n>>> x\n6\n```",
        )


class ExamplesTest(support.TestCase):
    def run_doctest(self, name, text):
        test = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, name, name, 0)
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        report = io.StringIO()
        # Many examples read no file, and need no copy of the sample data.
        reads_samples = "samples" in text
        with manual.samples_folder() if reads_samples else support.own_registry():
            results = runner.run(test, out=report.write)
        self.assertEqual(results.failed, 0, report.getvalue())

    @parameterized.named_parameters((n, n, text) for n, text, needs in doctests() if not needs)
    @support.slow
    def test_example(self, name, text):
        self.run_doctest(name, text)

    @support.needs_frameworks("albumentations", "torch", "transformers")
    def test_examples_with_frameworks(self):
        for name, text, needs in doctests():
            if needs:
                with self.subTest(name):
                    self.run_doctest(name, text)


class ChangelogTest(support.TestCase):
    def test_the_releases_are_newest_first_from_this_version(self):
        changelog = (support.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
        versions = re.findall(r"(?m)^## (.*)", changelog)
        self.assertEqual(versions[0], tfext.__version__)
        numbers = [tuple(map(int, version.split("."))) for version in versions]
        self.assertEqual(numbers, sorted(set(numbers), reverse=True))


if __name__ == "__main__":
    support.main()
