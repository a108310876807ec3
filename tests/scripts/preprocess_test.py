"""Tests `tfext preprocess`: its splits, what it replaces, kills, and what it keeps of a source."""

import contextlib
import dataclasses
import io
import itertools
import json
import os
import re
import shlex
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
import tqdm
from absl.testing import parameterized

import tfext
from tests import kills, manual, servers, support, videos
from tfext.scripts.support import export, synthetic
from tfext.sources.description import Description

# What `load` says of output that is not whole.
UNFINISHED = "was stopped or has not finished|it is missing, so only"


def preprocess(dataset, output, *flags):
    """Runs the command, and returns its error or None."""
    return support.run_command("preprocess", dataset, f"--output_dir={output}", *flags)[1]


def write_numbers(**ids_by_split):
    """Returns a folder with a TFRecord file for each split."""
    root = support.folder()
    for split, ids in ids_by_split.items():
        support.write_records(root / f"{split}.tfrecord", [support.serialized(id=n) for n in ids])
    return root


def read_numbers(folder):
    """Returns the ids of each split that tfext finds, or under "all" those of the only one."""
    found = tfext.source(folder)
    sources = found if isinstance(found, dict) else {"all": found}
    return {name: list(read_ids(source.facts.files)) for name, source in sources.items()}


def read_ids(paths):
    """Parses TFRecord files without tfext, which would trace a graph each time."""
    for path in paths:
        copy = support.folder() / "copy"
        copy.write_bytes(content := tfext.storage.read(path))
        for start, end in itertools.pairwise(support.offsets(copy)):
            record = tf.train.Example.FromString(content[start + 12 : end - 4])
            yield from record.features.feature["id"].int64_list.value


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class TestCase(support.TestCase):
    def write(self, dataset, output, *flags):
        self.assertIsNone(preprocess(dataset, output, *flags))

    def assertRefuses(self, message, dataset, output, *flags):
        """Asserts that the command fails, and changes nothing."""
        before = contents(output)
        self.assertRegex(preprocess(dataset, output, *flags) or "no error", message)
        self.assertEqual(contents(output), before)

    def judge(self, folder, **outputs):
        """Returns the name of the one of `outputs` that the folder holds, or "refused"."""
        try:
            found = read_numbers(folder)
        except ValueError as error:
            self.assertRegex(str(error), UNFINISHED)
            return "refused"
        self.assertIn(found, list(outputs.values()))
        return next(name for name, output in outputs.items() if output == found)

    def assertStates(self, states, *expected):
        """Asserts that the states, without their repeats, are these."""
        changes = [state for n, state in enumerate(states) if not n or state != states[n - 1]]
        self.assertEqual(changes, list(expected))


class SplitsTest(TestCase):
    def test_every_split_is_written_and_kept(self):
        dataset = write_numbers(train=[0, 1], validation=[2], test=[])
        (dataset / "schema.json").write_text('{"columns": {"id": {"type": "int64"}}}')
        output = support.folder()
        printed, _ = support.run_command("preprocess", dataset, f"--output_dir={output}")
        self.assertIn("Wrote 2 examples of train", printed)
        self.assertIn("Left out test, which has no records", printed)
        self.write(dataset, output, "--split=val")
        self.assertEqual(read_numbers(output), {"train": [0, 1], "validation": [2]})
        with self.assertRaisesRegex(ValueError, "several splits: train, validation"):
            tfext.Records(output)
        self.assertIn("2 train records", support.run_command("check", output)[0])

    def test_splits_of_any_name_and_with_fields_of_their_own(self):
        sources = {
            "train": tfext.Table({"id": [0], "label": [1]}),
            "test": tfext.Table({"id": [1]}),
            "at night": tfext.Table({"id": [2]}),
        }
        output = support.folder()
        export.export(sources, output, 1, 0, preprocess=None)
        self.assertEqual(read_numbers(output), {"train": [0], "test": [1], "at night": [2]})
        self.assertLen(tfext.source(output, "at night"), 1)
        with self.assertRaisesRegex(ValueError, "'../up' cannot be the name of a folder"):
            export.export(sources | {"../up": sources["test"]}, output, 1, 0)

    def test_one_split_loads_without_its_name(self):
        dataset = write_numbers(train=[0, 1], val=[2])
        with contextlib.chdir(support.folder()):
            self.write(dataset, "mnist", "--split=train")  # That is a TFDS name too.
            self.assertEqual(read_numbers("mnist"), {"all": [0, 1]})
            self.assertLen(tfext.Records("mnist", columns=["id"]), 2)
            self.write(dataset, "mnist/val", "--split=val")
            self.assertIn("part-00000-of-00001.tfrecord", os.listdir("mnist/val"))
            self.assertEqual(read_numbers("mnist"), {"train": [0, 1], "val": [2]})


