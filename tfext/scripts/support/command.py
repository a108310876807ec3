"""What the commands share: their own flags, a quiet start, and one line for a user's mistake.

Scripts import TensorFlow only within `main`, so that --help and a bad flag answer at once.
"""

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

from absl.flags import Error as FlagError
from absl.flags import FlagValues

Main = Callable[..., None]


@dataclasses.dataclass
class Command:
    name: str
    description: str | None
    operands: str = ""  # Such as "DATASET" or "PATH...".
    flags: FlagValues = dataclasses.field(default_factory=FlagValues)
    _main: Main = print

    def main(self, function: Main) -> Main:
        """Marks the function that takes the operands and does the work."""
        self._main = function
        return function

    def run(self, arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        if {"-h", "--help", "--helpfull"} & set(arguments):
            usage = f"usage: tfext {self.name} {self.operands}".rstrip()
            flag_help = (
                self.flags.module_help(self._main.__module__) or self.flags.main_module_help()
            )
            print(f"{usage} [flags]\n\n{self.description}", *flag_help.splitlines()[2:], sep="\n")
            return
        operands = self._parse(arguments)
        _import_tensorflow_quietly()
        import tensorflow as tf
        from tensorflow_datasets.core.registered import DatasetNotFoundError

        warnings.formatwarning = lambda message, *_, **__: (
            f"tfext {self.name}: warning: {message}\n"
        )
        try:
            self._main(*operands)
        except KeyboardInterrupt:
            sys.exit(130)
        except DatasetNotFoundError:
            self._fail(f'"{operands[0]}" is neither a path that exists nor a TFDS dataset.')
        except Exception as error:
            # TFDS wraps some errors, such as a full disk's, in a RuntimeError.
            cause = error.__cause__ if type(error) is RuntimeError else error
            expected = ImportError, OSError, TypeError, ValueError, tf.errors.OpError
            if not isinstance(cause, expected) or os.environ.get("TFEXT_TRACEBACK"):
                raise
            self._fail(one_line(cause))

    def _parse(self, arguments: Sequence[str]) -> list[str]:
        self.flags.unparse_flags()
        try:
            operands = self.flags([self.name, *arguments])[1:]
        except FlagError as error:
            self._fail(f"{one_line(error)} (see --help)")
        if len(operands) != bool(self.operands) and not (operands and "..." in self.operands):
            self._fail(
                f"expected {self.operands or 'only flags'}, not {' '.join(operands) or 'nothing'}."
            )
        return operands

    def _fail(self, message: str) -> NoReturn:
        sys.exit(re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", f"tfext {self.name}: {message}"))


def one_line(error: BaseException) -> str:
    """An error's own words, without the graph nodes and stacks that TensorFlow puts round them."""
    text = getattr(error, "message", None) or str(error)
    if asserted := re.search(r"assertion failed: \[(.*)\]", text):
        return re.sub(r"\\(.)", r"\1", asserted[1])
    text = re.sub(r"\{\{.*?\}\}|\[\[.*|\[Op:.*|=== Source Location.*", "", text, flags=re.DOTALL)
    return " ".join(text.split())


def _import_tensorflow_quietly() -> None:
    """Some of its start-up lines ignore every log level, so they go nowhere for that moment."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.constant(0) + 0
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
