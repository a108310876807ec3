"""Links instances across the frames of a video, so that each object keeps one id."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self, TypedDict, Unpack

import numpy as np
import scipy.optimize
import tensorflow as tf
from numpy.typing import ArrayLike

from tfext.common import arguments
from tfext.engine.panoptic_ids import DIVISOR
from tfext.ops.panoptic import heatmap
from tfext.step.benchmarks import Benchmark, BenchmarkLike
from tfext.step.ids import PNG_INSTANCES, join_ids, split_ids
from tfext.step.metric import as_ids, sequence_key

# For how many frames DeepLab2's two trackers keep a track that is missing.
_MOTION_PATIENCE = 5
_OVERLAP_PATIENCE = 10


@dataclasses.dataclass(eq=False)
class _Instance:
    """One object in one frame. A track is represented by its most recent instance.

    Attributes:
      id: Its panoptic id.
      label: Its class.
      pixels: The indices of its pixels in the flattened frame.
      width: The width of the frame.
      missed: For a track, the number of frames since it was last seen.
    """

    id: int
    label: int
    pixels: np.ndarray
    width: int
    missed: int = 0

    @functools.cached_property
    def coordinates(self) -> np.ndarray:
        """The y and x of its pixels, as two rows."""
        return np.stack(np.divmod(self.pixels, self.width))

    @functools.cached_property
    def centre(self) -> np.ndarray:
        """The rounded mean (y, x) of its pixels."""
        return np.array(np.round(self.coordinates.mean(axis=1)), np.int32)

    @functools.cached_property
    def box_area(self) -> int:
        """The area of the box between its outermost pixel centres."""
        return int(np.ptp(self.coordinates, axis=1).prod())


class _TrackMatch(NamedTuple):
    """An instance, and the track that it continues, or None if it starts a new one."""

    instance: _Instance
    track: _Instance | None


class _TrackerOptions(TypedDict, total=False):
    min_iou: float
    patience: int | None
    sigma: float
    nearest_first: bool


class Tracker:
    """Gives each object the same id in all frames of a video.

    Tracks are numbered from 1 in each sequence. `update` matches the instances of a frame to the
    existing tracks of their class in one of two ways:

    - **By motion**, if you pass it, as Motion-DeepLab does. An instance continues the free track
      that is nearest to where it came from, if the squared distance is below the area of that
      track's bounding box.
    - **By overlap** otherwise. Instances and tracks are paired so that the sum of their IoUs is
      largest, and a pair counts if its IoU is above `min_iou`.

    An instance without a match starts a new track.

    Args:
      things: The classes to track. Crowds and other classes are left unchanged.
      min_iou: The IoU that a match by overlap must exceed.
      divisor: The number that an id's class is multiplied by. A track number that reaches it raises
        an error. `Tracker.of` allows more tracks.
      patience: For how many frames a track may be missing. The default is DeepLab2's: 5 by motion,
        and 10 by overlap.
      sigma: The standard deviation of the Gaussians in `prev_center`.
      nearest_first: When matching by motion, whether the instance that is nearest to a track
        chooses first. If False, instances choose from the top of the frame down, as in
        Motion-DeepLab, where a new object can take the track of an old one.

    Example:
      >>> import tfext
      >>> tracker = tfext.step.Tracker.of("kitti_step")
      >>> tracker.update([[13001, 13001, 0, 13002]]).tolist()
      [[13001, 13001, 0, 13002]]
      >>> tracker.update([[13002, 13002, 0, 13001]]).tolist()  # The model has swapped the two cars.
      [[13001, 13001, 0, 13002]]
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
        self._things = [
            arguments.integer("each of things", thing, 0) for thing in dict.fromkeys(things)
        ]
        self._min_iou = arguments.number("min_iou", min_iou, 0, 1)
        self._divisor = arguments.integer("divisor", divisor, 2, 2**30)
        self._patience = None if patience is None else arguments.integer("patience", patience, 0)
        self._sigma = arguments.number("sigma", sigma, 0.1, 256)
        self._nearest_first = arguments.boolean("nearest_first", nearest_first)
        self._sequence: Hashable = None
        self._id_limit = self._divisor  # Track numbers must stay below this.
        self._size: tuple[int, ...] = (1, 1)  # The (height, width) of the last frame.
        self.reset()

    @classmethod
    def of(cls, benchmark: BenchmarkLike, **options: Unpack[_TrackerOptions]) -> Self:
        """Returns a tracker for a benchmark's classes.

        It allows up to 65,535 tracks in a sequence, which is what a PNG file can hold. A track
        number that is not below the divisor gets a long id: 2**24 + class x 65,536 + track. The
        metrics, `write_panoptic_png` and `Benchmark.split` understand long ids.

        Args:
          benchmark: A `Benchmark`, its name or its JSON file.
          **options: `min_iou`, `patience`, `sigma` and `nearest_first`, as for the constructor.
        """
        benchmark = Benchmark.of(benchmark)
        tracker = cls(benchmark.things, divisor=benchmark.divisor, **options)
        tracker._id_limit = max(benchmark.divisor, PNG_INSTANCES)
        return tracker

    def reset(self) -> None:
        """Forgets all tracks, to start a new sequence."""
        self._tracks: list[_Instance] = []
        self._count = 0  # The number of tracks started so far.

    def follow(self, sequence_id: ArrayLike) -> None:
        """Resets the tracker whenever a new sequence starts. Call it before each frame.

        Args:
          sequence_id: The name or number of the video that the next frame is from.
        """
        key = sequence_key(sequence_id)
        if key != self._sequence:
            self._sequence = key
            self.reset()

    def prev_center(self, size: Sequence[int] | np.ndarray | tf.Tensor | None = None) -> np.ndarray:
        """Returns an HxWx1 float32 heatmap with a Gaussian at each instance of the last frame.

        A two-frame model takes this as an input for the next frame.

        Args:
          size: A shape that starts with the (height, width). The default is the last frame's. Pass
            it to get zeros of the right size before the first frame.
        """
        height_and_width = np.ravel(self._size if size is None else size)[:2].tolist()
        # `heatmap` draws a batch of frames, and takes each centre as (frame, y, x).
        shape = tf.constant([1, *height_and_width])
        centres = [[0, *track.centre] for track in self._tracks if not track.missed]
        heatmaps = heatmap(shape, np.array(centres, np.int32).reshape(-1, 3), self._sigma, True)
        return heatmaps.numpy()[0, ..., None]

    def update(self, panoptic: ArrayLike, motion: ArrayLike | None = None) -> np.ndarray:
        """Takes the next frame's ids, and returns them with track numbers as instance numbers.

        If it raises an error, the tracker is unchanged.

        Args:
          panoptic: HxW or HxWx1 ids, such as those from `merge_panoptic`.
          motion: The HxWx2 offsets from each pixel to its instance's centre in the previous frame,
            as (y, x). Without them, instances are matched by overlap.
        """
        frame = as_ids("panoptic", panoptic)
        self._check_shapes(frame, motion)
        ids = frame.astype(np.int32).ravel()
        instances = self._find_instances(ids, width=frame.shape[1])
        if motion is None:
            matches = list(self._match_by_overlap(instances, ids.size))
            default_patience = _OVERLAP_PATIENCE
        else:
            matches = list(self._match_by_motion(instances, np.asarray(motion, np.float32)))
            default_patience = _MOTION_PATIENCE
        self._check_track_limit(num_new_tracks=sum(match.track is None for match in matches))

        for instance, track in matches:
            if track is None:
                self._count += 1
                instance.id = int(join_ids(instance.label, self._count, self._divisor))
            else:
                instance.id = track.id
            ids[instance.pixels] = instance.id
        self._size = frame.shape[:2]
        patience = default_patience if self._patience is None else self._patience
        self._update_tracks(instances, patience)
        return ids.reshape(frame.shape)

    def _check_shapes(self, ids: np.ndarray, motion: ArrayLike | None) -> None:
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

    def _check_track_limit(self, num_new_tracks: int) -> None:
        if self._count + num_new_tracks < self._id_limit:
            return
        problem = f"This sequence needs a track id of {self._id_limit}"
        if self._id_limit > self._divisor:
            raise ValueError(f"{problem}, which a PNG cannot hold. Call reset() between sequences.")
        raise ValueError(
            f"{problem}, which the divisor cannot hold. Use Tracker.of(benchmark), and reset() "
            "between sequences."
        )

    def _find_instances(self, ids: np.ndarray, width: int) -> list[_Instance]:
        """Returns the instances in a flattened frame, in the order of their first pixels."""
        # Classify runs of one id, since there are far fewer of those than pixels.
        run_starts = np.flatnonzero(np.diff(ids, prepend=-1))
        run_lengths = np.diff(run_starts, append=ids.size)
        run_ids = ids[run_starts]
        classes, numbers = split_ids(run_ids, self._divisor, max(self._things, default=0) + 1)
        is_instance = np.isin(classes, self._things) & (numbers > 0)
        label_by_id = dict(zip(run_ids[is_instance].tolist(), classes[is_instance].tolist()))

        pixels = np.flatnonzero(np.repeat(is_instance, run_lengths))
        pixels = pixels[np.argsort(ids[pixels], kind="stable")]
        unique_ids, group_starts = np.unique(ids[pixels], return_index=True)
        pixels_by_id = dict(zip(unique_ids.tolist(), np.split(pixels, group_starts[1:])))
        # A copy, so that a track does not keep the pixels of the whole frame in memory.
        return [
            _Instance(id, label, pixels_by_id[id].copy(), width)
            for id, label in label_by_id.items()
        ]

    def _match_by_motion(
        self, instances: list[_Instance], motion: np.ndarray
    ) -> Iterator[_TrackMatch]:
        """Lets each instance in turn take the free track that is nearest to where it came from.

        The track must be of the same class, and the squared distance below the area of its box.
        """
        tracks = self._tracks
        if not tracks:
            yield from (_TrackMatch(instance, None) for instance in instances)
            return
        centres = _stack_centres(instances)
        origins = centres.astype(np.float32) + motion[centres[:, 0], centres[:, 1]]
        track_centres = _stack_centres(tracks).astype(np.float32)
        # A row for each instance, and a column for each track.
        squared_distances = np.square(track_centres - origins[:, None]).sum(axis=2)
        is_other_class = np.not_equal.outer(
            [instance.label for instance in instances], [track.label for track in tracks]
        )
        squared_distances[is_other_class] = np.inf

        if self._nearest_first:
            rows = np.argsort(squared_distances.min(axis=1), kind="stable")
        else:
            rows = np.arange(len(instances))
        for row in rows:
            column = squared_distances[row].argmin()
            if squared_distances[row, column] < tracks[column].box_area:
                squared_distances[:, column] = np.inf  # The track is taken.
                yield _TrackMatch(instances[row], tracks[column])
            else:
                yield _TrackMatch(instances[row], None)

    def _match_by_overlap(
        self, all_instances: list[_Instance], num_pixels: int
    ) -> Iterator[_TrackMatch]:
        """Pairs the instances and tracks of each class so that the sum of their IoUs is largest."""
        for thing in self._things:
            instances = _select_class(all_instances, thing)
            tracks = _select_class(self._tracks, thing)
            ious = _iou_matrix(instances, tracks, num_pixels)
            rows, columns = scipy.optimize.linear_sum_assignment(-ious)
            # New tracks are numbered in the order of these matches, with unpaired instances first.
            paired_rows = set(rows)
            for row, instance in enumerate(instances):
                if row not in paired_rows:
                    yield _TrackMatch(instance, None)
            for row, column in zip(rows, columns):
                overlaps_enough = ious[row, column] > self._min_iou
                yield _TrackMatch(instances[row], tracks[column] if overlaps_enough else None)

    def _update_tracks(self, instances: list[_Instance], patience: int) -> None:
        """Makes this frame's instances the tracks, along with those that went missing recently."""
        seen_ids = {instance.id for instance in instances}
        missing = [track for track in self._tracks if track.id not in seen_ids]
        for track in missing:
            track.missed += 1
        self._tracks = instances + [track for track in missing if track.missed <= patience]


def _stack_centres(instances: list[_Instance]) -> np.ndarray:
    return np.array([instance.centre for instance in instances], int).reshape(-1, 2)


def _select_class(instances: list[_Instance], label: int) -> list[_Instance]:
    """Returns the instances of one class, sorted by id."""
    selected = [instance for instance in instances if instance.label == label]
    return sorted(selected, key=lambda instance: instance.id)


def _iou_matrix(instances: list[_Instance], tracks: list[_Instance], num_pixels: int) -> np.ndarray:
    """Returns the IoUs, with a row for each instance and a column for each track."""
    no_instance = len(instances)
    row_of_pixel = np.full(num_pixels, no_instance)
    for row, instance in enumerate(instances):
        row_of_pixel[instance.pixels] = row
    sizes = np.array([len(instance.pixels) for instance in instances])

    ious = np.zeros((len(instances), len(tracks)))
    for column, track in enumerate(tracks):
        counts = np.bincount(row_of_pixel[track.pixels], minlength=no_instance + 1)
        intersections = counts[:no_instance]
        ious[:, column] = intersections / (sizes + len(track.pixels) - intersections)
    return ious
