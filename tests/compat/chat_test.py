"""`tfext.chat` without transformers: rows, batches, errors, lengths and the loader.

chat_text_test.py has its templates and labels, and chat_processors_test.py compares it with
transformers' processors.
"""

import functools
import io
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tests.compat import chat_files
from tests.compat.chat_files import CHATS, as_row, exchange, write_model, write_rows
from tfext.compat.chat.model import ChatModel

IMAGE = "<|vision_start|>{}<|vision_end|>"
PAD, END_OF_TURN, IMAGE_ID = 0, 2, 5
# Of chat_files.SIZES, worked out by hand for 56² to 140² pixels in squares of 28.
IMAGE_TOKENS = [2 * 3, 5 * 2, 2 * 3, 4 * 6, 2 * 2]


@functools.cache
def qwen():
    return write_model()


@functools.cache
def whole_batch():
    return load_batch(write_rows(map(as_row, CHATS)), tfext.chat(qwen()))


def load_batch(source, pipeline, **options):
    (batch,) = support.rows(tfext.load(source, preprocess=pipeline, batch_size=16, **options))
    return batch


class BatchTest(support.TestCase):
    def test_a_batch_has_the_ids_of_the_whole_text_and_labels_on_the_answers(self):
        batch, tokenizer = whole_batch(), chat_files.read_tokenizer(qwen())
        text_keys = ["attention_mask", "input_ids", "labels", "mm_token_type_ids"]
        self.assertCountEqual(batch, [*text_keys, "image_grid_thw", "pixel_values"])
        self.assertEqual({batch[key].dtype for key in text_keys}, {np.dtype(np.int64)})
        for row, chat in enumerate(CHATS):
            text = ""
            for role, parts in chat:
                spelled = [
                    IMAGE.format("<|image_pad|>" * IMAGE_TOKENS[p]) if isinstance(p, int) else p
                    for p in parts
                ]
                text += f"<|im_start|>{role}\n{''.join(spelled)}<|im_end|>\n"
            ids = tokenizer.encode(text).ids
            padding = batch["input_ids"].shape[1] - len(ids)
            self.assertEqual(batch["input_ids"][row].tolist(), ids + [PAD] * padding)
            self.assertEqual(batch["attention_mask"][row].tolist(), [1] * len(ids) + [0] * padding)
            runs = chat_files.labelled_runs(batch["labels"][row])
            expected = [
                [*tokenizer.encode(a).ids, END_OF_TURN] for a in chat_files.answers_of(chat)
            ]
            self.assertEqual(runs, expected)
        is_labelled = batch["labels"] != -100
        self.assertSame(batch["labels"][is_labelled], batch["input_ids"][is_labelled])
        self.assertSame(batch["mm_token_type_ids"], batch["input_ids"] == IMAGE_ID)
        self.assertTrue(batch["attention_mask"][:, -1].any())

    def test_the_images_are_those_of_pretrained_in_order(self):
        files = {"image": [chat_files.image(number) for number in range(5)]}
        expected = load_batch(files, tfext.pretrained(qwen()))
        self.assertSame({key: whole_batch()[key] for key in expected}, expected)

    @parameterized.parameters("parts", "llava", "mixed", "parquet", "dicts")
    @support.slow
    def test_every_form_of_row_gives_the_same_batch(self, form):
        forms = ["parts", "marks"] * 3 if form in ("mixed", "dicts") else [form] * 5
        rows = [as_row(c, "parts" if f == "parquet" else f) for c, f in zip(CHATS, forms)]
        source = write_rows(rows)
        for row, chat in zip(rows, CHATS):
            row["images"] = list(map(chat_files.image, chat_files.image_numbers(chat)))
        if form == "parquet":
            source = source.with_name("chats.parquet")
            for row in rows:
                row["images"] = [{"bytes": file, "path": None} for file in row["images"]]
            pq.write_table(pa.Table.from_pylist(rows), source)
        elif form == "dicts":
            opened = [[Image.open(io.BytesIO(file)) for file in row["images"]] for row in rows]
            source = [row | {"images": images} for row, images in zip(rows, opened)]
        pipeline = tfext.chat(qwen())
        self.assertSame(load_batch(source, pipeline), whole_batch())
        self.assertSame(pipeline.lengths(source), whole_batch()["attention_mask"].sum(axis=1))

    @support.slow
    def test_one_path_for_each_row_and_no_column_of_images(self):
        pipeline = tfext.chat(qwen())
        single = load_batch(write_rows([as_row(CHATS[n], "llava") for n in (0, 3)]), pipeline)
        self.assertEqual(single["image_grid_thw"].tolist(), [[1, 4, 6], [1, 4, 4]])
        path = write_rows([as_row(CHATS[2], "llava")])
        none = load_batch(path, pipeline)
        self.assertEqual(none["pixel_values"].shape, (0, 1176))
        self.assertEqual(none["image_grid_thw"].shape, (0, 3))
        self.assertEqual(pipeline.lengths(path).tolist(), [none["input_ids"].size])

    @support.slow
    def test_left_padding_with_eos_and_no_column_of_padding_after_a_skip(self):
        config = {"padding_side": "left", "pad_token": None}
        pipeline = tfext.chat(
            write_model(text_only=True, template=chat_files.CHATML, tokenizer_config=config)
        )
        rows = [exchange("a"), exchange("a b c " * 9, images=["0.png"]), exchange("a <image> b")]
        path = write_rows(rows)
        batch = load_batch(path, pipeline, on_error="skip")
        self.assertCountEqual(batch, ["input_ids", "attention_mask", "labels"])
        short, _, long = pipeline.lengths(path, on_error="skip")
        self.assertEqual(
            batch["attention_mask"].tolist(), [[0] * (long - short) + [1] * short, [1] * long]
        )
        self.assertEqual(set(batch["input_ids"][0, : long - short]), {END_OF_TURN})
        self.assertSame(batch["labels"][0], batch["labels"][1])
        with self.assertFails("record 1.*it has images, but .* takes only text"):
            load_batch(path, pipeline)

    @support.slow
    def test_it_can_be_called_pickled_and_packed(self):
        pipeline = pickle.loads(pickle.dumps(tfext.chat(qwen())))
        first, *others = map(chat_files.image, (1, 2, 3))
        row = as_row(CHATS[1], "parts") | {"images": [Image.open(io.BytesIO(first)), *others]}
        self.assertEqual(pipeline(exchange("a"))["pixel_values"].shape, (0, 1176))
        expected = whole_batch()["input_ids"][whole_batch()["attention_mask"] == 1]
        self.assertSame(pipeline(row)["input_ids"], whole_batch()["input_ids"][1])
        packing = [pipeline, 'pack(["input_ids", "labels"], 512)']
        packed = load_batch(write_rows(map(as_row, CHATS)), packing)
        self.assertSame(packed["input_ids"][packed["segment_ids"] > 0], expected)

    @support.slow
    def test_steps_before_it_augment_each_image(self):
        rows = [exchange("<image><image>", images=["0.png", "3.png"]), exchange("a")]
        steps = ["decode|resize((56, 84))|flip_lr", tfext.chat(qwen())]
        batch = load_batch(write_rows(rows), steps)
        self.assertEqual(batch["image_grid_thw"].tolist(), [[1, 4, 6]] * 2)
        self.assertEqual(batch["mm_token_type_ids"].sum(axis=1).tolist(), [12, 0])

    @support.slow
    @parameterized.parameters(
        "resize_long(84)|flip_lr|color_jitter(0.4)",
        "resize_small(112)|rotate((-10, 10))|randaug(2, 9)",
        "inception_crop((56, 112))|resize(28, inkey='image', outkey='unused')",
    )
    def test_lengths_follow_augment(self, spec):
        path, pipeline = write_rows(map(as_row, CHATS)), tfext.chat(qwen(), augment=spec)
        lengths = load_batch(path, pipeline)["attention_mask"].sum(axis=1)
        self.assertSame(pipeline.lengths(path), lengths)
        self.assertNotEqual(lengths.tolist(), whole_batch()["attention_mask"].sum(axis=1).tolist())

    def test_lengths_refuse_an_augment_of_unknown_size(self):
        path = write_rows([as_row(CHATS[0])])
        for step in ["rot90((0, 3))", "scale_jitter(84, (0.5, 2))", lambda example: example]:
            with self.assertRaisesRegex(ValueError, "cannot tell the size of an image after"):
                tfext.chat(qwen(), augment=step).lengths(path)

    @support.slow
    def test_a_damaged_image_takes_its_row_s_tokens_with_it(self):
        rows = [exchange("<image><image>", images=["0.png", "1.png"]), as_row(CHATS[3])] * 2
        path, pipeline = write_rows(rows), tfext.chat(qwen())
        path.with_name("1.png").write_bytes(chat_files.image(1)[:-999])
        with self.assertFails("record 0.*image 2 of 2"):
            load_batch(path, pipeline)
        for remainder, num_rows in {"keep": 2, "drop": 2, "pad": 4}.items():
            options = {"on_error": "skip", "remainder": remainder, "batch_size": 2}
            batches = support.rows(tfext.load(path, preprocess=pipeline, **options))
            self.assertEqual(sum(len(batch["labels"]) for batch in batches), num_rows)
            for batch in batches:
                size = len(batch["labels"])
                self.assertTrue(batch["attention_mask"].all())
                valid = batch.get("valid", np.ones(size, bool))
                self.assertSame((batch["labels"] != -100).any(axis=1), valid | ~valid.any())
                self.assertEqual(batch["image_grid_thw"].tolist(), [[1, 4, 4]] * size)
                self.assertLen(batch["pixel_values"], 16 * size)


