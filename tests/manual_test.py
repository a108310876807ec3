"""Tests that tests/manual.py notices each way in which a page can be wrong."""

from absl.testing import parameterized

from tests import manual, support


def python(code, output=None):
    block = f"```python\n{code}\n```\n\n"
    return block if output is None else f"{block}```text\n{output}\n```\n\n"


def run(text, page="docs/guide.md"):
    blocks = manual.blocks(page, text)
    for session in manual.sessions(blocks):
        with manual.samples_folder():
            manual.run_session(session, blocks)


class ManualTest(support.TestCase):
    @parameterized.parameters(
        ("a\nb", "a  \nb\n", False, True),
        ("a", "a\nb", False, False),
        ("a\n...\nd", "a\nb\nc\nd", False, True),
        ("a\n...\nd", "a\nd", False, True),
        ("a.c (", "abc (", False, False),
        ("loss 0.5", "loss 0.6", False, False),
        ("loss  0.5 ...", "loss -1,234.5e-3 and more", True, True),
        ("loss 0.5", "loss nan", True, False),
    )
    def test_matches(self, shown, printed, numbers_vary, expected):
        self.assertEqual(manual.matches(shown, printed, numbers_vary), expected)

    def test_a_wrong_output_is_reported_with_its_line_and_the_real_output(self):
        with self.assertRaisesRegex(AssertionError, r"(?s)docs/guide.md:3: .*\n3\n.*prints\n2"):
            run("# Title\n\n" + python("print(1 + 1)", "3"))

    def test_only_a_tutorials_blocks_share_names(self):
        page = python("x = 1") + python("print(x)", "1")
        run(page, "docs/tutorials/first.md")
        with self.assertRaisesRegex(AssertionError, r"(?s)guide.md:5 failed.*line 6.*NameError"):
            run(page)

    def test_a_block_sees_earlier_files_only_if_it_continues(self):
        write, read = python("open('a', 'w').close()"), python("open('a').close()")
        run(f"{write}<!-- continues -->\n{read}")
        run(python("# mine.py\nx = 1") + python("open('mine.py').close()"))
        with self.assertRaisesRegex(AssertionError, "FileNotFoundError"):
            run(write + read)

    def test_commands_run(self):
        block = "```sh\npip install nothing\ntfext \\\n  nothing  # A comment.\n```\n"
        run(f'<!-- fails -->\n{block}```text\ntfext: there is no command "nothing"...\n```\n')
        run(f"<!-- not run: it is wrong -->\n{block}")
        with self.assertRaisesRegex(AssertionError, "there is no command"):
            run(block)

    def test_the_default_tfds_folder_must_stay_empty(self):
        code = "import tensorflow_datasets as t\nt.builder('mnist').data_path.mkdir(parents=True)"
        with self.assertRaisesRegex(AssertionError, "mnist.*data_dir"):
            run(python(code))

    @parameterized.parameters(
        (python("assert True"), "in place of assert"),
        (python("def f():\n    return tfext.load(photos)"), "uses photos, tfext without"),
        (python("from tests import support"), "package `tests`"),
        (python("print(1)"), "output must follow"),
        ("```py\nx\n```\n", "write ```python"),
    )
    def test_style(self, text, message):
        (problem,) = manual.style_problems(manual.blocks("docs/guide.md", text))
        self.assertIn(message, problem)

    def test_frameworks_are_known_by_their_imports(self):
        text = python("import tfext.torch\nfrom jax import numpy\nimport keras")
        self.assertEqual(manual.blocks("docs/guide.md", text)[0].frameworks, {"jax", "torch"})


if __name__ == "__main__":
    support.main()
