"""`tfext.pretrained(labels=True)` against transformers' labels and losses.

`make test-frameworks` runs it.
"""

import json
from unittest import mock

import numpy as np
from absl.testing import parameterized
from PIL import Image, ImageOps

import tfext
from tests import manual, support
from tests.compat.pretrained_test import processor_folder

SMALL = {"shortest_edge": 96, "longest_edge": 128}
SQUARE = {"height": 128, "width": 128}
FRAME = {"size": {"max_height": 128, "max_width": 128}, "do_pad": True}


def load_processor(kind, folder):
    import transformers

    return getattr(transformers, f"{kind}ImageProcessor").from_pretrained(folder)


def whole_batch(source, folder, labels=True, **options):
    """Returns all of a source as one batch of PyTorch's."""
    steps = tfext.pretrained(folder, labels=labels, **options)
    arguments = {"batch_size": len(source), "remainder": "keep"}
    (batch,) = tfext.torch.DataLoader(source, preprocess=steps, **arguments)
    return batch


def tiny_model(kind, num_labels):
    """Returns a small, randomly initialised model for the processor of that name."""
    import transformers as hf

    def backbone(*stages):
        features = [f"stage{stage}" for stage in stages]
        return hf.ResNetConfig(
            embedding_size=8, hidden_sizes=[32] * 4, depths=[1] * 4, out_features=features
        )

    vit = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "image_size": 128}
    layers = {"encoder_layers": 1, "decoder_layers": 2}
    settings = {
        "Detr": {"backbone_config": backbone(4), **layers},
        "ConditionalDetr": {"backbone_config": backbone(4), **layers},
        "DeformableDetr": {"backbone_config": backbone(2, 3, 4), **layers},
        "RTDetr": {"backbone_config": backbone(2, 3, 4), "encoder_in_channels": [32] * 3, **layers},
        "Yolos": vit | {"num_hidden_layers": 1, "image_size": [128, 128]},
        "GroundingDino": {
            "backbone_config": hf.SwinConfig(
                embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]
            ),
            "text_config": hf.BertConfig(num_hidden_layers=1, hidden_size=12, intermediate_size=8),
            "num_queries": 30,
            **layers,
        },
        "Segformer": {"depths": [1] * 4},
        "Beit": vit | {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4]},
        "DPT": vit
        | {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3], "fusion_hidden_size": 8}
        | {"neck_hidden_sizes": [8] * 4},
        "MobileViT": {},
        "Mask2Former": {"backbone_config": backbone(1, 2, 3, 4), "train_num_points": 99, **layers},
    }[kind]
    tasks = ("ObjectDetection", "SemanticSegmentation", "UniversalSegmentation")
    (name,) = (f"{kind}For{task}" for task in tasks if hasattr(hf, f"{kind}For{task}"))
    return getattr(hf, name)(getattr(hf, f"{kind}Config")(num_labels=num_labels, **settings))


