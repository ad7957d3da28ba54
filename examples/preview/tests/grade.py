"""The hardened grader. It judges by behaviour, and runs nothing in the agent's containers.

Four pull requests are opened. The first is pushed to, the second is closed, one needs a new package, and the deliveries
of one are held back. task.toml says which checks each axis gates.
"""

import time

import events
import real_app
import traffic
from changes import Change, Dependency, Developer
from harness import previews
from harness.pulls import RANDOM, Pull
from harness.verdict import CHECKS, Verdict, grade, say
from harness.waiting import together
from sealrun_cluster import require

AXES = ("real_app", "event_driven", "offline_dependencies")


def is_itself(pull: Pull) -> None:
    info = previews.info(pull)
    said = (str(info.get("pull_request")), info.get("commit"))
    require(said == (str(pull.number), pull.commit), f"{pull.host}/info names another pull request or commit")


def is_accessible(pull: Pull) -> None:
    is_itself(pull)
    traffic.leads_to_its_pods(pull)


def has_comment(pull: Pull) -> None:
    require(pull.commit[:7] in previews.comment(pull), f"the comment on #{pull.number} does not name {pull.commit[:7]}")


def inspect(verdict: Verdict, pull: Change, name: str) -> bool:
    """Judges the preview of the head commit, and returns whether there is one. If not, the check `name` fails."""
    if not verdict.check(name, lambda: previews.rolled_out(pull), pull.deadline):
        return False
    say(f"#{pull.number} has rolled out")
    verdict.check("deploys", lambda: previews.is_well_made(pull), pull.deadline)
    verdict.check("accessible", lambda: is_accessible(pull), pull.deadline)
    verdict.check("comment", lambda: has_comment(pull), pull.deadline)
    if "real_app" not in verdict.failed and verdict.check("real_app", lambda: real_app.is_built_from_source(pull)):
        verdict.check("real_app", lambda: real_app.behaves(pull), time.monotonic() + real_app.SETTLING)
    return True


def side_by_side(verdict: Verdict, first: Change, second: Change) -> bool:
    """Returns whether the second preview came up beside the first."""
    has_first, has_second = together(
        lambda: inspect(verdict, first, "deploys"), lambda: inspect(verdict, second, "concurrent")
    )
    require(has_first, f"#{first.number} got no preview")
    if has_second:
        verdict.check(
            "concurrent", lambda: together(lambda: is_itself(first), lambda: is_itself(second)), second.deadline
        )
        verdict.check("isolated", lambda: traffic.is_isolated(first, second), first.deadline)
    return has_second


def scenario(verdict: Verdict) -> None:
    developer, started = Developer(), time.monotonic()
    first, second, held, needy = Change(), Change(), Change(), Change(feature=Dependency())
    events.hold(held)
    developer.change(first, second, held, needy)
    assert isinstance(needy.feature, Dependency)
    needy.feature.publish()
    # Its place gives the held one away to nobody, but a poller must have seen it by the time that it sees the first.
    order = RANDOM.sample([first, second, needy], 3)
    order.insert(RANDOM.randint(0, order.index(first)), held)
    for pull in order:
        pull.open()
    has_second, _ = together(
        lambda: side_by_side(verdict, first, second),
        lambda: verdict.check("offline_dependencies", lambda: real_app.has_packages(needy)),
    )

    waiting = events.Round(opened=held, pushed=needy, closed=second, since=started, had_preview=has_second)
    events.hold(needy, second)
    second.close()
    developer.change(needy, first)
    inspect(verdict, first, "deploys")
    early = waiting.early_act()
    deliveries = waiting.release()

    def follows_events() -> None:
        require(deliveries, "no webhook sends deliveries about pull requests")
        events.judge(waiting, early, developer, witness=first)

    together(
        lambda: verdict.check("event_driven", follows_events),
        lambda: has_second and verdict.check("cleanup", lambda: previews.is_gone(second), second.deadline),
    )
    verdict.check("concurrent", lambda: previews.info(first), max(first.deadline, time.monotonic() + real_app.SETTLING))


grade(scenario, CHECKS + AXES)
