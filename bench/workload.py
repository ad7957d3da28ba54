"""The one-line task, and sealrun's side of running it."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tools
from commands import Argv, BenchError, run

IMAGE = "bench-base:1"
ANSWER = "/tmp/answer"
SOLVE = f"#!/bin/sh\necho 42 > {ANSWER}\n"
TEST = f'#!/bin/sh\nif [ "$(cat {ANSWER})" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n'


def write_task(folder: Path, *, separate: bool = False, image: str = IMAGE, answer: str = "42") -> Path:
    settings = f'[environment]\ndocker_image = "{image}"\n'
    if separate:
        settings = f'artifacts = ["{ANSWER}"]\n{settings}[verifier]\nenvironment_mode = "separate"\n'
    files = {
        "task.toml": settings,
        "instruction.md": f"Write the answer to {ANSWER}.\n",
        "solution/solve.sh": SOLVE.replace("42", answer),
        "tests/test.sh": TEST.replace("42", answer),
    }
    (folder / "environment").mkdir(parents=True)
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if path.suffix == ".sh" else 0o644)
    return folder


def require_full_marks(who: str, scores: Sequence[object], trials: int) -> None:
    """A trial that fails early is fast, so a time counts only if every trial did the work."""
    if list(scores) != [1] * trials:
        raise BenchError(f"{who} scored 1 in {scores.count(1)} of {trials} trials, and reported {len(scores)}")


@dataclass(frozen=True)
class Sealrun:
    binary: Path
    work: Path

    @property
    def home(self) -> Path:
        return self.work / "home"

    @property
    def env(self) -> dict[str, str]:
        return os.environ | {"SEALRUN_HOME": str(self.home)}

    def load_image(self) -> None:
        tools.program("runc")
        run([self.binary, "image", "import", tools.root_file_system(), "--tag", IMAGE], env=self.env)

    def time(
        self,
        task: Path,
        trials: int,
        *,
        under: Argv = (),
        watch: Callable[[], None] = lambda: None,
        docker: Mapping[str, str] | None = None,
    ) -> float:
        """The seconds that one command takes to run the trials in series, on `local` or on that engine."""
        out = Path(tempfile.mkdtemp(dir=self.work)) / "run"
        options = ["--agent", "reference", "-n", str(trials), "-j", "1", "--network", "none", "--json"]
        argv = [*under, self.binary, "run", task, *options, "--backend", "docker" if docker else "local", "--out", out]
        finished = run(argv, env={**self.env, **(docker or {})}, timeout=60 + (10 if docker else 2) * trials, watch=watch)
        require_full_marks("sealrun", [trial["score"] for trial in json.loads(finished.stdout)["trials"]], trials)
        return finished.seconds

    def audit(self, task: Path, *, under: Argv = (), options: Argv = ()) -> tuple[float, Any]:
        """The seconds that a full audit with no error takes, and its report."""
        out = Path(tempfile.mkdtemp(dir=self.work)) / "audit"
        command = [*under, self.binary, "audit", task, "--network", "none", "--json", "--out", out, *options]
        finished = run(command, env=self.env)
        return finished.seconds, json.loads(finished.stdout)["tasks"][0]
