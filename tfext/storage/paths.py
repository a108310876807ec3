"""Works on paths and URLs as text: joins them, splits them, and hides a URL's secrets."""

import os
import re
import urllib.parse
from typing import Self

# Replacing a match with r"\1\2" removes a web address's password and query. The pattern is valid
# both in Python and in the graph's RE2. A password with an unescaped "/" looks like a port that is
# no number.
_LOGIN = r"[^/?]*@|[^/?:\[]*:\d*[^/?\d][^@]*@"
SECRETS = rf"^(https?://)(?:{_LOGIN})?([^?]*)(?:\?.*)?"
_SCHEME = re.compile(r"\w+://")
# In a bucket a `?` is part of the key, so only a query with a signature is taken for one.
_SIGNATURE = re.compile(r"\?(.*&)?(sig|(x-amz-|x-goog-)?signature)=", re.IGNORECASE)
_S3_KEYS = re.compile(r"s3a?://\w+:[\w/+=%-]+@")
_STRAY_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


class SignedUrl(str):
    """A URL whose text lacks its query and password, so that no message or name can show them.

    Attributes:
      address: The complete URL, for requests.
    """

    address: str

    def __new__(cls, address: str) -> Self:
        url = super().__new__(cls, re.sub(SECRETS, r"\1\2", address))
        url.address = address
        return url


def as_path(name: str) -> str:
    """Turns what a user typed into the form that the other functions take.

    It expands `~`, removes `file://`, and wraps a web address with secrets in a `SignedUrl`.
    """
    if isinstance(name, SignedUrl):
        return name
    if not is_url(name):
        return os.path.expanduser(name)
    if is_web(name):
        return SignedUrl(name) if "?" in name or "@" in name else name
    if query := _SIGNATURE.search(name):
        raise ValueError(f"{name[: query.start()]}: only an http(s):// URL may have a query.")
    if keys := _S3_KEYS.match(name):
        rest = name[keys.end() :]
        raise ValueError(f"s3://{rest}: put the keys in AWS_ variables, and not in the URL.")
    return name.removeprefix("file://")


def address(path: str) -> str:
    """Returns the path with any secrets. Use it for a request, and never show it."""
    return path.address if isinstance(path, SignedUrl) else path


def is_url(path: str) -> bool:
    """Tells whether the path starts with any scheme, such as s3:// or https://."""
    return bool(_SCHEME.match(path))


def is_web(path: str) -> bool:
    """Tells whether the path is on a web server, where nothing can be listed or written."""
    return path.startswith(("http://", "https://"))


def is_hub(path: str) -> bool:
    """Tells whether the path is on the Hugging Face hub, where nothing can be written."""
    return path.startswith("hf://")


def origin(url: str) -> str:
    """Returns a URL's scheme and its host or bucket, such as "s3://photos"."""
    return "/".join(url.split("/", 3)[:3])


def spelled(folder: str, name: str) -> str:
    """Returns a relative name as it is written after `folder`: percent-encoded on a web server."""
    return urllib.parse.quote(os.fsencode(name)) if is_web(folder) else name


def join(folder: str, name: str) -> str:
    """Appends a name from a listing or from the data to a folder, and keeps the folder's query.

    The result is always in the folder's store, even if the name looks like a URL. So a data file
    cannot make tfext send a request elsewhere.
    """
    if not is_url(folder):
        if not folder and is_url(name):
            folder = "."
        return os.path.join(folder, name)
    base, query = _split_query(folder)
    return as_path(f"{base.rstrip('/')}/{spelled(folder, name)}{query}")


def resolved(folder: str, name: str) -> str:
    """Like `join`, but resolves `.` and `..`, which a bucket would take literally."""
    name = os.path.normpath(name)
    while is_url(folder) and (name == ".." or name.startswith("../")):
        folder = os.path.dirname(folder.rstrip("/"))
        name = name[len("../") :] or "."
    path = folder if name == "." else join(folder, name)
    return path if is_url(path) else os.path.normpath(path)


def beside(path: str, name: str) -> str:
    """Returns the path of `name` in the folder that holds `path`."""
    base, query = _split_query(path)
    return join(as_path(os.path.dirname(base) + query), name)


def file_name(path: str) -> str:
    """Returns the last part of a path, with a web address's percent-encoding undone."""
    name = os.path.basename(path)
    return urllib.parse.unquote(name) if is_web(path) else name


def real(path: str) -> str:
    """Returns a local path with its links resolved, or a URL with its secrets. Never show it."""
    return address(path) if is_url(path) else os.path.realpath(path)


def is_stray(name: str) -> bool:
    """Tells whether a name is hidden, or is one that file managers and archivers leave behind."""
    return name.startswith(".") or name.lower() in _STRAY_NAMES


def _split_query(path: str) -> tuple[str, str]:
    """Splits a web address before its `?`. In any other path, that is an ordinary character."""
    if not is_web(path):
        return path, ""
    base, question_mark, query = address(path).partition("?")
    return base, question_mark + query
