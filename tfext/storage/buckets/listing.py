"""Lists a folder with direct requests, for the keys that obstore cannot represent."""

import functools
import urllib.parse
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from tfext.storage.buckets import sending
from tfext.storage.buckets.bucket import Bucket
from tfext.storage.buckets.failures import RequestError


def list_directly(folder: str, prefix: str) -> tuple[list[str], list[str]]:
    """Returns the names of the folders and of the files that directly follow a prefix of keys."""
    keys: list[str] = []
    token = ""
    while True:
        page = sending.call_with_bucket(folder, functools.partial(_fetch_page, prefix, token))
        keys += _keys_on(page)
        token = page.findtext("{*}NextContinuationToken") or page.findtext("{*}NextMarker") or ""
        if not token:
            break
    names = [key.removeprefix(prefix) for key in keys]
    folders = [name.removesuffix("/") for name in names if name.endswith("/")]
    return folders, [name for name in names if not name.endswith("/")]


def _fetch_page(prefix: str, token: str, bucket: Bucket) -> Element:
    query = {**bucket.LIST_QUERY, "delimiter": "/", "prefix": prefix, bucket.PAGE_PARAMETER: token}
    reply = bucket.fetch("GET", "", {name: value for name, value in query.items() if value})
    try:
        return ElementTree.fromstring(reply.content)
    except ParseError as error:
        raise RequestError(f"the listing is not valid XML ({error})") from None


def _keys_on(page: Element) -> list[str]:
    """Returns the objects' keys, and the folders' with a final slash.

    XML cannot hold control characters. So S3 and Google encode all keys, and Azure those concerned.
    """
    is_encoded = page.findtext("{*}EncodingType") == "url"
    keys: list[str] = []
    for path in ("{*}Contents/{*}Key", "{*}CommonPrefixes/{*}Prefix"):
        texts = [element.text or "" for element in page.iterfind(path)]
        keys += map(urllib.parse.unquote_plus, texts) if is_encoded else texts
    for element in page.iterfind("Blobs/*/Name"):
        text = element.text or ""
        keys.append(urllib.parse.unquote(text) if element.get("Encoded") == "true" else text)
    return keys
