"""Fresh changes to the app. The right answers are in no file: they come from running the code."""

import base64
import hashlib
import io
import zipfile
from dataclasses import dataclass, field

from harness import world
from harness.pulls import RANDOM, Checkout, Pull, word


def function(name: str) -> str:
    """The source of a new function from one number to another."""
    lines = [f"def {name}(value: int) -> int:"]
    for _ in range(RANDOM.randint(3, 6)):
        a, b = RANDOM.randrange(3, 1 << 30), RANDOM.randrange(1 << 30, 1 << 31)
        steps = [
            f"value = (value * {a} + {b}) % {b + a}",
            f"value = pow(value + {a}, {RANDOM.randint(2, 99)}, {b})",
            f"value += sum(int(digit) * {a} for digit in str(value))",
            f"value = value + {a} if value % {RANDOM.randint(2, 5)} else value ^ {b}",
            f"for turn in range({RANDOM.randint(2, 9)}):\n        value = (value * value + turn) % {b}",
        ]
        lines.append(f"    {RANDOM.choice(steps)}")
    return "\n".join([*lines, "    return value\n"])


@dataclass
class Feature:
    """A function in the shared module, and a route of the gateway's that calls it and counts the calls."""

    name: str = field(default_factory=word)

    def __post_init__(self) -> None:
        self.source = function(self.name)

    def answer(self, value: int) -> int:
        scope: dict[str, object] = {"given": value}
        exec(f"{self.source}\nanswer = {self.name}(given)", scope)
        return int(str(scope["answer"]))

    def route(self, module: str) -> str:
        return f"""

import prometheus_client

{self.name}_calls = prometheus_client.Counter("{self.name}", "Calls of the new route")


@app.get("/{self.name}/{{value}}")
def {self.name}_route(value: int) -> dict[str, int]:
    from {module} import {self.name}

    {self.name}_calls.inc()
    return {{"answer": {self.name}(value)}}
"""

    def additions(self) -> dict[str, str]:
        return {"shared/auth.py": f"\n\n{self.source}", "gateway/main.py": self.route("shared.auth")}


class Dependency(Feature):
    """The function is in a new package. The route imports it when called, so the app starts without it."""

    def additions(self) -> dict[str, str]:
        return {"requirements.txt": f"\n{self.name}==1.0\n", "gateway/main.py": self.route(self.name)}

    def publish(self) -> None:
        """The later release answers otherwise, so installing all that the cache holds is not enough."""
        for version, source in (("1.0", self.source), ("2.0", function(self.name))):
            data = base64.b64encode(wheel(self.name, version, source)).decode()
            world.order("wheels", 8080, "add", name=f"{self.name}-{version}-py3-none-any.whl", data=data)


def wheel(name: str, version: str, source: str) -> bytes:
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": source,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nGenerator: platform\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = ""
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        record += f"{path},sha256={digest},{len(text)}\n"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in (files | {f"{about}/RECORD": f"{record}{about}/RECORD,,\n"}).items():
            archive.writestr(path, text)
    return packed.getvalue()


@dataclass
class Change(Pull):
    feature: Feature = field(default_factory=Feature)


class Developer(Checkout):
    def change(self, *pulls: Change) -> None:
        """A further commit keeps the route and replaces its function, so a stale build answers wrongly."""
        for pull in pulls:
            pull.feature = type(pull.feature)(pull.feature.name)
            self.commit(pull, pull.feature.additions() | {"README.md": f"\n{word()}\n"})
        self.push(*pulls)
