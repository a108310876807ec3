"""How tfext behaves as part of a process: at its exit, after a fork, and in its use of threads."""

import json
import shutil
import subprocess
import sys
import textwrap

from tests import servers, support, videos
from tfext.kernels import library

# Importing TensorFlow takes seconds, so one interpreter imports it, runs no op, and forks a child
# for each script. The child ends as any script does. If it hangs, the alarm kills it.
RUNNER = """
import json, os, signal, sys, tempfile
import tensorflow as tf
import tfext.loader.load
results = []
for script in json.loads(sys.argv[1]):
    output = tempfile.TemporaryFile("w+")
    if not os.fork():
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        signal.alarm(120)
        exec(script)
        sys.exit()
    status = os.waitstatus_to_exitcode(os.wait()[1])
    output.seek(0)
    results.append([status, output.read()])
print(json.dumps(results))
"""

SLOW_SEQUENCE = """
import time

class SlowSequence:
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0.02)
        return {"data": bytes(2**20)}
"""

IN_CHILD = """
import multiprocessing

def count(dataset):
    return sum(1 for _ in dataset)

def in_child(function):
    def run():
        signal.alarm(60)
        try:
            print("child:", function())
        except Exception as error:
            print("child:", " ".join(str(error).split()))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode
"""


def image_folder(format, count=6):
    content = support.encode(support.noise(200, 200, 3), format)
    return support.tree({f"{n}.{format.lower()}": content for n in range(count)})


def table_of_urls(server):
    """Returns the code for a source of all the files that a server has."""
    urls = [f"{server.url}/{path.name}" for path in server.folder.iterdir()]
    return f"tfext.Table({{'url': {urls}}}, files={{'image': 'url'}})"


class ScriptsTestCase(support.TestCase):
    def run_scripts(self, scripts, prelude=""):
        """Runs each script in a process of its own, and returns each one's status and output."""
        scripts = [prelude + textwrap.dedent(script) for script in scripts]
        variables = {"AUTOGRAPH_STRICT_CONVERSION": None}  # The scripts have no source files.
        output, _ = support.python("-c", RUNNER, json.dumps(scripts), env=variables)
        return json.loads(output)


@support.slow
class ExitTest(ScriptsTestCase):
    def assertExitsQuietly(self, *arguments_of_load):
        """Each script ends while its iterator reads ahead, by turns normally and with an error."""
        endings = [("", 0, "ending\n"), ("raise KeyError('mine')", 1, "KeyError: 'mine'\n")]
        endings = (endings * len(arguments_of_load))[: len(arguments_of_load)]
        scripts = [
            f"""
            iterator = iter(tfext.load({arguments}, epochs=-1, batch_size=16))
            next(iterator)
            print("ending", flush=True)
            {statement}
            """
            for arguments, (statement, _, _) in zip(arguments_of_load, endings)
        ]
        results = self.run_scripts(scripts, SLOW_SEQUENCE)
        for script, (status, output), (_, expected, last_line) in zip(scripts, results, endings):
            with self.subTest(script[:100]):
                self.assertEqual(status, expected, output)
                self.assertEndsWith(output, last_line)

    def test_graphs_that_call_python(self):
        clips = videos.write(support.folder() / "run/a.mp4").parent.parent
        polygons = b"0 0.1 0.1 0.9 0.1 0.5 0.9\n" * 50
        yolo = support.tree({"images/a.png": None, "labels/a.txt": polygons})
        tokenize = f"hf_tokenize({support.tokenizer_json()!r}, 8)"
        self.assertExitsQuietly(
            f"tfext.Videos({str(clips)!r}, length=4)",
            f"tfext.Yolo({str(yolo)!r}, masks=True)",
            "SlowSequence()",
            f"tfext.Table({{'text': ['a red car'] * 999}}), preprocess={tokenize!r}",
        )

    def test_kernels_that_call_python(self):
        server = self.enter_context(servers.Web(image_folder("PNG")))
        server.wait = 0.05
        members = [(f"{n}.json", b'{"n": 1}') for n in range(99)]
        tar = support.write_tar(support.folder() / "a.tar", members)
        self.assertExitsQuietly(
            f"{str(image_folder('WEBP'))!r}, on_error='skip'",
            table_of_urls(server),
            repr(str(tar)),
            f"{table_of_urls(server)}, native=False",
        )

    def test_iterators_that_other_code_holds(self):
        scripts = [
            """
            strategy = tf.distribute.MirroredStrategy(["CPU:0"])
            dataset = tfext.load(SlowSequence(), batch_size=2)
            iterator = iter(strategy.distribute_datasets_from_function(lambda _: dataset))
            next(iterator)
            sys.exit(3)
            """,
            """
            def wait(example):
                return tf.numpy_function(lambda x: time.sleep(0.2) or x, [example["n"]], tf.int64)

            iterator = iter(tfext.load(tfext.Table({"n": list(range(999))})).map(wait).prefetch(99))
            step = tf.function(lambda: next(iterator))
            step()
            sys.exit(3)
            """,
        ]
        for status, output in self.run_scripts(scripts, SLOW_SEQUENCE):
            self.assertEqual(status, 3, output)

    def test_an_earlier_exit_handler_can_still_read(self):
        script = SLOW_SEQUENCE + textwrap.dedent(
            """
            import atexit, tfext
            atexit.register(lambda: print(sum(len(next(iterator)) for _ in range(30))))
            iterator = iter(tfext.load(SlowSequence()))
            """
        )
        self.assertEqual(support.python("-c", script)[0], "30\n")


