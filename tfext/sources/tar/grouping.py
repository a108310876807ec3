"""Groups the members of tar files into records, and decides which field each member is.

A member's name is a key and an extension: "cats/001.seg.png" has the key "cats/001" and the
extension "seg.png". Members with the same key are one record, and each extension is a field.
Names are handled as Arrow arrays, because a dataset may have millions of them.
"""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext.sources.image_formats import is_image, is_label_map_key
from tfext.sources.index import Index

ContentType = Literal["image", "text", "label", "json", "npy", "bytes"]

MISSING = -1  # In place of a member's number, for a record that lacks the member.

_SPLIT_AT_FIRST_DOT = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<extension>[^/]*)$"
_SPLIT_AT_LAST_DOT = r"(?s)^(?P<key>(?:.*/)?[^./][^/]*)\.(?P<extension>[^./]*)$"
_SYSTEM_FILE = r"(?i)(^|/)(__macosx/|@eadir/|thumbs\.db$|desktop\.ini$)|^__[^/]*__(/|$)"
_DOCUMENT_KEY = r"(?i)(^|/)(readme|licen[cs]e|notice|changelog|citation|metadata|sha\d*sums)$"
_CONTENT_TYPES: Mapping[str, ContentType] = {
    "txt": "text",
    "text": "text",
    "cls": "label",
    "json": "json",
    "npy": "npy",
}
_MAX_EXTENSIONS = 64


class _GroupingRule(NamedTuple):
    name_pattern: str  # Splits a name into its key and extension.
    any_order: bool  # Whether a record's members may lie apart.


_RULES = (
    _GroupingRule(_SPLIT_AT_FIRST_DOT, any_order=False),  # WebDataset's own rule.
    _GroupingRule(_SPLIT_AT_FIRST_DOT, any_order=True),
    _GroupingRule(_SPLIT_AT_LAST_DOT, any_order=True),  # For keys with dots, as in cat.1.jpg.
)


class ShardRecords(NamedTuple):
    """The records of one tar file.

    Attributes:
      keys: The key of each record, as bytes.
      members: For each field, the number of each record's member in the index, or `MISSING`.
        Until the fields have been named, it has an entry for each extension instead.
    """

    keys: np.ndarray
    members: dict[str, np.ndarray]


class Grouping(NamedTuple):
    """The records of all the tar files, and what each field holds."""

    shards: list[ShardRecords]
    content_types: dict[str, ContentType]


def group_members(indexes: Sequence[Index], user_fields: Mapping[str, str]) -> Grouping:
    """Groups the members by the first rule under which no record lacks a field.

    If there is no such rule, the one with the fewest missing members is used. If every rule fails,
    the first one's error is raised.

    Args:
      indexes: The index of each tar file.
      user_fields: The field for each extension that the user has named.
    """
    candidates = []
    errors = []
    has_dotted_fields = False
    for rule in _RULES:
        # Splitting at the last dot would tear a.seg.png from a.jpg.
        if rule.name_pattern == _SPLIT_AT_LAST_DOT and has_dotted_fields:
            break
        try:
            shards = [_group_by_key(index, rule) for index in indexes]
            extensions = {extension for shard in shards for extension in shard.members}
            _require_few_extensions(len(extensions), indexes[0].path)
            has_dotted_fields = any(map(_has_dotted_fields, shards))
            fields = _name_fields(extensions, user_fields, indexes[0].path)
            shards = [
                _merge_into_fields(shard, fields, index.path)
                for shard, index in zip(shards, indexes)
            ]
        except ValueError as error:
            errors.append(error)
            continue
        content_types = {field: _content_type(extension) for extension, field in fields.items()}
        grouping = Grouping(shards, content_types)
        if _count_missing(grouping) == 0:
            return grouping
        candidates.append(grouping)
    if not candidates:
        raise errors[0]
    return min(candidates, key=_count_missing)


def _content_type(extension: str) -> ContentType:
    """Returns what a member holds. As in WebDataset, only the last part of an extension counts."""
    if is_image(f".{extension}"):
        return "image"
    return _CONTENT_TYPES.get(extension.rpartition(".")[2], "bytes")


def _count_missing(grouping: Grouping) -> int:
    num_records = sum(len(shard.keys) for shard in grouping.shards)
    num_present = sum(
        int((members != MISSING).sum())
        for shard in grouping.shards
        for members in shard.members.values()
    )
    return num_records * len(grouping.content_types) - num_present


def _group_by_key(index: Index, rule: _GroupingRule) -> ShardRecords:
    """Returns the records of one file, with their members by extension in lower case."""
    members, member_keys, extensions = _split_names(index, rule.name_pattern)
    keys, records = _number_records(member_keys, rule.any_order)
    if index.packing and np.any(np.diff(records) < 0):  # A compressed file cannot seek back.
        raise ValueError(f"{index.path}: a record's files lie apart. Unpack it, or sort them.")

    encoded = extensions.dictionary_encode()
    _require_few_extensions(len(encoded.dictionary), index.path)
    codes = np.asarray(encoded.indices)
    members_by_extension: dict[str, np.ndarray] = {}
    for code, spelling in enumerate(encoded.dictionary.to_pylist()):
        extension = spelling.decode(errors="replace").lower()
        column = members_by_extension.setdefault(extension, np.full(len(keys), MISSING))
        selected = np.flatnonzero(codes == code)
        rows = records[selected]
        was_taken = column[rows] != MISSING  # By another spelling, as with a.JPG and a.jpg.
        column[rows] = members[selected]
        was_overwritten = column[rows] != members[selected]  # By a member of the same name.
        duplicates = rows[was_taken | was_overwritten]
        if len(duplicates):
            key = keys[duplicates[0]].as_py().decode(errors="replace")
            raise ValueError(f"{index.path}: {key}.{extension} comes twice.")
    return ShardRecords(np.asarray(keys), members_by_extension)


