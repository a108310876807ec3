"""S3, Google Cloud Storage, Azure and the web, through obstore."""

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
from typing import Any

from tfext.storage import paths
from tfext.storage.store import Child, Stamp, Stat, Store, StoreError

SCHEMES = ("s3://", "gs://", "az://", "http://", "https://")
RETRIES = 10
STALL_SECONDS = 15.0
_LONGEST_PAUSE_SECONDS = 5
_PATIENCE_SECONDS = 60  # After so long, a request is not sent again.
_REQUEST_SECONDS = 3600


class Refused(StoreError, PermissionError):
    """A store also says so of what is absent, to whoever may not list it."""


class Cloud(Store):
    def stat(self, path: str) -> Stat | None:
        with contextlib.suppress(FileNotFoundError), _asking(path) as (client, key):
            if not key or path.endswith("/"):
                return None
            # A URL is signed for one method, so HEAD would be refused.
            meta = _first_byte(client, key) if paths.address(path) != path else client.head(key)
            return Stat(_stamp(meta)) if meta["size"] or not self.is_folder(path) else None
        return None

    def is_folder(self, path: str) -> bool:
        if paths.is_web(path):
            return False
        with _asking(path) as (client, key):
            return bool(next(iter(client.list(key, chunk_size=1)), None))

    def entries(self, folder: str) -> list[Child]:
        with _asking(folder) as (client, key):
            found = client.list_with_delimiter(key)
        folders = {os.path.basename(prefix) for prefix in found["common_prefixes"]}
        # Some tools mark a folder with an empty object of its name.
        files = {os.path.basename(each["path"]) for each in found["objects"] if each["path"] != key}
        return [Child(name, name in folders) for name in folders | files]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        options = {} if length < 0 else {"range": (start, start + length)}
        with _asking(path) as (client, key):
            # obstore resumes a body that is cut off only where the server gives an ETag.
            for tries_left in reversed(range(RETRIES + 1) if length else ()):
                reply = client.get(key, options=options)
                if stamp:
                    stamp.verify(path, _stamp(meta := reply.meta))
                else:
                    meta = reply.meta
                try:
                    return bytes(reply.bytes())
                except _library().exceptions.GenericError:
                    if not tries_left or (meta["e_tag"] and tries_left < RETRIES):
                        raise
                    time.sleep(0.1)
        return b""

    def put(self, draft: str, path: str) -> None:
        with _asking(path) as (client, key):
            client.put(key, pathlib.Path(draft))

    def remove(self, path: str) -> None:
        with _asking(path) as (client, key):
            client.delete(key)


def _first_byte(client: Any, key: str) -> Any:
    errors = _library().exceptions
    try:
        return client.get(key, options={"range": (0, 1)}).meta
    except (errors.NotSupportedError, errors.GenericError) as error:
        if isinstance(error, errors.GenericError) and " 416 " not in str(error):  # Or it is empty.
            raise
        return client.get(key).meta


def _stamp(meta: Any) -> Stamp:
    version = meta["e_tag"] or (meta["last_modified"].timestamp() and str(meta["last_modified"]))
    digest = hashlib.sha256(str(version).encode()).digest()
    return Stamp(meta["size"], int.from_bytes(digest[:7]) if version else 0)


@contextlib.contextmanager
def _asking(path: str) -> Iterator[tuple[Any, str]]:
    """The client and the object's key. A failure gets words of ours, which hold no secret."""
    errors, query = _library().exceptions, ""
    address = paths.address(path)
    if paths.is_web(path):
        address, _, query = address.partition("#")[0].partition("?")
    scheme, _, host, *names = address.split("/")
    key = "/".join(names).rstrip("/")
    try:
        client = _client(f"{scheme}//{host}" + f"/?{query}" * bool(query), _settings(scheme))
        yield client, urllib.parse.unquote(key) if paths.is_web(path) else key
        return
    except FileNotFoundError:
        problem: OSError = FileNotFoundError(errno.ENOENT, "404, there is no such object", path)
    except (errors.PermissionDeniedError, errors.UnauthenticatedError) as error:
        code = 403 if isinstance(error, errors.PermissionDeniedError) else 401
        problem = Refused(f"{path}: {code}, access is denied. Check the credentials or signature")
    except errors.NotSupportedError:
        problem = StoreError(f"{path}: the server ignores ranges. Use another, or download it")
    except (errors.BaseError, ValueError) as error:
        problem = StoreError(f"{path}: {_cause(error)}")
    raise problem from None


def _cause(error: Exception) -> str:
    """Without the request's URL or the reply's body, either of which may hold a signature."""
    text = str(error)
    retries = "".join(re.findall(r", after \d+ retries", text)[:1])
    if status := re.search(r"status code: (416)?([\w ]*)", text):
        cause = "the file has changed: it is shorter" if status[1] else f"got {status[2]}"
    else:
        cause = re.sub(r"\w+://\S+", "it", text.splitlines()[0].rpartition(" - ")[2])
    return cause + retries


def _settings(scheme: str) -> tuple[Any, ...]:
    """What a client depends on. It reads the variables when it is made, and survives no fork."""
    prefix = {"s3:": b"AWS_", "gs:": b"GOOGLE_", "az:": b"AZURE_"}.get(scheme)
    variables = [(k, os.environb[k]) for k in os.environb if k.startswith(prefix)] if prefix else []
    return os.getpid(), RETRIES, STALL_SECONDS, *variables


@functools.lru_cache(maxsize=1024)
def _client(origin: str, settings: tuple[Any, ...]) -> Any:
    def seconds(count: float) -> datetime.timedelta:
        return datetime.timedelta(seconds=count)

    stores = _library().store
    make = stores.HTTPStore.from_url if paths.is_web(origin) else stores.from_url
    return make(
        origin,
        client_options={
            "allow_http": not origin.startswith("https:"),  # A bucket's endpoint is the user's.
            "read_timeout": seconds(STALL_SECONDS),
            "timeout": seconds(_REQUEST_SECONDS),
        },
        retry_config={
            "max_retries": RETRIES,
            "retry_timeout": seconds(_PATIENCE_SECONDS),
            "backoff": {"max_backoff": seconds(_LONGEST_PAUSE_SECONDS)},
        },
    )


@functools.cache
def _library() -> Any:
    try:
        import obstore
        import obstore.exceptions
    except ImportError:
        raise ImportError("A URL needs the library obstore: pip install 'tfext[cloud]'.") from None
    return obstore
