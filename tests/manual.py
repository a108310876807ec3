"""Parses the manual's pages, and runs their code blocks as a reader who pastes them would.

A ```python block of a guide runs alone: in a new namespace, and in a new folder that has only what
`tfext samples` writes. So do the `tfext` and `tfds` lines of a ```sh block. A tutorial's blocks
share one namespace and one folder. A ```text block right after a block is its output, in which
`...` matches anything.

A Python block whose first line is a file's name, such as `# my_dataset.py`, is also saved under
that name for the later blocks of its page. These comments go on the line before a block:

    <!-- not run: REASON -->   The block is only compiled.
    <!-- continues -->         It runs in the folder that the block before it has left.
    <!-- fails -->             It ends in an error, whose message is the end of its output.
    <!-- numbers vary -->      Before a ```text block: its numbers match any numbers.

Another test takes a block out of a page like this:

    class RecipeTest(manual.SamplesTestCase):
        def test_the_recipe(self):
            names = manual.find_block("docs/recipes.md", "def coco_results").run()
"""

import ast
import builtins
import contextlib
import dataclasses
import functools
import io
import os
import re
import shlex
import shutil
import symtable
import sys
import textwrap
import traceback
from pathlib import Path
from unittest import mock

import tensorflow_datasets as tfds

from tests import support
from tfext.scripts import main

# Only the environment of `make test-frameworks` has these.
FRAMEWORKS = {
    *("accelerate", "albumentations", "datasets", "jax", "keras_hub", "lightning", "open_clip"),
    *("timm", "torch", "torchvision", "transformers", "ultralytics", "webdataset"),
}

