"""Sends one HTTP GET through libcurl, over a connection that is kept open for the next.

libcurl sends a URL as it is given, and does its work without the GIL. Clients that are written in
Python take two to four times the CPU time for each request.
"""

import collections
import dataclasses
import errno
import functools
import math
import os
import string
import threading
import urllib.parse
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from tfext.storage import connections, paths, retrying
from tfext.storage.store import StoreError

if TYPE_CHECKING:
    from pycurl import Curl

_BUFFER_BYTES = 2**18  # The most that one system call receives.
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PLAIN_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")


class Reply(NamedTuple):
    """A server's answer.

    Attributes:
      status: Such as 200.
      headers: With their names in lowercase.
      body: As it was sent, and so perhaps compressed. It is None if it was too long.
    """

    status: int
    headers: Mapping[str, str]
    body: bytes | None


def get(path: str, url: str, headers: Mapping[str, str], max_bytes: int = 0) -> Reply:
    """Sends a request once, and follows no redirect. Call it only within `retrying.send`.

    Args:
      path: What to call the file in an error.
      url: Where to send the request. It has no user name or password.
      headers: Further headers to send.
      max_bytes: A longer body is not downloaded. With 0 there is no limit.

    Raises:
      retrying.TransientError: No complete reply came.
      OSError: The URL or the server's certificate is not valid.
    """
    pycurl = _import_pycurl()
    origin, target = split_url(url)
    pool = _pool(os.getpid())
    connection = pool.take(origin)
    handle = connection.handle
    try:
        if connection.url != url:
            handle.setopt(pycurl.URL, os.fsencode(_escape(origin, keep_letters=True) + target))
            if not connection.is_plainly_proxied:  # Or libcurl would change the case of escapes.
                handle.setopt(pycurl.REQUEST_TARGET, target)
            connection.url = url
        handle.setopt(pycurl.HTTPHEADER, [f"{name}: {value}" for name, value in headers.items()])
        handle.setopt(pycurl.MAXFILESIZE_LARGE, max_bytes)
        is_whole = _perform(path, handle)
        reply = connection.take_reply(handle.getinfo(pycurl.RESPONSE_CODE), is_whole)
    except BaseException:
        pool.discard(connection)  # The next one will see a proxy or certificate that was set since.
        raise
    pool.put_back(origin, connection)
    return reply


def _perform(path: str, handle: "Curl") -> bool:
    """Sends a handle's request. Returns False if the body was too long to be downloaded."""
    pycurl = _import_pycurl()
    try:
        handle.perform()
        return True
    except pycurl.error as error:
        code = error.args[0]  # Its text is left out, as it may hold a proxy's password.
    if code != pycurl.E_FILESIZE_EXCEEDED:
        raise _explain_failure(path, code, handle)
    return False


@functools.lru_cache(maxsize=4096)
def split_url(url: str) -> tuple[str, str]:
    """Returns a URL's scheme and host, and the path and query to ask that host for."""
    url = url.partition("#")[0]
    origin = paths.origin(url.partition("?")[0])
    target = _escape(url.removeprefix(origin))
    return origin, target if target.startswith("/") else f"/{target}"


def _escape(text: str, keep_letters: bool = False) -> str:
    """Escapes only what a request cannot hold: spaces, control characters and all but ASCII."""
    if (keep_letters or text.isascii()) and text.isprintable() and " " not in text:
        return text
    return urllib.parse.quote(os.fsencode(text), safe=string.punctuation)


def _parse_headers(text: str) -> dict[str, str]:
    # Any headers before the last status line were a proxy's, or of an interim reply.
    lines = text.rpartition("\nHTTP/")[2].split("\n")[1:]
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return headers


def _explain_failure(path: str, code: int, handle: "Curl") -> Exception:
    pycurl = _import_pycurl()
    if code == pycurl.E_URL_MALFORMAT:
        return OSError(errno.EINVAL, "The URL is malformed", path)
    if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
        return StoreError(
            f"{path}: the certificate of the server cannot be verified. If an authority of your "
            "own has signed it, set SSL_CERT_FILE to the certificate of that authority"
        )
    proxy_status = handle.getinfo(pycurl.HTTP_CONNECTCODE)
    if proxy_status >= 400 and proxy_status not in retrying.TRANSIENT_STATUSES:
        return StoreError(f"{path}: got {proxy_status} from the proxy. Check HTTPS_PROXY")
    reason = pycurl.easy_strerror(code)
    has_sent_request = handle.getinfo(pycurl.REQUEST_SIZE) > 0
    if has_sent_request and proxy_status < 400:
        return retrying.TransientError(reason)
    return retrying.UnreachableError(reason)


