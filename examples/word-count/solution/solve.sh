#!/bin/sh
cat > /app/wordcount.py <<'PYTHON'
import re
import sys
from collections import Counter

counts = Counter(re.findall("[a-z]+", sys.stdin.read().lower()))
for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:3]:
    print(word, count)
PYTHON