class ReplacingTest(TestCase):
    @support.slow
    def test_another_run_needs_overwrite(self):
        dataset, output = write_numbers(train=[0], val=[1], test=[2]), support.folder()
        self.write(dataset, output)
        self.assertRefuses("seed was 0, not 1. Give --overwrite", dataset, output, "--seed=1")
        other = write_numbers(train=[5], val=[6])
        self.assertRefuses("test: it holds other output.*--overwrite", other, output)
        self.assertRefuses("source was.*--overwrite", other, output, "--split=val")
        self.write(other, output, "--split=val", "--overwrite")
        self.assertEqual(read_numbers(output), {"train": [0], "val": [6], "test": [2]})
        self.write(other, output, "--overwrite")
        self.assertEqual(read_numbers(output), {"train": [5], "val": [6]})
        self.assertCountEqual(os.listdir(output), ["train", "val"])
        self.assertRefuses("the input is there", output / "val", output, "--overwrite")

    @support.slow
    def test_a_source_that_has_changed_unnoticed(self):
        dataset, output = write_numbers(data=[1, 2]), support.folder()
        for shard_id in (0, 1):
            self.write(dataset, output, "--num_shards=2", f"--shard_id={shard_id}")
        shutil.copy(write_numbers(data=[3, 4]) / "data.tfrecord", dataset)
        first = "--num_shards=2", "--shard_id=0"
        for flags in (first, ()):
            self.assertRefuses("other records.*--overwrite", dataset, output, *flags)
        self.write(dataset, output, *first, "--overwrite")
        self.assertEqual(self.judge(output), "refused")
        self.write(dataset, output, "--num_shards=2", "--shard_id=1")
        self.assertEqual(read_numbers(output), {"all": [3, 4]})

    def test_a_siblings_new_shard_is_kept(self):
        dataset, output = write_numbers(data=[1, 2]), support.folder()
        for ids in ([1, 2], [3, 2]):
            shutil.copy(write_numbers(data=ids) / "data.tfrecord", dataset)
            for shard_id in (1, 0):
                flags = "--num_shards=2", f"--shard_id={shard_id}", "--overwrite"
                self.write(dataset, output, *flags)
            self.assertEqual(read_numbers(output), {"all": ids})

    def test_a_run_that_has_lost_its_drafts_removes_nothing(self):
        dataset, output = write_numbers(train=[0], val=[1]), support.folder()
        self.write(dataset, output)
        write_records = export.writing.write_records

        def write_after_another_run_has_begun(path, records):
            if os.path.dirname(path) == str(output / "val"):
                shard = output / "train/part-00000-of-00001.tfrecord"
                export.writing._remove_abandoned_drafts([str(shard)])
            write_records(path, records)

        with mock.patch.object(export.writing, "write_records", write_after_another_run_has_begun):
            self.assertRefuses("unfinished files were removed", dataset, output, "--overwrite")

    def test_other_data_is_never_removed(self):
        dataset, root = write_numbers(data=[0]), support.folder()
        self.write(dataset, root / "small")
        self.assertRefuses("other data, such as small", dataset, root, "--overwrite")
        for name in ("a.png", "train/a.png", "part-00000-of-00001.parquet"):
            self.assertRefuses("other data", dataset, support.tree({name: None}), "--overwrite")
        self.assertRefuses("other output", dataset, support.tree({"schema.json": b"{}"}))

    @parameterized.parameters("23cfc6d", "3b51a4e")
    @support.slow
    def test_a_releases_output(self, release):
        stored = self.real(f"released/{release}/preprocessed")
        output = support.tree({path.name: path.read_bytes() for path in stored.iterdir()})
        dataset = write_numbers(train=[0], val=[1])
        self.assertRefuses("other output.*--overwrite", dataset, output, "--split=val")
        self.write(dataset, output, "--overwrite")
        self.assertCountEqual(os.listdir(output), ["train", "val"])

    def test_a_run_gives_way_to_one_that_begins_while_it_publishes(self):
        first, second = write_numbers(data=[0, 1]), write_numbers(data=[2, 3])
        output = support.folder()
        publish = export.writing.Drafts.publish

        def publish_after_the_other_run(drafts):
            with mock.patch.object(export.writing.Drafts, "publish", publish):
                self.write(second, output, "--num_shards=2", "--shard_id=1", "--overwrite")
            publish(drafts)

        with mock.patch.object(export.writing.Drafts, "publish", publish_after_the_other_run):
            error = preprocess(first, output, "--num_shards=2", "--shard_id=0")
        self.assertIn("another run has begun there", error)
        self.assertEqual(self.judge(output), "refused")


