"""The base classes of the tests' HTTP servers."""

import http.server
import threading


class Server(http.server.ThreadingHTTPServer):
    """Serves at `url`, on a free port of loopback, until its `with` block ends."""

    request_queue_size = 1024

    def __init__(self, handler, tls_context=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        options = {"poll_interval": 0.01}
        threading.Thread(target=self.serve_forever, kwargs=options, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Clients hang up in mid-request.


class Handler(http.server.BaseHTTPRequestHandler):
    """Keeps its connection open, answers at once, and logs nothing."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass
