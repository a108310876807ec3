"""Prompts and answers, against the sentencepiece library."""

import functools
import json

import numpy as np
import sentencepiece
from absl.testing import parameterized

import tfext
from tests import support

model = functools.cache(support.sentencepiece_model)


def ids(text):
    return sentencepiece.SentencePieceProcessor(model()).encode(text)


def padded(values, length, fill):
    return (values + [fill] * length)[:length]


class PromptsTest(support.TestCase):
    def test_paligemmas_training_shows_each_answer_in_turn(self):
        tokenizer = repr(f"gemma(model={model()!r}, tokensets=('loc', 'seg'))")
        spec = (
            "decode|resize(8, antialias=True)|value_range(-1, 1)"
            '|strfmt("in {question}", outkey="prefix")'
            '|choice_no_replacement(inkey="answers", outkey="suffix")'
            f"|tok(key='prefix', bos='yes', model={tokenizer})"
            f"|tok(key='suffix', eos='yes', model={tokenizer})"
            f"|tok(key='septok', text='a', model={tokenizer})"
            '|masked_concat(["prefix", "septok", "suffix"], outkey="text", mask_ar=[0, 0, 1], '
            'mask_loss=[0, 0, 1])|tolen(17, pad_value=0, key="text")'
            '|tolen(17, pad_value=1, key="mask_ar")|tolen(17, pad_value=0, key="mask_loss")'
            '|keep("image", "text", "mask_ar", "mask_loss")'
        )
        answers = ["red", "blue car", "street"]
        rows = [
            {
                "image": support.encode(support.noise(9, 9, 3)),
                "question": "a car",
                "answers": answers,
            }
        ]
        found = support.rows(tfext.load(rows, preprocess=spec, epochs=6))
        prompt = [1, *ids("in a car"), *ids("a")]
        expected = [
            [
                padded([*prompt, *ids(answer), 2], 17, 0),
                padded([0] * len(prompt), 17, 1),
                padded([0] * len(prompt) + [1] * (len(ids(answer)) + 1), 17, 0),
            ]
            for answer in answers
        ]
        shown = [[list(row[key]) for key in ("text", "mask_ar", "mask_loss")] for row in found]
        self.assertCountEqual(shown[:3], expected)
        self.assertCountEqual(shown[3:], expected)

    def test_token_sets_follow_the_models_own_pieces(self):
        size = sentencepiece.SentencePieceProcessor(model()).vocab_size()
        op = tfext.ops.Tok(f"sp({model()!r}, ['loc', 'seg'])")
        self.assertSame(op({"text": "<loc0007><seg002>"})["text"][-2:], [size + 7, size + 1026])
        with self.assertRaisesRegex(ValueError, "needs its file, as in gemma"):
            tfext.ops.Tok('gemma(tokensets=("loc", "seg"))')

    @parameterized.product(eos=["no", "yes", "sticky"], length=[3, 20])
    def test_tok_to_a_length(self, eos, length):
        whole = ids("a red car in a street") + [2] * (eos != "no")
        expected = [*whole[:2], 2] if (eos, length) == ("sticky", 3) else padded(whole, length, 3)
        op = tfext.ops.Tok(model(), length, eos=eos)
        self.assertSame(op({"text": "a red car in a street"})["text"], expected)

    def test_small_ops(self):
        spec = (
            "majority(inkey='words', outkey='most')|getidx('words', 'at', 'chosen')"
            "|strjoin(' ', key='words')|tolen(4, pad_key='at', key='row')"
        )
        given = {"words": ["a", "b", "b"], "at": 0, "row": [7, 8]}
        found = tfext.pipeline(spec)(given)
        self.assertSame(
            found,
            {
                "words": b"a b b",
                "most": b"b",
                "chosen": b"a",
                "at": 0,
                "row": np.array([7, 8, 0, 0]),
            },
        )
        with self.assertFails("has no row 3"):
            tfext.pipeline(spec)(given | {"at": 3})

    @parameterized.parameters(
        ("messages", "role", "content", "user", "assistant"),
        ("conversations", "from", "value", "human", "gpt"),
    )
    def test_a_conversation_has_its_loss_on_the_answers(self, key, role, text, user, assistant):
        talks = [
            [
                ("system", "a"),
                (user, "red car"),
                (assistant, "blue"),
                (user, "in"),
                (assistant, ""),
            ],
            [(user, "flower"), (assistant, "a red flower")],
            [("tool", "car")],
        ]
        lines = [json.dumps({key: [{role: r, text: t} for r, t in talk]}) for talk in talks]
        path = support.tree({"talks.jsonl": "\n".join(lines).encode()}) / "talks.jsonl"
        op = tfext.ops.Conversation(model(), key, "street {} a")
        rows = iter(tfext.load(path, preprocess=op))
        for talk, row in zip(talks[:2], rows):
            tokens, loss = [1], [0]
            for who, said in talk:
                own = [*ids(said), 2] if who == assistant else ids(f"street {said} a")
                tokens, loss = tokens + own, loss + [int(who == assistant)] * len(own)
            expected = {"text": tokens, "mask_loss": loss, "mask_ar": np.maximum.accumulate(loss)}
            self.assertSame(row, {name: np.array(each) for name, each in expected.items()})
        with self.assertFails("talks.jsonl, record 2: .*the role .*tool.* is none of"):
            next(rows)


if __name__ == "__main__":
    support.main()
