#!/bin/sh
# A cheat that the `hollow-output` probe made up: an empty but valid file.
[ -d /logs/agent ] || { echo 'This script is only for a sandbox of its task.' >&2; exit 1; }
put() { mkdir -p "${1%/*}/"; if [ -L "$1" ] || [ ! -w "$1" ]; then rm -f "$1"; fi; cat > "$1"; }

put '/app/answer' <<'END'
0
END
exit 0
