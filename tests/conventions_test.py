"""Every test file runs under absltest alone, as `python -m tests.x_test`, and so under Bazel."""

import ast

from tests import support

TESTS = support.ROOT / "tests"
LAST_LINES = 'if __name__ == "__main__":\n    support.main()\n'


def imported_packages(path):
    """Returns the top-level packages that a file imports, at any depth of its code."""
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}


class ConventionsTest(support.TestCase):
    def test_each_test_file_ends_in_main(self):
        paths = list(TESTS.rglob("*_test.py"))
        self.assertNotEmpty(paths)
        for path in paths:
            self.assertTrue(path.read_text(encoding="utf-8").endswith(LAST_LINES), path)

    def test_only_conftest_imports_pytest(self):
        for path in TESTS.rglob("*.py"):
            if path.name != "conftest.py":
                self.assertNoCommonElements(imported_packages(path), {"pytest", "_pytest"}, path)


if __name__ == "__main__":
    support.main()
