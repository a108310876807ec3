"""Writes the API reference from the docstrings and the commands' help. `make api` runs it.

    python -m docs.tools.reference [FOLDER]

It also prints a line for each public name or argument that has no description.
"""

import contextlib
import importlib
import inspect
import io
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from unittest import mock

from absl import flags

from docs.tools import docstrings, op_families
from docs.tools.docstrings import Docstring
from docs.tools.entries import Entry
from tfext.compat.chat.pipeline import ChatPipeline
from tfext.engine.op import spec_name
from tfext.engine.registry import BUILT_IN
from tfext.scripts.main import COMMANDS

MODULES = (
    "tfext",
    "tfext.ops",
    "tfext.roles",
    "tfext.samplers",
    "tfext.keras",
    "tfext.torch",
    "tfext.transformers",
    "tfext.step",
    "tfext.preprocess",
    "tfext.vision",
    "tfext.builders",
)
# These lead their pages. The other functions follow in alphabetical order, and then the classes.
_MAIN_NAMES = ("load", "pipeline", "source", "Pipeline", "register", "Op")
# Classes that a module does not export, but that one of its functions returns.
_RETURNED_CLASSES = {"tfext": [ChatPipeline]}
_NOTICE = "<!-- `make api` writes this page from the docstrings. Edit those instead. -->"
_COMMANDS_SUMMARY = "The `tfext` command. `tfext COMMAND --help` prints the same text."
# A block of code, an existing link or an item's label, all of which stay; or else a name in `...`.
_NAME_IN_PROSE = re.compile(
    r"```.*?```|\[[^]\n]*\]\([^)\n]*\)|^- `[^:\n]*`:|`(?P<name>[\w.]+)`|`[^`]+`",
    re.DOTALL | re.MULTILINE,
)


class Reference:
    """The public names of all modules, from which it makes the pages."""

    def __init__(self) -> None:
        _import_pytorch_adapters()
        self.modules = [importlib.import_module(name) for name in MODULES]
        self.public_names: dict[object, str] = {}
        self.entries: dict[str, list[Entry]] = {}  # By the name of their module.
        for module in self.modules:
            self.entries[module.__name__] = list(self._find_entries(module))
        self.links = {
            entry.name: f"{_page_name(module)}#{_anchor(_title(entry, entries))}"
            for module, entries in self.entries.items()
            for entry in entries
        }

    def pages(self) -> dict[str, str]:
        """Returns the text of each page by its file name."""
        pages = {"README.md": self._index_page(), "commands.md": _commands_page()}
        for module in self.modules:
            make_page = self._ops_page if module.__name__ == "tfext.ops" else self._module_page
            pages[_page_name(module.__name__)] = make_page(module)
        return {
            name: "\n\n".join([_NOTICE, *filter(None, paragraphs)]) + "\n"
            for name, paragraphs in pages.items()
        }

    def gaps(self) -> Iterator[str]:
        """Yields a message for each name or argument that has no description."""
        for entries in self.entries.values():
            for entry in [each for top in entries for each in (top, *top.members())]:
                # A dataclass without a docstring gets its signature for one.
                if re.fullmatch(r"(\w+\(.*)?", entry.docstring.summary):
                    yield f"{entry.name} has no docstring."
                if missing := entry.undocumented_arguments():
                    yield f"{entry.name} does not describe {', '.join(missing)}."

    def _find_entries(self, module: ModuleType) -> Iterator[Entry]:
        """Yields the module's functions and classes, unless an earlier module has them."""

        def rank(name: str) -> tuple[int, bool, str]:
            main_rank = _MAIN_NAMES.index(name) if name in _MAIN_NAMES else len(_MAIN_NAMES)
            return main_rank, name[0].isupper(), name.lower()

        shared = ", ".join(op_families.SHARED_ARGUMENTS | op_families.METHOD_ARGUMENTS).split(", ")
        for name in sorted(module.__all__, key=rank):
            value = getattr(module, name)
            is_definition = inspect.isclass(value) or inspect.isfunction(value)
            if is_definition and value not in self.public_names:
                full_name = self.public_names[value] = f"{module.__name__}.{name}"
                is_op = module.__name__ == "tfext.ops"
                written_as = spec_name(value) if value in BUILT_IN.values() else full_name
                yield Entry(written_as, value, self.public_names, shared if is_op else ())
        for kind in _RETURNED_CLASSES.get(module.__name__, ()):
            self.public_names[kind] = kind.__name__
            yield Entry(kind.__name__, kind, self.public_names)

    def _index_page(self) -> Iterator[str]:
        yield "# API reference"
        yield "These pages list every public name of tfext. Anything else is private."
        rows = [
            (f"[`{module.__name__}`]({_page_name(module.__name__)})", _summary(module))
            for module in self.modules
        ]
        yield _table(["Page", "Contents"], [*rows, ("[Commands](commands.md)", _COMMANDS_SUMMARY)])

    def _module_page(self, module: ModuleType) -> Iterator[str]:
        entries = self.entries[module.__name__]
        yield f"# {module.__name__}"
        yield _summary(module)
        if len(entries) > 1:
            yield self._table_of("Name", entries)
        for entry in entries:
            yield self._format(entry, f"## {_title(entry, entries)}", module)

    def _ops_page(self, module: ModuleType) -> Iterator[str]:
        entries = {entry.name: entry for entry in self.entries[module.__name__]}
        families = {
            family: [entries.pop(name) for name in family.op_names.split()]
            for family in op_families.FAMILIES
        }
        if unplaced := [name for name in entries if name in BUILT_IN]:
            raise ValueError(f"Add {', '.join(unplaced)} to FAMILIES in {op_families.__file__}.")

        def add_links(text: str) -> str:
            return self._add_links(text, module, lambda name: True)

        yield f"# {module.__name__}"
        yield op_families.INTRODUCTION
        yield "## All ops"
        rows = []
        for family, ops in families.items():
            rows += [(f"**[{family.title}](#{_anchor(family.title)})**", ""), *map(self._row, ops)]
        yield _table(["Op", "What it does"], rows)
        yield "## Arguments that many ops share"
        yield docstrings.format_items(op_families.SHARED_ARGUMENTS)
        yield add_links(op_families.CONVENTIONS)
        for family, ops in families.items():
            yield f"## {family.title}"
            yield add_links(family.introduction)
            yield from (self._format(op, f"### {op.name}", module) for op in ops)
        yield "## Pipelines and your own ops"
        yield add_links(op_families.OWN_OPS)
        yield add_links(docstrings.format_items(op_families.METHOD_ARGUMENTS))
        for entry in entries.values():
            yield self._format(entry, f"### {_title(entry, [])}", module)
        yield "### Types of arguments"
        yield "An argument that you annotate with one of these is checked when the op is made."
        yield docstrings.format_items(op_families.ARGUMENT_TYPES)

    def _table_of(self, kind: str, entries: Iterable[Entry]) -> str:
        return _table([kind, "What it does"], map(self._row, entries))

    def _row(self, entry: Entry) -> tuple[str, str]:
        anchor = self.links[entry.name].partition("#")[2]
        return f"[`{_title(entry, [])}`](#{anchor})", docstrings.escape(entry.docstring.summary)

    def _format(self, entry: Entry, heading: str, module: ModuleType) -> str:
        text = entry.to_markdown(heading)

        def is_other_entry(name: str) -> bool:
            return name != entry.name and f"\n- `{name}`" not in text  # Not one of its arguments.

        return self._add_links(text, module, is_other_entry)

    def _add_links(self, text: str, module: ModuleType, accept: Callable[[str], bool]) -> str:
        """Links each full name, such as `tfext.load`, and on the page of the ops each op's name."""
        page = _page_name(module.__name__)

        def link(match: re.Match[str]) -> str:
            name = match["name"]
            if name not in self.links or not accept(name):
                return match[0]
            if "." not in name and not self.links[name].startswith(page):
                return match[0]
            return f"[{match[0]}]({self.links[name].removeprefix(page)})"

        return _NAME_IN_PROSE.sub(link, text)


