"""COCO, folders of masks, clips, and TFDS's boxes and videos."""

import json

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image
from pycocotools.coco import COCO

import tfext
from tests import support
from tests.sources.source_test import built
from tfext.scripts.support import synthetic

PNG = support.encode(support.noise(20, 30), "PNG")


def write_small_coco(**changes):
    """Writes two images, one with an object, and returns the JSON file and the images' folder."""
    objects = [
        {
            "image_id": 5,
            "category_id": 2,
            "bbox": [2, 3, 10, 8],
            "segmentation": [[2, 3, 12, 3, 12, 11, 2, 11]],
        }
    ]
    images = [
        {"id": image_id, "file_name": f"{image_id}.png", "height": 20, "width": 30}
        for image_id in (5, 6)
    ]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 2, "name": "café"}]}
    text = json.dumps(coco | changes, ensure_ascii=False).encode("utf-8-sig")
    root = support.tree({"a.json": text, "images/5.png": None, "images/6.png": None})
    return root / "a.json", root / "images"


class CocoTest(support.TestCase):
    def test_objects_follow_the_spec_into_a_batch(self):
        coco = tfext.Coco(*write_small_coco(), masks=True)
        spec = "decode|resize((40, 60))|flip_lr(1)|pad_objects(2)"
        (batch,) = support.rows(tfext.load(coco, preprocess=spec, batch_size=2))
        self.assertEqual(batch["objects_valid"].tolist(), [[True, False], [False, False]])
        self.assertEqual(batch["boxes"][0, 0].tolist(), support.bounds(batch["masks"][0, 0]))
        self.assertEqual(batch["boxes"][0, 0].tolist(), [36, 6, 56, 22])
        self.assertEqual(coco.class_names[batch["labels"][0, 0]], "café")

    def test_real_instances_and_keypoints_equal_pycocotools(self):
        for kind in ("instances", "person_keypoints"):
            path = self.real(f"coco/annotations/{kind}_val2017.json")
            reference = COCO(path)
            source = tfext.Coco(path, self.real("coco/val2017"), masks=True)
            for row in support.rows(tfext.load(source)):
                annotations = reference.imgToAnns[row["image_id"]]
                masks = [reference.annToMask(annotation) for annotation in annotations]
                self.assertSame(row["masks"], np.reshape(masks, (-1, *row["image"].shape[:2])))
                is_crowd = [annotation["iscrowd"] for annotation in annotations]
                self.assertEqual(row["is_crowd"].tolist(), is_crowd)
                keypoints = []
                for annotation in annotations:
                    keypoints += annotation.get("keypoints", ())
                self.assertEqual(row.get("keypoints", np.zeros(0)).ravel().tolist(), keypoints)
        self.assertEqual(source.roles["keypoints"].flip_pairs[:2], ((1, 2), (3, 4)))

    def test_real_captions_and_panoptic_maps(self):
        captions = tfext.Coco(
            self.real("coco/annotations/captions_val2017.json"), self.real("coco/val2017")
        )
        self.assertIn(
            b"A man is in a kitchen making pizzas.", np.concatenate(captions.column("text"))
        )
        folder = self.real("coco_panoptic")
        source = tfext.Coco(folder / "panoptic_examples.json", folder / "input_images")
        for row in support.rows(tfext.load(source)):
            # The reference has the class in its first channel, with 0 for void, then the instance.
            path = folder / f"panoptic_examples_2ch_format/{row['image_id']:012d}.png"
            reference = np.int32(Image.open(path))
            classes = np.where(reference[..., 0], reference[..., 0], 255)
            self.assertSame(row["panoptic"][..., 0] // 1000, classes)
            segments = np.unique(reference.reshape(-1, 3), axis=0)
            self.assertLen(np.unique(row["panoptic"]), len(segments))

    def test_check_names_each_problem(self):
        outside = [{"image_id": 5, "category_id": 2, "bbox": [25, 3, 10, 8]}]
        path, images = write_small_coco(annotations=outside)
        (images / "6.png").unlink()
        output, code = support.run_command("check", path, f"--images={images}")
        self.assertRegex(output, r"is outside 5.png.*\n.*6.png is unreadable.*\n.* 2 problems")
        path.write_text('{"images": [')
        self.assertRegex(
            support.run_command("check", path, f"--images={images}")[0], "a.json: not valid JSON"
        )
        self.assertEqual(code, 1)


class MaskFolderTest(support.TestCase):
    def test_the_suffixes_of_cityscapes_and_ade20k(self):
        maps = {f"gt/ulm/u_1_gtFine_{kind}.png": None for kind in ("color", "instanceIds")}
        root = support.tree(
            {"img/ulm/u_1_leftImg8bit.png": None, "gt/ulm/u_1_gtFine_labelIds.png": PNG, **maps}
        )
        (row,) = support.rows(tfext.load(tfext.MaskFolder(root / "img", root / "gt")))
        self.assertSame(row["mask"], support.noise(20, 30)[..., None])
        root = support.tree({"a/x.JPG": None, "a/x_seg.png": PNG, "a/x_parts_1.png": PNG})
        in_one_folder = tfext.MaskFolder(root, root)
        self.assertEqual(in_one_folder.column("file_name").tolist(), [b"a/x.JPG"])

    def test_other_suffixes_and_the_same_name_in_unrelated_folders(self):
        root = support.tree({"x_sat.jpg": None, "x_mask.png": PNG})
        with self.assertRaisesRegex(ValueError, "give suffixes="):
            tfext.MaskFolder(root, root)
        self.assertLen(tfext.MaskFolder(root, root, suffixes=("_sat", "_mask")), 1)
        root = support.tree({"i/a/1.jpg": None, "m/b/1.png": PNG})
        with self.assertRaisesRegex(ValueError, "No image in .* has a mask"):
            tfext.MaskFolder(root / "i", root / "m")

    def test_a_file_without_its_partner_is_named(self):
        root = support.tree({"i/a.jpg": None, "i/b.jpg": None, "m/a.png": PNG, "m/c.png": PNG})
        with self.assertRaisesRegex(ValueError, 'b.jpg: it has no mask.*of 2.*unpaired="drop"'):
            tfext.MaskFolder(root / "i", root / "m")
        self.assertLen(tfext.MaskFolder(root / "i", root / "m", unpaired="drop"), 1)
        self.assertIn(
            "2 problems", support.run_command("check", root / "i", f"--masks={root / 'm'}")[0]
        )

    def test_real_voc(self):
        folder = tfext.MaskFolder(self.real("voc/JPEGImages"), self.real("voc/SegmentationClass"))
        mask_paths = sorted(self.real("voc/SegmentationClass").iterdir())
        for row, path in zip(support.rows(tfext.load(folder)), mask_paths, strict=True):
            self.assertSame(row["mask"][..., 0], np.asarray(Image.open(path)))


class ClipsTest(support.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        root = support.folder()
        synthetic.write_step(root, {"train": ["0000", "0001"]}, frames=6)
        for kind in ("images", "panoptic_maps"):
            (root / kind / "train/0001/000002.png").unlink()
        cls.frames = tfext.source(tfext.Records(tfext.step.convert_dataset(root, "train", root)))

    @support.slow
    def test_no_clip_crosses_a_sequence_or_a_gap(self):
        clips = tfext.Clips(self.frames, 2, stride=2)
        self.assertEqual(
            np.int32(clips.column("frame_id")).tolist(), [[0, 2], [1, 3], [2, 4], [3, 5], [3, 5]]
        )
        options = {
            "preprocess": "decode|random_crop(32)",
            "shuffle": True,
            "epochs": 2,
            "batch_size": 2,
        }
        batches = support.rows(tfext.load(clips, **options))
        self.assertEqual(
            (batches[0]["image"].shape, batches[0]["panoptic"].shape),
            ((2, 2, 32, 32, 3), (2, 2, 32, 32, 1)),
        )
        self.assertSame(support.rows(tfext.load(clips, start_step=4, **options)), batches[4:])

    def test_shards_of_whole_sequences(self):
        shards = [self.frames.shard_by("sequence_id", 2, shard_id) for shard_id in range(2)]
        self.assertEqual(
            [shard.column("sequence_id").tolist() for shard in shards],
            [[b"0000"] * 6, [b"0001"] * 5],
        )

    def test_records_with_a_list_of_frames_and_a_bad_one(self):
        valid_clip = support.serialized(image=[PNG, PNG, PNG])
        truncated_clip = support.serialized(image=[PNG, PNG[:-99], PNG])
        path = support.write_records(support.folder() / "data", [valid_clip, truncated_clip])
        (row,) = tfext.load(tfext.Records(path), preprocess="decode|resize(8)", on_error="skip")
        self.assertEqual(row["image"].shape, (3, 8, 8, 3))


class TfdsTest(support.TestCase):
    def test_boxes_and_videos_get_their_roles_from_the_features(self):
        features = {
            "video": tfds.features.Video((None, 20, 30, 3)),
            "objects": tfds.features.Sequence(
                {"bbox": tfds.features.BBoxFeature(), "area": np.int64}
            ),
        }
        boxes = [tfds.features.BBox(0.0, 0.0, 0.1, 0.1), tfds.features.BBox(0.25, 0.5, 0.5, 1.0)]
        video = support.noise(2, 20, 30, 3)
        folder = built(features, {"video": video, "objects": {"bbox": boxes, "area": [1, 2]}})
        (row,) = tfext.load(folder, "train", preprocess="central_crop(10)")
        self.assertSame(
            (row["video"], row["objects"]["area"]), (video[:, 5:15, 10:20], np.array([2]))
        )
        self.assertWithin(row["objects"]["bbox"], tf.constant([[0, 0.5, 0.5, 1]]), 1e-6)


if __name__ == "__main__":
    support.main()
