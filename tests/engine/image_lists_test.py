"""Lists of images. The oracle is the same pipeline on each single image, and Pillow."""

import functools
import json

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.kernels import library

LIST = {"images": tfext.roles.ImageList()}
SIZES = [(40, 56), (64, 32), (33, 47), (90, 60), (28, 28), (50, 120)]
FILES = [
    support.encode(support.noise(*size, 3, seed=i), "PNG" if i == 2 else "JPEG")
    for i, size in enumerate(SIZES)
]
ROWS = [[0, 1], [], [2], [], [], [], [3, 4, 5], [1]]  # In batches of 3, the second has no image.
TRUNCATED = FILES[3][: len(FILES[3]) // 2]


class Lists(tfext.Source):
    """Rows with `images`, an `id` and as many `tokens`."""

    roles = LIST
    never_throws = True

    def __init__(self, rows):
        files = [[FILES[i] if isinstance(i, int) else i for i in row] for row in rows]
        self._files = tf.ragged.constant(files, tf.string, ragged_rank=1)

    def __len__(self):
        return self._files.shape[0]

    def read(self, records, context):
        return {"images": tf.gather(self._files, records), "id": records}


def pretrained(processor, **settings):
    folder = support.folder()
    config = {"image_processor_type": f"{processor}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return tfext.pretrained(folder)


@functools.cache
def qwen():
    return pretrained("Qwen2VL", min_pixels=28 * 28, max_pixels=6 * 28 * 28)


def dense(images):
    """Returns each image of a dense or ragged list as an array."""
    return [i.to_tensor().numpy() if isinstance(i, tf.RaggedTensor) else i.numpy() for i in images]


@functools.cache
def run_alone(pipeline, number):
    return pipeline({"image": FILES[number]})


def alone(pipeline, numbers, key="image"):
    return [run_alone(pipeline, number)[key].numpy() for number in numbers]


def images_of(ids, rows=ROWS):
    return [number for row in ids for number in rows[row]]


class MapTest(support.TestCase):
    @parameterized.parameters(
        ("decode", True),
        ("decode|resize_small(24)|solarize|value_range|channels_first", True),
        ("decode|resize_small(24)|central_crop(16)|value_range|patches(8)", False),
    )
    def test_each_image_gets_what_it_would_alone(self, spec, native):
        files = tf.ragged.constant([[FILES[i] for i in row] for row in ROWS])
        dataset = tf.data.Dataset.from_tensor_slices({"images": files})
        results = dataset.map(tfext.pipeline(spec, roles=LIST, native=native))
        single = tfext.pipeline(spec, native=native)
        for row, result in zip(ROWS, results, strict=True):
            self.assertEqual(list(result), ["images"])
            self.assertSame(dense(result["images"]), alone(single, row))

    def test_pixels_are_pillows(self):
        pp = tfext.pipeline("decode|size_of('images', 'sizes')|flip_ud(p=1)", roles=LIST)
        result = pp({"images": FILES})
        self.assertSame(dense(result["images"]), [support.pillow(f)[::-1] for f in FILES])
        self.assertSame(result["sizes"], np.array(SIZES))

    def test_one_image_or_none_is_a_list(self):
        pp = tfext.pipeline("decode|resize(8)", roles={"image": tfext.roles.ImageList()})
        pixels = support.pillow(FILES[0])
        for image in (FILES[0], [FILES[0]], pixels, Image.fromarray(pixels)):
            self.assertSame(
                pp({"image": image})["image"], tfext.pipeline("resize(8)")(pixels)[None]
            )
        for example in ({"image": b""}, {"image": []}, {"id": 1}):
            self.assertEqual(pp(example)["image"].shape, (0, 8, 8, 3))

    def test_a_model_takes_an_example_without_the_key(self):
        result = tfext.pipeline(qwen(), roles={"image": tfext.roles.ImageList()})({"id": 1})
        self.assertEqual(result["pixel_values"].shape, (0, 1176))
        self.assertEqual(result["image_grid_thw"].shape, (0, 3))

    def test_each_image_has_its_own_draws(self):
        spec, seed = "decode|inception_crop(16)|one_of('flip_lr', 'invert')", np.array([3, 4])
        example = {"images": [FILES[3]] * 4, "_seed": seed}
        crops = tfext.pipeline(spec, roles=LIST)(example)["images"].numpy()
        self.assertLen({crop.tobytes() for crop in crops}, 4)
        self.assertSame(crops[0], tfext.pipeline(spec)({"image": FILES[3], "_seed": seed})["image"])

    def test_a_function_gets_the_whole_list(self):
        def last_only(example):
            return {**example, "images": example["images"][-1:]}

        pp = tfext.pipeline(["decode", last_only, "resize(8)"], roles=LIST)
        expected = alone(tfext.pipeline("decode|resize(8)"), [5])
        self.assertSame(dense(pp({"images": FILES})["images"]), expected)

    def test_without_the_role_it_is_a_clip(self):
        with self.assertFails("frames of different sizes"):
            tfext.pipeline("decode", batched=False)({"image": FILES})

    def test_a_damaged_image_is_named(self):
        with self.assertFails('image 2 of 3: decode: "images" .*truncated'):
            tfext.pipeline("decode", roles=LIST)({"images": [FILES[0], TRUNCATED, FILES[1]]})

    @support.slow
    def test_what_cannot_go_with_a_list(self):
        pp = tfext.pipeline("decode|flip_lr", roles=LIST)
        for key in ("mask", "image"):
            with self.assertRaisesRegex(ValueError, f'list of images.*"{key}" cannot go with it'):
                pp({"images": FILES, key: FILES[2]})
        with self.assertRaisesRegex(ValueError, 'would leave "bbox" behind'):
            pp({"images": FILES, "bbox": [[0.0, 0, 1, 1]]})
        with self.assertRaisesRegex(ValueError, "list of images.*batched=True"):
            tfext.pipeline(pp, batched=True)({"images": [FILES]})
        for spec in ("mosaic(16)", "onehot(8, key='id')|mixup", "pack('images', 9)"):
            with self.assertRaisesRegex(ValueError, "list of images"):
                tfext.load(Lists(ROWS), preprocess=f"decode|resize(8)|{spec}", batch_size=4)


class LoadTest(support.TestCase):
    def assertBatchIs(self, batch, pipeline, rows=ROWS):
        numbers = images_of(batch["id"].numpy(), rows)
        self.assertSame(batch["num_images"], np.array([len(rows[i]) for i in batch["id"]]))
        patches = alone(pipeline, numbers, "pixel_values")
        self.assertSame(batch["pixel_values"], np.concatenate([np.zeros((0, 1176)), *patches]))
        grids = np.reshape(alone(pipeline, numbers, "image_grid_thw"), (-1, 3))
        self.assertSame(batch["image_grid_thw"], grids)

    def test_patches_are_rendered_once_into_their_batch(self):
        dataset = tfext.load(Lists(ROWS), preprocess=qwen(), batch_size=3)
        self.assertEqual(dataset.element_spec["pixel_values"].shape, [None, 1176])
        self.assertEqual(dataset.element_spec["image_grid_thw"].shape, [None, 3])
        for batch in dataset:
            self.assertBatchIs(batch, qwen())
        if library.codecs(native=True):
            graph = support.graph_of(dataset)
            self.assertIn(b"TfextRenderRows", graph)
            self.assertNotIn(b"TfextPatches", graph)

    @parameterized.parameters(
        "decode",
        "decode|resize(16)|rename('id', 'n')|rename('n', 'id')|value_range|channels_first",
    )
    @support.slow
    def test_images_follow_one_another(self, spec):
        single = tfext.pipeline(spec.replace("rename('id', 'n')|rename('n', 'id')|", ""))
        for batch in tfext.load(Lists(ROWS), preprocess=spec, batch_size=3):
            self.assertSame(dense(batch["images"]), alone(single, images_of(batch["id"].numpy())))

    @support.slow
    def test_other_models(self):
        models = [
            pretrained("CLIP", size=16, crop_size=16),
            pretrained("Siglip2", max_num_patches=8),
            pretrained(
                "LlavaNext", size=16, crop_size=16, image_grid_pinpoints=[[16, 32], [48, 32]]
            ),
        ]
        for model in models:
            for batch in tfext.load(Lists(ROWS), preprocess=model, batch_size=3):
                numbers = images_of(batch.pop("id").numpy())
                self.assertEqual(sum(batch.pop("num_images")), len(numbers))
                if not numbers:
                    self.assertEqual({len(field) for field in batch.values()}, {0})
                    continue
                singles = [{"image": FILES[number]} for number in numbers]
                (expected,) = tfext.load(singles, preprocess=model, batch_size=len(numbers))
                self.assertSame(batch, expected)

    @support.slow
    def test_random_ops_do_not_depend_on_batches(self):
        spec = "decode|inception_crop(16)|flip_lr|randaug(2, 10)|value_range"
        examples = tfext.load(Lists(ROWS), preprocess=spec)
        batches = tfext.load(Lists(ROWS), preprocess=spec, batch_size=3)
        self.assertSame(*(tf.concat([x["images"] for x in ds], 0) for ds in (batches, examples)))

    @support.slow
    def test_shards_and_resuming(self):
        def load(**options):
            options |= {"batch_size": 2, "shuffle": True, "epochs": 2, "num_shards": 2}
            return list(tfext.load(Lists(ROWS), preprocess=qwen(), **options))

        first, second = load(shard_id=0), load(shard_id=1)
        ids = np.concatenate([batch["id"] for batch in first + second])
        self.assertEqual(sorted(ids), sorted([*range(len(ROWS))] * 2))
        for batch in first + second:
            self.assertBatchIs(batch, qwen())
        self.assertSame(load(shard_id=1, start_step=3), second[3:])

    @parameterized.parameters(("keep", True), ("drop", True), ("pad", True), ("pad", False))
    @support.slow
    def test_a_damaged_image_fails_its_row(self, remainder, native):
        # The second batch fails as a whole, and the third has only a row without an image left.
        bad = [[0, TRUNCATED], [b"no image", 1]]
        rows = [[0, 1], bad[0], bad[1], bad[0], [], bad[1], [2, 3], [4], [5]]
        model = tfext.pipeline(qwen(), native=native)
        options = {"batch_size": 2, "remainder": remainder, "on_error": "skip"}
        batches = list(tfext.load(Lists(rows), preprocess=model, **options))
        for batch in batches:
            self.assertBatchIs(batch, model, rows)
        ids = [
            batch["id"][batch["valid"]] if "valid" in batch else batch["id"] for batch in batches
        ]
        self.assertEqual(np.concatenate(ids).tolist(), [0, 4, 6, 7, 8][: 5 - (remainder == "drop")])

    def test_the_error_names_the_row_and_the_image(self):
        dataset = tfext.load(Lists([[0], [1, 2, TRUNCATED]]), preprocess=qwen(), batch_size=2)
        with self.assertFails("record 1: image 3 of 3: decode.*truncated"):
            list(dataset)


if __name__ == "__main__":
    support.main()
