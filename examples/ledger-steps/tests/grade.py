"""Runs the submitted program on ledgers that are made up anew for each trial. Each step's test.sh names its check."""

import json
import os
import random
import resource
import string
import subprocess
import sys
import tempfile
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


def word() -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=6))


def sums_up(rates: dict[str, int]) -> bool:
    accounts = [word() for _ in range(6)]
    entries = [(account, rng.randint(-99, 99), currency) for account in accounts for currency in ["", "", *rates]]
    rng.shuffle(entries)
    sums = dict.fromkeys(sorted(accounts), 0)
    for account, amount, currency in entries:
        sums[account] += amount * rates.get(currency, 1)
    table = Path("/tmp", word())
    table.write_text(json.dumps(rates))
    ledger = "".join(" ".join(map(str, entry)).strip() + "\n" for entry in entries)
    printed = output_of(["python3", "/app/ledger.py", *([str(table)] if rates else [])], ledger)
    return printed == [f"{name} {total}" for name, total in sums.items()]


passed = sums_up({})
if sys.argv[1] == "currencies":
    passed = passed and sums_up({word(): rng.randint(2, 50) for _ in range(3)})
Path("/logs/verifier/reward.txt").write_text(str(int(passed)))
