"""`tfext.chat` against transformers' processors and models, around a real tokenizer."""

import functools
import io

import numpy as np
import tokenizers
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tests.compat import chat_files
from tests.compat.chat_files import CHATS, as_row, write_rows
from tests.compat.processors_test import download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
GEMMA_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
FAMILIES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "llava", "llava_full", "gemma3", "text")
TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


def real_folder():
    return download(MODEL, "tokenizer.json", "tokenizer_config.json")


def make_tokenizer(tokens=(), adds_bos=False, **settings):
    import transformers

    backend = tokenizers.Tokenizer.from_file(f"{real_folder()}/tokenizer.json")
    backend.add_special_tokens(list(tokens))
    if adds_bos:
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
        )
    named = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **named, **settings)


def make_qwen(family):
    import transformers

    name = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL", "qwen3_vl": "Qwen3VL"}[family]
    patch_size = 16 if family == "qwen3_vl" else 14
    size = {"shortest_edge": 64**2, "longest_edge": 160**2}
    tokenizer = make_tokenizer(QWEN_TOKENS)
    processor = getattr(transformers, f"{name}Processor")(
        transformers.Qwen2VLImageProcessor(size=size, patch_size=patch_size),
        tokenizer,
        getattr(transformers, f"{name.replace('2_5_', '2')}VideoProcessor")(),
        chat_template=chat_files.CHATML,
    )
    names = ["vision_start", "vision_end", "image", "video"]
    ids = tokenizer.convert_tokens_to_ids(QWEN_TOKENS)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    text = TINY | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 16}
    vision = {"depth": 1, "num_heads": 1, "patch_size": patch_size, "hidden_size": 16}
    vision |= {"embed_dim": 16, "out_hidden_size": 16, "intermediate_size": 16}
    vision |= {"fullatt_block_indexes": [0], "deepstack_visual_indexes": [0]}
    config = getattr(transformers, f"{name}Config")(
        text_config=text | {"rope_parameters": rope, "bos_token_id": 1, "eos_token_id": 2},
        vision_config=vision,
        **{f"{name}_token_id": id for name, id in zip(names, ids)},
    )
    return processor, config


def make_llava(family):
    """The model of "llava_full" also keeps the feature of the class token."""
    import transformers

    strategy = "full" if family == "llava_full" else "default"
    tokenizer = make_tokenizer(["<image>"], adds_bos=True, padding_side="left")
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 42}, crop_size=42)
    processor = transformers.LlavaProcessor(
        images, tokenizer, 14, strategy, chat_files.VICUNA, num_additional_image_tokens=1
    )
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=42, patch_size=14, **TINY),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **TINY),
        image_token_index=processor.image_token_id,
        vision_feature_select_strategy=strategy,
    )
    return processor, config


