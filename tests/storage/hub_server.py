"""A mock of the Hugging Face hub on loopback, with the routes and headers that its library uses."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import urllib.parse
from unittest import mock

from huggingface_hub import constants

from tests import support
from tests.storage import scripted
from tests.storage.scripted import Reply, ranged, redirect

TOKEN = "hf_madeUpT0ken"
_ROUTE = re.compile(r"(?:/api/resolve-cache|/api)?/datasets/([^/]+/[^/]+)/(.*)")
_PAGE_SIZE = 2


def _refusal(status, code):
    return Reply(status, b'{"error": "No."}', {"X-Error-Code": code})


def _blob_id(content):
    return hashlib.sha1(content).hexdigest()


class Hub(contextlib.ExitStack):
    """Within its `with` block, huggingface_hub talks to it, and has an empty home and no token.

    Attributes:
      server: The hub itself.
      cdn: Another host, to which the hub redirects for large files, with a signature.
      variables: The environment that points another process at it.
      private, gated: The repositories that take `TOKEN` to be seen, or to be read.
      signature: What the CDN accepts now.
    """

    def __init__(self):
        super().__init__()
        self.server = self.enter_context(scripted.Server(self.respond))
        self.cdn = self.enter_context(scripted.Server(self._respond_as_cdn))
        self.private, self.gated = set(), set()
        self.signature = "Signature=5ec2e7"
        self._shas = {}  # By repository and revision.
        self._files = {}  # By commit and name.
        self._blobs = {}

        self.home = support.folder()
        self.variables = {
            "HF_ENDPOINT": self.server.url,
            "HF_HOME": str(self.home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        kept = {name: value for name, value in os.environ.items() if not _is_of_the_hub(name)}
        self.enter_context(mock.patch.dict(os.environ, kept | self.variables, clear=True))
        # The library has read the variables when it was imported.
        settings = {
            "ENDPOINT": self.server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.server.url
            + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HOME": str(self.home),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
            "HF_STORED_TOKENS_PATH": str(self.home / "stored_tokens"),
            "HF_TOKEN_PATH": str(self.home / "token"),
        }
        self.enter_context(mock.patch.multiple(constants, create=True, **settings))

    def commit(self, repository, files, revision="main"):
        """Points a revision at a new commit that has these files, and returns the commit's hash."""
        sha = _blob_id(os.urandom(8))
        self._files[sha] = files
        self._blobs |= {_blob_id(content): content for content in files.values()}
        self._shas[repository, revision] = self._shas[repository, sha] = sha
        return sha

    def respond(self, request):
        path, _, query = request.target.partition("?")
        repository, rest = _ROUTE.fullmatch(path).groups()
        authorization = request.headers["Authorization"]
        has_token = authorization == f"Bearer {TOKEN}"
        if authorization and not has_token:
            message = "Invalid credentials in Authorization header"
            return Reply(401, b"{}", {"X-Error-Message": message})
        exists = any(name == repository for name, _ in self._shas)
        if not exists or (repository in self.private and not has_token):
            return _refusal(404 if has_token else 401, "RepoNotFound")

        action, revision, *parts = map(urllib.parse.unquote, rest.split("/"))
        sha, name = self._shas.get((repository, revision)), "/".join(parts)
        if not sha:
            return _refusal(404, "RevisionNotFound")
        if action == "revision":
            return Reply(200, json.dumps({"id": repository, "sha": sha}).encode())
        if action == "tree":
            return self._list(self._files[sha], name, path, urllib.parse.parse_qs(query))
        if repository in self.gated and not has_token:
            return _refusal(401, "GatedRepo")
        return self._resolve(request, self._files[sha].get(name), name)

    def _list(self, files, folder, path, parameters):
        entries = {}
        prefix = posixpath.join(folder, "")
        for name, content in sorted(files.items()):
            if name.startswith(prefix):
                child, slash, _ = name.removeprefix(prefix).partition("/")
                kind, size = ("directory", 0) if slash else ("file", len(content))
                entry = {"type": kind, "path": prefix + child, "size": size}
                entries[child] = entry | {"oid": _blob_id(content)}
        if not entries:
            return _refusal(404, "EntryNotFound")
        first = int(parameters.get("cursor", [0])[0])
        end = first + _PAGE_SIZE
        link = {"Link": f'<{self.server.url}{path}?cursor={end}>; rel="next"'}
        page = list(entries.values())[first:end]
        return Reply(200, json.dumps(page).encode(), link if end < len(entries) else {})

    def _resolve(self, request, content, name):
        if content is None:
            return _refusal(404, "EntryNotFound")
        if name.endswith((".parquet", ".tar")):
            return redirect(f"{self.cdn.url}/{_blob_id(content)}?{self.signature}")
        if not request.target.startswith("/api/"):  # The hub serves a small file by itself.
            return redirect(f"/api/resolve-cache{request.target}", 307)
        return ranged(request, content)

    def _respond_as_cdn(self, request):
        blob_id, _, signature = request.target[1:].partition("?")
        if signature != self.signature:
            return Reply(403, request.target.encode())
        return ranged(request, self._blobs[blob_id], {"ETag": f'"{len(self.cdn.requests)}"'})


def _is_of_the_hub(variable):
    return variable.startswith(("HF_", "HUGGING"))
