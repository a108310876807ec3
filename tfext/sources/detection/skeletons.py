"""Works out from the names of keypoints which of them a horizontal flip swaps."""

import re
from collections.abc import Iterator, Sequence

FlipPairs = Sequence[tuple[int, int]]  # Pairs of keypoint indices.

_UNKNOWN_PARTNER = -1
_LEFT_AND_RIGHT = (
    ("left", "right"),
    ("links", "rechts"),
    ("linke", "rechte"),
    ("gauche", "droite"),
    ("gauche", "droit"),
    ("izquierd", "derech"),
    ("esquerd", "direit"),
    ("左", "右"),
    ("l", "r"),
)
_NAMES_A_SIDE = re.compile(r"left|right|左|右|(?<![a-z])[lr](?![a-z])")


def flip_pairs(names: Sequence[str]) -> FlipPairs | None:
    """Returns a tuple of the (left, right) indices of the keypoints that a flip swaps.

    For ["nose", "LeftEye", "RightEye"] that is ((1, 2),). It returns None if the names do not
    tell: there are none, they differ only by a number, or one names a side and has no counterpart.
    """
    if len(names) == 1:
        return ()
    spaced_names = [_as_lowercase_words(str(name)) for name in names]
    index_by_name = {name.replace(" ", ""): index for index, name in enumerate(spaced_names)}
    pairs = []
    for name, index in index_by_name.items():
        for right_name in _right_side_names(name):
            if right_name in index_by_name:
                pairs.append((index, index_by_name[right_name]))
                break

    paired = [index for pair in pairs for index in pair]
    has_unpaired_side = any(
        _NAMES_A_SIDE.search(name) for index, name in enumerate(spaced_names) if index not in paired
    )
    are_only_numbered = len({re.sub(r"\d+", "", name) for name in index_by_name}) == 1
    is_ambiguous = len(index_by_name) < len(names) or len(set(paired)) < len(paired)
    if not names or has_unpaired_side or are_only_numbered or is_ambiguous:
        return None
    return tuple(pairs)


def partner_indices(pairs: FlipPairs | None, count: int) -> list[int]:
    """Returns, for each of `count` keypoints, the one that takes its place in a flip.

    A point in no pair is its own partner. If the pairs are not known, every partner is -1.
    """
    if pairs is None:
        return [_UNKNOWN_PARTNER] * count
    partners = {}
    for left, right in pairs:
        partners[left] = right
        partners[right] = left
    return [partners.get(index, index) for index in range(count)]


def _as_lowercase_words(name: str) -> str:
    """Returns "left eye" for both "leftEye" and "Left_Eye"."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(r"[\W_]+", " ", name).lower()


def _right_side_names(name: str) -> Iterator[str]:
    """Yields what the counterpart might be called, if this were the name of a left keypoint."""
    for left, right in _LEFT_AND_RIGHT:
        for match in re.finditer(left, name):
            yield name[: match.start()] + right + name[match.end() :]
