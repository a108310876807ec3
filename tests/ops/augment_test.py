"""Warps, RandAugment, erasing, mixing and views."""

import collections

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, ImageEnhance, ImageOps

import tfext
from tests import support
from tests.ops.colour_test import RGB, run
from tfext import ops
from tfext.kernels.library import kernels


def draws(spec, count, **example):
    dataset = tfext.with_seeds(tf.data.Dataset.from_tensors(example).repeat(count), 0)
    return support.rows(dataset.map(tfext.pipeline(spec)).batch(count))[0]


@parameterized.parameters(True, False)
class WarpTest(support.TestCase):
    def test_flips_and_quarter_turns_equal_numpy(self, native):
        self.assertSame(run("flip_ud(1)|flip_lr(0)", native=native)["image"], RGB[::-1])
        for turns in range(-1, 4):
            spec = f"central_crop((30, 41))|rot90({turns})|flip_lr(1)|pad_to(50)"
            result = run(f"decode|{spec}", support.encode(RGB, "PNG"), native, mask=RGB[..., 0])
            expected = np.rot90(RGB[7:37, 14:55], turns)[:, ::-1]
            self.assertSame(result["image"][: len(expected), : expected.shape[1]], expected)
            self.assertSame(result["mask"], result["image"][..., 0])

    def test_rotate_equals_pillow(self, native):
        pipeline = tfext.pipeline("rotate(17, fill=(1, 2, 3))", masks={"mask": 999}, native=native)
        result = pipeline({"image": RGB, "mask": RGB[..., 0].astype(np.int32)})
        expected = Image.fromarray(RGB).rotate(17, Image.BILINEAR, fillcolor=(1, 2, 3))
        self.assertWithin(result["image"], np.asarray(expected), 1)
        mask = Image.fromarray(RGB[..., 0].astype(np.int32)).rotate(17, fillcolor=999)
        self.assertLess(
            np.mean(result["mask"] != np.asarray(mask)), 0.003
        )  # Its fixed point's ties.

    def test_affine_parts(self, native):
        square = RGB[:40, :40]
        shifted = run("affine(translate=0.25)", square, native)["image"]
        self.assertSame(shifted, np.pad(square[:30, :30], [(10, 0), (10, 0), (0, 0)]))
        zoomed = run("affine(90, scale=2, method='nearest')", square, native)["image"]
        self.assertSame(zoomed, np.rot90(square[10:30, 10:30].repeat(2, 0).repeat(2, 1)))
        self.assertSame(run("affine(30, shear=9, p=0)", square, native)["image"], square)


def torchvisions_outcomes(image, strength):
    """What its Pillow back end does."""
    yield from (image, ImageOps.autocontrast(image), ImageOps.equalize(image))
    yield ImageOps.solarize(image, 255 * (1 - strength))
    yield ImageOps.posterize(image, round(8 - 4 * strength))
    for signed in (strength, -strength):
        for kind in ("Brightness", "Color", "Contrast", "Sharpness"):
            yield getattr(ImageEnhance, kind)(image).enhance(1 + 0.9 * signed)
        x, y = (int(signed * 150 / 331 * side) for side in image.size)
        yield image.rotate(30 * signed)
        for b, c, d, f in [
            (0.3 * signed, 0, 0, 0),
            (0, x, 0, 0),
            (0, 0, 0.3 * signed, 0),
            (0, 0, 0, y),
        ]:
            yield image.transform(image.size, Image.AFFINE, (1, b, c, d, 1, f))


