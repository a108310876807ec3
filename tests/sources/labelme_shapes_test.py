"""LabelMe's masks and grouped points."""

import base64
import json

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tests.sources.detection_test import BOXES, labelme_json, load_fields


class LabelMeShapesTest(support.TestCase):
    def test_a_mask_keeps_every_pixel(self):
        mask = support.noise(8, 6) > 127
        document = json.loads(labelme_json(("cat", "mask", [[12, 6], [17, 13]])))
        document["shapes"][0]["mask"] = base64.b64encode(support.encode(mask, "PNG")).decode()
        root = support.tree({"a.png": None, "a.json": json.dumps(document).encode()})
        (row,) = support.rows(tfext.load(tfext.LabelMe(root, masks=True)))
        self.assertSame(row["masks"][0], np.pad(mask, [(6, 6), (12, 12)]).astype(np.uint8))
        self.assertEqual(row["boxes"].tolist(), BOXES)

    def test_grouped_points_are_keypoints(self):
        box = ("cat", "rectangle", [[12, 6], [18, 14]], 1)
        root = support.tree(
            {
                "train/a.png": None,
                "train/a.json": labelme_json(("right_eye", "point", [[13, 7]], 1), box, box[:3]),
                "val/a.png": None,
                "val/a.json": labelme_json(box, ("left_eye", "point", [[16, 7]], 1)),
            }
        )
        source = tfext.LabelMe(root / "train")
        self.assertEqual(source.class_names, ["cat"])
        self.assertEqual(source.keypoint_names, ["left_eye", "right_eye"])
        self.assertEqual(
            load_fields(source, "keypoints"), [[[[[0, 0, 0], [13, 7, 2]], [[0, 0, 0], [0, 0, 0]]]]]
        )
        (row,) = support.rows(tfext.load(source, preprocess="decode|flip_lr(1)"))
        self.assertEqual(row["keypoints"][0, 0].tolist(), [17, 7, 2])

    @parameterized.parameters(
        ([("eye", "point", [[1, 2]], 2)], "shape 2: .*the group_id of exactly one"),
        ([("eye", "point", [[1, 2]], 1)] * 2, "shape 3: its group has two points named 'eye'"),
        ([("tail", "line", [[1, 2], [3, 4]], 1)], "a line is no outline.*ignore='line'"),
        ([("cat", "mask", [[1, 2], [3, 4]])], "the mask of shape 2 is not a PNG"),
    )
    def test_errors(self, shapes, problem):
        content = labelme_json(("cat", "rectangle", [[12, 6], [18, 14]], 1), *shapes)
        with self.assertRaisesRegex(ValueError, problem):
            tfext.LabelMe(support.tree({"a.png": None, "a.json": content}))


if __name__ == "__main__":
    support.main()
