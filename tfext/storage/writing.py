"""Writes files whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence

from tfext.storage import paths
from tfext.storage.stores import store_of
from tfext.storage.threads import overlapped


@contextlib.contextmanager
def staged(targets: Sequence[str], tag: str = "") -> Iterator[list[str]]:
    """Local places to write files of one folder at. They get their names once all are written.

    A killed run's leftovers are overwritten by the next. Writers that may race each pass a `tag`.
    """
    with contextlib.ExitStack() as stack:
        require_writable(targets[0])
        folder = os.path.dirname(targets[0])
        if paths.is_url(folder):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.makedirs(folder or ".", exist_ok=True)
        drafts = [os.path.join(folder, f".{os.path.basename(t)}{tag}.partial") for t in targets]
        for draft in drafts:
            stack.callback(remove, draft)
        yield drafts
        upload(drafts, targets)


def upload(drafts: Sequence[str], targets: Sequence[str]) -> None:
    """The last one comes only after all the others, so it can say that they are there."""
    *others, last = zip(drafts, targets)
    for pairs in (others, [last]):
        overlapped(lambda pair: store_of(pair[1]).put(*pair), pairs, 4)


def require_writable(path: str) -> None:
    if paths.is_web(path):
        raise ValueError(f"{path}: nothing can be written to a web server.")


def write(path: str, content: bytes) -> None:
    with staged([path]) as (draft,), open(draft, "wb") as file:
        file.write(content)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        store_of(path).remove(path)