def _import_pytorch_adapters() -> None:
    """Imports them over stand-ins for their frameworks, which need not be installed."""
    importlib.import_module("tfext.loader.epochs")  # Its libraries must not see the stand-ins.
    frameworks = ("accelerate", "accelerate.utils", "torch", "transformers")
    stand_in = mock.MagicMock(Trainer=object, TrainerCallback=object)
    sys.modules.update(dict.fromkeys(frameworks, stand_in))
    importlib.import_module("tfext.transformers")
    for name in frameworks:
        del sys.modules[name]


def _commands_page() -> Iterator[str]:
    yield "# Commands"
    yield f"{_COMMANDS_SUMMARY} `tfext --version` prints the version."
    rows = [(f"[`{name}`](#{name})", summary) for name, summary in COMMANDS.items()]
    yield _table(["Command", "What it does"], rows)
    for name in COMMANDS:
        command = importlib.import_module(f"tfext.scripts.{name}").COMMAND
        with contextlib.redirect_stdout(io.StringIO()) as output:
            command.run(["--help"])
        usage, _, text = output.getvalue().partition("\nFlags:\n")[0].partition("\n")
        docstring = Docstring.parse(text)
        yield f"## {name}"
        yield docstrings.fence(usage.removeprefix("usage: "), "text")
        yield docstrings.to_markdown(docstring.description, "text")
        if "Example" in docstring.sections:
            yield f"**Example**\n\n{docstrings.fence(docstring.sections['Example'], 'sh')}"
        if descriptions := dict(_describe_flag(command.flags[flag]) for flag in command.flags):
            yield f"**Flags**\n\n{docstrings.format_items(descriptions)}"


def _describe_flag(flag: flags.Flag) -> tuple[str, str]:
    has_default = flag.default is not False and flag.default not in (None, "", [])
    default = f" The default is `{str(flag.default_as_str)[1:-1]}`." if has_default else ""
    text = re.sub(r"^<(.*?)>: (.*)", r"\2 One of `\1`.", " ".join(flag.help.split()))
    return f"--{flag.name}", textwrap.fill(text + default, 80, break_on_hyphens=False)


def _title(entry: Entry, neighbours: Iterable[Entry]) -> str:
    """Returns an entry's heading. A class must not get the anchor of a function of its name."""
    name = entry.name.rpartition(".")[2]
    is_taken = any(other.name == entry.name.lower() != entry.name for other in neighbours)
    return f"{name} (class)" if is_taken else name


def _anchor(title: str) -> str:
    """Returns the anchor that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def _page_name(module_name: str) -> str:
    return f"{module_name.rpartition('.')[2]}.md"


def _summary(module: ModuleType) -> str:
    return docstrings.escape(Docstring.parse(module.__doc__).summary)


def _table(titles: list[str], rows: Iterable[tuple[str, str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in [titles, ("---", "---"), *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "reference"
    reference = Reference()
    for name, text in reference.pages().items():
        (folder / name).write_text(text, encoding="utf-8")
    for gap in reference.gaps():
        print(gap)


if __name__ == "__main__":
    main()
