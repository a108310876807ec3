"""tfext with JAX, Hugging Face and WebDataset, which `make test-frameworks` installs."""

import json

import numpy as np
from PIL import Image

import tfext
from tests import manual, support


@support.needs_frameworks("datasets", "jax", "webdataset")
class FrameworksTest(manual.SamplesTestCase):
    def test_the_manuals_loop_copies_nothing(self):
        names = manual.find_block("docs/jax.md", "as_numpy_iterator").up_to("@jax.jit").run()
        batch = next(names["batches"].as_numpy_iterator())
        self.assertFalse(batch["image"].flags.owndata)

    def test_a_hugging_face_dataset_and_its_parquet(self):
        import datasets

        pixels = support.noise(4, 6, 8, 3)
        features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
        columns = {"image": list(map(Image.fromarray, pixels)), "label": [0, 1, 1, 0]}
        dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
        path = support.folder() / "train.parquet"
        dataset.to_parquet(path)
        encoded = dataset.cast_column("image", datasets.Image(decode=False))
        for source in map(tfext.source, (dataset, encoded, path)):
            (batch,) = tfext.load(source, batch_size=4)
            self.assertSame(batch, {"image": pixels, "label": np.array(columns["label"])})
            self.assertEqual(source.class_names, ["cat", "dog"])

    def test_a_dataset_dict(self):
        import datasets

        train = datasets.Dataset.from_dict({"id": [0, 1]})
        both = datasets.DatasetDict(train=train, validation=train.select([1]))
        lengths = {split: len(rows) for split, rows in tfext.load(both).items()}
        self.assertEqual(lengths, {"train": 2, "validation": 1})
        self.assertEqual(support.rows(tfext.load(both, "val")), [{"id": 1}])
        with self.assertRaisesRegex(ValueError, "DatasetDict: it has no split 'test'"):
            tfext.load(both, "test")
        both.save_to_disk(root := support.folder())
        for path in (root, root / "train"):
            with self.assertRaisesRegex(ValueError, "save_to_disk"):
                tfext.load(path)

    def test_shards_that_webdataset_wrote(self):
        import webdataset

        root = support.folder()
        with webdataset.ShardWriter(f"{root}/%02d.tar", maxcount=2, verbose=0) as writer:
            for n in range(5):
                sample = {"png": support.noise(4, 4, 3, seed=n), "cls": n, "txt": "é" * n}
                writer.write({"__key__": f"a.b/{n}", "json": {"n": n}, "seg.bin": b"x", **sample})
        theirs = webdataset.WebDataset(f"{root}/{{00..02}}.tar", shardshuffle=False)
        their_keys = {"key": "__key__", "image": "png", "text": "txt", "json": "json"}
        ours = support.rows(tfext.load(root, preprocess=None))
        for row, sample in zip(ours, theirs, strict=True):
            sample["__key__"] = sample["__key__"].encode()
            expected = {"label": int(sample["cls"]), "seg.bin": sample["seg.bin"]}
            expected |= json.loads(sample["json"])
            expected |= {key: sample[their_key] for key, their_key in their_keys.items()}
            self.assertEqual(row, expected)


if __name__ == "__main__":
    support.main()
