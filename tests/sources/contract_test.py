"""The guarantees that every kind of source must keep, checked on the same seven images."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support
from tfext import step

COUNT, BAD = 7, 4
# Every pixel of an image holds its record's number. The image of record BAD is cut short.
FILES = [support.encode(np.full((9, 9, 3), n, np.uint8), "PNG") for n in range(COUNT)]
FILES[BAD] = FILES[BAD][:45]
NAMES = [f"{n}.png" for n in range(COUNT)]


def write_images(prefix=""):
    return support.tree({prefix + name: file for name, file in zip(NAMES, FILES)})


def write_records():
    examples = (support.serialized(image=file) for file in FILES)
    return [support.write_records(support.folder() / "a.tfrecord", examples)]


def write_tar():
    return [support.write_tar(support.folder() / "a.tar", zip(NAMES, FILES))]


def write_csv():
    path = write_images() / "a.csv"
    path.write_text("\n".join(["path", *NAMES]))
    return path, "--files=image=path"


def write_parquet():
    table = pa.table({"image": [{"bytes": file, "path": "x"} for file in FILES]})
    path = support.folder() / "a.parquet"
    pa.parquet.write_table(table, path, row_group_size=3)
    return [path]


def write_masks():
    masks = support.tree(dict.fromkeys(NAMES, support.encode(np.zeros((9, 9), np.uint8), "PNG")))
    return write_images(), f"--masks={masks}"


def write_coco():
    images = [{"id": n, "file_name": name, "height": 9, "width": 9} for n, name in enumerate(NAMES)]
    path = support.folder() / "a.json"
    path.write_text(json.dumps({"images": images}))
    return path, f"--images={write_images()}"


def write_sidecars(extension, content):
    root = write_images()
    for name in NAMES:
        (root / name).with_suffix(extension).write_text(content)
    return [root]


def write_step_tree():
    root = write_images("images/train/0000/")
    for name in NAMES:
        step.write_panoptic_png(root / "panoptic_maps/train/0000" / name, np.zeros((9, 9), int))
    return [root]


def flag_value(argument):
    return argument.partition("=")[2]


# For each kind: a function that writes its files and returns the arguments that a command takes,
# one that opens the source from those arguments, and the name that it gives to the bad record.
SOURCES = {
    "records": (write_records, tfext.Records, "a.tfrecord, record 4"),
    "folder": (lambda: [write_images()], tfext.Folder, "4.png"),
    "tar": (write_tar, tfext.Tar, "a.tar, 4"),
    "csv": (write_csv, lambda path, _: tfext.Table(path, files={"image": "path"}), "4.png"),
    "parquet": (write_parquet, tfext.Table, "a.parquet, record 4"),
    "masks": (write_masks, lambda path, masks: tfext.MaskFolder(path, flag_value(masks)), "4.png"),
    "coco": (write_coco, lambda path, images: tfext.Coco(path, flag_value(images)), "4.png"),
    "tree": (write_step_tree, lambda root: step.Tree(root, "train"), "4.png"),
    "yolo": (lambda: write_sidecars(".txt", "0 .5 .5 .5 .5"), tfext.Yolo, "4.png"),
    "voc": (lambda: write_sidecars(".xml", "<annotation></annotation>"), tfext.Voc, "4.png"),
    "labelme": (lambda: write_sidecars(".json", '{"shapes": []}'), tfext.LabelMe, "4.png"),
    "dict": (list, lambda: tfext.Table({"image": FILES}), "the table, record 4"),
    "list": (list, lambda: [{"image": file} for file in FILES], "list, item 4"),
    "mix": (
        write_tar,
        lambda path: tfext.Mix([tfext.Tar(path)[:3], tfext.Tar(path)[3:]]),
        "a.tar, 4",
    ),
    "clips": (write_step_tree, lambda root: tfext.Clips(step.Tree(root, "train"), 1), "4.png"),
}
KINDS_AT_A_PATH = [kind for kind in SOURCES if kind not in ("dict", "list", "mix", "clips")]


def record_numbers(batches):
    return [int(image.max()) for batch in batches for image in batch["image"][batch["valid"]]]


class ContractTest(support.TestCase):
    @parameterized.parameters(list(SOURCES))
    @support.slow
    def test_shards_epochs_resuming_and_skipping(self, kind):
        write, open_source, name = SOURCES[kind]
        source = tfext.source(open_source(*write()))
        self.assertLen(source, COUNT)

        def shard(shard_id, start_step=0):
            options = {"shuffle": True, "epochs": 2, "batch_size": 2, "remainder": "pad"}
            options |= {"num_shards": 2, "shard_id": shard_id, "start_step": start_step}
            options |= {"preprocess": "decode|keep('image')", "on_error": "skip"}
            return support.rows(tfext.load(source, **options))

        with support.stderr_to(log := support.folder() / "log"):
            first, second, resumed = shard(0), shard(1), shard(0, start_step=1)
        good = [n for n in range(COUNT) if n != BAD]
        self.assertCountEqual(record_numbers(first[:2] + second[:2]), good)
        self.assertCountEqual(record_numbers(first[2:] + second[2:]), good)
        self.assertNotEqual(record_numbers(first[:2]), record_numbers(first[2:]))
        self.assertSame(resumed, first[1:])
        self.assertRegex(log.read_text(), f'skipped .*{name}: decode: "image" is truncated')

    @parameterized.parameters(KINDS_AT_A_PATH)
    @support.slow
    def test_every_command_takes_it(self, kind):
        write, _, name = SOURCES[kind]
        arguments, output = write(), support.folder()
        self.assertRegex(support.run_command("check", *arguments)[0], f"(?s){name}: .* 1 problem\n")
        show_flags = "--num_examples=3", f"--output={output / 'sheet.png'}"
        self.assertIn("Drew 3", support.run_command("show", *arguments, *show_flags)[0])
        preprocess_flags = (
            f"--output_dir={output / 'out'}",
            "--preprocess=decode",
            "--on_error=skip",
        )
        self.assertIn(
            "Wrote 6", support.run_command("preprocess", *arguments, *preprocess_flags)[0]
        )
        bench_flags = "--preprocess=", "--seconds=0.01"
        self.assertIn("bottleneck", support.run_command("bench", *arguments, *bench_flags)[0])


if __name__ == "__main__":
    support.main()
