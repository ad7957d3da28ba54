"""Packs the one layer of the platform's base image: this Python, pip and busybox. It is small, since each trial pulls it."""

import compileall
import importlib.util
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from pathlib import Path

LEFT_OUT = re.compile(r"test|idlelib|tkinter|turtledemo|lib2to3|ensurepip|pydoc_data|site-packages|config-.*|_tkinter.*")
FILES = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/false\n",
    "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
    "usr/local/bin/pip": b'#!/bin/sh\nexec python3 -m pip "$@"\n',
}


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def tree(root: Path) -> Iterator[Path]:
    compileall.compile_dir(root, quiet=2, rx=re.compile("/(test|site-packages/(?!pip/).*)/"))
    for path in root.rglob("*"):
        if not any(map(LEFT_OUT.fullmatch, path.relative_to(root).parts)):
            yield path


def with_links(path: Path) -> Iterator[Path]:
    """A file, and every folder and link on the way to it."""
    for step in [*reversed(path.parents[:-1]), path]:
        here = step.parent.resolve() / step.name
        yield here
        if here.is_symlink() and here.exists():
            yield from with_links(Path(os.path.normpath(here.parent / here.readlink())))


def contents() -> list[Path]:
    pip = importlib.util.find_spec("pip")
    assert pip and pip.origin
    paths = [Path(name) for name in ("/usr/local/bin/python", "/usr/local/bin/python3", "/bin/busybox", "/tmp", "/etc")]
    paths += [*tree(Path(sysconfig.get_path("stdlib"))), *tree(Path(pip.origin).parent)]
    # Compiled wheels may count on these, though Python does not.
    paths += [path for name in ("gcc_s", "pthread", "dl", "rt", "util") for path in Path("/lib").glob(f"*/lib{name}.so.*")]
    paths += [Path("/etc/ssl/certs/ca-certificates.crt")]
    programs = [Path(sys.executable), *(path for path in paths if path.suffix == ".so")]
    paths += map(Path, re.findall(r"(/\S+) \(0x", output("ldd", *programs)))
    return sorted({step for path in paths for step in with_links(path)})


with tarfile.open(sys.argv[1], "w") as layer:
    for path in contents():
        layer.add(path, recursive=False)
    for name, data in FILES.items():
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
        layer.addfile(entry, io.BytesIO(data))
    for applet in sorted(set(output("busybox", "--list").split()) - {"busybox"}):
        entry = tarfile.TarInfo(str(Path("/bin").resolve().relative_to("/") / applet))
        entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
        layer.addfile(entry)
