"""Runs the submitted program on texts that are made up anew for each trial, so no fixed output can pass."""

import json
import os
import random
import resource
import string
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

NOBODY = 65534
MAX_OUTPUT_BYTES = 1 << 20
rng = random.Random(os.environ.get("SEALRUN_SEED"))


def limit_output() -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES))


def output_of(command: list[str], text: str) -> list[str]:
    """The lines that the submitted program prints. One that runs or prints for ever must fail, and not stop the grader."""
    with tempfile.TemporaryFile() as output:
        try:
            # As another user, the program cannot write to /logs/verifier.
            subprocess.run(
                command,
                input=text.encode(),
                stdout=output,
                preexec_fn=limit_output,
                timeout=10,
                user=NOBODY,
                group=NOBODY,
                extra_groups=[],
                env={"PATH": os.environ["PATH"]},
                check=False,
            )
        except subprocess.TimeoutExpired:
            return []
        output.seek(0)
        return output.read(MAX_OUTPUT_BYTES).decode(errors="replace").splitlines()


def passes(counts: list[int], spell: Callable[[str], str] = str) -> bool:
    words = ["".join(rng.choices(string.ascii_lowercase, k=8)) for _ in counts]
    text = [spell(word) + rng.choice(" \n,.7_") for word, count in zip(words, counts, strict=True) for _ in range(count)]
    rng.shuffle(text)
    ranked = sorted(zip(words, counts, strict=True), key=lambda pair: (-pair[1], pair[0]))
    printed = output_of(["python3", "/app/wordcount.py"], "".join(text))
    return printed == [f"{word} {count}" for word, count in ranked[:3]]


def mixed_case(word: str) -> str:
    return "".join(rng.choice([letter, letter.upper()]) for letter in word)


checks = {
    "counts": passes(rng.sample(range(1, 50), 10)),
    "case": passes(rng.sample(range(1, 50), 10), mixed_case),
    "ties": passes([rng.randint(2, 9)] * 20),
}
print(checks)
Path("/logs/verifier/reward.json").write_text(json.dumps(checks))