def _split_names(index: Index, pattern: str) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """Returns the numbers, keys and extensions of the members that belong to records."""
    offsets = index.arrays["name_bounds"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(index.arrays["names"])]
    names = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    parts = pc.extract_regex(names, pattern)
    is_kept = np.array(pc.and_not(parts.is_valid(), pc.match_substring_regex(names, _SYSTEM_FILE)))

    # A lone README.md or LICENSE.txt is no record, but "license" may also be the key of a real one.
    has_document_key = pc.match_substring_regex(parts.field("key"), _DOCUMENT_KEY).fill_null(False)
    suspects = np.flatnonzero(is_kept & np.asarray(has_document_key))
    suspect_keys = parts.field("key").take(suspects).to_pylist()
    suspect_extensions = parts.field("extension").take(suspects).to_pylist()
    counts = collections.Counter(suspect_keys)
    for member, key, extension in zip(suspects, suspect_keys, suspect_extensions):
        if counts[key] == 1 and _content_type(extension.decode(errors="replace")) != "image":
            is_kept[member] = False

    keys, extensions = parts.filter(is_kept).flatten()
    return np.flatnonzero(is_kept), keys, extensions


def _number_records(member_keys: pa.Array, any_order: bool) -> tuple[pa.Array, np.ndarray]:
    """Returns the key of each record, and for each member the number of its record."""
    if any_order:
        encoded = member_keys.dictionary_encode()
        return encoded.dictionary, np.asarray(encoded.indices)
    starts_record = np.ones(len(member_keys), bool)
    starts_record[1:] = np.asarray(pc.not_equal(member_keys[1:], member_keys[:-1]))
    return member_keys.filter(starts_record), np.cumsum(starts_record) - 1


def _has_dotted_fields(shard: ShardRecords) -> bool:
    """Returns whether extensions such as "seg.png" are real fields, and not the ends of keys.

    They are if most records have one of them, or if any record has both one and a plain extension.
    """
    dotted = []
    plain = []
    for extension, members in shard.members.items():
        is_present = members != MISSING
        if "." in extension:
            dotted.append(is_present)
        else:
            plain.append(is_present)
    if any(is_present.mean() > 0.5 for is_present in dotted):
        return True
    return bool(np.any(np.any(dotted, axis=0) & np.any(plain, axis=0)))


def _require_few_extensions(count: int, path: str) -> None:
    if count > _MAX_EXTENSIONS:
        raise ValueError(f"{path}: its files have over {_MAX_EXTENSIONS} extensions, each a field.")


def _name_fields(
    extensions: Collection[str], user_fields: Mapping[str, str], path: str
) -> dict[str, str]:
    """Returns the field for each extension.

    It is the one that the user has named; or "image", "text" or "label" for the main member of
    that type; or else the extension itself.
    """
    fields = {extension: extension for extension in extensions}
    user_named_an_image = any(is_image(f".{extension}") for extension in user_fields)
    for field in ("image", "text", "label"):
        if field in user_fields.values():
            continue
        candidates = [
            extension
            for extension in extensions
            if _content_type(extension) == field and extension not in user_fields
        ]
        prefixes = _main_prefixes(field, candidates)
        if len(prefixes) == 1:
            for extension in candidates:
                if _prefix(extension) in prefixes:
                    fields[extension] = field
        elif prefixes and field == "image" and not user_named_an_image:
            raise _ambiguous_field_error(path, field, sorted(candidates))

    for extension, field in user_fields.items():
        if extension in extensions:
            fields[extension] = field
    return fields


def _prefix(extension: str) -> str:
    """Returns "seg" for "seg.png", and "" for "png"."""
    return extension.rpartition(".")[0]


def _main_prefixes(field: str, extensions: Collection[str]) -> set[str]:
    """Returns the prefixes of the extensions that have the best claim to be `field`.

    For "image", "jpg" goes before "image.jpg", and that before "left.jpg". "seg.png" has no claim.
    """
    if field == "image":
        extensions = [extension for extension in extensions if not is_label_map_key(extension)]
    prefixes = set(map(_prefix, extensions))
    for preferred in ("", field):
        if preferred in prefixes:
            return {preferred}
    return prefixes


def _merge_into_fields(shard: ShardRecords, fields: Mapping[str, str], path: str) -> ShardRecords:
    """Returns the members by field. One record's "image" may be a .jpg, and another's a .png."""
    members_by_field: dict[str, np.ndarray] = {}
    for extension, members in shard.members.items():
        field = fields[extension]
        earlier = members_by_field.get(field, np.full(len(members), MISSING))
        if np.any((earlier != MISSING) & (members != MISSING)):
            rivals = sorted(other for other in shard.members if fields[other] == field)
            raise _ambiguous_field_error(path, field, rivals)
        members_by_field[field] = np.where(members != MISSING, members, earlier)
    return ShardRecords(shard.keys, members_by_field)


def _ambiguous_field_error(path: str, field: str, extensions: Sequence[str]) -> ValueError:
    return ValueError(
        f'{path}: each of .{", .".join(extensions)} could be "{field}". Say which is which, as in '
        f'fields={{"{field}": "{extensions[-1]}", "mask": "{extensions[0]}"}}.'
    )
