"""Grades a task from k8s-ai-bench: it passes if its verifier does, or if the answer meets every expectation."""

from __future__ import annotations

import re
import sys

import verdict
import watch


def expectations(expected: list[dict[str, str]]) -> dict[str, float]:
    text = verdict.answer()
    checks = {}
    for item in expected:
        # Go's \d, \w and \b know only ASCII.
        found = re.search(item["pattern"], text, re.ASCII) is not None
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
