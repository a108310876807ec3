"""The manual's Albumentations recipe, as one step of a pipeline."""

import numpy as np

import tfext
from tests import manual, support


def recipe():
    """Returns the globals of the manual's sample, without loading its data."""
    return manual.find_block("docs/numpy.md", "import albumentations").up_to("batches = ").run()


def scenes(count=24):
    """Images of several sizes. Object n is a rectangle with the value n in the mask."""
    examples = []
    for number in range(count):
        height, width = 90 + 3 * number, 140 - number
        boxes = np.float32([[4, 6, 30, 40], [50, 45, 100, 85], [80, 2, 110, 20]])[: number % 4]
        mask = np.zeros((height, width, 1), np.uint8)
        for label, (left, top, right, bottom) in enumerate(boxes.astype(int), start=1):
            mask[top:bottom, left:right] = label
        image = support.noise(height, width, 3, seed=number)
        labels = np.arange(1, len(boxes) + 1)
        examples.append({"image": image, "mask": mask, "boxes": boxes, "labels": labels})
    source = tfext.source(examples)
    source.roles = {"boxes": tfext.roles.Boxes("xyxy", linked=["labels"])}
    return source


@support.needs_frameworks("albumentations")
class AlbumentationsTest(support.TestCase):
    def load(self, **arguments):
        options = {"shuffle": True, "batch_size": 4, "epochs": 4, **arguments}
        return tfext.load(scenes(), preprocess=recipe()["steps"], **options)

    def test_threads_and_resuming_change_nothing(self):
        alone = support.rows(self.load(num_parallel_workers=1))
        self.assertSame(support.rows(self.load(num_parallel_workers=8)), alone)
        self.assertSame(support.rows(self.load(num_parallel_workers=3, start_step=7)), alone[7:])
        images = {image.tobytes() for batch in alone for image in batch["image"]}
        self.assertLen(images, 4 * 24)

    def test_shapes_are_static_and_boxes_follow_the_mask(self):
        batches = self.load(num_parallel_workers=4)
        self.assertEqual(batches.element_spec["image"].shape, (4, 128, 128, 3))
        self.assertEqual(batches.element_spec["mask"].shape, (4, 128, 128, 1))
        num_boxes = 0
        for example in support.rows(batches.unbatch()):
            valid = example["objects_valid"]
            for box, label in zip(example["boxes"][valid], example["labels"][valid]):
                self.assertWithin(box, support.bounds(example["mask"][..., 0] == label), 3)
                num_boxes += 1
        self.assertBetween(num_boxes, 50, 4 * 36 - 1)  # Some have left the view.

    def test_real_photos_give_what_albumentations_gives_by_itself(self):
        import albumentations

        def flip_and_resize(example, rng):
            steps = [albumentations.HorizontalFlip(p=1), albumentations.Resize(60, 80)]
            params = albumentations.BboxParams("pascal_voc", ["labels"], clip=True)
            result = albumentations.Compose(steps, params)(
                image=example["image"], bboxes=example["boxes"], labels=example["labels"]
            )
            return {"image": result["image"], "boxes": result["bboxes"], "labels": result["labels"]}

        source = tfext.Coco(self.real("coco50/instances.json"), self.real("coco50/images"))[:12]
        actual = tfext.load(source, preprocess=["decode", tfext.numpy_step(flip_and_resize)])
        for ours, plain in zip(support.rows(actual), support.rows(tfext.load(source))):
            self.assertSame(ours, {k: np.asarray(v) for k, v in flip_and_resize(plain, 0).items()})

    def test_a_transform_that_is_not_seeded_gets_a_warning(self):
        import albumentations

        transform = albumentations.Compose([albumentations.GaussNoise(p=1)])
        step = tfext.numpy_step(lambda example, rng: transform(image=example["image"]))
        with self.assertWarnsRegex(UserWarning, "cannot be repeated or resumed"):
            tfext.load(scenes(4), preprocess=step)


if __name__ == "__main__":
    support.main()
