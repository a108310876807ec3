"""`Mix`: several sources as one, by weight.

mix_order.py says which record is in each row of an epoch. mix_groups.py joins the sources that
can be read as one, and mix_reading.py reads a chunk from the groups that remain. This file checks
that the sources agree, and gives their labels one numbering. mix_chats.py gives their chats one
form.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.checks import Checks, may_throw
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes
from tfext.engine.roles import ImageList, Role
from tfext.sources import chats, classes, mix_chats
from tfext.sources.facts import NO_SEEKING, Facts
from tfext.sources.mix_groups import SourceGroup, group_sources
from tfext.sources.mix_order import MixOrder
from tfext.sources.mix_reading import MultiReader
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source, stored_examples

_SOURCE_ID = "source_id"


class Mix(Source):
    """Combines several sources into one, with a fixed fraction of each in every epoch.

    A mix is as long as its sources together. Each source fills exactly its fraction of an epoch,
    and gives all its records before it repeats one. The field `source_id` tells which source an
    example came from, as an index into `sources`.

    Example:
      >>> import tfext
      >>> photos, captions = tfext.Folder("samples/photos"), tfext.Folder("samples/captions")
      >>> mix = tfext.Mix([photos, captions], weights=[3, 1], keys=["image"])
      >>> len(mix), sum(int(example["source_id"]) for example in tfext.load(mix))
      (136, 34)

    Args:
      sources: The sources to mix. They must have the same fields, unless you pass `keys`.
      weights: A weight for each source. The default is their lengths.
      keys: The fields to keep, if the sources also have fields that differ. A key such as "objects"
        also keeps the fields within it, such as "objects/bbox".

    **Labels.** Labels are matched by class name. The first source keeps its labels, and the new
    classes of the others follow. `class_names` lists them all. If only some sources have class
    names, set them on the others, as in `table.class_names = ["dog", "cat"]`.

    **Chats.** If the sources store their chats or images in different forms, or `keys` names
    "messages" or "images" and a source has no field of that name, all get one form. `messages` is
    then a JSON string with the turns, and `images` a list of files. A chat keeps its columns
    `system`, `tools`, `videos` and the like, even if `keys` does not name them.

    **Subsets.** The records of a mix depend on the epoch, so you cannot slice, filter, split or
    sample it. Do that to its sources instead.

    **Speed.** Folders with the same fields are read as one source, so hundreds of them cost no more
    than a few. Each other source adds to the time that `load` takes to start, and is read only when
    its records are needed.
    """

    never_throws = True

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float] | None = None,
        *,
        keys: Sequence[str] | None = None,
    ) -> None:
        self.sources = _check_sources(sources)
        self._keys = keys
        self._order = MixOrder(self.sources, weights)
        self._ends = np.cumsum([len(source) for source in self.sources])
        groups = group_sources(self.sources)
        specs = [stored_examples(group.source, chunk_size=1).element_spec for group in groups]
        self._side_keys = mix_chats.find_side_keys(specs)
        if keys is not None and any(key in keys for key in chats.CHAT_KEYS):
            self._keys = [*keys, *self._side_keys]
        self._unifies_chats = self._needs_one_form_of_chats(groups, specs)
        if self._unifies_chats and self._keys is not None:
            self._keys = mix_chats.unify_keys(self._keys)
        self.roles = {}
        for source in self.sources:
            self.roles |= self._kept_roles(source)
        self.class_names, tables = classes.merge_names(
            [source.class_names for source in self.sources]
        )
        self._labels = _LabelTables(tables)

        self._check_fields(groups, specs)
        self._reader = MultiReader([group.source for group in groups])
        # For each source: its group, and what turns a record of the mix into one of that group.
        self._group_of_source = np.zeros(len(self.sources), np.int32)
        self._record_shifts = np.zeros(len(self.sources), np.int64)
        for number, (_, members) in enumerate(groups):
            ends_in_group = np.cumsum([len(self.sources[member]) for member in members])
            self._group_of_source[members] = number
            self._record_shifts[members] = ends_in_group - self._ends[members]

        self.facts = self._joined_facts()
        if any(map(may_throw, self.sources)):
            self.never_throws = False

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __repr__(self) -> str:
        return f"<tfext.Mix of {', '.join(map(repr, self.sources))}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        _, groups, records_in_group = self._locate(records)
        return self._reader.name(groups, records_in_group)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        context.require_order_for(self.facts)
        source_ids, groups, records_in_group = self._locate(records)
        return {_SOURCE_ID: source_ids, **self._reader.read(groups, records_in_group, context)}

    def example(self, row: Example, context: Checks) -> Example:
        slots = dict(row)
        source_id = slots.pop(_SOURCE_ID)
        group = tf.gather(self._group_of_source, source_id)
        finish = functools.partial(self._finish, source_id)
        return {**self._reader.example(group, slots, context, finish), _SOURCE_ID: source_id}

    def _locate(self, records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each record's source, its group, and its number within that group."""
        source_ids = tf.searchsorted(self._ends, records, side="right", out_type=tf.int64)
        groups = tf.gather(self._group_of_source, source_ids)
        return source_ids, groups, records + tf.gather(self._record_shifts, source_ids)

    def _finish(
        self, source_id: tf.Tensor, source: Source, row: Example, context: Checks
    ) -> Example:
        example = source.example(row, context)
        if self._unifies_chats:
            example = mix_chats.unify(example, self._side_keys, context)
        example = self._kept_fields(example)
        return self._labels.renumber(example, source.facts.labels, source_id, context)

    def _needs_one_form_of_chats(
        self, groups: Sequence[SourceGroup], specs: Sequence[Example]
    ) -> bool:
        """Sources that can be mixed as they are keep their form."""
        if not all(map(mix_chats.can_unify, specs)):
            return False
        named_keys = set(self._keys or ()) & set(mix_chats.KEYS)
        if not all(named_keys <= each.keys() for each in specs):
            return True
        first, *others = (
            _describe_fields(self._kept_fields(each), dict(group.source.roles))
            for group, each in zip(groups, specs)
        )
        return any(other != first for other in others)

    def _kept_fields(self, example: Example) -> Example:
        return {key: value for key, value in example.items() if self._keeps(key)}

    def _keeps(self, key: str) -> bool:
        is_named = self._keys is None or any(fields.within(key, kept) for kept in self._keys)
        return is_named and key != _SOURCE_ID

    def _kept_roles(self, source: Source) -> dict[str, Role]:
        """Returns a source's roles, with its boxes linked only to the fields that are kept."""
        roles = dict(source.roles)
        if self._unifies_chats:
            roles.pop("image", None)
            roles["images"] = ImageList()
        if self._keys is None:
            return roles
        for key, role in roles.items():
            if isinstance(role, Boxes):
                linked = list(filter(self._keeps, role.linked))
                roles[key] = dataclasses.replace(role, linked=linked)
        return roles

    def _joined_facts(self) -> Facts:
        all_facts = [source.facts for source in self.sources]
        first = all_facts[0]
        declared_images = (facts.encoded_images for facts in all_facts if facts.encoded_images)
        return first.renumbered().replace(
            encoded_images=next(declared_images, first.encoded_images),
            record_bytes=self._largest_record_bytes,
            block_record_bytes=max(
                facts.block_record_bytes or facts.record_bytes for facts in all_facts
            ),
            files=[path for facts in all_facts for path in facts.files],
            records_in=self._order.records_in,
        )

    def _largest_record_bytes(self) -> float:
        """A chunk may hold the records of any one source alone, so the mean would not bound it."""
        return max(source.facts.record_bytes for source in self.sources)

    def _check_fields(self, groups: Sequence[SourceGroup], group_specs: Sequence[Example]) -> None:
        """Raises ValueError unless the kept fields of every source are like those of the first."""
        descriptions = {}
        label_keys = {}
        for group, stored in zip(groups, group_specs):
            specs = self._kept_fields(
                mix_chats.unify_spec(stored, self._side_keys) if self._unifies_chats else stored
            )
            for member in group.members:
                roles = self._kept_roles(self.sources[member])
                descriptions[member] = _describe_fields(specs, roles)
                label_keys[member] = _integer_labels(specs, self.sources[member])

        first, expected = self.sources[0], descriptions[0]
        has_panoptic_maps = any("panoptic" in key for key in expected)
        for source_id, other in enumerate(self.sources):
            found = descriptions[source_id]
            for key in sorted({*expected, *found}):
                if expected.get(key) != found.get(key):
                    raise ValueError(
                        f'"{key}" is {expected.get(key, "absent")} in {first!r}, but '
                        f"{found.get(key, 'absent')} in {other!r}. Name the shared fields with "
                        "keys=."
                    )
            if has_panoptic_maps and other.facts.panoptic and self._labels.changes[source_id]:
                raise ValueError(
                    f"The maps of {first!r} and {other!r} number their classes otherwise. Leave "
                    "them out with keys=."
                )
        _require_class_names(self.sources, label_keys)


