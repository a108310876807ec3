"""Keeps the credentials that one of obstore's adapters gives, and renews them before they end."""

import contextlib
import datetime
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar, cast

from tfext.storage.buckets.failures import RequestError

Credential = TypeVar("Credential", bound=Mapping[str, object])

_MIN_INTERVAL = datetime.timedelta(seconds=1)
# The metadata services hand out the same token until about four minutes before it expires.
_RENEWAL_MARGIN = datetime.timedelta(minutes=3)
_NEVER = datetime.datetime(9000, 1, 1, tzinfo=datetime.UTC)


class Credentials(Generic[Credential]):
    """A credential provider for obstore, which tfext's direct requests share.

    Calling it returns the current credential. If that has expired and cannot be renewed, it raises
    a transient `RequestError`, since a token service has bad minutes as a store does.

    Args:
      fetch: Returns a credential in obstore's form. It is first called here, and may raise.
    """

    # obstore calls again so long before `expires_at`, which has the margin taken off already.
    refresh_threshold = datetime.timedelta(0)

    def __init__(self, fetch: Callable[[], Credential]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._problem = ""
        self._due = _now()
        self._renew()

    def __call__(self) -> Credential:
        with self._lock:
            if _now() >= self._due:
                try:
                    self._renew()
                    self._problem = ""
                except Exception as error:  # Each library has errors of its own.
                    self._problem = f"the credentials could not be renewed: {error}"
                    self._due = _now() + _MIN_INTERVAL
            if self._problem and _now() >= self._expiry:
                raise RequestError(self._problem, is_transient=True)
            return cast(Credential, {**self._credential, "expires_at": self._due})

    def _renew(self) -> None:
        """Gets a new credential, and sets when to ask for the next."""
        self._credential = self._fetch()
        expiry = self._credential["expires_at"]
        self._expiry = expiry if isinstance(expiry, datetime.datetime) else _NEVER
        lifetime = self._expiry - _now()
        self._due = _now() + max(lifetime - _RENEWAL_MARGIN, lifetime / 2, _MIN_INTERVAL)


@contextlib.contextmanager
def without_warnings(logger_name: str) -> Iterator[None]:
    """Keeps a library from warning of each place that has no credentials, which is no fault."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(level or logging.ERROR)  # A level that the user has set holds.
    try:
        yield
    finally:
        logger.setLevel(level)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
