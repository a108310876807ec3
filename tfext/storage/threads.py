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
from typing import TypeVar

from tfext.storage import interrupts
from tfext.storage.store import StoreError

Item = TypeVar("Item")
Result = TypeVar("Result")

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
    waiting = collections.deque(enumerate(items))
    count = len(waiting)
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def work_through_items() -> None:
        while not errors and not cancelled.is_set():
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except Exception as error:
                errors[index] = error

    with _cancellable() as (cancelled, helpers):
        helpers.extend(start(work_through_items) for _ in range(min(in_flight, count) - 1))
        # The caller works too, so a nested call makes progress even if the pool has no thread left.
        work_through_items()
        for helper in helpers:
            has_started = not helper.cancel()
            if has_started:
                _wait_for(helper, cancelled)
                helper.result()
        raise_if_cancelled()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(count)]


def call_interruptibly(function: Callable[[], Result]) -> Result:
    """Returns the result of a call that may block, unless Ctrl-C ends the wait for it."""
    if isinstance(threading.current_thread(), _PoolThread):
        return function()  # Whoever waits for this thread can be interrupted.
    with _cancellable() as (cancelled, _):
        call = start(function)
        _wait_for(call, cancelled)
    return call.result()


def start(function: Callable[[], Result]) -> Future[Result]:
    """Calls a function on a thread of the shared pool, with the caller's context variables."""
    return _shared_pool(os.getpid()).submit(function)


def pause(seconds: float) -> None:
    """Sleeps, but raises as soon as the work that it is part of is cancelled."""
    (_CANCELLED.get() or threading.Event()).wait(seconds)
    raise_if_cancelled()


def raise_if_cancelled() -> None:
    """Raises `StoreError` if nobody waits any longer for the work that this thread is doing."""
    cancelled = _CANCELLED.get()
    if cancelled and cancelled.is_set():
        raise StoreError("Ctrl-C ended the wait for a store. To go on, make a new iterator")


@contextlib.contextmanager
def _cancellable() -> Iterator[tuple[threading.Event, list[Future[None]]]]:
    """Yields the event that an error in the block sets, and a list for the helpers to wind down."""
    cancelled = _CANCELLED.get()
    if cancelled is None:
        cancelled = threading.Event()
        if interrupts.should_not_start():
            cancelled.set()
    helpers: list[Future[None]] = []
    token = _CANCELLED.set(cancelled)
    try:
        raise_if_cancelled()
        yield cancelled, helpers
    except BaseException:
        cancelled.set()
        concurrent.futures.wait(helpers, _WIND_DOWN_SECONDS)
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
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._thread_numbers = itertools.count()

    def submit(self, function: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        context = contextvars.copy_context()

        def run_task() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(context.run(function))
                except BaseException as error:
                    future.set_exception(error)

        self._tasks.put(run_task)
        has_idle_thread = self._idle_threads.acquire(blocking=False)
        if not has_idle_thread and next(self._thread_numbers) < MAX_IN_FLIGHT:
            _PoolThread(target=self._run_tasks, name="tfext-storage", daemon=True).start()
        return future

    def _run_tasks(self) -> None:
        while True:
            self._tasks.get()()
            self._idle_threads.release()


@functools.cache
def _shared_pool(process_id: int) -> _DaemonPool:
    """There is one for each process, since a forked child inherits none of the threads."""
    return _DaemonPool()