class _LabelTables:
    """Turns each source's labels into those of the mix.

    Args:
      tables: For each source, the mix's label for each of the source's labels.

    Attributes:
      changes: For each source, whether any of its labels changes.
    """

    def __init__(self, tables: Sequence[list[int]]) -> None:
        self.changes = np.array([table != list(range(len(table))) for table in tables])
        # The tables lie end to end. Each follows a -1, which is what negative labels become.
        self._lengths = np.array([len(table) for table in tables], np.int64)
        self._starts = np.cumsum(self._lengths + 1) - self._lengths
        self._joined = tf.constant([label for table in tables for label in (-1, *table)], tf.int64)

    def renumber(
        self, example: Example, keys: Sequence[str], source_id: tf.Tensor, context: Checks
    ) -> Example:
        """Returns the example with the mix's labels in those of `keys` that hold integers."""
        if not self.changes.any():
            return example
        changes = tf.gather(self.changes, source_id)
        start = tf.gather(self._starts, source_id)
        length = tf.gather(self._lengths, source_id)
        for key in keys:
            labels = fields.get(example, key)
            if labels is None or not labels.dtype.is_integer:
                continue
            old = tf.cast(labels, tf.int64)
            context.require(~changes | tf.reduce_all(old < length), f'a "{key}" has no class name.')
            new = tf.gather(self._joined, start + tf.clip_by_value(old, -1, length - 1))
            example = fields.put(example, key, tf.cast(tf.where(changes, new, old), labels.dtype))
        return example


