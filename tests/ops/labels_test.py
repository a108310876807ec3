"""Tests the ops that make labels. tests/compat/model_labels_test.py has transformers as oracle."""

import json
import runpy

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tests.compat.pretrained_test import processor_folder
from tfext.roles import Boxes

# In a 20x40 image: a box, a crowd, an empty box, one that sticks out, one outside, and a tiny one.
OBJECTS = {
    "boxes": np.float32(
        [[4, 2, 12, 12], [0, 0, 9, 9], [5, 5, 5, 9], [30, 10, 50, 30], [41, 2, 45, 9], [8, 8, 9, 9]]
    ),
    "labels": np.int32([1, 2, 3, 4, 5, 6]),
    "is_crowd": np.array([0, 1, 0, 0, 0, 0], bool),
    "area": np.float32([40, 81, 0, 60, 28, 1]),
}
TARGETS = np.float32([[8, 7, 8, 10], [35, 15, 10, 10], [8.5, 8.5, 1, 1]]) / [40, 20, 40, 20]
ROLES = {"boxes": Boxes("xyxy", linked=["labels", "is_crowd", "area"])}
MASK = np.uint8([[0, 1, 2], [255, 2, 2]])


def run(spec, fields=OBJECTS, roles=ROLES):
    return tfext.pipeline(spec, roles=roles)({"image": support.noise(20, 40, 3), **fields})


class DetrLabelsTest(support.TestCase):
    @parameterized.parameters(
        "", "pad_objects(9, fill={'boxes': 3})|", "convert_boxes('yxyx', True)|"
    )
    def test_only_single_objects_with_a_box_are_targets(self, before):
        result = run(f"{before}detr_labels")
        self.assertCountEqual(result, ["image", "labels"])
        self.assertWithin(result["labels"].pop("boxes"), TARGETS, 1e-6)
        expected = {"class_labels": [1, 4, 6], "iscrowd": [0, 0, 0], "size": [20, 40]}
        self.assertSame(result["labels"], expected)

    def test_tiny_boxes_stay_and_areas_follow_their_boxes(self):
        labels = run("prepare_detr_labels|resize((10, 10))|detr_labels")["labels"]
        self.assertWithin(labels["boxes"], TARGETS, 1e-6)
        self.assertWithin(labels["area"], np.float32([40, 60, 1]) / 8, 1e-5)
        self.assertSame((labels["size"], labels["orig_size"]), ([10, 10], [20, 40]))
        cropped = run("prepare_detr_labels|central_crop((20, 30))|detr_labels")["labels"]
        self.assertWithin(cropped["area"], [35, 30, 1], 1e-5)

    def test_preparing_leaves_decoding_and_resizing_in_one_pass(self):
        spec = "decode|prepare_detr_labels|resize(8)"
        self.assertStartsWith(tfext.pipeline(spec).explain(), f"1. {spec}\n")

    def test_a_declared_min_size_holds(self):
        roles = {"boxes": Boxes("xyxy", linked=ROLES["boxes"].linked, min_size=2)}
        labels = run("prepare_detr_labels|flip_lr(1)|detr_labels", roles=roles)["labels"]
        self.assertSame(labels["class_labels"], [1, 4])

    @parameterized.parameters(("label", "is_crowd"), ("category", "iscrowd"))
    def test_nested_objects_of_tfds_and_hugging_face(self, class_name, crowd_name):
        objects = {
            "bbox": OBJECTS["boxes"],
            class_name: OBJECTS["labels"],
            crowd_name: OBJECTS["is_crowd"].astype(int),
        }
        linked = [f"objects/{class_name}", f"objects/{crowd_name}"]
        given = {"objects": objects, "image/id": 7}, {"objects/bbox": Boxes("xyxy", linked=linked)}
        labels = run("detr_labels", *given)["labels"]
        self.assertSame((labels["class_labels"], labels["image_id"]), ([1, 4, 6], [7]))
        self.assertSame(run("drop_objects", *given)["objects"][class_name], [1, 3, 4, 5, 6])

    def test_drop_objects_leaves_data_without_crowds(self):
        result = run("drop_objects", {"boxes": OBJECTS["boxes"]}, {"boxes": Boxes("xyxy")})
        self.assertSame(result["boxes"], OBJECTS["boxes"])

    def test_errors(self):
        unlinked = {"boxes": Boxes("xyxy")}
        names = OBJECTS | {"labels": list("abcdef")}
        for arguments, message in [
            (("detr_labels|flip_lr",), "ends a pipeline. Put flip_lr"),
            (("detr_labels", OBJECTS, unlinked), "not clear which field holds the classes"),
            (("detr_labels", names), '"labels" is string .* put lookup first'),
            (("detr_labels", {}, {}), "no field has the role Boxes"),
            (("drop_objects", OBJECTS, unlinked), '"is_crowd" is no value of each box'),
        ]:
            with self.assertRaisesRegex(ValueError, message):
                run(*arguments)

    @parameterized.parameters("keep", "drop", "pad")
    @support.slow
    def test_padded_boxes_lie_on_their_pixels_when_examples_fail(self, remainder):
        def record(height, width, is_damaged=False):
            pixels = np.zeros((height, width, 3), np.uint8)
            pixels[2:8, 4:10] = 255
            image = support.encode(pixels, "PNG")
            return {
                "image": image[:-30] if is_damaged else image,
                "boxes": np.float32([[4, 2, 10, 8]]),
                "labels": np.int64([1]),
            }

        sizes = [(10, 30), (90, 90, True), (20, 12), (40, 16), (12, 12), (14, 50), (11, 11)]
        steps = tfext.pipeline(
            "decode|pad_batch('image')|detr_labels(padded=True)",
            roles={"boxes": Boxes("xyxy", linked=["labels"])},
        )
        options = {"batch_size": 3, "on_error": "skip", "remainder": remainder}
        num_boxes = 0
        for batch in tfext.load([record(*size) for size in sizes], preprocess=steps, **options):
            height, width = batch["image"].shape[1:3]
            for row in np.flatnonzero(batch.get("valid", [True] * len(batch["image"]))):
                self.assertSame(batch["labels"]["size"][row], [height, width])
                in_pixels = batch["labels"]["boxes"][row] * [width, height, width, height]
                self.assertWithin(in_pixels, [[7, 5, 6, 6]], 1e-5)
                num_boxes += 1
        self.assertEqual(num_boxes, 6)

    @support.slow
    def test_no_recipe_makes_a_crowd_a_target(self):
        recipes = runpy.run_path(str(support.ROOT / "docs/gallery.py"))["read_recipes"]()
        crowd = {"category_id": 2, "iscrowd": 1, "bbox": [2, 2, 26, 16]}
        single = {"category_id": 1, "iscrowd": 0, "bbox": [4, 4, 22, 12]}
        outline = {"image_id": 0, "segmentation": [[4, 4, 26, 4, 26, 16, 4, 16]]}
        instances = {
            "images": [{"id": 0, "file_name": "a.png", "height": 20, "width": 30}],
            "annotations": [crowd | outline, single | outline],
            "categories": [{"id": 1, "name": "one"}, {"id": 2, "name": "many"}],
        }
        root = support.tree({"a.png": None, "instances.json": json.dumps(instances).encode()})
        coco = tfext.Coco(root / "instances.json", root, masks=True)
        for name in ("early", "late", "jitter"):
            steps = [recipes[name], "keep('labels')"]
            batches = tfext.load(coco, preprocess=steps, batch_size=1, epochs=4)
            classes = np.concatenate([batch["labels"][0] for batch in batches])
            self.assertEqual(classes.max(), 1, name)


