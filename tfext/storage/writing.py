"""Writes files completely or not at all: a local draft gets its name only once it is finished."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence

from tfext.storage import paths
from tfext.storage.stores import store_of
from tfext.storage.threads import overlapped

DRAFT_EXTENSION = ".partial"
_UPLOADS_IN_FLIGHT = 4


@contextlib.contextmanager
def staged(targets: Sequence[str], tag: str = "") -> Iterator[list[str]]:
    """Yields a local path to write each target's draft at, and then passes the drafts to `upload`.

        with storage.staged(["out/a.bin"]) as (draft,), open(draft, "wb") as file:
            file.write(content)

    If the block raises, the drafts are removed and the targets stay as they were. Drafts that a
    killed run leaves behind are hidden files, which the next run overwrites.

    Args:
      targets: Paths in one folder, which is created if need be.
      tag: Becomes part of the drafts' names. Writers that may run at once each pass their own.
    """
    with drafts_for(targets, tag) as drafts:
        yield drafts
        upload(drafts, targets)


@contextlib.contextmanager
def drafts_for(targets: Sequence[str], tag: str = "") -> Iterator[list[str]]:
    """Like `staged`, but leaves it to the block to call `upload`."""
    require_writable(targets[0])
    with contextlib.ExitStack() as stack:
        folder = os.path.dirname(targets[0])
        if paths.is_url(folder):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.makedirs(folder or ".", exist_ok=True)
        names = (f".{os.path.basename(target)}{tag}{DRAFT_EXTENSION}" for target in targets)
        drafts = [os.path.join(folder, name) for name in names]
        for draft in drafts:
            stack.callback(remove, draft)
        yield drafts


def upload(drafts: Sequence[str], targets: Sequence[str]) -> None:
    """Moves or copies local files to their targets.

    The last target appears only after all the others, so it can be a manifest that lists them.
    """

    def put(pair: tuple[str, str]) -> None:
        draft, target = pair
        store_of(target).put(draft, target)

    *others, last = zip(drafts, targets)
    overlapped(put, others, _UPLOADS_IN_FLIGHT)
    put(last)


def require_writable(path: str) -> None:
    """Raises `ValueError` for a path on a web server or on the Hugging Face hub."""
    if paths.is_web(path):
        raise ValueError(f"{path}: nothing can be written to a web server.")
    if paths.is_hub(path):
        raise ValueError(f"{path}: the hub is only read. Write to a folder, and upload that.")


def write(path: str, content: bytes, tag: str = "") -> None:
    """Creates or replaces a file, and creates its folder if need be. `tag` is as in `staged`."""
    with staged([path], tag) as (draft,), open(draft, "wb") as file:
        file.write(content)


def remove(path: str) -> None:
    """Removes a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        store_of(path).remove(path)
