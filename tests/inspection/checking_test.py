"""Tests the problems that `tfext.check` returns."""

import tensorflow as tf

import tfext
from tests import support
from tfext.engine import roles
from tfext.inspection.problems import Problem
from tfext.scripts.support import synthetic


class Fragile(tfext.Source):
    def __len__(self):
        return 4

    def read(self, records, context):
        return {"x": records}

    def example(self, row, context):
        return {"x": tf.gather([1, 2, 3], row["x"])}


class CheckTest(support.TestCase):
    def test_names_are_whole_and_the_command_prints_the_same(self):
        bad = ["test/cat/this is: a.png", "train/dog/b: c.png"]
        root = support.tree({"train/cat/a.png": None} | dict.fromkeys(bad, b"no image"))
        problems = tfext.check(root)
        self.assertCountEqual([each.name for each in problems], [f"{root}/{name}" for name in bad])
        self.assertRegex(problems[0].reason, '^decode.*"image" is')
        output, code = support.run_command("check", root)
        self.assertEqual((output.splitlines()[:-1], code), (list(map(str, problems)), 1))

        self.assertCountEqual(tfext.check(tfext.source(root)), problems)
        (problem,) = tfext.check(root, "test")
        self.assertEqual(problem.name, f"{root}/{bad[0]}")
        self.assertEqual(tfext.check(root / bad[0]), [problem])
        self.assertEqual(tfext.check(root / "train/cat"), [])

    def test_files_without_their_partners(self):
        files = {"a.png": None, "a.txt": b"a cat", "b: c.png": None, "d.png": None}
        root = support.tree({f"train/{name}": content for name, content in files.items()})
        for split in (None, "train"):
            names = [problem.name for problem in tfext.check(root, split)]
            self.assertEqual(names, [f"{root}/train/b: c.png", f"{root}/train/d.png"])

    def test_lists_and_a_source_that_raises(self):
        rows = [{"image": support.encode(support.noise(4, 4, 3))}, {"image": b"no image"}]
        self.assertEqual([problem.name for problem in tfext.check(rows)], ["list, item 1"])
        (problem,) = tfext.check(Fragile())
        self.assertEqual(problem.name, "Fragile, record 3")
        self.assertStartsWith(problem.reason, "Fragile.example raised")

    def test_nested_images_and_masks(self):
        good = support.encode(support.noise(32, 32, 3), "PNG")
        views = [{"left": good, "mask": good} for _ in range(3)]
        views[1]["left"] = views[2]["mask"] = good[:-200]
        source = tfext.source([{"views": each} for each in views])
        source.roles = {"views/left": roles.Image(), "views/mask": roles.Mask()}
        names = [problem.name for problem in tfext.check(source)]
        self.assertEqual(names, ["list, item 1", "list, item 2"])

    def test_an_absent_path_is_a_problem(self):
        for path in ("./absent", "absent"):
            self.assertEqual([problem.name for problem in tfext.check(path)], [path])

    def test_a_message_is_split_where_its_name_ends(self):
        for name, reason in [
            ("data/a.tfrecord, record 2", "is corrupt: its checksum is wrong."),
            ("data/a: b.txt, line 3", "it is short."),
            ("data", "it has no b.png: add it."),
        ]:
            self.assertEqual(Problem.parse(str(Problem(name, reason)), "data"), (name, reason))
        self.assertEqual(Problem.parse("It is odd.", "data"), ("data", "It is odd."))

    @support.slow
    def test_a_tfds_name(self):
        root, built = support.folder(), support.folder()
        synthetic.write_flowers(root, counts=(5, 0, 0))
        self.assertEqual(tfext.check("flowers102", data_dir=built, manual_dir=root), [])
        (shard,) = built.rglob("*.tfrecord*")
        support.flip_byte(shard, support.offsets(shard)[3] + 99)
        (problem,) = tfext.check("flowers102", data_dir=built)
        self.assertEqual(problem.name, f"{shard}, record 3")
        output, _ = support.run_command("check", "flowers102", f"--data_dir={built}")
        self.assertEqual(output, f"{problem}\nflowers102: 5 records, 1 problem\n")


if __name__ == "__main__":
    support.main()
