"""Stops a command at each step of its writing, on a disk or a bucket.

A step is one rename, upload or removal of a file in the output folder.
"""

import contextlib
import importlib
import itertools
import json
import os
import signal
import sys
import threading
from unittest import mock

from tests import support
from tfext import storage
from tfext.opening import kinds
from tfext.storage.stores import store_of


@contextlib.contextmanager
def before_each_step(folder, function):
    """Calls `function` before each step in `folder`, while no other step is under way."""
    store_class = type(store_of(str(folder)))
    lock = threading.RLock()

    def watched(method):
        def step(store, *paths):
            is_draft = paths[-1].endswith(".partial")
            if is_draft or not paths[-1].startswith(f"{folder}/"):
                return method(store, *paths)
            with lock:
                function()
                return method(store, *paths)

        return step

    steps = {name: watched(getattr(store_class, name)) for name in ("put", "remove")}
    with mock.patch.multiple(store_class, **steps):
        yield


def kill_at_each_step(earlier, root, *command):
    """Returns a folder below `root` for each step, where SIGKILL has ended the command before it.

    Each was at first a copy of the folder `earlier`. In the last one the command has finished.
    """
    arguments = json.dumps([str(earlier), str(root), *map(str, command)])
    # A killed process leaves its drafts for a bucket in the temporary folder.
    output, _ = support.python("-m", __name__, arguments, env={"TMPDIR": str(support.folder())})
    return [line for line in output.splitlines() if line.startswith(str(root))]


def _run_until_step(step, earlier, folder, name, arguments):
    for parent, _, names in os.walk(earlier):
        for path in (os.path.join(parent, name) for name in names):
            storage.write(folder + path.removeprefix(earlier), storage.read(path))
    steps = itertools.count()

    def kill_if_due():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    with before_each_step(folder, kill_if_due):
        _, error = support.run_command(name, *arguments, f"--output_dir={folder}")
    assert error is None, error


def _main(earlier, root, name, *arguments):
    """Forks for each step, before TensorFlow has started any thread."""
    for module in ("scripts.support.export", "step.convert"):
        importlib.import_module(f"tfext.{module}")
    kinds.all_kinds()
    for step in itertools.count():
        folder = f"{root}/{step}"
        if not os.fork():
            _run_until_step(step, earlier, folder, name, arguments)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.wait()[1])
        assert code in (0, -signal.SIGKILL), code
        print(folder, flush=True)
        if code == 0:
            return


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
