"""Several sources as one, by weight."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, seeds
from tfext.engine.checks import Checks, Status, may_throw
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes
from tfext.engine.permutation import permute
from tfext.engine.roles import Role
from tfext.sources import classes
from tfext.sources.facts import NO_SEEKING
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import Source, stored_examples


class Mix(Source):
    """As long as its sources together. Each has its exact share of every epoch, and goes through
    all its records before it repeats one. `source_id` tells whose a record is.

    Labels are joined by name: the first source's stay, and the others' new classes come after.

    Args:
      sources: With the same fields.
      weights: By default their lengths.
      keys: The fields to keep, where the sources have others that differ.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float] | None = None,
        *,
        keys: Sequence[str] | None = None,
    ) -> None:
        if (
            not isinstance(sources, list | tuple)
            or not sources
            or not all(isinstance(s, Source) for s in sources)
        ):
            raise TypeError(
                f"sources must be a list of tfext.Source, not {arguments.short_repr(sources)}."
            )
        self._sources, self._keys = list(sources), keys
        for source in self._sources:
            if not len(source):
                raise ValueError(f"{source!r} cannot be mixed, since it is empty.")
            if not source.facts.seeks:
                raise ValueError(f"Mix {NO_SEEKING}")
        self._bounds = np.cumsum([0, *map(len, self._sources)])
        self._quotas = _quotas(np.diff(self._bounds) if weights is None else weights, self._bounds)
        first = self._sources[0]
        self.roles = {
            key: role for source in self._sources for key, role in self._roles(source).items()
        }
        self.class_names, tables = classes.joined([source.class_names for source in self._sources])
        self._tables = [table if table != list(range(len(table))) else [] for table in tables]
        self._check_fields()
        every = [source.facts for source in self._sources]
        self.facts = first.facts.renumbered(
            encoded_images=next(
                (each.encoded_images for each in every if each.encoded_images),
                first.facts.encoded_images,
            ),
            record_bytes=max(each.record_bytes for each in every),
            files=[path for each in every for path in each.files],
            records_in=self._records_in,
        )
        self.never_throws = not any(map(may_throw, self._sources))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __repr__(self) -> str:
        return f"<tfext.Mix of {', '.join(map(repr, self._sources))}>"

    def _records_in(self, epoch: tf.Tensor, rows: tf.Tensor, seed: Any) -> tf.Tensor:
        starts, records = np.cumsum([0, *self._quotas]), rows
        for number, (source, quota) in enumerate(zip(self._sources, self._quotas)):
            taken = epoch * quota + rows - starts[number]
            own, key = taken % len(source), None if seed is None else seeds.mix(seed, number)
            own = own if key is None else permute(own, len(source), key)
            if source.facts.records_in:  # Each pass through a mix is an epoch of its own.
                own = source.facts.records_in(taken // len(source), own, key)
            records = tf.where(rows >= starts[number], own + self._bounds[number], records)
        return records

    def name(self, records: tf.Tensor) -> tf.Tensor:
        owners, names = self._owners(records), tf.fill(tf.shape(records), "")
        for number, source in enumerate(self._sources):
            is_own = owners == number
            names = tf.where(
                is_own, source.name(tf.where(is_own, records - self._bounds[number], 0)), names
            )
        return names

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        context.require_order_for(self.facts)
        owners = self._owners(records)
        rows = {"source_id": owners}
        for number, source in enumerate(self._sources):
            is_own = owners == number
            places = tf.cumsum(tf.cast(is_own, tf.int64)) * tf.cast(is_own, tf.int64)
            own = records[is_own] - self._bounds[number]
            own, inner = (
                tf.cond(tf.size(own) > 0, lambda own=own: own, lambda: tf.zeros([1], tf.int64)),
                context.fork(),
            )
            spread = functools.partial(_spread, places)
            rows[unfinished(str(number))] = tf.nest.map_structure(spread, source.read(own, inner))
            if not inner.is_empty:
                sound, note = (
                    spread(tf.broadcast_to(part, tf.shape(own))) for part in inner.status()
                )
                context.adopt(Status(sound | ~is_own, note))
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        def finish(number: int) -> tuple[Example, Status]:
            inner = context.fork()
            example = self._kept(self._sources[number].example(row[unfinished(str(number))], inner))
            return self._relabelled(example, number, inner), inner.status()

        branches = [functools.partial(finish, number) for number in range(len(self._sources))]
        example, verdict = tf.switch_case(tf.cast(row["source_id"], tf.int32), branches)
        context.adopt(verdict)
        return {**example, "source_id": row["source_id"]}

    def _owners(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._bounds[1:], records, side="right", out_type=tf.int64)

    def _kept(self, example: Example) -> Example:
        return {
            key: value
            for key, value in example.items()
            if key != "source_id" and (self._keys is None or key in self._keys)
        }

    def _roles(self, source: Source) -> dict[str, Role]:
        """With links only to the fields that are kept."""
        roles = dict(source.roles)
        for key, role in roles.items():
            if isinstance(role, Boxes) and self._keys is not None:
                linked = [k for k in role.linked if any(fields.within(k, n) for n in self._keys)]
                roles[key] = dataclasses.replace(role, linked=linked)
        return roles

    def _relabelled(self, example: Example, number: int, context: Checks) -> Example:
        table = self._tables[number]
        for key in self._sources[number].facts.labels if table else ():
            if (labels := fields.get(example, key)) is not None and labels.dtype.is_integer:
                places = tf.clip_by_value(tf.cast(labels, tf.int64) + 1, 0, len(table) + 1)
                context.require(
                    tf.reduce_all(places <= len(table)), f'a "{key}" has no class name.'
                )
                joined = tf.gather([-1, *table, -1], places)
                example = fields.put(example, key, tf.cast(joined, labels.dtype))
        return example

    def _check_fields(self) -> None:
        def kinds(source: Source) -> dict[str, str]:
            specs = fields.flatten(self._kept(stored_examples(source).element_spec))
            roles = {key: f" as {role}" for key, role in self._roles(source).items()}
            return {
                key: f"{s.dtype.name} of rank {s.shape.rank}{roles.get(key, '')}"
                for key, s in specs
            }

        first, *others = self._sources
        ours = kinds(first)
        for other, table in zip(others, self._tables[1:]):
            theirs = kinds(other)
            for key in sorted({*ours, *theirs, *(self._keys or ())}):
                if ours.get(key) != theirs.get(key):
                    raise ValueError(
                        f'"{key}" is {ours.get(key, "absent")} in {first!r}, but '
                        f"{theirs.get(key, 'absent')} in {other!r}. Name the shared fields with "
                        "keys=."
                    )
            if table and other.facts.panoptic and any("panoptic" in key for key in ours):
                raise ValueError(
                    f"The maps of {first!r} and {other!r} number their classes otherwise. Leave "
                    "them out with keys=."
                )


def _quotas(weights: Any, bounds: np.ndarray) -> np.ndarray:
    """Whole shares of all the rows. What is left over goes to the largest remainders."""
    shares = np.array([arguments.number("each of weights", weight, 0) for weight in weights])
    if len(shares) != len(bounds) - 1 or not shares.any():
        raise ValueError(f"weights must have one for each source, and not only zeros: {weights}.")
    exact = shares / shares.sum() * bounds[-1]
    quotas = np.floor(exact).astype(np.int64)
    quotas[np.argsort(quotas - exact, kind="stable")[: bounds[-1] - quotas.sum()]] += 1
    for number in np.flatnonzero((quotas == 0) & (shares > 0)):
        raise ValueError(
            f"The weight of source {number} comes to no row in an epoch of {bounds[-1]}."
        )
    return quotas


def _spread(places: tf.Tensor, rows: Any) -> Any:
    """A source's rows at `places`, counted from 1. At 0, where the row is another's, any filler."""
    if isinstance(rows, tf.RaggedTensor):
        return tf.gather(rows, tf.maximum(places - 1, 0))
    return tf.gather(tf.concat([tf.zeros_like(rows[:1]), rows], axis=0), places)
