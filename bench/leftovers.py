"""Finding what a run left on the machine, without blaming it for other runs."""

import os
from contextlib import suppress
from pathlib import Path

from commands import BenchError


def cgroups(prefix: str) -> list[Path]:
    # `os.walk` passes over the cgroups that other programs remove meanwhile.
    folders = (Path(folder) for folder, _, _ in os.walk("/sys/fs/cgroup"))
    return [folder for folder in folders if folder.name == prefix or folder.name.startswith(f"{prefix}-")]


class Traces:
    """A run is known by its private home, and by its scratch folder, after which its cgroups are named."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.names: set[str] = set()

    def scratch_folders(self) -> list[Path]:
        return list(self.home.glob("scratch/*"))

    def watch(self) -> None:
        self.names.update(f"sealrun-{folder.name}" for folder in self.scratch_folders())

    def left(self) -> list[str]:
        if not self.names:
            raise BenchError("the run's scratch folder was never seen, so its cgroups cannot be told from others")
        marks = [str(self.home), *self.names]
        found = {f"folder {folder}" for folder in self.scratch_folders()}
        found.update(f"cgroup {folder}" for name in self.names for folder in cgroups(name))
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                about = "".join((process / name).read_text(errors="replace") for name in ("cmdline", "cgroup"))
                if any(mark in about for mark in marks):
                    found.add(f"process {process.name}")
                # Read for every process, since any of them may hold the run's mount namespace open.
                mounts = (process / "mountinfo").read_text(errors="replace").splitlines()
                found.update(f"mount {mount.split()[4]}" for mount in mounts if str(self.home) in mount)
        return sorted(found)
