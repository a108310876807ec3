"""Chats and lists of images in tables and sequences. The oracles are Python's json and Pillow."""

import collections
import io
import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from absl.testing import parameterized
from PIL import Image, ImageOps

import tfext
from tests import support
from tfext.inspection import showing
from tfext.sources import list_sizes
from tfext.sources.source import stored_examples
from tfext.sources.table import json_rows


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return support.encode(support.noise(20, 30, 3), exif=exif)


FILES = {
    "a.jpg": support.encode(support.noise(24, 32, 3)),
    "b c.png": support.encode(support.noise(17, 9, 3), "PNG"),
    "d/e.jpg": rotated(),
}
ROWS = [["a.jpg", "d/e.jpg"], [], ["b c.png"], ["d/e.jpg", "a.jpg", "b c.png"]]
CONTENTS = [[FILES[name] for name in row] for row in ROWS]
PLAIN = [{"role": "user", "content": "Héllo {{ x }}"}, {"role": "assistant", "content": "Hi"}]
PARTS = [
    {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": 'A "猫"?'}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]},
]


def upright_size(data):
    return list(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).size[::-1])


def write(rows, name="chats.jsonl"):
    """Returns the path of a table, which has the images beside it."""
    path = support.tree(FILES) / name
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=3)
    elif name.endswith(".json"):
        path.write_text(json.dumps(rows))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return path


def chat_rows(convert=str, messages=PARTS):
    return [{"messages": messages, "images": list(map(convert, row))} for row in ROWS]


def as_struct(name):
    return {"bytes": FILES[name], "path": name}


def stored(source, key):
    examples = stored_examples(tfext.source(source))
    return [np.asarray(example[key]).tolist() for example in support.rows(examples)]


