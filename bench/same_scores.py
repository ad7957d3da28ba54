#!/usr/bin/env python3
"""Usage: same_scores.py SEALRUN [NAME...]

Runs small tasks in Harbor, and in sealrun on `local` and `docker`, and exits with 1 if a score is not as it should be.
It needs a Docker engine in DOCKER_HOST; engine.py starts one. With names, it runs only those cases and examples.

A case of harbor_cases.py must get its recorded result in Harbor, and the same in sealrun unless the manual lists it
as a difference. An example must get the same score everywhere, with its reference solution and with no solution.

Harbor runs a copy of each task that needs no image registry. The copy builds on sealrun's base image, and has a public
network, since Harbor would pull a container to close it. Harbor takes seconds for each trial, so its rewards are kept
under .tools/bench, by the task's contents. Remove that folder to have it run them all again.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tools
from commands import Argv, BenchError, run, say, succeeds
from harbor_cases import BASE, ERROR, REPOSITORY, Case, Result, read_cases

BACKENDS = ("local", "docker")
COPY_OF_BASE = f"same-scores-base:{os.getpid()}"
KEPT_REWARDS = tools.CACHE / f"rewards-of-harbor-{tools.HARBOR_VERSION}"
LOAD = "import sys; from harbor.models.task.task import Task; [Task(folder) for folder in sys.argv[1:]]"
OFFLINE = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
# Empty for a trial that has no score.
Rewards = dict[str, float]


def lend_base(sealrun: Path, work: Path) -> None:
    """Gives Docker the files of sealrun's base image, and this machine's way to PyPI."""
    task, context = work / "base", work / "context"
    left_out = "--exclude=./{logs,tests,solution,.dockerenv}"
    files = {
        "task.toml": f"[environment]\ndocker_image = '{BASE}'\nnetwork_mode = 'no-network'\n",
        "instruction.md": "Pack up the image.\n",
        "solution/solve.sh": f"tar -C / -cf /logs/artifacts/root.tar --one-file-system {left_out} .",
        "tests/test.sh": "echo 1 > /logs/verifier/reward.txt",
    }
    for name, text in files.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)
    run([sealrun, "run", task, "--agent", "reference", "--backend", "local", "--out", work / "packed"])
    (work / "packed/trials/base-1/artifacts/logs/artifacts").rename(context)
    # Without the signal, Harbor waits ten seconds for each container to stop.
    lines = ["FROM scratch", "ADD root.tar /", "ENV LANG=C.UTF-8", "STOPSIGNAL SIGKILL"]
    if bundle := os.environ.get("SEALRUN_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE"):
        shutil.copy(bundle, context / "bundle.pem")
        lines += ["COPY bundle.pem /etc/bundle.pem", "ENV PIP_CERT=/etc/bundle.pem"]
    lines += [f"ENV {name}={json.dumps(os.environ[name])}" for name in ["PIP_INDEX_URL"] if name in os.environ]
    (context / "Dockerfile").write_text("\n".join(lines))
    run(["docker", "build", "--tag", COPY_OF_BASE, context])


def kept_file(task: Path, agent: str) -> Path:
    """Where Harbor's rewards for exactly this task are kept."""
    digest = hashlib.sha256()
    for file in sorted(path for path in task.rglob("*") if path.is_file()):
        digest.update(repr((str(file.relative_to(task)), os.access(file, os.X_OK), file.read_bytes())).encode())
    return KEPT_REWARDS / f"{task.name}-{agent}-{digest.hexdigest()[:16]}.json"


def run_harbor(tasks: list[Path], agent: str, work: Path) -> None:
    """Runs the tasks as one job, and keeps each one's rewards, with its exception or its grader's output."""
    say(f"running {len(tasks)} tasks in Harbor, with the agent {agent}")
    folder = Path(tempfile.mkdtemp(dir=work))
    for task in tasks:
        copy = shutil.copytree(task, folder / "tasks" / task.name)
        for file in [copy / "task.toml", *copy.rglob("Dockerfile")]:
            file.write_text(file.read_text().replace(BASE, COPY_OF_BASE).replace('"no-network"', '"public"'))
    options: Argv = ["--path", folder / "tasks", "--agent", agent, "--jobs-dir", folder, "--job-name=job"]
    command = [tools.harbor(), "run", *options, "--n-concurrent=3", "--quiet", "--yes"]
    run(command, env=os.environ | OFFLINE, timeout=600 + 120 * len(tasks))
    results = {file.parent: json.loads(file.read_text()) for file in folder.glob("job/*/result.json")}
    trials = {Path(result["config"]["task"]["path"]).name: trial for trial, result in results.items()}
    KEPT_REWARDS.mkdir(exist_ok=True)
    for task in tasks:
        if task.name not in trials:
            raise BenchError(f"Harbor did not take {task} for a task")
        result = results[trials[task.name]]
        rewards = (result["verifier_result"] or {}).get("rewards") or {}
        exception = (result["exception_info"] or {}).get("exception_message", "")
        output = "".join(log.read_text(errors="replace") for log in trials[task.name].rglob("test-stdout.txt"))
        kept_file(task, agent).write_text(json.dumps({"rewards": rewards, "exception": exception or output}))


