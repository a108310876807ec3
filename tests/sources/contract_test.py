"""What holds for every source."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support
from tfext import step

COUNT, BAD = 7, 4
# Each image is of one level, which tells its record. One is cut short.
FILES = [support.encode(np.full((9, 9, 3), n, np.uint8), "PNG") for n in range(COUNT)]
FILES[BAD] = FILES[BAD][:45]
NAMES = [f"{n}.png" for n in range(COUNT)]


def pictures(prefix=""):
    return support.tree({prefix + name: file for name, file in zip(NAMES, FILES)})


def records():
    examples = (support.serialized(image=file) for file in FILES)
    return [support.write_records(support.folder() / "a.tfrecord", examples)]


def tar():
    return [support.write_tar(support.folder() / "a.tar", zip(NAMES, FILES))]


def csv():
    (path := pictures() / "a.csv").write_text("\n".join(["path", *NAMES]))
    return path, "--files=image=path"


def parquet():
    table = pa.table({"image": [{"bytes": file, "path": "x"} for file in FILES]})
    pa.parquet.write_table(table, path := support.folder() / "a.parquet", row_group_size=3)
    return [path]


def mask_folder():
    masks = support.tree(dict.fromkeys(NAMES, support.encode(np.zeros((9, 9), np.uint8), "PNG")))
    return pictures(), f"--masks={masks}"


def coco():
    images = [{"id": n, "file_name": name, "height": 9, "width": 9} for n, name in enumerate(NAMES)]
    (path := support.folder() / "a.json").write_text(json.dumps({"images": images}))
    return path, f"--images={pictures()}"


def labelled(ending, content):
    root = pictures()
    for name in NAMES:
        (root / name).with_suffix(ending).write_text(content)
    return [root]


def tree():
    root = pictures("images/train/0000/")
    for name in NAMES:
        step.write_panoptic_png(root / "panoptic_maps/train/0000" / name, np.zeros((9, 9), int))
    return [root]


def flag(argument):
    return argument.partition("=")[2]


# For each: the commands' arguments, the source from those, and how it names the bad record.
SOURCES = {
    "records": (records, tfext.Records, "a.tfrecord, record 4"),
    "folder": (lambda: [pictures()], tfext.Folder, "4.png"),
    "tar": (tar, tfext.Tar, "a.tar, 4"),
    "csv": (csv, lambda path, _: tfext.Table(path, files={"image": "path"}), "4.png"),
    "parquet": (parquet, tfext.Table, "a.parquet, record 4"),
    "masks": (mask_folder, lambda path, masks: tfext.MaskFolder(path, flag(masks)), "4.png"),
    "coco": (coco, lambda path, images: tfext.Coco(path, flag(images)), "4.png"),
    "tree": (tree, lambda root: step.Tree(root, "train"), "4.png"),
    "yolo": (lambda: labelled(".txt", "0 .5 .5 .5 .5"), tfext.Yolo, "4.png"),
    "voc": (lambda: labelled(".xml", "<annotation></annotation>"), tfext.Voc, "4.png"),
    "labelme": (lambda: labelled(".json", '{"shapes": []}'), tfext.LabelMe, "4.png"),
    "dict": (list, lambda: tfext.Table({"image": FILES}), "the table, record 4"),
    "list": (list, lambda: [{"image": file} for file in FILES], "list, item 4"),
    "mix": (tar, lambda path: tfext.Mix([tfext.Tar(path)[:3], tfext.Tar(path)[3:]]), "a.tar, 4"),
    "clips": (tree, lambda root: tfext.Clips(step.Tree(root, "train"), 1), "4.png"),
}


def levels(batches):
    return [int(image.max()) for batch in batches for image in batch["image"][batch["valid"]]]


class ContractTest(support.TestCase):
    @parameterized.parameters(list(SOURCES))
    @support.slow
    def test_the_whole_promise(self, kind):
        write, make, name = SOURCES[kind]
        source = tfext.source(make(*write()))
        self.assertLen(source, COUNT)

        def shard(id, start_step=0):
            options = {"shuffle": True, "epochs": 2, "batch_size": 2, "remainder": "pad"}
            options |= {"num_shards": 2, "shard_id": id, "start_step": start_step}
            options |= {"preprocess": "decode|keep('image')", "on_error": "skip"}
            return support.rows(tfext.load(source, **options))

        with support.stderr_to(log := support.folder() / "log"):
            first, second, resumed = shard(0), shard(1), shard(0, start_step=1)
        sound = [n for n in range(COUNT) if n != BAD]
        self.assertCountEqual(levels(first[:2] + second[:2]), sound)
        self.assertCountEqual(levels(first[2:] + second[2:]), sound)
        self.assertNotEqual(levels(first[:2]), levels(first[2:]))
        self.assertSame(resumed, first[1:])
        self.assertRegex(log.read_text(), f'skipped .*{name}: decode: "image" is truncated')

    @parameterized.parameters(list(SOURCES)[:11])
    @support.slow
    def test_every_command_takes_it(self, kind):
        write, _, name = SOURCES[kind]
        arguments, output = write(), support.folder()
        self.assertRegex(support.run_command("check", *arguments)[0], f"(?s){name}: .* 1 problem\n")
        shown = "--num_examples=3", f"--output={output / 'sheet.png'}"
        self.assertIn("Drew 3", support.run_command("show", *arguments, *shown)[0])
        stored = f"--output_dir={output / 'out'}", "--preprocess=decode", "--on_error=skip"
        self.assertIn("Wrote 6", support.run_command("preprocess", *arguments, *stored)[0])
        timed = "--preprocess=", "--seconds=0.01"
        self.assertIn("bottleneck", support.run_command("bench", *arguments, *timed)[0])


if __name__ == "__main__":
    support.main()
