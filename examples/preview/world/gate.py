"""The proxy through which Gitea sends every webhook. On the grader's order it holds back those that mention a word.

It runs beside Gitea, whose delivery log shows a held delivery as accepted.
"""

import http.client
import ipaddress
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import urlsplit

from control import Handler, Server


def look_up(name: str) -> str:
    """Gitea never repeats a delivery, so none may be lost to one slow answer from DNS."""
    for _ in range(3):
        try:
            return socket.gethostbyname(name)
        except socket.gaierror as error:
            if error.errno != socket.EAI_AGAIN:
                raise
            time.sleep(1)
    return socket.gethostbyname(name)


@dataclass
class Delivery:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes

    def send(self) -> tuple[int, bytes]:
        try:
            url = urlsplit(self.url)
            address = look_up(url.hostname or "")
            if ipaddress.ip_address(address).is_loopback or ipaddress.ip_address(address).is_unspecified:
                return 403, b"webhooks may not go to loopback"
            connection = http.client.HTTPConnection(address, url.port or 80, timeout=30)
            try:
                connection.request(self.method, url._replace(scheme="", netloc="").geturl(), self.body, self.headers)
                reply = connection.getresponse()
                return reply.status, reply.read(1 << 16)
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            return 502, str(error).encode()


lock = threading.Lock()
held: dict[str, list[Delivery]] = {}


def hold(word: str) -> None:
    with lock:
        held[word] = []


def release(word: str) -> int:
    """Sends what was held, in order, without waiting for the answers. Returns how many there were."""
    with lock:
        deliveries = held.pop(word)
    threading.Thread(target=lambda: [delivery.send() for delivery in deliveries]).start()
    return len(deliveries)


def reach(targets: list[tuple[str, int]], seconds: float) -> list[bool]:
    """Whether this pod can connect to each."""

    def connects(target: tuple[str, int]) -> bool:
        try:
            socket.create_connection((target[0], target[1]), seconds).close()
        except OSError:
            return False
        return True

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(connects, targets))


class Proxy(Handler):
    def do_POST(self) -> None:
        delivery = Delivery(self.command, self.path, dict(self.headers.items()), self.body())
        with lock:
            queue = next((queue for word, queue in held.items() if word.encode() in delivery.body + self.path.encode()), None)
            if queue is not None:
                queue.append(delivery)
        self.answer(*(delivery.send() if queue is None else (202, b"")))

    do_GET = do_PUT = do_POST


class Control(Handler):
    orders: ClassVar = {"hold": hold, "release": release, "reach": reach}


threading.Thread(target=Server(("127.0.0.1", 3128), Proxy).serve_forever, daemon=True).start()
Server(("", 9000), Control).serve_forever()
