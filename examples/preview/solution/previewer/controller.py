"""The parts put together."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from urllib.parse import urljoin
from urllib.request import urlopen

from previewer import webhook
from previewer.builder import Builder
from previewer.gitea import Gitea
from previewer.previews import Previews
from previewer.settings import Settings
from previewer.work import Queue

RESYNC_SECONDS = 600
SERVICE_SECONDS = 60
log = logging.getLogger(__name__)


def insist(step: Callable[[], None]) -> None:
    """Repeats a step until it works."""
    while True:
        try:
            return step()
        except Exception as error:
            log.warning("%s: %r; trying again in 5 s", step.__name__, error)
            time.sleep(5)


class Controller:
    """It keeps no state of its own: Gitea, the registry and the namespaces hold all of it."""

    def __init__(self, builder: type[Builder] = Builder, previews: type[Previews] = Previews) -> None:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        self.settings = Settings.from_environment()
        self.gitea, self.builder = Gitea(self.settings), builder(self.settings)
        self.previews = previews(self.settings, self.gitea, self.builder)
        self.queue = Queue(self.previews.sync)

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        threading.Thread(target=insist, args=[self.builder.warm_up], daemon=True).start()
        server = webhook.server(self.settings, self.delivered)
        insist(self.subscribe)
        threading.Thread(target=self.catch_up, daemon=True).start()
        server.serve_forever()

    def catch_up(self) -> None:
        """Resyncs only once deliveries arrive, or an event in between would be missed. A Service lags behind its pod."""
        deadline = time.monotonic() + SERVICE_SECONDS
        while time.monotonic() < deadline:
            try:
                urlopen(urljoin(self.settings.webhook_url, "/health"), timeout=1).close()
                break
            except OSError:
                time.sleep(0.2)
        insist(self.resync)
        self.keep_up()

    def subscribe(self) -> None:
        self.gitea.subscribe()

    def delivered(self, number: int) -> None:
        self.queue.add(number)

    def resync(self) -> None:
        """Catches up on deliveries that were missed."""
        for number in sorted({pull.number for pull in self.gitea.open_pulls()} | self.previews.numbers()):
            self.queue.add(number)

    def keep_up(self) -> None:
        while True:
            time.sleep(RESYNC_SECONDS)
            insist(self.resync)
