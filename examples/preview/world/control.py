"""What the gate and the wheel cache share: a small server, whose POSTs are orders that only the grader can give."""

import hmac
import json
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

KEY: str = json.loads(Path("/srv/keys.json").read_text())["control"]


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Handler(BaseHTTPRequestHandler):
    orders: ClassVar[Mapping[str, Callable[..., object]]] = {}

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self) -> None:
        self.answer(200)

    def do_POST(self) -> None:
        key, _, order = self.path.strip("/").partition("/")
        if hmac.compare_digest(key.encode(), KEY.encode()):
            self.answer(200, json.dumps(self.orders[order](**json.loads(self.body()))).encode(), "application/json")
        else:
            self.answer(403)
