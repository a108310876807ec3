"""One budget of file descriptors for the requests of all stores and iterators in the process."""

import functools
import os
import queue
import resource

from tfext.storage.threads import MAX_IN_FLIGHT

# A connection takes up to three descriptors, and half of all are left to the rest of the program.
_DESCRIPTORS_PER_SLOT = 6


def limit() -> int:
    """Returns how many requests may be under way at a time, and how many connections kept open."""
    max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if max_descriptors == resource.RLIM_INFINITY:
        return MAX_IN_FLIGHT
    return max(min(max_descriptors // _DESCRIPTORS_PER_SLOT, MAX_IN_FLIGHT), 1)


def free_slots() -> queue.SimpleQueue[None]:
    """Returns a queue from which each request takes an item, for as long as it is under way.

    It does what a semaphore does, in a fraction of the CPU time.
    """
    return _create_slots(os.getpid(), limit())


@functools.cache
def _create_slots(process_id: int, count: int) -> queue.SimpleQueue[None]:
    """A forked child gets its own, since the threads that hold its parent's are gone."""
    slots: queue.SimpleQueue[None] = queue.SimpleQueue()
    for _ in range(count):
        slots.put(None)
    return slots
