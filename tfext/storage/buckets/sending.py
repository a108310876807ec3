"""Sends a request to a bucket, and deals with each way in which it can fail."""

import errno
import functools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tfext.storage import paths, retrying
from tfext.storage.buckets import clients, failures
from tfext.storage.buckets.bucket import Bucket
from tfext.storage.buckets.failures import RequestError
from tfext.storage.store import AccessDeniedError, StoreError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

Result = TypeVar("Result")

# Credentials that were found more recently than this are not looked for again after a refusal.
FRESH_SECONDS = 10.0
_RETRIES_OF_A_PART = 4
_MAX_REPLACEMENTS = 2  # One for the region, and one for the credentials.

_origins_that_served: set[str] = set()


def call_obstore(
    path: str, request: Callable[["ObjectStore"], Result], has_parts: bool = False
) -> Result:
    """Calls `request` with a client for the path's bucket, and again if it fails in passing.

    Args:
      path: The URL of the object or folder.
      request: Makes one call of obstore.
      has_parts: Whether that call may send many requests, as a long listing or upload does. Where
        some fail at random, it would never get through by starting over. So after a failure,
        obstore retries each part, unless the store has asked for a pause.

    Raises:
      FileNotFoundError: There is no such object.
      StoreError: Anything else has failed for good.
    """
    max_retries = 0

    def through_obstore(bucket: Bucket) -> Result:
        nonlocal max_retries
        from obstore.exceptions import BaseError

        if bucket.credentials:
            bucket.credentials()  # If renewal fails within obstore, its reason is lost.
        try:
            return request(clients.client_for(bucket, max_retries))
        except (BaseError, FileNotFoundError, ValueError) as error:
            failure = failures.from_obstore(error)
        if failure.status in (429, 503):
            failure.retry_after = bucket.ask_retry_after(key_of(path))
        if has_parts and failure.is_transient:
            max_retries = 0 if failure.retry_after else _RETRIES_OF_A_PART
        raise failure

    return call_with_bucket(path, through_obstore)


def call_with_bucket(path: str, request: Callable[[Bucket], Result]) -> Result:
    """Like `call_obstore`, for a `request` that takes the bucket and raises `RequestError`."""
    _require_own_runtime(path)
    return retrying.send(path, functools.partial(_attempt, path, request))


def key_of(path: str) -> str:
    """Returns the part of a URL after its bucket, without a final slash."""
    return path[len(paths.origin(path)) + 1 :].rstrip("/")


def _attempt(path: str, request: Callable[[Bucket], Result]) -> Result:
    origin = paths.origin(path)
    bucket = None
    replacements = 0
    try:
        while True:
            bucket = clients.bucket_at(origin)
            try:
                result = request(bucket)
                _origins_that_served.add(origin)
                return result
            except RequestError as failure:
                if replacements == _MAX_REPLACEMENTS or not _replace(origin, bucket, failure):
                    raise
            replacements += 1
    except RequestError as failure:
        raise _as_error(path, bucket, failure) from None


def _replace(origin: str, bucket: Bucket, failure: RequestError) -> bool:
    """Looks for the bucket's true region or newer credentials, if these could cure the failure."""
    if failure.is_refusal:
        return clients.replace(origin, bucket, functools.partial(_renew, bucket))
    return failure.status in (301, 307, 400) and clients.replace(origin, bucket, bucket.relocate)


def _renew(bucket: Bucket) -> Bucket | None:
    """Finds the credentials again: the user may have signed in, or a tool rewritten their file."""
    if time.monotonic() - bucket.opened_at < FRESH_SECONDS:
        return None
    try:
        successor = bucket.reopen()
    except Exception as error:  # Each library has errors of its own.
        reason = f"the credentials could not be renewed: {error}"
        raise RequestError(reason, is_transient=not bucket.is_anonymous) from None
    if successor.is_anonymous and not bucket.is_anonymous:
        raise RequestError("the credentials were refused, and are now gone", is_transient=True)
    return successor


def _as_error(path: str, bucket: Bucket | None, failure: RequestError) -> Exception:
    if failure.is_unanswered:
        return retrying.UnreachableError(str(failure))
    # In mid-run, whatever rotates the keys may only be a little late.
    awaits_new_keys = failure.is_expiry and paths.origin(path) in _origins_that_served
    if failure.is_transient or awaits_new_keys:
        return retrying.TransientError(str(failure), failure.retry_after)
    if failure.is_absent_object:
        return FileNotFoundError(errno.ENOENT, "404, there is no such object", path)
    if failure.status == 416:  # Range Not Satisfiable.
        return StoreError(f"{path}: the file has changed: it is shorter")
    if bucket and failure.status in (401, 403):
        if bucket.is_anonymous:
            advice = f"No credentials were sent. {bucket.HOW_TO_SIGN_IN}"
        else:
            skip = f"{bucket.VARIABLE_PREFIX}SKIP_SIGNATURE=true"
            advice = f"Check the credentials, or for a public bucket set {skip}"
        return AccessDeniedError(f"{path}: access is denied ({failure}). {advice}")
    return StoreError(f"{path}: {failure}")


@functools.cache
def _first_process_to_connect() -> int:
    """Returns the id of the process that first called this. A forked child inherits the answer."""
    return os.getpid()


def _require_own_runtime(path: str) -> None:
    """obstore starts its threads at the first request, and a forked child would wait for them."""
    if _first_process_to_connect() != os.getpid():
        raise StoreError(
            f"{path}: this process was forked after its parent had used a bucket, and the threads "
            "that send requests do not survive a fork. Start the process with the spawn method "
            "(multiprocessing.set_start_method, or multiprocessing_context= of a DataLoader)"
        )
