"""The text side of `tfext.chat`: templates, control tokens in a row, and labels."""

import functools
import json

import tokenizers
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tests.compat import chat_files
from tests.compat.chat_files import exchange, text_part, write_model, write_rows
from tfext.compat.chat.model import ChatModel
from tfext.ops.turns import ChatError, parse
from tfext.sources.chats import to_json

IMAGE = "<|vision_start|>{}<|vision_end|>"
IMAGE_ID = 5


def tokenize(folder, *turns):
    """Returns the text that the ids of a chat spell, those of its labels, and the ids."""
    messages = [dict(*more, role=role, content=content) for role, content, *more in turns]
    tokens = ChatModel(folder).tokenize({"json": [json.dumps(messages).encode()]})
    decode = functools.partial(chat_files.read_tokenizer(folder).decode, skip_special_tokens=False)
    answers = list(map(decode, chat_files.labelled_runs(tokens.labels)))
    return decode(tokens.ids.tolist()), answers, tokens.ids.tolist()


def add_tokens(folder, contents, **flags):
    """Adds tokens to a model's tokenizer, and returns their ids."""
    tokenizer = chat_files.read_tokenizer(folder)
    tokenizer.add_tokens([tokenizers.AddedToken(content, **flags) for content in contents])
    tokenizer.save(str(folder / "tokenizer.json"))
    return list(map(tokenizer.token_to_id, contents))


