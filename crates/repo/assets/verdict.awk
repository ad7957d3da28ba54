# Writes the verdict. Each `mend` test is a check, and all `keep` tests together are one more.

function quoted(text,    i, character, all) {
    for (i = 1; i <= length(text); i++) {
        character = substr(text, i, 1)
        all = all (character == "\\" || character == "\"" ? "\\" : "") character
    }
    return "\"" (all == "reward" ? "the test reward" : all) "\""
}

source == "results" { if ($1 == "pass") passed[substr($0, 6)] = 1; next }

{
    sub(/^\357\273\277/, "")
    sub(/[ \t\r]+$/, "")
    name = $0
    sub(/^[ \t]*[^ \t]+[ \t]+/, "", name)
    kind = tolower($1)
}
kind == "" || kind ~ /^#/ || listed[name]++ { next }
kind != "mend" && kind != "keep" {
    print "required.txt:" FNR ": a line must start with `mend` or `keep`"
    malformed = 1
    exit 1
}
!(name in passed) && ++failures <= 50 { print "required, and not seen to pass: " name }
kind == "keep" { kept++; broken += !(name in passed); named += (name ~ /^the end of /) }
kind == "mend" {
    checks = checks ", " quoted(name) ": " (name in passed)
    mended++
    named += (name !~ /^the test command/)
}

END {
    if (malformed) exit 1
    if (kept) checks = checks ", \"the other tests still pass\": " (broken == 0)
    print "{\"reward\": " (mended > 0 && failures == 0) checks "}" > (verdict "/reward.json")
    # Tells `sealrun audit` that what can be done about code in the tests' own process has been done.
    if (named) print mended + kept - failures " of " mended + kept " named tests passed" > (verdict "/sealed-tests.txt")
}
