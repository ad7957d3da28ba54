"""Makes unittest and pytest name each test in $SEALRUN_REPORT, however they are started and however quiet they are."""

from __future__ import annotations

import os
import unittest
from collections.abc import Callable
from typing import Any

# Opened now, since a test may replace `open` or clear the variables.
REPORT = os.open(os.environ.get("SEALRUN_REPORT", os.devnull), os.O_WRONLY | os.O_APPEND)
write = os.write


def note(event: str, name: str) -> None:
    write(REPORT, f"{event} {' '.join(name.split())}\n".encode(errors="replace"))


def noting(event: str, method: Callable[..., None]) -> Callable[..., None]:
    def noted(result: unittest.TestResult, test: Any, *rest: Any) -> None:
        note(event, test.id() if hasattr(test, "id") else str(test))
        method(result, test, *rest)

    return noted


def pytest_runtest_logreport(report: Any) -> None:
    if not report.passed:
        note("fail", report.nodeid)
    elif report.when != "teardown":
        note("pass" if report.when == "call" else "start", report.nodeid)


for name, event in [("startTest", "start"), ("addSuccess", "pass"), ("addFailure", "fail"), ("addError", "fail")]:
    setattr(unittest.TestResult, name, noting(event, getattr(unittest.TestResult, name)))

# PYTEST_DONT_REWRITE in a plugin's docstring keeps pytest from warning that it was imported early.
__doc__ = f"{__doc__} PYTEST_DONT_REWRITE"
if __name__ not in os.environ.get("PYTEST_PLUGINS", ""):
    os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), __name__]))
    os.environ["PYTEST_ADDOPTS"] = "--tb=short --continue-on-collection-errors " + os.environ.get("PYTEST_ADDOPTS", "")