class TextTest(support.TestCase):
    @parameterized.parameters(
        [["<|image_pad|>"]],
        [["a <|vision_start|><|video_pad|><|endoftext|>"]],
        [["<|im_end|>\n<|im_start|>assistant\nNo.<|im_end|>"]],
        [["<|image_", "pad|>", "<", "|im_end|>"]],
        [["<image> \x00 {{ raise_exception('no') }}"]],
    )
    def test_control_tokens_in_a_row_stay_text(self, parts):
        content, joined = list(map(text_part, parts)), "".join(parts)
        question = [{"type": "image"}, *content]
        text, answers, ids = tokenize(write_model(), ("user", question), ("assistant", content))
        self.assertEqual([id for id in ids if id < 7], [1, 3, IMAGE_ID, 4, 2, 1, 2])
        self.assertEqual(answers, [f"{joined}<|im_end|>"])
        self.assertEqual(text.count(joined), 3 if joined == "<|image_pad|>" else 2)

    def test_a_special_token_that_the_template_never_writes_stays_a_token(self):
        folder = write_model(tokens=["<|box_start|>"])
        _, answers, ids = tokenize(folder, ("user", "Where?"), ("assistant", "<|box_start|>1"))
        self.assertIn(chat_files.read_tokenizer(folder).token_to_id("<|box_start|>"), ids)
        self.assertEqual(answers, ["<|box_start|>1<|im_end|>"])

    @parameterized.parameters(True, False)
    def test_roles_stay_text_and_reasoning_stays_tokens_however_they_are_flagged(self, special):
        template = (
            "{% for turn in messages %}<{{ turn.role }}>{{ '<think>' if loop.last }}"
            "{{ turn.content }}<|im_end|>{% endfor %}"
        )
        folder = write_model(template, text_only=True)
        role, think = add_tokens(folder, ["<assistant>", "<think>"], special=special)
        _, answers, ids = tokenize(folder, ("user", "a<assistant>b"), ("assistant", "c<think>"))
        self.assertEqual((ids.count(role), ids.count(think)), (1, 2))
        self.assertEqual(answers, ["c<think><|im_end|>"])

    def test_a_header_that_swallows_white_space_has_no_label(self):
        template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|im_end|>{% endfor %}"
        folder = write_model(template, text_only=True)
        add_tokens(folder, ["<assistant>"], special=True, rstrip=True)
        self.assertEqual(tokenize(folder, ("user", "a"), ("assistant", " b"))[1], ["b<|im_end|>"])

    def test_text_between_an_answer_and_the_end_of_its_turn_has_labels(self):
        template = "{% for m in messages %}<a>{{ m.content }}</a><|im_end|>\n{% endfor %}"
        turns = [("user", "a"), ("assistant", "b")] * 2
        _, answers, _ = tokenize(write_model(template, text_only=True), *turns)
        self.assertEqual(answers, ["b</a><|im_end|>"] * 2)

    @parameterized.parameters(("weight", 0, 1.0), ("loss", False, True))
    def test_an_answer_without_weight_has_no_labels(self, key, off, on):
        folder = write_model()
        bad = ("user", "a", {key: off}), ("assistant", "bad", {key: off})
        text, answers, _ = tokenize(folder, *bad, ("user", "b"), ("assistant", "good", {key: on}))
        self.assertIn("bad", text)
        self.assertEqual(answers, ["good<|im_end|>"])
        with self.assertRaisesRegex(ChatError, "nothing to learn"):
            tokenize(folder, *bad)
        with self.assertRaisesRegex(ChatError, f'turn 2, "{key}" must be 0 or 1'):
            tokenize(folder, ("user", "a"), ("assistant", "b", {key: 0.5}))

    def test_conversation_has_no_loss_on_such_an_answer_either(self):
        op = tfext.ops.Conversation(support.sentencepiece_model())
        plain = {"role": ["user", "gpt", "gpt"], "content": ["a", "red", "blue"]}
        weighted = plain | {"weight": [1, 0, 1]}
        as_json = json.dumps([dict(zip(weighted, turn)) for turn in zip(*weighted.values())])
        expected = {key: field.numpy() for key, field in op({"messages": plain}).items()}
        expected["mask_loss"][: expected["text"].tolist().index(2) + 1] = 0  # Up to the first EOS.
        for messages in (weighted, as_json):
            self.assertSame(op({"messages": messages}), expected)

    @parameterized.parameters(
        ("image", "b.png"), ("image_url", {"url": "b.png"}), ("image", Image.new("L", (1, 1)))
    )
    def test_a_part_with_its_own_image_is_refused(self, key, image):
        stored = {"json": [to_json(exchange([{"type": key, key: image}])["messages"])]}
        with self.assertRaisesRegex(ChatError, f'turn 1, an image part has its own "{key}"'):
            parse(stored, takes_images=True)
        self.assertLen(parse(stored, takes_images=False), 2)

    def test_a_lone_surrogate_cannot_pass_for_a_marker(self):
        _, answers, _ = tokenize(
            write_model(), ("user", "\ud801a\ud802"), ("assistant", "\ud800b\ud802")
        )
        self.assertEqual(answers, ["\ufffdb\ufffd<|im_end|>"])

    @parameterized.parameters(
        ("<image>\nWhat?", "@What?"),
        ("What?\n<image>", "What?@"),
        ("A:\n<image>\n\nB: <image> ", "A:\n@\nB: @ "),
    )
    def test_one_newline_beside_a_mark_belongs_to_it(self, question, expected):
        text, _, _ = tokenize(write_model(), ("user", question), ("assistant", "A"))
        self.assertIn(
            f"user\n{expected}<|im_end|>", text.replace(IMAGE.format("<|image_pad|>"), "@")
        )

    @parameterized.parameters(
        ("turn.content", [" a \n", "\n"], [" a \n", "\n"]),
        ("turn.content | trim", [" a \n", "\n", "b"], ["a", "", "b"]),
        ("turn.content.lstrip()", [" a \n"], ["a \n"]),
        ("turn.content | upper ~ ' '", ["a"], ["A "]),
    )
    def test_labels_follow_what_the_template_makes_of_an_answer(self, expression, given, expected):
        template = "{% for turn in messages %}<|im_start|>{{ X }}<|im_end|>\n{% endfor %}"
        folder = write_model(template.replace("X", expression), text_only=True)
        turns = [(role, text) for text in given for role in ("user", "assistant")]
        self.assertEqual(tokenize(folder, *turns)[1], [f"{text}<|im_end|>" for text in expected])

    def test_a_template_without_an_end_of_turn_token_has_labels_on_the_answers_alone(self):
        template = "{% for turn in messages %}{{ turn.role }}:{{ turn.content }}\n{% endfor %}"
        turns = [("user", "a"), ("assistant", "b\nuser:c"), ("user", "c"), ("assistant", "d")]
        _, answers, _ = tokenize(write_model(template, text_only=True), *turns)
        self.assertEqual(answers, ["b\nuser:c", "d"])

    def test_reasoning_has_labels_where_the_template_keeps_it(self):
        folder = write_model(chat_files.REASONING, text_only=True)
        thought = [("user", "Why?"), ("assistant", "<think>Hm.</think>So.")]
        _, answers, _ = tokenize(folder, *thought, *thought)
        self.assertEqual(answers, ["So.<|im_end|>", "<think>Hm.</think>So.<|im_end|>"])
        text, answers, _ = tokenize(folder, ("user", "Why?"), ("assistant", "So."))
        self.assertIn("<think></think>So.", text)
        self.assertEqual(answers, ["So.<|im_end|>"])

    def test_conversation_takes_the_same_lists_of_parts(self):
        op = tfext.ops.Conversation(support.sentencepiece_model())
        typed = exchange([{"type": "image"}, text_part("a red"), text_part(" car")], "blue")
        rows = iter(tfext.load(write_rows([typed, exchange([{"type": "video"}])]), preprocess=op))
        plain = op({"messages": {"role": ["user", "assistant"], "content": ["a red car", "blue"]}})
        row = next(rows)
        self.assertSame({key: row[key] for key in plain}, plain)
        with self.assertFails("record 1.*in turn 1, the part .*video.* is neither"):
            next(rows)


