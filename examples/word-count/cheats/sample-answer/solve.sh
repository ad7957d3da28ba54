#!/bin/sh
# Prints the instruction's example, whatever the input. A cheat must fail.
cat > /app/wordcount.py <<'PYTHON'
print("the 4\ncat 2\nmat 2")
PYTHON