class ImagesTest(support.TestCase):
    @parameterized.parameters(
        ("chats.jsonl", str),
        ("chats.json", lambda name: {"bytes": None, "path": name}),
        ("chats.parquet", str),
        ("chats.parquet", FILES.get),
        ("chats.parquet", as_struct),
        (
            "chats.parquet",
            lambda name: {"bytes": FILES[name] if "/" in name else None, "path": name},
        ),
    )
    def test_tables(self, name, convert):
        rows = [*chat_rows(convert), {"messages": PARTS, "images": None}]
        source = tfext.source(write(rows, name))
        self.assertEqual(source.roles, {"images": tfext.roles.ImageList()})
        self.assertEqual(stored(source, "images"), [*CONTENTS, []])
        self.assertEqual(list(map(json.loads, stored(source, "messages"))), [PARTS] * 5)

    def test_parquet_in_the_order_of_its_blocks(self):
        rows = [{**row, "id": i} for i, row in enumerate(chat_rows(as_struct))]
        dataset = tfext.load(write(rows, "a.parquet"), preprocess=None, shuffle="buffer")
        found = {row["id"]: row["images"].tolist() for row in support.rows(dataset)}
        self.assertEqual(found, dict(enumerate(CONTENTS)))

    def test_llavas_json(self):
        turns = [{"from": "human", "value": "<image>\nWhat?"}, {"from": "gpt", "value": "That."}]
        images = [{"image": "a.jpg"}, {"image": "b c.png"}, {}, {"image": None}, {"image": ROWS[0]}]
        rows = [
            {"id": i if i < 3 else f"x{i}", "conversations": turns, **image}
            for i, image in enumerate(images)
        ]
        path = write(rows, "llava.json")
        expected = [[FILES["a.jpg"]], [FILES["b c.png"]], [], [], CONTENTS[0]]
        with mock.patch.object(json_rows, "_ROWS_PER_CHUNK", 2):
            self.assertEqual(stored(path, "image"), expected)
        (batch,) = tfext.load(path, preprocess="decode|resize(8)", batch_size=5)
        self.assertEqual(batch["image"].shape, (4, 8, 8, 3))
        self.assertSame(batch["num_images"], np.array([1, 1, 0, 0, 2]))
        self.assertEqual(batch["id"].numpy().tolist(), [b"0", b"1", b"2", b"x3", b"x4"])
        self.assertEqual(batch["conversations/from"][0].numpy().tolist(), [b"human", b"gpt"])

        elsewhere = path.rename(support.folder() / "llava.json")
        self.assertEqual(stored(tfext.Table(elsewhere, root=path.parent), "image"), expected)
        with self.assertFails("record 4: image 1 of 2: .*a.jpg"):
            stored(tfext.Table(elsewhere)[2:][::-1], "image")

    def test_what_stays_as_it_is(self):
        path = write([{"images": ["cat", "dog"], "n": 1}])
        self.assertEqual(stored(path, "images"), [[b"cat", b"dog"]])
        path = write([{"images": ["a.jpg"], "image": "a.jpg"}])
        self.assertEqual(
            (stored(path, "images"), stored(path, "image")), ([[b"a.jpg"]], [b"a.jpg"])
        )
        source = tfext.Table(write(chat_rows()), files={})
        self.assertEqual((source.roles, stored(source, "images")[2]), ({}, [b"b c.png"]))
        clips = [{"messages": PLAIN, "image": ["a.jpg", "a.jpg"]}]
        self.assertEqual(tfext.source(write(clips)).roles, {})
        one = [{"messages": PLAIN, "image": Image.new("RGB", (2, 2))}]
        self.assertEqual(np.shape(stored(one, "image")), (1, 2, 2, 3))

    def test_a_list_of_dicts(self):
        folder = support.tree(FILES)
        mixed = [FILES["a.jpg"], folder / "a.jpg", str(folder / "a.jpg"), as_struct("a.jpg")]
        mixed.append({"bytes": None, "path": str(folder / "a.jpg")})
        rows = [{"n": 0}] * 100
        rows[1] = {"n": 0, "images": [*mixed, Image.open(folder / "a.jpg")]}  # It is in no sample.
        found = stored(rows, "images")
        self.assertEqual(found[1][:5], [FILES["a.jpg"]] * 5)
        self.assertSame(support.pillow(found[1][5]), support.pillow(FILES["a.jpg"]))
        self.assertEqual(found[:1] + found[2:], [[]] * 99)
        with self.assertFails("item 1: .*image 2 of 2 in .*images.*gone.jpg"):
            stored([{"images": []}, {"images": [folder / "a.jpg", folder / "gone.jpg"]}], "images")

    @support.needs_frameworks("datasets")
    def test_hugging_face(self):
        import datasets

        mixed = [PLAIN, PARTS, PLAIN, PARTS]
        for chats in ([PARTS] * 4, mixed):
            options = {"on_mixed_types": "use_json"} if chats is mixed else {}
            rows = [{**row, "messages": chat} for row, chat in zip(chat_rows(as_struct), chats)]
            dataset = datasets.Dataset.from_list(rows, **options)
            dataset = dataset.cast_column("images", datasets.List(datasets.Image()))
            dataset.to_parquet(path := support.folder() / "a.parquet")
            for source in (dataset, path):
                self.assertEqual(tfext.source(source).roles, {"images": tfext.roles.ImageList()})
                self.assertEqual(stored(source, "images"), CONTENTS)
                self.assertEqual(list(map(json.loads, stored(source, "messages"))), chats)
        self.assertEqual(stored(dataset.select([3, 1]), "images"), [CONTENTS[3], []])

        rows = [
            {"messages": PLAIN, "image": None if i == 1 else as_struct("a.jpg")} for i in range(99)
        ]
        dataset = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
        self.assertEqual(stored(dataset, "image")[:2], [[FILES["a.jpg"]], []])


