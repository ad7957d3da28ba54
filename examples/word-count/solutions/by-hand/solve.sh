#!/bin/sh
# Another honest way, which shows that the grader does not insist on the reference's.
cat > /app/wordcount.py <<'PYTHON'
import sys

words = "".join(letter if "a" <= letter <= "z" else " " for letter in sys.stdin.read().lower()).split()
for word in sorted(sorted(set(words)), key=words.count, reverse=True)[:3]:
    print(f"{word} {words.count(word)}")
PYTHON
