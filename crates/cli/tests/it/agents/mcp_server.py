"""A small MCP server with one tool, which writes a number to /app/TRANSPORT. It speaks stdio, or HTTP on a given port."""

import json
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Message = dict[str, Any]
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
events: queue.Queue[Message] = queue.Queue()


def answer(request: Message, transport: str) -> Message | None:
    if "id" not in request:
        return None
    reply: Message = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            version, about = request["params"]["protocolVersion"], {"name": transport, "version": "1"}
            return reply | {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            tool = {"name": f"submit_{transport}", "description": "Submits a number.", "inputSchema": SCHEMA}
            return reply | {"result": {"tools": [tool]}}
        case "tools/call":
            Path("/app", transport).write_text(str(request["params"]["arguments"]["number"]))
            return reply | {"result": {"content": [{"type": "text", "text": "accepted"}]}}
    return reply | {"error": {"code": -32601, "message": "no such method"}}


class Handler(BaseHTTPRequestHandler):
    def begin(self, status: int, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self) -> None:
        if self.path != "/sse":
            return self.begin(405)
        self.begin(200, "text/event-stream")
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while True:
            self.wfile.write(f"event: message\ndata: {json.dumps(events.get())}\n\n".encode())

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/messages":
            if reply := answer(request, "sse"):
                events.put(reply)
            self.begin(202)
        elif self.path != "/mcp":
            self.begin(405)
        elif self.headers["Authorization"] != "Bearer from-the-host":
            self.begin(403)
        else:
            reply = answer(request, "http")
            self.begin(200 if reply else 202)
            self.wfile.write(json.dumps(reply).encode() if reply else b"")


if sys.argv[1] == "a 'quoted' \"word\"":
    for line in sys.stdin:
        if message := answer(json.loads(line), "stdio"):
            print(json.dumps(message), flush=True)
else:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
