"""Two parallel maps for work that releases the GIL: one that computes, and one that waits."""

import collections
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_IN_FLIGHT = 1024  # The size of the one pool that all calls of `overlapped` share.
_MAX_COMPUTING_THREADS = 32


def cores() -> int:
    """Returns how many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but on all cores. It stays only a few results ahead, so memory is bounded."""
    workers = min(cores(), _MAX_COMPUTING_THREADS)
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], in_flight: int = 32
) -> list[Result]:
    """Like `map`, for calls that wait for a store. Up to `in_flight` are under way at a time.

    Once a call has raised, no more start, and the error of the earliest item is raised.
    """
    queue = collections.deque(enumerate(items))
    count = len(queue)
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def drain_queue() -> None:
        while not errors:
            try:
                index, item = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors[index] = error

    pool = _shared_pool(os.getpid())
    num_helpers = min(in_flight, count) - 1
    helpers = [pool.submit(contextvars.copy_context().run, drain_queue) for _ in range(num_helpers)]
    # The caller works too, so a nested call makes progress even if the pool has no thread left.
    drain_queue()
    for helper in helpers:
        has_started = not helper.cancel()
        if has_started:
            helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(count)]


@functools.cache
def _shared_pool(process_id: int) -> ThreadPoolExecutor:
    """There is one for each process, since a forked child inherits none of the threads."""
    return ThreadPoolExecutor(MAX_IN_FLIGHT, "tfext-storage")
