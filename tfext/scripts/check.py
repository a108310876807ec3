"""Reports every problem in a STEP tree, a Flowers102 folder, a built dataset or any other source
at a path, and exits with 1 if there is one.
"""

import sys

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import HintFlags

COMMAND = Command("check", __doc__, "PATH...")
_HINTS = HintFlags(COMMAND.flags, __name__)


@COMMAND.main
def main(*paths: str) -> None:
    from tfext import storage
    from tfext.scripts.support.checker import Checker

    failed = False
    for path in map(storage.as_path, paths):
        checker = Checker(_HINTS.given())
        checker.check(path)
        counts = {**checker.counts, "problems": checker.problems}
        print(f"{path}: {', '.join(map(_counted, counts.values(), counts))}")
        failed = failed or checker.problems > 0
    if failed:
        sys.exit(1)


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


if __name__ == "__main__":
    COMMAND.run()
