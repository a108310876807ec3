"""Files and rows that lack their partner: a mask, a caption, a row of metadata."""

from collections.abc import Sequence

from tfext.common import arguments


class Unpaired(ValueError):
    """`tfext check` reports each of its `problems`."""

    def __init__(self, problems: Sequence[str], advice: str) -> None:
        more = f" That is the first of {len(problems):,} found." * (len(problems) > 1)
        super().__init__(f"{problems[0]}{more} {advice}")
        self.problems = problems


def allow(unpaired: str, problems: Sequence[str], can_keep: bool = False) -> None:
    """Raises unless the user's `unpaired` says what to do about these."""
    arguments.one_of("unpaired", unpaired, ("error", "drop", "keep"))
    if problems and unpaired != "drop" and not (can_keep and unpaired == "keep"):
        keep = ', and unpaired="keep" leaves what they lack empty' * can_keep
        raise Unpaired(problems, f'unpaired="drop" leaves such records out{keep}.')