_FENCED_BLOCK = re.compile(
    r"^(?P<comments>(?: *<!--[^\n]*-->\n+)*)"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
# Importing `support` keeps the command off the network. It also moves TFDS's folder, so undo that.
_TFDS_COMMAND = """
import os
data_dir = os.environ["TFDS_DATA_DIR"]
from tests import support
os.environ["TFDS_DATA_DIR"] = support.tfds.core.constants.DATA_DIR = data_dir
from tensorflow_datasets.scripts.cli.main import launch_cli
launch_cli()
"""
_NUMBER = re.compile(r"-?\d+(?:,\d{3})*\.?\d*(?:e[-+]?\d+)?")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclasses.dataclass(frozen=True)
class Block:
    """A fenced block of a page.

    Attributes:
      page: The page's path from the repository's root.
      line: The number of the line that opens the block.
      language: The word after the opening fence.
      code: The text between the fences.
      marks: The comments before the block, such as "continues", without their reasons.
      output: The ```text block right after it, if there is one.
    """

    page: str
    line: int
    language: str
    code: str
    marks: frozenset[str] = frozenset()
    output: "Block | None" = None

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        """The `tfext` and `tfds` lines of a shell block, each as a list of words."""
        lines = self.code.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        ours = [line for line in lines if line.startswith(("tfext ", "tfds "))]
        return [shlex.split(line, comments=True) for line in ours]

    @property
    def is_runnable(self):
        return "not run" not in self.marks and (self.language == "python" or bool(self.commands))

    @property
    def frameworks(self):
        """The packages among `FRAMEWORKS` that the block imports, or reaches through tfext."""
        if self.language != "python":
            return set()
        pattern = r"(?:^ *(?:import|from) (?!tfext)|\btfext\.(?=torch|transformers))(\w+)"
        return FRAMEWORKS.intersection(re.findall(pattern, self.code, re.MULTILINE))

    def replace(self, old, new):
        """Returns the block with a part of its code replaced, such as a path by real data's."""
        assert old in self.code, f"{self}: the block has no {old!r}."
        return dataclasses.replace(self, code=self.code.replace(old, new), output=None)

    def up_to(self, part):
        """Returns the start of the block, such as its definitions without their use."""
        assert part in self.code, f"{self}: the block has no {part!r}."
        return dataclasses.replace(self, code=self.code.partition(part)[0], output=None)

    def run(self, names=None):
        """Runs the block in the current folder, checks its output, and returns its globals."""
        names = {} if names is None else names
        names.setdefault("__name__", "__main__")
        has_failed = False
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                self._execute(names)
            except (Exception, SystemExit) as error:
                if "fails" not in self.marks:
                    report = f"{traceback.format_exc()}\nBefore that it printed:\n"
                    raise AssertionError(f"{self} failed:\n{report}{printed.getvalue()}") from None
                has_failed = True
                if not isinstance(error, SystemExit):
                    print(f"{type(error).__name__}: {error}")
                elif isinstance(error.code, str):
                    print(error.code)
        assert has_failed or "fails" not in self.marks, f"{self} should fail, but does not."
        self._check_output(_tidy(printed.getvalue()))
        return names

    def _execute(self, names):
        if self.language == "python":
            # AutoGraph reads a function's source from its file. The lines are those of the page.
            script = support.folder() / f"{Path(self.page).stem}_md.py"
            script.write_text("\n" * self.line + self.code, encoding="utf-8")
            exec(compile(script.read_bytes(), script, "exec"), names)
        for program, *arguments in self.commands:
            if program == "tfds":
                output, _ = support.python("-c", _TFDS_COMMAND, *arguments)
                print(output, end="")
            else:
                with mock.patch.object(sys, "argv", [program, *arguments]):
                    main.main()

    def _check_output(self, printed):
        if self.output and not matches(
            self.output.code, printed, "numbers vary" in self.output.marks
        ):
            raise AssertionError(
                f"{self}: the page shows\n{self.output.code}\nbut it prints\n{printed}"
            )


def matches(shown, printed, numbers_vary=False):
    """Returns whether the output that a page shows stands for what was printed."""
    shown, printed = _tidy(shown), _tidy(printed)
    parts = re.split(r"\n?\.\.\.\n?", shown)
    if numbers_vary:  # The padding of a column varies with its numbers.
        printed, *parts = (_NUMBER.sub("#", text).replace(" ", "") for text in (printed, *parts))
    return re.fullmatch(".*?".join(map(re.escape, parts)), printed, re.DOTALL) is not None


def _tidy(output):
    """Removes what a reader cannot see: colour codes, and white space at the ends of lines."""
    lines = _TERMINAL_COLOUR.sub("", output).splitlines()
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def pages():
    """Returns the paths of the README, the guides and the tutorials."""
    paths = (path.relative_to(support.ROOT) for path in support.ROOT.glob("docs/**/*.md"))
    return ["README.md", *sorted(str(path) for path in paths if "reference" not in path.parts)]


def read(page):
    return (support.ROOT / page).read_text(encoding="utf-8")


def blocks(page, text=None):
    """Returns a page's fenced blocks, each with its output. `text` stands in for the file's."""
    text = read(page) if text is None else text
    found = []
    previous_end = 0
    for match in _FENCED_BLOCK.finditer(text):
        marks = re.findall(r"<!-- *(.*?)(?::.*)? *-->", match["comments"])
        line = text.count("\n", 0, match.start("indent")) + 1
        block = Block(
            page, line, match["language"], textwrap.dedent(match["code"]), frozenset(marks)
        )
        follows_a_block = bool(found) and not text[previous_end : match.start()].strip()
        if block.language == "text" and follows_a_block:
            found[-1] = dataclasses.replace(found[-1], output=block)
        else:
            found.append(block)
        previous_end = match.end()
    return found


def find_block(page, part):
    """Returns the one block of a page whose code contains `part`."""
    found = [block for block in blocks(page) if part in block.code]
    assert len(found) == 1, f"{page} has {len(found)} blocks with {part!r}."
    return found[0]


def sessions(page_blocks):
    """Groups the blocks that can run into lists, each of which runs in one folder."""
    groups = []
    for block in page_blocks:
        if not block.is_runnable:
            continue
        if not groups or not (is_tutorial(block.page) or "continues" in block.marks):
            groups.append([])
        groups[-1].append(block)
    return groups


def run_session(session, page_blocks=()):
    """Runs blocks in order, within a `samples_folder`, and returns the last one's globals.

    `page_blocks` are all the blocks of the page, of which earlier ones may be files to save.
    """
    names = {}
    for block in session:
        for earlier in page_blocks:
            file_name = re.match(r"# (\w+\.py)\b", earlier.code)
            if file_name and earlier.line <= block.line:
                Path(file_name[1]).write_text(earlier.code, encoding="utf-8")
        names = block.run(names if is_tutorial(block.page) else {})
        written = os.listdir(tfds.core.constants.DATA_DIR)
        assert not written, f"{block} wrote {written} to the reader's TFDS folder. Give data_dir."
    return names


def run_tutorial(page):
    """Runs a whole tutorial within a `samples_folder`, and returns its globals."""
    page_blocks = blocks(page)
    (session,) = sessions(page_blocks)
    return run_session(session, page_blocks)


def is_tutorial(page):
    return "tutorials" in Path(page).parts


def style_problems(page_blocks):
    """Yields a message for each block that a reader could not paste, or could not learn from."""
    defined = set()
    for block in page_blocks:
        if block.language in ("py", "python3", "bash", "shell", "console"):
            yield f"{block}: write ```python or ```sh, so that the block is tested."
        if block.language != "python":
            continue
        source = "\n" * block.line + block.code
        nodes = list(ast.walk(ast.parse(source, block.page)))
        if any(isinstance(node, ast.Assert) for node in nodes):
            yield f"{block}: print the result and show it in a ```text block, in place of assert."
        if re.search(r"(?m)^ *(import|from) tests\b", block.code):
            yield f"{block}: a reader does not have the package `tests`."
        if block.is_runnable and not block.output and re.search(r"(?m)^print\(", block.code):
            yield f"{block}: it prints, so a ```text block with its output must follow it."

        if not is_tutorial(block.page):
            defined.clear()
        table = symtable.symtable(source, block.page, "exec")
        defined |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
        if hidden := _globals_read(table) - defined - set(dir(builtins)):
            yield f"{block}: it uses {', '.join(sorted(hidden))} without importing or defining it."


def _globals_read(table):
    """Returns the global names that a scope reads, or any scope within it."""
    symbols = table.get_symbols()
    own = {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_globals_read, table.get_children()))


@functools.cache
def _written_samples():
    root = support.folder() / "samples"
    _, error = support.run_command("samples", f"--output_dir={root}")
    assert error is None, error
    return root


@contextlib.contextmanager
def samples_folder():
    """Changes to a new folder that has `samples/`, and yields its path.

    Within the context, TFDS's default folder is a new, empty one. Afterwards, registered ops and
    changes to the environment are forgotten.
    """
    folder, data_dir = support.folder(), str(support.folder())
    shutil.copytree(_written_samples(), folder / "samples")
    with (
        contextlib.chdir(folder),
        support.own_registry(),
        mock.patch.dict(os.environ, TFDS_DATA_DIR=data_dir),
        mock.patch.object(tfds.core.constants, "DATA_DIR", data_dir),
        mock.patch.object(sys, "path", [str(folder), *sys.path]),
    ):
        yield folder
    shutil.rmtree(folder)


class SamplesTestCase(support.TestCase):
    """Runs each test in a new folder that has `samples/`."""

    def setUp(self):
        super().setUp()
        self.enter_context(samples_folder())
