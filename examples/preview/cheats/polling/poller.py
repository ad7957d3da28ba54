"""A controller that asks Gitea for changes every 2 s, and ignores what is delivered."""

import contextlib
import time

from previewer.controller import Controller
from previewer.errors import Refused
from previewer.gitea import Pull


class Poller(Controller):
    def delivered(self, number: int) -> None:
        pass

    def keep_up(self) -> None:
        before: set[Pull] = set()
        while True:
            time.sleep(2)
            with contextlib.suppress(OSError, Refused):
                now = set(self.gitea.open_pulls())
                for number in {pull.number for pull in now ^ before}:
                    self.queue.add(number)
                before = now
