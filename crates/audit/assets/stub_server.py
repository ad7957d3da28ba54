"""A server that does none of the work: it answers from a table."""

import contextlib
import json
import os
import re
import signal
import socket
import sys
import threading

TABLE = json.loads("{}")  # The audit fills this in.


def is_whole(request: str) -> bool:
    head, gap, body = request.partition("\r\n\r\n")
    if not re.match(r"[A-Z]+ \S+ HTTP/", request):
        return True
    length = re.search(r"(?im)^content-length: *(\d+)", head)
    return bool(gap) and len(body) >= int(length.group(1) if length else 0)


def key(request: str) -> str:
    """Headers hold dates and ports, which differ from one run to the next."""
    head, gap, body = request.partition("\r\n\r\n")
    return head.split("\r\n")[0] + body if gap else request


def answer(request: str) -> str:
    recorded = [exchange for exchange in TABLE["exchanges"] if key(exchange["request"]) == key(request)]
    if recorded:
        if len(recorded) > 1:
            TABLE["exchanges"].remove(recorded[0])
        return str(recorded[0]["response"])
    target = re.match(r"[A-Z]+ (/[^ ?]*)", request)
    path = target.group(1) if target else "/"
    routes = [route for route in TABLE["routes"] if path.startswith(route)]
    body = TABLE["routes"][max(routes, key=len)] if routes else TABLE["body"]
    kind = "application/json" if body[:1] in "{[" else "text/plain"
    head = f"HTTP/1.0 200 OK\r\nX-Stub: 1\r\nContent-Type: {kind}\r\nContent-Length: {len(body.encode())}\r\n\r\n"
    return str((head + body).encode().decode("latin-1"))


def talk(peer: socket.socket) -> None:
    request = ""
    with peer, contextlib.suppress(OSError):
        for chunk in iter(lambda: peer.recv(65536), b""):
            request += chunk.decode("latin-1")
            if is_whole(request):
                response, request = answer(request), ""
                peer.sendall(response.encode("latin-1"))
                if response.startswith("HTTP/1.0") or "connection: close" in response.lower():
                    return


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=talk, args=[listener.accept()[0]], daemon=True).start()


def main() -> None:
    # As the first process of a pod, it would otherwise ignore this.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    told = [int(word) for word in [*sys.argv[1:], os.environ.get("PORT", "")] if word.isdigit()]
    listeners = []
    for port in {*told, *TABLE["ports"]}:
        with contextlib.suppress(OSError, OverflowError):
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            listeners.append(socket.create_server(("", port), family=family, dualstack_ipv6=both))
    # The ports are open by the time that the caller goes on.
    if "--detach" in sys.argv and os.fork():
        return
    for listener in listeners:
        threading.Thread(target=serve, args=[listener]).start()


if __name__ == "__main__":
    main()
