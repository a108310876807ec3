"""What is there."""

import contextlib
import contextvars
import errno
import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator

import braceexpand

from tfext.storage import paths
from tfext.storage.store import Child, Stat
from tfext.storage.stores import store_of
from tfext.storage.threads import overlapped

MAX_EXPANSION = 10**6
_WILDCARD = re.compile(r"[*?\[]")
_NO_LISTING = "a web server lists no folder. Name the files, as in part-{000..099}.tar"
# The folders that have been listed within `listing_once`.
_LISTINGS = contextvars.ContextVar[dict[str, list[Child]] | None]("listings", default=None)


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Within this block, each folder is listed only once, and later changes to it are not seen.

    It applies to the calling thread, and to the work that this thread gives to `overlapped`.
    """
    token = _LISTINGS.set({})
    try:
        yield
    finally:
        _LISTINGS.reset(token)


def stat(path: str) -> Stat:
    if (found := store_of(path).stat(path)) is None:
        raise FileNotFoundError(errno.ENOENT, "There is no such file", path)
    return found


def is_folder(path: str) -> bool:
    return store_of(path).is_folder(path)


def exists(path: str) -> bool:
    return store_of(path).stat(path) is not None or is_folder(path)


def holds(folder: str, name: str) -> bool:
    return is_folder(folder) and exists(paths.join(folder, name))


def require_folder(path: str, advice: str = "", to_list: bool = True) -> None:
    if paths.is_web(path):
        if to_list:
            raise ValueError(f"{path}: {_NO_LISTING}, or list them in a Table.")
    elif not is_folder(path):
        raise ValueError(f"{path}: there is no such folder. {advice}".rstrip())


def children(folder: str, strays: bool = False) -> list[str]:
    """The names in a folder, sorted."""
    return [each.name for each in _entries(folder, strays)]


def subfolders(folder: str) -> list[str]:
    return [each.name for each in _entries(folder) if each.is_folder]


def walk(folder: str, breadth: int | None = None) -> list[str]:
    """Every file below a folder, in sorted order. Links are followed, but not round in circles.

    With a `breadth`, it looks into about so many folders of each depth, spread over them all.
    """
    level, files = [(folder, [paths.real(folder)])], []
    while level:
        listings, deeper = overlapped(_entries, [path for path, _ in level]), []
        for (path, above), entries in zip(level, listings):
            prefix = os.path.join(path, "")
            files += [prefix + each.name for each in entries if not each.is_folder]
            for name, _, is_link in (each for each in entries if each.is_folder):
                real = paths.real(prefix + name) if is_link else os.path.join(above[-1], name)
                deeper += [(prefix + name, [*above, real])] * (real not in above)
        level = deeper[:: len(deeper) // breadth + 1] if breadth else deeper
    return sorted(files, key=lambda path: path.replace("/", "\0"))


def below(folder: str, breadth: int | None = None) -> list[str]:
    """The same files, by their names within the folder."""
    return [path.removeprefix(os.path.join(folder, "")) for path in walk(folder, breadth)]


def expand(names: Iterable[str], is_wanted: Callable[[str], bool]) -> list[str]:
    """The files that names stand for, sorted: files, folders, wildcards and braces.

    A name is a pattern only if nothing has that very name. `is_wanted` chooses among a folder's.
    """

    def files(name: str) -> list[str]:
        if store_of(name).stat(name):
            return [name]
        if paths.is_web(name):
            is_file = not (name.endswith("/") or _WILDCARD.search(name))
            raise ValueError(f"{name}: {'404, there is no such file; ' * is_file}{_NO_LISTING}.")
        found = _files_in(name, is_wanted) if is_folder(name) else _matches(name)
        if not found:
            raise ValueError(f"{name}: no file matches.")
        return found

    plain = [each for name in names for each in _unbraced(name)]
    return sorted(itertools.chain.from_iterable(overlapped(files, plain)))


def _entries(folder: str, strays: bool = False) -> list[Child]:
    listings = _LISTINGS.get()
    if listings is None:
        listings = {}
    key = os.path.join(folder, "")
    if key not in listings:
        listings[key] = sorted(store_of(folder).entries(folder))
    return [each for each in listings[key] if strays or not paths.is_stray(each.name)]


def _files_in(folder: str, is_wanted: Callable[[str], bool]) -> list[str]:
    names = (each.name for each in _entries(folder) if not each.is_folder)
    return [os.path.join(folder, name) for name in filter(is_wanted, names)]


def _unbraced(name: str) -> list[str]:
    if "{" not in name or (not paths.is_web(name) and exists(name)):
        return [name]
    for first, last in re.findall(r"\{-?(\d+)\.\.-?(\d+)", name):
        if abs(int(last) - int(first)) > MAX_EXPANSION:
            raise ValueError(f"{name}: braces may stand for {MAX_EXPANSION:,} files at most.")
    with contextlib.suppress(braceexpand.UnbalancedBracesError):  # type: ignore[attr-defined]
        each = braceexpand.braceexpand(paths.address(name), escape=False)
        if len(names := list(itertools.islice(each, MAX_EXPANSION + 1))) > MAX_EXPANSION:
            raise ValueError(f"{name}: braces may stand for {MAX_EXPANSION:,} files at most.")
        return list(map(paths.as_path, names))
    return [name]


def _matches(pattern: str, folders: bool = False) -> list[str]:
    above, last = os.path.split(pattern)
    if is_folder(above or "."):
        parents = [above]
    else:
        parents = _matches(above, folders=True) if _WILDCARD.search(above) else []
    return [
        os.path.join(parent, each.name)
        for parent, entries in zip(parents, overlapped(_entries, [p or "." for p in parents]))
        for each in entries
        if each.is_folder == folders and (each.name == last or fnmatch.fnmatchcase(each.name, last))
    ]
