"""Made-up stored runs, and the time that a report on them takes."""

import hashlib
import json
import random
import statistics
import tempfile
from pathlib import Path

from commands import BenchError, run
from workload import Sealrun

TASKS = 100
AGENTS = ("first", "second")
CHECKS = 6
REPEATS = 3
COMMANDS = (
    "ls -la /app",
    "cat /app/README.md",
    "git log --oneline | head",
    "grep -rn 'def login' /app/src",
    "sed -n 1,80p /app/src/auth.py",
    "cd /app && python -m pytest -q",
    "sed -i 's/<=/</' /app/src/auth.py",
    "git diff",
    "cd /app && python -m pytest -q tests/test_auth.py",
    "git status --short",
)


def digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def result(task: str, number: int, agent: str, chance: random.Random) -> dict[str, object]:
    """As a model agent's trial leaves it."""
    checks = {f"check-{check}": float(chance.random() < 0.9) for check in range(CHECKS)}
    score = statistics.mean(checks.values())
    output = {"bytes": 900, "cut_bytes": 0}
    step = {"ending": "exited", "exit_code": 0, "signal": None, "out_of_memory": False, "output": output}
    parts = {part: digest(task + part) for part in ("instruction", "image", "environment", "grader")}
    tokens = chance.randrange(5_000, 90_000)
    return {
        "format": 1,
        "id": f"{task}-{number}",
        "task": task,
        "agent": agent,
        "model": "maker/model",
        "outcome": "graded",
        "score": score,
        "passed": score == 1,
        "checks": checks,
        "fault": None,
        "notes": [],
        "usage": {"input_tokens": tokens, "output_tokens": tokens // 9, "cost_usd": tokens / 3e5, "tool_calls": 9},
        "seconds": chance.uniform(20, 300),
        "task_dir": f"/home/author/tasks/{task}",
        "started": f"2026-01-01T10:00:00.{number:09}Z",
        "phase_seconds": dict.fromkeys(("start", "setup", "agent", "collect", "grade"), 0.1234),
        "digests": parts | {"agent": digest(agent)},
        "grading": "separate",
        "seed": chance.getrandbits(53),
        "agent_step": step,
        "grader_step": step,
        "left": {"processes": 0, "ports": [], "memory_files": False, "workdir": "/app", "scrubbed": False},
    }


def transcript(agent: str, chance: random.Random) -> dict[str, object]:
    """About nine commands, each with ten lines of output."""
    steps: list[dict[str, object]] = [{"step_id": 1, "source": "user", "message": "Fix the login."}]
    for command in COMMANDS:
        if chance.random() < 0.9:
            name = f"call-{len(steps)}"
            call = {"tool_call_id": name, "function_name": "bash", "arguments": {"command": command}}
            seen = {"results": [{"source_call_id": name, "content": "a line of a command's output\n" * 10}]}
            step = {"source": "agent", "message": "Next.", "tool_calls": [call], "observation": seen}
            steps.append({"step_id": len(steps) + 1, **step})
    return {"schema_version": "ATIF-v1.8", "agent": {"name": agent, "version": "1"}, "steps": steps}


def write_runs(folder: Path, trials: int, *, transcripts: bool) -> int:
    """A run for each agent. Returns how many trials they hold."""
    chance, each = random.Random(6), max(1, trials // TASKS // len(AGENTS))
    names = [f"task-{task}" for task in range(TASKS)]
    for agent in AGENTS:
        for task in names:
            for number in range(1, each + 1):
                trial = folder / agent / "trials" / f"{task}-{number}"
                trial.mkdir(parents=True)
                (trial / "result.json").write_text(json.dumps(result(task, number, agent, chance), indent=2))
                if transcripts:
                    (trial / "trajectory.json").write_text(json.dumps(transcript(agent, chance)))
        tasks = [{"task": task, "slug": task} for task in names]
        manifest = {"format": 1, "agent": agent, "trials": each, "tasks": tasks}
        (folder / agent / "run.json").write_text(json.dumps(manifest))
    return each * TASKS * len(AGENTS)


def time_report(sealrun: Sealrun, trials: int, *, transcripts: bool) -> float:
    """The median seconds of `report --json`, with the files in the page cache."""
    with tempfile.TemporaryDirectory(dir=sealrun.work) as folder:
        written = write_runs(Path(folder), trials, transcripts=transcripts)
        run(["sync"])
        runs = [run([sealrun.binary, "report", folder, "--json"], env=sealrun.env) for _ in range(REPEATS)]
    report = json.loads(runs[0].stdout)
    counted = sum(group["graded"] for group in report["groups"])
    if counted != written or bool(report["playbooks"]) != transcripts:
        raise BenchError(f"the report has {counted} of {written} trials, and {len(report['playbooks'])} playbooks")
    return statistics.median(finished.seconds for finished in runs)
