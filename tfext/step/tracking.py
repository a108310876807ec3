"""Gives each instance the id that it had in earlier frames."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import scipy.optimize
import tensorflow as tf

from tfext.common import arguments
from tfext.ops.panoptic import DIVISOR, heatmap
from tfext.step.benchmarks import Benchmark
from tfext.step.ids import PNG_INSTANCES, joined, split
from tfext.step.metric import as_ids, plain


@dataclasses.dataclass(eq=False)
class _Instance:
    id: int
    label: int  # Its class.
    pixels: np.ndarray  # Places in the flattened frame.
    width: int  # Of that frame.
    missed: int = 0  # As a track: in how many frames since.

    @functools.cached_property
    def places(self) -> np.ndarray:
        return np.stack(np.divmod(self.pixels, self.width))

    @functools.cached_property
    def centre(self) -> np.ndarray:
        return np.array(np.round(self.places.mean(axis=1)), np.int32)

    @functools.cached_property
    def box_area(self) -> int:
        return int(np.ptp(self.places, axis=1).prod())


Match = tuple[_Instance, _Instance | None]  # An instance, and the track that it goes on.


class Tracker:
    """Follows things through a sequence: by motion as Motion-DeepLab does, or else by overlap.

    Args:
      things: The classes to track. Crowds and other classes are left as they are.
      min_iou: An overlap must be above this.
      divisor: Ids are class x `divisor` + instance.
      patience: In how many frames a track may be missing. By default DeepLab2's: 5 by motion, and
        10 by overlap.
      sigma: Of the Gaussians in `prev_center`.
      nearest_first: By motion, the instance that is nearest to a track chooses first. False lets
        them choose from the top down, and gives DeepLab2's ids.
    """

    def __init__(
        self,
        things: Iterable[int],
        min_iou: float = 0.3,
        divisor: int = DIVISOR,
        *,
        patience: int | None = None,
        sigma: float = 8,
        nearest_first: bool = True,
    ) -> None:
        self._things = [arguments.integer("each of things", t, 0) for t in dict.fromkeys(things)]
        self._min_iou = arguments.number("min_iou", min_iou, 0, 1)
        self._divisor = arguments.integer("divisor", divisor, 2, 2**30)
        self._patience = (
            patience if patience is None else arguments.integer("patience", patience, 0)
        )
        self._sigma = arguments.number("sigma", sigma, 0.1, 256)
        self._nearest_first = arguments.boolean("nearest_first", nearest_first)
        self._sequence: Hashable = None
        self._id_limit = self._divisor
        self._size: tuple[int, ...] = (1, 1)
        self.reset()

    @classmethod
    def of(cls, benchmark: Any, **options: Any) -> Self:
        """For a `Benchmark`, its name or its JSON file. It follows up to 65,535 tracks.

        From the divisor up they get long ids, which the metrics, the PNG writer and
        `Benchmark.split` know.
        """
        known = Benchmark.of(benchmark)
        tracker = cls(known.things, divisor=known.divisor, **options)
        tracker._id_limit = max(known.divisor, PNG_INSTANCES)
        return tracker

    def reset(self) -> None:
        self._tracks: list[_Instance] = []
        self._count = 0

    def follow(self, sequence_id: Any) -> None:
        """Call it before each frame. It resets, if the last call named another sequence."""
        if plain(sequence_id) != self._sequence:
            self._sequence = plain(sequence_id)
            self.reset()

    def prev_center(self, size: Any = None) -> np.ndarray:
        """HxWx1 float32, for the next frame's input: a Gaussian at each of the last instances.

        By default it is of the last frame's size. Give `size` to have zeros before the first.
        """
        shape = [1, *np.ravel(self._size if size is None else size)[:2].tolist()]
        places = np.array(
            [[0, *track.centre] for track in self._tracks if not track.missed], np.int32
        )
        return heatmap(tf.constant(shape), places.reshape(-1, 3), self._sigma, True).numpy()[
            0, ..., None
        ]

    def update(self, panoptic: Any, motion: Any = None) -> np.ndarray:
        """The next frame's ids, with tracks in place of its instances.

        Args:
          panoptic: HxW or HxWx1 ids.
          motion: HxWx2, from each pixel to its instance's centre in the frame before, as (y, x).
        """
        given = as_ids("panoptic", panoptic)
        size, ids = self._checked_size(given, motion), given.astype(np.int32).ravel()
        instances = self._instances(ids, size[1])
        if motion is None:
            matches = list(self._by_overlap(instances, ids.size))
        else:
            matches = list(self._by_motion(instances, np.asarray(motion, np.float32)))
        if self._count + sum(track is None for _, track in matches) >= self._id_limit:
            holder, advice = "the divisor", "Use Tracker.of(benchmark), and reset()"
            if self._id_limit > self._divisor:
                holder, advice = "a PNG", "Call reset()"
            raise ValueError(
                f"This sequence needs a track id of {self._id_limit}, which {holder} cannot hold. "
                f"{advice} between sequences."
            )
        for instance, track in matches:
            self._count += track is None
            instance.id = (
                track.id if track else int(joined(instance.label, self._count, self._divisor))
            )
            ids[instance.pixels] = instance.id
        self._size = size
        self._age(
            instances, (10 if motion is None else 5) if self._patience is None else self._patience
        )
        return ids.reshape(given.shape)

    def _checked_size(self, ids: np.ndarray, motion: Any) -> tuple[int, ...]:
        size = ids.shape[:2]
        if ids.ndim < 2 or ids.shape[2:] not in ((), (1,)):
            raise ValueError(f"panoptic must be one frame, HxW or HxWx1, not {ids.shape}.")
        if motion is not None and tuple(np.shape(motion)) != (*size, 2):
            raise ValueError(f"motion must have the shape {(*size, 2)}, not {np.shape(motion)}.")
        if self._tracks and size != self._size:
            raise ValueError(
                f"This frame is {size}, and the last was {self._size}. Call reset() between "
                "sequences."
            )
        return size

    def _instances(self, ids: np.ndarray, width: int) -> list[_Instance]:
        """In the order of their first pixels."""
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        classes, numbers = split(ids[starts], self._divisor, max(self._things, default=0) + 1)
        chosen = np.isin(classes, self._things) & (numbers > 0)
        pixels = np.flatnonzero(np.repeat(chosen, np.diff(starts, append=ids.size)))
        pixels = pixels[np.argsort(ids[pixels], kind="stable")]
        distinct, firsts = np.unique(ids[pixels], return_index=True)
        labels = dict(zip(ids[starts[chosen]].tolist(), classes[chosen].tolist()))
        own = dict(zip(distinct.tolist(), np.split(pixels, firsts[1:])))
        return [_Instance(id, label, own[id].copy(), width) for id, label in labels.items()]

    def _by_motion(self, instances: list[_Instance], motion: np.ndarray) -> Iterator[Match]:
        """Each in turn takes the free track nearest to where it came from, if near enough."""
        tracks = self._tracks
        now, before = (
            np.array([e.centre for e in group], int).reshape(-1, 2) for group in (instances, tracks)
        )
        origins = now.astype(np.float32) + motion[now[:, 0], now[:, 1]]
        squares = np.square(before.astype(np.float32) - origins[:, None]).sum(axis=2)
        squares[
            np.not_equal.outer(*([each.label for each in group] for group in (instances, tracks)))
        ] = np.inf
        nearest = squares.min(axis=1, initial=np.inf)
        for row in np.argsort(nearest, kind="stable") if self._nearest_first else range(len(now)):
            column = squares[row].argmin() if tracks else 0
            goes_on = bool(tracks) and squares[row, column] < tracks[column].box_area
            if goes_on:
                squares[:, column] = np.inf
            yield instances[row], tracks[column] if goes_on else None

    def _by_overlap(self, instances: list[_Instance], area: int) -> Iterator[Match]:
        """Within each class, the pairing whose IoUs have the largest sum."""
        for thing in self._things:
            found, tracks = (
                sorted((each for each in group if each.label == thing), key=lambda i: i.id)
                for group in (instances, self._tracks)
            )
            owners, ious = np.full(area, len(found)), np.zeros((len(found), len(tracks)))
            for row, instance in enumerate(found):
                owners[instance.pixels] = row
            sizes = np.array([len(instance.pixels) for instance in found])
            for column, track in enumerate(tracks):
                shared = np.bincount(owners[track.pixels], minlength=len(found) + 1)[:-1]
                ious[:, column] = shared / (sizes + len(track.pixels) - shared)
            pairs = dict(zip(*scipy.optimize.linear_sum_assignment(-ious)))
            yield from ((each, None) for row, each in enumerate(found) if row not in pairs)
            for row, column in pairs.items():
                yield found[row], tracks[column] if ious[row, column] > self._min_iou else None

    def _age(self, instances: list[_Instance], patience: int) -> None:
        seen = {instance.id for instance in instances}
        missing = [track for track in self._tracks if track.id not in seen]
        for track in missing:
            track.missed += 1
        self._tracks = instances + [track for track in missing if track.missed <= patience]
