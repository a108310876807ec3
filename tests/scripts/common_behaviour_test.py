"""Tests what all commands share (help, progress bars, devices), and `tfext bench`'s verdict."""

import contextlib
import importlib
import io
import re
import shlex
from unittest import mock

import tfext
from tests import support
from tfext import storage
from tfext.common import progress
from tfext.scripts import bench, main

run = support.run_command


class Terminal(io.StringIO):
    def isatty(self):
        return True


class CommonBehaviourTest(support.TestCase):
    def test_every_help_has_an_example_that_parses(self):
        for name in main.COMMANDS:
            with self.subTest(name):
                examples = re.findall(rf"(?m)^  tfext {name}\b(.*)", run(name, "--help")[0])
                self.assertNotEmpty(examples)
                command = importlib.import_module(f"tfext.scripts.{name}").COMMAND
                for example in examples:
                    command._parse(shlex.split(example, comments=True))

    def test_the_usage_has_the_required_flags(self):
        usage = "usage: tfext stq --truth=TRUTH --predictions=PREDICTIONS [flags]\n"
        self.assertStartsWith(run("stq", "--help")[0], usage)
        self.assertStartsWith(run("show", "--help")[0], "usage: tfext show DATASET [flags]\n")

    def test_version(self):
        output, _ = support.python("-m", "tfext.scripts.main", "--version")
        self.assertEqual(output, f"tfext {tfext.__version__}\n")

    def test_a_bar_shows_on_a_terminal_only(self):
        root = support.numbered_files(3)
        self.enter_context(mock.patch.object(progress, "_DELAY_SECONDS", 0))
        for name in ("check", "stats", "index"):
            for stderr in (io.StringIO(), Terminal()):
                with contextlib.redirect_stderr(stderr):
                    output, _ = run(name, root)
                self.assertEqual("%|" in stderr.getvalue(), stderr.isatty(), name)
                self.assertNotIn("%|", output)

    @support.slow
    def test_a_command_hides_the_gpus_before_tensorflow_starts(self):
        program = (
            "import os, sys\n"
            "def report(event, arguments):\n"
            "    if event == 'import' and arguments[0] == 'tensorflow':\n"
            "        print('devices', os.environ['CUDA_VISIBLE_DEVICES'])\n"
            "sys.addaudithook(report)\n"
            "from tfext.scripts import main; main.main()"
        )
        arguments = "index", support.numbered_files(1)
        output, _ = support.python("-c", program, *arguments, env={"CUDA_VISIBLE_DEVICES": "0"})
        self.assertStartsWith(output, "devices -1\n")


class BenchTest(support.TestCase):
    def bench(self, path, *timings):
        """Returns the output for these (examples a second, CPU milliseconds) of the stages."""
        measured = [bench._Timing(*timing) for timing in timings]
        with (
            mock.patch.object(bench, "_measure", side_effect=measured),
            mock.patch.object(storage, "cores", return_value=2),
        ):
            return run("bench", path, "--preprocess=decode|resize(8)")[0]

    @support.slow
    def test_costs_are_never_negative_and_advice_fits_a_local_folder(self):
        root = support.tree({"a.png": None, "b.png": None})
        output = self.bench(root, (3000, 0.6), (500, 4), (1800, 1.1), (2000, 1))
        self.assertEqual(
            re.findall(r" ([+-]\d\.\d\d) ", output), ["+0.60", "+0.40", *["+0.00"] * 2]
        )
        self.assertRegex(output, "bottleneck is read, with about 60%.*\n.*tfext build")
        self.assertNotIn("disk", output)

    @support.slow
    def test_waiting_for_a_store_is_a_bottleneck(self):
        root = support.tree({"a.png": None, "b.png": None})
        output = self.bench(root, (100, 0.1), (99, 2), (99, 2), (98, 2))
        self.assertRegex(output, "bottleneck is read: .*idle.*\n.*faster disk")

    def test_advice_for_a_url(self):
        source = tfext.source({"x": [1]})
        source.facts = source.facts.replace(files=["s3://bucket/a.parquet"], paths=None)
        advice = bench._advise_on_reading(source, is_waiting=True)
        self.assertRegex(advice, 'shuffle="buffer".*num_parallel_reads.*local disk')


if __name__ == "__main__":
    support.main()
