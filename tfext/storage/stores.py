"""Which store a path lies in."""

from tfext.storage import cloud, disk, paths
from tfext.storage.store import Store

_DISK, _CLOUD, _GFILE = disk.Disk(), cloud.Cloud(), disk.GFile()


def store_of(path: str) -> Store:
    if not paths.is_url(path):
        return _DISK
    return _CLOUD if path.startswith(cloud.SCHEMES) else _GFILE