class RandaugTest(support.TestCase):
    @support.slow
    def test_each_outcome_is_one_of_torchvisions_at_its_rate(self):
        expected = np.int32(list(torchvisions_outcomes(Image.fromarray(RGB), 13 / 30)))
        images = draws("randaug(1, 13, 'torchvision')", 1400, image=RGB)["image"]
        counts = np.zeros(len(expected))
        for image, count in zip(*np.unique(images, axis=0, return_counts=True)):
            errors = np.mean(np.abs(expected - image) > 1, axis=(1, 2, 3))
            self.assertLess(errors.min(), 0.003)  # Pillow warps in fixed point.
            counts[errors.argmin()] += count
        self.assertWithin(counts, [100] * 5 + [50] * 18, 35)

    @parameterized.parameters("big_vision", "timm", "torchvision")
    def test_masks_and_boxes_follow_and_the_fallback_agrees(self, style):
        mask = np.zeros((64, 64), np.uint8)
        mask[24:40, 20:44] = 1
        given = {"image": support.noise(64, 64, 3), "mask": mask, "boxes": [[20, 24, 44, 40]]}
        roles, moved = {"boxes": tfext.roles.Boxes("xyxy")}, 0
        ours, fallback = (
            tf.function(tfext.pipeline(f"randaug(1, 1, {style!r})", roles=roles, native=native))
            for native in (True, False)
        )
        for seed in range(60):
            example = {
                key: tf.constant(value) for key, value in (given | {"_seed": [seed, 0]}).items()
            }
            result, other = ours(example), fallback(example)
            self.assertWithin(result["image"], other["image"], 1)
            self.assertSame(result["mask"], other["mask"])
            self.assertWithin(result["boxes"][0], support.bounds(result["mask"]), 1)
            moved += not np.array_equal(result["boxes"], given["boxes"])
        self.assertBetween(moved, 3, 35)

    def test_any_program_runs_or_is_refused(self):
        random, refused = np.random.default_rng(0), 0
        for _ in range(1500):
            frames = support.noise(2, *random.choice([0, 1, 2, 7], 2), random.choice([1, 3, 3, 5]))
            program = random.choice(
                [0, 0, 0, 0.3, 1, -1, 9, 300, -1e17],
                (3, 12),
                p=[0.28] * 3 + [0.04] * 2 + [0.02] * 4,
            )
            program[:, 0] = random.integers(16, size=3)
            frames = frames.astype(random.choice(["u1", "u1", "f4", "i8"]))
            try:
                result = kernels(True).tfext_augment(
                    frames, program, np.zeros((1, 3, 256), np.uint8)
                )
                self.assertEqual(result.shape, frames.shape)
            except tf.errors.InvalidArgumentError:
                refused += 1
        self.assertBetween(refused, 100, 1400)

    def test_one_of_chooses_evenly(self):
        image = np.uint8([[[10], [20]]])
        results = draws("one_of('invert', 'flip_lr(1)', '')", 600, image=image)["image"]
        counts = collections.Counter(results[:, 0, 0, 0].tolist())
        self.assertWithin([counts[level] for level in (245, 20, 10)], [200] * 3, 45)


class ErasingTest(support.TestCase):
    def test_one_rectangle_within_the_ranges_at_the_rate(self):
        images = draws(
            "random_erasing(0.7, (0.1, 0.2), value=7)", 400, image=np.zeros((40, 60, 1), np.uint8)
        )
        erased = [image[..., 0] > 0 for image in images["image"] if image.any()]
        self.assertBetween(len(erased), 245, 315)
        for inside in erased:
            left, top, right, bottom = support.bounds(inside)
            self.assertEqual(inside.sum(), (right - left) * (bottom - top))
            self.assertBetween(inside.mean(), 0.09, 0.22)

    def test_noise_after_the_value_range_is_normal(self):
        result = run("value_range(5, 6)|random_erasing(1, 0.5, 1, 'random')")["image"].numpy()
        self.assertWithin([result[result < 5].mean(), result[result < 5].std()], [0, 1], 0.06)


class Shades(tfext.Source):
    never_throws = True

    def __len__(self):
        return 7

    def read(self, records, context):
        context.require(records != 2, "it is bad.")
        shade = tf.cast(records * 30 + 10, tf.uint8)[:, None, None, None]
        return {"image": shade + tf.zeros([16, 20, 3], tf.uint8), "labels": records}


