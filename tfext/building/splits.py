"""Opens the sources that a builder names, and gives each a split name that TFDS accepts."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from tfext.engine.roles import DEFAULTS, Image
from tfext.opening import find
from tfext.opening.find import SourceLike
from tfext.sources import hugging_face
from tfext.sources.mix import Mix
from tfext.sources.source import IndexMap, Source
from tfext.sources.video.videos import Videos

# One dataset, which may have splits of its own, or a dict with a dataset for each split.
SplitSources: TypeAlias = SourceLike | Mapping[str, SourceLike]


def open_splits(sources: SplitSources) -> dict[str, Source]:
    """Returns each split that has examples, under its name in TFDS. No split means "train"."""
    found = sources if isinstance(sources, Mapping) else _open(sources)
    if isinstance(found, Source):
        found = {"train": found}

    splits: dict[str, Source] = {}
    for name, what in found.items():
        source = _open_one(name, what)
        _require_buildable(source)
        if not len(source):  # TFDS cannot read an empty split.
            continue
        tfds_name = _tfds_split_name(str(name))
        if tfds_name in splits:
            raise ValueError(f'Two splits would be called "{tfds_name}" in TFDS. Rename "{name}".')
        splits[tfds_name] = source
    if not splits:
        raise ValueError("The dataset has no examples, so there is nothing to build.")
    return splits


def _tfds_split_name(name: str) -> str:
    """TFDS takes letters, digits, "_" and "-" in a name, and keeps "all" for every split."""
    if name.lower() == "all":
        return f"{name}_examples"
    name = re.sub(r"[^\w-]", "_", name)
    return name if any(map(str.isalnum, name)) else f"split{name}"


def _open(what: SourceLike) -> Source | dict[str, Source]:
    return find.source(_with_image_files(what))


def _open_one(name: str, what: SourceLike) -> Source:
    try:
        found = _open(what)
    except TypeError as error:
        raise TypeError(
            f'The split "{name}" is no dataset: {error} For a dict of columns, use tfext.Table.'
        ) from None
    if isinstance(found, Source):
        return found
    if len(found) > 1:
        raise ValueError(
            f'The split "{name}" has splits of its own: {", ".join(found)}. Choose one with '
            "tfext.source(path, split)."
        )
    return next(iter(found.values()))


def _with_image_files(what: SourceLike) -> SourceLike:
    """Has a Hugging Face dataset give its images as files, which it would otherwise decode."""
    features = getattr(what, "features", None)
    if not (features and hasattr(what, "cast_column") and hasattr(what, "format")):
        return what
    if what.format["type"] is not None:  # The user's transform or format needs the pixels.
        return what
    roles = {**DEFAULTS, **hugging_face.summarize_features(features.to_dict()).roles}
    for key, feature in features.items():
        is_image = type(feature).__name__ == "Image" and isinstance(roles.get(key), Image)
        if is_image and feature.mode in (None, "RGB"):
            what = what.cast_column(key, type(feature)(decode=False))
    return what


def _require_buildable(source: Source) -> None:
    if isinstance(source, Videos):
        raise TypeError(
            "Videos cannot be built, as their clips are cut when they are loaded. Load the files "
            "with tfext.Videos, or build a folder of their frames."
        )
    if isinstance(source, Mix) or source.facts.records_in:
        raise TypeError(
            "A Mix cannot be built, as its examples depend on the epoch. Build each of its "
            "sources, and mix the builds."
        )
    if isinstance(source, IndexMap):
        _require_buildable(source.source)
