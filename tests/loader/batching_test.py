import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support


class Lines(tfext.Source):
    """Record n has n + 1 values."""

    def __len__(self):
        return 3

    def read(self, records, context):
        return {"line": tf.ragged.range(records + 1), "label": records}


class Sequences(tfext.Source):
    facts = tfext.Facts(supervised_keys=("tokens", "tokens"))

    def __len__(self):
        return 5

    def read(self, records, context):
        return {"tokens": records[:, None] % 2 * tf.ones([4], tf.int64)}


class BatchingTest(support.TestCase):
    def test_a_field_of_varying_shape_is_named(self):
        with self.assertFails(
            "line.* is 1 in Lines, record 0, but 2 in Lines, record 1.*pad_batch"
        ):
            support.rows(tfext.load(Lines(), batch_size=2))
        batches = support.rows(
            tfext.load(Lines(), preprocess="pad_batch('line', -1)", batch_size=2)
        )
        self.assertEqual([b["line"].tolist() for b in batches], [[[0, -1], [0, 1]], [[0, 1, 2]]])

    def test_each_field_of_a_dict_is_padded_with_the_fill(self):
        def nest(example):
            line = example["line"]
            others = {"name": tf.strings.as_string(line), "is_odd": line % 2 == 1}
            return {"objects": {"label": line, "area": tf.cast(line, tf.float32), **others}}

        steps = [nest, "pad_batch('objects', -1)|rename('objects', 'o')"]
        batch = support.rows(tfext.load(Lines(), preprocess=steps, batch_size=2))[0]["o"]
        self.assertEqual(batch["label"].tolist(), [[0, -1], [0, 1]])
        self.assertEqual(batch["area"].tolist(), [[0, -1], [0, 1]])
        self.assertEqual(batch["name"].tolist(), [[b"0", b""], [b"0", b"1"]])
        self.assertEqual(batch["is_odd"].tolist(), [[False, False], [False, True]])

    def test_a_fill_that_the_field_cannot_hold_is_refused(self):
        steps = [lambda e: {"line": tf.cast(e["line"], tf.uint8)}, "pad_batch('line', -1)"]
        with self.assertRaisesRegex(ValueError, '"line" is uint8, which cannot hold the fill -1'):
            tfext.load(Lines(), preprocess=steps, batch_size=2)

    def test_refilled_batches_are_never_padded_in_silence(self):
        """Each first batch has one example, so the shapes differ only once they are refilled."""
        options = {
            "on_error": "skip",
            "remainder": "drop",
            "sampler": [0, 2, 1, 2],
            "batch_size": 2,
        }

        class RefuseTwo(tfext.ops.Op):
            def apply(self, example, context):
                context.require(example["label"] != 2, "it is 2.")
                return example

        with self.assertFails("line.* is 1 in Lines, record 0, but 2 in Lines, record 1"):
            support.rows(tfext.load(Lines(), preprocess=RefuseTwo(), **options))

    def test_a_rule_holds_from_within_a_branch_or_a_nested_pipeline(self):
        nested = tfext.pipeline("concat_batch('line')", images=[])
        for steps in ([nested], """one_of("concat_batch('line')")"""):
            (batch,) = support.rows(tfext.load(Lines(), preprocess=steps, batch_size=3))
            self.assertEqual(batch["line"].tolist(), [0, 0, 1, 0, 1, 2])

    def test_ragged_results_are_batched(self):
        def ragged(example):
            return {**example, "line": tf.RaggedTensor.from_tensor(example["line"][None])}

        (batch,) = tfext.load(Lines(), preprocess=ragged, batch_size=3, on_error="skip")
        self.assertEqual(batch["line"].to_list(), [[[0]], [[0, 1]], [[0, 1, 2]]])

    def test_padding_weighs_nothing_in_a_sequences_loss(self):
        """The batch is as long as the sequences, so weights along the wrong axis would fit."""
        padded = tfext.load(Sequences(), batch_size=4, remainder="pad", as_supervised=True)
        model = keras.Sequential([keras.layers.Embedding(2, 2), keras.layers.Softmax()])
        model.build((None, 4))
        model.set_weights([np.log([[0.5, 0.5], [0.75, 0.25]])])
        model.compile(
            loss="sparse_categorical_crossentropy",
            weighted_metrics=["sparse_categorical_crossentropy"],
        )
        true_loss = -(3 * np.log(0.5) + 2 * np.log(0.25)) / 5
        self.assertWithin(model.evaluate(padded, verbose=0)[1], true_loss, 1e-6)

    @parameterized.parameters(((3, 5),), ((3, 5, 1),))
    def test_padding_weighs_nothing_in_mean_iou(self, shape):
        masks = np.int32(support.noise(5, *shape) % 2)
        guesses = np.where(support.noise(5, *shape, seed=1) < 60, 1 - masks, masks).reshape(5, 3, 5)
        table = {"image": np.eye(2, dtype=np.float32)[guesses], "mask": masks}
        padded = tfext.load(table, batch_size=4, remainder="pad", as_supervised=("image", "mask"))
        model = keras.Sequential([keras.layers.Softmax()])
        metric = keras.metrics.MeanIoU(2, sparse_y_pred=False)
        model.compile(loss="sparse_categorical_crossentropy", weighted_metrics=[metric])
        pairs = [(masks.reshape(5, 3, 5) == c, guesses == c) for c in range(2)]
        expected = np.mean([np.sum(a & b) / np.sum(a | b) for a, b in pairs])
        self.assertWithin(model.evaluate(padded, verbose=0)[1], expected, 1e-6)

    def test_keras_goes_on_from_start_epoch(self):
        def weights(*stretches):
            model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, None, True, "ones")])
            model.compile("sgd", "mse")
            table = {"image": np.float32(support.noise(6, 1) / 99), "label": np.arange(6.0)}
            for first, last in stretches:
                options = {"shuffle": True, "batch_size": 2, "as_supervised": True}
                train = tfext.load(table, preprocess=None, start_epoch=first, **options)
                model.fit(train, initial_epoch=first, epochs=last, verbose=0, shuffle=False)
            return model.get_weights()

        self.assertSame(weights((0, 2), (2, 4)), weights((0, 4)))

    def test_an_op_on_the_batch_gets_a_seed_and_the_valid_rows(self):
        class Count(tfext.ops.BatchOp):
            def apply_to_batch(self, batch, seed, valid):
                total = tf.reduce_sum(tf.cast(valid, tf.int64))
                return {"count": batch["label"] * 0 + total, "draw": batch["label"] * 0 + seed[0]}

        steps = ["keep('label')", Count()]
        first, last = support.rows(
            tfext.load(Lines(), preprocess=steps, batch_size=2, remainder="pad")
        )
        self.assertEqual((first["count"].tolist(), last["count"].tolist()), ([2, 2], [1, 1]))
        self.assertNotEqual(first["draw"][0], last["draw"][0])
        with self.assertRaisesRegex(ValueError, "count needs a batch"):
            tfext.load(Lines(), preprocess=steps)


