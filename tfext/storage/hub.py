"""The store for hf://datasets/OWNER/NAME[@REVISION]/PATH, the datasets of the Hugging Face hub.

The library huggingface_hub knows the hub's address and the user's token, resolves revisions and
lists folders. A revision is resolved to a commit once for the process. Nothing in a commit can
change, so each listing is kept, and answers every `stat`. The files' ranges are read by `web.py`.
"""

import concurrent.futures
import errno
import functools
import itertools
import os
import posixpath
import re
import threading
import urllib.parse
from collections.abc import Callable, Hashable, Iterable
from types import ModuleType
from typing import NamedTuple, NoReturn, TypeVar

from tfext.storage import retrying, threads, web
from tfext.storage.store import AccessDeniedError, Child, Stamp, Stat, Store, StoreError

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

# As in the hub's own URLs, a revision has no "/" but for the refs that the hub itself creates.
_URL = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/convert/[^/]+|refs/pr/\d+|[^/]+))?"
    r"(?:/(?P<name>.*))?",
    re.DOTALL,
)
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_ACCESS_ADVICE = f"If the dataset is gated, ask for access on its page. Then {_LOG_IN}"


class _Commit(NamedTuple):
    endpoint: str
    repository: str
    sha: str


# A folder's children by name, each with its stamp, or with None if it is a folder.
_Listing = dict[str, Stamp | None]

_shas: dict[tuple[str, str, str], str] = {}  # By endpoint, repository and revision.
_listings: dict[tuple[_Commit, str], _Listing] = {}


class Hub(Store):
    """The files of the hub's dataset repositories. They cannot be written to."""

    def stat(self, path: str) -> Stat | None:
        commit, name = _locate(path)
        stamp = _find_stamp(path, commit, name)
        return Stat(stamp) if stamp and not path.endswith("/") else None

    def is_folder(self, path: str) -> bool:
        commit, name = _locate(path)
        if not name:
            return True
        parent, child = posixpath.split(name)
        siblings = _list(path, commit, parent)
        return child in siblings and siblings[child] is None

    def list_folder(self, folder: str) -> list[Child]:
        listing = _list(folder, *_locate(folder))
        return [Child(name, is_folder=stamp is None) for name, stamp in listing.items()]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        commit, name = _locate(path)
        current = _find_stamp(path, commit, name)
        if current is None:
            raise FileNotFoundError(errno.ENOENT, "There is no such file", path)
        if stamp:  # It may be from another process, which had another commit.
            stamp.verify(path, current)
        file = web.File(path, _download_url(commit, name), _build_headers, _ACCESS_ADVICE)
        # The commit fixes the content, and the ETags of the hub's mirrors need not agree.
        return file.read(start, length, current._replace(version=0))

    def put(self, draft: str, path: str) -> NoReturn:
        raise StoreError(f"{path}: nothing can be written to the hub")

    def remove(self, path: str) -> NoReturn:
        raise StoreError(f"{path}: nothing can be removed from the hub")


def _locate(path: str) -> tuple[_Commit, str]:
    """Returns the commit that a URL stands for, and the path within it."""
    match = _URL.fullmatch(path)
    if not match:
        raise StoreError(f"{path}: write it as hf://datasets/OWNER/NAME[@REVISION]/PATH")
    library = _import_huggingface_hub()
    endpoint, repository = library.constants.ENDPOINT, match["repository"]
    revision = urllib.parse.unquote(match["revision"] or "main")

    def resolve_revision() -> str:
        api, timeout = library.HfApi(endpoint), retrying.POLICY.stall
        return api.dataset_info(repository, revision=revision, expand=["sha"], timeout=timeout).sha

    sha = _ask_once(path, _shas, (endpoint, repository, revision), resolve_revision)
    name = posixpath.normpath(f"/{match['name'] or ''}").lstrip("/")
    return _Commit(endpoint, repository, sha), name


def _find_stamp(path: str, commit: _Commit, name: str) -> Stamp | None:
    parent, child = posixpath.split(name)
    return _list(path, commit, parent).get(child)


