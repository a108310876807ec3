"""Makes what the rows read, from the real data."""

import io
import itertools
import json
import os
import tarfile
from collections.abc import Iterator, Sequence

import tensorflow as tf
import work
from PIL import Image

import tfext
from tfext import storage
from tfext.scripts.support import sample_chats
from tfext.scripts.support.export import export
from tfext.sources.tfrecord.writing import write_records

_IMAGENET_BYTES = 110_000


def prepare(files: work.Files, rows: Sequence[work.Row]) -> None:
    real = files.real / "flowers102"
    flowers = tfext.source("flowers102", "train", data_dir=files.tfds, manual_dir=real)
    jpegs = flowers.column("image").tolist()
    sets = {
        "flowers": lambda: jpegs,
        "imagenet": lambda: _heavier(jpegs),
        "large": lambda: _mosaics(jpegs),
    }
    for name in {row.photos for row in rows}:
        for number, jpeg in enumerate(sets[name]()):
            storage.write(str(files.folder(name) / f"{number:05d}.jpg"), jpeg)
        export(
            tfext.Folder(files.folder(name).parent), str(files.records(name)), 1, 0, preprocess=None
        )
    for row in rows:
        if row.form == "pixels":
            spec = 'decode|resize_small(256, "bilinear", True)'
            export(flowers, str(files.stored), 1, 0, preprocess=spec)
        if row.form == "tar":
            with tarfile.open(files.tar, "w") as archive:
                for path in files.paths(row):
                    archive.add(path, os.path.basename(path))
        if row.form == "table":
            files.table.write_text("\n".join(["path", *files.paths(row)]))
        if row.kind == "step_training":
            tfext.step.convert_dataset(
                files.step_tree, "train", files.step_records(row), row.two_frames
            )
        if row.processor:
            config = files.config(row) / "preprocessor_config.json"
            storage.write(str(config), json.dumps(row.processor).encode())
        if row.kind == "chat":
            _write_chat_model(files)
            _write_chats(files, files.paths(row))
        if row.kind == "yolo":
            _write_yolo(files)
        if row.kind == "tiny_records":
            write_records(files.tiny, map(_tiny_record, range(100_000)))


def _heavier(jpegs: list[bytes]) -> Iterator[bytes]:
    """ImageNet's photos have about 500 x 375 pixels, and are compressed very little."""
    for jpeg in jpegs[:256]:
        photo = Image.open(io.BytesIO(jpeg)).resize((500, 375), Image.Resampling.LANCZOS)
        versions = [_encoded(photo, quality=quality, subsampling=0) for quality in (94, 96, 98, 99)]
        yield min(versions, key=lambda version: abs(len(version) - _IMAGENET_BYTES))


def _mosaics(jpegs: list[bytes]) -> Iterator[bytes]:
    for first in range(0, 8 * 48, 48):
        mosaic = Image.new("RGB", (4000, 3000))
        for place, jpeg in enumerate(jpegs[first : first + 48]):
            mosaic.paste(Image.open(io.BytesIO(jpeg)), (place % 8 * 500, place // 8 * 500))
        yield _encoded(mosaic, quality=90)


def _encoded(photo: Image.Image, **options: int) -> bytes:
    photo.save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def _write_chat_model(files: work.Files) -> None:
    """The sample model, with Qwen2-VL's own range of sizes and a vocabulary from the captions."""
    import tokenizers

    sample_chats.write(files.made)
    config = {
        "processor_class": "Qwen2VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessor",
    }
    (files.chat_model / "preprocessor_config.json").write_text(json.dumps(config))
    path = str(files.chat_model / "tokenizer.json")
    specials = tokenizers.Tokenizer.from_file(path).get_added_tokens_decoder().values()
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        files.captions(), show_progress=False, special_tokens=list(specials)
    )
    tokenizer.save(path)


def _write_chats(files: work.Files, paths: Sequence[str]) -> None:
    """Each chat has 1, 2 or 3 photos, each with a question of one caption and an answer of four."""
    captions, photos = itertools.cycle(files.captions()), itertools.cycle(paths)
    with files.chats.open("w") as file:
        for number in range(len(paths) // 2):
            images, messages = list(itertools.islice(photos, number % 3 + 1)), []
            for _ in images:
                question = [{"type": "image"}, {"type": "text", "text": next(captions)}]
                answer = [{"type": "text", "text": " ".join(itertools.islice(captions, 4))}]
                messages.append({"role": "user", "content": question})
                messages.append({"role": "assistant", "content": answer})
            print(json.dumps({"messages": messages, "images": images}), file=file)


def _write_yolo(files: work.Files) -> None:
    """Each photo many times, since Ultralytics keeps the last 128 decoded."""
    coco = tfext.Coco(
        files.real / "coco50/instances.json", files.real / "coco50/images", contiguous=True
    )
    spec = "decode|drop_objects|convert_boxes('cxcywh', True)"
    (files.yolo / "images").mkdir(parents=True)
    for each in tfext.load(coco, preprocess=spec).as_numpy_iterator():
        name, rows = each["file_name"].decode(), zip(each["labels"], each["boxes"])
        text = "".join(f"{label} {' '.join(map(str, box))}\n" for label, box in rows)
        for copy in range(40):
            (files.yolo / f"images/{copy}_{name}").symlink_to(files.real / "coco50/images" / name)
            storage.write(str(files.yolo / f"labels/{copy}_{name[:-4]}.txt"), text.encode())


def _tiny_record(number: int) -> bytes:
    example = tf.train.Example()
    example.features.feature["id"].int64_list.value.append(number)
    example.features.feature["values"].float_list.value.extend([number, 1, 2, 3])
    return example.SerializeToString()
