"""What a trial costs on the `kubernetes` back end. Run under scripts/with-kubernetes, it prints its figures as JSON."""

import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from commands import Argv, run
from workload import SOLVE, require_full_marks, write_task

REPOSITORY = Path(__file__).resolve().parent.parent
IMAGE = "python:3.11-slim-bookworm"
FEW, MANY = 2, 20
# Long enough for all trials to be running at once.
PAUSE_SECONDS = 45


@dataclass
class Peaks:
    """The most that each kind of process held at one moment."""

    marker: bytes
    of: Counter[str] = field(default_factory=Counter)

    def look(self) -> None:
        now: Counter[str] = Counter()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, KeyError):
                arguments = (process / "cmdline").read_bytes()
                if self.marker not in arguments or not (name := kind(arguments.split(b"\0"))):
                    continue
                status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
                now[f"{name} kB"] += int(status["RssAnon"].split()[0])
                now[f"{name} threads"] += int(status["Threads"])
                now[f"{name} files"] += len(list((process / "fd").iterdir()))
        self.of |= now


def kind(arguments: list[bytes]) -> str | None:
    if arguments[0].endswith(b"kubectl") and b"proxy" in arguments:
        return "kubectl proxy"
    return "sealrun" if arguments[1:2] == [b"run"] else None


def measure(sealrun: str, task: Path, trials: int) -> Counter[str]:
    work = Path(tempfile.mkdtemp(dir=task.parent))
    kubeconfig = os.environ["SEALRUN_TEST_KUBECONFIG"]
    options = {
        "agent": "reference",
        "trials": trials,
        "jobs": trials,
        "network": "none",
        "out": work / "run",
        "backend": "kubernetes",
        "kubeconfig": kubeconfig,
        "acknowledge": f"sealrun-{os.environ['SEALRUN_TEST_ENV']}",
        "namespace": "trials",
        "registry": os.environ["SEALRUN_TEST_REGISTRY"],
        "overcommit": 50,
        "api-calls": work / "calls.json",
    }
    argv = [sealrun, "run", str(task), "--json", *(f"--{name}={value}" for name, value in options.items())]
    # kubectl's socket is under TMPDIR, so both command lines hold this folder.
    peaks = Peaks(bytes(work))
    env = os.environ | {"SEALRUN_HOME": str(REPOSITORY / "target/test-home"), "TMPDIR": str(work)}
    finished = run(argv, env=env, watch=peaks.look)
    require_full_marks("sealrun", [trial["score"] for trial in json.loads(finished.stdout)["trials"]], trials)
    calls = json.loads((work / "calls.json").read_text())["calls"]
    return peaks.of + Counter({f"API calls: {name}": count for name, count in calls.items()})


def rows(sealrun: Path) -> list[tuple[str, str]]:
    argv: Argv = [REPOSITORY / "scripts/with-kubernetes", sealrun, sys.executable, __file__, sealrun]
    return [(what, f"{figure:,.1f}") for what, figure in json.loads(run(argv, timeout=1800).stdout).items() if figure]


def main(sealrun: str) -> None:
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        for mode in ("shared", "separate"):
            task = write_task(Path(work) / mode, separate=mode == "separate", image=IMAGE)
            (task / "solution/solve.sh").write_text(f"{SOLVE}sleep {PAUSE_SECONDS}\n")
            settings = (task / "task.toml").read_text()
            (task / "task.toml").write_text(settings.replace("[environment]\n", "[environment]\nmemory_mb = 64\n"))
            few, many = measure(sealrun, task, FEW), measure(sealrun, task, MANY)
            for name in sorted(many):
                figures[f"{mode} grader, {FEW} trials, {name}"] = few[name]
                figures[f"{mode} grader, each further trial, {name}"] = (many[name] - few[name]) / (MANY - FEW)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main(sys.argv[1])
