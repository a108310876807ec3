"""Finds out which files and folders exist.

Listings are sorted, and leave out stray files such as `.DS_Store` (see `paths.is_stray`).
"""

import contextlib
import contextvars
import errno
import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import braceexpand

from tfext.storage import paths
from tfext.storage.store import Child, Stat
from tfext.storage.stores import store_of
from tfext.storage.threads import overlapped

MAX_EXPANSION = 10**6
_WILDCARD = re.compile(r"[*?\[]")
_NUMBER_RANGE = re.compile(r"\{-?(\d+)\.\.-?(\d+)")
_NO_LISTING = "a web server lists no folder. Name the files, as in part-{000..099}.tar"
# The folders that have been listed within `listing_once`.
_LISTINGS = contextvars.ContextVar[dict[str, list[Child]] | None]("listings", default=None)


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Within this block, each folder is listed only once, and later changes to it are not seen.

    It applies to the calling thread, and to the work that this thread gives to `overlapped`.
    """
    outer_listings = _LISTINGS.get()
    token = _LISTINGS.set({} if outer_listings is None else outer_listings)
    try:
        yield
    finally:
        _LISTINGS.reset(token)


def stat(path: str) -> Stat:
    """Returns a file's size and version. Raises `FileNotFoundError` if no file is there."""
    status = store_of(path).stat(path)
    if status is None:
        raise FileNotFoundError(errno.ENOENT, "There is no such file", path)
    return status


def is_folder(path: str) -> bool:
    return _has_listed_children(path) or store_of(path).is_folder(path)


def exists(path: str) -> bool:
    return _has_listed_children(path) or _is_file(path) or is_folder(path)


def holds(folder: str, name: str) -> bool:
    """Tells whether `folder` is a folder with a file or folder of that name in it."""
    return is_folder(folder) and exists(paths.join(folder, name))


def require_folder(path: str, advice: str = "", to_list: bool = True) -> None:
    """Raises `ValueError` unless `path` is a folder.

    Args:
      path: The folder.
      advice: A sentence to add to the message.
      to_list: Whether the caller will list the folder. If not, any web address is accepted.
    """
    if paths.is_web(path):
        if to_list:
            raise ValueError(f"{path}: {_NO_LISTING}, or list them in a Table.")
    elif not is_folder(path):
        raise ValueError(f"{path}: there is no such folder. {advice}".rstrip())


def children(folder: str, strays: bool = False) -> list[str]:
    """Returns the names of the files and folders in a folder, with `strays` also the stray ones."""
    return [child.name for child in _list_folder(folder, strays)]


def subfolders(folder: str) -> list[str]:
    """Returns the names of the folders directly in a folder."""
    return [child.name for child in _list_folder(folder) if child.is_folder]


class _PendingFolder(NamedTuple):
    """A folder that `walk` has yet to list."""

    path: str
    real_paths: list[str]  # Of the folders that led to it, and last its own.


def walk(folder: str, breadth: int | None = None) -> list[str]:
    """Returns the path of every file below a folder. Links are followed, except into a cycle.

    Args:
      folder: Where to start.
      breadth: For a quick sample: at each depth, list at most so many folders, evenly spaced.
    """
    files = []
    pending = [_PendingFolder(folder, [paths.real(folder)])]
    while pending:
        listings = overlapped(_list_folder, [parent.path for parent in pending])
        next_depth = []
        for parent, listing in zip(pending, listings):
            prefix = os.path.join(parent.path, "")
            files += [prefix + child.name for child in listing if not child.is_folder]
            next_depth += _folders_to_enter(parent, listing)
        stride = len(next_depth) // breadth + 1 if breadth else 1
        pending = next_depth[::stride]
    # NUL sorts first, so "a/b" comes before "a-b", as it does when paths are compared part by part.
    return sorted(files, key=lambda path: path.replace("/", "\0"))


def below(folder: str, breadth: int | None = None) -> list[str]:
    """Like `walk`, but returns paths that are relative to the folder."""
    prefix = os.path.join(folder, "")
    return [path.removeprefix(prefix) for path in walk(folder, breadth)]


