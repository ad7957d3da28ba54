# Prints `pass NAME` or `fail NAME` for each test that a runner named. A test passes only if nothing speaks against it.

function note(event, name) {
    gsub(/[\001-\037\177]/, " ", name)
    sub(/^ +/, "", name)
    sub(/ +$/, "", name)
    if (name == "") return
    if (!(name in known)) order[known[name] = ++count] = name
    events[event, name]++
}

function timeless(name) {
    sub(/ +\([0-9.]+ ?m?s\)$/, "", name)
    return name
}

function attribute(key,    start) {
    if (!match($0, "[ \t]" key "=\"[^\"]*\"")) return ""
    start = length(key) + 3
    return substr($0, RSTART + start, RLENGTH - start - 1)
}

# Go names the package after its tests.
function close_package(package,    i) {
    for (i = 1; i <= held; i++) note(held_event[i], package (package == "" ? "" : ".") held_name[i])
    held = 0
}

source == "events" { note($1, substr($0, length($1) + 2)); next }

source == "junit" {
    if ($0 ~ /^testcase[ \t]/) note("pass", current = attribute("classname") "." attribute("name"))
    else if ($0 ~ /^(failure|error|skipped)[ \t\/>]/) note("fail", current)
    else if ($0 ~ /^\/testcase|^\/?testsuite/) current = ""
    next
}

{ gsub(/\033\[[0-9;]*[A-Za-z]|\r/, "") }

match($0, /(=== RUN +|--- (PASS|FAIL|SKIP): )(Test|Example|Fuzz)[^ ]*/) {
    words = split(substr($0, RSTART, RLENGTH), word, " ")
    held_event[++held] = word[2] == "RUN" ? "start" : word[2] == "PASS:" ? "pass" : "fail"
    held_name[held] = word[words]
    next
}
/^(ok  |FAIL)\t/ { close_package($2); next }

# cargo
/^test .* \.\.\. (ok|FAILED|ignored)/ {
    name = substr($0, 6)
    sub(/( \(line [0-9]+\))? \.\.\. .*$/, "", name)
    note($NF == "ok" ? "pass" : "fail", name)
    next
}

# TAP, and scripts that print like it
/^ *(not )?ok[ :]/ {
    name = $0
    sub(/^ *(not )?ok:? *([0-9]+( +|$))?(- +)?/, "", name)
    sub(/ +# time=.*$/, "", name)
    note($1 == "not" || toupper(name) ~ /# (SKIP|TODO)/ ? "fail" : "pass", name == "" ? $0 : name)
    next
}

# node, mocha, jest, vitest, and scripts that print like them
$1 ~ /^(✔|✓|√|PASS(ED)?:?)$/ { $1 = ""; note("pass", timeless($0)); next }
$1 ~ /^(✖|✕|✗|×|FAIL(ED)?:?)$/ { $1 = ""; note("fail", timeless($0)) }

END {
    close_package("")
    note(status == "0" ? "pass" : "fail", "the test command")
    for (i = 1; i <= count; i++) {
        name = order[i]
        passed = events["pass", name] > 0 && events["pass", name] >= events["start", name] && !events["fail", name]
        print (passed ? "pass " : "fail ") name
    }
}
