"""Decides when to stop waiting for a store that stalls: after Ctrl-C, and when Python exits.

Python raises `KeyboardInterrupt` only in the main thread, and only between two of its own steps.
While that thread waits within TensorFlow for a batch, or for an iterator to end, nothing is raised
until the reads for it are over. So this module learns of Ctrl-C by itself, from a pipe that Python
writes each signal's number to. The threads that wait for requests then ask `should_give_up`.

While requests keep finishing, none is given up. So a program can catch `KeyboardInterrupt`, and go
on with the same iterator.
"""

import math
import os
import signal
import threading
import time

_SILENCE_SECONDS = 1.5  # With no reply for so long, the stores count as stalled.
_GRACE_SECONDS = 5  # Reading ahead goes on, so requests that start a little later count too.

_interrupted_at = -math.inf
_gave_up_at = -math.inf
_last_reply_at = -math.inf
_open_requests: set[object] = set()
_has_sent_a_request = False
_signal_pipe: int | None = None  # The end that Python writes to.


class OpenRequest:
    """Marks a `with` block that sends one request, with all its retries."""

    def __enter__(self) -> None:
        global _has_sent_a_request
        _has_sent_a_request = True
        _open_requests.add(self)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        global _last_reply_at
        _open_requests.discard(self)
        if error_type is None:
            _last_reply_at = time.monotonic()


def should_give_up(waiting_since: float) -> bool:
    """Tells a thread that has waited since that `time.monotonic()` whether to stop waiting."""
    global _gave_up_at
    is_affected = waiting_since < max(_interrupted_at, _gave_up_at) + _GRACE_SECONDS
    if not is_affected or _is_main_thread():
        return False
    now = time.monotonic()
    if not _open_requests or now - max(waiting_since, _last_reply_at) < _SILENCE_SECONDS:
        return False
    _gave_up_at = now
    return True


def should_not_start() -> bool:
    """Tells whether a wait has just been given up, so that another would only delay Ctrl-C.

    tf.data may ask for every element of a batch before it reports that the first has failed.
    """
    return time.monotonic() < _gave_up_at + _SILENCE_SECONDS and not _is_main_thread()


def stop_waiting_for_stalls() -> None:
    """Gives up every request that stalls from now on. It is for the end of the process."""
    global _interrupted_at
    _interrupted_at = math.inf


def expect_requests() -> None:
    """Starts to watch for a source whose requests will all come from TensorFlow's threads."""
    global _has_sent_a_request
    _has_sent_a_request = True
    watch_for_ctrl_c()


def watch_for_ctrl_c() -> None:
    """Starts to watch, if this is the main thread of a process that has sent a request."""
    global _signal_pipe
    if not _has_sent_a_request or not _is_main_thread():
        return
    if _signal_pipe is None:
        reading_end, _signal_pipe = os.pipe()
        os.set_blocking(_signal_pipe, False)
        threading.Thread(target=_note_signals, args=[reading_end], daemon=True).start()
    _replace_wakeup_descriptor(-1, _signal_pipe)


def _note_signals(reading_end: int) -> None:
    global _interrupted_at
    while signal_numbers := os.read(reading_end, 64):
        if signal.SIGINT in signal_numbers:
            _interrupted_at = max(_interrupted_at, time.monotonic())


def _replace_wakeup_descriptor(old: int, new: int) -> None:
    """Python has only one, so one that an event loop has set is left in its place."""
    current = signal.set_wakeup_fd(new)
    if current not in (old, new):
        signal.set_wakeup_fd(current)


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _leave_parents_pipe() -> None:
    global _signal_pipe
    _open_requests.clear()
    if _signal_pipe is not None:
        _replace_wakeup_descriptor(_signal_pipe, -1)
        _signal_pipe = None


os.register_at_fork(after_in_child=_leave_parents_pipe)
