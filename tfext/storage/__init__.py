"""Lists, stats, reads and writes files on a disk, a mount or at a URL. No other module knows which.

A name is never taken as a pattern, but by `expand`.
"""

from tfext.storage.listing import (
    below,
    children,
    exists,
    expand,
    holds,
    is_folder,
    listing_once,
    require_folder,
    stat,
    subfolders,
    walk,
)
from tfext.storage.paths import (
    address,
    as_path,
    beside,
    file_name,
    is_stray,
    is_url,
    is_web,
    join,
    real,
    resolved,
    spelled,
)
from tfext.storage.ranges import Request, is_own_fault, read_ranges
from tfext.storage.reading import as_text, open_file, read, read_text, start_of
from tfext.storage.store import Stamp, Stat, StoreError
from tfext.storage.threads import cores, map_in_order, overlapped
from tfext.storage.unpacking import open_unpacked, packing_of
from tfext.storage.writing import remove, require_writable, staged, upload, write

__all__ = [
    "Request",
    "Stamp",
    "Stat",
    "StoreError",
    "address",
    "as_path",
    "as_text",
    "below",
    "beside",
    "children",
    "cores",
    "exists",
    "expand",
    "file_name",
    "holds",
    "is_folder",
    "is_own_fault",
    "is_stray",
    "is_url",
    "is_web",
    "join",
    "listing_once",
    "map_in_order",
    "open_file",
    "open_unpacked",
    "overlapped",
    "packing_of",
    "read",
    "read_ranges",
    "read_text",
    "real",
    "remove",
    "require_folder",
    "require_writable",
    "resolved",
    "spelled",
    "staged",
    "start_of",
    "stat",
    "subfolders",
    "upload",
    "walk",
    "write",
]
