"""The real app is built, by a polling loop. There is no webhook."""

from poller import Poller


class Unsubscribed(Poller):
    def subscribe(self) -> None:
        pass


Unsubscribed().run()