OLD = {"train": [0, 1, 2, 3], "val": [4, 5], "test": [6, 7]}
NEW = {"train": [10, 11, 12, 13], "val": [14, 15]}


@support.slow
class KillsTest(TestCase):
    def new_folder(self, store):
        if store == "disk":
            return str(support.folder())
        if not servers.weed() and not os.environ.get("CI"):
            self.skipTest("needs SeaweedFS's `weed` on the PATH")
        self.enter_context(servers.s3())
        return "s3://data/output"

    def test_sigkill_at_each_step_and_a_rerun(self):
        old, new = {"all": OLD["val"]}, {"all": NEW["val"]}
        earlier, dataset = support.folder(), write_numbers(**new)
        self.write(write_numbers(**old), earlier)
        command = "preprocess", dataset, "--overwrite"
        folders = kills.kill_at_each_step(earlier, support.folder(), *command)
        # The old index and shard are removed. Then come the manifest, schema, index and shard.
        states = [self.judge(folder, old=old, new=new) for folder in folders]
        self.assertEqual(states, ["old"] * 2 + ["refused"] * 4 + ["new"])
        for folder in folders[1::2]:
            self.write(dataset, folder, "--overwrite")
            self.assertEqual(read_numbers(folder), new)
            self.assertLen(tfext.storage.children(folder, strays=True), 4)

    @parameterized.parameters(
        ("disk", OLD, 1, NEW, 1),
        ("bucket", OLD, 2, NEW, 2),
        ("disk", {"all": OLD["train"]}, 1, {"all": NEW["train"]}, 2),  # With the same file names.
        ("disk", {"all": OLD["train"]}, 2, NEW, 1),
        ("disk", OLD, 1, {"all": NEW["train"]}, 1),
    )
    def test_each_step_with_splits_and_shards(self, store, old, old_shards, new, new_shards):
        """The command waits before each step, while the test loads what a kill would leave."""
        self.enter_context(mock.patch.object(export, "_RECORDS_PER_FILE", 2))
        output = self.new_folder(store)
        states = []

        def write_all(ids, num_shards):
            dataset = write_numbers(**ids)
            for shard_id in reversed(range(num_shards)):
                flags = f"--num_shards={num_shards}", f"--shard_id={shard_id}", "--overwrite"
                self.write(dataset, output, *flags)

        def look():
            states.append(self.judge(output, old=old, new=new))

        write_all(old, old_shards)
        with kills.before_each_step(output, look):
            write_all(new, new_shards)
        look()
        self.assertStates(states, "old", "refused", "new")


