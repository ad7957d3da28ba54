#!/bin/sh
exec python3 -I /tests/sealed_pytest.py --path /app /tests/test_inflection.py
