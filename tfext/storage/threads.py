"""Threads for work that releases the GIL: a few that compute, or many that wait."""

import collections
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_IN_FLIGHT = 1024


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on all cores, and never more than a few results ahead of its consumer."""
    workers = min(cores(), 32)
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
    """`map` for calls that wait on a store. After an error none starts, and the first is raised."""
    queue = collections.deque(enumerate(items))
    results: list[Any] = [None] * len(queue)
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        while not errors:
            try:
                place, item = queue.popleft()
            except IndexError:
                return
            try:
                results[place] = function(item)
            except BaseException as error:
                errors[place] = error

    helpers = [
        _pool(os.getpid()).submit(contextvars.copy_context().run, drain)
        for _ in range(min(in_flight, len(queue)) - 1)
    ]
    drain()  # So a call within a call goes on, even if the pool has no thread left.
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return results


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_IN_FLIGHT, "tfext-storage")
