"""Keeps the buckets that this process has opened, and obstore's clients for them."""

import collections
import datetime
import importlib
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tfext.storage import connections, retrying
from tfext.storage.buckets.bucket import Bucket
from tfext.storage.buckets.failures import RequestError

if TYPE_CHECKING:
    from obstore.store import ObjectStore, RetryConfig


class _Provider(NamedTuple):
    """Where a provider's `Bucket` is defined, and how the variables that configure it begin."""

    module: str
    class_name: str
    variables: tuple[bytes, ...]


_S3 = _Provider("s3", "S3Bucket", (b"AWS_",))
_GCS = _Provider("gcs", "GcsBucket", (b"GOOGLE_", b"CLOUDSDK_", b"STORAGE_EMULATOR_HOST"))
_AZURE = _Provider("azure", "AzureBucket", (b"AZURE_",))
_PROVIDERS = {"s3": _S3, "s3a": _S3, "gs": _GCS, "az": _AZURE, "abfs": _AZURE, "abfss": _AZURE}
SCHEMES = tuple(f"{scheme}://" for scheme in _PROVIDERS)
_UNUSED_SECONDS = 60  # A bucket that has had no request for so long gives up its connections.

# A bucket's origin, and the names and values of its variables. So a change of these takes effect.
_Settings = tuple[str, tuple[tuple[bytes, bytes], ...]]
_buckets: dict[_Settings, Bucket] = {}
_buckets_lock = threading.Lock()


def bucket_at(origin: str) -> Bucket:
    """Returns the bucket of an origin such as "s3://photos", and opens it the first time."""
    settings = _current_settings(origin)
    if settings not in _buckets:
        with _buckets_lock:
            if settings not in _buckets:
                _buckets[settings] = _open(origin)
    return _buckets[settings]


def replace(origin: str, old: Bucket, find_successor: Callable[[], Bucket | None]) -> bool:
    """Replaces a bucket, unless another thread has. Tells whether there is now a different one."""
    settings = _current_settings(origin)
    with _buckets_lock:
        if _buckets.get(settings) is old:
            _buckets[settings] = find_successor() or old
        return _buckets.get(settings) is not old


def _current_settings(origin: str) -> _Settings:
    prefixes = _PROVIDERS[origin.partition(":")[0]].variables
    names = [name for name in os.environb if name.startswith(prefixes)]
    return origin, tuple((name, os.environb[name]) for name in names)


def _open(origin: str) -> Bucket:
    scheme, _, name = origin.partition("://")
    provider = _PROVIDERS[scheme]
    try:
        module = importlib.import_module(f"{__package__}.{provider.module}")
    except ImportError as error:
        message = f"{scheme}:// needs the library {error.name}: pip install 'tfext[cloud]'."
        raise ImportError(message) from None
    try:
        return getattr(module, provider.class_name)(name)
    except Exception as error:  # Each library has errors of its own.
        raise RequestError(
            f"the bucket's settings or credentials cannot be used: {error}"
        ) from None


class _Clients:
    """obstore's clients for the buckets in use.

    Each client has its own pool of connections. So that the idle ones stay within the process's
    budget, the buckets share that, and their clients are made anew when the share changes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_used = collections.OrderedDict[Bucket, float]()
        self._clients: dict[Bucket, dict[tuple[int, retrying.Policy], ObjectStore]] = {}
        self._num_shares = 1

    def get(self, bucket: Bucket, max_retries: int) -> "ObjectStore":
        """Returns a client that itself sends a failed request up to `max_retries` more times."""
        key = max_retries, retrying.POLICY
        with self._lock:
            self._note_use(bucket)
            clients = self._clients.setdefault(bucket, {})
            if key not in clients:
                options = bucket.client_options(max(connections.limit() // self._num_shares, 1))
                clients[key] = bucket.create_client(options, _retry_config(max_retries))
            return clients[key]

    def _note_use(self, bucket: Bucket) -> None:
        now = time.monotonic()
        self._last_used[bucket] = now
        self._last_used.move_to_end(bucket)
        oldest = next(iter(self._last_used))
        if now - self._last_used[oldest] > _UNUSED_SECONDS:
            del self._last_used[oldest]
            self._clients.pop(oldest, None)
        num_shares = 2 ** (len(self._last_used) - 1).bit_length()  # A power of two seldom changes.
        if num_shares != self._num_shares:
            self._num_shares = num_shares
            self._clients.clear()


client_for = _Clients().get


def _retry_config(max_retries: int) -> "RetryConfig":
    first_pause = datetime.timedelta(seconds=retrying.POLICY.first_pause)
    return {"max_retries": max_retries, "backoff": {"init_backoff": first_pause}}
