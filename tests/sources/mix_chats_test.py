"""Chats from sources of several forms, in one mix."""

import io
import json

import numpy as np
from PIL import ExifTags, Image

import tfext
from tests import support
from tests.compat import chat_files
from tests.compat.chat_files import CHATS, as_row, exchange, write_rows
from tfext.sources.source import stored_examples


def open_chats(form, chats=CHATS):
    return tfext.source(write_rows([as_row(chat, form) for chat in chats]))


class MixTest(support.TestCase):
    def test_plain_turns_become_the_json_that_they_were(self):
        plain = [exchange('"a" \\ \n\t\x00\x1f\x7f é 🌷', ""), {"messages": [], "images": []}]
        typed = [exchange([chat_files.text_part("b")], images=["0.png"])]
        mix = tfext.Mix([tfext.source(write_rows(rows)) for rows in (plain, typed)])
        rows = support.rows(tfext.load(mix, preprocess=None))
        self.assertCountEqual(
            [(json.loads(row["messages"]), len(row["images"])) for row in rows],
            [(row["messages"], len(row["images"])) for row in plain + typed],
        )

    def test_sources_of_one_form_keep_it_and_other_fields_must_still_agree(self):
        marks, llava = open_chats("marks"), open_chats("llava")
        self.assertIn("messages/role", tfext.load(tfext.Mix([marks, marks])).element_spec)
        with self.assertRaisesRegex(ValueError, '"id" is absent .* keys='):
            tfext.Mix([marks, llava])
        named = tfext.Mix([llava, llava], keys=["messages", "images"])
        self.assertCountEqual(tfext.load(named).element_spec, ["messages", "images", "source_id"])

    def test_no_part_of_a_chat_is_lost(self):
        turns = [turn | {"weight": 0} for turn in exchange("a")["messages"]]
        full = {"id": 1, "messages": turns, "system": "Hi.", "tools": [{}], "video": "a.mp4"}
        sources = [tfext.source(write_rows([row])) for row in (full, as_row(CHATS[0], "llava"))]
        mix = tfext.Mix(sources, keys=["conversations", "image"])
        rows = sorted(support.rows(tfext.load(mix, preprocess=None)), key=lambda r: r["source_id"])
        self.assertEqual(json.loads(rows[0]["messages"]), turns)
        self.assertEqual(
            [(r["system"], r["tools"], r["video"].tolist(), len(r["images"])) for r in rows],
            [(b"Hi.", b"[{}]", [b"a.mp4"], 0), (b"", b"", [], 1)],
        )

    def test_a_key_keeps_the_fields_within_it(self):
        source = tfext.source(write_rows([as_row(CHATS[2], "llava") | {"system": "Hi."}]))
        spec = stored_examples(tfext.Mix([source, source], keys=["conversations"])).element_spec
        kept = ["conversations/from", "conversations/value", "system", "source_id"]
        self.assertCountEqual(spec, kept)

    @support.slow
    def test_each_row_gives_the_model_what_it_would_alone(self):
        photo = Image.open(io.BytesIO(chat_files.image(0)))
        sources = [
            *map(open_chats, ["marks", "parts", "llava"]),
            open_chats("llava", [CHATS[0]]),  # One path in each row.
            open_chats("llava", [CHATS[2]]),  # No column of images.
            tfext.source([{"messages": as_row(CHATS[0])["messages"], "image": photo}]),
        ]
        chat = tfext.chat(chat_files.write_model())

        def load(source):
            batches = support.rows(tfext.load(source, preprocess=chat, batch_size=1))
            return [(b["input_ids"].tobytes(), b["pixel_values"].tobytes()) for b in batches]

        alone = load(sources[0])
        mixed = load(tfext.Mix(sources, keys=["messages", "images"]))
        self.assertCountEqual(mixed, [*alone, *alone, *alone, alone[0], alone[2], alone[0]])


class PilTest(support.TestCase):
    def test_a_pil_image_in_a_list_decodes_as_its_file_does(self):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        files = [
            support.encode(support.noise(20, 30, 4), "PNG"),
            support.encode(support.noise(20, 30, 3), "PNG", exif=exif),
            support.encode(Image.new("CMYK", (30, 20), (0, 255, 0, 0)), "JPEG", exif=exif),
        ]
        rows = [{"images": files}, {"images": [Image.open(io.BytesIO(file)) for file in files]}]
        from_files, from_pil = tfext.load(rows, preprocess="decode(background=255)")
        self.assertEqual(from_pil["images"].row_lengths().numpy().tolist(), [20, 30, 30])
        self.assertSame(
            from_pil["images"].flat_values, np.asarray(from_files["images"].flat_values)
        )


if __name__ == "__main__":
    support.main()
