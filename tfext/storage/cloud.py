"""The store for S3, Google Cloud Storage, Azure and web servers, through the library obstore.

obstore signs and retries the requests. This module adds what tfext needs on top: stamps, and error
messages that never show a URL's signature or password.
"""

import contextlib
import datetime
import errno
import functools
import hashlib
import os
import pathlib
import re
import time
import urllib.parse
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from tfext.storage import paths
from tfext.storage.store import Child, Stamp, Stat, Store, StoreError

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore

SCHEMES = ("s3://", "gs://", "az://", "http://", "https://")
RETRIES = 10
STALL_SECONDS = 15.0  # A request that receives nothing for so long has failed.
_MAX_BACKOFF_SECONDS = 5
_RETRY_TIMEOUT_SECONDS = 60  # After so long, a request is not sent again.
_REQUEST_TIMEOUT_SECONDS = 3600
_CUT_BODY_PAUSE_SECONDS = 0.1
_DATE_RESOLUTION_SECONDS = 1.05  # HTTP's whole second, and a little for a server's coarse clock.
_VERSION_BYTES = 7  # So that a version fits in an int64.
_VARIABLE_PREFIXES = {"s3:": b"AWS_", "gs:": b"GOOGLE_", "az:": b"AZURE_"}


class AccessDeniedError(StoreError, PermissionError):
    """HTTP 401 or 403. A bucket also gives it for an absent object, to a user who may not list."""


class Cloud(Store):
    """Buckets and web servers. In a bucket, a folder is a prefix that some object has."""

    def stat(self, path: str) -> Stat | None:
        try:
            with _connect(path) as (client, key):
                if not key or path.endswith("/"):
                    return None
                metadata = _head(client, key, path)
                if pause := _seconds_until_date_is_final(metadata):
                    time.sleep(pause)
                    metadata = _head(client, key, path)
                is_folder_marker = metadata["size"] == 0 and self.is_folder(path)
                return None if is_folder_marker else Stat(_stamp_of(metadata))
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        if paths.is_web(path):
            return False
        with _connect(path) as (client, key):
            first_page = next(iter(client.list(key, chunk_size=1)), None)
            return bool(first_page)

    def list_folder(self, folder: str) -> list[Child]:
        with _connect(folder) as (client, key):
            listing = client.list_with_delimiter(key)
        folders = {os.path.basename(prefix) for prefix in listing["common_prefixes"]}
        # Some tools mark a folder with an empty object of its name.
        keys = {metadata["path"] for metadata in listing["objects"]} - {key}
        files = set(map(os.path.basename, keys))
        return [Child(name, name in folders) for name in folders | files]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        if length == 0:
            return b""
        options: GetOptions = {} if length < 0 else {"range": (start, start + length)}
        with _connect(path) as (client, key):
            retries = 0
            while True:
                reply = client.get(key, options=options)
                metadata = reply.meta
                if stamp:
                    stamp.verify(path, _stamp_of(metadata))
                try:
                    return bytes(reply.bytes())
                except _import_obstore().exceptions.GenericError:
                    # The body was cut off. Where there is an ETag, obstore has retried already.
                    max_retries = min(RETRIES, 1) if metadata["e_tag"] else RETRIES
                    if retries == max_retries:
                        raise
                retries += 1
                time.sleep(_CUT_BODY_PAUSE_SECONDS)

    def put(self, draft: str, path: str) -> None:
        with _connect(path) as (client, key):
            client.put(key, pathlib.Path(draft))

    def remove(self, path: str) -> None:
        with _connect(path) as (client, key):
            client.delete(key)


def _head(client: "ObjectStore", key: str, path: str) -> "ObjectMeta":
    is_signed = paths.address(path) != path  # For one method, so HEAD would be refused.
    return _head_by_get(client, key) if is_signed else client.head(key)


def _seconds_until_date_is_final(metadata: "ObjectMeta") -> float:
    """Without an ETag the version is the date, which a second change within its second keeps."""
    age = time.time() - metadata["last_modified"].timestamp()
    is_recent = 0 <= age < _DATE_RESOLUTION_SECONDS
    return _DATE_RESOLUTION_SECONDS - age if is_recent and not metadata["e_tag"] else 0


def _head_by_get(client: "ObjectStore", key: str) -> "ObjectMeta":
    """Gets an object's metadata by asking for its first byte, or failing that for all of it."""
    exceptions = _import_obstore().exceptions
    try:
        return client.get(key, options={"range": (0, 1)}).meta
    except exceptions.NotSupportedError:
        pass  # The server ignores ranges.
    except exceptions.GenericError as error:
        is_empty = " 416 " in str(error)  # Range Not Satisfiable.
        if not is_empty:
            raise
    return client.get(key).meta


