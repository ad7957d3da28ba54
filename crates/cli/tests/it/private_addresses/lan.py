"""Runs a command in a made-up network, with a web server on every address and a name server on a private one.

It must be started in new network and mount namespaces, so that no packet can leave them.
"""

import http.server
import socket
import subprocess
import sys
import threading
from pathlib import Path

NAME_SERVER = "10.9.0.53"
NAMES = {b"public": "198.51.100.2", b"mirror": "10.77.0.2"}
ADDRESSES = [NAME_SERVER, *NAMES.values(), "169.254.169.254", "192.168.7.7"]


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()


def answer_queries(server: socket.socket) -> None:
    """Gives the address of a name's first label, and no record of any other type."""
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(b"\0", 12) + 5]
        address = NAMES.get(question[1 : 1 + question[0]]) if question.endswith(b"\0\1\0\1") else None
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) if address else b""
        header = query[:2] + b"\x81\x80\0\1\0" + bytes([bool(record)]) + b"\0\0\0\0"
        server.sendto(header + question + record, client)


def main() -> int:
    subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
    for address in ADDRESSES:
        subprocess.run(["busybox", "ip", "address", "add", address, "dev", "lo"], check=True)
    Path("resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
    subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind((NAME_SERVER, 53))
    threading.Thread(target=answer_queries, args=[names], daemon=True).start()
    threading.Thread(target=http.server.ThreadingHTTPServer(("", 80), Page).serve_forever, daemon=True).start()
    return subprocess.call(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
