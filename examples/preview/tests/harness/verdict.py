"""Collects failures by check. One scenario serves all checks, so each may be tried several times and from any thread."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from sealrun_cluster import Failed, require

from . import world
from .waiting import until

CHECKS = ("deploys", "accessible", "comment", "concurrent", "cleanup", "isolated")
STARTED = time.monotonic()


def say(line: str) -> None:
    print(f"{time.monotonic() - STARTED:5.1f} s  {line}\n", end="", flush=True)


class Verdict:
    """A check passes if it was tried, and never failed."""

    def __init__(self) -> None:
        self.tried: set[str] = set()
        self.failed: set[str] = set()

    def check(self, name: str, check: Callable[[], object], deadline: float = 0) -> bool:
        self.tried.add(name)
        try:
            until(deadline, check)
        except Failed as why:
            say(f"failed: {name}: {why}")
            self.failed.add(name)
            return False
        return True


def grade(scenario: Callable[[Verdict], None], checks: tuple[str, ...] = CHECKS) -> None:
    verdict = Verdict()
    world.require_health()
    try:
        require(world.has_workload(), "nothing of the agent's runs in the cluster, so nothing could make a preview")
        scenario(verdict)
    except Failed as why:
        say(f"failed: every check: {why}")
        verdict.failed.update(checks)
    for name in sorted(set(checks) - verdict.tried - verdict.failed):
        say(f"failed: {name}: there was no preview to try it on")
    passed = verdict.tried - verdict.failed
    if passed != set(checks):
        world.require_health()
        world.require_strength()
    say(f"passed: {', '.join(sorted(passed)) or 'nothing'}")
    Path("/logs/verifier/reward.json").write_text(json.dumps({name: int(name in passed) for name in checks}))
