"""Harbor at its best, on a Docker daemon that exists only for the benchmark."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tools
from commands import Argv, BenchError, run
from engine import docker_daemon
from workload import IMAGE, require_full_marks

# By default each trial makes a network, and waits ten seconds for a first process that ignores SIGTERM.
COMPOSE = "services:\n  main:\n    init: true\n    stop_grace_period: 0s\n    network_mode: none\n"


@contextmanager
def loaded_daemon(work: Path) -> Iterator[Mapping[str, str]]:
    """Yields the environment for its clients, once the image is loaded."""
    with docker_daemon(work) as env:
        run([tools.docker() / "docker", "import", tools.root_file_system(), IMAGE], env=env)
        yield env


def time_harbor(task: Path, trials: int, docker: Mapping[str, str], work: Path) -> float:
    """The seconds that one command takes to run the trials in series."""
    jobs = Path(tempfile.mkdtemp(dir=work))
    (jobs / "compose.yaml").write_text(COMPOSE)
    options = ["--agent", "oracle", "--n-attempts", str(trials), "--n-concurrent", "1", "--quiet", "--yes"]
    paths: Argv = [
        "--path",
        task,
        "--extra-docker-compose",
        jobs / "compose.yaml",
        "--jobs-dir",
        jobs,
        "--job-name=job",
    ]
    # With no network, its time cannot include a wait for some server.
    env = {**docker, "HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    finished = run(["unshare", "--net", tools.harbor(), "run", *options, *paths], env=env, timeout=120 + 30 * trials)
    results = [json.loads(path.read_text()) for path in jobs.glob("job/*/result.json")]
    if faults := [result["exception_info"] for result in results if result["exception_info"]]:
        raise BenchError(f"a Harbor trial failed: {faults[0]['exception_message']}")
    require_full_marks("Harbor", [result["verifier_result"]["rewards"]["reward"] for result in results], trials)
    return finished.seconds
