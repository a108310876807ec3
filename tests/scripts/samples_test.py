"""Tests `tfext samples`: what it writes, and that it leaves a user's files alone."""

import contextlib
import importlib.util
import io
from pathlib import Path
from unittest import mock

import numpy as np
import sentencepiece
import tokenizers
from absl.testing import parameterized

import tfext
from tests import manual, support
from tfext.scripts.support import sample_data

SHAPES = ["circle", "square", "triangle"]


def contents(root):
    paths = filter(Path.is_file, Path(root).rglob("*"))
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


class CommandTest(manual.SamplesTestCase):
    def test_a_second_run_restores_missing_files_and_keeps_the_users(self):
        expected = contents("samples")
        Path("samples/photos/rose/000.jpg").unlink()
        for name in ("photos.csv", "photos/rose/mine.jpg"):
            Path("samples", name).write_bytes(b"mine")
            expected[name] = b"mine"
        output, error = support.run_command("samples")
        self.assertIsNone(error)
        self.assertIn("Kept 1 changed file, such as samples/photos.csv.", output)
        self.assertEqual(contents("samples"), expected)
        listed = {line.split()[0].rstrip("/") for line in output.splitlines() if line[0] == " "}
        self.assertEqual(listed | {"README.txt"}, {path.name for path in Path("samples").iterdir()})

    @parameterized.parameters("samples", "samples/README.txt", "samples/photos/cat/a.png")
    def test_it_refuses_a_path_with_the_users_own_data(self, name):
        root = support.tree({name: b"mine"})
        _, error = support.run_command("samples", f"--output_dir={root}/samples")
        self.assertRegex(error, "samples already exists.*--output_dir")
        self.assertEqual(contents(root), {name: b"mine"})

    def test_videos_are_skipped_without_pyav(self):
        with mock.patch.object(importlib.util, "find_spec", return_value=None):
            self.assertRegex(sample_data._write_videos(Path("videos")), r"Skipped.*tfext\[video\]")
        self.assertFalse(Path("videos").exists())


class DataTest(manual.SamplesTestCase):
    @support.slow
    def test_every_dataset_opens_by_its_path_and_has_no_problem(self):
        lengths = {
            ("photos", None): 120,
            ("captions", None): 16,
            ("coco", None): 24,
            ("yolo", "train"): 160,
            ("yolo", "val"): 40,
            ("voc", None): 8,
            ("labelme", None): 4,
            ("shards", None): 32,
            ("records", None): 32,
            ("flowers102", "train"): 16,
            ("kitti", "train"): 24,
        }
        for (name, split), length in lengths.items():
            with self.subTest(name):
                self.assertLen(tfext.source(f"samples/{name}", split), length)
                self.assertEqual(tfext.check(f"samples/{name}", split), [])
        self.assertEqual(tfext.check(tfext.Videos("samples/videos", 30)), [])

    def test_the_table_agrees_with_the_folder(self):
        table = tfext.Table("samples/photos.csv", files={"image": "path"})
        photos = tfext.Folder("samples/photos")
        self.assertSame(table.column("label"), photos.column("label"))
        for label, caption in zip(table.column("label"), table.column("caption")):
            self.assertIn(photos.class_names[label].encode(), caption)

    @parameterized.parameters("coco", "yolo", "voc", "labelme")
    @support.slow
    def test_each_box_is_tight_around_a_shape_in_its_classs_colour(self, name):
        source = tfext.source(f"samples/{name}", "val" if name == "yolo" else None)
        colours = {"circle": [220, 50, 80], "square": [50, 130, 220], "triangle": [220, 210, 50]}
        for example in support.rows(tfext.load(source)):
            is_coloured = np.ptp(example["image"], axis=-1) > 70  # The background is grey.
            for box, label in zip(np.rint(example["boxes"]).astype(int), example["labels"]):
                left, top, right, bottom = box
                inside = support.bounds(is_coloured[top:bottom, left:right])
                self.assertWithin(inside, [0, 0, right - left, bottom - top], 3)
                centre = example["image"][(top + bottom) // 2, (left + right) // 2]
                nearest = min(SHAPES, key=lambda shape: np.abs(centre - colours[shape]).sum())
                self.assertEqual(source.class_names[label], nearest)

    def test_the_tokenizers_open_in_their_own_libraries(self):
        text = "A red rose, 2 bees"
        theirs = tokenizers.Tokenizer.from_file("samples/tokenizers/tokenizer.json")
        self.assertEqual(theirs.decode(theirs.encode(text).ids), text.lower())
        bert = tfext.ops.BertTokenize("samples/tokenizers/vocab.txt", 11, style="huggingface")
        self.assertEqual(bert({"text": text})["labels"].numpy().tolist(), theirs.encode(text).ids)

        pieces = sentencepiece.SentencePieceProcessor("samples/tokenizers/tokenizer.model")
        self.assertEqual(pieces.decode(pieces.encode(text)), text)
        ours = tfext.pipeline("tok('samples/tokenizers/tokenizer.model', key='text')")
        self.assertEqual(ours({"text": text})["text"].numpy().tolist(), pieces.encode(text))

    @parameterized.parameters(("flowers102", "flowers102", 16), ("kitti_step", "kitti", 24))
    @support.slow
    def test_the_builders_take_the_samples(self, name, folder, length):
        with contextlib.redirect_stdout(io.StringIO()):
            built = tfext.source(name, "train", data_dir="built", manual_dir=f"samples/{folder}")
        self.assertLen(built, length)


if __name__ == "__main__":
    support.main()