def _list(path: str, commit: _Commit, folder: str) -> _Listing:
    """Returns a folder's children, or none if there is no such folder."""
    library = _import_huggingface_hub()

    def list_tree() -> _Listing:
        entries = library.HfApi(commit.endpoint).list_repo_tree(
            commit.repository, folder, revision=commit.sha, repo_type="dataset"
        )
        listing: _Listing = {}
        try:
            for entry in _collect_unless_stalled(entries):
                is_file = isinstance(entry, library.hf_api.RepoFile)
                stamp = Stamp.from_tag(entry.size, entry.blob_id) if is_file else None
                listing[posixpath.basename(entry.path)] = stamp
        except library.errors.EntryNotFoundError:
            return {}
        return listing

    return _ask_once(path, _listings, (commit, folder), list_tree)


def _collect_unless_stalled(entries: Iterable[Result]) -> list[Result]:
    """huggingface_hub lists with no timeout, so it runs on a thread that can be left behind."""
    collected: list[Result] = []
    is_abandoned = threading.Event()
    wanted = itertools.takewhile(lambda _: not is_abandoned.is_set(), entries)
    collecting = threads.start(lambda: collected.extend(wanted))
    count = 0
    while concurrent.futures.wait([collecting], retrying.POLICY.stall).not_done:
        if len(collected) == count:
            is_abandoned.set()  # If it wakes, it must not spend the hub's limit on further pages.
            raise retrying.TransientError("the hub does not list it")
        count = len(collected)
    collecting.result()
    return collected


def _ask_once(path: str, answers: dict[Key, Result], key: Key, ask: Callable[[], Result]) -> Result:
    """Returns `answers[key]`. If that is not known yet, `ask` gets it from huggingface_hub."""

    def attempt() -> Result:
        try:
            with _lock_for(os.getpid(), key):  # The hub limits requests, so only one thread asks.
                return answers[key] if key in answers else answers.setdefault(key, ask())
        except retrying.TransientError:
            raise
        except Exception as error:
            problem = _explain(path, error)
        raise problem  # Out here it has no link to the library's error, which holds the token.

    return answers[key] if key in answers else retrying.send(path, attempt)


@functools.cache
def _lock_for(process_id: int, key: Hashable) -> threading.Lock:
    """A forked child gets its own, since a thread that it lacks may hold the parent's."""
    return threading.Lock()


def _explain(path: str, error: Exception) -> Exception:
    library = _import_huggingface_hub()
    errors = library.errors
    if isinstance(error, errors.OfflineModeIsEnabled):
        return StoreError(f"{path}: the hub is not asked while HF_HUB_OFFLINE is set")
    if isinstance(error, errors.HFValidationError):
        return StoreError(f"{path}: {error}")
    if not isinstance(error, errors.HfHubHTTPError):
        # Its class depends on the HTTP client, which changes with the library's version.
        return retrying.UnreachableError(f"the hub cannot be reached ({type(error).__name__})")

    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return AccessDeniedError(f"{path}: {status}, access is denied. {_ACCESS_ADVICE}")
    if isinstance(error, errors.RepositoryNotFoundError):
        return StoreError(
            f"{path}: there is no such dataset, or it is private. Check the name, or {_LOG_IN}"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return StoreError(
            f"{path}: the dataset has no such branch, tag or commit. "
            "Write a / in the name of a branch as %2F"
        )
    if status in (401, 403):
        return AccessDeniedError(f"{path}: {status}, the hub refuses the token. Please {_LOG_IN}")
    return web.find_transient_error(status, error.response.headers) or StoreError(
        f"{path}: got {status} from the hub"
    )


@functools.lru_cache(maxsize=4096)
def _download_url(commit: _Commit, name: str) -> str:
    return _import_huggingface_hub().hf_hub_url(
        commit.repository, name, repo_type="dataset", revision=commit.sha, endpoint=commit.endpoint
    )


def _build_headers() -> dict[str, str]:
    """Returns the headers for the hub, with the user's token if there is one."""
    return _import_huggingface_hub().utils.build_hf_headers()


@functools.cache
def _import_huggingface_hub() -> ModuleType:
    try:
        import huggingface_hub
        import huggingface_hub.errors
        import huggingface_hub.hf_api
    except ImportError:
        raise ImportError("An hf:// URL needs huggingface_hub: pip install 'tfext[hf]'.") from None
    return huggingface_hub
