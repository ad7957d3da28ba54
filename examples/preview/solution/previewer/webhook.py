"""The server that takes Gitea's deliveries. It answers at once, and leaves the work to the queue."""

import hmac
import json
import logging
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from previewer.settings import Settings

PORT = 8080
MAX_BYTES = 4 << 20
ACTIONS = ("opened", "reopened", "synchronized", "closed", "deleted")
log = logging.getLogger(__name__)


def server(settings: Settings, notify: Callable[[int], None]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            self.answer(200 if self.path == "/health" else 404)

        def do_POST(self) -> None:
            self.answer(self.receive() if self.path == "/hook" else 404)

        def receive(self) -> int:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal():
                return 411
            if int(length) > MAX_BYTES:
                return 413
            body = self.rfile.read(int(length))
            signature = hmac.new(settings.webhook_secret.encode(), body, "sha256").hexdigest()
            if not hmac.compare_digest(signature.encode(), self.headers.get("X-Gitea-Signature", "").encode()):
                log.warning("refused a delivery from %s with a wrong signature", self.client_address[0])
                return 401
            if self.headers.get("X-Gitea-Event") != "pull_request":
                return 204
            try:
                event = json.loads(body)
                repository, action, number = event["repository"]["full_name"], event["action"], int(event["number"])
            except (ValueError, LookupError, TypeError):
                return 400
            if repository != settings.repository or action not in ACTIONS:
                return 204
            log.info("#%d was %s", number, action)
            notify(number)
            return 202

        def answer(self, status: int) -> None:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    return ThreadingHTTPServer(("", PORT), Handler)
