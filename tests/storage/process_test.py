"""Reading from URLs as part of a process: Ctrl-C, the exit, and the limit on file descriptors."""

import os
import signal
import time
from unittest import mock

from tests import process_test, support
from tests.storage import hub_server, scripted
from tests.storage.scripted import STALL, Reply, ranged
from tfext.kernels import library

# Nothing times out by itself, so a script that is not interrupted is killed by its alarm.
PRELUDE = """
import resource, threading, time
from tfext.storage import retrying
retrying.POLICY = retrying.Policy(patience=999, first_contact=999, stall=999)
signal.signal(signal.SIGINT, signal.default_int_handler)

def press_ctrl_c_soon():
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()

def table(host, count=5000):
    urls = [f"{host}/{n}?signature={n}" for n in range(count)]
    return tfext.Table({"url": urls}, files={"data": "url"})

def load(host, count=5000, **options):
    return tfext.load(table(host, count), preprocess=None, **options)
"""


def fail_after_opening(failure):
    """Returns a `respond` that tells sizes and serves the first files, and fails for all else."""

    def respond(request):
        is_served = request.headers["Range"] or int(request.target.rpartition("=")[2]) < 6
        content = bytes(2**20)  # Five of these make a chunk.
        return ranged(request, content) if is_served else failure

    return respond


def bucket_at(endpoint):
    """Returns a context in which s3:// leads to a server, with made-up keys."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    variables |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-too",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    return mock.patch.dict(os.environ, variables, clear=True)


@support.slow
class ProcessTest(process_test.ScriptsTestCase):
    def serve(self, respond):
        return self.enter_context(scripted.Server(respond)).url

    def indexed_tar_that_stalls(self):
        """Returns the URL of a tar that opens, and whose members never come."""
        root = support.folder()
        support.write_tar(root / "a.tar", [(f"{n}.cls", b"1") for n in range(20)])
        support.run_command("index", root)

        def respond(request):
            byte_range = request.headers["Range"] or ""
            if byte_range.startswith("bytes=0-") and byte_range != "bytes=0-0":
                return STALL
            return ranged(request, (root / request.target[1:]).read_bytes())

        return f"{self.serve(respond)}/a.tar"

    def test_ctrl_c_while_a_store_stalls(self):
        dead = self.serve(lambda _: STALL)
        stalled, failing = (self.serve(fail_after_opening(reply)) for reply in (STALL, Reply(503)))
        self.enter_context(bucket_at(dead))
        self.enter_context(hub_server.Hub()).server.respond = lambda _: STALL
        paths = [dead + "/{0..99}.tar", "hf://datasets/me/pets", "s3://data/a.tar"]
        # What each script does first, and what it is doing at Ctrl-C.
        steps = [("", f"tfext.source({path!r})") for path in paths]
        steps += [
            (f"dataset = load({stalled!r}, batch_size=64)", "for batch in dataset: pass"),
            (
                f"dataset = load({failing!r}, native=False, on_error='skip')",
                "dataset.reduce(0, lambda count, _: count + 1)",
            ),
            # Here Python sees it at once, but must then end the iterator, which has read ahead.
            (f"dataset = load({stalled!r})", "for example in dataset: time.sleep(999)"),
            # This asks for a whole batch of records, even after the first has failed.
            (f"source = table({stalled!r})", "source.column('data')"),
        ]
        if library.load_kernels():  # To check the labels, the op reads on the main thread.
            tar = self.indexed_tar_that_stalls()
            steps.append((f"source = tfext.source({tar!r})", "source.column('label')"))

        scripts = [f"{first}\npress_ctrl_c_soon()\n{then}" for first, then in steps]
        for script, (status, output) in zip(scripts, self.run_scripts(scripts, PRELUDE)):
            with self.subTest(script):
                self.assertEqual(status, -signal.SIGINT, output)
                self.assertEndsWith(output, "\nKeyboardInterrupt\n")
                self.assertNotIn("Exception ignored", output)

    def test_scripts_that_end_normally(self):
        def respond_slowly(request):
            time.sleep(0.02)
            return ranged(request, bytes(2**16))

        hosts = [self.serve(respond_slowly) for _ in range(5)]
        exit_during_a_stall = f"""
            iterator = iter(load({self.serve(fail_after_opening(STALL))!r}))
            next(iterator)
            print("ending")
            """
        going_on_after_ctrl_c = f"""
            iterator = iter(load({hosts[0]!r}, 300, num_parallel_reads=2))
            next(iterator)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                print(len(list(iterator)))
            """
        five_iterators_with_few_descriptors = f"""
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            datasets = [load(host, 300, batch_size=100) for host in {hosts}]
            own_files = [open(os.devnull) for _ in range(100)]
            retrying.POLICY = retrying.POLICY._replace(patience=0, first_contact=0)
            print(sum(len(batch["data"]) for batches in zip(*datasets) for batch in batches))
            """
        scripts = [exit_during_a_stall, going_on_after_ctrl_c, five_iterators_with_few_descriptors]
        results = self.run_scripts(scripts, PRELUDE)
        endings = [(status, output.splitlines()[-1]) for status, output in results]
        self.assertEqual(endings, [(0, "ending"), (0, "299"), (0, "1500")], results)


if __name__ == "__main__":
    support.main()
