"""Runs a command: parses its flags, starts TensorFlow quietly, and reports a mistake in one line.

Set TFEXT_TRACEBACK=1 to get a full traceback instead.
"""

import dataclasses
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

from absl.flags import Error as FlagError
from absl.flags import FlagValues, ValidationError

from tfext.inspection.problems import one_line

_MainFunction = Callable[..., None]

_HELP_FLAGS = {"-h", "--help", "--helpfull"}
_EXIT_INTERRUPTED = 130  # What a shell reports after Ctrl-C.
# A signed URL has its secret in the query.
_URL_WITH_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")
# A line "Example:", and the blank or indented lines after it.
_EXAMPLE = re.compile(r"^Example:\n((?:[ \t].*\n?|\n)*)", re.MULTILINE)


@dataclasses.dataclass
class Command:
    """One subcommand of `tfext`.

    Attributes:
      name: Its name on the command line.
      description: The text for --help. An example is indented, after a line "Example:".
      operands: What it takes besides flags: "" for nothing, a word such as "DATASET" for exactly
        one argument, or one such as "PATH..." for one or more.
      flags: Where to define its flags. Each command has its own, so that names can repeat.
    """

    name: str
    description: str | None
    operands: str = ""
    flags: FlagValues = dataclasses.field(default_factory=FlagValues)
    _main: _MainFunction = dataclasses.field(init=False, repr=False)

    def main(self, function: _MainFunction) -> _MainFunction:
        """A decorator for the function that takes the operands and does the work."""
        self._main = function
        return function

    def run(self, arguments: Sequence[str] | None = None) -> None:
        """Runs the command with these arguments, or by default with the process's."""
        if arguments is None:
            arguments = sys.argv[1:]
        if _HELP_FLAGS.intersection(arguments):
            self._print_help()
            return
        operands = self._parse(arguments)
        _start_tensorflow()
        warnings.formatwarning = self._format_warning
        self._run_main(operands)

    def _print_help(self) -> None:
        required = [f"--{name}={name.upper()}" for name in self._required_flags()]
        usage = filter(None, ["usage: tfext", self.name, self.operands, *required, "[flags]"])
        description = self.description or ""
        print(*usage)
        print(f"\n{_EXAMPLE.sub('', description).strip()}\n")
        for example in _EXAMPLE.findall(description):
            commands = textwrap.dedent(example).strip()
            print(f"Example:\n{textwrap.indent(commands, '  ')}\n")
        flag_help = self.flags.module_help(self._main.__module__) or self.flags.main_module_help()
        lines = flag_help.splitlines()[2:]  # absl starts with a blank line and the module.
        if lines:
            print("Flags:", *lines, sep="\n")

    def _required_flags(self) -> list[str]:
        """Returns the flags whose defaults absl would refuse. It keeps no other mark of them."""
        self.flags.unparse_flags()
        required = []
        for name in self.flags:
            try:
                for validator in self.flags[name].validators:
                    validator.verify(self.flags)
            except ValidationError:
                required.append(name)
        return required

    def _parse(self, arguments: Sequence[str]) -> list[str]:
        """Sets the flags, and returns the operands."""
        self.flags.unparse_flags()
        try:
            operands = self.flags([self.name, *arguments])[1:]
        except FlagError as error:
            self._fail(f"{one_line(error)} (see --help)")
        if not self._accepts_count(len(operands)):
            self._fail(
                f"expected {self.operands or 'only flags'}, not {' '.join(operands) or 'nothing'}."
            )
        return operands

    def _accepts_count(self, num_operands: int) -> bool:
        if not self.operands:
            return num_operands == 0
        if self.operands.endswith("..."):
            return num_operands >= 1
        return num_operands == 1

    def _run_main(self, operands: list[str]) -> None:
        """Runs the main function. Errors that a user can fix exit without a traceback."""
        import tensorflow as tf
        import tensorflow_datasets as tfds

        if not sys.stderr.isatty():  # Unlike ours, its bars would go into a log too.
            tfds.disable_progress_bar()
        user_errors = (ImportError, OSError, TypeError, ValueError, tf.errors.OpError)
        try:
            self._main(*operands)
        except KeyboardInterrupt:
            sys.exit(_EXIT_INTERRUPTED)
        except Exception as error:
            # TFDS wraps some errors, such as a full disk's, in a RuntimeError.
            cause = error.__cause__ if type(error) is RuntimeError else error
            if not isinstance(cause, user_errors) or os.environ.get("TFEXT_TRACEBACK"):
                raise
            self._fail(one_line(cause))

    def _format_warning(self, message: Warning | str, *_args: object, **_kwargs: object) -> str:
        return f"tfext {self.name}: warning: {message}\n"

    def _fail(self, message: str) -> NoReturn:
        sys.exit(_URL_WITH_QUERY.sub(r"\1", f"tfext {self.name}: {message}"))


def format_count(count: int, plural_noun: str) -> str:
    """Returns, for example, "1 file" or "1,200 files"."""
    noun = plural_noun.removesuffix("s") if count == 1 else plural_noun
    return f"{count:,} {noun}"


def _start_tensorflow() -> None:
    """Starts TensorFlow without accelerators, and with stderr discarded.

    It would otherwise take nearly all of each GPU's memory, which a training run may need. Some of
    the lines that it prints ignore every log level.
    """
    if "tensorflow" in sys.modules:  # The command runs within a program, whose devices those are.
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # With this, CUDA does not even open a GPU.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow takes any case. google-auth takes only "true", and so still finds a VM's account.
    os.environ.setdefault("NO_GCE_CHECK", "True")
    saved_stderr = os.dup(2)
    with open(os.devnull, "wb") as devnull:
        os.dup2(devnull.fileno(), 2)
    try:
        import tensorflow as tf

        tf.config.set_visible_devices([], "GPU")  # Other makers' ignore the variable.
        tf.constant(0) + 0  # The first op also prints.
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
