"""One budget of file descriptors for the requests of all stores and iterators in the process."""

import functools
import os
import resource
import threading

from tfext.storage.threads import MAX_IN_FLIGHT

# A connection takes up to three descriptors, and half of all are left to the rest of the program.
_DESCRIPTORS_PER_SLOT = 6


def limit() -> int:
    """Returns how many requests may be under way at a time, and how many connections kept open."""
    max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if max_descriptors == resource.RLIM_INFINITY:
        return MAX_IN_FLIGHT
    return max(min(max_descriptors // _DESCRIPTORS_PER_SLOT, MAX_IN_FLIGHT), 1)


def slots() -> threading.Semaphore:
    """Returns the semaphore that each request holds while it is under way."""
    return _create_slots(os.getpid(), limit())


@functools.cache
def _create_slots(process_id: int, count: int) -> threading.Semaphore:
    """A forked child gets its own, since the threads that hold its parent's are gone."""
    return threading.Semaphore(count)
