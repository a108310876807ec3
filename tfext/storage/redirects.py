"""Follows redirects, and remembers where they led, so that a file's ranges go straight there.

A hub typically redirects to a signed URL on another host, and limits how often it may be asked.
That URL is used until it is refused, which is how its expiry shows. A password or token goes only
to the host that it was given for.
"""

import base64
import dataclasses
import errno
import functools
import os
import threading
import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfext.storage import curl, paths, retrying

_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_EXPIRED_STATUSES = (400, 401, 403, 404, 410)
_FAILING_MIRROR_SECONDS = 30  # While a mirror fails, the address is asked again so often.
_MAX_REDIRECTS = 20
_MAX_REMEMBERED_FILES = 2**14
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class GetRequest(NamedTuple):
    """What to ask for.

    Attributes:
      path: What to call the file in an error.
      address: Its URL, with any secrets.
      credentials: Returns headers that are for the host of `address` alone.
      headers: Those for every host.
      max_bytes: As in `curl.get`.
    """

    path: str
    address: str
    credentials: Callable[[], Mapping[str, str]]
    headers: Mapping[str, str]
    max_bytes: int


@dataclasses.dataclass
class _Destination:
    url: str | None = None  # Where an address last led, which may be the address itself.
    asked_at: float = 0
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


def get(request: GetRequest) -> curl.Reply:
    """Asks the address itself, and returns the reply at the end of its redirects."""
    return _follow(request, request.address)[0]


def get_and_remember(request: GetRequest) -> curl.Reply:
    """Like `get`, and notes for `get_remembered` where the address has led."""
    destination = _destination_of(os.getpid(), request.address)
    destination.asked_at = time.monotonic()
    reply, url = _follow(request, request.address)
    if reply.status < 300:
        destination.url = url
    return reply


def get_remembered(request: GetRequest) -> curl.Reply:
    """Like `get`, but goes straight to where the address last led, if that still works."""
    destination = _destination_of(os.getpid(), request.address)
    url = destination.url
    if url == request.address:
        return get_and_remember(request)
    if url:
        # After any failure, the address may lead to another mirror by now.
        is_due = time.monotonic() - destination.asked_at >= _FAILING_MIRROR_SECONDS
        try:
            reply = _follow(request, url)[0]
            is_failing = reply.status in retrying.TRANSIENT_STATUSES
            if reply.status not in _EXPIRED_STATUSES and not (is_failing and is_due):
                return reply
        except retrying.TransientError as error:
            if not (is_due or isinstance(error, retrying.UnreachableError)):
                raise
    with destination.lock:  # All reads of a file meet the expiry at once, and one of them asks.
        if destination.url == url:
            return get_and_remember(request)
    return _follow(request, destination.url or request.address)[0]


@functools.lru_cache(maxsize=_MAX_REMEMBERED_FILES)
def _destination_of(process_id: int, address: str) -> _Destination:
    """A forked child gets its own, since a thread that it lacks may hold the parent's lock."""
    return _Destination()


def _follow(request: GetRequest, url: str) -> tuple[curl.Reply, str]:
    """Returns the first reply that is no redirect, and the URL that gave it."""
    own_url, own_login = _split_login(request.address)
    for _ in range(_MAX_REDIRECTS + 1):
        bare_url, login = _split_login(url)
        headers = {**request.headers, **login}
        if url == request.address or _may_see_credentials(bare_url, own_url):
            headers = {**own_login, **request.credentials(), **headers}
        reply = curl.get(request.path, bare_url, headers, request.max_bytes)
        if reply.status not in _REDIRECT_STATUSES or "location" not in reply.headers:
            return reply, url
        url = _resolve(request.path, bare_url, reply.headers["location"])
    raise OSError(errno.ELOOP, "There are too many redirects", request.path)


def _resolve(path: str, base: str, location: str) -> str:
    try:
        url = location if paths.is_web(location) else urllib.parse.urljoin(base, location)
    except ValueError:
        url = ""
    if not paths.is_web(url):
        raise OSError(errno.EINVAL, "It redirects to something that is no http(s) URL", path)
    return url


def _split_login(url: str) -> tuple[str, dict[str, str]]:
    """Takes `user:password@` out of a URL, and returns it as a header."""
    if "@" not in url:
        return url, {}
    origin, target = curl.split_url(url)
    scheme, _, authority = origin.partition("://")
    login, _, host = authority.rpartition("@")
    if not login:
        return url, {}
    user, _, password = login.partition(":")
    encoded = base64.b64encode(urllib.parse.unquote_to_bytes(os.fsencode(f"{user}:{password}")))
    return f"{scheme}://{host}{target}", {"authorization": f"Basic {encoded.decode()}"}


def _may_see_credentials(url: str, own_url: str) -> bool:
    """That takes the same host and port, and a scheme that is no less safe."""
    (scheme, host), (own_scheme, own_host) = _scheme_and_host(url), _scheme_and_host(own_url)
    return host == own_host and scheme in (own_scheme, "https")


def _scheme_and_host(url: str) -> tuple[str, str]:
    scheme, _, host = curl.split_url(url)[0].lower().partition("://")
    return scheme, host.removesuffix(_DEFAULT_PORTS[scheme])