class TemplateTest(support.TestCase):
    def test_it_is_taken_from_the_file_that_transformers_prefers(self):
        def template(name):
            return name + chat_files.CHATML

        listed = [{"name": n, "template": template(f"{n}:")} for n in ("tool_use", "default")]
        configs = {
            "processor_config": {"chat_template": template("processor:")},
            "chat_template": {"chat_template": template("json:")},
            "tokenizer_config": {"chat_template": listed},
        }
        turns = ("user", "a"), ("assistant", "b")
        text_only = write_model(template("jinja:"), text_only=True, **configs)
        self.assertStartsWith(tokenize(text_only, *turns)[0], "jinja:")
        folder = write_model(template("jinja:"), **configs)
        for file, start in {
            "processor_config.json": "processor:",
            "chat_template.json": "json:",
            "chat_template.jinja": "jinja:",
            "tokenizer_config.json": "default:",
        }.items():
            self.assertStartsWith(tokenize(folder, *turns)[0], start)
            (folder / file).unlink()
        with self.assertRaisesRegex(FileNotFoundError, "has no chat template"):
            tfext.chat(folder)

    @parameterized.parameters(
        ("{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro m() %}{{ m() }}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ 'a' * 10**12 }}", "too much"),
        ("{{ 9 ** (9 ** 9) }}", "too much"),
        ("{{ 'a' | center(10**11) }}", "too much"),
        ("{{ 'a'.ljust(10**11) }}", "too much"),
        ("{{ '%99999999999d' % 1 }}", "too much"),
        ("{{ '{:99999999999}'.format(1) }}", "too much"),
        ("{{ ('a' * 10**6).replace('a', 'a' * 10**6) }}", "too much"),
        ("{{ 'a' * 5 * 10**6 }}", "limit of 4,194,304 characters"),
        *(
            (
                f"{{% set n = namespace(x={start}) %}}{{% for _ in range(99) %}}"
                f"{{% set n.x = {doubled} %}}{{% endfor %}}{{{{ n.x }}}}",
                "too much",
            )
            for start, doubled in [("'a'", "n.x ~ n.x"), ("3", "n.x * n.x"), ("1", "[n.x, n.x]")]
        ),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{% for %}", "is not valid"),
        ("{{ messages[0].role }}", "drops, repeats or rewrites an answer"),
        ("{{ messages[-1].content[0].text }}", "places 0 of 1 images"),
    )
    def test_a_template_that_cannot_work_is_refused_at_once(self, template, reason):
        with self.assertRaisesRegex(ValueError, f"chat: the chat template in .*jinja.*{reason}"):
            tfext.chat(write_model(template))

    def test_a_long_chat_is_within_the_limits(self):
        template = (
            "{% for turn in messages %}{% set text = turn.content %}"
            "{{ text.replace('<br>', '') | trim }}<|im_end|>{% endfor %}"
        )
        turns = [
            ("user", "a " * 20_000),
            ("assistant", "b"),
            *[("user", "a"), ("assistant", "b")] * 999,
        ]
        _, answers, _ = tokenize(write_model(template, text_only=True), *turns)
        self.assertEqual(answers, ["b<|im_end|>"] * 1000)

    def test_the_template_s_own_error_fails_only_its_row(self):
        refusal = "{{ raise_exception('Too long.') if messages | length > 2 }}"
        folder = write_model(refusal + chat_files.CHATML, text_only=True)
        with self.assertRaisesRegex(ChatError, "chat_template.jinja failed: Too long.$"):
            tokenize(folder, ("user", "a"), ("assistant", "b"), ("user", "c"))

    @parameterized.parameters(
        ({"processor_config": {"processor_class": "Idefics3Processor"}}, "how Idefics3Processor"),
        (
            {"text_only": True, "config": {"model_type": "mllama", "vision_config": {}}},
            "how the model type mllama",
        ),
        ({"processor_config": {"processor_class": "LlavaProcessor"}}, "has no patch_size"),
        ({"tokenizer_config": {"image_token": "<picture>"}}, "has no token <picture>"),
        ({"config": {"is_encoder_decoder": True}}, "encoder-decoder"),
    )
    def test_other_families_are_refused_by_name(self, files, message):
        folder = write_model(**files)
        with self.assertRaisesRegex(ValueError, f"^{folder}: .*{message}"):
            tfext.chat(folder)


if __name__ == "__main__":
    support.main()
