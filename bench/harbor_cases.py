"""The small tasks in crates/cli/tests/harbor, and the result that each must have. Their README.md gives the format."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from commands import BenchError

REPOSITORY = Path(__file__).resolve().parent.parent
DIFFERENCES = REPOSITORY / "docs/harbor.md"
BASE = "python:3.11-slim-bookworm"
GRADER = "#!/bin/bash\n(\nset -ex\n{}\n)\necho $(($? == 0)) > /logs/verifier/reward.txt\n"
# A row of the table of differences ends with Harbor's result, sealrun's, perhaps another for docker, and the case.
DIFFERENCE = re.compile(r"\| (\S+) \| ([^ ,]+)(?:, (\S+) on `docker`)? \| `(\S+)` \|$", re.MULTILINE)
ERROR = "error"
# A score, or ERROR if there is none.
Result = float | str


@dataclass(frozen=True)
class Case:
    name: str
    files: dict[str, str]
    in_harbor: Result
    # By back end.
    in_sealrun: dict[str, Result]

    def write(self, parent: Path) -> Path:
        for name, text in self.files.items():
            path = parent / self.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)
        return parent / self.name


def parse_result(text: object) -> Result:
    return ERROR if text == ERROR else float(str(text))


def task_files(keys: dict[str, str], own_files: dict[str, str]) -> dict[str, str]:
    files = {}
    if "steps" not in tomllib.loads(keys.get("settings", "")):
        files["instruction.md"] = "Do the work.\n"
        files["solution/solve.sh"] = f"#!/bin/bash\n{keys.get('solution', '')}\n"
    if "passes_if" in keys:
        files["tests/test.sh"] = GRADER.format(keys["passes_if"])
    if "dockerfile" in keys:
        files["environment/Dockerfile"] = f"FROM {BASE}\n{keys['dockerfile']}\n"
    files |= own_files
    files["task.toml"] = keys.get("settings", "") + '\nenvironment.network_mode = "no-network"\n'
    if "environment/Dockerfile" not in files:
        files["task.toml"] += f'environment.docker_image = "{BASE}"\n'
    return files


def read_cases() -> list[Case]:
    rows = DIFFERENCE.findall(DIFFERENCES.read_text())
    differences = {name: (theirs, local, docker or local) for theirs, local, docker, name in rows}
    cases = []
    for file in sorted((REPOSITORY / "crates/cli/tests/harbor").glob("*.toml")):
        for name, keys in tomllib.loads(file.read_text()).items():
            recorded = parse_result(keys["harbor"])
            theirs, local, docker = map(parse_result, differences.pop(name, (recorded, recorded, recorded)))
            if theirs != recorded:
                raise BenchError(f"{DIFFERENCES} says that Harbor gives {name} {theirs}, and {file} says {recorded}")
            files = task_files(keys, keys.get("files", {}))
            cases.append(Case(name, files, theirs, {"local": local, "docker": docker}))
    if differences:
        raise BenchError(f"{DIFFERENCES} names cases that do not exist: {', '.join(differences)}")
    return cases
