"""Reads and decodes all the data at each path, and prints every problem as it is found.

The exit status is 1 if there is a problem. PATH is any dataset that tfext reads, a single image, or
the downloaded files of Flowers102 or a STEP dataset.

Example:
  tfext check photos/ coco/
"""

import sys

from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import SourceFlags

COMMAND = Command("check", __doc__, "PATH...")
_DATASET = SourceFlags(COMMAND.flags, __name__)


@COMMAND.main
def main(*paths: str) -> None:
    from tfext import storage
    from tfext.common import progress
    from tfext.inspection.checking import DataChecker

    failed = False
    for path in map(storage.as_path, paths):
        checker = DataChecker(
            on_problem=lambda problem: progress.print_line(str(problem)),
            on_warning=lambda message: progress.print_line(f"warning: {message}"),
        )
        checker.check(*_DATASET.arguments(path))
        counts = {**checker.counts, "problems": checker.num_problems}
        summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
        print(f"{path}: {summary}")
        failed = failed or checker.num_problems > 0
    if failed:
        sys.exit(1)


if __name__ == "__main__":
    COMMAND.run()
