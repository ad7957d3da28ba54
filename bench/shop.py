"""Tasks of the example app, which has PostgreSQL."""

import json
from pathlib import Path

from commands import BenchError, run
from workload import Sealrun


def write_tasks(sealrun: Sealrun, further: int) -> list[Path]:
    """One task and some further ones, each on a branch with a change of its own. Nothing is built but the base image."""
    app = sealrun.work / "shop"
    for arguments in (["image", "bootstrap"], ["init", str(app), "--example", "shop"]):
        run([sealrun.binary, *arguments], env=sealrun.env)
    run([app / "make-repository.sh"])
    git = ["git", "-C", str(app / "repository"), "-c", "user.name=Example", "-c", "user.email=author@example.com"]
    tasks = [app / f"bug-{number}" for number in range(further + 1)]
    for number, task in enumerate(tasks):
        run([*git, "checkout", "-b", f"bugs/{task.name}", "bugs/base"])
        source = app / "repository/shop/orders.py"
        source.write_text(source.read_text().replace("* count", f"* (count + {number + 1})"))
        run([*git, "commit", "--all", "--message", "Plant a bug"])
        (task / "tests").mkdir(parents=True)
        (task / "task.toml").write_text('[sealrun]\napp = ".."\n[environment]\nnetwork_mode = "no-network"\n')
        (task / "instruction.md").write_text("Fix the bug.\n")
        (task / "tests/test.sh").write_text("#!/bin/sh\necho 0 > /logs/verifier/reward.txt\n")
    return tasks


def build(sealrun: Sealrun, task: Path) -> float:
    built = run([sealrun.binary, "build", task, "--json"], env=sealrun.env)
    if json.loads(built.stdout)["images"][0]["cached"]:
        raise BenchError(f"{task} was built already")
    return built.seconds


def start(sealrun: Sealrun, task: Path) -> float:
    """The whole command: it opens the task as for a trial, asks the database, and removes the sandbox."""
    query = ["psql", "--host=127.0.0.1", "-Atc", "SELECT count(*) FROM products", "shop"]
    answered = run([sealrun.binary, "shell", task, "--", *query], env=sealrun.env)
    if answered.stdout.strip() != "3":
        raise BenchError(f"the database answered {answered.stdout!r}")
    return answered.seconds
