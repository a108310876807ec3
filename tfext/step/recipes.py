"""DeepLab2's preprocessing for the STEP benchmarks, as pipelines of ordinary ops."""

from typing import Any

from tfext import ops
from tfext.engine.pipeline import Pipeline, pipeline
from tfext.engine.roles import Mask
from tfext.ops.geometry import Size
from tfext.ops.panoptic import PANOPTIC, PREV_PANOPTIC, VOID
from tfext.step.benchmarks import Benchmark

_PAD_VALUE = 127.5


def train_pipeline(
    name: str | Benchmark,
    two_frames: bool = False,
    *,
    crop_size: Size | None = None,
    min_scale: float = 0.5,
    max_scale: float = 2.0,
    scale_step: float = 0.1,
    sigma: float = 8,
    small_area: int = 4096,
    small_weight: float = 3,
    native: bool = True,
    noise: bool = True,
) -> Pipeline:
    """Scales, pads, crops and flips at random, and adds the targets.

    `image` is float32 from 0 to 255. With two frames it has 7 channels: this frame, the previous
    one, and the previous one's centres.
    """
    benchmark = Benchmark.of(name)
    size = benchmark.crop_size if crop_size is None else crop_size
    steps = [
        ops.Decode(),
        ops.RandomScale(min_scale, max_scale, scale_step, align_corners=True),
        ops.PadTo(size, _PAD_VALUE, where="random"),
        ops.RandomCrop(size),
        ops.FlipLr(),
        _targets(benchmark, sigma, small_area, small_weight, noise),
    ]
    if two_frames:
        steps.append(ops.Concat(("image", "prev_image", "prev_center")))
    return pipeline(steps, native=native, roles=_roles(benchmark, two_frames))


def eval_pipeline(
    name: str | Benchmark,
    two_frames: bool = False,
    *,
    crop_size: Size | None = None,
    sigma: float = 8,
    small_area: int = 4096,
    small_weight: float = 3,
    native: bool = True,
    noise: bool = True,
) -> Pipeline:
    """Pads at the bottom and right, and adds the targets.

    `panoptic_raw` is the untouched map and `size_raw` its size; in a batch it is padded to
    the largest. With two frames `image` has 6 channels, and `noise=False` keeps the previous
    centres where they are.
    """
    benchmark = Benchmark.of(name)
    steps = [
        ops.Decode(),
        ops.Copy("panoptic", "panoptic_raw"),
        ops.PadBatch("panoptic_raw", benchmark.void_id),
        ops.SizeOf("panoptic", "size_raw"),
        ops.PadTo(benchmark.crop_size if crop_size is None else crop_size, _PAD_VALUE, exact=True),
        _targets(benchmark, sigma, small_area, small_weight, noise),
    ]
    if two_frames:
        steps.append(ops.Concat(("image", "prev_image")))
    return pipeline(steps, native=native, roles=_roles(benchmark, two_frames))


def _targets(
    benchmark: Benchmark, sigma: float, small_area: int, small_weight: float, noise: bool
) -> ops.Op:
    ids = benchmark.void_label, benchmark.divisor
    return ops.PanopticTargets(
        tuple(benchmark.things), sigma, small_area, small_weight, *ids, noise
    )


def _roles(benchmark: Benchmark, two_frames: bool) -> dict[str, Any]:
    keys = [PANOPTIC, *[PREV_PANOPTIC] * two_frames] if benchmark.void_id != VOID else []
    return {key: Mask(benchmark.void_id) for key in keys}