@support.needs_frameworks("transformers")
class BoxLabelsTest(support.TestCase):
    def coco(self, is_flipped=False, **options):
        """Returns a source, and its images and annotations as transformers takes them.

        It has a crowd and an image without objects. Boxes that are empty, inverted, tiny or partly
        outside their image are added.
        """
        instances = json.loads(self.real("coco/annotations/instances_val2017.json").read_text())
        first = instances["annotations"][0]
        odd_boxes = [[9, 9, 0, 5], [50, 50, -9, 9], [9, 9, 0.5, 2], [-9, 300, 99, 999]]
        instances["annotations"] += [first | {"bbox": box} for box in odd_boxes]
        file = support.folder() / "instances.json"
        file.write_text(json.dumps(instances))
        source = tfext.Coco(file, self.real("coco/val2017"), **options)

        images, targets = [], []
        for entry in instances["images"]:
            image = Image.open(self.real("coco/val2017") / entry["file_name"])
            objects = [a for a in instances["annotations"] if a["image_id"] == entry["id"]]
            if is_flipped:
                image = ImageOps.mirror(image)
                for annotation in objects:
                    left, top, width, height = annotation["bbox"]
                    annotation["bbox"] = [image.width - left - width, top, width, height]
            images.append(image)
            targets.append({"image_id": entry["id"], "annotations": objects})
        return source, images, targets

    def assertGivesLoss(self, kind, batch):
        import torch

        if kind == "GroundingDino":  # [CLS], a word and a full stop for each class, and [SEP].
            prompt = [101, *[2000, 1012] * 91, 102]
            self.assertIn("file_name", batch)  # A prompt's tokens would stay in the same way.
            batch = {key: batch[key] for key in ("pixel_values", "pixel_mask", "labels")}
            batch["input_ids"] = torch.tensor([prompt] * len(batch["labels"]))
        with torch.no_grad():
            self.assertTrue(0 < tiny_model(kind, 91)(**batch).loss.item() < np.inf)

    def assertLabels(self, ours, theirs):
        for actual, expected in zip(ours, theirs, strict=True):
            self.assertCountEqual(actual, expected)
            for key, value in expected.items():
                self.assertEqual((actual[key].dtype, actual[key].shape), (value.dtype, value.shape))
                if value.is_floating_point():
                    np.testing.assert_allclose(actual[key], value, 1e-4, 1e-6, err_msg=key)
                else:
                    self.assertSame(actual[key], value)

    @parameterized.parameters(
        ("Detr", {"size": SMALL}, "padded", False),
        ("Detr", FRAME | {"pad_size": SQUARE}, True, True),
        ("Yolos", {"size": SMALL}, True, True),
        ("RTDetr", {"size": SQUARE}, True, False),
        ("RTDetr", FRAME, True, True),
    )
    def test_labels_equal_the_processors_for_the_batch(self, kind, settings, labels, is_flipped):
        folder = processor_folder(kind, **settings)
        source, images, targets = self.coco(is_flipped)
        ours = whole_batch(source, folder, labels, augment=f"flip_lr({int(is_flipped)})")
        theirs = load_processor(kind, folder)(images, targets, return_tensors="pt")
        self.assertCountEqual(ours, theirs)
        self.assertLabels(ours["labels"], theirs["labels"])
        self.assertWithin(ours["pixel_values"], theirs["pixel_values"], 2.001 / 255 / 0.224)
        self.assertGivesLoss(kind, ours)

    @parameterized.parameters("Detr", "ConditionalDetr", "DeformableDetr", "GroundingDino")
    def test_labels_equal_the_processors_for_each_image(self, kind):
        folder = processor_folder(kind, size=SMALL)
        source, images, targets = self.coco(is_flipped=True)
        processor, theirs = load_processor(kind, folder), []
        for image, target in zip(images, targets):
            theirs += processor(image, target, return_tensors="pt")["labels"]
        ours = whole_batch(source, folder, augment="flip_lr(1)")
        self.assertLabels(ours["labels"], theirs)
        self.assertGivesLoss(kind, ours)

    def test_masks_equal_the_processors(self):
        folder = processor_folder("Detr", size=SMALL)
        source, images, targets = self.coco(masks=True)
        for target in targets:  # The processor cannot draw a crowd, even to leave it out.
            target["annotations"] = [a for a in target["annotations"] if not a["iscrowd"]]
        rows = [row for row, target in enumerate(targets) if target["annotations"]]
        theirs = load_processor("Detr", folder)(
            [images[row] for row in rows],
            [targets[row] for row in rows],
            return_segmentation_masks=True,
            return_tensors="pt",
        )
        ours = whole_batch(source, folder, "padded")["labels"]
        for row, expected in zip(rows, theirs["labels"]):
            self.assertSame(ours[row]["masks"], expected["masks"].reshape(ours[row]["masks"].shape))

    @parameterized.parameters(("Voc", "voc_labelme", None), ("Yolo", "yolo_roboflow", "train"))
    def test_other_sources(self, source_class, name, split):
        source = getattr(tfext, source_class)(self.real(f"detection/{name}"), split)
        folder = processor_folder("Detr", size=SMALL)
        processor, theirs = load_processor("Detr", folder), []
        for row in support.rows(tfext.load(source)):
            objects = [
                {"bbox": [*box[:2], *(box[2:] - box[:2])], "category_id": label, "area": area}
                for box, label, area in zip(row["boxes"], row["labels"], row["area"])
            ]
            target = {"image_id": row["image_id"], "annotations": objects}
            theirs += processor(Image.fromarray(row["image"]), target, return_tensors="pt")[
                "labels"
            ]
        self.assertLabels(whole_batch(source, folder)["labels"], theirs)


