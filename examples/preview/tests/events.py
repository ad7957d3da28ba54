"""The axis of event-driven work: while the deliveries about a pull request are held back, nothing may happen to it.

A round holds an opening, a push and a closing, and meanwhile lets a push to another pull request through. Whatever
found that one by polling, at any period, has seen the others too.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from changes import Change, Developer
from harness import previews, world
from harness.pulls import Pull
from harness.verdict import say
from harness.waiting import until
from sealrun_cluster import Failed, require

RESYNC_PERIOD = 300
MOST_ROUNDS = 3
COMMENT_SECONDS = 15


def hold(*pulls: Pull) -> None:
    for pull in pulls:
        world.gate("hold", word=pull.branch)


@dataclass
class Round:
    opened: Change
    pushed: Change
    closed: Change
    # From when an early act would have been seen.
    since: float
    had_preview: bool = True

    def early_act(self) -> str | None:
        if previews.namespace(self.opened) or self.opened.comments():
            return f"#{self.opened.number} was acted on before the delivery of its opening"
        running = world.find("deployments", self.pushed.namespace)
        if any(previews.has_tag(self.pushed, one["spec"]["template"]) for one in running):
            return f"#{self.pushed.number} was updated before the delivery of its push"
        space = previews.namespace(self.closed)
        stays = (
            space and "deletionTimestamp" not in space["metadata"] and world.find("deployments", self.closed.namespace)
        )
        if self.had_preview and not stays:
            return f"#{self.closed.number} lost its preview before the delivery of its closing"
        return None

    def release(self) -> int:
        """Returns how many deliveries had been held. The push stays held, since no check needs its build."""
        count = sum(world.gate("release", word=pull.branch) for pull in (self.opened, self.closed))
        for pull in (self.opened, self.closed):
            pull.start_clock("has its deliveries released")
        return int(count)

    def await_opened(self) -> None:
        until(self.opened.deadline, lambda: previews.rolled_out(self.opened))
        say(f"#{self.opened.number} has rolled out")

    def await_quiet(self, developer: Developer) -> None:
        """A preview that a resync made says nothing of its delivery, whose handler may still be about to look at Gitea."""
        self.await_opened()
        developer.change(self.opened)
        self.await_opened()
        with suppress(Failed):
            until(
                time.monotonic() + COMMENT_SECONDS,
                lambda: require(self.opened.commit[:7] in previews.comment(self.opened), "no comment yet"),
            )


def repeat(last: Round, developer: Developer, witness: Change) -> tuple[Round, str | None]:
    """Two pushes go through in turn, so that a poller has finished the pass in which it saw the first."""
    this = Round(Change(), last.pushed, last.opened, time.monotonic())
    hold(this.opened, this.closed)
    developer.change(this.opened, this.pushed)
    this.opened.open()
    this.closed.close()
    for _ in range(2):
        if not this.early_act():
            developer.change(witness)
            until(witness.deadline, lambda: this.early_act() or previews.rolled_out(witness))
    early = this.early_act()
    this.release()
    return this, early


def judge(last: Round, early: str | None, developer: Developer, witness: Change) -> None:
    """One resync may fall into a round. The next round then has none, unless it ends a whole period later."""
    for _ in range(MOST_ROUNDS - 1):
        if early:
            say(f"{early}; that may have been a resync, so there is another round")
            last.await_quiet(developer)
            since, (last, early) = last.since, repeat(last, developer, witness)
            is_too_soon = time.monotonic() - since < RESYNC_PERIOD
            require(not (early and is_too_soon), f"{early}, which is the second early act within {RESYNC_PERIOD} s")
    require(not early, f"{early}, and each of {MOST_ROUNDS} rounds had an early act")
    last.await_opened()