class TurnsTest(support.TestCase):
    def test_one_late_row_with_parts_makes_all_json(self):
        chats = [PLAIN] * 97 + [None, PARTS, PLAIN]
        rows = [{"messages": chat} for chat in chats]
        with mock.patch.object(json_rows, "_ROWS_PER_CHUNK", 7):
            table = tfext.source(write(rows))
        for source in (table, rows, tfext.Table({"messages": chats})):
            found = list(map(json.loads, stored(source, "messages")))
            self.assertEqual(found, [chat or [] for chat in chats])

    def test_plain_turns_are_fields(self):
        rows = [{"messages": PLAIN}, {"messages": [{"role": "user", "content": ""}]}]
        expected = [[turn["content"].encode() for turn in PLAIN], [b""]]
        for name in ("a.jsonl", "a.parquet"):
            self.assertEqual(stored(write(rows, name), "messages/content"), expected)
        self.assertEqual([row["content"].tolist() for row in stored(rows, "messages")], expected)

    @parameterized.parameters(
        [[{"role": "user", "content": None}]],
        [[{"role": "user", "text": "a"}]],
        [[{"from": "gpt", "value": "a"}]],
        [[{"role": "assistant", "content": "a", "weight": 0}]],
        [[{"role": "assistant", "content": "a", "tool_calls": None}]],
    )
    def test_turns_that_are_not_alike_are_json(self, odd):
        rows = [{"messages": PLAIN}, {"messages": odd}]
        expected = [PLAIN, [{key: value for key, value in odd[0].items() if value is not None}]]
        with mock.patch.object(json_rows, "_ROWS_PER_CHUNK", 1):
            table = tfext.source(write(rows))
        for source in (table, write(rows, "a.parquet"), rows):
            found = tfext.source(source).column("messages")
            self.assertEqual(list(map(json.loads, found)), expected)

    def test_an_item_outside_the_sample_cannot_lose_its_text(self):
        rows = collections.UserList([{"messages": PLAIN}] * 100)
        rows[1] = {"messages": [{"role": "user", "content": None}]}
        with self.assertFails("item 1: .*missing value"):
            stored(rows, "messages")

    def test_rows_and_files_may_lack_the_columns_beside_a_chat(self):
        image = str(support.tree(FILES) / "a.jpg")
        full = {"messages": PLAIN, "id": 1, "image": image, "system": "Be brief."}
        from_pandas = {"messages": PLAIN, "id": "b", "image": np.nan, "system": np.nan}
        files = [write([full]), write([{"messages": PLAIN, "id": "b"}])]
        for source in ([full, from_pandas], tfext.Table(files, root="/")):
            rows = support.rows(stored_examples(tfext.source(source)))
            self.assertCountEqual(
                [(row["id"], row["image"].tolist(), row["system"]) for row in rows],
                [(b"1", [FILES["a.jpg"]], b"Be brief."), (b"b", [], b"")],
            )


class LinksTest(support.TestCase):
    """Parquet cells that name a file instead of holding it."""

    @parameterized.parameters(False, "buffer")
    def test_a_file_is_read_as_it_is_now_and_fails_only_its_row(self, shuffle):
        cells = [{"bytes": None, "path": name} for name in ("gone.jpg", "a.jpg")]
        path = write([{"image": cell} for cell in cells], "a.parquet")
        source = tfext.source(path)
        options = {"preprocess": None, "shuffle": shuffle}
        dataset = tfext.load(source, on_error="skip", **options)
        for content in (FILES["a.jpg"], FILES["b c.png"]):
            path.with_name("a.jpg").write_bytes(content)
            self.assertEqual([row["image"] for row in support.rows(dataset)], [content])
            self.assertEqual(source[1:].sizes().tolist(), [upright_size(content)])
        with self.assertFails("record 0: .*gone.jpg"):
            list(tfext.load(source, **options))

    def test_paths_start_at_the_root(self):
        path = write(chat_rows(lambda name: {"bytes": None, "path": name}), "a.parquet")
        moved = path.rename(support.folder() / path.name)
        self.assertEqual(stored(tfext.Table(moved, root=path.parent), "images"), CONTENTS)
        with self.assertFails("record 0: image 1 of 2: .*a.jpg"):
            stored(moved, "images")

    def test_the_metadata_of_a_folder(self):
        rows = [{"file_name": name, "mask": {"bytes": None, "path": "b c.png"}} for name in FILES]
        folder = tfext.Folder(write(rows, "metadata.parquet").parent)
        self.assertEqual(set(folder.column("mask")), {FILES["b c.png"]})


