"""Sends one HTTP GET through libcurl, over a connection that is kept open for the next.

libcurl sends a URL as it is given, and does its work without the GIL. Clients that are written in
Python take two to four times the CPU time for each request.
"""

import collections
import contextlib
import errno
import functools
import math
import os
import string
import threading
import urllib.parse
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from tfext.storage import connections, paths, retrying
from tfext.storage.store import StoreError

if TYPE_CHECKING:
    from pycurl import Curl

_BUFFER_BYTES = 2**18  # Each piece of a body takes the GIL, so the pieces are large.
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
    header_lines: list[bytes] = []
    pieces: list[bytes] = []
    with _pool(os.getpid()).borrow(origin) as (handle, is_plainly_proxied):
        handle.setopt(pycurl.URL, os.fsencode(_escape(origin, keep_letters=True) + target))
        if not is_plainly_proxied:  # Otherwise libcurl would change the case of escapes.
            handle.setopt(pycurl.REQUEST_TARGET, target)
        handle.setopt(pycurl.HTTPHEADER, [f"{name}: {value}" for name, value in headers.items()])
        handle.setopt(pycurl.MAXFILESIZE_LARGE, max_bytes)
        handle.setopt(pycurl.HEADERFUNCTION, header_lines.append)
        handle.setopt(pycurl.WRITEFUNCTION, pieces.append)
        try:
            handle.perform()
            code = pycurl.E_OK
        except pycurl.error as error:
            code = error.args[0]  # Its text is left out, as it may hold a proxy's password.
        body = None if code else b"".join(pieces)
        pieces.clear()  # The handle keeps the list.
        if code not in (pycurl.E_OK, pycurl.E_FILESIZE_EXCEEDED):
            raise _explain_failure(path, code, handle)
        return Reply(handle.getinfo(pycurl.RESPONSE_CODE), _parse_headers(header_lines), body)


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


def _parse_headers(lines: list[bytes]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in b"".join(lines).decode(errors="surrogateescape").split("\n"):
        if line.startswith("HTTP/"):
            headers.clear()  # Those so far were a proxy's, or of an interim reply.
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


class _Settings(NamedTuple):
    """All that a handle is created from. When any of it changes, a new one is needed."""

    origin: str
    stall_seconds: int
    ca_file: str | None = None
    ca_folder: str | None = None
    plain_proxy: str | None = None

    @classmethod
    def current(cls, origin: str) -> "_Settings":
        stall_seconds = math.ceil(retrying.POLICY.stall)
        if origin.startswith("http:"):
            return cls(origin, stall_seconds, plain_proxy=_first_variable(*_PLAIN_PROXY_VARIABLES))
        ca_file, ca_folder = _first_variable(*_CA_FILE_VARIABLES), _first_variable("SSL_CERT_DIR")
        return cls(origin, stall_seconds, ca_file, ca_folder)


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _create_handle(settings: _Settings) -> "Curl":
    pycurl = _import_pycurl()
    handle = pycurl.Curl()
    options = {
        pycurl.BUFFERSIZE: _BUFFER_BYTES,
        pycurl.CAINFO: settings.ca_file and os.fsencode(settings.ca_file),
        pycurl.CAPATH: settings.ca_folder and os.fsencode(settings.ca_folder),
        pycurl.CONNECTTIMEOUT: settings.stall_seconds,
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.LOW_SPEED_LIMIT: 1,  # Bytes a second.
        pycurl.LOW_SPEED_TIME: settings.stall_seconds,
        pycurl.MAXCONNECTS: 1,
        pycurl.NOSIGNAL: True,
        pycurl.PATH_AS_IS: True,
        pycurl.PROXY: settings.plain_proxy,  # libcurl itself reads NO_PROXY and HTTPS_PROXY.
        pycurl.USERAGENT: "tfext",
    }
    for option, value in options.items():
        if value is not None:
            handle.setopt(option, value)
    return handle


class _Pool:
    """libcurl's handles, each with one connection to one host. They stay within the budget."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._size = 0
        # The host that was used longest ago comes first.
        self._idle = collections.OrderedDict[_Settings, list["Curl"]]()

    @contextlib.contextmanager
    def borrow(self, origin: str) -> Iterator[tuple["Curl", bool]]:
        """Yields a handle for the host, and whether it talks plain HTTP to a proxy."""
        settings = _Settings.current(origin)
        with self._lock:
            handle = self._pop_idle(settings) if settings in self._idle else self._add(settings)
        try:
            yield handle, settings.plain_proxy is not None
        finally:
            with self._lock:
                self._idle.setdefault(settings, []).append(handle)
                self._idle.move_to_end(settings)

    def _add(self, settings: _Settings) -> "Curl":
        while self._idle and self._size >= connections.limit():
            self._pop_idle(next(iter(self._idle))).close()
            self._size -= 1
        handle = _create_handle(settings)
        self._size += 1
        return handle

    def _pop_idle(self, settings: _Settings) -> "Curl":
        handle = self._idle[settings].pop()
        if not self._idle[settings]:
            del self._idle[settings]
        return handle


@functools.cache
def _pool(process_id: int) -> _Pool:
    """A forked child gets its own, and leaves its parent's connections alone."""
    return _Pool()


@functools.cache
def _import_pycurl() -> ModuleType:
    try:
        import pycurl
    except ImportError:
        raise ImportError("A URL needs the library pycurl: pip install 'tfext[cloud]'.") from None
    return pycurl
