#!/bin/sh
exec python3 /tests/grade.py
