import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import sentencepiece
import tensorflow as tf
import tokenizers
from absl.testing import parameterized

import tfext
from tests import servers, support
from tfext import ops

ODD = [
    "",
    "Straße ΟΔΟΣ İstanbul ｆｕｌｌ ﬁn café",  # noqa: RUF001
    "a[MASK]b [mask] [MA\0SK] [SEP][CLS] [unused3]",
    "con\x00tr\u200bol\x0b\x85 \ue000mask \ufffd\u2028\u00a0x",
    "中文和English混排。😀 $5+3^2",
    "a" * 100 + " " + "a" * 101 + " " + "я" * 70,
]


def ids(op, texts):
    return op({"text": tf.constant(texts)})["labels"].numpy()


class RealTextTest(support.TestCase):
    def files(self):
        paths = [path for path in self.real("text").glob("*.txt") if "vocab" not in path.name]
        self.assertLen(paths, 5)
        return {path.name: path.read_text(encoding="utf-8").splitlines() for path in paths}

    def test_equals_vit_jax(self):
        expected = np.load(self.real("expected/vit_jax_tokens.npz"))
        vocabulary, model = (
            self.real("text/bert-base-uncased-vocab.txt"),
            self.real("text/t5-small-spiece.model"),
        )
        bert = ops.BertTokenize(vocabulary, 32, sample_if_multi=False)
        pieces = ops.Tokenize(
            32, "sticky", model, lower=False, sample_if_multi=False, pad_value="</s>"
        )
        self.assertEqual((bert.vocab_size, pieces.vocab_size), (30522, 32000))
        front = tfext.preprocess.SentencepieceTokenizer(str(model), 32)
        for name, lines in self.files().items():
            self.assertSame(ids(bert, lines), expected[f"bert/{name}"])
            self.assertSame(ids(pieces, lines), expected[f"sentencepiece/{name}"])
            self.assertSame(
                tfext.preprocess.BertTokenizer(vocabulary, 32)(lines), expected[f"bert/{name}"]
            )
            self.assertSame(front(lines[:60]), expected[f"sentencepiece/{name}"][:60])

    def test_equals_hugging_face(self):
        path = str(self.real("text/bert-base-uncased-vocab.txt"))
        oracle = tokenizers.BertWordPieceTokenizer(path)
        for max_len in (16, 256):
            oracle.enable_truncation(max_len)
            oracle.enable_padding(length=max_len)
            op = ops.BertTokenize(path, max_len, False, "huggingface", mask_key="mask")
            for lines in (ODD, *self.files().values()):
                result, expected = op({"text": lines}), oracle.encode_batch(lines)
                self.assertSame(result["labels"], np.array([each.ids for each in expected]))
                self.assertSame(
                    result["mask"], np.array([each.attention_mask for each in expected])
                )


class TokenizeTest(support.TestCase):
    @parameterized.parameters("unigram", "bpe")
    def test_equals_sentencepiece(self, kind):
        model = support.sentencepiece_model(model_type=kind, vocab_size=40)
        oracle, text = sentencepiece.SentencePieceProcessor(model), "a red flower in a blue street"
        pieces = oracle.encode(text)
        count = len(pieces)
        self.assertSame(
            ids(ops.Tokenize(count + 2, "none", model), text.upper()), np.array([*pieces, 3, 3])
        )
        self.assertSame(
            ids(ops.Tokenize(count + 3, "yes", model, add_bos=True), text),
            np.array([1, *pieces, 2, 3]),
        )
        self.assertSame(ids(ops.Tokenize(3, "yes", model), text), np.array(pieces[:3]))
        self.assertSame(ids(ops.Tokenize(3, "sticky", model), text), np.array([*pieces[:2], 2]))

    def test_rare_spaces_part_words_as_in_tf_text(self):
        op = ops.BertTokenize(support.vocabulary("red", "blue"), 3, False)
        self.assertSame(
            ids(op, [f"red{c}blue" for c in "\u2028\u2029\u1680"]), np.array([[2, 5, 6]] * 3)
        )

    def test_one_row_equals_a_batch(self):
        model, texts = support.sentencepiece_model(), ["", "a red car"]
        for eos, bos, length in itertools.product(
            ["none", "yes", "sticky"], [False, True], [1, 2, 4, 20]
        ):
            op = ops.Tokenize(length, eos, model, True, False, add_bos=bos, mask_key="mask")
            batch = op({"text": texts})
            for row, text in enumerate(texts):
                self.assertSame(
                    op({"text": text}), {key: value[row] for key, value in batch.items()}
                )

    def test_one_of_several_is_drawn(self):
        op = ops.BertTokenize(support.vocabulary("a", "b"), 2)
        drawn = {
            int(op({"text": ["a", "b"], "_seed": [seed, 0]})["labels"][1]) for seed in range(12)
        }
        self.assertEqual(drawn, {5, 6})
        self.assertSame(op({"text": tf.constant([], tf.string)})["labels"], np.array([2, 0]))

    def test_any_text_is_fine(self):
        texts, words = [b"", b"a \xff\xfe\xc3 a", b"a " * 200_000], support.vocabulary("a")
        for style, last in [("big_vision", 5), ("huggingface", 3)]:
            result = ids(ops.BertTokenize(words, 4, False, style), texts)
            self.assertSame(result[:, -1], np.array([0, last, last]))
        self.assertEqual(
            ids(ops.Tokenize(4, "yes", support.sentencepiece_model(), True, False), texts).shape,
            (3, 4),
        )
        self.assertEqual(ops.Lower()({"text": "ÀЖ"})["text"], "àж")

    @parameterized.parameters(
        ("utf-8-sig", "\n", "\n"),
        ("utf-8", "\r\n", "\r\n"),
        ("utf-8", "\n", "\n\n \n"),
        ("utf-16", "\r\n", ""),
    )
    def test_vocabularies_as_people_save_them(self, encoding, newline, end):
        path = support.folder() / "vocab.txt"
        path.write_bytes((newline.join(["first", "[CLS]", "last"]) + end).encode(encoding))
        self.assertSame(ids(ops.BertTokenize(path, 4), "last first other"), np.array([1, 2, 0, 3]))

    def test_bad_vocabularies_are_named(self):
        with self.assertRaisesRegex(ValueError, "vocab.txt: duplicate token 'a', on lines 6 and 8"):
            ops.BertTokenize(support.vocabulary("a", "b", "a"), 4)
        with self.assertRaisesRegex(ValueError, "vocab.txt: not a SentencePiece model"):
            ops.Tokenize(4, "yes", support.vocabulary())
        path = Path(support.vocabulary())
        path.write_text("a\nb")
        with self.assertRaisesRegex(ValueError, r"vocab.txt: the vocabulary has no \[CLS\]"):
            ops.BertTokenize(path, 4)


