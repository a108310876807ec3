"""Serves a folder on loopback, and prints its port. A reply takes 20 ms, and 100 MB a second."""

import asyncio
import contextlib
import os
import re
import sys

_CALL_SECONDS, _BYTES_A_SECOND = 0.02, 1e8


def reply(request: str) -> bytes:
    method, name, _ = request.split(maxsplit=2)
    if not os.path.isfile(path := os.path.join(sys.argv[1], os.path.normpath(name).lstrip("/"))):
        return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    size = os.path.getsize(path)
    byte_range = re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)
    if byte_range:
        start, stop = int(byte_range[1]), min(int(byte_range[2]) + 1, size)
        head = f"HTTP/1.1 206 OK\r\nContent-Range: bytes {start}-{stop - 1}/{size}\r\n"
    else:
        start, stop = 0, size
        head = "HTTP/1.1 200 OK\r\n"
    head += f'ETag: "1"\r\nContent-Length: {stop - start}\r\n\r\n'
    body_size = stop - start if method == "GET" else 0
    with open(path, "rb", buffering=0) as file:
        return head.encode() + os.pread(file.fileno(), body_size, start)


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with (
        contextlib.suppress(asyncio.IncompleteReadError, ConnectionError),
        contextlib.closing(writer),
    ):
        while True:
            content = reply((await reader.readuntil(b"\r\n\r\n")).decode())
            await asyncio.sleep(_CALL_SECONDS + len(content) / _BYTES_A_SECOND)
            writer.write(content)
            await writer.drain()


async def main() -> None:
    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
