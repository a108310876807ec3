"""A mock of S3, Google Cloud Storage and Azure Blob Storage on loopback, after their REST guides.

It also stands in for their token and metadata services, and for a proxy.
"""

import base64
import contextlib
import hashlib
import hmac
import json
import os
import re
import urllib.parse
from typing import NamedTuple
from unittest import mock
from xml.sax.saxutils import escape

from tests import loopback, support

AZURE_ACCOUNT = "photos"
AZURE_KEY = base64.b64encode(b"a made-up key").decode()
_CLOUD_VARIABLES = re.compile(
    r"AWS_|AZURE_|BOTO_|CLOUDSDK_|GCE_|GOOGLE_|IDENTITY_|IMDS_|MSI_|STORAGE_EMULATOR|\w+_PROXY$",
    re.IGNORECASE,
)
_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


@contextlib.contextmanager
def isolated(**variables):
    """Hides the machine's own credentials, and keeps every cloud library on loopback.

    Yields the new home folder, which is also all of the PATH, so that no provider's CLI is found.
    """
    home = support.folder()
    nowhere = "127.0.0.1:9"
    environment = {
        name: value for name, value in os.environ.items() if not _CLOUD_VARIABLES.match(name)
    }
    environment |= {
        "HOME": str(home),
        "PATH": str(home),
        "AWS_CONFIG_FILE": str(home / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "credentials"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "BOTO_CONFIG": str(home / "boto"),
        "AZURE_AUTHORITY_HOST": f"https://{nowhere}",
        "AZURE_CONFIG_DIR": str(home),
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{nowhere}",
        "AZURE_TOKEN_CREDENTIALS": "dev",  # It leaves out managed identities.
        "CLOUDSDK_CONFIG": str(home),
        "GCE_METADATA_HOST": nowhere,
        "GCE_METADATA_IP": nowhere,
        "GOOGLE_CLOUD_PROJECT": "made-up",  # Or google-auth would ask Google for it.
        "NO_GCE_CHECK": "true",
        # Should a request for a real host or a metadata address be made all the same, it ends here.
        "HTTP_PROXY": f"http://{nowhere}",
        "HTTPS_PROXY": f"http://{nowhere}",
        "NO_PROXY": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, environment | variables, clear=True):
        yield home


class Request(NamedTuple):
    """A request to the store.

    Attributes:
      signer: The access key's id, the bearer token, the SAS's signature, "key" for a valid shared
        key, or "" if it is anonymous.
      region: The region that an S3 request is signed for.
    """

    method: str
    host: str
    key: str
    query: dict
    signer: str
    region: str


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = ()


def error(status, code="", message="", extra="", **headers):
    """Returns a failure in the form that all three stores use."""
    body = f"<Error><Code>{code}</Code><Message>{message}</Message>{extra}</Error>"
    named = tuple((name.replace("_", "-"), value) for name, value in headers.items())
    return Reply(status, body.encode(), named)


def as_json(**fields):
    return Reply(200, json.dumps(fields).encode(), (("Content-Type", "application/json"),))


class Store(loopback.Server):
    """Serves buckets until its `with` block ends. Azure's are below `/AZURE_ACCOUNT`.

    Attributes:
      url: Its address.
      objects: The content for each key. All buckets have the same, but "absent" does not exist.
      signers: Whose requests are accepted (see `Request`). None accepts all.
      mishap: Takes each `Request`, and returns None to serve it, a `Reply`, or "cut".
      services: For the start of a path outside the store, a function that returns its `Reply`.
      requests: Every `Request` so far.
      page_size: How many entries a page of a listing has.
      connections: The open connections.
    """

    def __init__(self):
        super().__init__(_Handler)
        self.objects = {}
        self.signers = None
        self.mishap = lambda request: None
        self.services = {}
        self.requests = []
        self.page_size = 1000
        self.connections = set()


class _Handler(loopback.Handler):
    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        finally:
            self.server.connections.remove(self)

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.url = urllib.parse.urlsplit(self.path)  # To a proxy, the path is a whole URL.
        self.is_azure = self.url.path.startswith(f"/{AZURE_ACCOUNT}/")
        services = self.server.services
        starts = [start for start in services if self.url.path.startswith(start)]
        self.is_cut = False
        reply = services[max(starts, key=len)]() if starts else self._serve_store()
        self.send_response(reply.status)
        for name, value in (*reply.headers, ("Content-Length", len(reply.body))):
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.close_connection = self.is_cut
            self.wfile.write(reply.body[:-1] if self.is_cut else reply.body)

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET

    def _serve_store(self):
        path = self.url.path.removeprefix(f"/{AZURE_ACCOUNT}") if self.is_azure else self.url.path
        bucket, _, key = urllib.parse.unquote(path[1:]).partition("/")
        query = dict(urllib.parse.parse_qsl(self.url.query, keep_blank_values=True))
        request = Request(self.command, self.headers["Host"], key, query, *self._signer(query))
        self.server.requests.append(request)
        mishap = self.server.mishap(request)
        if isinstance(mishap, Reply):
            return mishap
        self.is_cut = mishap == "cut"
        if self.server.signers is not None and request.signer not in self.server.signers:
            return error(403, "AccessDenied", "Access Denied")
        if bucket == "absent":
            code = "ContainerNotFound" if self.is_azure else "NoSuchBucket"
            return error(404, code, "The specified bucket does not exist")
        if self.command == "PUT":
            self.server.objects[key] = self.body
            return Reply(201 if self.is_azure else 200, headers=(("ETag", '"new"'),))
        if self.command in ("DELETE", "POST"):
            return self._delete(key)
        return self._get(key) if key else self._list(query)

    def _signer(self, query):
        scheme, _, value = (self.headers["Authorization"] or "").partition(" ")
        if scheme == "AWS4-HMAC-SHA256":
            key_id, _, region, *_ = value.removeprefix("Credential=").split("/")
            return key_id, region
        if scheme == "SharedKey":
            return "key" if value == self._shared_key(query) else "wrong key", ""
        return value or query.get("sig", ""), ""

    def _shared_key(self, query):
        standard = (
            "Content-Encoding Content-Language Content-Length Content-MD5 Content-Type Date "
            "If-Modified-Since If-Match If-None-Match If-Unmodified-Since Range"
        )
        text = f"{self.command}\n"
        for name in standard.split():
            value = self.headers[name] or ""
            text += "\n" if value == "0" else f"{value}\n"
        for name in sorted(map(str.lower, self.headers)):
            if name.startswith("x-ms-"):
                text += f"{name}:{self.headers[name]}\n"
        text += f"/{AZURE_ACCOUNT}{self.url.path}"
        text += "".join(f"\n{name}:{query[name]}" for name in sorted(query))
        digest = hmac.digest(base64.b64decode(AZURE_KEY), text.encode(), "sha256")
        return f"{AZURE_ACCOUNT}:{base64.b64encode(digest).decode()}"

    def _get(self, key):
        if key not in self.server.objects:
            return error(404, "BlobNotFound" if self.is_azure else "NoSuchKey")
        data = self.server.objects[key]
        headers = (("ETag", f'"{hashlib.sha256(data).hexdigest()}"'), ("Last-Modified", _DATE))
        if not self.headers["Range"]:
            return Reply(200, data, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return error(416, "InvalidRange")
        body = data[first : last + 1]
        content_range = f"bytes {first}-{first + len(body) - 1}/{len(data)}"
        return Reply(206, body, (*headers, ("Content-Range", content_range)))

    def _delete(self, key):
        """Google deletes one object at a time. obstore asks the others in their batch forms."""
        if self.command == "DELETE":
            del self.server.objects[key]
            return Reply(204)
        if not self.is_azure:
            key = re.search("<Key>(.*)</Key>", self.body.decode())[1]
            del self.server.objects[key]
            return Reply(
                200, b"<DeleteResult><Deleted><Key>%s</Key></Deleted></DeleteResult>" % key.encode()
            )
        del self.server.objects[re.search(r"DELETE /\w+/\w+/([^?\s]+)", self.body.decode())[1]]
        part = (
            "--end\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\n"
            "HTTP/1.1 202 Accepted\r\nx-ms-version: 2023-11-03\r\n\r\n--end--\r\n"
        )
        return Reply(202, part.encode(), (("Content-Type", "multipart/mixed; boundary=end"),))

    def _list(self, query):
        prefix = query.get("prefix", "")
        entries = set()  # (name, whether it is a common prefix)
        for key in self.server.objects:
            if key.startswith(prefix):
                name, slash, _ = key.removeprefix(prefix).partition("/")
                is_rolled_up = bool(slash and query.get("delimiter"))
                entries.add((f"{prefix}{name}/" if is_rolled_up else key, is_rolled_up))
        first = int(query.get("marker") or query.get("continuation-token") or 0)
        end = first + self.server.page_size
        page = sorted(entries)[first:end]
        token = end if end < len(entries) else ""
        if self.is_azure:
            return Reply(200, self._azure_page(page, token).encode())
        return Reply(200, self._s3_page(page, token, "encoding-type" in query).encode())

    def _s3_page(self, page, token, is_encoded):
        """Google's XML API has the same form."""
        text = "<EncodingType>url</EncodingType>" if is_encoded else ""
        for name, is_prefix in sorted(page, key=lambda entry: entry[1]):
            shown = urllib.parse.quote_plus(name, "/") if is_encoded else escape(name)
            shown = re.sub(r"[\x00-\x1f]", lambda match: f"&#x{ord(match[0]):x};", shown)
            if is_prefix:
                text += f"<CommonPrefixes><Prefix>{shown}</Prefix></CommonPrefixes>"
            else:
                text += (
                    f"<Contents><Key>{shown}</Key><Size>{len(self.server.objects[name])}</Size>"
                    "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
                )
        if token:
            text += f"<NextContinuationToken>{token}</NextContinuationToken>"
        namespace = "http://s3.amazonaws.com/doc/2006-03-01/"
        return f'<ListBucketResult xmlns="{namespace}">{text}</ListBucketResult>'

    def _azure_page(self, page, token):
        text = ""
        for name, is_prefix in page:
            element = f"<Name>{escape(name)}</Name>"
            if re.search(r"[\x00-\x1f]", name):
                element = f'<Name Encoded="true">{urllib.parse.quote(name)}</Name>'
            if is_prefix:
                text += f"<BlobPrefix>{element}</BlobPrefix>"
            else:
                text += (
                    f"<Blob>{element}<Properties><Last-Modified>{_DATE}</Last-Modified>"
                    f"<Content-Length>{len(self.server.objects[name])}</Content-Length>"
                    "<Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
                )
        marker = f"<NextMarker>{token}</NextMarker>"
        return f"<EnumerationResults><Blobs>{text}</Blobs>{marker}</EnumerationResults>"