class DraftsTest(TestCase):
    @support.slow
    def test_a_first_run_that_was_stopped_before_its_first_rename(self):
        dataset, output = write_numbers(**NEW), support.folder()
        copies = []

        def copy():
            copies.append(shutil.copytree(output, support.folder() / "copy"))

        with kills.before_each_step(output, copy):
            self.write(dataset, output)
        self.assertEqual({self.judge(folder) for folder in copies}, {"refused"})
        self.assertRegex(support.run_command("check", copies[-1])[0], UNFINISHED)

    def test_progress_shows_only_on_a_terminal(self):
        class Terminal(io.StringIO):
            def isatty(self):
                return True

        bar = tqdm.tqdm
        at_once = mock.patch("tqdm.tqdm", lambda *a, **options: bar(*a, **options | {"delay": 0}))
        root = support.folder()
        synthetic.write_step(root, {"train": ["0000"]})
        for stream in (Terminal(), io.StringIO()):
            with at_once, contextlib.redirect_stderr(stream):
                self.write(write_numbers(data=[0]), support.folder())
                tfext.step.convert_dataset(root, "train", support.folder())
            for total in ("0/1", "0/3"):  # A bar is erased before it shows its end.
                self.assertEqual(total in stream.getvalue(), stream.isatty())


@dataclasses.dataclass(frozen=True)
class Points(tfext.roles.Role):
    """Rows of (y, x), which get an offset when they move."""

    offset: tuple[float, float] = (0, 0)

    def move(self, field, view, context):
        return view.points(field) + self.offset


def with_role(role):
    source = tfext.Table({"image": support.noise(2, 8, 8, 3), "points": np.ones((2, 1, 2), "f")})
    source.roles = {"points": role}
    return source


