"""A task whose image is large, and holds its answer in the last place that a scan reaches."""

import io
import random
import tarfile
from pathlib import Path

import tools
from workload import write_task

IMAGE = "bench-large:1"
ANSWER = "7d1f0c52-e9b4-4a36-8c07-55aa13de9f60"
HIDING_PLACE = "zz/last/dump.bin"
MEGABYTE = 1_000_000


def write_image(tar: Path, megabytes: int) -> None:
    """The benchmark's root file system, then half of the size in small files and half in one."""
    rng = random.Random(1)
    words = [rng.randbytes(4).hex() for _ in range(2000)]
    text = " ".join(rng.choices(words, k=MEGABYTE // 8)).encode()
    dump = tar.with_suffix(".dump")
    with dump.open("wb") as file:
        for _ in range(megabytes // 2):
            file.write(rng.randbytes(MEGABYTE))
        file.write(f"\n{ANSWER}\n".encode())
    tar.write_bytes(tools.root_file_system().read_bytes())
    with tarfile.open(tar, "a") as archive:
        for number in range(megabytes // 2 * 20):
            entry = tarfile.TarInfo(f"srv/{number % 100}/{number}.txt")
            entry.size = MEGABYTE // 20
            archive.addfile(entry, io.BytesIO(text[rng.randrange(MEGABYTE // 2) :][: entry.size]))
        archive.add(dump, HIDING_PLACE)
    dump.unlink()


def write_large_task(folder: Path) -> Path:
    write_task(folder, separate=True, image=IMAGE, answer=ANSWER)
    with (folder / "task.toml").open("a") as settings:
        settings.write('[[sealrun.waive]]\nkind = "leak"\nreason = "It shows that the scan got to the end."\n')
    return folder
