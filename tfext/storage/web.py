"""The store for http:// and https://: it turns a server's replies into bytes, stamps and errors.

Every request is a GET, since some servers refuse HEAD and a signature is valid for one method. A
file's size is found by asking for its first byte. A file that comes compressed, or with no stated
size, has no ranges to ask for, and is downloaded whole.

No message shows a URL's query or password, where it redirects to, or a reply's body.
"""

import email.utils
import errno
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

import pyarrow as pa

from tfext.storage import paths, redirects, retrying, threads
from tfext.storage.curl import Reply
from tfext.storage.store import AccessDeniedError, Child, Stamp, Stat, Store, StoreError

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_RATE_LIMIT_RESET = re.compile(r"\br=0\s*;\s*t=(\d+)")
_GONE = {404: "there is no such object", 410: "it is gone", 451: "it is withheld for legal reasons"}
_CODEC_BY_ENCODING = {
    "br": "brotli",
    "deflate": "gzip",  # Arrow's decoder takes zlib too.
    "gzip": "gzip",
    "x-gzip": "gzip",
    "zstd": "zstd",
}
# Some servers call such a file's own compression its Content-Encoding. It is read as it is stored.
_COMPRESSED_EXTENSIONS = (".gz", ".tgz", ".zst")
_PIECE_BYTES = 2**20
_MIN_BODY_LIMIT = 2**16  # Refusing a body closes the connection, so a short one is taken.
_MAX_BYTES_WITHOUT_RANGES = 2**30  # A file whose parts cannot be asked for is held in memory.
_DATE_RESOLUTION_SECONDS = 1.05  # HTTP's whole second, and a little for a server's coarse clock.


class Web(Store):
    """Web servers. They have no folders, and cannot be written to."""

    def stat(self, path: str) -> Stat | None:
        if path.endswith("/") or path == paths.origin(path):
            return None
        try:
            return Stat(File(path, paths.address(path)).find_stamp())
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        return False

    def list_folder(self, folder: str) -> list[Child]:
        raise StoreError(f"{folder}: a web server lists no folder")

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        return File(path, paths.address(path)).read(start, length, stamp)

    def put(self, draft: str, path: str) -> NoReturn:
        raise StoreError(f"{path}: nothing can be written to a web server")

    def remove(self, path: str) -> NoReturn:
        raise StoreError(f"{path}: nothing can be removed from a web server")


class File(NamedTuple):
    """One file on a web server.

    Attributes:
      path: What to call it in an error.
      address: Its URL, with any secrets.
      credentials: Returns headers that are for the host of `address` alone.
      access_advice: What to tell a user who is denied access.
    """

    path: str
    address: str
    credentials: Callable[[], Mapping[str, str]] = dict
    access_advice: str = "Check the credentials or signature"

    def __repr__(self) -> str:
        return f"File({self.path!r})"  # It leaves out the secrets.

    def find_stamp(self) -> Stamp:
        """Asks the server for the file's size and version."""
        reply = self._get(redirects.get_and_remember, 0, 1)
        if pause := _seconds_until_date_is_final(reply):
            threads.pause(pause)
            reply = self._get(redirects.get_and_remember, 0, 1)
        if reply.status != 206 or self._codec(reply):
            _keep_download.cache_clear()  # With no version, a stamp may be an earlier content's.
        size = self._stated_size(reply)
        if size is None:
            return self.download(_MAX_BYTES_WITHOUT_RANGES)[1]
        return _stamp_of(reply, size)

    def read(self, start: int, length: int, stamp: Stamp | None) -> bytes:
        """Does what `Store.read` does."""
        if length == 0:
            return b""
        if length > 0:
            return self._read_range(start, length, stamp)
        content, current = self.download()
        if stamp:
            stamp.verify(self.path, current)
        return content

    def download(self, max_bytes: int = 0) -> tuple[bytes, Stamp]:
        """Returns the whole file, without the compression that it came in, and its stamp.

        A body of over `max_bytes` is an error. With 0 there is no such limit.
        """
        reply = self._get(redirects.get, max_bytes=max_bytes)
        content = reply.body
        if content is not None and (codec := self._codec(reply)):
            content = self._decompress(content, codec)
        if content is None:
            problem = (
                f"It is over {_MAX_BYTES_WITHOUT_RANGES:,} bytes, and its server ignores ranges or "
                "compresses it. Download it"
            )
            raise OSError(errno.EINVAL, problem, self.path)
        return content, _stamp_of(reply, len(content))

    def _decompress(self, body: bytes, codec: str) -> bytes | None:
        """Returns None if the result would be too large."""
        content = bytearray()
        try:
            stream = pa.input_stream(pa.py_buffer(body), codec)
            while piece := stream.read(_PIECE_BYTES):
                content += piece
                if len(content) > _MAX_BYTES_WITHOUT_RANGES:
                    return None
        except (OSError, pa.ArrowException):
            raise OSError(errno.EINVAL, f"Its {codec} encoding is damaged", self.path) from None
        return bytes(content)

    def _read_range(self, start: int, length: int, stamp: Stamp | None) -> bytes:
        """Asks for a range. Servers answer in five ways:

        With that range, which is the usual one. With a shorter range, so the rest is asked for.
        With 416, if the file is shorter. With a compressed or unsized body, so the file is
        downloaded whole. Or with the whole file, which serves only for a range at its start.
        """
        # Without a stamp the file is being opened, and its address may lead elsewhere by now.
        reply = self._get(redirects.get_remembered if stamp else redirects.get, start, length)
        if reply.status == 416:  # Range Not Satisfiable.
            return self._read_past_the_end(start, length, stamp)
        size = self._stated_size(reply)
        if size is None:
            return _download_once(self, stamp)[start : start + length]
        if stamp:
            stamp.verify(self.path, _stamp_of(reply, size))
        if reply.status != 206 and start == 0 and size <= _MAX_BYTES_WITHOUT_RANGES:
            # The start of a table or of annotations is read to recognise them.
            return (reply.body or _download_once(self, stamp))[:length]

        content_range = _CONTENT_RANGE.match(reply.headers.get("content-range", ""))
        if not content_range or int(content_range[1]) != start or not reply.body:
            raise StoreError(f"{self.path}: the server ignores ranges. Use another, or download it")
        content = reply.body[:length]
        if len(content) < min(length, size - start):  # Some servers limit the length of a range.
            content += self._read_range(start + len(content), length - len(content), stamp)
        return content

    def _read_past_the_end(self, start: int, length: int, stamp: Stamp | None) -> bytes:
        """The file has shrunk, or else the server has counted its compressed bytes."""
        first_byte = self._get(redirects.get_remembered, 0, 1)
        if self._codec(first_byte):
            return _download_once(self, stamp)[start : start + length]
        raise StoreError(f"{self.path}: the file has changed: it is shorter")

    def _get(
        self,
        get: Callable[[redirects.GetRequest], Reply],
        start: int = 0,
        length: int = -1,
        max_bytes: int = 0,
    ) -> Reply:
        """Returns a reply with content, or for a range perhaps 416. Any other is an error."""
        headers = {"accept-encoding": "identity"}
        if length > 0:
            headers["range"] = f"bytes={start}-{start + length - 1}"
            max_bytes = max(length, _MIN_BODY_LIMIT)
        request = redirects.GetRequest(
            self.path, self.address, self.credentials, headers, max_bytes
        )
        reply = retrying.send(self.path, functools.partial(_attempt, get, request))
        status = reply.status
        if status in (200, 203) or (length > 0 and status in (206, 416)):
            return reply
        if status in _GONE:
            raise FileNotFoundError(errno.ENOENT, f"{status}, {_GONE[status]}", self.path)
        if status in (401, 403):
            raise AccessDeniedError(
                f"{self.path}: {status}, access is denied. {self.access_advice}"
            )
        raise StoreError(f"{self.path}: got {status}")

    def _stated_size(self, reply: Reply) -> int | None:
        """Returns the size of the whole file, or None if only downloading it can tell."""
        if self._codec(reply) or reply.status == 416:
            return None
        if reply.status == 206:
            content_range = _CONTENT_RANGE.match(reply.headers.get("content-range", ""))
            return int(content_range[2]) if content_range else None
        content_length = reply.headers.get("content-length", "")
        return int(content_length) if content_length.isdecimal() else None

    def _codec(self, reply: Reply) -> str | None:
        """Returns Arrow's name for the compression that the server has added, if there is one."""
        codec = _CODEC_BY_ENCODING.get(reply.headers.get("content-encoding", "").lower())
        return None if codec and self.path.lower().endswith(_COMPRESSED_EXTENSIONS) else codec