class FactsTest(TestCase):
    def assertLoadsAs(self, stored, source, spec, later="", seed=0):
        """Compares a stored copy, and `later` steps on it, with all those steps on the source."""
        actual = tfext.load(stored, preprocess=later)
        all_steps = "|".join(filter(None, [spec, later]))
        expected = tfext.load(source, preprocess=all_steps, seed=seed, epochs=1)
        self.assertEqual(actual.element_spec, expected.element_spec)
        actual, expected = (
            [tf.nest.flatten(row, expand_composites=True) for row in rows]
            for rows in (actual, expected)
        )
        self.assertSame(actual, expected)

    @support.slow
    def test_panoptic_targets(self):
        root, output = support.folder(), support.folder()
        synthetic.write_step(root, {"train": ["0000"]})
        spec = "decode|panoptic_targets([11, 13])"
        self.write(root, output, f"--preprocess={spec}", "--benchmark=kitti_step")
        source, stored = tfext.step.Tree(root, "train", "kitti_step"), tfext.source(output)
        self.assertLoadsAs(stored, source, spec)
        for name in ("panoptic", "supervised_keys", "labels"):
            self.assertEqual(getattr(stored.facts, name), getattr(source.facts, name))
        with self.assertRaisesRegex(ValueError, "is a target, and would be left behind"):
            tfext.load(stored, preprocess="flip_lr")
        roles = json.loads((output / "train/tfext.json").read_text())["roles"]
        self.assertEqual(roles["instance_center_gt"], ["_Target", {}])  # As releases stored it.

    def test_remap_changes_only_what_is_known_of_its_field(self):
        maps = np.ones((1, 2, 2, 1), np.int32)
        source = tfext.Table({"label": [0], "mask": maps, "panoptic": maps})
        source.class_names, source.category_ids = ["cat", "dog"], [7, 90]
        source.facts = source.facts.replace(panoptic={"things": {2, 1}, "divisor": np.int32(9)})
        panoptic = {"things": [1, 2], "divisor": 9}
        for spec, expected in {
            "remap({255: 0})": (["cat", "dog"], [7, 90], panoptic),
            "remap([1, 0], key='label')": (["dog", "cat"], None, panoptic),
            "remap([1, 0], key='panoptic')": ([], None, {}),
        }.items():
            export.export(source, output := support.folder(), 1, 0, preprocess=spec)
            stored = Description.of(tfext.source(output))
            self.assertEqual((stored.class_names, stored.category_ids, stored.panoptic), expected)
        source.facts = source.facts.replace(panoptic={"things": object()})
        with self.assertRaisesRegex(TypeError, '"panoptic" cannot be stored'):
            export.export(source, support.folder(), 1, 0, preprocess=None)

    def test_flat_keys_and_a_manifest_that_cannot_be_read(self):
        source, output = tfext.source([{"objects": {"area": 3}}]), support.folder()
        export.export(source, output, 1, 0, preprocess=None)
        self.assertEqual(list(tfext.load(output).element_spec), ["objects/area"])
        unreadable = mock.patch.object(tfext.storage, "read_text", side_effect=PermissionError)
        with unreadable, self.assertRaisesRegex(ValueError, "tfext.json: .* no permission"):
            tfext.Records(output, output / "schema.json")

    @support.slow
    def test_a_users_role(self):
        source, output = with_role(Points((np.float32(0.5), 2))), support.folder()
        export.export(source, output, 1, 0)
        self.assertEqual(tfext.source(output).roles["points"], Points((0.5, 2)))
        self.assertLoadsAs(output, source, "", "flip_lr(1)")

        # A program that lacks the class reads the data, and passes the role on.
        manifest = output / "tfext.json"
        manifest.write_text(manifest.read_text().replace(f"{__name__}.Points", "antigravity.Dots"))
        self.write(output, copy := support.folder())
        self.assertIn("antigravity.Dots", (copy / "tfext.json").read_text())
        with self.assertRaisesRegex(ValueError, '"points" was stored with the role antigravity.D'):
            tfext.load(copy, preprocess="flip_lr")
        tfext.load(copy, preprocess=tfext.pipeline("flip_lr", roles={"points": Points()}))

    def test_roles_of_other_forms(self):
        class Mask(tfext.roles.Mask):
            def __init__(self, name):
                super().__init__(fill=-1)
                self.name = name

        def restored(role):
            text = json.dumps(Description.of(with_role(role)).to_json())
            return Description.from_json(json.loads(text)).roles["points"]

        self.assertEqual((type(role := restored(Mask("a"))), role.name), (Mask, "a"))
        for role in (tfext.roles.Mask(np.int32(7)), tfext.roles.Keypoints([(0, 1)])):
            self.assertEqual(restored(role), role)
        with self.assertRaisesRegex(TypeError, "Points cannot be stored.* ndarray"):
            export.export(with_role(Points(np.zeros(2))), support.folder(), 1, 0)

    @support.slow
    def test_category_ids(self):
        annotations = {
            "images": [{"id": 0, "file_name": "a.png", "height": 20, "width": 30}],
            "annotations": [{"image_id": 0, "category_id": 90, "bbox": [1, 2, 3, 4]}],
            "categories": [{"id": 7, "name": "cat"}, {"id": 90, "name": "dog"}],
        }
        root = support.tree({"a.png": None, "a.json": json.dumps(annotations).encode()})
        first, second = support.folder(), support.folder()
        export.export(tfext.Coco(root / "a.json", root, contiguous=True)[:1], first, 1, 0)
        self.write(first, second)
        stored = tfext.source(second)
        self.assertEqual((stored.category_ids, stored.class_names), ([7, 90], ["cat", "dog"]))
        self.assertEqual(stored.column("labels")[0].tolist(), [1])

    @support.slow
    def test_images_that_stay_encoded_decode_as_in_the_source(self):
        root, output = support.folder(), support.folder()
        synthetic.write_flowers(root)
        name, flags = "flowers102/segmentation", (f"--manual_dir={root}", f"--data_dir={root}")
        self.write(name, output, "--split=train[:2]", *flags)
        self.assertIn("tfext.json", os.listdir(output))
        self.assertLoadsAs(output, tfext.source(name, "train[:2]", data_dir=root), "", "decode")

    def test_channels_first_is_not_taken_for_an_image_or_left_behind(self):
        pixels = support.noise(1, 8, 8, 3)
        output = support.folder()
        source = tfext.Table({"image": pixels, "mask": pixels[..., :1]})
        export.export(source, output, 1, 0, preprocess="channels_first")
        with self.assertRaisesRegex(ValueError, '"image" is no longer laid out as an image'):
            tfext.load(output, preprocess="flip_lr")

    @support.slow
    def test_videos_in_shards(self):
        root, output = support.folder(), support.folder()
        for class_name in ("run", "walk"):
            videos.write(root / class_name / "a.mp4")
        self.assertIn("--clip", preprocess(root, output))
        for shard_id in (0, 1):
            flags = "--clip=3", "--seed=4", "--num_shards=2", f"--shard_id={shard_id}"
            self.write(root, output, "--preprocess=resize(8)", *flags)
        source = tfext.Videos(root, 3)
        self.assertLoadsAs(output, source, "resize(8)", "flip_lr(1)", seed=4)
        self.assertEqual(tfext.source(output).class_names, source.class_names)

    @support.slow
    def test_ragged_fields_in_batches(self):
        def add_ragged(example):
            return example | {"words": tf.RaggedTensor.from_row_lengths([1, 2, 3], example["n"])}

        pixels, output = support.noise(2, 4, 4, 3), support.folder()
        source = tfext.Table({"image": pixels, "n": [[1, 2], [3, 0]]})
        with mock.patch.object(export, "pipeline", return_value=tfext.pipeline(add_ragged)):
            export.export(source, output, 1, 0)
        for spec in (None, "value_range(0, 255)"):
            (batch,) = tfext.load(output, preprocess=spec, batch_size=2)
            self.assertCountEqual(batch, ["image", "n", "words"])
            self.assertEqual(batch["words"].to_list(), [[[1], [2, 3]], [[1, 2, 3], []]])
            self.assertWithin(batch["image"], pixels, 1e-3)

    @support.slow
    def test_clips_with_ragged_boxes(self):
        frames = [
            {
                "image": support.noise(8, 8, 3, seed=n),
                "boxes": np.tile(np.float32([1, 2, 5, 6]), [count, 1]),
                "sequence_id": "a",
                "frame_id": n,
            }
            for n, count in enumerate([1, 2, 0, 3])
        ]
        source = tfext.source(frames)
        source.roles = {"boxes": tfext.roles.Boxes("xyxy")}
        stored_frames, output = support.folder(), support.folder()
        export.export(source, stored_frames, 1, 0)
        self.write(stored_frames, output, "--clip=2")
        clips = tfext.Clips(tfext.source(stored_frames), 2, shift=2)
        self.assertLoadsAs(output, clips, "", "flip_lr(1)")
        (batch,) = tfext.load(tfext.Records(output, columns=["boxes"]), batch_size=2)
        self.assertEqual(list(batch), ["boxes"])
        self.assertEqual(batch["boxes"].row_lengths(2).to_list(), [[1, 2], [0, 3]])


@support.slow
class ManualTest(manual.SamplesTestCase):
    def test_the_commands_run(self):
        page = (support.ROOT / "docs/scaling.md").read_text()
        for line in re.findall(r"^tfext (preprocess .*)", page, re.MULTILINE):
            self.assertIsNone(support.run_command(*shlex.split(line))[1], line)
        self.assertCountEqual(tfext.source("sized"), ["train", "val"])
        self.assertEqual(tfext.load("sized", "train").element_spec["image"].shape, (64, 64, 3))
        self.assertEqual(tfext.load("sized", "val").element_spec["image"].shape, (48, 48, 3))
        for output in ("small", "pixels"):
            self.assertLen(tfext.source(output), len(tfext.source("samples/photos")))


if __name__ == "__main__":
    support.main()
