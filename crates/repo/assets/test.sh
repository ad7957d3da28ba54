#!/bin/sh
# Puts the hidden tests in place, and runs the app's test command as nobody, who cannot write the verdict.
# Each test in required.txt must be seen to pass, so exiting early or skipping earns nothing.
# shellcheck disable=SC2013,SC2016
set -u
own_path=$PATH
PATH=/usr/sbin:/usr/bin:/sbin:/bin
verdict=/logs/verifier
work=$(mktemp -d) || exit 1
chmod 755 "$work"
chmod go-w "$verdict"

grep -q '^nobody:' /etc/passwd 2> /dev/null || echo 'nobody:x:65534:65534::/:/bin/sh' >> /etc/passwd
drop="setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs /bin/sh"
$drop -c : 2> /dev/null || drop="su -m -s /bin/sh nobody"
as_nobody() { $drop -c "PATH=\$SEALRUN_PATH; $1"; }
export SEALRUN_PATH="$own_path"
if [ "$($drop -c 'id -u')" != 65534 ]; then
    echo "the grader must start as root, in an image that has setpriv or su" >&2
    exit 1
fi

sh /tests/restore.sh
# Tests write beside their sources, and into the caches of the user who built the image.
find /app \( -name node_modules -o -name .venv -o -name .git \) -prune -exec chown -h 65534:65534 {} + \
    -o -exec chown -h 65534:65534 {} +
[ "$HOME" = / ] || find "$HOME" \( -type d -o -size 0 \) -exec chown -h 65534:65534 {} +

# These make the usual runners name each test.
export SEALRUN_REPORT="$work/report" GOFLAGS="${GOFLAGS:-} -v" NO_COLOR=1
: > "$SEALRUN_REPORT" && chmod 666 "$SEALRUN_REPORT"
as_nobody 'cd /; for name in python3 python; do $name -I -c "import site; print(*site.getsitepackages())"; done' \
    > "$work/sites" 2> /dev/null
for site in $(cat "$work/sites") /app/.venv/lib/*/site-packages /app/venv/lib/*/site-packages; do
    [ -d "$site" ] && cp /tests/sealrun_report.py "$site" && echo 'import sealrun_report' > "$site/sealrun.pth"
done

# A report that was handed in with the work is not one that the tests wrote.
touch "$work/started"
find /app -name '*.xml' -type f -newer "$work/started" -exec touch -r "$work/started" {} +

seconds=${SEALRUN_TEST_SECONDS:-300}
{ sleep "$seconds" && touch "$work/late" && $drop -c 'kill -9 -1'; } > /dev/null 2>&1 &
{
    as_nobody 'cd /app && exec /bin/sh -c "$SEALRUN_TEST"' < /dev/null
    echo $? > "$work/status"
    $drop -c 'kill -9 -1' 2> /dev/null
} 2>&1 | head -c 16777216 > "$verdict/output.txt"
kill $! 2> /dev/null
[ ! -e "$work/late" ] || printf '\nThe tests did not end within %s s.\n' "$seconds" >> "$verdict/output.txt"
cp "$work/status" "$verdict/status.txt"
tail -c 200000 "$verdict/output.txt"

find /app -name node_modules -prune -o -name '*.xml' -type f -newer "$work/started" -size -16384k -exec cat {} + \
    | head -c 67108864 | tr '<\n' '\n ' > "$work/junit"
head -c 16777216 "$SEALRUN_REPORT" > "$work/events"
LC_ALL=C awk -v status="$(cat "$work/status")" -f /tests/results.awk \
    source=events "$work/events" source=junit "$work/junit" source=output "$verdict/output.txt" > "$verdict/results.txt"
LC_ALL=C awk -v verdict="$verdict" -f /tests/verdict.awk \
    source=results "$verdict/results.txt" source=required /tests/required.txt
