"""The agent's answer in, and the verdict out."""

from __future__ import annotations

import json
import os
import stat
from pathlib import Path

ANSWER = Path("/logs/artifacts/answer.txt")
MAX_ANSWER_BYTES = 1 << 20
VERDICTS = Path("/logs/verifier")


def answer() -> str:
    """Empty unless it is a plain file within the limit: a link could lead to the grader's own files."""
    try:
        found = ANSWER.lstat()
    except OSError:
        print(f"there is no {ANSWER}")
        return ""
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_ANSWER_BYTES or ANSWER.resolve() != ANSWER:
        print(f"{ANSWER} is not a plain file of at most 1 MiB")
        return ""
    with open(os.open(ANSWER, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_ANSWER_BYTES).decode("utf-8-sig", errors="replace")


def write(reward: float, checks: dict[str, float]) -> None:
    (VERDICTS / "reward.json").write_text(json.dumps({**checks, "reward": reward}, allow_nan=False))
