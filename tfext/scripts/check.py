"""Reports every problem in the data at each path, and exits with 1 if there is one.

PATH is a STEP tree, a Flowers102 folder, a built TFDS dataset, or any other source at a path.
"""

import sys

from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import HintFlags

COMMAND = Command("check", __doc__, "PATH...")
_HINTS = HintFlags(COMMAND.flags, __name__)


@COMMAND.main
def main(*paths: str) -> None:
    from tfext import storage
    from tfext.scripts.support.checker import PrintingChecker

    failed = False
    for path in map(storage.as_path, paths):
        checker = PrintingChecker()
        checker.check_path(path, _HINTS.parse())
        counts = {**checker.counts, "problems": checker.num_problems}
        summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
        print(f"{path}: {summary}")
        failed = failed or checker.num_problems > 0
    if failed:
        sys.exit(1)


if __name__ == "__main__":
    COMMAND.run()
