"""Two parallel maps for work that releases the GIL: one that computes, and one that waits.

A call that waits for a store cannot be broken off. So it runs on a daemon thread, which the process
does not wait for at its exit, and its caller waits in a way that Ctrl-C can end. The work that is
left behind is then cancelled: it raises at its next `raise_if_cancelled` or `pause`.
"""

import collections
import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from tfext.storage import interrupts
from tfext.storage.store import StoreError

Item = TypeVar("Item")
Result = TypeVar("Result")
_Task = tuple[contextvars.Context, Callable[[], None]]

MAX_IN_FLIGHT = 1024  # The size of the one pool that all calls of `overlapped` share.
_MAX_COMPUTING_THREADS = 32
_POLL_SECONDS = 0.2
_WIND_DOWN_SECONDS = 0.5  # How long cancelled work gets to end, before it is left behind.
# Shared by all the work that one outermost call has started, and set to cancel it.
_CANCELLED = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)


def cores() -> int:
    """Returns how many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but on all cores. It stays only a few results ahead, so memory is bounded."""
    workers = min(cores(), _MAX_COMPUTING_THREADS)
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], in_flight: int = 32
) -> list[Result]:
    """Like `map`, for calls that wait for a store. Up to `in_flight` are under way at a time.

    Once a call has raised, no more start, and the error of the earliest item is raised.
    """
    calls = _Calls(function, items)
    with _cancellable() as cancelled:
        pool = _shared_pool(os.getpid())
        try:
            for _ in range(min(in_flight, calls.count) - 1):
                pool.submit(calls.work)
            # The caller works too, so a nested call goes on even if the pool has no thread left.
            calls.work(caught=Exception)
            calls.drop_waiting()
            _wait_for(calls.ended, cancelled)
            raise_if_cancelled()
        except BaseException:
            cancelled.set()
            calls.drop_waiting()
            concurrent.futures.wait([calls.ended], _WIND_DOWN_SECONDS)
            raise
    return calls.collect_results()


class _Calls(Generic[Item, Result]):
    """The calls of one `overlapped`, which any number of threads take in turn.

    They share one future, since one for each would add a tenth to a small request's CPU time.

    Attributes:
      count: The number of items.
      ended: It is done once every call has returned, raised, or been dropped.
    """

    def __init__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> None:
        self._function = function
        self._waiting = collections.deque(enumerate(items))
        self._results: dict[int, Result] = {}
        self._errors: dict[int, BaseException] = {}
        self._endings = itertools.count(1)  # Unlike `+=`, its `next` is atomic.
        self.count = len(self._waiting)
        self.ended: Future[None] = Future()
        if not self.count:
            self.ended.set_result(None)

    def work(self, caught: type[BaseException] = BaseException) -> None:
        """Makes calls until none is left, one has raised, or the work is cancelled."""
        while not self._errors and not _is_cancelled() and (taken := self._take()):
            index, item = taken
            try:
                self._results[index] = self._function(item)
            except caught as error:
                self._errors[index] = error
            finally:
                self._note_ending()

    def drop_waiting(self) -> None:
        while self._take():
            self._note_ending()

    def collect_results(self) -> list[Result]:
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[index] for index in range(self.count)]

    def _take(self) -> tuple[int, Item] | None:
        try:
            return self._waiting.popleft() if self._waiting else None
        except IndexError:  # Another thread has just taken the last one.
            return None

    def _note_ending(self) -> None:
        if next(self._endings) == self.count:
            self.ended.set_result(None)


def call_interruptibly(function: Callable[..., Result], *arguments: object) -> Result:
    """Returns the result of a call that may block, unless Ctrl-C ends the wait for it."""
    if isinstance(threading.current_thread(), _PoolThread):
        return function(*arguments)  # Whoever waits for this thread can be interrupted.
    with _cancellable() as cancelled:
        call = start(functools.partial(function, *arguments))
        _wait_for(call, cancelled)
    return call.result()


def start(function: Callable[[], Result]) -> Future[Result]:
    """Calls a function on a thread of the shared pool, with the caller's context variables."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    _shared_pool(os.getpid()).submit(run)
    return future


def pause(seconds: float) -> None:
    """Sleeps, but raises as soon as the work that it is part of is cancelled."""
    (_CANCELLED.get() or threading.Event()).wait(seconds)
    raise_if_cancelled()


def raise_if_cancelled() -> None:
    """Raises `StoreError` if nobody waits any longer for the work that this thread is doing."""
    if _is_cancelled():
        raise StoreError("Ctrl-C ended the wait for a store. To go on, make a new iterator")


def _is_cancelled() -> bool:
    cancelled = _CANCELLED.get()
    return cancelled is not None and cancelled.is_set()


@contextlib.contextmanager
def _cancellable() -> Iterator[threading.Event]:
    """Yields the event that cancels the work of the block. An error in the block sets it."""
    cancelled = _CANCELLED.get()
    if cancelled is None:
        cancelled = threading.Event()
        if interrupts.should_not_start():
            cancelled.set()
    token = _CANCELLED.set(cancelled)
    try:
        raise_if_cancelled()
        yield cancelled
    except BaseException:
        cancelled.set()
        raise
    finally:
        _CANCELLED.reset(token)
        interrupts.watch_for_ctrl_c()


def _wait_for(call: Future[Result], cancelled: threading.Event) -> None:
    waiting_since = time.monotonic()
    while not call.done():
        if interrupts.should_give_up(waiting_since):
            cancelled.set()
        raise_if_cancelled()
        with contextlib.suppress(TimeoutError):
            call.exception(_POLL_SECONDS)


class _PoolThread(threading.Thread):
    """A thread of the shared pool."""


class _DaemonPool:
    """Like `ThreadPoolExecutor`, whose threads would hold up the exit while a store stalls."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._idle_threads: list[None] = []  # An item for each. It is cheaper than a semaphore.
        self._thread_numbers = itertools.count()

    def submit(self, function: Callable[[], None]) -> None:
        """Has a thread call `function`, which must not raise, with the caller's context."""
        self._tasks.put((contextvars.copy_context(), function))
        try:
            self._idle_threads.pop()
        except IndexError:
            if next(self._thread_numbers) < MAX_IN_FLIGHT:
                _PoolThread(target=self._run_tasks, name="tfext-storage", daemon=True).start()

    def _run_tasks(self) -> None:
        while True:
            contextvars.Context.run(*self._tasks.get())
            self._idle_threads.append(None)


@functools.cache
def _shared_pool(process_id: int) -> _DaemonPool:
    """There is one for each process, since a forked child inherits none of the threads."""
    return _DaemonPool()
