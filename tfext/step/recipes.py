"""DeepLab2's preprocessing for the STEP benchmarks, as pipelines of ordinary ops."""

from tfext import ops
from tfext.engine.panoptic_ids import PANOPTIC, PREV_PANOPTIC, VOID
from tfext.engine.pipeline import Pipeline, pipeline
from tfext.engine.roles import Mask, Role
from tfext.engine.sizes import Size
from tfext.step.benchmarks import Benchmark, BenchmarkLike

_PAD_VALUE = 127.5  # Mid-grey, as in DeepLab2.


def train_pipeline(
    name: BenchmarkLike,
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
    """Returns DeepLab2's preprocessing for training.

    It scales each frame by a random factor with aligned corners, pads it at a random position,
    takes a random crop, and flips it at random. Then it adds the targets of `panoptic_targets`.
    The output `image` is float32 from 0 to 255, padded with 127.5. Print the pipeline to get a spec
    that you can edit.

    Args:
      name: A `Benchmark`, its name or its JSON file.
      two_frames: Whether `image` has 7 channels: this frame, the previous frame, and `prev_center`,
        the heatmap of the previous frame's centres.
      crop_size: The output's (height, width). The default is the benchmark's: 385 x 1249 for
        "kitti_step", and 1089 x 1921 for "motchallenge_step".
      min_scale: The smallest factor to scale by.
      max_scale: The largest factor to scale by.
      scale_step: The spacing of the factors between those two.
      sigma: The standard deviation of the Gaussian at each centre, in pixels.
      small_area: An instance with fewer pixels than this counts as small.
      small_weight: The semantic loss weight of small instances.
      native: Whether to use tfext's C kernels. False uses only stock TensorFlow ops.
      noise: Whether to move the previous frame's centres at random, and add false ones.

    Example:
      >>> import tfext
      >>> frames = tfext.step.Tree("samples/kitti", "train", two_frames=True)
      >>> steps = tfext.step.train_pipeline("kitti_step", two_frames=True, crop_size=(65, 129))
      >>> next(iter(tfext.load(frames, preprocess=steps, batch_size=2)))["image"].shape
      TensorShape([2, 65, 129, 7])
    """
    benchmark = Benchmark.of(name)
    size = benchmark.crop_size if crop_size is None else crop_size
    steps = [
        ops.Decode(),
        ops.RandomScale(min_scale, max_scale, scale_step, align_corners=True),
        ops.PadTo(size, _PAD_VALUE, where="random"),
        ops.RandomCrop(size),
        ops.FlipLr(),
        _targets_op(benchmark, sigma, small_area, small_weight, noise),
    ]
    if two_frames:
        steps.append(ops.Concat(("image", "prev_image", "prev_center")))
    return pipeline(steps, native=native, roles=_map_roles(benchmark, two_frames))


def eval_pipeline(
    name: BenchmarkLike,
    two_frames: bool = False,
    *,
    crop_size: Size | None = None,
    sigma: float = 8,
    small_area: int = 4096,
    small_weight: float = 3,
    native: bool = True,
    noise: bool = True,
) -> Pipeline:
    """Returns DeepLab2's preprocessing for evaluation.

    It pads each frame at the bottom and right, and adds the targets of `panoptic_targets`. A frame
    that is larger than `crop_size` is an error. The output `image` is float32 from 0 to 255, padded
    with 127.5.

    The output also has `panoptic_raw`, the original HxWx1 map, and `size_raw`, its size. In a batch
    with several sizes, those maps are padded with void to the largest.

    Args:
      name: A `Benchmark`, its name or its JSON file.
      two_frames: Whether `image` has 6 channels: this frame and the previous frame.
      crop_size: The output's (height, width). The default is the benchmark's: 385 x 1249 for
        "kitti_step", and 1089 x 1921 for "motchallenge_step".
      sigma: The standard deviation of the Gaussian at each centre, in pixels.
      small_area: An instance with fewer pixels than this counts as small.
      small_weight: The semantic loss weight of small instances.
      native: Whether to use tfext's C kernels. False uses only stock TensorFlow ops.
      noise: Whether to move the previous frame's centres at random, and add false ones.

    Example:
      >>> import tfext
      >>> frames = tfext.step.Tree("samples/kitti", "val")
      >>> steps = tfext.step.eval_pipeline("kitti_step")
      >>> next(iter(tfext.load(frames, preprocess=steps)))["image"].shape
      TensorShape([385, 1249, 3])
    """
    benchmark = Benchmark.of(name)
    size = benchmark.crop_size if crop_size is None else crop_size
    steps = [
        ops.Decode(),
        ops.Copy("panoptic", "panoptic_raw"),
        ops.PadBatch("panoptic_raw", benchmark.void_id),
        ops.SizeOf("panoptic", "size_raw"),
        ops.PadTo(size, _PAD_VALUE, exact=True),
        _targets_op(benchmark, sigma, small_area, small_weight, noise),
    ]
    if two_frames:
        steps.append(ops.Concat(("image", "prev_image")))
    return pipeline(steps, native=native, roles=_map_roles(benchmark, two_frames))


def _targets_op(
    benchmark: Benchmark, sigma: float, small_area: int, small_weight: float, noise: bool
) -> ops.Op:
    return ops.PanopticTargets(
        things=tuple(benchmark.things),
        sigma=sigma,
        small_area=small_area,
        small_weight=small_weight,
        void_label=benchmark.void_label,
        divisor=benchmark.divisor,
        noise=noise,
    )


def _map_roles(benchmark: Benchmark, two_frames: bool) -> dict[str, Role]:
    """Returns roles that pad the maps with the benchmark's void id, if that is not the default."""
    if benchmark.void_id == VOID:
        return {}
    keys = [PANOPTIC, PREV_PANOPTIC] if two_frames else [PANOPTIC]
    return {key: Mask(benchmark.void_id) for key in keys}
