"""Tells YOLO's label files from other text files, and pairs them with their images.

An image's label file has its stem. It lies under labels/ in place of the last images/ in the
image's path, or else beside the image.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfext import storage
from tfext.sources import class_files, image_formats, pairing
from tfext.sources.detection.yolo_labels import is_label_line

# A path with a folder named images or JPEGImages in it. The groups are around the last such folder.
IMAGES_FOLDER = re.compile(r"(?i)(?P<before>.*/|)(?P<name>(?:jpeg)?images)(?P<after>/.*|)")
_MAX_LABELS_SNIFFED = 8
_MAX_LINES_SNIFFED = 8


class YoloFiles(NamedTuple):
    """The files of one split."""

    images: list[str]
    labels: list[str | None]  # The label file of each image, if it has one.
    problems: list[str]  # A sentence for each annotation file that is not used.


def has_labels(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include YOLO's label files.

    A .txt file beside an image or under labels/ could also be a caption. So unless there is a
    data.yaml or obj.data, a few of them are opened to see whether they hold labels. Half
    of them are enough, so that a malformed file is reported, and does not turn all into captions.
    """
    texts = [name for name in names if is_text_file(name) and not class_files.is_class_file(name)]
    if not texts:
        return False
    image_stems = {pairing.stem(name) for name in names if image_formats.is_image(name)}
    has_settings = any(name.lower() in ("data.yaml", "obj.data") for name in names)
    in_labels_folder = [name for name in texts if "labels" in name.lower().split("/")[:-1]]
    if not image_stems:  # Tools can export the labels alone.
        sample = _sample(root, texts if has_settings else in_labels_folder)
        return any(map(is_label_file, sample))
    beside_images = [name for name in texts if pairing.stem(name) in image_stems]
    candidates = sorted({*in_labels_folder, *beside_images})
    if not candidates or has_settings:
        return bool(candidates)

    # Files that match an image are the better evidence, since labels/ may hold a README.txt.
    label_stems = image_stems | set(map(under_labels, image_stems))
    matching = [name for name in candidates if pairing.stem(name) in label_stems]
    starts = storage.overlapped(_first_lines, _sample(root, matching or candidates))
    if any(starts):
        return _at_least_half([_are_labels(lines) for lines in starts if lines])
    # The files are empty, as those of images without objects are. Only their company can tell.
    has_class_file = any(map(class_files.is_class_file, names))
    return bool(matching) and (has_class_file or not set(in_labels_folder).isdisjoint(matching))


def has_labels_folder(image: str) -> bool:
    """Returns whether the image is under images/, and the matching folder under labels/ exists."""
    label_path = under_labels(image)
    return label_path != image and storage.is_folder(os.path.dirname(label_path))


def unlabelled_folders(files: YoloFiles) -> list[str]:
    """Returns the folders whose images have no label file at all, and no folder under labels/."""
    folders = list(map(os.path.dirname, files.images))
    labelled = set(itertools.compress(folders, files.labels))
    others = sorted(set(folders) - labelled)
    return [folder for folder in others if not has_labels_folder(os.path.join(folder, ""))]


def is_labelled_folder(folder: str) -> bool:
    """Returns whether a folder has images with labels, within it or under labels/."""
    if not storage.is_folder(folder):
        return False
    names = storage.below(folder)
    if not any(map(image_formats.is_image, names)):
        return False
    return has_labels_folder(os.path.join(folder, "")) or has_labels(folder, names)


def pair_with_labels(images: list[str], files: Sequence[str]) -> YoloFiles:
    """Finds each image's label file among `files`: under labels/, or else beside the image."""

    def label_stems(image: str) -> Iterator[str]:
        yield pairing.stem(under_labels(image))
        yield pairing.stem(image)

    texts = list(filter(is_text_file, files))
    # A web server lists no files, so each is asked for.
    on_web = [f"{stem}.txt" for url in filter(storage.is_web, images) for stem in label_stems(url)]
    on_web = list(dict.fromkeys(on_web))
    texts += itertools.compress(on_web, storage.overlapped(storage.exists, on_web))
    pairs = pairing.pair(images, texts, wanted=label_stems)
    pairs.require_unshared("images")

    # These folders may also hold the images of other splits, whose labels are in use too.
    other_images = list(set(filter(image_formats.is_image, files)).difference(images))
    unclaimed = pairing.pair(other_images, pairs.lone_partners, wanted=label_stems).lone_partners
    problems = [
        f"{file}, line 1: these labels match no image."
        for file in sorted(unclaimed)
        if is_label_file(file)
    ]
    if not pairs.partner_by_file:
        image_names = set(map(pairing.base_stem, images))
        problems += [
            f"{file}: it is not in YOLO's format, so its image would have no objects."
            for file in files
            if file.lower().endswith((".xml", ".json")) and pairing.base_stem(file) in image_names
        ]
    return YoloFiles(images, [pairs.partner_by_file.get(image) for image in images], problems)


def _sample(root: str, names: Sequence[str]) -> list[str]:
    """Returns the paths of a few files, spread over all."""
    return [os.path.join(root, name) for name in names[:: len(names) // _MAX_LABELS_SNIFFED + 1]]


def _first_lines(path: str) -> list[str]:
    """Returns the first few lines of a file that are not blank."""
    lines = filter(str.strip, storage.start_of(path).splitlines())
    return list(itertools.islice(lines, _MAX_LINES_SNIFFED))


def _are_labels(lines: Sequence[str]) -> bool:
    return _at_least_half(list(map(is_label_line, lines)))


def _at_least_half(answers: Sequence[bool]) -> bool:
    return any(answers) and 2 * sum(answers) >= len(answers)


def is_label_file(path: str) -> bool:
    """Returns whether this is a text file that starts with lines of labels, well-formed or not."""
    return is_text_file(path) and _are_labels(_first_lines(path))


def under_labels(path: str) -> str:
    """Returns the path with labels/ in place of its last images/, or as it is if it has none."""
    match = IMAGES_FOLDER.fullmatch(path)
    if not match:
        return path
    labels = "Labels" if match["name"] == "Images" else "labels"
    return match["before"] + labels + match["after"]


def is_text_file(name: str) -> bool:
    return name.lower().endswith(".txt")
