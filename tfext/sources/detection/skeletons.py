"""Which keypoints a mirror swaps, by their names."""

import re
from collections.abc import Iterator, Sequence

Pairs = tuple[tuple[int, int], ...]

_SIDES = (
    *(("left", "right"), ("links", "rechts"), ("linke", "rechte"), ("gauche", "droite")),
    *(("gauche", "droit"), ("izquierd", "derech"), ("esquerd", "direit"), ("左", "右"), ("l", "r")),
)
_SIDED = re.compile(r"left|right|左|右|(?<![a-z])[lr](?![a-z])")


def flip_pairs(names: Sequence[str]) -> Pairs | None:
    """None if the names do not tell: they are absent or mere numbers, or a side lacks its twin."""
    plain = [
        re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(n))).lower() for n in names
    ]
    places = {name.replace(" ", ""): place for place, name in enumerate(plain)}
    pairs: list[tuple[int, int]] = []
    for name, place in places.items():
        twin = next((places[other] for other in _mirrored(name) if other in places), None)
        pairs += [] if twin is None else [(place, twin)]
    paired = [place for pair in pairs for place in pair]
    is_lone = any(_SIDED.search(name) for place, name in enumerate(plain) if place not in paired)
    are_numbers = len({re.sub(r"\d+", "", name) for name in places}) == 1 < len(names)
    is_unclear = len(places) < len(names) or len(set(paired)) < len(paired)
    if len(names) != 1 and (not names or is_lone or are_numbers or is_unclear):
        return None
    return tuple(pairs)


def partners(pairs: Pairs | None, count: int) -> list[int]:
    """For each point the one that it swaps with, or -1."""
    twins = {a: b for pair in pairs or () for a, b in (pair, pair[::-1])}
    return [-1 if pairs is None else twins.get(point, point) for point in range(count)]


def _mirrored(name: str) -> Iterator[str]:
    for left, right in _SIDES:
        for match in re.finditer(left, name):
            yield name[: match.start()] + right + name[match.end() :]
