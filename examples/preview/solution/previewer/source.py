"""The files of a commit. They are held in memory, and nothing in them is run."""

import base64
import io
import os
import subprocess
import tarfile
import tempfile

from previewer.errors import BadCommit
from previewer.settings import Settings

Files = dict[str, bytes]
MAX_BYTES = 64 << 20


def fetch(settings: Settings, revision: str) -> Files:
    """The plain files, by their paths. Links are left out."""
    login = base64.b64encode(f"{settings.gitea_user}:{settings.gitea_token}".encode()).decode()
    header = {"GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": f"Authorization: Basic {login}"}
    environment = {**os.environ, **header, "GIT_CONFIG_COUNT": "1", "GIT_TERMINAL_PROMPT": "0"}
    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str) -> None:
            subprocess.run(["git", *arguments], cwd=folder, env=environment, check=True, timeout=120)

        git("init", "--quiet", "--bare", "--template=")
        git("fetch", "--quiet", "--depth=1", "--", f"{settings.gitea_url}/{settings.repository}.git", revision)
        git("archive", "--output=source.tar", "FETCH_HEAD")
        with open(f"{folder}/source.tar", "rb") as archive:
            data = archive.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadCommit(f"its files come to more than {MAX_BYTES >> 20} MiB")
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        opened = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
        return {name: file.read() for name, file in opened if file}
