"""Grades a task from k8s-ai-bench: it passes if its verifier does, or if the answer meets every expectation."""

from __future__ import annotations

import re
import signal
import sys

import verdict
import watch

# Go matches in linear time. Python backtracks, and a long answer can keep it busy for hours.
MAX_CPU_SECONDS = 10


def give_up(*_: object) -> None:
    raise TimeoutError


def finds(pattern: str, text: str) -> bool | None:
    """Whether the pattern is in the text, or None if the search takes too long."""
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        # Go's \d, \w and \b know only ASCII.
        return re.search(pattern, text, re.ASCII) is not None
    except TimeoutError:
        print(f"the answer is too long to search for {pattern}")
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def expectations(expected: list[dict[str, str]]) -> dict[str, float]:
    text = verdict.answer()
    checks = {}
    for item in expected:
        found = finds(item["pattern"], text)
        # No answer at all does not count as having avoided a wrong one.
        met = bool(text.strip()) and found == (item["kind"] == "contains")
        print(f"{'met' if met else 'not met'}: {item['kind']} {item['pattern']}")
        checks[item["check"]] = float(met)
    return checks


def main() -> None:
    settings = watch.settings()
    checks = expectations(settings["expect"]) if settings["expect"] else {}
    passed = bool(checks) and all(checks.values())
    if settings["verifier"] and not passed:
        passed = watch.run("verify", settings["verifier"]) == 0
        checks["verifier"] = float(passed)
    if not passed:
        watch.require_images(chosen_too=bool(settings["verifier"]))
    verdict.write(float(passed), checks)


if __name__ == "__main__":
    try:
        main()
    except watch.Broken as fault:
        sys.exit(f"no verdict: {fault}")