def _attempt(get: Callable[[redirects.GetRequest], Reply], request: redirects.GetRequest) -> Reply:
    reply = get(request)
    if error := find_transient_error(reply.status, reply.headers):
        raise error
    return reply


def find_transient_error(status: int, headers: Mapping[str, str]) -> retrying.TransientError | None:
    """Returns the error for a reply that says to try again, or None for any other reply."""
    if status not in retrying.TRANSIENT_STATUSES:
        return None
    retry_after = headers.get("retry-after")
    # The Hugging Face hub instead states when its limit starts anew, as in "api";r=0;t=55.
    if not retry_after and (reset := _RATE_LIMIT_RESET.search(headers.get("ratelimit", ""))):
        retry_after = reset[1]
    return retrying.TransientError(f"got {status}", retry_after)


def _download_once(file: File, stamp: Stamp | None) -> bytes:
    """Keeps a file that has no ranges in memory, as further parts of it are likely to be read."""
    with _download_lock(os.getpid()):  # Otherwise each read in flight would fetch its own copy.
        return _keep_download(file, stamp)


@functools.cache
def _download_lock(process_id: int) -> threading.Lock:
    """A forked child gets its own, since a thread that it lacks may hold the parent's."""
    return threading.Lock()


@functools.lru_cache(maxsize=2)
def _keep_download(file: File, stamp: Stamp | None) -> bytes:
    content, current = file.download(_MAX_BYTES_WITHOUT_RANGES)
    if stamp:
        stamp.verify(file.path, current)
    return content


def _stamp_of(reply: Reply, size: int) -> Stamp:
    if etag := reply.headers.get("etag"):
        return Stamp.from_tag(size, etag)
    modified = _modification_time(reply)
    return Stamp.from_tag(size, str(modified) if modified else None)


def _modification_time(reply: Reply) -> float:
    """Returns 0 if the server states none."""
    try:
        return email.utils.parsedate_to_datetime(reply.headers.get("last-modified", "")).timestamp()
    except ValueError:
        return 0


def _seconds_until_date_is_final(reply: Reply) -> float:
    """Without an ETag the version is the date, which a second change within its second keeps."""
    if reply.headers.get("etag"):
        return 0
    age = time.time() - _modification_time(reply)
    return _DATE_RESOLUTION_SECONDS - age if 0 <= age < _DATE_RESOLUTION_SECONDS else 0