def expand(names: Iterable[str], is_wanted: Callable[[str], bool]) -> list[str]:
    """Returns the sorted paths of the files that some names stand for.

    Args:
      names: Files, folders, or patterns such as `train-*.tar` and `part-{000..099}.tar`. A name is
        a pattern only if nothing has that very name. One that matches no file is a `ValueError`.
      is_wanted: Chooses, by name, among the files directly in a folder.
    """
    without_braces = [expansion for name in names for expansion in _expand_braces(name)]
    files = overlapped(lambda name: _find_files(name, is_wanted), without_braces)
    return sorted(itertools.chain.from_iterable(files))


def _has_listed_children(path: str) -> bool:
    """Returns whether `listing_once` already knows this to be a folder, which saves a request."""
    listings = _LISTINGS.get() or {}
    return bool(listings.get(os.path.join(path, "")))


def _is_file(path: str) -> bool:
    return store_of(path).stat(path) is not None


def _list_folder(folder: str, strays: bool = False) -> list[Child]:
    listings = _LISTINGS.get()
    if listings is None:
        listings = {}
    key = os.path.join(folder, "")
    if key not in listings:
        listings[key] = sorted(store_of(folder).list_folder(folder))
    return [child for child in listings[key] if strays or not paths.is_stray(child.name)]


def _folders_to_enter(parent: _PendingFolder, listing: list[Child]) -> list[_PendingFolder]:
    """Returns the folders in a listing, but for links that lead back to an ancestor."""
    folders = []
    for child in listing:
        if not child.is_folder:
            continue
        path = os.path.join(parent.path, child.name)
        if child.is_link:
            real_path = paths.real(path)
        else:
            real_path = os.path.join(parent.real_paths[-1], child.name)
        if real_path not in parent.real_paths:
            folders.append(_PendingFolder(path, [*parent.real_paths, real_path]))
    return folders


def _find_files(name: str, is_wanted: Callable[[str], bool]) -> list[str]:
    """Returns the files for one name: a file, a folder or a pattern with wildcards."""
    if _is_file(name):
        return [name]
    if paths.is_web(name):
        if name.endswith("/") or _WILDCARD.search(name):
            raise ValueError(f"{name}: {_NO_LISTING}.")
        advice = "" if os.path.splitext(paths.file_name(name))[1] else f"; {_NO_LISTING}"
        raise ValueError(f"{name}: 404, there is no such file{advice}.")
    if is_folder(name):
        file_names = (child.name for child in _list_folder(name) if not child.is_folder)
        files = [os.path.join(name, file_name) for file_name in filter(is_wanted, file_names)]
    else:
        files = _match_wildcards(name)
    if not files:
        raise ValueError(f"{name}: no file matches.")
    return files


def _expand_braces(name: str) -> list[str]:
    if "{" not in name or (not paths.is_web(name) and exists(name)):
        return [name]
    too_many = f"{name}: braces may stand for {MAX_EXPANSION:,} files at most."
    # braceexpand builds each range in memory before it yields anything.
    for first, last in _NUMBER_RANGE.findall(name):
        if abs(int(last) - int(first)) > MAX_EXPANSION:
            raise ValueError(too_many)
    try:
        expansions = braceexpand.braceexpand(paths.address(name), escape=False)
        names = list(itertools.islice(expansions, MAX_EXPANSION + 1))
    except braceexpand.UnbalancedBracesError:  # type: ignore[attr-defined]
        return [name]
    if len(names) > MAX_EXPANSION:
        raise ValueError(too_many)
    return list(map(paths.as_path, names))


def _match_wildcards(pattern: str, want_folders: bool = False) -> list[str]:
    """Returns the files, or the folders, that match. Any part of the pattern may have wildcards."""
    parent_pattern, name_pattern = os.path.split(pattern)
    if is_folder(parent_pattern or "."):
        parents = [parent_pattern]
    elif _WILDCARD.search(parent_pattern):
        parents = _match_wildcards(parent_pattern, want_folders=True)
    else:
        return []
    listings = overlapped(_list_folder, [parent or "." for parent in parents])
    return [
        os.path.join(parent, child.name)
        for parent, listing in zip(parents, listings)
        for child in listing
        if child.is_folder == want_folders
        and (child.name == name_pattern or fnmatch.fnmatchcase(child.name, name_pattern))
    ]
