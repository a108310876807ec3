"""Prints each split's size, class counts, image sizes, mean and std, and finds duplicate images.

Example:
  tfext stats photos/ --json=stats.json
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from absl import flags

from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import DATASET_HELP, SourceFlags

if TYPE_CHECKING:
    from tfext.inspection.statistics import DuplicateGroup, SplitStats

COMMAND = Command("stats", __doc__ + DATASET_HELP, "DATASET")
_DATASET = SourceFlags(COMMAND.flags, __name__)
_JSON = flags.DEFINE_string("json", None, "A file to write all the results to.", COMMAND.flags)

_MAX_LINES = 20  # Of each list. --json has all of them.


@COMMAND.main
def main(dataset: str) -> None:
    from tfext import storage
    from tfext.inspection import statistics

    if _JSON.value:  # The reading may take long, so this is not left until the end.
        storage.require_writable(storage.as_path(_JSON.value))
    sources = _DATASET.open_splits(dataset, default_clip=statistics.DEFAULT_CLIP_LENGTH)
    splits, duplicates = statistics.measure_splits(sources)
    for name, split in splits.items():
        _print_split(name, split)
    _print_duplicates(duplicates)
    if _JSON.value:
        results: dict[str, object] = {
            name: {**split, "problems": [problem._asdict() for problem in split["problems"]]}
            for name, split in splits.items()
        }
        results[statistics.DUPLICATES] = duplicates
        storage.write(_JSON.value, f"{json.dumps(results, indent=2)}\n".encode())


def _print_split(name: str, split: SplitStats) -> None:
    print(f"{name}: {format_count(split['count'], 'records')}")
    for side, sizes in (split["sizes"] or {}).items():
        print(f"  {side:<8} {sizes['min']:,} to {sizes['max']:,}, median {sizes['median']:,g}")
    for label, values in [("mean", split["mean"]), ("std", split["std"])]:
        if values:
            print(f"  {label:<8} ({', '.join(f'{value:.4f}' for value in values)})")
    if split["classes"]:
        print(f"  classes  {len(split['classes']):,}, and {split['unlabelled']:,} unlabelled")
        _print_list(_format_classes(split["classes"]))
    if split["problems"]:
        print(f"  {format_count(len(split['problems']), 'bad records')}, left out of the above")
        _print_list(list(map(str, split["problems"])))
    print()


def _format_classes(counts: Mapping[str | int, int]) -> list[str]:
    """Returns a line for each class, from the most to the least frequent."""
    total = max(sum(counts.values()), 1)
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return [f"{count:>9,} {count / total:>6.1%}  {name}" for name, count in ranked]


def _print_duplicates(groups: Sequence[DuplicateGroup]) -> None:
    across = [group for group in groups if len(group) > 1]
    within = [group for group in groups if len(group) == 1]
    print(f"duplicates: {format_count(len(groups), 'groups')}, {len(across):,} across splits")
    _print_list([_format_group(group) for group in across + within])


def _format_group(group: DuplicateGroup) -> str:
    records = [f"{name} ({split})" for split, names in group.items() for name in names]
    if len(records) > _MAX_LINES:
        records[_MAX_LINES:] = [f"{len(records) - _MAX_LINES:,} more"]
    return " = ".join(records)


def _print_list(lines: list[str]) -> None:
    """Prints the lines, or of many just the first and the last few."""
    if len(lines) > _MAX_LINES + 1:
        half = _MAX_LINES // 2
        gap = f"... {len(lines) - _MAX_LINES:,} more; --json lists all"
        lines = [*lines[:half], gap, *lines[-half:]]
    for line in lines:
        print(f"    {line}")


if __name__ == "__main__":
    COMMAND.run()