class MapLabelsTest(support.TestCase):
    def test_reducing_and_a_mask_for_each_class(self):
        given = {"mask": MASK[..., None]}
        plain = tfext.pipeline("segmentation_labels")(given)
        self.assertSame(plain, {"labels": MASK})
        self.assertEqual(plain["labels"].dtype, tf.int64)
        reduced = tfext.pipeline("segmentation_labels(reduce_labels=True)")(given)
        self.assertSame(reduced, {"labels": [[255, 0, 1], [255, 1, 1]]})
        expected = {"class_labels": [0, 1], "mask_labels": np.float32([MASK == 1, MASK == 2])}
        self.assertSame(tfext.pipeline("class_masks")(reduced), expected)

    def test_colours_are_refused(self):
        with self.assertFails("several channels.*colors_to_ids"):
            tfext.pipeline("segmentation_labels")({"mask": support.noise(4, 4, 3)})

    def test_class_names_follow_the_reduction(self):
        source = tfext.source([{"mask": MASK}])
        source.class_names = ["background", "cat", "dog"]
        for end in ("", "|class_masks"):
            labelled = tfext.load(source, preprocess=f"segmentation_labels(True){end}")
            self.assertEqual(labelled.class_names[:2], ["cat", "dog"])


class PretrainedLabelsTest(support.TestCase):
    @parameterized.parameters(
        ("Segformer", {"size": 6}), ("Beit", {"size": 6}), ("DPT", {"size": 6})
    )
    def test_the_loss_ignores_what_augment_pads(self, name, settings):
        steps = tfext.pretrained(
            processor_folder(name, **settings), labels=True, augment="pad_to(6)"
        )
        result = steps({"image": support.noise(2, 3, 3), "mask": MASK, "file_name": "a"})
        self.assertCountEqual(result, ["pixel_values", "labels"])
        self.assertSame(result["labels"], np.pad(MASK, [(0, 4), (0, 3)], constant_values=255))

    @parameterized.parameters("Detr", "Yolos", "RTDetr", "Segformer", "Mask2Former")
    def test_the_printed_spec_is_the_pipeline(self, name):
        steps = tfext.pretrained(processor_folder(name), labels=True)
        self.assertEqual(tfext.pipeline(str(steps)), steps)

    @parameterized.parameters(
        ("ViT", {}, True, "takes no labels"),
        ("Sam", {}, True, "takes no labels"),
        ("Detr", {}, "boxes", "labels must be"),
        ("Detr", {"do_convert_annotations": False}, True, "do_convert_annotations=False"),
        ("Detr", {"do_pad": "no"}, False, "do_pad must be"),
        ("Detr", {"size": {"longest_edge": 800}}, False, "not know size="),
        ("RTDetr", {"size_divisor": 32}, False, "not know RTDetr's setting size_divisor"),
        ("Mask2Former", {"do_reduce_labels": True}, True, "needs an ignore_index"),
        ("Owlv2", {"do_pad": False}, False, "do_pad must be"),
        ("Owlv2", {"size": [64, 96]}, False, "no square"),
        ("Sam", {"size": {"height": 9, "width": 9}}, False, "no longest_edge"),
    )
    def test_what_cannot_be_done_is_refused_by_name(self, name, settings, labels, message):
        with self.assertRaisesRegex(ValueError, message):
            tfext.pretrained(processor_folder(name, **settings), labels=labels)


class MaskFillTest(support.TestCase):
    def test_later_ops_pad_with_it(self):
        example = {"image": np.zeros((1, 1, 3), np.uint8), "mask": np.ones((1, 1), np.uint8)}
        padded = tfext.pipeline("mask_fill(7)|pad_to((1, 2))")(example)
        self.assertEqual(padded["mask"].numpy().tolist(), [[1, 7]])


if __name__ == "__main__":
    support.main()
