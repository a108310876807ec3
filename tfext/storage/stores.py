"""Picks the store for a path."""

from tfext.storage import cloud, disk, paths
from tfext.storage.store import Store

_DISK = disk.Disk()
_CLOUD = cloud.Cloud()
_GFILE = disk.GFile()


def store_of(path: str) -> Store:
    """Returns the store that holds `path`. A scheme that obstore lacks is left to TensorFlow."""
    if not paths.is_url(path):
        return _DISK
    return _CLOUD if path.startswith(cloud.SCHEMES) else _GFILE