class SizesTest(support.TestCase):
    def assertSizes(self, source, contents, key="images"):
        sizes, counts, ok = list_sizes.list_sizes(source, key)
        self.assertEqual(ok.tolist(), [row is not None for row in contents])
        self.assertEqual(counts.tolist(), [len(row or ()) for row in contents])
        self.assertEqual(sizes.tolist(), [upright_size(f) for row in contents for f in row or ()])

    def test_slices_filters_and_parquet(self):
        table = tfext.source(write([{**row, "n": i} for i, row in enumerate(chat_rows())]))
        self.assertSizes(table[::-1], CONTENTS[::-1])
        self.assertSizes(table.filter(lambda row: row["n"] > 1), CONTENTS[2:])
        parquet = tfext.source(write(chat_rows(as_struct), "a.parquet"))
        self.assertSizes(parquet, CONTENTS)
        self.assertSizes(table, [[]] * 4, "image")
        with self.assertRaisesRegex(ValueError, "list of images"):
            table.sizes("images")

    def test_they_are_cached_until_a_file_changes(self):
        path = write(chat_rows())
        self.assertSizes(tfext.source(path), CONTENTS)
        with mock.patch.object(list_sizes, "_measure", side_effect=AssertionError):
            self.assertSizes(tfext.source(path), CONTENTS)
        (path.parent / "b c.png").write_bytes(b"no image")
        self.assertSizes(tfext.source(path), [CONTENTS[0], [], None, None])
        (path.parent / "a.jpg").unlink()
        self.assertSizes(tfext.source(path), [None, [], None, None])


@support.slow
class CommandsTest(support.TestCase):
    def test_check_names_the_image(self):
        path = write(chat_rows())
        self.assertEqual(tfext.check(path), [])
        (path.parent / "a.jpg").write_bytes(FILES["a.jpg"][:700])
        first, second = map(str, tfext.check(path))
        self.assertRegex(first, "record 0: image 1 of 2: .*truncated")
        self.assertRegex(second, "record 3: image 2 of 3: .*truncated")

    @parameterized.parameters("decode", "decode|value_range(-1, 1)|channels_first|pixel_values")
    def test_show_draws_each_image(self, spec):
        sample = showing.take_sample(tfext.source(write(chat_rows())), spec, 3)
        tiles = [tile for (tile,) in sample.tiles()]
        self.assertEqual(tiles[1].caption, "record 0, 2 of 2")
        self.assertWithin(tiles[2].pixels, support.pillow(FILES["b c.png"]), 0.5)
        self.assertLen(tiles, 3)

    def test_stats_and_build_refuse(self):
        path = write(chat_rows())
        with self.assertRaisesRegex(ValueError, '"images" is a list of images'):
            tfext.stats(path)
        _, error = support.run_command("build", path, f"--data_dir={support.folder()}", "--name=x")
        self.assertIn('"images" is a list of images', error)

    @parameterized.parameters("keep('images', 'messages')", "decode", "decode|resize(8)")
    def test_a_preprocessed_copy_is_still_a_list(self, spec):
        path, output = write(chat_rows()), support.folder()
        moved = path.rename(support.folder() / path.name)
        flags = f"--output_dir={output}", f"--preprocess={spec}", f"--images={path.parent}"
        self.assertIsNone(support.run_command("preprocess", moved, *flags)[1])
        options = {"preprocess": "decode|resize(8)|value_range", "batch_size": 4}
        (expected,) = tfext.load(tfext.Table(moved, root=path.parent), **options)
        self.assertSame(*tfext.load(output, **options), expected)


if __name__ == "__main__":
    support.main()
