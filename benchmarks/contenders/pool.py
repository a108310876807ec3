"""Runs a peer's Python function of one batch on all cores, in whichever way is faster."""

import collections
import itertools
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import work

CORES = len(os.sched_getaffinity(0))
torch.set_num_threads(1)  # The batches are what runs in parallel.

Make = Callable[[list[Any]], Any]


def steps(make: Make, items: Sequence[Any], row: work.Row, ways: Any = None) -> work.Steps:
    def groups() -> Iterator[list[Any]]:
        if row.training:
            return (random.choices(items, k=row.batch) for _ in itertools.count())
        endless = itertools.cycle(items)
        return (list(itertools.islice(endless, row.batch)) for _ in itertools.count())

    def seconds(way: Any) -> float:
        batches = way(make, groups())
        collections.deque(itertools.islice(batches, CORES), 0)
        start = time.perf_counter()
        collections.deque(itertools.islice(batches, 2 * CORES), 0)
        return time.perf_counter() - start

    best = min(ways or (in_processes, in_threads), key=seconds)
    batches = best(make, groups())
    return ((row.batch, each if torch.is_tensor(each) else each[0]) for each in batches)


def in_threads(make: Make, groups: Iterator[list[Any]]) -> Iterator[Any]:
    with ThreadPoolExecutor(CORES) as pool:
        pending = collections.deque(pool.submit(make, next(groups)) for _ in range(CORES))
        for group in groups:
            pending.append(pool.submit(make, group))
            yield pending.popleft().result()


def in_processes(make: Make, groups: Iterator[list[Any]]) -> Iterator[Any]:
    """PyTorch's DataLoader, which hands batches over in shared memory."""

    class Batches:
        def __getitem__(self, group: list[Any]) -> Any:
            return make(group)

    return iter(torch.utils.data.DataLoader(Batches(), None, sampler=groups, num_workers=CORES))


def stacked(images: Sequence[Any], uint8: bool) -> Any:
    """HxWxC uint8 tensors or arrays as a batch. Floats are made once, for all of it."""
    batch = torch.stack([torch.as_tensor(image) for image in images])
    return batch if uint8 else batch.float().mul_(1 / 127.5).sub_(1)


def views(images: Sequence[Any], large: Make, small: Make) -> tuple[Any, Any]:
    """DINO's two and eight of each image."""
    first, second = (
        stacked([view(image) for image in images for _ in range(count)], False).unflatten(
            0, (-1, count)
        )
        for view, count in [(large, 2), (small, 8)]
    )
    return first, second
