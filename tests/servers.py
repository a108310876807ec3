"""Servers on loopback: a web server that can misbehave, and a real S3 server."""

import contextlib
import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path
from unittest import mock

from tests import support


class Web(http.server.ThreadingHTTPServer):
    """Serves a folder. `mishap(name)` may give a status, "cut", "stall" or "whole" for a GET."""

    request_queue_size = 1024

    def __init__(self, folder, etags=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.etags, self.url = (
            Path(folder),
            etags,
            f"http://127.0.0.1:{self.server_port}",
        )
        self.mishap, self.query, self.wait = lambda name: None, "", 0
        self.sent, self.busy, self.busiest, self.lock = [], 0, 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, (name, _, query) = self.server, self.path[1:].partition("?")
        path, is_get = server.folder / urllib.parse.unquote(name), self.command == "GET"
        with server.lock:
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
        time.sleep(server.wait)
        with server.lock:
            server.busy -= 1
        mishap = server.mishap(name) if is_get else None
        if query != server.query or (query and not is_get):  # A signature is for one method.
            return self.send_error(403, explain=self.path)
        if isinstance(mishap, int) or not path.is_file():
            return self.send_error(mishap if path.is_file() else 404, explain=self.path)
        time.sleep(1 if mishap == "stall" else 0)

        data, stat = path.read_bytes(), path.stat()
        asked = mishap != "whole" and re.fullmatch(
            r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""
        )
        start, stop = (int(asked[1]), int(asked[2] or len(data)) + 1) if asked else (0, len(data))
        if asked and start >= len(data):
            return self.send_error(416)
        body = data[start:stop]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(body))
        self.send_header("Last-Modified", self.date_time_string(stat.st_mtime))
        if server.etags:
            self.send_header("ETag", f'"{stat.st_mtime_ns}"')
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(data)}")
        self.end_headers()
        if is_get:
            server.sent.append((name, len(body)))
            self.close_connection = mishap == "cut"
            self.wfile.write(body[: len(body) // 2] if mishap == "cut" else body)


def weed():
    """SeaweedFS's program, from conda-forge's package seaweedfs."""
    return shutil.which("weed")


@contextlib.contextmanager
def s3():
    """Sets the variables for a server that has the bucket "data"."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
        ports = [each.getsockname()[1] for each in sockets]
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    folder, keys = support.folder(), {"accessKey": "made-up", "secretKey": "made-up-too"}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    arguments = [f"-{name}={port}" for name, port in zip(names, ports)]
    arguments += ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    arguments += [f"-dir={folder}", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"]
    arguments += ["-master.volumeSizeLimitMB=64", "-volume.max=20", "-volume.minFreeSpace=0"]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    with subprocess.Popen([weed(), "server", *arguments], **quiet) as server:
        try:
            with mock.patch.dict(os.environ, variables):
                _wait_for_the_bucket(ports[0])
                yield
        finally:
            server.kill()


def _wait_for_the_bucket(port):
    import obstore.store

    for _ in range(300):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.1)
    # An administrator's first object makes its bucket.
    obstore.store.S3Store("data", client_options={"allow_http": True}).put("ready", b"x")