@support.slow
class ForkTest(ScriptsTestCase):
    def answers(self, *scripts):
        """Returns what the children of the scripts printed: a count, or an error's message."""
        answers = []
        for status, output in self.run_scripts(scripts, IN_CHILD):
            self.assertEqual(status, 0, output)
            lines = [line for line in output.splitlines() if line.startswith("child: ")]
            answers += [line.removeprefix("child: ") for line in lines]
        return answers

    def test_it_works_after_importing_or_opening_a_source(self):
        server = self.enter_context(servers.Web(image_folder("JPEG")))
        answers = self.answers(
            f"in_child(lambda: count(tfext.load({table_of_urls(server)})))",
            f"""
            source = tfext.source({str(server.folder)!r})
            in_child(lambda: count(tfext.load(source, batch_size=2)))
            """,
        )
        self.assertEqual(answers, ["6", "3"])

    def test_it_advises_spawn_after_the_parent_has_loaded(self):
        photos = repr(str(image_folder("JPEG")))
        records = repr(str(support.numbered_files(40)))
        answers = self.answers(
            f"""
            datasets = [
                tfext.load({photos}),
                tfext.load({photos}, on_error="skip"),
                tfext.load({records}, batch_size=20),
                tfext.load([{{"n": 1}}]),
            ]
            count(datasets[0])
            in_child(lambda: tfext.load({photos}))
            for dataset in datasets:
                in_child(lambda: count(dataset))
            assert count(datasets[0]) == 6
            """
        )
        self.assertLen(answers, 5)
        for answer in answers:
            self.assertRegex(answer, "forked after its parent had called tfext.load.*spawn")

    def test_it_works_after_the_parent_has_read_a_url(self):
        server = self.enter_context(servers.Web(image_folder("JPEG")))
        (answer,) = self.answers(
            f"""
            tfext.storage.read("{server.url}/0.jpeg")
            in_child(lambda: count(tfext.load({table_of_urls(server)})))
            """
        )
        self.assertEqual(answer, "6")

    def test_a_child_can_exit_while_its_parents_iterator_reads(self):
        script = f"""
            iterator = iter(tfext.load({str(image_folder("WEBP"))!r}, epochs=-1, batch_size=64))
            next(iterator)
            if not os.fork():
                signal.alarm(60)
                sys.exit(3)
            print("child:", os.waitstatus_to_exitcode(os.wait()[1]))
            """
        self.assertEqual(self.answers(script), ["3"])


# Makes each read of a file wait, as on a network mount, and counts how many wait at once.
SLOW_DISK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/uio.h>
#include <unistd.h>

static atomic_int waiting;
atomic_int most_waiting;

ssize_t preadv(int descriptor, const struct iovec *parts, int count, off_t offset) {
  int now = ++waiting, most = most_waiting;
  while (now > most && !atomic_compare_exchange_weak(&most_waiting, &most, now)) continue;
  sleep(1);
  waiting--;
  return ((__typeof__(preadv) *)dlsym(RTLD_NEXT, "preadv"))(descriptor, parts, count, offset);
}
"""

# Some threads each run one read op, on 257 whole files. It prints the most reads in flight.
CONCURRENT_READS = """
import ctypes, os, resource, sys
from concurrent.futures import ThreadPoolExecutor
import tensorflow as tf
from tfext.kernels import reader

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
most_waiting = ctypes.c_int.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), "most_waiting")

def read(_):
    paths = tf.fill([257], sys.argv[1])
    contents, _ = reader.read_files(paths, True, reader.ReadOptions(native=True, in_flight=256))
    assert set(contents.numpy()) == {b"content"}

reader.kernels(True)
for ops, descriptors in [(1, None), (10, None), (2, 256)]:
    if descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    most_waiting.value = 0
    with ThreadPoolExecutor(ops) as pool:
        list(pool.map(read, range(ops)))
    print(most_waiting.value)
"""


@support.slow
class ThreadsTest(support.TestCase):
    def test_read_ops_share_one_limit_on_a_slow_disk(self):
        if sys.platform != "linux" or not shutil.which("cc") or not library.load_kernels():
            self.skipTest("needs Linux, a C compiler and the kernels")
        root = support.tree({"slow.c": SLOW_DISK.encode(), "file": b"content"})
        build = ["cc", "-shared", "-fPIC", "slow.c", "-o", "slow.so", "-ldl"]
        subprocess.run(build, cwd=root, check=True)
        variables = {"LD_PRELOAD": str(root / "slow.so")}
        output, _ = support.python("-c", CONCURRENT_READS, root / "file", env=variables)
        of_one_op, of_ten_ops, with_few_descriptors = map(int, output.split())
        self.assertBetween(of_one_op, 128, 256)
        self.assertBetween(of_ten_ops, 257, 1024 + 10)  # The helpers, and each op's own thread.
        self.assertBetween(with_few_descriptors, 32, 256 // 4 + 2)


if __name__ == "__main__":
    support.main()
