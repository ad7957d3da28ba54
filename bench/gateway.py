"""The gateway between a client and a model server on loopback, both of which are threads of this program."""

import json
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from commands import BenchError

ADDED_MILLISECONDS = 5
STREAMS = 200
CHUNKS = 20
CHUNK_SECONDS = 0.05
FIRST_REQUEST_BYTES = 50_000
TURN_BYTES = 1000
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


@dataclass(frozen=True)
class Figures:
    added_milliseconds: list[float]
    streams_held: int
    chunk_milliseconds: list[float]
    peak_megabytes: float


class Model(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.all_open = threading.Barrier(1)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        if request.startswith(b'{"stream": true'):
            # No stream goes on until all are open. One that ends early is not counted as held.
            with suppress(threading.BrokenBarrierError):
                self.stream()
            self.close_connection = True
            return
        call = {"id": f"call_{len(request)}", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
        body = json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}], "usage": USAGE})
        self.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())

    def stream(self) -> None:
        def send(event: object) -> None:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        self.server.all_open.wait(30)
        for _ in range(CHUNKS):
            time.sleep(CHUNK_SECONDS)
            send({"sent": time.perf_counter(), "choices": [{"delta": {"content": "word "}}]})
        send({"choices": [{"finish_reason": "stop"}], "usage": USAGE})


@dataclass(frozen=True)
class Client:
    port: int
    token: str

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def post(self, connection: HTTPConnection, body: bytes) -> HTTPResponse:
        connection.request("POST", "/v1/chat/completions", body, {"authorization": f"Bearer {self.token}"})
        response = connection.getresponse()
        if response.status != 200:
            raise BenchError(f"a call got {response.status}: {response.read(1000)!r}")
        return response

    def chunk_delays(self) -> list[float]:
        """For each chunk of one stream, the milliseconds from its sending to its coming."""
        delays = []
        with closing(self.connect()) as connection:
            for line in self.post(connection, json.dumps({"stream": True, "model": "m"}).encode()):
                if b'"sent"' in line:
                    delays.append((time.perf_counter() - json.loads(line.removeprefix(b"data:"))["sent"]) * 1000)
        return delays


def added_times(direct: Client, through: Client, calls: int) -> Iterator[float]:
    """Sends each request of one growing conversation both ways, and gives the difference in milliseconds."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": "word " * (FIRST_REQUEST_BYTES // 5)}]
    tools = [{"type": "function", "function": {"name": "bash"}}]
    with closing(direct.connect()) as plain, closing(through.connect()) as gated:
        for _ in range(calls):
            body, seconds = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode(), []
            for client, connection in ((direct, plain), (through, gated)):
                started = time.perf_counter()
                answer = client.post(connection, body).read()
                seconds.append(time.perf_counter() - started)
            yield (seconds[1] - seconds[0]) * 1000
            turn = json.loads(answer)["choices"][0]["message"]
            output = "a line\n" * (TURN_BYTES // 7)
            messages += [turn, {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": output}]


@contextmanager
def serving() -> Iterator[Model]:
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def measure(sealrun: Path, work: Path, calls: int = 200) -> Figures:
    """Uses the gateway's `serve` example from the same build as `sealrun`, with the trajectory being recorded."""
    serve = sealrun.parent / "examples/serve"
    if not serve.is_file():
        raise BenchError(f"there is no {serve}: run `cargo build --release --package sealrun-gateway --example serve`")
    with serving() as model:
        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1", "OPENAI_API_KEY": "sk-" + "k" * 48}
        argv = [str(serve), "openai/m", "--trajectory", str(work / "trajectory.json")]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as gateway:
            if not (line := gateway.stdout and gateway.stdout.readline()):
                raise BenchError("the gateway did not start")
            lease = json.loads(line)
            through = Client(int(lease["url"].rpartition(":")[2]), lease["token"])
            added = list(added_times(Client(model.server_port, ""), through, calls))
            chunks = through.chunk_delays()
            model.all_open = threading.Barrier(STREAMS)
            with ThreadPoolExecutor(STREAMS) as pool:
                held = sum(len(delays) == CHUNKS for delays in pool.map(Client.chunk_delays, [through] * STREAMS))
            peak = Path(f"/proc/{gateway.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            account = json.loads(gateway.communicate(timeout=60)[0])
    if account["usage"]["input_tokens"] != (calls + 1 + held) * USAGE["prompt_tokens"]:
        raise BenchError(f"the gateway's account is wrong: {account}")
    return Figures(added, held, chunks, int(peak) * 1024 / 1e6)


def rows(figures: Figures) -> Iterator[tuple[str, str, str, bool | None]]:
    """What, its figure, its target and whether that is met."""
    target, added = f"under {ADDED_MILLISECONDS} ms", figures.added_milliseconds
    for what, delays in (("added to a call", added), ("a chunk's delay", figures.chunk_milliseconds)):
        median = statistics.median(delays)
        yield f"{what}, median of {len(delays)}", f"{median:.2f} ms", target, median < ADDED_MILLISECONDS
    yield "added to a call, 95th percentile", f"{statistics.quantiles(added, n=20)[-1]:.2f} ms", "", None
    yield "streams open at once", str(figures.streams_held), str(STREAMS), figures.streams_held == STREAMS
    yield "peak RSS", f"{figures.peak_megabytes:.1f} MB", "", None
