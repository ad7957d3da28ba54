#!/usr/bin/env python3
"""Usage: same_scores.py SEALRUN TASK...

Runs each task's reference solution, and no solution, in sealrun and in Harbor, and exits with 1 unless the scores agree.
It needs a Docker engine in DOCKER_HOST; engine.py starts one.

Harbor loads each task as it is, and runs a copy that needs no image registry. The copy builds on sealrun's base image.
Where the task has no network, Compose takes it away, since Harbor would pull a container to do that.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tools
from commands import Argv, BenchError, run, say, succeeds
from rival import COMPOSE

BASE = "python:3.11-slim-bookworm"
COPY_OF_BASE = f"same-scores-base:{os.getpid()}"
LOAD = "import sys; from harbor.models.task.task import Task; [Task(folder) for folder in sys.argv[1:]]"
OFFLINE = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
# buildah would look there for logins.
WITHOUT_DOCKER = {name: value for name, value in os.environ.items() if name != "DOCKER_CONFIG"}
Rewards = dict[str, float]


def lend_base(sealrun: Path, work: Path) -> None:
    """Gives Docker the files of sealrun's base image, and this machine's way to PyPI."""
    task, context = work / "base", work / "context"
    files = {
        "task.toml": f"[environment]\ndocker_image = '{BASE}'\nnetwork_mode = 'no-network'\n",
        "instruction.md": "Pack up the image.\n",
        "solution/solve.sh": "tar -C / -cf /logs/artifacts/root.tar --one-file-system --exclude=./{logs,tests,solution} .",
        "tests/test.sh": "echo 1 > /logs/verifier/reward.txt",
    }
    for name, text in files.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)
    run([sealrun, "image", "bootstrap"], env=WITHOUT_DOCKER)
    run([sealrun, "run", task, "--agent", "reference", "--backend", "local", "--out", work / "packed"])
    (work / "packed/trials/base-1/artifacts/logs/artifacts").rename(context)
    lines = ["FROM scratch", "ADD root.tar /", "ENV LANG=C.UTF-8"]
    if bundle := os.environ.get("SEALRUN_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE"):
        shutil.copy(bundle, context / "bundle.pem")
        lines += ["COPY bundle.pem /etc/bundle.pem", "ENV PIP_CERT=/etc/bundle.pem"]
    lines += [f"ENV {name}={json.dumps(os.environ[name])}" for name in ["PIP_INDEX_URL"] if name in os.environ]
    (context / "Dockerfile").write_text("\n".join(lines))
    run(["docker", "build", "--tag", COPY_OF_BASE, context])


def in_sealrun(sealrun: Path, task: Path, agent: str, work: Path) -> Rewards:
    """The score under Harbor's name for it, and the checks."""
    out = tempfile.mkdtemp(dir=work)
    said = run([sealrun, "run", task, "--agent", agent, "--backend", "local", "--out", out, "--json"], env=WITHOUT_DOCKER)
    trial = json.loads(said.stdout)["trials"][0]
    return {"reward": trial["score"], **trial["checks"]}


def in_harbor(task: Path, agent: str, work: Path) -> Rewards:
    jobs = Path(tempfile.mkdtemp(dir=work))
    copy = shutil.copytree(task, jobs / task.name)
    for file in copy.rglob("Dockerfile"):
        file.write_text(file.read_text().replace(BASE, COPY_OF_BASE))
    settings = (copy / "task.toml").read_text()
    (copy / "task.toml").write_text(settings.replace('"no-network"', '"public"'))
    options: Argv = ["--path", copy, "--agent", agent, "--jobs-dir", jobs, "--job-name=job", "--quiet", "--yes"]
    if '"no-network"' in settings:
        (jobs / "compose.yaml").write_text(COMPOSE)
        options = [*options, "--extra-docker-compose", jobs / "compose.yaml"]
    run([tools.harbor(), "run", *options], env=os.environ | OFFLINE)
    result = json.loads(next(jobs.glob("job/*/result.json")).read_text())
    for part in [result, *(result["step_results"] or [])]:
        if part["exception_info"]:
            raise BenchError(f"{task} failed in Harbor: {part['exception_info']['exception_message']}")
    return dict(result["verifier_result"]["rewards"])


def main(sealrun: Path, tasks: list[Path]) -> int:
    run([tools.harbor().with_name("python"), "-c", LOAD, *tasks], env=os.environ | OFFLINE)
    differing = 0
    with tempfile.TemporaryDirectory(prefix="same-scores-", dir="/var/tmp") as folder:
        work = Path(folder)
        try:
            lend_base(sealrun, work)
            for task in tasks:
                for agent in ("oracle", "nop"):
                    ours, theirs = in_sealrun(sealrun, task, agent, work), in_harbor(task, agent, work)
                    # A grader that writes only checks has no score in Harbor, so each of those must agree.
                    agrees = bool(theirs) and theirs.items() <= ours.items()
                    verdict = "Harbor agrees" if agrees else f"Harbor gives {theirs}, and sealrun {ours}"
                    print(f"{task.name}, {agent}: {ours['reward']:.3g}. {verdict}.", flush=True)
                    differing += not agrees
        finally:
            succeeds(["docker", "image", "rm", COPY_OF_BASE])
    return 1 if differing else 0


if __name__ == "__main__":
    if len(sys.argv) < 3 or "DOCKER_HOST" not in os.environ:
        say(str(__doc__))
        sys.exit(2)
    try:
        sys.exit(main(Path(sys.argv[1]).resolve(), [Path(task).resolve() for task in sys.argv[2:]]))
    except BenchError as error:
        say(str(error))
        sys.exit(2)
