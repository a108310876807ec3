"""The six operations of a store, for buckets."""

import itertools
import mimetypes
import os
import pathlib
import re
from typing import TYPE_CHECKING

import requests

from tfext.storage.buckets import failures, listing
from tfext.storage.buckets.bucket import Bucket
from tfext.storage.buckets.sending import call_obstore, call_with_bucket, key_of
from tfext.storage.store import Child, Stamp, Stat, Store, StoreError

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")  # obstore takes no key that has one.
_ESCAPED_CONTROL_CHARACTER = re.compile(r"%[01][0-9A-F]", re.IGNORECASE)
# No path can lead to these. A key with `//` gives the empty one.
_UNREACHABLE_NAMES = {"", ".", ".."}


class Buckets(Store):
    """S3, Google Cloud Storage and Azure. A folder is a prefix that some object has."""

    def stat(self, path: str) -> Stat | None:
        key = key_of(path)
        if not key or path.endswith("/"):
            return None
        try:
            if _CONTROL_CHARACTER.search(key):
                stamp = call_with_bucket(
                    path, lambda bucket: _stamp_of_reply(bucket.fetch("HEAD", key))
                )
            else:
                stamp = call_obstore(path, lambda client: _head(client, key))
        except FileNotFoundError:
            return None
        is_folder_marker = stamp.size == 0 and self.is_folder(path)
        return None if is_folder_marker else Stat(stamp)

    def is_folder(self, path: str) -> bool:
        key = key_of(path)
        if _CONTROL_CHARACTER.search(key):
            return bool(self.list_folder(path))
        return call_obstore(path, lambda client: _has_objects(client, key))

    def list_folder(self, folder: str) -> list[Child]:
        key = key_of(folder)
        prefix = f"{key}/" if key else ""
        names = None
        if not _CONTROL_CHARACTER.search(key):
            names = call_obstore(folder, lambda client: _list(client, key), has_parts=True)
        if names is None or _has_azure_escapes(folder, names):
            names = listing.list_directly(folder, prefix)
        folders, files = map(set, names)
        if "" in folders:
            _require_no_hidden_data(folder, prefix, folders, files)
        return [Child(name, name in folders) for name in (folders | files) - _UNREACHABLE_NAMES]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        if length == 0:
            return b""
        key = key_of(path)
        options: GetOptions = {} if length < 0 else {"range": (start, start + length)}

        def get(client: "ObjectStore") -> bytes:
            reply = client.get(key, options=options)
            if stamp:
                stamp.verify(path, _stamp_of(reply.meta))
            return bytes(reply.bytes())

        def get_directly(bucket: Bucket) -> bytes:
            headers = {} if length < 0 else {"Range": f"bytes={start}-{start + length - 1}"}
            reply = bucket.fetch("GET", key, headers=headers)
            if headers and reply.status_code != 206:
                raise StoreError(f"{path}: the server ignores ranges")
            if stamp:
                stamp.verify(path, _stamp_of_reply(reply))
            return reply.content

        if _CONTROL_CHARACTER.search(key):
            return call_with_bucket(path, get_directly)
        return call_obstore(path, get)

    def put(self, draft: str, path: str) -> None:
        os.stat(draft)  # Later, a missing draft would look like a missing object.
        call_obstore(
            path, lambda client: client.put(key_of(path), pathlib.Path(draft)), has_parts=True
        )

    def remove(self, path: str) -> None:
        call_obstore(path, lambda client: client.delete(key_of(path)))


def _head(client: "ObjectStore", key: str) -> Stamp:
    from obstore.exceptions import BaseError

    try:
        metadata = client.head(key)
    except BaseError as error:
        if failures.from_obstore(error).status not in (400, 401, 403):
            raise
        # The reply to a HEAD has no body, so the store's reason takes a GET.
        metadata = client.get(key, options={"range": (0, 1)}).meta
    return _stamp_of(metadata)


def _has_objects(client: "ObjectStore", key: str) -> bool:
    from obstore.exceptions import InvalidPathError

    try:
        return bool(next(iter(client.list(key, chunk_size=1)), None))
    except InvalidPathError:
        return True  # obstore has found a key that it cannot represent.


def _list(client: "ObjectStore", key: str) -> tuple[list[str], list[str]] | None:
    """Returns the names of the folders and of the files, or None if obstore refuses a key."""
    from obstore.exceptions import InvalidPathError

    try:
        found = client.list_with_delimiter(key)
    except InvalidPathError:
        return None
    folders = [os.path.basename(prefix) for prefix in found["common_prefixes"]]
    # Some tools mark a folder with an empty object of its name.
    keys = {metadata["path"] for metadata in found["objects"]} - {key}
    return folders, list(map(os.path.basename, keys))


def _require_no_hidden_data(folder: str, prefix: str, folders: set[str], files: set[str]) -> None:
    """Raises if a key with `//` after this folder looks like data. Any other is passed over."""
    hidden_folders, hidden_files = listing.list_directly(folder, f"{prefix}/")
    extensions = {os.path.splitext(name)[1] for name in files} - {""}

    def looks_like_data(name: str) -> bool:
        is_media = (mimetypes.guess_type(name)[0] or "").startswith(("image/", "video/"))
        return is_media or os.path.splitext(name)[1] in extensions

    lost = [*filter(looks_like_data, hidden_files), *(folders & set(hidden_folders) - {""})]
    if lost:
        raise StoreError(
            f"{folder}: the key {prefix}/{min(lost)} has `//`, so no path leads to it, and its "
            "data would be left out. Rename it"
        )


def _has_azure_escapes(folder: str, names: tuple[list[str], list[str]]) -> bool:
    """Azure percent-encodes a name that XML cannot hold, and obstore leaves it so."""
    is_azure = folder.startswith(("az", "abfs"))
    return is_azure and any(map(_ESCAPED_CONTROL_CHARACTER.search, itertools.chain(*names)))


def _stamp_of(metadata: "ObjectMeta") -> Stamp:
    return Stamp.from_tag(metadata["size"], metadata["e_tag"] or str(metadata["last_modified"]))


def _stamp_of_reply(reply: requests.Response) -> Stamp:
    headers = reply.headers
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers["Content-Length"]
    return Stamp.from_tag(int(size), headers.get("ETag") or headers.get("Last-Modified"))
