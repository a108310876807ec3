"""Describes one public function or class: its signature, text, arguments, examples and members."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping

from docs.tools import docstrings
from docs.tools.docstrings import Docstring
from tfext.engine.op import as_source

_LINE_LENGTH = 76  # About what a page shows of a line of code.
_OPERATORS = ("__call__", "__getitem__", "__len__")
# The classes of these packages have many members that only tfext uses. These are for users.
_ENGINE_PACKAGES = ("tfext.common", "tfext.engine", "tfext.kernels", "tfext.ops")
_ENGINE_MEMBERS = {
    "BatchOp": ["apply_to_batch"],
    "BertTokenize": ["cls_token", "vocab_size"],
    "ColourOp": ["table"],
    "Context": ["draw_seed", "require", "roles_in"],
    "GeometricOp": ["move"],
    "HfTokenize": ["vocab_size"],
    "ImageOp": ["transform"],
    "JoiningOp": ["join", "with_all_objects"],
    "Op": ["apply", "check", "read", "reads", "writes"],
    "Pipeline": ["__call__", "explain"],
    "Role": ["size", "check", "prepare", "move", "settle"],
    "Tokenize": ["vocab_size"],
    "View": ["crop", "pad", "resize", "flip", "transpose", "points"],
}
# Members of the other classes that only tfext, Keras or TFDS calls.
_HIDDEN_MEMBERS = (
    "call",
    "compute_output_shape",
    "compute_output_spec",
    "download_and_prepare",
    "from_config",
    "get_config",
    "is_input",
    "make_slot_table",
    "paths",
)
# Users do not make the first four, and the last has the arguments of its base in transformers.
_WITHOUT_SIGNATURE = ("ChatPipeline", "Context", "Pipeline", "View", "Trainer")


@dataclasses.dataclass(frozen=True)
class Entry:
    """A function, class, method or property in the reference.

    Attributes:
      name: How a user writes it, such as "tfext.load", "Source.filter" or an op's name in specs.
      value: The object itself.
      public_names: The full name of every public class and function.
      shared_arguments: The arguments that its page describes once for all entries.
    """

    name: str
    value: Callable[..., object] | property
    public_names: Mapping[object, str]
    shared_arguments: Collection[str] = ()

    @property
    def docstring(self) -> Docstring:
        return Docstring.parse(self.value.__doc__)

    def to_markdown(self, heading: str) -> str:
        """Returns the entry under a heading such as "## load", with its members a level below."""
        level = heading.partition(" ")[0]
        members = [member.to_markdown(f"{level}# {member.title}") for member in self.members()]
        return "\n\n".join(filter(None, [heading, *self._paragraphs(), *members]))

    @property
    def title(self) -> str:
        return self.name.replace("__", r"\_\_")

    def undocumented_arguments(self) -> list[str]:
        """Returns the arguments that have no description."""
        described = {name for names in self._arguments() for name in _split(names)}
        described.update(self.shared_arguments)
        missing = [name for name in self._parameters() if name not in described]
        if self.value in self.public_names:
            return missing
        # The short docstring of a method may explain its arguments in its sentences.
        return [name for name in missing if f"`{name}`" not in (self.value.__doc__ or "")]

    def members(self) -> Iterator["Entry"]:
        """Yields the documented methods and properties that no public base class has."""
        if not inspect.isclass(self.value):
            return
        # A class may explain an argument once for all of its methods.
        shared = [*self.shared_arguments, *re.findall(r"`(\w+)`", self.docstring.description)]
        for name in self._member_names(self.value):
            member = getattr(self.value, name)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            if is_method or isinstance(member, property):
                yield Entry(f"{self.value.__name__}.{name}", member, self.public_names, shared)

    def _paragraphs(self) -> Iterator[str]:
        docstring = self.docstring
        yield self._signature()
        yield self._class_line()
        yield docstrings.to_markdown(docstring.description)
        if example := docstring.sections.get("Example"):
            text = example if ">>>" in example else textwrap.indent(example, "    ")
            yield f"**Example**\n\n{docstrings.to_markdown(text)}"
        for title, items in [("Arguments", self._arguments()), ("Attributes", self._attributes())]:
            if items:
                yield f"**{title}**\n\n{docstrings.format_items(items)}"
        for title in ("Returns", "Yields", "Raises"):
            if title in docstring.sections:
                yield f"**{title}**\n\n{docstrings.section_to_markdown(docstring.sections[title])}"
        yield docstrings.to_markdown(docstring.details)

    def _signature(self) -> str:
        """Returns the call without its types, which print differently in each version of Python."""
        if not self._has_signature():
            return ""
        parameters = [_simplify(parameter) for parameter in self._parameters().values()]
        call = f"{self.name}{inspect.Signature(parameters)}"
        if len(call) > _LINE_LENGTH:
            lines = textwrap.wrap(
                call[len(self.name) + 1 : -1],
                _LINE_LENGTH,
                initial_indent="    ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            call = "\n".join([f"{self.name}(", *lines, ")"])
        return docstrings.fence(call.replace("\N{NO-BREAK SPACE}", " "), "python")

    def _class_line(self) -> str:
        """Names an op's class, or another class's public base."""
        if not inspect.isclass(self.value):
            return ""
        if self.name != self.public_names[self.value]:
            return f"Class: `{self.public_names[self.value]}`"
        bases = [base for base in self.value.__mro__[1:] if base in self.public_names]
        return f"Base class: `{self.public_names[bases[0]]}`" if bases else ""

    def _has_signature(self) -> bool:
        if not inspect.isclass(self.value):
            return not isinstance(self.value, property)
        has_arguments_of_tfds = "tensorflow" in getattr(self.value.__init__, "__module__", "")
        return not has_arguments_of_tfds and self.value.__name__ not in _WITHOUT_SIGNATURE

    def _parameters(self) -> dict[str, inspect.Parameter]:
        if isinstance(self.value, property) or not self._has_signature():
            return {}
        parameters = inspect.signature(self.value).parameters
        return {name: parameter for name, parameter in parameters.items() if name != "self"}

    def _arguments(self) -> dict[str, str]:
        """Returns the arguments' descriptions in their order. A class inherits those it lacks."""
        order = list(self._parameters())
        arguments = self.docstring.items("Args")
        for owner in self.value.__mro__ if inspect.isclass(self.value) else ():
            docstring = Docstring.parse(owner.__doc__)
            wanted = set(order).difference(*map(_split, arguments))
            if owner is not self.value:
                wanted -= set(self.shared_arguments)
            for names, text in (docstring.items("Attributes") | docstring.items("Args")).items():
                if wanted.issuperset(_split(names)):
                    arguments[names] = text

        def position(names: str) -> int:
            first = _split(names)[0]
            return order.index(first) if first in order else len(order)

        return {names: arguments[names] for names in sorted(arguments, key=position)}

    def _attributes(self) -> dict[str, str]:
        """Returns the descriptions of the attributes that are not just its arguments."""
        arguments = self._arguments()
        attributes = self.docstring.items("Attributes")
        return {names: text for names, text in attributes.items() if arguments.get(names) != text}

    def _member_names(self, kind: type) -> list[str]:
        if kind.__module__.startswith(_ENGINE_PACKAGES):
            return _ENGINE_MEMBERS.get(kind.__name__, [])
        public_bases = [base for base in kind.__mro__[1:] if base in self.public_names]
        hidden = set(_HIDDEN_MEMBERS).union(*map(dir, public_bases))
        names = [
            name
            for owner in reversed(kind.__mro__)
            for name, member in vars(owner).items()
            if owner.__module__.startswith("tfext") and member.__doc__ and name not in hidden
        ]
        return [name for name in dict.fromkeys(names) if name[0] != "_" or name in _OPERATORS]


class _Default(str):
    """The text of a default value, which a signature prints without quotes."""

    def __repr__(self) -> str:
        return self.replace(" ", "\N{NO-BREAK SPACE}")  # So that no line ends within it.


def _simplify(parameter: inspect.Parameter) -> inspect.Parameter:
    """Removes a parameter's type, and a default that is no literal."""
    default = parameter.default
    if default is not parameter.empty:
        is_literal = isinstance(default, bool | int | float | str | tuple | None)
        default = _Default(as_source(default) if is_literal else "...")
    return parameter.replace(annotation=parameter.empty, default=default)


def _split(names: str) -> list[str]:
    return [name.lstrip("*") for name in names.split(", ")]
