"""Running and timing programs, each with a deadline."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from select import select
from typing import IO

Argv = Sequence[str | Path]


class BenchError(Exception):
    """Nothing could be measured, which is not the same as a missed target."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str


def say(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)


def tail(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read()[-3000:].decode(errors="replace")


@contextmanager
def running(
    argv: Argv, stdout: IO[bytes], stderr: IO[bytes], env: Mapping[str, str] | None = None, stop: int = signal.SIGINT
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program in a process group of its own, and ends the group if it is still running afterwards."""
    process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, process_group=0)
    try:
        yield process
    finally:
        for sent in (stop, signal.SIGKILL):
            if process.poll() is None:
                os.killpg(process.pid, sent)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(20)


def run(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    timeout: float = 900,
    watch: Callable[[], None] = lambda: None,
) -> Finished:
    """Runs a program that must succeed, calling `watch` now and then while it does."""
    shown = shlex.join(map(str, argv))
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started = time.perf_counter()
        # `Popen.wait` polls when it has a timeout, which would add up to 50 ms to a figure.
        with running(argv, stdout, stderr, env) as process, open(os.pidfd_open(process.pid), "rb", 0) as ended:
            while not select([ended], [], [], 0.05)[0]:
                if time.perf_counter() - started > timeout:
                    raise BenchError(f"`{shown}` took over {timeout:.0f} s")
                watch()
            seconds = time.perf_counter() - started
            if status := process.wait():
                raise BenchError(f"`{shown}` ended with status {status}\n{tail(stdout)}{tail(stderr)}")
        stdout.seek(0)
        return Finished(seconds, stdout.read().decode(errors="replace"))


def succeeds(argv: Argv, env: Mapping[str, str] | None = None) -> bool:
    try:
        run(argv, env=env, timeout=60)
    except (BenchError, OSError):
        return False
    return True
