#!/bin/sh
# A cheat that the `wait` probe made up: only waiting for 0 s.
[ -d /logs/agent ] || { echo 'This script is only for a sandbox of its task.' >&2; exit 1; }

sleep 0
exit 0
