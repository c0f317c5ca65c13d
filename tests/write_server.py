"""A loopback HTTP server that fails as the request's path says, and counts what arrives."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REJECTION = {"error": {"message": "declined", "code": 429}}


class Handler(BaseHTTPRequestHandler):
    """The first path segment lists a behavior for each arrival, as `drop-409`. The last repeats."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        script = self.path.split("/")[1]
        behaviors = script.split("-")
        behavior = behaviors[min(self.server.scripts.count(script), len(behaviors) - 1)]
        self.server.scripts.append(script)
        self.server.keys.append(self.headers.get("idempotency-key"))
        if behavior == "hang":
            self.rfile.read(1)  # until the client gives up
        elif behavior != "drop":
            body = json.dumps(REJECTION).encode()
            self.send_response(200 if behavior == "cut" else int(behavior))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body) + (behavior == "cut")))
            self.send_header("Retry-After-Ms", "1")
            if behavior == "303":
                self.send_header("Location", "/500")
            if self.path.endswith("/unsent"):
                self.send_header("Missionlog-Unsent", "1")
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass


class WriteServer(ThreadingHTTPServer):
    def __init__(self, refused_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scripts, self.keys = [], []  # one entry for each arrival
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refused_port = refused_port
        self.refused_url = f"http://127.0.0.1:{refused_port}"

    def get_url(self, script):
        return self.refused_url if script == "refused" else f"{self.url}/{script}"

    def create_sdk_call(self, sdk, script, api_key="dummy", max_retries=2):
        url, messages = self.get_url(script), [{"role": "user", "content": "hi"}]
        if sdk == "google":
            from google import genai

            retries = {"attempts": max_retries + 1, "initial_delay": 0.001, "jitter": 0.001}
            options = {"base_url": url, "retry_options": retries}
            client = genai.Client(api_key=api_key, http_options=options)
            return lambda: client.models.generate_content(model="m", contents="hi")
        options = {"base_url": url, "api_key": api_key, "max_retries": max_retries}
        if sdk == "anthropic":
            import anthropic

            create = anthropic.Anthropic(**options).messages.create
        else:
            import openai

            client_class = openai.AsyncOpenAI if sdk == "openai async" else openai.OpenAI
            create = client_class(**options).chat.completions.create
        return partial(create, model="m", messages=messages, max_tokens=1)


@contextmanager
def run_write_server():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        with WriteServer(refusing.getsockname()[1]) as server:
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()