def _check_sources(sources: object) -> list[Source]:
    if (
        not isinstance(sources, list | tuple)
        or not sources
        or not all(isinstance(source, Source) for source in sources)
    ):
        raise TypeError(
            f"sources must be a list of tfext.Source, not {arguments.short_repr(sources)}."
        )
    for source in sources:
        if not len(source):
            raise ValueError(f"{source!r} cannot be mixed, since it is empty.")
        if not source.facts.seeks:
            raise ValueError(f"Mix {NO_SEEKING}")
    return list(sources)


def _integer_labels(specs: Example, source: Source) -> set[str]:
    """Returns the keys among `specs` that hold the source's labels as numbers."""
    return {
        key
        for key, spec in fields.flatten(specs)
        if key in source.facts.labels and spec.dtype.is_integer
    }


def _require_class_names(sources: Sequence[Source], label_keys: Mapping[int, set[str]]) -> None:
    """Raises if one source's bare numbers would pass for the classes that another one names."""
    named_source_by_key: dict[str, Source] = {}
    for number, source in enumerate(sources):
        if source.class_names:
            named_source_by_key |= dict.fromkeys(label_keys[number], source)
    for number, source in enumerate(sources):
        shared_keys = label_keys[number] & named_source_by_key.keys()
        if shared_keys and not source.class_names:
            key = min(shared_keys)
            raise ValueError(
                f'{named_source_by_key[key]!r} names the classes of "{key}", but {source!r} does '
                "not. Say what its numbers mean with `source.class_names = [...]`, or leave the "
                "field out with keys=."
            )


def _describe_fields(specs: Example, roles: dict[str, Role]) -> dict[str, str]:
    """Returns, in words, what must be equal for a field of two sources to be mixed."""
    descriptions = {}
    for key, spec in fields.flatten(specs):
        descriptions[key] = f"{spec.dtype.name} of rank {spec.shape.rank}"
        if key in roles:
            descriptions[key] += f" as {roles[key]}"
    return descriptions
