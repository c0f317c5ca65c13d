"""The outside world of the tests on several hosts: it counts every request that reaches it."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class World(ThreadingHTTPServer):
    request_queue_size, block_on_close = 1_024, False

    def __init__(self, host, tls):
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{host}:{self.server_port}"
        self.received = []  # paths
        self.released = defaultdict(threading.Event)  # by mission

    def count(self):
        return Counter(self.received)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(path := self.path[1:])
        if path.endswith("/hold"):
            self.server.released[path.partition("/")[0]].wait(200)
        time.sleep(0.1)  # so that faults meet writes in flight
        body = self.headers.get("X-Key", "")[-5:].encode()
        with suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def world(host, tls=None):
    with World(host, tls) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
