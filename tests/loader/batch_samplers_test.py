"""Tests the bucket and budget samplers, packing, and the image sizes that they go by."""

import os
from unittest import mock

import numpy as np
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.samplers import BucketSampler, BudgetSampler
from tfext.sources import sizes

BUCKETS = np.random.default_rng(0).permutation(np.repeat([3, 7, 20], [25, 13, 4]))


def numbers(count):
    return tfext.Table({"id": np.arange(count)})


def read_shards(count, shards, **options):
    """Returns, for each shard and each of its batches, the ids without the padding."""
    return [
        [
            batch["id"][batch.get("valid", slice(None))].numpy().tolist()
            for batch in tfext.load(numbers(count), num_shards=shards, shard_id=shard, **options)
        ]
        for shard in range(shards)
    ]


def flatten(batches):
    return [id for batch in batches for id in batch]


class BucketTest(support.TestCase):
    @parameterized.parameters("keep", "pad", "drop")
    @support.slow
    def test_shards_take_one_bucket_at_each_step_and_resume(self, remainder):
        options = {"sampler": BucketSampler(BUCKETS), "batch_size": 4, "remainder": remainder}
        shards = read_shards(42, 3, epochs=2, **options)
        together = [flatten(step) for step in zip(*shards, strict=True)]
        half = len(together) // 2
        self.assertEqual(half, 3 if remainder == "drop" else 6)
        self.assertEqual({len(set(BUCKETS[step])) for step in together}, {1})
        for epoch in (flatten(together[:half]), flatten(together[half:])):
            self.assertLen(set(epoch), len(epoch))
            self.assertLen(epoch, 36 if remainder == "drop" else 42)
        self.assertNotEqual(
            sorted(map(sorted, together[:half])), sorted(map(sorted, together[half:]))
        )
        if remainder != "pad":
            self.assertTrue(all(flatten(shards)))
        resumed = tfext.load(
            numbers(42), num_shards=3, shard_id=0, epochs=2, start_step=2, **options
        )
        self.assertLen(resumed, 2 * half - 2)
        found = [b["id"][b.get("valid", slice(None))].numpy().tolist() for b in resumed]
        self.assertEqual(found, shards[0][2:])

    def test_shards_in_different_epochs_repeat_no_record(self):
        options = {"sampler": BucketSampler(BUCKETS), "batch_size": 4, "num_shards": 2}
        first, second = (tfext.load(numbers(42), shard_id=n, **options) for n in range(2))
        early, late, other = ([b["id"].numpy().tolist() for b in d] for d in (first, first, second))
        self.assertCountEqual(flatten(late + other), range(42))
        self.assertNotEqual(sorted(map(sorted, early)), sorted(map(sorted, late)))

    def test_unshuffled(self):
        sampler = BucketSampler([1, 0, 1, 1, 0], shuffle=False)
        self.assertEqual(read_shards(5, 1, sampler=sampler, batch_size=2), [[[1, 4], [0, 2], [3]]])

    def test_images_get_their_buckets_shape_and_bad_ones_are_skipped(self):
        shapes = [(16, 16), (12, 20), (20, 12)]
        image_sizes = [(30, 31), (20, 40), (45, 20), (30, 50)] * 2
        files = {
            f"{n}.png": support.encode(support.noise(*size, 3), "PNG")
            for n, size in enumerate(image_sizes)
        }
        root = support.tree(files)
        photos = tfext.Folder(root)
        sampler = BucketSampler.by_aspect(photos.sizes(), shapes)
        (root / "1.png").write_bytes(files["1.png"][:-99])
        options = {"sampler": sampler, "batch_size": 4, "on_error": "skip"}
        batches = tfext.load(photos, preprocess=f"decode|resize_to_bucket({shapes})", **options)
        found = [tuple(batch["image"].shape[:3]) for batch in batches]
        self.assertCountEqual(found, [(2, 16, 16), (3, 12, 20), (2, 20, 12)])

    @parameterized.parameters(
        (BucketSampler([0] * 4), {}, "4 buckets for 5 records"),
        (BucketSampler([0] * 5), {"batch_size": None}, "needs a batch_size"),
        (BucketSampler([0] * 5), {"num_samples": 2}, "Slice the source"),
        (BucketSampler([0] * 4 + [9]), {"num_shards": 2, "shard_id": 0}, "of bucket 9 leave"),
        (BudgetSampler([1, 1, 1, 12, 1], 10), {}, "record 3 costs 12, over the budget of 10"),
        (BudgetSampler([1] * 5, 10), {"remainder": "drop"}, "batches of any size"),
        (BudgetSampler([9] * 5, 10), {"num_shards": 2, "shard_id": 0}, "shared out evenly"),
    )
    def test_refusals(self, sampler, options, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.load(numbers(5), sampler=sampler, **{"batch_size": 2} | options)


class BudgetTest(support.TestCase):
    @parameterized.named_parameters(
        ("any", lambda random: random.integers(0, 1025, 900), "keep"),
        ("long_tail", lambda random: np.minimum(random.lognormal(4.5, 1, 900), 1024), "keep"),
        ("quarters", lambda random: random.choice([256, 257, 512], 900), "pad"),
    )
    def test_batches_are_nearly_full_and_each_record_comes_once(self, draw, remainder):
        costs = draw(np.random.default_rng(0))
        options = {"sampler": BudgetSampler(costs, 1024), "batch_size": 24, "remainder": remainder}
        shards = read_shards(900, 2, epochs=2, **options)
        half = len(shards[0]) // 2
        self.assertLen(shards[1], 2 * half)
        epochs = [
            flatten(shard[part] for shard in shards) for part in (slice(half), slice(half, None))
        ]
        for batches in epochs:
            self.assertCountEqual(flatten(batches), range(900))
            totals = [costs[batch].sum() for batch in batches]
            self.assertLessEqual(max(totals), 1024)
            self.assertGreater(np.mean(totals), 0.85 * 1024)
        again = set(map(frozenset, epochs[0])) & set(map(frozenset, epochs[1]))
        self.assertLess(len(again), 0.25 * len(epochs[0]))

    @parameterized.product(remainder=["keep", "pad"], on_error=["raise", "skip"])
    @support.slow
    def test_packed_patches_come_from_the_right_image(self, remainder, on_error):
        pixels = [support.noise(4 * (1 + n % 3), 4 * (1 + n % 4), 3, seed=n) for n in range(9)]
        rows = [{"image": support.encode(p, "PNG"), "id": n} for n, p in enumerate(pixels)]
        if on_error == "skip":
            rows[4]["image"] = b"damaged"
        sampler = BudgetSampler([image.size // 48 for image in pixels], 16)
        spec = "decode|patches(4, positions_key='grid')|pack(['image', 'grid'], 16)"
        options = {"batch_size": 5, "remainder": remainder, "on_error": on_error}
        seen = []
        for batch in support.rows(tfext.load(rows, preprocess=spec, sampler=sampler, **options)):
            self.assertEqual(batch["image"].shape, (16, 48))
            self.assertFalse(batch["image"][batch["segment_ids"] == 0].any())
            for segment in set(batch["segment_ids"]) - {0}:
                id = batch["id"][segment - 1]
                seen.append(id)
                packed = {
                    key: batch[key][batch["segment_ids"] == segment]
                    for key in ("image", "grid", "positions")
                }
                self.assertSame(packed["positions"], np.arange(pixels[id].size // 48))
                for patch, (y, x) in zip(packed["image"], 4 * packed["grid"]):
                    self.assertSame(patch, pixels[id][y : y + 4, x : x + 4].ravel())
        self.assertCountEqual(seen, set(range(9)) - {4} if on_error == "skip" else range(9))

    def test_tokens_are_packed_without_their_padding_and_never_cut(self):
        texts = tfext.Table({"text": ["red", "red car red", "car"]})
        vocabulary = support.vocabulary("red", "car")
        spec = f"bert_tokenize({vocabulary!r}, 6, mask_key='mask')|pack('labels', %d, 'mask')"
        (batch,) = tfext.load(texts, preprocess=spec % 9, batch_size=3)
        self.assertSame(batch["segment_ids"], [1, 1, 2, 2, 2, 2, 3, 3, 0])
        self.assertSame(batch["positions"], [0, 1, 0, 1, 2, 3, 0, 1, 0])
        self.assertSame(batch["labels"] > 0, np.arange(9) < 8)
        with self.assertFails("record 1: pack.* the batch has 6 rows"):
            list(tfext.load(texts, preprocess=spec % 5, batch_size=3))
        for steps, message in {
            spec % 9: "needs a batch",
            spec % 9 + "|lower": "ends a pipeline",
        }.items():
            with self.assertRaisesRegex(ValueError, message):
                tfext.load(texts, preprocess=steps)


class SizesTest(support.TestCase):
    def test_headers_are_read_once_until_a_file_changes(self):
        exif = Image.Exif()
        exif[0x0112] = 6
        files = {
            "a.jpg": support.encode(support.noise(8, 20, 3), exif=exif),
            "b.png": support.encode(support.noise(5, 7), "PNG"),
            "c.webp": support.encode(support.noise(9, 3, 3), "WebP"),
        }
        expected = np.array([[20, 8], [5, 7], [9, 3]])
        root = support.tree(files)
        tar = support.write_tar(support.folder() / "all.tar", files.items())
        for open_source in (lambda: tfext.Folder(root), lambda: tfext.Tar(tar)):
            self.assertSame(open_source().sizes(), expected)
            self.assertSame(open_source()[[2, 0]].sizes(), expected[[2, 0]])
            with mock.patch.object(sizes, "_read_headers", side_effect=AssertionError):
                self.assertSame(open_source().sizes(), expected)
        (root / "c.webp").write_bytes(support.encode(support.noise(4, 4, 3), "WebP"))
        os.utime(root / "c.webp", (1, 1))
        self.assertSame(tfext.Folder(root).sizes()[2], [4, 4])
        (root / "b.png").write_bytes(b"")
        with self.assertFails("b.png.* is empty"):
            tfext.Folder(root).sizes()

    def test_decoded_images(self):
        rows = [{"photo": support.noise(3, 4 + n, 3)} for n in range(2)]
        self.assertSame(tfext.source(rows).sizes("photo"), np.array([[3, 4], [3, 5]]))

    def test_real_coco_needs_no_image(self):
        root = self.real("coco")
        coco = tfext.Coco(root / "annotations/instances_val2017.json", root / "val2017")
        with mock.patch.object(sizes, "_read_headers", side_effect=AssertionError):
            stated = coco.sizes()
        self.assertSame(stated, np.array([row["image"].shape[:2] for row in tfext.load(coco)]))


if __name__ == "__main__":
    support.main()
