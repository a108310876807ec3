"""`Problem`, and how an error or a message becomes one. It needs no TensorFlow."""

import os
import re
from typing import NamedTuple, Self

_TENSORFLOW_DETAILS = re.compile(r"\{\{.*?\}\}|\[\[.*|\[Op:.*|=== Source Location.*", re.DOTALL)
# A message is "NAME: reason", or "NAME is ...".
_END_OF_NAME = re.compile(r": | (?=is )")
# The end of a file's name, perhaps with a place in the file, such as ", line 3".
_END_OF_FILE_NAME = re.compile(r"\.\w{1,10}(, \w+ \d+)?$")


class Problem(NamedTuple):
    """Something that is wrong with the data. It prints as one line.

    Attributes:
      name: The file or record, as `load` names it in its errors.
      reason: What is wrong with it.
    """

    name: str
    reason: str

    def __str__(self) -> str:
        separator = " " if self.reason.startswith("is ") else ": "
        return f"{self.name}{separator}{self.reason}"

    @classmethod
    def parse(cls, message: str, dataset: str) -> Self:
        """Splits a message that starts with a name. Any other message is about the `dataset`."""
        # A name may itself contain ": ", so the first that is plainly a file's is preferred.
        splits = [
            cls(message[: end.start()], message[end.end() :])
            for end in _END_OF_NAME.finditer(message)
        ]
        for problem in splits:
            if problem.name == dataset or _END_OF_FILE_NAME.search(problem.name):
                return problem
            if os.path.lexists(problem.name):
                return problem
        within_dataset = (problem for problem in splits if problem.name.startswith(dataset))
        return next(within_dataset, cls(dataset, message))


def one_line(error: BaseException) -> str:
    """Returns an error's message on one line, without TensorFlow's graph nodes and stacks."""
    text = getattr(error, "message", None) or str(error)
    if assertion := re.search(r"assertion failed: \[(.*)\]", text):
        return re.sub(r"\\(.)", r"\1", assertion[1])  # tf.Assert escapes quotes with backslashes.
    return " ".join(_TENSORFLOW_DETAILS.sub("", text).split())
