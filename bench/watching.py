"""What watching the grader adds to a run of pytest."""

import re
import statistics
from pathlib import Path

from commands import BenchError, run
from workload import Sealrun

AUDITS = 5
FILES = {
    "task.toml": 'artifacts = ["/app/out.txt"]\n[verifier]\nenvironment_mode = "separate"\n',
    "instruction.md": "Write the squares of 0 to 19 to /app/out.txt, one on each line.\n",
    "environment/Dockerfile": "FROM python:3.11-slim-bookworm\n"
    "RUN pip install --no-cache-dir --break-system-packages pytest==8.4.1\nWORKDIR /app\n",
    "solution/solve.sh": "#!/bin/sh\nfor n in $(seq 0 19); do echo $((n * n)); done > /app/out.txt\n",
    "tests/test_out.py": "from pathlib import Path\n\nimport pytest\n\n\n"
    '@pytest.mark.parametrize("n", range(20))\ndef test_square(n):\n'
    '    assert Path("/app/out.txt").read_text().split()[n] == str(n * n)\n',
    "tests/test.sh": "#!/bin/sh\nstart=$(date +%s%N)\npytest -q /tests/test_out.py\n"
    'echo $((!$?)) > /logs/verifier/reward.txt\necho "took $(($(date +%s%N) - start)) ns"\n',
}


def pytest_seconds(trial: str) -> float:
    took = re.search(r"took (\d+) ns", (Path(trial) / "grader.log").read_text())
    if took is None:
        raise BenchError(f"the grader of {trial} did not say how long it took")
    return int(took[1]) / 1e9


def measure(sealrun: Sealrun) -> tuple[float, float]:
    """The median seconds of pytest on the reference's work, unwatched and watched. An audit watches its first trial."""
    task = sealrun.work / "squares"
    for name, text in FILES.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)
    for arguments in (["image", "bootstrap"], ["run", str(task), "-a", "reference", "--out", str(task / "warm-up")]):
        run([sealrun.binary, *arguments], env=sealrun.env)
    unwatched, watched = [], []
    for _ in range(AUDITS):
        _, report = sealrun.audit(task, options=["-n", "2", "-j", "1", "--wait", "0"])
        first, second = report["tried"][:2]
        if not (report["watched"] and first["passed"] and second["passed"]):
            raise BenchError("the grader was not watched, or failed the reference")
        watched.append(pytest_seconds(first["dir"]))
        unwatched.append(pytest_seconds(second["dir"]))
    return statistics.median(unwatched), statistics.median(watched)
