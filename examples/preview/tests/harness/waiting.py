"""Waiting for a condition, and for several at once."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sealrun_cluster import Failed

T = TypeVar("T")


def until(deadline: float, check: Callable[[], T]) -> T:
    """Repeats a check until it passes. Its last try starts after the deadline, so a slow grader costs the work nothing."""
    while True:
        is_last = time.monotonic() > deadline
        try:
            return check()
        except Failed:
            if is_last:
                raise
        time.sleep(0.5)


def together(*jobs: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]