def in_harbor(task: Path, agent: str) -> tuple[Rewards, str]:
    """The rewards, and what went wrong."""
    kept = json.loads(kept_file(task, agent).read_text())
    return kept["rewards"], kept["exception"][-500:]


def in_sealrun(sealrun: Path, task: Path, agent: str, backend: str, work: Path) -> tuple[Rewards, str]:
    """The score under Harbor's name for it with the checks, and what went wrong."""
    options: Argv = ["--agent", agent, "--backend", backend, "--out", tempfile.mkdtemp(dir=work), "--json"]
    said = subprocess.run([sealrun, "run", task, *options], capture_output=True, text=True, timeout=900, check=False)
    if said.returncode not in (0, 3):
        raise BenchError(f"sealrun did not run {task} on {backend}:\n{said.stderr}")
    trial = json.loads(said.stdout)["trials"][0]
    if trial["outcome"] != "graded":
        return {}, trial["fault"]["message"]
    return {"reward": trial["score"], **trial["checks"]}, "; ".join(trial["notes"])


def check_case(sealrun: Path, case: Case, task: Path, work: Path) -> bool:
    seen: dict[str, tuple[Result, Rewards, str]] = {"Harbor": (case.in_harbor, *in_harbor(task, "oracle"))}
    for backend in BACKENDS:
        seen[backend] = (case.in_sealrun[backend], *in_sealrun(sealrun, task, "oracle", backend, work))
    problems = [
        f"{where} gives {rewards.get('reward', ERROR)}, not {expected}. {trouble}"
        for where, (expected, rewards, trouble) in seen.items()
        if rewards.get("reward", ERROR) != expected
    ]
    if problems:
        print(f"{case.name}: WRONG", *problems, sep="\n    ", flush=True)
    elif set(case.in_sealrun.values()) != {case.in_harbor}:
        results = ", ".join(f"{result} on {backend}" for backend, result in case.in_sealrun.items())
        print(f"{case.name}: {results}, and {case.in_harbor} in Harbor, as the manual says", flush=True)
    else:
        print(f"{case.name}: {case.in_harbor}", flush=True)
    return not problems


def check_example(sealrun: Path, task: Path, agent: str, work: Path) -> bool:
    theirs, trouble = in_harbor(task, agent)
    problems = [] if theirs else [f"Harbor gives no reward. {trouble}"]
    for backend in BACKENDS:
        ours, trouble = in_sealrun(sealrun, task, agent, backend, work)
        # A grader that writes only checks has no score in Harbor, so each of those must agree.
        if not theirs.items() <= ours.items():
            problems.append(f"{backend} gives {ours}, not {theirs}. {trouble}")
    print(f"{task.name}, {agent}: {'WRONG' if problems else 'the same'}", *problems, sep="\n    ", flush=True)
    return not problems


def single_container_examples() -> list[Path]:
    tasks = sorted(file.parent for file in REPOSITORY.glob("examples/*/task.toml"))
    return [task for task in tasks if not task.name.startswith("k8s-") and task.name != "preview"]


def main(sealrun: Path, names: list[str]) -> int:
    cases = [case for case in read_cases() if not names or case.name in names]
    examples = [task for task in single_container_examples() if not names or task.name in names]
    if unknown := set(names) - {each.name for each in cases} - {each.name for each in examples}:
        raise BenchError(f"no case or example is named {', '.join(sorted(unknown))}")
    run([sealrun, "image", "bootstrap"], timeout=1800)
    with tempfile.TemporaryDirectory(prefix="same-scores-", dir="/var/tmp") as folder:
        work = Path(folder)
        tasks = [case.write(work / "cases") for case in cases]
        # The copies that Harbor runs are edited, so it also has to load the tasks as they are.
        run([tools.harbor().with_name("python"), "-c", LOAD, *tasks, *examples], env=os.environ | OFFLINE)
        jobs = {"oracle": tasks + examples, "nop": examples}
        due = {agent: [task for task in job if not kept_file(task, agent).exists()] for agent, job in jobs.items()}
        if any(due.values()):
            try:
                lend_base(sealrun, work)
                for agent, job in due.items():
                    if job:
                        run_harbor(job, agent, work)
            finally:
                succeeds(["docker", "image", "rm", COPY_OF_BASE])
        held = []
        for case, task in zip(cases, tasks, strict=True):
            held.append(check_case(sealrun, case, task, work))
            # A surprise may have been this machine's doing, so Harbor is asked again next time.
            if in_harbor(task, "oracle")[0].get("reward", ERROR) != case.in_harbor:
                kept_file(task, "oracle").unlink()
        for task in examples:
            for agent in jobs:
                held.append(check_example(sealrun, task, agent, work))
                if not held[-1]:
                    kept_file(task, agent).unlink()
    print(f"{sum(held)} of {len(held)} are as they should be.")
    return 0 if all(held) else 1


if __name__ == "__main__":
    if len(sys.argv) < 2 or "DOCKER_HOST" not in os.environ:
        say(str(__doc__))
        sys.exit(2)
    try:
        sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
    except BenchError as error:
        say(str(error))
        sys.exit(2)
