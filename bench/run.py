#!/usr/bin/env python3
"""Measures sealrun against its targets. Exits with 1 if one is missed, and with 2 if something cannot be measured."""

import argparse
import os
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cluster
import gateway
import large_image
import pods
import reports
import shop
import tools
import watching
from commands import BenchError, run, say
from leftovers import Traces
from rival import loaded_daemon, time_harbor
from workload import Sealrun, write_task

LEAST_SPEED_UP = 20
LEAST_DOCKER_SPEED_UP = 2
HELP_MILLISECONDS = 10
SCALE_NOISE = 0.10
PEAK_MEGABYTES = 50
WARM_UP_TRIALS = 2
AUDIT_SECONDS = 10
WATCHING_SHARE = 0.15
SCAN_MEGABYTES = 300
FURTHER_TASK_SECONDS = 3
APP_START_SECONDS = 2
RESET_SECONDS = 5
REPORT_SECONDS = 2
REPORT_NOISE = 0.25


@dataclass(frozen=True)
class Row:
    what: str
    figure: str
    target: str = ""
    met: bool | None = None


def timing(who: str, seconds: float, trials: int) -> Row:
    return Row(f"{who}, {trials:,} trials", f"{seconds:.2f} s, {seconds / trials * 1000:,.1f} ms each")


def peak_meter(work: Path) -> tuple[list[str], Callable[[], float]]:
    """A command to run sealrun under, and a way to read the peak RSS of sealrun or its largest child, in MB."""
    # A direct child would inherit Python's own peak.
    file = work / "peak"
    return [tools.program("time"), "--format=%M", f"--output={file}"], lambda: int(file.read_text()) * 1024 / 1e6


def warm(time: Callable[[int], float], trials: int) -> float:
    time(WARM_UP_TRIALS)
    # Else writing back the image that was just unpacked would count against the trials.
    os.sync()
    return time(trials)