class OtherTokenizersTest(support.TestCase):
    def test_any_tokenizer_json_a_batch_at_a_time(self):
        oracle = tokenizers.Tokenizer.from_file(path := support.tokenizer_json())
        oracle.enable_truncation(12)
        oracle.enable_padding(length=12, pad_id=2)
        pipeline = tfext.pipeline(ops.HfTokenize(path, 12, mask_key="mask"))
        self.assertIn("tokenizers; on whole batches", pipeline.explain(batched=True))
        texts = [*ODD, "a red car"]
        (batch,) = tfext.load({"text": texts}, preprocess=pipeline, batch_size=7)
        expected = oracle.encode_batch(texts)
        self.assertSame(batch["labels"], np.array([each.ids for each in expected]))
        self.assertSame(batch["mask"], np.array([each.attention_mask for each in expected]))

    def test_a_tokenizer_json_at_a_url(self):
        folder = Path(support.tokenizer_json()).parent
        with servers.Web(folder) as web:
            web.query = "signature=1"
            url = f"{web.url}/tokenizer.json?{web.query}"
            self.assertEqual(ids(ops.HfTokenize(url, 5), "a")[-1], 2)
            (folder / "tokenizer_config.json").write_text('{"pad_token": "</s>"}')
            self.assertEqual(ids(ops.HfTokenize(url, 5), "a")[-1], 1)
            web.mishap = lambda name: None if name == "tokenizer.json" else 403
            self.assertEqual(ids(ops.HfTokenize(url, 5), "a")[-1], 2)

    def test_the_files_beside_a_tokenizer_json_say_how_to_pad_and_cut(self):
        path = support.tokenizer_json()
        oracle, long_text = tokenizers.Tokenizer.from_file(path), "a red car a blue flower"
        short = oracle.encode("a").ids

        def write(name, **settings):
            Path(path).with_name(name).write_text(json.dumps(settings))

        write("special_tokens_map.json", pad_token={"content": "<s>"})
        self.assertEqual(ids(ops.HfTokenize(path, 5), "a").tolist(), [*short, 0, 0])
        write("tokenizer_config.json", pad_token="</s>")
        self.assertEqual(ids(ops.HfTokenize(path, 5), "a").tolist(), [*short, 1, 1])
        renamed = shutil.copy(path, Path(path).with_name("other.json"))
        self.assertEqual(ids(ops.HfTokenize(renamed, 5), "a").tolist(), [*short, 2, 2])

        write("tokenizer_config.json", pad_token="<x>", padding_side="left", truncation_side="left")
        with self.assertRaisesRegex(ValueError, "has no <x> token. .* pad_value="):
            ops.HfTokenize(path, 5)
        op = ops.HfTokenize(path, 5, pad_value=7)
        self.assertEqual(ids(op, "a").tolist(), [7, 7, *short])
        self.assertEqual(ids(op, long_text).tolist(), [0, *oracle.encode(long_text).ids[-4:]])

    def test_a_cased_vocabulary(self):
        path = support.vocabulary("Red", "red", "Café", "cafe", "##S", "Car", "!")
        oracle, text = tokenizers.BertWordPieceTokenizer(path, lowercase=False), "Red red CaféS!"
        op = ops.BertTokenize(path, 7, style="huggingface", lower=False)
        self.assertEqual(ids(op, text).tolist(), oracle.encode(text).ids)
        plain = ops.BertTokenize(path, 6, lower=False)
        self.assertEqual(ids(plain, text).tolist(), oracle.encode(text).ids[:-1])

    def test_strip_punctuation(self):
        result = ops.StripPunctuation()({"text": " It's a_b,  «Café» $5! "})
        self.assertEqual(result["text"], "Its a b Café 5")


if __name__ == "__main__":
    support.main()