def make_gemma3(_):
    import transformers

    tokens = ["<start_of_turn>", "<end_of_turn>", *GEMMA_TOKENS.values()]
    tokenizer = make_tokenizer(tokens, adds_bos=True, extra_special_tokens=GEMMA_TOKENS)
    images = transformers.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    processor = transformers.Gemma3Processor(images, tokenizer, chat_files.TRIMMING, 4)
    text = TINY | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.Gemma3Config(
        text_config=text,
        vision_config=TINY | {"image_size": 56, "patch_size": 14},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    return processor, config


def make_text(_):
    """Its tokenizer would add BOS, which `apply_chat_template` does not let it."""
    import transformers

    tokenizer = make_tokenizer(adds_bos=True, chat_template="Hello." + chat_files.CHATML)
    return tokenizer, transformers.LlamaConfig(vocab_size=len(tokenizer), **TINY)


@functools.cache
def build(family):
    """Returns a family's processor, a tiny model, and the folder to which both are saved."""
    import transformers

    makers = {"qwen": make_qwen, "llav": make_llava, "gemm": make_gemma3, "text": make_text}
    processor, config = makers[family[:4]](family)
    folder = support.folder()
    processor.save_pretrained(folder)
    config.save_pretrained(folder)
    auto = "AutoModelForCausalLM" if family == "text" else "AutoModelForImageTextToText"
    return processor, getattr(transformers, auto).from_config(config), folder


def open_image(number):
    return Image.open(io.BytesIO(chat_files.image(number)))


def run_processor(processor, chats):
    """Returns what transformers makes of some chats, as NumPy arrays."""
    takes_images = hasattr(processor, "image_processor")

    def content(parts):
        if not takes_images:
            return "".join(parts)
        return [
            {"type": "image", "image": open_image(p)}
            if isinstance(p, int)
            else chat_files.text_part(p)
            for p in parts
        ]

    messages = [[{"role": r, "content": content(parts)} for r, parts in chat] for chat in chats]
    padding = {"processor_kwargs": {"padding": True}} if takes_images else {"padding": True}
    batch = processor.apply_chat_template(
        messages, tokenize=True, return_dict=True, return_tensors="pt", **padding
    )
    return {key: value.numpy() for key, value in batch.items()}


@support.needs_frameworks("torch", "torchvision", "transformers", "datasets", "accelerate")
class ProcessorsTest(support.TestCase):
    def assertMatches(self, batch, expected):
        self.assertCountEqual(batch, [*expected, "labels"])
        for key, theirs in expected.items():
            self.assertEqual(np.asarray(batch[key]).dtype, theirs.dtype, key)
            # Two pixel values, over the smallest deviation that any of the processors divides by.
            self.assertWithin(batch[key], theirs, 2.01 / 255 / 0.26 * (key == "pixel_values"), key)

    @parameterized.parameters(*FAMILIES)
    def test_the_loader_gives_the_processor_s_batch_and_the_model_a_loss(self, family):
        processor, model, folder = build(family)
        spaced = [("user", [" Why?\n"]), ("assistant", ["So.\n\n", "Truly. "])]
        # The second batch has no image.
        chats = [*CHATS[:4], CHATS[2], CHATS[4], spaced]
        if family == "text":
            chats = [chat for chat in chats if not chat_files.image_numbers(chat)]
        path, pipeline = write_rows([as_row(chat, "parts") for chat in chats]), tfext.chat(folder)
        batches = list(
            tfext.torch.DataLoader(path, preprocess=pipeline, batch_size=4, remainder="keep")
        )

        tokenizer = getattr(processor, "tokenizer", processor)
        end = "<end_of_turn>" if family == "gemma3" else "<|im_end|>"
        for start, batch in zip(range(0, len(chats), 4), batches, strict=True):
            self.assertMatches(batch, run_processor(processor, chats[start : start + 4]))
            self.assertTrue(model(**batch).loss.isfinite())
            for labels, chat in zip(batch["labels"], chats[start:]):
                answers = chat_files.answers_of(chat)
                if family == "gemma3" and chat is spaced:
                    answers = ["So.Truly."]
                # After "ASSISTANT:", the space is part of the answer's first token.
                before = " " if family.startswith("llava") else ""
                decoded = list(map(tokenizer.decode, chat_files.labelled_runs(labels)))
                self.assertEqual(decoded, [before + answer + end for answer in answers])
        lengths = [batch["attention_mask"].sum(axis=1) for batch in batches]
        self.assertSame(pipeline.lengths(path), np.concatenate(lengths))

    def test_a_hub_name_gives_the_ids_of_its_own_template(self):
        import transformers

        chats = [CHATS[2], CHATS[4]]
        code = (
            "import sys, tfext\n"
            "(batch,) = tfext.load(sys.argv[2], preprocess=tfext.chat(sys.argv[1]), batch_size=2)\n"
            "imported = {'torch', 'transformers'} & set(sys.modules)\n"
            "print(batch['input_ids'].numpy().tolist(), imported)"
        )
        output, _ = support.python("-c", code, MODEL, write_rows(map(as_row, chats)))
        tokenizer = transformers.AutoTokenizer.from_pretrained(real_folder())
        expected = run_processor(tokenizer, chats)["input_ids"].tolist()
        self.assertEqual(output.splitlines()[-1], f"{expected} set()")

    def test_templates_have_the_settings_and_functions_of_transformers(self):
        import transformers

        extras = """\
  {% for n in range(9) %}
    {% if n == 2 %}{% break %}{% endif %}
  {{ {"b": "<é>", "a": [n, none]} | tojson }} {{ messages[0] | tojson(indent=1, sort_keys=true) }}
  {% endfor %}
{% macro wrap() %}[{{ caller() }}]{% endmacro %}
{% call wrap() %}{{ strftime_now("%Y") }} {{ tools }} {{ documents }} {{ pad_token }}{% endcall %}
{% set block %}{{ "%s-%d" % ("a", 2 ** 3) }} {{ "{:>3}".format(1) }}{% endset %}
{% filter upper %}{{ block | replace("a", "b") | indent(2, true) }}{% endfilter %}
{% for key, value in dict(a=[1, [2]]).items() if key %}{{ loop.length }}{{ value }}{% endfor %}
{% for item in [1, [2, 3]] recursive %}{{ loop(item) if item is iterable else item }}{% endfor %}
"""
        folder = chat_files.write_model(extras + chat_files.CHATML, text_only=True)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        ours = tfext.chat(folder)(as_row(CHATS[4]))["input_ids"]
        self.assertSame(ours, run_processor(tokenizer, [CHATS[4]])["input_ids"][0])

    def test_a_hugging_face_dataset_with_typed_parts_and_pil_images(self):
        import datasets

        processor, _, folder = build("qwen2_vl")
        rows = [
            as_row(chat, "parts")
            | {"images": list(map(open_image, chat_files.image_numbers(chat)))}
            for chat in CHATS
        ]
        dataset, pipeline = datasets.Dataset.from_list(rows), tfext.chat(folder)
        expected = run_processor(processor, CHATS)
        (batch,) = tfext.load(dataset, preprocess=pipeline, batch_size=8)
        self.assertMatches(batch, expected)
        self.assertSame(pipeline.lengths(dataset), expected["attention_mask"].sum(axis=1))

    def test_trainer_trains_and_evaluates_with_and_without_images(self):
        import transformers

        folder = chat_files.write_model()
        config = transformers.AutoConfig.from_pretrained(folder)
        model = transformers.AutoModelForImageTextToText.from_config(config)
        path = write_rows([as_row(CHATS[number]) for number in (0, 1, 2, 4, 3)])
        loader = functools.partial(
            tfext.torch.DataLoader, path, preprocess=tfext.chat(folder), batch_size=2
        )
        options = {"learning_rate": 0.01, "save_strategy": "no", "disable_tqdm": True}
        trainer = tfext.transformers.Trainer(
            model,
            transformers.TrainingArguments(support.folder(), use_cpu=True, **options),
            train_dataset=loader(shuffle=True),
            eval_dataset=loader(),
        )
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        self.assertLess(trainer.evaluate()["eval_loss"], before)


if __name__ == "__main__":
    support.main()
