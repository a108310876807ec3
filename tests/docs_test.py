"""Every sample in the manual runs as pasted, and prints what its page shows.

tests/manual.py has the conventions. To check one page: pytest tests/docs_test.py -k sources
"""

import re

from absl.testing import parameterized

from tests import manual, support

# A tutorial takes long. If this file has its path, it runs there alone, with further checks.
TUTORIALS_TEST = support.ROOT / "tests/tutorials_test.py"


def sessions_of(page, with_frameworks):
    """Returns either the page's sessions that import a framework, or the others."""
    if manual.is_tutorial(page) and TUTORIALS_TEST.exists() and page in TUTORIALS_TEST.read_text():
        return []
    return [
        session
        for session in manual.sessions(manual.blocks(page))
        if any(block.frameworks for block in session) == with_frameworks
    ]


def named(pages):
    """Makes a test for each page, whose name ends in the page's stem."""
    names = (page.removeprefix("docs/").removesuffix(".md").replace("/", "_") for page in pages)
    return parameterized.named_parameters(zip(names, pages))


class PageTestCase(support.TestCase):
    def check_page(self, page, with_frameworks):
        """Runs all the sessions, so that one failure reports every block that is wrong."""
        blocks = manual.blocks(page)
        problems = list(manual.style_problems(blocks))
        for session in sessions_of(page, with_frameworks):
            try:
                with manual.samples_folder():
                    manual.run_session(session, blocks)
            except AssertionError as error:
                problems.append(str(error))
        if problems:
            self.fail("\n\n".join(["", *problems]))


@support.slow
class PagesTest(PageTestCase):
    @named(manual.pages())
    def test_page(self, page):
        self.check_page(page, with_frameworks=False)


@support.needs_frameworks("albumentations", "jax", "torch", "transformers")
class FrameworkPagesTest(PageTestCase):
    @named([page for page in manual.pages() if sessions_of(page, with_frameworks=True)])
    def test_page(self, page):
        self.check_page(page, with_frameworks=True)


class ReadmeTest(support.TestCase):
    def test_its_speeds_are_those_of_the_benchmarks_page(self):
        def speeds(page):
            """Returns the first word of each row's peer, first epoch and later epochs."""
            row = r"(?m)^\|[^|]+\| (\S+)[^|]*\| ([\d.]+x)[^|]*\| (\S+)[^|]*\|$"
            return re.findall(row, manual.read(page))

        ours, measured = speeds("README.md"), speeds("docs/benchmarks.md")
        self.assertNotEmpty(ours)
        self.assertContainsSubset(ours, measured)

    @support.slow
    def test_its_model_learns_the_sample_photos(self):
        with manual.samples_folder():
            names = manual.find_block("README.md", "model.fit(").run()
        self.assertGreater(names["history"].history["accuracy"][-1], 0.8)

    def test_it_lists_every_page(self):
        for page in manual.pages()[1:]:
            self.assertIn(f"]({page})", manual.read("README.md"))


if __name__ == "__main__":
    support.main()
