"""Calls `grade(transcript)` of source/grader.py, and writes its result as a verdict. If it raises, there is none."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import importlib
import inspect
import json
import math
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import verdict
import watch

PACKAGE = "imported_task"
RESULT = "GradingResult"


class GradingResult:
    def __init__(
        self, score: Any = None, subscores: Any = None, weights: Any = None, feedback: Any = None, **others: Any
    ) -> None:
        self.score, self.subscores, self.weights, self.feedback = score, subscores, weights, feedback
        vars(self).update(others)


def homes_of_result(file: Path) -> Iterator[str]:
    """The modules in which this file looks for GradingResult."""
    nodes = list(ast.walk(ast.parse(file.read_bytes(), str(file))))
    bound: dict[str, str] = {}
    is_named = any(isinstance(node, (ast.alias, ast.ClassDef)) and node.name == RESULT for node in nodes)
    for node in nodes:
        if isinstance(node, ast.Import):
            bound.update({name.asname or name.name: name.name for name in node.names})
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, [PACKAGE if node.level else None, node.module]))
            bound.update({name.asname or name.name: f"{module}.{name.name}" for name in node.names})
            if any(name.name == (RESULT if is_named else "*") for name in node.names):
                yield module
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == RESULT:
            parts: list[str] = []
            owner = node.value
            while isinstance(owner, ast.Attribute):
                parts, owner = [owner.attr, *parts], owner.value
            if isinstance(owner, ast.Name):
                name = ".".join([owner.id, *parts])
                if home := bound.get(name):
                    yield home


def supply(name: str) -> types.ModuleType:
    """The module, made empty if neither the image nor the task has it."""
    parent, _, last = name.rpartition(".")
    owner = supply(parent) if parent else None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({"__path__": [], RESULT: GradingResult})
    if owner:
        setattr(owner, last, module)
    return module


def load() -> types.ModuleType:
    # The grader's own modules may have the names of these.
    del sys.modules["verdict"], sys.modules["watch"]
    sys.path[0] = str(watch.SOURCE)
    sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    vars(sys.modules[PACKAGE])["__path__"] = [str(watch.SOURCE)]
    files = [file for file in sorted(watch.SOURCE.glob("*.py")) if RESULT.encode() in file.read_bytes()]
    homes = {home for file in files for home in homes_of_result(file)}
    # A module of the task's may itself need one of the others.
    for home in sorted(homes, key=lambda home: (watch.SOURCE / f"{home.rpartition('.')[2]}.py").exists()):
        supply(home)
    return importlib.import_module(f"{PACKAGE}.grader")


def call(grade: Any, transcript: str) -> Any:
    result = grade(transcript) if inspect.signature(grade).parameters else grade()
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def field(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)


def number(value: Any, what: str) -> float:
    if not hasattr(value, "__float__") or not math.isfinite(float(value)):
        raise watch.Broken(f"grade() gave {value!r} as {what}, which is not a number")
    # Ten weights of 0.1 add up to just under 1, which would not pass.
    return round(float(value), 9)


def numbers(result: Any, name: str) -> dict[str, float]:
    found = field(result, name) or {}
    if not isinstance(found, Mapping):
        raise watch.Broken(f"grade() gave {name} that are not a dict: {found!r}")
    # In a verdict, `reward` is the score.
    return {"reward-subscore" if key == "reward" else str(key): number(found[key], f"{name}[{key!r}]") for key in found}


def main() -> None:
    settings = watch.settings()
    transcript = verdict.answer() if settings["transcript"] else ""
    with watch.watching("verify") if settings["cluster"] else contextlib.nullcontext():
        result = call(load().grade, transcript)
    score = number(field(result, "score"), "its score")
    subscores, weights, feedback = numbers(result, "subscores"), numbers(result, "weights"), field(result, "feedback")
    if feedback:
        print(feedback)
    whole = {"score": score, "subscores": subscores, "weights": weights, "feedback": feedback}
    (verdict.VERDICTS / "grading-result.json").write_text(json.dumps(whole, indent=2, default=str))
    verdict.write(score, subscores)


if __name__ == "__main__":
    try:
        main()
    except watch.Broken as fault:
        sys.exit(f"no verdict: {fault}")
