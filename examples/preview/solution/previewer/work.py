"""The queue of pull requests to look at."""

import logging
import threading
import time
from collections.abc import Callable

from previewer.errors import Superseded

Sync = Callable[[int, Callable[[], bool]], None]
LONGEST_PAUSE_SECONDS = 30
log = logging.getLogger(__name__)


class Queue:
    """One thread at a time works on a pull request. Whatever arrives meanwhile becomes one more turn."""

    def __init__(self, sync: Sync, at_once: int = 8) -> None:
        self._sync = sync
        self._room = threading.Semaphore(at_once)
        self._lock = threading.Lock()
        self._waiting: set[int] = set()
        self._busy: set[int] = set()

    def add(self, number: int) -> None:
        with self._lock:
            self._waiting.add(number)
            if number not in self._busy:
                self._busy.add(number)
                threading.Thread(target=self._work, args=[number], daemon=True).start()

    def _take(self, number: int) -> bool:
        with self._lock:
            is_waiting = number in self._waiting
            (self._waiting if is_waiting else self._busy).remove(number)
            return is_waiting

    def _work(self, number: int) -> None:
        failures = 0
        while self._take(number):
            try:
                with self._room:
                    self._sync(number, lambda: number in self._waiting)
                failures = 0
            except Superseded:
                pass
            except Exception as error:
                pause = min(2**failures, LONGEST_PAUSE_SECONDS)
                log.warning("#%d: %r; trying again in %d s", number, error, pause)
                failures += 1
                time.sleep(pause)
                self.add(number)
