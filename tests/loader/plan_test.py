"""The plan says, before any record is read, what `load` does to each example and each batch."""

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine import collation
from tfext.loader.load import describe_fields
from tfext.roles import Boxes, Image, Role

SNAPSHOT = """
import sys, tfext
spec = "decode|inception_crop(8)|flip_lr|value_range"
options = {"shuffle": True, "batch_size": 2, "epochs": 2, "on_error": sys.argv[3]}
dataset = tfext.load(sys.argv[1], preprocess=spec, **options)
print([batch["image"].numpy().sum().item() for batch in dataset.snapshot(sys.argv[2])])
"""


class Objects(tfext.Source):
    roles = {"boxes": Boxes("xyxy", linked=["labels"])}  # noqa: RUF012

    def __init__(self):
        boxes = np.tile(np.float32([1, 1, 5, 5]), (2, 3, 1))
        table = {"image": support.noise(2, 8, 8, 3), "boxes": boxes, "labels": np.ones((2, 3), int)}
        self.table = tfext.source(table)

    def __len__(self):
        return 2

    def read(self, records, context):
        return self.table.read(records, context)


class PlanTest(support.TestCase):
    def test_it_describes_the_output(self):
        spec = (
            "convert_boxes('xywh')|value_range|channels_first|rename('image', 'x')|ragged_objects"
        )
        fields = describe_fields(Objects(), spec, batched=True)
        self.assertCountEqual(fields, ["x", "boxes", "labels"])
        self.assertEqual(fields["boxes"].role, Boxes("xywh", linked=["labels"]))
        self.assertEqual(fields["labels"].collate, collation.Ragged())
        x = fields["x"]
        self.assertEqual((x.role, x.layout, x.value_span), (Role(), "channels_first", 2))

    def test_a_pipelines_own_roles_are_those_of_the_output(self):
        pipeline = tfext.pipeline("copy('image', 'other')", images=["image", "other"])
        self.assertEqual(describe_fields(Objects(), pipeline)["other"].role, Image())

    def test_each_stage_is_traced_once(self):
        calls = []

        def count(example):
            calls.append(1)
            return example

        support.rows(tfext.load(Objects(), preprocess=["flip_lr", count], on_error="skip"))
        self.assertLen(calls, 1)

    @parameterized.parameters("decode", "decode()", " decode |", tfext.ops.Decode())
    def test_a_plain_decode_serves_a_table_without_images(self, preprocess):
        (batch,) = tfext.load({"id": np.arange(3)}, preprocess=preprocess, batch_size=3)
        self.assertSame(batch, {"id": np.arange(3)})

    @parameterized.parameters("decode(channels=1)", "decode|keep('id')", "decode|resize(4)")
    def test_any_other_use_of_it_needs_an_image(self, preprocess):
        with self.assertRaisesRegex(KeyError, "there is no image"):
            tfext.load({"id": np.arange(3)}, preprocess=preprocess)

    @parameterized.parameters("raise", "skip")
    @support.slow
    def test_a_second_run_reuses_a_snapshot(self, on_error):
        photos, snapshots = support.tree({f"{n}.png": None for n in range(4)}), support.folder()
        first, second = (support.python("-c", SNAPSHOT, photos, snapshots, on_error) for _ in "12")
        self.assertEqual(first[0], second[0])
        self.assertLen(list(snapshots.glob("*/*/")), 1)


if __name__ == "__main__":
    support.main()