class LoaderTest(support.TestCase):
    def test_each_bad_row_is_named_or_skipped(self):
        user, answer = exchange("a")["messages"]
        bad = {
            'have 0 <image> marks or image parts, but its "images" or "image" has 1': exchange(
                "a", images=["0.png"]
            ),
            "have 2 <image> marks .* has 1": exchange("<image><image>", images=["0.png"]),
            r"it has \d+ tokens, 48 of them for images, which is over max_length=60": exchange(
                "<image><image>", images=["3.png"] * 2
            ),
            "absent.png": exchange("<image>", images=["absent.png"]),
            "in turn 2, the answer is empty": exchange("a", ""),
            "no turn of the assistant": {"messages": [user]},
            "in turn 2, the role 'tool' is none of": {"messages": [user, user | {"role": "tool"}]},
            '"tool_calls" is not supported': {
                "messages": [user, answer | {"tool_calls": [{"a": 1}]}]
            },
            '"content" must be a string or a list of parts, not None': exchange("a", None),
            "has the index 1, where 0 comes next": exchange([{"type": "image", "index": 1}]),
            '"tools" is not supported': exchange("a") | {"tools": [{"strict": True}, {"a": [1]}]},
            '"videos" is not supported': exchange("<video>") | {"videos": ["a.mp4"]},
            '"audio" is not supported': exchange("a") | {"audio": {"array": [0.5]}},
        }
        good = as_row(CHATS[0])
        path, pipeline = write_rows([good, *bad.values(), good]), tfext.chat(qwen(), max_length=60)
        rows = iter(tfext.load(path, preprocess=pipeline, batch_size=1))
        first = next(rows)
        for record, message in enumerate(bad, 1):
            pattern = message.replace('"', '.?"').replace("'", ".?'")  # TensorFlow escapes quotes.
            with self.assertFails(f"chats.jsonl, record {record}.*{pattern}"):
                next(rows)

        batch = load_batch(path, pipeline, on_error="skip")
        self.assertSame(batch, {key: tf.concat([each, each], 0) for key, each in first.items()})
        lengths = pipeline.lengths(path, on_error="skip")
        self.assertEqual(np.flatnonzero(lengths).tolist(), [0, len(bad) + 1])
        with self.assertRaisesRegex(ValueError, "chats.jsonl, record 1.*have 0 <image> marks"):
            pipeline.lengths(path)

    def test_a_row_may_have_exactly_max_length_tokens(self):
        path, length = write_rows([as_row(CHATS[0])]), whole_batch()["attention_mask"][0].sum()
        batch = load_batch(path, tfext.chat(qwen(), max_length=length))
        self.assertEqual(batch["input_ids"].shape, (1, length))

    def test_the_columns_system_and_tools_are_not_lost(self):
        turns = exchange("a")["messages"]
        with_turn = [{"role": "system", "content": "Be brief."}, *turns]
        path = write_rows(
            [
                {"messages": with_turn},
                {"messages": turns, "system": "Be brief.", "tools": "[]"},
                {"messages": with_turn, "system": "Be brief."},
                {"messages": with_turn, "system": "Be kind."},
                {"messages": turns, "tools": '[{"name": "search"}]'},
            ]
        )
        pipeline = tfext.chat(qwen())
        first, *others = load_batch(path, pipeline, on_error="skip")["input_ids"].tolist()
        self.assertEqual(others, [first] * 2)
        self.assertSame(pipeline.lengths(path, on_error="skip"), [len(first)] * 3 + [0, 0])
        with self.assertRaisesRegex(ValueError, "give different system prompts"):
            pipeline.lengths(path)

    @support.slow
    def test_the_lengths_of_a_mix_and_of_a_list_with_a_missing_image(self):
        path, pipeline = write_rows([as_row(CHATS[2])]), tfext.chat(qwen())
        first, _, third, *_ = whole_batch()["attention_mask"].sum(axis=1)
        rows = [as_row(CHATS[0]) | {"images": [path.with_name(n)]} for n in ("no.png", "0.png")]
        mix = tfext.Mix([tfext.source(rows), tfext.source(path)])
        self.assertSame(pipeline.lengths(mix, on_error="skip"), [0, first, third])
        with self.assertRaisesRegex(ValueError, "item 0: .*missing or damaged"):
            pipeline.lengths(rows)

    def test_a_budget_does_not_refuse_a_row_that_is_skipped_as_too_long(self):
        path = write_rows([exchange("a"), exchange("a" * 99)])
        pipeline = tfext.chat(qwen(), max_length=60)
        self.assertGreater(pipeline.lengths(path)[1], 60)
        sampler = tfext.samplers.BudgetSampler(pipeline.lengths(path, on_error="skip"), 60)
        self.assertLen(load_batch(path, pipeline, sampler=sampler, on_error="skip")["labels"], 1)

    @support.slow
    def test_lengths_are_cached_until_anything_that_they_depend_on_changes(self):
        path = write_rows([as_row(CHATS[0]), exchange("a")])
        pipeline = tfext.chat(qwen())
        lengths = pipeline.lengths(path)
        again = tfext.chat(qwen())
        with mock.patch.object(ChatModel, "tokenize", side_effect=AssertionError):
            self.assertSame(again.lengths(path), lengths)
        self.assertSame(pipeline.lengths(tfext.source(path)[[1, 0]]), lengths[::-1])

        def change(model):
            return (tfext.chat(model).lengths(path) - lengths).tolist()

        template = (qwen() / "chat_template.jinja").read_text()
        self.assertEqual(change(write_model("#" + template)), [1, 1])
        self.assertEqual(change(write_model(tokens=["Yes."])), [0, -1])
        self.assertEqual(change(write_model(preprocessor_config={"max_pixels": 56**2})), [-4, 0])
        path.write_text(path.read_text().replace("Yes.", "Yes.#"))
        path.with_name("0.png").write_bytes(chat_files.image(3))
        self.assertEqual(change(qwen()), [IMAGE_TOKENS[3] - IMAGE_TOKENS[0], 1])

    @support.slow
    def test_samplers_shards_and_resuming(self):
        rows = [
            exchange("<image>" * (n % 3) + "#" * n, "#", [f"{n % 5}.png"] * (n % 3))
            for n in range(24)
        ]
        path, pipeline = write_rows(rows), tfext.chat(qwen())
        lengths = pipeline.lengths(path)
        hash_id = chat_files.read_tokenizer(qwen()).token_to_id("#")

        def load(**options):
            return support.rows(tfext.load(path, preprocess=pipeline, batch_size=4, **options))

        def records(batch):
            found = (batch["input_ids"] == hash_id).sum(axis=1) - 1
            self.assertSame(batch["attention_mask"].sum(axis=1), lengths[found])
            self.assertLen(batch["pixel_values"], 4 * batch["mm_token_type_ids"].sum())
            return found.tolist()

        budget = tfext.samplers.BudgetSampler(lengths, 120)
        batches = list(map(records, load(sampler=budget)))
        self.assertCountEqual(np.concatenate(batches), range(24))
        self.assertLessEqual(max(lengths[batch].sum() for batch in batches), 120)
        for batch in map(records, load(sampler=tfext.samplers.BucketSampler(lengths // 16))):
            self.assertLen(set(lengths[batch] // 16), 1)

        options = {"shuffle": True, "seed": 3, "num_shards": 2, "epochs": 2}
        shards = [load(shard_id=shard_id, **options) for shard_id in (0, 1)]
        first_epoch = [record for shard in shards for b in shard[:3] for record in records(b)]
        self.assertCountEqual(first_epoch, range(24))
        self.assertSame(load(shard_id=1, start_step=2, **options), shards[1][2:])


if __name__ == "__main__":
    support.main()