def _stamp_of(metadata: "ObjectMeta") -> Stamp:
    modified = metadata["last_modified"]
    if metadata["e_tag"]:
        version = metadata["e_tag"]
    elif modified.timestamp():  # obstore gives 1970 if the server states no date.
        version = str(modified)
    else:
        return Stamp(metadata["size"], 0)
    digest = hashlib.sha256(version.encode()).digest()
    return Stamp(metadata["size"], int.from_bytes(digest[:_VERSION_BYTES]))


@contextlib.contextmanager
def _connect(path: str) -> Iterator[tuple["ObjectStore", str]]:
    """Yields a client and the object's key, and turns obstore's errors into `OSError`s."""
    exceptions = _import_obstore().exceptions
    _require_own_runtime(path)
    origin, key = _split_url(path)
    problem: OSError
    try:
        yield _create_client(origin, _ClientSettings.current(origin)), key
        return
    except FileNotFoundError:
        problem = FileNotFoundError(errno.ENOENT, "404, there is no such object", path)
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        status = 403 if isinstance(error, exceptions.PermissionDeniedError) else 401
        problem = AccessDeniedError(
            f"{path}: {status}, access is denied. Check the credentials or signature"
        )
    except exceptions.NotSupportedError:
        problem = StoreError(f"{path}: the server ignores ranges. Use another, or download it")
    except (exceptions.BaseError, ValueError) as error:
        problem = StoreError(f"{path}: {_describe(error)}")
    # Raised out here, it has no link to obstore's error, whose text may hold a signature.
    raise problem from None


def _split_url(path: str) -> tuple[str, str]:
    """Returns the bucket or host, with a web address's query, and the key of the object there."""
    address = paths.address(path)
    query = ""
    if paths.is_web(path):
        address, _, query = address.partition("#")[0].partition("?")
    scheme, _, host, *names = address.split("/")
    origin = f"{scheme}//{host}/?{query}" if query else f"{scheme}//{host}"
    key = "/".join(names).rstrip("/")
    if paths.is_web(path):
        key = urllib.parse.unquote(key)
    return origin, key


def _describe(error: Exception) -> str:
    """Returns an error's cause without the URL or the reply's body, which may hold a signature."""
    text = str(error)
    status = re.search(r"status code: ([\w ]*)", text)
    if not status:
        innermost_cause = text.splitlines()[0].rpartition(" - ")[2]
        cause = re.sub(r"\w+://\S+", "it", innermost_cause)
    elif status[1].startswith("416"):  # Range Not Satisfiable.
        cause = "the file has changed: it is shorter"
    else:
        cause = f"got {status[1]}"
    retries = re.search(r", after \d+ retries", text)
    return cause + retries[0] if retries else cause


@functools.cache
def _first_process_to_connect() -> int:
    """Returns the id of the process that first called this. A forked child inherits the answer."""
    return os.getpid()


def _require_own_runtime(path: str) -> None:
    """obstore starts its threads at the first request, and a forked child would wait for them."""
    if _first_process_to_connect() != os.getpid():
        raise StoreError(
            f"{path}: this process was forked after its parent had used a URL, and the threads "
            "that send requests do not survive a fork. Start the process with the spawn method "
            "(multiprocessing.set_start_method, or multiprocessing_context= of a DataLoader)"
        )


class _ClientSettings(NamedTuple):
    """All that a client reads when it is created. When any of it changes, a new one is needed."""

    retries: int
    stall_seconds: float
    variables: tuple[tuple[bytes, bytes], ...]

    @classmethod
    def current(cls, origin: str) -> "_ClientSettings":
        prefix = _VARIABLE_PREFIXES.get(origin.partition("//")[0])
        names = [name for name in os.environb if name.startswith(prefix)] if prefix else []
        return cls(RETRIES, STALL_SECONDS, tuple((name, os.environb[name]) for name in names))


@functools.lru_cache(maxsize=1024)
def _create_client(origin: str, settings: _ClientSettings) -> "ObjectStore":
    stores = _import_obstore().store
    from_url = stores.HTTPStore.from_url if paths.is_web(origin) else stores.from_url
    return from_url(
        origin,
        client_options={
            "allow_http": not origin.startswith("https:"),  # The user sets a bucket's endpoint.
            "read_timeout": datetime.timedelta(seconds=settings.stall_seconds),
            "timeout": datetime.timedelta(seconds=_REQUEST_TIMEOUT_SECONDS),
        },
        retry_config={
            "max_retries": settings.retries,
            "retry_timeout": datetime.timedelta(seconds=_RETRY_TIMEOUT_SECONDS),
            "backoff": {"max_backoff": datetime.timedelta(seconds=_MAX_BACKOFF_SECONDS)},
        },
    )


@functools.cache
def _import_obstore() -> ModuleType:
    try:
        import obstore
        import obstore.exceptions
    except ImportError:
        raise ImportError("A URL needs the library obstore: pip install 'tfext[cloud]'.") from None
    return obstore
