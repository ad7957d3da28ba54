#!/usr/bin/env python3
"""Grades with pytest when the tests must import the submitted code.

    exec python3 -I /tests/sealed_pytest.py --path /app /tests/test_app.py

pytest runs as another user, who cannot write the verdict, and takes no settings, plugins or conftest.py from the
submitted files. Each named test must be seen to pass, so exiting early, skipping and printing earn nothing. The
submitted code still shares a process with the tests, and can fool them from there.

Needs Python 3.9, pytest 7 and a grader that runs as root.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import io
import itertools
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

VERDICT = Path("/logs/verifier")
NOBODY = 65534
# The submitted code can write to the report too, and must not be able to use up the grader's memory.
MAX_REPORT_BYTES = 32 << 20
MAX_REPORT_LINES = 400_000
MAX_LINE_BYTES = 1 << 20
SETTINGS = ["pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="test files, all under --root")
    parser.add_argument("--path", action="append", default=[], help="a folder to import the submitted code from")
    parser.add_argument("--root", type=Path, default=Path("/tests"), help="the only source of settings and conftest.py")
    parser.add_argument("--require", type=Path, help="a list of the tests that must pass, as FILE::NAME (default: all)")
    parser.add_argument("--plugin", action="append", default=[], help="a pytest plugin to load")
    parser.add_argument("--cwd", help="where the tests run (default: an empty folder)")
    parser.add_argument("--timeout", type=float, default=50, help="seconds; tests that have not passed by then fail")
    parser.add_argument("--file-mb", type=int, default=256, help="the most that tests may write to a file, or print")
    parser.add_argument("--all-or-nothing", action="store_true", help="score 1 or 0, and not the share that passed")
    parser.add_argument("--report-fd", type=int, help=argparse.SUPPRESS)
    return parser.parse_args()


def defined_tests(body: list[ast.stmt], scope: str) -> list[str]:
    """Reads the names from the source, because whatever imports the submitted code could hide some."""
    names: list[str] = []
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name.startswith("test"):
            # A fixture such as `test_client` is never run as a test, so nothing could pass if it were required.
            if not any(ast.unparse(mark).partition("(")[0].endswith("fixture") for mark in node.decorator_list):
                names.append(f"{scope}::{node.name}")
        elif isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or node.bases):
            names += defined_tests(node.body, f"{scope}::{node.name}")
    return names


def required_tests(arguments: argparse.Namespace) -> list[str]:
    if arguments.require:
        lines = [line.strip() for line in arguments.require.read_text(encoding="utf-8-sig").splitlines()]
        return [line for line in lines if line and not line.startswith("#")]
    scopes = {file: file.resolve().relative_to(arguments.root.resolve()).as_posix() for file in arguments.files}
    return [name for file, scope in scopes.items() for name in defined_tests(ast.parse(file.read_bytes()).body, scope)]


class Reporter:
    """A pytest plugin that writes a line for each test that was found, and each that passed or did not."""

    def __init__(self, report: IO[str]) -> None:
        self.report = report

    def write(self, event: str, test: str) -> None:
        print(json.dumps([event, test]), file=self.report, flush=True)

    def pytest_itemcollected(self, item: Any) -> None:
        self.write("found", item.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            self.write("failed", report.nodeid)
        elif report.when == "call":
            self.write("passed", report.nodeid)


def run_pytest(arguments: argparse.Namespace) -> None:
    import pytest

    # pytest keeps what a test prints in a file, so code that prints for ever would fill the disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (arguments.file_mb << 20, arguments.file_mb << 20))
    reporter = Reporter(os.fdopen(arguments.report_fd, "w"))
    reporter.write("started", "")
    # After the standard library and pytest, but before any installed copy of the submitted package.
    installed = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    place = min(installed, default=len(sys.path))
    sys.path[place:place] = arguments.path
    root = arguments.root.resolve()
    settings = next((root / name for name in SETTINGS if (root / name).is_file()), Path(os.devnull))
    options = [f"--rootdir={root}", f"--confcutdir={root}", "-c", str(settings), "--continue-on-collection-errors"]
    options += [f"-p{plugin}" for plugin in ["no:cacheprovider", *arguments.plugin]]
    pytest.main([*options, *map(str, arguments.files)], plugins=[reporter])


def read_report(pipe: int, child: subprocess.Popen[bytes], seconds: float) -> bytearray:
    """What the child reports until it ends, runs out of time or has said too much."""
    report = bytearray()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and len(report) < MAX_REPORT_BYTES:
        has_ended = child.poll() is not None
        if select.select([pipe], [], [], 0 if has_ended else 0.02)[0]:
            report += os.read(pipe, 1 << 16)
        elif has_ended:
            return report
    print(f"sealed_pytest: stopped at its limit of {seconds} s, or of {MAX_REPORT_BYTES} bytes of results", flush=True)
    return report


def run_sealed(arguments: argparse.Namespace) -> dict[str, set[str]]:
    """Runs this file again as another user, and returns the tests under each event that it reported."""
    # Unlike a file, a pipe does not let the submitted code take back what has been reported.
    reading, writing = os.pipe()
    home = tempfile.mkdtemp()
    os.chown(home, NOBODY, NOBODY)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    child = subprocess.Popen(
        [sys.executable, "-I", "-B", os.path.abspath(__file__), *sys.argv[1:], f"--report-fd={writing}"],
        cwd=arguments.cwd or home,
        env={**inherited, "HOME": home, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        user=NOBODY,
        group=NOBODY,
        extra_groups=[],
        pass_fds=[writing],
        start_new_session=True,
    )
    report = io.BytesIO(read_report(reading, child, arguments.timeout))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    lines = itertools.islice(iter(lambda: report.readline(MAX_LINE_BYTES), b""), MAX_REPORT_LINES)

    events: dict[str, set[str]] = {"started": set(), "found": set(), "passed": set(), "failed": set()}
    for line in lines:
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            event, test = json.loads(line)
            events[event].add(str(test))
    return events


def main() -> None:
    arguments = parse_arguments()
    if arguments.report_fd is not None:
        run_pytest(arguments)
        return
    if os.geteuid() != 0:
        sys.exit("sealed_pytest: the grader must run as root, so that the tests can run as another user")
    required = required_tests(arguments)
    if not required:
        sys.exit("sealed_pytest: no test is named; give test files that define some, or --require")

    # Harbor leaves this folder open to every user.
    VERDICT.chmod(0o755 if VERDICT.stat().st_mode & 0o077 else 0o700)
    events = run_sealed(arguments)
    if not any(events.values()):
        sys.exit("sealed_pytest: pytest did not start; is it installed for every user?")
    cases: dict[str, set[str]] = {}
    for test in events["found"]:
        for name in {test, test.partition("[")[0]}:
            cases.setdefault(name, set()).add(test)
    passed = events["passed"] - events["failed"]
    checks = {name: name in cases and cases[name] <= passed for name in required}
    score = {"reward": all(checks.values())} if arguments.all_or_nothing else {}
    (VERDICT / "reward.json").write_text(json.dumps({**checks, **score}, indent=1))
    # Tells `sealrun audit` that the author has done what can be done about code in the tests' process.
    (VERDICT / "sealed-pytest.txt").write_text(f"{sum(checks.values())} of {len(checks)} named tests passed\n")


if __name__ == "__main__":
    main()