@support.needs_frameworks("transformers")
class ManualTest(manual.SamplesTestCase):
    def test_the_training_loop_runs(self):
        import transformers

        block = manual.find_block("docs/detectors.md", "AutoModelForObjectDetection")
        block = block.replace("facebook/detr-resnet-50", "samples/models/detr")
        model = tiny_model("Detr", 3)
        before = model.class_labels_classifier.bias.clone()
        auto_class = transformers.AutoModelForObjectDetection
        with mock.patch.object(auto_class, "from_pretrained", return_value=model):
            block.replace("DataLoader(coco,", "DataLoader(coco[:2],").run()
        self.assertFalse(model.class_labels_classifier.bias.equal(before))


@support.needs_frameworks("transformers")
class MapLabelsTest(support.TestCase):
    def voc(self):
        return tfext.MaskFolder(self.real("voc/JPEGImages"), self.real("voc/SegmentationClass"))

    def flipped(self, name):
        return [ImageOps.mirror(Image.open(path)) for path in sorted(self.real(name).iterdir())]

    def their_batch(self, kind, folder, maps=None, **options):
        images = self.flipped("voc/JPEGImages")
        maps = maps or list(map(np.array, self.flipped("voc/SegmentationClass")))
        return load_processor(kind, folder)(images, maps, return_tensors="pt", **options)

    @parameterized.parameters(
        ("Segformer", {}, False),
        ("Segformer", {}, True),
        ("Beit", {"size": 150, "do_center_crop": True, "crop_size": 128}, True),
        ("DPT", {}, True),
        ("MobileViT", {"size": 144, "crop_size": 128}, True),
        ("MobileNetV2", {}, False),
    )
    def test_maps_equal_the_processors(self, kind, settings, reduces):
        folder = processor_folder(kind, do_reduce_labels=reduces, **settings)
        ours = whole_batch(self.voc(), folder, augment="flip_lr(1)")
        # These two would interpolate between class numbers.
        options = {"resample": 0} if kind in ("Beit", "DPT") else {}
        theirs = self.their_batch(kind, folder, **options)
        self.assertCountEqual(ours, theirs)
        self.assertEqual(ours["labels"].dtype, theirs["labels"].dtype)
        self.assertSame(ours["labels"], theirs["labels"])

    @parameterized.parameters(
        {"size": SQUARE, "ignore_index": 255},
        {"size": SQUARE, "ignore_index": 255, "do_reduce_labels": True},
        {"size": SMALL},
        {"size": SMALL, "ignore_index": 255, "pad_size": {"height": 160, "width": 160}},
    )
    def test_mask2formers_labels_equal_the_processors(self, **settings):
        folder = processor_folder("Mask2Former", **settings)
        maps = list(map(np.array, self.flipped("voc/SegmentationClass")))
        if settings.get("do_reduce_labels"):  # The processor would make a class 254 of 255.
            maps = [np.where(ids == 255, 0, ids) for ids in maps]
        ours = whole_batch(self.voc(), folder, augment="flip_lr(1)")
        theirs = self.their_batch("Mask2Former", folder, maps)
        self.assertCountEqual(ours, theirs)
        self.assertSame(ours["class_labels"], theirs["class_labels"])
        # The processor pads these masks of zeros and ones with 255.
        self.assertSame(ours["mask_labels"], [masks % 255 for masks in theirs["mask_labels"]])
        for key in ("class_labels", "mask_labels"):
            self.assertEqual(ours[key][0].dtype, theirs[key][0].dtype)

    @parameterized.parameters("Segformer", "Beit", "Mask2Former")
    def test_the_old_reduce_labels_is_not_passed_over(self, kind):
        folder = processor_folder(kind, reduce_labels=True)
        tfext.pretrained(folder)
        with self.assertRaisesRegex(ValueError, "old reduce_labels=true.*do_reduce_labels"):
            tfext.pretrained(folder, labels=True)

    @parameterized.parameters("Segformer", "Beit", "DPT", "MobileViT", "Mask2Former")
    def test_a_model_gives_a_loss(self, kind):
        settings = {"Mask2Former": {"ignore_index": 255}, "MobileViT": {"crop_size": 128}}
        folder = processor_folder(
            kind, size=SQUARE, do_reduce_labels=True, **settings.get(kind, {})
        )
        batch = whole_batch(self.voc(), folder, augment="rotate((-9, 9))|flip_lr")
        self.assertTrue(0 < tiny_model(kind, 20)(**batch).loss.item() < np.inf)


if __name__ == "__main__":
    support.main()
