"""Picks the store for a path."""

from tfext.storage import cloud, disk, hub, paths, web
from tfext.storage.store import Store

_DISK = disk.Disk()
_CLOUD = cloud.Cloud()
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
    return _CLOUD if path.startswith(cloud.SCHEMES) else _GFILE
