"""Each row of docs/migrating.md's tables does what the other library's transform does."""

import re

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import manual, support
from tfext.engine.registry import BUILT_IN

KERAS, TORCHVISION, ALBUMENTATIONS = "`tf.image` and Keras layers", "torchvision", "Albumentations"
NUM_DRAWS = 200


def table(library):
    """Returns the code in the two cells of each row of a section's first table, as lists."""
    section = manual.read("docs/migrating.md").split(f"## From {library}\n")[1].split("\n## ")[0]
    lines = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()
    rows = [line.split("|")[1:3] for line in lines]
    return [[re.findall("`(.*?)`", cell) for cell in row] for row in rows[2:]]


def pairs(library):
    """Returns each of a library's calls, with the spec that stands for it."""
    return [(call, "|".join(steps)) for calls, steps in table(library) for call in calls]


def gradient():
    """Returns an image whose red and green tell a pixel's position, and whose blue has edges."""
    y, x = np.indices((280, 340))
    return np.dstack([y * 0.9, x * 0.7, (x // 20 + y // 20) % 2 * 150]).astype(np.uint8)


def variation(images):
    """Returns the mean and the standard deviation of some draws, on a grid near the centre."""
    grids = []
    for image in map(np.asarray, images):
        rows, columns = (
            np.linspace(0.3 * side, 0.7 * side, 8).astype(int) for side in image.shape[:2]
        )
        grids.append(image[rows][:, columns])
    return np.mean(grids, axis=0), np.std(grids, axis=0)


class PeerTestCase(support.TestCase):
    def assertActsLike(self, spec, transform, image):
        """Compares pixels, or for a random op how they vary. `transform` is the peer's."""
        examples = tfext.with_seeds(tf.data.Dataset.from_tensors(image).repeat(NUM_DRAWS), seed=0)
        ours = examples.map(tfext.pipeline(spec)).as_numpy_iterator()
        first = [next(ours) for _ in range(40)]
        if all(np.array_equal(first[0], other) for other in first):
            return self.assertWithin(
                first[0], transform(image), 1e-5 if first[0].max() < 3 else 1.5
            )
        our_mean, our_deviation = variation([*first, *ours])
        their_mean, their_deviation = variation(transform(image) for _ in range(NUM_DRAWS))
        # In each channel, these must be small beside the variation that the peer's draws have.
        scale = their_deviation.mean(axis=(0, 1)) + 1
        self.assertLess((np.abs(our_mean - their_mean).mean(axis=(0, 1)) / scale).max(), 0.25)
        self.assertLess(
            (np.abs(our_deviation - their_deviation).mean(axis=(0, 1)) / scale).max(), 0.25
        )


class TablesTest(support.TestCase):
    def test_every_spec_runs(self):
        for library in (KERAS, TORCHVISION, ALBUMENTATIONS):
            self.assertGreater(len(pairs(library)), 8)
            for _, spec in pairs(library):
                with self.subTest(spec):
                    self.assertLen(tfext.pipeline(spec)(gradient()).shape, 3)

    def test_the_ops_that_apply_half_of_the_time(self):
        halves = [name for name, op in BUILT_IN.items() if getattr(op, "p", 1) != 1]
        self.assertCountEqual(halves, ["flip_lr", "flip_ud", "random_erasing", "copy_paste"])


@support.slow
class KerasTest(PeerTestCase):
    @parameterized.parameters(pairs(KERAS))
    def test_row(self, call, spec):
        keras.utils.set_random_seed(0)
        if call[0].isupper():
            transform = tf.function(eval(f"keras.layers.{call}"), autograph=False)
        else:
            transform = eval(f"lambda x: tf.image.{call}")
        self.assertActsLike(spec, transform, gradient())


@support.needs_frameworks("albumentations", "torchvision")
class FrameworksTest(PeerTestCase):
    @parameterized.parameters(pairs(TORCHVISION))
    def test_torchvision(self, call, spec):
        import torch
        from torchvision.transforms import v2

        torch.manual_seed(0)
        theirs = eval(call, vars(v2).copy())

        def transform(image):
            if call == "ToTensor()":
                return theirs(image).numpy()
            return theirs(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0).numpy()

        self.assertActsLike(spec, transform, gradient())

    @parameterized.parameters(pairs(ALBUMENTATIONS))
    def test_albumentations(self, call, spec):
        import albumentations

        theirs = albumentations.Compose([eval(call, vars(albumentations).copy())], seed=0)
        self.assertActsLike(spec, lambda image: theirs(image=image)["image"], gradient())


class OtherLibrariesTest(manual.SamplesTestCase):
    def test_the_mindspore_table(self):
        ds = tfext.Flowers102Dataset("samples/flowers102", usage="train", shuffle=False)
        size, batch_size, iterator, mapped, decoded, *resizes = (
            ours for _, (ours,) in table("MindSpore")
        )

        def run(code):
            return eval(code, {"tfext": tfext, "ds": ds, "f": lambda label: label + 1})

        self.assertEqual(run(size), 16)
        self.assertEqual(run(batch_size), 2)
        self.assertCountEqual(next(run(iterator)), ["image", "label"])
        self.assertEqual(next(iter(run(mapped)))["label"], 1)
        self.assertEqual(run(decoded).element_spec["image"].shape.as_list(), [None, None, 3])
        shapes = [tfext.pipeline(spec)(support.noise(64, 128, 3)).shape for spec in resizes]
        self.assertEqual(shapes, [(32, 48, 3), (32, 64, 3)])


if __name__ == "__main__":
    support.main()
