#!/bin/sh
cat > /app/ledger.py <<'END'
import json
import sys
from collections import Counter

rates = json.load(open(sys.argv[1])) if sys.argv[1:] else {}
sums = Counter()
for line in sys.stdin:
    account, amount, *currency = line.split()
    sums[account] += int(amount) * (rates[currency[0]] if currency else 1)
for account in sorted(sums):
    print(account, sums[account])
END
