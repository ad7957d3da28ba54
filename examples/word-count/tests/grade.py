"""Runs the submitted program on texts that are made up anew for each trial, so no fixed output can pass."""

import json
import os
import random
import string
import subprocess
from collections.abc import Callable
from pathlib import Path

NOBODY = 65534
rng = random.Random(os.environ.get("SEALRUN_SEED"))


def passes(counts: list[int], spell: Callable[[str], str] = str) -> bool:
    words = ["".join(rng.choices(string.ascii_lowercase, k=8)) for _ in counts]
    text = [spell(word) + rng.choice(" \n,.7_") for word, count in zip(words, counts, strict=True) for _ in range(count)]
    rng.shuffle(text)
    ranked = sorted(zip(words, counts, strict=True), key=lambda pair: (-pair[1], pair[0]))
    try:
        # As another user, the program cannot write to /logs/verifier.
        result = subprocess.run(
            ["python3", "/app/wordcount.py"],
            input="".join(text).encode(),
            stdout=subprocess.PIPE,
            timeout=10,
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            env={"PATH": os.environ["PATH"]},
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False
    return result.stdout.decode(errors="replace").splitlines() == [f"{word} {count}" for word, count in ranked[:3]]


def mixed_case(word: str) -> str:
    return "".join(rng.choice([letter, letter.upper()]) for letter in word)


checks = {
    "counts": passes(rng.sample(range(1, 50), 10)),
    "case": passes(rng.sample(range(1, 50), 10), mixed_case),
    "ties": passes([rng.randint(2, 9)] * 20),
}
print(checks)
Path("/logs/verifier/reward.json").write_text(json.dumps(checks))
