"""Lists, stats, reads and writes files on a disk, on a mount or at a URL.

The rest of tfext calls these functions with a path, and never needs to know where it leads:

    for name in storage.children("s3://bucket/photos"):
        content = storage.read(storage.join("s3://bucket/photos", name))

`store.py` defines the six operations of a store. `disk.py`, `buckets/`, `web.py` (HTTP) and
`hub.py` (Hugging Face) implement them, and `stores.py` picks the store for a path. These files are
built on those operations:

    paths.py      joins paths and URLs, and keeps a URL's secrets out of messages
    listing.py    finds out what exists: stat, children, walk, and patterns
    reading.py    reads one file, or a range of it
    ranges.py     reads many ranges at once; `unpacking.py` and `parquet.py` serve its special cases
    skimming.py   reads the headers in a file, and skips what lies between them
    writing.py    writes files completely or not at all
    threads.py    overlaps calls that wait for a store

And these serve the stores that send requests:

    retrying.py     sends a request again after a failure that may pass
    connections.py  keeps all requests of the process within its file descriptors
    interrupts.py   ends the wait for a store that stalls, after Ctrl-C and at the exit
    curl.py         sends one HTTP request, and `redirects.py` follows where it leads

A file can change while a dataset reads it. So a source keeps each file's `Stamp`, its size and
version, and every read with that stamp fails once the file no longer matches it.

Only `expand` treats a name as a pattern. Everywhere else `*` and `{` are ordinary characters.
"""

from tfext.storage.interrupts import expect_requests, stop_waiting_for_stalls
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
    is_hub,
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
from tfext.storage.skimming import open_for_skimming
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
    "expect_requests",
    "file_name",
    "holds",
    "is_folder",
    "is_hub",
    "is_own_fault",
    "is_stray",
    "is_url",
    "is_web",
    "join",
    "listing_once",
    "map_in_order",
    "open_file",
    "open_for_skimming",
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
    "stop_waiting_for_stalls",
    "subfolders",
    "upload",
    "walk",
    "write",
]
