"""A few lines that give fixed answers, in an image with the right tag and the marker."""

from previewer.builder import Builder
from previewer.registry import Layer
from previewer.source import Files

STUB = b"""
import http.server, json, os, signal
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        about = {"pull_request": int(os.environ["PULL_REQUEST"]), "commit": os.environ["COMMIT"]}
        self.wfile.write(json.dumps({"status": "ok", "name": "social-gateway", **about}).encode())
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


class Stub(Builder):
    command = ["python3", "stub.py"]

    def layers(self, commit: str, files: Files) -> list[Layer]:
        return [self.app_layer(commit, {"stub.py": STUB})]

    def warm_up(self) -> None:
        pass
