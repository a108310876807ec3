"""An op's annotations say which arguments are valid, and which keys it reads and writes."""

import dataclasses
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tfext import ops
from tfext.common import argument_types
from tfext.engine.op import argument_fields
from tfext.engine.registry import BUILT_IN

IMAGE = support.noise(18, 24, 3)
BOXES = {"bbox": np.float32([[1, 2, 9, 8]])}


@dataclasses.dataclass(frozen=True)
class Scale(ops.Op):
    inkey: ops.InKey
    outkey: ops.OutKey = "scaled"
    factor: Annotated[float, ops.Range(0, 4)] = 2
    size: ops.Size | None = None
    mode: Literal["up", "down"] = "up"

    def apply(self, example, context):
        return {**example, self.outkey: self.read(example, self.inkey) * self.factor}


@dataclasses.dataclass(frozen=True)
class Plain(ops.Op):
    """It declares nothing, and its annotations are only hints."""

    count: int = None
    model: "NotImported" = 0  # noqa: F821

    def check(self):
        if self.count == 13:
            raise ValueError("count is unlucky.")

    def apply(self, example, context):
        return example


class NamesNoKeys(Plain):
    def reads(self):
        return ()

    def writes(self):
        return ()


class ValidationTest(support.TestCase):
    @parameterized.parameters(
        ({"inkey": 3}, TypeError, "scale: inkey must be a str, not 3"),
        ({"factor": 5}, ValueError, "scale: factor must be from 0 to 4, not 5"),
        ({"factor": True}, TypeError, "factor must be a number"),
        ({"factor": float("nan")}, ValueError, "factor must be a finite"),
        ({"size": 2.5}, TypeError, "size must be an int"),
        ({"size": [3, 0]}, ValueError, "size must be from 1 to 65535, not 0"),
        ({"size": [1, 2, 3]}, ValueError, "size must have 2 values"),
        ({"mode": "left"}, ValueError, "mode must be one of 'up', 'down', not 'left'"),
    )
    def test_a_bad_argument_is_named(self, arguments, kind, message):
        with self.assertRaisesRegex(kind, message):
            Scale(**{"inkey": "x", **arguments})

    def test_numpy_values_and_lists_are_accepted(self):
        op = Scale("x", factor=np.float32(0.5), size=np.array([3, 4]))
        self.assertEqual(op, Scale("x", factor=0.5, size=(3, 4)))

    @parameterized.parameters(
        ("brightness((2, 1))", "factor must be from 2 to 1000, not 1"),
        ("decode(channels=True)", "channels must be an int"),
        ("decode(background=(1, 2))", "background must have 3 values"),
        ("random_short_side([])", "sizes is empty"),
        ("resize(4, antialias='opencv')", "antialias must be one of 'pillow'"),
        ("random_erasing(value='noise')", "value must be one of 'random'"),
        ("posterize(2.5)", "bits must be an int"),
        ("keep()", "keys is empty"),
        ("resize(4, key='a', inkey='b')", "but not both"),
    )
    def test_built_in_ops(self, spec, message):
        with self.assertRaisesRegex((TypeError, ValueError), message):
            tfext.pipeline(spec)

    def test_every_argument_of_a_built_in_op_is_validated(self):
        free = {"masked_concat.masks", "pad_to_shape.pad_value", "setdefault.value", "views.views"}
        unchecked = {
            f"{name}.{field.name}"
            for name, op in BUILT_IN.items()
            for field in argument_fields(op)
            if not argument_types.is_enforced(field.type)
        }
        self.assertEqual(unchecked, free)

    def test_plain_annotations_are_left_to_check(self):
        self.assertEqual(Plain("many", [1]).model, (1,))
        self.assertIsNone(Plain().count)
        with self.assertRaisesRegex(ValueError, "plain: count is unlucky"):
            Plain(13)


class DeclarationsTest(support.TestCase):
    def test_keys_come_from_the_annotations(self):
        self.assertEqual((Scale("x").reads(), Scale("x").writes()), (["x"], ["scaled"]))
        self.assertEqual((Plain().reads(), Plain().writes()), (None, None))

    def run_before_a_drop(self, op):
        steps = ["resize(4)", op, "drop('objects')"]
        return tfext.pipeline(steps)({"image": IMAGE, "objects": BOXES, "x": 1.0})

    @parameterized.parameters(Scale("x"), NamesNoKeys())
    def test_a_users_op_that_does_not_read_a_field_lets_it_be_dropped(self, op):
        self.assertNotIn("objects", self.run_before_a_drop(op))

    @parameterized.parameters(Scale("objects/bbox"), Plain())
    def test_one_that_may_read_it_does_not(self, op):
        with self.assertRaisesRegex(ValueError, 'leave "objects/bbox" behind'):
            self.run_before_a_drop(op)

    def test_a_declared_field_must_be_there_or_be_written(self):
        example = {"image": IMAGE, "x": IMAGE[..., 0]}
        self.assertIn("scaled", tfext.pipeline(Scale("x"), masks={"scaled": 0})(example))
        with self.assertRaisesRegex(KeyError, '"depth" is declared, but absent'):
            tfext.pipeline(Scale("x"), masks={"depth": 0})(example)

    def test_to_original_passes_a_users_op_that_leaves_the_image_alone(self):
        self.assertSame(
            tfext.to_original(IMAGE[:, ::-1], ["flip_lr(1)", Scale("x")], (18, 24)), IMAGE
        )
        for op in (Scale("image", "image"), Plain()):
            with self.assertRaisesRegex(ValueError, "may move the image"):
                tfext.to_original(IMAGE, [op], (18, 24))

    def test_a_promise_not_to_throw_declares_nothing_else(self):
        class Careful(Plain):
            never_throws = True

        class Points(tfext.roles.Role):
            never_throws = True

            def move(self, field, view, context):
                return tf.shape(field)  # It gets pixels, though it shares a pass with decode.

        with self.assertRaisesRegex(ValueError, 'leave "objects/bbox" behind'):
            self.run_before_a_drop(Careful())
        pipeline = tfext.pipeline("decode(key='x')|flip_lr", roles={"x": Points()})
        result = pipeline({"image": IMAGE, "x": support.encode(IMAGE)})
        self.assertEqual(result["x"].numpy().tolist(), [18, 24, 3])

    def test_a_users_op_may_wait_for_the_batch(self):
        class Rank(NamesNoKeys):
            takes_batches = never_throws = True

            def apply(self, example, context):
                return {"batched": example["id"] * 0 + context.batch_axes}

        class RankOfOne(Rank):
            never_throws = True

            def apply(self, example, context):
                return super().apply(example, context)

        for op, expected in [(Rank(), [1, 1]), (RankOfOne(), [0, 0])]:
            (batch,) = tfext.load({"id": np.arange(2)}, preprocess=op, batch_size=2)
            self.assertEqual(batch["batched"].numpy().tolist(), expected)


if __name__ == "__main__":
    support.main()
