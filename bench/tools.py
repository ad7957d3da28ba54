"""What the benchmarks need, installed on first use. All but system packages is kept in .tools/bench."""

import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from commands import BenchError, run, say, succeeds

CACHE = Path(__file__).resolve().parent.parent / ".tools" / "bench"
HARBOR_VERSION = "0.26.0"
DOCKER_PLUGINS = ("docker-compose", "docker-buildx")


def program(name: str, package: str | None = None) -> str:
    if shutil.which(name) is None:
        say(f"installing {package or name}")
        run(["apt-get", "-qq", "update"])
        install = ["apt-get", "-qq", "install", "--no-install-recommends", package or name]
        run(install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    return shutil.which(name) or name


def cached(name: str, what: str, make: Callable[[Path], None]) -> Path:
    """A folder that `make` fills once. It is filled in place, since a virtual environment cannot be moved."""
    folder = CACHE / name
    if not (folder / ".complete").exists():
        say(f"installing {what} in {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / ".complete").touch()
    return folder


def mirror() -> list[str]:
    """The mirror that this machine's own Debian comes from. None leaves the choice to mmdebstrap."""
    if chosen := os.environ.get("SEALRUN_APT_MIRROR"):
        return [chosen]
    if platform.freedesktop_os_release()["ID"] != "debian":
        return []
    sources = run(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).stdout.split()
    return [uri for uri in sources if uri.startswith("http") and uri.rstrip("/").endswith("/debian")][:1]


def mmdebstrap(*arguments: str | Path) -> None:
    # The private mount namespace takes mmdebstrap's mounts with it, however it ends.
    run(["unshare", "--mount", program("mmdebstrap"), "--quiet", "--mode=root", *arguments, *mirror()])


def root_file_system() -> Path:
    def make(folder: Path) -> None:
        mmdebstrap("--variant=apt", "bookworm", folder / "root.tar")

    return cached("bookworm", "a Debian root file system", make) / "root.tar"


def docker() -> Path:
    """A folder with Debian 13's Docker programs, Compose and buildx. Debian 12 has no Compose that Harbor can use."""

    def make(folder: Path) -> None:
        root = folder / "root"
        mmdebstrap("--variant=extract", "--include=docker.io,docker-cli,docker-compose,docker-buildx", "trixie", root)
        (folder / "bin").mkdir()
        # runc is left out, so that both sides start their containers with the same one.
        for path in (
            "sbin/dockerd",
            "sbin/docker-proxy",
            "bin/docker",
            "bin/containerd",
            "bin/containerd-shim-runc-v2",
        ):
            shutil.copy(root / "usr" / path, folder / "bin")
        shutil.copy(root / "usr/bin/tini-static", folder / "bin/docker-init")
        for plugin in DOCKER_PLUGINS:
            shutil.copy(root / "usr/libexec/docker/cli-plugins" / plugin, folder / "bin")
        shutil.rmtree(root)

    return cached("docker-26", "Docker", make) / "bin"


def python_for_harbor() -> str | Path:
    # A version manager's stub may be on the path and still not run, so each is tried.
    for name in (sys.executable, "python3", "python3.12", "python3.13", "python3.14"):
        if succeeds([name, "-c", "import ensurepip, sys; sys.exit(sys.version_info < (3, 12))"]):
            return name
    if shutil.which("micromamba") is None:
        raise BenchError("Harbor needs Python 3.12 or later: put one, or micromamba, on the PATH")

    def make(folder: Path) -> None:
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "python=3.12"]
        run([*create, "--root-prefix", folder / "mamba", "--prefix", folder / "env"])

    return cached("python-3.12", "Python 3.12", make) / "env/bin/python"


def harbor() -> Path:
    def make(folder: Path) -> None:
        run([python_for_harbor(), "-m", "venv", folder])
        run([folder / "bin/pip", "install", "--quiet", f"harbor=={HARBOR_VERSION}"])

    return cached(f"harbor-{HARBOR_VERSION}", f"Harbor {HARBOR_VERSION}", make) / "bin/harbor"
