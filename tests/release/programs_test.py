"""A program written against a release keeps working."""

import dataclasses
import json
import re
import shlex
from pathlib import Path

from absl.testing import parameterized

import tfext
from tests import support
from tests.release import surface

RELEASE = Path(__file__).parent / "23cfc6d"
PINNED = json.loads((RELEASE / "surface.json").read_text())
_, *_PAGES = re.split(r"^## (.*)\n", (RELEASE / "manual.md").read_text(), flags=re.MULTILINE)
MANUAL = dict(zip(_PAGES[::2], _PAGES[1::2]))


class SurfaceTest(support.TestCase):
    def test_names_arguments_and_defaults(self):
        found = surface.names()
        for name in (name for name in PINNED if name.startswith("tfext.")):
            self.assertIn(name, found)
            if PINNED[name] is not None:
                self.assertTakesAllOf(found[name], PINNED[name], name)

    def assertTakesAllOf(self, now, then, name):
        """The old parameters come in the old places, and each new one is optional."""
        positional = [each for each in then if each[1] != "KEYWORD_ONLY"]
        self.assertEqual([each for each in now if each in then], then, name)
        if not any(kind.startswith("VAR") for _, kind, _ in then):
            self.assertEqual(now[: len(positional)], positional, name)
        self.assertNotIn(None, [each[2] for each in now if each not in then], name)

    def test_commands_and_flags(self):
        found = surface.commands()
        for name in (name for name in PINNED if not name.startswith("tfext.")):
            self.assertEqual(found[name]["operands"], PINNED[name]["operands"])
            for flag in PINNED[name].keys() - {"operands"}:
                (default, values), (old_default, old_values) = found[name][flag], PINNED[name][flag]
                self.assertEqual(default, old_default, (name, flag))
                self.assertContainsSubset(old_values or [], values or old_values or [])

    def test_a_users_op_shadows_a_built_in_of_its_name(self):
        with support.own_registry():

            @tfext.ops.register
            @dataclasses.dataclass(frozen=True)
            class FlipLr(tfext.ops.Op):
                def apply(self, example, context):
                    return {**example, "mine": example["image"][0, 0, 0]}

            example = {"image": support.noise(9, 9, 3)}
            self.assertIn("mine", tfext.pipeline("flip_lr")(example))
            self.assertIn(tfext.ops.FlipLr(), tfext.step.train_pipeline("kitti_step").steps)
        self.assertNotIn("mine", tfext.pipeline("flip_lr")(example))


class ManualTest(support.ManualTestCase):
    @parameterized.parameters(list(MANUAL))
    def test_examples(self, page):
        self.run_examples(MANUAL[page], page)
        for line in re.findall(r"^tfext (.*)", MANUAL[page], re.MULTILINE):
            quick = ["--seconds=0.01"] * line.startswith("bench")
            self.assertIsNone(support.run_command(*shlex.split(line), *quick)[1], line)


if __name__ == "__main__":
    support.main()
