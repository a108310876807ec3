"""Sends a request again after a failure that may pass, such as throttling or a lost connection.

Every remote store sends each of its requests through `send`, with its own client's retries switched
off, so that one policy holds for all of them:

    def attempt() -> bytes:
        reply = client.get(key)
        if reply.status in retrying.TRANSIENT_STATUSES:
            raise retrying.TransientError(f"got {reply.status}")
        return reply.body

    content = retrying.send(path, attempt)

`send` is also where a request waits for a free connection, and where Ctrl-C ends it.
"""

import contextlib
import contextvars
import email.utils
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tfext.storage import connections, interrupts, paths, threads
from tfext.storage.store import StoreError

Result = TypeVar("Result")

TRANSIENT_STATUSES = frozenset({408, 429, *range(500, 600)} - {501, 505})
# For this fraction of `patience` after giving up on a host, nothing is retried.
_FAIL_FAST_FRACTION = 0.2
_WARNING_INTERVAL_SECONDS = 30


class Policy(NamedTuple):
    """How long to keep trying, in seconds. Tests replace `POLICY` with a shorter one.

    Attributes:
      patience: A request is given up once it has been failing for so long.
      first_contact: The same, for a host that has never answered, and so may not exist.
      stall: A request that receives nothing for so long has failed. Each client applies this.
      first_pause: The longest pause after the first failure. It doubles with each further one.
      max_pause: Where the doubling ends.
    """

    patience: float = 300
    first_contact: float = 2
    stall: float = 15
    first_pause: float = 0.1
    max_pause: float = 10


POLICY = Policy()
_jitter = random.SystemRandom()  # It neither uses nor changes the program's seeded generator.
_hosts_that_answered: set[str] = set()
_given_up_at: dict[str, float] = {}  # For each host that has served no request since then.
_warned_at = -math.inf
_EXPECTS_NEW_HOSTS = contextvars.ContextVar("expects_new_hosts", default=False)


class TransientError(Exception):
    """A failure that may pass.

    Args:
      reason: What happened, such as "got 503". It is shown, so it must hold no secret.
      retry_after: The reply's `Retry-After` header, if it has one: seconds, or a date.
    """

    def __init__(self, reason: str, retry_after: str | None = None) -> None:
        super().__init__(reason)
        self.min_pause = _seconds_to_wait(retry_after) if retry_after else 0.0


class UnreachableError(TransientError):
    """No connection could be made: the host's name is unknown, or nothing there accepts one."""


def send(path: str, attempt: Callable[[], Result]) -> Result:
    """Calls `attempt` until it raises no `TransientError`, with growing pauses in between.

    Args:
      path: The URL that the request is for.
      attempt: Sends the request once. It may run on another thread, and must not call `send`.

    Raises:
      StoreError: The failures have outlasted `POLICY`. Any other error of `attempt` passes through.
    """
    return threads.call_interruptibly(_send_until_answered, path, attempt)


@contextlib.contextmanager
def expecting_new_hosts() -> Iterator[None]:
    """Within it, a new host gets full patience, once any other has answered.

    A table of URLs meets new hosts all through a run, which a short outage must not end.
    """
    token = _EXPECTS_NEW_HOSTS.set(True)
    try:
        yield
    finally:
        _EXPECTS_NEW_HOSTS.reset(token)


def _send_until_answered(path: str, attempt: Callable[[], Result]) -> Result:
    host = paths.origin(path)
    started_at = time.monotonic()
    first_failed_at = None
    longest_pause = POLICY.first_pause
    tries = 0
    with interrupts.OpenRequest():
        while True:
            tries += 1
            try:
                return _try_once(host, attempt)
            except TransientError as error:
                reason, min_pause = str(error), error.min_pause

            if min_pause > POLICY.patience:
                raise StoreError(f"{path}: {reason}, and the server asks to wait {min_pause:.0f} s")
            now = time.monotonic()
            first_failed_at = first_failed_at or now
            if _is_hopeless(host, started_at, first_failed_at):
                raise StoreError(
                    f"{path}: {reason}, at try {tries}, after {now - started_at:.0f} s"
                )
            if now - first_failed_at + min_pause >= _WARNING_INTERVAL_SECONDS:
                _warn_of_wait(path, reason)
            # The jitter keeps many requests that failed together from coming back together.
            threads.pause(min_pause + _jitter.uniform(longest_pause / 2, longest_pause))
            longest_pause = min(2 * longest_pause, POLICY.max_pause)


def _try_once(host: str, attempt: Callable[[], Result]) -> Result:
    """Sends the request when a connection is free, and notes what that shows of its host."""
    free_slots = connections.free_slots()
    slot = free_slots.get()
    try:
        threads.raise_if_cancelled()
        result = attempt()
    except UnreachableError:
        raise
    except Exception:
        _hosts_that_answered.add(host)
        raise
    finally:
        free_slots.put(slot)
    _hosts_that_answered.add(host)
    _given_up_at.pop(host, None)
    return result


def _is_hopeless(host: str, started_at: float, first_failed_at: float) -> bool:
    now = time.monotonic()
    is_under_way = _EXPECTS_NEW_HOSTS.get() and _hosts_that_answered
    if host not in _hosts_that_answered and not is_under_way:
        return now - started_at >= POLICY.first_contact
    # Once a request is given up, the run is about to end. It would first wait just as long for each
    # read that it has sent ahead.
    was_just_given_up = (
        now - _given_up_at.get(host, -math.inf) < POLICY.patience * _FAIL_FAST_FRACTION
    )
    if was_just_given_up or now - first_failed_at >= POLICY.patience:
        _given_up_at[host] = now
        return True
    return False


def _warn_of_wait(path: str, reason: str) -> None:
    """Says why nothing happens. Hundreds of requests may be failing, and one speaks for all."""
    global _warned_at
    if time.monotonic() - _warned_at >= _WARNING_INTERVAL_SECONDS:
        _warned_at = time.monotonic()
        logging.getLogger("tfext").warning("%s: %s. Still trying.", path, reason)


def _seconds_to_wait(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return max(email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return 0