class MixupTest(support.TestCase):
    @parameterized.parameters("mixup(1)", "mixup(0, 1)")
    def test_labels_weigh_what_the_pixels_do_and_no_padding_is_mixed_in(self, op):
        options = {"batch_size": 5, "remainder": "pad", "on_error": "skip", "epochs": 3}
        spec, shades = f"value_range(0, 255)|onehot(7)|{op}", np.arange(7) * 30 + 10
        batches = support.rows(tfext.load(Shades(), preprocess=spec, **options))
        for batch, own in zip(batches, [[0, 1, 3, 4], [5, 6]] * 3, strict=True):
            labels = batch["labels"][batch["valid"]]
            self.assertWithin(batch["image"][batch["valid"]].mean((1, 2, 3)), labels @ shades, 1e-2)
            self.assertWithin(
                labels[range(len(own)), own] + labels[range(len(own)), np.roll(own, len(own) // 2)],
                np.ones(len(own)),
                1e-6,
            )
        self.assertGreater(len({batch["labels"].max(1)[0] for batch in batches}), 3)
        resumed = tfext.load(Shades(), preprocess=spec, start_step=4, **options)
        self.assertSame(support.rows(resumed), batches[4:])

    def test_fused_equals_fallback_equals_op_by_op_over_any_batched_dataset(self):
        spec = "value_range|random_erasing(0.7, value='random')|mixup(0.8, 1)"
        self.assertNotIn("\n2.", tfext.pipeline(spec).explain(batched=True))
        rows = {"image": support.noise(24, 9, 11, 3), "labels": np.eye(24, dtype=np.float32)}
        examples = tfext.with_seeds(tf.data.Dataset.from_tensor_slices(rows), 0)
        ours, fallback = (
            examples.batch(4).map(tfext.pipeline(spec, native=n)) for n in (True, False)
        )
        apart = (
            examples.map(tfext.pipeline(spec.rpartition("|")[0])).batch(4).map(ops.Mixup(0.8, 1))
        )
        for batch, *others in zip(*map(support.rows, (ours, fallback, apart))):
            for other in others:
                self.assertWithin(batch["image"], other["image"], 1e-6)
                self.assertSame(batch["labels"], other["labels"])

    def test_mistakes(self):
        with self.assertRaisesRegex(ValueError, "mixup needs a batch"):
            run("mixup", labels=[0.0, 1.0])
        with self.assertRaisesRegex(ValueError, "mixup needs a batch"):
            tfext.load(Shades(), preprocess="onehot(7)|mixup")
        with self.assertRaisesRegex(ValueError, "Put onehot before it"):
            run("mixup", RGB[None], labels=[1])
        with self.assertRaisesRegex(ValueError, 'cannot mix "mask"'):
            run("mixup", RGB[None], labels=[[1.0]], mask=RGB[None])


class ViewsTest(support.TestCase):
    def test_one_decode_gives_independent_views(self):
        pipeline = tfext.pipeline(
            "views(big=(2, 'random_crop(20)'), small=(6, 'random_crop(5)'))|value_range"
        )
        given = {"image": support.encode(RGB, "PNG")}
        function = support.traced(pipeline, given)
        result = function(given)
        self.assertEqual(
            {key: value.shape for key, value in result.items()},
            {"big": (2, 20, 20, 3), "small": (6, 5, 5, 3)},
        )
        self.assertLen(np.unique(result["small"], axis=0), 6)
        graph = function.get_concrete_function().graph.as_graph_def()
        self.assertEqual(str(graph).count('op: "TfextDecode"'), 1)

    def test_a_value_range_within_a_view_waits_for_the_batch_with_the_same_result(self):
        def views(tone):
            return f"views(a=(2, 'random_crop(2){tone}'), b=(9, 'random_crop(3)'))"

        within = tfext.pipeline(views("|value_range(0, 1)"))
        self.assertRegex(within.explain(batched=True), 'value_range.*key="a".*\n.*whole batches')
        photos = [{"image": support.noise(5, 5, 3, seed=n)} for n in range(3)]
        toned, plain = (
            next(iter(tfext.load(photos, preprocess=steps, batch_size=3, seed=0)))
            for steps in (within, views(""))
        )
        self.assertSame(toned, {"a": plain["a"].numpy() / np.float32(255), "b": plain["b"]})
        with self.assertRaisesRegex(ValueError, "is uint16"):
            within({"image": np.full((5, 5, 3), 60_000, np.uint16)})

    def test_repeated_augmentation_with_shards_and_resume(self):
        def shard(id, **options):
            sampler = tfext.samplers.RepeatedSampler(3)
            steps = "random_erasing(1)"
            return support.rows(
                tfext.load(
                    Shades()[3:],
                    preprocess=steps,
                    sampler=sampler,
                    epochs=1,
                    num_shards=2,
                    shard_id=id,
                    **options,
                )
            )

        first, second = shard(0), shard(1)
        rows = [row for pair in zip(first, second) for row in pair]
        labels = np.reshape([row["labels"] for row in rows], (4, 3))
        self.assertSame(np.sort(labels, axis=0), np.arange(3, 7)[:, None].repeat(3, 1))
        self.assertLen(np.unique([row["image"] for row in rows], axis=0), 12)
        self.assertSame(shard(1, start_step=4), second[4:])


if __name__ == "__main__":
    support.main()
