"""Splits a Google-style docstring into its sections, and turns its text into Markdown."""

import dataclasses
import inspect
import itertools
import re
import textwrap

# A line such as "Args:", and the blank or indented lines after it.
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Example)s?:\n((?:[ ].*\n?|\n)*)", re.MULTILINE
)
# The start of an item, such as "seed: ", "**kwargs: " or "mean, std: ".
_ITEM = re.compile(r"^([*\w.]+(?:, [*\w.]+)*):\s", re.MULTILINE)
# The markup that a docstring may have: a span of code, or bold words.
_MARKUP = re.compile(r"(`[^`]+`|(?<!\S)\*\*\w[^*\n]*\S\*\*)")
_DOCTEST_MARKS = re.compile(r" *# doctest:.*|<BLANKLINE>")


@dataclasses.dataclass(frozen=True)
class Docstring:
    """A docstring, in parts.

    Attributes:
      description: The text before the first section.
      sections: The text of each section by its title, such as "Args".
      details: The text after or between the sections.
    """

    description: str
    sections: dict[str, str]
    details: str

    @classmethod
    def parse(cls, docstring: str | None) -> "Docstring":
        text = inspect.cleandoc(docstring or "")
        sections = {title: textwrap.dedent(body).strip() for title, body in _SECTION.findall(text)}
        description, *details = [part.strip("\n") for part in _SECTION.split(text)[::3]]
        return cls(description, sections, "\n\n".join(filter(None, details)))

    @property
    def summary(self) -> str:
        """The first paragraph, on one line."""
        return " ".join(self.description.partition("\n\n")[0].split())

    def items(self, title: str) -> dict[str, str]:
        """Returns the text of each item in a section. A key may be several names, as "on, off"."""
        return _split_items(self.sections.get(title, ""))


def to_markdown(text: str, language: str = "python") -> str:
    """Fences the doctests and the indented code of a text, and escapes the rest."""
    blocks = []
    for kind, paragraphs in itertools.groupby(text.split("\n\n"), _classify):
        block = "\n\n".join(paragraphs)
        if kind == "doctest":
            blocks.append(fence(_DOCTEST_MARKS.sub("", block), "pycon"))
        elif kind == "code":
            blocks.append(fence(block, language))
        else:
            blocks.append(escape(block))
    return "\n\n".join(blocks)


def section_to_markdown(text: str) -> str:
    """Converts a section that may end in items, as "Returns:" does for the keys of a dict."""
    start = _ITEM.search(text)
    if start is None:
        return to_markdown(text)
    items = _split_items(text[start.start() :])
    return f"{to_markdown(text[: start.start()].strip())}\n\n{format_items(items)}".strip()


def format_items(items: dict[str, str]) -> str:
    """Returns a list with a bullet for each name, or group of names, and its description."""
    bullets = []
    for names, text in items.items():
        label = ", ".join(f"`{name}`" for name in names.split(", "))
        bullets.append(f"- {label}: {textwrap.indent(to_markdown(text), '  ').lstrip()}")
    return "\n".join(bullets)


def fence(code: str, language: str) -> str:
    code = textwrap.dedent(code).strip("\n")
    return f"```{language}\n{code}\n```"


def escape(prose: str) -> str:
    """Keeps text such as <pad> or *.jpg from being read as markup."""
    parts = _MARKUP.split(prose)
    parts[::2] = [re.sub(r"[<*~$]", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def _split_items(text: str) -> dict[str, str]:
    _, *parts = _ITEM.split(text)
    return {names: inspect.cleandoc(item) for names, item in zip(parts[::2], parts[1::2])}


def _classify(paragraph: str) -> str:
    if paragraph.lstrip().startswith(">>>"):
        return "doctest"
    return "code" if paragraph.startswith("    ") else "prose"
