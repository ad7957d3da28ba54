"""Runs the submitted program on ledgers that are made up anew for each trial. Each step's test.sh names its check."""

import json
import os
import random
import string
import subprocess
import sys
from pathlib import Path

NOBODY = 65534
rng = random.Random(os.environ.get("SEALRUN_SEED"))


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
    try:
        # As another user, the program cannot write to /logs/verifier.
        result = subprocess.run(
            ["python3", "/app/ledger.py", *([str(table)] if rates else [])],
            input="".join(" ".join(map(str, entry)).strip() + "\n" for entry in entries).encode(),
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
    return result.stdout.decode(errors="replace").splitlines() == [f"{name} {total}" for name, total in sums.items()]


passed = sums_up({})
if sys.argv[1] == "currencies":
    passed = passed and sums_up({word(): rng.randint(2, 50) for _ in range(3)})
Path("/logs/verifier/reward.txt").write_text(str(int(passed)))
