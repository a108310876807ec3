"""A web server on loopback whose replies a test writes, and a retry policy that takes no time."""

import contextlib
import math
import re
import ssl
from email.message import Message
from typing import NamedTuple
from unittest import mock

from tests import loopback
from tfext.storage import retrying


class Request(NamedTuple):
    target: str  # The path and query, exactly as they were sent.
    headers: Message


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: dict | None = None
    is_chunked: bool = False


STALL = Reply(status=0)  # The server says nothing until the client hangs up.


def redirect(location, status=302):
    return Reply(status, headers={"Location": location})


def ranged(request, content, headers=None):
    """Returns the reply of a server that honours ranges."""
    headers = {"ETag": '"1"', **(headers or {})}
    byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")
    if not byte_range:
        return Reply(200, content, headers)
    first, last = int(byte_range[1]), min(int(byte_range[2]), len(content) - 1)
    if first >= len(content):
        return Reply(416)
    headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
    return Reply(206, content[first : last + 1], headers)


@contextlib.contextmanager
def short_policy(**changes):
    """Makes requests give up within about a second, as in a process that has sent none yet."""
    policy = retrying.Policy(0.3, first_contact=0.1, stall=1, first_pause=0.01, max_pause=0.05)
    state = {"_hosts_that_answered": set(), "_given_up_at": {}, "_warned_at": -math.inf}
    with mock.patch.multiple(retrying, POLICY=policy._replace(**changes), **state):
        yield


class Server(loopback.Server):
    """Answers each GET with `respond(request)`, and HEAD with 405, until its `with` block ends.

    Attributes:
      url: Its scheme, host and port.
      requests: All that it has got.
      num_connections: How many it has accepted.
    """

    def __init__(self, respond, certificate=None):
        context = None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
        super().__init__(_Handler, context)
        self.respond = respond
        self.requests = []
        self.num_connections = 0

    def process_request(self, *arguments):
        self.num_connections += 1
        super().process_request(*arguments)


class _Handler(loopback.Handler):
    def do_HEAD(self):
        self.send_error(405)

    def do_CONNECT(self):
        self.do_GET()

    def do_GET(self):
        request = Request(self.requestline.split()[1], self.headers)
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply == STALL:
            self.close_connection = True
            self.connection.recv(1)
            return
        self.send_response(reply.status)
        for name, value in (reply.headers or {}).items():
            self.send_header(name, value)
        body = reply.body
        if reply.is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
