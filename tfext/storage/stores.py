"""Picks the store for a path."""

from tfext.storage import buckets, disk, hub, paths, web
from tfext.storage.store import Store

_DISK = disk.Disk()
_BUCKETS = buckets.Buckets()
_WEB = web.Web()
_HUB = hub.Hub()
_GFILE = disk.GFile()


def store_of(path: str) -> Store:
    """Returns the store that holds `path`. An unknown scheme is left to TensorFlow."""
    if not paths.is_url(path):
        return _DISK
    if paths.is_web(path):
        return _WEB
    if paths.is_hub(path):
        return _HUB
    return _BUCKETS if path.startswith(buckets.SCHEMES) else _GFILE
