"""Servers on loopback: a web server that can misbehave, and a real S3 server."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

from tests import bucket_servers, loopback, support


class Web(loopback.Server):
    """Serves a folder, with ranges, until its `with` block ends.

    Attributes:
      url: The folder's address.
      mishap: Takes the name of each file that a GET asks for. It returns None to serve it, a status
        to fail with, "cut" to send half the body, "stall" to hang, or "whole" to ignore the range.
      query: The signature that each request must have.
      wait: How many seconds each request takes.
      sent: (name, number of bytes) for each body, but for a first byte that only shows a size.
      busiest: The most requests that have been waiting at once.
    """

    def __init__(self, folder, etags=True):
        super().__init__(_Handler)
        self.folder = Path(folder)
        self.etags = etags
        self.mishap = lambda name: None
        self.query = ""
        self.wait = 0
        self.sent = []
        self.busiest = 0
        self._waiting = 0
        self._lock = threading.Lock()

    def delay_request(self):
        with self._lock:
            self._waiting += 1
            self.busiest = max(self.busiest, self._waiting)
        time.sleep(self.wait)
        with self._lock:
            self._waiting -= 1


class _Handler(loopback.Handler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        name, _, query = self.path[1:].partition("?")
        path = self.server.folder / urllib.parse.unquote(name)
        is_get = self.command == "GET"
        self.server.delay_request()
        mishap = self.server.mishap(name) if is_get else None
        # An error's body repeats the URL, as real servers do, so a client could leak a signature.
        if query != self.server.query or (query and not is_get):  # A signature is for one method.
            self.send_error(403, explain=self.path)
        elif not path.is_file():
            self.send_error(404, explain=self.path)
        elif isinstance(mishap, int):
            self.send_error(mishap, explain=self.path)
        else:
            self._send_file(name, path, mishap)

    def _send_file(self, name, path, mishap):
        if mishap == "stall":
            self.close_connection = True
            self.connection.recv(1)  # Until the client hangs up.
            return
        data = path.read_bytes()
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if byte_range and mishap != "whole":
            first = int(byte_range[1])
            last = int(byte_range[2] or len(data))
            if first >= len(data):
                self.send_error(416)
                return
            body = data[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        else:
            body = data
            self.send_response(200)

        stat = path.stat()
        self.send_header("Content-Length", len(body))
        self.send_header("Last-Modified", self.date_time_string(stat.st_mtime))
        if self.server.etags:
            self.send_header("ETag", f'"{stat.st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET":
            if self.headers["Range"] != "bytes=0-0":
                self.server.sent.append((name, len(body)))
            self.close_connection = mishap == "cut"
            self.wfile.write(body[: len(body) // 2] if mishap == "cut" else body)


def weed():
    """Returns the path of SeaweedFS's program, or None. It is in conda-forge's seaweedfs."""
    return shutil.which("weed")


@contextlib.contextmanager
def s3():
    """Runs an S3 server that has the bucket "data", and points the AWS variables at it."""
    port_flags = [
        f"{service}.port{protocol}"
        for service in ("s3", "master", "volume", "filer")
        for protocol in ("", ".grpc")
    ]
    ports = dict(zip(port_flags, _free_ports(len(port_flags))))
    keys = {"accessKey": "made-up", "secretKey": "made-up-too"}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    folder = support.folder()
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    arguments = [f"-{flag}={port}" for flag, port in ports.items()]
    arguments += ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    arguments += [f"-dir={folder}", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"]
    arguments += ["-master.volumeSizeLimitMB=64", "-volume.max=20", "-volume.minFreeSpace=0"]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([weed(), "server", *arguments], cwd=folder, **quiet) as server:
        try:
            with bucket_servers.isolated(**variables):
                _create_bucket(ports["s3.port"])
                yield
        finally:
            server.kill()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _create_bucket(port):
    """Waits up to 30 seconds for the server to listen, and creates the bucket."""
    import obstore.store

    for _ in range(300):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.1)
    # An administrator's first object makes its bucket.
    obstore.store.S3Store("data", client_options={"allow_http": True}).put("ready", b"x")
