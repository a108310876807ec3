"""The `unpaired=` argument: what to do with a file or row that lacks its partner.

Examples are an image without its mask or caption, and a row of metadata without its image.
"""

from collections.abc import Sequence

from tfext.common import arguments


class UnpairedError(ValueError):
    """Some files or rows lack their partners.

    The message names only the first. `problems` has a line for every one, for `tfext check`.
    """

    def __init__(self, problems: Sequence[str], advice: str) -> None:
        count = f" That is the first of {len(problems):,} found." if len(problems) > 1 else ""
        super().__init__(f"{problems[0]}{count} {advice}")
        self.problems = problems


def allow(unpaired: str, problems: Sequence[str], can_keep: bool = False) -> None:
    """Raises `UnpairedError` if there are problems that the user's `unpaired` does not allow.

    Args:
      unpaired: The user's choice: "error", "drop" or "keep". The caller does the dropping.
      problems: A sentence for each file or row that lacks its partner.
      can_keep: Whether such a record can be kept, with the missing field left empty.
    """
    arguments.one_of("unpaired", unpaired, ("error", "drop", "keep"))
    is_allowed = unpaired == "drop" or (unpaired == "keep" and can_keep)
    if is_allowed or not problems:
        return
    advice = 'unpaired="drop" leaves such records out'
    if can_keep:
        advice += ', and unpaired="keep" leaves what they lack empty'
    raise UnpairedError(problems, f"{advice}.")