def harbor(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    sealrun.load_image()
    shared = write_task(sealrun.work / "shared")
    separate = write_task(sealrun.work / "separate", separate=True)
    ours = warm(lambda trials: sealrun.time(shared, trials), options.trials)
    yield timing("sealrun", ours, options.trials)
    apart = warm(lambda trials: sealrun.time(separate, trials), options.trials)
    yield timing("sealrun, separate grader", apart, options.trials)
    with loaded_daemon(sealrun.work) as docker:
        theirs = warm(lambda trials: time_harbor(shared, trials, docker, sealrun.work), options.trials)
    yield timing(f"Harbor {tools.HARBOR_VERSION}", theirs, options.trials)
    yield Row("speed-up", f"{theirs / ours:.1f} times", f"at least {LEAST_SPEED_UP}", theirs / ours >= LEAST_SPEED_UP)


def on_docker(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    sealrun.load_image()
    shared = write_task(sealrun.work / "shared")
    separate = write_task(sealrun.work / "separate", separate=True)
    with loaded_daemon(sealrun.work) as docker:
        ours = warm(lambda trials: sealrun.time(shared, trials, docker=docker), options.trials)
        apart = warm(lambda trials: sealrun.time(separate, trials, docker=docker), options.trials)
        left = run([tools.docker() / "docker", "ps", "--all", "--quiet"], env=docker).stdout.split()
        theirs = warm(lambda trials: time_harbor(shared, trials, docker, sealrun.work), options.trials)
    yield timing("sealrun on Docker", ours, options.trials)
    yield timing("sealrun on Docker, separate grader", apart, options.trials)
    yield timing(f"Harbor {tools.HARBOR_VERSION}, same engine", theirs, options.trials)
    least = LEAST_DOCKER_SPEED_UP
    yield Row("speed-up", f"{theirs / ours:.1f} times", f"at least {least}", theirs / ours >= least)
    yield Row("containers left", str(len(left)), "0", not left)


def help_time(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    median = statistics.median(run([sealrun.binary, "--help"]).seconds for _ in range(options.help_runs)) * 1000
    target = f"under {HELP_MILLISECONDS} ms"
    yield Row(f"--help, median of {options.help_runs}", f"{median:.1f} ms", target, median < HELP_MILLISECONDS)


def scale(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    sealrun.load_image()
    task = write_task(sealrun.work / "task")
    sealrun.time(task, WARM_UP_TRIALS)
    measured, last_peak = peak_meter(sealrun.work)
    each, peaks, left = [], [], set()
    for trials in options.scale_trials:
        traces = Traces(sealrun.home)
        os.sync()
        seconds = sealrun.time(task, trials, under=measured, watch=traces.watch)
        # At once, since the next run would sweep up after this one.
        left.update(traces.left())
        each.append(seconds / trials)
        peaks.append(last_peak())
        yield timing("sealrun", seconds, trials)
    growth, peak = each[1] / each[0] - 1, max(peaks)
    yield Row("growth in time per trial", f"{growth:+.1%}", f"none; {SCALE_NOISE:.0%} is noise", growth <= SCALE_NOISE)
    yield Row("peak RSS", f"{peak:.1f} MB", f"under {PEAK_MEGABYTES} MB", peak < PEAK_MEGABYTES)
    for thing in sorted(left)[:20]:
        say(f"left behind: {thing}")
    yield Row("mounts, cgroups, processes, folders left", str(len(left)), "0", not left)


def audit(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    task = sealrun.work / "word-count"
    for arguments in (["image", "bootstrap"], ["init", str(task)], ["build", str(task)]):
        run([sealrun.binary, *arguments], env=sealrun.env)
    os.sync()
    seconds, report = sealrun.audit(task)
    what = f"full audit of word-count, {len(report['tried'])} trials"
    yield Row(what, f"{seconds:.1f} s", f"under {AUDIT_SECONDS} s", seconds < AUDIT_SECONDS)


def watch(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    unwatched, watched = watching.measure(sealrun)
    added = watched / unwatched - 1
    yield Row("pytest in a grader, unwatched and watched", f"{unwatched * 1000:.0f} ms, {watched * 1000:.0f} ms")
    yield Row("what watching adds", f"{added:+.1%}", f"under {WATCHING_SHARE:.0%}", added < WATCHING_SHARE)


def scan(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    def layers() -> set[tuple[Path, int]]:
        return {(layer, layer.stat().st_ctime_ns) for layer in sealrun.home.glob("images/l/*/*")}

    tar = sealrun.work / "large.tar"
    large_image.write_image(tar, options.scan_megabytes)
    size = tar.stat().st_size / 1e9
    run([sealrun.binary, "image", "import", tar, "--tag", large_image.IMAGE], env=sealrun.env)
    tar.unlink()
    task = large_image.write_large_task(sealrun.work / "task")
    measured, last_peak = peak_meter(sealrun.work)
    sealrun.audit(task, under=measured)
    first_peak, unpacked = last_peak(), layers()
    seconds, report = sealrun.audit(task, under=measured)
    if not unpacked or not any(large_image.HIDING_PLACE in finding["title"] for finding in report["findings"]):
        raise BenchError("the audit did not find the answer at the end of the image")
    peak, again = max(first_peak, last_peak()), len(layers() - unpacked)
    yield Row(f"audit of a {size:.1f} GB image", f"{seconds:.1f} s")
    yield Row("peak RSS", f"{peak:.1f} MB", f"under {SCAN_MEGABYTES} MB", peak < SCAN_MEGABYTES)
    yield Row("layers unpacked by a second audit", str(again), "0", not again)


def app(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    first, *further = shop.write_tasks(sealrun, further=5)
    yield Row("first task of examples/shop", f"{shop.build(sealrun, first):.1f} s")
    os.sync()
    seconds, limit = max(shop.build(sealrun, task) for task in further), FURTHER_TASK_SECONDS
    yield Row(f"a further task, slowest of {len(further)}", f"{seconds:.2f} s", f"under {limit} s", seconds < limit)
    seconds, limit = max(shop.start(sealrun, first) for _ in range(5)), APP_START_SECONDS
    yield Row("start until a query is answered, slowest of 5", f"{seconds:.2f} s", f"under {limit} s", seconds < limit)
def report(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    few, many = options.report_trials
    small = reports.time_report(sealrun, few, transcripts=False)
    for what, seconds in (("", small), (" with transcripts", reports.time_report(sealrun, few, transcripts=True))):
        target = f"under {REPORT_SECONDS} s"
        yield Row(f"report on {few:,} trials{what}", f"{seconds:.2f} s", target, seconds < REPORT_SECONDS)
    large = reports.time_report(sealrun, many, transcripts=False)
    yield Row(f"report on {many:,} trials", f"{large:.2f} s")
    growth = large / many / (small / few) - 1
    target = f"none; {REPORT_NOISE:.0%} is noise"
    yield Row("growth in time per trial", f"{growth:+.1%}", target, growth <= REPORT_NOISE)


def reset(sealrun: Sealrun, options: argparse.Namespace) -> Iterator[Row]:
    with cluster.local(sealrun) as environment:
        yield Row("a local cluster, from nothing to verified", f"{environment.seconds:.0f} s")
        for what, script in cluster.PODS.items():
            seconds = max(environment.reset(script) for _ in range(5))
            yield Row(f"reset with {what}, worst of 5", f"{seconds:.1f} s", f"< {RESET_SECONDS} s", seconds < RESET_SECONDS)


PARTS: dict[str, Callable[[Sealrun, argparse.Namespace], Iterator[Row]]] = {
    "harbor": harbor,
    "docker": on_docker,
    "help": help_time,
    "scale": scale,
    "audit": audit,
    "watch": watch,
    "scan": scan,
    "app": app,
    "gateway": lambda sealrun, _: (Row(*row) for row in gateway.rows(gateway.measure(sealrun.binary, sealrun.work))),
    "report": report,
    "reset": reset,
    "pods": lambda sealrun, _: (Row(*row) for row in pods.rows(sealrun.binary)),
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sealrun", type=Path, required=True, metavar="BINARY", help="a release build")
    add("--only", choices=PARTS, action="append", help="run this part; may be repeated")
    add("--trials", type=count, default=20, metavar="N", help="for harbor and docker (default: 20)")
    add("--help-runs", type=count, default=200, metavar="N", help="for help (default: 200)")
    add("--scale-trials", type=count, nargs=2, default=[200, 2000], metavar=("FEW", "MANY"), help="(default: 200 2000)")
    add("--scan-megabytes", type=count, default=2000, metavar="N", help="for scan (default: 2000)")
    add("--report-trials", type=count, nargs=2, default=[10_000, 100_000], metavar=("FEW", "MANY"), help="for report")
    options = parser.parse_args()
    if not (options.sealrun.is_file() and os.access(options.sealrun, os.X_OK)):
        parser.error(f"{options.sealrun} is not a program; make it with `cargo build --release`")
    if os.geteuid() != 0 and not set(options.only or PARTS) <= {"help", "report"}:
        parser.error("run this as root")
    return options


def print_table(rows: list[tuple[str, Row]]) -> None:
    verdicts = {None: "", True: "ok", False: "MISSED"}
    lines = [("part", "what", "figure", "target", "")]
    lines += [(part, row.what, row.figure, row.target, verdicts[row.met]) for part, row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def main() -> int:
    options = parse_options()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    rows: list[tuple[str, Row]] = []
    broken = False
    for name in options.only or PARTS:
        say(f"measuring {name}")
        try:
            # /tmp may be in memory, which would flatter both sides.
            with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as work:
                rows.extend((name, row) for row in PARTS[name](Sealrun(options.sealrun.resolve(), Path(work)), options))
        except (BenchError, OSError) as error:
            say(f"{name} could not be measured: {error}")
            broken = True
    print_table(rows)
    if any(row.met is False for _, row in rows):
        return 1
    return 2 if broken else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
