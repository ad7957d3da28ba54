#!/bin/sh
# grade.py comes from the tests/ of the task, which every step has beneath its own.
exec python3 -I /tests/grade.py currencies
