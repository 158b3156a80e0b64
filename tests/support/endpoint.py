"""An OpenAI-compatible server on loopback that says what a test tells it to."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"


def event(**fields) -> bytes:
    return b"data: " + json.dumps(fields, ensure_ascii=False).encode() + b"\n\n"


def delta(content=None, finish=None, **more) -> bytes:
    choice = {"index": 0, "delta": {"content": content, **more}, "finish_reason": finish}
    return event(choices=[choice], usage=None)


def usage(completion, prompt=7) -> bytes:
    return event(choices=[], usage={"prompt_tokens": prompt, "completion_tokens": completion})


def reply(*words) -> list:
    return [*map(delta, words), delta(finish="stop"), usage(len(words)), DONE]


@dataclass
class Status:
    code: int
    body: object = ""


@dataclass
class Request:
    path: str
    authorization: str | None
    body: dict


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        models = self.server.models
        listing = {"data": [{"id": name} for name in models or ()]}
        self._answer(Status(404) if models is None else Status(200, listing))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, self.headers["Authorization"], body))
        script = self.server.scripts.pop(0)
        if isinstance(script, Status):
            return self._answer(script)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        try:
            for step in script:
                self.wfile.write(step) if isinstance(step, bytes) else time.sleep(step)
        except ConnectionError:
            self.server.hung_up.set()
        return None

    def _answer(self, status):
        self.send_response(status.code)
        self.end_headers()
        self.wfile.write(json.dumps(status.body).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted_server():
    """Each request takes the next of `scripts`: a Status, or bytes to send and seconds to wait."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.scripts, server.requests, server.models = [], [], ["tiny"]
        server.hung_up = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
