"""Paths and URLs, as text."""

import os
import re
import urllib.parse
from typing import Self

# A web address's password and query. Both Python and the graph's RE2 read this.
SECRETS = r"^(https?://)(?:[^/?]*@)?([^?]*)(?:\?.*)?"
_URL = re.compile(r"\w+://")
_STRAYS = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


class Signed(str):
    """A URL whose text lacks its query and password, so that no message or name can show them."""

    address: str

    def __new__(cls, address: str) -> Self:
        url = super().__new__(cls, re.sub(SECRETS, r"\1\2", address))
        url.address = address
        return url


def as_path(name: str) -> str:
    """What a user typed, in the form that the other functions take."""
    if isinstance(name, Signed):
        return name
    if not is_url(name):
        return os.path.expanduser(name)
    if is_web(name):
        return Signed(name) if "?" in name or "@" in name else name
    if query := re.search(r"\?\w+=", name):
        raise ValueError(f"{name[: query.start()]}: only an http(s):// URL may have a query.")
    return name.removeprefix("file://")


def address(path: str) -> str:
    """With its secrets. It is for a request, and never to be shown."""
    return path.address if isinstance(path, Signed) else path


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def spelled(folder: str, name: str) -> str:
    """A relative name, as it is written after that folder's path."""
    return urllib.parse.quote(os.fsencode(name)) if is_web(folder) else name


def join(folder: str, name: str) -> str:
    """A name from a listing or from the data. It never leads to another store than the folder's."""
    if not is_url(folder):
        return os.path.join(folder or "." * is_url(name), name)
    base, mark, query = address(folder).partition("?") if is_web(folder) else (folder, "", "")
    return as_path(f"{base.rstrip('/')}/{spelled(folder, name)}{mark}{query}")


def resolved(folder: str, name: str) -> str:
    """`join`, with any ../ taken out."""
    name = os.path.normpath(name)
    while is_url(folder) and f"{name}/".startswith("../"):
        folder, name = os.path.dirname(folder.rstrip("/")), name[3:] or "."
    path = folder if name == "." else join(folder, name)
    return path if is_url(path) else os.path.normpath(path)


def beside(path: str, name: str) -> str:
    """Another file of the same folder."""
    base, mark, query = address(path).partition("?") if is_web(path) else (path, "", "")
    return join(as_path(os.path.dirname(base) + mark + query), name)


def file_name(path: str) -> str:
    name = os.path.basename(path)
    return urllib.parse.unquote(name) if is_web(path) else name


def real(path: str) -> str:
    """The same text for any two names of one file. It has a URL's secrets."""
    return address(path) if is_url(path) else os.path.realpath(path)


def is_stray(name: str) -> bool:
    """Whether it is something that a file manager or an archiver left."""
    return name.startswith(".") or name.lower() in _STRAYS
