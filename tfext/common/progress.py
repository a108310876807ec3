"""The progress bar of every long task."""

from collections.abc import Iterable
from typing import TypeVar

import tqdm

_Item = TypeVar("_Item")

_DELAY_SECONDS = 1  # A task that ends sooner shows no bar.


def track(
    items: Iterable[_Item], noun: str, total: int | None = None, title: str | None = None
) -> Iterable[_Item]:
    """Returns the items, and shows a bar on stderr while they are iterated over.

    The bar shows only on a terminal, so it never clutters a log. It is erased at the end.

    Args:
      items: What to iterate over.
      noun: What they are, as a plural such as "frames".
      total: How many there are, if they have no length.
      title: A text to put before the bar.
    """
    return tqdm.tqdm(
        items, title, total, unit=f" {noun}", delay=_DELAY_SECONDS, leave=False, disable=None
    )


def print_line(text: str) -> None:
    """Prints a line to stdout at once, and keeps a bar that is showing intact."""
    with tqdm.tqdm.external_write_mode():
        print(text, flush=True)
