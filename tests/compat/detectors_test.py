"""Detection against Ultralytics, torchvision, DETR and KerasHub, by `make test-frameworks`."""

import os
import random
from unittest import mock

import numpy as np
from absl.testing import parameterized

import tfext
from tests import manual, support
from tfext.roles import Boxes, Keypoints

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(support.folder())}
RGB = support.noise(45, 70, 3)


@support.needs_frameworks("keras_hub", "transformers", "ultralytics")
class DetectorsTest(support.TestCase):
    def coco(self, **options):
        files = self.real("coco50/instances.json"), self.real("coco50/images")
        return tfext.Coco(*files, contiguous=True, **options)

    def convert_to_yolo(self, **options):
        """Converts coco50 with Ultralytics. Returns the folder, and Ultralytics' dataset of it."""
        from ultralytics.data.converter import convert_coco
        from ultralytics.data.dataset import YOLODataset

        root = support.folder() / "yolo"
        convert_coco(str(self.real("coco50")), str(root), **options)
        (root / "images/instances").mkdir()
        for photo in self.real("coco50/images").iterdir():
            (root / "images/instances" / photo.name).write_bytes(photo.read_bytes())
        data = {"names": {n: str(n) for n in range(80)}, "channels": 3}
        task = "segment" if options else "detect"
        return root, YOLODataset(str(root / "images"), data=data, augment=False, task=task)

    @parameterized.parameters({}, {"use_segments": True})
    def test_yolo_equals_ultralytics_reader(self, **options):
        from ultralytics.data.utils import polygon2mask

        root, theirs = self.convert_to_yolo(**options)
        source = tfext.Yolo(root, masks=bool(options))
        ours = tfext.load(source, preprocess="decode|convert_boxes('cxcywh', True)")
        for row, label in zip(ours.as_numpy_iterator(), theirs.labels, strict=True):
            self.assertEqual(row["image"].shape[:2], tuple(label["shape"]))
            self.assertSame(row["labels"], label["cls"][:, 0])
            self.assertWithin(row["boxes"], label["bboxes"], 1e-6)
            for mask, outline in zip(row.get("masks", ()), label["segments"], strict=True):
                # The two rasterizers may disagree only along the outline.
                width_and_height = mask.shape[::-1]
                their_mask = polygon2mask(mask.shape, [(outline * width_and_height).ravel()])
                perimeter = np.abs((outline - np.roll(outline, 1, 0)) * width_and_height).sum()
                self.assertLess(np.sum(their_mask != mask), perimeter + 9)

    def test_letterbox_equals_ultralytics(self):
        from ultralytics.data.augment import LetterBox

        for size, enlarge in [(96, True), (96, False), ((33, 64), True), ((50, 51), True)]:
            ours = tfext.ops.Letterbox(size, enlarge=enlarge)({"image": RGB})["image"]
            self.assertWithin(ours, LetterBox(size, scaleup=enlarge)(image=RGB), 1)

    def test_hsv_jitter_is_near_ultralytics(self):
        """OpenCV rounds the hue to 180 steps, and its tables truncate."""
        from ultralytics.data.augment import RandomHSV

        photo = next(iter(tfext.load(self.coco())))["image"].numpy()
        for hue, saturation, value in [(2 / 180, 0.6, -0.3), (-1 / 180, -0.5, 0.4)]:
            draws = np.array([hue, saturation, value])
            with mock.patch("numpy.random.uniform", return_value=draws):
                theirs = RandomHSV(1, 1, 1).apply_image({"img": photo[..., ::-1].copy()})["img"]
            exact = tfext.ops.HsvJitter((hue, hue), (1 + saturation,) * 2, (1 + value,) * 2)
            ours = exact({"image": photo})["image"].numpy()
            errors = np.abs(ours - theirs[..., ::-1].astype(int))  # Theirs is BGR.
            self.assertLess(errors.mean(), 1)
            self.assertLessEqual(errors.max(), 7)

    def test_yolos_recipe_draws_objects_as_ultralytics_does(self):
        from ultralytics.cfg import get_cfg

        root, theirs = self.convert_to_yolo()
        theirs.augment = True
        theirs.max_buffer_length = 50
        theirs.cache = "ram"
        theirs.transforms = theirs.build_transforms(get_cfg())
        random.seed(0)
        expected = [theirs[n % 50]["bboxes"].numpy() for n in range(3000)]
        spec = (
            "min_visible(0.1)|decode|resize_to_fit(640)|mosaic(1280, 114)"
            "|affine(translate=(-0.05, 0.05), scale=(0.5, 1.5), fill=114)|central_crop(640)"
            "|flip_lr|convert_boxes('cxcywh', True)|ragged_objects"
        )
        batches = tfext.load(root, preprocess=spec, batch_size=25, shuffle=True, epochs=60)
        ours = [boxes.numpy() for batch in batches for boxes in batch["boxes"]]
        self.assertBetween(sum(map(len, ours)) / sum(map(len, expected)), 0.9, 1.1)
        our_quartiles = np.quantile(np.vstack(ours), [0.25, 0.5, 0.75], axis=0)
        their_quartiles = np.quantile(np.vstack(expected), [0.25, 0.5, 0.75], axis=0)
        self.assertWithin(our_quartiles, their_quartiles, 0.02)

    def test_voc_equals_torchvisions_reader(self):
        from xml.etree import ElementTree

        from torchvision.datasets import VOCDetection

        root = self.real("detection/voc_labelme")
        source = tfext.Voc(root)
        for row, file in zip(tfext.load(source), sorted(root.glob("*/*.xml")), strict=True):
            parsed = VOCDetection.parse_voc_xml(ElementTree.parse(file).getroot())
            objects = parsed["annotation"]["object"]
            names = [element["name"] for element in objects]
            boxes = [list(map(float, element["bndbox"].values())) for element in objects]
            self.assertEqual([source.class_names[label] for label in row["labels"]], names)
            self.assertWithin(row["boxes"], boxes, 1e-4)

    def test_perspective_and_formats_equal_torchvision(self):
        import torch
        from torchvision import ops, tv_tensors
        from torchvision.transforms.v2 import functional

        corners = [[0, 0], [70, 0], [70, 45], [0, 45]]
        boxes = np.float32([[10, 5, 40, 30], [3, 20, 68, 44]])
        example = {"image": RGB, "boxes": boxes, "corners": np.float32(corners), "_seed": [1, 2]}
        roles = {"boxes": Boxes("xyxy"), "corners": Keypoints()}
        warped = tfext.pipeline("perspective|convert_boxes('cxcywh')", roles=roles)(example)
        warped_corners = warped["corners"].numpy().tolist()
        moved = functional.perspective_bounding_boxes(
            torch.tensor(boxes),
            tv_tensors.BoundingBoxFormat.XYXY,
            (45, 70),
            corners,
            warped_corners,
        )
        self.assertWithin(warped["boxes"], ops.box_convert(moved, "xyxy", "cxcywh"), 1e-2)

    def test_detr_takes_its_recipes_batches(self):
        import transformers

        names = manual.find_block("docs/recipes.md", "detr = ").up_to("source = ").run()
        spec = names["detr"] + names["layout"]
        batch = next(iter(tfext.torch.DataLoader(self.coco(), preprocess=spec, batch_size=2)))
        backbone = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        )
        config = transformers.DetrConfig(
            backbone_config=backbone, num_labels=80, encoder_layers=1, decoder_layers=1
        )
        loss = transformers.DetrForObjectDetection(config)(**batch).loss
        self.assertTrue(0 < loss.item() < np.inf)

    def test_keras_hubs_retinanet_takes_padded_batches(self):
        from keras_hub import models

        spec = (
            "decode|letterbox(64)|convert_boxes('yxyx')|value_range"
            "|pad_objects(60, fill={'boxes': -1, 'labels': -1})"
        )
        keys = "image", {"boxes": "boxes", "labels": "labels"}
        batches = tfext.load(self.coco()[:4], preprocess=spec, batch_size=2, as_supervised=keys)
        encoder = models.ResNetBackbone([64], [7], [64] * 4, [1] * 4, [1, 2, 2, 2], "basic_block")
        backbone = models.RetinaNetBackbone(encoder, 3, 5, use_p5=True)
        model = models.RetinaNetObjectDetector(backbone, 80, "yxyx", preprocessor=None)
        model.compile(jit_compile=False)
        self.assertTrue(0 < model.fit(batches, verbose=0).history["loss"][0] < np.inf)


if __name__ == "__main__":
    support.main()