class MasksAndBoxesTest(support.TestCase):
    def test_a_mask_is_padded_with_its_own_fill(self):
        rows = [{"mask": np.ones((1, width), np.uint8)} for width in (1, 2)]
        for spec, fill in [("pad_batch('mask')", 255), ("pad_batch('mask', 0)", 0)]:
            pp = tfext.pipeline(spec, masks={"mask": 255})
            (batch,) = tfext.load(rows, preprocess=pp, batch_size=2)
            self.assertSame(batch["mask"], [[[1, fill]], [[1, 1]]])

    def test_a_mosaic_clips_boxes_that_one_branch_has_not_moved(self):
        row = {"image": support.noise(8, 8, 3), "boxes": np.float32([[2, 2, 30, 30]])}
        roles = {"boxes": tfext.roles.Boxes("xyxy")}
        pp = tfext.pipeline("one_of('', 'flip_lr')|mosaic(64)|pad_objects(4)", roles=roles)
        (batch,) = tfext.load([row] * 8, preprocess=pp, batch_size=8)
        self.assertAllSides(batch["boxes"], 6)

    def assertAllSides(self, boxes, side):
        self.assertSame(boxes[..., 2:] - boxes[..., :2], np.full((*boxes.shape[:2], 2), side))


if __name__ == "__main__":
    support.main()