@dataclasses.dataclass
class _Connection:
    """A handle of libcurl's, which keeps one connection open.

    Attributes:
      is_plainly_proxied: Whether a proxy is set for its plain HTTP, and so gets whole URLs.
      url: What it was last pointed at.
      header_lines, pieces: libcurl appends a reply's headers and the pieces of its body to these.
    """

    handle: "Curl"
    is_plainly_proxied: bool
    url: str = dataclasses.field(default="", repr=False)
    header_lines: list[bytes] = dataclasses.field(default_factory=list, repr=False)
    pieces: list[bytes] = dataclasses.field(default_factory=list, repr=False)

    def take_reply(self, status: int, is_whole: bool) -> Reply:
        """Returns what has arrived, and makes room for the next reply."""
        headers = _parse_headers(b"".join(self.header_lines).decode(errors="surrogateescape"))
        body = b"".join(self.pieces) if is_whole else None
        self.header_lines.clear()
        self.pieces.clear()
        return Reply(status, headers, body)


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _create_connection(origin: str) -> _Connection:
    pycurl = _import_pycurl()
    stall_seconds = math.ceil(retrying.POLICY.stall)
    ca_file, ca_folder = _first_variable(*_CA_FILE_VARIABLES), _first_variable("SSL_CERT_DIR")
    plain_proxy = _first_variable(*_PLAIN_PROXY_VARIABLES) if origin.startswith("http:") else None
    connection = _Connection(pycurl.Curl(), is_plainly_proxied=plain_proxy is not None)
    options = {
        pycurl.BUFFERSIZE: _BUFFER_BYTES,
        pycurl.CAINFO: ca_file and os.fsencode(ca_file),
        pycurl.CAPATH: ca_folder and os.fsencode(ca_folder),
        pycurl.CONNECTTIMEOUT: stall_seconds,
        pycurl.HEADERFUNCTION: connection.header_lines.append,
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.LOW_SPEED_LIMIT: 1,  # Bytes a second.
        pycurl.LOW_SPEED_TIME: stall_seconds,
        pycurl.MAXCONNECTS: 1,
        pycurl.NOSIGNAL: True,
        pycurl.PATH_AS_IS: True,
        pycurl.PROXY: plain_proxy,  # libcurl itself reads NO_PROXY and HTTPS_PROXY.
        pycurl.USERAGENT: "tfext",
        pycurl.WRITEFUNCTION: connection.pieces.append,
    }
    for option, value in options.items():
        if value is not None:
            connection.handle.setopt(option, value)
    return connection


class _Pool:
    """The connections to all hosts. To stay within the budget, it closes idle ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._size = 0
        # By origin. The one that was used longest ago comes first.
        self._idle = collections.OrderedDict[str, list[_Connection]]()

    def take(self, origin: str) -> _Connection:
        """Returns a connection, which the caller must put back or discard."""
        with self._lock:
            if origin in self._idle:
                return self._pop_idle(origin)
            while self._idle and self._size >= connections.limit():
                self._pop_idle(next(iter(self._idle))).handle.close()
                self._size -= 1
            connection = _create_connection(origin)
            self._size += 1
            return connection

    def put_back(self, origin: str, connection: _Connection) -> None:
        with self._lock:
            self._idle.setdefault(origin, []).append(connection)
            self._idle.move_to_end(origin)

    def discard(self, connection: _Connection) -> None:
        connection.handle.close()
        with self._lock:
            self._size -= 1

    def _pop_idle(self, origin: str) -> _Connection:
        connection = self._idle[origin].pop()
        if not self._idle[origin]:
            del self._idle[origin]
        return connection


@functools.cache
def _pool(process_id: int) -> _Pool:
    """A forked child gets its own, and leaves its parent's connections alone."""
    return _Pool()


@functools.cache
def _import_pycurl() -> ModuleType:
    try:
        import pycurl
    except ImportError as error:
        raise ImportError(
            f"A URL needs pycurl and TensorFlow 2.22: pip install 'tfext[cloud]'. ({error})"
        ) from None
    return pycurl
