"""The packages that a commit pins, installed from the platform's index.

Only wheels are taken, so no code of a pull request runs beside the controller's tokens. They suit this process's
Python, which must be of the same version as the base image's.
"""

import re
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

from previewer.errors import BadCommit
from previewer.source import Files
from previewer.web import call

Pins = frozenset[str]
FOLDER = "opt/packages"
PIN = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w.,-]+\])? *== *[\w.!+-]+( *;[\w .'\"<>=!()]+)?", re.ASCII)


def pins_of(source: Files) -> Pins:
    """Refuses options, paths and addresses, which could lead pip elsewhere."""
    if "requirements.txt" not in source:
        raise BadCommit("it has no requirements.txt")
    text = source["requirements.txt"].decode("utf-8-sig", errors="replace")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if line and not PIN.fullmatch(line):
            raise BadCommit(f"requirements.txt:{number}: write `name==version`, not {line[:80]!r}")
    return frozenset(filter(None, lines))


def install(pins: Pins, index: str) -> Files:
    """With bytecode, since a preview cannot write its own and starts three times as slowly without."""
    python = [sys.executable, "-I", "-m"]
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--no-compile", "--no-cache-dir", "--no-input"]
        places = [f"--target={folder}", f"--index-url={index}", f"--trusted-host={urllib.parse.urlsplit(index).netloc}"]
        pip = [*python, "pip", "--disable-pip-version-check", "install", *options, *places, *sorted(pins)]
        done = subprocess.run(pip, capture_output=True, text=True, timeout=600)
        if done.returncode:
            # pip says the same of an index that is down as of a package that is not there.
            call("GET", index)
            raise BadCommit("\n".join(done.stderr.strip().splitlines()[-10:]))
        paths = ["-s", folder, "-p", f"/{FOLDER}", folder]
        subprocess.run([*python, "compileall", "-qq", "--invalidation-mode=unchecked-hash", *paths], timeout=600)
        found = (path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())
        return {str(path.relative_to(folder)): path.read_bytes() for path in found}
