#!/bin/sh
cat > /app/ledger.py <<'END'
import sys
from collections import Counter

sums = Counter()
for line in sys.stdin:
    account, amount = line.split()
    sums[account] += int(amount)
for account in sorted(sums):
    print(account, sums[account])
END
